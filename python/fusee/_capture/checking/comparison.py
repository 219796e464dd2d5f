"""Makes the same calls of a compiled model and of eager, and compares what they give."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

import torch

from fusee import _core
from fusee._capture.checking import opinions
from fusee._capture.checking.calls import Call, Calls, Ways
from fusee._capture.checking.difference import Difference, as_tensor, difference
from fusee._capture.checking.eager import Eager, Failure, Outcome, attached, detached, outcome_of
from fusee._capture.isolation.child import Server
from fusee._capture.isolation.sandbox import ChildLostError, Sandbox
from fusee._progress import show_stage

# A result is right if it is no further from eager's than so many times another right one is.
_SPREAD_FACTOR = 4
# Some special functions of PyTorch's are no more accurate than this, even in float64.
_ERROR_OF_EAGERS_KERNELS = 1e-5
# Made-up elements may keep a loop from ending. Such a call gets so many times the first one's time.
_TIME_FACTOR, _LEAST_SECONDS = 200, 10
_ORDINALS = ("", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth")


@dataclass
class Departure:
    calls: list[Call]  # All that the two models have had. The last is the one that departs.
    label: str
    actual: Any
    expected: Any
    found: Difference
    is_open: bool = False  # Whether an opinion has shown that PyTorch leaves the result open.

    def __str__(self) -> str:
        count = len(self.calls)
        ordinal = _ORDINALS[count - 1] if count <= len(_ORDINALS) else f"{count}th"
        when = [f"at the {ordinal} call"] * (count > 1) + [self.calls[-1].when]
        return ", ".join(filter(None, [*when, f"{self.label} {self.found.text}"]))


@dataclass
class Report:
    error: float = 0  # The largest in any result.
    compared: int = 0
    departure: Departure | None = None
    failure: Failure | None = None  # Eager's first.
    refusal: str = ""  # The compiled model's first, of a call that eager took.
    both_refuse: bool = False
    has_differed: bool = False  # Whether or not that was excused.


@dataclass
class Comparison:
    model: _core.Model
    eager: Eager
    sandbox: Sandbox
    on_host: bool  # Whether the compiled model takes tensors on the CPU alone.
    # A strict comparison has its own tolerance, and excuses nothing.
    is_strict: bool = False
    tolerance: float | None = None
    _seconds: float = field(default=0, init=False)

    def run(self, calls: Calls) -> Report:
        report = Report()
        # The later calls are made from the first, and so from the first way to make it that works.
        for first in calls.first():
            pending = deque([iter([first]), *calls.later()])
            while pending and self._trial(pending, report) and report.departure is None:
                pass
            if report.compared:
                break
        return report

    def _trial(self, pending: deque[Ways], report: Report) -> bool:
        """Goes on until a call fails, which may leave the two models in different states."""
        planned = [(ways, call) for ways in pending if (call := next(ways, None))]
        pending.clear()
        if calls := [call for _, call in planned]:
            done, found = self.sandbox.retrying(partial(self._compare, calls, report))
            report.has_differed |= bool(found)
            report.departure = next(iter(found if self.is_strict else self._unexcused(found)), None)
            pending.extend(ways for ways, _ in planned[done : done + 1])
            pending.extend(chain([call], ways) for ways, call in planned[done + 1 :])
        return report.compared > 0

    def _compare(self, calls: list[Call], report: Report) -> tuple[int, list[Departure]]:
        model, departures = self.model.fork(), list[Departure]()
        server = partial(self.eager.serving, calls, keeps_errors=self.is_strict)
        with self.sandbox.serving(server, is_silent=True) as ask:
            for at, call in enumerate(calls):
                show_stage(f"comparing with eager, call {at + 1} of {len(calls)}")
                # On a GPU, an index that is out of range would leave eager's process without it.
                if not self.sandbox.forks and isinstance(self._call(self.model.fork(), call), str):
                    report.both_refuse = True
                    return at, departures
                expected = self._ask(ask, at, call)
                if isinstance(expected, Failure):
                    report.failure = report.failure or expected
                    if not report.compared and not expected.is_lost:
                        report.both_refuse |= isinstance(self._call(model, call), str)
                    return at, departures
                if isinstance(actual := self._call(model, call), str):
                    report.refusal = report.refusal or actual
                    return at, departures
                report.compared += 1
                for label, found in self._differences(actual, expected):
                    report.error = max(report.error, found.error)
                    if found.text:
                        pair = actual.get(label), expected.get(label)
                        departures.append(Departure(calls[: at + 1], label, *pair, found))
        return len(calls), departures

    def _ask(self, ask: Any, at: int, call: Call) -> Any:
        limit = max(_LEAST_SECONDS, _TIME_FACTOR * self._seconds) if self._seconds else None
        start = time.monotonic()
        try:
            answer = ask(at, limit if call.is_derived else None)
        except ChildLostError as error:
            return Failure(f"its process {error}", is_lost=True)
        self._seconds = self._seconds or (time.monotonic() - start) * torch.get_num_threads()
        return attached(answer, call) if isinstance(answer, dict) else answer

    def _call(self, model: _core.Model, call: Call) -> Outcome | str:
        example = self.eager.subject.example
        model.seed(0)
        try:
            leaves = call.arguments(example, self.on_host)
            outcome = outcome_of(model, example, leaves, None)
            return attached(detached(outcome, leaves, call.leaves), call)
        except _core.InputError as error:
            return str(error)

    def _differences(self, actual: Outcome, expected: Outcome) -> Iterator[tuple[str, Difference]]:
        for label in {**expected, **actual}:
            pair = actual.get(label, "absent"), expected.get(label, "absent")
            yield label, difference(*pair, self.tolerance)

    def _unexcused(self, departures: list[Departure]) -> list[Departure]:
        remaining = departures = [each for each in departures if not _is_slight(each)]
        for seed in opinions.OPINIONS:
            if remaining:
                show_stage("measuring how much rounding matters")
                server = partial(opinions.serving, self.eager, remaining[-1].calls, seed)
                remaining = self._sift(server, remaining, _is_excused)
        # Opinions differ by rounding alone only if eager gives the same results each time.
        rounded = [each for each in departures if not each.is_open]
        if rounded and not remaining and not self.eager.may_read_garbage():
            server = partial(self.eager.serving, rounded[-1].calls)
            return self._sift(server, rounded, _is_repeated)
        return remaining

    def _sift(
        self, server: Server, departures: list[Departure], clears: Callable[[Any, Departure], bool]
    ) -> list[Departure]:
        """Makes the calls once more, and gives the departures that no answer clears."""

        def stage() -> list[Departure]:
            remaining = departures
            with self.sandbox.serving(server, is_silent=True) as ask:
                for at, call in enumerate(departures[-1].calls):
                    answer = self._ask(ask, at, replace(call, is_derived=True))
                    if answer is None or isinstance(answer, Failure):
                        break
                    remaining = [
                        x for x in remaining if len(x.calls) != at + 1 or not clears(answer, x)
                    ]
            return remaining

        return self.sandbox.retrying(stage)


def _is_slight(departure: Departure) -> bool:
    is_double = getattr(departure.expected, "dtype", None) in (torch.float64, torch.complex128)
    return is_double and departure.found.error <= _ERROR_OF_EAGERS_KERNELS


def _is_repeated(outcome: Outcome, departure: Departure) -> bool:
    return not difference(outcome.get(departure.label, "absent"), departure.expected, None).text


def _is_excused(opinion: tuple[Outcome, set[str]], departure: Departure) -> bool:
    actual, expected, other = departure.actual, departure.expected, opinion[0].get(departure.label)
    if any(each is None or isinstance(each, str) for each in (actual, expected, other)):
        return False
    actual, expected, other = map(as_tensor, (actual, expected, other))
    if (actual.dtype, actual.ndim) != (expected.dtype, expected.ndim):
        return False
    departure.is_open = departure.label in opinion[1]
    if departure.is_open or other.shape != expected.shape:
        return True
    if actual.shape != expected.shape:
        return False
    if not expected.is_floating_point() and not expected.is_complex():
        spread = difference(other, expected, None).outliers
        return departure.found.outliers <= _SPREAD_FACTOR * spread
    spread = difference(other, expected.to(other.dtype), 0.0).error
    return math.isinf(spread) or departure.found.error <= _SPREAD_FACTOR * spread
