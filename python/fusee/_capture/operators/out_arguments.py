"""A call with `out=` as the plain call, followed by a write."""

from functools import cache
from typing import Any

import torch

from fusee import _torch_private as private
from fusee._capture.nested import leaves
from fusee._capture.schemas import Arguments, invoke

_TENSOR_OPTIONS = {"dtype", "layout", "device", "pin_memory", "memory_format"}


def names(operator: Any) -> list[str]:
    """Such as `out`, or `values` and `indices`."""
    return [each.name for each in private.schema(operator).arguments if each.is_out]


@cache
def plain_overload(operator: Any) -> Any:
    """The overload that returns what this one writes to its outs, or None."""
    parameters = private.schema(operator).arguments
    if {str(each.type) for each in parameters if each.is_out} != {"Tensor"}:
        return None

    def essentials(arguments: Any) -> list[tuple[str, str]]:
        skipped = {*names(operator), *_TENSOR_OPTIONS}
        return [(each.name, str(each.type)) for each in arguments if each.name not in skipped]

    packet = operator.overloadpacket
    for overload in (getattr(packet, name) for name in packet.overloads()):
        schema = private.schema(overload)
        if not schema.is_mutable and essentials(schema.arguments) == essentials(parameters):
            return overload
    return None


def compute(plain: Any, given: Arguments, outs: list[torch.Tensor]) -> list[torch.Tensor]:
    """What belongs in each out, before it is cast to that tensor's type."""
    wanted = outs[0].dtype
    arguments = {each.name: given.get(each.name) for each in private.schema(plain).arguments}
    if "dtype" in arguments:
        if arguments["dtype"] not in (None, wanted):
            raise RuntimeError(f"dtype is {arguments['dtype']}, but out is of {wanted}")
        arguments["dtype"] = wanted
    results = list(leaves(invoke(plain, arguments)))
    for result, out in zip(results, outs, strict=True):
        if not torch.can_cast(result.dtype, out.dtype):
            raise RuntimeError(
                f"a result of {result.dtype} can't be cast to out, which is of {out.dtype}"
            )
    return results
