"""Asks Fusee whether it takes a node, by capturing and lowering that node alone."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from fusee import _core
from fusee import _torch_private as private
from fusee._capture.driver.build import rehearse
from fusee._capture.frontends.declared_sizes import DeclaredSizes
from fusee._capture.frontends.example import Example
from fusee._capture.frontends.exported import Interpreter
from fusee._capture.frontends.modules import Modules
from fusee._capture.frontends.subject import Subject
from fusee._capture.recording.environment import active_recorder
from fusee._capture.refusals import refusals_in
from fusee._capture.shapes.numbers import SYMBOLIC
from fusee.executorch import _nodes


class Support:
    """Remembers each answer, because a model repeats its layers and ExecuTorch its questions."""

    def __init__(self) -> None:
        self._reasons: dict[object, str] = {}

    def reason_against(self, node: Node, ranges: Mapping[Any, Any]) -> str:
        """Why Fusee does not take the node, or nothing if it does."""
        if _nodes.is_item(node) or _is_about_sizes(node):
            return ""
        arguments = map_arg((node.args, node.kwargs), _description), _results_read(node)
        key = node if _nodes.bodies(node) else (_nodes.aten_operator(node.target), repr(arguments))
        if key not in self._reasons:
            try:
                rehearse(_subject(node, ranges))
                self._reasons[key] = ""
            except _core.Error as error:
                self._reasons[key] = _reason_in(error)
        return self._reasons[key]


def _is_about_sizes(node: Node) -> bool:
    name = _nodes.operator_name(node)
    if name.startswith(("aten.sym_size.", "aten.sym_constrain_range", "aten._assert_scalar.")):
        return True
    is_pythons = not isinstance(_nodes.aten_operator(node.target), private.OperatorBase)
    return is_pythons and not any(map(_nodes.gives_tensors, (node, *node.all_input_nodes)))


def _results_read(node: Node) -> list[Any]:
    """Of several results, Fusee may lack those that only a backward pass reads."""
    return [user.args[1] for user in node.users if _nodes.is_item(user) and user.users]


def _description(node: Node) -> Any:
    fake = _nodes.example(node)
    if not isinstance(fake, torch.Tensor):
        return f"{type(fake).__name__} {fake}"
    return f"{fake.dtype} {fake.device} {fake.shape} {fake.layout}"


def _subject(node: Node, ranges: Mapping[Any, Any]) -> Subject:
    fetched = [each for each in node.all_input_nodes if each.op == "get_attr"]
    given = [each for each in node.all_input_nodes if each.op != "get_attr"]
    fakes = list(map(_nodes.example, given))
    for fake in fakes:
        is_tensor = isinstance(fake, torch.Tensor)
        if is_tensor and (fake.device.type != "cpu" or fake.layout != torch.strided):
            raise _core.UnsupportedError("A tensor is sparse, or not on the CPU.")
        if not is_tensor and not isinstance(fake, (*SYMBOLIC, int, float)):
            raise _core.UnsupportedError(f"It takes a {type(fake).__name__}.")
    sizes = DeclaredSizes(fakes, ranges)

    def run(*inputs: Any) -> Any:
        recorder, module = active_recorder(), node.graph.owning_module
        assert module is not None
        interpreter = Interpreter(module, recorder)
        interpreter.env = dict(zip(given, inputs, strict=True))
        interpreter.env.update((each, interpreter.run_node(each)) for each in fetched)
        result, read = interpreter.run_node(node), _results_read(node)
        return [result[at] for at in read] if read else result

    example = Example(run, tuple(sizes.leaves), {})
    plan = sizes.plan_for(example)
    return Subject(run, example, plan, Modules({}, {}), is_hosted=True, has_free_numbers=False)


def _reason_in(error: _core.Error) -> str:
    """An error's cause without its place, which differs among the nodes that share the answer."""
    return next((each.cause for each in refusals_in(error)), str(error).rstrip("."))
