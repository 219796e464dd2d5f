"""The functions of `torch`, for trees."""

import builtins
from functools import cache
from typing import Any

import torch

from fusee import _core
from fusee.tree._functional import flatten_values
from fusee.tree._general import named
from fusee.tree._matching import STRICT
from fusee.tree._treelize import Function, func_treelize
from fusee.tree._value import TreeValue
from fusee.tree.common._classes import with_trees
from fusee.tree.torch._reductions import REDUCTIONS
from fusee.tree.torch._streams import map_on_streams
from fusee.tree.torch._tensor import Tensor, check_writes, in_place, leafwise, lift

# These take a dict for a tree.
_MAKERS = ("zeros", "ones", "empty", "full", "rand", "randn", "randint")
_CONSTRUCTORS = ("tensor", "as_tensor", *_MAKERS, *(f"{name}_like" for name in _MAKERS))
_WITH_IN_PLACE = (
    "abs", "ceil", "clamp", "detach", "exp", "exp2", "floor", "log", "log2", "log10", "neg",
    "round", "sigmoid", "sqrt",
)  # fmt: skip
# What `import *` brings.
_EXPORTED = [
    *_CONSTRUCTORS, *REDUCTIONS, *_WITH_IN_PLACE, *(f"{name}_" for name in _WITH_IN_PLACE),
    "add", "cat", "chunk", "clone", "dist", "div", "dot", "eq", "equal", "ge", "gt", "index_select",
    "isclose", "isfinite", "isinf", "isnan", "le", "lt", "masked_select", "matmul", "mm", "mul",
    "ne", "norm", "pow", "reshape", "sign", "split", "squeeze", "stack", "sub", "unsqueeze",
    "where",
]  # fmt: skip


__all__ = ["vmap"]
__all__ += _EXPORTED


def _constructor(original: Function) -> Function:
    def construct(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = with_trees(args, kwargs)
        check_writes(original, args, kwargs)
        return map_on_streams(Tensor, original, args, kwargs, STRICT)

    return construct


def _joining(original: Function) -> Function:
    def join(tensors: Any, dim: Any = 0, **kwargs: Any) -> Any:
        if "axis" in kwargs:
            dim = kwargs.pop("axis")
        if kwargs or type(dim) is not int or type(tensors) not in (list, tuple):
            return leafwise(original, (tensors, dim), kwargs)
        return _core.join_trees(Tensor, original, tensors, dim, original is torch.stack)

    return join


def _split(tensor: Any, split_size_or_sections: Any, dim: int = 0) -> Any:
    return Tensor.split(tensor, split_size_or_sections, dim)


def _equal(input: Any, other: Any) -> Any:
    result = leafwise(torch.equal, (input, other), None)
    return builtins.all(flatten_values(result)) if isinstance(result, TreeValue) else result


@cache
def function_named(name: str) -> Function:
    original = getattr(torch, name)
    if name in ("save", "load", "compile"):
        return original  # type: ignore[no-any-return]
    if name in _CONSTRUCTORS:
        function = _constructor(original)
    elif name in ("stack", "cat", "concat", "concatenate"):
        function = _joining(original)
    else:
        function = {"split": _split, "equal": _equal}.get(name) or lift(name, original)  # type: ignore[assignment]
    function.__doc__, function.__module__ = original.__doc__, "fusee.tree.torch"
    return named(name, "", function)


def overriding(original: Function) -> Function:
    """What `__torch_function__` runs in the place of any function or method of PyTorch's."""
    name = getattr(original, "__name__", "")
    if vars(torch).get(name) is original:
        return function_named(name)
    if name == "__setitem__" or (name.endswith("_") and not name.endswith("__")):
        return _by_keyword_too(in_place(name, original))
    return lambda *args, **kwargs: leafwise(original, args, kwargs)


def _by_keyword_too(write: Function) -> Function:
    """The functions of `torch.nn.init` pass on their tensor by name."""
    return lambda *args, **kwargs: write(*(args or (kwargs.pop("tensor"),)), **kwargs)


def vmap(func: Function, *args: Any, **kwargs: Any) -> Function:
    """`torch.vmap` of a function of tensors, applied leaf by leaf."""
    return func_treelize(return_type=Tensor)(torch.vmap(func, *args, **kwargs))


globals().update({name: function_named(name) for name in _EXPORTED})
