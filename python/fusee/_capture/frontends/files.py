"""Reads the files that PyTorch saves programs in. Their content tells which kind they are."""

import os
import zipfile
from pathlib import Path
from typing import Any

import torch

from fusee import _core

_KINDS = "a TorchScript file (torch.jit.save) or a .pt2 file (torch.export.save)"
_ADVICE = {
    ".fusee": " A model that is compiled already needs only to be loaded.",
    ".onnx": " Fusee reads no ONNX: start from the PyTorch model.",
    ".xml": " Fusee reads no OpenVINO IR: start from the PyTorch model.",
    ".py": " Call fusee.compile from Python, on the module that it defines.",
}


def _members(path: Path) -> set[str]:
    """The names in an archive, without the folder that PyTorch puts them all in."""
    try:
        with path.open("rb") as file:
            start = file.read(2)
            if not start:
                raise _core.FormatError(f"{path} is empty. Expected {_KINDS}.")
            try:
                return {name.split("/", 1)[-1] for name in zipfile.ZipFile(file).namelist()}
            except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError):
                if start == b"PK":
                    raise _core.FormatError(f"{path} is cut short or damaged.") from None
                return set()
    except OSError as error:
        raise _core.InputError(f"Cannot read {path}: {error.strerror}.") from error


def load_program(name: str | os.PathLike[str]) -> Any:
    path = Path(name)
    members = _members(path)
    is_script = {"data.pkl", "constants.pkl"} <= members
    if not is_script and members.isdisjoint({"archive_format", "serialized_exported_program.json"}):
        if "data.pkl" in members:
            raise _core.FormatError(
                f"{path} is from torch.save, with no program. Expected {_KINDS}."
            )
        raise _core.FormatError(f"{path} is not {_KINDS}.{_ADVICE.get(path.suffix.lower(), '')}")
    try:
        # Given a path, PyTorch would go by its suffix.
        with path.open("rb") as file:
            return (
                torch.jit.load(file, map_location="cpu") if is_script else torch.export.load(file)
            )
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise _core.FormatError(f"PyTorch cannot load {path}: {cause}") from error
