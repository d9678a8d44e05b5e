"""The links in the README and under docs/ resolve, and the files that those pages name exist."""

import re

import pytest
from harness import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    titles = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page
def test_links_resolve(page):
    def resolves(path, anchor):
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    assert [link for link in links if not resolves(*link)] == []


@each_page
def test_named_files_exist(page):
    named = re.findall(r"`(?:python )?([\w.]+/[\w/]+\.(?:py|cpp|h|json|yaml))\b", prose(page))
    assert [path for path in named if not ((ROOT / path).exists() or (ROOT / "ncu_batch" / path).exists())] == []


def test_the_architecture_page_has_the_folders_in_import_order():
    layers = re.search(r"^layers =\n((?: +.+\n)+)", (ROOT / ".importlinter").read_text(), re.MULTILINE)[1]
    cells = re.findall(r"^\| ((?:`\w+(?:/|\.py)`(?:, )?)+) \|", prose(ROOT / "docs" / "architecture.md"), re.MULTILINE)
    rows = [re.findall(r"`(\w+)[/.]", cell) for cell in cells[1:]]
    assert rows == [re.findall(r"\w+", line) for line in layers.splitlines()]
