"""Writes a recording as the trace that the compiler reads."""

import itertools
from collections.abc import Callable
from typing import Any

import torch

from fusee._capture import trace
from fusee._capture.nested import map_leaves
from fusee._capture.recording.calls import Block, Call
from fusee._capture.recording.recording import Recording
from fusee._capture.schemas import schema_of
from fusee._capture.shapes.formulas import Formula
from fusee._capture.shapes.layout import Value
from fusee._capture.shapes.numbers import SYMBOLIC, hint
from fusee._capture.shapes.sizes import Expression
from fusee._capture.trace import NO_BOUND, Tagged, Trace
from fusee._core import Size


class Weights:
    """One name for each weight, however many variants and modules use it."""

    def __init__(self, name_of_weight: Callable[[torch.Tensor], str]) -> None:
        self.by_name: dict[str, torch.Tensor] = {}
        self._name_of = name_of_weight
        self._names: dict[object, str] = {}

    def take(self, value: Value) -> str:
        assert value.weight is not None
        if value.weight_key not in self._names:
            name = self._name_of(value.weight) or "constant"
            if name in self.by_name:
                name = f"{name}.{len(self.by_name)}"
            trace.dtype_name(value.weight.dtype)
            self._names[value.weight_key], self.by_name[name] = name, value.weight
        return self._names[value.weight_key]


class _Writer:
    def __init__(self, recording: Recording, weights: Weights) -> None:
        self.trace = Trace()
        self._calls = self.trace.calls
        self._sizes = recording.sizes
        self._weights = weights
        self._ids: dict[Value, int] = {}
        self._read = {value for call in recording.calls for value in call.read()}
        self._read.update(output for output in recording.outputs if isinstance(output, Value))
        self._counter = itertools.count()
        self._texts: dict[int, str] = {}  # By the `id` of a node, which the recording keeps alive.
        self._numbers: dict[Formula, Any] = {}  # Those that the block can read.

    def define(self, value: Value) -> int:
        self._ids[value] = next(self._counter)
        return self._ids[value]

    def type_of(self, value: Value) -> trace.Type:
        dtype = trace.dtype_name(value.layout.dtype)
        return trace.Type(dtype, list(map(self.text, value.layout.shape)))

    def text(self, size: Any) -> str:
        if isinstance(size, int):
            return str(size)
        node = size.node
        if id(node) not in self._texts:
            is_size = isinstance(node.original, Size)
            self._texts[id(node)] = str(node.expr if is_size else node.hint)
        return self._texts[id(node)]

    def argument(self, leaf: Any) -> Any:
        if isinstance(leaf, Value):
            if leaf not in self._ids:
                self.trace.weights.append((self.define(leaf), self._weights.take(leaf)))
            return Tagged("id", self._ids[leaf])
        if not isinstance(leaf, SYMBOLIC):
            return trace.plain_argument(leaf)
        if leaf.node.constant is not None:
            return leaf.node.constant
        if isinstance(leaf.node.expr, Formula):
            return self._formula(leaf.node.expr)
        return Tagged("condition" if isinstance(leaf, torch.SymBool) else "size", self.text(leaf))

    def call(self, call: Call) -> None:
        schema = schema_of(call.operator)
        if schema.name == "control.check":
            self.check(call.arguments["condition"].node.expr, call.module, call.line)
            return
        arguments = {name: map_leaves(self.argument, x) for name, x in call.arguments.items()}
        blocks = tuple(map(self._block, call.blocks))
        results = [
            self._result(x) if self._is_declared(call, x) else trace.Result() for x in call.results
        ]
        self._calls.append(
            trace.Call(
                schema.name, schema.overload, arguments, results, call.module, call.line, blocks
            )
        )

    def check(self, condition: Expression, module: str, line: str) -> None:
        if isinstance(condition, Size):
            held, operator = Tagged("condition", str(condition)), "control.check"
            note = {"message": "its sizes and numbers fit their use"}
        else:
            held, operator = self._formula(condition), "_assert_async"
            note = {"assert_msg": f"The model was captured for {condition}"}
        self._calls.append(trace.Call(operator, "", {"condition": held, **note}, [], module, line))

    def _is_declared(self, call: Call, result: Value) -> bool:
        """Lowering need not give one that nothing reads, unless a size from data is named by it."""
        names_size = call.gives_symbols and None in map(hint, result.layout.shape)
        return result in self._read or len(call.results) == 1 or names_size or bool(call.blocks)

    def _result(self, value: Value) -> trace.Result:
        return trace.Result(self.define(value), self.type_of(value), value.base is not None)

    def _block(self, block: Block) -> trace.Block:
        outer = self._calls, self._numbers
        written = trace.Block(list(map(self._result, block.parameters)), [], [])
        self._calls, self._numbers = written.calls, dict(self._numbers)
        for call in block.calls:
            self.call(call)
        written.outputs.extend(map(self.argument, block.outputs))
        self._calls, self._numbers = outer
        return written

    def _formula(self, wanted: Formula) -> Any:
        # A sum over a long loop is too deep for recursion.
        pending = [wanted]
        while pending:
            formula = pending[-1]
            parts = [] if formula in self._numbers else formula.operands
            missing = [x for x in parts if isinstance(x, Formula) and x not in self._numbers]
            if missing and self._sizes.constant(formula) is None:
                pending += missing
            elif pending.pop() not in self._numbers:
                self._numbers[formula] = self._number(formula)
        return self._numbers[wanted]

    def _number(self, formula: Formula) -> Any:
        if (value := self._sizes.constant(formula)) is not None:
            return value
        if formula.operation == "value":
            return self.argument(formula.operands[0])
        if formula.operation == "float":
            operands = [Tagged("size", str(self._sizes.known.simplified(formula.operands[0])))]
        else:
            operands = [self._numbers[each] for each in formula.operands]
        result, arguments = (
            trace.Result(next(self._counter)),
            dict(zip("ab", operands, strict=False)),
        )
        self._calls.append(trace.Call(f"number.{formula.operation}", "", arguments, [result]))
        return Tagged("id", result.id)


