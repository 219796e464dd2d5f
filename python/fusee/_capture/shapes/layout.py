"""What capture knows of a tensor: sizes, strides and a type, but no elements."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from fusee import _torch_private as private
from fusee._capture.shapes.numbers import SYMBOLIC

Size = Any  # int or torch.SymInt

CPU = torch.device("cpu")


class Layout(NamedTuple):
    dtype: torch.dtype
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    offset: Size = 0

    @staticmethod
    def of(tensor: torch.Tensor) -> "Layout":
        return Layout(tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.storage_offset())

    @staticmethod
    def dense(
        dtype: torch.dtype, shape: tuple[Size, ...], like: "Layout | None" = None
    ) -> "Layout":
        """A layout without gaps, whose axes lie in memory in the order of `like`'s."""
        strides: list[Size] = [1] * len(shape)
        step: Size = 1
        for axis in reversed(range(len(shape)) if like is None else like.memory_order()):
            strides[axis] = step
            step = step * shape[axis]
        return Layout(dtype, shape, tuple(strides))

    def mapped(self, function: Callable[[Size], Size]) -> "Layout":
        shape, strides = tuple(map(function, self.shape)), tuple(map(function, self.strides))
        return Layout(self.dtype, shape, strides, function(self.offset))

    # The rest are for plain sizes.
    def memory_order(self) -> list[int]:
        """The axes from the slowest. One of size 1 or stride 0 keeps its place."""
        axes = range(len(self.shape))
        stored = [axis for axis in axes if self.shape[axis] > 1 and self.strides[axis] > 0]
        moved = iter(sorted(stored, key=lambda axis: -self.strides[axis]))
        return [next(moved) if axis in stored else axis for axis in axes]

    def has_gaps(self) -> bool:
        """Whether no order of its axes makes it contiguous."""
        plain = Layout.dense(self.dtype, self.shape, self).strides
        steps = zip(self.shape, self.strides, plain, strict=True)
        return 0 not in self.shape and any(size > 1 and step != due for size, step, due in steps)

    def is_contiguous(self) -> bool:
        order = self.memory_order()
        return 0 in self.shape or (order == sorted(order) and not self.has_gaps())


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
    # Whether an earlier try found that the model writes to this weight.
    is_state: bool = False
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


@dataclass(frozen=True)
class Result:
    """One tensor that an operator returns."""

    layout: Layout
    # The name of the argument whose memory it shares.
    aliases: str | None = None
    # The name of the argument whose memory it shares at some sizes only.
    sometimes_aliases: str | None = None


class Returned(NamedTuple):
    """What an operator returns: a `Result` for each tensor, and numbers as they are."""

    items: list[Any]
    is_sequence: bool
    reads_sizes: bool = False  # Whether any of its sizes are new ones, from data.


def key_of(leaf: Any) -> Any:
    """A hashable stand-in for an argument. Comparing two of them adds no guard."""
    if type(leaf) is int:
        return leaf
    if isinstance(leaf, (list, tuple)):
        return tuple(map(key_of, leaf))
    if isinstance(leaf, Value):
        return key_of(leaf.layout)
    if isinstance(leaf, SYMBOLIC):
        return leaf.node.key
    # 1, 1.0 and True are equal but promote differently; so are 0.0 and -0.0.
    return repr(leaf) + type(leaf).__name__ if isinstance(leaf, (bool, float, complex)) else leaf


def memory_key(tensor: torch.Tensor) -> object:
    """Equal for tied weights, whether or not they are one Python object."""
    return (private.storage_id(tensor), Layout.of(tensor), tensor.is_neg(), tensor.is_conj())
