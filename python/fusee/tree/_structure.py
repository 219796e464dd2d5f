"""Turns containers of trees into trees of containers, and back."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from fusee import _core
from fusee.tree._matching import MISSING_NOT_ALLOW, leafwise
from fusee.tree._value import TreeValue


def same_kind(container: Any, items: Iterable[Any]) -> Any:
    """A container like this one, with other values."""
    kind = type(container)
    if isinstance(container, dict):
        return kind(dict(zip(container, items, strict=True)))
    return kind._make(items) if hasattr(kind, "_make") else kind(items)


def _kinds(dict_: bool, list_: bool, tuple_: bool) -> tuple[type, ...]:
    return tuple(kind for kind, wanted in ((dict, dict_), (list, list_), (tuple, tuple_)) if wanted)


def _values(container: Any) -> Iterable[Any]:
    return container.values() if isinstance(container, dict) else container


def subside(
    value: Any,
    dict_: bool = True,
    list_: bool = True,
    tuple_: bool = True,
    return_type: type[TreeValue] | None = None,
    inherit: bool = True,
    mode: str = "strict",
    missing: Any = MISSING_NOT_ALLOW,
    delayed: bool = False,
) -> Any:
    """From nested containers of trees, a tree whose leaves are such containers."""
    kinds = _kinds(dict_, list_, tuple_)

    def contents(item: Any) -> list[Any]:
        if not isinstance(item, kinds):
            return [item]
        return [found for inner in _values(item) for found in contents(inner)]

    def refill(item: Any, leaves: Iterator[Any]) -> Any:
        if not isinstance(item, kinds):
            return next(leaves)
        return same_kind(item, [refill(inner, leaves) for inner in _values(item)])

    items = tuple(contents(value))
    classes = {type(item) for item in items if isinstance(item, TreeValue)}
    if not classes:
        return value
    call = leafwise(lambda *leaves: refill(value, iter(leaves)), mode, inherit, missing, delayed)
    common = classes.pop() if len(classes) == 1 else TreeValue
    return _core.as_tree(return_type or common, call(items, None))


def union(
    *trees: Any,
    return_type: type[TreeValue] | None = None,
    inherit: bool = True,
    mode: str = "strict",
    missing: Any = MISSING_NOT_ALLOW,
    delayed: bool = False,
) -> Any:
    """A tree whose leaves are tuples of these trees' leaves."""
    first = next((type(tree) for tree in trees if isinstance(tree, TreeValue)), TreeValue)
    call = leafwise(lambda *leaves: leaves, mode, inherit, missing, delayed)
    return _core.as_tree(return_type or first, call(trees, None))


def _misfit(template: Any, leaves: Sequence[Any]) -> str | None:
    kind = type(template)
    for leaf in leaves:
        if not isinstance(leaf, kind) or len(leaf) != len(template):
            return repr(leaf)
        if isinstance(leaf, dict) and leaf.keys() != template.keys():
            return repr(leaf)
    return None


def _columns(template: Any, leaves: Sequence[Any]) -> Iterable[Sequence[Any]]:
    if isinstance(template, dict):
        return ([leaf[key] for leaf in leaves] for key in template)
    return zip(*leaves, strict=True)


def risen(
    leaves: Sequence[Any],
    make_tree: Callable[[Sequence[Any]], Any],
    kinds: tuple[type, ...] = (dict, list, tuple),
) -> Any:
    """The containers that all leaves have in common, holding a tree for each place in them."""
    if not leaves or not isinstance(first := leaves[0], kinds):
        return make_tree(leaves)
    # The first test spares the usual case a loop in Python.
    is_even = type(first) is tuple and {*map(type, leaves)} == {tuple}
    if len({*map(len, leaves)}) > 1 if is_even else _misfit(first, leaves):
        return make_tree(leaves)
    return same_kind(first, [risen(each, make_tree, kinds) for each in _columns(first, leaves)])


def _by_template(leaves: Sequence[Any], template: Any, make: Any, kinds: tuple[type, ...]) -> Any:
    if template is None:
        return risen(leaves, make, kinds)
    if isinstance(template, type):
        if wrong := [leaf for leaf in leaves if not isinstance(leaf, template)]:
            raise ValueError(f"The template asks for {template!r}, but a leaf has {wrong[0]!r}.")
        return make(leaves)
    if not isinstance(template, (dict, list, tuple)):
        raise TypeError(f"A template is a dict, list, tuple, class or None, not {template!r}.")
    if not isinstance(template, dict) and template and template[-1] is ...:
        if len(template) < 2:
            raise TypeError("An ellipsis in a template has to follow what it repeats.")
        *fixed, repeated, _ = template
        template = same_kind(template, fixed + [repeated] * (len(leaves[0]) - len(fixed)))
    if misfit := _misfit(template, leaves):
        raise ValueError(f"The template asks for {template!r}, but a leaf has {misfit}.")
    pairs = zip(_columns(template, leaves), _values(template), strict=False)
    return same_kind(
        template, [_by_template(column, inner, make, kinds) for column, inner in pairs]
    )


def rise(
    tree: Any, dict_: bool = True, list_: bool = True, tuple_: bool = True, template: Any = None
) -> Any:
    """From a tree whose leaves are alike containers, such containers of trees.

    A `template` says how far to go: a class stops at a value of that class, and None goes on.
    """
    if not isinstance(tree, TreeValue):
        return tree
    outline, leaves = _core.take_apart(tree)
    make = partial(outline.build, type(tree))
    return _by_template(leaves, template if leaves else None, make, _kinds(dict_, list_, tuple_))
