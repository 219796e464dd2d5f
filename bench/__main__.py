"""Times Fusee beside other runtimes, and prints Markdown. Exits with 1 if anything failed."""

import argparse
import itertools
import json
import sys
from pathlib import Path

from bench import machine, race, report, start_up
from bench.case import Case
from bench.runtimes import RUNTIMES, Exporting
from bench.worker import WorkerError

FULL = race.Schedule(rounds=12, seconds=0.5)
QUICK = race.Schedule(rounds=5, seconds=0.2)
START_UP_ROUNDS = 5


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog="Compiled models are kept in $FUSEE_BENCH_CACHE, by default .cache/bench.",
    )
    add = parser.add_argument
    add("-w", "--workloads", nargs="+", metavar="NAME", help="default: all of bench/workloads.py")
    add("-r", "--runtimes", nargs="+", choices=RUNTIMES, metavar="NAME", help=", ".join(RUNTIMES))
    add("-b", "--batch", nargs="+", type=positive, default=[1], metavar="N", help="default: 1")
    add("-t", "--threads", nargs="+", type=positive, metavar="N", help="default: physical cores")
    add("--quick", action="store_true", help="short rounds, and only the peers that load at once")
    add("--start-up", action="store_true", help="time only new processes, to their first result")
    add("--rounds", type=positive, metavar="N", help=f"default: {FULL.rounds}")
    add("--cold", action="store_true", help="compile the peers again, and time that")
    add("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    return parser.parse_args()


def all_workloads() -> list[str]:
    # Imported late: it brings in PyTorch, which a quick run need not wait for.
    from bench.workloads import WORKLOADS

    return list(WORKLOADS)


def main() -> int:
    options = parse_arguments()
    runtimes = [RUNTIMES[name] for name in dict.fromkeys(options.runtimes or RUNTIMES)]
    if options.quick and not options.runtimes:
        runtimes = [runtime for runtime in runtimes if isinstance(runtime, Exporting)]
    preset = QUICK if options.quick else FULL
    schedule = race.Schedule(options.rounds or preset.rounds, preset.seconds)
    thread_counts = options.threads or [machine.physical_cores()]
    peaks = {threads: machine.measure_peak(threads) for threads in thread_counts}
    setting = report.Setting(machine.processor_name(), peaks, schedule, runtimes)
    print(report.header(setting), end="\n\n", flush=True)

    races = []
    starts = []
    workloads = options.workloads or all_workloads()
    for case in itertools.starmap(Case, itertools.product(workloads, options.batch, thread_counts)):
        try:
            if not options.start_up:
                races.append(race.run(case, runtimes, schedule, cold=options.cold))
                print(report.table(races[-1], peaks[case.threads]), end="\n\n", flush=True)
            if options.start_up or not options.quick:
                rounds = options.rounds or START_UP_ROUNDS
                starts.append(start_up.run(case, runtimes, rounds, fresh=options.start_up))
                print(report.start_up_table(starts[-1]), end="\n\n", flush=True)
        except WorkerError as error:
            sys.exit(f"{case.workload}: {error}")
        if options.json:
            figures = report.as_json(setting, races, starts)
            options.json.write_text(json.dumps(figures, indent=2) + "\n")
    if len(races) > 1:
        print(report.summary(races))
    failed = any(result.failure for done in races for result in done.results)
    return int(failed or any(result.failure for done in starts for result in done.results))


if __name__ == "__main__":
    sys.exit(main())
