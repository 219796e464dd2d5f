"""Times minilm, compiled once, on a stream of lengths that it has not seen. Prints Markdown."""

from __future__ import annotations

import argparse
import random
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from bench import cache, jobs, machine, race, report
from bench.case import Case, Reference
from bench.dynamic_runtimes import RUNTIMES, Dynamic
from bench.memory import peak_memory
from bench.worker import Worker, import_pytorch_once

if TYPE_CHECKING:
    import torch

STREAM = [*random.Random(0).sample(range(5, 256), 38), 4, 256]
WARM_UP_LENGTH = 3
STATIC_LENGTHS = [8, 32, 128]


def inputs_of(length: int) -> tuple[torch.Tensor, ...]:
    import torch

    tokens = torch.randint(0, 30000, (1, length), generator=torch.Generator().manual_seed(length))
    return tokens, torch.ones_like(tokens)


def stream_folder(case: Case) -> Path:
    return cache.entry(case, "stream", settings=str([WARM_UP_LENGTH, *STREAM]))


def record_stream(case: Case, folder: Path) -> Iterator[cache.Record]:
    module, _ = case.build()
    for length in [WARM_UP_LENGTH, *STREAM]:
        inputs = inputs_of(length)
        (folder / str(length)).mkdir()
        arrays = [tensor.numpy() for tensor in inputs]
        Reference(arrays, module(*inputs).numpy()).save(folder / str(length))
    yield {}


def serve_stream(runtime: Dynamic, case: Case, folder: Path, *_: object) -> Iterator[cache.Record]:
    """Each step opens the model anew, and gives the mean time of a call over the stream."""
    references = [
        Reference.load(stream_folder(case) / str(length)) for length in [WARM_UP_LENGTH, *STREAM]
    ]
    calls = [(list(map(runtime.argument, each.inputs)), each) for each in references]
    server = runtime.server(case, folder)
    with runtime.mode():
        server(*calls[0][0])
        jobs.wait_until_idle()
        yield {"compile_peak_mb": peak_memory()}
        while True:
            del server
            server = runtime.server(case, folder)
            times, errors = [], []
            for arguments, reference in calls:
                start = time.perf_counter()
                output = server(*arguments)
                times.append(time.perf_counter() - start)
                errors.append(reference.check(output))
            jobs.wait_until_idle()
            mean = statistics.mean(times[1:])
            yield {"median_s": mean, "error": max(errors), "peak_mb": peak_memory()}


def beside_static(case: Case, folder: Path) -> Iterator[list[list[str]]]:
    """Once a length has been seen: Fusee's dynamic model, and one compiled for that length."""
    import fusee

    module, _ = case.build()
    dynamic = fusee.load(folder / "model.fusee", threads=case.threads)
    rows = []
    for length in STATIC_LENGTHS:
        inputs = inputs_of(length)
        reference = Reference([], module(*inputs).numpy())
        models = [fusee.compile(module, inputs, threads=case.threads), dynamic]
        jobs.wait_until_idle()
        times: list[list[float]] = [[], []]
        for _round in range(15):
            for model, own in zip(models, times, strict=True):
                for _call in range(3):
                    start = time.perf_counter()
                    output = model(*inputs)
                    own.append(time.perf_counter() - start)
                reference.check(output)
        static, seen = map(statistics.median, times)
        rows.append([str(length), *map(report.duration, (static, seen)), f"{seen / static:.2f}x"])
    yield rows


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.lengths", description=__doc__)
    add = parser.add_argument
    add("-r", "--runtimes", nargs="+", choices=RUNTIMES, default=list(RUNTIMES), metavar="NAME")
    add("-t", "--threads", type=int, default=machine.physical_cores())
    add("--rounds", type=int, default=5, help="0 only fills the cache")
    options = parser.parse_args()
    import_pytorch_once()
    case = Case("minilm", 1, options.threads)
    runtimes = [RUNTIMES[name] for name in options.runtimes]
    folder = stream_folder(case)

    def record() -> cache.Record:
        with Worker(folder.with_suffix(".log"), record_stream, case, folder, pytorch=True) as job:
            return dict(job.step())

    cache.fill(folder, record)
    if options.rounds > 0:
        done = race.run(case, runtimes, race.Schedule(options.rounds, 0), job=serve_stream)
    else:
        done = race.compile_all(case, runtimes)
    rows = []
    for result in done.results:
        if result.failure:
            rows.append([result.runtime, f"{report.outcome(result)}: {result.failure}"])
        elif result.round_medians_s:
            ratio = report.speed_ratio(done, result)
            cells = [report.duration(result.median_s), f"{result.spread:.1%}"]
            rows.append([result.runtime, *cells, f"{ratio:.2f}x" if ratio else ""])
    print(f"### minilm, {len(STREAM)} new lengths from 4 to 256, threads={case.threads}\n")
    columns = ["runtime", "mean call", "spread", "speed vs fastest peer"]
    print(*report.markdown(columns, rows), sep="\n", flush=True)
    if done.fusee and done.fusee.round_medians_s:
        ours = race.folder_of(case, RUNTIMES[done.fusee.runtime])
        with Worker(ours.with_suffix(".log"), beside_static, case, ours, pytorch=True) as job:
            columns = ["length", "static", "dynamic, once seen", "time vs static"]
            print("", *report.markdown(columns, job.step()), sep="\n")
    return int(any(result.is_fault for result in done.results))


if __name__ == "__main__":
    sys.exit(main())
