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
        self._ended, self._lock = threading.Event(), threading.Lock()
        self._is_drawn = self._is_taken = False
        self._thread = threading.Thread(target=self._draw, name=THREAD_NAME, daemon=True)
        self._thread.start()

    def end(self) -> None:
        self._ended.set()
        self._thread.join()

    def make_way(self, text: str) -> None:
        with self._lock, suppress(OSError, ValueError):
            self._show("")
            self._is_taken = not text.endswith("\n")

    def _show(self, text: str) -> None:
        if not self._is_taken and (text or self._is_drawn):
            print(_ERASE, text, sep="", end="", file=self._stream, flush=True)
            self._is_drawn = bool(text)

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
                with self._lock:
                    self._show(text[:width] + seconds)
                if self._ended.wait(_SECONDS_BETWEEN_DRAWS):
                    break
            self._show("")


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


def make_way(text: str) -> None:
    """Erases the line for text that is about to be written, and draws none until that has ended."""
    if text and (line := _line.get()):
        line.make_way(text)
