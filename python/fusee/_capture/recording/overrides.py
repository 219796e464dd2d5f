"""Python-level tensor functions that would bypass the recorder, or fix a size for no reason."""

from functools import reduce
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from fusee import _torch_private as private
from fusee._capture import origin
from fusee._capture.nested import leaves
from fusee._capture.recording import higher_order, subscripts
from fusee._capture.recording.recorder import Recorder
from fusee._capture.recording.stand_ins import Traced, repointed
from fusee._capture.refusals import DataDependenceError, UncapturableError
from fusee._capture.shapes.numbers import SYMBOLIC

_Tensor: Any = torch.Tensor
_READS_DTYPE = {
    *(_Tensor.dtype.__get__, _Tensor.itemsize.__get__, _Tensor.nbytes.__get__),
    *(_Tensor.element_size, _Tensor.type, torch.result_type),
}
# `view` does by failing.
_READS_STRIDES = {
    _Tensor.view,
    _Tensor.stride,
    _Tensor.is_contiguous,
    _Tensor.storage_offset,
    _Tensor.dim_order,
}
_DIFFERENTIATES = {torch.autograd.grad, torch.autograd.backward, _Tensor.backward}
_ASKS_FOR_GRADIENTS = {_Tensor.requires_grad_, _Tensor.requires_grad.__set__}
_READS_ELEMENTS = (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__)
# These go straight to a tensor's memory, past the dispatcher.
_WRITES_ELEMENTS = (torch.Tensor.apply_, torch.Tensor.map_, torch.Tensor.map2_)


def _natural_dtype(leaf: Any) -> torch.dtype:
    if isinstance(leaf, torch.Tensor):
        return leaf.dtype
    if isinstance(leaf, SYMBOLIC):
        leaf = {torch.SymFloat: 0.0, torch.SymBool: False}.get(type(leaf), 0)
    return torch.tensor(leaf).dtype


def _stacked(data: Any, dtype: torch.dtype) -> torch.Tensor:
    """`torch.tensor` of numbers that only a call knows: sizes, or tensors of one element."""
    if isinstance(data, (list, tuple)):
        return torch.stack([_stacked(item, dtype) for item in data])
    if isinstance(data, torch.Tensor):
        return data.reshape(()).to(dtype)
    return torch.scalar_tensor(data, dtype=dtype)


def _placed(tensor: torch.Tensor, device: Any) -> torch.Tensor:
    return tensor if device is None or torch.device(device) == tensor.device else tensor.to(device)


def _varies(data: Any) -> bool:
    kinds = (*SYMBOLIC, Traced)
    return not isinstance(data, Traced) and any(isinstance(x, kinds) for x in leaves(data))


def _linspace(start: Any, end: Any, steps: Any, dtype: Any = None, **_: Any) -> Any:
    """PyTorch's own takes a plain integer for `steps`, which would fix a size."""
    dtype = dtype or torch.get_default_dtype()
    bounds = isinstance(start, (int, float, *SYMBOLIC)) and isinstance(end, (int, float, *SYMBOLIC))
    if not (isinstance(steps, torch.SymInt) and bounds and dtype.is_floating_point):
        return NotImplemented
    share = torch.ops.aten.arange(steps, dtype=torch.float64) / torch.sym_max(steps - 1, 1)
    return (start * (1 - share) + end * share).to(dtype)


def _symbolic_list(x: torch.Tensor) -> Any:
    return [_symbolic_list(x[at]) for at in range(x.shape[0])] if x.ndim else x.item()


def _equal(x: torch.Tensor, other: torch.Tensor) -> Any:
    return x.shape == other.shape and x.eq(other).all().item()


def _allclose(*args: Any, **kwargs: Any) -> Any:
    return torch.isclose(*args, **kwargs).all().item()


def _is_valid(x: torch.Tensor) -> bool:
    """`torch.distributions` asks this only to raise an error, which is left to each call."""
    private.assert_async(x.all(), "A distribution's parameter or sample is outside its range")
    return True


# PyTorch's own can return only a plain bool.
_COMPARISONS: dict[Any, Any] = {
    **dict.fromkeys((torch.equal, torch.Tensor.equal), _equal),
    **dict.fromkeys((torch.allclose, torch.Tensor.allclose), _allclose),
    private.is_all_true: _is_valid,
}


def _asks_for_gradients(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Below autograd no result would need any, which `jacobian` and its kin take for zeros."""
    if function in _DIFFERENTIATES or private.dual_level(torch.autograd.forward_ad) >= 0:
        return True
    if function not in _ASKS_FOR_GRADIENTS or not torch.is_grad_enabled():
        return False
    return bool(next(iter((*args[1:], *kwargs.values())), True))


class Overrides(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(
        self, function: Any, _: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if isinstance(function, private.HigherOrderOperator):
            with self:
                return higher_order.record(self._recorder, function, args, kwargs)
        self._note_questions(function, args)
        if _asks_for_gradients(function, args, kwargs):
            raise UncapturableError("it computes gradients, and Fusee computes none")
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            return function(*subscripts.resolved(*args[:2]), *args[2:])
        if function in _COMPARISONS:
            return _COMPARISONS[function](*args, **kwargs)
        if function in _READS_ELEMENTS:
            return self._elements(function, args, kwargs)
        if function in _WRITES_ELEMENTS:
            raise UncapturableError(f"it calls {function.__name__}, which runs Python on elements")
        if function in (torch.tensor, torch.as_tensor) and args and _varies(args[0]):
            dtype = args[1] if len(args) > 1 else kwargs.get("dtype")
            natural = map(_natural_dtype, leaves(args[0]))
            made = _stacked(args[0], dtype or reduce(torch.promote_types, natural))
            return _placed(made, kwargs.get("device"))
        if function is torch.Tensor.new_tensor and len(args) > 1 and _varies(args[1]):
            made = _stacked(args[1], kwargs.get("dtype") or args[0].dtype)
            return _placed(made, kwargs.get("device", args[0].device))
        if function is torch.linspace and kwargs.get("out") is None:
            spaced = _linspace(*args, **kwargs)
            if spaced is not NotImplemented:
                return _placed(spaced, kwargs.get("device"))
        if function == torch.Tensor.data.__set__:  # type: ignore[attr-defined]
            target, source = args
            if self._recorder.is_intermediate(target):
                repointed(target, source.detach())
                return None
            if target.dtype != source.dtype or target.shape != source.shape:
                raise UncapturableError("it assigns `.data` of another shape or type")
            target.copy_(source)
            return None
        return function(*args, **kwargs)

    def _note_questions(self, function: Any, args: tuple[Any, ...]) -> None:
        recording = self._recorder.recording
        if function in _READS_DTYPE or function is _Tensor.to:
            asked = args[function is _Tensor.to :]
            recording.dtype_reads.update(x._fusee_value for x in asked if isinstance(x, Traced))
        elif function in _READS_STRIDES and isinstance(args[0], Traced):
            is_models = recording.sizes.line is not None or not origin.is_inside_pytorch()
            if is_models and (function is not _Tensor.view or origin.may_be_caught()):
                recording.stride_reads[args[0]._fusee_value] = recording.sizes.current_line()

    def _elements(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        recorder, tensor = self._recorder, args[0]
        try:
            elements = recorder.elements_of(tensor)
        except DataDependenceError:
            if function is not torch.Tensor.tolist:
                raise
            return _symbolic_list(tensor)
        with private.without_dispatch_modes():
            elements = elements.detach().clone()
            if function is not torch.Tensor.tolist:
                recorder.numpy_memory.share(recorder.value_of(tensor).root, tensor, elements)
            return function(elements, *args[1:], **kwargs)
