"""The way in from a file, which needs no PyTorch."""

import os
from collections.abc import Iterable
from typing import Any

from fusee import _core
from fusee._calibration import calls_of
from fusee._options import device_name, precision_name, thread_count, tolerance_value


def load(
    path: str | os.PathLike[str],
    *,
    device: Any = None,
    precision: str | None = None,
    tolerance: float | None = None,
    calibration: Iterable[Any] | None = None,
    threads: int | None = None,
) -> _core.Model:
    """Opens a file that `Model.save` wrote.

    Args:
        path: The `.fusee` file.
        device: `"cpu"` (the default), `"cuda"`, `"cuda:1"`, or `"reference"` for the slow, plain
            kernels.
        precision: `"exact"` (the default) for the model as it was saved, or as for `compile`.
        tolerance: As for `compile`. A file has no example, so it needs `calibration`.
        calibration: As for `compile`. Without it, a lower precision is not measured, and no layer
            is kept out of int8.
        threads: By default, the physical cores that the process may use.

    Returns:
        A model with the saved one's arguments and initial state. It returns torch tensors if any
        come in, and otherwise NumPy arrays. A result that had a class of its own is a dict whose
        entries are also attributes.

    Raises:
        FormatError: The file is empty, truncated, altered, foreign or of a newer version.
        Error: The file cannot be read.
    """
    tolerance, count = tolerance_value(tolerance), thread_count(threads)
    precision = precision_name(precision, tolerance, calibration is not None)
    name = device_name(device, precision)
    if calibration is None and tolerance is None:
        return _core.load(path, name, count, precision)
    calls = None if calibration is None else calls_of(calibration)
    # Measuring needs only the program, and the reference backend packs no weights.
    model = _core.load(path, "reference", count, "exact")
    return _core.tuned(model, name, count, precision, tolerance, calls, False)


def unpickle(file: bytes, device: str, threads: int, precision: str, *rest: Any) -> _core.Model:
    """Pickles name this function, so it keeps its place and its arguments."""
    return _core.unpickle(file, device_name(device, precision), threads, precision, *rest)
