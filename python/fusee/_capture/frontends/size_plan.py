"""Which sizes of the inputs may vary, from the `dynamic` argument of `compile`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import Parameter
from typing import Any

import numpy as np
import torch

from fusee import _core
from fusee._capture.frontends.example import Example
from fusee._core import Size


@dataclass
class SizePlan:
    # For each input, an expression for each size.
    shapes: list[list[str]] = field(default_factory=list)
    # Each symbol's value in the example. Symbol 0 is written s0.
    symbols: list[int] = field(default_factory=list)
    # The expression for each input that is a Python int or bool, by its position.
    numbers: dict[int, str] = field(default_factory=dict)
    # Conditions that come from outside the model's code, each with where from.
    conditions: list[tuple[str, str]] = field(default_factory=list)
    # Symbols that it is an error for the model to fix, each with the size that it stands for.
    demanded: dict[int, str] = field(default_factory=dict)

    def new_symbol(self, example: int) -> str:
        self.symbols.append(example)
        return f"s{len(self.symbols) - 1}"

    def shapes_at(self, symbols: Sequence[int]) -> list[tuple[int, ...]]:
        return [tuple(Size.parse(x).evaluate(symbols) for x in shape) for shape in self.shapes]

    @property
    def number_symbols(self) -> set[int]:
        """Those that stand for no size, and may be negative."""
        of_sizes = {x for shape in self.shapes for size in shape for x in Size.parse(size).symbols}
        return {x for text in self.numbers.values() for x in Size.parse(text).symbols} - of_sizes

    def add_range(self, symbol: str, least: Any, most: Any, source: str) -> None:
        if least is not None and least > 0:
            self.conditions.append((f"{symbol} >= {least}", source))
        if most is not None and most < 2**62:
            self.conditions.append((f"{symbol} <= {most}", source))


def plan_sizes(function: Any, example: Example, dynamic: Any) -> SizePlan:
    plan = SizePlan()
    if dynamic is None or isinstance(dynamic, bool):
        describe = plan.new_symbol if dynamic else str
        plan.shapes = [list(map(describe, layout.shape)) for layout in example.layouts]
        return plan
    if hasattr(dynamic, "dynamic_shapes"):  # A ShapesCollection or AdditionalInputs.
        dynamic = dynamic.dynamic_shapes(function, example.args, example.kwargs)
    named: dict[str, str] = {}
    specs = _leaf_specs(_arguments_like(example, dynamic), dynamic, "dynamic")
    for label, layout, spec in zip(example.labels, example.layouts, specs, strict=True):
        axes = _axis_specs(spec, len(layout.shape), label)
        places = (f"axis {axis} of {label}" for axis in range(len(axes)))
        plan.shapes.append(
            [_size(plan, named, *each) for each in zip(axes, layout.shape, places, strict=True)]
        )
    return plan


def _arguments_like(example: Example, dynamic: Any) -> Any:
    """The example's arguments, nested as this `dynamic_shapes` value nests them."""
    arguments: dict[str, Any] = {}
    for name, value in example.bound.arguments.items():
        kind = example.bound.signature.parameters[name].kind
        is_spread = kind is Parameter.VAR_KEYWORD and isinstance(dynamic, Mapping)
        arguments.update(value if is_spread and name not in dynamic else {name: value})
    if isinstance(dynamic, Mapping):
        return arguments
    if isinstance(dynamic, (tuple, list)):
        flat = [*example.bound.args, *example.bound.kwargs.values()]
        is_grouped = len(dynamic) == len(arguments) and (
            len(dynamic) != len(flat) or not isinstance(dynamic[-1], Mapping | None)
        )
        return list(arguments.values()) if is_grouped else flat
    raise _core.InputError(f"dynamic must be True, False or a dynamic_shapes value: {dynamic!r}.")


def _leaf_specs(value: Any, spec: Any, path: str) -> Iterator[Any]:
    if isinstance(value, (torch.Tensor, np.ndarray)):
        yield spec
        return
    count = len(_core.Tree.of(value, path)[1])
    value, spec = (
        {k: x[k] for k in x} if isinstance(x, _core.TreeBase) else x for x in (value, spec)
    )
    if spec is None or type(value) in (int, float):  # A number varies wherever it can.
        yield from [None] * count
    elif isinstance(value, Mapping) and isinstance(spec, Mapping):
        if unknown := [key for key in spec if key not in value]:
            raise _core.InputError(f"{path} names {unknown[0]!r}, but there is only {list(value)}.")
        for key, item in value.items():
            yield from _leaf_specs(item, spec.get(key), f"{path}[{key!r}]")
    elif isinstance(spec, (tuple, list)):
        items = (
            value if isinstance(value, (tuple, list, Mapping)) else getattr(value, "__dict__", ())
        )
        items = list(items.values() if isinstance(items, Mapping) else items)
        if len(items) != len(spec):
            raise _core.InputError(f"{path} has {len(spec)} entries for {len(items)} items.")
        for at, (item, each) in enumerate(zip(items, spec, strict=True)):
            yield from _leaf_specs(item, each, f"{path}[{at}]")
    elif count == 0:
        raise _core.UnsupportedError(f"{path} is for {value!r}; only a tensor's sizes can vary.")
    else:
        raise _core.InputError(f"{path} is not nested as the example is.")


def _axis_specs(spec: Any, rank: int, label: str) -> list[Any]:
    if spec is None:
        return [None] * rank
    if isinstance(spec, (tuple, list)) and len(spec) == rank:
        return list(spec)
    if isinstance(spec, Mapping) and all(axis in range(-rank, rank) for axis in spec):
        return [spec.get(axis, spec.get(axis - rank)) for axis in range(rank)]
    raise _core.InputError(
        f"dynamic gives {spec!r} for {label}, which has {rank} axes. "
        "Give a dict from axes to sizes, such as {0: torch.export.Dim('batch')}."
    )


def _size(plan: SizePlan, named: dict[str, str], dim: Any, example: int, place: str) -> str:
    kind = getattr(getattr(dim, "type", None), "name", None)  # Of Dim.AUTO and its like.
    if dim is None or kind == "STATIC" or (isinstance(dim, int) and dim == example):
        return str(example)
    if kind is not None:
        symbol = plan.new_symbol(example)
        plan.add_range(symbol, dim.min, dim.max, f"dynamic, for {place}")
        if kind == "DYNAMIC":
            plan.demanded[len(plan.symbols) - 1] = place
        return symbol
    if not isinstance(dim, torch.export.Dim):
        raise _core.InputError(
            f"dynamic gives {dim!r} for {place}, which is {example}. "
            "For a size that varies, give a torch.export.Dim."
        )
    root, function = getattr(dim, "root", dim), getattr(dim, "fn", lambda size: size)
    offset = int(function(0))
    factor = int(function(1)) - offset
    value, remainder = divmod(example - offset, factor)
    if root.__name__ not in named:
        symbol = named[root.__name__] = plan.new_symbol(value)
        plan.add_range(symbol, root.min, root.max, f"dynamic, for {root.__name__}")
        plan.demanded[len(plan.symbols) - 1] = place
    symbol = named[root.__name__]
    if remainder or value < 0 or Size.parse(symbol).evaluate(plan.symbols) != value:
        raise _core.InputError(f"{place} is {example}, which does not fit {dim.__name__}.")
    return symbol if dim is root else f"{factor} * {symbol} + {offset}"
