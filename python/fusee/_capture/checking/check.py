"""What `compile` and `verify` ask of a comparison with eager."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import numpy as np
import torch

from fusee import _core
from fusee._capture import refusals
from fusee._capture.checking.calls import Calls
from fusee._capture.checking.comparison import Comparison, Report
from fusee._capture.checking.culprit import Target, with_culprit
from fusee._capture.checking.eager import Eager, Failure
from fusee._capture.checking.repetition import require_same_capture
from fusee._capture.driver.build import Program
from fusee._capture.frontends.example import NumberArgument
from fusee._capture.frontends.subject import Subject
from fusee._capture.isolation.sandbox import Sandbox
from fusee._progress import show_stage
from fusee._torch_private import pytree
from fusee._verdict import Verdict


def require_agreement(
    model: _core.Model, program: Program, sandbox: Sandbox, target: Target
) -> None:
    eager = Eager(program.subject, program.captured, lambda: sandbox.forks)
    if not eager.can_run() or program.captured.departs_from_script:
        return
    comparison = Comparison(model, eager, sandbox, on_host=not target[0].startswith("cuda"))
    report = comparison.run(_calls(program, _example_leaves(program.subject), False))
    if report.has_differed and program.subject.scripts is not None:
        require_same_capture(program.captured, program.capture_again())
    if report.departure is not None:
        verdict = _verdict(report, comparison, program, target)
        error = _core.UnsupportedError(str(verdict))
        vars(error)["refusals"] = [
            refusals.Refusal(verdict.operator, verdict.difference, verdict.source, verdict.module)
        ]
        raise error
    if report.compared or report.both_refuse:
        return
    if report.refusal:
        raise _core.UnsupportedError(
            f"Fusee refuses the example, which eager takes: {report.refusal}"
        )
    assert report.failure is not None
    _blame_model(report.failure, " Give an example that it runs on, or pass check=False.")


def verdict_of(
    model: _core.Model,
    program: Program,
    sandbox: Sandbox,
    target: Target,
    given: tuple[Any, Any] | None,
    tolerance: float | None,
) -> Verdict:
    """`given` are the arguments for an exported program, if it is not to have its own."""
    eager = Eager(program.subject, program.captured, lambda: sandbox.forks)
    on_host = not target[0].startswith("cuda")
    comparison = Comparison(model, eager, sandbox, on_host, is_strict=True, tolerance=tolerance)
    report = comparison.run(_calls(program, _example_leaves(program.subject, given), True))
    if not report.compared and report.failure is not None:
        raise report.failure.error or _core.Error(f"Eager failed: {report.failure.summary}.")
    if not report.compared:
        raise _core.InputError(report.refusal)
    return _verdict(report, comparison, program, target)


def example_call(
    program: Program, given: tuple[Any, Any] | None
) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    """Copies of the example's arguments on the host, unless they lack usable elements."""
    subject = program.subject
    call = next(Calls(subject, _example_leaves(subject, given)).first())
    if call.is_derived:
        return None
    args, kwargs = subject.example.rebuilt(call.arguments(subject.example, on_host=True))
    return tuple(args), kwargs


def explain_failure(error: _core.Error, subject: Subject, sandbox: Sandbox) -> None:
    """Raises another error if the model, which failed on stand-ins, fails in eager too."""
    eager = Eager(subject, None, lambda: sandbox.forks)
    if subject.is_hosted or not refusals.may_be_the_models(error) or not eager.can_run():
        return

    def failure() -> Failure | None:
        first = None
        for call in Calls(subject, _example_leaves(subject)).first():
            found = None
            with eager.serving([call]) as answer, suppress(_core.UnsupportedError):
                found = answer(0)
            if not isinstance(found, Failure):
                return None
            first = first or found
        return first

    if found := sandbox.run(failure, is_silent=True):
        found.line = found.line or refusals.refusals_in(error)[-1].source
        has_arrays = any(isinstance(each, np.ndarray) for each in subject.example.leaves)
        advice = " A model gets tensors in place of the example's NumPy arrays." * has_arrays
        _blame_model(found, advice, cause=error.__cause__)


def _blame_model(
    failure: Failure, advice: str = "", cause: BaseException | None = None
) -> NoReturn:
    place = f" ({failure.line})" if failure.line else ""
    raise _core.Error(
        f"The model failed on the example{place}: {failure.summary}.{advice}"
    ) from cause


def _calls(program: Program, leaves: Sequence[Any], takes_as_given: bool) -> Calls:
    has_state = program.captured.has_python_state or program.lowered.has_state
    return Calls(program.subject, leaves, program.captured.samples, has_state, takes_as_given)


def _example_leaves(subject: Subject, given: tuple[Any, Any] | None = None) -> Sequence[Any]:
    """An exported program's example has no elements, but it may have kept those of its export."""
    example = subject.example
    if not isinstance(subject.original, torch.export.ExportedProgram):
        return example.leaves
    args, kwargs = given or subject.original.example_inputs or ((), {})
    args = (args,) if torch.is_tensor(args) else args
    real = pytree.tree_leaves((tuple(args), [kwargs.get(name) for name in example.kwargs]))
    own = pytree.tree_leaves((example.args, list(example.kwargs.values())))
    by_id = dict(zip(map(id, own), real, strict=True)) if len(own) == len(real) else {}
    leaves = [by_id.get(id(leaf), leaf) for leaf in example.leaves]
    fits = all(
        isinstance(old, NumberArgument) or (hasattr(new, "shape") and len(new.shape) == old.ndim)
        for new, old in zip(leaves, example.leaves, strict=True)
    )
    return leaves if fits else example.leaves


def _verdict(report: Report, comparison: Comparison, program: Program, target: Target) -> Verdict:
    if report.departure is None:
        return Verdict(True, report.error)
    show_stage("looking for the cause of a difference")
    verdict = Verdict(False, report.error, str(report.departure))
    calls, traces = report.departure.calls, program.captured.traces
    work = partial(
        with_culprit, verdict, comparison.eager, calls, traces, target, comparison.tolerance
    )
    return comparison.sandbox.run(work, is_silent=True)
