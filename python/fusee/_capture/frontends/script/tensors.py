"""TorchScript's calls on tensors: ATen's operators, and the ones that only its interpreter has."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from fusee import _torch_private as private
from fusee._capture.frontends.script import numbers
from fusee._capture.frontends.script.containers import (
    Pieces,
    Rows,
    Split,
    has_rows,
    refuse_if_maybe,
    spelled_out,
    stacked,
)
from fusee._capture.frontends.script.dtypes import CODES, COMMON_DTYPES, Code, dtype_of
from fusee._capture.nested import leaves, map_leaves
from fusee._capture.shapes.numbers import require

aten = torch.ops.aten
_SIZES = ("size", "shape", "sizes", "start", "end", "length", "repeats")


@cache
def is_dispatched(operator: Any) -> bool:
    """Whether an operator is one that eager has too."""
    return operator is not None and bool(private.has_kernel(operator.name()))


@cache
def _parameters(operator: Any) -> list[tuple[str, str, bool]]:
    return [
        (each.name, str(each.real_type).removeprefix("Optional[").rstrip("]"), each.kwarg_only)
        for each in private.schema(operator).arguments
    ]


def _dtype(code: Any) -> Any:
    if code is None or isinstance(code, torch.dtype):
        return code
    return dtype_of(
        int(numbers.one_of(numbers.to_constant(code), map(CODES.__getitem__, COMMON_DTYPES)))
    )


def _argument(name: str, kind: str, value: Any, first: Any) -> Any:
    refuse_if_maybe(value)
    if kind == "ScalarType":
        return _dtype(value)
    if isinstance(value, (list, tuple)):
        return [_argument(name, kind, item, first) for item in spelled_out(value)]
    if numbers.is_plain(value):
        return value
    is_fixed = kind.removeprefix("List[") in ("int", "float", "bool")
    if is_fixed and name in _SIZES and numbers.is_varying_size(value):
        attempt = numbers.recorder().attempt
        attempt.has_left_size_open |= attempt.may_leave_sizes_open
        is_fixed = not attempt.may_leave_sizes_open
    value = numbers.to_constant(value) if is_fixed else numbers.to_argument(value)
    if kind.endswith("bool"):
        return bool(value)
    if "dim" in name or name.startswith("axis"):
        rank = next(leaves(first)).ndim + 1
        return numbers.one_of(value, range(-rank, rank))
    return value


def call(operator: Any, args: list[Any]) -> Any:
    positional, named = [], {}
    for (name, kind, by_name), value in zip(_parameters(operator), args, strict=True):
        argument = _argument(name, kind, value, args[0])
        if by_name:
            named[name] = argument
        else:
            positional.append(argument)
    return operator(*positional, **named)


def _axis(tensor: torch.Tensor, axis: Any) -> Any:
    return numbers.one_of(numbers.to_constant(axis), range(-tensor.ndim, tensor.ndim))


def _size(tensor: torch.Tensor, axis: Any = None) -> Any:
    return list(tensor.shape) if axis is None else tensor.shape[_axis(tensor, axis)]


def _unbind(tensor: torch.Tensor, axis: Any = 0) -> list[Any]:
    axis = _axis(tensor, axis)
    if isinstance(tensor.shape[axis], int):
        return list(tensor.unbind(axis))
    return [Rows(tensor.movedim(axis, 0))]


def _split(tensor: torch.Tensor, width: Any, axis: Any = 0) -> Any:
    if isinstance(width, list):
        return NotImplemented
    axis, width = range(tensor.ndim)[_axis(tensor, axis)], numbers.to_argument(width)
    if isinstance(tensor.shape[axis] + width, int):
        return list(tensor.split(width, axis))
    require(width > 0)
    return [Split(tensor, width, axis)]


def _to(tensor: torch.Tensor, *args: Any) -> torch.Tensor:
    *targets, _, copy = args
    codes = [x for x in targets if x is not None and not isinstance(x, torch.device)]
    device = next((x for x in targets if isinstance(x, torch.device)), tensor.device)
    return tensor.to(device, _dtype(codes[0]) if codes else tensor.dtype, copy=copy)


def _convolution(x: torch.Tensor, *args: Any) -> Any:
    """Tracing records the operator beneath `conv2d`, with flags that choose a GPU's algorithm."""
    weight, bias, stride, padding, dilation, transposed, _, groups = args[:8]
    if transposed:
        return aten.convolution.default(x, *args[:8])
    convolve = getattr(torch, f"conv{weight.ndim - 2}d")
    return convolve(x, weight, bias, stride, padding, dilation, groups)


