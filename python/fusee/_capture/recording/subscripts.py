"""Subscripts that hold 0-d tensors or symbolic integers, of which PyTorch wants plain values."""

from typing import Any

import torch

from fusee._capture.recording.stand_ins import Traced

_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8)


def _is_scalar(item: Any, *dtypes: torch.dtype) -> bool:
    return isinstance(item, Traced) and item.ndim == 0 and item.dtype in dtypes


def _as_numbers(item: Any) -> Any:
    if isinstance(item, slice):
        bounds = (item.start, item.stop, item.step)
        return slice(*(each.item() if isinstance(each, Traced) else each for each in bounds))
    return item.item() if _is_scalar(item, *_INTEGERS) else item


def _axes_taken(item: Any) -> int:
    if item is None or item is Ellipsis or isinstance(item, bool):
        return 0
    if isinstance(item, (int, slice, torch.SymInt)):
        return 1
    index = torch.as_tensor(item)
    return index.ndim if index.dtype in (torch.bool, torch.uint8) else 1


def resolved(x: torch.Tensor, index: Any) -> tuple[torch.Tensor, Any]:
    """A view of the tensor, and a subscript that picks the same elements from that."""
    if _is_scalar(index, torch.bool):
        return x.unsqueeze(0), index.unsqueeze(0)
    if isinstance(index, tuple):
        items = list(map(_as_numbers, index))
    elif isinstance(index, (slice, torch.SymInt, Traced)):
        items = [_as_numbers(index)]
    else:
        return x, index
    for at in reversed(range(len(items))):
        if isinstance(items[at], torch.SymInt):
            from_end = any(item is Ellipsis for item in items[:at])
            taken = sum(map(_axes_taken, items[at:] if from_end else items[:at]))
            x = x.select(-taken if from_end else taken, items.pop(at))
    return x, tuple(items)
