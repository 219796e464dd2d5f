"""`TreeValue`: the dict-like side of every tree. Access by key and attribute is in C++."""

import copyreg
import reprlib
import sys
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import Any, ClassVar, NoReturn, Self

from fusee import _core
from fusee._core import TreeStorage, storage_of
from fusee.tree._constraints import Constraint, to_constraint
from fusee.tree._printing import draw
from fusee.tree._truth import is_true

_NO_DEFAULT: Any = object()
_DICT_TYPES: dict[type, Callable[[Any], Any]] = {}


def register_dict_type(type_: type, f_items: Callable[[Any], Any]) -> None:
    """Has instances of a class become subtrees. `f_items` gives one's keys and values in pairs."""
    if not isinstance(type_, type):
        raise TypeError(f"{type_!r} is not a class.")
    _DICT_TYPES[type_] = f_items


def entries_of(value: Any) -> dict[str, Any] | None:
    """The children of a value that is to be a subtree."""
    for kind, items in _DICT_TYPES.items():
        if isinstance(value, kind):
            return dict(items(value))
    modules = sys.modules.get("torch.nn")
    if isinstance(value, Mapping) or (modules and isinstance(value, modules.ModuleDict)):
        return dict(value.items())
    return None


def to_storage(value: Any) -> TreeStorage | None:
    if type(value) is dict:
        return _core.storage_from_dict(value, entries_of)
    if isinstance(value, TreeValue):
        return storage_of(value)
    if isinstance(value, TreeStorage):
        return value
    entries = entries_of(value)
    return None if entries is None else _core.storage_from_dict(entries, entries_of)


def _unwrapped(key: Any) -> Any:
    return key[0] if isinstance(key, list) and len(key) == 1 else key


class ValidationError(Exception):
    """A tree does not meet its constraint."""

    def __init__(self, obj: Any, error: Exception, path: tuple[str, ...], cons: Constraint) -> None:
        super().__init__(obj, error, path, cons)

    def __str__(self) -> str:
        _, error, path, constraint = self.args
        return (
            f"Validation failed on {constraint!r} at position {path!r}\n"
            f"{type(error).__name__}: {error}"
        )


class _View:
    _mapping: "TreeValue"

    def __reversed__(self: Any) -> Iterator[Any]:
        return iter([*self][::-1])

    def __repr__(self: Any) -> str:
        return f"treevalue_{type(self).__name__[1:].lower()}({list(self)!r})"


class _Keys(_View, KeysView[str]): ...


class _Values(_View, ValuesView[Any]): ...


class _Items(_View, ItemsView[str, Any]): ...


