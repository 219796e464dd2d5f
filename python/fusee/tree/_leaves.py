"""Leaves that a tree treats specially."""

from collections.abc import Callable
from typing import Any

from fusee import _core


class RawWrapper(_core.RawLeaf):
    def __init__(self, wrapped: Any) -> None:
        self._wrapped = wrapped

    def value(self) -> Any:
        return self._wrapped


def raw(obj: Any) -> Any:
    """Marks a dict that is to be a leaf, and not a subtree."""
    return RawWrapper(obj) if isinstance(obj, dict) else obj


def unraw(wrapped: Any) -> Any:
    return wrapped.value() if isinstance(wrapped, RawWrapper) else wrapped


class DelayedProxy(_core.DelayedLeaf):
    def __init__(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._call: tuple[Any, tuple[Any, ...], dict[str, Any]] | None = (func, args, kwargs)
        self._value: Any = None

    def value(self) -> Any:
        if self._call is not None:
            func, args, kwargs = self._call
            named = {name: undelay(item) for name, item in kwargs.items()}
            self._value = undelay(undelay(func)(*map(undelay, args), **named))
            self._call = None
        return self._value


def delayed(func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> DelayedProxy:
    """A leaf or subtree that is computed once, when it is first read."""
    return DelayedProxy(func, args, kwargs)


def undelay(value: Any) -> Any:
    return value.value() if isinstance(value, DelayedProxy) else value
