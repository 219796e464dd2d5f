"""PyTorch's own ways to write an operator in terms of others."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch

Decomposition = Callable[..., Any]


@cache
def _tables() -> tuple[Any, ...]:
    from torch import _decomp

    return _decomp._core_aten_decompositions_post_autograd(), _decomp.decomposition_table


def _composite(operator: Any, *args: Any, **kwargs: Any) -> Any:
    # With oneDNN on, a composite such as `lstm` turns into that library's private operators.
    enabled = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        return operator.decompose(*args, **kwargs)
    finally:
        torch._C._set_mkldnn_enabled(enabled)


def out_of_place(operator: Any) -> Any:
    """The overload of `add` that matches one of `add_`, or None."""
    name = operator._schema.name.partition("::")[2]
    if operator.namespace != "aten" or not name.endswith("_") or name.endswith("__"):
        return None
    wanted = [(each.name, str(each.type)) for each in operator._schema.arguments]
    packet: Any = getattr(torch.ops.aten, name[:-1], None)
    for overload in (getattr(packet, each) for each in (packet.overloads() if packet else ())):
        if [(each.name, str(each.type)) for each in overload._schema.arguments] == wanted:
            return overload
    return None


def candidates(operator: Any) -> Iterator[Decomposition]:
    """The decompositions to try, in order. The first needs none of the tables' slow imports."""
    if operator._can_decompose():
        yield partial(_composite, operator)
    if pure := out_of_place(operator):
        yield lambda self, *args, **kwargs: self.copy_(pure(self, *args, **kwargs))
    yield from dict.fromkeys(table[operator] for table in _tables() if operator in table)
