"""Calls a function leaf by leaf, under treevalue's options for matching trees."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fusee import _core
from fusee._core import TreeStorage
from fusee.tree._leaves import DelayedProxy, undelay


class Mark:
    """A default that stands for no value."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return self._name


MISSING_NOT_ALLOW = Mark("MISSING_NOT_ALLOW")
STRICT = _core.TreeRules()
_ABSENT = Mark("ABSENT")
_MODES = ("strict", "inner", "outer", "left")

# Takes positional and keyword arguments. Gives a `TreeStorage` if any was a tree.
Leafwise = Callable[[tuple[Any, ...], dict[str, Any] | None], Any]


class _Unread:
    """Hides a child from the walk, which would descend into it or compute it."""

    def __init__(self, child: Any) -> None:
        self.child = child


def _hide_children(value: Any) -> Any:
    if not isinstance(value, (_core.TreeBase, TreeStorage)):
        return value
    node = value if isinstance(value, TreeStorage) else _core.storage_of(value)
    return TreeStorage({key: _Unread(child) for key, child in node.detach().items()})


def _convert_arguments(convert: Callable[[Any], Any], func: Any, /, *args: Any, **kw: Any) -> Any:
    return func(*map(convert, args), **{name: convert(value) for name, value in kw.items()})


def _delayed_level(func: Any, rules: _core.TreeRules, /, *args: Any, **kwargs: Any) -> Any:
    def postpone(*children: Any, **named: Any) -> DelayedProxy:
        return DelayedProxy(partial(_delayed_level, func, rules), children, named)

    def reveal(value: Any) -> Any:
        return value.child if isinstance(value, _Unread) else value

    args = tuple(_hide_children(undelay(value)) for value in args)
    kwargs = {name: _hide_children(undelay(value)) for name, value in kwargs.items()}
    if not any(isinstance(value, TreeStorage) for value in (*args, *kwargs.values())):
        return func(*args, **kwargs)
    return _core.map_leaves(
        None, partial(_convert_arguments, reveal, postpone), args, kwargs, rules
    )


def leafwise(
    func: Callable[..., Any],
    mode: str = "strict",
    inherit: bool = True,
    missing: Any = MISSING_NOT_ALLOW,
    delayed: bool = False,
) -> Leafwise:
    if mode.lower() not in _MODES:
        raise ValueError(f"The mode {mode!r} is none of {', '.join(_MODES)}.")
    allows_missing = missing is not MISSING_NOT_ALLOW
    if allows_missing:

        def fill(value: Any) -> Any:
            if value is not _ABSENT:
                return value
            return missing() if callable(missing) else missing

        func = partial(_convert_arguments, fill, func)
    stand_in = _ABSENT if allows_missing else None
    rules = _core.TreeRules(_MODES.index(mode.lower()), bool(inherit), stand_in)
    if delayed:
        return lambda args, kwargs: _delayed_level(func, rules, *args, **(kwargs or {}))
    return lambda args, kwargs: _core.map_leaves(None, func, args, kwargs, rules)
