"""The function that is captured for a region, and what makes its results behave as eager's do.

A compiled model returns new, contiguous tensors. So it is asked only for those that own their
memory, each with its axes in eager's order, and PyTorch then takes the views of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import GraphModule, Node

from fusee import _core
from fusee import _torch_private as private
from fusee._capture.nested import tensors_in
from fusee._capture.recording.environment import active_recorder
from fusee._capture.recording.recorder import Recorder
from fusee._capture.refusals import UncapturableError
from fusee._capture.shapes.layout import Layout
from fusee._capture.shapes.numbers import hint, require
from fusee._dynamo import nodes
from fusee._dynamo.arguments import Arguments
from fusee._torch_private import share_memory


class WritesWeightsError(_core.Error):
    """The region writes to inputs that were to be frozen."""

    def __init__(self, positions: list[int]) -> None:
        super().__init__()
        self.positions = positions


def tag_of(position: int) -> str:
    """What stands for a line where a refusal is to name a node."""
    return f"<node {position}>"


@dataclass
class Finish:
    """Turns a model's results into the region's. Each variant returns its own, as a constant."""

    module: GraphModule
    inputs: Sequence[Node]
    outputs: Sequence[Node]
    computed: list[Node] = field(default_factory=list)
    # For each computed tensor that is not contiguous in eager, where its axes went.
    places: dict[int, list[int]] = field(default_factory=dict)
    # In order: a view to take, or an in-place operator with the argument that it returns.
    aliases: list[tuple[Node, Node | None]] = field(default_factory=list)

    def __call__(self, args: Sequence[Any], results: list[Any]) -> Sequence[Any]:
        if self.places:
            tensors = tensors_in(results)
            for at, places in self.places.items():
                shape, strides = tensors[at].shape, tensors[at].stride()
                tensors[at].as_strided_([shape[i] for i in places], [strides[i] for i in places])
        # An empty tensor is often there to be grown by `out=`, which Fusee's memory cannot be.
        results = [x.clone() if torch.is_tensor(x) and x.numel() == 0 else x for x in results]
        if not self.aliases:
            return results
        values = dict(zip((*self.inputs, *self.computed), (*args, *results), strict=True))
        for node, same in self.aliases:
            values[node] = nodes.run(self.module, node, values) if same is None else values[same]
        return [values[node] for node in self.outputs]


class Body:
    def __init__(
        self,
        module: GraphModule,
        steps: Sequence[Node],
        outputs: Sequence[Node],
        arguments: Arguments,
        args: Sequence[Any],
        tagged: bool,
    ) -> None:
        self._graph = module, steps, outputs
        self._arguments = arguments
        # Detached, or autocast would keep the stand-ins for their casts in its cache.
        self._args = [x.detach() if at in arguments.frozen else x for at, x in enumerate(args)]
        # Whether errors are to name a node's position instead of its line.
        self._tagged = tagged

    def run(self, *given: Any) -> tuple[Finish, list[Any]]:
        recorder = active_recorder()
        module, steps, outputs = self._graph
        inputs = self._arguments.inputs
        values = dict(zip(inputs, self._arguments.restored(given, self._args), strict=True))
        # Capture takes every input to be dense, and so may find a view where eager makes a copy.
        with_gaps = {
            recorder.value_of(stand_in)
            for node, arg in zip(inputs, self._args, strict=True)
            for stand_in, real in zip(*map(tensors_in, (values[node], arg)), strict=True)
            if stand_in is not real and Layout.of(real).has_gaps()
        }
        aliases: dict[Node, Node | None] = {}
        for at, node in enumerate(steps):
            recorder.module = nodes.module_path(node)
            recorder.recording.sizes.line = tag_of(at) if self._tagged else nodes.line(node)
            self._run_node(recorder, node, values, aliases, with_gaps)
        recorder.recording.sizes.line = ""

        self._require_frozen_unwritten(recorder, values)
        finish = Finish(module, inputs, outputs)
        needed = set(outputs)
        for node in reversed(steps):
            if node in needed and node in aliases:
                same = aliases[node]
                finish.aliases.insert(0, (node, same))
                needed.update(node.all_input_nodes if same is None else [same])
            elif node in needed:
                finish.computed.insert(0, node)
        results = [values[node] for node in finish.computed]
        return finish, _in_memory_order(results, finish.places)

    def _run_node(
        self,
        recorder: Recorder,
        node: Node,
        values: dict[Node, Any],
        aliases: dict[Node, Node | None],
        with_gaps: set[Any],
    ) -> None:
        if node.target is private.assert_scalar:
            condition = node.args[0]
            require(values[condition] if isinstance(condition, Node) else condition)
            values[node] = None
            return
        start = len(recorder.recording.calls)
        result = values[node] = nodes.run(self._graph[0], node, values)
        made = [recorder.value_of(tensor) for tensor in tensors_in(result)]
        if not made:
            return
        if same := [each for each in node.all_input_nodes if values[each] is result]:
            aliases[node] = same[0]
            return
        read = tensors_in([values[each] for each in node.all_input_nodes])
        memory = {recorder.value_of(tensor).root for tensor in read}
        shared = [x.root in memory or bool(x.sometimes_base and nodes.is_view(node)) for x in made]
        if not any(shared):
            return
        if torch.is_tensor(result) and made[0].root in with_gaps and not nodes.is_view(node):
            values[node] = result.clone(memory_format=torch.contiguous_format)
        elif all(shared) and not any(call.written() for call in recorder.recording.calls[start:]):
            aliases[node] = None
        else:
            raise UncapturableError("it both computes and returns views of its arguments")

    def _require_frozen_unwritten(self, recorder: Recorder, values: dict[Node, Any]) -> None:
        memory = recorder.recording.written()
        written = [
            at
            for at, node in enumerate(self._arguments.inputs)
            if any(recorder.value_of(x) in memory for x in tensors_in(values[node]))
        ]
        targets = tensors_in([self._args[at] for at in written])
        frozen = self._arguments.frozen
        if hit := [i for i in frozen if any(share_memory(self._args[i], x) for x in targets)]:
            raise WritesWeightsError(hit)


def _in_memory_order(results: list[Any], places: dict[int, list[int]]) -> list[Any]:
    positions = iter(range(len(tensors_in(results))))

    def permuted(tensor: torch.Tensor) -> torch.Tensor:
        at, axes = next(positions), list(range(tensor.ndim))
        keys = [(hint(tensor.stride(axis)), hint(tensor.shape[axis])) for axis in axes]
        if any(None in key or 0 in key for key in keys):
            return tensor
        order = sorted(axes, key=keys.__getitem__, reverse=True)
        if order == axes:
            return tensor
        places[at] = [order.index(axis) for axis in axes]
        return tensor.permute(order)

    return nodes.map_tensors(permuted, results)  # type: ignore[no-any-return]
