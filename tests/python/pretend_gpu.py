"""CUDA tensors for a PyTorch that has no GPU: the host's memory, under another label.

Capture reads no element but by copying a tensor to the host, so it cannot tell the difference.
"""

import ctypes
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from fusee._capture.recording import devices

_DLPACK_CPU, _DLPACK_CUDA = 1, 2
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _relabelled(tensor, device_type):
    capsule = torch._C._to_dlpack(tensor)
    ctypes.c_int32.from_address(_pointer_in(capsule, b"dltensor") + 8).value = device_type
    return torch._C._from_dlpack(capsule)


def on_gpu(item):
    """A copy of a tensor, or a module whose weights have been moved."""
    if torch.cuda.is_available():
        return item.cuda()
    if isinstance(item, torch.Tensor):
        return _relabelled(item.detach().clone(), _DLPACK_CUDA)
    for module in item.modules():
        for name, parameter in module.named_parameters(recurse=False):
            setattr(module, name, torch.nn.Parameter(on_gpu(parameter)))
        for name, buffer in module.named_buffers(recurse=False):
            setattr(module, name, on_gpu(buffer))
    return item


@contextmanager
def pretending():
    if torch.cuda.is_available():
        yield
        return
    # PyTorch makes a tensor's device current before it dispatches. The CPU's guard does nothing.
    c10 = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libc10.so"))
    guards = (ctypes.c_void_p * 2).in_dll(c10, "_ZN3c104impl26device_guard_impl_registryE")
    before, guards[1] = guards[1], guards[0]
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch.cuda, "_lazy_init", lambda: None)
            patch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
            patch.setattr(devices, "copied_to_host", lambda x: _relabelled(x, _DLPACK_CPU))
            yield
    finally:
        guards[1] = before
