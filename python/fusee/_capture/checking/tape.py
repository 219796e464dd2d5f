"""Notes the operators of an eager run with their results, and can run them again or undo them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from fusee import _torch_private as private
from fusee._capture import origin
from fusee._capture.schemas import UNINITIALISED
from fusee._torch_private import pytree

# Batch normalisation updates these, though its schema does not say so.
_WRITTEN_UNDECLARED = {"running_mean", "running_var"}


@dataclass
class Step:
    operator: Any
    arguments: tuple[Any, Any]
    results: list[torch.Tensor]
    # The results' elements, before any later write.
    elements: list[torch.Tensor]
    source: str
    module: str


def _tensors(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _written(operator: Any, args: Any, kwargs: Any) -> list[torch.Tensor]:
    parameters = (
        private.schema(operator).arguments if isinstance(operator, private.OpOverload) else []
    )
    return _tensors(
        [
            args[at] if at < len(args) else kwargs.get(each.name)
            for at, each in enumerate(parameters)
            if each.is_write or each.name in _WRITTEN_UNDECLARED
        ]
    )


def _run(operator: Any, args: Any, kwargs: Any) -> Any:
    result = operator(*args, **kwargs)
    return result.zero_() if operator.__name__.partition(".")[0] in UNINITIALISED else result


class Tape(private.HiddenFromDynamo, private.DispatchMode):  # type: ignore[misc]
    def __init__(self, path_of: Callable[[torch.nn.Module | None], str]) -> None:
        super().__init__()
        self.steps: list[Step] = []
        # Each tensor that the run wrote to but did not make, with its elements before the write.
        self.overwritten: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._path_of = path_of
        # Weak, and so they keep an address from being used again without keeping the elements.
        self._made: set[StorageWeakRef] = set()

    def __torch_dispatch__(
        self, operator: Any, _: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        for tensor in _written(operator, args, kwargs):
            if _memory(tensor) not in self._made:
                self.overwritten.append((tensor.detach(), tensor.clone()))
        result = _run(operator, args, kwargs)
        results = _tensors(result)
        self._made |= set(map(_memory, results)) - set(map(_memory, _tensors((args, kwargs))))
        if results or _written(operator, args, kwargs):
            place = origin.current_line(), self._path_of(origin.current_module())
            elements = [tensor.clone() for tensor in results]
            self.steps.append(Step(operator, (args, kwargs), results, elements, *place))
        return result

    def undo(self) -> None:
        for tensor, before in reversed(self.overwritten):
            if tensor.shape == before.shape:
                with torch.inference_mode(tensor.is_inference()):
                    tensor.data.copy_(before)

    def replay(self, inputs: Sequence[Any], stand_ins: Sequence[Any]) -> list[list[torch.Tensor]]:
        """The results of every step, with other tensors in the place of the run's inputs."""
        values = dict(zip(map(id, inputs), stand_ins, strict=True))
        elements = []
        for step in self.steps:
            given = pytree.tree_map_only(
                torch.Tensor, lambda x: values.get(id(x), x), step.arguments
            )
            results = _tensors(_run(step.operator, *given))
            values.update(zip(map(id, step.results), results, strict=True))
            elements.append([tensor.clone() for tensor in results])
        return elements


def _memory(tensor: torch.Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())
