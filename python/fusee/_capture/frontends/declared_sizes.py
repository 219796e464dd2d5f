"""Turns the fake inputs of an exported graph into an example and the sizes that may vary."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from fusee._capture.frontends.example import Example, NumberArgument, device_of
from fusee._capture.frontends.expressions import Expr, to_text
from fusee._capture.frontends.size_plan import SizePlan

_SOURCE = "the exported program's range"
# The least size at which no axis broadcasts.
_PLAIN_SIZE = 2


class DeclaredSizes:
    """The graph may be cut from the middle of another. Its inputs then have sizes such as `a * b`,
    from which a call cannot work out `a` and `b`, so each of those becomes a symbol of its own.
    """

    def __init__(self, fakes: Sequence[Any], ranges: Mapping[Expr, Any]) -> None:
        self._plan = SizePlan()
        self._names: dict[Expr, str] = {}
        self._shapes: dict[int, list[str]] = {}
        self._numbers: dict[int, str] = {}
        self._devices: dict[int, torch.device] = {}
        for size in (each for fake in fakes for each in _telling_sizes(fake)):
            (symbol,) = size.node.expr.free_symbols
            if symbol not in self._names:
                self._names[symbol] = self._plan.new_symbol(_sample(symbol, size.node.shape_env))
        self.leaves = list(map(self._stand_in, fakes))
        for expr, bounds in ranges.items():
            if text := to_text(expr, self._names):
                self._plan.add_range(text, bounds.lower, bounds.upper, _SOURCE)

    def plan_for(self, example: Example) -> SizePlan:
        """The plan for an example that holds `leaves`, in whatever order. It gets their devices."""
        keys = list(map(id, example.leaves))
        example.devices = list(map(self._devices.get, keys, example.devices))
        self._plan.shapes = [self._shapes.get(key, []) for key in keys]
        self._plan.numbers = {
            at: self._numbers[key] for at, key in enumerate(keys) if key in self._numbers
        }
        return self._plan

    def _stand_in(self, fake: Any) -> Any:
        if isinstance(fake, torch.SymFloat):
            return NumberArgument(1.0 if fake.node.hint is None else float(fake.node.hint))
        if isinstance(fake, torch.SymInt):
            number = NumberArgument(_at_example(fake))
            self._numbers[id(number)] = self._text(fake)
            return number
        if isinstance(fake, torch.SymBool):
            flag = NumberArgument(True)
            self._numbers[id(flag)] = self._plan.new_symbol(1)
            return flag
        if not isinstance(fake, torch.Tensor):
            return fake
        sizes, strides = list(map(_at_example, fake.shape)), list(map(_at_example, fake.stride()))
        tensor = torch.empty_strided(sizes, strides, dtype=fake.dtype, device="meta")
        self._shapes[id(tensor)] = list(map(self._text, fake.shape))
        self._devices[id(tensor)] = device_of(fake)
        return tensor

    def _text(self, size: Any) -> str:
        if isinstance(size, int):
            return str(size)
        expr = size.node.expr
        if text := to_text(expr, self._names):
            return text
        self._names[expr] = self._plan.new_symbol(_at_example(size))
        return self._names[expr]


def _telling_sizes(fake: Any) -> list[Any]:
    """The sizes from which a call can work out a symbol: `factor * symbol + offset`."""
    if isinstance(fake, torch.SymInt):
        return [fake] if fake.node.expr.is_Symbol else []
    shape: Any = fake.shape if isinstance(fake, torch.Tensor) else ()
    return [size for size in shape if not isinstance(size, int) and is_linear(size.node.expr)]


def is_linear(expr: Expr) -> bool:
    factor, rest = expr.as_coeff_Add()[1].as_coeff_Mul()
    return bool(rest.is_Symbol and factor.is_Integer and factor > 0)


def _sample(symbol: Expr, env: Any) -> Any:
    """A symbol's value in the example. One that is read from data has none, so any in its range."""
    if not free_unbacked_symbols(symbol):
        # PyTorch has renamed it, and warns of the old name.
        return int((getattr(env, "guarding_hint_or_throw", None) or env.size_hint)(symbol))
    bounds = env.var_to_range[symbol]
    return int(min(max(_PLAIN_SIZE, bounds.lower), bounds.upper))


def _at_example(size: Any) -> int:
    if isinstance(size, int):
        return size
    expr, env = size.node.expr, size.node.shape_env
    return int(expr.subs({symbol: _sample(symbol, env) for symbol in expr.free_symbols}))
