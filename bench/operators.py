"""Times common operators alone, on inputs of a million elements, beside eager PyTorch."""

import argparse
import inspect
import sys
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch.utils import _pytree as pytree

import fusee
from bench import machine
from bench.layer_operators import layer_inputs, layer_operators
from bench.turns import take_turns

MOST_SLOWDOWN = 2.0
_SIDE = 1024
_TOLERANCE = 1e-4

# Each function's parameters name its inputs.
OPERATORS: dict[str, Callable[..., Any]] = {
    "add": lambda x, y: x + y,
    "add, broadcast": lambda x, row: x + row,
    "add, transposed": lambda x, y: x + y.T,
    "add, int64": lambda index: index + index,
    "mul, complex": lambda z: z * z,
    "div": lambda x, y: x / y,
    "floor_divide": lambda x, y: x // y,
    "remainder": lambda x, y: x % y,
    "remainder, int64": lambda index: index % 7,
    "pow": lambda positive, y: positive**y,
    "abs": lambda x: x.abs(),
    "abs, complex": lambda z: z.abs(),
    "sqrt": lambda positive: positive.sqrt(),
    "exp": lambda x: x.exp(),
    "log": lambda positive: positive.log(),
    "sin": lambda x: x.sin(),
    "tanh": lambda x: x.tanh(),
    "atan2": lambda x, y: x.atan2(y),
    "erf": lambda x: x.erf(),
    "sigmoid": lambda x: x.sigmoid(),
    "relu": lambda x: x.relu(),
    "gelu": lambda x: F.gelu(x),
    "softplus": lambda x: F.softplus(x),
    "clamp": lambda x: x.clamp(-1, 1),
    "round": lambda x: x.round(),
    "less": lambda x, y: x < y,
    "where": lambda mask, x, y: torch.where(mask, x, y),
    "masked_fill": lambda x, mask: x.masked_fill(mask, 0),
    "to float16": lambda x: x.half(),
    "to int64": lambda x: x.long(),
    "sum": lambda positive: positive.sum(),
    "sum, rows": lambda x: x.sum(1),
    "sum, columns": lambda x: x.sum(0),
    "mean": lambda x: x.mean(1),
    "var": lambda x: x.var(1),
    "norm": lambda x: torch.linalg.vector_norm(x, dim=1),
    "amax": lambda x: x.amax(1),
    "max with indices": lambda x: x.max(1),
    "argmax": lambda x: x.argmax(1),
    "any": lambda mask: mask.any(1),
    "logsumexp": lambda x: x.logsumexp(1),
    "cumsum": lambda x: x.cumsum(1),
    "cummax": lambda x: x.cummax(1),
    "softmax": lambda x: x.softmax(1),
    "log_softmax": lambda x: x.log_softmax(1),
    "layer_norm": lambda x, row: F.layer_norm(x, [_SIDE], row, row),
    "sort, rows": lambda x: x.sort(dim=1, stable=True),
    "sort, all": lambda x: x.flatten().sort(stable=True),
    "topk": lambda x: x.topk(10).values,
    "median": lambda x: x.median(1).values,
    "searchsorted": lambda x: torch.searchsorted(torch.arange(-128, 128) / 32, x),
    "transpose": lambda x: x.T.contiguous(),
    "cat": lambda x, y: torch.cat([x, y], 1),
    "stack": lambda x, y: torch.stack([x, y], 2),
    "pad": lambda x: F.pad(x, (1, 1, 1, 1)),
    "flip": lambda x: x.flip(1),
    "roll": lambda x: x.roll(3, 1),
    "repeat": lambda row: row.repeat(_SIDE, 1),
    "tril": lambda x: x.tril(),
    "index_select": lambda x, order: x.index_select(0, order),
    "index": lambda x, index: x[index, index.T],
    "gather": lambda x, index: x.gather(1, index),
    "scatter": lambda x, index: x.scatter(1, index, 1.0),
    "scatter_add": lambda x, index, y: x.scatter_add(1, index, y),
    "index_add": lambda x, order, y: x.index_add(0, order, y),
    "index_put": lambda x, order, y: x.index_put((order,), y),
    "index_put, accumulate": lambda x, index, y: x.index_put((index, index.T), y, True),
    **layer_operators(),
}


def _inputs() -> dict[str, torch.Tensor]:
    torch.manual_seed(0)
    shape = (_SIDE, _SIDE)
    return {
        "x": torch.randn(shape),
        "y": torch.randn(shape),
        "z": torch.randn(shape, dtype=torch.complex64),
        "positive": torch.rand(shape) + 0.5,
        "mask": torch.rand(shape) < 0.5,
        "index": torch.randint(_SIDE, shape),
        "row": torch.randn(_SIDE),
        "order": torch.randperm(_SIDE),
        **layer_inputs(),
    }


def _agrees(actual: Any, expected: Any) -> bool:
    def close(ours: torch.Tensor, theirs: torch.Tensor) -> bool:
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return False
        if not (theirs.is_floating_point() or theirs.is_complex()):
            return ours.equal(theirs)
        return ours.allclose(theirs, _TOLERANCE, _TOLERANCE)

    pairs = zip(pytree.tree_leaves(actual), pytree.tree_leaves(expected), strict=True)
    return all(close(*pair) for pair in pairs)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.operators", description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="patterns such as 'sort*'")
    parser.add_argument("-t", "--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    names = [name for name in OPERATORS if any(fnmatchcase(name, it) for it in options.names)]
    if not names or min(options.threads, options.rounds) < 1:
        parser.error("it takes a pattern that matches, and at least one thread and one round")
    torch.set_num_threads(options.threads)
    inputs, faults = _inputs(), []
    print(f"{machine.processor_name()}, threads: {options.threads}\n")
    print("| operator | eager, µs | Fusee, µs | speed vs eager |\n| --- | ---: | ---: | ---: |")
    for name in names:
        eager = OPERATORS[name]
        args = tuple(inputs[each] for each in inspect.signature(eager).parameters)
        model = fusee.compile(eager, args, threads=options.threads)
        with torch.inference_mode():
            theirs, ours = take_turns(
                [partial(eager, *args), partial(model, *args)], options.rounds
            )
            if not _agrees(model(*args), eager(*args)):
                faults.append(f"{name} differs from eager")
        if ours > MOST_SLOWDOWN * theirs:
            faults.append(f"{name} is {ours / theirs:.1f} times slower than eager")
        print(
            f"| {name} | {theirs * 1e6:.0f} | {ours * 1e6:.0f} | {theirs / ours:.2f} |", flush=True
        )
    for fault in faults:
        print(fault, file=sys.stderr)
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
