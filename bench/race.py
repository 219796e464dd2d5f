"""Times several runtimes on one case, in interleaved rounds."""

import statistics
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from bench import cache, jobs
from bench.case import Case
from bench.runtimes import Fusee, Runtime
from bench.worker import Worker, WorkerError


@dataclass(frozen=True)
class Schedule:
    rounds: int
    seconds: float


@dataclass
class Result:
    runtime: str
    failure: str | None = None
    round_medians_s: list[float] = field(default_factory=list)
    error: float = 0.0
    first_result_s: float = 0.0
    compile_peak_mb: float = 0.0
    # Whether the two figures above were recorded by the earlier run that filled the cache.
    recorded_earlier: bool = False
    serving_peak_mb: float = 0.0

    @property
    def median_s(self) -> float:
        return statistics.median(self.round_medians_s)

    @property
    def spread(self) -> float:
        """The interquartile range of the rounds' medians, as a share of their median."""
        if len(self.round_medians_s) < 2:
            return 0.0
        low, _, high = statistics.quantiles(self.round_medians_s, method="inclusive")
        return (high - low) / self.median_s


@dataclass(frozen=True)
class Race:
    case: Case
    flops: int
    results: list[Result]

    @property
    def fusee(self) -> Result | None:
        return next((result for result in self.results if result.runtime == Fusee.name), None)

    @property
    def fastest_peer(self) -> Result | None:
        peers = [r for r in self.results if r is not self.fusee and not r.failure]
        return min(peers, key=lambda result: result.median_s, default=None)


def turn_order(names: Sequence[str], round_number: int) -> list[str]:
    """Rotates, so that no runtime is always first."""
    return [names[(round_number + turn) % len(names)] for turn in range(len(names))]


def prepare_reference(case: Case) -> tuple[Path, int]:
    """The folder with the case's inputs and eager's output, and the FLOPs of a call."""
    folder = cache.entry(case, "reference")

    def record() -> cache.Record:
        with Worker(folder.with_suffix(".log"), jobs.record_reference, case, folder) as job:
            return dict(job.step())

    return folder, cache.fill(folder, record)["flops"]


def folder_of(case: Case, runtime: Runtime) -> Path:
    return cache.entry(case, runtime.name, runtime.packages, runtime.settings)


def prepare(case: Case, runtime: Runtime, reference: Path, *, again: bool) -> cache.Record:
    """Compiles into the runtime's folder if need be. Returns that compilation's figures."""
    folder = folder_of(case, runtime)
    recorded_earlier = True

    def compile_into_cache() -> cache.Record:
        nonlocal recorded_earlier
        print(f"{case.workload}: compiling for {runtime.name}", file=sys.stderr)
        recorded_earlier = False
        args = (runtime, case, folder, reference, True, 0)
        with Worker(folder.with_suffix(".log"), jobs.serve, *args) as compiler:
            return dict(compiler.step())

    record = cache.fill(folder, compile_into_cache, again=again)
    return record | {"recorded_earlier": recorded_earlier}


def run(case: Case, runtimes: Sequence[Runtime], schedule: Schedule, *, cold: bool = False) -> Race:
    """A runtime that fails gets a result that says why; the others go on."""
    reference, flops = prepare_reference(case)
    stack = ExitStack()

    def start(runtime: Runtime, result: Result) -> Worker:
        again = cold or runtime.under_test
        recorded = prepare(case, runtime, reference, again=again) if runtime.cached else {}
        folder = folder_of(case, runtime)
        args = (runtime, case, folder, reference, not runtime.cached, schedule.seconds)
        worker = stack.enter_context(Worker(folder.with_suffix(".log"), jobs.serve, *args))
        figures = worker.step() | recorded
        result.first_result_s = figures["first_result_s"]
        result.compile_peak_mb = figures["compile_peak_mb"]
        result.recorded_earlier = figures.get("recorded_earlier", False)
        return worker

    results = {runtime.name: Result(runtime.name) for runtime in runtimes}
    workers = {}
    with stack:
        # One at a time, so that none is compiling while another's compilation is timed.
        for runtime in runtimes:
            try:
                workers[runtime.name] = start(runtime, results[runtime.name])
            except WorkerError as error:
                results[runtime.name].failure = str(error)
        for round_number in range(schedule.rounds):
            for name in turn_order(list(workers), round_number):
                if not results[name].failure:
                    _take_turn(workers[name], results[name])
    return Race(case, flops, list(results.values()))


def _take_turn(worker: Worker, result: Result) -> None:
    try:
        turn = worker.step()
    except WorkerError as error:
        result.failure = str(error)
        return
    result.round_medians_s.append(turn["median_s"])
    result.error = max(result.error, turn["error"])
    result.serving_peak_mb = turn["peak_mb"]
