"""Python's arithmetic on numbers, whether they are known now, from sizes, or only at a call.

A number is plain, symbolic or a `Number`. Arithmetic stays in the first of these that can hold the
result, so that nothing is fixed at its value in the example.
"""

import math
import operator
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import torch

from fusee import _torch_private as private
from fusee._capture.recording.environment import active_recorder
from fusee._capture.recording.stand_ins import Traced
from fusee._capture.refusals import DataDependenceError
from fusee._capture.schemas import Builtin
from fusee._capture.shapes import numbers as shapes_numbers
from fusee._capture.shapes.layout import Layout, Value
from fusee._capture.shapes.numbers import (
    SYMBOLIC,
    hint,
    is_computable,
    require,
    settled,
)

_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}
_KINDS = {torch.SymBool: bool, torch.SymInt: int, torch.SymFloat: float}


class Number:
    """A bool, int or float that a 0-d tensor holds. Nothing writes to that tensor."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor


recorder = active_recorder


def follow_eager() -> None:
    """Notes a step that TorchScript takes otherwise, so that its result is none to compare with."""
    recorder().attempt.departs_from_script = True


def is_number(value: Any) -> bool:
    return isinstance(value, (int, float, complex, Number, *SYMBOLIC))


def is_plain(number: Any) -> bool:
    return not isinstance(number, (Number, *SYMBOLIC))


def is_decidable(number: Any) -> bool:
    """Whether the example gives the number a value, on which a guard can choose among variants."""
    return not isinstance(number, Number) and hint(number) is not None


def _kind_of_dtype(dtype: torch.dtype) -> type:
    return bool if dtype == torch.bool else float if dtype.is_floating_point else int


def kind_of(number: Any) -> type:
    if isinstance(number, Number):
        return _kind_of_dtype(number.tensor.dtype)
    return _KINDS.get(type(number)) or next(
        kind for kind in (bool, int, float, complex) if isinstance(number, kind)
    )


def sample(value: Any) -> Any:
    """A plain number of a run-time number's type. Anything else as it is."""
    return value if is_plain(value) else kind_of(value)()


def dtype_of(number: Any) -> torch.dtype:
    return _DTYPES[kind_of(number)]


def to_tensor(number: Any, kind: type | None = None) -> torch.Tensor:
    dtype = _DTYPES[kind or kind_of(number)]
    if isinstance(number, Number):
        return number.tensor.to(dtype)
    if isinstance(number, torch.SymBool) and is_decidable(number):
        # As an operator's argument it would be decided by a guard.
        value = Value(Layout(torch.float64, (), ()))
        recorder().add(Builtin("number.float"), {"a": number}, [value])
        return Traced(value, recorder()).to(dtype, copy=True)
    return torch.scalar_tensor(number, dtype=dtype)


def from_tensor(tensor: torch.Tensor, kind: type | None = None) -> Any:
    """The one element of a tensor."""
    require(tensor.numel() == 1, "a tensor of several elements is not one number")
    dtype = _DTYPES[kind or _kind_of_dtype(tensor.dtype)]
    return Number(tensor.reshape(()).to(dtype, copy=True))


def to_argument(number: Any) -> Any:
    """A number as an operator takes it."""
    if not isinstance(number, Number):
        return number
    # Unlike `item`, this never fixes the sizes or the state that the number comes from.
    return recorder().number_of(recorder().value_of(number.tensor))


def is_varying_size(number: Any) -> bool:
    """Whether `to_constant` would fix a dynamic size or an argument, and need not.

    PyTorch assumes that a size which only a call knows is neither 0 nor 1, so the example's has
    to be neither.
    """
    if not isinstance(number, Number):
        return False
    sources = []

    def peek(size: Any) -> Any:
        sources.extend([size] * (settled(size) is size))
        return hint(size)

    recording, value = recorder().recording, recorder().value_of(number.tensor)
    with suppress(DataDependenceError), private.without_dispatch_modes():
        example = recording.evaluate(value, recording.sizes.current_line(), peek).item()
        return bool(sources) and example > 1
    return False


def to_constant(number: Any) -> Any:
    """A number for a parameter that cannot vary. What it comes from is fixed, if that can be."""
    return number.tensor.item() if isinstance(number, Number) else number


def as_symbolic(value: Any) -> Any:
    """A plain number as a symbolic one: a result that other variants may give otherwise."""
    if type(value) not in _DTYPES or not math.isfinite(value):
        return value
    return shapes_numbers.as_symbolic(recorder().sizes, value)


def one_of(number: Any, candidates: Iterable[int]) -> Any:
    """An integer's plain value, under guards whose other sides lead to the other candidates."""
    if not is_plain(number) and is_decidable(number):
        for candidate in candidates:
            if number == candidate:
                return candidate
    return number


def _is_of_integers(number: Any) -> bool:
    """Arithmetic on a float that is an argument or an element stays in tensors."""
    if isinstance(number, SYMBOLIC):
        return not getattr(number.node.expr, "is_of_floats", False)
    return not isinstance(number, Number)


def _is_usable(number: Any, operands: tuple[Any, ...]) -> bool:
    if isinstance(number, torch.SymBool):
        return all(kind_of(each) is not float for each in operands)
    return is_computable(number)


