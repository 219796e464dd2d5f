"""Trees as pickles, compressed or not. As with any pickle, load only what you trust."""

import io
import pickle
from collections.abc import Callable
from typing import IO, Any

from fusee._core import as_tree, storage_of
from fusee.tree._value import TreeValue

Decompress = Callable[[bytes], bytes] | None


def dump(t: TreeValue, file: IO[bytes], compress: Any = None) -> None:
    """`compress` is a module such as `zlib`, a function, or a function paired with its inverse."""
    inverse = None
    if isinstance(compress, tuple):
        compress, inverse = compress
    elif compress is not None and not callable(compress):
        compress, inverse = compress.compress, compress.decompress
    data = pickle.dumps(storage_of(t))
    file.write(pickle.dumps((compress(data) if compress else data, bool(compress), inverse)))


def dumps(t: TreeValue, compress: Any = None) -> bytes:
    file = io.BytesIO()
    dump(t, file, compress)
    return file.getvalue()


def load(file: IO[bytes], type_: type = TreeValue, decompress: Decompress = None) -> Any:
    """`decompress` is needed if `dump` was given a function without its inverse."""
    match pickle.load(file):
        case (bytes(data), False, _):
            return as_tree(type_, pickle.loads(data))
        case (bytes(data), True, inverse) if inverse := inverse or decompress:
            return as_tree(type_, pickle.loads(inverse(data)))
        case (bytes(), True, _):
            raise RuntimeError("The tree is compressed. Pass a function to decompress it.")
    raise pickle.UnpicklingError("That is not a tree that `dump` wrote.")


def loads(data: bytes | bytearray, type_: type = TreeValue, decompress: Decompress = None) -> Any:
    return load(io.BytesIO(data), type_, decompress)
