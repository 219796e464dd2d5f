"""Decides whether what one call leaves in Python objects can change the results of a later one.

The model is called again and again, until each call changes the same places. Every call has to
compute what the first did. Then those places get unknown values, and that has to hold still,
whichever way the model's tests of them come out. A place that only such a path changes is made
unknown in turn. So a counter that only counts is harmless, and one that matters from the thousandth
call on is found at once.
"""

import copy
import dataclasses
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from fusee._capture import origin
from fusee._capture.random_stream import is_only_thread
from fusee._capture.recording.calls import Call, live_calls
from fusee._capture.recording.fingerprints import Fingerprint
from fusee._capture.recording.recorder import Recorder
from fusee._capture.refusals import UncapturableError
from fusee._capture.shapes.layout import Value
from fusee._capture.state import holders
from fusee._capture.state.heap import Change, Heap, Holder
from fusee._capture.state.holders import MISSING
from fusee._capture.state.unknown import Experiment, Unknown

_MOST_CALLS = 8
_MOST_EXPERIMENTS = 16
_MOST_NAMES = 4
# A list that grows is tried with so many more items, as it will be after many calls.
_FUTURE_ITEMS = 2000


class Called(NamedTuple):
    """One call of the model, on inputs of its own."""

    inputs: list[Value]
    calls: list[Call]
    outputs: list[Any]
    nesting: Any  # Equal for calls whose results are nested alike.
    changes: list[Change]


def refuse_steering_state(
    heap: Heap, recorder: Recorder, call: Callable[[], Called]
) -> list[Change]:
    """Gives the changes that calls go on making."""
    analysis = _Analysis(heap, recorder, call)
    moving = analysis.settle()
    while moving and (rare := analysis.try_every_path(moving)):
        moving += rare
    return moving


def _place(change: Change) -> tuple[Holder, Any]:
    return change.holder, MISSING if change.is_growth or _shifts(change) else change.key


def _shifts(change: Change) -> bool:
    """Whether any item of a container may come to be the next, as in a window or a stack."""
    is_shorter = change.is_growth and change.new is MISSING
    return is_shorter or isinstance(change.holder.item, deque)


def _unknown_like(value: Any, earlier: Any, experiment: Experiment, name: str) -> Any:
    """A record that is replaced by another of its kind stays one, so that it can be taken apart."""
    kind: Any = type(value)
    if kind is type(earlier) and isinstance(value, tuple) and len(value) == len(earlier):
        parts = [_unknown_like(*x, experiment, name) for x in zip(value, earlier, strict=True)]
        if kind is tuple or hasattr(kind, "_make"):
            return getattr(kind, "_make", tuple)(parts)
    if kind is type(earlier) is dict and value.keys() == earlier.keys():
        return {key: _unknown_like(x, earlier[key], experiment, name) for key, x in value.items()}
    if kind is type(earlier) and dataclasses.is_dataclass(kind):
        record = copy.copy(value)
        for field in dataclasses.fields(kind):
            old, new = (getattr(x, field.name, None) for x in (earlier, value))
            object.__setattr__(record, field.name, _unknown_like(new, old, experiment, name))
        return record
    return Unknown(experiment, name, kind)


def _refuse(
    changes: Sequence[Change], line: str = "", experiment: Experiment | None = None
) -> NoReturn:
    if experiment and experiment.last_use:
        name, line = experiment.last_use
        changes = [change for change in changes if change.name == name]
    generators = [each for each in changes if each.holder.kind in holders.GENERATORS]
    names = list(dict.fromkeys(change.name for change in generators or changes))
    listed = ", ".join(names[:_MOST_NAMES]) + ", ..." * (len(names) > _MOST_NAMES)
    if generators:
        advice = "For new numbers at each call, use PyTorch's random functions."
        raise UncapturableError(f"its results depend on what it draws from {listed}", advice, line)
    advice = "Keep such state in a buffer whose shape does not change, or pass it as an argument."
    raise UncapturableError(
        f"its results depend on what earlier calls left in {listed}", advice, line
    )


