"""Finds what PyTorch would refuse in a write to a tree, before any leaf is written to.

A rehearsal on each leaf costs more than the write. So an elementwise write to plain tensors is
tried only on one element, for each combination of dtypes among the leaves.
"""

import operator
from functools import cache, partial
from typing import Any

import torch

from fusee import _core
from fusee.tree._rehearsal import call, rehearsal
from fusee.tree._value import TreeValue
from fusee.tree.common._arrays import NESTED
from fusee.tree.torch._stand_ins import is_recorded, only_computes

# Elementwise, though ATen does not tag them so. Some are aliases, or Python's names.
_UNTAGGED = frozenset((
    "copy", "fill", "zero", "masked_fill", "normal", "uniform", "subtract", "multiply", "divide",
    "true_divide", "floor_divide", "clip", "truediv", "floordiv", "mod", "and", "or", "xor",
))  # fmt: skip
# An integer divisor of zero is an error, so the elements matter.
_DIVIDING = frozenset(("div", "divide", "floor_divide", "floordiv", "remainder", "fmod", "mod"))
_PLAIN = frozenset((int, float, bool, complex, str, type(None), torch.Tensor, torch.nn.Parameter))
_BASIC_INDICES = frozenset((int, slice, type(None), type(Ellipsis)))


@cache
def _is_elementwise(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None)
    overloads = [getattr(packet, each) for each in packet.overloads()] if packet else []
    return name in _UNTAGGED or any(torch.Tag.pointwise in each.tags for each in overloads)


def rehearse(
    name: str,
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    target: int | str = 0,
    rules: _core.TreeRules = NESTED,
) -> None:
    """Raises what the write would. `target` is the position or keyword of the tree written to."""
    if is_recorded():
        return
    stem = name.strip("_")
    keys: list[int | str] = [*range(len(args)), *kwargs]
    others = dict(zip(keys, (*args, *kwargs.values()), strict=True))
    written = others.pop(target)

    def try_on(function: Any, leaf: torch.Tensor, *operands: Any) -> None:
        given: dict[Any, Any] = dict(zip(others, operands, strict=True)) | {target: leaf}
        call(function, [given.pop(at) for at in range(len(args))], given)

    def try_on_blank(leaf: torch.Tensor, *operands: Any) -> None:
        try_on(function, torch.empty_like(leaf), *operands)

    careful = rehearsal(function, target)
    if stem == "setitem" and _can_set(*args):
        return
    if _is_elementwise(stem):
        on_one = partial(try_on, function if only_computes(name) else careful)
        if _can_write(stem, on_one, written, [*others.values()]):
            return
    elif only_computes(name) and _typical_rows(written, [*others.values()], False) is not None:
        _core.map_leaves(None, try_on_blank, (written, *others.values()), None, rules)
        return
    _core.map_leaves(None, careful, args, kwargs, rules)


def _can_write(name: str, write: Any, target: Any, others: list[Any]) -> bool:
    """Whether an elementwise write cannot fail at any leaf but the first."""
    rows = _typical_rows(target, others, broadcasts=True)
    if rows is None or (name in _DIVIDING and any(map(_divides_integers, rows))):
        return False
    return all(_succeeds(write, *map(_one_element, row)) for row in rows[1:])


def _can_set(tree: Any, index: Any, value: Any) -> bool:
    """The same for `tree[index] = value`. Reading those elements checks the index."""
    selected = _core.map_leaves(TreeValue, operator.getitem, (tree, index), None, NESTED)
    parts = list(index) if type(index) is tuple else [index]
    is_basic = all(type(part) in _BASIC_INDICES for part in parts)
    # Any other index selects a copy, which says nothing of the leaf's own memory.
    tensors = [part for part in parts if isinstance(part, torch.Tensor | TreeValue)]
    if not is_basic and _typical_rows(tree, [value, *tensors], broadcasts=False) is None:
        return False
    rows = _typical_rows(selected, [value], broadcasts=True)
    place = ... if is_basic else [0]
    return rows is not None and all(
        _succeeds(operator.setitem, leaf.new_empty(1), place, _one_element(source))
        for leaf, source in rows[1:]
    )


def _typical_rows(target: Any, others: list[Any], broadcasts: bool) -> Any:
    if not isinstance(target, TreeValue):
        return None
    if not all(type(each) in _PLAIN or isinstance(each, TreeValue) for each in others):
        return None
    return _core.typical_rows(lambda *row: row, (target, *others), broadcasts)


def _divides_integers(row: tuple[Any, ...]) -> bool:
    tensors = [each for each in row if isinstance(each, torch.Tensor)]
    return len(tensors) > 1 and not any(each.is_floating_point() for each in tensors[1:])


def _one_element(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return value.new_ones((1,) * min(value.ndim, 1))


def _succeeds(function: Any, *args: Any) -> bool:
    try:
        function(*args)
    except Exception:  # The rehearsal on each leaf raises it again, with the leaf's path.
        return False
    return True
