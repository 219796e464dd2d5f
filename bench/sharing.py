"""Times Fusee on cores that others use too. Exits with 1 if a figure is past its limit.

Each situation is timed on all threads, and in the same situation on one, in interleaved rounds.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

import torch

import fusee
from bench import machine
from bench.case import Case, Reference

# The most that a call may take, over its time on one thread.
LIMIT = 1.2
IDLE_SECONDS = 0.5
# The share of a core that still counts as none.
IDLE_LIMIT = 0.001


@contextmanager
def busy_process(cpus: set[int]) -> Iterator[None]:
    spin = f"import os; os.sched_setaffinity(0, {cpus}); print(flush=True)\nwhile True: pass"
    with subprocess.Popen([sys.executable, "-S", "-c", spin], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout is not None
            process.stdout.readline()
            yield
        finally:
            process.kill()


@dataclass(frozen=True)
class Situation:
    name: str
    surroundings: Callable[[], AbstractContextManager[None]] = nullcontext
    before_each_call: Callable[[], object] = lambda: None


def situations() -> list[Situation]:
    cpus = os.sched_getaffinity(0)
    square = torch.ones(256, 256)
    return [
        Situation("alone"),
        Situation("a busy process, pinned", partial(busy_process, {max(cpus)})),
        Situation("a busy process, free to move", partial(busy_process, cpus)),
        Situation("between PyTorch operators", before_each_call=lambda: square @ square),
    ]


def mean_time(call: Callable[[], object], situation: Situation, seconds: float) -> float:
    """The mean, because a median would hide the calls that wait for the scheduler."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 2 or time.perf_counter() < deadline:
        situation.before_each_call()
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.fmean(times)


def idle_share() -> float:
    """The share of one core that this process uses while it sleeps."""
    start = time.process_time()
    time.sleep(IDLE_SECONDS)
    return (time.process_time() - start) / IDLE_SECONDS


def measure(case: Case, rounds: int, seconds: float) -> bool:
    """Prints a row for each situation, and returns whether all are within their limits."""
    module, tensors = case.build()
    with torch.inference_mode():
        reference = Reference([tensor.numpy() for tensor in tensors], module(*tensors).numpy())
    calls = [
        partial(fusee.compile(module, tensors, threads=threads), *reference.inputs)
        for threads in (case.threads, 1)
    ]
    within = True
    for situation in situations():
        with situation.surroundings():
            for call in calls:
                reference.check(call())
            times = [[mean_time(call, situation, seconds) for call in calls] for _ in range(rounds)]
        many, one = (statistics.median(column) * 1e3 for column in zip(*times, strict=True))
        within &= many / one <= LIMIT
        print(f"| {case.workload} | {situation.name} | {many:.3g} | {one:.3g} | {many / one:.2f} |")
    time.sleep(IDLE_SECONDS)  # For PyTorch's threads.
    calls[0]()
    time.sleep(0.01)
    share = idle_share()
    print(f"| {case.workload} | idle: {share:.2%} of a core | | | |", flush=True)
    return within and share <= IDLE_LIMIT


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.sharing", description=__doc__)
    default = ["policy_mlp", "minilm", "mobilenet_v2", "resnet50"]
    parser.add_argument("-w", "--workloads", nargs="+", default=default, metavar="NAME")
    parser.add_argument("--rounds", type=int, default=5, metavar="N")
    parser.add_argument("--seconds", type=float, default=0.2, help="the length of a round")
    options = parser.parse_args()
    threads = machine.physical_cores()
    print(f"## Sharing the cores of {machine.processor_name()}\n")
    print(f"| workload | situation | {threads} threads, ms | 1 thread, ms | ratio |")
    print("| --- | --- | ---: | ---: | ---: |")
    cases = [Case(workload, 1, threads) for workload in options.workloads]
    within = [measure(case, options.rounds, options.seconds) for case in cases]
    return int(not all(within))


if __name__ == "__main__":
    sys.exit(main())
