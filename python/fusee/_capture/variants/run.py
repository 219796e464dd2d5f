"""Runs a model once on tensors without elements, and checks that the recording stands for it."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from fusee import _core
from fusee import _torch_private as private
from fusee._capture import origin, refusals
from fusee._capture.frontends.example import NumberArgument
from fusee._capture.frontends.selection import select
from fusee._capture.frontends.subject import Subject
from fusee._capture.random_stream import is_only_thread
from fusee._capture.recording import environment, strides
from fusee._capture.recording.calls import every_call
from fusee._capture.recording.disguises import BUILT_INS
from fusee._capture.recording.recorder import Attempt, Recorder
from fusee._capture.recording.recording import Recording
from fusee._capture.refusals import Refusal, UncapturableError
from fusee._capture.schemas import draws
from fusee._capture.shapes import numbers
from fusee._capture.shapes.budget import NO_LIMIT, Cost
from fusee._capture.shapes.layout import CPU, Layout
from fusee._capture.shapes.sizes import Sizes
from fusee._capture.state import effects
from fusee._capture.state.buffers import write_state
from fusee._capture.state.heap import Change
from fusee._capture.state.steering import Called, refuse_steering_state
from fusee._capture.state.watch import Watch
from fusee._capture.variants.arguments import Arguments


@dataclass(frozen=True)
class Setting:
    """How one run differs from the example. Inputs go by their positions among its leaves."""

    symbols: tuple[int, ...]
    limit: Cost = NO_LIMIT
    narrow: frozenset[int] = frozenset()  # The inputs that are int32 in place of int64.
    # The rest are for experiments, whose recordings are only compared.
    is_experiment: bool = False
    strided: frozenset[int] = frozenset()  # The inputs that have gaps, and their axes reversed.
    rotates_keys: bool = False
    last_keyword: str | None = None


@dataclass
class Variant:
    setting: Setting
    recording: Recording
    results: _core.Tree
    updates: list[_core.Tree]
    has_python_state: bool = False

    def is_nested_as(self, other: "Variant") -> bool:
        return self.results == other.results and self.updates == other.updates

    def labels(self) -> list[str]:
        return [label for tree in (self.results, *self.updates) for label in tree.labels()]


class Runner:
    """Makes the runs of one capture. Each starts from the model as the caller left it."""

    def __init__(self, attempt: Attempt, watch: Watch | None) -> None:
        self.attempt, self._watch = attempt, watch

    @staticmethod
    @contextmanager
    def of(subject: Subject, attempt: Attempt) -> Iterator["Runner"]:
        with ExitStack() as stack:
            watch = None
            if subject.scripts is not None:
                stack.enter_context(environment.for_python_code())
                stack.enter_context(subject.scripts.interpreted())
                stack.enter_context(subject.modules.adopting())
                watch = stack.enter_context(Watch(subject.roots(), BUILT_INS))
            yield Runner(attempt, watch)

    def name_of(self, subject: Subject, weight: torch.Tensor) -> str:
        name = subject.modules.name_of(weight)
        return name or (self._watch.heap.name_of(weight) if self._watch else "")

    def record(self, subject: Subject, setting: Setting | None = None) -> Variant:
        """Captures the path that the model takes in this setting, by default the example's."""
        setting = setting or Setting(tuple(subject.plan.symbols))
        sizes = Sizes(False, setting.limit)
        try:
            variant = self._run(subject, setting, sizes)
        except _core.Error as error:
            if not (refusals.may_be_the_models(error) and sizes.missed_shortcuts):
                raise
            variant = None
        if variant is None or strides.has_doubtful_views(variant.recording):
            variant = self._run(subject, setting, Sizes(True, setting.limit))
        recording = variant.recording
        mistaken = recording.written() & recording.frozen.keys()
        self.attempt.mistaken_state |= {each.weight_key for each in mistaken}
        if not setting.is_experiment and self._watch is not None:
            writes_weights = any(each.weight is not None for each in recording.written())
            if variant.has_python_state or (
                writes_weights and effects.hook_tables(self._watch.heap)
            ):
                self._examine_state(subject, setting, self._watch)
        recording.drop_dead_calls()
        with _explaining(recording, subject):
            _check_weights(recording, partial(self.name_of, subject))
        if unsupported := recording.unsupported():
            raise refusals.unsupported(unsupported)
        return variant

    @contextmanager
    def _recorder(self, subject: Subject, setting: Setting, sizes: Sizes) -> Iterator[Recorder]:
        sizes.is_probe = list(setting.symbols) != subject.plan.symbols
        recorder = Recorder(sizes, self.attempt, subject.modules.path_of)
        try:
            with _explaining(recorder.recording, subject), environment.recording(recorder):
                yield recorder
        finally:
            if self._watch is not None:
                self._watch.heap.restore()

    def _run(self, subject: Subject, setting: Setting, sizes: Sizes) -> Variant:
        _declare_symbols(subject, sizes, setting)
        with self._recorder(subject, setting, sizes) as recorder:
            called = self._call(subject, setting, recorder)
            recorder.recording.outputs = called.outputs
        results, updates = called.nesting
        return Variant(setting, recorder.recording, results, updates, bool(called.changes))

    def _examine_state(self, subject: Subject, setting: Setting, watch: Watch) -> None:
        """At fixed sizes, where a second call cannot profit from the guards of the first."""
        with self._recorder(subject, setting, Sizes()) as recorder:
            call = partial(self._call, subject, setting, recorder)
            moving = refuse_steering_state(watch.heap, recorder, call)
        is_outside = any(not change.holder.place.is_inside for change in moving)
        if is_outside or effects.hook_tables(watch.heap):
            with self._recorder(subject, setting, Sizes()) as recorder:
                call = partial(self._call, replace(subject, outputs=None), setting, recorder)
                effects.refuse_lost_effects(watch.heap, recorder, call, moving)

    def _call(self, subject: Subject, setting: Setting, recorder: Recorder) -> Called:
        recording, example = recorder.recording, subject.example
        first_input, first_call = len(recording.inputs), len(recording.calls)
        args, kwargs = example.rebuilt(_inputs(subject, setting, recorder), setting.rotates_keys)
        if setting.last_keyword is not None:
            kwargs[setting.last_keyword] = kwargs.pop(setting.last_keyword)
        arguments = Arguments(example.by_formal(args, kwargs))
        with self._watching(recording):
            result = origin.call_model(subject.function, args, kwargs)
        results, updates, leaves = arguments.after(select(result, subject.outputs))
        _place_results(recorder, results, leaves)
        # What is recorded from here on has no line of the model's.
        outputs, changes = origin.call_model(self._end_call, (recorder, leaves), {})
        inputs, calls = recording.inputs[first_input:], recording.calls[first_call:]
        return Called(inputs, calls, outputs, (results, updates), changes)

    def _end_call(self, recorder: Recorder, leaves: list[Any]) -> tuple[list[Any], list[Change]]:
        changes = []
        if self._watch is not None:
            heap = self._watch.heap
            changes = write_state(heap, recorder, leaves) + heap.new_memo_results()
        return [_output(recorder, leaf) for leaf in leaves], changes

    @contextmanager
    def _watching(self, recording: Recording) -> Iterator[None]:
        if self._watch is None:
            yield
            return
        before = _generator_state() if is_only_thread() else None
        with self._watch.running(recording.note_refusal):
            yield
        if recording.refusal is not None:
            raise recording.refusal
        has_moved = before is not None and before != _generator_state()
        if has_moved or (self._watch.seeded_at and _draws(recording)):
            cause = "it seeds PyTorch's random generator"
            if not self._watch.seeded_at:
                cause += ", or draws from it on another thread"
            advice = "Draw such numbers once and keep them in a buffer, or use model.seed."
            raise UncapturableError(cause, advice, self._watch.seeded_at)


