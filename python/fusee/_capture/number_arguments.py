"""Makes the Python numbers among a model's arguments into inputs, wherever its code allows."""

import math
from collections.abc import Callable, Collection
from copy import deepcopy
from dataclasses import replace
from itertools import count
from typing import Any

import torch

from fusee import _core
from fusee._capture.example import Example, NumberArgument, StrictFloat
from fusee._capture.handover import Weights, write_trace
from fusee._capture.recording import Builtin, every_call
from fusee._capture.run import Subject, Variant, record
from fusee._capture.sizes import number_dtype
from fusee._capture.traced import Value
from fusee._capture.variants import capture_variants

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


def _with_inputs(subject: Subject, chosen: Collection[int], is_strict: bool) -> Subject:
    """The subject in which the numbers at these positions, among all its numbers, are inputs."""
    position = count()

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


def _tells_ints_from_floats(subject: Subject, frozen: Variant) -> bool:
    """Whether ints for the floats change a type on the way, as in `torch.full(size, value)`."""

    def whole(number: Any) -> Any:
        return math.ceil(number) if type(number) is float and abs(number) < 2**53 else number

    given = subject.example.args, subject.example.kwargs
    example = Example(subject.function, *_map_numbers(whole, given))
    try:
        other = record(replace(subject, example=example, warnings=set()), subject.plan.symbols)
    except _core.Error:
        return True
    return other.results != frozen.results or _types(other) != _types(frozen)


def _attempt(subject: Subject, frozen: Variant | None) -> tuple[Subject, list[Variant]] | None:
    try:
        variants = capture_variants(subject)
        # Code that looks at a number's class takes another path for a symbolic one.
        if frozen is not None and _operators(variants[0]) != _operators(frozen):
            return None
        given = [x.value for x in subject.example.leaves if isinstance(x, NumberArgument)]
        if variants[0].recording.sizes.float_guards and not all(map(math.isfinite, given)):
            return None
        weights = Weights(subject.modules.name_of)
        _core.check_lowering([write_trace(each.recording, weights) for each in variants])
    except _core.Error:
        return None
    return subject, variants


def capture_with_numbers(subject: Subject) -> tuple[Subject, list[Variant]]:
    """A number that cannot be an input stays a constant, which each call has to repeat."""
    numbers: list[Any] = []
    _map_numbers(numbers.append, (subject.example.args, subject.example.kwargs))
    if not numbers or not subject.has_free_numbers:
        return subject, capture_variants(subject)
    frozen = None if subject.is_typed else record(subject, subject.plan.symbols)
    is_small = frozen is None or len(frozen.recording.calls) <= _MOST_CALLS_WITH_FLAGS
    flags = [at for at, number in enumerate(numbers) if type(number) is bool]
    candidates = [at for at in range(len(numbers)) if at not in flags]
    # A symbol cannot have such a value, so it gets a stand-in, which Python code might act on.
    candidates = [at for at in candidates if subject.is_typed or math.isfinite(numbers[at])]
    candidates += flags if subject.is_typed else flags[:_MOST_FLAGS] if is_small else []
    has_floats = any(type(numbers[at]) is float for at in candidates)
    # A script converts an int to the float that it declares.
    is_strict = frozen is not None and has_floats and _tells_ints_from_floats(subject, frozen)
    best = _attempt(_with_inputs(subject, candidates, is_strict), frozen) if candidates else None
    if best is None and 1 < len(candidates) <= _MOST_TRIALS:
        chosen: list[int] = []
        for at in candidates:
            if found := _attempt(_with_inputs(subject, [*chosen, at], is_strict), frozen):
                best, chosen = found, [*chosen, at]
    return best or (subject, capture_variants(subject))
