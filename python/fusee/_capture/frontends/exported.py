"""Runs an `ExportedProgram` as a Python function, so that it is captured as any other is."""

import inspect
import math
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

from fusee import _core
from fusee import _torch_private as private
from fusee._capture import origin
from fusee._capture.frontends.declared_sizes import DeclaredSizes
from fusee._capture.frontends.example import Example
from fusee._capture.frontends.size_plan import SizePlan
from fusee._capture.recording import higher_order
from fusee._capture.recording.environment import active_recorder
from fusee._capture.recording.recorder import Recorder
from fusee._capture.refusals import UncapturableError
from fusee._capture.shapes.numbers import require
from fusee._torch_private import pytree

_SOURCE = "the exported program's"
_WEIGHTS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
# These restate what the tensors' types and the program's ranges already say.
_RESTATEMENTS = {"_assert_tensor_metadata", "sym_constrain_range", "sym_constrain_range_for_size"}


class _Locals(dict[str, Any]):
    """What a guard's code calls `L`. Export numbers the items of `*args` as args_0 and so on."""

    def __missing__(self, name: str) -> Any:
        prefix = f"{name}_"
        numbered = {key.removeprefix(prefix): self[key] for key in self if key.startswith(prefix)}
        return {**self, **{int(key): item for key, item in numbered.items() if key.isdigit()}}


def _signature(program: ExportedProgram, args: Any, kwargs: Any) -> inspect.Signature:
    declared = getattr(program.module_call_graph[0].signature, "forward_arg_names", None)
    positional = (declared or [f"args_{at}" for at in range(len(args))])[: len(args)]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([inspect.Parameter(name, kind) for name in (*positional, *kwargs)])


def guard_scope(program: ExportedProgram, args: Any, kwargs: Any) -> dict[str, Any]:
    """The names that the code of the program's guards uses, for a call with these arguments."""
    arguments = _signature(program, args, kwargs).bind(*args, **kwargs).arguments
    named = _Locals(arguments, flat_args=pytree.tree_leaves((args, kwargs)))
    scope = {**SYMPY_INTERP, "math": math, "inf": math.inf, "abs": abs, "round": round}
    return scope | {"min": torch.sym_min, "max": torch.sym_max, "L": named, "__builtins__": {}}


class Interpreter(torch.fx.Interpreter):
    """Runs an exported graph under the recorder, and tells it where each node came from."""

    def __init__(self, module: torch.fx.GraphModule, recorder: Recorder) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._recorder = recorder

    def run_node(self, node: torch.fx.Node) -> Any:
        stack = list(node.meta.get("nn_module_stack", {}).values())
        self._recorder.module = stack[-1][0] if stack else ""
        line = origin.line_of_stack_trace(node.meta.get("stack_trace") or "")
        self._recorder.recording.sizes.line = line
        return super().run_node(node)

    def _as_function(self, item: Any) -> Any:
        is_graph = isinstance(item, torch.fx.GraphModule)
        return Interpreter(item, self._recorder).run if is_graph else item

    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = target.__name__.partition(".")[0]
        if name == "wrap_with_set_grad_enabled":
            return Interpreter(args[1], self._recorder).run(*args[2:])
        if name == "wrap_with_autocast":
            with torch.autocast(*args[:4]):
                return Interpreter(args[4], self._recorder).run(*args[5:])
        if isinstance(target, private.HigherOrderOperator):
            given = [self._as_function(each) for each in args]
            return higher_order.record(self._recorder, target, given, kwargs)
        if name == "_assert_scalar":
            require(args[0])
            return None
        if name == "sym_size":
            return args[0].shape[args[1]]
        return None if name in _RESTATEMENTS else target(*args, **kwargs)


class Replay:
    def __init__(self, program: ExportedProgram) -> None:
        self._program = program
        self._specs = program.graph_signature.input_specs
        placeholders = [node for node in program.graph.nodes if node.op == "placeholder"]
        stored = {**program.constants, **program.state_dict}
        self.weights: dict[str, Any] = {}
        self._inputs: list[Any] = []
        for spec, node in zip(self._specs, placeholders, strict=True):
            if spec.kind in _WEIGHTS:
                self.weights[str(spec.target)] = stored[str(spec.target)]
            elif spec.kind is InputKind.USER_INPUT:
                self._inputs.append(getattr(spec.arg, "value", node.meta.get("val")))
            else:
                kind = spec.kind.name.lower().replace("_", " ")
                raise _core.UnsupportedError(f"The program's input {node.name} is a {kind}.")

    def example(self) -> tuple[Example, SizePlan]:
        """The program's own inputs, with the sizes that it declares."""
        sizes = DeclaredSizes(self._inputs, self._program.range_constraints)
        args, kwargs = pytree.tree_unflatten(sizes.leaves, self._program.call_spec.in_spec)
        self.__signature__ = _signature(self._program, args, kwargs)
        example = Example(self, args, kwargs)
        return example, sizes.plan_for(example)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        recorder = active_recorder()
        flat = pytree.tree_leaves((args, kwargs))
        self._enforce_guards(recorder, guard_scope(self._program, args, kwargs))

        given = iter(flat)
        inputs = [
            self.weights[str(spec.target)] if spec.kind in _WEIGHTS else next(given)
            for spec in self._specs
        ]
        results = Interpreter(self._program.graph_module, recorder).run(*inputs)
        targets = {s.target or s.arg.name: x for s, x in zip(self._specs, inputs, strict=True)}
        outputs = list(zip(self._program.graph_signature.output_specs, results, strict=True))
        # A functional program's results hold the old values of what it now overwrites.
        writes = any(spec.kind is not OutputKind.USER_OUTPUT for spec, _ in outputs)
        outputs = [(s, x.clone() if writes and torch.is_tensor(x) else x) for s, x in outputs]
        for spec, result in outputs:
            if spec.kind is not OutputKind.USER_OUTPUT:
                targets[spec.target].copy_(result)
        returned = [result for spec, result in outputs if spec.kind is OutputKind.USER_OUTPUT]
        return pytree.tree_unflatten(returned, self._program.call_spec.out_spec)

    def _enforce_guards(self, recorder: Recorder, scope: dict[str, Any]) -> None:
        """Conditions such as `size % 2 == 0` are not in the graph, but beside it as Python."""
        for code in private.guards_code(self._program):
            with recorder.recording.sizes.required(f"{_SOURCE} guard {code}"):
                if not eval(code, scope):
                    raise UncapturableError(f"{_SOURCE} guard {code} fails on its own example")
