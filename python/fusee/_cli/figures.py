"""Timings and results in the forms that the commands print."""

import math
import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any

_FEWEST_CALLS = 3


def time_calls(call: Callable[[], object], seconds: float) -> dict[str, Any]:
    def times(duration: float, fewest: int) -> list[float]:
        taken: list[float] = []
        deadline = time.perf_counter() + duration
        while (start := time.perf_counter()) < deadline or len(taken) < fewest:
            call()
            taken.append(time.perf_counter() - start)
        return taken

    first = times(seconds / 10, 1)[0]
    taken = times(seconds, _FEWEST_CALLS)
    return {
        "first_call_s": first,
        "calls": len(taken),
        "min_s": min(taken),
        "median_s": statistics.median(taken),
        "p90_s": statistics.quantiles(taken, n=10, method="inclusive")[-1],
    }


def duration(seconds: float) -> str:
    scale, unit = (1e6, "us") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.2f} {unit}"


def trace(steps: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """The steps end to end, in the Trace Event format that Perfetto opens."""
    events = []
    now = 0  # In whole nanoseconds, or rounding would make neighbours overlap.
    for step in steps:
        length = round(step["seconds"] * 1e9)
        place = {"ph": "X", "pid": 1, "tid": 1, "ts": now / 1e3, "dur": length / 1e3}
        events.append({"name": step["operators"], "cat": step["kernel"], "args": step} | place)
        now += length
    return {"traceEvents": events, "displayTimeUnit": "ns"}


def for_json(value: Any) -> Any:
    """Nested lists of numbers, with those that JSON lacks spelled out."""
    if isinstance(value, list):
        return [for_json(item) for item in value]
    if isinstance(value, complex):
        return for_json([value.real, value.imag])
    return value if math.isfinite(value) else str(value)
