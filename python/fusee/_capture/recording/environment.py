"""The state that PyTorch is in while a model is captured. All of it is put back afterwards."""

import operator
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fusee import _torch_private as private
from fusee._capture.patches import patched, without_dynamo
from fusee._capture.random_stream import is_only_thread
from fusee._capture.recording import fast_paths
from fusee._capture.recording.disguises import numbers_disguised
from fusee._capture.recording.overrides import Overrides
from fusee._capture.recording.recorder import Recorder
from fusee._capture.recording.transformers_support import branch_free_attention


def active_recorder() -> Recorder:
    mode = private.current_dispatch_mode()
    assert isinstance(mode, Recorder)
    return mode


def is_recording() -> bool:
    """Whether this thread is."""
    return isinstance(private.current_dispatch_mode(), Recorder)


@contextmanager
def _own_casts() -> Iterator[None]:
    """Autocast keeps the casts of weights, and would hand stand-ins to later runs and to eager."""
    torch.clear_autocast_cache()
    try:
        yield
    finally:
        torch.clear_autocast_cache()


class _TrueOnThisThread:
    """Stands in for a `bool`, which its readers may also combine, compare or count with."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def __bool__(self) -> bool:
        return threading.get_ident() == self._thread

    def __index__(self) -> int:
        return int(bool(self))

    def __hash__(self) -> int:
        return hash(bool(self))

    def __repr__(self) -> str:
        return repr(bool(self))


def _operate_as_bool(name: str) -> None:
    apply = getattr(operator, f"__{name}__")
    setattr(_TrueOnThisThread, f"__{name}__", lambda flag, other: apply(bool(flag), other))
    if hasattr(bool, f"__r{name}__"):
        setattr(_TrueOnThisThread, f"__r{name}__", lambda flag, other: apply(other, bool(flag)))


for _name in ("and", "or", "xor", "add", "sub", "mul", "eq", "ne", "lt", "le", "gt", "ge"):
    _operate_as_bool(_name)


@contextmanager
def for_python_code() -> Iterator[None]:
    """What a model's own code needs, and a graph does not. These are the whole process's."""
    flag = is_only_thread() or _TrueOnThisThread()
    with (
        # Libraries read these flags to skip the shortcuts that look at a tensor's elements.
        private.replaced("is_compiling_flag", flag),
        private.replaced("is_exporting_flag", flag),
        # On a GPU, this has cuDNN move a recurrent layer's weights.
        patched(torch.nn.RNNBase, "flatten_parameters", lambda _: None),
        numbers_disguised(),
        fast_paths.as_in_eager(is_recording),
        branch_free_attention(),
        without_dynamo(is_recording),
    ):
        yield


@contextmanager
def recording(recorder: Recorder) -> Iterator[None]:
    with torch.no_grad(), private.below_autograd(), _own_casts(), Overrides(recorder), recorder:
        yield
