"""Where capture enters TorchScript: at the model itself, or at a scripted part of an eager one."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from inspect import Parameter
from typing import Any

import numpy as np
import torch
from torch import nn

from fusee import _core
from fusee import _torch_private as private
from fusee._capture.frontends.script import numbers, objects
from fusee._capture.frontends.script.bit_casts import BitCasts
from fusee._capture.frontends.script.dtypes import CODES, COMMON_DTYPES, dtype_of
from fusee._capture.frontends.script.interpreter import Interpreter
from fusee._capture.recording.environment import is_recording
from fusee._torch_private import pytree

_CALLABLES: tuple[Any, ...] = (private.ScriptFunction, private.ScriptMethod)
_NUMBERS = {"IntType": int, "FloatType": float, "BoolType": bool}


def is_script(model: Any) -> bool:
    return isinstance(model, (torch.jit.ScriptModule, *_CALLABLES))


def _parameters(function: Any) -> list[Any]:
    return list(function.schema.arguments[isinstance(function, private.ScriptMethod) :])


def _signature(function: Any) -> inspect.Signature:
    return inspect.Signature(
        [
            Parameter(
                each.name.replace(".", "_"),  # Tracing makes names such as "input.1".
                Parameter.KEYWORD_ONLY if each.kwarg_only else Parameter.POSITIONAL_OR_KEYWORD,
                default=each.default_value if each.has_default_value() else Parameter.empty,
            )
            for each in _parameters(function)
        ]
    )


class Scripts:
    """What one compilation knows of the TorchScript in its model."""

    def __init__(self) -> None:
        self._objects = objects.Objects()
        self._casts = BitCasts()

    def mirror_of_owner(self, function: Any) -> dict[str, nn.Module]:
        owner = getattr(function, "owner", None)
        return {} if owner is None else {"": self._objects.adopt(owner)}

    def with_mirrors(self, roots: dict[str, nn.Module]) -> dict[str, nn.Module]:
        """The modules, and the mirrors of the scripted ones among them, by their paths."""
        found = dict(roots)
        for prefix, root in roots.items():
            for path, module in root.named_modules(prefix=prefix):
                if isinstance(module, torch.jit.ScriptModule):
                    found[path] = self._objects.adopt(module)
        return found

    @contextmanager
    def interpreted(self) -> Iterator[None]:
        """Under a recorder, calls of TorchScript come here instead of to PyTorch's interpreter."""

        def replacement(original: Any) -> Any:
            def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
                if is_recording():
                    return self._call(function, args, kwargs)
                return original(function, *args, **kwargs)

            return call

        originals = {kind: kind.__dict__["__call__"] for kind in _CALLABLES}
        for kind in originals:
            kind.__call__ = replacement(kind.__call__)
        try:
            yield
        finally:
            for kind, original in originals.items():
                kind.__call__ = original

    def _call(self, function: Any, args: Any, kwargs: Any) -> Any:
        bound = _signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        given = list(bound.arguments.values())
        if isinstance(function, private.ScriptMethod):
            given.insert(0, function.owner)
        given = [self._objects.adopt(each) for each in given]
        if given and isinstance(given[0], objects.Mirror):
            given[0]()
        interpreter = Interpreter(self._objects, self._casts, given)
        return objects.to_python(interpreter.call(self._objects.body(function), given))


def _typed(value: Any, script_type: Any, label: str) -> Any:
    """An example, with each number in it of the type that the script declares."""
    kind, inner = script_type.kind(), script_type.containedTypes()
    if kind == "OptionalType" and value is not None:
        return _typed(value, inner[0], label)
    if kind in (*_NUMBERS, "NumberType") and not isinstance(value, torch.dtype):
        is_array = isinstance(value, (torch.Tensor, np.ndarray, np.generic))
        number = value.item() if is_array and value.ndim == 0 else value
        convert = _NUMBERS.get(kind, type(number))
        if not isinstance(number, (int, float)) or (convert is int and number % 1 != 0):
            raise _core.InputError(f"{label} must be of type {script_type}, and is {value!r}.")
        return convert(number)
    if kind == "DictType" and isinstance(value, Mapping):
        return {key: _typed(x, inner[1], f"{label}[{key!r}]") for key, x in value.items()}
    if kind in ("ListType", "TupleType") and isinstance(value, (list, tuple)):
        types = inner * len(value) if kind == "ListType" else inner
        if len(types) != len(value):
            raise _core.InputError(f"{label} must have {len(types)} items, and has {len(value)}.")
        items = [_typed(x, types[at], f"{label}[{at}]") for at, x in enumerate(value)]
        return items if kind == "ListType" else getattr(value, "_make", tuple)(items)
    return value


class ScriptedModel:
    """A scripted module, method or function, with the signature that it declares."""

    def __init__(self, model: Any) -> None:
        self.model = model
        is_module = isinstance(model, nn.Module)
        methods = private.script_methods(private.compiled_module(model)) if is_module else {}
        if is_module and "forward" not in methods:
            raise _core.InputError(
                f"The module has no forward. Pass one of its methods {list(methods)}."
            )
        self.function = methods["forward"] if is_module else model
        self.__signature__ = _signature(self.function)
        self._dtypes: dict[str, torch.dtype] = {}  # The arguments that are dtypes in the example.

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bound = self.__signature__.bind(*args, **kwargs)
        for name, example in self._dtypes.items():
            codes = (CODES[each] for each in dict.fromkeys([example, *COMMON_DTYPES]))
            bound.arguments[name] = dtype_of(int(numbers.one_of(bound.arguments[name], codes)))
        result = self.model(*bound.args, **bound.kwargs)
        has_variants = bool(numbers.recorder().sizes.examples)
        return pytree.tree_map(numbers.as_symbolic, result) if has_variants else result

    def typed_example(self, args: Any, kwargs: Any, with_defaults: bool) -> tuple[Any, Any]:
        """An example that does not fit the signature is left for `Example` to refuse."""
        if isinstance(args, (torch.Tensor, np.ndarray)):
            args = (args,)
        if not isinstance(args, (tuple, list)) or not isinstance(kwargs, Mapping):
            return args, kwargs
        parameters = self.__signature__.parameters
        types = dict(zip(parameters, (x.type for x in _parameters(self.function)), strict=True))

        def typed(name: str, value: Any) -> Any:
            if isinstance(value, torch.dtype) and name in types and value in CODES:
                self._dtypes[name] = value
                return CODES[value]
            return _typed(value, types[name], name) if name in types else value

        # A number that the example leaves at its default may still vary.
        rest = list(parameters.values())[len(args) :] if with_defaults else []
        defaults = {x.name: x.default for x in rest if isinstance(x.default, (int, float))}
        named = {name: typed(name, value) for name, value in {**defaults, **kwargs}.items()}
        return (*map(typed, parameters, args), *args[len(parameters) :]), named
