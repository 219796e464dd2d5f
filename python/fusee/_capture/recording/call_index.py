"""Answers questions on the calls so far without going through them all for each."""

from collections import Counter

import torch

from fusee._capture.nested import leaves
from fusee._capture.recording.calls import Call
from fusee._capture.schemas import draws
from fusee._capture.shapes.layout import Value
from fusee._capture.shapes.numbers import SYMBOLIC, hint

CHANGING = "its Python code reads elements that change between calls"
_RANDOM = "its Python code reads a random tensor's elements"
_MOST_BYTES_KEPT = 32768


class CallIndex:
    """Follows a list of calls that grows and shrinks at its end."""

    def __init__(self) -> None:
        self.position: dict[Value, int] = {}  # Of the call that gave each value.
        self.writes: Counter[Value] = Counter()  # By the owner of the memory, as are the views.
        self.views: Counter[Value] = Counter()
        self.writes_to_handed_on = 0
        # Small results that have been computed, and the owners of all that they came from.
        self.elements: dict[Value, torch.Tensor] = {}
        self._sources: set[Value] = set()
        self._varying: dict[Value, str] = {}
        self._calls: list[tuple[Call, list[Value], list[Value]]] = []

    def follow(self, calls: list[Call], count: int | None = None) -> "CallIndex":
        own, count = self._calls, len(calls) if count is None else count
        while own and (len(own) > count or own[-1][0] is not calls[len(own) - 1]):
            call, written, viewed = own.pop()
            self._count(written, viewed, -1)
            for value in call.results:
                self.position.pop(value, None)
                self._varying.pop(value, None)
                self.elements.pop(value, None)
        for call in calls[len(own) : count]:
            self._add(call)
        return self

    def why_it_varies(self, value: Value) -> str:
        """Empty if neither the value nor, when they were read, its operands were known to vary."""
        if value in self._varying:
            return self._varying[value]
        is_given = value.is_input or value.is_state or value.from_block
        return CHANGING if is_given or self.writes[value.root] else ""

    def keep(self, known: dict[Value, torch.Tensor]) -> None:
        """Holds on to small results, until something that they came from is written to."""
        self._sources.update(value.root for value in known)
        for value, tensor in known.items():
            # A small view would hold all of its base's memory.
            if value.weight is None and tensor.untyped_storage().nbytes() <= _MOST_BYTES_KEPT:
                self.elements[value] = tensor

    def _add(self, call: Call) -> None:
        if reason := self._why_results_vary(call):
            self._varying.update(dict.fromkeys(call.results, reason))
        self.position.update(dict.fromkeys(call.results, len(self._calls)))
        written = [value.root for value in call.written()]
        viewed = [] if written else [x.base for x in call.results if x.base is not None]
        self._calls.append((call, written, viewed))
        self._count(written, viewed, 1)
        if not self._sources.isdisjoint(written):
            self.elements.clear()
            self._sources.clear()

    def _why_results_vary(self, call: Call) -> str:
        if call.gives_symbols:
            return CHANGING
        numbers = (x for x in leaves([*call.arguments.values()]) if isinstance(x, SYMBOLIC))
        if None in map(hint, numbers):
            return CHANGING
        if draws(call.operator, call.arguments):
            return _RANDOM
        reasons = set(map(self.why_it_varies, call.read()))
        return _RANDOM if _RANDOM in reasons else CHANGING if CHANGING in reasons else ""

    def _count(self, written: list[Value], viewed: list[Value], step: int) -> None:
        for value in written:
            self.writes[value] += step
            self.writes_to_handed_on += step * value.from_block
        for value in viewed:
            self.views[value] += step
