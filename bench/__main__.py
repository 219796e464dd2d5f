"""Times Fusee beside other runtimes, and prints Markdown. Exits with 1 if anything failed."""

import argparse
import itertools
import json
import sys
from pathlib import Path

from bench import catalogue, machine, race, report, start_up, summary
from bench.case import Case
from bench.runtimes import RUNTIMES, Exporting
from bench.worker import WorkerError, import_pytorch_once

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
    models = [name for group in catalogue.GROUPS for name in (group, *catalogue.models(group))]
    add(
        "-w",
        "--workloads",
        nargs="+",
        choices=models,
        default=catalogue.DEFAULT_GROUPS,
        metavar="NAME",
        help=f"models, or groups of them: {', '.join(models)}",
    )
    add("-r", "--runtimes", nargs="+", choices=RUNTIMES, metavar="NAME", help=", ".join(RUNTIMES))
    add("-b", "--batch", nargs="+", type=positive, default=[1], metavar="N", help="default: 1")
    add("-t", "--threads", nargs="+", type=positive, metavar="N", help="default: physical cores")
    add("--quick", action="store_true", help="short rounds, and only the peers that load at once")
    add("--start-up", action="store_true", help="time only new processes, to their first result")
    add("--rounds", type=positive, metavar="N", help=f"default: {FULL.rounds}")
    add("--seconds", type=float, metavar="S", help=f"of a round; default: {FULL.seconds}")
    add("--avx2", action="store_true", help="cap the runtimes to AVX2")
    add("--compile-only", action="store_true", help="fill the cache, and time first results")
    add("--cold", action="store_true", help="compile the peers again, and time that")
    add("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    return parser.parse_args()


def main() -> int:
    options = parse_arguments()
    if options.avx2:
        machine.cap_to_avx2()
    import_pytorch_once()
    usual = [name for name, runtime in RUNTIMES.items() if runtime.is_peer]
    runtimes = [RUNTIMES[name] for name in dict.fromkeys(options.runtimes or usual)]
    if options.quick and not options.runtimes:
        runtimes = [runtime for runtime in runtimes if isinstance(runtime, Exporting)]
    preset = QUICK if options.quick else FULL
    schedule = race.Schedule(options.rounds or preset.rounds, options.seconds or preset.seconds)
    thread_counts = options.threads or [machine.physical_cores()]
    peaks = {threads: machine.measure_peak(threads) for threads in thread_counts}
    setting = report.Setting(machine.processor_name(), peaks, schedule, runtimes)
    print(report.header(setting), end="\n\n", flush=True)

    races = []
    starts = []
    names = itertools.chain.from_iterable(
        catalogue.models(name) if name in catalogue.GROUPS else [name] for name in options.workloads
    )
    for case in itertools.starmap(Case, itertools.product(names, options.batch, thread_counts)):
        try:
            if options.start_up:
                starts.append(start_up.run(case, runtimes, options.rounds or START_UP_ROUNDS))
                print(report.start_up_table(starts[-1]), end="\n\n", flush=True)
            elif options.compile_only:
                races.append(race.compile_all(case, runtimes, cold=options.cold))
            else:
                races.append(race.run(case, runtimes, schedule, cold=options.cold))
                print(report.table(races[-1], peaks[case.threads]), end="\n\n", flush=True)
        except WorkerError as error:
            sys.exit(f"{case.workload}: {error}")
        if options.json:
            figures = report.as_json(setting, races, starts)
            options.json.write_text(json.dumps(figures, indent=2) + "\n")
    if options.compile_only:
        print(summary.first_results(races))
    elif races:
        print(summary.speed(races), summary.first_results(races), summary.memory(races), sep="\n\n")
    failed = any(result.is_fault for done in races for result in done.results)
    return int(failed or any(result.failure for done in starts for result in done.results))


if __name__ == "__main__":
    sys.exit(main())
