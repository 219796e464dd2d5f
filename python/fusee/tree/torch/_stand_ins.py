"""Tensors to rehearse a write on, which PyTorch refuses to write to wherever it would a leaf."""

import re
from typing import Any

import torch

from fusee import _torch_private as private
from fusee.tree._rehearsal import call

_TAKES_GENERATOR = re.compile(
    r"(\w+_)?(normal|uniform)_?|rand(int|n|perm|om_)?|multinomial"
    r"|(bernoulli|cauchy|exponential|geometric)_?"
)
_DRAWS_UNASKED = re.compile(r"\w*(dropout|rrelu)\w*")
# These call the user's function, which may not be called twice.
_CALLS_BACK = ("apply_", "map_", "map2_")


def is_recorded() -> bool:
    """Whether operators are being traced or transformed, which a rehearsal must not add to."""
    return bool(
        torch.compiler.is_compiling()
        or private.count_dispatch_modes()
        or private.is_tracing()
        or private.has_transforms()
    )


def only_computes(name: str) -> bool:
    """Whether any tensor of the target's type and shape can stand in for it, with no more care."""
    is_random = _TAKES_GENERATOR.fullmatch(name) or _DRAWS_UNASKED.fullmatch(name)
    return not (is_random or name in _CALLS_BACK or name in ("as_strided_", "detach_", "set_"))


def call_on_stand_ins(
    function: Any, targets: list[torch.Tensor], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    name = function if isinstance(function, str) else getattr(function, "__name__", "")
    if is_recorded():
        return
    # The real write has to draw the numbers that it would have drawn with no rehearsal.
    if _TAKES_GENERATOR.fullmatch(name) and not targets[0].is_meta:
        kwargs = kwargs | {"generator": torch.Generator(targets[0].device)}
    elif _DRAWS_UNASKED.fullmatch(name):
        function, args, kwargs = "mul_", (targets[0], 0.5), {}
    elif name in _CALLS_BACK:
        function, args, kwargs = "detach", (targets[0],), {}
    operands = [each for each in private.pytree.tree_leaves((args, kwargs)) if _is_dense(each)]
    replaced: dict[int, torch.Tensor] = {}
    try:
        for target in targets:
            replaced |= _stand_ins(target, operands)
    except torch.OutOfMemoryError:
        return  # A GPU may have no room for a second tensor, and yet do the write itself.
    args, kwargs = private.pytree.tree_map(lambda x: replaced.get(id(x), x), (args, kwargs))
    call(function, args, kwargs)


def _is_dense(value: Any) -> bool:
    is_plain = type(value) in (torch.Tensor, torch.nn.Parameter)
    return (
        is_plain and value.layout is torch.strided and not (value.is_quantized or value.is_nested)
    )


def _span(tensor: torch.Tensor) -> range:
    """The bytes of its storage from its first element to its last."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    count = 1 + sum((size - 1) * stride for size, stride in steps) if tensor.numel() else 0
    start = int(tensor.storage_offset())
    return range(start * tensor.itemsize, (start + count) * tensor.itemsize)


def _overlap(a: torch.Tensor, b: torch.Tensor) -> bool:
    if not private.share_memory(a, b):
        return False
    first, second = _span(a), _span(b)
    return max(first.start, second.start) < min(first.stop, second.stop)


def _stand_ins(target: torch.Tensor, operands: list[torch.Tensor]) -> dict[int, torch.Tensor]:
    """By `id`: one for the target, and one for each operand that shares memory with it."""
    with torch.inference_mode(target.is_inference()), torch.no_grad():
        if not _is_dense(target):
            copies = [(target, target.detach().clone())]
        else:
            sharing = [each for each in operands if _overlap(target, each)]
            copies = _in_new_storage(target, sharing)
    return {id(tensor): _with_history_of(tensor, copy) for tensor, copy in copies}


def _in_new_storage(
    target: torch.Tensor, sharing: list[torch.Tensor]
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    # Memory that is never touched costs nothing, so one row of a large buffer stays cheap.
    old = target.untyped_storage()
    storage = torch.UntypedStorage(old.nbytes(), device=target.device)
    if len(sharing) > 1:  # The target's elements are an operand too.
        for span in map(_span, sharing):
            storage[span.start : span.stop].copy_(old[span.start : span.stop])

    def moved(x: torch.Tensor) -> torch.Tensor:
        return x.new_empty(0).set_(storage, x.storage_offset(), x.shape, x.stride())

    return [(each, moved(each)) for each in (target, *sharing)]


def _with_history_of(tensor: torch.Tensor, copy: torch.Tensor) -> torch.Tensor:
    """Autograd refuses a write to a leaf that needs a gradient, and to some kinds of view."""
    base = private.base(tensor)
    owner = tensor if base is None else base
    with torch.inference_mode(tensor.is_inference()), torch.enable_grad():
        if owner.requires_grad and (copy.is_floating_point() or copy.is_complex()):
            copy = copy.requires_grad_() if owner.is_leaf else copy.requires_grad_().clone()
        if base is None or not _is_dense(copy) or tensor.is_inference():
            return copy
        view = copy[...]
        private.set_creation_meta(view, private.get_creation_meta(tensor))
        return view.requires_grad_() if tensor.requires_grad and not owner.requires_grad else view
