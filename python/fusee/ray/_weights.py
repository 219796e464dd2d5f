"""Takes a model from the driver to the workers, and opens it for what Ray gave each."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import ray

from fusee._core import Model
from fusee._load import load, unpickle
from fusee._options import MOST_THREADS, precision_name, thread_count
from fusee.ray._ports import Ports

Source = Model | str | os.PathLike[str]


@dataclass(frozen=True)
class Shared:
    """A model's file in the object store. A pickled `Model` would keep the driver's threads."""

    file: Any
    precision: str


def described(source: Source) -> Model:
    """A model to ask for its ports, so that a mistake shows before any worker starts."""
    return source if isinstance(source, Model) else load(source, device="reference")


def share(source: Source) -> Shared:
    if isinstance(source, Model):
        file, precision = _taken_apart(source)
        return Shared(ray.put(file), precision)
    return Shared(ray.put(Path(source).read_bytes()), "exact")


def open_here(source: Source | Shared, precision: str | None) -> Model:
    assigned = _assigned()
    if assigned is None and isinstance(source, Model) and precision is None:
        return source
    device, threads = (None, None) if assigned is None else placement(assigned)
    if isinstance(source, Shared):
        file, own_precision = ray.get(source.file), source.precision
    elif isinstance(source, Model):
        file, own_precision = _taken_apart(source)
    else:
        return load(source, device=device, threads=threads, precision=precision or "exact")
    precision = precision_name(precision or own_precision)
    # No seed is passed on, or every worker would draw the same numbers.
    return unpickle(file, device or "cpu", thread_count(threads), precision, True, [], None)


def placement(assigned: dict[str, float]) -> tuple[str, int]:
    """Threads spin between steps, so a part of a CPU gets none of its own."""
    threads = min(max(int(assigned.get("CPU", 0)), 1), MOST_THREADS)
    # Ray shows a worker only its own GPUs, so the first is the right one.
    return "cuda" if assigned.get("GPU", 0) > 0 else "cpu", threads


def _assigned() -> dict[str, float] | None:
    """Nothing outside a worker."""
    if not ray.is_initialized() or ray.get_runtime_context().worker.mode != ray.WORKER_MODE:
        return None
    return dict(ray.get_runtime_context().get_assigned_resources())


def _taken_apart(model: Model) -> tuple[bytes, str]:
    Ports.of(model)  # Refuses state, which the file alone would lose.
    file, _, _, precision, *_ = cast(tuple[Any, ...], model.__reduce__()[1])
    return file, precision
