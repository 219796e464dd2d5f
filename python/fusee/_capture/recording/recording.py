"""What one run of a model did: its ATen calls, and the tensors that they read and wrote."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from fusee._capture import origin
from fusee._capture.nested import leaves, map_leaves
from fusee._capture.recording import devices
from fusee._capture.recording.call_index import CHANGING, CallIndex
from fusee._capture.recording.calls import Call, every_call, live_calls
from fusee._capture.refusals import DataDependenceError, Refusal, UncapturableError
from fusee._capture.schemas import invoke
from fusee._capture.shapes.layout import CPU, Value
from fusee._capture.shapes.numbers import SYMBOLIC, fix
from fusee._capture.shapes.sizes import Sizes


@dataclass
class Recording:
    sizes: Sizes
    inputs: list[Value] = field(default_factory=list)
    numbers: dict[Value, Any] = field(default_factory=dict)  # The inputs that are Python numbers.
    calls: list[Call] = field(default_factory=list)
    # With those that are dead in this run, though at other strides or types they might not be.
    all_calls: list[Call] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)  # Values and symbolic numbers.
    result_devices: list[torch.device] = field(default_factory=list)
    # Weights whose elements the model's Python code has looked at, each with the line that did.
    frozen: dict[Value, str] = field(default_factory=dict)
    # The values whose dtype, and whose strides, the model's Python code has asked for.
    dtype_reads: set[Value] = field(default_factory=set)
    stride_reads: dict[Value, str] = field(default_factory=dict)
    # The first refusal that the model's code had a chance to catch.
    refusal: UncapturableError | None = None
    # How many calls came before the innermost loop that is being recorded.
    before_loop: int = 0
    _index: CallIndex = field(default_factory=CallIndex)

    def written(self) -> set[Value]:
        """The owners of all the memory that has been written."""
        return {value.root for call in self.calls for value in call.written()}

    def device(self) -> torch.device:
        """The GPU of the inputs, or else of the weights; without inputs, also of the results."""
        read = (x for call in self.calls for x in call.read() if x.weight is not None)
        takes_tensors = len(self.inputs) > len(self.numbers)
        found = itertools.chain(
            (value.device for value in itertools.chain(self.inputs, read)),
            () if takes_tensors else self.result_devices,
        )
        return next((device for device in found if device and device != CPU), CPU)

    def varies(self, value: Value, count: int | None = None) -> bool:
        """Whether a value may differ from call to call, as of the first `count` calls or of all."""
        return bool(self._index.follow(self.calls, count).why_it_varies(value))

    def has_views(self, value: Value) -> bool:
        return self._index.follow(self.calls).views[value] > 0

    def drop_dead_calls(self) -> None:
        """Keeps the calls that an output, a write that outlives the run, or an assertion needs."""
        self.all_calls = list(every_call(self.calls))
        self.calls = live_calls(self.calls, self.outputs, self.inputs)
        self._index = CallIndex()

    def note_refusal(self, error: UncapturableError) -> None:
        if self.refusal is None:
            error.line = (
                error.line
                or self.sizes.line
                or origin.line_of_error(error)
                or origin.current_line()
            )
            self.refusal = error

    def unsupported(self) -> list[Refusal]:
        refused = (call for call in every_call(self.calls) if call.refusal is not None)
        return [Refusal(str(x.operator), x.refusal or "", x.line, x.module) for x in refused]

    def evaluate(
        self, wanted: Value, line: str, settle: Callable[[Any], Any] | None = None
    ) -> torch.Tensor:
        """The elements of a value that is the same at every call, fixing any size that it uses.

        `settle`, if given, is asked for the value of each such size instead. The caller must not
        write to the result.
        """
        index = self._index.follow(self.calls)
        keeps = settle is None and self.before_loop == 0
        kept = index.elements if keeps else {}
        needed, pending, steps = {wanted}, [wanted], set[int]()
        while pending:
            value = pending.pop()
            if reason := index.why_it_varies(value):
                raise DataDependenceError(reason)
            at = index.position.get(value)
            if at is None or at in steps or value in kept:
                continue
            # The rest of a loop's body may yet write to a tensor from before the loop.
            if at < self.before_loop:
                raise DataDependenceError(CHANGING)
            steps.add(at)
            pending += set(self.calls[at].read()) - needed
            needed.update(self.calls[at].read())
        if index.writes_to_handed_on:
            raise DataDependenceError(CHANGING)

        known = {x: devices.on_host(x.weight) for x in needed if x.weight is not None}
        self.frozen.update(dict.fromkeys(known, line))
        known.update({x: kept[x] for x in needed if x in kept})

        def concrete(leaf: Any) -> Any:
            if isinstance(leaf, Value):
                return known[leaf]
            return (settle or fix)(leaf) if isinstance(leaf, SYMBOLIC) else leaf

        for call in (self.calls[at] for at in sorted(steps)):
            given = {name: map_leaves(concrete, each) for name, each in call.arguments.items()}
            tensors = [x for x in leaves(invoke(call.operator, given)) if torch.is_tensor(x)]
            known.update(zip(call.results, tensors, strict=True))
        if keeps:
            index.keep(known)
        return known[wanted]
