"""Makes tensors for the calls of a comparison, like the example's but with other elements.

Nothing says what a model takes, so new elements stay as near to the example's as they can: in its
range, sorted if it is sorted, and a mask if it is a mask.
"""

from typing import Any

import numpy as np
import torch

from fusee._capture.shapes.layout import Layout

# No data has floats beyond this, though masks hold the largest that there are.
_LARGEST_ORDINARY = 1e15
_LARGEST_OFFSET = 1 << 20  # Only `as_strided` can see an offset.


def on_host(leaf: Any) -> torch.Tensor | None:
    """An example's elements, if it has any."""
    if isinstance(leaf, np.ndarray):
        if leaf.dtype.name == "bfloat16":
            return torch.from_numpy(leaf.astype(np.float32)).bfloat16()
        return torch.from_numpy(np.array(leaf, leaf.dtype.newbyteorder("=")))
    tensor: torch.Tensor = leaf
    return None if tensor.is_meta else tensor.as_subclass(torch.Tensor).detach().cpu()


def laid_out(elements: torch.Tensor, like: Layout, device: torch.device) -> torch.Tensor:
    """A copy whose axes lie in memory as the example's do."""
    _, shape, strides, _ = Layout.dense(elements.dtype, tuple(elements.shape), like)
    offset = like.offset if like.offset <= _LARGEST_OFFSET else 0
    memory = torch.empty(offset + elements.numel(), dtype=elements.dtype, device=device)
    return memory.as_strided(shape, strides, offset).detach().copy_(elements)


def _is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def _uniform(like: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    return torch.rand(like.shape, dtype=like.dtype, device="cpu", generator=generator)


def tame(dtype: torch.dtype, shape: Any, generator: torch.Generator, integer: int) -> torch.Tensor:
    """Elements that most models take."""
    blank = torch.full(shape, integer, device="cpu").to(dtype)
    return _uniform(blank, generator) * 0.8 + 0.1 if _is_inexact(dtype) else blank


def looks_uninitialised(x: torch.Tensor) -> bool:
    """As the floats of `torch.empty` mostly do. Rounding decides what a model makes of those."""
    if not x.is_floating_point() or x.numel() == 0:
        return False
    size, limits = x.abs(), torch.finfo(x.dtype)
    is_absurd = (size > min(_LARGEST_ORDINARY, limits.max)) & (size < limits.max / 4)
    return bool((size.isnan() | is_absurd | ((size > 0) & (size < 1e-30))).any())


def varied(x: torch.Tensor, generator: torch.Generator, is_bold: bool) -> torch.Tensor:
    """The tensor itself if there is no safe way to change it. A bold change may add padding."""
    if x.numel() == 0:
        return x
    if x.is_complex():
        return torch.view_as_complex(
            varied(torch.view_as_real(x.resolve_conj()), generator, is_bold).contiguous()
        )
    if x.is_floating_point():
        return _varied_floats(x, generator, is_bold)
    plain = x.to(torch.int64)
    low, high = int(plain.min()), int(plain.max())
    if (
        low == high
        and is_bold
        and x.ndim
        and x.shape[-1] > 1
        and (low == 1 or x.dtype == torch.bool)
    ):
        return with_last_flipped(x)
    rows = plain.reshape(-1, x.shape[-1] if x.ndim else 1)
    if _is_sorted(rows) or (high - low == 1 and x.ndim > 2):
        return x
    return rows.roll(1 + is_bold, -1).view(x.shape).to(x.dtype)


def _is_sorted(x: torch.Tensor) -> bool:
    steps = x.diff()
    return bool((steps >= 0).all() or (steps <= 0).all())


def with_last_flipped(x: torch.Tensor) -> torch.Tensor:
    if _is_inexact(x.dtype) or x.numel() == 0:
        return x
    flat = x.to(torch.int64).flatten().clone()
    flat[-1] += -1 if flat[-1] > 0 else 1
    return flat.view(x.shape).to(x.dtype)


def scaled(x: torch.Tensor) -> torch.Tensor:
    """This keeps a matrix symmetric, and a sequence sorted."""
    if not _is_inexact(x.dtype):
        return x
    return torch.where(x.abs() < _largest_ordinary(x), x * 0.75, x)


def _largest_ordinary(x: torch.Tensor) -> float:
    return min(_LARGEST_ORDINARY, torch.finfo(x.dtype).max / 4)


def _varied_floats(x: torch.Tensor, generator: torch.Generator, is_bold: bool) -> torch.Tensor:
    is_ordinary = x.abs() < _largest_ordinary(x)
    is_all_ordinary = bool(is_ordinary.all())
    ordinary = x.flatten() if is_all_ordinary else x[is_ordinary]
    if ordinary.numel() == 0:
        return x
    low, high = ordinary.aminmax()
    if low == high and is_all_ordinary:
        if is_bold:
            return torch.randn(x.shape, dtype=x.dtype, device="cpu", generator=generator)
        return (_uniform(x, generator) / 2 + 0.5) * (float(low) or 1)
    if x.numel() > 3 and bool(((ordinary == low) | (ordinary == high)).all()):
        return x
    if x.ndim and x.shape[-1] > 2 and is_all_ordinary and _is_sorted(x):
        return x.lerp(x.mean(-1, keepdim=True), 0.6 if is_bold else 0.3)
    # Each element moves a part of the way to another.
    share, shift = (0.6, 1) if is_bold else (0.3, ordinary.numel() // 2 | 1)
    mixed = ordinary.lerp(ordinary.roll(shift), share)
    return mixed.view(x.shape) if is_all_ordinary else x.masked_scatter(is_ordinary, mixed)


def resized(x: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """Repeats or drops elements, which keeps the order and the padding. `x` is not empty."""
    plain = x if _is_inexact(x.dtype) else x.to(torch.int64)
    for axis, (old, new) in enumerate(zip(x.shape, shape, strict=True)):
        if old != new:
            plain = plain.index_select(axis, torch.arange(new, device="cpu") * old // max(new, 1))
    return plain.to(x.dtype)
