"""Writes a recording as the trace that the compiler reads."""

import itertools
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from fusee import _core
from fusee._capture.expressions import Expr
from fusee._capture.nested import map_leaves
from fusee._capture.recording import Call, Recording, name_of
from fusee._capture.sizes import float_operation
from fusee._capture.traced import Value


@cache
def _element_type(dtype: torch.dtype) -> _core.ElementType:
    return _core.ElementType(str(dtype).removeprefix("torch."))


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
            self._taken[value.weight_key] = name, _core.Snapshot(value.weight, name)
        return self._taken[value.weight_key]


class _Writer:
    def __init__(self, recording: Recording, weights: Weights) -> None:
        self.trace = _core.Trace()
        self._sizes = recording.sizes
        self._weights = weights
        self._ids: dict[Value, int] = {}
        self._read = {value for call in recording.calls for value in call.read()}
        self._read.update(output for output in recording.outputs if isinstance(output, Value))
        self._counter = itertools.count()
        self._texts: dict[Expr, str] = {}

    def define(self, value: Value) -> int:
        self._ids[value] = next(self._counter)
        return self._ids[value]

    def type_of(self, value: Value) -> _core.Type:
        return _core.Type(
            _element_type(value.layout.dtype), list(map(self._text, value.layout.shape))
        )

    def argument(self, leaf: Any) -> Any:
        if isinstance(leaf, Value):
            if leaf not in self._ids:
                self.trace.add_weight(self.define(leaf), *self._weights.take(leaf))
            return _core.Id(self._ids[leaf])
        if isinstance(leaf, torch.SymInt):
            expr = leaf.node.expr
            return int(expr) if expr.is_Integer else _core.Expression(self._text(leaf), False)
        if isinstance(leaf, torch.SymFloat):
            return self._float(leaf.node.expr)
        if isinstance(leaf, torch.dtype):
            return _element_type(leaf)
        if isinstance(leaf, (torch.device, torch.layout, torch.memory_format)):
            return str(leaf).removeprefix("torch.")
        return leaf

    def call(self, call: Call) -> None:
        arguments = {name: map_leaves(self.argument, x) for name, x in call.arguments.items()}
        results = [
            _core.Result(self.define(value), self.type_of(value), value.base is not None)
            if value in self._read or len(call.results) == 1
            else _core.Result(-1, None, False)
            for value in call.results
        ]
        self.trace.add_call(*name_of(call.operator), arguments, results, call.module, call.line)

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
        self.trace.add_call(f"number.{operation}", "", arguments, results, "", "")
        return _core.Id(number)


def write_trace(recording: Recording, weights: Weights) -> _core.Trace:
    writer = _Writer(recording, weights)
    trace = writer.trace
    for name, least in recording.sizes.remaining().items():
        trace.add_symbol(name, least)
    for value in recording.inputs:
        trace.add_input(writer.define(value), value.name, writer.type_of(value))
    for condition, line in recording.sizes.conditions().items():
        trace.add_guard(condition, line)
    for call in recording.calls:
        writer.call(call)
    for output in recording.outputs:
        trace.add_output(writer.argument(output))
    return trace
