"""Runs a model once on tensors without elements, and checks that the recording stands for it."""

import inspect
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from fusee import _core
from fusee._capture import origin
from fusee._capture.environment import capturing
from fusee._capture.example import Example
from fusee._capture.expressions import evaluate
from fusee._capture.inference import depends_on_data, key_of
from fusee._capture.modules import Change, Modules, undo
from fusee._capture.recorder import Recorder, UncapturableError
from fusee._capture.recording import Call, Recording
from fusee._capture.selection import select
from fusee._capture.size_plan import SizePlan
from fusee._capture.sizes import Sizes
from fusee._capture.traced import DataDependenceError, Layout, Traced, Value


@dataclass
class Subject:
    """What is being compiled."""

    function: Callable[..., Any]
    example: Example
    plan: SizePlan
    modules: Modules
    outputs: Any
    warnings: set[str] = field(default_factory=set)


@dataclass
class Variant:
    recording: Recording
    results: _core.Tree
    symbols: dict[str, int]


def record(subject: Subject, symbols: dict[str, int], exact_views: bool = False) -> Variant:
    """Captures the path that the model takes at these sizes."""
    sizes = Sizes(is_probe=symbols != subject.plan.symbols, exact_views=exact_views)
    recorder = Recorder(sizes, subject.modules.path_of)
    recording = recorder.recording
    inputs = _make_inputs(subject, recorder, symbols)
    own = inspect.unwrap(subject.function)
    namespaces = subject.modules.namespaces() + (
        [own.__globals__] if inspect.isfunction(own) else []
    )
    try:
        with subject.modules.watched(), capturing(recorder, namespaces):
            results, recording.outputs = _call(subject, recorder, inputs)
            _account_for_changes(subject, recorder, inputs)
            sizes.settle()
        if not exact_views and recording.depends_on_strides():
            return record(subject, symbols, exact_views=True)
        recording.drop_dead_calls()
        _check_weights(recording, subject.modules)
    except _core.Error:
        raise
    except Exception as error:
        raise _explained(error, recording) from error
    if unsupported := _unsupported(recording):
        raise _core.UnsupportedError(unsupported)
    return Variant(recording, results, symbols)


def _make_inputs(subject: Subject, recorder: Recorder, symbols: dict[str, int]) -> list[Traced]:
    sizes, example = recorder.recording.sizes, subject.example
    for name, value in symbols.items():
        sizes.add_symbol(name, value)
    for condition, source in subject.plan.conditions:
        with sizes.required(source):
            if not evaluate(condition, sizes.symbols):
                raise _core.InputError(f"The example is outside the range given by {source}.")
    shapes = (tuple(evaluate(size, sizes.symbols) for size in each) for each in subject.plan.shapes)
    return [
        recorder.add_input(label, Layout.dense(layout.dtype, shape, layout))
        for label, layout, shape in zip(example.labels, example.layouts, shapes, strict=True)
    ]


def _call(
    subject: Subject, recorder: Recorder, inputs: list[Traced]
) -> tuple[_core.Tree, list[Any]]:
    args, kwargs = subject.example.rebuilt(inputs)
    before, given = _core.Tree.of((args, kwargs), "arguments")
    result = origin.call_model(subject.function, args, kwargs)
    after, kept = _core.Tree.of((args, kwargs), "arguments")
    if not (before == after and list(map(id, given)) == list(map(id, kept))):
        subject.warnings.add(
            "The model changes a list, dictionary or object among its arguments. The compiled "
            "model will leave it as it is: take the new value, such as a cache, from the results."
        )
    results, leaves = _core.Tree.of(select(result, subject.outputs), "result")
    results.unflatten(leaves)  # A class that cannot be rebuilt fails now, and not at each call.
    return results, [_output(recorder, leaf) for leaf in leaves]


def _output(recorder: Recorder, leaf: Any) -> Any:
    if isinstance(leaf, (torch.SymInt, torch.SymFloat, torch.SymBool)):
        return recorder.computable(leaf)
    return recorder.value_of(torch.as_tensor(leaf))


