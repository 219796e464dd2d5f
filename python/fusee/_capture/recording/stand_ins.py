"""The tensors that a model sees during capture: sizes, strides and a type, but no elements."""

from typing import Any, NoReturn

import torch

from fusee import _torch_private as private
from fusee._capture.recording.messages import is_for_a_message
from fusee._capture.refusals import DataDependenceError, UncapturableError
from fusee._capture.shapes.layout import Layout, Value
from fusee._capture.shapes.numbers import settled


class Traced(torch.Tensor):
    """What stands for a `Value` in the model's code. Its owner is the recorder that made it."""

    _fusee_value: Value
    _fusee_layout: Layout  # The value's, with plain numbers for those that had been fixed by then.
    _fusee_owner: Any

    @staticmethod
    def __new__(
        cls: Any, value: Value, owner: Any, device: Any = None, layout: Layout | None = None
    ) -> "Traced":
        device = device or value.device or owner.home
        if layout is None:
            layout = value.layout.mapped(settled) if owner.sizes.fixed_at else value.layout
        self: Traced = private.make_wrapper_subclass(
            cls, *layout[1:], dtype=layout.dtype, device=device, storage_size=0
        )
        self._fusee_value, self._fusee_layout = value, layout
        self._fusee_owner = owner
        return self

    __torch_function__ = private.no_torch_function

    @classmethod
    def __torch_dispatch__(cls, _: Any, __: Any, args: Any = (), kwargs: Any = None) -> NoReturn:  # type: ignore[override]
        error = UncapturableError("it runs an operator out of Fusee's sight, as on another thread")
        for leaf in private.pytree.tree_leaves((args, kwargs)):
            if isinstance(leaf, Traced):
                leaf._fusee_owner.recording.note_refusal(error)
        raise error

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return torch.Tensor

    def __repr__(self, **_: Any) -> str:  # type: ignore[override]
        return self._as_text(repr)

    def __format__(self, spec: str) -> str:
        return self._as_text(lambda elements: format(elements, spec))

    def _as_text(self, write: Any) -> str:
        if is_for_a_message():
            return f"tensor(..., size={tuple(self.shape)}, dtype={self.dtype})"
        elements = self._fusee_owner.elements_of(self)
        with private.without_dispatch_modes(), private.without_function_modes():
            return str(write(elements))

    def __deepcopy__(self, _: object) -> torch.Tensor:
        return self.clone()

    def __reduce_ex__(self, _: object) -> NoReturn:
        raise DataDependenceError("it pickles or saves a tensor")

    def __copy__(self) -> torch.Tensor:
        return self.detach()

    def contiguous(self, memory_format: Any = torch.contiguous_format) -> Any:
        # The stock method first asks whether the tensor is contiguous, which guards on its sizes.
        return torch.ops.aten.contiguous.default(self, memory_format=memory_format)

    def as_subclass(self, cls: Any) -> Any:
        if cls is not torch.Tensor:
            raise UncapturableError(f"it makes a tensor of the subclass {cls.__name__}")
        return torch.ops.aten.alias.default(self)

    def data_ptr(self) -> int:
        raise DataDependenceError("it takes the address of a tensor's elements")

    def __dlpack__(self, **_: Any) -> NoReturn:
        raise DataDependenceError("it hands a tensor's elements to another library")


def repointed(tensor: Traced, target: Any) -> Traced:
    with private.without_dispatch_modes():
        tensor.data = target
    tensor._fusee_value, tensor._fusee_layout = target._fusee_value, target._fusee_layout
    return tensor
