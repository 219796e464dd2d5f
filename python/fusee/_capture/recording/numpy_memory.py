"""Notices writes through NumPy to memory that a tensor shares, as after `torch.from_numpy`."""

from dataclasses import dataclass

import torch

from fusee import _torch_private as private
from fusee._capture.shapes.layout import Value


def bytes_of(elements: torch.Tensor) -> bytes:
    with private.without_dispatch_modes(), private.without_function_modes():
        copy = elements.clone(memory_format=torch.contiguous_format)
        return copy.flatten().view(torch.uint8).numpy().tobytes()


@dataclass
class _Shared:
    tensor: torch.Tensor  # As the model has it.
    elements: torch.Tensor  # A real tensor over the array's memory.
    last_seen: bytes


class NumpyMemory:
    def __init__(self) -> None:
        self._shared: dict[Value, list[_Shared]] = {}

    def share(self, root: Value, tensor: torch.Tensor, elements: torch.Tensor) -> None:
        self._shared.setdefault(root, []).append(_Shared(tensor, elements, bytes_of(elements)))

    def writes_to(self, root: Value) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """The tensors in this memory whose arrays have changed, each with its new elements."""
        found = []
        for each in self._shared.get(root, ()):
            if (now := bytes_of(each.elements)) != each.last_seen:
                each.last_seen = now
                found.append((each.tensor, each.elements))
        return found
