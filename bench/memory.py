"""This process's resident memory."""

from pathlib import Path


def peak_memory() -> float:
    """The most that was resident since the last reset, in MB."""
    kibibytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return int(kibibytes) * 1024 / 1e6
