"""The Python objects that a block can reach, which have to be put back after each look at it."""

import operator
from typing import Any

from fusee._capture.frontends.script.merging import entries_of, is_container
from fusee._capture.recording.stand_ins import Traced
from fusee._capture.refusals import UncapturableError
from fusee._capture.shapes.layout import Size, Value
from fusee._capture.shapes.numbers import symbols_in
from fusee._capture.shapes.sizes import Sizes

# By the `id` of each container: a list's items, or a dictionary's or an object's entries.
Contents = dict[int, Any]


def _are_same(a: Any, b: Any) -> bool:
    if isinstance(a, dict):
        return list(a) == list(b) and _are_same(list(a.values()), list(b.values()))
    return len(a) == len(b) and all(map(operator.is_, a, b))


class Surroundings:
    def __init__(self, values: list[Any], sizes: Sizes) -> None:
        self.containers: dict[int, Any] = {}
        self._before: Contents = {}
        self._tensors: list[tuple[Traced, Value]] = []
        self._symbol_count = sizes.symbol_count
        for value in values:
            self._explore(value)

    def has_size(self, size: Size) -> bool:
        """Whether a size means something outside the block."""
        return all(symbol < self._symbol_count for symbol in symbols_in(size))

    def restore(self) -> Contents:
        """Undoes the changes, and returns what the containers that had changed held."""
        changed = {
            key: entries_of(container).copy()
            for key, container in self.containers.items()
            if not _are_same(entries_of(container), self._before[key])
        }
        self.put(self.completed({}, changed))
        repointed = [(x, value) for x, value in self._tensors if x._fusee_value is not value]
        if repointed:
            raise RepointedError("it reshapes a tensor in place in a run-time branch or loop")
        return changed

    def completed(self, contents: Contents, others: Contents) -> Contents:
        """`contents`, and the first content of each container that only `others` has."""
        keys = sorted({*contents, *others})
        return {key: contents[key] if key in contents else self._before[key] for key in keys}

    def put(self, contents: Contents) -> None:
        for key, content in contents.items():
            entries = entries_of(self.containers[key])
            entries.clear()
            (entries.extend if isinstance(entries, list) else entries.update)(content)

    def _explore(self, value: Any) -> None:
        if isinstance(value, Traced):
            self._tensors.append((value, value._fusee_value))
        elif isinstance(value, tuple):
            for item in value:
                self._explore(item)
        elif is_container(value) and id(value) not in self.containers:
            self.containers[id(value)] = value
            entries = self._before[id(value)] = entries_of(value).copy()
            self._explore(tuple(entries.values() if isinstance(entries, dict) else entries))


class RepointedError(UncapturableError):
    """Unlike other failures in a block, this one cannot be undone to try another way."""
