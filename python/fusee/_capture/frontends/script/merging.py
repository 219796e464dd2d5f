"""Describes a value that is one thing or another, as a branch or a round of a loop decides.

A template is the value itself where all the possibilities agree, and has a `Slot` wherever they
differ. Only tensors pass into and out of a block, one for each slot.
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import torch

from fusee._capture.frontends.script import numbers
from fusee._capture.frontends.script.containers import Maybe, Rows, snapshot_of
from fusee._capture.frontends.script.numbers import Number
from fusee._capture.frontends.script.objects import Mirror, is_instance_of_class
from fusee._capture.refusals import UncapturableError
from fusee._capture.shapes.layout import Size, key_of
from fusee._capture.shapes.numbers import hint

# A variable that the path which was taken never reads, as after an early `return`.
UNSET = object()


class UnmergeableError(UncapturableError):
    def __init__(self, a: Any, b: Any) -> None:
        super().__init__(
            f"a value is {_described(a)} or {_described(b)}, depending on a branch or a loop "
            "that the tensors' elements steer"
        )


class Holds(Enum):
    TENSOR = auto()
    NUMBER = auto()
    TENSORS = auto()  # The rest of a list, as rows.
    NUMBERS = auto()


@dataclass(frozen=True, eq=False, slots=True)
class Slot:
    holds: Holds
    dtype: torch.dtype
    shape: tuple[Size | None, ...]  # None where it varies.

    @property
    def is_rows(self) -> bool:
        return self.holds in (Holds.TENSORS, Holds.NUMBERS)


def _described(value: Any) -> str:
    if isinstance(value, Slot) or torch.is_tensor(value):
        return f"a {len(value.shape)}-d tensor of {value.dtype}"
    return repr(value) if value is None or isinstance(value, str) else f"a {type(value).__name__}"


def _is_same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    is_comparable = isinstance(a, (str, torch.device)) or numbers.is_number(a)
    return is_comparable and type(a) is type(b) and key_of(a) == key_of(b)


def entries_of(container: Any) -> Any:
    return container if isinstance(container, (list, dict)) else vars(container)


def is_container(value: Any) -> bool:
    return isinstance(value, (list, dict)) or is_instance_of_class(value)


class Merger:
    """Widens templates, for one branch or loop."""

    def __init__(self, is_outer: Callable[[Size], bool], outer_containers: set[int]) -> None:
        self.has_widened = False
        # Whether a first value was None, or had a size of 1 that may be there to be broadcast.
        self.starts_unlike = False
        # Containers from outside of which the template holds a copy.
        self.entangled: list[Any] = []
        self._is_outer = is_outer
        self._outer = outer_containers

    def join(self, a: Any, b: Any) -> Any:
        """A template that covers the value or template `a`, and the value `b`."""
        if _is_same(a, b):
            return a
        if a is UNSET or b is UNSET:
            self.has_widened |= a is UNSET
            return self._exported(b if a is UNSET else a)
        if any(each is None or isinstance(each, Maybe) for each in (a, b)):
            self.has_widened |= not isinstance(a, Maybe)
            self.starts_unlike |= a is None
            a, b = _as_maybe(a), _as_maybe(b)
        if (first := self._slot(a)) and (second := self._slot(b)):
            return self._widened(a, first, second)
        if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
            return getattr(a, "_make", tuple)(map(self.join, a, b))
        if type(a) is not type(b) or isinstance(a, Mirror) or not is_container(a):
            raise UnmergeableError(a, b)
        self.has_widened |= id(a) in self._outer
        self.entangled += [each for each in (a, b) if id(each) in self._outer]
        return _with_entries(a, self.join_entries(entries_of(a), entries_of(b)))

    def join_entries(self, a: Any, b: Any) -> Any:
        if isinstance(a, dict):
            if list(a) != list(b):
                raise UnmergeableError(f"keys {list(a)}", f"keys {list(b)}")
            return {key: self.join(a[key], b[key]) for key in a}
        pairs = list(zip(a, b, strict=False))
        shared = next((at for at, pair in enumerate(pairs) if not _is_same(*pair)), len(pairs))
        rest = [*a[shared:], *b[shared:]]
        if len(a) == len(b) and not any(map(_is_rows, rest)):
            return [*a[:shared], *map(self.join, a[shared:], b[shared:])]
        slots = list(map(self._as_rows, rest))
        slot = slots[0]
        for other in slots[1:]:
            slot = _common(slot, other)
        was = a[shared] if len(a) == shared + 1 else None
        return [*a[:shared], self._widened(was, slot, slot)]

    def _exported(self, value: Any) -> Any:
        """A template for a value that only one path gives."""
        if id(value) in self._outer or isinstance(value, Mirror):
            return value
        if isinstance(value, list) and any(map(_is_rows, value)):
            return value if isinstance(value[-1], Slot) else self.join_entries([], value)
        if isinstance(value, tuple) or is_container(value):
            return _mapped(self._exported, value)
        is_fixed = numbers.is_number(value) and not isinstance(value, Number)
        slot = None if is_fixed and self._is_outer(value) else self._slot(value)
        return value if slot is None else self._widened(value, slot, slot)

    def _slot(self, value: Any) -> Slot | None:
        if isinstance(value, Slot):
            return value
        if torch.is_tensor(value):
            shape = tuple(size if self._is_outer(size) else None for size in value.shape)
            return Slot(Holds.TENSOR, value.dtype, shape)
        if numbers.is_number(value) and not isinstance(value, complex):
            return Slot(Holds.NUMBER, numbers.dtype_of(value), ())
        return None

    def _as_rows(self, item: Any) -> Slot:
        slot = self._slot(item.tensor if isinstance(item, Rows) else item)
        if slot is None:
            raise UncapturableError(
                f"a list of {type(item).__name__} has a length that only a call decides"
            )
        if slot.is_rows:
            return slot
        if isinstance(item, Rows):
            holds = Holds.NUMBERS if item.are_numbers else Holds.TENSORS
            return Slot(holds, slot.dtype, (None, *slot.shape[1:]))
        holds = Holds.NUMBERS if slot.holds is Holds.NUMBER else Holds.TENSORS
        return Slot(holds, slot.dtype, (None, *slot.shape))

    def _widened(self, was: Any, a: Slot, b: Slot) -> Slot:
        slot = _common(a, b)
        sizes = zip(a.shape, slot.shape, strict=True)
        self.starts_unlike |= any(hint(old) == 1 and new is None for old, new in sizes)
        if isinstance(was, Slot) and (was.dtype, key_of(was.shape)) == (
            slot.dtype,
            key_of(slot.shape),
        ):
            return was
        self.has_widened = True
        return slot


def _as_maybe(value: Any) -> Any:
    if value is UNSET or isinstance(value, Maybe):
        return value
    return Maybe(False, UNSET) if value is None else Maybe(True, value)


def _is_rows(item: Any) -> bool:
    return isinstance(item, Rows) or (isinstance(item, Slot) and item.is_rows)


def _common(a: Slot, b: Slot) -> Slot:
    # Python's `2 ** 3` is an int, though TorchScript declares a float.
    if a.holds is b.holds is Holds.NUMBER and torch.float64 in (a.dtype, b.dtype):
        return replace(a, dtype=torch.float64)
    if (a.holds, a.dtype, len(a.shape)) != (b.holds, b.dtype, len(b.shape)):
        raise UnmergeableError(a, b)
    sizes = zip(a.shape, b.shape, strict=True)
    return replace(a, shape=tuple(x if key_of(x) == key_of(y) else None for x, y in sizes))


def _with_entries(container: Any, entries: Any) -> Any:
    if isinstance(container, (list, dict)):
        return entries
    other = copy.copy(container)
    vars(other).update(entries)
    return other


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return getattr(value, "_make", type(value))(map(function, value))
    return _with_entries(value, {key: function(x) for key, x in entries_of(value).items()})


def pairs(template: Any, value: Any, outer: set[int]) -> Iterator[tuple[Slot, Any]]:
    """Each slot with what `value` has in its place. For rows, that is a list."""
    if isinstance(template, Maybe):
        value = _as_maybe(value)
    if isinstance(template, Slot):
        yield template, value
    elif isinstance(template, (list, tuple)) and id(template) not in outer:
        for at, item in enumerate(template):
            part = UNSET if value is UNSET else value[at:] if _is_rows(item) else value[at]
            yield from pairs(item, part, outer)
    elif is_container(template) and id(template) not in outer and not isinstance(template, Mirror):
        for key, item in entries_of(template).items():
            yield from pairs(item, UNSET if value is UNSET else entries_of(value)[key], outer)


def filled(template: Any, content: Callable[[Slot], Any], outer: set[int]) -> Any:
    """A value, with `content` asked for each slot in the order of `pairs`."""
    if isinstance(template, Slot):
        return content(template)
    if id(template) in outer or isinstance(template, Mirror):
        return template
    if isinstance(template, tuple) or is_container(template):
        return _mapped(lambda item: filled(item, content, outer), template)
    return template


def pack(slot: Slot, value: Any) -> torch.Tensor:
    if slot.is_rows and any(size is None for size in slot.shape[1:]):
        raise UncapturableError("it reads a list of tensors whose number and sizes both vary")
    if value is UNSET or (slot.is_rows and not value):
        return torch.zeros([0 if size is None else size for size in slot.shape], dtype=slot.dtype)
    if slot.is_rows:
        return snapshot_of(value)
    return numbers.to_tensor(value).to(slot.dtype) if slot.holds is Holds.NUMBER else value


def unpack(slot: Slot, tensor: torch.Tensor) -> Any:
    if slot.is_rows:
        return Rows(tensor, slot.holds is Holds.NUMBERS)
    return Number(tensor) if slot.holds is Holds.NUMBER else tensor
