"""The dynamic sizes of one trace, and every condition on them that the trace relied on."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any

import torch

from fusee._capture import origin
from fusee._capture.expressions import Expr, InexpressibleError, to_text
from fusee._capture.traced import Size, Value
from fusee._capture.transformers_support import MASK_LENGTH_CHECKS

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


# PyTorch's ways to turn a size into a plain number, and to assert something of it.
_WITHOUT_ALTERNATIVE = {"guard_int", "guard_float", "expect_true"}
_FLOAT_OPERATIONS = {
    "Add": "add",
    "Mul": "mul",
    "IntTrueDiv": "truediv",
    "FloatTrueDiv": "truediv",
    "FloatPow": "pow",
    "Pow": "pow",
    "OpaqueUnaryFn_sqrt": "sqrt",
    "Min": "min",
    "Max": "max",
    "Abs": "abs",
}
_COMPARISONS = {
    "Equality": "equal",
    "Unequality": "not_equal",
    "StrictLessThan": "less",
    "LessThan": "less_equal",
    "StrictGreaterThan": "greater",
    "GreaterThan": "greater_equal",
    "And": "and",
    "Or": "or",
}
_NUMBER_DTYPES = {
    (bool, torch.SymBool): torch.bool,
    (int, torch.SymInt): torch.int64,
    (float, torch.SymFloat): torch.float64,
}


class OtherSide(Enum):
    """What lies where a guard does not hold."""

    NOTHING = auto()  # An error, sizes that the user excludes, or a different graph for each size.
    BRANCH = auto()
    BROADCAST = auto()  # Two sizes of 1 met, and either might be the one that repeats.


@dataclass(frozen=True)
class Guard:
    expr: Expr
    condition: str
    line: str
    other_side: OtherSide
    in_operator: bool


def hint(size: Any) -> Any:
    """The value that a size has in the example. Asking for it adds no guard."""
    return size.node.hint if isinstance(size, SYMBOLIC) else size


def sample(size: Any) -> Any:
    """As `hint`, but a number from data gets some value that it might have."""
    if not isinstance(size, SYMBOLIC) or size.node.hint is not None:
        return hint(size)
    env, expr = size.node.shape_env, size.node.expr
    ranges = {symbol: env.var_to_range[symbol] for symbol in expr.free_symbols}
    values = {symbol: min(max(2, each.lower), each.upper) for symbol, each in ranges.items()}
    return size.node.pytype(expr.xreplace(env.backed_var_to_val).xreplace(values))


def number_dtype(number: Any) -> torch.dtype | None:
    """The type that holds a Python number, or None for anything else."""
    return next((x for kinds, x in _NUMBER_DTYPES.items() if isinstance(number, kinds)), None)


class _WatchedList(list[Any]):
    def __init__(self, on_append: Callable[[Any], None]) -> None:
        super().__init__()
        self._on_append = on_append

    def append(self, item: Any) -> None:
        super().append(item)
        self._on_append(item)


def float_operation(expr: Expr) -> str | None:
    """Lowering's name for what is at the root of an expression or a condition on floats."""
    kind = type(expr).__name__
    if kind in _COMPARISONS:
        return _COMPARISONS[kind]
    return None if getattr(expr, "is_integer", True) else _FLOAT_OPERATIONS.get(kind)


