"""Tries a write on stand-ins for all the leaves, so that one that is refused changes none.

The library's own function is called, so whatever it refuses is found, with its own error.
"""

import copy
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

Function = Callable[..., Any]

# NumPy's functions and methods that write to their first argument.
_WRITING = frozenset(
    ("at", "copyto", "fill", "fill_diagonal", "place", "put", "put_along_axis", "putmask")
)
# A number is replaced and not written to, and an object of another class may act on anything.
_COPIED = (np.ndarray, list, dict, set, bytearray)


def target_of(name: str, kwargs: dict[str, Any] | None) -> int | str | None:
    """The position or the keyword of what a call of PyTorch's or NumPy's writes to, if it does."""
    if kwargs and kwargs.get("out") is not None:
        return "out"
    is_in_place = name in _WRITING or (name.endswith("_") and not name.endswith("__"))
    return 0 if is_in_place or (kwargs and kwargs.get("inplace")) else None


def rehearsal(function: Any, target: int | str = 0) -> Function:
    """A function of leaves that raises what `function` would, and writes to nothing.

    `function` is a callable or a method's name. `target` is the position or the keyword of what
    it writes to.
    """

    def rehearse(*args: Any, **kwargs: Any) -> None:
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        written = given.get(target)
        several = written if target == "out" and isinstance(written, tuple | list) else None
        leaves = [each for each in several or [written] if each is not None]
        torch = sys.modules.get("torch")
        if leaves and torch and all(isinstance(each, torch.Tensor) for each in leaves):
            from fusee.tree.torch._stand_ins import call_on_stand_ins

            call_on_stand_ins(function, leaves, args, kwargs)
        elif leaves and all(isinstance(each, _COPIED) for each in leaves):
            stand_ins = [None if each is None else _stand_in(each) for each in several or leaves]
            given[target] = tuple(stand_ins) if several else stand_ins[0]
            # The stand-in's elements are not the leaf's, so they say nothing of overflow.
            with np.errstate(all="ignore"):
                call(function, [given.pop(at) for at in range(len(args))], given)

    return rehearse


def call(function: Any, args: Any, kwargs: dict[str, Any]) -> None:
    if isinstance(function, str):
        getattr(args[0], function)(*args[1:], **kwargs)
    else:
        function(*args, **kwargs)


def _stand_in(leaf: Any) -> Any:
    if not isinstance(leaf, np.ndarray):
        return copy.copy(leaf)
    if type(leaf) in (np.ndarray, np.memmap) and not leaf.dtype.hasobject:
        # NumPy writes to an array whose elements all share one place, so this takes no memory.
        array = np.ndarray(leaf.shape, leaf.dtype, np.zeros(1, leaf.dtype), 0, (0,) * leaf.ndim)
    else:
        array = leaf.copy()
    array.flags.writeable = leaf.flags.writeable
    return array
