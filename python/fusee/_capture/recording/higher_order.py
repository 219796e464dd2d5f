"""`torch.cond`, `while_loop`, `scan` and `map`, as branches and loops of the recording."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from fusee._capture.recording import blocks
from fusee._capture.recording.recorder import Recorder
from fusee._capture.refusals import UncapturableError
from fusee._capture.shapes.numbers import hint, require
from fusee._torch_private import pytree

Function = Callable[..., Any]


class _Nesting:
    """Flattens what blocks return, which has to be nested alike each time."""

    _spec: Any = None

    def flatten(self, tree: Any) -> list[Any]:
        flat, spec = pytree.tree_flatten(tree)
        if self._spec not in (None, spec):
            raise UncapturableError("its branches give results that are nested differently")
        self._spec = spec
        return list(flat)

    def unflatten(self, flat: Sequence[Any]) -> Any:
        return pytree.tree_unflatten(flat, self._spec)


def _cond(recorder: Recorder, pred: Any, then: Function, otherwise: Function, operands: Any) -> Any:
    if not torch.is_tensor(pred) and hint(pred) is not None:
        # A condition on the arguments' sizes makes variants, as it does in Python's `if`.
        return (then if pred else otherwise)(*operands)
    nesting = _Nesting()
    results = blocks.conditional(
        recorder,
        pred,
        lambda: nesting.flatten(then(*operands)),
        lambda: nesting.flatten(otherwise(*operands)),
    )
    return nesting.unflatten(results)


def _while_loop(recorder: Recorder, test: Function, body: Function, first: Any, more: Any) -> Any:
    nesting = _Nesting()
    results = blocks.loop(
        recorder,
        first,
        lambda items: test(*items, *more),
        lambda items: nesting.flatten(body(*items, *more)),
    )
    if len(results) != len(first):
        raise UncapturableError("the body of its while_loop gives more values than it takes")
    return nesting.unflatten(results)


def _scan(recorder: Recorder, combine: Function, initial: Any, rows: Any, more: Any) -> Any:
    """The carried tensors come first among `combine`'s results, and the rest are stacked."""
    nesting, length = _Nesting(), rows[0].shape[0]
    for each in rows[1:]:
        require(each.shape[0] == length, "the tensors of a scan differ in length")
    is_tensor: list[bool] = []

    # The position is a tensor, and not a size, so that every round runs the same plan.
    def step(items: Sequence[Any]) -> list[Any]:
        at, *carried = items
        picked = (each.index_select(0, at).squeeze(0) for each in rows)
        flat = nesting.flatten(combine(*carried, *picked, *more))
        is_tensor[:] = (each is not None for each in flat)
        stacked = (each.unsqueeze(0) for each in flat[len(carried) :] if each is not None)
        return [at + 1, *flat[: len(carried)], *stacked]

    start = [torch.zeros(1, dtype=torch.int64), *initial]
    results = blocks.loop(recorder, start, lambda items: items[0] < length, step)
    stacks = (each.view(length, *each.shape[1:]) for each in results[len(start) :])
    tensors = iter([*results[1 : len(start)], *stacks])
    return nesting.unflatten([next(tensors) if present else None for present in is_tensor])


def _map(recorder: Recorder, function: Function, rows: Any, more: Any) -> Any:
    return _scan(recorder, function, (), rows, more)


_OPERATORS: dict[str, Function] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": _scan,
    "map_impl": _map,
}


def record(recorder: Recorder, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if operator.__name__ not in _OPERATORS:
        raise UncapturableError(f"it uses the control-flow operator {operator.__name__}")
    # The recorder sees for itself which arguments a body writes to.
    named = (value for name, value in kwargs.items() if name != "mutated_arg_indices")
    return _OPERATORS[operator.__name__](recorder, *args, *named)
