"""The source keeps to the tables of folders in docs/architecture.md."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
INCLUDE = re.compile(r'^#\s*include [<"]([\w/.]+\.h)[">]', re.MULTILINE)


def rows(tops):
    """Each folder of the tables under these, with the names in its last column."""
    for line in (ROOT / "docs/architecture.md").read_text().splitlines():
        if re.match(rf"\| `({tops})/", line):
            _, folders, _, allowed, _ = line.split("|")
            names = re.findall(r"\w+", allowed)
            yield from ((folder, names) for folder in re.findall(r"`(.+?)`", folders))


TABLE = dict(rows("include|src|plugins"))
PYTHON_TABLE = {Path(folder).name: names for folder, names in rows("python")}


def reach(folder):
    named = [each for each in TABLE for name in TABLE[folder] if each.startswith(f"src/{name}/")]
    return {"include/fusee/", folder}.union(*map(reach, named))


def folder_of(path):
    return next((folder for folder in TABLE if path.is_relative_to(ROOT / folder)), None)


def sources(folder):
    return [path for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".cpp")]


def test_every_source_lies_in_a_folder_of_the_table():
    found = [path for top in ("include", "src", "plugins") for path in sources(top)]
    assert found
    assert [path for path in found if not folder_of(path)] == []


@pytest.mark.parametrize("folder", TABLE)
def test_a_folder_includes_only_what_the_table_allows(folder):
    roots = (ROOT / folder / "src", ROOT / "src", ROOT / "include")
    allowed = reach(folder)
    strays = []
    for source in sources(folder):
        for name in INCLUDE.findall(source.read_text()):
            header = next((root / name for root in roots if (root / name).exists()), None)
            if header and folder_of(header) not in allowed:
                strays.append(f"{source.relative_to(ROOT)} includes {name}")
    assert strays == []


def imported_names(source):
    for node in ast.walk(ast.parse(source.read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{each.name}" for each in node.names)


def test_a_python_folder_imports_only_what_the_table_allows():
    package = ROOT / "python/fusee"
    assert {path.parent.name for path in package.glob("*/__init__.py")} == set(PYTHON_TABLE)
    strays = []
    for folder, allowed in PYTHON_TABLE.items():
        others = tuple(f"fusee.{name}." for name in PYTHON_TABLE.keys() - {folder, *allowed})
        for source in (package / folder).rglob("*.py"):
            found = [name for name in imported_names(source) if f"{name}.".startswith(others)]
            strays += [f"{source.relative_to(ROOT)} imports {name}" for name in found]
    assert strays == []


def test_the_paths_that_the_page_names_exist():
    page = (ROOT / "docs/architecture.md").read_text()
    named = re.findall(r"`((?:include|src|python|plugins|tests)/[\w/.]*)`", page)
    assert len(named) > 20
    assert [path for path in named if not (ROOT / path).exists() and "/name." not in path] == []
