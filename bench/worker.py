"""A job in a process of its own, which has its own memory, threads and crashes."""

import multiprocessing
import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing import get_context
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


def import_pytorch_once() -> None:
    """Workers that build a model are then forked from a process that has done only the imports."""
    multiprocessing.set_forkserver_preload(["bench.architectures", "transformers.modeling_utils"])


def headline(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


class Worker:
    """Runs the generator `job(*args)` in a new process, one step for each call of `step`."""

    def __init__(
        self, log: Path, job: Callable[..., Iterator[Any]], *args: object, pytorch: bool = False
    ) -> None:
        os.environ.update(ENVIRONMENT)
        log.parent.mkdir(parents=True, exist_ok=True)
        context = get_context("forkserver") if pytorch else get_context("spawn")
        self._log = log
        self._busy = False
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, log, job, args))
        self._process.start()
        far_end.close()

    def begin(self) -> None:
        """Sets the next step going, for `step` to collect."""
        if not self._busy:
            self._busy = True
            with suppress(ConnectionError):
                self._pipe.send(None)

    def step(self) -> Any:
        self.begin()
        self._busy = False
        try:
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
        self._process.join(timeout=1)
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
            pipe.send(WorkerError(headline(error)))
            return
