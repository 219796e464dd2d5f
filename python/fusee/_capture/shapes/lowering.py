"""Asks the compiler's table about one call: whether it takes it, and how its sizes vary."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from fusee import _core
from fusee._capture import trace
from fusee._capture.nested import map_leaves
from fusee._capture.schemas import Arguments, schema_of
from fusee._capture.shapes.layout import Value
from fusee._capture.shapes.numbers import SYMBOLIC, computable
from fusee._capture.shapes.sizes import Sizes
from fusee._core import Size


class Lowering(NamedTuple):
    refusal: str | None
    # For each, a dtype's name, a shape, and the views that lead to it from the first argument. A
    # size that the call reads from data is a key and its bounds.
    results: Sequence[tuple[str, list[Any], list[Any] | None]] = ()
    conditions: Sequence[Size] = ()
    is_view: bool = False
    may_be_view: bool = False
    work: float = 0


class _Question:
    """A trace of one call, whose every tensor is an input."""

    def __init__(self, sizes: Sizes) -> None:
        self.trace = trace.Trace()
        self.symbols: set[int] = set()
        self.dimensions: list[Size] = []
        self._sizes = sizes

    def argument(self, leaf: Any) -> Any:
        if isinstance(leaf, Value):
            return self._input(leaf.layout.dtype, leaf.layout.shape, is_number=False)
        if not isinstance(leaf, SYMBOLIC):
            return trace.plain_argument(leaf)
        if not isinstance(leaf.node.expr, Size):
            dtype = torch.bool if isinstance(leaf, torch.SymBool) else torch.float64
            return self._input(dtype, (), is_number=True)
        if isinstance(leaf, torch.SymBool):
            return trace.Tagged("condition", self._text(leaf.node.expr))
        return trace.Tagged("size", self._text(self._first_equal(leaf.node.expr)))

    def _input(self, dtype: torch.dtype, shape: tuple[Any, ...], is_number: bool) -> trace.Tagged:
        texts = [
            str(each) if isinstance(each, int) else self._text(self._first_equal(each.node.expr))
            for each in map(computable, shape)
        ]
        number, kind = len(self.trace.inputs), trace.Type(trace.dtype_name(dtype), texts)
        self.trace.inputs.append(trace.Input(number, "", kind, is_number))
        return trace.Tagged("id", number)

    def _first_equal(self, size: Size) -> Size:
        """Lowering knows nothing of the guards, so sizes that those equate go by one expression."""
        for each in self.dimensions:
            if each == size or self._sizes.decided(each.equal(size)):
                return each
        self.dimensions.append(size)
        return size

    def _text(self, size: Size) -> str:
        self.symbols.update(size.symbols)
        return str(size)


def lower(
    sizes: Sizes, operator: Any, arguments: Arguments, result_count: int
) -> tuple[Lowering, list[Size]]:
    """Also gives the symbolic sizes among the arguments."""
    question, schema = _Question(sizes), schema_of(operator)
    given = {name: map_leaves(question.argument, each) for name, each in arguments.items()}
    results = [trace.Result()] * result_count
    question.trace.calls.append(trace.Call(schema.name, schema.overload, given, results))
    symbols = sorted(question.symbols)
    for each in symbols:
        question.trace.symbols.append(
            trace.Symbol(f"s{each}", *sizes.known.range_of(sizes.symbol(each)))
        )
    return Lowering(*_core.infer(question.trace, symbols, sizes.known)), question.dimensions
