"""Measures how far a result is from eager's."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

_TOLERANCES = {
    torch.float16: 1e-2,
    torch.bfloat16: 5e-2,
    **dict.fromkeys((torch.float64, torch.complex128), 1e-7),
}
_TOLERANCE = 1e-4
# A Python float may well come from a tensor of float32.
_NUMBERS = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


class Difference(NamedTuple):
    error: float  # The largest, as a share of eager's largest finite element.
    text: str = ""  # Empty within the tolerance.
    outliers: float = 0  # How many elements are beyond it. Infinite for unlike results.


def difference(actual: Any, expected: Any, tolerance: float | None) -> Difference:
    if actual is expected:
        return Difference(0.0)
    if isinstance(actual, str) or isinstance(expected, str):
        if isinstance(actual, str) and isinstance(expected, str) and actual == expected:
            return Difference(0.0)
        return _unlike(actual, expected)
    if tolerance is None and isinstance(expected, (float, complex)):
        tolerance = _TOLERANCE
    actual, expected = as_tensor(actual), as_tensor(expected)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return _unlike(actual, expected)
    if torch.equal(actual, expected):
        return Difference(0.0)
    is_inexact = expected.is_floating_point() or expected.is_complex()
    bound = _TOLERANCES.get(expected.dtype, _TOLERANCE) if tolerance is None else tolerance
    if expected.dtype == torch.float32:  # The usual case, in few passes over the elements.
        gap, scale = (
            float(torch.linalg.vector_norm(x, math.inf)) for x in (actual - expected, expected)
        )
        if gap <= bound * scale < math.inf:
            return Difference(gap / scale)

    differs = (actual != expected) & ~(actual.isnan() & expected.isnan())
    wide = torch.complex128 if expected.is_complex() else torch.float64
    gaps = (actual.to(wide) - expected.to(wide)).abs().nan_to_num(math.inf, math.inf)
    gaps = gaps.where(differs, 0.0)
    scale = expected.to(wide).abs().nan_to_num(0.0, 0.0).max().item() or 1.0
    error = gaps.max().item() / scale
    if is_inexact:
        differs = gaps > bound * scale
    if not differs.any():
        return Difference(error)
    worst = int(gaps.where(differs, -1.0).argmax())
    index = tuple(map(int, np.unravel_index(worst, expected.shape)))
    ours, theirs = (
        format(x[index].item(), ".7g" if is_inexact else "") for x in (actual, expected)
    )
    count = int(differs.sum())
    text = f"differs in {count} of {expected.numel()} elements; at {list(index)} it is {ours}"
    return Difference(error, f"{text}, not {theirs}", count)


def as_tensor(value: Any) -> torch.Tensor:
    if type(value) is int and abs(value) >= 2**63:
        value = float(value)
    if isinstance(value, (np.ndarray, np.generic)):
        return torch.from_numpy(np.array(value))
    kinds = (dtype for kind, dtype in _NUMBERS.items() if isinstance(value, kind))
    return (
        value.cpu()
        if torch.is_tensor(value)
        else torch.tensor(value, dtype=next(kinds), device="cpu")
    )


def _unlike(actual: Any, expected: Any) -> Difference:
    ours, theirs = (
        f"{x.dtype} of shape {tuple(x.shape)}" if torch.is_tensor(x) else str(x)
        for x in (actual, expected)
    )
    return Difference(math.inf, f"is {ours}, where eager's is {theirs}", math.inf)
