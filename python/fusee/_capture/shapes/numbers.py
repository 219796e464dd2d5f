"""Symbolic numbers: the nodes behind the `SymInt`, `SymFloat` and `SymBool` that a model sees.

PyTorch's own nodes compute with SymPy, which takes seconds to import and to simplify a network's
sizes. These compute with the compiler's `Size`.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partialmethod, reduce
from typing import Any

import torch

from fusee import _torch_private as private
from fusee._capture.refusals import DataDependenceError
from fusee._capture.shapes import formulas
from fusee._capture.shapes.formulas import Formula
from fusee._capture.shapes.sizes import Expression, OtherSide, Sizes
from fusee._capture.trace import NO_BOUND
from fusee._core import Size

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_WRAPPERS: dict[type, Any] = {int: torch.SymInt, float: torch.SymFloat, bool: torch.SymBool}
_DTYPES = {
    (bool, torch.SymBool): torch.bool,
    (int, torch.SymInt): torch.int64,
    (float, torch.SymFloat): torch.float64,
}
_MOST_FACTORS = 16
_COMPARISONS: dict[str, Callable[[Size, Size], Size]] = {
    "equal": Size.equal,
    "not_equal": lambda a, b: a.equal(b).negate(),
    "less": Size.less,
    "less_equal": Size.less_equal,
    "greater": lambda a, b: b.less(a),
    "greater_equal": lambda a, b: b.less_equal(a),
}
# The order in memory of the axes of a tensor whose channels come last.
_CHANNELS_LAST = {4: (0, 2, 3, 1), 5: (0, 2, 3, 4, 1)}


class Node(private.SymNodeHooks, private.SymNode):  # type: ignore[misc]
    """PyTorch's C++ and its `SymInt` call these methods by name."""

    fx_node = None

    def __init__(self, sizes: Sizes, pytype: type, expression: Expression) -> None:
        self.shape_env, self.pytype = sizes, pytype
        self.original = expression  # Without what has been assumed since.
        self._expression, self._version = expression, -1
        self._text: str | None = None

    @property
    def expr(self) -> Expression:
        sizes = self.shape_env
        if self._version != sizes.version and isinstance(self.original, Size):
            self._expression, self._text = sizes.known.simplified(self.original), None
            self._version = sizes.version
        return self._expression

    @property
    def hint(self) -> Any:
        value = self.shape_env.hint(self.expr)
        return None if value is None else self.pytype(value)

    @property
    def constant(self) -> Any:
        """PyTorch hands the model a plain number for a result that has one."""
        found = self.expr
        value = found.constant if isinstance(found, Size) else self.shape_env.constant(found)
        return None if value is None else self.pytype(value)

    @property
    def key(self) -> object:
        """Equal for numbers that are known to be equal."""
        found = self.expr
        if (value := self.constant) is not None and self.pytype is int:
            return value
        if isinstance(found, Formula):
            return found
        self._text = self._text or str(found)
        return self._text

    def __str__(self) -> str:
        return str(self.expr if self.hint is None else self.hint)

    __repr__ = __str__
    __hash__ = object.__hash__
    __eq__ = object.__eq__

    def is_constant(self) -> bool:
        return self.pytype is not float and self.constant is not None

    def is_symbolic(self) -> bool:
        return self.constant is None

    def has_hint(self) -> bool:
        return self.hint is not None

    def is_nested_int(self) -> bool:
        return False

    def maybe_as_int(self) -> Any:
        return self.constant if self.pytype is int else None

    def clone(self) -> "Node":
        return self

    def wrap(self, value: Any) -> "Node":
        is_size = not isinstance(value, float) and abs(value) <= NO_BOUND
        expression = Size(int(value)) if is_size else formulas.constant(value)
        return Node(self.shape_env, type(value), expression)

    wrap_int = wrap_float = wrap_bool = wrap

    def guard_bool(self, *_: Any) -> bool:
        condition = self if self.pytype is bool else self.ne(self.wrap(self.pytype()))
        return self.shape_env.guard(condition.expr)

    def guard_int(self, *_: Any) -> Any:
        return self.pytype(self.shape_env.fix(self.expr))

    bool_ = guard_size_oblivious = guard_bool
    int_ = guard_float = guard_int

    def expect_true(self, *_: Any) -> bool:
        return self.shape_env.require(self.expr)

    def guard_or_false(self, *_: Any) -> bool:
        return self.shape_env.evaluate_sym_node(self, fallback_value=False)

    def guard_or_true(self, *_: Any) -> bool:
        return self.shape_env.evaluate_sym_node(self, fallback_value=True)

    def statically_known_true(self, *_: Any) -> bool:
        return bool(self.shape_env.decided(self.expr))

    def formula(self) -> Formula:
        found = self.expr
        if (value := self.constant) is not None:
            return formulas.constant(value)
        if isinstance(found, Formula):
            return found
        exact = formulas.of_size(found, self.hint)
        return exact if self.pytype is not bool else formulas.applied("not_equal", exact, _ZERO)

    def _made(self, kind: type, expression: Expression) -> "Node":
        if kind is not float and isinstance(expression, Formula) and expression.is_constant:
            return self.wrap(kind(expression.hint))
        return Node(self.shape_env, kind, expression)

    def _opaque(self, function: Callable[..., Any], *others: Any, kind: Any = None) -> "Node":
        """A number that no call can compute. Using it fixes what it comes from."""
        nodes = (self, *others)
        kinds = [each.pytype for each in nodes]
        found = formulas.applied(
            lambda *hints: function(*(k(x) for k, x in zip(kinds, hints, strict=True))),
            *map(Node.formula, nodes),
        )
        return self._made(kind or self.pytype, found)

    def _binary(self, name: str, on_sizes: Callable[[Size, Size], Size], other: Any) -> "Node":
        a, b = self.expr, other.expr
        if isinstance(a, Size) and isinstance(b, Size):
            return Node(self.shape_env, self.pytype, on_sizes(a, b))
        if self.pytype is int and other.pytype is int:
            return self._opaque(formulas.COMPUTABLE[name][0], other)
        kind = bool if self.pytype is bool else float
        return self._made(kind, formulas.applied(name, self.formula(), other.formula()))

    add = partialmethod(_binary, "add", operator.add)
    sub = partialmethod(_binary, "sub", operator.sub)
    mul = partialmethod(_binary, "mul", operator.mul)
    sym_min = partialmethod(_binary, "min", Size.min)
    sym_max = partialmethod(_binary, "max", Size.max)
    sym_and = and_ = partialmethod(_binary, "and", Size.min)
    sym_or = or_ = partialmethod(_binary, "or", Size.max)

    def _compare(self, name: str, other: "Node") -> "Node":
        a, b = self.expr, other.expr
        if isinstance(a, Size) and isinstance(b, Size):
            return Node(self.shape_env, bool, _COMPARISONS[name](a, b))
        left, right = self._quotient(), other._quotient()
        if left and right and left[1].constant and right[1].constant:
            condition = _COMPARISONS[name](left[0] * right[1], right[0] * left[1])
            return Node(self.shape_env, bool, condition)
        return self._made(bool, formulas.applied(name, self.formula(), other.formula()))

    eq = partialmethod(_compare, "equal")
    ne = partialmethod(_compare, "not_equal")
    lt = partialmethod(_compare, "less")
    le = partialmethod(_compare, "less_equal")
    gt = partialmethod(_compare, "greater")
    ge = partialmethod(_compare, "greater_equal")

    def _quotient(self) -> tuple[Size, Size] | None:
        """A float as a quotient of integers, whose divisor is not negative if it is constant."""
        found = formulas.as_quotient(self.formula())
        if found and (found[1].constant or 0) < 0:
            return found[0] * -1, found[1] * -1
        return found

    def _refuse_zero(self) -> None:
        if not self.ne(self.wrap(self.pytype())).expect_true():
            raise ZeroDivisionError("division by zero")

    def _divide(self, function: Callable[[Any, Any], Any], other: "Node") -> "Node":
        other._refuse_zero()
        a, b = self.expr, other.expr
        if isinstance(a, Size) and isinstance(b, Size):
            return Node(self.shape_env, int, function(a, b))
        return self._opaque(function, other)

    floordiv = int_floordiv = partialmethod(_divide, operator.floordiv)
    mod = partialmethod(_divide, operator.mod)

    def truediv(self, other: "Node") -> "Node":
        if self.shape_env.may_be_caught():
            other._refuse_zero()
        quotient = formulas.applied("truediv", self.formula(), other.formula())
        return self._made(float, quotient)

    float_truediv = int_truediv = truediv

    def float_pow(self, other: "Node") -> "Node":
        if other.sample() < 0 and self.shape_env.may_be_caught():
            self._refuse_zero()
        return self._made(float, formulas.applied("pow", self.formula(), other.formula()))

    def pow_by_natural(self, other: "Node") -> "Node":
        if other.constant is not None and other.constant <= _MOST_FACTORS:
            return reduce(Node.mul, [self] * other.constant, self.wrap(1))
        return self._opaque(operator.pow, other)

    def pow(self, other: "Node") -> "Node":
        return self.float_pow(other) if self.pytype is float else self.pow_by_natural(other)

    def _shift(self, by: Callable[..., Any], function: Callable[..., Any], other: Any) -> Any:
        if other.constant is not None and 0 <= other.constant < 62:
            return by(self, self.wrap(1 << other.constant))
        return self._opaque(function, other)

    lshift = partialmethod(_shift, lambda a, b: a.mul(b), operator.lshift)
    rshift = partialmethod(_shift, lambda a, b: a.floordiv(b), operator.rshift)
    bitwise_and = partialmethod(_opaque, operator.and_)
    bitwise_or = partialmethod(_opaque, operator.or_)
    bitwise_xor = partialmethod(_opaque, operator.xor)
    is_integer = partialmethod(_opaque, float.is_integer, kind=bool)

    def pos(self) -> "Node":
        return self

    def neg(self) -> Any:
        if self.pytype is float:
            return self._made(float, formulas.applied("neg", self.formula()))
        return self.mul(self.wrap(-1))

    def abs(self) -> Any:
        if self.pytype is float:
            return self._made(float, formulas.applied("abs", self.formula()))
        return self.sym_max(self.neg())

    def sym_sqrt(self) -> "Node":
        return self._made(float, formulas.applied("sqrt", self.formula()))

    def sym_not(self) -> Any:
        found = self.expr
        if isinstance(found, Size):
            return Node(self.shape_env, bool, found.negate())
        return self._made(bool, formulas.applied("equal", found, _ZERO))

    def sym_ite(self, then: "Node", otherwise: "Node") -> "Node":
        condition, a, b = self.expr, then.expr, otherwise.expr
        if isinstance(condition, Size) and isinstance(a, Size) and isinstance(b, Size):
            return Node(self.shape_env, then.pytype, b + condition * (a - b))
        return then if self.guard_bool() else otherwise

    def sym_sum(self, nodes: Sequence["Node"]) -> Any:
        return reduce(lambda a, b: a.add(b), nodes)

    def sym_float(self) -> "Node":
        found = self.formula()
        return self._made(
            float, formulas.constant(float(found.hint)) if found.is_constant else found
        )

    def _rounded(self, function: Callable[[float], int]) -> "Node":
        if self.pytype is not float:
            return self
        scaled, quotient = formulas.as_scaled(self.formula()), self._quotient()
        is_natural = scaled and self.shape_env.known.range_of(scaled[0])[0] >= 0
        if scaled and (function is math.trunc or (function is math.floor and is_natural)):
            return Node(self.shape_env, int, scaled[0].scale(scaled[1]))
        if not quotient:
            return self._opaque(function, kind=int)
        top, bottom = quotient
        floor, ceil = top // bottom, (top * -1) // bottom * -1
        if function is math.trunc:
            return Node(self.shape_env, int, floor.max(Size(0)) + ceil.min(Size(0)))
        return Node(self.shape_env, int, floor if function is math.floor else ceil)

    floor = partialmethod(_rounded, math.floor)
    ceil = partialmethod(_rounded, math.ceil)
    trunc = sym_int = partialmethod(_rounded, math.trunc)

    def round(self, digits: int | None = None) -> "Node":
        return self._opaque(lambda x: round(x, digits), kind=int if digits is None else float)

    def _is_dense(self, order: Any, shape: list["Node"], strides: list["Node"]) -> Any:
        order = range(len(shape)) if order is None else order
        if len(order) != len(shape):
            return self.wrap(False)
        dense, empty, step = self.wrap(True), self.wrap(False), self.wrap(1)
        for axis in reversed(order):
            fits = strides[axis].eq(step)
            if not fits.statically_known_true():
                dense = dense.sym_and(fits.sym_or(shape[axis].eq(self.wrap(1))))
            step = step.mul(shape[axis])
        if dense.statically_known_true():
            return dense
        for size in shape:
            empty = empty.sym_or(size.eq(self.wrap(0)))
        return dense.sym_or(empty)

    is_contiguous = partialmethod(_is_dense, None)
    is_channels_last_contiguous_2d = partialmethod(_is_dense, _CHANNELS_LAST[4])
    is_channels_last_contiguous_3d = partialmethod(_is_dense, _CHANNELS_LAST[5])

    # The last three only choose the layout of a new tensor, for which the example's will do.
    def _suggests_channels_last(self, rank: int, _: Any, strides: list["Node"]) -> "Node":
        steps = [strides[axis].sample() for axis in _CHANNELS_LAST[rank] if len(strides) == rank]
        is_so = bool(steps) and steps == sorted(steps, reverse=True) and steps[-1] < steps[1]
        return self.wrap(is_so and steps[-1] < steps[-2])

    is_channels_last_strides_2d = partialmethod(_suggests_channels_last, 4)
    is_channels_last_strides_3d = partialmethod(_suggests_channels_last, 5)

    def is_non_overlapping_and_dense(self, shape: list["Node"], strides: list["Node"]) -> "Node":
        order = sorted(range(len(shape)), key=lambda axis: -strides[axis].sample())
        return self.wrap(self._is_dense(order, shape, strides).statically_known_true())

    def sample(self) -> Any:
        """The value in the example, or for a number from data some value that it might have."""
        found = self.expr
        if isinstance(found, Size):
            return self.pytype(self.shape_env.known.sample(found))
        return self.pytype(2 if found.hint is None else found.hint)


