"""TorchScript writes a dtype as an integer. This is where the two are told apart again."""

import ast
import re
import warnings
from typing import Any

import torch

from fusee._capture.script.graph import Node
from fusee._capture.sizes import hint

# The numbers of c10::ScalarType, which are fixed by the files that hold them.
CODES = {
    torch.uint8: 0,
    torch.int8: 1,
    torch.int16: 2,
    torch.int32: 3,
    torch.int64: 4,
    torch.float16: 5,
    torch.float32: 6,
    torch.float64: 7,
    torch.complex64: 9,
    torch.complex128: 10,
    torch.bool: 11,
    torch.bfloat16: 15,
    torch.uint16: 27,
    torch.uint32: 28,
    torch.uint64: 29,
}
# Those that get a variant where a dtype is an argument.
COMMON_DTYPES = [x for x, code in CODES.items() if not x.is_complex and code < CODES[torch.uint16]]
_DTYPES = {code: dtype for dtype, code in CODES.items()}
_SOUNDS_LIKE_DTYPE = re.compile(r"type|(^|_)dt($|_)", re.IGNORECASE)


class Code(int):
    """An integer that is known to stand for a dtype."""

    @staticmethod
    def of(dtype: torch.dtype) -> "Code":
        return Code(CODES[dtype])


def dtype_of(code: int) -> torch.dtype:
    if code not in _DTYPES:
        raise TypeError(f"{code} is not the number of a dtype that Fusee has")
    return _DTYPES[code]


def _as_written(node: Node) -> bool | None:
    """Whether the argument's own text says that it is a dtype, or None if it does not say."""
    argument = node.source.argument()
    if isinstance(argument, ast.Name):
        argument = node.source.assigned(argument.id) or argument
    if isinstance(argument, (ast.Name, ast.Attribute)):
        text = ast.unparse(argument)
        is_named = text.startswith("torch.") or _SOUNDS_LIKE_DTYPE.search(text)
        return True if is_named else None
    if isinstance(argument, ast.IfExp):
        return ast.unparse(argument.body).startswith("torch.") or None
    return False


class BitCasts:
    """Knows the calls of `view(dtype)`, which TorchScript compiles to `view([its number])`."""

    def __init__(self) -> None:
        # Decided once, so that a call means the same at every size.
        self._is_cast: dict[Node, bool] = {}

    def target(self, node: Node, tensor: Any, sizes: Any, is_example: bool) -> torch.dtype | None:
        if len(sizes) != 1 or not isinstance(sizes[0], int) or sizes[0] not in _DTYPES:
            return None
        dtype = _DTYPES[sizes[0]]
        if isinstance(sizes[0], Code):
            return dtype
        if node not in self._is_cast:
            is_cast = _as_written(node)
            if is_cast is None:
                is_cast = is_example and hint(tensor.numel()) not in (None, sizes[0])
                if is_cast:
                    warnings.warn(
                        f"The view at {node.source.line} is taken as a cast to {dtype}, which "
                        f"TorchScript writes as {sizes[0]}: that size does not fit the example.",
                        stacklevel=1,
                    )
            self._is_cast[node] = is_cast
        return dtype if self._is_cast[node] else None
