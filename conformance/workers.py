"""Runs each job in a process of its own, so that a crash or a hang costs that job alone."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple


class Death(NamedTuple):
    cause: str


def _serve(work: Callable[..., Any], job: Any, results: Connection, seconds: int) -> None:
    # Counts processor time, so that a busy machine is not taken for a hang. The alarm is for a
    # process that waits for ever.
    signal.setitimer(signal.ITIMER_PROF, seconds)
    signal.alarm(20 * seconds)
    results.send(work(*job))
    os._exit(0)


def _death(code: int) -> Death:
    if -code in (signal.SIGPROF, signal.SIGALRM):
        return Death("it did not finish")
    return Death(signal.Signals(-code).name if code < 0 else f"it exited with status {code}")


def run_each(
    work: Callable[..., Any], jobs: Iterable[Any], workers: int, seconds: int = 120
) -> Iterator[tuple[Any, Any]]:
    """Yields each job with `work(*job)` or a `Death`. Forking spares each worker the imports."""
    context = multiprocessing.get_context("fork")
    waiting = list(jobs)[::-1]
    running: dict[Any, tuple[Any, Any]] = {}
    while waiting or running:
        while waiting and len(running) < workers:
            job = waiting.pop()
            receiver, sender = context.Pipe(duplex=False)
            process = context.Process(target=_serve, args=(work, job, sender, seconds), daemon=True)
            process.start()
            sender.close()
            running[receiver] = job, process
        ready: Any = wait(list(running))[0]
        job, process = running.pop(ready)
        try:
            result = ready.recv()
            process.join()
        except EOFError:
            process.join()
            result = _death(process.exitcode or 0)
        ready.close()
        yield job, result
