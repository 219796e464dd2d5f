"""A job in a process of its own, which has its own memory, threads and crashes."""

import multiprocessing
import os
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

ENVIRONMENT = {
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    # NumPy only checks outputs here, and its idle threads would spin.
    "OPENBLAS_NUM_THREADS": "1",
}


class WorkerError(Exception):
    """The job raised an exception, or its process died."""


class Worker:
    """Runs the generator `job(*args)` in a new process, one step for each call of `step`."""

    def __init__(self, log: Path, job: Callable[..., Iterator[Any]], *args: object) -> None:
        os.environ.update(ENVIRONMENT)
        log.parent.mkdir(parents=True, exist_ok=True)
        context = multiprocessing.get_context("spawn")
        self._log = log
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, log, job, args))
        self._process.start()
        far_end.close()

    def step(self) -> Any:
        try:
            self._pipe.send(None)
            reply = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            reply = WorkerError(f"the process ended with status {self._process.exitcode}")
        if isinstance(reply, WorkerError):
            raise WorkerError(f"{reply} (log: {self._log})")
        return reply

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._pipe.close()
        self._process.join(timeout=5)
        self._process.kill()
        self._process.join()


def _serve(
    pipe: Connection, log: Path, job: Callable[..., Iterator[Any]], args: tuple[object, ...]
) -> None:
    # Exporters and compilers print a lot, also from C++.
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    steps = job(*args)
    while True:
        try:
            pipe.recv()
        except EOFError:
            return
        try:
            pipe.send(next(steps))
        except Exception as error:
            traceback.print_exc()
            headline = str(error).strip().partition("\n")[0]
            pipe.send(WorkerError(f"{type(error).__name__}: {headline}"))
            return
