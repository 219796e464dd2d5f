"""Fusee's own definitions of some operators in terms of others."""

import math
from typing import Any

import torch

from fusee._capture.shapes.layout import Layout

aten = torch.ops.aten


def _take_along_dim(x: torch.Tensor, indices: torch.Tensor, dim: int | None = None) -> Any:
    if dim is None:
        return x.flatten().gather(0, indices.flatten())
    if x.ndim != indices.ndim or x.ndim == 0 or indices.dtype != torch.int64:
        return NotImplemented
    dim = range(x.ndim)[dim]
    around = (torch.empty(*t.shape[:dim], 1, *t.shape[dim + 1 :]) for t in (x, indices))
    shape = torch.broadcast_tensors(*around)[0].shape
    x, indices = (t.expand(*shape[:dim], -1, *shape[dim + 1 :]) for t in (x, indices))
    # Eager wraps every position around, also those out of range.
    return x.gather(dim, indices % x.shape[dim])


def _kron(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    rank = max(a.ndim, b.ndim)
    left, right = ([1] * (rank - t.ndim) + list(t.shape) for t in (a, b))
    a = a.reshape([n for size in left for n in (size, 1)])
    b = b.reshape([n for size in right for n in (1, size)])
    return (a * b).reshape([m * n for m, n in zip(left, right, strict=True)])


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


# Their meaning is the layout of memory, of which the compiler knows nothing.
OF_MEMORY: dict[Any, Any] = {
    aten.as_strided_scatter.default: _strided_scatter,
    aten.resize.default: _resize,
    aten.resize_as.default: lambda x, other, **options: _resize(x, other.shape, **options),
}

# PyTorch's definitions of these take fixed sizes alone.
FOR_ANY_SIZES: dict[Any, Any] = {
    aten.take_along_dim.default: _take_along_dim,
    aten.kron.default: _kron,
}
