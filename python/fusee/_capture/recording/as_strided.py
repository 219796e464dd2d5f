"""`as_strided`, whose meaning is the memory's layout, of which the compiler knows nothing."""

import math
from typing import Any

import torch

from fusee._capture.recording.stand_ins import Traced
from fusee._capture.schemas import Arguments
from fusee._capture.shapes.layout import Layout
from fusee._capture.shapes.numbers import hint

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


def on_whole_memory(recorder: Any, given: Arguments) -> Arguments:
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
