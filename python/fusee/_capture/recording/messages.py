"""Tells text that is only shown to someone from text that the model may act on.

`print(x.shape)` and `check(ok, f"the height is {h}")` must not fix a size, and `table[str(h)]`
must. The difference is in the statement that asks for the text.
"""

import dis
import re
from functools import lru_cache
from types import CodeType

from fusee._capture import origin
from fusee._capture.nested import leaves

# A function whose name has one of these words only shows its arguments.
_SHOWING = {
    *("print", "pprint", "write", "log", "logger", "logging", "debug", "info", "warn", "warning"),
    *("error", "critical", "assert", "check"),
}
_CALLERS = 4
_ENDS = ("POP_TOP", "STORE_", "RETURN_", "RAISE_", "POP_JUMP", "JUMP", "FOR_ITER", "YIELD_")


def is_for_a_message() -> bool:
    """To be called by a `__repr__` or `__format__` of a stand-in."""
    return origin.model_frame() is None or origin.is_inside_pytorch() or is_in_a_message()


def is_in_a_message() -> bool:
    """Whether the statement of the model's that is running only shows what it computes."""
    if (frame := origin.model_frame()) is None:
        return False
    for _ in range(_CALLERS):
        use = _use_at(frame.f_code, frame.f_lasti)
        if use != "returned" or frame.f_back is None:
            return use == "shown"
        frame = frame.f_back
        # The message of `torch._check` is a function.
        if not origin.is_models_file(frame.f_code.co_filename):
            return frame.f_code.co_name.startswith("_check")
    return False


@lru_cache(maxsize=1024)
def _use_at(code: CodeType, offset: int, followed: frozenset[str] = frozenset()) -> str:
    """What the statement around an instruction does with its value.

    A local variable is followed to where it is read, unless it is among the `followed` already.
    """
    names: list[str] = []
    for step in dis.get_instructions(code):
        if step.opname.startswith("LOAD_") and step.opname != "LOAD_CONST":
            names += [str(step.argval)] if step.offset <= offset else []
        elif step.opname.startswith(_ENDS) and step.offset <= offset:
            names.clear()
        elif step.opname.startswith(_ENDS):
            words = {word for name in names for word in re.split("_+", name.lower())}
            is_dropped = step.opname == "POP_TOP" or names[:1] == ["print"]
            if step.opname == "RAISE_VARARGS" or (is_dropped and words & _SHOWING):
                return "shown"
            if step.opname == "STORE_FAST" and _is_only_shown(code, step.argval, followed):
                return "shown"
            return "returned" if step.opname == "RETURN_VALUE" else "kept"
    return "kept"


def _is_only_shown(code: CodeType, variable: str, followed: frozenset[str]) -> bool:
    if variable in followed:
        return True
    reads = [
        step.offset
        for step in dis.get_instructions(code)
        # Python 3.13 loads two variables in one instruction.
        if "LOAD_FAST" in step.opname and variable in leaves(step.argval)
    ]
    uses = {_use_at(code, offset, followed | {variable}) for offset in reads}
    return uses == {"shown"}
