"""The source keeps to the tables of folders in docs/architecture.md."""

import ast
import functools
import re
from graphlib import TopologicalSorter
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
CAPTURE_TABLE = {Path(folder).name: names for folder, names in rows("_capture")}
PACKAGE = ROOT / "python/fusee"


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
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(PYTHON_TABLE)
    strays = []
    for folder, allowed in PYTHON_TABLE.items():
        others = tuple(f"fusee.{name}." for name in PYTHON_TABLE.keys() - {folder, *allowed})
        for source in (PACKAGE / folder).rglob("*.py"):
            found = [name for name in imported_names(source) if f"{name}.".startswith(others)]
            strays += [f"{source.relative_to(ROOT)} imports {name}" for name in found]
    assert strays == []


def reach_in_capture(folder):
    return {folder}.union(*map(reach_in_capture, CAPTURE_TABLE.get(folder, ())))


def test_a_folder_of_capture_imports_only_what_the_table_allows():
    top = PACKAGE / "_capture"
    assert {path.parent.name for path in top.glob("*/__init__.py")} == set(CAPTURE_TABLE)
    strays = []
    for source in top.rglob("*.py"):
        barred = CAPTURE_TABLE.keys() - reach_in_capture(source.relative_to(top).parts[0])
        others = tuple(f"fusee._capture.{name}." for name in barred)
        found = [name for name in imported_names(source) if f"{name}.".startswith(others)]
        strays += [f"{source.relative_to(ROOT)} imports {name}" for name in found]
    assert strays == []


def test_no_modules_of_capture_import_one_another_in_a_circle():
    files = (PACKAGE / "_capture").rglob("*.py")
    modules = {".".join(x.relative_to(PACKAGE.parent).with_suffix("").parts): x for x in files}
    imports = {
        module: {x if x in modules else x.rpartition(".")[0] for x in imported_names(source)}
        for module, source in modules.items()
    }
    assert set(TopologicalSorter(imports).static_order()) > set(modules)


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def foreign_private_names(source):
    """Those that are reached from `torch`, or that no code of Fusee's defines."""
    tree = ast.parse(source.read_text())
    for name in imported_names(source):
        if name.startswith("torch") and any(map(is_private, name.split("."))):
            yield name
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and is_private(node.attr):
            if ast.unparse(node.value) == "self":
                continue
            if ast.unparse(node).startswith(("torch.", "aten.")) or node.attr not in own_names():
                yield ast.unparse(node)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("attr"):
            name = getattr(node.args[1], "value", "") if len(node.args) > 1 else ""
            if isinstance(name, str) and is_private(name) and name not in own_names():
                yield ast.unparse(node)


@functools.cache
def own_names():
    names = {"_replace", "_make", "_fields", "_asdict", "_getframe", "_exit", "_core"}
    names |= {"_can_compile_fullgraph", "_local_mapping", "_get_global_client"}  # Not PyTorch's.
    for source in PACKAGE.rglob("*.py"):
        if source.name == "_torch_private.py":
            continue
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
                names.add(node.name)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                names.add(node.id)
            elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                names.update([node.attr] * (ast.unparse(node.value) in ("self", "cls")))
    return names


def test_one_module_has_all_of_pytorchs_private_names():
    sources = [x for x in PACKAGE.rglob("*.py") if x.name != "_torch_private.py"]
    assert list(foreign_private_names(PACKAGE / "_torch_private.py"))
    assert [f"{x.name}: {name}" for x in sources for name in foreign_private_names(x)] == []


def test_the_paths_that_the_page_names_exist():
    page = (ROOT / "docs/architecture.md").read_text()
    named = re.findall(r"`((?:include|src|python|plugins|tests)/[\w/.]*)`", page)
    assert len(named) > 20
    assert [path for path in named if not (ROOT / path).exists() and "/name." not in path] == []
