"""The operators and modules that the user keeps from Fusee."""

import operator
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.fx import Node

from fusee import _core
from fusee import _torch_private as private
from fusee.executorch import _nodes


class Exclusions:
    def __init__(self, operators: Iterable[Any], modules: Iterable[str | type]) -> None:
        self._operators = list(map(_full_name, operators))
        self._paths: list[str] = []
        self._classes: list[type] = []
        for module in modules:
            if isinstance(module, str):
                self._paths.append(module)
            elif isinstance(module, type) and issubclass(module, torch.nn.Module):
                self._classes.append(module)
            else:
                kind = type(module).__name__
                raise _core.InputError(f"exclude_modules takes paths and classes, not a {kind}.")

    def reason_against(self, node: Node) -> str:
        if self._operators:
            names = [_nodes.operator_name(node), *_ancestors(node.meta.get("from_node", ()))]
            for excluded in self._operators:
                if any(_is_within(name, excluded) for name in names):
                    return f"{excluded} is excluded"
        classes = {name: each.__name__ for each in self._classes for name in _family(each)}
        for path, class_name in _nodes.module_stack(node):
            if class_name in classes:
                return f"{classes[class_name]} is excluded"
            for excluded in self._paths:
                if _is_within(path, excluded):
                    return f"the module {excluded!r} is excluded"
        return ""

    def unmatched_paths(self, nodes: Iterable[Node]) -> list[str]:
        paths = {path for node in nodes for path, _ in _nodes.module_stack(node)}
        return [each for each in self._paths if not any(_is_within(x, each) for x in paths)]


def _is_within(name: str, outer: str) -> bool:
    return f"{name}.".startswith(f"{outer}.")


def _full_name(given: Any) -> str:
    """Such as `aten.gelu` for all of an operator's overloads, or `aten.gelu.default` for one."""
    found = _nodes.aten_operator(given)
    if isinstance(given, str):
        name = given.replace("::", ".")
        found = _operator_named(name) or _operator_named(f"aten.{name}")
    if isinstance(found, private.HigherOrderOperator):
        return str(found.name())
    if not isinstance(found, (private.OpOverload, private.OpOverloadPacket)):
        raise _core.InputError(
            f"exclude_ops takes operators such as torch.ops.aten.gelu or their names: {given!r}."
        )
    return str(found)


def _operator_named(name: str) -> Any:
    try:
        return operator.attrgetter(name)(torch.ops) if "." in name else None
    except AttributeError:
        return None


def _ancestors(sources: Iterable[Any]) -> Iterator[str]:
    """The operators that a node was decomposed from, as `addmm` is from `linear`."""
    for source in sources:
        yield source.target
        yield from _ancestors(source.from_node)


def _family(base: type[Any]) -> Iterator[str]:
    """A graph has only the names of classes, so subclasses have to be listed."""
    yield f"{base.__module__}.{base.__qualname__}"
    for subclass in base.__subclasses__():
        yield from _family(subclass)