def _generator_state() -> bytes:
    with private.without_dispatch_modes(), private.without_function_modes():
        return torch.default_generator.get_state().numpy().tobytes()


def _draws(recording: Recording) -> bool:
    return any(draws(call.operator, call.arguments) for call in every_call(recording.calls))


def _declare_symbols(subject: Subject, sizes: Sizes, setting: Setting) -> None:
    signed = subject.plan.number_symbols
    for symbol, value in enumerate(setting.symbols):
        sizes.add_symbol(value, -(2**63) if symbol in signed else 0)
    for condition, source in subject.plan.conditions:
        with sizes.required(source):
            if not sizes.guard(_core.Size.parse(condition)):
                raise _core.InputError(f"The example is outside the range given by {source}.")


def _inputs(subject: Subject, setting: Setting, recorder: Recorder) -> list[Any]:
    """Where the recorder has no symbols, sizes and numbers are plain."""
    example, sizes, plan = subject.example, recorder.sizes, subject.plan

    def number(text: str) -> Any:
        size = _core.Size.parse(text)
        return numbers.symbolic(sizes, size) if sizes.examples else size.evaluate(setting.symbols)

    inputs: list[Any] = []
    for at, (leaf, like) in enumerate(zip(example.leaves, example.layouts, strict=True)):
        dtype = torch.int32 if at in setting.narrow else like.dtype
        layout = Layout.dense(dtype, tuple(map(number, plan.shapes[at])), like)
        if at in setting.strided:
            layout = _with_other_strides(layout, like)
        inputs.append(recorder.add_input(example.labels[at], layout, like, example.devices[at]))
        if not isinstance(leaf, NumberArgument):
            continue
        value = recorder.recording.inputs[-1]
        if type(leaf.value) is float:
            recorder.recording.numbers[value] = None
            inputs[at] = numbers.held_float(sizes, value, leaf.value)
            continue
        recorder.recording.numbers[value] = _core.Size.parse(plan.numbers[at])
        inputs[at] = number(plan.numbers[at])
        if type(leaf.value) is bool:
            # Code tests a flag with `is` too, so it gets a real one, and each value a variant.
            inputs[at] = inputs[at] != 0 if subject.is_typed else bool(inputs[at] != 0)
    return inputs


