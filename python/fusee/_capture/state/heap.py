"""The Python objects that a model can reach: what it changes in them, and how to put them back."""

import functools
import gc
import operator
import queue
import random
import sys
import weakref
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from fusee import _core
from fusee import _torch_private as private
from fusee._capture import origin
from fusee._capture.random_stream import is_only_thread
from fusee._capture.shapes.numbers import SYMBOLIC
from fusee._capture.state import holders
from fusee._capture.state.holders import MISSING, Entries, Kind

# The nearest objects come first. Beyond so many entries lie data sets, and no model's state.
_MOST_ENTRIES = 500_000
_LARGEST_EXPLORED = 10_000
_PLAIN = (int, float, complex, str, bytes, type(None), np.generic, torch.dtype, torch.device, range)
_NEVER_EXPLORED = (*_PLAIN, *SYMBOLIC, ModuleType, CodeType, FrameType, _core.Model)
# The insides of these packages' objects are their own affair, and other threads' too.
_MACHINERY = {
    *("logging", "threading", "_thread", "io", "_io", "concurrent", "asyncio", "multiprocessing"),
    *("typing", "abc", "_abc", "enum", "re", "weakref", "_weakrefset", "inspect", "importlib"),
}
_MEMO_CLASS = type(functools.cache(len))


class Place(NamedTuple):
    """How an object was reached."""

    parent: "Place | None"
    key: Any
    # Whether it is part of the model, of which a compiled model has a copy, or only known to it.
    is_inside: bool

    def __str__(self) -> str:
        path = "" if self.parent is None else str(self.parent)
        if self.key in (None, "cell_contents", *private.MEMBER_TABLES):
            return path
        key = self.key if isinstance(self.key, (str, int)) else "..."
        return f"{path}.{key}" if path else str(key)


@dataclass(eq=False, slots=True)
class Holder:
    item: Any
    kind: Kind
    place: Place
    original: Entries
    before: Entries  # As of the last `advance`.


class Change(NamedTuple):
    holder: Holder
    key: Any
    old: Any
    new: Any

    @property
    def is_growth(self) -> bool:
        return not self.holder.kind.has_names and (self.old is MISSING or self.new is MISSING)

    @property
    def name(self) -> str:
        place, kind = self.holder.place, self.holder.kind
        is_whole = kind.is_opaque or self.is_growth or kind is holders.SEQUENCE
        name = str(place if is_whole else Place(place, self.key, False))
        return name or f"a {type(self.holder.item).__name__}"

    def put(self, value: Any) -> None:
        self.holder.kind.put(self.holder.item, self.key, value)


def is_same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if type(a) in (tuple, torch.Size):
        return len(a) == len(b) and all(map(is_same, a, b))
    return isinstance(a, (*_PLAIN, holders.Drawn)) and bool(a == b)


class _Anatomy(NamedTuple):
    """Where the instances of a class keep things."""

    kind: Kind | None
    has_dictionary: bool
    has_slots: bool
    is_container: bool  # Whether only the collector knows what it holds.


@functools.lru_cache(maxsize=1024)
def _anatomy(kind: type) -> _Anatomy | None:
    package = str(kind.__module__).partition(".")[0]
    is_thread_local = kind.__name__ == "_local"
    if issubclass(kind, _NEVER_EXPLORED) or (package in _MACHINERY and not is_thread_local):
        return None
    if package == "fusee" and not issubclass(kind, (nn.Module, _core.TreeBase)):
        return None
    own = holders.kind_of_class(kind)
    has_dictionary = kind.__dictoffset__ != 0 or is_thread_local or "_local" in str(kind.__mro__)
    is_container = issubclass(kind, (tuple, frozenset, functools.partial)) or package == "builtins"
    return _Anatomy(own, has_dictionary, bool(holders.slot_names(kind)), is_container and not own)


