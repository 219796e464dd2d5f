"""The options that `compile` and `load` share, as the core takes them."""

from fusee import _core

_MOST_THREADS = 256


def device_name(device: object) -> str:
    name = "cpu" if device is None else str(device)
    _core.check_device(name)
    return name


def precision_name(precision: object) -> str:
    """A dtype of PyTorch's stands for its name."""
    name = str(precision).removeprefix("torch.")
    _core.check_precision(name)
    return name


def thread_count(threads: int | None) -> int:
    """Zero stands for the default."""
    if threads is not None and (type(threads) is not int or not 1 <= threads <= _MOST_THREADS):
        raise _core.InputError(f"threads must be from 1 to {_MOST_THREADS}, not {threads!r}.")
    return threads or 0
