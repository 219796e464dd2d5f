"""Classes of tree whose constructors convert the leaves."""

from collections.abc import Callable
from typing import Any

from fusee import _core
from fusee._core import TreeStorage, as_tree
from fusee.tree._functional import flatten_values
from fusee.tree._general import general_tree_value
from fusee.tree._matching import STRICT
from fusee.tree._structure import same_kind
from fusee.tree._value import TreeValue, to_storage


class BaseTreeStruct(general_tree_value()):  # type: ignore[misc]
    """The base of `Tensor`, `Size`, `ndarray` and `Object`."""

    __slots__ = ()


def with_trees(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """The arguments, with a tree for each dict."""

    def converted(value: Any) -> Any:
        return to_storage(value) if isinstance(value, dict) else value

    return tuple(map(converted, args)), {name: converted(item) for name, item in kwargs.items()}


def clsmeta(func: Callable[..., Any], allow_dict: bool = False) -> Any:
    """A metaclass under which `cls(data, ...)` applies `func` to each leaf of `data`.

    Given no tree (or with `allow_dict`, no dict), it gives `func(data, ...)` itself.
    """

    class Converting(type):
        def __call__(cls, data: Any, *args: Any, constraint: Any = None, **kwargs: Any) -> Any:
            if isinstance(data, cls) and not (args or kwargs or constraint):
                return data
            if not isinstance(data, TreeStorage):
                args = (data, *args)
                args, kwargs = with_trees(args, kwargs) if allow_dict else (args, kwargs)
                data = _core.map_leaves(None, func, args, kwargs, STRICT)
            if not isinstance(data, TreeStorage):
                return data
            tree = super().__call__(data)
            return tree if constraint is None else TreeValue.with_constraints(tree, constraint)

    return Converting


class Object(BaseTreeStruct, metaclass=clsmeta(lambda obj: obj, allow_dict=True)):  # type: ignore[metaclass]
    """A tree of any Python objects."""

    __slots__ = ()

    def all(self) -> bool:
        """Whether every leaf is true."""
        return all(flatten_values(self))

    def any(self) -> bool:
        """Whether some leaf is true."""
        return any(flatten_values(self))


def auto_tree(v: Any, cls: Any) -> Any:
    """Gives a class to a tree, or to each tree in nested containers.

    `cls` is the class, a function of the tree, or pairs of a condition and a class: the first whose
    condition, a class or a test, holds for all leaves is taken, and failing that `Object`.
    """
    if not callable(cls) and not isinstance(cls, (list, tuple)):
        raise TypeError(f"{cls!r} is no class of tree, function or list of choices.")
    if isinstance(v, (tuple, list, set, dict)):
        items = v.values() if isinstance(v, dict) else v
        return same_kind(v, [auto_tree(item, cls) for item in items])
    if not isinstance(v, TreeValue):
        return v
    if callable(cls):
        return as_tree(cls, v) if isinstance(cls, type) else cls(v)
    leaves = flatten_values(v)
    for test, chosen in cls:
        if all(isinstance(x, test) if isinstance(test, type) else test(x) for x in leaves):
            return as_tree(chosen, v)
    return as_tree(Object, v)
