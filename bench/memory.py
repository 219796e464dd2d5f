"""This process's resident memory."""

import ctypes
import gc
from contextlib import suppress
from pathlib import Path


def _megabytes(field: str) -> float:
    kibibytes = Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]
    return int(kibibytes) * 1024 / 1e6


def peak_memory() -> float:
    """The most that was resident since the last reset, in MB."""
    return _megabytes("VmHWM")


def reset_peak_memory() -> float:
    """Gives what is resident, in MB, without the free memory that could hide an allocation."""
    gc.collect()
    with suppress(AttributeError):  # Only glibc has the function.
        ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return _megabytes("VmRSS")


def keep_freed_memory() -> None:
    """Stops malloc from returning blocks under 32 MiB to the system when they are freed.

    Whether it does so depends on the heap's history, and the page faults that follow can take
    longer than an operator.
    """
    trim_threshold, mmap_threshold = -1, -3  # The options' numbers in <malloc.h>.
    ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
    ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
