"""PyTorch for trees of tensors. Every function of PyTorch's is here, and applies leaf by leaf."""

from types import BuiltinFunctionType, FunctionType
from typing import Any

import torch as _torch

from fusee.tree import _pytree  # noqa: F401
from fusee.tree.torch import funcs
from fusee.tree.torch._size import Size
from fusee.tree.torch._streams import stream, stream_call
from fusee.tree.torch._tensor import Tensor
from fusee.tree.torch._tensordict import from_tensordict, to_tensordict

__all__ = ["Size", "Tensor", "from_tensordict", "stream", "stream_call", "to_tensordict"]
__all__ += funcs.__all__
__torch_version__ = _torch.__version__


def __getattr__(name: str) -> Any:
    if name.startswith("_") or not hasattr(_torch, name):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    item = getattr(_torch, name)
    if isinstance(item, (FunctionType, BuiltinFunctionType)):
        item = funcs.vmap if name == "vmap" else funcs.function_named(name)
    globals()[name] = item
    return item


def __dir__() -> list[str]:
    return __all__
