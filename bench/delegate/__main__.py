"""Times Fusee's ExecuTorch delegate beside XNNPACK's and beside Fusee called directly.

Prints Markdown, and exits with 1 if anything failed.
"""

import argparse
import itertools
import statistics
import sys

from bench import machine, race
from bench.__main__ import FULL, QUICK, positive
from bench.case import Case
from bench.delegate.runtimes import Direct, FuseeDelegate, XnnpackDelegate
from bench.worker import WorkerError, import_pytorch_once

WORKLOADS = ["resnet50", "mobilenet_v2", "minilm"]
RUNTIMES = [FuseeDelegate(), XnnpackDelegate(), Direct()]
HEADING = """\
| workload | threads | delegate, ms | XNNPACK, ms | direct, ms | speed-up over XNNPACK \
| time over direct | error |
| --- | ---: | ---: | ---: | ---: | ---: | ---: | ---: |"""


def ratio(one: race.Result, other: race.Result) -> float:
    """Taken round by round, so that a drift in the machine's speed cancels."""
    pairs = zip(one.round_medians_s, other.round_medians_s, strict=True)
    return statistics.median(a / b for a, b in pairs)


def row(done: race.Race) -> str:
    delegate, xnnpack, direct = done.results
    cells = [done.case.workload, str(done.case.threads)]
    cells += [
        f"failed: {each.failure}" if each.failure else f"{each.median_s * 1e3:.2f}"
        for each in done.results
    ]
    if any(each.failure for each in done.results):
        cells += ["", "", ""]
    else:
        cells += [f"{ratio(xnnpack, delegate):.2f}x", f"{ratio(delegate, direct) - 1:+.1%}"]
        cells += [f"{delegate.error:.0e}"]
    return f"| {' | '.join(cells)} |"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.delegate", description=__doc__)
    add = parser.add_argument
    add("-w", "--workloads", nargs="+", default=WORKLOADS, metavar="NAME", help="of bench's")
    add("-t", "--threads", nargs="+", type=positive, metavar="N", help="default: physical cores")
    add("--quick", action="store_true", help="short rounds")
    add("--rounds", type=positive, metavar="N", help=f"default: {FULL.rounds}")
    options = parser.parse_args()
    import_pytorch_once()
    preset = QUICK if options.quick else FULL
    schedule = race.Schedule(options.rounds or preset.rounds, preset.seconds, drops_outpaced=False)

    print(f"ExecuTorch delegates on {machine.processor_name()}\n\n{HEADING}", flush=True)
    failed = False
    thread_counts = options.threads or [machine.physical_cores()]
    for workload, threads in itertools.product(options.workloads, thread_counts):
        try:
            done = race.run(Case(workload, 1, threads), RUNTIMES, schedule)
        except WorkerError as error:
            sys.exit(f"{workload}: {error}")
        print(row(done), flush=True)
        failed |= any(result.failure for result in done.results)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