def _function(
    plain: Callable[..., Any],
    on_tensors: Callable[..., Any] | None = None,
    on_symbols: Callable[..., Any] | None = None,
    least: type = int,
) -> Callable[..., Any]:
    """`least` is the narrowest type that the tensors compute in."""

    def apply(*numbers: Any) -> Any:
        if all(map(is_plain, numbers)):
            return plain(*numbers)
        kinds = {least, *map(kind_of, numbers)}
        kind = float if float in kinds else int if int in kinds else bool
        if on_symbols is not None and all(map(_is_of_integers, numbers)):
            operands = numbers if kind is bool else tuple(map(_bool_as_int, numbers))
            result = settled(on_symbols(*operands))
            if _is_usable(result, numbers):
                return result
        return Number((on_tensors or plain)(*(to_tensor(each, kind) for each in numbers)))

    return apply


def _bool_as_int(number: Any) -> Any:
    return int(bool(number)) if kind_of(number) is bool else number


def _everywhere(function: Callable[..., Any], least: type = int) -> Callable[..., Any]:
    return _function(function, function, function, least)


def _rounding(name: str, on_symbols: Callable[..., Any] | None) -> Callable[..., Any]:
    plain = round if name == "round" else getattr(math, name)
    rounded = _function(plain, lambda x: getattr(torch, name)(x).long(), on_symbols, float)
    return lambda x: rounded(x) if kind_of(x) is float else _to_int(x)


def _to_int(number: Any) -> Any:
    return number if kind_of(number) is int else _from_bool(number)


def _extreme(plain: Any, on_symbols: Any, beats: Any) -> Callable[..., Any]:
    # Python keeps the first unless the second beats it, which decides where a NaN goes.
    return _function(plain, lambda a, b: torch.where(beats(b, a), b, a), on_symbols)


def _power(base: Any, exponent: Any) -> Any:
    is_natural = is_plain(exponent) and kind_of(exponent) is int and exponent >= 0
    if kind_of(base) is int and kind_of(exponent) is int and not is_plain(exponent):
        is_natural = is_decidable(exponent) and bool(exponent >= 0)
        return _function(pow, least=int if is_natural else float)(base, exponent)
    if is_natural and kind_of(base) is int:
        return _everywhere(pow)(base, exponent)
    return _function(pow, least=float)(base, exponent)


def _logarithm(x: Any, base: Any = None) -> Any:
    log = _function(math.log, torch.log, least=float)
    return log(x) if base is None else FUNCTIONS["div"](log(x), log(base))


def _range_length(start: Any, end: Any, step: Any) -> Any:
    steps = FUNCTIONS["neg"](FUNCTIONS["floordiv"](FUNCTIONS["sub"](start, end), step))
    return FUNCTIONS["max"](steps, 0)


_from_bool = _function(int, lambda x: x, lambda x: x)
_to_float = _function(float, lambda x: x, torch.sym_float, float)
_TORCH_HAS = "exp expm1 log1p log10 log2 sin cos tan asin acos atan atan2 sinh cosh tanh asinh"
_TORCH_HAS += " acosh atanh erf erfc lgamma fmod copysign isnan isinf isfinite"

# By the names of TorchScript's operators.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _everywhere(getattr(operator, name)) for name in ("add", "sub", "mul", "neg", "abs")},
    **{name: _everywhere(getattr(operator, name)) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    **{x: _function(getattr(math, x), getattr(torch, x), least=float) for x in _TORCH_HAS.split()},
    "div": _everywhere(operator.truediv, float),
    "floordiv": _everywhere(operator.floordiv),
    "remainder": _everywhere(operator.mod),
    "divmod": lambda a, b: (FUNCTIONS["floordiv"](a, b), FUNCTIONS["remainder"](a, b)),
    "pow": _power,
    "sqrt": _function(math.sqrt, torch.sqrt, least=float),
    "fabs": _function(math.fabs, torch.abs, least=float),
    "degrees": _function(math.degrees, lambda x: x * (180 / math.pi), least=float),
    "radians": _function(math.radians, lambda x: x * (math.pi / 180), least=float),
    "log": _logarithm,
    "min": _extreme(min, torch.sym_min, operator.lt),
    "max": _extreme(max, torch.sym_max, operator.gt),
    "floor": _rounding("floor", math.floor),
    "ceil": _rounding("ceil", math.ceil),
    "round": _rounding("round", None),
    "Int": _rounding("trunc", torch.sym_int),
    "Float": lambda x: x if kind_of(x) is float else _to_float(x),
    "Bool": lambda x: x if kind_of(x) is bool else FUNCTIONS["ne"](x, 0),
    "__not__": _function(operator.not_, torch.logical_not, torch.sym_not, bool),
    "__and__": _function(operator.and_, least=bool),
    "__or__": _function(operator.or_, least=bool),
    "__xor__": _function(operator.xor, least=bool),
    "__lshift__": _function(operator.lshift),
    "__rshift__": _function(operator.rshift),
    "__range_length": _range_length,
    "__derive_index": lambda at, start, step: FUNCTIONS["add"](start, FUNCTIONS["mul"](at, step)),
}
