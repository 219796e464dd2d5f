"""Runs the nodes of Dynamo's graphs, and reads what Dynamo noted about them."""

import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from fusee import _torch_private as private
from fusee._capture import origin
from fusee._capture.nested import tensors_in
from fusee._capture.shapes.numbers import SYMBOLIC
from fusee._torch_private import pytree, share_memory


def run(module: GraphModule, node: Node, values: Mapping[Node, Any]) -> Any:
    target: Any = node.target
    if node.op == "get_attr":
        return operator.attrgetter(target)(module)
    args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
    if node.op == "call_method":
        return getattr(args[0], target)(*args[1:], **kwargs)
    return (module.get_submodule(target) if node.op == "call_module" else target)(*args, **kwargs)


def example(node: Node) -> Any:
    """The node's result as fake tensors and symbolic numbers."""
    return node.meta.get("example_value")


def map_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, function, value, lambda x: isinstance(x, torch.Size))


def touched(node: Node) -> list[torch.Tensor]:
    """The fake tensors that a node reads or returns."""
    return tensors_in([example(each) for each in (node, *node.all_input_nodes)])


def device(node: Node) -> torch.device | None:
    """Where a node computes: with its results, or if those are numbers, with what it reads."""
    found = [tensor.device for tensor in tensors_in(example(node)) or touched(node)]
    return next((each for each in found if each.type != "cpu"), found[0] if found else None)


def is_view(node: Node) -> bool:
    """Whether Dynamo found a result to share an argument's memory."""
    read = tensors_in([example(each) for each in node.all_input_nodes])
    return any(share_memory(x, y) for x in tensors_in(example(node)) for y in read)


def varies(number: Any) -> bool:
    return isinstance(number, SYMBOLIC) and bool(number.node.expr.free_symbols)


def is_weight(node: Node, value: Any) -> bool:
    """Whether a value is a parameter or buffer that the graph takes from a module."""
    is_static = isinstance(value, torch.nn.Parameter) or private.is_static_input(value)
    return is_static and node.op in ("placeholder", "get_attr")


def name(node: Node) -> str:
    is_operator = isinstance(node.target, (str, private.OpOverload, private.OpOverloadPacket))
    return str(node.target) if is_operator else getattr(node.target, "__name__", node.name)


def line(node: Node) -> str:
    return origin.line_of_stack_trace(node.meta.get("stack_trace") or "")


def module_path(node: Node) -> str:
    """Such as `layers.0`, which Dynamo writes as `L['self']._modules['layers']._modules['0']`."""
    stack = list((node.meta.get("nn_module_stack") or {}).values())
    path = re.sub(r"(?:\._modules)?\['?([^\]']*)'?\]", r".\1", stack[-1][0] if stack else "")
    return re.sub(r"^[LG]\.(self\.?)?", "", path)
