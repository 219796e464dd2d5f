"""Runs eager's own kernel at the example's sizes, on tensors that hold a filler.

This is Python's one source of shapes. It gives each result's type, sizes and strides, tells whether
the result shares an argument's memory, and raises eager's own errors.
"""

import math
import mmap
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from fusee import _torch_private as private
from fusee._capture.nested import map_leaves
from fusee._capture.random_stream import stream_kept
from fusee._capture.schemas import Arguments, draws, invoke, schema_of
from fusee._capture.shapes import small_batch
from fusee._capture.shapes.layout import CPU, Layout, Result, Returned, Value, key_of
from fusee._capture.shapes.numbers import sample

# Their kernels check that a tensor of counts adds up to a size, which no filler does.
_CHECKS_COUNTS = ("repeat_interleave", "segment_reduce")
_PRODUCTS = ("linear", "matmul", "conv1d", "conv2d", "conv3d")
_HALF_TYPES = (torch.float16, torch.bfloat16)


class Kernels:
    """Runs each distinct call once, however many layers and runs make it."""

    def __init__(self) -> None:
        self._answers: dict[Any, Returned] = {}
        self._by_likeness: dict[Any, Result] = {}

    def recall(
        self, operator: Any, arguments: Arguments, shape: tuple[int, ...]
    ) -> Returned | None:
        """The answer for a result of this shape, if the kernel has run at other sizes."""
        known = self._by_likeness.get(_likeness(operator, _at_example(arguments)))
        if known is None or len(shape) != len(known.layout.shape):
            return None
        layout = Layout.dense(known.layout.dtype, shape, known.layout)
        return Returned([Result(layout, known.aliases)], False)

    def run(self, operator: Any, arguments: Arguments) -> Returned | None:
        """None if the kernel fails on a filler, whatever the sizes."""
        concrete = _at_example(arguments)
        key = (operator, key_of(list(concrete.values())), torch.get_default_dtype())
        if key not in self._answers:
            try:
                with stream_kept() if draws(operator, concrete) else nullcontext():
                    self._answers[key] = _run_cheaply(operator, concrete)
            except RuntimeError as error:
                is_singular = isinstance(error, torch.linalg.LinAlgError)  # type: ignore[attr-defined]
                if is_singular or schema_of(operator).name in _CHECKS_COUNTS:
                    return None
                raise
            items, is_sequence, _ = self._answers[key]
            if not is_sequence and isinstance(items[0], Result):
                self._by_likeness.setdefault(_likeness(operator, concrete), items[0])
        return self._answers[key]


def _at_example(arguments: Arguments) -> Arguments:
    def plain(leaf: Any) -> Any:
        if isinstance(leaf, Value):
            return Value(leaf.layout.mapped(sample), device=leaf.device)
        return sample(leaf)

    return {name: map_leaves(plain, each) for name, each in arguments.items()}


def _likeness(operator: Any, arguments: Arguments) -> Any:
    """Equal for calls that differ in their tensors' sizes alone."""

    def part(leaf: Any) -> Any:
        return (leaf.layout.dtype, leaf.layout.memory_order()) if isinstance(leaf, Value) else leaf

    return operator, key_of(map_leaves(part, list(arguments.values())))


def _run_cheaply(operator: Any, arguments: Arguments) -> Returned:
    if half := _half_type_on_gpu(operator, arguments):
        wide = {name: _in_float32(each) for name, each in arguments.items()}
        (result,) = _run_cheaply(operator, wide).items
        return Returned([Result(result.layout._replace(dtype=half))], False)
    if returned := _run_on_few_rows(operator, arguments):
        return returned
    # Zeros are no valid divisor or distribution, and neither they nor ones can be inverted.
    with suppress(RuntimeError, ArithmeticError):
        return _run(operator, arguments, partial(_zeros, is_unread=operator.is_view))
    with suppress(torch.linalg.LinAlgError):  # type: ignore[attr-defined]
        return _run(operator, arguments, partial(_zeros, filler=1))
    return _run(operator, arguments, _identity)


def _zeros(layout: Layout, filler: int = 0, is_unread: bool = False) -> torch.Tensor:
    dtype, shape, strides, offset = layout
    span = offset + 1 + sum(max(n - 1, 0) * step for n, step in zip(shape, strides, strict=True))
    size = span * dtype.itemsize
    # Fresh pages cost nothing until they are touched, so a row of a large tensor costs a row.
    is_sparse = size > mmap.PAGESIZE and (is_unread or span > 2 * math.prod(shape))
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE) if is_sparse else np.zeros(size, np.uint8)
    memory = torch.frombuffer(pages, dtype=torch.uint8).view(dtype)
    return (memory.fill_(filler) if filler else memory).as_strided(shape, strides, offset)


def _identity(layout: Layout) -> torch.Tensor:
    if len(layout.shape) < 2 or 0 in layout.strides:
        return _zeros(layout, 1)
    matrices = _zeros(layout)
    matrices.diagonal(0, -2, -1).fill_(1)
    return matrices


def _run(operator: Any, arguments: Arguments, fill: Callable[[Layout], torch.Tensor]) -> Returned:
    def made(leaf: Any) -> Any:
        return fill(leaf.layout) if isinstance(leaf, Value) else leaf

    given = {name: map_leaves(made, value) for name, value in arguments.items()}
    memory = {private.storage_id(x): name for name, x in given.items() if torch.is_tensor(x)}
    returned = invoke(operator, given)
    is_sequence = isinstance(returned, (list, tuple))

    def describe(item: Any) -> Any:
        if not isinstance(item, torch.Tensor):
            return item
        return Result(Layout.of(item), memory.get(private.storage_id(item)))

    return Returned(map_leaves(describe, returned if is_sequence else [returned]), is_sequence)


def _half_type_on_gpu(operator: Any, arguments: Arguments) -> torch.dtype | None:
    """The type of a product for a GPU that many a CPU would take seconds over."""
    if schema_of(operator).name not in _PRODUCTS:
        return None
    values = [each for each in arguments.values() if isinstance(each, Value)]
    dtype = values[0].layout.dtype
    is_half = dtype in _HALF_TYPES and all(each.layout.dtype == dtype for each in values)
    return dtype if is_half and values[0].device not in (None, CPU) else None


def _in_float32(leaf: Any) -> Any:
    return Value(leaf.layout._replace(dtype=torch.float32)) if isinstance(leaf, Value) else leaf


def _run_on_few_rows(operator: Any, arguments: Arguments) -> Returned | None:
    # An error is left to the whole batch, whose sizes its message should have.
    with suppress(RuntimeError, ValueError):
        if shrunk := small_batch.shrunk(operator, arguments):
            (result, *others), is_sequence, _ = _run(operator, shrunk[0], _zeros)
            if not others and small_batch.grows(result.layout):
                layout = small_batch.with_rows(result.layout, shrunk[1])
                return Returned([Result(layout, result.aliases)], is_sequence)
    return None