def write_trace(recording: Recording, weights: Weights) -> Trace:
    sizes = recording.sizes
    sizes.forget_data()  # What was checked of data at some point does not hold before it.
    writer = _Writer(recording, weights)
    written = writer.trace
    _write_symbols(recording, writer)
    for value in recording.inputs:
        is_number = value in recording.numbers
        written.inputs.append(
            trace.Input(writer.define(value), value.name, writer.type_of(value), is_number)
        )
    for formula, line in sizes.float_guards:
        writer.check(formula, "", line)
    conditions: dict[str, str] = {}
    for guard in sizes.guards:
        condition = sizes.known.substituted(guard.condition)
        if condition.constant is None and not guard.is_implied:
            conditions.setdefault(str(condition), guard.line)
    written.guards += conditions.items()
    for call in recording.calls:
        writer.call(call)
    written.outputs += map(writer.argument, recording.outputs)
    return written


def _write_symbols(recording: Recording, writer: _Writer) -> None:
    """An integer argument is the source of its symbol, or else has to equal what replaced that."""
    sizes, written = recording.sizes, writer.trace
    integers = {
        at: recording.numbers[value]
        for at, value in enumerate(recording.inputs)
        if value in recording.numbers and not value.layout.dtype.is_floating_point
    }
    texts = {at: str(sizes.known.substituted(size)) for at, size in integers.items()}
    sources = {text: at for at, text in texts.items()}
    for symbol in range(len(sizes.examples)):
        if not sizes.known.is_eliminated(symbol):
            # A guard has any higher bound, and a line for the error.
            least = min(sizes.known.range_of(sizes.symbol(symbol))[0], 1)
            source = sources.get(f"s{symbol}", -1)
            written.symbols.append(trace.Symbol(f"s{symbol}", least, scalar_input=source))
    remaining = {each.name for each in written.symbols}
    for at, text in texts.items():
        if text not in remaining or sources[text] != at:
            written.symbols.append(trace.Symbol(f"n{at}", -NO_BOUND - 1, scalar_input=at))
            lines = (sizes.fixed_at.get(symbol, "") for symbol in integers[at].symbols)
            written.guards.append((f"n{at} == {text}", next(lines, "")))
