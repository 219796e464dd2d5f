"""Finds what a call has changed in the containers among its arguments, such as a cache."""

from collections import deque
from collections.abc import Iterator
from copy import copy
from typing import Any

import numpy as np
import torch

from fusee import _core
from fusee._capture.refusals import UncapturableError
from fusee._capture.shapes.numbers import SYMBOLIC

# Trees take these for constants, though they can change.
_CHANGEABLE_CONSTANTS = (set, deque, bytearray)


def _nodes(value: Any) -> Iterator[Any]:
    yield value
    for _, item in _core.entries_of(value) or ():
        yield from _nodes(item)


def _is_leaf(value: Any) -> bool:
    return isinstance(value, (torch.Tensor, np.ndarray, *SYMBOLIC))


class Arguments:
    """The arguments before a call. Nodes are numbered as for `same_as` in src/core/tree_spec.h."""

    def __init__(self, values: list[tuple[str, Any]]) -> None:
        self._nodes: list[tuple[Any, str]] = []
        self._children: dict[int, dict[Any, int]] = {}
        self._constants: dict[int, Any] = {}
        for name, value in values:
            self._add(value, name)

    def after(self, result: Any) -> tuple[_core.Tree, list[_core.Tree], list[Any]]:
        """The nesting of the result, the updates of the arguments, and all their leaves."""
        for at, before in self._constants.items():
            if (now := self._nodes[at])[0] != before:
                advice = "Pass a list or a dictionary instead."
                raise UncapturableError(f"it changes {now[1]}, a {type(before).__name__}", advice)
        results, leaves = _core.Tree.of(result, "result")
        results.unflatten(leaves)  # A class that cannot be rebuilt fails now, and not at each call.
        changed = [at for at in self._children if self._has_changed(at)]
        if not changed:
            return results, [], leaves
        containers = {id(self._nodes[at][0]): at for at in self._children}
        for at, node in enumerate(_nodes(result)):
            if id(node) in containers and not isinstance(node, tuple):
                results.link(at, containers[id(node)], False)
        known = {id(leaf): len(self._nodes) + at for at, leaf in enumerate(leaves)}
        known |= {id(node): at for at, (node, _) in enumerate(self._nodes) if _is_leaf(node)}
        updates = [self._update(at, known | containers, leaves) for at in changed]
        return results, updates, leaves

    def _add(self, value: Any, label: str) -> int:
        at = len(self._nodes)
        self._nodes.append((value, label))
        if (entries := _core.entries_of(value)) is not None:
            self._children[at] = {}
            for key, item in entries:
                self._children[at][key] = self._add(item, f"{label}[{key!r}]")
        elif isinstance(value, _CHANGEABLE_CONSTANTS):
            self._constants[at] = copy(value)
        return at

    def _is_kept(self, at: int, key: Any, item: Any) -> bool:
        child = self._children[at].get(key)
        if child is None:
            return False
        # A tree tensor makes a new object for a subtree each time that it is read.
        old = self._nodes[child][0]
        is_subtree = isinstance(item, _core.TreeBase) and isinstance(old, _core.TreeBase)
        return _core.storage_of(item) is _core.storage_of(old) if is_subtree else item is old

    def _has_changed(self, at: int) -> bool:
        entries = _core.entries_of(self._nodes[at][0]) or ()
        is_kept = (self._is_kept(at, key, item) for key, item in entries)
        return len(entries) != len(self._children[at]) or not all(is_kept)

    def _update(self, at: int, known: dict[int, int], leaves: list[Any]) -> _core.Tree:
        container, label = self._nodes[at]
        entries = _core.entries_of(container) or []
        tree, _ = _core.Tree.of(
            list(container) if isinstance(container, list) else dict(entries), label
        )
        links, position = [(0, at)], 1

        def visit(item: Any, same_as: int | None) -> None:
            nonlocal position
            if same_as is not None:
                links.append((position, same_as))
                position += len(list(_nodes(item)))
                return
            position += 1
            leaves.extend([item] * _is_leaf(item))
            for _, child in _core.entries_of(item) or ():
                visit(child, known.get(id(child)))

        for key, item in entries:
            is_kept = self._is_kept(at, key, item)
            visit(item, self._children[at][key] if is_kept else known.get(id(item)))
        for node, same_as in reversed(links):
            tree.link(node, same_as, node > 0)
        return tree
