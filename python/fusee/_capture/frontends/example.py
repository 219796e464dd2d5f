"""The call that a model is captured from: its parameters, and the tensors nested in them."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from inspect import Parameter
from typing import Any

import numpy as np
import torch

from fusee import _core
from fusee._capture.shapes.layout import CPU, Layout
from fusee._capture.shapes.numbers import number_dtype
from fusee._subclasses import overridden_method

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_ANY_ARGUMENTS = inspect.Signature(
    [Parameter("args", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD)]
)


class NumberArgument(torch.SymInt):
    """Marks a Python number in an example as an input. Trees take anything symbolic for a leaf."""

    def __init__(self, value: float) -> None:
        self.value = value


class StrictFloat(NumberArgument):
    """A float argument for which a call may not pass an int."""

    takes_floats_alone = True


def _bind(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> inspect.BoundArguments:
    target = function.forward if isinstance(function, torch.nn.Module) else function
    try:
        signature = inspect.signature(target)
    except ValueError:  # Built-in functions have none.
        signature = _ANY_ARGUMENTS
    try:
        return signature.bind(*args, **kwargs)
    except TypeError as error:
        # A decorator may take arguments that the function inside it does not.
        if hasattr(target, "__wrapped__"):
            try:
                return inspect.signature(target, follow_wrapped=False).bind(*args, **kwargs)
            except TypeError:
                pass
        names = ", ".join(signature.parameters)
        if not args and not kwargs:
            raise _core.InputError(f"Give an example of the model's arguments ({names}).") from None
        raise _core.InputError(f"The example does not fit the model ({names}): {error}.") from None


def _layout_of(leaf: Any, label: str) -> Layout:
    if isinstance(leaf, NumberArgument):
        return Layout(number_dtype(leaf.value) or torch.float64, (), ())
    if isinstance(leaf, np.ndarray):
        _core.refuse_array_subclass(leaf, label)
        dtype = getattr(torch, leaf.dtype.name, None)
        if not isinstance(dtype, torch.dtype):
            raise _core.InputError(f"{label} is an array of {leaf.dtype}, which is not a number.")
        return Layout(dtype, leaf.shape, tuple(abs(step) // leaf.itemsize for step in leaf.strides))
    if not isinstance(leaf, torch.Tensor) or leaf.layout != torch.strided or leaf.is_nested:
        raise _core.UnsupportedError(f"{label} is not a dense tensor, and Fusee takes no others.")
    if method := overridden_method(type(leaf)):
        raise _core.UnsupportedError(
            f"{label} is a {type(leaf).__name__}, whose own {method} a compiled model cannot run. "
            f"If that changes no result, pass {label}.as_subclass(torch.Tensor)."
        )
    if leaf.device.type not in ("cpu", "cuda", "meta"):
        raise _core.UnsupportedError(
            f"{label} is on {leaf.device}. Move the example to the CPU or a CUDA device."
        )
    return Layout.of(leaf)


def device_of(leaf: Any) -> torch.device:
    return leaf.device if isinstance(leaf, torch.Tensor) and leaf.device.type == "cuda" else CPU


class Example:
    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        if isinstance(args, (torch.Tensor, np.ndarray, _core.TreeBase)):
            args = (args,)
        if not isinstance(args, (tuple, list)):
            advice = " Pass it as kwargs." if isinstance(args, Mapping) else ""
            raise _core.InputError(f"args must be a tuple, not a {type(args).__name__}.{advice}")
        if not isinstance(kwargs, Mapping):
            raise _core.InputError(f"kwargs must be a mapping, not a {type(kwargs).__name__}.")
        self.args, self.kwargs = tuple(args), dict(kwargs)
        self.bound = _bind(function, self.args, self.kwargs)
        self.formals: list[_core.Formal] = []
        self.leaves: list[Any] = []
        self.labels: list[str] = []
        # By position or by name, as the example gave each, in the order of the leaves.
        self.trees: dict[int | str, _core.Tree] = {}
        self._keys: list[tuple[str, int | str | None]] = []  # For each formal.
        for position, (name, parameter, value) in enumerate(self._parameters()):
            self._add(position, name, parameter, value)
        self.layouts = list(map(_layout_of, self.leaves, self.labels))
        self.devices = list(map(device_of, self.leaves))

    def rebuilt(
        self, leaves: list[Any], rotates_keys: bool = False
    ) -> tuple[list[Any], dict[str, Any]]:
        """The example's arguments in new containers, with other tensors in them."""
        values, start = {}, 0
        for key, tree in self.trees.items():
            labels = tree.labels()
            own, start = leaves[start : start + len(labels)], start + len(labels)
            if rotates_keys:
                by_label, tree = dict(zip(labels, own, strict=True)), tree.with_keys_rotated()
                own = [by_label[label] for label in tree.labels()]
            values[key] = tree.unflatten(own)
        return [values[at] for at in range(len(self.args))], {k: values[k] for k in self.kwargs}

    def by_formal(self, args: list[Any], kwargs: dict[str, Any]) -> list[tuple[str, Any]]:
        """Each parameter's name and value, or None for one that the example leaves out."""
        return [
            (name, None if key is None else args[key] if isinstance(key, int) else kwargs[key])
            for name, key in self._keys
        ]

    def formal_of(self, label: str) -> _core.Formal:
        keys = [key for _, key in self._keys]
        return next(
            self.formals[keys.index(k)] for k, x in self.trees.items() if label in x.labels()
        )

    def formal_named(self, name: str) -> _core.Formal:
        return self.formals[[key for _, key in self._keys].index(name)]

    def _parameters(self) -> Iterator[tuple[str, Parameter, Any]]:
        for name, parameter in self.bound.signature.parameters.items():
            value = self.bound.arguments.get(name, Parameter.empty)
            if parameter.kind is Parameter.VAR_POSITIONAL:
                items = enumerate(self.bound.arguments.get(name, ()))
                yield from ((f"{name}[{at}]", parameter, item) for at, item in items)
            elif parameter.kind is Parameter.VAR_KEYWORD:
                entries = self.bound.arguments.get(name, {}).items()
                yield from ((key, parameter, item) for key, item in entries)
            else:
                yield name, parameter, value

    def _add(self, position: int, name: str, parameter: Parameter, value: Any) -> None:
        given = value is not Parameter.empty
        key = position if position < len(self.args) else name
        self._keys.append((name, key if given else None))
        if given:
            tree, leaves = _core.Tree.of(value, name)
            self.trees[key] = tree
            self.leaves += leaves
            self.labels += tree.labels()
        else:
            tree = _core.Tree.constant(parameter.default, name)
        by_position = parameter.kind in (*_POSITIONAL, Parameter.VAR_POSITIONAL)
        by_name = parameter.kind not in (Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL)
        default = () if parameter.default is Parameter.empty else (parameter.default,)
        self.formals.append(_core.Formal(name, tree, by_position, by_name, given, default))
