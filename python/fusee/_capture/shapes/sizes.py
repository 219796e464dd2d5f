"""The dynamic sizes of one trace, and every condition on them that the trace relied on."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from fusee import _torch_private as private
from fusee._capture import origin
from fusee._capture.refusals import DataDependenceError
from fusee._capture.shapes import formulas
from fusee._capture.shapes.budget import NO_LIMIT, Cost, Meter
from fusee._capture.shapes.formulas import Formula
from fusee._capture.trace import NO_BOUND
from fusee._core import Assumptions, Size

Expression = Size | Formula


class OtherSide(Enum):
    """What lies where a guard does not hold."""

    NOTHING = auto()  # An error, sizes that the user excludes, or a different graph for each size.
    BRANCH = auto()
    BROADCAST = auto()  # Two sizes of 1 met, and either might be the one that repeats.


@dataclass(frozen=True)
class Guard:
    condition: Size
    line: str
    other_side: OtherSide
    in_operator: bool
    function: str  # The model's own that was running.
    # Whether nothing relies on it but the operator that it comes from, which checks it itself.
    is_implied: bool = False


class Sizes(private.ShapeEnvHooks):
    """Symbols are numbered, those with a value in the example first. Symbol 0 is written s0."""

    def __init__(self, is_exact: bool = False, limit: Cost = NO_LIMIT) -> None:
        self.meter = Meter(limit)
        # Whether the example sizes are Fusee's own choice.
        self.is_probe = False
        # Whether to guard on the sizes at which a `reshape` gives a view instead of a copy, and at
        # which PyTorch takes any other shortcut.
        self.is_exact = is_exact
        self.missed_shortcuts = 0  # Those that eager takes in the example.
        self.known = Assumptions()
        self.version = 0  # Changes whenever `known` does.
        self.examples: list[int] = []
        self.symbol_count = 0
        self.guards: list[Guard] = []
        self.float_guards: list[tuple[Formula, str]] = []
        # The line at which each symbol turned into a constant.
        self.fixed_at: dict[int, str] = {}
        # Set while an operator's result is inferred, as against while the model's code runs.
        self.in_operator = False
        # Set by a caller who knows better than the Python stack where the model is.
        self.line: str | None = None
        # Told of each condition that is taken to hold of a number from data.
        self.on_assumption: Callable[[Expression], None] = lambda _: None
        self._required = False
        self._suppressed = False

    def add_symbol(self, example: int | None, least: int = 0, most: int = NO_BOUND) -> Size:
        if example is not None:
            self.examples.append(example)
        self.symbol_count += 1
        self.version += 1
        return self.known.add_symbol(least, most, example)

    def symbol(self, number: int) -> Size:
        return self.known.substituted(Size.parse(f"s{number}"))

    def current_line(self) -> str:
        return origin.current_line() if self.line is None else self.line

    def may_be_caught(self) -> bool:
        """Whether the model may catch an error that is raised now. A script catches none."""
        return self.line is None and origin.may_be_caught()

    def hint(self, expression: Expression) -> Any:
        """The value in the example, or None for one that depends on data."""
        if isinstance(expression, Formula):
            return expression.hint
        return self.known.in_example(expression)

    def constant(self, expression: Expression) -> Any:
        """The value that every call gives an expression, or None."""
        if isinstance(expression, Size):
            return self.known.simplified(expression).constant
        is_fixed = not expression.is_of_floats and expression.symbols <= self.fixed_at.keys()
        return expression.hint if is_fixed else None

    def decided(self, expression: Expression) -> bool | None:
        value = self.constant(expression)
        return None if value is None else bool(value)

    def evaluate_sym_node(self, node: Any, fallback_value: bool, **_: Any) -> bool:
        """PyTorch's way to ask whether it may take a shortcut, which need not cost a guard."""
        if self.is_exact and node.hint is not None:
            return self.guard(node.expr)
        if (value := self.decided(node.expr)) is not None:
            return value
        if node.hint is not None and bool(node.hint) != fallback_value:
            # Some shortcuts, such as that of broadcasting a size of 1, avoid an error.
            if self.may_be_caught():
                return self.guard(node.expr)
            self.missed_shortcuts += 1
        return fallback_value

    def guard(self, condition: Expression, other_side: OtherSide = OtherSide.BRANCH) -> bool:
        """Whether a condition holds in the example. Every call is held to the same answer."""
        if (value := self.decided(condition)) is not None:
            return value
        if (hint := self.hint(condition)) is None:
            raise DataDependenceError.of_number()
        if self._suppressed:
            return bool(hint)
        if isinstance(condition, Size):
            condition = self.known.simplified(condition)
            self._note(condition if hint else condition.negate(), other_side)
        elif condition.is_computable and condition.is_of_floats:
            false = formulas.constant(False)
            held = condition if hint else formulas.applied("equal", condition, false)
            self.float_guards.append((held, self.current_line()))
        else:
            self.fix(condition)
        return bool(hint)

    def require(self, condition: Expression) -> bool:
        """As `guard`, for a condition without which the model fails. Data is taken to meet it."""
        hint = self.hint(condition)
        if hint is None and self.decided(condition) is None:
            if isinstance(condition, Formula) and not condition.is_computable:
                raise DataDependenceError.of_number()
            if not self._suppressed:
                self._assume_of_data(condition)
            return True
        is_checkable = isinstance(condition, Formula) and condition.is_computable and hint
        if is_checkable and self.decided(condition) is None and not self._suppressed:
            self.float_guards.append((condition, self.current_line()))  # type: ignore[arg-type]
            return True
        return self.guard(condition, self._past_an_error() if hint else OtherSide.BRANCH)

    def note_implied(self, condition: Size) -> None:
        """A condition of an operator's that holds in the example, and simplifies no size."""
        if not self._suppressed:
            self._append(condition, self._past_an_error(), is_implied=True)

    def fix(self, expression: Expression) -> Any:
        """The example's value of a number, under guards that keep it true."""
        if (hint := self.hint(expression)) is None:
            if (value := self.constant(expression)) is None:
                raise DataDependenceError.of_number()
            return value
        if isinstance(expression, Size):
            self.guard(expression.equal(hint), OtherSide.NOTHING)
            return hint
        self.fix_symbols(expression.symbols)
        for each in expression.sources():
            self.guard(formulas.applied("equal", each, formulas.constant(each.hint)))
        return hint

    def fix_symbols(self, symbols: Iterable[int]) -> None:
        for symbol in sorted(symbols):
            self.fix(self.symbol(symbol))

    @contextmanager
    def required(self, line: str) -> Iterator[None]:
        """Conditions that are tested in this context have no other side to capture."""
        before, self.line, self._required = self.line, line, True
        try:
            yield
        finally:
            self.line, self._required = before, False

    @contextmanager
    def exactly(self) -> Iterator[None]:
        before, self.is_exact = self.is_exact, True
        try:
            yield
        finally:
            self.is_exact = before

    @contextmanager
    def suppressed(self) -> Iterator[None]:
        """For code whose results are thrown away."""
        before, self._suppressed = self._suppressed, True
        try:
            yield
        finally:
            self._suppressed = before

    @contextmanager
    def assuming_locally(self) -> Iterator[None]:
        """What is checked of data in a branch need not hold after it."""
        count = self.known.count
        try:
            yield
        finally:
            self.forget_data(count)

    def forget_data(self, since: int = 0) -> None:
        self.known.forget_data_since(since)
        self.version += 1

    def checkpoint(self) -> Callable[[], bool]:
        """A function that takes back what is assumed from now on, and tells if there was any."""
        known, count, fixed_at = copy(self.known), self.symbol_count, dict(self.fixed_at)
        guards, float_guards, version = len(self.guards), len(self.float_guards), self.version

        def roll_back() -> bool:
            has_changed = (self.version, len(self.float_guards)) != (version, float_guards)
            self.known, self.symbol_count, self.fixed_at = known, count, fixed_at
            del self.guards[guards:], self.float_guards[float_guards:]
            self.version += 1
            return has_changed

        return roll_back

    def _past_an_error(self) -> OtherSide:
        return OtherSide.BRANCH if self.may_be_caught() else OtherSide.NOTHING

    def _assume_of_data(self, condition: Expression) -> None:
        if isinstance(condition, Size):
            condition = self.known.simplified(condition)
            self.known.assume(condition)
            self.version += 1
        self.on_assumption(condition)

    def _append(self, condition: Size, other_side: OtherSide, is_implied: bool = False) -> str:
        self.meter.add(steps=1)
        line, frame = self.current_line(), origin.model_frame()
        other_side = OtherSide.NOTHING if self._required else other_side
        function = frame.f_code.co_name if frame else ""
        self.guards.append(
            Guard(condition, line, other_side, self.in_operator, function, is_implied)
        )
        return line

    def _note(self, condition: Size, other_side: OtherSide) -> None:
        line, before = self._append(condition, other_side), self.known.eliminated_count
        self.known.assume(condition)
        self.version += 1
        if self.known.eliminated_count != before:
            for symbol in range(len(self.examples)):
                if symbol not in self.fixed_at and self.symbol(symbol).constant is not None:
                    self.fixed_at[symbol] = line
