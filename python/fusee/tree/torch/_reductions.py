"""Reductions of a whole tree. They take the leaves by path, so that key order changes no bit."""

import functools
import warnings
from typing import Any

import torch

from fusee import _core
from fusee.tree._treelize import Function
from fusee.tree._value import TreeValue

REDUCTIONS = ("all", "any", "max", "min", "sum", "mean", "std")


def _mixes_integers_and_floats(dtypes: set[torch.dtype]) -> bool:
    """Whether PyTorch would promote to a float type that rounds the integers, or their sum."""
    floats = {each for each in dtypes if each.is_floating_point or each.is_complex}
    if not floats or floats == dtypes:
        return False
    bits = torch.finfo(functools.reduce(torch.promote_types, floats)).bits
    return bits < 32 or (bits == 32 and any(each.itemsize >= 4 for each in dtypes - floats))


def _joined(tree: TreeValue, name: str) -> tuple[torch.Tensor, torch.dtype | None]:
    """A vector on which the reduction gives the tree's result, and the dtype to round that to."""
    gathered = _core.gather_leaves(tree, torch.sum if name == "sum" else None)
    if gathered is not None:
        return torch.stack(gathered) if type(gathered) is list else gathered, None
    vectors = [leaf.reshape(-1) for leaf in _core.take_apart(tree, sorted=True)[1]]
    dtypes = {each.dtype for each in vectors}
    if name in ("all", "any") or not _mixes_integers_and_floats(dtypes):
        return torch.cat(vectors) if vectors else torch.empty(0), None
    promoted = functools.reduce(torch.promote_types, dtypes)
    wide = torch.promote_types(promoted, torch.float64)
    # Arithmetic in float32 is rounded anyway, but a selection has to be one of the elements.
    is_rounded = name in ("sum", "mean", "std") and torch.finfo(promoted).bits == 32
    return torch.cat([each.to(wide) for each in vectors]), promoted if is_rounded else None


def is_whole(name: str, has_options: bool, reduce: bool | None) -> bool:
    if has_options and reduce:
        message = f"With these arguments {name} works on each leaf, so `reduce` is ignored."
        warnings.warn(message, UserWarning, stacklevel=3)
    return not has_options and (reduce is None or bool(reduce))


def reduction(name: str, leafwise: Function) -> Function:
    original = getattr(torch, name)

    def function(input: Any, *args: Any, reduce: bool | None = None, **kwargs: Any) -> Any:
        has_options = bool(args) or len(kwargs) > ("out" in kwargs)
        if is_whole(name, has_options, reduce) and isinstance(input, TreeValue):
            vector, dtype = _joined(input, name)
            if dtype is None or kwargs:
                return original(vector, **kwargs)
            result = original(vector)
            return result.to(dtype if result.is_complex() else dtype.to_real())
        return leafwise(input, *args, **kwargs)

    return function


def masked_select(leafwise: Function) -> Function:
    def function(input: Any, mask: Any, *, reduce: bool | None = None, **kwargs: Any) -> Any:
        selected = leafwise(input, mask, **kwargs)
        if is_whole("masked_select", bool(kwargs), reduce) and isinstance(selected, TreeValue):
            return _joined(selected, "masked_select")[0]
        return selected

    return function


def numel(input: Any) -> Any:
    if not isinstance(input, TreeValue):
        return input.numel()
    return sum(leaf.numel() for leaf in _core.take_apart(input)[1])
