"""The command line, which docs/cli.md describes."""

import io
import os
import sys
import warnings
from collections.abc import Sequence

from fusee._core import Error

_INTERRUPTED = 130
_BROKEN_PIPE = 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status. A failure is one line on standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name or a generated text may have characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        from fusee._cli.commands import app

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            status = app(arguments, prog_name="fusee", standalone_mode=False)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Or the interpreter would fail again as it flushes at its exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except ModuleNotFoundError as error:
        return _fail(f"This needs the package {error.name}, which is not installed.")
    except (Error, OSError) as error:
        return _fail(str(error))
    except MemoryError:
        return _fail("Out of memory.")
    except Exception as error:
        # Typer's usage errors are Click's or its own, by version, and so are known by their form.
        if not hasattr(error, "format_message"):
            raise
        reason = error.format_message()
        return _fail(
            f"{reason}{'' if reason.endswith(tuple('.?)')) else '.'} Try --help.", status=2
        )
    return status or 0


def _fail(message: str, status: int = 1) -> int:
    _say(message)
    return status


def _say(message: str) -> None:
    line = " ".join(filter(None, map(str.strip, message.splitlines())))
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)
    print(f"fusee: {shown}", file=sys.stderr)
