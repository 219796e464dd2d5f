"""The files that commands write."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from fusee import _core
from fusee._core import InputError


def check(output: Path, *sources: Path) -> None:
    """Before the work, which may be long. `sources` are all that the command reads."""
    if output.is_dir():
        raise InputError(f"Cannot write {output}: it is a folder.")
    if not output.parent.is_dir():
        raise InputError(f"Cannot write {output}: there is no folder {output.parent}.")
    if not output.exists():
        return
    for file in (each for source in sources for each in _files_of(source)):
        if output.samefile(file):
            raise InputError(f"The output would replace {file}. Name another.")


def _files_of(source: Path) -> list[Path]:
    """A model's folder may also hold what was compiled from it before, which is not read."""
    # Unlike `Path`'s own, these take a word that is too long for a name.
    if os.path.isdir(source):  # noqa: PTH112
        return [each for each in source.iterdir() if each.is_file() and each.suffix != ".fusee"]
    return [source] if os.path.exists(source) else []  # noqa: PTH110


def replace(path: Path, write: Callable[[BinaryIO], object]) -> None:
    """Has `write` fill a new file, which takes the place of `path` as a saved model does."""

    def fill(descriptor: int) -> None:
        try:
            with open(descriptor, "wb", closefd=False) as file:
                write(file)
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None

    _core.replace_file(path, fill)
