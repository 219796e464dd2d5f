"""Times new processes from their start to their first result, in interleaved rounds."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bench import cache, race
from bench.case import Case
from bench.runtimes import Exporting, Fusee, Runtime
from bench.worker import ENVIRONMENT, WorkerError


@dataclass
class Start:
    runtime: str
    with_cache: bool
    failure: str | None = None
    times_s: list[float] = field(default_factory=list)
    peak_mb: float = 0.0  # Above the interpreter's own, with NumPy.
    needed_mb: float | None = None  # Packed weights and arena, where the runtime tells.

    @property
    def name(self) -> str:
        return f"{self.runtime}, with its cache" if self.with_cache else self.runtime

    @property
    def median_s(self) -> float:
        return statistics.median(self.times_s)


@dataclass(frozen=True)
class Starts:
    case: Case
    results: list[Start]

    def share_of_fastest_peer(self, start: Start) -> float | None:
        peers = [s.median_s for s in self.results if s.runtime != Fusee.name and not s.failure]
        return start.median_s / min(peers) if peers and not start.failure else None


def run(case: Case, runtimes: Sequence[Runtime], rounds: int, *, fresh: bool = True) -> Starts:
    """Takes the runtimes that serve from a file. If `fresh`, Fusee's file is compiled again."""
    reference, _ = race.prepare_reference(case)
    commands: dict[str, tuple[Start, list[str]]] = {}
    with tempfile.TemporaryDirectory(dir=cache.root()) as scratch:
        for runtime in runtimes:
            if not isinstance(runtime, Exporting):
                continue
            folder, failure = race.folder_of(case, runtime), None
            try:
                record = race.prepare(case, runtime, reference, again=fresh and runtime.under_test)
                if "refusal" in record:
                    continue
            except WorkerError as error:
                failure = str(error)
            for own_cache in ["", f"{scratch}/{runtime.name}"][: 1 + runtime.has_cache]:
                start = Start(runtime.name, bool(own_cache), failure)
                words = (runtime.name, folder, reference, case.threads, own_cache)
                commands[start.name] = start, list(map(str, words))
        # The first round fills the runtimes' own caches and the system's, and does not count.
        for round_number in range(rounds + 1):
            for name in race.turn_order(list(commands), round_number):
                _take_turn(*commands[name], counts=round_number > 0)
    return Starts(case, [start for start, _ in commands.values()])


def _take_turn(start: Start, words: list[str], *, counts: bool) -> None:
    if start.failure:
        return
    began = time.monotonic()  # One clock for all processes.
    done = subprocess.run(
        [sys.executable, "-m", "bench.first_result", *words],
        capture_output=True,
        text=True,
        cwd=Path(__file__).parent.parent,
        env=os.environ | ENVIRONMENT,
        check=False,
    )
    if done.returncode != 0:
        start.failure = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
    elif counts:
        figures = json.loads(done.stdout.splitlines()[-1])
        start.times_s.append(figures["time"] - began)
        start.peak_mb = max(start.peak_mb, figures["peak_mb"])
        start.needed_mb = figures["needed_mb"]
