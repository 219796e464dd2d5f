"""Moves a tree's small leaves from the host to another device in one transfer for each dtype."""

from typing import Any

import torch

from fusee import _core
from fusee import _torch_private as private
from fusee.tree._value import TreeValue


def _is_small(leaf: Any) -> bool:
    return type(leaf) is torch.Tensor and leaf.is_cpu and leaf.layout is torch.strided and (
        0 < leaf.nbytes <= _core.small_leaf_bytes
    )  # fmt: skip


def _separated(vector: torch.Tensor, like: list[torch.Tensor]) -> list[torch.Tensor]:
    """Each leaf gets memory of its own, as it would from `to`."""
    views = private.unflatten_tensors(vector, like)
    clone_all = private.optional("clone_all")  # One kernel, where PyTorch has it.
    return list(clone_all(views) if clone_all else map(torch.clone, views))


def moved(tree: TreeValue, device: torch.device) -> Any:
    outline, leaves = _core.take_apart(tree)
    groups: dict[torch.dtype, list[int]] = {}
    for at, leaf in enumerate(leaves):
        if _is_small(leaf):
            groups.setdefault(leaf.dtype, []).append(at)
    results: dict[int, torch.Tensor] = {}
    for places in groups.values():
        group = _core.TreeStorage({f"{at:012}": leaves[at] for at in places})
        if (vector := _core.gather_leaves(group)) is not None:
            pieces = _separated(vector.to(device), [leaves[at] for at in places])
            results.update(zip(places, pieces, strict=True))
    every = [results[at] if at in results else leaf.to(device) for at, leaf in enumerate(leaves)]
    return outline.build(type(tree), every)