class Heap:
    """It starts from the model, and grows by the globals of each function that the model runs."""

    def __init__(self) -> None:
        self.holders: list[Holder] = []
        self.modules: list[nn.Module] = []
        self.tensors: dict[int, tuple[torch.Tensor, Place]] = {}
        self.queues: dict[int, queue.Queue[Any]] = {}  # By the `id` of what holds their items.
        self._seen: dict[int, Any] = {}
        self._by_item: dict[int, Holder] = {}
        self._pending: tuple[deque[tuple[Any, Place]], ...] = (deque(), deque())  # Outside, inside.
        self._memos: list[tuple[Any, Holder]] = []
        self._entries = 0
        self._rewinds_generators = is_only_thread()
        self._watch_generators()

    def explore(self, item: Any, name: str, is_inside: bool) -> None:
        self._meet(item, Place(None, name or None, is_inside))
        self._walk()

    def explore_globals(self, namespace: dict[str, Any], names: Collection[str]) -> None:
        """Watches all of a namespace, but goes on only from what some code names."""
        self._explore_named(namespace, names, Place(None, None, False), set())
        self._walk()

    def explore_module(self, module: Any, names: Collection[str]) -> None:
        """For one that a function imports, and so has among its local variables."""
        if _is_models_module(module):
            self._explore_named(vars(module), names, Place(None, module.__name__, False), set())
            self._walk()

    def overlook(self, namespace: dict[str, Any], name: str) -> None:
        """Takes a global's present value for its original one."""
        self.adopt([Change(self._by_item[id(namespace)], name, MISSING, namespace[name])])

    def changes(self, since_start: bool = False) -> list[Change]:
        found = []
        for holder in self.holders:
            before = holder.original if since_start else holder.before
            if holder.kind is not holders.MEMO:
                found += _differences(holder, before)
        return found

    def new_memo_results(self) -> list[Change]:
        """The objects that a cached function has made meanwhile, in which state may be kept."""
        found = []
        for memo, holder in self._memos:
            # A bounded cache has its results in a list, which only the collector can follow.
            for item in (*gc.get_referents(memo), *holder.item.values())[:_LARGEST_EXPLORED]:
                if id(item) not in self._seen and _may_change(item):
                    found.append(Change(holder, None, MISSING, item))
        return found

    def advance(self, changes: list[Change]) -> None:
        """Later changes count from the present state."""
        for holder in {change.holder for change in changes}:
            holder.before = holder.kind.read(holder.item)
            if holder.kind is holders.ITERATOR:  # A generator makes its own as it goes.
                self._meet_inner_iterators(holder.item, holder.place)
        for change in changes:
            self._meet(change.new, _below(change.holder.place, change.key))
        self._walk()

    def adopt(self, changes: list[Change]) -> None:
        """Takes these for part of the original state."""
        for holder, key, _, new in changes:
            for entries in (holder.original, holder.before):
                entries.pop(key, None) if new is MISSING else entries.update({key: new})

    def revert(self) -> None:
        """Back to the state of the last `advance`."""
        for holder in self.holders:
            self._put_back(holder, holder.before)

    def restore(self) -> None:
        for holder in self.holders:
            self._put_back(holder, holder.original)
            if holder.before is not holder.original:
                holder.before = holder.kind.read(holder.item)

    def name_of(self, tensor: torch.Tensor) -> str:
        return str(self.tensors[id(tensor)][1]) if id(tensor) in self.tensors else ""

    def _put_back(self, holder: Holder, entries: Entries) -> None:
        kind = holder.kind
        if kind in holders.GENERATORS and not self._rewinds_generators:
            return  # Another thread would draw its numbers twice.
        if not (changes := _differences(holder, entries)):
            return
        if kind.fill is not None:
            kind.fill(holder.item, entries)
            return
        for change in changes:
            change.put(change.old)

    def _watch_generators(self) -> None:
        """The functions of `random` and `numpy.random` are methods of a hidden generator."""
        for module in filter(None, (random, sys.modules.get("numpy.random"))):
            place = Place(None, module.__name__, False)
            self._meet(module.random.__self__, place)
            self._hold(vars(module), holders.NAMESPACE, place)

    def _explore_named(
        self, namespace: dict[str, Any], names: Collection[str], place: Place, met: set[int]
    ) -> None:
        met.add(id(namespace))
        self._seen[id(namespace)] = namespace
        self._hold(namespace, holders.NAMESPACE, place)
        for name in names:
            item = namespace.get(name)
            if not isinstance(item, ModuleType):
                self._meet(item, Place(place, name, False))
            elif id(vars(item)) not in met and _is_models_module(item):
                self._explore_named(vars(item), names, Place(None, name, False), met)

    def _meet(self, item: Any, place: Place) -> None:
        if id(item) not in self._seen and not isinstance(item, _PLAIN) and item is not MISSING:
            self._pending[place.is_inside or isinstance(item, nn.Module)].append((item, place))

    def _walk(self) -> None:
        outside, inside = self._pending
        while inside or outside:
            item, place = (inside or outside).popleft()
            if id(item) not in self._seen and self._entries < _MOST_ENTRIES:
                self._seen[id(item)] = item
                self._visit(item, place)

    def _visit(self, item: Any, place: Place) -> None:
        kind: Any = type(item)
        if issubclass(kind, torch.Tensor):
            self.tensors[id(item)] = item, place
        elif issubclass(kind, type):
            self._visit_class(item)
        elif kind is FunctionType:
            self._visit_function(item)
        elif kind is BuiltinFunctionType:
            self._meet(item.__self__, place)
        elif kind is weakref.ref:
            self._meet(item(), place)
        elif anatomy := _anatomy(kind):
            if issubclass(kind, nn.Module):
                self.modules.append(item)
                place = place._replace(is_inside=True)
            self._visit_object(item, anatomy, place)

    def _visit_object(self, item: Any, anatomy: _Anatomy, place: Place) -> None:
        if anatomy.kind and holders.is_worth_watching(item, anatomy.kind):
            self._hold_and_enter(item, anatomy.kind, place)
        if anatomy.has_dictionary and isinstance(own := _dictionary_of(item), dict):
            self._seen[id(own)] = own
            self._hold_and_enter(own, holders.NAMESPACE, place)
        if anatomy.has_slots:
            self._hold_and_enter(item, holders.SLOTS, place)
        if anatomy.is_container and len(parts := gc.get_referents(item)) <= _LARGEST_EXPLORED:
            for part in parts:
                self._meet(part, place)
        if anatomy.kind is holders.ITERATOR:
            self._meet_inner_iterators(item, place)
        if issubclass(type(item), queue.Queue):
            self.queues[id(getattr(item, "queue", None))] = item
        if type(item) is _MEMO_CLASS:
            self._visit_memo(item)
        if anatomy.has_dictionary or anatomy.has_slots:
            self._meet(type(item), place)

    def _meet_inner_iterators(self, iterator: Any, place: Place) -> None:
        """One such as `map` or `cycle` may stay as it is while the one inside it moves."""
        for part in gc.get_referents(iterator):
            for item in part[:_LARGEST_EXPLORED] if type(part) is tuple else (part,):
                if hasattr(type(item), "__next__"):
                    self._meet(item, place)

    def _visit_memo(self, memo: Any) -> None:
        parts = gc.get_referents(memo)
        place = Place(None, getattr(memo, "__name__", None), False)
        for table in (x for x in parts if type(x) is dict and x is not vars(memo)):
            self._seen[id(table)] = table
            self._hold_and_enter(table, holders.MEMO, place)
            self._memos.append((memo, self._by_item[id(table)]))
        for part in parts[:_LARGEST_EXPLORED]:
            self._meet(part, place)

    def _visit_class(self, kind: type) -> None:
        file = getattr(sys.modules.get(kind.__module__), "__file__", None)
        if origin.is_models_file(file) if file else kind.__module__ not in sys.builtin_module_names:
            if not kind.__flags__ & _IMMUTABLE:
                self._hold_and_enter(kind, holders.CLASS, Place(None, kind.__name__, False))
            for base in kind.__bases__:
                self._meet(base, Place(None, None, False))

    def _visit_function(self, function: Any) -> None:
        code = function.__code__
        if code.co_filename.startswith(origin.FUSEE_FOLDER):
            return
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._meet(cell, Place(None, name, False))
        for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            self._meet(default, Place(None, f"a default of {code.co_name}", False))
        if origin.is_models_file(code.co_filename) or vars(function):
            self._hold_and_enter(
                vars(function), holders.NAMESPACE, Place(None, code.co_name, False)
            )

    def _hold(self, item: Any, kind: Kind, place: Place) -> Entries:
        if kind is holders.NAMESPACE and id(item) in self._by_item:
            return self._by_item[id(item)].original
        entries = kind.read(item)
        self.holders.append(Holder(item, kind, place, entries, entries))
        self._by_item[id(item)] = self.holders[-1]
        self._entries += 1 + len(entries)
        return entries

    def _hold_and_enter(self, item: Any, kind: Kind, place: Place) -> None:
        if (
            kind in (holders.SEQUENCE, holders.DICTIONARY, holders.SET)
            and len(item) > _MOST_ENTRIES // 4
        ):
            return
        entries = self._hold(item, kind, place)
        if not kind.is_opaque and len(entries) <= _LARGEST_EXPLORED:
            for key, value in entries.items():
                self._meet(value, _below(place, key))


