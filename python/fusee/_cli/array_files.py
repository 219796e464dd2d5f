"""Arrays in `.npy`, `.npz` and safetensors files. Nothing is ever unpickled."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from fusee._cli import destinations
from fusee._core import FormatError, InputError

Array = NDArray[Any]

_SUFFIXES = (".npy", ".npz", ".safetensors")
_SAFETENSORS_TYPES = {"BOOL": "?", "C64": "<c8"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}"
    for kind, sizes in (("u", (1, 2, 4, 8)), ("i", (1, 2, 4, 8)), ("f", (2, 4, 8)))
    for size in sizes
}


def read(path: Path) -> Array | dict[str, Array]:
    """One array, or several by name. The contents tell the format, not the file's name."""
    try:
        with path.open("rb") as file:
            return _read(file)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except Exception as error:  # NumPy, zipfile, zlib and safetensors each have their own.
        reason = str(error)
        if "allow_pickle" in reason and "max_header_size" not in reason:
            reason = "it holds Python objects, and Fusee never unpickles. Save plain arrays"
        raise FormatError(f"Cannot read {path}: {reason.rstrip('.')}.") from None


def _read(file: BinaryIO) -> Array | dict[str, Array]:
    start = file.read(9)
    file.seek(0)
    if not start:
        raise ValueError("it is empty")
    if start.startswith(b"\x93NUMPY"):
        array: Array = np.load(file, allow_pickle=False)
        if file.read(1):
            raise ValueError("more follows its first array; put several arrays in an .npz")
        return array
    if start.startswith(b"PK") and start[8:] != b"{":
        with np.load(file, allow_pickle=False) as archive:
            if any(name.endswith(".pkl") for name in archive):
                raise ValueError("it is from torch.save, and Fusee never unpickles")
            return {name: archive[name] for name in archive if _is_array(name, archive)}
    if start[8:] == b"{":
        return {name: _decoded(entry) for name, entry in safetensors.deserialize(file.read())}
    raise ValueError("it is not an .npy, .npz or safetensors file")


def _is_array(name: str, archive: Any) -> bool:
    # Archivers add entries of their own, for folders and on macOS for each file.
    return f"{name}.npy" in archive.zip.namelist() and not name.startswith("__MACOSX/")


def _decoded(entry: Mapping[str, Any]) -> Array:
    if entry["dtype"] == "BF16":
        halves = np.frombuffer(entry["data"], "<u2")
        return (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])
    if entry["dtype"] not in _SAFETENSORS_TYPES:
        raise ValueError(f"it holds {entry['dtype']}, a type that Fusee does not have")
    return np.frombuffer(entry["data"], _SAFETENSORS_TYPES[entry["dtype"]]).reshape(entry["shape"])


def check_destination(path: Path, count: int) -> None:
    suffix = path.suffix.lower()
    if suffix not in _SUFFIXES:
        raise InputError(f"The name {path} must end in one of {', '.join(_SUFFIXES)}.")
    if suffix == ".npy" and count != 1:
        raise InputError(f"The model has {count} results and an .npy holds one. Use an .npz.")


def write(path: Path, arrays: Mapping[str, Array]) -> None:
    def fill(file: BinaryIO) -> None:
        match path.suffix.lower():
            case ".npy":
                (array,) = arrays.values()
                np.save(file, array, allow_pickle=False)
            case ".npz":
                # `np.savez` would take a result named "file" for its own parameter.
                with zipfile.ZipFile(file, "w") as archive:
                    for name, array in arrays.items():
                        with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                            np.save(member, array, allow_pickle=False)
            case _:
                if any(array.dtype == np.complex128 for array in arrays.values()):
                    raise InputError("Safetensors has no complex128. Use an .npz.")
                file.write(safetensors.numpy.save(dict(arrays)))

    destinations.replace(path, fill)
