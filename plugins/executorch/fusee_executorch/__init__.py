"""The library that runs Fusee's delegates in ExecuTorch. Users import `fusee.executorch`."""

import ctypes
from importlib import import_module, metadata
from pathlib import Path

_LIBRARIES = Path(__file__).parent / "lib"


def _executorch_folder() -> Path:
    return Path(str(metadata.distribution("executorch").locate_file("executorch")))


def register() -> None:
    """Loads the library, which adds the backend to ExecuTorch's registry."""
    # What it links is loaded first, so that it gets the copies that Python uses wherever they are.
    import_module("fusee")
    ctypes.CDLL(str(_executorch_folder() / "lib" / "libexecutorch.so"))
    try:
        library = ctypes.CDLL(str(_LIBRARIES / "libfusee_executorch.so"))
    except OSError as error:
        raise _misfit(str(error)) from error
    library.fusee_executorch_misfit.restype = ctypes.c_char_p
    if reason := library.fusee_executorch_misfit():
        raise _misfit(reason.decode())


def _misfit(reason: str) -> ImportError:
    return ImportError(
        f"The delegate does not fit the installed Fusee and ExecuTorch ({reason}). "
        "In Fusee's repository, run: pip install ./plugins/executorch"
    )


def cmake_prefix_path() -> str:
    """Where CMake finds the packages `executorch` and `fusee_executorch`."""
    return f"{_executorch_folder()};{_LIBRARIES.parent}"
