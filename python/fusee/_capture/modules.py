"""Knows the modules that a capture touches: their names, and how to put them back as they were."""

import functools
import inspect
import operator
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from fusee import _core
from fusee._capture.recorder import memory_key

MISSING = object()
# A module's attribute, an object in it such as a configuration, and that object's containers.
_DEPTH = 3
# Larger containers are tables of data, such as a vocabulary, and are not looked into.
_LARGEST_EXPLORED = 1000


@dataclass(frozen=True, eq=False)
class Change:
    """An entry of a dictionary, or a whole list or set, that the model's code has changed."""

    name: str
    container: Any
    key: Any
    old: Any
    new: Any


def _join(path: str, name: object) -> str:
    is_registry = name in ("_parameters", "_buffers", "_modules")
    return path if is_registry else f"{path}.{name}" if path else str(name)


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
        self.in_training: list[str] = []
        self._paths: dict[nn.Module, str] = {}
        self._weight_names = {memory_key(weight): name for name, weight in weights.items()}
        self._saved: dict[int, tuple[str, Any, Any]] = {}
        for name, module in roots.items():
            self._adopt(name, module)

    def path_of(self, module: nn.Module | None) -> str:
        return "" if module is None else self._paths.get(module, "")

    def namespaces(self) -> list[dict[str, Any]]:
        """The globals of the users' own `forward` methods."""
        eager = (each for each in self._paths if not isinstance(each, torch.jit.ScriptModule))
        methods = {inspect.unwrap(type(module).forward) for module in eager}
        own = (each for each in methods if not each.__module__.startswith("torch."))
        return [each.__globals__ for each in own if inspect.isfunction(each)]

    def name_of(self, weight: torch.Tensor) -> str:
        return self._weight_names.get(memory_key(weight), "")

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Adopts each further module that is called, and at the end undoes every change."""
        thread = threading.get_ident()

        def on_call(module: nn.Module, _: Any) -> None:
            if torch.compiler.is_dynamo_compiling():  # As for a branch of `torch.cond` in eager.
                return
            if threading.get_ident() == thread and module not in self._paths:
                # A layer that `forward` has only just made is in training mode through no fault.
                self._adopt(type(module).__name__, module, warn=False)

        try:
            with nn.modules.module.register_module_forward_pre_hook(on_call):
                yield
        finally:
            for change in self.changes():
                undo(change)

    def changes(self) -> list[Change]:
        found = []
        for path, container, saved in self._saved.values():
            if isinstance(container, dict):
                if container or saved:
                    for key in {**saved, **container}:
                        old, new = saved.get(key, MISSING), container.get(key, MISSING)
                        if old is not new:
                            found.append(Change(_join(path, key), container, key, old, new))
            elif len(container) != len(saved) or any(map(operator.is_not, container, saved)):
                found.append(Change(path, container, None, saved, container))
        return found

    def _adopt(self, prefix: str, root: nn.Module, warn: bool = True) -> None:
        for path, module in root.named_modules(prefix=prefix):
            if module in self._paths:
                continue
            if any(map(nn.parameter.is_lazy, module._parameters.values())):
                name = path or type(module).__name__
                raise _core.Error(f"{name} has no weights yet. Call the model once, then compile.")
            self._paths[module] = path
            if warn and module.training:
                self.in_training.append(path or module._get_name())
            self._save(path, vars(module), _DEPTH)

    def _save(self, path: str, item: Any, depth: int) -> None:
        if isinstance(item, torch.Tensor):
            if type(item) in (torch.Tensor, nn.Parameter) and item.layout == torch.strided:
                self._weight_names.setdefault(memory_key(item), path)
            return
        if not isinstance(item, (dict, list, set)):
            if callable(item) or inspect.ismodule(item) or not hasattr(item, "__dict__"):
                return
            item = vars(item)
        if depth == 0 or id(item) in self._saved:
            return
        self._saved[id(item)] = (path, item, dict(item) if isinstance(item, dict) else list(item))
        if item and len(item) <= _LARGEST_EXPLORED and not isinstance(item, set):
            for key, child in item.items() if isinstance(item, dict) else enumerate(item):
                if not isinstance(child, (int, float, str, type(None), nn.Module)):
                    self._save(_join(path, key), child, depth - 1)


def undo(change: Change) -> None:
    container = change.container
    if isinstance(container, list):
        container[:] = change.old
    elif isinstance(container, set):
        container.clear()
        container.update(change.old)
    elif change.old is MISSING:
        del container[change.key]
    else:
        container[change.key] = change.old
