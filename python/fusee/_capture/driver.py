"""Takes a model from what the user passed to what the compiler needs."""

import inspect
import os
import threading
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from fusee import _core
from fusee._capture.example import Example
from fusee._capture.files import load_program
from fusee._capture.handover import Weights, write_trace
from fusee._capture.key_order import depends_on_key_order
from fusee._capture.modules import Modules, reachable_modules
from fusee._capture.number_arguments import capture_with_numbers
from fusee._capture.run import Subject, Variant, record
from fusee._capture.script.entry import ScriptedModel, Scripts, is_script
from fusee._capture.size_plan import SizePlan, plan_sizes
from fusee._capture.variants import capture_variants

# Capture sets some flags that are the whole process's.
_ONE_AT_A_TIME = threading.RLock()


@dataclass
class Captured:
    formals: list[_core.Formal]
    results: _core.Tree
    traces: list[_core.Trace]
    dynamic: bool
    # An input, an axis, and the line that fixed its size.
    fixed_sizes: list[tuple[int, int, str]]
    device: torch.device  # Where eager runs it.


def _subject(
    model: Any, args: Any, kwargs: Any, dynamic: Any, outputs: Any, scripts: Scripts
) -> Subject:
    if isinstance(model, (str, os.PathLike)):
        model = load_program(model)
    if isinstance(model, torch.export.ExportedProgram):
        from fusee._capture.exported import Replay

        if not isinstance(dynamic, bool | None):
            raise _core.InputError(
                "An ExportedProgram has its own dynamic sizes; leave dynamic out."
            )
        replay = Replay(model)
        return Subject(
            replay, *replay.example(), Modules({}, replay.weights), outputs, has_free_numbers=False
        )
    if isinstance(model, type) and issubclass(model, torch.nn.Module):
        raise _core.InputError(f"{model.__name__} is a class. Compile an instance of it.")
    if not callable(model):
        kinds = "a module, a function, an ExportedProgram or a path"
        advice = " Load these weights into their module." if isinstance(model, Mapping) else ""
        raise _core.InputError(f"compile takes {kinds}, not {type(model).__name__}.{advice}")
    model = getattr(model, "_orig_mod", model)  # What torch.compile wrapped.
    if is_script(model):
        model = ScriptedModel(model)
        args, kwargs = model.typed_example(
            args, kwargs, with_defaults=not isinstance(dynamic, (tuple, list))
        )
        roots = scripts.mirror_of_owner(model.function)
    else:
        roots = scripts.with_mirrors(reachable_modules(model))
    example = Example(model, args, kwargs)
    plan = plan_sizes(model, example, dynamic)
    return Subject(
        model, example, plan, Modules(roots, {}), outputs, is_typed=isinstance(model, ScriptedModel)
    )


def _fixed_symbols(plan: SizePlan, variants: list[Variant]) -> dict[str, str]:
    """The symbols that have one value in every variant, each with the line that decided it."""
    return {
        name: line
        for name, line in variants[0].recording.sizes.fixed_at.items()
        if all(
            name in each.recording.sizes.fixed_at and each.symbols[name] == plan.symbols[name]
            for each in variants
        )
    }


def _fix_layouts(subject: Subject, variants: list[Variant]) -> None:
    """Holds calls to the example's strides, wherever eager's result depends on those."""
    example = subject.example
    layouts = dict(zip(example.labels, example.layouts, strict=True))
    for variant in variants:
        for value, line in variant.recording.inputs_whose_strides_matter().items():
            if layouts[value.name].is_contiguous():
                for formal in example.formals:
                    formal.fix_layout(value.name)
            else:
                subject.warnings.add(
                    f"What the model does depends on the strides of {value.name} ({line}). The "
                    "compiled model always does what eager does for a tensor without gaps in the "
                    "example's layout. With a contiguous example, it would refuse other strides."
                )


def _warn(message: str) -> None:
    """Warns at the call of `compile`, however many of Fusee's frames lie between."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "fusee":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)


def rehearse(subject: Subject) -> None:
    """Raises what compiling would, and also if a size or number that was to vary cannot."""
    with _ONE_AT_A_TIME:
        variant = record(subject, subject.plan.symbols)
        may_fix = bool(variant.recording.sizes.fixed_at)
        if may_fix and _fixed_symbols(subject.plan, capture_variants(subject)):
            raise _core.UnsupportedError("Fusee takes it only at fixed sizes.")
    _core.check_lowering([write_trace(variant.recording, Weights(subject.modules.name_of))])


def capture(
    model: Any, args: Any, kwargs: Any, dynamic: Any, outputs: Any, weights: Weights | None = None
) -> Captured:
    """Captures that are given the same `weights` share one snapshot of each."""
    with _ONE_AT_A_TIME:
        scripts = Scripts()
        subject = _subject(model, args, kwargs, dynamic, outputs, scripts)
        # Said first, because the operators of training may be why the capture fails.
        if subject.modules.in_training:
            _warn(
                f"{subject.modules.in_training[0]} is in training mode, where dropout and batch "
                "normalisation behave otherwise. Call .eval() before compiling."
            )
        with scripts.interpreted():
            plain = subject
            subject, variants = capture_with_numbers(subject)
            # An exported program has already settled which tensor goes where.
            if plain.has_free_numbers and depends_on_key_order(plain):
                for formal in subject.example.formals:
                    formal.fix_key_order()
    _fix_layouts(subject, variants)
    for message in sorted(subject.warnings):
        _warn(message)
    plan, modules = subject.plan, subject.modules
    fixed = _fixed_symbols(plan, variants)
    for name, place in plan.demanded.items():
        if name in fixed:
            raise _core.InputError(
                f"dynamic says that {place} varies, but the model fixes it ({fixed[name]})."
            )
    weights = weights or Weights(modules.name_of)
    return Captured(
        formals=subject.example.formals,
        results=variants[0].results,
        traces=[write_trace(variant.recording, weights) for variant in variants],
        dynamic=bool(plan.symbols.keys() - plan.numbers.values()),
        fixed_sizes=[
            (at, axis, fixed[size])
            for at, shape in enumerate(plan.shapes)
            for axis, size in enumerate(shape)
            if size in fixed
        ],
        device=variants[0].recording.device(),
    )
