"""Makes functions of trees from the functions of a module and the methods of a class."""

from collections.abc import Callable
from functools import cache, wraps
from types import MethodType
from typing import Any

from fusee.tree._functional import flatten_values
from fusee.tree._general import named
from fusee.tree._rehearsal import rehearsal, target_of
from fusee.tree._treelize import Function, func_treelize
from fusee.tree._value import TreeValue
from fusee.tree.common._classes import auto_tree


def ireduce(rfunc: Function, piter: Function | None = None) -> Callable[[Function], Function]:
    """Has a function that gives a tree give `rfunc(piter(leaves))` instead."""

    def decorate(func: Function) -> Function:
        @wraps(func)
        def reducing(*args: Any, **kwargs: Any) -> Any:
            result = func(*args, **kwargs)
            if not isinstance(result, TreeValue):
                return result
            return rfunc((piter or list)(flatten_values(result)))

        return reducing

    return decorate


def return_self(func: Function) -> Function:
    """Has a function return its first argument."""

    @wraps(func)
    def in_place(self: Any, *args: Any, **kwargs: Any) -> Any:
        func(self, *args, **kwargs)
        return self

    return in_place


def _lifted(base: Any, name: str, owner: str, cls: Any) -> Function:
    original = getattr(base, name)
    treelized = func_treelize(subside=True, rise=True)(original)

    def function(*args: Any, **kwargs: Any) -> Any:
        if (target := target_of(name, kwargs)) is not None:
            func_treelize(subside=True)(rehearsal(original, target))(*args, **kwargs)
        result = treelized(*args, **kwargs)
        return result if isinstance(result, (set, dict)) else auto_tree(result, cls)

    function.__doc__ = original.__doc__
    return named(name, owner, return_self(function) if name.endswith("_") else function)


def module_func_loader(base: Any, cls: type, cls_mapper: Any = None) -> Callable[[str], Function]:
    """Gives for a name that function of `base`, leaf by leaf. `auto_tree` types its results."""
    return lambda name: _lifted(base, name, "", cls_mapper or cls)


def get_tree_proxy(base: type, cls_mapper: Any = None) -> tuple[Any, Any]:
    """Two classes whose attributes are the methods of `base`, leaf by leaf: unbound, and bound."""

    @cache
    def method(cls: type, name: str) -> Function:
        if name.startswith("_") or not callable(getattr(base, name, None)):
            raise AttributeError(f"{base.__name__} has no method {name!r}.")
        return _lifted(base, name, cls.__name__, cls_mapper or cls)

    class ClassProxy:
        def __init__(self, cls: type) -> None:
            self._cls = cls

        def __getattr__(self, name: str) -> Function:
            return method(vars(self).get("_cls"), name)

    class InstanceProxy:
        def __init__(self, proxy: ClassProxy, tree: TreeValue) -> None:
            self._proxy, self._tree = proxy, tree

        def __getattr__(self, name: str) -> Function:
            return MethodType(getattr(vars(self).get("_proxy"), name), self._tree)

    return ClassProxy, InstanceProxy
