"""Where the table refuses an operator's arguments, PyTorch's decomposition may still take them."""

import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from fusee import _core
from fusee._capture.recording import name_of

_Result = TypeVar("_Result")
_REFUSAL = re.compile(r"^  aten\.(\w+)\.?(\w*): ", re.MULTILINE)
_refused: ContextVar[frozenset[tuple[str, str]]] = ContextVar("refused", default=frozenset())


def was_refused(operator: Any) -> bool:
    return name_of(operator) in _refused.get()


def run(capture_and_lower: Callable[[], _Result]) -> _Result:
    """Only lowering shows what is refused, so the model is then captured once more."""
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