_IMMUTABLE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE


def _is_models_module(item: Any) -> bool:
    file = vars(item).get("__file__") if isinstance(item, ModuleType) else None
    return bool(file) and origin.is_models_file(file)


def _below(place: Place, key: Any) -> Place:
    is_hook = type(key) is str and key.endswith("_hooks")
    return Place(place, key, place.is_inside and not is_hook)


def _may_change(item: Any) -> bool:
    """Apart from tensors, whose writes are recorded, and functions and classes."""
    kind: Any = type(item)
    if issubclass(kind, (torch.Tensor, type, FunctionType)) or not (found := _anatomy(kind)):
        return False
    return bool(found.kind or found.has_dictionary or found.has_slots)


def _dictionary_of(item: Any) -> Any:
    try:
        return object.__getattribute__(item, "__dict__")
    except AttributeError:  # That of a `threading.local` is made by its own `__getattribute__`.
        return getattr(item, "__dict__", None)


def _differences(holder: Holder, before: Entries) -> list[Change]:
    kind = holder.kind
    if not before and kind.fill is not None and not len(holder.item):
        return []
    now = kind.read(holder.item)
    is_unchanged = len(now) == len(before) and all(map(operator.is_, now.values(), before.values()))
    if is_unchanged and (kind is holders.SEQUENCE or all(map(operator.is_, now, before))):
        return []
    pairs = ((key, before.get(key, MISSING), now.get(key, MISSING)) for key in {**before, **now})
    return [
        Change(holder, key, old, new)
        for key, old, new in pairs
        if not is_same(old, new) and not (type(key) is str and key in _BOOKKEEPING)
    ]


# Python itself keeps these in modules and classes.
_BOOKKEEPING = {"__warningregistry__", "__slotnames__", "__builtins__", "__annotations__"}
