"""Larger tensors whose values are valid wherever a sample's own are."""

import math

import torch


def _stretched(tensor: torch.Tensor, factors: list[int]) -> torch.Tensor:
    for axis, factor in enumerate(factors):
        tensor = tensor.repeat_interleave(factor, axis)
    return tensor


def spread_indices(indices: torch.Tensor, factors: list[int], factor: int) -> torch.Tensor:
    """Indices into an axis that grew by `factor`. Distinct or ascending rows stay so."""
    result = _stretched(indices, factors)
    offset = torch.zeros_like(result)
    for axis, size in enumerate(result.shape):
        offset.movedim(axis, -1).add_(torch.arange(size, dtype=indices.dtype))
    return result * factor + offset % factor


def similar_values(tensor: torch.Tensor, shape: list[int]) -> torch.Tensor:
    """Random values in the tensor's range, or if it holds whole numbers, drawn from those."""
    if tensor.is_complex():
        return torch.complex(similar_values(tensor.real, shape), similar_values(tensor.imag, shape))
    if tensor.is_floating_point() and not tensor.equal(tensor.round()):
        finite = tensor[tensor.isfinite()]
        if finite.numel() > 0:
            low, high = finite.aminmax()
            result = (low + (high - low) * torch.rand(shape)).to(tensor.dtype)
            return result.sort().values if _ascends(tensor) else result
    result = tensor.flatten()[torch.randint(tensor.numel(), shape)]
    return result.sort().values if _ascends(tensor) else result


def _ascends(tensor: torch.Tensor) -> bool:
    is_long = tensor.ndim > 0 and tensor.shape[-1] > 2
    return is_long and tensor.dtype != torch.bool and tensor.equal(tensor.sort().values)


def well_conditioned(tensor: torch.Tensor, shape: list[int]) -> torch.Tensor:
    """Matrices near the identity, which are symmetric or triangular if the tensor's are."""
    noise = (torch.rand(shape, dtype=tensor.dtype) - 0.5) / math.sqrt(max(shape[-2:]))
    if tensor.shape[-1] == tensor.shape[-2] and shape[-1] == shape[-2]:
        if tensor.allclose(tensor.mT, atol=1e-4):
            noise = (noise + noise.mT) / 2
        elif tensor.equal(tensor.tril()):
            noise = noise.tril()
        elif tensor.equal(tensor.triu()):
            noise = noise.triu()
    return noise + torch.eye(*shape[-2:])
