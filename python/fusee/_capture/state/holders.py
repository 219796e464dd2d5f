"""The kinds of Python object that can change, each read and written as a dictionary."""

import array
import ctypes
import random
import sys
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from types import CellType, GeneratorType, MemberDescriptorType
from typing import Any, NamedTuple

import numpy as np

MISSING: Any = object()
STATE = "state"  # The one key of an object whose insides are no Python objects.
_MOST_BYTES = 1 << 22  # A larger array is taken for a table that nothing changes.

Entries = dict[Any, Any]


class Kind(NamedTuple):
    read: Callable[[Any], Entries]
    # Sets an entry, or deletes it if the value is `MISSING`.
    put: Callable[[Any, Any, Any], object]
    # Sets them all, where that cannot be done one by one.
    fill: Callable[[Any, Entries], object] | None = None
    # Whether a new entry is a new name, and not growth.
    has_names: bool = False
    is_opaque: bool = False


def _base(mapping: Any) -> Any:
    """A subclass's own methods might do anything."""
    return OrderedDict if isinstance(mapping, OrderedDict) else dict


def _put_item(mapping: Any, key: Any, value: Any) -> None:
    if value is MISSING:
        _base(mapping).__delitem__(mapping, key)
    else:
        _base(mapping).__setitem__(mapping, key, value)


def _read_items(mapping: Any) -> Entries:
    return mapping.copy() if type(mapping) is dict else dict(_base(mapping).items(mapping))


def _fill_items(mapping: Any, entries: Entries) -> None:
    _base(mapping).clear(mapping)
    for key, value in entries.items():
        _put_item(mapping, key, value)


def _fill_sequence(items: Any, entries: Entries) -> None:
    items.clear()
    items.extend(entries.values())


def _fill_set(items: Any, entries: Entries) -> None:
    items.clear()
    items.update(entries)


def _forget_new_results(table: Any, entries: Entries) -> None:
    """An entry that `lru_cache` has evicted cannot be put back, and need not be."""
    for key in table.keys() - entries.keys():
        del table[key]


def _put_attribute(owner: Any, name: str, value: Any) -> None:
    base = type if isinstance(owner, type) else object
    if value is MISSING:
        base.__delattr__(owner, name)
    else:
        base.__setattr__(owner, name, value)


def slot_names(kind: type) -> list[str]:
    with_slots = (each for each in kind.__mro__ if "__slots__" in vars(each))
    members = (entry for each in with_slots for entry in vars(each).items())
    return [name for name, member in members if isinstance(member, MemberDescriptorType)]


def _read_attributes(owner: Any, names: list[str]) -> Entries:
    entries = {}
    for name in names:
        with suppress(AttributeError, ValueError):
            entries[name] = object.__getattribute__(owner, name)
    return entries


def _opaque(read: Callable[[Any], Any], write: Callable[[Any, Any], object]) -> Kind:
    return Kind(
        lambda item: {STATE: read(item)}, lambda item, _, state: write(item, state), is_opaque=True
    )


def _write_bytes(item: Any, content: bytes) -> None:
    if isinstance(item, np.ndarray):
        item[...] = np.frombuffer(content, item.dtype).reshape(item.shape)
    else:
        item[:] = array.array(item.typecode, content) if hasattr(item, "typecode") else content


class Drawn(NamedTuple):
    """The state of one of NumPy's generators, which holds arrays and so cannot be compared."""

    text: str
    state: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Drawn) and self.text == other.text


def _numpy_state(generator: Any) -> Drawn:
    is_legacy = hasattr(generator, "get_state")
    state = generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state
    parts = [*state.values(), *state["state"].values()]
    return Drawn(str([x.tobytes() if hasattr(x, "tobytes") else x for x in parts[2:]]), state)


def _set_numpy_state(generator: Any, drawn: Drawn) -> None:
    if hasattr(generator, "set_state"):
        generator.set_state(drawn.state)
    else:
        generator.bit_generator.state = drawn.state


def _position(iterator: Any) -> Any:
    """Enough to tell that an iterator has moved, though not to move it back."""
    if isinstance(iterator, GeneratorType):
        frame = iterator.gi_frame
        return frame and (frame.f_lasti, *map(id, frame.f_locals.values()))
    # Its fields, after the header that every object has.
    start = object.__basicsize__
    return ctypes.string_at(id(iterator) + start, type(iterator).__basicsize__ - start)


DICTIONARY = Kind(_read_items, _put_item, _fill_items)
NAMESPACE = Kind(_read_items, _put_item, has_names=True)
MEMO = Kind(_read_items, _put_item, _forget_new_results)
SEQUENCE = Kind(
    lambda x: dict(enumerate(tuple(x))), lambda x, *a: x.__setitem__(*a), _fill_sequence
)
SET = Kind(lambda items: dict.fromkeys(tuple(items)), lambda *_: None, _fill_set)
CLASS = Kind(lambda kind: dict(vars(kind)), _put_attribute, has_names=True)
SLOTS = Kind(lambda x: _read_attributes(x, slot_names(type(x))), _put_attribute, has_names=True)
CELL = Kind(lambda cell: _read_attributes(cell, ["cell_contents"]), _put_attribute, has_names=True)
VARIABLE = Kind(lambda x: {"value": x.get(None)}, lambda x, _, value: x.set(value), has_names=True)
BYTES = _opaque(lambda x: x.tobytes() if hasattr(x, "tobytes") else bytes(x), _write_bytes)
ITERATOR = _opaque(_position, lambda *_: None)
RANDOM = _opaque(random.Random.getstate, random.Random.setstate)
NUMPY_RANDOM = _opaque(_numpy_state, _set_numpy_state)
GENERATORS = (RANDOM, NUMPY_RANDOM)

_BY_CLASS: list[tuple[Any, Kind]] = [
    (dict, DICTIONARY),
    ((list, deque), SEQUENCE),
    (set, SET),
    (CellType, CELL),
    (ContextVar, VARIABLE),
    ((bytearray, array.array, np.ndarray), BYTES),
    (random.Random, RANDOM),
]


def kind_of_class(kind: type) -> Kind | None:
    """Of the object itself, apart from its attributes."""
    found = next((each for classes, each in _BY_CLASS if issubclass(kind, classes)), None)
    numpy_random: Any = sys.modules.get("numpy.random")
    if numpy_random and issubclass(kind, (numpy_random.Generator, numpy_random.RandomState)):
        return NUMPY_RANDOM
    is_built_in = kind.__module__ in ("builtins", "itertools")
    return found or (ITERATOR if is_built_in and hasattr(kind, "__next__") else None)


def is_worth_watching(item: Any, kind: Kind) -> bool:
    if isinstance(item, np.ndarray):
        return item.flags.writeable and item.nbytes <= _MOST_BYTES and not item.dtype.hasobject
    return kind is not BYTES or len(item) <= _MOST_BYTES
