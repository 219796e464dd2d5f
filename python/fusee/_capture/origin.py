"""Finds the place in the user's model that is running."""

import dis
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise, takewhile
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import numpy as np
import torch

from fusee import _torch_private as private

FUSEE_FOLDER = f"{Path(__file__).parents[1]}/"
_TORCH = f"{Path(torch.__file__).parent}/"
_TORCH_LAYERS = f"{_TORCH}nn/"
_LIBRARIES = (_TORCH, FUSEE_FOLDER, f"{Path(np.__file__).parent}/", "<frozen", "<eval_with_key")
_STANDARD_LIBRARY = f"{sysconfig.get_path('stdlib')}/"
_MODULE_CALL = private.module_call.__code__
_MODULE_FILE = _MODULE_CALL.co_filename


def call_model(function: Any, args: Iterable[object], kwargs: dict[str, object]) -> Any:
    """Calls the model. The frames above this one belong to the caller of `compile`."""
    return function(*args, **kwargs)


@lru_cache(maxsize=4096)
def is_models_file(file: str) -> bool:
    """Whether code counts as the model's: all but Python's, PyTorch's, NumPy's and Fusee's."""
    is_standard = file.startswith(_STANDARD_LIBRARY) and "-packages/" not in file
    return not is_standard and not file.startswith(_LIBRARIES)


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_code is not call_model.__code__:
        yield frame
        frame = frame.f_back


def model_frame() -> FrameType | None:
    """The innermost frame of the model's own code."""
    return next((each for each in _frames() if is_models_file(each.f_code.co_filename)), None)


def is_inside_pytorch() -> bool:
    """Whether PyTorch's code lies between here and the model's."""
    files = (frame.f_code.co_filename for frame in _frames())
    return any(x.startswith(_TORCH) for x in takewhile(lambda x: not is_models_file(x), files))


def line_of(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def line_of_definition(function: Any) -> str:
    """Where a function or a module's `forward` begins, if it is the user's."""
    function = function.forward if isinstance(function, torch.nn.Module) else function
    code = getattr(getattr(function, "func", function), "__code__", None)
    is_users = code is not None and is_models_file(code.co_filename)
    return f"{code.co_filename}:{code.co_firstlineno}" if code and is_users else ""


def _pick_line(innermost_first: Iterable[tuple[str, int | None]]) -> str:
    """The user's innermost line, or a line of torch.nn for a model made of its layers alone."""
    layer_line = ""
    for file, line in innermost_first:
        if is_models_file(file):
            return f"{file}:{line}"
        if not layer_line and file.startswith(_TORCH_LAYERS) and file != _MODULE_FILE:
            layer_line = f"{file}:{line}"
    return layer_line


def current_line() -> str:
    return _pick_line((frame.f_code.co_filename, frame.f_lineno) for frame in _frames())


def current_module() -> torch.nn.Module | None:
    for frame in _frames():
        if frame.f_code is _MODULE_CALL:
            module: torch.nn.Module = frame.f_locals["self"]
            return module
    return None


def line_of_error(error: BaseException) -> str:
    frames = reversed(list(traceback.walk_tb(error.__traceback__)))
    return _pick_line((frame.f_code.co_filename, line) for frame, line in frames)


def is_from_model(error: BaseException) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_code is call_model.__code__ for frame, _ in frames)


def line_of_stack_trace(text: str) -> str:
    """The user's line in the stack trace that `torch.export` keeps with a node."""
    places = []
    for row in text.splitlines():
        file, found, rest = row.strip().removeprefix('File "').partition('", line ')
        if found and (line := rest.partition(",")[0]).isdigit():
            places.append((file, int(line)))
    return _pick_line(reversed(places))


def may_be_caught() -> bool:
    """Whether the model's code may catch an error that is raised now."""
    return any(is_models_file(each.f_code.co_filename) and may_catch(each) for each in _frames())


def may_catch(frame: FrameType) -> bool:
    """Whether a frame is within a `try` that has an `except`, or within `contextlib.suppress`."""
    return any(frame.f_lasti in span for span in _catching_spans(frame.f_code))


@lru_cache(maxsize=1024)
def _catching_spans(code: CodeType) -> list[range]:
    if not code.co_exceptiontable:
        return []
    program = dis.Bytecode(code)
    steps = list(program)
    suppresses = "suppress" in code.co_names + code.co_freevars
    handlers = set()
    for at, (step, following) in enumerate(pairwise(steps)):
        if step.opname == "PUSH_EXC_INFO":
            # An `except` loads its classes and matches them, or if it is bare drops the error.
            rest = (each.opname for each in steps[at + 1 :])
            first = next(x for x in rest if not x.startswith(("LOAD_", "BUILD_TUPLE")))
            is_with = following.opname == "WITH_EXCEPT_START"
            if first in ("CHECK_EXC_MATCH", "POP_TOP") or (is_with and suppresses):
                handlers.add(step.offset)
    entries = program.exception_entries  # type: ignore[attr-defined]

    def is_caught(target: int) -> bool:
        """A `with` or a `finally` hands the error on to the handler that covers its own code."""
        outer = (x.target for x in entries if x.start <= target < x.end and x.target > target)
        return target in handlers or any(map(is_caught, outer))

    return [range(each.start, each.end) for each in entries if is_caught(each.target)]
