"""How the binding finds PyTorch's current stream and takes memory from its caching allocator.

A result is a tensor that PyTorch itself made, as `record_stream` ignores one that came by DLPack.
Each call runs these functions, so they are those that Inductor's own code uses, where they exist.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from fusee import _torch_private as private

Sizes = tuple[int, ...]
Stream = Callable[[], int]
Empty = Callable[[Sizes, Sizes, torch.dtype], torch.Tensor]


def functions_for(index: int) -> tuple[Stream, Empty] | None:
    """Nothing if PyTorch cannot use a GPU."""
    if not torch.cuda.is_available():
        return None
    torch.cuda.init()
    return _stream_on(index), _empty_on(index)


def _stream_on(index: int) -> Stream:
    if raw := private.optional("cuda_stream"):
        return partial(raw, index)
    return lambda: torch.cuda.current_stream(index).cuda_stream


def _empty_on(index: int) -> Empty:
    on_current: Any = private.optional("cuda_empty")
    device = torch.device("cuda", index)

    def empty(shape: Sizes, strides: Sizes, dtype: torch.dtype) -> Any:
        if on_current and torch.cuda.current_device() == index:
            return on_current(shape, strides, dtype)
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)

    return on_current if on_current and torch.cuda.device_count() == 1 else empty
