"""Calls a model as its user would: under `no_grad`, and under no mode, flag or patch."""

import copy
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import torch

from fusee import _core
from fusee._capture import origin, refusals
from fusee._capture.checking.calls import Call
from fusee._capture.driver.capture import Captured
from fusee._capture.frontends.example import Example
from fusee._capture.frontends.selection import select
from fusee._capture.frontends.subject import Subject
from fusee._capture.nested import outline
from fusee._capture.patches import without_dynamo
from fusee._capture.random_stream import stream_kept
from fusee._capture.schemas import UNINITIALISED
from fusee._capture.state.watch import Watch
from fusee._capture.trace import every_call
from fusee._torch_private import storage_id

# What a call returns and what it leaves in its arguments, as `outline` gives them.
Outcome = dict[str, Any]


@dataclass
class Failure:
    """Eager has failed on a call."""

    summary: str
    line: str = ""
    error: BaseException | None = None
    is_lost: bool = False  # Whether it crashed or ran out of time instead.


def outcome_of(
    function: Callable[..., Any], example: Example, leaves: list[Any], outputs: Any
) -> Outcome:
    args, kwargs = example.rebuilt(leaves)
    result = select(origin.call_model(function, args, kwargs), outputs)
    _core.Tree.of(result, "result")  # It refuses one that contains itself.
    found = outline(result, "result")
    for name, value in example.by_formal(args, kwargs):
        found |= {f"{x}, after the call,": part for x, part in outline(value, name).items()}
    return found


class Eager:
    """Serves a sandbox. A request is the position of a call in `calls`, which come in order."""

    def __init__(
        self, subject: Subject, captured: Captured | None, is_in_child: Callable[[], bool]
    ) -> None:
        self.subject, self._captured, self._is_in_child = subject, captured, is_in_child

    def can_run(self) -> bool:
        """A program that was exported on a GPU can be compiled where there is none."""
        devices = [
            *self.subject.example.devices,
            *([self._captured.device] if self._captured else []),
        ]
        devices += [weight.device for _, weight in self.subject.modules.weights.values()]
        return torch.cuda.is_available() or all(each.type != "cuda" for each in devices)

    def may_read_garbage(self) -> bool:
        calls = (each.calls for each in self._captured.traces) if self._captured else ()
        return any(x.operator in UNINITIALISED for x in every_call(chain.from_iterable(calls)))

    @contextmanager
    def model(self) -> Iterator[Callable[[list[Any]], Outcome]]:
        """The model as a function of its leaves. Nothing of its calls remains afterwards."""
        subject, function = self.subject, self.subject.original
        if isinstance(function, torch.export.ExportedProgram):
            function = function.module()
        elif subject.is_typed:
            function = _on_examples_device(function, subject.example)
        with ExitStack() as stack:
            stack.enter_context(torch.no_grad())
            stack.enter_context(_without_tf32())
            # Neither changes a result. The first spares TorchScript's optimiser, and the second
            # Dynamo, which takes seconds and refuses a branch that writes to a tensor.
            stack.enter_context(torch.jit.optimized_execution(False))  # type: ignore[attr-defined]
            thread = threading.get_ident()
            stack.enter_context(without_dynamo(lambda: threading.get_ident() == thread))
            watching = self._protect(stack, function)

            def call(leaves: list[Any]) -> Outcome:
                with watching():
                    return outcome_of(function, subject.example, leaves, subject.outputs)

            yield call

    @contextmanager
    def serving(self, calls: Sequence[Call], keeps_errors: bool = False) -> Iterator[Any]:
        with self.model() as model:

            def answer(at: int) -> Outcome | Failure:
                try:
                    leaves = calls[at].arguments(self.subject.example)
                    return detached(model(leaves), leaves, calls[at].leaves)
                except Exception as error:
                    if not origin.is_from_model(error):
                        cause = f"Eager's results cannot be compared: {refusals.summary(error)}."
                        raise _core.UnsupportedError(cause) from error
                    line = origin.line_of_error(error)
                    return Failure(_summary(error), line, error if keeps_errors else None)

            yield answer

    def _protect(self, stack: ExitStack, function: Any) -> Callable[[], Any]:
        """A child has a copy of all but shared memory. The caller's process has to be put back."""
        written = None if self._captured is None else self._captured.written_storages
        if self._is_in_child() and written is not None and not written:
            return nullcontext
        watch = Watch({**self.subject.roots(), "the program": function}, {})
        # Each tensor, with a view of its memory and a copy of its elements.
        saved: dict[int, tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = {}

        def at_risk() -> Iterator[torch.Tensor]:
            for tensor, _ in list(watch.heap.tensors.values()):
                is_plain = tensor.layout == torch.strided and not tensor.is_meta
                if is_plain and id(tensor) not in saved:
                    is_buffer = not isinstance(tensor, torch.nn.Parameter)
                    if is_buffer if written is None else storage_id(tensor) in written:
                        yield tensor

        if self._is_in_child():
            for tensor in filter(torch.Tensor.is_shared, at_risk()):
                tensor.data = tensor.data.clone()
            return nullcontext

        def save() -> None:
            saved.update({id(x): (x, x.detach(), x.detach().clone()) for x in at_risk()})

        def put_back() -> None:
            for tensor, memory, elements in saved.values():
                if storage_id(tensor) != storage_id(memory):
                    tensor.data = memory
                if tensor.shape == elements.shape and not torch.equal(tensor, elements):
                    with torch.inference_mode(tensor.is_inference()):
                        tensor.data.copy_(elements)

        save()
        watch.on_discovery = save
        stack.enter_context(stream_kept())
        stack.enter_context(watch)
        stack.callback(put_back)
        return lambda: watch.running(lambda _: None)


class Unchanged(NamedTuple):
    """Stands for an argument that still has its elements, which need not be sent back."""

    position: int


def detached(outcome: Outcome, given: Sequence[Any] = (), originals: Sequence[Any] = ()) -> Outcome:
    """Copies on the host, which no later call can change."""
    positions = {id(leaf): at for at, leaf in enumerate(given)}

    def copied(x: torch.Tensor) -> Any:
        at, plain = positions.get(id(x)), x.as_subclass(torch.Tensor).detach()
        is_kept = at is not None and plain.is_cpu and plain.dtype == originals[at].dtype
        if at is not None and is_kept and torch.equal(plain, originals[at]):
            return Unchanged(at)
        return plain.to("cpu", copy=True)

    return {label: copied(x) if torch.is_tensor(x) else x for label, x in outcome.items()}


def attached(outcome: Outcome, call: Call) -> Outcome:
    return {k: call.leaves[x.position] if type(x) is Unchanged else x for k, x in outcome.items()}


def _summary(error: Exception) -> str:
    """TorchScript's interpreter tells its story first, and the error last."""
    rows = str(error).strip().splitlines()
    is_scripts = bool(rows) and "TorchScript" in rows[0]
    return rows[-1].rstrip(".") if is_scripts else refusals.summary(error)


def _on_examples_device(script: Any, example: Example) -> Any:
    """A file is loaded on the CPU."""
    gpu = next((each for each in example.devices if each.type == "cuda"), None)
    is_module = isinstance(script, torch.nn.Module)
    is_elsewhere = gpu and is_module and any(x.is_cpu for x in script.state_dict().values())
    return copy.deepcopy(script).to(gpu) if is_elsewhere else script


@contextmanager
def _without_tf32() -> Iterator[None]:
    """By default, eager's float32 convolutions on a GPU keep only ten bits of their operands."""
    try:
        before = torch.cuda.is_initialized() and torch.backends.cudnn.allow_tf32
    except RuntimeError:  # The user has chosen a precision for each kind of operator.
        before = False
    if before:
        torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        if before:
            torch.backends.cudnn.allow_tf32 = True
