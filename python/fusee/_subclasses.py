"""Tells a subclass of `torch.Tensor` that only labels a tensor from one that changes operators."""

from functools import lru_cache

import torch

from fusee import _torch_private as private

# A class may define these without changing what any operator gives.
_HARMLESS = {
    *("__module__", "__doc__", "__dict__", "__weakref__", "__annotations__", "__slots__"),
    *("__new__", "__init__", "__repr__", "__str__", "__deepcopy__", "__reduce_ex__"),
    *("__firstlineno__", "__static_attributes__", "__annotate_func__"),
}


@lru_cache(maxsize=64)
def overridden_method(kind: type) -> str | None:
    """The name of something that the class does otherwise than a plain tensor, if there is any."""
    own = (each for each in kind.__mro__ if each not in torch.Tensor.__mro__)
    for name, value in (entry for each in own for entry in vars(each).items()):
        is_harmless = name in _HARMLESS or value is private.no_torch_function
        if not is_harmless and hasattr(torch.Tensor, name):
            return name
    return None
