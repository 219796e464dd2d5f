"""For results that are not unique: the part of them, or the property, that is."""

from collections.abc import Callable
from typing import Any

import torch

from conformance.database import Sample


def _dim(sample: Sample, position: int) -> int:
    given = sample.args[position] if len(sample.args) > position else sample.kwargs.get("dim")
    return -1 if given is None else int(given)


def _picked(x: torch.Tensor, dim: int, indices: torch.Tensor) -> Any:
    """The elements that the indices name, and whether any is named twice."""
    x = torch.atleast_1d(x)
    indices = indices if indices.ndim == x.ndim else indices.unsqueeze(dim)
    return x.gather(dim, indices), (indices.sort(dim).values.diff(dim=dim) == 0).any()


def _selection(dim_position: int) -> Callable[[Sample, Any], Any]:
    def form(sample: Sample, result: Any) -> Any:
        if isinstance(result, torch.Tensor) or sample.kwargs.get("stable"):
            return result
        return result[0], _picked(sample.args[0], _dim(sample, dim_position), result[1])

    return form


def _argsort(sample: Sample, result: Any) -> Any:
    if sample.kwargs.get("stable"):
        return result
    return _picked(sample.args[0], _dim(sample, 1), result)


def _eigh(_: Sample, result: Any) -> Any:
    values, vectors = result
    return values, vectors * values.unsqueeze(-2) @ vectors.mH, vectors.mH @ vectors


def _singular(u: torch.Tensor, s: torch.Tensor, v: torch.Tensor) -> Any:
    rank = s.shape[-1]
    return s, u[..., :rank] * s.unsqueeze(-2) @ v[..., :rank].mH, u.mH @ u, v.mH @ v


def _nothing(_: Sample, __: Any) -> Any:
    return ()


UNINITIALISED = (
    *("empty", "empty_like", "empty_permuted", "empty_strided"),
    *("new_empty", "new_empty_strided"),
)

FORMS: dict[str, Callable[[Sample, Any], Any]] = {
    **dict.fromkeys(UNINITIALISED, _nothing),
    **dict.fromkeys(("sort", "median", "nanmedian", "mode"), _selection(1)),
    **dict.fromkeys(("topk", "kthvalue"), _selection(2)),
    "argsort": _argsort,
    "linalg.eigh": _eigh,
    **dict.fromkeys(("svd", "svd_lowrank", "pca_lowrank"), lambda _, result: _singular(*result)),
    "linalg.svd": lambda _, result: _singular(result[0], result[1], result[2].mH),
}
