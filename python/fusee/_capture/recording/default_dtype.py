"""Lowering takes float32 for the default type, so a call has to spell out any other."""

from typing import Any

import torch

from fusee._capture.schemas import Arguments, schema_of
from fusee._capture.shapes.layout import Value

_COMPARES = ("isin", "bucketize", "searchsorted")
_OPERANDS = ("self", "other", "exponent", "min", "max", "element", "test_element")


def promoted_numbers(recorder: Any, operator: Any, arguments: Arguments) -> dict[str, Value]:
    """A tensor of the default type for each float that decides in which type integers compute."""
    default = torch.get_default_dtype()
    if default == torch.float32:
        return {}
    if torch.Tag.pointwise not in operator.tags and schema_of(operator).name not in _COMPARES:
        return {}
    dtypes = [each.layout.dtype for each in arguments.values() if isinstance(each, Value)]
    if any(each.is_floating_point or each.is_complex for each in dtypes):
        return {}
    floats = [x for x in _OPERANDS if isinstance(arguments.get(x), (float, torch.SymFloat))]
    with recorder:
        return {
            x: recorder.value_of(torch.scalar_tensor(arguments[x], dtype=default)) for x in floats
        }


def name_in_factory(arguments: Arguments, results: list[Any]) -> None:
    is_factory = "device" in arguments and arguments.get("dtype", False) is None
    if is_factory and torch.get_default_dtype() != torch.float32:
        arguments["dtype"] = results[0].layout.dtype
