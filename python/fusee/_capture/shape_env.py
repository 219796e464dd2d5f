"""PyTorch's reasoning on sizes, made to report what it assumes of those that come from data."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

from torch.fx.experimental.symbolic_shapes import ShapeEnv

from fusee._capture.expressions import Expr


class ReportingEnv(ShapeEnv):
    def __init__(self, on_assumption: Callable[[Expr], None]) -> None:
        super().__init__(specialize_zero_one=False, duck_shape=False)
        self._on_assumption = on_assumption

    def depends_on_data(self, expr: Expr) -> bool:
        return not expr.free_symbols <= self.backed_var_to_val.keys()

    def guard_or_defer_runtime_assert(self, orig_expr: Expr, msg: str, fx_node: Any = None) -> bool:  # type: ignore[override]
        if self.depends_on_data(orig_expr) and not self._suppress_guards_tls():
            self._on_assumption(orig_expr)
        return bool(super().guard_or_defer_runtime_assert(orig_expr, msg, fx_node))

    def _set_replacement(self, a: Expr, tgt: Expr, msg: str) -> None:
        # A size from data has no value before the call that gives it, so it can stand for no other.
        if not self.depends_on_data(a) and not self.depends_on_data(tgt):
            super()._set_replacement(a, tgt, msg)

    @contextmanager
    def assuming_locally(self) -> Iterator[None]:
        """What is checked in a branch need not hold after it."""
        ranges, axioms, divisible = copy(self.var_to_range), copy(self.axioms), copy(self.divisible)
        asserts = {symbol: list(each) for symbol, each in self.deferred_runtime_asserts.items()}
        try:
            yield
        finally:
            self.var_to_range.update(ranges)
            self.axioms, self.divisible, self.deferred_runtime_asserts = axioms, divisible, asserts
            self._version_counter += 1
            for method in vars(ShapeEnv).values():
                if hasattr(method, "cache_clear"):
                    method.cache_clear()
