"""Fusee in the race."""

import time
from typing import Any

import fusee
from bench.generation.trial import Runner, Trial

_PRECISIONS = {32: "exact", 16: "bfloat16", 8: "int8", 4: "int4"}


class _Clock:
    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _: Any) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def runners(model: Any, bits: int, threads: int) -> dict[str, Runner]:
    precision = _PRECISIONS[bits]
    generator = fusee.generation.compile(model, 8192, precision=precision, threads=threads)

    def run(prompt: list[int], count: int) -> Trial:
        clock, start = _Clock(), time.perf_counter()
        ids = generator.generate([prompt], max_new_tokens=count, eos_token_id=None, streamer=clock)
        first, last = clock.times[1], clock.times[-1]
        return Trial(first - start, last - first, ids[0, len(prompt) :].tolist())

    return {precision: run}
