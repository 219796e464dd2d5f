"""Runs jobs in other processes, so that a crash or a hang costs that job alone."""

import gc
import multiprocessing
import re
import signal
import warnings
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

import torch

# After one of these, a process cannot use its GPU again.
_KERNEL_FAULT = re.compile("illegal.(address|instruction|memory)|misaligned|launch.fail", re.I)


class Death(NamedTuple):
    cause: str


def import_what_workers_need() -> None:
    from fusee import _compilation  # noqa: F401
    from fusee._capture.operators import decompositions

    list(decompositions.candidates(torch.ops.aten.sinc.default))
    gc.freeze()  # Or each worker's collector would copy all of this process's pages.


def _serve(work: Callable[..., Any], channel: Connection, seconds: int) -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    while True:
        # The alarm ends a job that waits for ever, and a worker whose parent is gone.
        signal.alarm(20 * seconds)
        job = channel.recv()
        # This timer counts processor time, so that a busy machine is not taken for a hang.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        channel.send(work(*job))


def _death(code: int) -> Death:
    if -code in (signal.SIGPROF, signal.SIGALRM):
        return Death("it did not finish")
    return Death(signal.Signals(-code).name if code < 0 else f"it exited with status {code}")


def run_each(
    work: Callable[..., Any],
    jobs: Iterable[Any],
    workers: int,
    seconds: int = 120,
    on_gpu: bool = False,
) -> Iterator[tuple[Any, Any]]:
    """Yields each job with `work(*job)` or a `Death`."""
    # Forking spares each worker the imports, but those may have set up CUDA, which a fork loses.
    context: Any = multiprocessing.get_context("spawn" if on_gpu else "fork")
    waiting = list(jobs)[::-1]
    processes: dict[Any, Any] = {}
    busy: dict[Any, Any] = {}
    channel: Any

    def idle_worker() -> Any:
        if idle := processes.keys() - busy.keys():
            return idle.pop()
        ours, theirs = context.Pipe()
        processes[ours] = context.Process(target=_serve, args=(work, theirs, seconds), daemon=True)
        processes[ours].start()
        theirs.close()
        return ours

    try:
        while waiting or busy:
            while waiting and len(busy) < workers:
                channel = idle_worker()
                busy[channel] = waiting.pop()
                channel.send(busy[channel])
            channel = wait(list(busy))[0]
            try:
                result = channel.recv()
            except (EOFError, ConnectionError):
                dead = processes.pop(channel)
                dead.join()
                result = _death(dead.exitcode)
            else:
                if on_gpu and _KERNEL_FAULT.search(str(result)):
                    processes.pop(channel).kill()
            yield busy.pop(channel), result
    finally:
        for process in processes.values():
            process.kill()
            process.join()
