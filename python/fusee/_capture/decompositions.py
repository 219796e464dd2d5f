"""PyTorch's own ways to write an operator in terms of others."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch

from fusee._capture import composites, fused_layers, strided
from fusee._capture.nested import map_leaves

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


def _sibling(operator: Any, name: str) -> Any:
    """The overload of `name` that takes the operator's arguments, or None."""

    def parameters(overload: Any) -> list[Any]:
        return [(each.name, str(each.type)) for each in overload._schema.arguments]

    wanted = parameters(operator)
    packet: Any = getattr(torch.ops.aten, name, None) if operator.namespace == "aten" else None
    overloads = (getattr(packet, each) for each in (packet.overloads() if packet else ()))
    return next((each for each in overloads if parameters(each) == wanted), None)


def out_of_place(operator: Any) -> Any:
    """The overload of `add` that matches one of `add_`, or None."""
    name = operator.overloadpacket.__name__
    return _sibling(operator, name[:-1]) if name.endswith("_") and name[-2] != "_" else None


def _copy_of_view(view: Any, *args: Any, **kwargs: Any) -> Any:
    clone = partial(torch.clone, memory_format=torch.contiguous_format)
    return map_leaves(clone, view(*args, **kwargs))


def candidates(operator: Any) -> Iterator[Decomposition]:
    """The decompositions to try, in order. The tables come last, as their imports are slow."""
    name = operator.overloadpacket.__name__
    for own in (strided.DECOMPOSITIONS, fused_layers.DECOMPOSITIONS):
        if operator in own:
            yield own[operator]
    # What `transformers` calls for a mixture of experts when it knows that it is being compiled.
    if operator.name() == "transformers::grouped_mm_fallback":
        yield torch.ops.aten._grouped_mm.default
    if operator.namespace == "prims" and hasattr(operator, "impl_aten"):
        yield operator.impl_aten
    if torch.Tag.view_copy in operator.tags and (view := _sibling(operator, name[: -len("_copy")])):
        yield partial(_copy_of_view, view)
    if operator._can_decompose():
        yield partial(_composite, operator)
    if pure := out_of_place(operator):
        yield lambda self, *args, **kwargs: self.copy_(pure(self, *args, **kwargs))
    yield from dict.fromkeys(table[operator] for table in _tables() if operator in table)
    if operator in composites.DECOMPOSITIONS:
        yield composites.DECOMPOSITIONS[operator]
    # Copies would hide a view or a write.
    is_pure = all(each.alias_info is None for each in operator._schema.arguments)
    if is_pure and operator._can_decompose():
        yield partial(composites.at_fixed_sizes, partial(_composite, operator))
