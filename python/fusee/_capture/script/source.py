"""What TorchScript remembers of the Python that a node came from, in a saved file too."""

import ast
import re
from contextlib import suppress
from functools import cached_property

_SCRIPTED = re.compile(r'File "(.*)", line (\d+)')
_TRACED = re.compile(r"^(.*)\((\d+)\): \S+$", re.MULTILINE)
_MARKER = re.compile(r"^( *)(~+)(\.\.\.)? +<--- HERE$")
# By the path's end, because a file may have been saved on another machine.
_LIBRARY = re.compile(r"-packages[/\\]torch[/\\]")


def is_library(line: str) -> bool:
    return _LIBRARY.search(line) is not None


def _expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


class Source:
    def __init__(self, text: str) -> None:
        self._text = text.partition("\nSerialized ")[0]

    @cached_property
    def line(self) -> str:
        """Such as "model.py:12": the user's innermost line, or else one of PyTorch's."""
        scripted = _SCRIPTED.search(self._text.partition("\n")[0])
        places = [scripted.groups()] if scripted else _TRACED.findall(self._text)
        lines = [f"{file}:{number}" for file, number in places]
        return next((line for line in lines if not is_library(line)), lines[0] if lines else "")

    def argument(self) -> ast.expr | None:
        """The last argument of the call that the node stands for, as it was written."""
        rows = self._text.splitlines()
        for at, row in enumerate(rows):
            if marker := _MARKER.match(row):
                text = "\n".join([rows[at - 1][marker.end(2) :], *rows[at + 1 :]])
                for end in re.finditer(r"\)", text):
                    with suppress(SyntaxError, IndexError):
                        call = _expression("f" + text[: end.end()])
                        return call.args[-1] if isinstance(call, ast.Call) else None
        return None

    def assigned(self, name: str) -> ast.expr | None:
        """What the few lines before the node last assign to a variable."""
        before = self._text.partition("<--- HERE")[0]
        found: list[str] = re.findall(
            rf"^\s*{re.escape(name)}\s*(?::[^=]+)?=(.+)$", before, re.MULTILINE
        )
        with suppress(SyntaxError, IndexError):
            return _expression(found[-1].strip())
        return None