def _account_for_changes(subject: Subject, recorder: Recorder, inputs: list[Traced]) -> None:
    """Deals with what `forward` assigned to attributes: state, or a cache that changes nothing."""
    recording = recorder.recording
    _write_state(subject.modules, recorder)
    changes = subject.modules.changes()
    if not changes:
        return
    # The attributes matter if a second call, which sees their new values, computes otherwise.
    first = list(recording.calls)
    _, outputs = _call(subject, recorder, inputs)
    _write_state(subject.modules, recorder)
    second = recording.calls[len(first) :]
    recording.calls = first
    kept = {value for call in first for value in call.results if value.base is None}
    writes_kept = any(value.root in kept for call in second for value in call.written())
    if writes_kept or not _same_effects(first, recording.outputs, second, outputs):
        names = ", ".join(change.name for change in changes)
        raise UncapturableError(
            f"its results depend on what earlier calls left in {names}. Keep such state in a "
            "buffer whose shape does not change"
        )


def _write_state(modules: Modules, recorder: Recorder) -> None:
    """Turns `self.total = self.total + x` into a write to the tensor that was there."""
    state = [change for change in modules.changes() if _replaces_weight(change, recorder)]
    # All the new values are read first, because one may be another's old tensor.
    for change, new in [(change, change.new.clone()) for change in state]:
        change.old.copy_(new)
        undo(change)


def _same_effects(first: list[Call], was: list[Any], second: list[Call], now: list[Any]) -> bool:
    """Whether a second run returns what the first did, and makes no further write."""

    def identity(x: Any) -> Any:
        return x.fingerprint if isinstance(x, Value) else key_of(x)

    def writes(calls: list[Call]) -> set[Any]:
        return {identity(value) for call in calls if call.written() for value in call.results}

    return list(map(identity, was)) == list(map(identity, now)) and writes(second) <= writes(first)


def _replaces_weight(change: Change, recorder: Recorder) -> bool:
    old, new = change.old, change.new
    if not (torch.is_tensor(old) and torch.is_tensor(new) and recorder.has_read(old)):
        return False
    return bool(old.dtype == new.dtype and old.shape == new.shape)


def _check_weights(recording: Recording, modules: Modules) -> None:
    read = {x: x.weight for call in recording.calls for x in call.read() if x.weight is not None}
    sharers = Counter(weight.untyped_storage()._cdata for weight in read.values())
    for value in recording.written() & read.keys():
        name = modules.name_of(read[value]) or "a tensor"
        if value in recording.frozen:
            line = recording.frozen[value]
            raise UncapturableError(f"it writes to {name}, whose elements steer its code at {line}")
        if sharers[read[value].untyped_storage()._cdata] > 1:
            raise UncapturableError(f"it writes to {name}, which shares memory with another weight")


def _unsupported(recording: Recording) -> str:
    places: dict[str, dict[str, str]] = {}
    for call in recording.calls:
        if not call.supported:
            is_data = depends_on_data(call.operator, call.arguments)
            note = " (which gives a size or a number that depends on elements)" if is_data else ""
            places.setdefault(f"{call.operator}{note}", {}).setdefault(call.line, call.module)
    rows = [
        f"  {operator} at {line or 'an unknown line'}" + (f", in {module}" if module else "")
        for operator, lines in places.items()
        for line, module in lines.items()
    ]
    return "\n".join(["The model uses operators that Fusee lacks:", *rows]) if rows else ""


def _explained(error: Exception, recording: Recording) -> _core.Error:
    line = recording.sizes.line or origin.line_of_error(error)
    place = f" ({line})" if line else ""
    missing = _unsupported(recording)
    if isinstance(error, (UncapturableError, DataDependenceError)):
        cause = str(error)
    elif type(error).__name__.startswith(("GuardOnData", "DataDependent", "DynamicOutputShape")):
        cause = "its Python code depends on elements that change between calls"
    else:
        first_line = str(error).strip().partition("\n")[0]
        text = f"The model failed on the example{place}: {type(error).__name__}: {first_line}"
        return _core.UnsupportedError(f"{missing}\n{text}") if missing else _core.Error(text)
    return _core.UnsupportedError(f"{missing}\nCannot capture the model: {cause}{place}.".strip())
