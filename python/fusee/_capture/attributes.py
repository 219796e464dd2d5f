"""Deals with what `forward` assigns to attributes: state, or a cache that changes nothing."""

from collections.abc import Callable
from typing import Any

import torch

from fusee._capture.inference import key_of
from fusee._capture.modules import Change, Modules, undo
from fusee._capture.nested import map_leaves
from fusee._capture.recorder import Recorder, UncapturableError
from fusee._capture.recording import Call
from fusee._capture.traced import Value


def refuse_hidden_state(
    modules: Modules, recorder: Recorder, call_again: Callable[[], list[Any]]
) -> None:
    """Changed attributes matter if a second call, which sees them, computes something else."""
    recording, changes = recorder.recording, modules.changes()
    first = list(recording.calls)
    outputs = call_again()
    write_state(modules, recorder)
    recording.calls, second = first, recording.calls[len(first) :]
    if not _is_repeat(first, recording.outputs, second, outputs):
        names = ", ".join(change.name for change in changes)
        raise UncapturableError(
            f"its results depend on what earlier calls left in {names}. Keep such state in a "
            "buffer whose shape does not change"
        )


def counters(modules: Modules, earlier: list[Change]) -> list[str]:
    """The numbers that changed in one run and again in the next. A later run might heed them."""
    once = {change.name: change.new for change in earlier if type(change.new) in (int, float)}
    return [
        change.name
        for change in modules.changes()
        if change.name in once and change.new != once[change.name]
    ]


def write_state(modules: Modules, recorder: Recorder) -> None:
    """Turns `self.total = self.total + x` into a write to the tensor that was there."""
    state = [change for change in modules.changes() if _replaces_weight(change, recorder)]
    # All the new values are read first, because one may be another's old tensor.
    for change, new in [(change, change.new.clone()) for change in state]:
        change.old.copy_(new)
        undo(change)


def _replaces_weight(change: Change, recorder: Recorder) -> bool:
    old, new = change.old, change.new
    if not (torch.is_tensor(old) and torch.is_tensor(new) and recorder.has_read(old)):
        return False
    return bool(old.dtype == new.dtype and old.shape == new.shape)


def _is_repeat(first: list[Call], was: list[Any], second: list[Call], now: list[Any]) -> bool:
    """Whether a second run returns what the first did, and makes no further write."""
    kept = {value for call in first for value in call.results if value.base is None}
    if any(value.root in kept for call in second for value in call.written()):
        return False

    # Values that are computed in the same way from the same inputs and weights get one number.
    numbers: dict[Value, int] = {}
    recipes: dict[Any, int] = {}

    def identity(leaf: Any) -> Any:
        if isinstance(leaf, Value):
            return "value", numbers.get(leaf, leaf.weight_key or leaf)
        return key_of(leaf)

    for call in (*first, *second):
        arguments = _frozen(map_leaves(identity, list(call.arguments.values())))
        for at, value in enumerate(call.results):
            numbers[value] = recipes.setdefault((call.operator, arguments, at), len(recipes))

    def writes(calls: list[Call]) -> set[int]:
        return {numbers[value] for call in calls if call.written() for value in call.results}

    return list(map(identity, was)) == list(map(identity, now)) and writes(second) <= writes(first)


def _frozen(tree: Any) -> Any:
    return tuple(map(_frozen, tree)) if isinstance(tree, list) else tree
