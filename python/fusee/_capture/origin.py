"""Finds the place in the user's model that is running."""

import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import FrameType

import torch

_FUSEE = f"{Path(__file__).parents[1]}/"
_TORCH = f"{Path(torch.__file__).parent}/"
_TORCH_LAYERS = f"{_TORCH}nn/"
_MODULE_CALL = torch.nn.Module._call_impl.__code__
_MODULE_FILE = _MODULE_CALL.co_filename


def call_model(function: object, args: Iterable[object], kwargs: dict[str, object]) -> object:
    """Calls the model. The frames above this one belong to the caller of `compile`."""
    return function(*args, **kwargs)  # type: ignore[operator]


def _model_frames() -> Iterable[FrameType]:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_code is not call_model.__code__:
        yield frame
        frame = frame.f_back


def _pick_line(innermost_first: Iterable[tuple[str, int | None]]) -> str:
    """The user's innermost line, or a line of torch.nn for a model made of its layers alone."""
    layer_line = ""
    for file, line in innermost_first:
        if not file.startswith((_TORCH, _FUSEE, "<frozen", "<eval_with_key")):
            if "/sympy/" not in file and not file.endswith("/contextlib.py"):
                return f"{file}:{line}"
        elif not layer_line and file.startswith(_TORCH_LAYERS) and file != _MODULE_FILE:
            layer_line = f"{file}:{line}"
    return layer_line


def current_line() -> str:
    return _pick_line((frame.f_code.co_filename, frame.f_lineno) for frame in _model_frames())


def running_functions() -> set[str]:
    return {frame.f_code.co_name for frame in _model_frames()}


def current_module() -> torch.nn.Module | None:
    for frame in _model_frames():
        if frame.f_code is _MODULE_CALL:
            module: torch.nn.Module = frame.f_locals["self"]
            return module
    return None


def line_of_error(error: BaseException) -> str:
    frames = reversed(list(traceback.walk_tb(error.__traceback__)))
    return _pick_line((frame.f_code.co_filename, line) for frame, line in frames)


def line_of_stack_trace(text: str) -> str:
    """The user's line in the stack trace that `torch.export` keeps with a node."""
    places = []
    for row in text.splitlines():
        file, found, rest = row.strip().removeprefix('File "').partition('", line ')
        if found and (line := rest.partition(",")[0]).isdigit():
            places.append((file, int(line)))
    return _pick_line(reversed(places))
