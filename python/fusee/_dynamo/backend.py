"""What `torch.compile(model, backend="fusee")` calls for each graph that Dynamo finds."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import GraphModule
from torch.fx.node import map_arg

from fusee._dynamo.options import Options
from fusee._dynamo.partition import Partition


def compile_graph(
    module: GraphModule,
    _examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compiling waits for the first call, which has real weights and the right autocast state."""
    *body, output = module.graph.nodes
    inputs = [node for node in body if node.op == "placeholder"]
    steps = [node for node in body if node.op != "placeholder"]
    outputs = output.all_input_nodes
    partition = Partition(module, Options.of(options or {}, mode), steps, inputs, outputs)
    if output.args[0] == tuple(outputs):
        return lambda *args: tuple(partition(args))
    return lambda *args: map_arg(
        output.args[0], dict(zip(outputs, partition(args), strict=True)).__getitem__
    )
