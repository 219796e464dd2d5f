"""NumPy for trees of arrays. Every function of NumPy's is here, and applies leaf by leaf."""

from typing import Any

import numpy as np

from fusee.tree.numpy._array import FUNCTIONS, function_named, ndarray

globals().update(FUNCTIONS)
__all__ = ["ndarray", *FUNCTIONS]
__numpy_version__ = np.__version__


def __getattr__(name: str) -> Any:
    if name.startswith("_") or not hasattr(np, name):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    item = getattr(np, name)
    if callable(item) and not isinstance(item, type):
        item = function_named(name)
    globals()[name] = item
    return item


def __dir__() -> list[str]:
    return __all__
