"""Composite operators whose definitions in PyTorch take fixed sizes alone."""

from collections.abc import Callable
from typing import Any

import torch

from fusee._capture.nested import map_leaves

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


def at_fixed_sizes(decomposition: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Runs on copies with the example's sizes, under guards that keep those."""

    def fixed(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        return leaf.new_empty(list(map(int, leaf.shape))).copy_(leaf)

    named = {name: map_leaves(fixed, value) for name, value in kwargs.items()}
    return decomposition(*(map_leaves(fixed, each) for each in args), **named)


DECOMPOSITIONS: dict[Any, Any] = {
    aten.take_along_dim.default: _take_along_dim,
    aten.kron.default: _kron,
}
