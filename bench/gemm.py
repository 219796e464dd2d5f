"""Times large matrix products as a share of the FMA peak, beside eager. Prints Markdown."""

import argparse
import statistics
import time
from collections.abc import Callable

import torch

import fusee
from bench import jobs, machine, report
from bench.case import Reference


def gflops(call: Callable[[], object], size: int, reference: Reference) -> list[float]:
    rates: list[float] = []
    deadline = time.perf_counter() + 0.3
    while len(rates) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        output = call()
        rates.append(2e-9 * size**3 / (time.perf_counter() - start))
    reference.check(output)
    jobs.wait_until_idle()
    return rates


def contenders(size: int, threads: int) -> tuple[dict[str, Callable[[], object]], Reference]:
    a, b = torch.randn(2, size, size)
    packed = fusee.compile(lambda x: x @ b, (a,), threads=threads)
    unpacked = fusee.compile(lambda x, y: x @ y, (a, b), threads=threads)
    calls: dict[str, Callable[[], object]] = {
        "fusee, constant weights": lambda: packed(a),
        "fusee, two inputs": lambda: unpacked(a, b),
        "eager": lambda: a @ b,
    }
    return calls, Reference([], (a @ b).numpy())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gemm", description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[1024, 2048])
    parser.add_argument("-t", "--threads", type=int, default=machine.physical_cores())
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    rows = []
    with machine.peak_meter() as measure:
        for size in options.sizes:
            calls, reference = contenders(size, options.threads)
            rates: dict[str, list[float]] = {name: [] for name in calls}
            peak = 0.0
            # The clock drifts, so the peak takes its turn in each round.
            for _ in range(options.rounds):
                peak = max(peak, measure(options.threads).gflops)
                for name, call in calls.items():
                    rates[name] += gflops(call, size, reference)
            for name, each in rates.items():
                usual = statistics.median(each)
                shares = [f"{rate / peak:.0%}" for rate in (usual, max(each))]
                rows.append([str(size), name, f"{usual:.0f}", f"{peak:.0f}", *shares])
    print(f"### Square products, threads={options.threads}: {machine.processor_name()}\n")
    columns = ["size", "runtime", "GFLOP/s", "FMA peak", "median of peak", "best of peak"]
    print(*report.markdown(columns, rows), sep="\n")


if __name__ == "__main__":
    main()
