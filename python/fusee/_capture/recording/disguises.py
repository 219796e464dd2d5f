"""Makes stand-ins pass for the tensors and plain numbers that they stand for."""

import gc
import math
import operator
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any, get_args

import numpy as np
import torch

from fusee import _torch_private as private
from fusee._capture import origin
from fusee._capture.patches import patched
from fusee._capture.recording.messages import is_for_a_message
from fusee._capture.recording.stand_ins import Traced
from fusee._capture.refusals import UncapturableError
from fusee._capture.shapes.numbers import SYMBOLIC, Node, fix, hint
from fusee._subclasses import overridden_method

_SYMBOLIC_UFUNCS: dict[Any, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.true_divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.sqrt: torch.sym_sqrt,
    np.floor: lambda x: x if isinstance(x, torch.SymInt) else torch.sym_float(math.floor(x)),
    np.ceil: lambda x: x if isinstance(x, torch.SymInt) else torch.sym_float(math.ceil(x)),
}
_DICTIONARY_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))


def _is_ours(item: Any) -> bool:
    return isinstance(item, SYMBOLIC) and isinstance(item.node, Node)


def _length(item: Any) -> Any:
    """The built-in `len` must return a plain integer, so `len(x)` would fix the batch size."""
    if type(item) is Traced and item.ndim:
        return item.shape[0]
    owner = gc.get_referents(item)[0] if type(item) in _DICTIONARY_VIEWS else item
    if isinstance(owner, (list, dict, set, deque)):
        return getattr(private.current_dispatch_mode(), "lengths", {}).get(id(owner), len(item))
    return len(item)


def _labels_in(kinds: Any) -> list[type]:
    """The user's subclasses of `torch.Tensor` that a call takes for plain tensors."""
    parts = kinds if isinstance(kinds, tuple) else get_args(kinds)
    if parts or not isinstance(kinds, type):
        return [label for part in parts for label in _labels_in(part)]
    is_users = issubclass(kinds, torch.Tensor) and kinds.__module__.partition(".")[0] != "torch"
    return [kinds] if is_users and overridden_method(kinds) is None else []


def _refuse_labels(item: Traced, kinds: Any) -> None:
    labels = _labels_in(kinds)
    if labels and item._fusee_owner.recording.varies(item._fusee_value):
        cause = f"it asks whether a tensor is a {labels[0].__name__}"
        raise UncapturableError(cause, "A compiled model sees no classes, so pass a flag instead.")


def _classes_named_by(frame: FrameType) -> tuple[type, ...]:
    named = [frame.f_globals.get(name) for name in frame.f_code.co_names]
    named += [frame.f_locals.get(name) for name in frame.f_code.co_freevars]
    return tuple(each for each in named if isinstance(each, type))


def _is_instance(item: Any, kinds: Any) -> bool:
    if type(item) is Traced and not isinstance(item, kinds):
        _refuse_labels(item, kinds)
    return isinstance(item, kinds) or (_is_ours(item) and isinstance(item.node.pytype(), kinds))


class _Type:
    """The built-in `type`, as a function and as a class."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) != 1:
            return type(*args, **kwargs)
        if type(args[0]) is Traced and (frame := origin.model_frame()):
            _refuse_labels(args[0], _classes_named_by(frame))  # What it may be compared with.
        kind = args[0].node.pytype if _is_ours(args[0]) else type(args[0])
        return torch.Tensor if kind is Traced else self if kind is type else kind

    def __instancecheck__(self, item: Any) -> bool:
        return isinstance(item, type)

    def __subclasscheck__(self, kind: type) -> bool:
        return issubclass(kind, type)

    def __mro_entries__(self, _: Any) -> tuple[type]:
        return (type,)

    def __getattribute__(self, name: str) -> Any:
        return (
            object.__getattribute__(self, name)
            if name == "__mro_entries__"
            else getattr(type, name)
        )

    def __getitem__(self, item: Any) -> Any:
        return type[item]

    def __or__(self, other: Any) -> Any:
        return type | other

    def __ror__(self, other: Any) -> Any:
        return other | type


# What the model's own code finds in place of these built-ins. PyTorch's code tells symbolic numbers
# from plain ones on purpose, and keeps the real ones.
BUILT_INS = {"len": _length, "isinstance": _is_instance, "type": _Type()}


def _text_of(number: Any, write: Callable[[Any], str]) -> str:
    if not is_for_a_message():
        return write(fix(number))
    return str(number.node) if hint(number) is None else write(hint(number))


def _hash(number: Any) -> int:
    # Libraries such as einops skip their cache for a size that cannot be hashed.
    frame = origin.model_frame()
    if frame and origin.may_catch(frame) and "TypeError" in frame.f_code.co_names:
        raise TypeError("unhashable type: a dynamic size")
    return hash(fix(number))


def _ufunc(_: Any, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
    plain = [x.item() if isinstance(x, (np.int64, np.float64)) else x for x in operands]
    are_numbers = all(isinstance(x, (int, float, torch.SymInt, torch.SymFloat)) for x in plain)
    if ufunc in _SYMBOLIC_UFUNCS and method == "__call__" and are_numbers and not options:
        return _SYMBOLIC_UFUNCS[ufunc](*plain)
    return getattr(ufunc, method)(*map(fix, operands), **options)


def _only_for_ours(kind: type, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo's numbers are of the same classes."""
    stock = getattr(kind, name, lambda *_, **__: NotImplemented)

    def chosen(self: Any, *args: Any, **kwargs: Any) -> Any:
        return (method if _is_ours(self) else stock)(self, *args, **kwargs)

    return chosen


_METHODS: dict[str, Callable[..., Any]] = {
    "__repr__": lambda number: _text_of(number, repr),
    "__format__": lambda number, spec: _text_of(number, lambda x: format(x, spec)),
    "__hash__": _hash,
    "__array__": lambda number, dtype=None, **_: np.array(fix(number), dtype),
    "__array_ufunc__": _ufunc,
    "__divmod__": lambda a, b: (a // b, a % b),
    "__rdivmod__": lambda b, a: (a // b, a % b),
}


@contextmanager
def numbers_disguised() -> Iterator[None]:
    stock_product = np.prod

    def product(a: Any, *args: Any, **options: Any) -> Any:
        """`np.prod(x.shape)` is common enough to be spared an array, which would fix the sizes."""
        is_shape = isinstance(a, (tuple, list)) and any(map(_is_ours, a))
        is_plain = is_shape and not args and not options
        return math.prod(a) if is_plain else stock_product(a, *args, **options)

    with ExitStack() as stack:
        stack.enter_context(patched(np, "prod", product))
        for kind in SYMBOLIC:
            for name, method in _METHODS.items():
                stack.enter_context(patched(kind, name, _only_for_ours(kind, name, method)))
        yield
