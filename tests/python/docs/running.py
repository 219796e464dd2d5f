"""Runs a page's blocks in order, as a reader who pastes them would."""

import contextlib
import json
import re
import shlex
import tomllib
import warnings
from importlib import metadata

from fusee._cli import main
from tests.python.docs import native
from tests.python.docs.pages import ROOT, blocks
from tests.python.docs.settings import FILES, NOT_RUN, QUOTED


def run_page(page, folder, **names):
    """Runs a page, such as "docs/usage.md", in `folder`. Its Python blocks share one namespace,
    which starts with `names` and is returned."""
    namespace = {"__name__": "__main__", **names}
    with contextlib.chdir(folder), warnings.catch_warnings():
        if page in FILES:
            FILES[page]()
        for block in blocks(page):
            try:
                _run_block(block, namespace)
            except Exception as error:
                error.add_note(f"In the block at {block}.")
                raise
    return namespace


def _run_block(block, namespace):
    if source := QUOTED.get(block.text.partition("\n")[0]):
        assert _words(block.text) in _words((ROOT / source).read_text()), f"{source} differs"
    elif block.language == "python":
        # The blank lines make tracebacks, and Fusee's own reports, point into the page.
        exec(compile("\n" * (block.line - 1) + block.text, ROOT / block.page, "exec"), namespace)
    elif block.language == "sh":
        for words in commands(block):
            _run_command(words)
    elif block.language in native.LANGUAGES:
        native.run(block)
    elif block.language == "json":
        json.loads(block.text)
    else:
        assert block.language == "text", "Name the block's language, or `text` if it is no code."


def _words(text):
    return " ".join(text.split())


def commands(block):
    lines = block.text.replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def _run_command(words):
    match words:
        case _ if shlex.join(words).startswith(tuple(NOT_RUN)):
            pass
        case ["fusee", *arguments]:
            assert main(arguments) == 0, shlex.join(words)
        # These two take minutes, and CI itself is made of them.
        case ["make", *arguments]:
            check_targets(arguments)
        case ["pip", "install", *requirements]:
            for requirement in requirements:
                _check_requirement(requirement)
        case _:
            raise AssertionError(f"Nothing runs `{shlex.join(words)}`. Say why in NOT_RUN.")


def check_targets(arguments):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert {word for word in arguments if "=" not in word} <= set(targets), arguments


def _check_requirement(requirement):
    source, _, extras = requirement.removesuffix("]").partition("[")
    if source != "fusee" and not source.startswith("."):
        metadata.distribution(source)  # Another's package, which the tests then have too.
        return
    folder = ROOT if source == "fusee" else ROOT / source
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    assert set(filter(None, extras.split(","))) <= set(project.get("optional-dependencies", []))
