"""Scales OpInfo's small samples up. Eager is the judge of which way of scaling is valid."""

import inspect
import itertools
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from bench.sweep import values
from conformance.database import Sample

_MATRIX_ROUTINE = re.compile(
    r"cholesky|(\b|_)lu(\b|_)|solve|inv(erse|_ex|\b)|det\b|qr|svd|eig|ldl|lstsq|householder"
    r"|matrix_(exp|power|rank)|\.cond|\.nuc|lowrank"
)
_SIZE_PARAMETERS = {"size", "output_size", "normalized_shape", "n", "s"}
_SAMPLES_TRIED = 6


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


@dataclass(frozen=True)
class Scaling:
    """What is multiplied by the factor."""

    sizes: frozenset[int] = frozenset()  # Axes of these sizes, in any tensor.
    axis: int | None = None  # Or this axis of each tensor,
    every_tensor: bool = True  # or of those with the most axes.
    # The integer arguments that grow, beside those that are named as sizes: "none", the "listed"
    # ones, those that are "equal" to one of `sizes`, the "last" or "all".
    integers: str = "none"
    indices: bool = True  # Whether integer tensors index an axis that grows.

    def apply(self, sample: Sample, factor: int) -> Sample:
        torch.manual_seed(0)
        rank = max((each.ndim for each in tensors_in((sample.args, sample.kwargs))), default=0)
        is_routine = bool(_MATRIX_ROUTINE.search(sample.info.full_name))

        def grown(value: Any, is_size: bool) -> Any:
            if isinstance(value, torch.Tensor):
                return self._tensor(value, factor, rank, is_routine)
            if isinstance(value, list | tuple):
                return type(value)(
                    [grown(it, is_size or self.integers == "listed") for it in value]
                )
            if type(value) is not int or value < 2:
                return value
            is_equal = self.integers == "equal" and value in self.sizes
            return value * factor if is_size or is_equal or self.integers == "all" else value

        names = _parameter_names(sample)
        last = len(sample.args) - 1 if self.integers == "last" else None
        args = [
            grown(value, at == last or names.get(at) in _SIZE_PARAMETERS)
            for at, value in enumerate(sample.args)
        ]
        kwargs = {name: grown(it, name in _SIZE_PARAMETERS) for name, it in sample.kwargs.items()}
        if kwargs.get("sorter") is not None:
            kwargs["sorter"] = args[0].argsort()  # Eager does not check that it sorts.
        return Sample(sample.info, tuple(args), kwargs)

    def _tensor(self, tensor: torch.Tensor, factor: int, rank: int, is_routine: bool) -> Any:
        factors = [factor if size in self.sizes else 1 for size in tensor.shape]
        if self.axis is not None and tensor.ndim > 0 and (self.every_tensor or tensor.ndim == rank):
            factors[self.axis] = factor
        is_matrix = is_routine and tensor.is_floating_point() and tensor.ndim >= 2
        if is_routine and self.axis is None and tensor.ndim > 0:
            # The matrices grow, and not the batch, which a vector of pivots or factors shares.
            batch = tensor.ndim - (2 if tensor.ndim == rank else 1)
            factors[:batch] = [1] * batch
        if math.prod(factors) == 1:
            return tensor
        shape = [size * each for size, each in zip(tensor.shape, factors, strict=True)]
        if is_matrix:
            return values.well_conditioned(tensor, shape)
        if self.indices and _is_index(tensor):
            return values.spread_indices(tensor, factors, factor)
        return values.similar_values(tensor, shape)


def _is_index(tensor: torch.Tensor) -> bool:
    return tensor.dtype in (torch.int32, torch.int64)


def _parameter_names(sample: Sample) -> dict[int, str]:
    try:
        return dict(enumerate(inspect.signature(sample.info.op).parameters))
    except (TypeError, ValueError):  # A built-in function has no signature.
        return {}


