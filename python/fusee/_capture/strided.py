"""Operators whose meaning is the memory's layout, of which the compiler knows nothing."""

import math
from typing import TYPE_CHECKING, Any

import torch

from fusee._capture.inference import Arguments
from fusee._capture.sizes import hint
from fusee._capture.traced import Layout, Traced

if TYPE_CHECKING:
    from fusee._capture.recorder import Recorder

aten = torch.ops.aten


def _memory_order(layout: Layout) -> list[int] | None:
    """The axes from the slowest to the fastest, or None if elements have gaps or overlap."""
    shape, strides = ([hint(each) for each in sizes] for sizes in (layout.shape, layout.strides))
    if None in shape or None in strides:
        return None
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    expected = 1
    for axis in reversed(order):
        if shape[axis] != 1 and strides[axis] != expected and 0 not in shape:
            return None
        expected *= shape[axis]
    return order


def on_whole_memory(recorder: "Recorder", given: Arguments) -> Arguments:
    """`as_strided`'s arguments with its tensor's memory as one axis, if Fusee holds all of it."""
    value = recorder.value_of(given["self"])
    root, start = value.root, given["storage_offset"]
    stored = root.example or root.layout
    order = _memory_order(stored)
    is_uncertain = root.sometimes_base is not None and start is not None
    if order is None or is_uncertain or root.layout.dtype != value.layout.dtype:
        return given
    start = value.layout.offset - root.layout.offset if start is None else start - stored.offset
    sizes = list(map(hint, given["size"]))
    reach = sum((n - 1) * hint(step) for n, step in zip(sizes, given["stride"], strict=True))
    count = math.prod(root.layout.shape)
    if 0 not in sizes and not 0 <= hint(start) < hint(count) - reach:
        return given
    with recorder:
        memory = aten.view(aten.permute(Traced(root, recorder), order), [count])
    offset = start + root.layout.offset
    return {**given, "self": memory, "storage_offset": offset, "start_in_memory": start}


def _strided_scatter(
    x: torch.Tensor, source: torch.Tensor, size: Any, stride: Any, offset: Any = None
) -> torch.Tensor:
    start = x.storage_offset()
    offset = start if offset is None else offset

    def end(first: Any, sizes: Any, steps: Any) -> Any:
        return first + 1 + sum((n - 1) * step for n, step in zip(sizes, steps, strict=True))

    if x.numel() == 0 or source.numel() == 0:
        return x.clone()
    memory = x.new_zeros(max(end(start, x.shape, x.stride()), end(offset, size, stride)))
    result = memory.as_strided(x.shape, x.stride(), start).copy_(x)
    memory.as_strided(size, stride, offset).copy_(source)
    return result


def _resize(x: torch.Tensor, size: Any, memory_format: Any = None) -> Any:
    if memory_format not in (None, torch.contiguous_format):
        return NotImplemented
    strides = Layout.dense(x.dtype, tuple(size)).strides
    missing = math.prod(size) - x.numel()
    if missing > 0:
        x = torch.cat([x.as_strided([x.numel()], [1]), x.new_zeros(missing)])
    return x.as_strided(size, strides)


DECOMPOSITIONS: dict[Any, Any] = {
    aten.as_strided_scatter.default: _strided_scatter,
    aten.resize.default: _resize,
    aten.resize_as.default: lambda x, other, **options: _resize(x, other.shape, **options),
}
