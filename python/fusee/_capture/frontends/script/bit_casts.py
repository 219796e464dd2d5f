"""Tells `view(dtype)` from `view(size)`: TorchScript compiles both to `view([an integer])`.

The graph shows where a computed integer comes from. It pools equal constants, so that 3 and
`torch.int32` are one node, and for those the source is asked. Each answer is True for a dtype,
False for a size, or None.
"""

import ast
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from fusee import _torch_private as private
from fusee._capture.frontends.script.dtypes import CODES, Code, dtype_of
from fusee._capture.frontends.script.graph import Node
from fusee._capture.refusals import UncapturableError
from fusee._capture.shapes.numbers import hint

# The calls that lead to a node, and then the node.
Path = tuple[Node, ...]

_GIVE_DTYPES = {"dtype", "result_type", "promote_types", "get_default_dtype"}
_PASS_ON = {"__getitem__", "ListUnpack", "slice", "pop", "list", "unchecked_cast"}
_GIVE_SIZES = {"size", "shape", "numel", "len", "dim", "Int", "IntImplicit", "item", "tolist"}
_ARITHMETIC = {"add", "sub", "mul", "neg", "floordiv", "remainder", "min", "max", "sum", "abs"}


def _agreed(answers: Iterable[bool | None]) -> bool | None:
    distinct = set(answers)
    return distinct.pop() if len(distinct) == 1 else None


def _name(node: Any) -> str:
    return str(node.kind().partition("::")[2])


def _by_uses(value: Any) -> Iterator[bool]:
    for use in value.uses():
        user = use.user
        if _name(user) == "ListConstruct":
            takers = {_name(each.user) for each in user.output().uses()}
            if user.inputsSize() > 1 and takers & {"view", "reshape"}:
                yield False
        elif _name(user) in _ARITHMETIC:
            yield False
        elif user.kind().startswith("aten::") and "::" in user.schema():
            parameters = private.parse_schema(user.schema()).arguments[use.offset :]
            if parameters and parameters[0].name == "dtype":
                yield True


def _by_graph(value: Any, path: Path) -> bool | None:
    node = value.node()
    name = _name(node)
    if name in _GIVE_DTYPES | _GIVE_SIZES | _ARITHMETIC:
        return name in _GIVE_DTYPES
    if name in _PASS_ON:
        return _by_graph(node.inputsAt(0), path)
    if name == "If":
        return _agreed(_by_graph(list(x.outputs())[value.offset()], path) for x in node.blocks())
    if name == "GetAttr":
        # A module keeps a dtype as a bare integer, so only its other uses can tell.
        readers = (x.user for x in node.input().uses() if _name(x.user) == name)
        same = (x.output() for x in readers if x.s("name") == node.s("name"))
        return _agreed(answer for each in same for answer in _by_uses(each))
    if name == "Param" and node.owningBlock().owningNode() is None:
        return _of_parameter(value, path)
    return None


def _of_parameter(value: Any, path: Path) -> bool | None:
    at, function = value.offset(), path[-1].source.function
    if len(path) == 1:
        # Python passed an integer, which eager takes for a size.
        name = value.debugName().partition(".")[0]
        return function is not None and _is_declared_dtype(name, function)
    caller, call = path[-2], path[-2].source.call
    given = list(caller.original.inputs())[caller.name == "CallFunction" :]
    if at >= len(given):
        return None
    written: list[ast.expr] = []
    if call and caller.name != "fork" and not any(type(x) is ast.Starred for x in call.args):
        written = call.args[at - (caller.name == "CallMethod") :]
        # A function's own calls are inlined in it, so the node may be of another function.
        named = caller.original.inputsAt(0).node() if caller.name == "CallFunction" else None
        if function is not None and function.name == (named or caller.original).s("name"):
            names = [x.arg for x in (*function.args.args, *function.args.kwonlyargs)][at : at + 1]
            written = written + [each.value for each in call.keywords if each.arg in names]
    return _reading(given[at], written[0] if written else None, path[:-1])


def _is_declared_dtype(name: str, function: ast.FunctionDef) -> bool:
    parameters = [*function.args.args, *function.args.kwonlyargs]
    texts = (ast.unparse(x.annotation) for x in parameters if x.arg == name and x.annotation)
    return any("torch.dtype" in text for text in texts)


def _items(text: ast.expr) -> list[ast.expr | None]:
    return list(text.elts) if isinstance(text, (ast.List, ast.Tuple)) else [None]


