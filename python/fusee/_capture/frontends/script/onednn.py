"""The nodes that `torch.jit.optimize_for_inference` puts in, as the operators that they replaced.

An in-place one is there only to save memory: nothing reads its argument afterwards.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from fusee._capture.frontends.script.graph import Node


def _convolution(x: torch.Tensor, weight: torch.Tensor, *rest: Any) -> Any:
    return getattr(torch, f"conv{weight.ndim - 2}d")(x, weight, *rest)


def _clamp(node: Node, x: torch.Tensor) -> torch.Tensor:
    return x.clamp(node.attribute("min_val"), node.attribute("max_val"))


_PLAIN: dict[str, Callable[..., Any]] = {
    "to_mkldnn": lambda x, _: x.clone(),
    "mkldnn_convolution": _convolution,
    "BroadcastMKLDNNTensors": lambda *both: [x.clone() for x in torch.broadcast_tensors(*both)],
    "MKLDNNHardSwish": F.hardswish,
    "MKLDNNHardSigmoid": F.hardsigmoid,
    "MKLDNNScalarMul": torch.mul,
    "MKLDNNLayerNorm": torch.layer_norm,
}


def replaced(node: Node, args: list[Any]) -> Any:
    """The node's result, or `NotImplemented` if it is none of these."""
    name = node.name.removesuffix("_")
    if name in ("MKLDNNHardTanh", "MKLDNNClamp"):
        return _clamp(node, args[0])
    return _PLAIN[name](*args) if name in _PLAIN else NotImplemented
