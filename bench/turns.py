"""Times calls in one process, in interleaved rounds."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

_ROUND_SECONDS = 0.01


def _turn(call: Callable[[], Any], cpu_time: bool) -> float:
    """The median time of a call, once the other runtime's spinning threads have gone to sleep."""
    clock = time.thread_time if cpu_time else time.perf_counter
    time.sleep(0 if cpu_time else _ROUND_SECONDS)
    times: list[float] = []
    spent = 0.0
    while spent < _ROUND_SECONDS:
        start = clock()
        call()
        times.append(clock() - start)
        spent += times[-1]
    return statistics.median(times)


def take_turns(
    calls: Sequence[Callable[[], Any]], rounds: int, cpu_time: bool = False
) -> list[float]:
    """The median seconds of each call. `cpu_time` counts the calling thread alone."""
    medians: list[list[float]] = [[] for _ in calls]
    for round_number in range(rounds):
        for turn in range(len(calls)):
            at = (round_number + turn) % len(calls)
            medians[at].append(_turn(calls[at], cpu_time))
    return list(map(statistics.median, medians))
