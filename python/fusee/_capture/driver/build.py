"""Captures a model in a sandbox, lowers its traces, and makes a compiled model of them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

import torch

from fusee import _core
from fusee._capture import refusals
from fusee._capture.driver.capture import Captured, capture, fixed_symbols
from fusee._capture.frontends.subject import Subject
from fusee._capture.isolation.sandbox import IN_THIS_PROCESS, Sandbox
from fusee._capture.recording import devices
from fusee._capture.recording.recorder import Attempt
from fusee._capture.recording.trace_writer import Weights, write_trace
from fusee._capture.refusals import Refusal
from fusee._capture.shapes.layout import memory_key
from fusee._capture.trace import Trace
from fusee._capture.variants.number_arguments import with_inputs
from fusee._capture.variants.probes import capture_variants
from fusee._capture.variants.run import Runner


class Snapshots:
    """One copy of each weight, however many variants, tries and methods use it."""

    def __init__(self) -> None:
        # The tensor is kept so that no other can get its key.
        self._taken: dict[object, tuple[torch.Tensor, _core.Snapshot]] = {}

    def lower(self, traces: list[Trace], weights: dict[str, torch.Tensor]) -> _core.Lowered:
        return _core.lower(traces, cache(lambda name: self._take(weights[name], name)))

    def _take(self, weight: torch.Tensor, name: str) -> _core.Snapshot:
        key = memory_key(weight)
        if key not in self._taken:
            self._taken[key] = weight, _core.Snapshot(devices.copied_to_host(weight), name)
        return self._taken[key][1]


@dataclass
class Program:
    """A captured model, ready to be compiled for any device."""

    subject: Subject  # With the numbers that vary as inputs.
    captured: Captured
    lowered: _core.Lowered
    capture_again: Callable[[], Captured]

    def compile(self, device: str, threads: int, precision: str) -> _core.Model:
        captured, plan = self.captured, self.subject.plan
        fixed = {f"s{symbol}": line for symbol, line in captured.fixed_symbols.items()}
        fixed_sizes = [
            (at, axis, fixed[size])
            for at, shape in enumerate(plan.shapes)
            for axis, size in enumerate(shape)
            if size in fixed
        ]
        return _core.compile(
            self.subject.example.formals,
            captured.results,
            captured.updates,
            self.lowered,
            len(plan.symbols) > len(plan.number_symbols),
            fixed_sizes,
            device,
            threads,
            precision,
        )


def sandbox_for(subject: Subject) -> Sandbox:
    return Sandbox(subject.modules.weights, may_fork=not subject.is_hosted)


def program_of(subject: Subject, sandbox: Sandbox, snapshots: Snapshots | None = None) -> Program:
    snapshots = snapshots or Snapshots()

    def attempted(subject: Subject, attempt: Attempt) -> Program:
        work = partial(capture, subject, attempt)
        # A graph runs no code of the user's.
        run = partial(sandbox.run if subject.scripts else _here, work)
        captured = run()
        lowered = snapshots.lower(captured.traces, captured.weights)
        return Program(with_inputs(subject, captured.numbers), captured, lowered, run)

    program = attempted(subject, Attempt())
    if found := _refusals(program.lowered):
        for plainer in _plainer_ways(subject, program.captured, found):
            with suppress(_core.Error):
                if not (program := attempted(*plainer)).lowered.refusals:
                    break
        else:
            # These speak of the model's own operators, and not of what they decompose into.
            raise refusals.unsupported(found)
    _hold_calls_to_example(program.subject, program.captured)
    return program


def _here(work: Callable[[], Captured]) -> Captured:
    with IN_THIS_PROCESS:
        return work()


def _refusals(lowered: _core.Lowered) -> list[Refusal]:
    return [Refusal(*each) for each in lowered.refusals]


def _plainer_ways(
    subject: Subject, captured: Captured, found: list[Refusal]
) -> Iterator[tuple[Subject, Attempt]]:
    """Only the whole trace shows some refusals, such as that of a result which is then read."""
    attempt = Attempt(refused=frozenset(each.operator for each in found))
    yield subject, attempt
    if captured.has_left_size_open:
        yield subject, replace(attempt, may_leave_sizes_open=False)
    if captured.numbers.positions:
        yield replace(subject, has_free_numbers=False), attempt


def _hold_calls_to_example(subject: Subject, captured: Captured) -> None:
    example = subject.example
    for symbol, place in subject.plan.demanded.items():
        if symbol in captured.fixed_symbols:
            line = captured.fixed_symbols[symbol]
            raise _core.InputError(
                f"dynamic says that {place} varies, but the model fixes it ({line})."
            )
    for formal in example.formals if captured.has_ordered_keys else ():
        formal.fix_key_order()
    for name in captured.ordered_keywords:
        example.formal_named(name).fix_place()
    for label, axes in captured.layouts.items():
        example.formal_of(label).fix_layout(label, axes)
    for label in map(example.labels.__getitem__, captured.exact_dtypes):
        example.formal_of(label).fix_dtype(label)


def rehearse(subject: Subject) -> None:
    """Raises what compiling would, and also if a size or number that was to vary cannot."""
    found: list[Refusal] = []
    for _ in range(2):
        attempt = Attempt(refused=frozenset(each.operator for each in found))
        with IN_THIS_PROCESS, Runner.of(subject, attempt) as runner:
            variant = runner.record(subject)
            may_fix = bool(variant.recording.sizes.fixed_at)
            if may_fix and fixed_symbols(subject, capture_variants(runner, subject, variant)):
                raise _core.UnsupportedError("Fusee takes it only at fixed sizes.")
        weights = Weights(subject.modules.name_of)
        lowered = Snapshots().lower([write_trace(variant.recording, weights)], weights.by_name)
        if not lowered.refusals:
            return
        found = found or _refusals(lowered)
    raise refusals.unsupported(found)