def _to_list(tensor: torch.Tensor, *_: Any) -> Any:
    if tensor.ndim == 0:
        return numbers.from_tensor(tensor)
    if tensor.ndim == 1 and not isinstance(tensor.shape[0], int):
        wide = tensor.double() if tensor.is_floating_point() else tensor.long()
        return [Rows((tensor if tensor.dtype == torch.bool else wide).clone(), are_numbers=True)]
    return [_to_list(row) for row in tensor.unbind()]


def _equal(a: torch.Tensor, b: torch.Tensor) -> Any:
    return a.shape == b.shape and numbers.from_tensor((a == b).all())


def _allclose(a: torch.Tensor, *args: Any) -> Any:
    return numbers.from_tensor(call(aten.isclose.default, [a, *args]).all())


_OTHER_HOMES = "xla xpu mps mtia maia ipu vulkan meta mkldnn sparse sparse_csr quantized nested"

# Calls whose first argument is a tensor, by name.
METHODS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("size", "sym_size", "shape"), _size),
    **dict.fromkeys(("numel", "sym_numel"), lambda x: x.numel()),
    **dict.fromkeys(("data", "requires_grad_"), lambda x, *_: x),
    **{f"is_{home}": lambda _: False for home in _OTHER_HOMES.split()},
    "dim": lambda x: x.ndim,
    "len": lambda x: x.shape[0],
    "dtype": lambda x: Code.of(x.dtype),
    "device": lambda x: x.device,
    "is_cpu": lambda x: x.is_cpu,
    "is_cuda": lambda x: x.is_cuda,
    "cpu": lambda x: x if x.is_cpu else x.cpu(),
    "cuda": lambda x: x.cuda(),
    "layout": lambda _: 0,
    "requires_grad": lambda _: False,
    "is_floating_point": lambda x: x.dtype.is_floating_point,
    "is_complex": lambda x: x.dtype.is_complex,
    "element_size": lambda x: x.dtype.itemsize,
    "unbind": _unbind,
    "split": _split,
    "tolist": _to_list,
    "equal": _equal,
    "allclose": _allclose,
    "_convolution": _convolution,
}

# Calls that take a tensor's one element, each with the type that it gives, if not the tensor's.
READINGS: dict[str, type | None] = {
    **dict.fromkeys(("item", "ScalarImplicit")),
    **dict.fromkeys(("Int", "IntImplicit"), int),
    **dict.fromkeys(("Float", "FloatImplicit"), float),
    **dict.fromkeys(("Bool", "is_nonzero"), bool),
}


def _new_tensor(data: Any, dtype: Any, *_: Any) -> torch.Tensor:
    dtype = _dtype(dtype)
    if torch.is_tensor(data):
        return data if dtype is None else data.to(dtype)
    if has_rows(data):
        rows = stacked(data)
        natural = torch.get_default_dtype() if rows.is_floating_point() else rows.dtype
        return rows.to(dtype or natural, copy=True)
    if all(map(numbers.is_plain, leaves(data))):
        return torch.tensor(data, dtype=dtype)
    with private.without_dispatch_modes():
        dtype = dtype or torch.tensor(map_leaves(numbers.sample, data)).dtype

    def build(item: Any) -> torch.Tensor:
        if isinstance(item, (list, tuple)):
            return torch.stack(list(map(build, item)))
        return numbers.to_tensor(item).to(dtype, copy=True)

    return build(data)


def _join(name: str, items: list[Any], axis: Any) -> Any:
    """`stack` or `cat` of a list whose length only a call decides."""

    def joined(item: Any) -> Any:
        if isinstance(item, Pieces) and _axis(item.joined, axis) % item.joined.ndim == item.axis:
            return item.joined
        if isinstance(item, Split):
            return torch.cat(spelled_out([item]), axis)
        if not isinstance(item, Rows):
            return item
        at = range(item.tensor.ndim - 1)[axis]
        return item.tensor.movedim(0, at).flatten(at, at + 1)

    if name == "stack":
        rows = stacked(items)
        require(rows.shape[0] > 0)
        return rows.movedim(0, _axis(rows, axis)).clone(memory_format=torch.contiguous_format)
    return torch.cat(list(map(joined, items)), axis)


def special_case(name: str, operator: Any, args: list[Any]) -> Any:
    """The result of a call that does not go to the operator of its name, or `NotImplemented`."""
    first = args[0] if args else None
    if name in ("tensor", "as_tensor"):
        return _new_tensor(*args)
    if name in ("stack", "cat", "concat", "concatenate") and has_rows(first) and len(args) == 2:
        return _join(name, *args)
    if not torch.is_tensor(first):
        return NotImplemented
    if name in METHODS:
        return METHODS[name](*args)
    if name == "to" and not is_dispatched(operator):
        return _to(*args)
    if name == "copy_" and numbers.is_number(args[1]):
        return first.fill_(numbers.to_argument(args[1]))
    return NotImplemented
