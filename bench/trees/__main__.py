"""Times tree tensors beside DI-treetensor, TensorDict and optree, and prints Markdown."""

import argparse
import ctypes
import statistics

import torch

from bench.trees.libraries import FUSEE, PACKED_ROWS, PEERS, ROWS
from bench.trees.race import Contest, Result

SMALL, LARGE = 64, 65536
NAMES = [library.name for library in (FUSEE, *PEERS)]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.trees", description=__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", choices=(*ROWS, "chain"), default=(*ROWS, "chain"))
    add("--leaves", nargs="+", type=int, choices=(4, 32, 256), default=(4, 32, 256))
    add("--elements", nargs="+", type=int, choices=(SMALL, LARGE), default=(SMALL, LARGE))
    add("--threads", type=int, default=torch.get_num_threads())
    add("--rounds", type=int, default=21)
    add("--default-malloc", action="store_true", help="let glibc give back freed memory")
    add("--seconds", type=float, default=0.003, help="of each library's turn in a round")
    return parser.parse_args()


def shown(result: Result) -> Result:
    times = [f"{result.seconds[n] * 1e6:,.2f}" if n in result.seconds else "" for n in NAMES]
    cells = (result.row, result.leaves, result.elements, *times, f"{result.ratio:.2f}")
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return result


def keep_freed_memory() -> None:
    """Otherwise chance decides whose large results glibc returns to the system after each call."""
    trim_threshold, mmap_threshold = -1, -3
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_option(trim_threshold, 1 << 30)
        set_option(mmap_threshold, 32 << 20)


def main() -> None:
    options = parse_arguments()
    if not options.default_malloc:
        keep_freed_memory()
    torch.set_num_threads(options.threads)
    schedule = (options.rounds, options.seconds)
    print(f"Tree tensors: microseconds a call on {options.threads} threads.\n")
    print("| row | leaves | elements |", " | ".join(NAMES), "| fastest peer / Fusee |")
    print("| --- " + "| ---: " * (3 + len(NAMES)) + "|")
    results = []
    for elements in options.elements:
        for leaves in options.leaves:
            contest = Contest(leaves, elements)
            rows = [row for row in options.rows if row in ROWS or elements == SMALL]
            results += [shown(contest.run(row, *schedule)) for row in rows]
            for row in rows:
                if elements == SMALL and row in (*PACKED_ROWS, "chain"):
                    shown(contest.run(row, *schedule, then_read=True))
    print()
    for elements in options.elements:
        if counted := [r for r in results if r.elements == elements and r.row in ROWS]:
            mean = statistics.geometric_mean(result.ratio for result in counted)
            worst = min(counted, key=lambda result: result.ratio)
            print(
                f"Leaves of {elements} elements: geometric mean {mean:.2f}x; "
                f"lowest {worst.ratio:.2f}x, {worst.row} on {worst.leaves} leaves."
            )


if __name__ == "__main__":
    main()
