"""Makes every class of tree, present or future, a PyTorch pytree that a DataLoader can collate."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch

from fusee import _core
from fusee._torch_private import collate, pytree
from fusee.tree._value import TreeValue

_IN_LISTS = _core.TreeRules(in_lists=True, inherit=False)


# Children are in the order of their keys, so that trees match whatever their order of insertion.
def _flatten(tree: TreeValue) -> tuple[list[Any], list[str]]:
    keys = sorted(tree)
    return [tree[key] for key in keys], keys


def _flatten_with_keys(tree: TreeValue) -> tuple[list[tuple[Any, Any]], list[str]]:
    children, keys = _flatten(tree)
    return list(zip(map(pytree.MappingKey, keys), children, strict=True)), keys


def _unflatten(cls: type, children: Iterable[Any], keys: list[str]) -> Any:
    return _core.as_tree(cls, _core.TreeStorage(dict(zip(keys, children, strict=True))))


def _collate(batch: list[TreeValue], *, collate_fn_map: Any = None) -> Any:
    """Leaves go through PyTorch's own collation, which in a worker fills shared memory."""
    leafwise = partial(collate.collate, collate_fn_map=collate_fn_map)
    node = _core.map_leaves(None, leafwise, (list(batch),), None, _IN_LISTS)
    cls = type(batch[0])
    return _core.as_tree(cls._class_for(False) if _core.has_only(node, torch.Tensor) else cls, node)


def _register(cls: type) -> None:
    pytree.register_pytree_node(
        cls,
        _flatten,
        partial(_unflatten, cls),
        serialized_type_name=f"{cls.__module__}.{cls.__qualname__}",
        flatten_with_keys_fn=_flatten_with_keys,
    )


def _with_subclasses(cls: type) -> set[type]:
    return {cls}.union(*map(_with_subclasses, cls.__subclasses__()))


for _class in _with_subclasses(TreeValue):
    _register(_class)
TreeValue._subclass_hooks.append(_register)
collate.default_collate_fn_map[TreeValue] = _collate
