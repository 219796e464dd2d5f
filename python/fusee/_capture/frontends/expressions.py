"""Writes the SymPy expressions of an exported program's sizes in Python's integer syntax."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

Expr = Any  # sympy.Basic

_INFIX = {
    "Add": " + ",
    "Mul": " * ",
    "FloorDiv": " // ",
    "CleanDiv": " // ",
    "Mod": " % ",
    "PythonMod": " % ",
}


def to_text(expr: Expr, names: Mapping[Expr, str]) -> str | None:
    """None for one that has other symbols, or that is not one of integers."""
    kind = type(expr).__name__
    if expr in names:
        return names[expr]
    if expr.is_Integer:
        return f"({expr})"
    parts: Any = [to_text(each, names) for each in expr.args]
    if None in parts:
        return None
    if kind in _INFIX:
        return f"({_INFIX[kind].join(parts)})"
    if kind in ("Min", "Max"):
        return str(reduce(lambda a, b: f"{kind.lower()}({a}, {b})", parts))
    if kind in ("Pow", "PowByNatural") and expr.args[1].is_Integer and expr.args[1] > 0:
        return f"({parts[0]} ** {expr.args[1]})"
    return parts[0] if kind == "Identity" else None
