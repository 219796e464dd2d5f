"""The modules that a capture touches, and the names of those and of their weights."""

import functools
import inspect
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from fusee import _core
from fusee import _torch_private as private
from fusee._capture.recording.transformers_support import require_known_version
from fusee._capture.shapes.layout import memory_key


def reachable_modules(function: Any) -> dict[str, nn.Module]:
    """The modules that a callable is, is a method of, or names in its code."""
    if isinstance(function, nn.Module):
        return {"": function}
    if isinstance(function, functools.partial):
        bound = [*function.args, *function.keywords.values()]
        found = {type(x).__name__: x for x in bound if isinstance(x, nn.Module)}
        return {**found, **reachable_modules(function.func)}
    owner = getattr(function, "__self__", function)
    if isinstance(owner, nn.Module):
        return {"": owner}
    named = dict(getattr(owner, "__dict__", {}))
    if inspect.isfunction(function := inspect.unwrap(function)):
        variables = inspect.getclosurevars(function)
        named = {**variables.globals, **variables.nonlocals}
    return {name: each for name, each in named.items() if isinstance(each, nn.Module)}


class Modules:
    def __init__(self, roots: dict[str, nn.Module], weights: dict[str, torch.Tensor]) -> None:
        self.roots = roots
        self.in_training: list[str] = []
        self.weights: dict[object, tuple[str, torch.Tensor]] = {}  # By `memory_key`.
        self._paths: dict[nn.Module, str] = {}
        self._add_weights("", weights)
        for name, module in roots.items():
            self._adopt(name, module)

    def path_of(self, module: nn.Module | None) -> str:
        return "" if module is None else self._paths.get(module, "")

    def name_of(self, weight: torch.Tensor) -> str:
        return self.weights.get(memory_key(weight), ("",))[0]

    @contextmanager
    def adopting(self) -> Iterator[None]:
        """Names each further module that is called."""
        thread = threading.get_ident()

        def on_call(module: nn.Module, _: Any) -> None:
            if torch.compiler.is_dynamo_compiling():  # As for a branch of `torch.cond` in eager.
                return
            if threading.get_ident() == thread and module not in self._paths:
                # A layer that `forward` has only just made is in training mode through no fault.
                with private.without_function_modes():
                    self._adopt(type(module).__name__, module, warn=False)

        with nn.modules.module.register_module_forward_pre_hook(on_call):
            yield

    def _adopt(self, prefix: str, root: nn.Module, warn: bool = True) -> None:
        new = [(path, x) for path, x in root.named_modules(prefix=prefix) if x not in self._paths]
        require_known_version(module for _, module in new)
        for path, module in new:
            parameters = private.parameters(module)
            if any(map(nn.parameter.is_lazy, parameters.values())):
                name = path or type(module).__name__
                raise _core.Error(f"{name} has no weights yet. Call the model once, then compile.")
            self._paths[module] = path
            if warn and module.training:
                self.in_training.append(path or private.module_name(module))
            for members in (parameters, private.buffers(module), vars(module)):
                self._add_weights(f"{path}." if path else "", members)

    def _add_weights(self, prefix: str, members: Any) -> None:
        for name, item in members.items():
            is_plain = type(item) in (torch.Tensor, nn.Parameter)
            if is_plain and item.layout == torch.strided and not item.is_nested:
                self.weights.setdefault(memory_key(item), (prefix + name, item))
