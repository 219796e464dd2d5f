"""The kernels of torch.nn's fast paths, in plain operators."""

import math
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from fusee import _torch_private as private
from fusee._capture.shapes.numbers import is_known


def _without_repeats(mask: Tensor) -> Tensor:
    """torch.nn expands a mask over the batch and the heads."""
    for axis in range(mask.ndim - 2):
        if is_known(mask.stride(axis) == 0):
            mask = mask.narrow(axis, 0, 1)
    return mask


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    parts = zip((query, key, value), qkv_weight.split(width), qkv_bias.split(width), strict=True)
    q, k, v = (F.linear(*part).unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
    # The kernel takes any mask for a boolean one, and gives NaN where a whole row is masked.
    hidden = None if mask is None else _without_repeats(mask).bool()
    if hidden is not None and mask_type == 1 and hidden.ndim == 2:
        hidden = hidden[:, None, None, :]
    weights = None
    if need_weights:
        scores = q @ k.transpose(-1, -2) / math.sqrt(width // heads)
        weights = (scores if hidden is None else scores.masked_fill(hidden, -math.inf)).softmax(-1)
        mixed, weights = weights @ v, weights.mean(1) if average_weights else weights
    elif hidden is None:
        mixed = F.scaled_dot_product_attention(q, k, v)
    else:
        mixed = F.scaled_dot_product_attention(q, k, v, ~hidden)
        mixed = mixed.masked_fill(hidden.all(-1, keepdim=True), math.nan)
    return F.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias), weights


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    projections, (use_gelu, norm_first, eps) = rest[:4], rest[4:7]
    norm_1, norm_2, expand, project = (rest[at : at + 2] for at in range(7, 15, 2))
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(y: Tensor) -> Tensor:
        return _attention(y, y, y, width, heads, *projections, mask, False, False, mask_type)[0]  # type: ignore[call-arg]

    def feed_forward(y: Tensor) -> Tensor:
        y = F.linear(y, *expand)
        return F.linear(F.gelu(y) if use_gelu else F.relu(y), *project)

    for block, (weight, bias) in ((attend, norm_1), (feed_forward, norm_2)):
        if norm_first:
            x = x + block(F.layer_norm(x, (width,), weight, bias, eps))
        else:
            x = F.layer_norm(x + block(x), (width,), weight, bias, eps)
    return x


DECOMPOSITIONS: dict[Any, Any] = {
    private.fused_attention: _attention,
    private.fused_encoder_layer: _encoder_layer,
}
