"""Each row of the benchmark, as a statement in each library's own best form."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import optree
import tensordict
import torch
import treetensor.torch
import treevalue

import fusee
import fusee.tree.torch

ROWS = ("construct", "get", "set", "index", "add", "stack", "cat", "split", "sum", "to")
# Rows that leave Fusee's small leaves packed.
PACKED_ROWS = ("add", "stack", "cat", "to")
TREES_JOINED = 4


def chain(x: Any) -> Any:
    return (((x * 2.0) + 1.0).abs() - 0.5) * x


@dataclass(frozen=True)
class Library:
    """Statements see `data`, a nested dict; `t` and `u`, trees; `trees`; and `x`, a leaf."""

    name: str
    names: dict[str, Any]
    # For each row, the forms to try. The fastest one counts.
    statements: dict[str, tuple[str, ...]]
    leaves: Callable[[Any], list[Any]]
    as_dict: Callable[[Any], Any]


def _like_treetensor(name: str, module: Any, leaves: Callable[[Any], list[Any]]) -> Library:
    statements: dict[str, tuple[str, ...]] = {
        "construct": ("Tensor(data)",),
        "get": ("t.g0.k1", "t['g0']['k1']"),
        "set": ("t.g0.k1 = x", "t['g0']['k1'] = x"),
        "index": ("t[1]",),
        "add": ("t + u",),
        "stack": ("stack(trees)",),
        "cat": ("cat(trees)",),
        "split": ("t.split(4)",),
        "sum": ("t.sum()",),
        "to": ("t.to(float64)",),
        "chain": ("compiled(t)" if name == "Fusee" else "chain(t)",),
    }
    names = {key: getattr(module, key) for key in ("Tensor", "stack", "cat")}
    return Library(name, names, statements, leaves, lambda tree: tree.json())


def _split(tree: Any) -> Any:
    leaves, spec = optree.tree_flatten(tree)
    return tuple(map(spec.unflatten, zip(*[leaf.split(4) for leaf in leaves], strict=True)))


def _by_foreach(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    leaves, spec = optree.tree_flatten(tree)
    return spec.unflatten(function(leaves, *map(spec.flatten_up_to, others)))


def _foreach_chain(leaves: list[torch.Tensor]) -> Any:
    values = torch._foreach_mul(leaves, 2.0)
    torch._foreach_add_(values, 1.0)
    torch._foreach_abs_(values)
    torch._foreach_sub_(values, 0.5)
    torch._foreach_mul_(values, leaves)
    return values


FUSEE = _like_treetensor("Fusee", fusee.tree.torch, fusee.tree.flatten_values)
PEERS = (
    _like_treetensor("DI-treetensor", treetensor.torch, treevalue.flatten_values),
    Library(
        "TensorDict",
        {"TensorDict": tensordict.TensorDict},
        {
            "construct": ("TensorDict(data, batch_size=[8])",),
            "get": ("t['g0', 'k1']", "t.get(('g0', 'k1'))"),
            "set": ("t['g0', 'k1'] = x", "t.set(('g0', 'k1'), x)"),
            "index": ("t[1]",),
            "add": ("t + u",),
            "stack": ("torch.stack(trees)",),
            "cat": ("torch.cat(trees)",),
            "split": ("t.split(4)",),
            "sum": ("t.sum(reduce=True)",),
            "to": ("t.to(float64)", "t.double()"),
            "chain": ("chain(t)",),
        },
        lambda tree: list(tree.values(True, True)),
        lambda tree: tree.to_dict(),
    ),
    # It works on plain dicts, and so has no get or set of its own.
    Library(
        "optree",
        {
            "tree_map": optree.tree_map,
            "tree_leaves": optree.tree_leaves,
            "split": _split,
            "by_foreach": _by_foreach,
            "foreach_chain": _foreach_chain,
        },
        {
            "construct": ("tree_map(torch.as_tensor, data)",),
            "index": ("tree_map(lambda leaf: leaf[1], t)",),
            "add": ("tree_map(torch.add, t, u)", "by_foreach(torch._foreach_add, t, u)"),
            "stack": ("tree_map(lambda *leaves: torch.stack(leaves), *trees)",),
            "cat": ("tree_map(lambda *leaves: torch.cat(leaves), *trees)",),
            "split": ("split(t)",),
            "sum": (
                "torch.stack([*map(torch.sum, tree_leaves(t))]).sum()",
                "torch.cat(tree_leaves(t)).sum()",
            ),
            "to": ("tree_map(torch.Tensor.double, t)",),
            "chain": ("tree_map(chain, t)", "by_foreach(foreach_chain, t)"),
        },
        optree.tree_leaves,
        lambda tree: tree,
    ),
)
COMMON_NAMES = {"torch": torch, "float64": torch.float64, "chain": chain}