def _with_other_strides(layout: Layout, like: Layout) -> Layout:
    strides, step = list(layout.strides), 2
    for axis in like.memory_order():
        strides[axis], step = step, step * layout.shape[axis]
    return layout._replace(strides=tuple(strides), offset=1)


def _place_results(recorder: Recorder, results: _core.Tree, leaves: list[Any]) -> None:
    recorder.recording.result_devices = [x.device for x in leaves if isinstance(x, torch.Tensor)]
    for label, leaf in zip(results.labels(), leaves, strict=False):
        if recorder.home != CPU and isinstance(leaf, torch.Tensor) and leaf.device == CPU:
            results.keep_on_host(label)


def _output(recorder: Recorder, leaf: Any) -> Any:
    if isinstance(leaf, numbers.SYMBOLIC):
        return numbers.computable(leaf)
    return recorder.current_value_of(leaf if torch.is_tensor(leaf) else torch.as_tensor(leaf))


def _check_weights(recording: Recording, name_of: Callable[[torch.Tensor], str]) -> None:
    read = {x: x.weight for call in recording.calls for x in call.read() if x.weight is not None}
    sharers = Counter(map(private.storage_id, read.values()))
    for value in recording.written() & read.keys():
        name = name_of(read[value]) or "a tensor"
        if value in recording.frozen:
            line = recording.frozen[value]
            raise UncapturableError(f"it writes to {name}, whose elements steer its code at {line}")
        if sharers[private.storage_id(read[value])] > 1:
            raise UncapturableError(f"it writes to {name}, which shares memory with another weight")


@contextmanager
def _explaining(recording: Recording, subject: Subject) -> Iterator[None]:
    """Turns whatever ends a run into an error of Fusee's."""
    try:
        yield
    except _core.Error:
        raise
    except Exception as error:
        cause = recording.refusal or error
        line = getattr(cause, "line", "") or recording.sizes.line or origin.line_of_error(cause)
        if not isinstance(cause, UncapturableError):
            raise refusals.failure(cause, line, recording.unsupported()) from error
        line = line or origin.line_of_definition(subject.original)
        refusal = Refusal("", str(cause), line, advice=cause.advice)
        raise refusals.unsupported([*recording.unsupported(), refusal]) from cause
