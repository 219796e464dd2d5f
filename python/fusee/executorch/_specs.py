"""Compile specs: the options that travel in a `.pte` file beside each delegate."""

from collections.abc import Callable, Iterable
from typing import Any

from executorch.exir.backend.compile_spec_schema import CompileSpec

import fusee
from fusee._options import device_name, precision_name, thread_count

_CHECKS: dict[str, Callable[[Any], object]] = {
    "device": device_name,
    "threads": thread_count,
    "precision": precision_name,
}


def options_in(specs: Iterable[CompileSpec]) -> dict[str, Any]:
    """The keywords for `fusee.compile`. plugins/executorch/src/specs.cpp reads the same specs."""
    options: dict[str, Any] = {}
    for spec in specs:
        if not isinstance(spec, CompileSpec) or not isinstance(spec.value, bytes):
            raise fusee.InputError(f"A compile spec is CompileSpec(key, bytes), not {spec!r}.")
        if spec.key not in _CHECKS:
            known = ", ".join(map(repr, _CHECKS))
            raise fusee.InputError(f"There is no compile spec {spec.key!r}; there are {known}.")
        if spec.key in options:
            raise fusee.InputError(f"The compile spec {spec.key!r} is given twice.")
        is_count = spec.key == "threads" and spec.value.isdigit()
        text = spec.value.lower().decode("ascii", "backslashreplace")
        options[spec.key] = int(text) if is_count else text
        _CHECKS[spec.key](options[spec.key])
    return options
