"""Makes the Python numbers among a model's arguments into inputs, wherever its code allows."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import torch

from fusee import _core
from fusee._capture.frontends.example import Example, NumberArgument, StrictFloat
from fusee._capture.frontends.subject import Subject
from fusee._capture.recording.calls import every_call
from fusee._capture.schemas import Builtin
from fusee._capture.shapes.layout import Value
from fusee._capture.shapes.numbers import number_dtype
from fusee._capture.variants.probes import capture_variants
from fusee._capture.variants.run import Runner, Setting, Variant

# Each flag doubles the variants, so only a few vary, and only in a model that is quick to capture.
_MOST_FLAGS = 2
_MOST_CALLS_WITH_FLAGS = 200
# With more numbers than this, they are not tried one by one.
_MOST_TRIALS = 6
# PyTorch leaves these out of a subscript, or adds them, depending on the numbers in it.
_OPTIONAL = (torch.ops.aten.alias.default, torch.ops.aten.slice.Tensor)


def _map_numbers(function: Callable[[Any], Any], tree: Any) -> Any:
    if type(tree) in (list, tuple):
        return type(tree)(_map_numbers(function, item) for item in tree)
    if isinstance(tree, tuple) and hasattr(tree, "_make"):
        return tree._make(_map_numbers(function, item) for item in tree)
    if type(tree) is dict:
        return {key: _map_numbers(function, item) for key, item in tree.items()}
    if type(tree) is float:
        return function(tree)
    return function(tree) if type(tree) in (bool, int) and abs(tree) < 2**63 else tree


class Choice(NamedTuple):
    positions: tuple[int, ...] = ()  # Among all the example's numbers, of those that are inputs.
    is_strict: bool = False  # Whether the floats among them take no ints.


def with_inputs(subject: Subject, choice: Choice) -> Subject:
    """The subject with a new example, in which the chosen numbers are inputs."""
    (chosen, is_strict), position = choice, count()
    if not chosen:
        return subject

    def marked(number: Any) -> Any:
        kind = StrictFloat if is_strict and type(number) is float else NumberArgument
        return kind(number) if next(position) in chosen else number

    args, kwargs = _map_numbers(marked, (subject.example.args, subject.example.kwargs))
    example, plan = Example(subject.function, args, kwargs), deepcopy(subject.plan)
    for at, leaf in enumerate(example.leaves):
        if isinstance(leaf, NumberArgument):
            plan.shapes.insert(at, [])
            if type(leaf.value) is not float:
                plan.numbers[at] = plan.new_symbol(int(leaf.value))
    return replace(subject, example=example, plan=plan)


def _operators(variant: Variant) -> list[Any]:
    operators = (call.operator for call in every_call(variant.recording.calls))
    return [each for each in operators if not isinstance(each, Builtin) and each not in _OPTIONAL]


def _types(variant: Variant) -> list[Any]:
    calls = every_call(variant.recording.calls)
    values = [*(value for call in calls for value in call.results), *variant.recording.outputs]
    return [x.layout.dtype if isinstance(x, Value) else number_dtype(x) for x in values]


def _tells_ints_from_floats(runner: Runner, subject: Subject, frozen: Variant) -> bool:
    """Whether ints for the floats change a type on the way, as in `torch.full(size, value)`."""

    def whole(number: Any) -> Any:
        return math.ceil(number) if type(number) is float and abs(number) < 2**53 else number

    given = subject.example.args, subject.example.kwargs
    example = Example(subject.function, *_map_numbers(whole, given))
    try:
        setting = Setting(tuple(subject.plan.symbols), is_experiment=True)
        other = runner.record(replace(subject, example=example), setting)
    except _core.Error:
        return True
    return other.results != frozen.results or _types(other) != _types(frozen)


def _attempt(
    runner: Runner, subject: Subject, choice: Choice, frozen: Variant | None
) -> tuple[Choice, list[Variant]] | None:
    try:
        variants = capture_variants(runner, with_inputs(subject, choice))
    except _core.Error:
        return None
    # Code that gets at a number's class takes another path for a symbolic one.
    is_alike = frozen is None or _operators(variants[0]) == _operators(frozen)
    return (choice, variants) if is_alike else None


def capture_with_numbers(runner: Runner, subject: Subject) -> tuple[Choice, list[Variant]]:
    """A number that cannot be an input stays a constant, which each call has to repeat."""
    numbers: list[Any] = []
    _map_numbers(numbers.append, (subject.example.args, subject.example.kwargs))
    if not numbers or not subject.has_free_numbers:
        return Choice(), capture_variants(runner, subject)
    frozen = None if subject.is_typed else runner.record(subject)
    is_small = frozen is None or len(frozen.recording.calls) <= _MOST_CALLS_WITH_FLAGS
    flags = [at for at, number in enumerate(numbers) if type(number) is bool]
    # NaN equals nothing, so no call could be held to it.
    candidates = [at for at, x in enumerate(numbers) if at not in flags and not math.isnan(x)]
    candidates += flags if subject.is_typed else flags[:_MOST_FLAGS] if is_small else []
    has_floats = any(type(numbers[at]) is float for at in candidates)
    # A script converts an int to the float that it declares.
    is_strict = bool(frozen and has_floats and _tells_ints_from_floats(runner, subject, frozen))
    best = None
    if candidates:
        best = _attempt(runner, subject, Choice(tuple(candidates), is_strict), frozen)
    if best is None and 1 < len(candidates) <= _MOST_TRIALS:
        for at in candidates:
            more = Choice((*(best[0].positions if best else ()), at), is_strict)
            best = _attempt(runner, subject, more, frozen) or best
    return best or (Choice(), capture_variants(runner, subject, frozen))
