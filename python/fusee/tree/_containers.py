"""Walks any nesting of trees, dicts, lists, tuples and registered classes."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fusee import _core
from fusee.tree._structure import same_kind
from fusee.tree._value import TreeValue

_Rebuild = Callable[[list[Any]], Any]
_REGISTERED: dict[type, tuple[Callable[..., Any], Callable[..., Any]]] = {}


def register_integrate_container(
    type_: type, flatten_func: Callable[..., Any], unflatten_func: Callable[..., Any]
) -> None:
    """`flatten_func(obj)` gives values and a description, from which `unflatten_func` rebuilds."""
    _REGISTERED[type_] = (flatten_func, unflatten_func)


def _open(value: Any) -> tuple[list[Any], _Rebuild] | None:
    if isinstance(value, (dict, list, tuple)):
        items = list(value.values() if isinstance(value, dict) else value)
        return items, partial(same_kind, same_kind(value, [None] * len(items)))
    if isinstance(value, TreeValue):
        outline, leaves = _core.take_apart(value)
        return leaves, partial(outline.build, type(value))
    if type(value) not in _REGISTERED:
        return None
    flatten, unflatten = _REGISTERED[type(value)]
    values, description = flatten(value)
    return list(values), lambda items: unflatten(items, description)


def generic_flatten(v: Any) -> tuple[Any, Any]:
    """The values as nested lists, and what `generic_unflatten` needs to restore the containers."""
    if (opened := _open(v)) is None:
        return v, None
    parts = [generic_flatten(item) for item in opened[0]]
    return [values for values, _ in parts], (opened[1], [spec for _, spec in parts])


def generic_unflatten(v: Any, gspec: Any) -> Any:
    return v if gspec is None else gspec[0](list(map(generic_unflatten, v, gspec[1])))


def generic_mapping(v: Any, func: Callable[[Any], Any]) -> Any:
    """The same containers, with `func` applied to all else."""
    if (opened := _open(v)) is None:
        return func(v)
    return opened[1]([generic_mapping(item, func) for item in opened[0]])
