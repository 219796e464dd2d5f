"""Races int8 models against the peers' int8, or measures what each precision costs in accuracy."""

import argparse
import sys

from bench import machine, race, report
from bench.case import Case
from bench.precision import runtimes
from bench.worker import import_pytorch_once

IS_TRANSFORMER = {"minilm": True, "bert_base": True, "resnet50": False, "mobilenet_v2": False}
MEASURES = ("embeddings", "images", "perplexity")
PRECISIONS = ("bfloat16", "float16", "int8", "int4")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.precision", description=__doc__)
    add = parser.add_argument
    add("-w", "--workloads", nargs="+", choices=IS_TRANSFORMER, default=IS_TRANSFORMER)
    add("-t", "--threads", type=int, default=machine.physical_cores(), metavar="N")
    add("--rounds", type=int, default=12, metavar="N")
    add("--seconds", type=float, default=0.5, metavar="S", help="of a round")
    add("--compile-only", action="store_true", help="fill the cache")
    add("--accuracy", nargs="*", choices=MEASURES, help="instead of speed; downloads models")
    add("-p", "--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS, help="of those")
    return parser.parse_args()


def speed(options: argparse.Namespace) -> int:
    import_pytorch_once()
    schedule = race.Schedule(options.rounds, options.seconds)
    failed = False
    for name in options.workloads:
        case = Case(name, 1, options.threads)
        entrants = list(runtimes.for_case(case, IS_TRANSFORMER[name]))
        if options.compile_only:
            done = race.compile_all(case, entrants)
        else:
            peak = machine.measure_peak(case.threads)
            done = race.run(case, entrants, schedule)
            setting = report.Setting(
                machine.processor_name(), {case.threads: peak}, schedule, entrants
            )
            print(
                report.header(setting), report.table(done, peak), sep="\n\n", end="\n\n", flush=True
            )
        # A ratio means nothing if a peer is missing.
        for result in done.results:
            if result.failure:
                failed = True
                print(f"{name}: {result.runtime}: {result.failure}", file=sys.stderr)
    return int(failed)


def main() -> int:
    options = parse_arguments()
    if options.accuracy is None:
        return speed(options)
    from bench.precision import accuracy

    for measure in options.accuracy or MEASURES:
        print(accuracy.table(measure, options.precisions, options.threads), end="\n\n", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
