"""What one run of a model did: its ATen calls, and the tensors that they read and wrote."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import torch

from fusee._capture import devices
from fusee._capture.call_index import CHANGING, CallIndex
from fusee._capture.inference import Arguments, invoke
from fusee._capture.nested import leaves, map_leaves
from fusee._capture.sizes import SYMBOLIC, Sizes
from fusee._capture.traced import CPU, DataDependenceError, Value

_VIEWS_OR_COPIES = {"reshape", "reshape_as", "flatten", "ravel", "contiguous"}


def name_of(operator: Any) -> tuple[str, str]:
    """An operator's name and overload, as the lowering table knows them."""
    return operator._schema.name.removeprefix("aten::"), operator._schema.overload_name


class Builtin:
    """What stands for the operator in a call that is Fusee's own, such as `control.if`."""

    def __init__(self, name: str) -> None:
        self._schema = SimpleNamespace(name=name, overload_name="", is_mutable=False)


@dataclass(eq=False, slots=True)
class Block:
    parameters: list[Value] = field(default_factory=list)
    calls: list["Call"] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)  # Values and numbers.


@dataclass(eq=False, slots=True)
class Call:
    operator: Any
    # By the schema's names, with the defaults filled in and a `Value` for each tensor.
    arguments: Arguments
    results: list[Value]
    module: str
    line: str
    supported: bool = True
    blocks: list[Block] = field(default_factory=list)
    # Whether sizes or numbers that are known only at a call come from it.
    gives_symbols: bool = False

    def inner(self) -> list["Call"]:
        return [call for block in self.blocks for call in block.calls]

    def read(self) -> list[Value]:
        given = [*self.arguments.values(), *(block.outputs for block in self.blocks)]
        own = [leaf for leaf in leaves(given) if isinstance(leaf, Value)]
        return own + [value for call in self.inner() for value in call.read()]

    def written(self) -> list[Value]:
        if not self.operator._schema.is_mutable:
            return [value for call in self.inner() for value in call.written()]
        return [
            leaf
            for parameter in self.operator._schema.arguments
            if parameter.alias_info is not None and parameter.alias_info.is_write
            for leaf in leaves(self.arguments[parameter.name])
            if isinstance(leaf, Value)
        ]


def _live(calls: list[Call], outputs: list[Any], inputs: list[Value] | None) -> list[Call]:
    """In a block, which has no `inputs`, any write may be seen from outside."""
    needed = {output for output in outputs if isinstance(output, Value)}
    memory = {value.root for value in needed} | set(inputs or ())
    # After a branch or a loop, a tensor that is in use may lie in memory from before it.
    is_unclear = inputs is None or any(call.blocks for call in calls)
    live = []
    for call in reversed(calls):
        writes = (
            is_unclear or x.root in memory or x.root.weight is not None for x in call.written()
        )
        is_kept = not call.results or call.gives_symbols
        if is_kept or not needed.isdisjoint(call.results) or any(writes):
            for block in call.blocks:
                block.calls = _live(block.calls, block.outputs, None)
            live.append(call)
            needed.update(call.read())
            memory.update(value.root for value in call.read())
    return live[::-1]


def every_call(calls: list[Call]) -> Iterator[Call]:
    """The calls, and those in their blocks."""
    for call in calls:
        yield from every_call(call.inner())
        yield call


@dataclass
class Recording:
    sizes: Sizes
    inputs: list[Value] = field(default_factory=list)
    numbers: dict[Value, Any] = field(default_factory=dict)  # The inputs that are Python numbers.
    calls: list[Call] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)  # Values and symbolic numbers.
    result_devices: list[torch.device] = field(default_factory=list)
    # Weights whose elements the model's Python code has looked at, each with the line that did.
    frozen: dict[Value, str] = field(default_factory=dict)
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

    def has_views(self, value: Value) -> bool:
        return self._index.follow(self.calls).views[value] > 0

    def drop_dead_calls(self) -> None:
        """Keeps the calls that an output, a write that outlives the run, or an assertion needs."""
        self.calls = _live(self.calls, self.outputs, self.inputs)
        self._index = CallIndex()

    def depends_on_strides(self) -> bool:
        """Whether a write would show elsewhere, had some `reshape` given a view and not a copy."""
        calls = list(every_call(self.calls))
        last_read = {x.root: at for at, call in enumerate(calls) for x in call.read()}
        for value in (*self.inputs, *self.outputs):
            if isinstance(value, Value):
                last_read[value.root] = len(calls)

        def end_of(value: Value) -> int:
            return len(calls) if value.weight is not None else last_read.get(value, -1)

        # Of the values that may be one memory, the two that are in use the longest.
        twins: dict[Value, list[Value]] = {}
        for at, call in enumerate(calls):
            for written in call.written():
                others = twins.get(written.root, ())
                if any(x is not written.root and end_of(x) > at for x in others):
                    return True
            for copy in call.results:
                if copy.sometimes_base is not None:
                    twins[copy] = twins.setdefault(copy.sometimes_base, [copy.sometimes_base])
                    twins[copy][:] = sorted([*twins[copy], copy], key=end_of)[-2:]
        return False

    def inputs_whose_strides_matter(self) -> dict[Value, str]:
        """Each with the line of an `as_strided`, or of a `reshape` or the like before a write."""
        calls = list(every_call(self.calls))
        last_write = {x.root: at for at, call in enumerate(calls) for x in call.written()}
        found: dict[Value, str] = {}
        for at, call in enumerate(calls):
            name = name_of(call.operator)[0]
            if name in _VIEWS_OR_COPIES:
                memories = (call.arguments["self"].root, call.results[0].root)
                matters = max(last_write.get(x, 0) for x in memories) > at
            else:
                matters = name == "as_strided"
            if matters and call.arguments["self"].root.is_input:
                found.setdefault(call.arguments["self"].root, call.line or "an unknown line")
        return found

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
            return (settle or self.sizes.fix)(leaf) if isinstance(leaf, SYMBOLIC) else leaf

        for call in (self.calls[at] for at in sorted(steps)):
            given = {name: map_leaves(concrete, each) for name, each in call.arguments.items()}
            tensors = [x for x in leaves(invoke(call.operator, given)) if torch.is_tensor(x)]
            known.update(zip(call.results, tensors, strict=True))
        if keeps:
            index.keep(known)
        return known[wanted]
