"""Compile specs: the options that travel in a `.pte` file beside each delegate."""

from collections.abc import Iterable
from typing import Any

import torch
from executorch.exir.backend.compile_spec_schema import CompileSpec

import fusee

_KEYS = ("device", "threads", "precision")


def options_in(specs: Iterable[CompileSpec]) -> dict[str, Any]:
    """The keywords for `fusee.compile`. plugins/executorch/src/specs.cpp reads the same specs."""
    options: dict[str, Any] = {}
    for spec in specs:
        if not isinstance(spec, CompileSpec) or not isinstance(spec.value, bytes):
            raise fusee.InputError(f"A compile spec is CompileSpec(key, bytes), not {spec!r}.")
        if spec.key not in _KEYS:
            known = ", ".join(map(repr, _KEYS))
            raise fusee.InputError(f"There is no compile spec {spec.key!r}; there are {known}.")
        if spec.key in options:
            raise fusee.InputError(f"The compile spec {spec.key!r} is given twice.")
        is_count = spec.key == "threads" and spec.value.isdigit()
        text = spec.value.lower().decode("ascii", "backslashreplace")
        options[spec.key] = int(text) if is_count else text
    # Fusee knows which values there are, and the least of models is enough to ask it.
    fusee.compile(lambda x: x, (torch.zeros(1),), **options)
    return options
