"""Shows on a terminal what long work is doing."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from shutil import get_terminal_size

THREAD_NAME = "fusee-progress"
_QUIET_SECONDS = 1.0
_SECONDS_BETWEEN_DRAWS = 0.25
_ERASE = "\r\x1b[K"


class _Line:
    """One line of standard error, which a thread draws again and again."""

    def __init__(self, activity: str) -> None:
        self.stage = ""
        self._activity = activity
        self._stream = sys.stderr
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._draw, name=THREAD_NAME, daemon=True)
        self._thread.start()

    def end(self) -> None:
        self._ended.set()
        self._thread.join()

    def _draw(self) -> None:
        start = time.monotonic()
        if self._ended.wait(_QUIET_SECONDS):
            return
        with suppress(OSError, ValueError):  # The terminal has gone.
            while True:
                text = ": ".join(filter(None, (self._activity, self.stage)))
                text = "".join(x if x.isprintable() else "?" for x in text)
                seconds = f" ({time.monotonic() - start:.0f} s)"
                width = get_terminal_size().columns - len(seconds) - 1
                print(_ERASE, text[:width], seconds, sep="", end="", file=self._stream, flush=True)
                if self._ended.wait(_SECONDS_BETWEEN_DRAWS):
                    break
            print(_ERASE, end="", file=self._stream, flush=True)


_line: ContextVar[_Line | None] = ContextVar("line", default=None)


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """Shows the activity once it has lasted a second. Within another, only its stages show."""
    is_terminal = getattr(sys.stderr, "isatty", bool)()
    if _line.get() is not None or not is_terminal:
        yield
        return
    line = _Line(activity)
    token = _line.set(line)
    try:
        yield
    finally:
        _line.reset(token)
        line.end()


def show_stage(stage: str) -> None:
    if line := _line.get():
        line.stage = stage
