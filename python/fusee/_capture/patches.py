"""Changes to PyTorch that last while a model runs."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from fusee import _torch_private as private

_ABSENT = object()


@contextmanager
def patched(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if before is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, before)


@contextmanager
def without_dynamo(is_active: Callable[[], bool]) -> Iterator[None]:
    """What `torch.compile` wraps just runs, and so do the functions of `torch.cond` and its kin.

    Dynamo takes seconds, and remembers for good each function that it could not compile.
    """
    through_dynamo, stock_compile = private.optional("call_through_dynamo"), torch.compile

    def call(function: Any, args: Any, kwargs: Any = None) -> Any:
        if is_active():
            return function(*args, **(kwargs or {}))
        return through_dynamo(function, args, kwargs)

    def compile(model: Any = None, **options: Any) -> Any:
        if not is_active():
            return stock_compile(model, **options)
        return compile if model is None else model

    with ExitStack() as stack:
        stack.enter_context(patched(torch, "compile", compile))
        if through_dynamo is not None:
            stack.enter_context(private.replaced("call_through_dynamo", call))
        if private.DYNAMO in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield
