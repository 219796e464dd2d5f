"""Follows the model's own code as it runs, through Python's trace function.

That shows which globals the model can reach, which refusals its code might catch, and whether it
seeds PyTorch's generator.
"""

import dis
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import product
from types import CodeType, FrameType
from typing import Any

import torch

from fusee import _core
from fusee import _torch_private as private
from fusee._capture import origin
from fusee._capture.refusals import UncapturableError
from fusee._capture.state.heap import Heap

_SEEDING = {torch.manual_seed.__name__, torch.seed.__name__, torch.set_rng_state.__name__}


class Watch:
    """On leaving its context, all that it has seen is as it was."""

    def __init__(self, roots: Mapping[str, Any], built_ins: Mapping[str, Any]) -> None:
        self.heap = Heap()
        for name, root in roots.items():
            self.heap.explore(root, name, is_inside=True)
        for hooks in (private.global_hooks, private.global_pre_hooks):
            self.heap.explore(hooks, "the global hooks", is_inside=False)
        self.seeded_at = ""  # The line at which the latest run did so.
        self.on_discovery: Callable[[], None] = lambda: None  # Called when the heap may have grown.
        self._built_ins = built_ins
        self._shadowed: list[tuple[dict[str, Any], str]] = []
        self._tracers: dict[CodeType, Any] = {}
        self._on_refusal: Callable[[UncapturableError], None] = lambda _: None
        self._undo = ExitStack()
        self._is_importing = False

    def __enter__(self) -> "Watch":
        return self

    def __exit__(self, *_: object) -> None:
        self.heap.restore()
        for namespace, name in self._shadowed:
            if namespace.get(name) is self._built_ins[name]:
                del namespace[name]

    @contextmanager
    def running(self, on_refusal: Callable[[UncapturableError], None]) -> Iterator[None]:
        before, self._on_refusal, self.seeded_at = sys.gettrace(), on_refusal, ""
        with self._undo:
            sys.settrace(self._on_call)
            try:
                yield
            finally:
                sys.settrace(before)

    def _on_call(self, frame: FrameType, *_: Any) -> Any:
        code = frame.f_code
        if self._is_importing:
            return None
        if code not in self._tracers:
            self._tracers[code] = self._meet(frame)
        if tracer := self._tracers[code]:
            frame.f_trace_lines = False
            return tracer(frame, "call", None)
        return None

    def _meet(self, frame: FrameType) -> Any:
        """The trace function for the frames of this code, which is about to run."""
        code = frame.f_code
        if code.co_name == "_find_and_load" and code.co_filename.startswith("<frozen"):
            return self._on_import
        if code.co_name in _SEEDING and frame.f_globals is vars(torch.random):
            return self._on_seeding
        if not origin.is_models_file(code.co_filename):
            return None
        namespace = frame.f_globals
        with private.without_dispatch_modes(), private.without_function_modes():
            self.heap.explore_globals(namespace, code.co_names)
            self._explore_imports(frame)
            self.on_discovery()
        for name in self._built_ins.keys() & code.co_names - namespace.keys():
            namespace[name] = self._built_ins[name]
            self.heap.overlook(namespace, name)
            self._shadowed.append((namespace, name))
        return self._on_event if code.co_exceptiontable else None

    def _explore_imports(self, frame: FrameType) -> None:
        code = frame.f_code
        if dis.opmap["IMPORT_NAME"] not in code.co_code[::2]:
            return
        # An import may be relative to any package that the function is in.
        steps = (frame.f_globals.get("__package__") or "").split(".")
        packages = [".".join(steps[:count]) for count in range(len(steps) + 1)]
        for package, name in product(packages, ("", *code.co_names)):
            module = sys.modules.get(f"{package}.{name}".strip("."))
            self.heap.explore_module(module, code.co_names)

    def _on_event(self, _: FrameType, event: str, details: Any) -> Any:
        if event == "exception" and isinstance(details[1], UncapturableError):
            self._on_refusal(details[1].with_traceback(details[2]))
        elif event == "exception" and isinstance(details[1], _core.UnsupportedError):
            reason = str(details[1]).rstrip(".")
            self._on_refusal(UncapturableError(reason).with_traceback(details[2]))
        return self._on_event

    def _on_seeding(self, *_: Any) -> None:
        if not self.seeded_at:
            self.seeded_at = origin.current_line() or "an unknown line"
            gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
            with private.without_dispatch_modes(), private.without_function_modes():
                states = [(x, x.get_state()) for x in _generators(gpus)]
            self._undo.callback(_set_states, states)

    def _on_import(self, *_: Any) -> Any:
        """A module that the model imports stays imported, so it runs as plain code, for good."""
        self._is_importing, modes = True, ExitStack()
        modes.enter_context(private.without_dispatch_modes())
        modes.enter_context(private.without_function_modes())
        earlier = {(each.holder, each.key) for each in self.heap.changes()}

        def on_event(_: FrameType, event: str, __: Any) -> Any:
            if event == "return":
                self.heap.adopt([x for x in self.heap.changes() if x[:2] not in earlier])
                if importer := origin.model_frame():
                    self._explore_imports(importer)
                    self.on_discovery()
                modes.close()
                self._is_importing = False
            return on_event

        return on_event


def _generators(gpus: Any) -> list[torch.Generator]:
    return [torch.default_generator, *(torch.cuda.default_generators[each] for each in gpus)]


def _set_states(states: list[tuple[torch.Generator, torch.Tensor]]) -> None:
    with private.without_dispatch_modes(), private.without_function_modes():
        for generator, state in states:
            generator.set_state(state)
