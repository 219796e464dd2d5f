"""Takes a model from what the user passed to what capture runs."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from fusee import _core
from fusee import _torch_private as private
from fusee._capture.frontends.example import Example
from fusee._capture.frontends.files import load_program
from fusee._capture.frontends.modules import Modules, reachable_modules
from fusee._capture.frontends.script.entry import ScriptedModel, Scripts, is_script
from fusee._capture.frontends.size_plan import SizePlan, plan_sizes


@dataclass(frozen=True)
class HostsGraph:
    """A function or an exported program that only replays a graph of Dynamo's or ExecuTorch's.

    It has no Python state, and its host sees to it that calls have the example's dtypes and
    strides. So it is captured in the caller's process, and there is no eager to compare it with.
    """

    graph: Any


@dataclass(frozen=True)
class Subject:
    """What is being compiled."""

    function: Callable[..., Any]
    example: Example
    plan: SizePlan
    modules: Modules
    outputs: Any = None
    # What a user would call in eager: a module, a function, or an exported program.
    original: Any = None
    scripts: Scripts | None = None  # None unless it runs Python code or TorchScript.
    is_hosted: bool = False
    has_free_numbers: bool = True  # An exported program has already settled which numbers vary.
    is_typed: bool = False  # Whether its code cannot tell a symbolic number from a plain one.

    def roots(self) -> dict[str, Any]:
        """The objects from which the model's code starts, each with a name for what is in it."""
        given = (*self.example.args, *self.example.kwargs.values())
        callables = {f"argument {at}": each for at, each in enumerate(given) if callable(each)}
        named = {**callables, **self.modules.roots}
        return {**named, "": named.get("", self.original), "the model": self.original}


def subject_of(model: Any, args: Any, kwargs: Any, dynamic: Any, outputs: Any) -> Subject:
    """Runs none of the model's code."""
    is_hosted = isinstance(model, HostsGraph)
    model = model.graph if is_hosted else model
    if isinstance(model, (str, os.PathLike)):
        model = load_program(model)
    if isinstance(model, torch.export.ExportedProgram):
        return _exported(model, dynamic, outputs, is_hosted)
    if isinstance(model, type) and issubclass(model, torch.nn.Module):
        raise _core.InputError(f"{model.__name__} is a class. Compile an instance of it.")
    if not callable(model):
        kinds = "a module, a function, an ExportedProgram or a path"
        advice = " Load these weights into their module." if isinstance(model, Mapping) else ""
        raise _core.InputError(f"compile takes {kinds}, not {type(model).__name__}.{advice}")
    function = original = private.uncompiled(model)
    scripts, is_typed = Scripts(), is_script(original)
    if is_typed:
        function = ScriptedModel(original)
        args, kwargs = function.typed_example(
            args, kwargs, with_defaults=not isinstance(dynamic, (tuple, list))
        )
        roots = scripts.mirror_of_owner(function.function)
    else:
        roots = scripts.with_mirrors(reachable_modules(function))
    example = Example(function, args, kwargs)
    return Subject(
        function,
        example,
        plan_sizes(function, example, dynamic),
        Modules(roots, {}),
        outputs,
        original,
        None if is_hosted else scripts,
        is_hosted,
        is_typed=is_typed,
    )


def _exported(program: Any, dynamic: Any, outputs: Any, is_hosted: bool) -> Subject:
    from fusee._capture.frontends.exported import Replay  # It imports SymPy, which takes a second.

    if not isinstance(dynamic, bool | None):
        raise _core.InputError("An ExportedProgram has its own dynamic sizes; leave dynamic out.")
    replay = Replay(program)
    modules = Modules({}, replay.weights)
    return Subject(
        replay,
        *replay.example(),
        modules,
        outputs,
        program,
        None,
        is_hosted,
        has_free_numbers=False,
    )
