"""TorchScript's lists, tuples, dictionaries and strings, which are Python's during capture."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from fusee._capture.frontends.script import numbers
from fusee._capture.frontends.script.numbers import FUNCTIONS, Number
from fusee._capture.refusals import UncapturableError
from fusee._capture.shapes.layout import Value
from fusee._capture.shapes.numbers import require


class Rows:
    """Stands in a list for as many tensors as `tensor` has rows, which only a call decides."""

    __slots__ = ("_tensor", "are_numbers")

    def __init__(self, tensor: Any, are_numbers: bool = False) -> None:
        self._tensor = tensor
        self.are_numbers = are_numbers

    @property
    def tensor(self) -> torch.Tensor:
        tensor: torch.Tensor = self._tensor
        return tensor


class Pieces(Rows):
    """Tensors that differ in length on one axis, and are already joined along it."""

    __slots__ = ("axis", "joined")

    def __init__(self, joined: torch.Tensor, axis: int) -> None:
        super().__init__(None)
        self.joined, self.axis = joined, axis

    @property
    def tensor(self) -> torch.Tensor:
        raise UncapturableError(
            f"a list's tensors vary in number and in length on axis {self.axis}, and so all that "
            "can be done with it is `cat` along that axis"
        )


class Split(Pieces):
    """The views that `split` gives of a dynamic size."""

    __slots__ = ("width",)

    def __init__(self, whole: torch.Tensor, width: Any, axis: int) -> None:
        super().__init__(whole, axis)
        self.width = width

    def count(self) -> Any:
        return torch.sym_max((self.joined.shape[self.axis] + self.width - 1) // self.width, 1)

    def piece(self, at: Any) -> torch.Tensor:
        count = self.count()
        require((at >= -count) & (at < count))
        start = (at if isinstance(at, int) and at >= 0 else at % count) * self.width
        end = start + self.width
        piece: torch.Tensor = torch.ops.aten.slice.Tensor(self.joined, self.axis, start, end)
        return piece


class Maybe(NamedTuple):
    """An Optional that only a call finds to be None or not."""

    is_present: Any
    value: Any


def refuse_if_maybe(value: Any) -> None:
    if isinstance(value, Maybe):
        raise UncapturableError("it hands on a value that is None at some calls, without a test")


def is_identical(a: Any, b: Any) -> Any:
    for one, other in ((a, b), (b, a)):
        if isinstance(one, Maybe) and other is None:
            return FUNCTIONS["__not__"](one.is_present)
    refuse_if_maybe(a)
    refuse_if_maybe(b)
    return a is b


class VagueText(str):
    """Text that mentions a run-time value, and so is good for a message and nothing else."""


def has_rows(items: Any) -> bool:
    return isinstance(items, list) and any(isinstance(item, Rows) for item in items)


def _tensor_of(item: Any) -> torch.Tensor:
    if isinstance(item, Rows):
        return item.tensor
    return item if torch.is_tensor(item) else numbers.to_tensor(item)


def _without_splits(items: list[Any]) -> list[Any]:
    return spelled_out(items) if any(isinstance(item, Split) for item in items) else items


def stacked(items: list[Any]) -> torch.Tensor:
    items = _without_splits(items)
    parts = [x.tensor if isinstance(x, Rows) else _tensor_of(x).unsqueeze(0) for x in items]
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def mark_listed(*tensors: torch.Tensor) -> None:
    """A list holds its tensors themselves, and rows hold copies, which a write would tell apart."""
    for tensor in tensors:
        numbers.recorder().value_of(tensor).root.is_listed = True


def refuse_write_if_listed(value: Value) -> None:
    if value.root.is_listed:
        raise UncapturableError("it writes to a tensor that is in a list which only a call decides")


def snapshot_of(items: list[Any]) -> torch.Tensor:
    """The items as rows, to be used in their place."""
    if len(_without_splits(items)) == 1 and isinstance(items[0], Rows):
        return items[0].tensor
    rows = stacked(items)
    mark_listed(rows, *map(_tensor_of, items))
    return rows


def _are_numbers(items: list[Any]) -> bool:
    return items[0].are_numbers if isinstance(items[0], Rows) else numbers.is_number(items[0])


def spelled_out(items: Any) -> Any:
    """A list with each of its tensors by itself, which fixes their number."""

    def each_of(item: Any) -> Any:
        if not isinstance(item, Rows):
            return [item]
        if isinstance(item, Split):
            return item.joined.split(item.width, item.axis)
        if not numbers.is_decidable(item.tensor.shape[0]):
            raise UncapturableError("it needs the length of a list that only a call decides")
        return map(Number, item.tensor.unbind()) if item.are_numbers else item.tensor.unbind()

    if has_rows(items):
        items[:] = [each for item in items for each in each_of(item)]
    return items


def _plain(value: Any) -> Any:
    """A value that can be compared and hashed, at the cost of fixing it."""
    if isinstance(value, (Number, Rows, torch.Tensor)):
        raise UncapturableError("it searches a container by a value that changes between calls")
    return value if numbers.is_plain(value) else numbers.kind_of(value)(value)


def _position(items: Any, at: Any) -> Any:
    return _plain(numbers.one_of(at, range(-len(items), len(items))))


def _length(items: list[Any]) -> Any:
    def count(item: Any) -> Any:
        if isinstance(item, Split):
            return item.count()
        return item.tensor.shape[0] if isinstance(item, Rows) else 1

    return sum(map(count, items))


def _item(items: Any, at: Any) -> Any:
    if len(items) == 1 and isinstance(items[0], Split):
        return items[0].piece(numbers.to_argument(at))
    items = _without_splits(items)
    if numbers.is_plain(at) and has_rows(items):
        passed = items[: at + 1] if at >= 0 else items[at:]
        if not has_rows(passed):
            return items[at]
    if not has_rows(items):
        if numbers.is_decidable(at) or not items:
            return items[_position(items, at)]
        kinds = {(x.dtype, x.ndim) if torch.is_tensor(x) else numbers.is_number(x) for x in items}
        if len(kinds) > 1 or False in kinds:
            raise UncapturableError("it picks among unlike items by a position that a call decides")
    row = snapshot_of(items).select(0, numbers.to_argument(at))
    return Number(row) if _are_numbers(items) else row


def _slice(items: list[Any], start: Any, end: Any, step: Any) -> Any:
    if has_rows(_without_splits(items)) and numbers.is_plain(step):
        bounds = slice(numbers.to_argument(start), numbers.to_argument(end))
        if step > 0:
            return [Rows(snapshot_of(items)[bounds][::step], _are_numbers(items))]
        if bounds == slice(None):
            return [_reversed(Rows(snapshot_of(items), _are_numbers(items)), -step)]
    start, end = (None if x is None else _position(items, x) for x in (start, end))
    return spelled_out(items)[start : end : _plain(step)]


def _reversed(rows: Rows, step: int = 1) -> Rows:
    flipped = rows.tensor.flip(0)[::step]
    mark_listed(flipped, rows.tensor)
    return Rows(flipped, rows.are_numbers)


def _reverse(items: list[Any]) -> None:
    items[:] = [_reversed(x) if isinstance(x, Rows) else x for x in _without_splits(items)[::-1]]


def _sum(items: list[Any]) -> Any:
    if has_rows(items):
        return Number(stacked(items).sum())
    return functools.reduce(FUNCTIONS["add"], items, 0)


def _set_item(items: Any, key: Any, value: Any) -> Any:
    is_list = isinstance(items, list)
    spelled_out(items)[_position(items, key) if is_list else _plain(key)] = value
    return items


def _insert(items: list[Any], at: Any, item: Any) -> None:
    at = _position(items, at)
    (items if at == 0 else spelled_out(items)).insert(at, item)


def _equal(a: Any, b: Any) -> Any:
    if numbers.is_number(a) and numbers.is_number(b):
        return FUNCTIONS["eq"](a, b)
    if isinstance(a, (list, tuple)) and isinstance(b, (list, tuple)):
        same_length = len(spelled_out(a)) == len(spelled_out(b))
        return same_length and _quantified(list(map(_equal, a, b)), decisive=False)
    return numbers.from_tensor(a == b, bool) if torch.is_tensor(a) else a == b


def _quantified(items: list[Any], decisive: bool) -> Any:
    """`any`, or `all`, for which one item that is false decides."""
    result = not decisive
    for truth in map(FUNCTIONS["Bool"], spelled_out(items)):
        if not numbers.is_decidable(truth):
            result = FUNCTIONS["__or__" if decisive else "__and__"](result, truth)
        elif bool(truth) == decisive:
            return decisive
    return result


def _extreme(name: str) -> Callable[..., Any]:
    def extreme(items: list[Any], other: Any = None) -> Any:
        if other is None and has_rows(items):
            return Number(getattr(stacked(items), name)())
        if other is None:
            return functools.reduce(FUNCTIONS[name], items)
        return {"min": min, "max": max}[name](list(map(_plain, items)), list(map(_plain, other)))

    return extreme


def _then_self(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda items, *rest: (method(items, *rest), items)[1]


def _searching(name: str) -> Callable[..., Any]:
    return lambda items, item: getattr(list(map(_plain, items)), name)(_plain(item))


SEQUENCES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("__getitem__", "select", "TupleIndex"), _item),
    **dict.fromkeys(("list", "copy"), list),
    "len": _length,
    "slice": _slice,
    "_set_item": _set_item,
    "append": _then_self(list.append),
    "extend": list.extend,
    "insert": _insert,
    "clear": list.clear,
    "reverse": _reverse,
    "pop": lambda items, at: spelled_out(items).pop(_position(items, at)),
    "Delete": lambda items, at: spelled_out(items).__delitem__(_position(items, at)),
    "remove": lambda items, item: items.__delitem__(_searching("index")(items, item)),
    "index": _searching("index"),
    "count": _searching("count"),
    "sort": lambda items, reverse: items.sort(key=_plain, reverse=bool(reverse)),
    "sorted": lambda items: sorted(items, key=_plain),
    "add": operator.add,
    "add_": operator.iadd,
    "mul": lambda items, count: items * _plain(count),
    "mul_": lambda items, count: items.__imul__(_plain(count)),
    "eq": _equal,
    "ne": lambda a, b: FUNCTIONS["__not__"](_equal(a, b)),
    "__contains__": lambda items, item: _quantified(
        [_equal(x, item) for x in spelled_out(items)], True
    ),
    "any": lambda items: _quantified(items, True),
    "all": lambda items: _quantified(items, False),
    "sum": _sum,
    "min": _extreme("min"),
    "max": _extreme("max"),
    "dict": dict,
    "list_with_default": lambda sizes, _: sizes,
}


def _key(entries: dict[Any, Any], key: Any) -> Any:
    return _plain(numbers.one_of(key, entries))


DICTIONARIES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("dict", "copy"), dict),
    "__getitem__": lambda entries, key: entries[_key(entries, key)],
    "__contains__": lambda entries, key: _key(entries, key) in entries,
    "len": len,
    "_set_item": _set_item,
    "keys": list,
    "values": lambda entries: list(entries.values()),
    "items": lambda entries: list(entries.items()),
    "get": lambda entries, key, *default: entries.get(_key(entries, key), *default),
    "pop": lambda entries, key, *default: entries.pop(_key(entries, key), *default),
    "setdefault": lambda entries, key, default: entries.setdefault(_plain(key), default),
    "Delete": lambda entries, key: entries.__delitem__(_key(entries, key)),
    "popitem": dict.popitem,
    "clear": dict.clear,
    "update": dict.update,
}


def _is_vague(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_is_vague, value))
    return isinstance(value, (VagueText, torch.Tensor, Rows)) or not numbers.is_plain(value)


def text_of(name: str, args: list[Any]) -> str | None:
    """The result of an operator that builds text, or None for any other."""
    shown = ["..." if _is_vague(x) and not isinstance(x, str) else x for x in args]
    if name == "str":
        text = str(shown[0])
    elif name == "format":
        first, *pieces = shown[0].split("{}")
        text = first + "".join(f"{x}{piece}" for x, piece in zip(shown[1:], pieces, strict=False))
    elif name == "percentFormat":
        text = shown[0] if _is_vague(args) else shown[0] % tuple(shown[1:])
    elif name == "add" and isinstance(args[0], str):
        text = "".join(shown)
    else:
        if any(isinstance(each, VagueText) for each in args):
            raise UncapturableError("it uses text that it made from a value that changes")
        return None
    return VagueText(text) if _is_vague(args) else text
