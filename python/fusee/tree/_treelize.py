"""Decorators that make a function of leaves a function of trees."""

import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any

from fusee._core import TreeStorage, as_tree, storage_of
from fusee.tree import _structure
from fusee.tree._functional import overwrite
from fusee.tree._matching import MISSING_NOT_ALLOW, Mark, leafwise
from fusee.tree._value import TreeValue

Function = Callable[..., Any]
AUTO_DETECT_RETURN_TYPE = Mark("AUTO_DETECT_RETURN_TYPE")


def _options(option: Any) -> dict[str, Any] | None:
    return option if isinstance(option, dict) else {} if option else None


def _check(mode: str, return_type: Any, missing: Any) -> None:
    if isinstance(return_type, type) and not issubclass(return_type, TreeValue):
        raise TypeError(f"return_type is {return_type!r}, which is not a subclass of TreeValue.")
    if return_type is not None and not callable(return_type):
        raise TypeError(f"return_type is {return_type!r}, and not a class, a function or None.")
    if mode.lower() == "strict" and missing is not MISSING_NOT_ALLOW:
        warnings.warn("In strict mode, `missing` is never used.", RuntimeWarning, stacklevel=3)
    if mode.lower() == "outer" and missing is MISSING_NOT_ALLOW:
        warnings.warn("Without `missing`, outer mode is strict.", RuntimeWarning, stacklevel=3)


def func_treelize(
    mode: str = "strict",
    return_type: Any = TreeValue,
    inherit: bool = True,
    missing: Any = MISSING_NOT_ALLOW,
    delayed: bool = False,
    subside: Any = None,
    rise: Any = None,
) -> Callable[[Function], Function]:
    """Has a function apply leaf by leaf to the trees among its arguments.

    Args:
        mode: The result's keys. "strict": all trees must have the same. "inner": those that all
            have. "outer": those that any has. "left": the first tree's.
        return_type: The result's class, a function that gives it for the first argument, or None
            to return nothing.
        inherit: Whether a leaf, or an argument that is no tree, spreads over a subtree.
        missing: What stands in for an absent leaf, or a function that makes it.
        delayed: Whether each leaf is computed only when it is read.
        subside: Whether to find trees inside lists, tuples and dicts; or options of `subside`.
        rise: Whether to turn a tree of containers into containers of trees; or options of `rise`.
    """
    sinking, rising = _options(subside), _options(rise)
    if sinking is not None:
        sinking = {"delayed": delayed, **sinking}

    def decorate(func: Function) -> Function:
        _check(mode, return_type, missing)
        call = leafwise(func, mode, inherit, missing, delayed)

        @wraps(func)
        def treelized(*args: Any, **kwargs: Any) -> Any:
            given = args
            if sinking is not None:
                args = tuple(_structure.subside(value, **sinking) for value in args)
                kwargs = {k: _structure.subside(value, **sinking) for k, value in kwargs.items()}
            result = call(args, kwargs)
            if return_type is None:
                return None
            if isinstance(result, (TreeStorage, TreeValue)):
                chosen = return_type if isinstance(return_type, type) else return_type(given[0])
                result = as_tree(chosen, result)
            return result if rising is None else _structure.rise(result, **rising)

        return treelized

    return decorate


def method_treelize(
    mode: str = "strict",
    return_type: Any = AUTO_DETECT_RETURN_TYPE,
    inherit: bool = True,
    missing: Any = MISSING_NOT_ALLOW,
    delayed: bool = False,
    subside: Any = None,
    rise: Any = None,
    self_copy: bool = False,
) -> Callable[[Function], Function]:
    """As `func_treelize`, for a method. With `self_copy`, the result replaces the tree's leaves."""
    if return_type is AUTO_DETECT_RETURN_TYPE:
        return_type = _class_of
    if self_copy and rise is not None:
        warnings.warn("With `self_copy`, `rise` is ignored.", UserWarning, stacklevel=2)
        rise = None
    treelize = func_treelize(mode, return_type, inherit, missing, delayed, subside, rise)

    def decorate(method: Function) -> Function:
        treelized = treelize(method)

        @wraps(method)
        def replacing(self: TreeValue, /, *args: Any, **kwargs: Any) -> TreeValue:
            overwrite(storage_of(self), storage_of(treelized(self, *args, **kwargs)))
            return self

        return replacing if self_copy else treelized

    return decorate


def _class_of(tree: Any) -> type:
    return type(tree) if isinstance(tree, TreeValue) else TreeValue


def classmethod_treelize(
    mode: str = "strict",
    return_type: Any = AUTO_DETECT_RETURN_TYPE,
    inherit: bool = True,
    missing: Any = MISSING_NOT_ALLOW,
    delayed: bool = False,
    subside: Any = None,
    rise: Any = None,
) -> Callable[[Function], Function]:
    """As `func_treelize`, for a class method, whose class is by default the result's."""
    chosen = (lambda cls: cls) if return_type is AUTO_DETECT_RETURN_TYPE else return_type
    return func_treelize(mode, chosen, inherit, missing, delayed, subside, rise)
