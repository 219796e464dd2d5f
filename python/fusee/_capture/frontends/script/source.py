"""What TorchScript remembers of the Python that a node came from, in a saved file too."""

import ast
import linecache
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
        self.is_scripted = "<--- HERE" in self._text

    @cached_property
    def line(self) -> str:
        """Such as "model.py:12": the user's innermost line, or else one of PyTorch's."""
        scripted = _SCRIPTED.search(self._text.partition("\n")[0])
        places = [scripted.groups()] if scripted else _TRACED.findall(self._text)
        lines = [f"{file}:{number}" for file, number in places]
        return next((line for line in lines if not is_library(line)), lines[0] if lines else "")

    @cached_property
    def call(self) -> ast.Call | None:
        """The call that the node stands for, as it was written, without its function."""
        rows = self._text.splitlines()
        for at, row in enumerate(rows):
            if marker := _MARKER.match(row):
                text = "\n".join([rows[at - 1][marker.end(2) :], *rows[at + 1 :]])
                for end in re.finditer(r"\)", text):
                    with suppress(SyntaxError):
                        call = _expression("f" + text[: end.end()])
                        return call if isinstance(call, ast.Call) else None
        return None

    def argument(self, position: int, name: str) -> ast.expr | None:
        """What a call of `torch.name(...)`, or of a tensor's method, has for a parameter."""
        rows = self._text.splitlines()
        marked = ((rows[at - 1], _MARKER.match(row)) for at, row in enumerate(rows))
        callee = next((row[x.start(2) : x.end(2)] for row, x in marked if x), "")
        if self.call is None or any(type(each) is ast.Starred for each in self.call.args):
            return None
        position -= re.fullmatch(r"torch\.\w+", callee) is None
        named = [each.value for each in self.call.keywords if each.arg == name]
        positional = self.call.args[position:] if position >= 0 else []
        return next(iter(named + positional), None)

    @cached_property
    def function(self) -> ast.FunctionDef | None:
        """The definition around the node, if its file is here and still has the node's lines."""
        head, *rows = self._text.splitlines() or [""]
        if not (place := _SCRIPTED.search(head)):
            return None
        lines, number = linecache.getlines(place[1]), int(place[2])
        shown = [row.strip() for row in rows if not _MARKER.match(row)]
        start = number - next((at for at, row in enumerate(rows) if _MARKER.match(row)), 0)
        if shown != [line.strip() for line in lines[start : start + len(shown)]]:
            return None
        with suppress(SyntaxError, ValueError, IndexError):
            found = (x for x in ast.walk(ast.parse("".join(lines))) if type(x) is ast.FunctionDef)
            return [x for x in found if x.lineno <= number <= (x.end_lineno or 0)][-1]
        return None
