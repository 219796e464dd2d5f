"""Changes to PyTorch that last while a model runs."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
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


def without_dynamo(is_active: Callable[[], bool]) -> AbstractContextManager[None]:
    """`torch.cond` and its kin hand their functions to Dynamo. Meanwhile they just call them."""
    through_dynamo, stock_compile = private.optional("call_through_dynamo"), torch.compile

    def call(function: Any, args: Any, kwargs: Any = None) -> Any:
        if is_active():
            return function(*args, **(kwargs or {}))
        return through_dynamo(function, args, kwargs)

    def compile(*args: Any, **options: Any) -> Any:
        home = str(getattr(args[0], "__module__", "")) if args else ""
        is_operator = home.startswith(private.HIGHER_ORDER_PACKAGE)
        return args[0] if is_operator and is_active() else stock_compile(*args, **options)

    # In PyTorch 2.11, each operator calls torch.compile itself.
    if through_dynamo is None:
        return patched(torch, "compile", compile)
    return private.replaced("call_through_dynamo", call)
