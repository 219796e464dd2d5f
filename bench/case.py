"""One workload at one batch size and thread count, and what eager PyTorch gives for it."""

from __future__ import annotations

import importlib
import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from bench import catalogue

if TYPE_CHECKING:
    from bench.workloads import Workload

Array = NDArray[Any]

TOLERANCE = 1e-4
FLOAT64_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Case:
    workload: str
    batch: int
    threads: int

    def build(self) -> Workload:
        # Imported late, so that a runtime that can serve without PyTorch is measured without it.
        import torch

        torch.set_num_threads(self.threads)
        group = importlib.import_module(f"bench.{catalogue.group_of(self.workload)}")
        workload: Workload = group.build(self.workload, self.batch)
        return workload


@dataclass(frozen=True)
class Reference:
    """A case's inputs, and eager's output for them."""

    inputs: list[Array]
    output: Array

    def save(self, folder: Path) -> None:
        np.savez(folder / "reference.npz", self.output, *self.inputs)

    @classmethod
    def load(cls, folder: Path) -> Reference:
        with np.load(folder / "reference.npz") as arrays:
            output, *inputs = arrays.values()
        return cls(inputs, output)

    def check(self, output: object, tolerance: float = TOLERANCE) -> float:
        """Returns the largest difference as a share of the largest output, if that is tolerable."""
        actual = np.asarray(output)
        if (actual.shape, actual.dtype) != (self.output.shape, self.output.dtype):
            raise ValueError(
                f"the output is {actual.dtype}{list(actual.shape)}, "
                f"but eager gives {self.output.dtype}{list(self.output.shape)}"
            )
        if actual.dtype == np.float64:
            tolerance = min(tolerance, FLOAT64_TOLERANCE)
        error = float(np.abs(actual - self.output).max() / np.abs(self.output).max())
        if math.isnan(error) or error > tolerance:
            raise ValueError(f"the output differs from eager's by {error:.1e} of its largest value")
        return error


def count_flops(workload: Workload) -> int:
    """Two for each multiply-add in matrix products, convolutions and attention."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    module, inputs = workload
    # The counter has no formula for the CPU's fused attention or LSTM, and would count nothing.
    with (
        torch.no_grad(),
        sdpa_kernel(SDPBackend.MATH),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        FlopCounterMode(display=False) as counter,
    ):
        module(*inputs)
    return int(counter.get_total_flops())
