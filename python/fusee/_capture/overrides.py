"""Python-level tensor functions that would bypass the recorder, or fix a size for no reason."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from fusee._capture import higher_order, subscripts
from fusee._capture.nested import leaves
from fusee._capture.recorder import Recorder, UncapturableError
from fusee._capture.sizes import SYMBOLIC
from fusee._capture.traced import DataDependenceError

_READS_ELEMENTS = (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__)


def _tensor_of_sizes(data: Any, dtype: torch.dtype) -> torch.Tensor:
    if isinstance(data, (list, tuple)):
        return torch.stack([_tensor_of_sizes(item, dtype) for item in data])
    return torch.scalar_tensor(data, dtype=dtype)


def _symbolic_list(x: torch.Tensor) -> Any:
    return [_symbolic_list(x[at]) for at in range(x.shape[0])] if x.ndim else x.item()


def _equal(x: torch.Tensor, other: torch.Tensor) -> Any:
    return x.shape == other.shape and x.eq(other).all().item()


def _allclose(*args: Any, **kwargs: Any) -> Any:
    return torch.isclose(*args, **kwargs).all().item()


# PyTorch's own can return only a plain bool.
_COMPARISONS: dict[Any, Any] = {
    **dict.fromkeys((torch.equal, torch.Tensor.equal), _equal),
    **dict.fromkeys((torch.allclose, torch.Tensor.allclose), _allclose),
}


class Overrides(TorchFunctionMode):
    """Being active also keeps torch.nn's attention layers off their opaque fast paths."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(
        self, function: Any, _: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if isinstance(function, torch._ops.HigherOrderOperator):
            with self:
                return higher_order.record(self._recorder, function, args, kwargs)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            return function(*subscripts.resolved(*args[:2]), *args[2:])
        if function in _COMPARISONS:
            return _COMPARISONS[function](*args, **kwargs)
        if function in _READS_ELEMENTS:
            try:
                elements = self._recorder.elements_of(args[0])
            except DataDependenceError:
                if function is not torch.Tensor.tolist:
                    raise
                return _symbolic_list(args[0])
            with torch._C._DisableTorchDispatch():
                return function(elements.detach().clone(), *args[1:], **kwargs)
        if function in (torch.tensor, torch.as_tensor) and args:
            flat = list(leaves(args[0]))
            if any(isinstance(leaf, SYMBOLIC) for leaf in flat):
                is_float = any(isinstance(leaf, (float, torch.SymFloat)) for leaf in flat)
                is_bool = all(isinstance(leaf, (bool, torch.SymBool)) for leaf in flat)
                natural = torch.float32 if is_float else torch.bool if is_bool else torch.int64
                dtype = args[1] if len(args) > 1 else kwargs.get("dtype")
                return _tensor_of_sizes(args[0], dtype or natural)
        if function == torch.Tensor.data.__set__:  # type: ignore[attr-defined]
            target, source = args
            if target.dtype != source.dtype or target.shape != source.shape:
                raise UncapturableError("it assigns `.data` of another shape or type")
            target.copy_(source)
            return None
        return function(*args, **kwargs)
