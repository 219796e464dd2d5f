"""Every OpInfo operator, at a usual size and at ten times it, in time and memory beside eager."""

import argparse
import statistics
import sys
import warnings
from fnmatch import fnmatchcase
from functools import partial

import torch

from bench import machine
from bench.sweep.measure import Case, Settings, measure
from conformance.database import operators
from conformance.workers import Death, import_what_workers_need, run_each

_CPU_SECONDS_FOR_A_SAMPLE = 60


def _options() -> tuple[list[str], Settings, bool]:
    parser = argparse.ArgumentParser(prog="python -m bench.sweep", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=["*"], help="operators, or patterns such as 'linalg.*'")
    add("--skip", action="append", default=[], metavar="PATTERN", help="operators to leave out")
    add("--elements", type=int, default=Settings.elements, help="the usual size")
    add("--samples", type=int, default=Settings.samples, help="how many of each operator's")
    add("--rounds", type=int, default=Settings.rounds)
    add("-v", "--verbose", action="store_true", help="also print the cases within the limits")
    clock = parser.add_mutually_exclusive_group().add_argument
    clock("-t", "--threads", type=int, default=machine.physical_cores())
    clock("--cpu-time", action="store_true", help="one thread's CPU time, for a busy machine")
    it = parser.parse_args()
    if min(it.elements, it.samples, it.threads, it.rounds) < 1:
        parser.error("--elements, --samples, --threads and --rounds must be at least 1")
    for pattern in it.names:
        if not any(fnmatchcase(name, pattern) for name in operators()):
            parser.error(f"no operator matches {pattern}")
    names = [name for name in operators() if any(fnmatchcase(name, each) for each in it.names)]
    names = [name for name in names if not any(fnmatchcase(name, each) for each in it.skip)]
    threads = 1 if it.cpu_time else it.threads
    return names, Settings(it.elements, it.samples, threads, it.rounds, it.cpu_time), it.verbose


def _row(name: str, case: Case) -> str:
    notes = ["slow"] * case.is_slow + ["large"] * case.is_large + [case.error] * case.is_wrong
    cells = [
        name,
        f"{case.eager_seconds * 1e6:.0f}",
        f"{case.seconds * 1e6:.0f}",
        f"{case.seconds / case.eager_seconds:.2f}",
        f"{case.eager_megabytes:.0f}",
        f"{case.megabytes:.0f}",
        ", ".join(notes + ["eager with a copy"] * case.is_copied),
        case.sample,
    ]
    return f"| {' | '.join(cells)} |"


def summarise(results: dict[str, list[Case] | Death]) -> int:
    """Prints the counts, and gives the exit status."""
    finished = {name: it for name, it in results.items() if not isinstance(it, Death)}
    timed = {name: [it for it in cases if not it.is_refused] for name, cases in finished.items()}
    faults = {
        "over twice eager's time": [n for n in timed if any(it.is_slow for it in timed[n])],
        "over twice its memory + 50 MB": [n for n in timed if any(it.is_large for it in timed[n])],
        "wrong": [n for n in timed if any(it.is_wrong for it in timed[n])],
        "crashed or did not finish": [n for n in results if n not in finished],
    }
    others = {
        "could not be scaled": [n for n in finished if not finished[n]],
        "refused by Fusee": [n for n in finished if finished[n] and not timed[n]],
    }
    print(f"\n{len(results)} operators, of which {sum(map(bool, timed.values()))} were measured.")
    if ratios := [it.seconds / it.eager_seconds for cases in timed.values() for it in cases]:
        copied = sum(any(it.is_copied for it in cases) for cases in timed.values())
        print(f"Time over eager's, as a geometric mean: {statistics.geometric_mean(ratios):.2f}.")
        print(f"Eager gives views or uninitialised memory for {copied}, and is timed with a copy.")
    for label, names in (others | faults).items():
        print(f"- {len(names)} {label}{': ' if names else ''}{' '.join(names)}")
    return int(any(faults.values()))


def main() -> int:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    names, settings, is_verbose = _options()
    import_what_workers_need()
    clock = ", CPU time" if settings.cpu_time else ""
    print(f"{machine.processor_name()}, threads: {settings.threads}{clock}\n")
    print("| operator | eager, µs | Fusee, µs | ratio | eager, MB | Fusee, MB | notes | sample |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | --- | --- |", flush=True)
    results: dict[str, list[Case] | Death] = {}
    work, seconds = (
        partial(measure, settings=settings),
        _CPU_SECONDS_FOR_A_SAMPLE * settings.samples,
    )
    for (name,), result in run_each(work, [(name,) for name in names], 1, seconds):
        results[name] = result
        for case in [] if isinstance(result, Death) else result:
            is_fault = case.is_slow or case.is_large or case.is_wrong
            if not case.is_refused and (is_verbose or is_fault):
                print(_row(name, case), flush=True)
    return summarise(results)


if __name__ == "__main__":
    sys.exit(main())