def _scalings(sample: Sample) -> Iterator[Scaling]:
    """From the most natural to the least. The first leaves a convolution's window as it is."""
    tensors = tensors_in((sample.args, sample.kwargs))
    first_matrix = next((each for each in tensors if each.ndim > 1), None)
    main = max(tensors, key=torch.numel, default=None) if first_matrix is None else first_matrix
    everywhere = frozenset(size for each in tensors for size in each.shape) - {1}
    groups = [
        frozenset(() if main is None else main.shape) - {1},
        everywhere,
        *(frozenset({it}) for it in sorted(everywhere)),
    ]
    axes: list[dict[str, Any]] = [{"sizes": sizes} for sizes in dict.fromkeys(groups)]
    has_indices = any(map(_is_index, tensors)) and any(map(torch.is_floating_point, tensors))
    # Some of eager's kernels crash on indices whose shape does not match the data's.
    choices = (True,) if has_indices else (True, False)
    if tensors:
        axes += [{"axis": at, "every_tensor": every} for at in (0, -1) for every in choices]
    for where, integers, indices in itertools.product(
        axes, ("none", "listed", "equal", "last", "all"), (True, False)[not has_indices :]
    ):
        yield Scaling(**where, integers=integers, indices=indices)


def elements(sample: Sample) -> int:
    """Of the largest tensor that eager takes or gives. It raises if eager refuses the sample."""
    inputs = sample.tensors()
    return max(map(torch.numel, inputs + tensors_in(sample(*inputs))), default=0)


def _nearest(sample: Sample, scaling: Scaling, target: int, counts: dict[int, int]) -> int:
    """The factor that gives about `target` elements. `counts` holds those of the factors tried."""
    while True:
        low, high = sorted(sorted(counts, key=lambda it: abs(math.log(counts[it] / target)))[:2])
        power = math.log(counts[high] / counts[low]) / math.log(high / low)
        if power < 0.5:
            raise ValueError("the sample does not grow")
        # Small steps, in case a result grows much faster than the arguments have so far.
        wanted = min(target / counts[high], 100)
        factor = max(1, round(high * wanted ** (1 / power)))
        if factor in counts:
            return factor
        counts[factor] = elements(scaling.apply(sample, factor))
        if abs(counts[factor] / target - 1) < 0.05:
            return factor


def _at_both_sizes(sample: Sample, usual: int) -> list[Sample]:
    for scaling in _scalings(sample):
        with suppress(Exception):
            counts = {factor: elements(scaling.apply(sample, factor)) for factor in (1, 2)}
            small = _nearest(sample, scaling, usual, counts)
            large = _nearest(sample, scaling, 10 * counts[small], counts)
            if usual / 3 < counts[small] < usual * 3 and counts[large] > 5 * counts[small]:
                return [scaling.apply(sample, factor) for factor in (small, large)]
    return []


def _size(sample: Sample, usual: int) -> tuple[int, int] | None:
    """Of the first tensor, and of all. None for a sample that is unfit to start from."""
    tensors = tensors_in((sample.args, sample.kwargs))
    if any(each.layout != torch.strided for each in tensors):
        return None
    try:
        results = tensors_in(sample(*sample.tensors()))
    except Exception:
        return None
    counts = [each.numel() for each in tensors or results]
    is_empty = not counts or 0 in counts or (results and not any(map(torch.numel, results)))
    return None if is_empty or max(counts) > 3 * usual else (counts[0], sum(counts))


def scaled(samples: list[Sample], usual: int, count: int) -> Iterator[list[Sample]]:
    """Samples at about `usual` elements and at ten times that: `count` unlike ones, then spares."""
    for each in samples:
        if each.kwargs.get("unsafe"):
            each.kwargs["unsafe"] = False  # Or eager would crash where it should refuse.
    # Among samples of one size, the later ones tend to use more of the operator's options.
    sizes = [(size, at) for at, each in enumerate(samples) if (size := _size(each, usual))]
    largest_first = [samples[at] for _, at in sorted(sizes, reverse=True)]
    step = max(1, len(largest_first) // (2 * count))
    order = [each for start in range(step) for each in largest_first[start::step]]
    pairs = (_at_both_sizes(each, usual) for each in order[: count * _SAMPLES_TRIED])
    return filter(None, pairs)
