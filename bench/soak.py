"""Calls a small model a million times, on ten thousand shapes. Exits with 1 if memory grows."""

import argparse
import ctypes
import gc
import itertools
import math
import random
import resource
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

import fusee

WIDTH = 4
# By then the cache of plans is full.
WARM_UP_CALLS = 2000
# Plans differ in size with their shapes, so the heap's use moves a little as they are replaced.
HEAP_ALLOWANCE = 128 * 1024
PAGES_ALLOWANCE = 2 * 1024 * 1024


class Tiny(nn.Module):
    """Has weights, state, random numbers, and an index that can be out of range."""

    calls: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Embedding(8, WIDTH)
        self.mix = nn.Linear(WIDTH, WIDTH)
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, ids: torch.Tensor) -> dict[str, torch.Tensor]:
        self.calls += 1
        mixed = self.mix(self.table(ids).mean(1)).tanh()
        return {"mixed": mixed, "noise": torch.rand(WIDTH), "calls": self.calls.clone()}


@dataclass(frozen=True)
class Reading:
    calls: int
    resident: int
    # The address space for data, which bounds what can become resident.
    mapped: int
    # What `malloc` has handed out, which shows a leak long before it has filled the free space.
    heap: int
    python_blocks: int


def compiled() -> fusee.Model:
    model = fusee.compile(Tiny().eval(), (torch.zeros(2, 3, dtype=torch.int64),), dynamic=True)
    model.seed(0)
    return model


class _HeapFigures(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = (
        ("before", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("between", ctypes.c_size_t * 2),
        ("in_use", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 2),
    )


def _heap_in_use() -> int:
    """Zero if the C library does not tell."""
    tell = getattr(ctypes.CDLL(None), "mallinfo2", None)
    if tell is None:
        return 0
    tell.restype = _HeapFigures
    figures = tell()
    return int(figures.in_use + figures.mapped)


def _read(calls: int) -> Reading:
    gc.collect()
    pages = Path("/proc/self/statm").read_text().split()
    resident, mapped = (int(pages[field]) * resource.getpagesize() for field in (1, 5))
    return Reading(calls, resident, mapped, _heap_in_use(), sys.getallocatedblocks())


def readings(model: Callable[..., Any], shapes: int, calls: int) -> Iterator[Reading]:
    """Goes round the shapes in one shuffled order. Every hundredth call fails."""
    side = math.isqrt(shapes - 1) + 1
    order = random.Random(0).sample(list(itertools.product(range(1, side + 1), repeat=2)), shapes)
    ids = np.random.default_rng(0).integers(0, 8, side * side)
    marks = {WARM_UP_CALLS, shapes, 10 * shapes, calls}
    done = 0
    for call, (rows, length) in enumerate(itertools.islice(itertools.cycle(order), calls), 1):
        given = ids[: rows * length].reshape(rows, length)
        if call % 100 == 0:
            with suppress(fusee.InputError):
                model(given + 8)
        else:
            results, done = model(torch.from_numpy(given) if call % 4 == 0 else given), done + 1
            if int(results["calls"]) != done or results["mixed"].shape != (rows, WIDTH):
                raise ValueError(f"Call {call} gave {results}.")
        if call in marks:
            yield _read(call)


def is_flat(series: Sequence[Reading]) -> bool:
    """Leaves out the resident size, which jumps when Linux merges small pages into huge ones."""
    first = series[0]
    return all(
        later.heap - first.heap <= HEAP_ALLOWANCE
        and later.mapped - first.mapped <= PAGES_ALLOWANCE
        and later.python_blocks - first.python_blocks <= 1000
        for later in series
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.soak", description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000, metavar="N")
    parser.add_argument("--shapes", type=int, default=10_000, metavar="N")
    options = parser.parse_args()
    if options.calls <= WARM_UP_CALLS or options.shapes < WARM_UP_CALLS:
        parser.error(f"it takes {WARM_UP_CALLS} calls and shapes to fill the cache of plans")
    print("| calls | resident, MB | mapped, MB | heap in use, MB | Python's blocks |")
    print("| ---: | ---: | ---: | ---: | ---: |")
    series = []
    for each in readings(compiled(), options.shapes, options.calls):
        series.append(each)
        megabytes = " | ".join(f"{n / 1e6:.2f}" for n in (each.resident, each.mapped, each.heap))
        print(f"| {each.calls:,} | {megabytes} | {each.python_blocks:,} |", flush=True)
    return int(not is_flat(series))


if __name__ == "__main__":
    sys.exit(main())
