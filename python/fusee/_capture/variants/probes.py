"""Captures the other sides of a model's branches on sizes."""

import math
import re
import warnings
from collections.abc import Iterator, Sequence
from itertools import islice

from fusee import _core
from fusee._capture.frontends.subject import Subject
from fusee._capture.recording.transformers_support import MASK_LENGTH_CHECKS
from fusee._capture.shapes.budget import Cost, OverBudgetError
from fusee._capture.shapes.sizes import Guard, OtherSide
from fusee._capture.variants.run import Runner, Setting, Variant
from fusee._core import Size

_MOST_VARIANTS = 8
_MOST_PROBES = 32
# A large model with more branches than this has more paths than there may be variants, and each
# costs almost as much as the first. It gets only a few.
_MOST_BRANCHES, _FEW_VARIANTS = 3, 4
_SCRIPT_FACTOR = 4
# Up to this many calls, a capture is cheap enough to spend on sizes that are unlikely to come.
_SMALL_MODEL = 100
# A probe may cost so many times what the example did, or else this much, which is a second or two.
_COST_FACTOR = 4
_LEAST_LIMIT = Cost(steps=5000, work=2**36, largest=2**26)
_PROBES_LOST_OVER_BUDGET = 8
_FEWEST_ELEMENTS_CHECKED = 1 << 14

Symbols = tuple[int, ...]


def _holds(condition: Size, symbols: Sequence[int]) -> bool:
    try:
        return bool(condition.evaluate(symbols))
    except _core.InputError:  # A division by zero.
        return False


def _covers(variant: Variant, symbols: Symbols) -> bool:
    return all(_holds(guard.condition, symbols) for guard in variant.recording.sizes.guards)


def _changed(symbols: Symbols, which: Sequence[int], value: int) -> Symbols:
    return tuple(value if at in which else each for at, each in enumerate(symbols))


def _turning_point(condition: Size, example: Symbols, which: Sequence[int]) -> Iterator[int]:
    """A larger value near the least at which the condition fails, if doubling finds any."""
    low = high = max(example[which[0]], 1)
    while high < 2**40 and _holds(condition, _changed(example, which, high)):
        low, high = high, 2 * high
    while low + 1 < high < 2**40:
        middle = (low + high) // 2
        low, high = (
            (middle, high) if _holds(condition, _changed(example, which, middle)) else (low, middle)
        )
    yield from [high] * (high < 2**40)


