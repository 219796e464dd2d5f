"""Writes PyTorch's symbolic sizes and conditions in Python's own integer syntax."""

from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from types import CodeType
from typing import Any

import torch

Expr = Any  # sympy.Basic; sympy is imported only once a size is dynamic.

_INFIX = {"Add": " + ", "Mul": " * ", "And": " and ", "Or": " or "}
_DIVISIONS = {"FloorDiv": " // ", "CleanDiv": " // ", "Mod": " % ", "PythonMod": " % "}
_RELATIONS = {
    "Equality": " == ",
    "Unequality": " != ",
    "StrictLessThan": " < ",
    "LessThan": " <= ",
    "StrictGreaterThan": " > ",
    "GreaterThan": " >= ",
}
_FUNCTIONS = {
    "__builtins__": {},
    "min": torch.sym_min,
    "max": torch.sym_max,
    "scale": lambda size, factor: torch.sym_int(size * factor),
}
# A double holds the product of a size and a fraction with so small a denominator exactly.
_LARGEST_EXACT_DENOMINATOR = 1 << 12


class InexpressibleError(Exception):
    """The expression is not one of integers."""


def to_text(expr: Expr, names: Mapping[Expr, str]) -> str:
    kind = type(expr).__name__

    def joined(separator: str) -> str:
        return "(" + separator.join(to_text(arg, names) for arg in expr.args) + ")"

    if expr in names:
        return names[expr]
    if getattr(expr, "is_Integer", False):
        return str(expr) if expr >= 0 else f"({expr})"
    if kind in ("BooleanTrue", "BooleanFalse"):
        return "(0 == 0)" if expr else "(0 != 0)"
    if separator := _INFIX.get(kind) or _DIVISIONS.get(kind) or _RELATIONS.get(kind):
        return joined(separator)
    if kind in ("Min", "Max"):
        first, *rest = (to_text(arg, names) for arg in expr.args)
        for other in rest:
            first = f"{kind.lower()}({first}, {other})"
        return first
    if kind == "Not":
        return f"(not {to_text(expr.args[0], names)})"
    if kind == "Identity":
        return to_text(expr.args[0], names)
    if kind == "Abs":
        inner = to_text(expr.args[0], names)
        return f"max({inner}, 0 - {inner})"
    if kind in ("Pow", "PowByNatural") and expr.args[1].is_Integer and expr.args[1] > 0:
        return "(" + " * ".join([to_text(expr.args[0], names)] * int(expr.args[1])) + ")"
    if kind == "TruncToInt" and (scaled := _as_scaled(expr.args[0])):
        return f"scale({to_text(scaled[0], names)}, {scaled[1]!r})"
    if kind in ("FloorToInt", "CeilToInt", "TruncToInt"):
        top, bottom = _quotient(expr.args[0], names)
        floor, ceil = f"({top} // {bottom})", f"(0 - (0 - {top}) // {bottom})"
        towards_zero = f"(max({floor}, 0) + min({ceil}, 0))"
        return {"FloorToInt": floor, "CeilToInt": ceil, "TruncToInt": towards_zero}[kind]
    raise InexpressibleError(str(expr))


def _as_scaled(expr: Expr) -> tuple[Expr, float] | None:
    """A size and a factor, where the expression is their product."""
    if type(expr).__name__ == "Mul" and len(expr.args) == 2:
        factor, size = expr.args
        if factor.is_Float and factor > 0 and type(size).__name__ == "ToFloat":
            return size.args[0], float(factor)
    return None


def evaluate(text: str, sizes: Mapping[str, Any]) -> Any:
    """The value of an expression that `to_text` wrote."""
    return eval(_compiled(text), _FUNCTIONS, dict(sizes))


@lru_cache(maxsize=1024)
def _compiled(text: str) -> CodeType:
    return compile(text, "<frozen size>", "eval")


def _quotient(expr: Expr, names: Mapping[Expr, str]) -> tuple[str, str]:
    """A float expression as a quotient of integers, where rounding cannot move it past one."""
    kind = type(expr).__name__
    if kind == "IntTrueDiv":
        return to_text(expr.args[0], names), to_text(expr.args[1], names)
    if kind == "FloatTrueDiv":
        (a, b), (c, d) = (_exact(arg, names) for arg in expr.args)
        return f"({a} * {d})", f"({b} * {c})"
    return _exact(expr, names)


def _exact(expr: Expr, names: Mapping[Expr, str]) -> tuple[str, str]:
    """A float expression that is computed with no rounding at all."""
    kind = type(expr).__name__
    if kind == "ToFloat":
        return to_text(expr.args[0], names), "1"
    if expr.is_Number and expr.is_finite:
        fraction = Fraction(float(expr))
        if fraction.denominator <= _LARGEST_EXACT_DENOMINATOR:
            return f"({fraction.numerator})", str(fraction.denominator)
    if kind in ("Mul", "Add"):
        (a, b), *rest = (_exact(arg, names) for arg in expr.args)
        for c, d in rest:
            a, b = f"({a} * {c})" if kind == "Mul" else f"({a} * {d} + {c} * {b})", f"({b} * {d})"
        return a, b
    return to_text(expr, names), "1"
