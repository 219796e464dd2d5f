"""Times several runtimes on one case, in interleaved rounds."""

import statistics
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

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


def run(case: Case, runtimes: Sequence[Runtime], schedule: Schedule, *, cold: bool = False) -> Race:
    """A runtime that fails gets a result that says why; the others go on."""
    reference = cache.entry(case, "reference")

    def record_reference() -> cache.Record:
        with Worker(reference.with_suffix(".log"), jobs.record_reference, case, reference) as job:
            return dict(job.step())

    flops = cache.fill(reference, record_reference)["flops"]
    stack = ExitStack()

    def start(runtime: Runtime, result: Result) -> Worker:
        folder = cache.entry(case, runtime.name, runtime.packages, runtime.settings)

        def spawn(*, from_module: bool) -> Worker:
            args = (runtime, case, folder, reference, from_module, schedule.seconds)
            return Worker(folder.with_suffix(".log"), jobs.serve, *args)

        def compile_into_cache() -> cache.Record:
            print(f"{case.workload}: compiling for {runtime.name}", file=sys.stderr)
            result.recorded_earlier = False
            with spawn(from_module=True) as compiler:
                return dict(compiler.step())

        result.recorded_earlier = runtime.cached
        recorded = cache.fill(folder, compile_into_cache, again=cold) if runtime.cached else None
        worker = stack.enter_context(spawn(from_module=not runtime.cached))
        live = worker.step()
        result.first_result_s = (recorded or live)["first_result_s"]
        result.compile_peak_mb = (recorded or live)["compile_peak_mb"]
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