def _neighbours(
    variant: Variant, condition: Size, signed: set[int], may_be_empty: bool
) -> Iterator[Symbols]:
    """The variant's sizes with one of those in `condition` changed, alone or with its equals."""
    example, sizes = variant.setting.symbols, variant.recording.sizes
    bounds = [int(number) for number in re.findall(r"\b\d+\b", str(condition))]
    meanings = list(map(sizes.symbol, range(len(example))))
    for symbol in condition.symbols:
        now = example[symbol]
        equals = [at for at, each in enumerate(meanings) if each == meanings[symbol]]
        near = [now + 1, *(n + step for n in bounds for step in (0, 1, -1)), *example]
        rounded = [(now // n + 1) * n for n in bounds if n > 1]
        negative = [step - n for n in bounds for step in (0, -1)]
        far = _turning_point(condition, example, equals)
        # A condition on a size that has been halved again and again changes at such steps.
        halved = [now - 2**n for n in range(1, 8) if 2**n < now]
        values = [near[0], *halved, *near, *rounded, now - 1, 2 * now, 1, 2, *negative, *far]
        for value in dict.fromkeys(values):
            if value > 0 or symbol in signed:
                yield _changed(example, equals, value)
                yield _changed(example, [symbol], value)
        if may_be_empty:
            yield _changed(example, equals, 0)


def _across(variant: Variant, at: int, subject: Subject) -> list[Symbols]:
    """Sizes that reach a guard and fail it. Those that pass the most later guards come first."""
    guards = variant.recording.sizes.guards
    conditions = [guard.condition for guard in guards]
    may_be_empty = subject.is_typed and not guards[at].in_operator
    candidates = _neighbours(variant, conditions[at], subject.plan.number_symbols, may_be_empty)
    found = [
        symbols
        for symbols in dict.fromkeys(candidates)
        if not _holds(conditions[at], symbols) and all(_holds(c, symbols) for c in conditions[:at])
    ]
    return sorted(found, key=lambda s: -sum(_holds(c, s) for c in conditions[at + 1 :]))


def _is_worth_probing(guard: Guard, subject: Subject, is_small: bool) -> bool:
    symbols = set(guard.condition.symbols)
    if guard.other_side is OtherSide.BROADCAST and not is_small:
        # Ids and their masks are batched together, but a float input may serve the whole batch.
        inputs = zip(subject.example.layouts, subject.plan.shapes, strict=True)
        floats = (
            size for layout, shape in inputs if layout.dtype.is_floating_point for size in shape
        )
        return any(not symbols.isdisjoint(Size.parse(size).symbols) for size in floats)
    is_masks_length = guard.function in MASK_LENGTH_CHECKS and len(symbols) > 1
    return guard.other_side is not OtherSide.NOTHING and not is_masks_length


def _branches(variant: Variant, subject: Subject) -> list[int]:
    """The positions of the guards of the model's own code whose other side some sizes reach."""
    return [
        at
        for at, guard in enumerate(variant.recording.sizes.guards)
        if guard.other_side is OtherSide.BRANCH
        and not guard.in_operator
        and _is_worth_probing(guard, subject, is_small=False)
        and _across(variant, at, subject)
    ]


def _limit(example: Variant) -> Cost:
    pairs = zip(example.recording.sizes.meter.spent, _LEAST_LIMIT, strict=True)
    return Cost(*(max(_COST_FACTOR * spent, least) for spent, least in pairs))


def capture_variants(
    runner: Runner, subject: Subject, first: Variant | None = None
) -> list[Variant]:
    """The example's path first. Sizes that no variant covers are refused, never guessed at."""
    variants = [first or runner.record(subject)]
    is_small, limit = len(variants[0].recording.calls) <= _SMALL_MODEL, _limit(variants[0])
    # A script's axes and dtypes may be arguments, each value of which takes a variant.
    factor = _SCRIPT_FACTOR if subject.is_typed and is_small else 1
    branches = [] if is_small else _branches(variants[0], subject)
    is_wide = len(branches) > _MOST_BRANCHES
    probes, most_variants = 0, _FEW_VARIANTS if is_wide else factor * _MOST_VARIANTS
    tried: set[tuple[Size, ...]] = set()
    for variant in variants:  # The list grows meanwhile.
        guards = variant.recording.sizes.guards
        # The last branches are on the most reduced sizes, and so part the roundest inputs.
        first_tried = [*branches[:-3:-1], branches[0]] if is_wide and variant is variants[0] else []
        for at in dict.fromkeys([*first_tried, *range(len(guards))]):
            guard = guards[at]
            if not _is_worth_probing(guard, subject, is_small):
                continue
            path = tuple(each.condition for each in guards[: at + 1])
            if path in tried:
                continue
            tried.add(path)
            across = _across(variant, at, subject)
            new = (s for s in across if not any(_covers(v, s) for v in variants))
            is_broadcast = guard.other_side is OtherSide.BROADCAST
            may_fail = guard.in_operator or subject.is_typed
            for symbols in islice(new, 3 if is_small and may_fail else 1 + is_broadcast):
                if probes >= factor * _MOST_PROBES or len(variants) == most_variants:
                    return variants
                probes += 1
                try:
                    with warnings.catch_warnings(action="ignore"):
                        other = runner.record(subject, Setting(symbols, limit))
                except _core.Error as error:
                    # Mostly the model itself refuses these sizes. So does the guard, at each call.
                    probes += _PROBES_LOST_OVER_BUDGET * isinstance(
                        error.__cause__, OverBudgetError
                    )
                    continue
                if other.is_nested_as(variants[0]):
                    variants.append(other)
                    if not is_broadcast:
                        break
    return variants


def other_sizes(subject: Subject, variant: Variant, earlier: Sequence[Variant]) -> Symbols:
    """Sizes that the variant serves, of which as many as may be differ from those of its run."""
    sizes, plan = variant.recording.sizes, subject.plan
    chosen = variant.setting.symbols
    meanings = list(map(sizes.symbol, range(len(chosen))))
    leaves = subject.example.leaves
    flags = {Size.parse(x) for at, x in plan.numbers.items() if type(leaves[at].value) is bool}

    def elements(symbols: Symbols) -> int:
        return sum(map(math.prod, plan.shapes_at(symbols)))

    most = max(_COST_FACTOR * elements(chosen), _FEWEST_ELEMENTS_CHECKED)
    for symbol, now in enumerate(variant.setting.symbols):
        if sizes.known.is_eliminated(symbol) or Size.parse(f"s{symbol}") in flags:
            continue
        steps = [1, -1, *(sign * 2**n for n in range(1, 8) for sign in (1, -1)), now]
        if earlier:  # There may be many variants, and small sizes are quicker to compare.
            steps[:0] = range(-(now // 64 - 1) * 64, 0, 64)[:4]
        for step in steps:
            free = _changed(chosen, [symbol], now + step)
            if now + step <= 0 < now or (now + step < 0 and symbol not in plan.number_symbols):
                continue
            try:
                symbols = tuple(each.evaluate(free) for each in meanings)
            except _core.InputError:
                continue
            is_served = _covers(variant, symbols) and not any(_covers(x, symbols) for x in earlier)
            is_valid = all(size >= 0 for shape in plan.shapes_at(symbols) for size in shape)
            if is_served and is_valid and elements(symbols) <= most:
                chosen = symbols
                break
    return chosen
