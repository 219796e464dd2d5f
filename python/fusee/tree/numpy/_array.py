"""The tree of NumPy arrays."""

from typing import Any

import numpy as np

from fusee import _core
from fusee._core import map_leaves
from fusee.tree._functional import flatten_values
from fusee.tree._general import named
from fusee.tree._matching import STRICT
from fusee.tree._rehearsal import rehearsal, target_of
from fusee.tree._structure import rise
from fusee.tree._treelize import Function
from fusee.tree._value import TreeValue
from fusee.tree.common._arrays import NESTED, ArrayMethods, ArrayTree
from fusee.tree.common._classes import Object, auto_tree, clsmeta, with_trees
from fusee.tree.common._wrappers import get_tree_proxy

_ClassProxy, _InstanceProxy = get_tree_proxy(np.ndarray)


def _as_array(data: Any, *args: Any, **kwargs: Any) -> Any:
    _core.refuse_array_subclass(data, "A leaf")
    return np.asarray(data, *args, **kwargs)


def _map(cls: Any, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """As `map_leaves`, but a write that NumPy would refuse at any leaf changes none."""
    name = function if isinstance(function, str) else getattr(function, "__name__", "")
    if isinstance(function, np.ufunc) and len(args) > function.nin and "out" not in kwargs:
        outs = (*args[function.nin :], *[None] * (function.nargs - len(args)))
        args, kwargs = args[: function.nin], kwargs | {"out": outs}
    # NumPy's functions of these names give a copy, where the methods work in place.
    target = 0 if function in ("sort", "partition") else target_of(name, kwargs)
    if target is not None:
        map_leaves(None, rehearsal(function, target), args, kwargs, NESTED)
    return map_leaves(cls, function, args, kwargs, NESTED)


def _kind_of_write(name: str, leaf: Any, *operands: Any) -> Any:
    """All that NumPy's verdict on an operator depends on, or None if there may be more."""
    value = operands[-1]
    if name in ("pow", "matmul") or type(leaf) is not np.ndarray or not leaf.flags.writeable:
        return None
    if leaf.dtype.kind not in "biufc":
        return None
    place = leaf[operands[0]] if name == "setitem" else leaf
    if type(value) in (int, float, bool):
        return leaf.dtype, type(value), value
    fits = type(value) is np.ndarray and value.shape == place.shape
    return (leaf.dtype, value.dtype) if fits and value.dtype.kind in "biufc" else None


def _total(sums: list[Any]) -> Any:
    """NumPy would add signed and unsigned 64-bit integers as floats."""
    is_scalar = all(isinstance(each, np.generic) for each in sums)
    if is_scalar and {each.dtype.kind for each in sums} == {"i", "u"}:
        return sum(map(int, sums))
    return sum(sums)


class _Meta(ArrayMethods, clsmeta(_as_array, allow_dict=True)):  # type: ignore[misc]
    @property
    def np(cls) -> Any:  # noqa: N805
        return _ClassProxy(cls)


def _whole(name: str, combine: Function) -> Function:
    """Reduces the whole tree, in the order of its paths, or each leaf if an axis is given."""

    def reduce(a: Any, *args: Any, **kwargs: Any) -> Any:
        result = _map(ndarray, getattr(np, name), (a, *args), kwargs)
        has_axis = (args[0] if args else kwargs.get("axis")) is not None
        is_whole = isinstance(result, TreeValue) and not has_axis
        return combine(_core.take_apart(result, sorted=True)[1]) if is_whole else result

    return named(name, "", reduce)


def _leafwise(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    node = _map(None, function, args, kwargs)
    if not isinstance(node, _core.TreeStorage):
        return node
    return auto_tree(rise(TreeValue(node)), [(np.ndarray, ndarray)])


class ndarray(ArrayTree, metaclass=_Meta):  # noqa: N801
    """A tree of arrays, which has the methods, attributes and operators of an array."""

    __slots__ = ()
    _leaf_type = np.ndarray

    @staticmethod
    def _lift(name: str) -> Function:
        return lambda *args, **kwargs: rise(_map(ndarray, name, args, kwargs))

    @staticmethod
    def _rehearse(name: str, function: Any, args: tuple[Any, ...], rules: _core.TreeRules) -> None:
        rehearse = rehearsal(function)
        accepted: set[Any] = set()

        def rehearse_new_kind(leaf: Any, *operands: Any) -> None:
            kind = _kind_of_write(name, leaf, *operands)
            # If the first leaf is refused, none has been written to.
            if kind is None or (accepted and kind not in accepted):
                rehearse(leaf, *operands)
            accepted.add(kind)

        map_leaves(None, rehearse_new_kind, args, None, rules)

    @classmethod
    def _class_for(cls, are_numpy: bool) -> type[TreeValue]:
        if are_numpy:
            return cls
        from fusee.tree.torch import Tensor

        return Tensor

    all = _whole("all", all)
    any = _whole("any", any)
    sum = _whole("sum", _total)

    @property
    def size(self) -> int:
        """The number of elements in all leaves."""
        return sum(leaf.size for leaf in flatten_values(self))

    @property
    def nbytes(self) -> int:
        return sum(leaf.nbytes for leaf in flatten_values(self))

    def tolist(self) -> Any:
        return map_leaves(Object, "tolist", (self,), None, STRICT)

    def tensor(self, *args: Any, **kwargs: Any) -> Any:
        """A tree of torch tensors that share the arrays' memory. Arguments go to `Tensor.to`."""
        import torch

        tensors = ndarray._class_for(False)
        tree = map_leaves(tensors, lambda x: torch.from_numpy(_as_array(x)), (self,), None, STRICT)
        return type(tree).to(tree, *args, **kwargs) if args or kwargs else tree

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if not all(isinstance(out, TreeValue) for out in kwargs.get("out", ())):
            return NotImplemented
        return rise(_map(type(self), getattr(ufunc, method), args, kwargs))

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = func.__name__
        if name in FUNCTIONS and func is getattr(np, name):
            return FUNCTIONS[name](*args, **kwargs)
        return _leafwise(func, args, kwargs)

    @property
    def np(self) -> Any:
        """The methods of an array, each leaf by leaf, whatever keys the tree has."""
        return _InstanceProxy(type(self).np, self)


def function_named(name: str) -> Function:
    original = getattr(np, name)

    def function(*args: Any, **kwargs: Any) -> Any:
        return _leafwise(original, args, kwargs)

    function.__doc__ = original.__doc__
    return named(name, "", function)


def _taking_dicts(function: Function) -> Function:
    def converting(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = with_trees(args, kwargs)
        return function(*(_core.as_tree(ndarray, value) for value in args), **kwargs)

    converting.__doc__ = function.__doc__
    return named(function.__name__, "", converting)


def _giving_arrays(name: str) -> Function:
    def function(*args: Any, **kwargs: Any) -> Any:
        result = _map(ndarray, getattr(np, name), args, kwargs)
        return rise(result) if name == "split" else result

    function.__doc__ = getattr(np, name).__doc__
    return named(name, "", function)


_OWN = ("array", "equal", "array_equal", "stack", "concatenate", "split", "zeros", "ones")
FUNCTIONS = {
    function.__name__: _taking_dicts(function)
    for function in (_whole("all", all), _whole("any", any), *map(_giving_arrays, _OWN))
}
