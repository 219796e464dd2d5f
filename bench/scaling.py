"""Times compilation for each node of ever larger graphs. Exits with 1 if that grows with the graph.

Each graph is compiled in a forked process on one thread, and timed by the CPU time that it takes.
A node is a line of the saved program. The peak is that of all the stages, above the built module.
"""

import argparse
import multiprocessing
import re
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

import fusee
from bench import machine

# The most that a node of the largest graph may cost, over one of the graph before it.
LIMIT = 2.0
WIDTH = 8

Model = tuple[Callable[..., Any], tuple[Any, ...]]


def rows() -> Tensor:
    return torch.randn(2, WIDTH)


def chain(count: int) -> Model:
    def model(x: Tensor) -> Tensor:
        for _ in range(count):
            x = x.sin()
        return x

    return model, (rows(),)


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.linear = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Any:
        return x + self.linear(self.norm(x)).tanh()


def mlp(count: int) -> Model:
    return nn.Sequential(*(Residual() for _ in range(count))).eval(), (rows(),)


def convolutions(count: int) -> Model:
    layers = (nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.Tanh()) for _ in range(count))
    return nn.Sequential(*layers).eval(), (torch.randn(2, 4, 5, 5),)


def written_views(count: int) -> Model:
    def model(x: Tensor) -> Tensor:
        view = whole = x.clone()
        for _ in range(count):
            view = view.t().unsqueeze(0)[0].neg_()
        return whole

    return model, (rows(),)


def fan_out(count: int) -> Model:
    return lambda x: torch.cat([x + i for i in range(count)], 1), (rows(),)


def pieces(count: int) -> Model:
    def model(x: Tensor) -> Tensor:
        return torch.stack([row.sin() for row in x.repeat(count, 1).view(count, -1).unbind()])

    return model, (rows(),)


def many_ports(count: int) -> Model:
    return lambda xs: [x.sin() for x in xs], ([rows() for _ in range(count)],)


class Totals(nn.Module):
    def __init__(self, count: int) -> None:
        super().__init__()
        for i in range(count):
            self.register_buffer(f"total{i}", torch.zeros(WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        row = x[0]
        for total in self.buffers():
            total.add_(row)
        return x + 1


def states(count: int) -> Model:
    return Totals(count).eval(), (rows(),)


def weight_chain(count: int) -> Model:
    first = torch.randn(WIDTH, 1100)

    def model(x: Tensor) -> Tensor:
        weight, total = first, x @ first
        for _ in range(count):
            weight = -weight
            total = total + x @ weight
        return total

    return model, (rows(),)


def recurrence(count: int) -> Model:
    weight, table = torch.randn(WIDTH, WIDTH) / WIDTH, torch.randn(count, WIDTH)

    def model(x: Tensor) -> Tensor:
        inputs, results = table.cos(), x.new_zeros(count, *x.shape)
        for step in range(count):
            results[step] = x = (x @ weight + inputs[step]).tanh()
        return results

    return model, (rows(),)


def branches(count: int) -> Model:
    def model(x: Tensor) -> Tensor:
        for _ in range(count):
            x = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        return x

    return model, (rows(),)


def loops(count: int) -> Model:
    def model(x: Tensor) -> Tensor:
        for _ in range(count):
            (x,) = torch.while_loop(lambda y: y.max() < 2, lambda y: (y + 1,), (x.sin(),))
        return x

    return model, (rows(),)


def data_sizes(count: int) -> Model:
    def model(x: Tensor) -> Tensor:
        for _ in range(count):
            x = x + x[x > 0].sum() * -1e-3
        return x

    return model, (rows(),)


# Each with the nodes that one repeat adds, roughly.
SHAPES: dict[str, tuple[Callable[[int], Model], int]] = {
    "chain": (chain, 1),
    "mlp": (mlp, 10),
    "convolutions": (convolutions, 7),
    "written_views": (written_views, 9),
    "fan_out": (fan_out, 2),
    "pieces": (pieces, 4),
    "many_ports": (many_ports, 2),
    "states": (states, 2),
    "weight_chain": (weight_chain, 3),
    "recurrence": (recurrence, 8),
    "branches": (branches, 10),
    "loops": (loops, 13),
    "data_sizes": (data_sizes, 14),
}


@dataclass(frozen=True)
class Cost:
    nodes: int
    seconds: dict[str, float]
    peak_bytes: int

    def per_node(self) -> tuple[float, float]:
        return sum(self.seconds.values()) / self.nodes, self.peak_bytes / self.nodes


def resident_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * 1024


def plain_control() -> Any:
    """Eager would hand each branch and loop to Dynamo, which takes far too long."""

    def cond(holds: Tensor, then: Any, otherwise: Any, operands: Any) -> Any:
        return (then if holds else otherwise)(*operands)

    def while_loop(holds: Any, body: Any, values: Any) -> Any:
        while holds(*values):
            values = body(*values)
        return values

    return mock.patch.multiple(torch, cond=cond, while_loop=while_loop)


def measure(shape: str, nodes: int, dynamic: bool) -> Cost:
    build, nodes_of_repeat = SHAPES[shape]
    model, args = build(max(nodes // nodes_of_repeat, 1))
    seconds: dict[str, float] = {}

    def timed(stage: str, work: Callable[[], Any]) -> Any:
        start = time.process_time()
        result = work()
        seconds[stage] = time.process_time() - start
        return result

    before = resident_bytes("VmRSS")
    held = [timed("compile", lambda: fusee.compile(model, args, dynamic=dynamic, threads=1))]
    result = timed("first call", lambda: held[0](*args))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.fusee")
        timed("save", lambda: held[0].save(path))
        timed("explain", lambda: held[0].explain())
        timed("destroy", held.clear)
        held.append(timed("load", lambda: fusee.load(path, threads=1)))
        peak = resident_bytes("VmHWM") - before
        lines = len(re.findall(rb"%\d+ = ", path.read_bytes()))
    with torch.no_grad(), plain_control():
        torch.testing.assert_close(result, model(*args), rtol=1e-3, atol=1e-3)
    return Cost(lines, seconds, peak)


def measure_apart(shape: str, nodes: int, dynamic: bool) -> Cost:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(measure, shape, nodes, dynamic).result()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.scaling", description=__doc__)
    parser.add_argument("--shapes", nargs="+", default=list(SHAPES), choices=SHAPES, metavar="NAME")
    parser.add_argument("--nodes", nargs="+", type=int, default=[1000, 10_000, 100_000])
    parser.add_argument("--dynamic", action="store_true", help="compile for any sizes")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    # What a first compilation imports is not to be counted.
    for shape in options.shapes:
        stages = measure(shape, 1, options.dynamic).seconds
    print(f"## Large graphs on {machine.processor_name()}: microseconds and KiB for each node\n")
    print(f"| graph | nodes | {' | '.join(stages)} | peak memory |")
    print(f"| --- |{' ---: |' * (len(stages) + 2)}")
    linear = True
    for shape in options.shapes:
        costs: list[Cost] = []
        for nodes in sorted(options.nodes):
            costs.append(cost := measure_apart(shape, nodes, options.dynamic))
            times = " | ".join(f"{1e6 * each / cost.nodes:.1f}" for each in cost.seconds.values())
            memory = cost.peak_bytes / 1024 / cost.nodes
            print(f"| {shape} | {cost.nodes:,} | {times} | {memory:.1f} |", flush=True)
        pairs = zip(costs[-1].per_node(), costs[-2:][0].per_node(), strict=True)
        linear &= all(last <= LIMIT * earlier for last, earlier in pairs)
    return int(not linear)


if __name__ == "__main__":
    sys.exit(main())
