"""The folder of what is slow to make: reference outputs and the peers' compiled models."""

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

from bench import catalogue
from bench.case import Case
from bench.machine import is_capped, processor_name

Record = dict[str, Any]

_SOURCE = Path(__file__).parent


def root() -> Path:
    return Path(os.environ.get("FUSEE_BENCH_CACHE") or _SOURCE.parent / ".cache/bench").absolute()


def versions(packages: Iterable[str]) -> dict[str, str]:
    def version(package: str) -> str:
        try:
            return metadata.version(package)
        except metadata.PackageNotFoundError:
            return "not installed"

    return {package: version(package) for package in packages}


def entry(case: Case, name: str, packages: Iterable[str] = (), settings: str = "") -> Path:
    """A folder whose name changes with anything that would change its contents."""
    key = [
        versions([*catalogue.packages(case.workload), *packages]),
        settings,
        processor_name() + (", capped to AVX2" if is_capped() else ""),
        *catalogue.sources(case.workload),
    ]
    digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:12]
    return root() / f"{case.workload}-b{case.batch}-t{case.threads}" / f"{name}-{digest}"


def fill(folder: Path, make: Callable[[], Record], *, again: bool = False) -> Record:
    """Returns the folder's record, first running `make` in the emptied folder if it has none."""
    record = folder / "record.json"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if again or not record.exists():
            # Filled in place, as Inductor's files hold their own paths. The record comes last.
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            partial = record.with_suffix(".partial")
            partial.write_text(json.dumps(make()))
            partial.rename(record)
        result: Record = json.loads(record.read_text())
    return result