_ZERO = formulas.constant(0.0)
Node.str = Node.__str__
for _name in ("cos", "cosh", "sin", "sinh", "tan", "tanh", "asin", "acos", "atan", "log2"):
    setattr(Node, f"sym_{_name}", partialmethod(Node._opaque, getattr(math, _name), kind=float))


def symbolic(sizes: Sizes, expression: Expression, kind: type = int) -> Any:
    """The number that the model sees for an expression: a plain one if it cannot vary."""
    node = Node(sizes, kind, expression)
    return _WRAPPERS[kind](node) if node.constant is None else node.constant


def as_symbolic(sizes: Sizes, value: Any) -> Any:
    """A plain number in a symbolic one's class."""
    return _WRAPPERS[type(value)](Node(sizes, int, Size(0)).wrap(value))


def unknown_integer(sizes: Sizes, least: int = -NO_BOUND - 1, most: int = NO_BOUND) -> Any:
    """A new integer that depends on data."""
    return symbolic(sizes, sizes.add_symbol(None, least, most))


def held_float(sizes: Sizes, value: Any, example: float | None) -> Any:
    """The float that a 0-d `Value` holds."""
    return symbolic(sizes, Formula("value", (value,), example), float)


def opaque_integer(sizes: Sizes, example: int, symbols: set[int]) -> Any:
    """An integer of which only the example's value is known, and the symbols that decide it."""
    formula = Formula("opaque", (), example, frozenset(symbols), is_computable=False)
    return symbolic(sizes, formula)


