"""Writes a recording as the trace that the compiler reads."""

import itertools
import re
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from fusee import _core
from fusee._capture import devices
from fusee._capture.expressions import Expr, InexpressibleError
from fusee._capture.nested import map_leaves
from fusee._capture.recording import Block, Call, Recording, name_of
from fusee._capture.sizes import float_operation
from fusee._capture.traced import Value


@cache
def _element_type(dtype: torch.dtype) -> _core.ElementType:
    return _core.ElementType(str(dtype).removeprefix("torch."))


def _renamer(names: dict[Expr, str]) -> Callable[[re.Match[str]], str]:
    by_text = {str(symbol): name for symbol, name in names.items()}
    return lambda word: by_text.get(word[0], word[0])


class Weights:
    """One snapshot and one name for each weight, however many variants and modules use it."""

    def __init__(self, name_of_weight: Callable[[torch.Tensor], str]) -> None:
        self._name_of = name_of_weight
        self._taken: dict[object, tuple[str, _core.Snapshot]] = {}
        self._names: set[str] = set()

    def take(self, value: Value) -> tuple[str, _core.Snapshot]:
        assert value.weight is not None
        if value.weight_key not in self._taken:
            name = self._name_of(value.weight) or "constant"
            if name in self._names:
                name = f"{name}.{len(self._taken)}"
            self._names.add(name)
            _element_type(value.weight.dtype)
            snapshot = _core.Snapshot(devices.copied_to_host(value.weight), name)
            self._taken[value.weight_key] = name, snapshot
        return self._taken[value.weight_key]


