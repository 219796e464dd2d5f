"""Tracing turns each size into a 0-d tensor and computes with that. This turns them back."""

from collections.abc import Callable
from typing import Any

import torch

from fusee import _torch_private as private
from fusee._capture.frontends.script import numbers
from fusee._capture.frontends.script.numbers import FUNCTIONS
from fusee._capture.recording.stand_ins import Traced
from fusee._capture.shapes.layout import Value


def _divide(a: Any, b: Any, rounding: str | None = None) -> Any:
    if rounding == "trunc":
        return FUNCTIONS["Int"](FUNCTIONS["div"](a, b))
    return FUNCTIONS["floordiv"](a, b) if rounding else None


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("to", "detach", "clone", "contiguous"), lambda a, *_: a),
    "add": lambda a, b, alpha: a + b * alpha,
    "sub": lambda a, b, alpha: a - b * alpha,
    "rsub": lambda a, b, alpha: b - a * alpha,
    "div": _divide,
    "floor_divide": FUNCTIONS["floordiv"],
    "minimum": FUNCTIONS["min"],
    "maximum": FUNCTIONS["max"],
    **{name: FUNCTIONS[name] for name in ("mul", "neg", "remainder", "abs", "pow")},
}


class TracedSizes:
    """The integer that each of some 0-d int64 tensors is known to hold."""

    def __init__(self) -> None:
        self._integers: dict[Value, Any] = {}
        self._constants: dict[int, Any] = {}

    def integer_in(self, tensor: Any) -> Any:
        if isinstance(tensor, Traced):
            return self._integers.get(tensor._fusee_value)
        return self._constants.get(id(tensor))

    def note_constant(self, tensor: torch.Tensor) -> None:
        if tensor.ndim == 0 and tensor.dtype == torch.int64:
            with private.without_dispatch_modes():
                self._constants[id(tensor)] = tensor.item()

    def wrap(self, number: Any) -> torch.Tensor:
        tensor = numbers.to_tensor(number).clone()
        self._note(tensor, number)
        return tensor

    def follow(self, name: str, args: list[Any], result: Any, is_write: bool) -> None:
        """Works out on integers what a call has just done on tensors."""
        if is_write:
            self._constants.pop(id(result), None)
        if not self._integers or not isinstance(result, Traced):
            return
        rule = _ARITHMETIC.get(name.removesuffix("_"))
        operands = [self.integer_in(x) if torch.is_tensor(x) else x for x in args]
        if is_write:
            self._integers.pop(result._fusee_value.root, None)
        if rule and result.ndim == 0 and result.dtype == torch.int64:
            pairs = zip(args, operands, strict=True)
            if all(known is not None for given, known in pairs if torch.is_tensor(given)):
                self._note(result, rule(*operands))

    def forget(self) -> None:
        self._integers.clear()

    def _note(self, tensor: Any, number: Any) -> None:
        value = tensor._fusee_value
        # A write to the base would not reach what is noted of a view.
        if value.base is None and isinstance(number, (int, torch.SymInt)):
            self._integers[value] = number
