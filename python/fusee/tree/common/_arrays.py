"""What `Tensor` and `ndarray` have in common."""

import operator
from collections.abc import Callable
from types import MethodType
from typing import Any, ClassVar

from fusee import _core
from fusee.tree._functional import overwrite
from fusee.tree._general import BINARY, named
from fusee.tree._matching import STRICT
from fusee.tree._treelize import Function
from fusee.tree.common._classes import BaseTreeStruct, Object

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
NESTED = _core.TreeRules(in_lists=True, in_tuples=True)
WRITING = _core.TreeRules(in_lists=True, in_tuples=True, writes_first=True)


def _index(key: Any) -> Any:
    """`[0]` selects a row and keeps its axis, as on a leaf. `["a"]` is the index "a"."""
    return key[0] if type(key) is list and len(key) == 1 and isinstance(key[0], str) else key


class ArrayMethods(type):
    """Gives a class of tree each public method of its leaves, when that is first asked for."""

    _leaf_type: type
    _lift: Callable[[str], Function]

    def __getattr__(cls, name: str) -> Function:
        if name.startswith("_") or not callable(getattr(cls._leaf_type, name, None)):
            raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")
        owner = next(base for base in cls.__mro__ if "_leaf_type" in vars(base))
        method = named(name, owner.__name__, cls._lift(name))
        method.__doc__ = getattr(cls._leaf_type, name).__doc__
        setattr(owner, name, method)
        return method


class ArrayTree(BaseTreeStruct):
    __slots__ = ()
    __hash__: Any = None  # `==` gives a tree.
    _leaf_type: ClassVar[type]

    @staticmethod
    def _rehearse(name: str, function: Any, args: tuple[Any, ...], rules: _core.TreeRules) -> None:
        """Raises what an operator that writes to `args[0]` would."""
        raise NotImplementedError

    def _attr_extern(self, key: str) -> Any:
        cls = type(self)
        if key.startswith("__") or not (len(self) or hasattr(cls._leaf_type, key)):
            raise AttributeError(f"The {cls.__name__} has no key or attribute {key!r}.")
        if not key.startswith("_") and callable(getattr(cls._leaf_type, key, None)):
            return MethodType(getattr(cls, key), self)
        try:
            node = _core.map_leaves(None, getattr, (self, key), None, STRICT)
        except AttributeError as error:
            raise AttributeError(f"The {cls.__name__} has no key {key!r}, and {error}.") from None
        return _core.as_tree(cls if _core.has_only(node, cls._leaf_type) else Object, node)

    def _get_leaves(self, key: Any) -> Any:
        return _core.map_leaves(type(self), operator.getitem, (self, _index(key)), None, NESTED)

    def _set_leaves(self, key: Any, value: Any) -> None:
        args = (self, _index(key), value)
        type(self)._rehearse("setitem", operator.setitem, args, WRITING)
        _core.map_leaves(None, operator.setitem, args, None, WRITING)

    def __abs__(self) -> Any:
        return _core.map_leaves(type(self), abs, (self,), None, STRICT)


def augmented(name: str, rules: _core.TreeRules) -> Function:
    """The method for `+=` or its like."""
    apply = getattr(operator, f"__i{name}__")

    def method(self: ArrayTree, other: Any) -> ArrayTree:
        type(self)._rehearse(name, apply, (self, other), rules)
        node = _core.map_leaves(None, apply, (self, other), None, rules)
        # An array is changed in place, except by `@=`. A number has to be replaced.
        if name == "matmul" or not _core.has_only(_core.storage_of(self), type(self)._leaf_type):
            overwrite(_core.storage_of(self), node)
        return self

    return method


def _comparison(name: str) -> Function:
    apply = getattr(operator, name)
    return lambda self, other: _core.map_leaves(type(self), apply, (self, other), None, STRICT)


for _name in COMPARISONS:
    setattr(ArrayTree, f"__{_name}__", _comparison(_name))
for _name in BINARY:
    setattr(ArrayTree, f"__i{_name}__", augmented(_name, WRITING))
