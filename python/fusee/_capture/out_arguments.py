"""A call with `out=` as the plain call, followed by a write."""

from functools import cache
from typing import Any

import torch

from fusee._capture.inference import Arguments, invoke

_TENSOR_OPTIONS = {"dtype", "layout", "device", "pin_memory", "memory_format"}


@cache
def plain_overload(operator: Any) -> Any:
    """The overload that returns what this one writes to `out`, or None."""
    parameters = operator._schema.arguments
    if [each.name for each in parameters if each.is_out] != ["out"]:
        return None
    if str(parameters[-1].type) != "Tensor":
        return None

    def essentials(arguments: Any) -> list[tuple[str, str]]:
        skipped = {"out", *_TENSOR_OPTIONS}
        return [(each.name, str(each.type)) for each in arguments if each.name not in skipped]

    packet = operator.overloadpacket
    for overload in (getattr(packet, name) for name in packet.overloads()):
        schema = overload._schema
        if not schema.is_mutable and essentials(schema.arguments) == essentials(parameters):
            return overload
    return None


def compute(plain: Any, given: Arguments) -> torch.Tensor:
    """What belongs in `out`, before it is cast to that tensor's type."""
    wanted = given["out"].dtype
    arguments = {each.name: given.get(each.name) for each in plain._schema.arguments}
    if "dtype" in arguments:
        if arguments["dtype"] not in (None, wanted):
            raise RuntimeError(f"dtype is {arguments['dtype']}, but out is of {wanted}")
        arguments["dtype"] = wanted
    result: torch.Tensor = invoke(plain, arguments)
    if not torch.can_cast(result.dtype, wanted):
        raise RuntimeError(f"a result of {result.dtype} can't be cast to out, which is of {wanted}")
    return result
