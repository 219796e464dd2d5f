"""Decides whether what one call leaves in Python objects can change the results of a later one.

The model is called again and again, until each call changes the same places. Every call has to
compute what the first did. Then those places get unknown values, and that has to hold still,
whichever way the model's tests of them come out. So a counter that only counts is harmless, and
one that matters from the thousandth call on is found at once.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from fusee._capture import origin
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
    """Gives the changes that every call makes."""
    analysis = _Analysis(heap, recorder, call)
    moving = analysis.settle()
    pending, tried = [frozenset[Any]()], 0
    while moving and pending:
        experiment = Experiment(pending.pop(0))
        analysis.try_unknown(moving, experiment)
        tried += 1
        if tried == 1 or experiment.true_at:
            untried = experiment.tests.keys() - analysis.tested
            pending += [experiment.true_at | {place} for place in untried]
            analysis.tested |= untried
        if tried == _MOST_EXPERIMENTS and pending:
            _refuse(moving, experiment=experiment)
    return moving


def _place(change: Change) -> tuple[Holder, Any]:
    return change.holder, MISSING if change.is_growth else change.key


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
        self.tested: set[Any] = set()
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
        return list({_place(x): x for called in history[1:] for x in called.changes}.values())

    def try_unknown(self, moving: list[Change], experiment: Experiment) -> None:
        history, places = list(self._history), set(map(_place, moving))
        try:
            self._make_unknown(moving, experiment)
            # A call may pass what it has learnt to another place, which the next call reads.
            for _ in range(2):
                try:
                    history.append(self._call())
                except Exception as error:
                    _refuse(moving, origin.line_of_error(error), experiment)
                if (line := self._departure(history)) is not None or experiment.steers:
                    _refuse(moving, line or "", experiment)
                if places.issuperset(map(_place, history[-1].changes)):
                    break
        finally:
            self._heap.revert()
            self._recorder.lengths.clear()

    def _make_unknown(self, moving: list[Change], experiment: Experiment) -> None:
        for change in moving:
            holder, name = change.holder, change.name
            if holder.kind.is_opaque:
                # An object that nothing here can replace cannot be shown to be harmless.
                if not self._replace(holder.item, Unknown(experiment, name)):
                    _refuse([change])
                continue
            if change.is_growth:
                self._recorder.lengths[id(holder.item)] = Unknown(experiment, name, int)
            new_keys = holder.before.keys() - holder.original.keys()
            for key in new_keys if change.is_growth else {change.key} & holder.before.keys():
                holder.kind.put(
                    holder.item, key, Unknown(experiment, name, type(holder.before[key]))
                )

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
