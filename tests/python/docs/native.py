"""Builds the pages' C++ blocks as one program and their C blocks as another, and runs them."""

import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from tests.python.docs.pages import PAGES, ROOT, blocks
from tests.python.docs.settings import QUOTED, SURROUNDINGS

LANGUAGES = {
    "cpp": [os.environ.get("CXX", "c++"), "-std=c++20"],
    "c": [os.environ.get("CC", "cc"), "-std=c99"],
}
_FLAGS = [
    "-Werror",
    f"-I{ROOT / 'include'}",
    # For the page that shows a kernel.
    f"-I{ROOT / 'src'}",
    "-DFUSEE_TARGET=baseline",
    '-DFUSEE_TARGET_HEADER="backends/cpu/simd/baseline.h"',
]


def run(block):
    """In the current folder, where the page's earlier blocks have left their files."""
    subprocess.run([Path(build(block.language).name) / "blocks", str(block)], check=True)


@cache
def build(language):
    """Gives the folder of a program that runs the block which its argument names."""
    chosen = [
        block
        for page in PAGES
        for block in blocks(page)
        if block.language == language and block.text.partition("\n")[0] not in QUOTED
    ]
    parts = ["#include <assert.h>", "#include <string.h>"]
    parts += [_function(block, f"block_{at}") for at, block in enumerate(chosen)]
    parts += ["int main(int argc, char** argv) {"]
    for at, block in enumerate(chosen):
        parts += [f'if (!strcmp(argv[1], "{block}")) return block_{at}();']
    parts += ["return 2; }"]

    folder = tempfile.TemporaryDirectory()
    source, library = Path(folder.name) / f"blocks.{language}", _library()
    source.write_text("\n".join(parts))
    linking = [library, f"-Wl,-rpath,{library.parent}", "-o", source.with_suffix("")]
    subprocess.run([*LANGUAGES[language], *_FLAGS, source, *linking], check=True)
    return folder


def _function(block, name):
    lines = block.text.splitlines()
    includes = [line for line in lines if line.startswith("#include")]
    code = "\n".join("" if line in includes else line for line in lines)
    code = f'\n#line {block.line} "{block.page}"\n{code}\n'
    around = SURROUNDINGS.get((block.page, block.language), "int NAME(void) { BLOCK return 0; }")
    return "\n".join([*includes, around.replace("NAME", name).replace("BLOCK", code)])


def _library():
    """The one that the extension has loaded."""
    rows = Path("/proc/self/maps").read_text().splitlines()
    return next(Path(row.split(maxsplit=5)[5]) for row in rows if row.endswith("/libfusee.so"))
