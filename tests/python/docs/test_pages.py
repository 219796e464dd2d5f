"""The manual's code runs, and its links lead somewhere."""

import shlex
from urllib.parse import unquote, urlsplit

import pytest

from tests.python.docs import running, settings
from tests.python.docs.pages import PAGES, ROOT, Block, anchors, blocks, code_spans, links

RUN_HERE = [
    pytest.param(page, marks=[pytest.mark.gpu] * (page in settings.NEED_A_GPU))
    for page in PAGES
    if blocks(page) and page not in settings.NEED_A_CLUSTER
]


@pytest.mark.parametrize("page", RUN_HERE)
def test_the_code_runs(page, tmp_path):
    running.run_page(page, tmp_path)


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    for link in map(urlsplit, links(page)):
        if not link.scheme:
            path = (ROOT / page).parent / unquote(link.path) if link.path else ROOT / page
            assert path.exists(), link.path
            if link.fragment:
                assert link.fragment in anchors(path), link.geturl()


def test_the_readme_lists_every_page():
    assert set(PAGES) - {urlsplit(link).path for link in links("README.md")} == {"README.md"}


@pytest.mark.parametrize("page", PAGES)
def test_the_make_targets_in_the_text_exist(page):
    for span in code_spans(page):
        if span.startswith("make "):
            running.check_targets(shlex.split(span)[1:])


def test_every_exception_is_still_needed():
    every = [block for page in PAGES for block in blocks(page)]
    assert set(settings.QUOTED) <= {block.text.partition("\n")[0] for block in every}
    assert set(settings.SURROUNDINGS) <= {(block.page, block.language) for block in every}
    shell = [block for block in every if block.language == "sh"]
    lines = [shlex.join(words) for block in shell for words in running.commands(block)]
    for start in settings.NOT_RUN:
        assert any(line.startswith(start) for line in lines), start


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("python", "assert 1 + 1 == 3"),
        ("sh", "fusee inspect absent.fusee"),
        ("sh", "make absent"),
        ("sh", "pip install '.[absent]'"),
        ("sh", "ls"),
        ("cmake", "find_package(fusee REQUIRED)\nabsent()"),
        ("rust", "fn main() {}"),
        ("", "import fusee"),
    ],
)
def test_a_block_that_is_wrong_or_that_nothing_runs_fails(language, text, tmp_path, monkeypatch):
    monkeypatch.setattr(running, "blocks", lambda page: [Block(page, 7, language, text)])
    with pytest.raises(AssertionError, match=r"In the block at new\.md:7"):
        running.run_page("new.md", tmp_path)