def hint(number: Any) -> Any:
    """The value that a number has in the example, or None. Asking for it adds no guard."""
    return number.node.hint if isinstance(number, SYMBOLIC) else number


def sample(number: Any) -> Any:
    return number.node.sample() if isinstance(number, SYMBOLIC) else number


def settled(number: Any) -> Any:
    """A plain number in place of a symbolic one that has turned out to be constant."""
    value = number.node.constant if isinstance(number, SYMBOLIC) else None
    return number if value is None else value


def fix(number: Any) -> Any:
    """The example's value of a number, under guards that keep it true."""
    if isinstance(number, torch.SymBool):
        return number.node.shape_env.guard(number.node.expr, OtherSide.BRANCH)
    return number.node.guard_int() if isinstance(number, SYMBOLIC) else number


def is_computable(number: Any) -> bool:
    """Whether a call can work a number out."""
    if not isinstance(number, SYMBOLIC) or isinstance(number.node.expr, Size):
        return True
    return number.node.pytype is not int and bool(number.node.expr.is_computable)


def computable(number: Any) -> Any:
    """A number as an operator can take it. One that no call could work out is fixed."""
    number = settled(number)
    if not isinstance(number, SYMBOLIC):
        return number
    if number.node.hint is None:
        if not is_computable(number):
            raise DataDependenceError.of_number()
        return number
    return number if is_computable(number) and number.node.pytype is not bool else fix(number)


def is_known(condition: Any) -> bool:
    """Whether a condition holds at every call, as far as that can be told without a guard."""
    return bool(
        condition.node.statically_known_true() if type(condition) is not bool else condition
    )


def require(condition: Any, message: str = "", kind: type[Exception] = RuntimeError) -> None:
    """Raises unless a condition holds. One on data is left for each call to check."""
    if not (condition if type(condition) is bool else condition.node.expect_true()):
        raise kind(message or "A condition on sizes does not hold")


def symbols_in(number: Any) -> set[int]:
    return set(number.node.expr.symbols) if isinstance(number, SYMBOLIC) else set()


def unknowns_in(number: Any) -> set[int]:
    """The symbols from data."""
    if hint(number) is not None:
        return set()
    return {each for each in symbols_in(number) if each >= len(number.node.shape_env.examples)}


def number_dtype(number: Any) -> torch.dtype | None:
    """The type that holds a Python number, or None for anything else."""
    return next((x for kinds, x in _DTYPES.items() if isinstance(number, kinds)), None)
