"""Captures the other sides of a model's branches on sizes."""

import re
import warnings
from collections.abc import Iterator
from itertools import islice

from fusee import _core
from fusee._capture.expressions import evaluate
from fusee._capture.run import Subject, Variant, record
from fusee._capture.sizes import OtherSide

_MOST_VARIANTS = 8
_MOST_PROBES = 32
_SCRIPT_BUDGET = 4
# Up to this many calls, a capture is cheap enough to spend on sizes that are unlikely to come.
_SMALL_MODEL = 100

Assignment = dict[str, int]


def _holds(condition: str, symbols: Assignment) -> bool:
    try:
        return bool(evaluate(condition, symbols))
    except ZeroDivisionError:
        return False


def _covers(variant: Variant, symbols: Assignment) -> bool:
    return all(_holds(guard.condition, symbols) for guard in variant.recording.sizes.guards)


def _neighbours(
    variant: Variant, condition: str, numbers: set[str], may_be_empty: bool
) -> Iterator[Assignment]:
    """The variant's sizes with one of those in `condition` changed, alone or with its equals."""
    example, sizes = variant.symbols, variant.recording.sizes
    bounds = [int(number) for number in re.findall(r"\b\d+\b", condition)]
    for name in dict.fromkeys(re.findall(r"\bs\d+\b", condition)):
        now, expr = example[name], sizes.symbols[name].node.expr
        equals = [other for other, size in sizes.symbols.items() if size.node.expr == expr]
        near = [now + 1, *(n + step for n in bounds for step in (0, 1, -1)), *example.values()]
        rounded = [(now // n + 1) * n for n in bounds if n > 1]
        negative = [step - n for n in bounds for step in (0, -1)]
        for value in dict.fromkeys([*near, *rounded, now - 1, 2 * now, 1, 2, *negative]):
            if value > 0 or name in numbers:
                yield {**example, **dict.fromkeys(equals, value)}
                yield {**example, name: value}
        if may_be_empty:
            yield {**example, **dict.fromkeys(equals, 0)}


def _across(variant: Variant, at: int, subject: Subject) -> list[Assignment]:
    """Sizes that reach a guard and fail it. Those that pass the most later guards come first."""
    conditions = [guard.condition for guard in variant.recording.sizes.guards]
    numbers = set(subject.plan.numbers.values())
    may_be_empty = subject.is_typed and not variant.recording.sizes.guards[at].in_operator
    found = {
        tuple(symbols.values()): symbols
        for symbols in _neighbours(variant, conditions[at], numbers, may_be_empty)
        if not _holds(conditions[at], symbols) and all(_holds(c, symbols) for c in conditions[:at])
    }
    return sorted(found.values(), key=lambda s: -sum(_holds(c, s) for c in conditions[at + 1 :]))


def _probe(subject: Subject, symbols: Assignment) -> Variant | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return record(subject, symbols)
    except _core.Error:
        # Mostly the model itself refuses these sizes. So does the guard, at each call.
        return None


def _ties_floats(subject: Subject, condition: str) -> bool:
    """Whether a condition is on a float input's sizes. Ids and their masks are batched together."""
    names = set(re.findall(r"\bs\d+\b", condition))
    inputs = zip(subject.example.layouts, subject.plan.shapes, strict=True)
    return any(layout.dtype.is_floating_point and names & {*shape} for layout, shape in inputs)


def capture_variants(subject: Subject) -> list[Variant]:
    """The example's path first. Sizes that no variant covers are refused, never guessed at."""
    variants = [record(subject, subject.plan.symbols)]
    is_small = len(variants[0].recording.calls) <= _SMALL_MODEL
    # A script's axes and dtypes may be arguments, each value of which takes a variant.
    budget = _SCRIPT_BUDGET if subject.is_typed and is_small else 1
    probes = 0
    tried: set[tuple[str, ...]] = set()
    for variant in variants:  # The list grows meanwhile.
        guards = variant.recording.sizes.guards
        for at, guard in enumerate(guards):
            if guard.other_side is OtherSide.NOTHING:
                continue
            path = tuple(each.condition for each in guards[: at + 1])
            is_broadcast = guard.other_side is OtherSide.BROADCAST
            if path in tried:
                continue
            if is_broadcast and not (is_small or _ties_floats(subject, guard.condition)):
                continue
            tried.add(path)
            across = _across(variant, at, subject)
            new = (s for s in across if not any(_covers(v, s) for v in variants))
            may_fail = guard.in_operator or subject.is_typed
            for symbols in islice(new, 3 if is_small and may_fail else 1 + is_broadcast):
                if probes == budget * _MOST_PROBES or len(variants) == budget * _MOST_VARIANTS:
                    return variants
                probes += 1
                other = _probe(subject, symbols)
                if other is not None and other.results == variants[0].results:
                    variants.append(other)
                    if guard.other_side is OtherSide.BRANCH:
                        break
    return variants