class _Writer:
    def __init__(self, recording: Recording, weights: Weights) -> None:
        self.trace = _core.Trace()
        self._calls: _core.Trace | _core.Block = self.trace
        self._sizes = recording.sizes
        self._weights = weights
        self._ids: dict[Value, int] = {}
        self._read = {value for call in recording.calls for value in call.read()}
        self._read.update(output for output in recording.outputs if isinstance(output, Value))
        self._named: set[str] = set()
        self._counter = itertools.count()
        self._texts: dict[Expr, str] = {}

    def define(self, value: Value) -> int:
        self._ids[value] = next(self._counter)
        return self._ids[value]

    def type_of(self, value: Value) -> _core.Type:
        shape = list(map(self._text, value.layout.shape))
        self._named.update(shape)
        return _core.Type(_element_type(value.layout.dtype), shape)

    def argument(self, leaf: Any) -> Any:
        if isinstance(leaf, Value):
            if leaf not in self._ids:
                self.trace.add_weight(self.define(leaf), *self._weights.take(leaf))
            return _core.Id(self._ids[leaf])
        if isinstance(leaf, torch.SymInt):
            expr = leaf.node.expr
            return int(expr) if expr.is_Integer else _core.Expression(self._text(leaf), False)
        if isinstance(leaf, torch.SymBool):
            return self._condition(leaf.node.expr)
        if isinstance(leaf, torch.SymFloat):
            return self._float(leaf.node.expr)
        if isinstance(leaf, torch.dtype):
            return _element_type(leaf)
        if isinstance(leaf, (torch.device, torch.layout, torch.memory_format)):
            return str(leaf).removeprefix("torch.")
        return leaf

    def call(self, call: Call) -> None:
        operator, overload = name_of(call.operator)
        if operator == "control.check":
            condition = self._sizes.env.replace(call.arguments["condition"])
            # PyTorch also makes up symbols for offsets into memory, which mean nothing here.
            unknowns = filter(self._sizes.env.depends_on_data, condition.free_symbols)
            if all(x in self._sizes.floats or x.name in self._named for x in unknowns):
                self.check(condition, call.module, call.line)
            return
        if operator == "control.name":
            self._named.add(call.arguments["name"])
        arguments = {name: map_leaves(self.argument, x) for name, x in call.arguments.items()}
        blocks = list(map(self._block, call.blocks))
        results = [
            self._result(value)
            if value in self._read or len(call.results) == 1 or call.gives_symbols
            else _core.Result(-1, None, False)
            for value in call.results
        ]
        self._calls.add_call(operator, overload, arguments, results, call.module, call.line)
        if blocks:
            self._calls.attach_blocks(blocks)

    def check(self, condition: Expr, module: str, line: str) -> None:
        if self._sizes.is_expressible(condition):
            operator, note = "control.check", {"message": "its sizes and numbers fit their use"}
        else:
            names = {symbol: x.name or "a float" for symbol, x in self._sizes.floats.items()}
            text = re.sub(r"\w+", _renamer(names), str(condition))
            operator, note = "_assert_async", {"assert_msg": f"The model was captured for {text}"}
        arguments = {"condition": self._condition(condition), **note}
        self._calls.add_call(operator, "", arguments, [], module, line)

    def _result(self, value: Value) -> _core.Result:
        return _core.Result(self.define(value), self.type_of(value), value.base is not None)

    def _block(self, block: Block) -> _core.Block:
        outer = self._calls
        written = self._calls = _core.Block(list(map(self._result, block.parameters)))
        for call in block.calls:
            self.call(call)
        for output in block.outputs:
            written.add_output(self.argument(output))
        self._calls = outer
        return written

    def _condition(self, expr: Expr) -> Any:
        if self._sizes.is_expressible(expr):
            return _core.Expression(self._sizes.expression(expr), True)
        return self._float(expr)

    def _text(self, size: Any) -> str:
        if isinstance(size, int):
            return str(size)
        expr = size.node.expr
        if expr not in self._texts:
            self._texts[expr] = self._sizes.expression(expr)
        return self._texts[expr]

    def _float(self, expr: Expr) -> Any:
        if expr.is_Number:
            return float(expr)
        if expr in self._sizes.floats:
            return self.argument(self._sizes.floats[expr])
        operation = float_operation(expr)
        if operation is None:
            size = expr.args[0] if type(expr).__name__ == "ToFloat" else expr
            return self._number("float", a=_core.Expression(self._sizes.expression(size), False))
        result, *rest = map(self._float, expr.args)
        for other in rest:
            result = self._number(operation, a=result, b=other)
        return result if rest else self._number(operation, a=result)

    def _number(self, operation: str, **arguments: Any) -> _core.Id:
        number = next(self._counter)
        results = [_core.Result(number, None, False)]
        self._calls.add_call(f"number.{operation}", "", arguments, results, "", "")
        return _core.Id(number)


def write_trace(recording: Recording, weights: Weights) -> _core.Trace:
    try:
        return _write(recording, weights)
    except InexpressibleError as error:
        raise _core.UnsupportedError(f"Fusee cannot compute the number {error}.") from None


def _write(recording: Recording, weights: Weights) -> _core.Trace:
    writer = _Writer(recording, weights)
    trace = writer.trace
    sizes, numbers = recording.sizes, recording.numbers
    integers = {
        at: sizes.text(numbers[value])
        for at, value in enumerate(recording.inputs)
        if value in numbers and not value.layout.dtype.is_floating_point
    }
    sources = {text: at for at, text in integers.items()}
    remaining = sizes.remaining()
    for name, least in remaining.items():
        trace.add_symbol(name, least, sources.get(name, -1))
    for at, text in integers.items():
        if text not in remaining or sources[text] != at:
            trace.add_symbol(f"n{at}", -(2**63), at)
            trace.add_guard(
                f"n{at} == {text}",
                sizes.fixed_at.get(sizes.name_of(numbers[recording.inputs[at]]), ""),
            )
    for value in recording.inputs:
        trace.add_input(writer.define(value), value.name, writer.type_of(value), value in numbers)
    for expr, line in sizes.float_guards:
        writer.check(expr, "", line)
    for condition, line in recording.sizes.conditions().items():
        trace.add_guard(condition, line)
    for call in recording.calls:
        writer.call(call)
    for output in recording.outputs:
        trace.add_output(writer.argument(output))
    return trace
