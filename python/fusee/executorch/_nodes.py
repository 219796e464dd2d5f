"""Reads the nodes of exported graphs, in the ATen dialect or the edge dialect."""

import operator
from collections.abc import Iterator
from typing import Any

from torch.fx import GraphModule, Node

from fusee import _torch_private as private
from fusee._capture.nested import tensors_in


def example(node: Node) -> Any:
    """The node's result as fake tensors and symbolic numbers."""
    return node.meta.get("val")


def gives_tensors(node: Node) -> bool:
    return bool(tensors_in(example(node)))


def is_item(node: Node) -> bool:
    """Whether a node picks one of the results of the node before it."""
    return node.target is operator.getitem


def aten_operator(target: Any) -> Any:
    """The operator that one of the edge dialect wraps, or else the target itself."""
    is_pytorchs = isinstance(target, (private.OperatorBase, private.OpOverloadPacket))
    return target if is_pytorchs else private.wrapped_operator(target)


def operator_name(node: Node) -> str:
    target = aten_operator(node.target)
    return str(target) if isinstance(target, private.OpOverload) else target.__name__


def module_stack(node: Node) -> list[tuple[str, str]]:
    """The path and the class's name of each module that was running, from the outermost."""
    return list((node.meta.get("nn_module_stack") or {}).values())


def calls(module: GraphModule) -> list[Node]:
    return [node for node in module.graph.nodes if node.op == "call_function"]


def bodies(node: Node) -> list[GraphModule]:
    """The graphs that a branch or a loop runs."""
    fetches = (each for each in node.all_input_nodes if each.op == "get_attr")
    fetched = (operator.attrgetter(str(x.target))(node.graph.owning_module) for x in fetches)
    return [each for each in fetched if isinstance(each, GraphModule)]


def nested_calls(module: GraphModule) -> Iterator[Node]:
    for node in calls(module):
        yield node
        for body in bodies(node):
            yield from nested_calls(body)
