"""Reductions of a whole tree. They take the leaves by path, so that key order changes no bit."""

import warnings
from typing import Any

import torch

from fusee import _core
from fusee.tree._treelize import Function
from fusee.tree._value import TreeValue

REDUCTIONS = ("all", "any", "max", "min", "sum", "mean", "std")


def all_elements(tree: TreeValue, name: str = "") -> torch.Tensor:
    """A vector on which the reduction `name` gives the tree's result."""
    gathered = _core.gather_leaves(tree, torch.sum if name == "sum" else None)
    if gathered is not None:
        return torch.stack(gathered) if type(gathered) is list else gathered
    _, leaves = _core.take_apart(tree, sorted=True)
    return torch.cat([leaf.reshape(-1) for leaf in leaves]) if leaves else torch.empty(0)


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
            return original(all_elements(input, name), **kwargs)
        return leafwise(input, *args, **kwargs)

    return function


def masked_select(leafwise: Function) -> Function:
    def function(input: Any, mask: Any, *, reduce: bool | None = None, **kwargs: Any) -> Any:
        selected = leafwise(input, mask, **kwargs)
        if is_whole("masked_select", bool(kwargs), reduce) and isinstance(selected, TreeValue):
            return all_elements(selected)
        return selected

    return function


def numel(input: Any) -> Any:
    if not isinstance(input, TreeValue):
        return input.numel()
    return sum(leaf.numel() for leaf in _core.take_apart(input)[1])
