"""The stages of one compilation: capture, building, and the comparison with eager."""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import torch

from fusee import _core
from fusee._capture.checking import check
from fusee._capture.driver import build
from fusee._capture.frontends.subject import subject_of
from fusee._options import Options, device_name
from fusee._progress import show_stage
from fusee._verdict import Verdict


class Compilation:
    def __init__(
        self,
        module: Any,
        args: Any,
        kwargs: Mapping[str, Any] | None,
        options: Options,
        snapshots: build.Snapshots | None = None,
    ) -> None:
        kwargs = {} if kwargs is None else kwargs
        subject = subject_of(module, args, kwargs, options.dynamic, options.outputs)
        # Said first, because the operators of training may be why the capture fails.
        if subject.modules.in_training:
            _warn(
                f"{subject.modules.in_training[0]} is in training mode, where dropout and batch "
                "normalisation behave otherwise. Call .eval() before compiling."
            )
        self._options, self._sandbox = options, build.sandbox_for(subject)
        has_example = bool(kwargs) or not isinstance(args, (tuple, list)) or len(args) > 0
        self._example = (args, kwargs) if has_example else None
        show_stage("capturing")
        try:
            self.program = build.program_of(subject, self._sandbox, snapshots)
        except _core.UnsupportedError as error:
            check.explain_failure(error, subject, self._sandbox)
            raise
        self._device = _chosen_device(
            options.device, self.program.captured.device, options.precision
        )

    def model(self, is_checked: bool) -> _core.Model:
        if not is_checked or self.program.subject.is_hosted:
            return self._as_asked()
        target, model = self.checked()
        if target == (self._device, self._options.threads, self._options.precision):
            return model
        del model
        return self._as_asked()

    def checked(self) -> tuple[tuple[str, int, str], _core.Model]:
        """A model in its own types, since a lower precision is meant to differ from eager."""
        target = "cpu" if self._is_described() else self._device, self._options.threads, "exact"
        show_stage("building")
        model = self.program.compile(*target)
        check.require_agreement(model, self.program, self._sandbox, target)
        return target, model

    def verdict(self, tolerance: float | None) -> Verdict:
        # The search for a difference's cause cannot repeat the choices of "auto".
        precision = "exact" if self._options.precision == "auto" else self._options.precision
        target = self._device, self._options.threads, precision
        model = self._as_asked()
        return check.verdict_of(
            model, self.program, self._sandbox, target, self._example, tolerance
        )

    def _is_described(self) -> bool:
        """Such a GPU can be compiled for, but not called."""
        return self._device.startswith("cuda:sm_")

    def _as_asked(self) -> _core.Model:
        show_stage("building")
        options = self._options
        if options.precision == "exact":
            return self.program.compile(self._device, options.threads, options.precision)
        calls, is_example = options.batches, options.batches is None
        if is_example and not self.program.subject.is_hosted and not self._is_described():
            example = check.example_call(self.program, self._example)
            calls = None if example is None else iter([example])
        # Measuring needs only the float program, and the reference backend packs no weights.
        model = self.program.compile("reference", options.threads, "exact")
        show_stage("measuring")
        target = self._device, options.threads, options.precision
        return _core.tuned(model, *target, options.tolerance, calls, is_example)


def _chosen_device(asked: Any, found: torch.device, precision: str) -> str:
    is_open = asked is None or str(asked) == found.type
    name = device_name(found if is_open else asked, precision)
    if name.startswith("cuda") and found.type == "cpu" and torch.is_autocast_enabled("cuda"):
        raise _core.UnsupportedError(
            "CUDA autocast is on, but casts nothing in a model that is on the CPU. Move the model "
            "and the example to the GPU, or compile outside autocast."
        )
    return name


def _warn(message: str) -> None:
    """Warns at the call of `compile`, however many of Fusee's frames lie between."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "fusee":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)
