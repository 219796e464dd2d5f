"""The files that commands write."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from fusee._core import InputError


def check(output: Path, source: Path | None = None) -> None:
    """Before the work, which may be long."""
    if source and output.resolve() == source.resolve():
        raise InputError(f"The output would replace {source}. Name another.")
    if output.is_dir():
        raise InputError(f"Cannot write {output}: it is a folder.")
    if not output.parent.is_dir():
        raise InputError(f"Cannot write {output}: there is no folder {output.parent}.")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` once it is whole."""
    target = path.resolve()
    partial = target.with_name(f".fusee-{os.getpid()}.tmp")
    try:
        if target.exists() and not target.is_file():
            raise InputError(f"Cannot write {path}: it is not a regular file.")
        with partial.open("wb") as file:
            yield file
        partial.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        if partial.exists():
            partial.unlink()
