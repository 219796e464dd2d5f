"""All the runs of a model that one capture takes. What comes of them is plain data."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch

from fusee import _core
from fusee import _torch_private as private
from fusee._capture.frontends.subject import Subject
from fusee._capture.recording.recorder import Attempt
from fusee._capture.recording.trace_writer import Weights, write_trace
from fusee._capture.trace import Trace
from fusee._capture.variants import experiments, probes
from fusee._capture.variants.narrow_integers import with_narrow_variants
from fusee._capture.variants.number_arguments import Choice, capture_with_numbers, with_inputs
from fusee._capture.variants.run import Runner, Variant


class Sample(NamedTuple):
    """A call that one variant serves."""

    symbols: tuple[int, ...]
    narrow: frozenset[int]  # The inputs that are int32 in place of int64.


@dataclass
class Captured:
    traces: list[Trace]
    weights: dict[str, torch.Tensor]
    results: _core.Tree
    updates: list[_core.Tree]
    device: torch.device  # Where eager runs it.
    # What every call is held to.
    numbers: Choice
    has_ordered_keys: bool
    ordered_keywords: list[str]
    layouts: dict[str, list[int]]
    exact_dtypes: set[int]
    fixed_symbols: dict[int, str]  # Each with the line that fixed it.
    # What the comparison with eager needs to know.
    samples: list[Sample]
    has_python_state: bool
    written_storages: set[int]
    departs_from_script: bool
    has_left_size_open: bool


def fixed_symbols(subject: Subject, variants: list[Variant]) -> dict[int, str]:
    """The symbols that have one value in every variant, each with the line that decided it."""
    return {
        symbol: line
        for symbol, line in variants[0].recording.sizes.fixed_at.items()
        if all(
            symbol in each.recording.sizes.fixed_at
            and each.setting.symbols[symbol] == subject.plan.symbols[symbol]
            for each in variants
        )
    }


def capture(subject: Subject, attempt: Attempt) -> Captured:
    """Later code may show that an earlier choice between a constant and a variable was wrong."""
    try:
        return _capture(subject, attempt)
    except _core.Error:
        if attempt.mistaken_state - attempt.state:
            attempt = replace(attempt, state=attempt.state | attempt.mistaken_state)
        elif attempt.has_left_size_open:
            attempt = replace(attempt, may_leave_sizes_open=False, has_left_size_open=False)
        elif attempt.has_constant_sizes and not attempt.folds_constant_sizes:
            attempt = replace(attempt, folds_constant_sizes=True)
        else:
            raise
    return capture(subject, attempt)


def _capture(subject: Subject, attempt: Attempt) -> Captured:
    with Runner.of(subject, attempt) as runner:
        numbers, variants = capture_with_numbers(runner, subject)
        subject = with_inputs(subject, numbers)
        # A graph has already settled which tensor goes where.
        is_code = subject.scripts is not None
        has_ordered_keys = is_code and experiments.depends_on_key_order(runner, subject, variants)
        keywords = experiments.ordered_keywords(runner, subject, variants) if is_code else []
        layouts = experiments.fixed_layouts(runner, subject, variants)
        fixed = fixed_symbols(subject, variants)
        variants, exact_dtypes = with_narrow_variants(runner, subject, variants)
        weights = Weights(partial(runner.name_of, subject))
        traces = [write_trace(variant.recording, weights) for variant in variants]
    written = (value.weight for each in variants for value in each.recording.written())
    return Captured(
        traces=traces,
        weights=weights.by_name,
        results=variants[0].results,
        updates=variants[0].updates,
        device=variants[0].recording.device(),
        numbers=numbers,
        has_ordered_keys=has_ordered_keys,
        ordered_keywords=keywords,
        layouts=layouts,
        exact_dtypes=exact_dtypes,
        fixed_symbols=fixed,
        samples=[] if subject.is_hosted else _samples(subject, variants),
        has_python_state=any(each.has_python_state for each in variants),
        written_storages={private.storage_id(each) for each in written if each is not None},
        departs_from_script=attempt.departs_from_script,
        has_left_size_open=attempt.has_left_size_open,
    )


def _samples(subject: Subject, variants: list[Variant]) -> list[Sample]:
    samples = []
    for at, variant in enumerate(variants):
        narrow = variant.setting.narrow
        earlier = [each for each in variants[:at] if each.setting.narrow == narrow]
        samples.append(Sample(probes.other_sizes(subject, variant, earlier), narrow))
    return samples
