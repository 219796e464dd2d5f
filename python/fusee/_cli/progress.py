"""Shows that a command is at work."""

from contextlib import AbstractContextManager

from rich.console import Console
from rich.text import Text


def progress(activity: str) -> AbstractContextManager[object]:
    """A spinner on standard error, if that is a terminal. It is drawn seldom, to spare timings."""
    console = Console(stderr=True)
    console.quiet = not console.is_terminal
    return console.status(Text(activity), refresh_per_second=4)