def _bindings(name: str, function: ast.FunctionDef) -> Iterator[ast.expr | None]:
    """All that a function assigns to a variable, with None for what cannot be followed."""
    values: dict[ast.AST, list[ast.expr | None]] = {}
    for node in ast.walk(function):  # A statement comes before its targets.
        if isinstance(node, ast.Assign):
            values.update((target, [node.value]) for target in node.targets)
        elif isinstance(node, ast.AnnAssign):
            values[node.target] = [node.value]
        elif isinstance(node, ast.AugAssign):
            values[node.target] = [ast.Constant(0)]
        elif isinstance(node, (ast.For, ast.comprehension)):
            is_range = ast.unparse(node.iter).startswith("range(")
            values[node.target] = [ast.Constant(0)] if is_range else _items(node.iter)
        elif isinstance(node, ast.arg) and node.arg == name:
            yield None
        elif isinstance(node, ast.Name) and node.id == name and type(node.ctx) is ast.Store:
            yield from values.get(node, [None])


def _by_text(
    text: ast.expr | None, function: ast.FunctionDef | None, seen: tuple[str, ...] = ()
) -> bool | None:
    match text:
        case ast.Attribute(value=ast.Name(id="torch")):
            return True  # Scripting takes no other integer from that module.
        case ast.Constant() | ast.BinOp() | ast.UnaryOp():
            return False
        case ast.List() | ast.Tuple():
            # A dtype in brackets is no argument of `view`, but the list may be subscripted.
            return None if any(_by_text(x, function, seen) for x in text.elts) else False
        case ast.IfExp(body=body, orelse=other):
            return _agreed(_by_text(each, function, seen) for each in (body, other))
        case ast.Name(id=name) if function is not None and name not in seen:
            if _is_declared_dtype(name, function):
                return True
            return _agreed(_by_text(x, function, (*seen, name)) for x in _bindings(name, function))
    return None


def _reading(value: Any, text: ast.expr | None, path: Path) -> bool | None:
    answer = _by_graph(value, path)
    if answer is None and value.type().kind() != "IntType" and _name(value.node()) != "Constant":
        return None  # The text is of a container, and not of the integer.
    return _by_text(text, path[-1].source.function) if answer is None else answer


def _as_written(path: Path) -> bool | None:
    node = path[-1]
    sizes, call = node.original.inputsAt(1), node.source.call
    if call is None and not node.source.is_scripted:
        return False  # Tracing cannot record a bit cast.
    given = [*call.args, *(each.value for each in call.keywords)] if call else [None]
    if isinstance(given[-1], (ast.List, ast.Tuple, ast.Starred)):
        return False
    if _name(sizes.node()) == "ListConstruct" and sizes.node().inputsSize() == 1:
        return _reading(sizes.node().input(), given[-1], path)
    # Any other list is the program's own, unless freezing has folded it.
    return _name(sizes.node()) == "Constant" and _by_text(given[-1], node.source.function)


def _by_sizes(tensor: torch.Tensor, number: int, is_example: bool) -> bool:
    """The one reading under which the example runs."""
    dtype, count = dtype_of(number), hint(tensor.numel())
    if is_example and count not in (None, number):
        return True
    if count == number:
        row = hint(tensor.shape[-1]) * tensor.dtype.itemsize if tensor.ndim else None
        fits = dtype.itemsize == tensor.dtype.itemsize or (row and row % dtype.itemsize == 0)
        is_same = dtype == tensor.dtype and tensor.ndim == 1
        if is_same or (is_example and not fits):
            return False
    raise UncapturableError(
        f"TorchScript does not say whether it calls view({number}) or view({dtype}); put a size "
        "in brackets, as in view([n]), or name the dtype in the call"
    )


class BitCasts:
    def __init__(self) -> None:
        self._written: dict[Path, bool | None] = {}
        # Decided once, so that a call means the same at every size.
        self._forced: dict[tuple[Path, int], bool] = {}

    def is_cast(self, path: Path, tensor: Any, number: Any, is_example: bool) -> bool:
        if isinstance(number, (Code, torch.dtype)):
            return True
        if isinstance(number, int) and number not in CODES.values():
            return False
        if path not in self._written:
            self._written[path] = _as_written(path)
        if self._written[path] is not None or not isinstance(number, int):
            return bool(self._written[path])
        if (path, number) not in self._forced:
            self._forced[path, number] = _by_sizes(tensor, number, is_example)
        return self._forced[path, number]
