"""Tells whether two runs of a model compute the same, without computing anything.

Values that come about in the same way from the same inputs and weights get the same number.
"""

import re
from collections.abc import Collection, Sequence
from typing import Any

from fusee._capture.nested import leaves
from fusee._capture.recording.calls import Call
from fusee._capture.schemas import draws
from fusee._capture.shapes.formulas import Formula
from fusee._capture.shapes.layout import Value, key_of
from fusee._capture.shapes.numbers import SYMBOLIC

_OVERWRITES = ("copy_", "fill_", "zero_")


class Fingerprint:
    """Of one run. Those that are to be compared share `recipes`."""

    def __init__(self, recipes: dict[Any, int], ignored: Collection[str] = ()) -> None:
        self._recipes = recipes
        self._ignored = {"alias", *ignored}  # Operators that count as giving their argument.
        self._known: dict[Value, Any] = {}
        self._symbols: dict[str, Any] = {}
        self._formulas: dict[Formula, int] = {}
        self._last_write: dict[Value, int] = {}  # By the owner of the memory.
        self._label, self._draws = "", 0
        self.lines: dict[int, str] = {}  # For each call of the last run, by its number.

    def add(self, inputs: Sequence[Value], calls: Sequence[Call], label: str = "") -> None:
        """Follows a call of the model. Earlier ones come first, each with a label of its own."""
        self._label, self._draws, self.lines = label, 0, {}
        self._known.update({value: (label, value.name) for value in inputs})
        # A compiled model keeps the weights that it writes to, so each call may start from any.
        self._last_write = {x: n for x, n in self._last_write.items() if x.weight is None}
        self._follow(calls, depth=0)

    def effects(self, outputs: Sequence[Any]) -> tuple[list[Any], dict[Any, int]]:
        """What the last call returns, and what it leaves in its arguments and the weights."""
        lasting = {
            self._identity(value): number
            for value, number in self._last_write.items()
            if value.weight is not None or (value.is_input and not self._known[value][0])
        }
        return list(map(self._contents, outputs)), lasting

    def _number(self, recipe: Any) -> int:
        return self._recipes.setdefault(recipe, len(self._recipes))

    def _identity(self, value: Value) -> Any:
        return self._known.get(value, value.weight_key)

    def _contents(self, leaf: Any) -> Any:
        if isinstance(leaf, Value):
            return "value", self._identity(leaf), self._last_write.get(leaf.root)
        if isinstance(leaf, (list, tuple)):
            return tuple(map(self._contents, leaf))
        if not isinstance(leaf, SYMBOLIC) or leaf.node.constant is not None:
            return key_of(leaf.node.constant if isinstance(leaf, SYMBOLIC) else leaf)
        return self._expression(leaf.node.expr)

    def _expression(self, expression: Any) -> Any:
        if isinstance(expression, Value):
            return self._contents(expression)
        if not isinstance(expression, Formula):
            return tuple(self._symbols.get(x, x) for x in re.split(r"(s\d+)", str(expression)))
        if expression not in self._formulas:
            parts = tuple(map(self._expression, expression.operands))
            recipe = expression.operation, key_of(expression.hint), parts
            self._formulas[expression] = self._number(recipe)
        return self._formulas[expression]

    def _follow(self, calls: Sequence[Call], depth: int) -> None:
        for call in calls:
            if call.name in self._ignored and call.results:
                self._known[call.results[0]] = self._identity(call.read()[0])
                continue
            inner = []
            for block in call.blocks:
                self._define(block.parameters, ("parameter", depth))
                self._follow(block.calls, depth + 1)
                inner.append(self._contents(block.outputs))
            number = self._number((call.name, self._arguments(call), *inner))
            self.lines.setdefault(number, call.line)
            for value in call.written():
                self._last_write[value.root] = number
            if call.name == "control.name":
                self._symbols[call.arguments["name"]] = number
            self._define(call.results, number)

    def _arguments(self, call: Call) -> tuple[Any, ...]:
        given = {name: self._contents(x) for name, x in call.arguments.items() if name != "name"}
        if call.name in _OVERWRITES and call.arguments["self"].base is None:
            given["self"] = self._identity(call.arguments["self"])
        if draws(call.operator, call.arguments):
            self._draws += 1
            given["draw"] = self._label, self._draws
        return tuple(given.values())

    def _define(self, values: Sequence[Value], source: Any) -> None:
        for at, value in enumerate(values):
            self._known[value] = source, at
            for axis, size in enumerate(leaves(value.layout.shape)):
                if isinstance(size, SYMBOLIC) and size.node.hint is None:
                    self._symbols.setdefault(str(size.node.original), (source, at, axis))
