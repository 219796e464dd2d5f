"""PyTorch's own ways to write an operator in terms of others."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch

from fusee import _torch_private as private
from fusee._capture.nested import map_leaves
from fusee._capture.operators import composites, fused_layers

Decomposition = Callable[..., Any]


@cache
def _tables() -> tuple[Any, ...]:
    return private.core_decompositions(), private.all_decompositions


def _composite(operator: Any, *args: Any, **kwargs: Any) -> Any:
    # With oneDNN on, a composite such as `lstm` turns into that library's private operators.
    enabled = private.get_mkldnn_enabled()
    private.set_mkldnn_enabled(False)
    try:
        return operator.decompose(*args, **kwargs)
    finally:
        private.set_mkldnn_enabled(enabled)


def _sibling(operator: Any, name: str) -> Any:
    """The overload of `name` that takes the operator's arguments, or None."""

    def parameters(overload: Any) -> list[Any]:
        return [(each.name, str(each.type)) for each in private.schema(overload).arguments]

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
    for own in (composites.OF_MEMORY, composites.FOR_ANY_SIZES, fused_layers.DECOMPOSITIONS):
        if operator in own:
            yield own[operator]
    # What `transformers` calls for a mixture of experts when it knows that it is being compiled.
    if operator.name() == "transformers::grouped_mm_fallback":
        yield private.grouped_mm
    if operator.namespace == "prims" and hasattr(operator, "impl_aten"):
        yield operator.impl_aten
    if torch.Tag.view_copy in operator.tags and (view := _sibling(operator, name[: -len("_copy")])):
        yield partial(_copy_of_view, view)
    if private.can_decompose(operator):
        yield partial(_composite, operator)
    if pure := out_of_place(operator):
        yield lambda self, *args, **kwargs: self.copy_(pure(self, *args, **kwargs))
    yield from dict.fromkeys(table[operator] for table in _tables() if operator in table)
