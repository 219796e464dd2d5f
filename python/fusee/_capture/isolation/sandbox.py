"""Starts child processes and talks to them, or where there can be none, runs their work here."""

import ctypes
import importlib
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import torch

from fusee import _core
from fusee import _torch_private as private
from fusee._capture.isolation import transfer
from fusee._capture.isolation.child import Child, Server
from fusee._capture.isolation.transfer import UntransferableError, Weights
from fusee._progress import make_way

_Result = TypeVar("_Result")

# Work in the caller's process sets flags that are the whole process's, which no child may inherit.
IN_THIS_PROCESS = threading.RLock()
_POLL_SECONDS = 0.1
# A child that has not run for so long waits for a thread or a lock that stayed in the parent.
_STALLED_ON_A_LOCK, _STALLED_OTHERWISE = 1.5, 60.0
_TRIES = 2
_OMP_PAUSE_HARD = 2
# What children have had to import of PyTorch, which the next compilation need not do again.
_wanted_modules: set[str] = set()


class ChildLostError(Exception):
    """The child crashed, or ran out of time."""


class _StalledError(Exception):
    pass


class _ChildsTraceback(Exception):  # noqa: N818
    """Shows where in the child an error came from."""


class Sandbox:
    """All that one compilation runs of the model's code."""

    def __init__(self, weights: Weights, may_fork: bool = True) -> None:
        # CUDA does not survive a fork.
        self.forks = may_fork and not torch.cuda.is_initialized()
        self._weights = weights
        self._warned: set[Any] = set()
        while self.forks and _wanted_modules:
            with suppress(Exception):
                importlib.import_module(_wanted_modules.pop())

    def run(self, work: Callable[[], _Result], is_silent: bool = False) -> _Result:
        def stage() -> Any:
            with self.serving(lambda: nullcontext(lambda _: work()), is_silent) as ask:
                return ask(None)

        try:
            return self.retrying(stage)  # type: ignore[no-any-return]
        except ChildLostError as error:
            raise _core.Error(f"The process that ran the model {error}.") from None

    def retrying(self, stage: Callable[[], _Result]) -> _Result:
        """Runs something that uses `serving`, in the end without children if those cannot do it."""
        for _ in range(_TRIES if self.forks else 0):
            try:
                return stage()
            except _StalledError:
                continue
            except UntransferableError:
                break
        self.forks = False
        return stage()

    @contextmanager
    def serving(self, server: Server, is_silent: bool) -> Iterator[Callable[..., Any]]:
        """Gives a function that takes a request, and the most CPU seconds for its answer."""
        if not self.forks:
            quiet = warnings.catch_warnings(action="ignore") if is_silent else nullcontext()
            with IN_THIS_PROCESS, quiet, server() as answer:
                yield lambda request, seconds=None: answer(request)
            return
        ours, theirs = Pipe()
        with ours:
            with theirs:
                child = _fork()
                if child == 0:
                    ours.close()
                    Child(theirs, self._weights).serve(server, is_silent)
            process = _Process(child)
            try:
                yield lambda request, seconds=None: self._ask(ours, process, request, seconds)
            finally:
                process.end()

    def _ask(self, channel: Connection, process: "_Process", request: Any, seconds: Any) -> Any:
        deadline = None if seconds is None else process.cpu_seconds() + seconds
        with suppress(ConnectionError):  # It may have sent an error already.
            channel.send(request)
        while True:
            while not channel.poll(_POLL_SECONDS):
                process.look_after(deadline)
            try:
                kind, *parts = transfer.loads(channel.recv_bytes(), self._weights)
            except (EOFError, OSError):
                raise ChildLostError(process.end()) from None
            if kind in ("answer", "error"):
                _wanted_modules.update(x for x in parts[-1] if x.startswith(("torch.", "sympy")))
            if kind == "answer":
                return parts[0]
            if kind == "error":
                raise parts[0] from _ChildsTraceback(f"\n{parts[1]}")
            if kind == "untransferable":
                raise UntransferableError
            self._show(kind, parts)

    def _show(self, kind: str, parts: list[Any]) -> None:
        if kind != "warning":
            make_way(parts[0])
            print(parts[0], end="", file=getattr(sys, kind))
        elif tuple(parts) not in self._warned:
            self._warned.add(tuple(parts))
            make_way("\n")
            warnings.warn_explicit(*parts)


@cache
def _pause_openmp() -> Any:
    return getattr(ctypes.CDLL(private.extension_file), "omp_pause_resource_all", None)


def _fork() -> int:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    # A child would wait for ever for this thread's OpenMP workers. Without any, each process
    # starts its own when it next needs them.
    has_no_workers = _pause_openmp() is not None and _pause_openmp()(_OMP_PAUSE_HARD) == 0
    threads = torch.get_num_threads()
    try:
        with IN_THIS_PROCESS:
            child = _core.quiet_fork()
    except OSError as error:  # Such as a limit on processes, or on memory that is promised.
        raise UntransferableError from error
    if child == 0 and threads > 1 and not has_no_workers:
        torch.set_num_threads(1)
    return child


class _Process:
    def __init__(self, number: int) -> None:
        self._number = number
        self._fate: str | None = None
        self._last_seen = (-1.0, 0.0)  # Its CPU time, and when that was first read.

    def cpu_seconds(self) -> float:
        fields = self._read("stat").rpartition(")")[2].split()
        return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")

    def look_after(self, deadline: float | None) -> None:
        """Raises if there is no point in waiting for it."""
        # Another child may have inherited its end of the channel, which then stays open.
        if self._read("stat").rpartition(")")[2].split()[:1] == ["Z"]:
            raise ChildLostError(self.end())
        used, now = self.cpu_seconds(), time.monotonic()
        if deadline is not None and used > deadline:
            raise ChildLostError("did not finish")
        if used != self._last_seen[0]:
            self._last_seen = used, now
        patience = _STALLED_ON_A_LOCK if "futex" in self._read("wchan") else _STALLED_OTHERWISE
        if self._read("stat") and now - self._last_seen[1] > patience:
            raise _StalledError

    def end(self) -> str:
        """Says what became of it."""
        if self._fate is None:
            self._fate = "ended"
            # A program that ignores SIGCHLD has no children to wait for.
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(self._number, signal.SIGKILL)
                code = os.waitstatus_to_exitcode(os.waitpid(self._number, 0)[1])
                self._fate = f"got {signal.Signals(-code).name}" if code < 0 else "exited"
        return self._fate

    def _read(self, name: str) -> str:
        try:
            return Path(f"/proc/{self._number}/{name}").read_text(errors="replace")
        except OSError:
            return ""
