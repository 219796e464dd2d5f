"""Has torch.nn's attention layers take the paths that they take in eager.

Any mode turns their fast paths off, and those compute something else for some masks: they take a
float mask for a boolean one, and `TransformerEncoder` gives zeros where there is padding.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from fusee import _torch_private as private
from fusee._capture.patches import patched


def _would_nest(encoder: Any, source: Tensor, mask: Tensor | None) -> bool:
    """Whether eager, given padding at the ends of the rows, runs on a nested tensor without it."""
    return bool(
        torch.backends.mha.get_fastpath_enabled()
        and getattr(encoder, "use_nested_tensor", False)
        and not encoder.layers[0].training
        and source.dim() == 3
        and mask is None
        and not torch.is_autocast_enabled()
        and not torch.is_grad_enabled()
    )


def _without_padding(encoder: Any, source: Tensor, padding: Tensor, is_causal: bool) -> Tensor:
    hidden = padding.bool()
    dropped = hidden.cumsum(1) > 0
    if getattr(encoder, "mask_check", True):
        dropped = dropped & (dropped == hidden).all()
    else:
        padding = dropped
    output = source.masked_fill(dropped[..., None], 0)
    for layer in encoder.layers:
        output = layer(output, src_mask=None, is_causal=is_causal, src_key_padding_mask=padding)
    output = output.masked_fill(dropped[..., None], 0)
    return output if encoder.norm is None else encoder.norm(output)


@contextmanager
def as_in_eager(is_active: Callable[[], bool]) -> Iterator[None]:
    has_torch_function = torch.overrides.has_torch_function
    encode, encode_layer = nn.TransformerEncoder.forward, nn.TransformerEncoderLayer.forward
    stays_slow = False

    def is_overridden(tensors: Any) -> bool:
        is_layer = sys._getframe(1).f_globals["__name__"].startswith("torch.nn.modules.")
        return has_torch_function(tensors) and (stays_slow or not is_layer or not is_active())

    def encoder(
        self: Any,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        if src_key_padding_mask is not None and is_active() and _would_nest(self, src, mask):
            return _without_padding(self, src, src_key_padding_mask, is_causal is True)
        return encode(self, src, mask, src_key_padding_mask, is_causal)

    def layer(
        self: Any,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        # With a causal mask alone the two paths agree, and the slow one says that it is causal.
        nonlocal stays_slow
        stays_slow = bool(is_causal) and src_mask is not None and src_key_padding_mask is None
        try:
            return encode_layer(self, src, src_mask, src_key_padding_mask, is_causal)
        finally:
            stays_slow = False

    with ExitStack() as stack:
        stack.enter_context(patched(torch.overrides, "has_torch_function", is_overridden))
        stack.enter_context(patched(nn.TransformerEncoder, "forward", encoder))
        stack.enter_context(patched(nn.TransformerEncoderLayer, "forward", layer))
        if is_fx_tracing := private.optional("is_fx_tracing"):
            stack.enter_context(
                private.replaced("is_fx_tracing", lambda: not is_active() and is_fx_tracing())
            )
        yield
