"""From nested lists and Ray's columns to arrays, and from arrays to what JSON can hold."""

import math
from itertools import chain
from typing import Any

import numpy as np

from fusee._conversion import Array, converted, numpy_dtype
from fusee._core import InputError, refuse_array_subclass

_MOST_AXES = 16
_NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


def array_of(value: object, dtype: str, label: str) -> Array:
    """A new, dense array. Floats may round; no other value may change."""
    # A level at a time: NumPy would take null for NaN, and round integers that stand beside floats.
    level: list[Any] = [value]
    shape: list[int] = []
    while level:
        kinds = set(map(type, level))
        if type(None) in kinds:
            raise InputError(f"{label} holds a null.")
        if not any(issubclass(kind, list | tuple | np.ndarray) for kind in kinds):
            break
        if not kinds <= {list, tuple, np.ndarray}:
            for each in level:
                refuse_array_subclass(each, label)
        if all(isinstance(each, np.ndarray) and each.dtype != object for each in level):
            _same({each.shape for each in level}, "shapes", label)
            arrays = [converted(each, dtype, label) for each in level]
            whole = np.stack(arrays) if len(arrays) > 1 else arrays[0]
            return whole.reshape(*shape, *arrays[0].shape) if shape else whole
        if not all(isinstance(each, list | tuple) or getattr(each, "ndim", 0) for each in level):
            raise InputError(f"{label} is ragged: it has lists beside other values.")
        if len(shape) == _MOST_AXES:
            raise InputError(f"{label} is nested too deeply: past {_MOST_AXES} levels.")
        _same(set(map(len, level)), "lengths", label)
        shape.append(len(level[0]))
        level = list(chain.from_iterable(level))
    return _elements(level, dtype, label).reshape(shape)


def _same(sizes: set[Any], what: str, label: str) -> None:
    if len(sizes) > 1:
        first, second = sorted(sizes)[:2]
        raise InputError(f"{label} is ragged: it has rows of {what} {first} and {second}.")


def _elements(values: list[Any], dtype: str, label: str) -> Array:
    wanted = numpy_dtype(dtype)
    is_exact = wanted.kind in "biu"
    if not set(map(type, values)) <= ({int, bool} if is_exact else {int, bool, float}):
        values = [_number(value, dtype, label) for value in values]
    if is_exact:
        least, most = (0, 1) if wanted.kind == "b" else (np.iinfo(wanted).min, np.iinfo(wanted).max)
        if values and not least <= min(values) <= max(values) <= most:
            raise InputError(f"{label} holds a value that is out of range for {dtype}.")
        return np.array(values, wanted)
    try:
        wide = np.array(values, np.complex128 if wanted.kind == "c" else np.float64)
    except OverflowError:
        raise InputError(f"{label} holds a value that is out of range for {dtype}.") from None
    return converted(wide, dtype, label)


def _number(value: object, dtype: str, label: str) -> int | float | complex:
    kind = numpy_dtype(dtype).kind
    if isinstance(value, np.generic) and value.dtype.kind in "biufc":
        value = value.item()
    if isinstance(value, str) and kind in "fc" and value in _NOT_FINITE:
        return _NOT_FINITE[value]
    if isinstance(value, int) or (isinstance(value, complex) and kind == "c"):
        return value
    if not isinstance(value, float):
        raise InputError(f"{label} holds a {type(value).__name__}, and the model takes {dtype}.")
    if kind in "fc":
        return value
    # A larger float may already be another integer than the one that was written.
    if not value.is_integer() or abs(value) >= 2**53:
        raise InputError(f"{label} holds {value}, which is no exact integer, for {dtype}.")
    return int(value)


def for_json(array: Array) -> Any:
    """JSON has no NaN or infinity, so they are the strings that `float` and `Number` read."""
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], axis=-1)
    if array.dtype.kind != "f" or np.isfinite(array).all():
        return array.tolist()
    objects = array.astype(object)
    for text, value in _NOT_FINITE.items():
        objects[np.isnan(array) if math.isnan(value) else array == value] = text
    return objects.tolist()
