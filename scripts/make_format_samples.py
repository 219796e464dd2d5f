"""Adds the missing files to tests/data/format-1, each with PyTorch's results for some calls.

A file of a lower precision has the results of the release that wrote it instead.
A file that is there is never written again: its worth is that an earlier release wrote it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

import fusee

FOLDER = Path(__file__).parent.parent / "tests/data/format-1"


@dataclass
class Sample:
    module: Callable[..., Any]
    calls: list[tuple[Any, ...]]  # The first is the example.
    options: dict[str, Any] = field(default_factory=dict)  # For a lower precision.


def convolutions() -> Sample:
    module = nn.Sequential(
        nn.Conv2d(3, 4, 3, padding=1),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(4, 4, 3, groups=4),
        nn.Hardswish(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(4, 5),
    )
    module(torch.randn(4, 3, 8, 8))  # Gives the batch norm statistics.
    return Sample(module.eval(), [(torch.randn(2, 3, 8, 8),), (torch.randn(1, 3, 10, 13),)])


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table, self.norm, self.heads = nn.Embedding(11, 8), nn.LayerNorm(8), nn.Linear(8, 24)

    def forward(self, tokens: Tensor, *, normalise: bool = True) -> dict[str, Any]:
        x = self.norm(self.table(tokens))
        q, k, v = self.heads(x).unflatten(2, (6, 4)).transpose(1, 2).chunk(3, 1)
        x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        scores = F.gelu(x) @ self.table.weight.T
        return {"scores": scores.softmax(-1) if normalise else scores, "cache": (k, v)}


def attention() -> Sample:
    calls = [(torch.randint(0, 11, shape),) for shape in [(2, 5), (1, 1), (3, 7)]]
    return Sample(Decoder().eval(), list(calls))


class Total(nn.Module):
    total: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("total", torch.arange(3.0))

    def forward(self, x: Tensor) -> Tensor:
        return self.total.add_(x.sum(0) if x.shape[0] > 2 else x[0]) * 2


def state_and_variants() -> Sample:
    return Sample(Total().eval(), [(torch.randn(rows, 3),) for rows in (4, 2, 5)])


def dtypes() -> Sample:
    kinds = [torch.bool, torch.uint8, torch.int16, torch.int64, torch.float16, torch.bfloat16]
    weights = [(torch.rand(20) * 99).to(kind) for kind in kinds]
    weights += [torch.randn(20, dtype=kind) for kind in (torch.complex64, torch.complex128)]
    return Sample(lambda at: [weight[at] for weight in weights], [(torch.tensor([19, 0, 7]),)])


def branches_and_loops() -> Sample:
    def halved(x: Tensor) -> Any:
        (x,) = torch.while_loop(lambda x: x.abs().max() > 1, lambda x: (x / 2,), (x,))
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    return Sample(halved, [(torch.rand(3) * 9,), (torch.rand(5) * -99,)])


def numbers() -> Sample:
    def head(x: Tensor, count: int, scale: float) -> tuple[Tensor, int]:
        return x[:count] * scale, count + x.shape[0]

    return Sample(head, [(torch.randn(6), 3, 0.5), (torch.randn(9), 5, -2.25)])


def torchscript() -> Sample:
    def settle(x: Tensor, limit: float, rounds: int) -> Tensor:
        while bool(x.abs().max() > limit):
            x = x / 2
        for _ in range(rounds):
            x = x + 1 if bool(x.sum() < 0) else x * -0.5
        return x

    return Sample(torch.jit.script(settle), [(torch.randn(3), 0.25, 2), (torch.randn(5), 9.0, 5)])


def sizes_from_data() -> Sample:
    def positives(x: Tensor) -> tuple[Tensor, Tensor]:
        return x[x > 0] * 2, x.relu().nonzero()

    return Sample(positives, [(torch.randn(2, 4),), (-torch.ones(3, 2),)])


def random_numbers() -> Sample:
    def properties(x: Tensor) -> tuple[Tensor, Tensor]:
        a, b = torch.rand_like(x), torch.rand_like(x)
        return ((a >= 0) & (a < 1)).all(), (a == b).all()

    return Sample(properties, [(torch.ones(64),)])


class Signs(nn.Module):
    """The second layer reads only signs, so its rounding is the same on every processor."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(96, 88), nn.Linear(88, 94)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        y = self.first(x)
        return y, self.last(y.sign())


def int8() -> Sample:
    module = nn.Sequential(nn.Conv1d(32, 86, 3, padding=1), nn.BatchNorm1d(86), nn.ReLU())
    module(torch.randn(4, 32, 8))
    return Sample(module.eval(), [(torch.randn(2, 32, 3),)], {"precision": "int8"})


def int8_calibrated() -> Sample:
    sample = int8()
    sample.options["calibration"] = [torch.randn(2, 32, 50) for _ in range(4)]
    return sample


def int4() -> Sample:
    return Sample(Signs().eval(), [(torch.randn(3, 96),)], {"precision": "int4"})


def bfloat16() -> Sample:
    return Sample(nn.Linear(96, 88).eval(), [(torch.randn(3, 96),)], {"precision": "bfloat16"})


def as_array(value: Any) -> Any:
    tensor = torch.as_tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy().copy()


def write(name: str, sample: Sample) -> None:
    model = fusee.compile(sample.module, sample.calls[0], dynamic=True, **sample.options)
    oracle = model if sample.options else sample.module
    arrays: dict[str, Any] = {}
    for call, arguments in enumerate(sample.calls):
        for kind, values in [("in", arguments), ("out", tree_leaves(oracle(*arguments)))]:
            arrays |= {f"{call}.{kind}.{at}": as_array(value) for at, value in enumerate(values)}
    np.savez_compressed(FOLDER / f"{name}.npz", **arrays)
    model.save(FOLDER / f"{name}.fusee")


SAMPLES = [
    convolutions,
    attention,
    state_and_variants,
    dtypes,
    branches_and_loops,
    numbers,
    sizes_from_data,
    random_numbers,
    torchscript,
    int8,
    int8_calibrated,
    int4,
    bfloat16,
]

if __name__ == "__main__":
    for make in SAMPLES:
        if not (FOLDER / f"{make.__name__}.fusee").exists():
            torch.manual_seed(0)
            with torch.no_grad():
                write(make.__name__, make())
