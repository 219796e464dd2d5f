"""What src/python/trees/torch_state.cpp asks of PyTorch."""

import ctypes

import torch
from torch.autograd import forward_ad  # noqa: F401

from fusee import _torch_private as private

tensor_type = torch.Tensor
parameter_type = torch.nn.Parameter
threads = torch.get_num_threads
empty = torch.empty_strided  # Its arguments take less parsing than those of `torch.empty`.
dual_level_name = private.DUAL_LEVEL_NAME
is_neg = torch.Tensor.is_neg
is_inference_tensor = torch.Tensor.is_inference
is_grad_enabled = torch.is_grad_enabled
is_inference = torch.is_inference_mode_enabled

# Each is true while something watches or alters the operators that are called.
observers = (
    private.has_function_mode,
    private.count_dispatch_modes,
    private.has_transforms,
    private.has_autocast,
    private.is_tracing,
)


def _find_parallel() -> int:
    """The address of the function that runs work on PyTorch's OpenMP threads, or 0."""
    if not private.has_openmp:
        return 0
    # The search covers the libraries that this one links to, and no other copy of OpenMP.
    function = getattr(ctypes.CDLL(private.extension_file), "GOMP_parallel", 0)
    return ctypes.cast(function, ctypes.c_void_p).value or 0


parallel = _find_parallel()


def empty_unobserved(shape: tuple[int, ...], dtype: torch.dtype, inference: bool) -> torch.Tensor:
    """A tensor for a leaf that, to the program, was made before the present modes began."""
    trace = private.get_tracing_state()
    private.set_tracing_state(None)
    try:
        with (
            torch.inference_mode(inference),
            private.without_function_modes(),
            private.without_dispatch_modes(),
            private.without_transforms(),
        ):
            return torch.empty(shape, dtype=dtype, device="cpu")
    finally:
        private.set_tracing_state(trace)
