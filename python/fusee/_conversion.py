"""Gives an array from a file, a table or a request the dtype that a model takes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusee._core import InputError

Array = NDArray[Any]


def numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype("float32" if name == "bfloat16" else name)


def converted(array: Array, wanted: str, name: str) -> Array:
    """A dense, writable copy. Floats may round; no other value may change."""
    dtype = numpy_dtype(wanted)
    if array.dtype == dtype:
        return np.array(array, order="C")
    came = f"{name} is {array.dtype.name} and the model takes {wanted}"
    if array.dtype.kind not in ("biufc" if dtype.kind == "c" else "biuf"):
        raise InputError(f"{came}.")
    with np.errstate(all="ignore"):
        result = array.astype(dtype, order="C")
        if dtype.kind in "fc":
            lost = np.isfinite(array) & ~np.isfinite(result)
        else:
            # The way back alone would miss a number that wraps around both times.
            lost = (result.astype(array.dtype) != array) | ((result < 0) != (array < 0))
    if lost.any():
        raise InputError(f"{came}, which cannot hold its value {array[lost][0]}.")
    return result
