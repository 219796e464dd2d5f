"""Has the delegates enforce a program's conditions on sizes, which a `.pte` file does not hold.

Each delegate checks the ranges and guards of the sizes that it can see. So that one of them sees
them all, the program gets an assertion that reads the inputs' sizes. It is never run.
"""

import copy
import operator
from itertools import filterfalse
from typing import Any
from weakref import WeakKeyDictionary

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Graph, Node

from fusee import _torch_private as private
from fusee._capture.frontends.declared_sizes import is_linear
from fusee._capture.frontends.exported import guard_scope
from fusee.executorch import _nodes

_MESSAGE = "Fusee's first delegate checks these sizes."
_Size = tuple[int, int | None, torch.SymInt]  # An input's position, and its axis if it has any.
# The edge dialect has only the ranges that tracing assumed, in which no size is below 2. These are
# the ones that each program declared, and how many guards it had before it was traced again.
_DECLARED: WeakKeyDictionary[Any, tuple[dict[Any, Any], int]] = WeakKeyDictionary()


def _inputs(program: ExportedProgram) -> list[Node]:
    placeholders = program.graph.find_nodes(op="placeholder")
    specs = zip(placeholders, program.graph_signature.input_specs, strict=True)
    return [node for node, spec in specs if spec.kind is InputKind.USER_INPUT]


def _sizes_by_symbol(inputs: list[Node]) -> dict[Any, _Size]:
    """For each symbol that a call can work out, a size that tells it."""
    found: dict[Any, _Size] = {}
    for at, fake in enumerate(map(_nodes.example, inputs)):
        for axis, size in enumerate(fake.shape) if torch.is_tensor(fake) else [(None, fake)]:
            if isinstance(size, torch.SymInt) and is_linear(size.node.expr):
                (symbol,) = size.node.expr.free_symbols
                found.setdefault(symbol, (at, axis, size))
    return found


def _environments(sizes: dict[Any, _Size]) -> set[Any]:
    return {size.node.shape_env for *_, size in sizes.values()}


def note_conditions(program: ExportedProgram) -> None:
    inputs, codes = _inputs(program), private.guards_code(program)
    for env in _environments(_sizes_by_symbol(inputs)) - set(_DECLARED):
        # A loaded program has its guards only as code. Testing one puts it in the environment.
        if len(env.guards) < len(codes):
            fakes = list(map(_nodes.example, inputs))
            call = private.pytree.tree_unflatten(fakes, program.call_spec.in_spec)
            for code in codes:
                bool(eval(code, guard_scope(program, *call)))
        _DECLARED[env] = program.range_constraints, len(env.guards)


def with_size_reader(program: ExportedProgram) -> ExportedProgram:
    """A copy with that assertion. ExecuTorch removes it again if no delegate takes it."""
    if not _sizes_by_symbol(_inputs(program)) or size_reader(program.graph):
        return program
    program = copy.copy(program)
    private.set_graph_module(program, copy.deepcopy(program.graph_module))
    graph, inputs = program.graph, _inputs(program)
    with graph.inserting_before(graph.output_node()):
        total: Any = 1
        for at, axis, _ in _sizes_by_symbol(inputs).values():
            size = inputs[at]
            if axis is not None:
                size = graph.call_function(torch.ops.aten.sym_size.int, (size, axis))
            total = graph.call_function(operator.add, (size, total))
        tensor = graph.call_function(torch.ops.aten.scalar_tensor.default, (total,))
        graph.call_function(private.assert_async, (tensor, _MESSAGE))
    program.graph_module.recompile()
    return program


def size_reader(graph: Graph) -> list[Node]:
    """That assertion and the tensor that it tests, or nothing."""
    for node in reversed(graph.nodes):
        if _nodes.aten_operator(node.target) is private.assert_async and node.args[1] == _MESSAGE:
            return [node, *(x for x in node.all_input_nodes if _is_scalar_tensor(x))]
    return []


def _is_scalar_tensor(node: Node) -> bool:
    return _nodes.aten_operator(node.target) is torch.ops.aten.scalar_tensor.default


def guarded(part: ExportedProgram) -> ExportedProgram:
    """A delegate's part of a program, with the guards that concern its own inputs."""
    for node in size_reader(part.graph):
        part.graph.erase_node(node)
    part.graph_module.recompile()
    sizes = _sizes_by_symbol(_inputs(part))
    names = {symbol: sympy.Symbol(_code_for(*size), integer=True) for symbol, size in sizes.items()}
    guards, ranges = [], dict(part.range_constraints)
    # The part's sizes still belong to the whole program's environment, which has its guards.
    for env in _environments(sizes):
        own_ranges, count = _DECLARED.get(env) or (private.named_ranges(env), len(env.guards))
        for symbol, declared in own_ranges.items():
            if symbol in ranges and ranges[symbol].lower == 2 and declared.lower < 2:
                ranges[symbol] = type(declared)(declared.lower, ranges[symbol].upper)
        found = [env.replace(each.expr) for each in env.guards]
        for guard in (*found[:count], *filterfalse(_only_excludes_one, found[count:])):
            if guard.free_symbols and guard.free_symbols <= names.keys():
                guards.append(private.PythonPrinter().doprint(guard.xreplace(names)))
    alone = copy.copy(part)
    private.set_conditions(alone, guards, ranges)
    return alone


def _only_excludes_one(guard: Any) -> bool:
    """Tracing a loaded program again adds such a guard wherever an axis might broadcast."""
    from_two = {x: sympy.Dummy(integer=True, nonnegative=True) + 2 for x in guard.free_symbols}
    return sympy.expand(guard.xreplace(from_two)) is sympy.true


def _code_for(position: int, axis: int | None, size: torch.SymInt) -> str:
    """The value of the size's symbol, as a guard's code writes it."""
    code = f"L['flat_args'][{position}]" + ("" if axis is None else f".size()[{axis}]")
    offset, rest = size.node.expr.as_coeff_Add()
    factor, _ = rest.as_coeff_Mul()
    return code if (offset, factor) == (0, 1) else f"(({code} - {offset}) // {factor})"
