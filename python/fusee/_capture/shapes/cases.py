"""Guards that choose among an operator's cases, so that its results have simple sizes.

Lowering covers every case in one expression: for it, `x[2:3]` has `min(n, 3) - min(n, 2)` rows.
"""

from collections.abc import Callable
from typing import Any

import torch

from fusee._capture.schemas import Arguments, schema_of
from fusee._capture.shapes.numbers import hint, is_known, require

_NO_END = 2**62


def _has_example(number: Any) -> bool:
    return isinstance(number, torch.SymInt) and hint(number) is not None


def _slice(arguments: Arguments) -> None:
    shape, start, end = arguments["self"].layout.shape, arguments["start"], arguments["end"]
    if not -len(shape) <= arguments["dim"] < len(shape):
        return
    size = shape[arguments["dim"]]
    start, end = 0 if start is None else start, _NO_END if end is None else end
    # `x[2:3]` is there to be broadcast, which takes a plain 1.
    is_fixed = isinstance(start, int) and isinstance(end, int)
    if is_fixed and (end >= _NO_END if start == -1 else end == start + 1):
        if hint(size) is not None:
            bool(size >= (-start if start < 0 else end))
        return
    # A symbolic bound is mostly a length that is cut from a table.
    for bound in filter(_has_example, (start, end)):
        if bound >= 0 and hint(size) is not None and not is_known(bound >= size):
            bool(bound <= size)


def _position(name: str) -> Callable[[Arguments], Any]:
    return lambda arguments: _has_example(arguments[name]) and bool(arguments[name] < 0)


def _squeeze(arguments: Arguments) -> None:
    shape = arguments["self"].layout.shape
    named = arguments.get("dim", range(len(shape)))
    axes = {axis % max(len(shape), 1) for axis in ([named] if isinstance(named, int) else named)}
    for size in (shape[axis] for axis in range(len(shape)) if axis in axes):
        if hint(size) is not None:
            bool(size == 1)
        elif not is_known(size == 1):
            # The rank cannot follow the data, so a call at which such a size is 1 is refused.
            require(size != 1)


def _new_shape(name: str) -> Callable[[Arguments], Any]:
    """A run-time integer may be the -1, which takes a variant of its own."""
    return lambda arguments: [bool(size == -1) for size in filter(_has_example, arguments[name])]


_CASES: dict[str, Callable[[Arguments], Any]] = {
    "slice": _slice,
    "select": _position("index"),
    "narrow": _position("start"),
    "squeeze": _squeeze,
    "reshape": _new_shape("shape"),
    "unflatten": _new_shape("sizes"),
    **dict.fromkeys(("view", "_unsafe_view", "expand", "broadcast_to"), _new_shape("size")),
}


def decide(operator: Any, arguments: Arguments) -> None:
    schema = schema_of(operator)
    if schema.name in _CASES and schema.overload != "dtype":
        _CASES[schema.name](arguments)
