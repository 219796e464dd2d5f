"""`python -m conformance`: judges operators, and after a whole run writes docs/operators.md."""

import argparse
import json
import os
import random
import sys
import warnings
from dataclasses import asdict
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import torch

from conformance import report
from conformance.database import DTYPES, operators, takes
from conformance.exportable import exportable
from conformance.judge import Outcome, judge
from conformance.workers import Death, import_what_workers_need, run_each

_ROOT = Path(__file__).parent.parent


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m conformance", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=["*"], help="operators, or patterns such as 'linalg.*'")
    add("--skip", action="append", default=[], metavar="PATTERN", help="operators to leave out")
    add("--dtype", action="append", help=f"any of PyTorch's; by default {', '.join(DTYPES)}")
    add("--device", default="cpu")
    add("--slice", type=int, metavar="N", help="only N operator-dtype pairs, drawn with --seed")
    add("--seed", type=int, default=0)
    add("--failed", action="store_true", help="only what the cache does not have as right")
    add("--cache", type=Path, default=_ROOT / ".cache" / "conformance", help="where runs merge")
    add("--write", action="store_true", help="write the page from the cache after a partial run")
    add("--measure-export", action="store_true", help="ask torch.export anew what it captures")
    add("--workers", type=int, default=len(os.sched_getaffinity(0)))
    add("-v", "--verbose", action="store_true", help="print the first failure of each operator")
    options = parser.parse_args()
    for dtype in options.dtype or ():
        if not isinstance(getattr(torch, dtype, None), torch.dtype):
            parser.error(f"PyTorch has no dtype {dtype}")
    for pattern in options.names:
        if not any(fnmatchcase(name, pattern) for name in operators()):
            parser.error(f"no operator matches {pattern}")
    if options.workers < 1:
        parser.error("--workers must be at least 1")
    return options


def _jobs(patterns: list[str], dtypes: tuple[str, ...]) -> list[tuple[str, str]]:
    names = [name for name in operators() if any(fnmatchcase(name, each) for each in patterns)]
    return [(name, dtype) for dtype in dtypes for name in names if takes(name, dtype)]


def main() -> int:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    options = _options()
    cache = options.cache / f"{torch.__version__}-{options.device}"
    cache.mkdir(parents=True, exist_ok=True)

    def path(job: tuple[str, str]) -> Path:
        return Path(cache, f"{job[0]}-{job[1]}.json")

    def cached(jobs: list[tuple[str, str]]) -> report.Outcomes:
        found = [job for job in jobs if path(job).exists()]
        return {job: Outcome(**json.loads(path(job).read_text())) for job in found}

    def judged(outcomes: report.Outcomes) -> report.Outcomes:
        return {job: it for job, it in outcomes.items() if it.samples or it.verdict != "right"}

    everything = _jobs(["*"], DTYPES)
    chosen = _jobs(options.names, options.dtype or DTYPES)
    chosen = [job for job in chosen if not any(fnmatchcase(job[0], it) for it in options.skip)]
    if options.slice is not None:
        chosen = random.Random(options.seed).sample(chosen, min(options.slice, len(chosen)))
    done = cached(chosen) if options.failed else {}
    jobs = [job for job in chosen if job not in done or done[job].verdict != "right"]
    import_what_workers_need()
    work, on_gpu = partial(judge, device=options.device), options.device.startswith("cuda")
    for job, result in run_each(work, jobs, options.workers, on_gpu=on_gpu):
        it = Outcome("crashed", reason=result.cause) if isinstance(result, Death) else result
        path(job).write_text(json.dumps(asdict(it)))
        if it.verdict != "right" and (options.verbose or it.verdict != "refused"):
            detail = f": {it.reason}\n    {it.sample}" if options.verbose else ""
            print(f"{it.verdict} {' '.join(job)}, {it.right}/{it.samples}{detail}", flush=True)
    outcomes = judged(cached(chosen))
    print(report.summary(outcomes))

    if options.measure_export:
        print(f"torch.export captures {len(exportable(options.workers, True))} float32 operators.")
    if options.write or (chosen == everything and options.device == "cpu"):
        known = cached(everything)
        missing = {job: Outcome(report.NOT_RUN) for job in everything if job not in known}
        page = report.page(judged(known | missing), exportable(options.workers))
        (_ROOT / "docs" / "operators.md").write_text(page)
    return int(any(it.verdict in ("wrong", "crashed") for it in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
