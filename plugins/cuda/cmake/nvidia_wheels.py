"""Chooses NVIDIA's wheels for the environment and the driver that the plug-in is built for.

cuDNN's wheels for CUDA 12 and 13 hold the same files, so one would overwrite the other, and break
a PyTorch that needs it. The ranges are wide, so that the versions that PyTorch pins will do.
"""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

_NVRTC_AND_CUBLAS = {
    "12": ["nvidia-cuda-nvrtc-cu12>=12.6", "nvidia-cublas-cu12>=12.6"],
    "13": ["nvidia-cuda-nvrtc>=13,<14", "nvidia-cublas>=13,<14"],
}


def _is_installed(package: str) -> bool:
    """pip hides the user's packages through variables that -E ignores, and uv by another Python."""
    pythons = [Path(sys.executable)]
    if "VIRTUAL_ENV" in os.environ:
        pythons.append(Path(os.environ["VIRTUAL_ENV"], "bin/python"))
    probe = ["-E", "-c", f"import importlib.metadata as m; m.version({package!r})"]
    runs = (subprocess.run([it, *probe], capture_output=True) for it in pythons if it.exists())
    return any(run.returncode == 0 for run in runs)


def _driver_release() -> int:
    """The latest major release of CUDA that the driver supports, or 0 if there is no driver."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return 0
    return version.value // 1000


def dynamic_metadata(settings: object, project: object) -> dict[str, list[str]]:
    installed = [it for it in _NVRTC_AND_CUBLAS if _is_installed(f"nvidia-cudnn-cu{it}")]
    suited = "12" if "12" in installed or _driver_release() == 12 else "13"
    named = os.environ.get("FUSEE_CUDA_MAJOR")
    major = named or suited
    if major not in _NVRTC_AND_CUBLAS:
        raise ValueError(f"FUSEE_CUDA_MAJOR must be 12 or 13, not {major!r}.")
    cudnn = named or next(iter(installed), major)
    return {"dependencies": [*_NVRTC_AND_CUBLAS[major], f"nvidia-cudnn-cu{cudnn}>=9,<10"]}
