"""The tree of shapes."""

from typing import Any

import torch

from fusee.tree._functional import flatten_values, mapping, typetrans
from fusee.tree.common import BaseTreeStruct, Object, clsmeta


class Size(BaseTreeStruct, metaclass=clsmeta(torch.Size, allow_dict=True)):  # type: ignore[metaclass]
    """A tree of `torch.Size`."""

    __slots__ = ()

    def numel(self) -> int:
        """The number of elements in tensors of all these shapes."""
        return sum(shape.numel() for shape in flatten_values(self))

    def count(self, value: int) -> int:
        """How many sizes in the whole tree equal `value`."""
        return sum(shape.count(value) for shape in flatten_values(self))

    def index(self, value: int, *bounds: int) -> Object:
        """The first axis of this size in each shape, or None. Raises if no shape has one."""

        def find(shape: torch.Size) -> Any:
            try:
                return shape.index(value, *bounds)
            except ValueError:
                return None

        found = mapping(typetrans(self, Object), find)
        if all(axis is None for axis in flatten_values(found)):
            raise ValueError(f"No shape in the tree has the size {value!r}.")
        return found
