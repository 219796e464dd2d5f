"""Functions over one tree."""

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from fusee import _core
from fusee._core import TreeStorage, as_tree, storage_of, take_apart
from fusee.tree._leaves import DelayedProxy
from fusee.tree._matching import STRICT
from fusee.tree._value import TreeValue

Path = tuple[str, ...]
T = TypeVar("T", bound=TreeValue)


def _children(node: TreeStorage, path: Path) -> Iterator[tuple[Path, Any]]:
    if len(path) >= _core.deepest_tree:
        raise ValueError(f"The tree is nested past the greatest depth, {_core.deepest_tree}.")
    return iter([((*path, key), node[key]) for key in node])


def _argument_count(func: Any) -> int:
    code = None if isinstance(func, TreeValue) else getattr(func, "__code__", None)
    if code is None:
        return 1
    count: int = code.co_argcount - inspect.ismethod(func)
    return min(count, 2) if count > 0 else int(bool(code.co_flags & inspect.CO_VARARGS))


def _with_path(func: Callable[..., Any]) -> Callable[[Any, Path], Any]:
    count = _argument_count(func)
    return lambda *leaf_and_path: func(*leaf_and_path[:count])


def mapping(tree: T, func: Callable[..., Any], delayed: bool = False) -> T:
    """The tree of `func()`, `func(leaf)` or `func(leaf, path)`, by the parameters that it has."""
    result: T
    if not delayed and _argument_count(func) == 1:
        result = _core.map_leaves(type(tree), func, (tree,), None, STRICT)
        return result
    call = _with_path(func)
    if not delayed:
        outline, leaves = take_apart(tree)
        result = outline.build(type(tree), map(call, leaves, outline.paths()))
        return result

    def postponed(value: Any, path: Path) -> Any:
        if not isinstance(value, (TreeValue, TreeStorage)):
            return call(value, path)
        children = storage_of(TreeValue(value)).detach().items()
        return TreeStorage({k: DelayedProxy(postponed, (v, (*path, k)), {}) for k, v in children})

    result = as_tree(type(tree), postponed(tree, ()))
    return result


def filter_(tree: T, func: Callable[..., Any], remove_empty: bool = True) -> T:
    """The leaves for which `func`, called as by `mapping`, is true."""
    keeps = _with_path(func)

    def kept(node: TreeStorage, above: Path) -> TreeStorage:
        result = TreeStorage()
        for path, child in _children(node, above):
            if not isinstance(child, TreeStorage):
                if keeps(child, path):
                    result[path[-1]] = child
            elif (subtree := kept(child, path)) or not remove_empty:
                result[path[-1]] = subtree
        return result

    return typetrans(kept(storage_of(tree), ()), type(tree))


def mask(tree: T, mask_: Any, remove_empty: bool = True) -> T:
    """The leaves at which another tree is true."""

    def keeps(_: Any, path: Path) -> Any:
        found = mask_
        for key in path:
            found = found[key] if isinstance(found, TreeValue) else found
        if isinstance(found, TreeValue):
            raise TypeError(f"The mask has a subtree at {'.'.join(path)}, where a leaf is.")
        return found

    return filter_(tree, keeps, remove_empty)


def reduce_(tree: TreeValue, func: Callable[..., Any]) -> Any:
    """Calls `func` on each level from the bottom up, with its children as keyword arguments."""

    def reduced(value: Any, above: Path) -> Any:
        if not isinstance(value, TreeStorage):
            return value
        children = {path[-1]: reduced(child, path) for path, child in _children(value, above)}
        return as_tree(type(tree), func(**children))

    return reduced(storage_of(tree), ())


def jsonify(val: TreeValue) -> dict[str, Any]:
    """The tree as nested dicts."""
    return reduce_(val, dict)  # type: ignore[no-any-return]


def clone(t: T, copy_value: Any = None) -> T:
    """New nodes with the same leaves, with deep copies if `copy_value`, or with its results."""
    if copy_value:
        copier = copy_value if callable(copy_value) else copy.deepcopy
        return mapping(t, lambda leaf: copier(leaf))

    def copied(value: Any) -> Any:
        if not isinstance(value, TreeStorage):
            return value
        return TreeStorage({key: copied(child) for key, child in value.detach().items()})

    return typetrans(copied(storage_of(t)), type(t))


def typetrans(t: TreeValue | TreeStorage, return_type: type[T]) -> T:
    """The same tree as an instance of another class. No leaf is converted."""
    result: T = as_tree(return_type, t if isinstance(t, TreeStorage) else storage_of(t))
    return result


def walk(tree: TreeValue) -> Iterator[tuple[Path, Any]]:
    """Each subtree and leaf with its path, parents first."""

    def below(value: Any, above: Path) -> Iterator[tuple[Path, Any]]:
        yield above, as_tree(type(tree), value)
        if isinstance(value, TreeStorage):
            for path, child in _children(value, above):
                yield from below(child, path)

    return below(storage_of(tree), ())


def flatten(tree: TreeValue) -> list[tuple[Path, Any]]:
    """Each leaf with its path."""
    outline, leaves = take_apart(tree)
    return list(zip(outline.paths(), leaves, strict=True))


def flatten_keys(tree: TreeValue) -> list[Path]:
    return take_apart(tree)[0].paths()


def flatten_values(tree: TreeValue) -> list[Any]:
    return take_apart(tree)[1]


def unflatten(pairs: Iterable[tuple[Path, Any]], return_type: Any = None) -> Any:
    """The tree with these paths and leaves."""
    root = TreeStorage()
    for path, leaf in pairs:
        node = root
        for key in path[:-1]:
            if key not in node:
                node[key] = TreeStorage()
            node = node[key]
            if not isinstance(node, TreeStorage):
                raise ValueError(f"The path {path!r} goes through a leaf.")
        node[path[-1]] = leaf
    return as_tree(return_type or TreeValue, root)


def overwrite(target: TreeStorage, source: TreeStorage) -> None:
    """Gives `target` the contents of `source`, and keeps the subtrees that both have."""
    old, new = target.detach(), source.detach()
    for key in old.keys() - new.keys():
        del target[key]
    for key, child in new.items():
        if isinstance(child, TreeStorage) and isinstance(old.get(key), TreeStorage):
            overwrite(old[key], child)
        else:
            target[key] = child
