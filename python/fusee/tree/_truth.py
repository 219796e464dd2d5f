"""Whether a tree counts as true."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from fusee import _core
from fusee._core import TreeStorage


def is_true(node: TreeStorage) -> bool:
    """A tree of booleans, as a comparison gives, is what they all are. Any other is a container."""
    if not all(map(_is_boolean, _leaves(node, _core.deepest_tree))):
        return True
    outline, leaves = _core.take_apart(node)
    has_false = [not (leaf if type(leaf) is bool else leaf.all()) for leaf in leaves]
    if not any(has_false):
        return len(node) > 0
    if not any(leaf if type(leaf) is bool else leaf.any() for leaf in leaves):
        return False
    path = ".".join(outline.paths()[has_false.index(True)])
    raise ValueError(
        f"The tree has both true and false elements, with a false one in {path}. "
        "Use .all() or .any(), or len() to ask whether it is empty."
    )


def _leaves(node: TreeStorage, depth: int) -> Iterator[Any]:
    """One at a time, so that the leaves after the first that is no boolean stay unread."""
    for key in node:
        if not isinstance(child := node[key], TreeStorage):
            yield child
        elif depth > 0:
            yield from _leaves(child, depth - 1)


def _is_boolean(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return bool(leaf.dtype == bool)
    torch = sys.modules.get("torch")
    if torch and isinstance(leaf, torch.Tensor):
        return leaf.dtype is torch.bool
    return type(leaf) is bool
