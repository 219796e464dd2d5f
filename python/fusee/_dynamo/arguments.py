"""How the values that enter a region become the arguments of a compiled model."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from fusee._capture.nested import leaves, map_leaves
from fusee._capture.shapes.numbers import require
from fusee._dynamo import hosting, nodes


def _fakes(node: Node, value: Any) -> list[Any]:
    """What Dynamo knows of each leaf of a value, or None."""
    found, count = list(leaves(nodes.example(node))), len(list(leaves(value)))
    return found if len(found) == count and not hosting.is_laid_out_anew(node) else [None] * count


def _varying_axes(value: Any, fake: Any) -> dict[int, Any]:
    """Dynamo's size, if there is one, for each axis that may vary."""
    if not isinstance(value, torch.Tensor):
        return {}
    if not isinstance(fake, torch.Tensor) or fake.ndim != value.ndim:
        return dict.fromkeys(range(value.ndim))
    return {axis: size for axis, size in enumerate(fake.shape) if nodes.varies(size)}


class Arguments:
    """Leaves out frozen weights, fixed numbers, and integers that are sizes of the tensors."""

    def __init__(self, inputs: Sequence[Node], args: Sequence[Any], frozen: Sequence[int]) -> None:
        self.inputs, self.frozen = inputs, frozen
        self._thawed = sorted(set(range(len(args))) - set(frozen))
        self._is_nested = any(isinstance(value, (list, tuple)) for value in args)
        fakes = [fake for at in self._thawed for fake in _fakes(inputs[at], args[at])]
        self._axes = list(map(_varying_axes, self._flat(args), fakes))
        sizes = {x.node.expr for axes in self._axes for x in axes.values() if x is not None}
        self._sizes = {
            at: fake.node.expr
            for at, fake in enumerate(fakes)
            if isinstance(fake, torch.SymInt) and fake.node.expr in sizes
        }
        # Dynamo guards on the value of these.
        self._constants = {
            at: value
            for at, (value, fake) in enumerate(zip(self._flat(args), fakes, strict=True))
            if isinstance(fake, torch.SymFloat | torch.SymInt) and not nodes.varies(fake)
        }
        self._passed = sorted(set(range(len(fakes))) - self._sizes.keys() - self._constants.keys())
        specs = [
            dict.fromkeys(self._axes[at], torch.export.Dim.AUTO) or None for at in self._passed
        ]
        # A `dynamic_shapes` entry for each argument of the model, or False if all sizes are fixed.
        self.dynamic = any(specs) and specs

    def for_model(self, args: Sequence[Any]) -> list[Any]:
        values = self._flat(args)
        return [values[at] for at in self._passed] if len(self._passed) < len(values) else values

    def restored(self, given: Sequence[Any], args: Sequence[Any]) -> list[Any]:
        """Undoes `for_model` during capture. `args` are the real values, for the frozen weights."""
        values = dict(zip(self._passed, given, strict=True))
        sizes = self._relate_sizes(values)
        values.update(self._constants)
        values.update({at: sizes[expr] for at, expr in self._sizes.items()})
        flat = (values[at] for at in range(len(values)))
        return [
            value if at in self.frozen else map_leaves(lambda _: next(flat), value)
            for at, value in enumerate(args)
        ]

    def _relate_sizes(self, tensors: dict[int, Any]) -> dict[Any, Any]:
        """Tells capture what Dynamo guarantees, so that it looks for no other side of a branch."""
        sizes: dict[Any, Any] = {}
        for at, axes in enumerate(self._axes):
            for axis, theirs in axes.items():
                if theirs is not None:
                    ours, node = tensors[at].shape[axis], theirs.node
                    require(ours == sizes.setdefault(node.expr, ours))
                    if node.shape_env.bound_sympy(node.expr).lower >= 2:
                        require(ours >= 2)
        return sizes

    def _flat(self, args: Sequence[Any]) -> list[Any]:
        values = [args[at] for at in self._thawed]
        return list(leaves(values)) if self._is_nested else values
