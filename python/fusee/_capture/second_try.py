"""Captures that fail are tried again in a plainer way."""

import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from fusee import _core
from fusee._capture.recording import name_of

_Result = TypeVar("_Result")
_REFUSAL = re.compile(r"^  aten\.(\w+)\.?(\w*): ", re.MULTILINE)
_refused: ContextVar[frozenset[tuple[str, str]]] = ContextVar("refused", default=frozenset())
# Whether sizes have been left to the call so far, or None where they may not be.
_left_open: ContextVar[bool | None] = ContextVar("left_open", default=None)


def leaves_size_open() -> bool:
    """Whether a size such as `int(sqrt(n))` may be left to each call, instead of fixing `n`."""
    if _left_open.get() is None:
        return False
    _left_open.set(True)
    return True


def was_refused(operator: Any) -> bool:
    return name_of(operator) in _refused.get()


def run(capture_and_lower: Callable[[], _Result]) -> _Result:
    """Later code may need the value of a size that was left open, which is then fixed after all."""
    token = _left_open.set(False)
    try:
        return _decomposing(capture_and_lower)
    except _core.Error:
        if not _left_open.get():
            raise
    finally:
        _left_open.reset(token)
    return _decomposing(capture_and_lower)


def _decomposing(capture_and_lower: Callable[[], _Result]) -> _Result:
    """Where the table refuses an operator's arguments, PyTorch's decomposition may take them.

    Only lowering shows what is refused, so the model is then captured once more.
    """
    try:
        return capture_and_lower()
    except _core.UnsupportedError as first:
        refused = frozenset(_REFUSAL.findall(str(first)))
        if not refused:
            raise
        token = _refused.set(refused)
        try:
            return capture_and_lower()
        except _core.Error:
            # It speaks of the model's own operators, and not of what they decompose into.
            raise first from None
        finally:
            _refused.reset(token)
