"""Batches for calibration, as the core takes them."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from fusee import _core

Call = tuple[tuple[Any, ...], dict[str, Any]]


def each_of(batches: Any) -> Iterator[Any]:
    """Refuses a wrong option now, and reads the batches only when asked for them."""
    is_one_batch = isinstance(batches, Mapping | str) or hasattr(batches, "__dlpack__")
    if is_one_batch or not (isinstance(batches, Iterable) or hasattr(batches, "__getitem__")):
        raise _core.InputError(
            "calibration must be an iterable of batches, such as a list or a DataLoader, "
            f"but is of type {type(batches).__name__}."
        )
    return _lazily(batches)


def calls_of(batches: Any) -> Iterator[Call]:
    return (_call(index, batch) for index, batch in enumerate(each_of(batches)))


def _lazily(batches: Any) -> Iterator[Any]:
    yield from batches


def _call(index: int, batch: Any) -> Call:
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        torch.cuda.synchronize()  # The batch is copied to the host, on another stream.
    if not isinstance(batch, Mapping):
        # A DataLoader turns tuples into lists.
        return tuple(batch) if isinstance(batch, tuple | list) else (batch,), {}
    for key in batch:
        if not isinstance(key, str):
            raise _core.InputError(f"In calibration batch {index}: {key!r} names no argument.")
    return (), dict(batch)
