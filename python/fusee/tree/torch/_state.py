"""What src/python/trees/torch_state.cpp asks of PyTorch."""

import ctypes

import torch
from torch.autograd import forward_ad  # noqa: F401

tensor_type = torch.Tensor
parameter_type = torch.nn.Parameter
threads = torch.get_num_threads
empty = torch.empty_strided  # Its arguments take less parsing than those of `torch.empty`.
is_neg = torch.Tensor.is_neg
is_grad_enabled = torch.is_grad_enabled
is_inference = torch.is_inference_mode_enabled

# Each is true while something watches or alters the operators that are called.
observers = (
    torch._C._is_torch_function_mode_enabled,
    torch._C._len_torch_dispatch_stack,
    torch._C._are_functorch_transforms_active,
    torch._C._is_any_autocast_enabled,
    torch._C._is_tracing,
)


def _find_parallel() -> int:
    """The address of the function that runs work on PyTorch's OpenMP threads, or 0."""
    if not torch._C.has_openmp:
        return 0
    # The search covers the libraries that this one links to, and no other copy of OpenMP.
    function = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", 0)
    return ctypes.cast(function, ctypes.c_void_p).value or 0


parallel = _find_parallel()


def empty_unobserved(shape: tuple[int, ...], dtype: torch.dtype, inference: bool) -> torch.Tensor:
    """A tensor for a leaf that, to the program, was made before the present modes began."""
    trace = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        with (
            torch.inference_mode(inference),
            torch._C.DisableTorchFunction(),
            torch._C._DisableTorchDispatch(),
            torch._C._DisableFuncTorch(),
        ):
            return torch.empty(shape, dtype=dtype, device="cpu")
    finally:
        torch._C._set_tracing_state(trace)  # type: ignore[attr-defined]
