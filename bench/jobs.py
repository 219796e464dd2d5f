"""What the worker processes do. Each job is a generator that yields one record for each step."""

import gc
import statistics
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from bench.cache import Record
from bench.case import Case, Reference, count_flops
from bench.memory import peak_memory, reset_peak_memory
from bench.runtimes import Call, Runtime
from bench.worker import headline


def record_reference(case: Case, folder: Path) -> Iterator[Record]:
    module, inputs = workload = case.build()
    Reference([tensor.numpy() for tensor in inputs], module(*inputs).numpy()).save(folder)
    yield {"flops": count_flops(workload)}


def serve(
    runtime: Runtime, case: Case, folder: Path, reference_folder: Path, cold: bool, seconds: float
) -> Iterator[Record]:
    """Gets the runtime ready, from the module if `cold`; then times one round at each step."""
    reference = Reference.load(reference_folder)
    workload = case.build() if cold else None
    reset_peak_memory()
    start = time.perf_counter()
    with ExitStack() as stack:
        try:
            if workload:
                call = runtime.compile(workload, folder, case.threads)
            else:
                call = runtime.load(case, reference.inputs, folder)
            stack.enter_context(runtime.mode())
            output = call()
        except Exception as problem:
            if not cold or runtime.under_test or isinstance(problem, ImportError | OSError):
                raise
            traceback.print_exc()
            yield {"refusal": headline(problem)}
            return
        first = {"first_result_s": time.perf_counter() - start, "compile_peak_mb": peak_memory()}
        reference.check(output, runtime.tolerance)
        if workload:
            runtime.keep(folder)
        del workload
        reset_peak_memory()
        gc.disable()
        wait_until_idle()
        yield first
        while True:
            # The pause has put the threads to sleep, and the others have had the caches.
            times, output = _time_calls(call, seconds / 5)
            # Neither shows in a call that is longer than the round.
            if times[0] < seconds:
                times, output = _time_calls(call, seconds)
            error = reference.check(output, runtime.tolerance)
            wait_until_idle()
            yield {"median_s": statistics.median(times), "error": error, "peak_mb": peak_memory()}


def _time_calls(call: Call, seconds: float) -> tuple[list[float], object]:
    """Calls at least once. Returns each call's time, and the last output."""
    times = []
    deadline = time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        output = call()
        end = time.perf_counter()
        times.append(end - start)
        if end >= deadline:
            return times, output


def wait_until_idle() -> None:
    """Waits for this process's spinning threads to sleep, or they would slow the next runtime."""
    window = 0.02
    for _ in range(250):
        used = time.process_time()
        time.sleep(window)
        if time.process_time() - used < window / 10:
            return
    raise RuntimeError("its threads still spin 5 s after a call, which would slow the others")
