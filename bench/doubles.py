"""Models in float64. OpenVINO computes them in float32, so it is no peer for these."""

import itertools

import torch
from torch import nn

from bench.workloads import Workload


def float64_mlp(batch: int) -> Workload:
    """A surrogate for a simulation, evaluated at 256 points."""
    widths = [32, 512, 512, 512]
    layers: list[nn.Module] = []
    for before, after in itertools.pairwise(widths):
        layers += [nn.Linear(before, after), nn.Tanh()]
    model = nn.Sequential(*layers, nn.Linear(widths[-1], 8)).double()
    return model, (torch.randn(256 * batch, widths[0], dtype=torch.float64),)


def build(name: str, batch: int = 1) -> Workload:
    torch.manual_seed(0)
    module, inputs = {"float64_mlp": float64_mlp}[name](batch)
    return module.eval().requires_grad_(False), inputs
