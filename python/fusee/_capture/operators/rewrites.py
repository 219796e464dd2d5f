"""Calls that are recorded as others: some that take masks, read data or draw random numbers.

Each gives `NotImplemented` for arguments that the operator's own lowering serves.
"""

import math
from collections.abc import Callable
from typing import Any

import torch

from fusee import _torch_private as private
from fusee._capture.schemas import Arguments, schema_of
from fusee._capture.shapes.layout import key_of
from fusee._capture.shapes.numbers import SYMBOLIC, computable, require

aten = torch.ops.aten


def _is_mask(index: Any) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _positions(mask: torch.Tensor) -> torch.Tensor:
    return mask.flatten().nonzero().squeeze(1)


def _check_mask(x: torch.Tensor, axis: int, mask: torch.Tensor) -> None:
    if axis + mask.ndim > x.ndim:
        raise IndexError(f"too many indices for a tensor of {x.ndim} dimensions")
    for size, wanted in zip(mask.shape, x.shape[axis:], strict=False):
        require(size == wanted, "a mask has another shape than what it indexes", IndexError)


def _without_masks(x: torch.Tensor, indices: list[Any]) -> tuple[torch.Tensor, list[Any]]:
    """The tensor with the axes under each mask merged, and positions in place of the masks."""
    for axis, index in enumerate(indices):
        if _is_mask(index):
            _check_mask(x, axis, index)
            x = x.flatten(axis, axis + index.ndim - 1) if index.ndim else x.unsqueeze(axis)
    return x, [_positions(index) if _is_mask(index) else index for index in indices]


def _index(_: Any, given: Arguments) -> Any:
    if not any(map(_is_mask, given["indices"])):
        return NotImplemented
    x, indices = _without_masks(given["self"], given["indices"])
    *skipped, last = indices
    if all(index is None for index in skipped):
        return x.index_select(len(skipped), last)
    return aten.index.Tensor(x, indices)


def _index_put(operator: Any, given: Arguments) -> Any:
    x, indices, values = given["self"], given["indices"], given["values"]
    if not any(map(_is_mask, indices)):
        return NotImplemented
    *skipped, mask = indices
    is_uniform = key_of(values.numel()) == 1 and values.ndim <= 1 and values.dtype == x.dtype
    if is_uniform and all(index is None for index in skipped):
        _check_mask(x, len(skipped), mask)
        mask = mask.bool()[(..., *[None] * (x.ndim - len(skipped) - mask.ndim))]
        values = values.reshape(())
        result = torch.where(mask, x + values if given["accumulate"] else values, x)
    else:
        merged, indices = _without_masks(x, indices)
        result = aten.index_put.default(merged, indices, values, given["accumulate"])
        result = result.reshape(x.shape)
    return x.copy_(result) if schema_of(operator).written else result


def _masked_select(_: Any, given: Arguments) -> Any:
    if given["mask"].dtype != torch.bool:
        raise RuntimeError("masked_select: expected BoolTensor for mask")
    x, mask = torch.broadcast_tensors(given["self"], given["mask"])
    return x.flatten().index_select(0, _positions(mask))


def _nonzero_static(_: Any, given: Arguments) -> Any:
    x, size = given["self"], given["size"]
    filler = torch.full((size, x.ndim), given["fill_value"], dtype=torch.int64)
    return torch.cat([x.nonzero(), filler]).index_select(0, torch.arange(size))


def _one_hot(_: Any, given: Arguments) -> Any:
    x, classes = given["self"], given["num_classes"]
    if x.dtype != torch.int64:
        raise RuntimeError("one_hot is only applicable to index tensor of type LongTensor.")
    if key_of(classes) == -1:
        classes = x.max().item() + 1
    require(classes > 0, "one_hot needs at least one class")
    is_valid = (x >= 0) & (x < classes)
    private.assert_async(is_valid.all(), "A class is negative, or not below the number of classes")
    return (x.unsqueeze(-1) == torch.arange(classes)).long()


