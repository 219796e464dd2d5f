"""The tensors that a model sees during capture: sizes, strides and a type, but no elements."""

from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import torch

Size = Any  # int or torch.SymInt

CPU = torch.device("cpu")


class DataDependenceError(Exception):
    """The model's Python code asked for elements that are known only at run time."""


class Layout(NamedTuple):
    dtype: torch.dtype
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    offset: Size = 0

    @staticmethod
    def of(tensor: torch.Tensor) -> "Layout":
        return Layout(tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.storage_offset())

    def is_contiguous(self) -> bool:
        plain = Layout.dense(self.dtype, self.shape).strides
        steps = zip(self.shape, self.strides, plain, strict=True)
        return 0 in self.shape or all(size == 1 or step == due for size, step, due in steps)

    @staticmethod
    def dense(
        dtype: torch.dtype, shape: tuple[Size, ...], like: "Layout | None" = None
    ) -> "Layout":
        """A layout without gaps, whose axes lie in memory in the order of `like`'s."""
        order = list(range(len(shape)))
        if like is not None:
            # An axis that is not stored (one element, or broadcast) keeps its place.
            stored = [axis for axis in order if like.shape[axis] > 1 and like.strides[axis] > 0]
            moved = iter(sorted(stored, key=lambda axis: -like.strides[axis]))
            order = [next(moved) if axis in stored else axis for axis in order]
        strides: list[Size] = [1] * len(shape)
        step: Size = 1
        for axis in reversed(order):
            strides[axis] = step
            step = step * shape[axis]
        return Layout(dtype, shape, tuple(strides))


@dataclass(eq=False, slots=True)
class Value:
    """One tensor of a trace: an input, a weight, or a result of a call."""

    layout: Layout
    # The value whose memory this one shares.
    base: "Value | None" = None
    # For a copy, the value of which it would be a view at some other sizes.
    sometimes_base: "Value | None" = None
    name: str = ""
    is_input: bool = False
    weight: torch.Tensor | None = None
    # Whether a branch or a loop hands it on, so that it may be the memory of any other value.
    from_block: bool = False
    # Whether a TorchScript list of run-time length holds a copy that stands for this memory.
    is_listed: bool = False
    # Equal for weights that are the same, in this run or another.
    weight_key: object = None
    # How an input's example lies in memory. Its own layout has no gaps and no offset.
    example: Layout | None = None
    # Where eager would have it. One that control flow hands on is taken to be with the inputs.
    device: torch.device | None = None

    @property
    def root(self) -> "Value":
        return self.base or self


class Traced(torch.Tensor):
    """What stands for a `Value` in the model's code."""

    _fusee_value: Value
    _fusee_owner: object

    @staticmethod
    def __new__(cls, value: Value, owner: Any, device: Any = None) -> "Traced":  # noqa: ANN001
        device = device or value.device or owner.home
        dtype, shape, strides, offset = value.layout
        self: Traced = torch.Tensor._make_wrapper_subclass(
            cls, shape, strides, offset, dtype=dtype, device=device, storage_size=0
        )
        self._fusee_value = value
        self._fusee_owner = owner
        return self

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, *_: Any, **__: Any) -> NoReturn:
        raise RuntimeError("this tensor was made while Fusee captured a model and has no elements")

    def __repr__(self, **_: Any) -> str:  # type: ignore[override]
        return f"Traced({self.dtype}, {list(self.shape)})"

    def __format__(self, _: str) -> str:
        return repr(self)

    def __deepcopy__(self, _: object) -> torch.Tensor:
        return self.clone()

    def contiguous(self, memory_format: Any = torch.contiguous_format) -> Any:
        # The stock method first asks whether the tensor is contiguous, which guards on its sizes.
        return torch.ops.aten.contiguous.default(self, memory_format=memory_format)

    def data_ptr(self) -> int:
        raise DataDependenceError("it takes the address of a tensor's elements")


def share_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    return bool(torch._C._is_alias_of(a, b))  # type: ignore[attr-defined]