class _Analysis:
    def __init__(self, heap: Heap, recorder: Recorder, call: Callable[[], Called]) -> None:
        self._heap, self._recorder, self._call = heap, recorder, call
        self._recipes: dict[Any, int] = {}
        self._history = [call()]
        self._first = self._fingerprint(self._history)
        heap.advance(self._history[0].changes)

    def settle(self) -> list[Change]:
        history = self._history
        while history[-1].changes:
            changed = [change for called in history for change in called.changes]
            if len(history) == _MOST_CALLS:
                _refuse(history[-1].changes)
            try:
                history.append(self._call())
            except UncapturableError:
                raise
            except Exception as error:
                _refuse(changed, origin.line_of_error(error))
            self._heap.advance(history[-1].changes)
            if (line := self._departure(history)) is not None:
                _refuse(changed, line)
            known = set(map(_place, changed))
            if known.issuperset(map(_place, history[-1].changes)):
                break
        if not history[-1].changes:
            return []
        # A place that only some calls change is no more settled than one that all do.
        later = (x for called in history[1:] for x in called.changes)
        return list({_place(x): x for x in later if x.holder.kind is not holders.MEMO}.values())

    def try_every_path(self, moving: list[Change]) -> list[Change]:
        """Stops at a path that changes further places, as where steps add up to an epoch."""
        pending, tested = [frozenset[Any]()], set[Any]()
        for _ in range(_MOST_EXPERIMENTS):
            experiment = Experiment(pending.pop(0))
            if rare := self._try_unknown(moving, experiment):
                return rare
            untried = [place for place in experiment.tests if place not in tested]
            pending += [experiment.true_at | {place} for place in untried]
            tested.update(untried)
            if not pending:
                return []
        _refuse(moving, experiment=experiment)

    def _try_unknown(self, moving: list[Change], experiment: Experiment) -> list[Change]:
        history, places = list(self._history), set(map(_place, moving))
        further: dict[Any, Change] = {}
        try:
            self._make_unknown(moving, experiment)
            places.update(map(_place, self._heap.changes()))
            # A call may pass what it has learnt to another place, which the next call reads.
            for _ in range(2):
                try:
                    history.append(self._call())
                except Exception as error:
                    _refuse(moving, origin.line_of_error(error), experiment)
                if (line := self._departure(history)) is not None or experiment.steers:
                    _refuse(moving, line or "", experiment)
                further = {_place(x): x for x in history[-1].changes if _place(x) not in places}
                if not further:
                    break
        finally:
            self._heap.revert()
            self._recorder.lengths.clear()
        # A name that is new has no value yet that could be made unknown.
        changes = (x for x in further.values() if x.is_growth or x.old is not MISSING)
        return [change for change in changes if change.holder.kind is not holders.MEMO]

    def _make_unknown(self, moving: list[Change], experiment: Experiment) -> None:
        replaced: set[int] = set()
        for change in moving:
            holder, name = change.holder, change.name
            if holder.kind.is_opaque:
                # An object that nothing here can replace cannot be shown to be harmless.
                outermost = self._outermost(holder)
                if id(outermost) in replaced:
                    continue
                replaced.add(id(outermost))
                if not self._replace(outermost, Unknown(experiment, name)):
                    _refuse([change])
                continue
            if holder.kind is holders.SET and _shifts(change):  # No member can be made unknown.
                _refuse([change])
            if change.is_growth:
                self._recorder.lengths[id(holder.item)] = Unknown(experiment, name, int)
            new_keys = holder.before.keys() - holder.original.keys()
            keys = new_keys if change.is_growth else {change.key} & holder.before.keys()
            for key in holder.before if _shifts(change) else keys:
                value = holder.before[key]
                # A test by `is` cannot be overheard, so a flag is tried with its other value too.
                if type(value) is bool and experiment.choose(_place(change)):
                    holder.kind.put(holder.item, key, not value)
                else:
                    unknown = _unknown_like(value, change.old, experiment, name)
                    holder.kind.put(holder.item, key, unknown)
            if holder.kind is holders.SEQUENCE and change.old is MISSING:
                # Slices, indices and library code see the length without the model's `len`.
                unknown = Unknown(experiment, name, type(change.new))
                holder.item.extend([unknown] * self._room_in(holder.item))

    def _room_in(self, items: Any) -> int:
        # A full queue would block the model, and another thread would take what is added.
        if (owner := self._heap.queues.get(id(items))) and (owner.maxsize or not is_only_thread()):
            return 0
        most = getattr(items, "maxlen", None)
        return _FUTURE_ITEMS if most is None else min(most - len(items), _FUTURE_ITEMS)

    def _outermost(self, holder: Holder) -> Any:
        """The model reaches an iterator through those that wrap it, which have the same place."""
        wrappers = (x for x in self._heap.holders if x.kind is holders.ITERATOR)
        return next((x for x in wrappers if x.place is holder.place), holder).item

    def _replace(self, item: Any, unknown: Unknown) -> bool:
        found = False
        for holder in self._heap.holders:
            for key, value in holder.before.items():
                is_method = type(value).__name__ in _METHODS and value.__self__ is item
                if value is item or is_method:
                    holder.kind.put(holder.item, key, unknown)
                    found = True
        return found

    def _fingerprint(self, history: list[Called]) -> tuple[Any, dict[int, str]]:
        fingerprint, last = Fingerprint(self._recipes), history[-1]
        for at, called in enumerate(history[:-1]):
            fingerprint.add(called.inputs, called.calls, f"call {at}")
        fingerprint.add(last.inputs, live_calls(last.calls, last.outputs, last.inputs))
        return (fingerprint.effects(last.outputs), last.nesting), fingerprint.lines

    def _departure(self, history: list[Called]) -> str | None:
        """The first line at which the last call does something else than the first, if it does."""
        (ours, lines), (firsts, first_lines) = self._fingerprint(history), self._first
        if ours == firsts:
            return None
        new = (line for number, line in lines.items() if number not in first_lines)
        gone = (line for number, line in first_lines.items() if number not in lines)
        return next(new, "") or next(gone, "")


_METHODS = ("method", "builtin_function_or_method", "method-wrapper")