class TreeValue(_core.TreeBase):
    """A nested dict with string keys, whose children are items and attributes alike.

    A key hides a method of the same name. A subtree taken from a tree still belongs to it.
    """

    __slots__ = ("__weakref__",)
    _subclass_hooks: ClassVar[list[Callable[[Any], None]]] = []

    def __init__(self, data: Any, constraint: Any = None) -> None:
        storage = to_storage(data)
        if storage is None:
            raise TypeError(f"A tree is made from a mapping, not from a {type(data).__name__}.")
        if constraint is not None:
            constraint = to_constraint(constraint) or None
        elif isinstance(data, TreeValue):
            constraint = _core.constraint_of(data)
        _core.attach_storage(self, storage, constraint)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for hook in TreeValue._subclass_hooks:
            hook(cls)

    @classmethod
    def _class_for(cls, are_numpy: bool) -> type["TreeValue"]:
        """The class in which a compiled model returns such a tree of one kind of arrays."""
        return cls

    def _detach(self) -> TreeStorage:
        return storage_of(self)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def pop(self, key: str, default: Any = _NO_DEFAULT) -> Any:
        if key not in self:
            if default is _NO_DEFAULT:
                raise KeyError(key)
            return default
        value = self[key]
        del self[key]
        return value

    def popitem(self) -> tuple[str, Any]:
        if len(self) == 0:
            raise KeyError(f"popitem(): {type(self).__name__} is empty.")
        key = list(self)[-1]
        return key, TreeValue.pop(self, key)

    def clear(self) -> None:
        storage_of(self).clear()

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            storage_of(self)[key] = default
        return self[key]

    def update(self, entries: Any = None, /, **kwargs: Any) -> None:
        if isinstance(entries, (TreeValue, TreeStorage)):
            entries = storage_of(TreeValue(entries)).detach()
        elif entries is not None and not isinstance(entries, Mapping):
            raise TypeError(f"A tree is updated from a mapping, not a {type(entries).__name__}.")
        node, new = storage_of(self), {**(entries or {}), **kwargs}
        # A key that is no string, or a cycle, shows only when it is set.
        before = node.detach() if len(new) > 1 else None
        try:
            for key, value in new.items():
                node[key] = value
        except Exception:
            if before is not None:
                node.clear()
                node.__setstate__(before)
            raise

    def keys(self) -> KeysView[str]:
        return _Keys(self)

    def values(self) -> ValuesView[Any]:
        return _Values(self)

    def items(self) -> ItemsView[str, Any]:
        return _Items(self)

    def unpack(self, *keys: str, default: Any = _NO_DEFAULT) -> tuple[Any, ...]:
        """The children with these keys."""
        return tuple(self[k] if k in self or default is _NO_DEFAULT else default for k in keys)

    @property
    def constraint(self) -> Constraint:
        return to_constraint(_core.constraint_of(self))

    def validate(self) -> None:
        """Raises `ValidationError` unless the tree meets its constraint."""
        passed, path, failed, error = to_constraint(_core.constraint_of(self)).check(self)
        if not passed:
            raise ValidationError(self, error, path, failed)

    def with_constraints(self, constraint: Any, clear: bool = False) -> Self:
        """The same tree under a further constraint, or with `clear`, under that one alone."""
        merged = to_constraint([constraint, None if clear else _core.constraint_of(self)])
        tree: Self = _core.as_tree(type(self), self)
        _core.attach_storage(tree, storage_of(self), merged or None)
        return tree

    # What subclasses define for an attribute that is no key, and for an index that is no string.

    def _attr_extern(self, key: str) -> Any:
        raise AttributeError(f"The {type(self).__name__} has no key or attribute {key!r}.")

    def _getitem_extern(self, key: Any) -> Any:
        raise KeyError(key)

    def _setitem_extern(self, key: Any, value: Any) -> None:
        raise NotImplementedError(f"The keys of a tree are strings, not {key!r}.")

    def _delitem_extern(self, key: Any) -> None:
        raise KeyError(key)

    # `tree[["a"]]` is the way to index the leaves with a string.

    def _get_leaves(self, key: Any) -> Any:
        return type(self)._getitem_extern(self, _unwrapped(key))

    def _set_leaves(self, key: Any, value: Any) -> None:
        type(self)._setitem_extern(self, _unwrapped(key), value)

    def _delete_leaves(self, key: Any) -> None:
        type(self)._delitem_extern(self, _unwrapped(key))

    def __reversed__(self) -> Iterator[str]:
        return reversed(list(self))

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        return draw(storage_of(self), type(self).__name__)

    def __eq__(self, other: object) -> Any:
        if type(other) is not type(self):
            return False
        (outline, leaves), (other_outline, others) = (
            _core.take_apart(tree, sorted=True) for tree in (self, other)
        )
        return storage_of(self) is storage_of(other) or (
            outline == other_outline
            and not any(a != b for a, b in zip(leaves, others, strict=True))
        )

    def __bool__(self) -> bool:
        return is_true(storage_of(self))

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        """NumPy would take the keys for the elements, and `np.testing` then finds trees equal."""
        raise TypeError("A tree is not one array. Apply the function to each leaf.")

    def __hash__(self) -> int:
        outline, leaves = _core.take_apart(self, sorted=True)
        return hash((*outline.paths(), *leaves))

    def __reduce__(self) -> tuple[Any, ...]:
        state = (storage_of(self), _core.constraint_of(self))
        return copyreg.__newobj__, (type(self),), state  # type: ignore[attr-defined]

    def __setstate__(self, state: tuple[TreeStorage, Constraint | None]) -> None:
        _core.attach_storage(self, *state)

    def __copy__(self) -> Self:
        outline, leaves = _core.take_apart(self)
        tree: Self = outline.build(type(self), leaves)
        _core.attach_storage(tree, storage_of(tree), _core.constraint_of(self))
        return tree

    def __dir__(self) -> list[str]:
        return [*self, *dir(type(self))]
