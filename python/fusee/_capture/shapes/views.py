"""The strides of views, for dynamic sizes.

Lowering writes every view as reshapes, transposes, slices and broadcasts, and knows nothing of
memory. These rules follow a tensor's strides through those four.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from fusee._capture.shapes.layout import Layout, Size
from fusee._capture.shapes.numbers import is_known

# `is_known`, or `bool` to settle with a guard whatever is not known.
Decide = Callable[[Any], bool]
Shape = tuple[Size, ...]


def follow(x: Layout, steps: Sequence[Any], decide: Decide) -> Layout | None:
    """None unless the result is sure to be a view, with these strides."""
    for name, shape, details in steps:
        view = _RULES[name](x, tuple(shape), details, decide)
        if view is None:
            return None
        x = view
    return x


def is_dense(x: Layout, memory_format: torch.memory_format, decide: Decide) -> bool:
    axes = list(range(len(x.shape)))
    if memory_format != torch.contiguous_format:
        axes.append(axes.pop(1))
    (_, stride), *more = _runs(_transposed(x, (), axes, decide), decide)
    return not more and decide(stride == 1)


def _transposed(x: Layout, _: Shape, order: Sequence[int], __: Decide) -> Layout:
    shape, strides = (tuple(sizes[axis] for axis in order) for sizes in (x.shape, x.strides))
    return x._replace(shape=shape, strides=strides)


def _sliced(x: Layout, shape: Shape, details: tuple[int, Size, int], _: Decide) -> Layout:
    (axis, start, step), strides = details, list(x.strides)
    offset = x.offset + start * strides[axis]
    strides[axis] = strides[axis] * step
    return Layout(x.dtype, shape, tuple(strides), offset)


def _broadcast(x: Layout, shape: Shape, *_: Any) -> Layout:
    strides: list[Size] = [0] * len(shape)
    for axis in range(-len(x.shape), 0):
        if is_known(x.shape[axis] == shape[axis]):
            strides[axis] = x.strides[axis]
    return x._replace(shape=shape, strides=tuple(strides))


def _runs(x: Layout, decide: Decide) -> list[tuple[Size, Size]]:
    """The length and stride of each group of axes that is walked as one, last first."""
    runs: list[tuple[Size, Size]] = []
    for size, stride in zip(reversed(x.shape), reversed(x.strides), strict=True):
        follows = bool(runs) and runs[-1][0] * runs[-1][1] == stride
        if not is_known(follows) and decide(size == 1):
            continue
        if decide(follows):
            runs[-1] = (runs[-1][0] * size, runs[-1][1])
        else:
            runs.append((size, stride))
    return runs or [(1, 1)]


def _reshaped(x: Layout, shape: Shape, _: Any, decide: Decide) -> Layout | None:
    if decide is not is_known and (view := _reshaped(x, shape, (), is_known)):
        return view
    runs = _runs(x, decide)
    strides: list[Size] = []
    filled: Size = 1
    for size in reversed(shape):
        strides.insert(0, filled * runs[0][1])
        filled = filled * size
        if len(runs) > 1 and decide(filled == runs[0][0]):
            runs, filled = runs[1:], 1
    return x._replace(shape=shape, strides=tuple(strides)) if len(runs) == 1 else None


_RULES: dict[str, Callable[[Layout, Shape, Any, Decide], Layout | None]] = {
    "transpose": _transposed,
    "slice": _sliced,
    "broadcast": _broadcast,
    "reshape": _reshaped,
}
