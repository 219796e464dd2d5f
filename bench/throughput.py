"""Times as many callers as cores, beside OpenVINO's throughput mode. Prints Markdown.

Exits with 1 if an output is wrong, or if Fusee falls short of its aim.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from bench import cache, jobs, machine, race, report
from bench.case import Array, Case, Reference
from bench.runtimes import Call, Fusee, OpenVino, Runtime
from bench.worker import Worker, import_pytorch_once

AIM = 1.1


@dataclass(frozen=True)
class Contender:
    name: str
    # The one whose files it serves.
    runtime: Runtime
    # From the folder, the inputs and the number of cores, a call for each calling thread.
    open: Callable[[Path, list[Array], int], list[Call]]


def open_fusee(threads: int | None, folder: Path, inputs: list[Array], cores: int) -> list[Call]:
    import fusee

    model = fusee.load(folder / "model.fusee", threads=threads or cores)
    return [partial(model, *inputs)] * cores


def open_openvino(
    requests_per_core: int | None, folder: Path, inputs: list[Array], cores: int
) -> list[Call]:
    """With a stream for each core; or for `None`, the streams and requests that it recommends."""
    import openvino as ov

    config = {
        "PERFORMANCE_HINT": "THROUGHPUT",
        # Left alone, it takes bfloat16 wherever the processor has it.
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": cores,
    }
    if requests_per_core:
        config["NUM_STREAMS"] = str(cores)
    model = ov.Core().compile_model(folder / "model.xml", "CPU", config)
    if model.get_property("INFERENCE_PRECISION_HINT") != ov.Type.f32:
        raise ValueError("OpenVINO does not compute in float32")

    def caller() -> Call:
        request = model.create_infer_request()
        for index, array in enumerate(inputs):
            request.set_input_tensor(index, ov.Tensor(array, shared_memory=True))
        output = request.get_output_tensor().data

        def call() -> Any:
            if requests_per_core == 1:
                request.infer(share_inputs=True, share_outputs=True)
            else:
                request.start_async()
                request.wait()
            return output

        return call

    recommended = model.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
    return [caller() for _ in range(cores * (requests_per_core or 0) or recommended)]


CONTENDERS = [
    Contender("Fusee", Fusee(), partial(open_fusee, None)),
    Contender("Fusee, threads=1", Fusee(), partial(open_fusee, 1)),
    Contender("OpenVINO, its own streams and requests", OpenVino(), partial(open_openvino, None)),
    Contender("OpenVINO, a stream and a caller a core", OpenVino(), partial(open_openvino, 1)),
    Contender("OpenVINO, two requests a stream", OpenVino(), partial(open_openvino, 2)),
]


def calls_per_second(calls: Sequence[Call], seconds: float) -> tuple[float, list[object]]:
    """Also gives each caller's last output.

    A caller's first call is not counted, and all go on until the last has been timed, so that
    every call that counts runs under the full load.
    """
    rates: list[float] = []

    def keep_calling(call: Call) -> object:
        try:
            call()
            count, elapsed, start = 0, 0.0, time.perf_counter()
            while elapsed < seconds:
                output = call()
                count, elapsed = count + 1, time.perf_counter() - start
        except BaseException:
            rates.append(0)
            raise
        rates.append(count / elapsed)
        while len(rates) < len(calls):
            output = call()
        return output

    with ThreadPoolExecutor(len(calls)) as callers:
        outputs = list(callers.map(keep_calling, calls))
    return sum(rates), outputs


def serve(contender: Contender, case: Case, inputs: Path, seconds: float) -> Iterator[cache.Record]:
    reference = Reference.load(inputs)
    calls = contender.open(race.folder_of(case, contender.runtime), reference.inputs, case.threads)
    length = 1e-9  # The first round only warms up.
    while True:
        began, used = time.perf_counter(), time.process_time()
        rate, outputs = calls_per_second(calls, length)
        # Well below the number of cores, it shows that other processes had them too.
        cores = (time.process_time() - used) / (time.perf_counter() - began)
        error = max(map(reference.check, outputs))
        jobs.wait_until_idle()
        yield {"rate": rate, "error": error, "callers": len(calls), "cores": cores}
        length = seconds


def measure(case: Case, rounds: int, seconds: float) -> dict[str, list[cache.Record]]:
    """Each contender's rounds."""
    reference, _ = race.prepare_reference(case)
    with ExitStack() as stack:
        workers = {}
        for index, contender in enumerate(CONTENDERS):
            log = race.folder_of(case, contender.runtime).with_suffix(f".throughput{index}.log")
            worker = stack.enter_context(Worker(log, serve, contender, case, reference, seconds))
            worker.begin()
            workers[contender.name] = worker
        for worker in workers.values():
            worker.step()
        turns: dict[str, list[cache.Record]] = {name: [] for name in workers}
        for round_number in range(rounds):
            for name in race.turn_order(list(workers), round_number):
                turns[name].append(workers[name].step())
    return turns


def show(case: Case, turns: dict[str, list[cache.Record]]) -> float:
    """Prints the table, and gives Fusee's throughput over the best of OpenVINO's."""
    results = {
        name: race.Result(name, round_medians_s=[1 / turn["rate"] for turn in own])
        for name, own in turns.items()
    }
    peers = [results[each.name] for each in CONTENDERS if not each.runtime.under_test]
    best = min(peer.median_s for peer in peers)
    rows = [
        [
            name,
            str(turns[name][0]["callers"]),
            f"{statistics.median(turn['cores'] for turn in turns[name]):.2f}",
            f"{1 / result.median_s:.1f}",
            f"{result.spread:.1%}",
            f"{best / result.median_s:.2f}x",
            f"{max(turn['error'] for turn in turns[name]):.0e}",
        ]
        for name, result in results.items()
    ]
    columns = ["runtime", "callers", "cores used", "calls a second", "spread"]
    columns += ["vs OpenVINO's best", "error"]
    print(f"### {case.workload}, batch={case.batch}, cores={case.threads}\n")
    print(*report.markdown(columns, rows), "", sep="\n", flush=True)
    return best / results[CONTENDERS[0].name].median_s


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.throughput", description=__doc__)
    add = parser.add_argument
    add("-w", "--workloads", nargs="+", default=["minilm", "resnet50"], metavar="NAME")
    add("--rounds", type=int, default=12, metavar="N", help="0 only fills the cache")
    add("--seconds", type=float, default=0.5, help="the length of a round")
    add("--cached", action="store_true", help="serve Fusee's file from the last run")
    options = parser.parse_args()
    import_pytorch_once()
    print(f"## Throughput on {machine.processor_name()}\n")
    ratios = []
    for workload in options.workloads:
        case = Case(workload, 1, machine.physical_cores())
        reference, _ = race.prepare_reference(case)
        for runtime in (Fusee(), OpenVino()):
            again = runtime.under_test and not options.cached
            if refusal := race.prepare(case, runtime, reference, again=again).get("refusal"):
                raise SystemExit(f"{runtime.name} cannot convert {workload}: {refusal}")
        if options.rounds > 0:
            ratios.append(show(case, measure(case, options.rounds, options.seconds)))
    return int(any(ratio < AIM for ratio in ratios))


if __name__ == "__main__":
    sys.exit(main())
