"""Numbers and conditions that are no expressions of integers: whatever involves a float.

A formula is the model's own arithmetic, step by step. Nothing reorders or cancels its terms, so a
call computes the very float that Python would.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from fusee._core import Size

# A double holds the product of a size and a fraction with so small a denominator exactly.
_LARGEST_EXACT_DENOMINATOR = 1 << 12

# What a call can compute, by lowering's names, each with Python's function and its spelling.
COMPUTABLE: dict[str, tuple[Callable[..., Any], str]] = {
    "float": (float, "{}"),
    "add": (operator.add, "({} + {})"),
    "sub": (operator.sub, "({} - {})"),
    "mul": (operator.mul, "({} * {})"),
    "truediv": (operator.truediv, "({} / {})"),
    "pow": (operator.pow, "({} ** {})"),
    "neg": (operator.neg, "-{}"),
    "abs": (abs, "abs({})"),
    "sqrt": (math.sqrt, "sqrt({})"),
    "min": (min, "min({}, {})"),
    "max": (max, "max({}, {})"),
    "equal": (operator.eq, "{} == {}"),
    "not_equal": (operator.ne, "{} != {}"),
    "less": (operator.lt, "{} < {}"),
    "less_equal": (operator.le, "{} <= {}"),
    "greater": (operator.gt, "{} > {}"),
    "greater_equal": (operator.ge, "{} >= {}"),
    "and": (operator.and_, "({} and {})"),
    "or": (operator.or_, "({} or {})"),
}


@dataclass(frozen=True, eq=False, slots=True)
class Formula:
    """`operation` is one of `COMPUTABLE`, "constant", "value" or "opaque".

    The operand of "value" is the 0-d `Value` that holds the float. Of "opaque", nothing is known
    but its value in the example and what it comes from.
    """

    operation: str
    operands: tuple[Any, ...]
    hint: Any  # Its value in the example, or None if it depends on data.
    symbols: frozenset[int] = frozenset()
    # The formulas "value" that it comes from, unless it depends on data.
    floats: frozenset["Formula"] = frozenset()
    is_computable: bool = True

    @property
    def is_constant(self) -> bool:
        return self.hint is not None and not self.symbols and not self.is_of_floats

    @property
    def is_of_floats(self) -> bool:
        """Whether it comes from a float that is an argument or an element."""
        return bool(self.floats) or self.operation == "value" or self.hint is None

    def sources(self) -> frozenset["Formula"]:
        is_argument = self.operation == "value" and self.hint is not None
        return frozenset([self]) if is_argument else self.floats

    def __str__(self) -> str:
        if self.operation in COMPUTABLE:
            return COMPUTABLE[self.operation][1].format(*self.operands)
        if self.operation == "value":
            return str(self.operands[0].name or "a float")
        return str(self.hint)


def constant(value: Any) -> Formula:
    return Formula("constant", (), value)


def of_size(size: Size, hint: int | None) -> Formula:
    return Formula("float", (size,), None if hint is None else float(hint), frozenset(size.symbols))


def applied(operation: str | Callable[..., Any], *operands: Formula) -> Formula:
    """A function that is not named gives a formula that no call can compute."""
    function = COMPUTABLE[operation][0] if isinstance(operation, str) else operation
    hints = [each.hint for each in operands]
    hint = None if None in hints else function(*hints)
    if all(each.is_constant for each in operands):
        return constant(hint)
    return Formula(
        operation if isinstance(operation, str) else "opaque",
        operands,
        hint,
        frozenset().union(*(each.symbols for each in operands)),
        frozenset().union(*(each.sources() for each in operands)),
        isinstance(operation, str) and all(each.is_computable for each in operands),
    )


def as_quotient(formula: Formula) -> tuple[Size, Size] | None:
    """The formula as a quotient of integers, where rounding cannot move it past an integer."""
    if formula.operation != "truediv":
        return _exact(formula)
    top, bottom = map(_exact, formula.operands)
    return (top[0] * bottom[1], top[1] * bottom[0]) if top and bottom else None


def as_scaled(formula: Formula) -> tuple[Size, float] | None:
    """A size and a positive factor, where the formula is their product."""
    by_operation = {each.operation: each for each in formula.operands if formula.operation == "mul"}
    if by_operation.keys() == {"float", "constant"} and by_operation["constant"].hint > 0:
        return by_operation["float"].operands[0], by_operation["constant"].hint
    return None


def _exact(formula: Formula, depth: int = 8) -> tuple[Size, Size] | None:
    """A formula that is computed with no rounding at all."""
    if formula.operation == "float":
        return formula.operands[0], Size(1)
    if formula.is_constant and abs(formula.hint) < 2**53:
        top, bottom = Fraction(formula.hint).as_integer_ratio()
        return (Size(top), Size(bottom)) if bottom <= _LARGEST_EXACT_DENOMINATOR else None
    if formula.operation not in ("add", "sub", "mul", "truediv") or depth == 0:
        return None
    left, right = (_exact(each, depth - 1) for each in formula.operands)
    if not left or not right:
        return None
    (a, b), (c, d) = left, right
    if formula.operation == "truediv":
        is_halving = (c.constant or 0) > 0 and (c.constant or 0).bit_count() == 1
        return (a * d, b * c) if is_halving else None
    if formula.operation == "mul":
        return a * c, b * d
    return (a * d + c * b if formula.operation == "add" else a * d - c * b), b * d
