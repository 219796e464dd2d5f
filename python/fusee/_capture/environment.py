"""The state that PyTorch is in while a model is captured. All of it is put back afterwards."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from fusee._capture.overrides import Overrides
from fusee._capture.recorder import Recorder
from fusee._capture.traced import Traced
from fusee._capture.transformers_support import branch_free_attention


@contextmanager
def _announced() -> Iterator[None]:
    """Libraries read these flags to skip the shortcuts that look at a tensor's elements."""
    before = torch.compiler._is_compiling_flag, torch.compiler._is_exporting_flag
    torch.compiler._is_compiling_flag = torch.compiler._is_exporting_flag = True
    try:
        yield
    finally:
        torch.compiler._is_compiling_flag, torch.compiler._is_exporting_flag = before


def _length(item: Any) -> Any:
    return item.shape[0] if isinstance(item, Traced) and item.ndim else len(item)


@contextmanager
def _symbolic_len(namespaces: list[dict[str, Any]]) -> Iterator[None]:
    """The built-in `len` must return a plain integer, so `len(x)` would fix the batch size."""
    patched = {id(each): each for each in namespaces if "len" not in each}.values()
    for namespace in patched:
        namespace["len"] = _length
    try:
        yield
    finally:
        for namespace in patched:
            del namespace["len"]


@contextmanager
def capturing(recorder: Recorder, namespaces: list[dict[str, Any]]) -> Iterator[None]:
    with (
        torch.random.fork_rng(devices=[]),
        torch.no_grad(),
        torch._C._AutoDispatchBelowADInplaceOrView(),
        _announced(),
        _symbolic_len(namespaces if recorder.recording.sizes.symbols else []),
        branch_free_attention(),
        recorder.recording.sizes.active(),
        Overrides(recorder),
        recorder,
    ):
        yield
