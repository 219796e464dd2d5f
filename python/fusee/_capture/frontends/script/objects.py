"""TorchScript's modules, objects and named tuples as Python's own."""

import enum
import re
import sys
from collections import namedtuple
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from fusee import _torch_private as private
from fusee._capture.frontends.script import numbers
from fusee._capture.frontends.script.containers import (
    SEQUENCES,
    Rows,
    VagueText,
    refuse_if_maybe,
    spelled_out,
)
from fusee._capture.frontends.script.dtypes import Code, dtype_of
from fusee._capture.frontends.script.graph import Block
from fusee._capture.frontends.script.numbers import Number
from fusee._capture.refusals import UncapturableError


class Mirror(private.NamedByMethod, nn.Module):
    """A scripted module's attributes in an ordinary module, where capture sees them change."""

    def __init__(self, compiled: Any) -> None:
        super().__init__()
        self.training = False  # A frozen module has no such attribute.
        self._fusee_compiled = compiled
        # The numbers that the module assigns to. Each is kept in a tensor, and so becomes state.
        self._fusee_counters: frozenset[str] = frozenset()

    def class_name(self) -> str:
        return private.script_class_name(self._fusee_compiled)

    def forward(self) -> None:
        """Calling a mirror only announces it to capture."""


def _attributes(compiled: Any) -> dict[str, Any]:
    return dict(private.script_members(compiled)["named_attributes"])


def _assigned_names(compiled: Any) -> set[str]:
    graphs = (method.graph for method in private.script_methods(compiled).values())
    return {node.s("name") for graph in graphs for node in graph.findAllNodes("prim::SetAttr")}


class Objects:
    """One mirror for each scripted module, and one reading of each graph."""

    def __init__(self) -> None:
        self._mirrors: dict[int, Mirror] = {}
        self._bodies: dict[object, Block] = {}

    def adopt(self, value: Any) -> Any:
        """A value from outside as the interpreter holds it. A container stays the same object."""
        if isinstance(value, torch.jit.ScriptModule):
            value = private.compiled_module(value)
        if isinstance(value, private.ScriptModule):
            return self._mirrors.get(hash(value)) or self._mirror(value)
        if isinstance(value, torch.dtype):
            return Code.of(value)
        if isinstance(value, torch.Size):
            return list(value)
        return value

    def get(self, owner: Any, name: str) -> Any:
        if not isinstance(owner, Mirror):
            return self.adopt(getattr(owner, name))
        members = private.submodules(owner)
        value: Any = members[name] if name in members else vars(owner)[name]
        return Number(value.clone()) if name in owner._fusee_counters else value

    def method(self, mirror: Mirror, name: str) -> Block:
        return self.body(private.script_methods(mirror._fusee_compiled)[name])

    def body(self, function: Any) -> Block:
        graph = function.graph
        if graph not in self._bodies:
            self._bodies[graph] = Block.of(graph)
        return self._bodies[graph]

    def _mirror(self, compiled: Any) -> Mirror:
        mirror = self._mirrors[hash(compiled)] = Mirror(compiled)
        assigned = _assigned_names(compiled)
        for name, value in _attributes(compiled).items():
            if name in assigned and isinstance(value, (int, float)):
                mirror._fusee_counters |= {name}
                with private.without_dispatch_modes():
                    value = numbers.to_tensor(value)
            is_module = isinstance(value, private.ScriptModule)
            (private.submodules(mirror) if is_module else vars(mirror))[name] = self.adopt(value)
        return mirror


def assign(owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, Mirror) and name in owner._fusee_counters:
        vars(owner)[name].copy_(numbers.to_tensor(value))
    else:
        vars(owner)[name] = value


def submodule(container: Mirror, key: Any) -> Any:
    if isinstance(key, str):
        return private.submodules(container)[key]
    return SEQUENCES["__getitem__"](list(private.submodules(container).values()), key)


