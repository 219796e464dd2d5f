"""Walks nested values. The arguments and results of ATen operators nest only lists and tuples."""

from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import Any

import numpy as np
import torch

from fusee import _core


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, (list, tuple)):
        return [map_leaves(function, item) for item in tree]
    return function(tree)


def leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, (list, tuple)):
        for item in tree:
            yield from leaves(item)
    else:
        yield tree


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, torch.Tensor)]


def outline(value: Any, label: str) -> dict[str, Any]:
    """A result or an argument by labels: its tensors and numbers, and text for all the rest."""
    if isinstance(value, (torch.Tensor, np.ndarray, np.number, int, float, complex)):
        return {label: value}
    if (entries := _core.entries_of(value)) is None:
        is_literal = isinstance(value, (str, bytes, Enum, torch.dtype, np.generic, type(None)))
        return {label: repr(value) if is_literal else f"a {type(value).__name__}"}
    is_keyed = isinstance(value, (tuple, list, Mapping, _core.TreeBase))
    found = {} if entries else {label: "empty"}
    for at, (key, item) in enumerate(entries):
        # The text of a plain object is its address, which differs between processes.
        text = f"<key {at}>" if repr(key) == object.__repr__(key) else repr(key)
        found |= outline(item, f"{label}[{text}]" if is_keyed else f"{label}.{key}")
    return found
