"""Chooses the operators that ExecuTorch is not to decompose."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from executorch.exir.tracer import _default_decomposition_table
from torch.export import ExportedProgram
from torch.fx import Node

from fusee import _torch_private as private
from fusee.executorch import _nodes

Filter = Callable[[Node], bool]


def operators_to_keep(program: ExportedProgram, takes: Filter) -> tuple[list[Any], Filter | None]:
    nodes = [x for x in _nodes.nested_calls(program.graph_module) if _needs_keeping(x.target)]
    kept = dict.fromkeys(node.target for node in nodes if takes(node))
    # Without a filter ExecuTorch traces the program once less. But it then keeps all the calls of
    # an operator, and its verifier rejects one that it could not have decomposed.
    is_mixed = any(node.target in kept and not takes(node) for node in nodes)
    if not is_mixed and kept.keys() <= _decomposed():
        return list(kept), None
    # With a filter, it keeps only operators of one result.
    single: list[Any] = [
        each for each in kept if len(private.schema(_nodes.aten_operator(each)).returns) == 1
    ]
    return single, lambda node: node.target in single and takes(node)


@cache
def _decomposed() -> frozenset[Any]:
    return frozenset(_default_decomposition_table().keys())


def _needs_keeping(target: Any) -> bool:
    """Whether an operator makes new tensors, and would not reach the edge dialect as it is."""
    if not isinstance(target, private.OpOverload) or target.namespace != "aten":
        return False
    schema = private.schema(target)
    is_pure = all(each.alias_info is None for each in (*schema.arguments, *schema.returns))
    gives_tensors = any("Tensor" in str(each.type) for each in schema.returns)
    is_core = torch.Tag.core in target.tags or torch.Tag.view_copy in target.tags
    return is_pure and gives_tensors and (target in _decomposed() or not is_core)
