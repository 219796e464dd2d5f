"""Lets two rows of a large batch stand for it when an operator is run to learn its result's layout.

A batch that suits a GPU would take the CPU seconds.
"""

import math
from collections.abc import Callable
from typing import Any

import torch

from fusee._capture.shapes.layout import Layout, Value

_ROWS = 2
_FEWEST_ELEMENTS = 1 << 17

Arguments = dict[str, Any]
# For each operator that treats the rows of its first argument alike: the rank that this must exceed
# for its first axis to be a batch.
_BY_FIRST_ARGUMENT: dict[str, Callable[[Arguments], int]] = {
    **dict.fromkeys(("linear", "batch_norm", "group_norm", "softmax"), lambda _: 1),
    **dict.fromkeys(("gelu", "hardtanh", "hardtanh_", "relu6", "contiguous"), lambda _: 1),
    **dict.fromkeys(("conv1d", "conv2d", "conv3d"), lambda it: len(it["weight"].layout.shape) - 1),
    **dict.fromkeys(("max_pool2d", "avg_pool2d", "adaptive_avg_pool2d"), lambda _: 3),
    **dict.fromkeys(("layer_norm", "rms_norm"), lambda it: len(it["normalized_shape"])),
    **dict.fromkeys(("pad", "constant_pad_nd"), lambda it: len(it["pad"]) // 2),
}
# The same for those whose tensors broadcast.
_BY_ALL_ARGUMENTS = {"matmul": 2, "scaled_dot_product_attention": 3}


def shrunk(operator: Any, arguments: Arguments) -> tuple[Arguments, int] | None:
    """Arguments of plain sizes with fewer rows, and how many there were, if that is worth it."""
    batched = _batched(operator, arguments)
    if all(math.prod(each.shape) < _FEWEST_ELEMENTS for each in batched.values()):
        return None
    rows = {each.shape[0] for each in batched.values()}
    if len(rows) > 1 or min(rows) <= _ROWS or not all(map(_has_separate_rows, batched.values())):
        return None
    small = {name: Value(with_rows(layout, _ROWS)) for name, layout in batched.items()}
    return {**arguments, **small}, min(rows)


def grows(layout: Layout) -> bool:
    """Whether a result for the few rows would have the same strides for more."""
    return layout.shape[:1] == (_ROWS,) and _has_separate_rows(layout)


def with_rows(layout: Layout, rows: int) -> Layout:
    return layout._replace(shape=(rows, *layout.shape[1:]))


def _batched(operator: Any, arguments: Arguments) -> dict[str, Layout]:
    name = operator.overloadpacket.__name__
    layouts = {key: each.layout for key, each in arguments.items() if isinstance(each, Value)}
    if name in _BY_FIRST_ARGUMENT:
        first = next(iter(layouts))
        has_batch = len(layouts[first].shape) > _BY_FIRST_ARGUMENT[name](arguments)
        return {first: layouts[first]} if has_batch else {}
    rank = max((len(each.shape) for each in layouts.values()), default=0)
    is_rowwise = name in _BY_ALL_ARGUMENTS or torch.Tag.pointwise in operator.tags
    if not is_rowwise or rank <= _BY_ALL_ARGUMENTS.get(name, 1):
        return {}
    return {key: x for key, x in layouts.items() if len(x.shape) == rank and x.shape[0] != 1}


def _has_separate_rows(layout: Layout) -> bool:
    steps = zip(layout.shape[1:], layout.strides[1:], strict=True)
    return bool(layout.strides[0] > sum((size - 1) * step for size, step in steps))
