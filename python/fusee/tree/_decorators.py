"""Decorators that adapt arguments, and that mark members for documentation or for removal."""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from types import ModuleType
from typing import Any

Function = Callable[..., Any]


def replaceable_partial(func: Function, **kws: Any) -> Function:
    """`func` with other defaults for these keywords."""
    return wraps(func)(lambda *args, **kwargs: func(*args, **(kws | kwargs)))


def args_mapping(mapper: Callable[[Any, Any], Any]) -> Function:
    """Passes each argument through `mapper(position or name, value)`."""

    def decorate(func: Function) -> Function:
        @wraps(func)
        def mapped(*args: Any, **kwargs: Any) -> Any:
            by_name = {name: mapper(name, value) for name, value in kwargs.items()}
            return func(*map(mapper, range(len(args)), args), **by_name)

        return mapped

    return decorate


def _marked(obj: Any, name: str, value: Any) -> Any:
    setattr(obj, name, value)
    return obj


def doc_from(src: Any) -> Function:
    """Notes in `__doc_from__` what documents an object."""
    return lambda obj: _marked(obj, "__doc_from__", src)


def doc_from_base(base: Any, name: str | None = None) -> Function:
    """`doc_from` the namesake in `base`, or `removed` if there is none."""

    def decorate(func: Function) -> Any:
        source = getattr(base, name or func.__name__, None)
        return removed(func) if source is None else doc_from(source)(func)

    return decorate


def removed(obj: Any) -> Any:
    """Marks a member for `class_autoremove` or `module_autoremove` to delete."""
    return _marked(obj, "__removed__", True)


def class_autoremove(cls: Any) -> Any:
    for name, member in list(vars(cls).items()):
        if getattr(member, "__removed__", False):
            delattr(cls, name)
    return cls


def module_autoremove(module: ModuleType) -> ModuleType:
    class_autoremove(module)
    if hasattr(module, "__all__"):
        module.__all__[:] = [name for name in module.__all__ if hasattr(module, name)]
    return module


def _names(cls: type) -> set[str]:
    return set(getattr(cls, "__doc_names__", ()))


def tag_names(names: Iterable[str], keep: bool = True) -> Function:
    """Lists members of a class in its `__doc_names__`, with `keep` beside those already there."""
    return lambda cls: _marked(cls, "__doc_names__", {*names, *(_names(cls) if keep else ())})


def inherit_names(*clazzes: type, keep: bool = True) -> Function:
    """`tag_names` with the names of other classes."""
    return tag_names([name for cls in clazzes for name in _names(cls)], keep)


def current_names(keep: bool = True) -> Function:
    """`tag_names` with the methods and properties that the class itself defines."""

    def is_member(name: str, member: Any) -> bool:
        function = member.__func__ if isinstance(member, (classmethod, staticmethod)) else member
        return isinstance(member, property) or (
            inspect.isfunction(function) and function.__name__ == name
        )

    return lambda cls: tag_names([n for n, m in vars(cls).items() if is_member(n, m)], keep)(cls)
