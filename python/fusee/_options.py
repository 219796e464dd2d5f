"""The options that `compile` and `load` share, as the core takes them."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from fusee import _core
from fusee._calibration import Call, calls_of

MOST_THREADS = 256


def device_name(device: object, precision: str = "exact") -> str:
    """As in PyTorch, "cuda" is the current GPU."""
    name = "cpu" if device is None else str(device)
    if name.startswith("cuda"):
        _show_places_to_core()
    torch = sys.modules.get("torch")
    if name == "cuda" and torch is not None and torch.cuda.is_initialized():
        name = f"cuda:{torch.cuda.current_device()}"
    _core.check_device(name, precision)
    return name


def _show_places_to_core() -> None:
    """Says where the CUDA plug-in and NVIDIA's wheels may be, and imports neither."""
    spec = find_spec("fusee_cuda")
    packages = (spec.submodule_search_locations or []) if spec else []
    _core.set_python_places(
        [Path(package, "lib", "libfusee_cuda.so") for package in packages],
        # A relative entry is the working folder, whose libraries nobody asked to run.
        [each for each in map(Path, sys.path) if each.is_absolute() and each.is_dir()],
    )


def precision_name(
    precision: object, tolerance: float | None = None, has_calibration: bool = False
) -> str:
    """A dtype of PyTorch's stands for its name. None is "exact", or with a tolerance, "auto"."""
    default = "exact" if tolerance is None else "auto"
    name = default if precision is None else str(precision).removeprefix("torch.")
    _core.check_precision(name, tolerance, has_calibration)
    return name


def tolerance_value(tolerance: object) -> float | None:
    if tolerance is None:
        return None
    if not isinstance(tolerance, Real) or isinstance(tolerance, bool):
        raise _core.InputError(f"tolerance must be a number, such as 1e-3, not {tolerance!r}.")
    return float(tolerance)


def thread_count(threads: int | None) -> int:
    """Zero stands for the default."""
    if threads is None:
        return 0
    is_count = isinstance(threads, Integral) and not isinstance(threads, bool)
    if not is_count or not 1 <= threads <= MOST_THREADS:
        raise _core.InputError(f"threads must be from 1 to {MOST_THREADS}, not {threads!r}.")
    return int(threads)


@dataclass(frozen=True)
class Options:
    """Those of `compile`. Any that is wrong is refused at once, and not after the capture."""

    dynamic: Any
    device: Any
    precision: str
    batches: Iterator[Call] | None
    outputs: Any
    threads: int
    tolerance: float | None

    @staticmethod
    def of(
        dynamic: Any = False,
        device: Any = None,
        precision: Any = None,
        calibration: Any = None,
        outputs: Any = None,
        threads: Any = None,
        tolerance: Any = None,
    ) -> "Options":
        tolerance, threads = tolerance_value(tolerance), thread_count(threads)
        precision = precision_name(precision, tolerance, calibration is not None)
        batches = None if calibration is None else calls_of(calibration)
        if device is not None:
            device_name(device, precision)
        if find_spec("torch") is None:
            raise _core.Error("Compiling needs PyTorch: pip install 'fusee[torch]'.")
        return Options(dynamic, device, precision, batches, outputs, threads, tolerance)
