"""The READMEs' examples run as they are written, and the manual's links lead somewhere."""

import re
import shlex
import subprocess

import pytest

from helpers.support import ROOT, command

READMES = ["README.md", "README.zh.md"]


def blocks(readme, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / readme).read_text(), re.M | re.S)


@pytest.mark.parametrize("readme", READMES)
def test_commands(readme, monkeypatch):
    """CI itself runs the make targets, so here they need only exist."""
    monkeypatch.chdir(ROOT)
    lines = "".join(blocks(readme, "sh")).splitlines()
    targets = subprocess.check_output(["make", "--silent", "help"], text=True)

    assert lines
    for program, *arguments in (shlex.split(line, comments=True) for line in lines):
        if program == "make":
            assert re.search(rf"^{arguments[0]} ", targets, re.M)
        else:
            assert program == "build/dougong"
            assert command(*arguments).stdout


@pytest.mark.parametrize("readme", READMES)
def test_python(readme, monkeypatch):
    monkeypatch.chdir(ROOT)
    (script,) = blocks(readme, "python")
    names = {}
    exec(script, names)
    assert names["result"].tolist() == [[1, 1, 2, 3, 4, 5, 6, 9]]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_links():
    pages = [*(ROOT / name for name in READMES), *(ROOT / "docs").rglob("*.md")]
    pages += (ROOT / "examples").rglob("*.md")
    links = [
        (page, link)
        for page in pages
        for link in re.findall(r"\]\((?!https:)([^)\s]+)\)", page.read_text())
    ]
    assert links
    assert [pair for pair in links if not leads_somewhere(*pair)] == []