def _binary_cross_entropy(_: Any, given: Arguments) -> Any:
    """Adds the checks that PyTorch's decomposition leaves out."""
    for name, x in (("input", given["self"]), ("target", given["target"])):
        is_valid = (x >= 0) & (x <= 1)
        private.assert_async(is_valid.all(), f"A binary cross-entropy's {name} is outside 0 to 1")
    return NotImplemented


def _multilabel_margin_loss(operator: Any, given: Arguments) -> Any:
    """PyTorch's decomposition checks no class after a -1, and counts each as class 0."""
    shape = given["target"].shape
    if given["self"].shape != shape or len(shape) > 2:
        return NotImplemented
    x, target = torch.atleast_2d(given["self"], given["target"])
    is_valid = (target >= -1) & (target < x.shape[1])
    private.assert_async(is_valid.all(), "A class is below -1, or not below the number of classes")
    is_listed, classes = (target < 0).cumsum(1) == 0, target.clamp_min(0)
    is_target = torch.zeros_like(classes).scatter_add(1, classes, is_listed.long()) > 0
    margins = (1 - x.gather(1, classes)[:, :, None] + x[:, None]).clamp_min(0)
    is_counted = is_listed[:, :, None] & ~is_target[:, None]
    losses = (margins.where(is_counted, 0).sum((1, 2)) / x.shape[1]).reshape(shape[:-1])
    loss = (
        losses
        if given["reduction"] == 0
        else losses.mean()
        if given["reduction"] == 1
        else losses.sum()
    )
    if operator is aten.multilabel_margin_loss.default:
        return loss
    return loss, is_target.to(x.dtype).reshape(shape)


def _narrow(_: Any, given: Arguments) -> Any:
    return given["self"].narrow(given["dim"], given["start"].item(), given["length"])


def _arange(_: Any, given: Arguments) -> Any:
    """Lowering finds the length of a range of floats only if all three numbers are fixed."""
    start, end, step = bounds = given.get("start", 0), given["end"], given.get("step", 1)
    has_floats = any(isinstance(each, (float, torch.SymFloat)) for each in bounds)
    dtype = given["dtype"] or torch.get_default_dtype()
    if not (
        has_floats and dtype.is_floating_point and any(isinstance(x, SYMBOLIC) for x in bounds)
    ):
        return NotImplemented
    length = computable(math.ceil((end - start) / step))
    steps = torch.arange(length, dtype=torch.float64, device=given["device"])
    return (steps * step + start).to(dtype)


def _rrelu(operator: Any, given: Arguments) -> Any:
    x, lower, upper = given["self"], given["lower"], given["upper"]
    if given["generator"] is not None:
        return NotImplemented
    slope = torch.empty_like(x).uniform_(lower, upper) if given["training"] else (lower + upper) / 2
    result = torch.where(x >= 0, x, x * slope)
    return x.copy_(result) if schema_of(operator).written else result


def _dropout(operator: Any, given: Arguments) -> Any:
    drops = given["train"] and given["p"] != 0
    return operator.decompose(*given.values()) if drops else NotImplemented


_DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")

# By the operator's name and overload.
REWRITES: dict[str, Callable[[Any, Arguments], Any]] = {
    "index.Tensor": _index,
    "masked_select.default": _masked_select,
    "narrow.Tensor": _narrow,
    "nonzero_static.default": _nonzero_static,
    **dict.fromkeys(("arange.default", "arange.start", "arange.start_step"), _arange),
    "rrelu.default": _rrelu,
    "rrelu_.default": _rrelu,
    "one_hot.default": _one_hot,
    "binary_cross_entropy.default": _binary_cross_entropy,
    "multilabel_margin_loss.default": _multilabel_margin_loss,
    "multilabel_margin_loss_forward.default": _multilabel_margin_loss,
    **{f"{name}.default": _index_put for name in ("index_put", "index_put_", "_index_put_impl_")},
    **{f"{name}{mark}.default": _dropout for name in _DROPOUTS for mark in ("", "_")},
}
