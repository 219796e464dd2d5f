"""A TorchScript graph as plain Python data, read once however often it runs."""

import ast
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import torch

from fusee import _torch_private as private
from fusee._capture.frontends.script.source import Source

Name = int  # Of a value, within one function.


@cache
def _operator(schema: str) -> Any:
    if "::" not in schema:
        return None
    namespace, _, name = schema.partition("(")[0].partition("::")
    name, _, overload = name.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), name, None), overload or "default", None)


def _inlined(method: str | None, callee_type: Any, *types: Any) -> "Block":
    """Python cannot reach a function or a class from its type, but it can inline a call of it."""
    graph: Any = private.ScriptGraph()
    if method is None:
        constant = graph.insertNode(graph.create("prim::Constant"))
        callee = constant.output().setType(callee_type)
    else:
        callee = graph.addInput().setType(callee_type)
    arguments = [callee, *(graph.addInput().setType(each) for each in types)]
    call = graph.create("prim::CallMethod" if method else "prim::CallFunction", arguments)
    graph.registerOutput(graph.insertNode(call.s_("name", method or "")).output())
    private.inline_calls(graph)
    return Block.of(graph)


@dataclass(eq=False)
class Node:
    kind: str
    inputs: list[Name]
    outputs: list[Name]
    blocks: list["Block"]
    original: Any
    _callees: dict[str | None, "Block"] = field(default_factory=dict)

    @staticmethod
    def of(node: Any) -> "Node":
        blocks = [node.g("Subgraph")] if node.kind() == "prim::fork" else node.blocks()
        inputs, outputs = ([x.unique() for x in each] for each in (node.inputs(), node.outputs()))
        return Node(node.kind(), inputs, outputs, list(map(Block.of, blocks)), node)

    @cached_property
    def name(self) -> str:
        return self.kind.partition("::")[2]

    @cached_property
    def source(self) -> Source:
        return Source(self.original.sourceRange())

    @cached_property
    def operator(self) -> Any:
        """The overload that the node calls, or None for one of the language's own constructs."""
        return _operator(self.original.schema())

    @cached_property
    def constant(self) -> Any:
        if self.kind == "prim::ConstantMKLDNNTensor":
            with private.without_dispatch_modes():
                return self.attribute("value").to_dense()
        return self.original.output().toIValue()

    @cached_property
    def bool_scalars(self) -> dict[int, Name | bool]:
        """By position, the bools that scripting made into ints: a value, or a literal.

        That would give `torch.full(size, True)` another type than in eager.
        """
        if (
            self.operator is None
            or "Tensor" not in str(private.schema(self.operator)).rpartition(">")[2]
        ):
            return {}
        found: dict[int, Name | bool] = {}
        pairs = zip(private.schema(self.operator).arguments, self.original.inputs(), strict=False)
        for at, (parameter, value) in enumerate(pairs):
            if parameter.type.kind() != "NumberType" or value.type().kind() != "IntType":
                continue
            maker = value.node()
            if maker.kind() == "aten::Int" and maker.input().type().kind() == "BoolType":
                # A conversion that was written out has a place of its own in the source.
                if maker.sourceRange() == self.original.sourceRange():
                    found[at] = maker.input().unique()
            elif maker.kind() == "prim::Constant" and value.toIValue() in (0, 1):
                written = self.source.argument(at, parameter.name)
                if isinstance(written, ast.Constant) and isinstance(written.value, bool):
                    found[at] = written.value
        return found

    @property
    def result_type(self) -> Any:
        return self.original.output().type()

    def attribute(self, name: str) -> Any:
        return getattr(self.original, self.original.kindOf(name))(name)

    def callee(self, method: str | None, inputs: int) -> "Block":
        """The body of the function that is the first input, or of a method of its class."""
        if method not in self._callees:
            types = [each.type() for each in self.original.inputs()]
            types += [private.ScriptNone.get()] * (inputs - len(types))
            self._callees[method] = _inlined(method, *types)
        return self._callees[method]


@dataclass(eq=False)
class Block:
    inputs: list[Name]
    nodes: list[Node]
    outputs: list[Name]
    original: Any  # Keeps the nodes alive.

    @staticmethod
    def of(block: Any) -> "Block":
        inputs, outputs = ([x.unique() for x in each] for each in (block.inputs(), block.outputs()))
        return Block(inputs, list(map(Node.of, block.nodes())), outputs, block)

    @cached_property
    def free(self) -> list[Name]:
        """The values that the block reads from around it."""
        read = dict.fromkeys(self.outputs)
        for node in self.nodes:
            inner = [] if node.kind == "prim::fork" else node.blocks
            read.update(dict.fromkeys([*node.inputs, *(x for each in inner for x in each.free)]))
        own = {*self.inputs, *(name for node in self.nodes for name in node.outputs)}
        return [name for name in read if name not in own]
