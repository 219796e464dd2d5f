"""Runs the nodes of a TorchScript function, one by one, under the recorder."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from fusee import _torch_private as private
from fusee._capture.frontends.script import containers, control, numbers, objects, onednn, tensors
from fusee._capture.frontends.script.bit_casts import BitCasts
from fusee._capture.frontends.script.graph import Block, Node
from fusee._capture.frontends.script.interface import Variables
from fusee._capture.frontends.script.merging import UNSET
from fusee._capture.frontends.script.objects import Mirror, Objects
from fusee._capture.frontends.script.run_time import ScriptError
from fusee._capture.frontends.script.source import is_library
from fusee._capture.frontends.script.traced_sizes import TracedSizes
from fusee._capture.nested import leaves
from fusee._capture.recording.stand_ins import Traced
from fusee._capture.refusals import UncapturableError
from fusee._capture.shapes.numbers import symbols_in

# Each flag doubles the variants, so further ones steer branches of the program.
_MOST_FLAGS_WITH_VARIANTS = 2
_WITHOUT_EFFECT = {"Print", "warn", "set_grad_enabled", "AddStatValue"}
_NARROWINGS = {"unchecked_cast", "unchecked_unwrap_optional", "_unwrap_optional"}
# These look at no more than their arguments' types, or at what is the same in every call.
_ANSWERS: dict[str, Callable[..., Any]] = {
    "__is__": containers.is_identical,
    "__isnot__": lambda a, b: numbers.FUNCTIONS["__not__"](containers.is_identical(a, b)),
    "wait": lambda result: result,
    "is_scripting": lambda: True,
    "has_torch_function": lambda *_: False,
    "Uninitialized": lambda: UNSET,
    "ListConstruct": lambda *items: list(items),
    "DictConstruct": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "EnumName": lambda member: member.name,
    "EnumValue": lambda member: member.value,
    "ModuleContainerIndex": objects.submodule,
}


class Interpreter:
    """One run of a function and of all that it calls."""

    def __init__(self, known: Objects, casts: BitCasts, args: list[Any]) -> None:
        self._objects = known
        self._casts = casts
        self.recorder = numbers.recorder()
        self.sizes = self.recorder.recording.sizes
        self._traced_sizes = TracedSizes()
        self._callers_line = self.sizes.current_line()
        self._callers: list[Node] = []
        self._entangled: dict[int, Any] = {}
        flags = (each for each in leaves(args) if isinstance(each, torch.SymBool))
        self._flags = {symbol for flag in flags for symbol in symbols_in(flag)}
        self._tested_flags: set[Any] = set()

    def call(self, body: Block, args: list[Any]) -> Any:
        with self._entered(args[0] if args and isinstance(args[0], Mirror) else None):
            results = self.run(body, args, {})
        return results[0] if len(results) == 1 else tuple(results)

    def run(self, block: Block, args: list[Any], variables: Variables) -> list[Any]:
        variables.update(zip(block.inputs, args, strict=True))
        for node in block.nodes:
            if node.kind in ("prim::Constant", "prim::ConstantMKLDNNTensor"):
                results = [self._constant(node)]
            else:
                self.locate(node)
                args = [variables[x] for x in node.inputs]
                for at, flag in node.bool_scalars.items():
                    args[at] = flag if isinstance(flag, bool) else variables[flag]
                    numbers.follow_eager()
                results = self._execute(node, args, variables)
            variables.update(zip(node.outputs, results, strict=True))
        return [variables[name] for name in block.outputs]

    def locate(self, node: Node) -> None:
        line = node.source.line or self.sizes.line or ""
        is_own = line and not (self._callers_line and is_library(line))
        self.sizes.line = line if is_own else self._callers_line

    def forget_traced_sizes(self) -> None:
        self._traced_sizes.forget()

    def is_further_flag(self, condition: Any) -> bool:
        """Whether a condition tests bool arguments alone, beyond those that get variants."""
        symbols = symbols_in(condition)
        if not symbols <= self._flags:
            return False
        if len(self._tested_flags | symbols) <= _MOST_FLAGS_WITH_VARIANTS:
            self._tested_flags |= symbols
        return not symbols <= self._tested_flags

    def entangle(self, copied: list[Any]) -> None:
        """Notes containers that a variable now has a copy of, where in some calls it has them."""
        self._entangled.update((id(each), each) for each in copied)

    def _check_write(self, target: Any) -> None:
        if isinstance(target, Traced):
            containers.refuse_write_if_listed(target._fusee_value)
        elif id(target) in self._entangled:
            raise UncapturableError("it changes a container that may have another name by now")

    @contextmanager
    def _entered(self, module: Mirror | None) -> Iterator[None]:
        """An error leaves the line as it is, for the message to name."""
        before = self._callers_line, self.sizes.line, self.recorder.module
        self._callers_line = self.sizes.line or self._callers_line
        if module is not None:
            self.recorder.module = self.recorder.path_of(module)
        try:
            yield
            self.sizes.line = before[1]
        finally:
            self._callers_line, _, self.recorder.module = before

    def _constant(self, node: Node) -> Any:
        value = node.constant
        if torch.is_tensor(value):
            self._traced_sizes.note_constant(value)
        return copy.copy(value) if isinstance(value, (list, dict)) else self._objects.adopt(value)

    def _execute(self, node: Node, args: list[Any], variables: Variables) -> list[Any]:
        if node.kind == "prim::If":
            return control.branch(self, node, args[0], variables)
        if node.kind == "prim::Loop":
            return control.loop(self, node, args, variables)
        if node.name in ("ListUnpack", "TupleUnpack"):
            items = containers.spelled_out(args[0])
            if len(items) != len(node.outputs):
                raise ValueError(f"expected {len(node.outputs)} items, and found {len(items)}")
            return list(items)
        if node.name == "ConstantChunk":
            return list(args[0].chunk(node.attribute("chunks"), node.attribute("dim")))
        is_call = node.name in ("CallFunction", "CallMethod", "fork")
        self._callers += [node] * is_call
        try:
            result = self._construct(node, args)
        finally:
            if is_call:
                self._callers.pop()
        if result is NotImplemented:
            result = self._operate(node, args)
        count = len(node.outputs)
        return [] if count == 0 else [result] if count == 1 else list(result)

    def _construct(self, node: Node, args: list[Any]) -> Any:
        """The language's own constructs, as against operators."""
        match node.name:
            case name if name in _WITHOUT_EFFECT:
                return None
            case name if name in _NARROWINGS:
                is_narrowed = node.result_type.kind() != "OptionalType"
                is_maybe = isinstance(args[0], containers.Maybe)
                return args[0].value if is_maybe and is_narrowed else args[0]
            case name if name in _ANSWERS:
                return _ANSWERS[name](*args)
            case "GetAttr":
                return self._objects.get(args[0], node.attribute("name"))
            case "SetAttr":
                self._check_write(args[0])
                return objects.assign(args[0], node.attribute("name"), args[1])
            case "CreateObject":
                return objects.new_object(node.result_type)
            case "TupleConstruct":
                return objects.new_tuple(node.result_type, args)
            case "TupleSlice":
                return tuple(args[0][node.attribute("beg") : node.attribute("end")])
            case "isinstance":
                containers.refuse_if_maybe(args[0])
                types = node.attribute("types")
                return any(objects.has_type(args[0], each) for each in types)
            case "RaiseException":
                raise ScriptError(*args)
            case "CallFunction":
                return self.call(node.callee(None, len(args)), args[1:])
            case "CallMethod":
                return self._call_method(node, node.attribute("name"), args)
            case "Enter":
                return self._enter(node, args[0])
            case "Exit":
                return self._call_method(node, "__exit__", [args[0], None, None, None])
            case "fork":
                return self.call(node.blocks[0], args)
            case "PythonOp":
                return self._call_python(node, args)
            case "is_autocast_enabled":
                # This keeps torch.nn's attention layers off their opaque fast paths.
                return is_library(node.source.line)
        return onednn.replaced(node, args)

    def _call_method(self, node: Node, name: str, args: list[Any]) -> Any:
        if isinstance(args[0], Mirror):
            return self.call(self._objects.method(args[0], name), args)
        return self.call(node.callee(name, len(args)), args)

    def _enter(self, node: Node, manager: Any) -> Any:
        if "autocast" in str(node.original.input().type()) and private.is_autocast_on(manager):
            raise UncapturableError("it uses autocast in TorchScript, which casts unlike eager")
        return self._call_method(node, "__enter__", [manager])

    def _call_python(self, node: Node, args: list[Any]) -> Any:
        """A function that scripting left as it was, or a traced `autograd.Function`."""
        sources = {"d": iter(args), "c": iter(node.original.scalar_args())}
        given = [next(sources[kind]) for kind in node.original.cconv()]
        self.sizes.line = None
        return self._objects.adopt(objects.call_python(node.original.pyobj(), given))

    def _operate(self, node: Node, args: list[Any]) -> Any:
        name, first = node.name, args[0] if args else None
        if node.operator is not None and private.schema(node.operator).is_mutable:
            self._check_write(first)
        for each in args:
            containers.refuse_if_maybe(each)
        if name == "NumToTensor":
            return self._traced_sizes.wrap(first)
        if name in tensors.READINGS and torch.is_tensor(first):
            return self._read(first, tensors.READINGS[name])
        if name == "view" and isinstance(args[1], list) and len(args[1]) == 1:
            path = (*self._callers, node)
            if self._casts.is_cast(path, first, args[1][0], not self.sizes.is_probe):
                numbers.follow_eager()
                return tensors.call(torch.ops.aten.view.dtype, [first, args[1][0]])
        if (text := containers.text_of(name, args)) is not None:
            return text
        if (result := tensors.special_case(name, node.operator, args)) is not NotImplemented:
            self._traced_sizes.follow(name, args, result, name.endswith("_"))
            return result
        if tensors.is_dispatched(node.operator):
            result = tensors.call(node.operator, args)
            self._traced_sizes.follow(name, args, result, private.schema(node.operator).is_mutable)
            return result
        return _builtin(node, args)

    def _read(self, tensor: torch.Tensor, kind: type | None) -> Any:
        integer = self._traced_sizes.integer_in(tensor)
        if integer is None:
            return numbers.from_tensor(tensor, kind)
        return numbers.FUNCTIONS[(kind or int).__name__.capitalize()](integer)


def _builtin(node: Node, args: list[Any]) -> Any:
    name, first = node.name, args[0] if args else None
    if isinstance(first, (list, tuple)) and name in containers.SEQUENCES:
        return containers.SEQUENCES[name](*args)
    if isinstance(first, dict) and name in containers.DICTIONARIES:
        return containers.DICTIONARIES[name](*args)
    if all(map(numbers.is_number, args)) and name in numbers.FUNCTIONS:
        result = numbers.FUNCTIONS[name](*args)
        if name in ("pow", "round") and numbers.kind_of(result) is int:
            numbers.follow_eager()
        return result
    if name in ("eq", "ne"):
        return containers.SEQUENCES[name](*args)
    if name == "mul" and isinstance(args[1], list):
        return containers.SEQUENCES[name](*args[::-1])
    operator = node.operator
    # PyTorch's own version would change a copy of a container, and knows no run-time numbers.
    if operator is None or (private.schema(operator).is_mutable and not torch.is_tensor(first)):
        raise UncapturableError(f"it uses {node.kind}, which Fusee's TorchScript lacks")
    if not all(map(numbers.is_decidable, leaves(args))):
        raise UncapturableError(f"it calls {node.kind} on a number that changes between calls")
    return tensors.call(operator, args)