def to_python(value: Any) -> Any:
    """A value as code outside the interpreter takes it. Lists and objects change in place."""
    if isinstance(value, (Mirror, VagueText)):
        what = "a scripted module" if isinstance(value, Mirror) else "text made from its inputs"
        raise UncapturableError(f"it hands {what} from TorchScript to Python")
    refuse_if_maybe(value)
    if isinstance(value, Code):
        numbers.follow_eager()
        return dtype_of(value)
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(to_python, value))
    if isinstance(value, list):
        value[:] = map(to_python, spelled_out(value))
    elif isinstance(value, dict) or is_instance_of_class(value):
        entries = value if isinstance(value, dict) else vars(value)
        entries.update({key: to_python(item) for key, item in entries.items()})
    return numbers.to_argument(value)


def call_python(function: Any, args: list[Any]) -> Any:
    """A method sees the scripted module itself, so that and its mirror have to stay alike."""
    if not (args and isinstance(args[0], Mirror)):
        return function(*map(to_python, args))
    compiled = args[0]._fusee_compiled
    before = _attributes(compiled)
    try:
        result = function(compiled, *map(to_python, args[1:]))
    finally:
        changed = [x for x, now in _attributes(compiled).items() if _differs(before[x], now)]
        for name in changed:
            compiled.setattr(name, before[name])
    if changed or _assigned_names(compiled):
        raise UncapturableError("a module that assigns to its attributes has a method in Python")
    return result


def _differs(was: Any, now: Any) -> bool:
    return (
        was != now
        if isinstance(was, (int, float, str))
        else torch.is_tensor(now) and was is not now
    )


def is_instance_of_class(value: Any) -> bool:
    """Whether a value is an object of a compiled class, which is no more than its attributes."""
    others = (torch.Tensor, enum.Enum, int, str, tuple, torch.SymInt, torch.SymFloat, torch.SymBool)
    return isinstance(value, nn.Module) or (
        hasattr(value, "__dict__") and not isinstance(value, others) and not callable(value)
    )


def new_object(script_type: Any) -> Any:
    known = private.python_class_of(script_type.annotation_str)
    return SimpleNamespace() if known is None else object.__new__(known)


@cache
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    return namedtuple(name, fields, rename=True)


def _field_names(text: str) -> tuple[str, ...]:
    """From such as "NamedTuple(a : Tensor, b : Dict(str, int))", the one place that has them."""
    inside = text.partition("(")[2][:-1]
    while "(" in inside:
        inside = re.sub(r"\([^()]*\)", "", inside)
    return tuple(re.findall(r"(\w+) : ", inside))


def new_tuple(script_type: Any, items: list[Any]) -> Any:
    if not script_type.str().startswith("NamedTuple("):
        return tuple(items)
    name, fields = script_type.annotation_str, _field_names(script_type.str())
    module, _, own_name = re.sub(r"^__torch__\.|___torch_mangle_\d+\.", "", name).rpartition(".")
    known: Any = getattr(sys.modules.get(module or "__main__"), own_name, None)
    if getattr(known, "_fields", None) != fields:
        known = _named_tuple(own_name, fields)
    return known(*items)


_PYTHON_TYPES: dict[str, Any] = {
    "TensorType": torch.Tensor,
    "IntType": int,
    "FloatType": float,
    "BoolType": bool,
    "ComplexType": complex,
    "NumberType": (int, float, complex),
    "StringType": str,
    "NoneType": type(None),
    "DeviceObjType": torch.device,
    "AnyType": object,
    "AnyListType": list,
    "AnyTupleType": tuple,
}


def has_type(value: Any, script_type: Any) -> bool:
    """TorchScript's `isinstance`."""
    kind, inner = script_type.kind(), script_type.containedTypes()
    if isinstance(value, Rows):
        value = value.tensor
    if kind in ("OptionalType", "UnionType"):
        return any(has_type(value, each) for each in inner)
    if kind == "ListType":
        return isinstance(value, list) and all(has_type(x, inner[0]) for x in value)
    if kind == "TupleType":
        fits = isinstance(value, tuple) and len(value) == len(inner)
        return fits and all(has_type(*each) for each in zip(value, inner, strict=True))
    if kind == "DictType":
        return isinstance(value, dict) and all(
            has_type(key, inner[0]) and has_type(item, inner[1]) for key, item in value.items()
        )
    if kind in _PYTHON_TYPES:
        return isinstance(numbers.sample(value), _PYTHON_TYPES[kind])
    return bool(type(value).__name__ == script_type.annotation_str.rpartition(".")[2])