class Sizes:
    def __init__(self, is_probe: bool = False, exact_views: bool = False) -> None:
        # Whether the example sizes are Fusee's own choice, which may be too large to compute at.
        self.is_probe = is_probe
        # Whether to guard on the sizes at which a `reshape` gives a view instead of a copy.
        self.exact_views = exact_views
        self.symbols: dict[str, torch.SymInt] = {}
        self.guards: list[Guard] = []
        # The line at which each symbol turned into a constant.
        self.fixed_at: dict[str, str] = {}
        # Set while an operator's result is inferred, as against while the model's code runs.
        self.in_operator = False
        # Set by a caller who knows better than the Python stack where the model is.
        self.line: str | None = None
        # The 0-d value that each symbolic float is, and the conditions on those that are arguments.
        self.floats: dict[Expr, Value] = {}
        self.float_guards: list[tuple[Expr, str]] = []
        # Told of each condition that is taken to hold of a number from data.
        self.on_assumption: Callable[[Expr], None] = lambda _: None
        self._names: dict[Expr, str] = {}
        self._float_arguments: dict[Expr, torch.SymFloat] = {}
        self._required = False
        self._computable: dict[Expr, bool] = {}
        self._to_fix: list[tuple[Expr, str]] = []

    @cached_property
    def env(self) -> Any:
        # Importing this takes seconds, which a model of fixed sizes does not have to pay.
        from fusee._capture.shape_env import ReportingEnv

        env = ReportingEnv(self.on_assumption)
        env.guards = _WatchedList(lambda guard: self._note(guard.expr))
        return env

    def add_symbol(self, name: str, example: int, signed: bool = False) -> None:
        from torch._dynamo.source import ConstantSource
        from torch.fx.experimental.symbolic_shapes import DimDynamic
        from torch.utils._sympy.numbers import int_oo

        # PyTorch's own sizes are positive, which would decide `size == 0` without a guard.
        source = ConstantSource(name)
        expr = self.env.create_symbol(example, source, DimDynamic.DYNAMIC, positive=None)
        self.env.constrain_symbol_range(expr, -int_oo if signed else 0, int_oo)
        self._names[expr] = name
        self.symbols[name] = self.env.create_symintnode(expr, hint=example)

    def add_float(self, value: Value, example: float) -> torch.SymFloat:
        from torch._dynamo.source import ConstantSource
        from torch.fx.experimental.symbolic_shapes import DimDynamic

        source = ConstantSource(f"f{len(self.floats)}")
        expr = self.env.create_symbol(example, source, DimDynamic.DYNAMIC, positive=None)
        self.floats[expr] = value
        self._float_arguments[expr] = self.env.create_symfloatnode(expr, hint=example)
        return self._float_arguments[expr]

    def unknown_integer(self, least: int | None = None) -> Any:
        """A new integer that depends on data."""
        from torch.utils._sympy.numbers import int_oo

        number = self.env.create_unbacked_symint()
        self.env.constrain_symbol_range(
            number.node.expr, -int_oo if least is None else least, int_oo
        )
        return number

    def unknown_symbols(self) -> set[Expr]:
        """All the symbols from data that there are so far."""
        return {symbol for symbol in self.env.var_to_range if self.env.depends_on_data(symbol)}

    def unknowns_in(self, size: Size) -> set[Expr]:
        if hint(size) is not None:
            return set()
        return set(filter(self.env.depends_on_data, size.node.expr.free_symbols))

    @contextmanager
    def active(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self.symbols:
                from torch.fx.experimental import _config

                # Otherwise PyTorch forks on `size == 1` wherever it could save a copy.
                oblivious = not self.exact_views
                stack.enter_context(_config.patch(backed_size_oblivious=oblivious))  # type: ignore[attr-defined]
            yield

    @contextmanager
    def required(self, line: str) -> Iterator[None]:
        """Conditions that are tested in this context have no other side to capture."""
        before, self.line, self._required = self.line, line, True
        try:
            yield
        finally:
            self.line, self._required = before, False

    def current_line(self) -> str:
        return origin.current_line() if self.line is None else self.line

    def text(self, size: Size) -> str:
        """A size as an expression in the symbols that remain."""
        return str(size) if isinstance(size, int) else self.expression(size.node.expr)

    def name_of(self, number: torch.SymInt) -> str:
        """The name that a symbol was added under, whatever it has since been found to equal."""
        return self._names.get(number.node._expr, "")

    def expression(self, expr: Expr) -> str:
        symbols = getattr(expr, "free_symbols", ())
        unknown = {x: x.name for x in symbols if x.is_integer and x not in self._names}
        return to_text(expr, {**self._names, **unknown} if unknown else self._names)

    def is_expressible(self, expr: Expr) -> bool:
        """Whether an expression is one of integers."""
        try:
            self.expression(expr)
        except InexpressibleError:
            return False
        return True

    def can_compute(self, expr: Expr) -> bool:
        if float_operation(expr):
            return all(map(self.can_compute, expr.args))
        plain = expr.args[0] if type(expr).__name__ == "ToFloat" else expr
        return expr in self.floats or bool(expr.is_Number) or self.is_expressible(plain)

    def is_computable(self, number: Any) -> bool:
        """Whether a symbolic number can be worked out at each call."""
        expr = number.node.expr
        if expr not in self._computable:
            self._computable[expr] = not isinstance(number, torch.SymBool) and self.can_compute(
                expr
            )
        return self._computable[expr]

    def fix(self, number: Any) -> Any:
        """The example's value of a symbolic number, under guards that keep it true."""
        if isinstance(number, torch.SymBool):
            return bool(number)
        self._to_fix.append((number.node.expr, self.current_line()))
        self.settle()
        return hint(number)

    def settle(self) -> None:
        """Fixes the sizes in guards that integers cannot express, which then hold by themselves."""
        while self._to_fix:
            expr, line = self._to_fix.pop()
            with self.required(line):
                for symbol, name in self._names.items():
                    if symbol in expr.free_symbols:
                        int(self.symbols[name])
                for symbol in self._float_arguments.keys() & expr.free_symbols:
                    float(self._float_arguments[symbol])

    def remaining(self) -> dict[str, int]:
        """The symbols that were not found to be constant or to follow from others, with minima."""
        return {
            name: int(max(min(self.env.var_to_range[symbol].lower, 1), -(2**63)))
            for symbol, name in self._names.items()
            if self.env.replace(symbol) == symbol
        }

    def conditions(self) -> dict[str, str]:
        """The guards in terms of the remaining symbols, each with its line."""
        simplified = ((self.env.replace(guard.expr), guard.line) for guard in self.guards[::-1])
        found = {self.expression(expr): line for expr, line in simplified if expr.free_symbols}
        return dict(reversed(found.items()))

    def _note(self, expr: Expr) -> None:
        line = self.current_line()
        try:
            text = self.expression(expr)
            self.guards.append(Guard(expr, text, line, self._other_side(expr), self.in_operator))
        except InexpressibleError:
            is_test = not expr.free_symbols.isdisjoint(self.floats) and self.can_compute(expr)
            (self.float_guards if is_test else self._to_fix).append((expr, line))
        for symbol, name in self._names.items():
            if not self.env.replace(symbol).free_symbols:
                self.fixed_at.setdefault(name, line)

    def _other_side(self, expr: Expr) -> OtherSide:
        running = origin.running_functions()
        if self._required or running & _WITHOUT_ALTERNATIVE:
            return OtherSide.NOTHING
        if running & MASK_LENGTH_CHECKS and len(expr.free_symbols) > 1:
            return OtherSide.NOTHING
        if not (self.in_operator and expr.is_Equality) or 1 in expr.args or 0 in expr.args:
            return OtherSide.BRANCH
        examples = {symbol: hint(self.symbols[name]) for symbol, name in self._names.items()}
        return OtherSide.BROADCAST if expr.lhs.xreplace(examples) == 1 else OtherSide.NOTHING
