"""Finds the first operator, or else the first line, at which a compiled model parts from eager."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from fusee import _core
from fusee import _torch_private as private
from fusee._capture import trace
from fusee._capture.checking.calls import Call
from fusee._capture.checking.difference import difference
from fusee._capture.checking.eager import Eager
from fusee._capture.checking.tape import Step, Tape
from fusee._capture.driver import build
from fusee._capture.frontends.subject import HostsGraph, subject_of
from fusee._capture.nested import leaves, tensors_in
from fusee._capture.schemas import bind, draws, schema_of
from fusee._verdict import Verdict

Target = tuple[str, int, str]  # A device, a number of threads and a precision.


def with_culprit(
    verdict: Verdict,
    eager: Eager,
    calls: Sequence[Call],
    traces: Sequence[trace.Trace],
    target: Target,
    tolerance: float | None,
) -> Verdict:
    """Compiles the operators that eager runs, with every one's result as an output."""
    subject = eager.subject
    tape, inputs = Tape(subject.modules.path_of), []
    with eager.model() as model, subject.modules.adopting():
        try:
            for call in calls:
                leaves = call.arguments(subject.example)
                inputs += [(each, each.clone()) for each in tensors_in(leaves)]
                # As in capture, operators arrive whole.
                with private.below_autograd(), tape:
                    model(leaves)
        except Exception as error:
            return replace(verdict, detail=f"Eager's operators cannot be followed: {error!r}")
        finally:
            tape.undo()
        try:
            found = _first_departure(tape, inputs, target, tolerance)
        except _core.Error as error:
            detail = f"The operators that eager ran cannot be compared one by one. {error}"
            return replace(verdict, detail=detail.rstrip("."))
    if found:
        step, text = found
        if isinstance(step.operator, private.OpOverload) and draws(step.operator, _bound(step)):
            text += ". If it draws random numbers, they agree in distribution alone"
        verdict = replace(verdict, source=step.source, module=step.module)
        return replace(verdict, operator=str(step.operator), detail=f"Its result {text}")
    detail = "Each operator that eager ran agrees. "
    if line := _first_other_line(tape.steps, traces):
        detail += f"The model's Python code takes another path when it is compiled, at {line}"
    else:
        last = next((each.source for each in reversed(tape.steps) if each.source), "its last line")
        detail += (
            "Either the model's Python code takes another path when it is compiled, or the fault "
            f"arises where operators are fused, at or before {last}"
        )
    return replace(verdict, detail=detail)


def _first_departure(
    tape: Tape,
    inputs: list[tuple[torch.Tensor, torch.Tensor]],
    target: Target,
    tolerance: float | None,
) -> tuple[Step, str] | None:
    used, elements = [each for each, _ in inputs], [each for _, each in inputs]
    subject = subject_of(HostsGraph(partial(tape.replay, used)), (elements,), {}, False, None)
    model = build.program_of(subject, build.sandbox_for(subject)).compile(*target)
    model.seed(0)
    results = model(elements if target[0].startswith("cuda") else [x.cpu() for x in elements])
    for step, actual in zip(tape.steps, results, strict=True):
        for ours, theirs in zip(actual, step.elements, strict=True):
            if text := difference(ours, theirs, tolerance).text:
                return step, text
    return None


def _bound(step: Step) -> dict[str, Any]:
    return bind(step.operator, *step.arguments)


def _first_other_line(steps: Sequence[Step], traces: Sequence[trace.Trace]) -> str:
    """Where eager calls an operator with other numbers than any trace does, or other operators."""
    recorded: dict[str, dict[str, list[dict[str, Any]]]] = {}
    for call in (call for each in traces for call in trace.every_call(each.calls)):
        recorded.setdefault(call.source, {}).setdefault(call.operator, []).append(call.arguments)

    def is_alike(ours: Any, theirs: Any) -> bool:
        return not isinstance(ours, (int, float)) or torch.is_tensor(theirs) or ours == theirs

    suspects: list[str] = []
    for step in steps:
        with suppress(_core.Error):  # A control-flow operator has no schema.
            name, given = schema_of(step.operator).name, _bound(step)
            twins = recorded.get(step.source, {}).get(name, ())
            if twins and not any(
                all(is_alike(x, given.get(k)) for k, x in t.items()) for t in twins
            ):
                return step.source
            if not twins and not step.operator.is_view and name != "lift_fresh":
                suspects.append(step.source)
    ran = {step.source for step in steps}
    only_compiled = [
        call.source for call in trace.every_call(traces[0].calls) if call.source not in ran
    ]
    absent = [line for line in suspects if line not in recorded]
    return next(filter(None, leaves([only_compiled, absent, suspects])), "")
