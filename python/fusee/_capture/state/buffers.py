"""Turns `self.total = self.total + x` into a write to the tensor that was there."""

from collections import Counter
from typing import Any

import torch

from fusee import _torch_private as private
from fusee._capture.recording.recorder import Recorder
from fusee._capture.recording.stand_ins import Traced
from fusee._capture.shapes.numbers import hint
from fusee._capture.state.heap import Change, Heap

Pairs = list[tuple[torch.Tensor, torch.Tensor]]


def write_state(heap: Heap, recorder: Recorder, outputs: list[Any]) -> list[Change]:
    """Gives the changes that remain. An output that is an old tensor is replaced by a copy."""
    changes = heap.changes()
    candidates = {at: own for at, x in enumerate(changes) if (own := _pairs(x.old, x.new))}
    if not candidates:
        return changes
    roots = [recorder.value_of(x).root if torch.is_tensor(x) else None for x in outputs]
    holders = _count_holders(heap)
    candidates = {
        at: pairs for at, pairs in candidates.items() if all(holders[id(x)] == 1 for x, _ in pairs)
    }
    chosen: dict[int, Pairs] = {}
    # A tensor that is only handed on, as along a delay line, counts as read once its heir is state.
    while found := {
        at: x for at, x in candidates.items() if at not in chosen and _is_read(x, recorder)
    }:
        chosen |= found
        for _, new in (pair for pairs in found.values() for pair in pairs):
            recorder.value_of(new)
    olds = {recorder.value_of(old) for pairs in chosen.values() for old, _ in pairs}
    outputs[:] = (x.clone() if root in olds else x for x, root in zip(outputs, roots, strict=True))
    # All the new values are read first, because one may be another's old tensor.
    for old, new in [(old, new.clone()) for pairs in chosen.values() for old, new in pairs]:
        old.copy_(new)
    for at in chosen:
        changes[at].put(changes[at].old)
    return [change for at, change in enumerate(changes) if at not in chosen]


def _pairs(old: Any, new: Any) -> Pairs | None:
    """The weights and their successors, if the two are alike but for those."""
    if isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor):
        is_alike = (old.dtype, tuple(old.shape)) == (new.dtype, tuple(map(hint, new.shape)))
        is_weight = not isinstance(old, Traced) and old.layout == torch.strided
        return [(old, new)] * (old is not new) if is_alike and is_weight else None
    if type(old) not in (tuple, list) or type(new) not in (tuple, list) or len(old) != len(new):
        return None
    found = list(map(_pairs, old, new))
    return None if None in found else [pair for each in found for pair in each or ()]


def _is_read(pairs: Pairs, recorder: Recorder) -> bool:
    # Comparing the shapes is a guard, which only a tensor that is read is worth.
    is_read = any(recorder.has_read(old) for old, _ in pairs)
    return is_read and all(old.shape == new.shape for old, new in pairs)


def _count_holders(heap: Heap) -> Counter[int]:
    """A write to a tensor that two attributes hold would change both, which assignment does not."""
    counts: Counter[int] = Counter()
    for holder in heap.holders:
        for value in holder.before.values():
            items = private.pytree.tree_leaves(value) if type(value) is tuple else (value,)
            counts.update(id(each) for each in items if isinstance(each, torch.Tensor))
    return counts
