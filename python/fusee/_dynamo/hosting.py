"""Decides what is left to PyTorch, and tells the user."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node

from fusee import _torch_private as private
from fusee._capture.nested import leaves, tensors_in
from fusee._capture.shapes.numbers import SYMBOLIC, hint
from fusee._dynamo import nodes

# These read or set where a tensor's elements lie, and only PyTorch's own tensors have a place.
_ABOUT_MEMORY = {
    *("stride", "storage_offset", "data_ptr", "untyped_storage", "is_contiguous", "is_set_to"),
    *("sym_stride", "sym_storage_offset", "as_strided", "empty_strided", "new_empty_strided"),
    *("requires_grad_", "_set_data", "_get_data_attr"),
}
_MOST_ROWS = 20


def is_fetch(node: Node) -> bool:
    """Whether a node gets an attribute, or unwraps a float that Dynamo passes as a tensor."""
    fake = nodes.example(node)
    is_float = isinstance(fake, torch.SymFloat) and hint(fake) is not None
    is_unwrapping = is_float and node.target == "item"
    return node.op == "get_attr" or (is_unwrapping and node.all_input_nodes[0].op == "placeholder")


def is_bookkeeping(node: Node) -> bool:
    """Whether a node computes no elements, but fetches a weight, sets a mode or alters a layout."""
    if is_fetch(node) or _base_name(node) in _ABOUT_MEMORY or _changes_layout(node):
        return True
    around = [nodes.example(each) for each in (node, *node.all_input_nodes)]
    return not any(isinstance(leaf, (torch.Tensor, *SYMBOLIC)) for leaf in leaves(around))


def is_laid_out_anew(node: Node) -> bool:
    """Whether a later `t_` or the like has changed the fake tensor that Dynamo left with a node."""
    returning_it = (user for user in node.users if nodes.example(user) is nodes.example(node))
    return any(_changes_layout(user) or is_laid_out_anew(user) for user in returning_it)


def _base_name(node: Node) -> str:
    return nodes.name(node).removeprefix("aten.").partition(".")[0]


def _changes_layout(node: Node) -> bool:
    name = _base_name(node)
    packet: Any = getattr(torch.ops.aten, name, None) if name.endswith("_") else None
    overloads = packet.overloads() if isinstance(packet, private.OpOverloadPacket) else []
    return any(torch.Tag.inplace_view in getattr(packet, each).tags for each in overloads)


def reason_against_node(node: Node) -> str:
    if node.op == "call_module":
        return "Dynamo did not look inside the module"
    for tensor in nodes.touched(node):
        if tensor.device.type not in ("cpu", "cuda"):
            return f"a tensor is on {tensor.device}"
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
            return "a tensor is sparse, nested or quantized"
    return "it moves a tensor between devices" if _crosses_devices(node) else ""


def _crosses_devices(node: Node) -> bool:
    """A region for a GPU may read the CPU's tensors, but all that it makes or changes is there."""
    made = {tensor.device for tensor in tensors_in(nodes.example(node))}
    gpus = {tensor.device for tensor in nodes.touched(node) if tensor.device.type != "cpu"}
    return bool(made and gpus) and len(made | gpus) > 1


def reason_against_call(steps: Sequence[Node], args: Sequence[Any]) -> str:
    """Dynamo guards on all that this looks at, so the first call speaks for the rest."""
    if private.has_transforms():
        return "they run under a torch.func transform"
    is_forward = private.dual_level(torch.autograd.forward_ad) >= 0
    tensors = (tensor for node in steps for tensor in nodes.touched(node))
    if is_forward or (torch.is_grad_enabled() and any(x.requires_grad for x in tensors)):
        return (
            "gradients are needed, and Fusee computes none. For inference, call the model under "
            "torch.no_grad() or torch.inference_mode()"
        )
    for tensor in tensors_in(args):
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            return f"a tensor is of the subclass {type(tensor).__name__}"
    return ""


def report_nodes(reasons: Mapping[Node, str]) -> None:
    rows = list({f"  {_located(node)}: {reason}": 0 for node, reason in reasons.items()})
    if len(rows) > _MOST_ROWS:
        rest = {nodes.name(node) for node in reasons}
        rows[_MOST_ROWS:] = [f"  and further calls of {', '.join(sorted(rest))}"]
    if rows:
        warnings.warn("\n".join(["Fusee leaves these operators to PyTorch:", *rows]), stacklevel=1)


def report_run(steps: Sequence[Node], reason: str) -> None:
    first, last = _located(steps[0]), _located(steps[-1])
    which = first if len(steps) == 1 else f"the operators from {first} to {last}"
    warnings.warn(f"Fusee leaves {which} to PyTorch: {reason.rstrip('.')}.", stacklevel=1)


def _located(node: Node) -> str:
    return f"{nodes.name(node)} at {nodes.line(node) or 'an unknown line'}"
