"""Pickles what a child process hands back. What its parent has too goes by reference."""

import gc
import io
import pickle
import sys
from collections import OrderedDict, deque
from collections.abc import Mapping
from enum import Enum
from functools import cached_property, reduce
from types import FunctionType
from typing import Any

import torch

from fusee._capture.shapes.layout import memory_key

_BY_VALUE = (
    *(int, float, complex, str, bytes, bytearray, type(None), slice, range, Enum, BaseException),
    *(tuple, list, dict, set, frozenset, deque, OrderedDict, pickle.PickleBuffer),
)

# The tensors that were there before the fork, by `memory_key`, each with its name.
Weights = Mapping[object, tuple[str, torch.Tensor]]


class UntransferableError(Exception):
    """Something that the child made has no meaning in its parent, such as a class."""


def _is_importable(item: Any) -> bool:
    module = sys.modules.get(item.__module__)
    names = item.__qualname__.split(".")
    return reduce(lambda owner, name: getattr(owner, name, None), names, module) is item


def _tensor(content: Any, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    if not len(content):
        return torch.empty(shape, dtype=dtype, device="cpu")
    return torch.frombuffer(content, dtype=torch.uint8).view(dtype).view(shape)


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, weights: Weights) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._weights = weights
        self._new: set[int] = set()
        self._inherited: set[int] = set()

    def _is_inherited(self, item: Any) -> bool:
        """The child has frozen all that it inherited, which the collector then leaves out."""
        if id(item) not in self._new and id(item) not in self._inherited:
            self._new = set(map(id, gc.get_objects()))  # Pickling makes objects too.
        if id(item) not in self._new:
            self._inherited.add(id(item))
        return id(item) in self._inherited

    def persistent_id(self, item: Any) -> Any:
        if isinstance(item, _BY_VALUE):
            return None
        if isinstance(item, torch.Tensor):
            key = memory_key(item)
            return ("weight", key) if key in self._weights else None
        if isinstance(item, (type, FunctionType)) and _is_importable(item):
            return None
        is_ours = type(item).__module__.partition(".")[0] == "fusee"
        is_inherited = gc.is_tracked(item) and not is_ours and self._is_inherited(item)
        return ("object", (id(item), id(type(item)))) if is_inherited else None

    def reducer_override(self, item: Any) -> Any:
        if type(item) is object:
            raise pickle.PicklingError("a marker would lose its identity")
        if not isinstance(item, torch.Tensor):
            return NotImplemented
        plain = item.as_subclass(torch.Tensor).detach().resolve_conj().resolve_neg()
        flat = plain.contiguous().view(-1)
        content = flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy().data
        return _tensor, (pickle.PickleBuffer(content), item.dtype, tuple(item.shape))


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, weights: Weights) -> None:
        super().__init__(file)
        self._weights = weights

    @cached_property
    def _objects(self) -> dict[int, Any]:
        found = gc.get_objects()
        return dict(zip(map(id, found), found, strict=True))

    def persistent_load(self, reference: Any) -> Any:
        kind, key = reference
        if kind == "weight":
            return self._weights[key][1]
        item = self._objects[key[0]]
        if id(type(item)) != key[1]:
            raise pickle.UnpicklingError("another thread has freed an object")
        return item


def dumps(item: Any, weights: Weights) -> memoryview:
    file = io.BytesIO()
    try:
        _Pickler(file, weights).dump(item)
    except MemoryError:
        raise
    except Exception as error:  # Each class may fail in its own way.
        raise UntransferableError(str(error)) from None
    return file.getbuffer()


def loads(content: bytes, weights: Weights) -> Any:
    # A trace's many tuples would set off a collection of all PyTorch's objects, which takes longer
    # than most captures.
    collects = gc.isenabled()
    gc.disable()
    try:
        return _Unpickler(io.BytesIO(content), weights).load()
    except MemoryError:
        raise
    except Exception as error:
        raise UntransferableError(str(error)) from error
    finally:
        if collects:
            gc.enable()
