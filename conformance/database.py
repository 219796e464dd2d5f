"""PyTorch's OpInfo database: its operators, their samples and their tolerances."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

DTYPES = ("float32", "int64", "bool")
_SEED = 1234
# The tests of PyTorch that compare forward results on the CPU. Its other tests, such as those of
# gradients, have looser tolerances that do not count here.
_FORWARD_TESTS = {
    *(None, "TestCommon", "TestDecomp"),
    *("TestUnaryUfuncs", "TestBinaryUfuncs", "TestReductions"),
}


@cache
def operators() -> dict[str, Any]:
    from torch.testing._internal import common_methods_invocations as database

    # Random operators come wrapped in a function that sets the seed, and is no part of them.
    database.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)  # type: ignore[attr-defined]
    return {info.full_name: info for info in database.op_db}


def takes(name: str, dtype: str) -> bool:
    return getattr(torch, dtype) in operators()[name].supported_dtypes("cpu")


@dataclass
class Sample:
    """One call, as a function of its tensors."""

    info: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def tensors(self) -> list[torch.Tensor]:
        """Copies, since the operator may write to them."""
        flat = pytree.tree_leaves((self.args, self.kwargs))
        return [_copy(leaf) for leaf in flat if isinstance(leaf, torch.Tensor)]

    def __call__(self, *tensors: torch.Tensor) -> Any:
        return self.bound(*tensors)()

    def bound(self, *tensors: torch.Tensor) -> Callable[[], Any]:
        """The call with these tensors in place of its own."""
        rest = iter(tensors)
        args, kwargs = pytree.tree_map_only(
            torch.Tensor,
            lambda _: next(rest),
            (self.args, self.kwargs),
            is_leaf=lambda x: isinstance(x, torch.Size),
        )
        return partial(self.info.op, *args, **kwargs)

    def __str__(self) -> str:
        args, kwargs = pytree.tree_map_only(
            torch.Tensor, lambda x: f"{x.dtype}{list(x.shape)}", (self.args, self.kwargs)
        )
        return f"{args} {kwargs or ''}".replace("torch.", "").replace("'", "")


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    """With the same strides and surrounding memory, which `as_strided` can see."""
    if tensor.layout != torch.strided or tensor.is_conj() or tensor.is_neg():
        return tensor.detach().clone()
    memory = tensor.untyped_storage().clone()
    where = (tensor.storage_offset(), tensor.shape, tensor.stride())
    return torch.empty(0, dtype=tensor.dtype).set_(memory, *where)


def _seed(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def samples(name: str, dtype: str) -> Iterator[Sample]:
    info = operators()[name]
    _seed(0)
    # The database would seed each sample too, but by a way that costs more than judging it.
    remaining = info.sample_inputs("cpu", getattr(torch, dtype), set_seed=False)
    _seed(_SEED)
    for each in remaining:
        yield Sample(info, (each.input, *each.args), each.kwargs)
        _seed(_SEED)


def tolerance(info: Any, dtype: torch.dtype) -> tuple[float, float]:
    """The relative and absolute tolerance that PyTorch allows itself for an operator's result."""
    from torch.testing._comparison import default_tolerances

    rtol, atol = default_tolerances(dtype)
    for entry in info.decorators:
        decorators = getattr(entry, "decorators", [entry])
        if decorators != [entry] and not (
            entry.cls_name in _FORWARD_TESTS
            and entry.device_type in (None, "cpu")
            and entry.active_if is True
        ):
            continue
        for decorator in decorators:
            override = getattr(decorator, "d", {}).get(dtype)
            if isinstance(override, tuple):
                atol, rtol = max(atol, override[0]), max(rtol, override[1])
            elif override is not None:
                atol = max(atol, override)
    return rtol, atol
