"""The life of a child process: it answers its parent's requests, and never returns."""

import gc
import io
import logging
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from fusee._capture.isolation import transfer
from fusee._capture.isolation.transfer import UntransferableError, Weights

# It sets up what its function needs, which then answers each request.
Server = Callable[[], AbstractContextManager[Callable[[Any], Any]]]


class _Relay(io.TextIOBase):
    """The parent's stream may be a notebook's, which has no file and needs its threads."""

    encoding = "utf-8"

    def __init__(self, send: Callable[[str], object]) -> None:
        self._send = send

    def write(self, text: str) -> int:
        self._send(str(text))
        return len(text)


class Child:
    def __init__(self, channel: Connection, weights: Weights) -> None:
        self._channel, self._weights = channel, weights
        # Assigning `.data` would free a weight's storage, and a result might then get its key.
        self._storages = [weight.untyped_storage() for _, weight in weights.values()]
        self._modules = set(sys.modules)

    def serve(self, server: Server, is_silent: bool) -> NoReturn:
        try:
            self._detach(is_silent)
            with server() as answer:
                while True:
                    self._send("answer", answer(self._channel.recv()), self._new_modules())
        except UntransferableError:
            self._send("untransferable")
        except BaseException as error:
            self._report(error)
        finally:
            os._exit(0)  # The parent's handlers of exit, and its buffers, are its own.

    def _detach(self, is_silent: bool) -> None:
        # The parent's garbage may own files that its finalisers would delete.
        gc.freeze()
        signal.set_wakeup_fd(-1)
        for number in signal.valid_signals():
            if callable(signal.getsignal(number)):
                signal.signal(number, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent gets it too, and ends this one.
        sys.settrace(None)
        sys.setprofile(None)
        if is_silent:
            sys.stdout = sys.stderr = _Relay(len)
            logging.disable()
            warnings.simplefilter("ignore")
            return
        sys.stdout = _Relay(lambda text: self._send("stdout", text))
        sys.stderr = _Relay(lambda text: self._send("stderr", text))
        warnings.showwarning = self._warn  # type: ignore[assignment]

    def _warn(self, message: Any, category: type, file: str, line: int, *_: Any) -> None:
        with suppress(UntransferableError):
            self._send("warning", str(message), category, file, line)

    def _new_modules(self) -> list[str]:
        return [name for name in list(sys.modules) if name not in self._modules]

    def _send(self, *message: Any) -> None:
        self._channel.send_bytes(transfer.dumps(message, self._weights))

    def _report(self, error: BaseException) -> None:
        cause = error.__cause__ or error
        story = "".join(traceback.format_exception(cause))
        try:
            self._send("error", error, story, self._new_modules())
        except UntransferableError:
            self._send("untransferable")
