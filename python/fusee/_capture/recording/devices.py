"""Where eager would put each tensor.

A trace knows no devices: the compiled model runs on one. But a model's code may ask where a tensor
is, autocast goes by it, and `to` copies only if it differs, so the stand-ins keep track.
"""

from typing import Any

import torch

from fusee._capture.nested import leaves
from fusee._capture.schemas import Arguments, schema_of
from fusee._capture.shapes.layout import CPU

_MOVES = {"to", "type_as"}


def is_supported(device: torch.device) -> bool:
    return device.type in ("cpu", "cuda")


def on_host(tensor: torch.Tensor) -> torch.Tensor:
    """A real tensor, or a copy of it with the same strides and offset."""
    if tensor.device == CPU:
        return tensor
    if tensor.storage_offset() == 0 and tensor.is_contiguous():
        return copied_to_host(tensor)
    if tensor.is_neg() or tensor.is_conj() or tensor.numel() == 0:
        return copied_to_host(tensor)
    shape, strides, offset = tensor.shape, tensor.stride(), int(tensor.storage_offset())
    end = offset + 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
    memory = tensor.detach().as_strided([end], [1], 0)
    return copied_to_host(memory).as_strided(shape, strides, offset)


def copied_to_host(tensor: torch.Tensor) -> torch.Tensor:
    """A real tensor's elements, in any layout."""
    return tensor if tensor.device == CPU else tensor.detach().cpu()


def of_results(operator: Any, given: Arguments, home: torch.device) -> torch.device:
    """A tensor on the CPU beside others on a GPU is a number or an index, and decides nothing."""
    named = given.get("device")
    if isinstance(named, torch.device):
        return _numbered(named, home)
    if operator.overloadpacket.__name__ in _MOVES and "other" in given:
        return given["other"].device  # type: ignore[no-any-return]
    if schema_of(operator).written and torch.is_tensor(given.get("self")):
        return given["self"].device  # type: ignore[no-any-return]
    found = (x.device for x in leaves(list(given.values())) if isinstance(x, torch.Tensor))
    return next((device for device in found if device != CPU), CPU)


def is_transfer(operator: Any, given: Arguments, target: torch.device) -> bool:
    return operator.overloadpacket.__name__ in _MOVES and given["self"].device != target


def _numbered(device: torch.device, home: torch.device) -> torch.device:
    if device.type == "cpu":
        return CPU
    if device.index is not None:
        return device
    if home != CPU:
        return home
    is_ready = torch.cuda.is_initialized()
    return torch.device(device.type, torch.cuda.current_device() if is_ready else 0)
