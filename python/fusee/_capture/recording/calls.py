"""The ATen calls of a recording, and the blocks of its branches and loops."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from fusee._capture.nested import leaves
from fusee._capture.schemas import Arguments, schema_of
from fusee._capture.shapes.layout import Value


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
    # Why the table does not take it, if so. Empty if the table lacks the operator.
    refusal: str | None = None
    blocks: list[Block] = field(default_factory=list)
    # Whether sizes or numbers that are known only at a call come from it.
    gives_symbols: bool = False

    @property
    def name(self) -> str:
        return schema_of(self.operator).name

    def inner(self) -> list["Call"]:
        return [call for block in self.blocks for call in block.calls]

    def read(self) -> list[Value]:
        given = [*self.arguments.values(), *(block.outputs for block in self.blocks)]
        own = [leaf for leaf in leaves(given) if isinstance(leaf, Value)]
        return own + [value for call in self.inner() for value in call.read()]

    def written(self) -> list[Value]:
        if self.blocks:
            return [value for call in self.inner() for value in call.written()]
        names = schema_of(self.operator).written
        found = leaves([self.arguments[name] for name in names]) if names else ()
        return [leaf for leaf in found if isinstance(leaf, Value)]


def live_calls(calls: list[Call], outputs: list[Any], inputs: list[Value] | None) -> list[Call]:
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
                block.calls = live_calls(block.calls, block.outputs, None)
            live.append(call)
            read = call.read()
            needed.update(read)
            memory.update(value.root for value in read)
    return live[::-1]


def every_call(calls: list[Call]) -> Iterator[Call]:
    """The calls, and those in their blocks."""
    for call in calls:
        yield from every_call(call.inner())
        yield call
