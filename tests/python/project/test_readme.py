"""The examples of the READMEs and the guides run as they are written, and links lead somewhere.

In a guide, `sh` and `python` blocks must succeed. A `console` block's `$` lines are run, and each
other line must be in their output, where `...` stands for any text. Other blocks are not run.
"""

import os
import re
import shlex
import subprocess
import sys

import pytest

from helpers.support import BUILD, MAY_SKIP, ROOT, command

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


@pytest.mark.parametrize("readme", READMES)
def test_the_figures_are_those_of_the_performance_page(readme):
    text, page = (ROOT / readme).read_text(), (ROOT / "docs/performance.md").read_text()

    def speed_ups(heading):
        """Each row's model and speed-up, in the section's first table."""
        table = re.search(r"(?:^\|.*\n)+", page.partition(f"## {heading}\n")[2], re.M)[0]
        return re.findall(r"^\| (.*?) \|.* (\d+\.\d\d) \| \d+% \|$", table, re.M)

    rows = re.findall(r"^\| (.*?) \|((?: [\d.]+ \|){4})$", text, re.M)
    shown = [(model, ratio) for model, cells in rows for ratio in re.findall(r"[\d.]+", cells)]
    assert shown
    assert shown == speed_ups("Language models")
    ratios = sorted(
        (ratio for _, ratio in speed_ups("ONNX models with trained weights")), key=float
    )
    assert re.search(rf"{ratios[0]} \S+ {ratios[-1]}", text)


def test_the_readmes_have_the_same_structure():
    def skeleton(readme):
        text = re.sub(r" +# .*", "", (ROOT / readme).read_text())
        return re.findall(r"^(?:#+|-|\|)(?= )|\]\((?!README).*?\)|^```.*?^```", text, re.M | re.S)

    assert skeleton(READMES[0]) == skeleton(READMES[1])


GUIDES = [
    str(page.relative_to(ROOT / "docs"))
    for folder in ("guide", "ascend")
    for page in sorted((ROOT / "docs" / folder).glob("*.md"))
    if re.search(r"^```(sh|console|python)$", page.read_text(), re.M)
]


@pytest.fixture
def as_installed(tmp_path, monkeypatch):
    """A folder with the checkout's examples, and a PATH with `dougong` and this Python."""
    commands, work = tmp_path / "bin", tmp_path / "work"
    scripts = {
        "python": f'exec {shlex.quote(sys.executable)} "$@"',
        "dougong": '[ "$1" = generate ] && exec python -m dougong "$@"\n'
        f'exec {shlex.quote(str(BUILD / "dougong"))} "$@"',
    }
    commands.mkdir()
    for name, script in scripts.items():
        (commands / name).write_text(f"#!/bin/sh\n{script}\n")
        (commands / name).chmod(0o755)
    work.mkdir()
    for name in ("examples", "tests"):
        (work / name).symlink_to(ROOT / name)
    monkeypatch.chdir(work)
    monkeypatch.setenv("PATH", f"{commands}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(BUILD / "python"))
    for name in ("ALLOW_RUN_AS_ROOT", "ALLOW_RUN_AS_ROOT_CONFIRM", "MCA_rmaps_base_oversubscribe"):
        monkeypatch.setenv(f"OMPI_{name}", "1")


def bash(script):
    words = ["bash", "-e", "-c", script]
    return subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def check_console(block):
    for typed, shown in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block, re.M):
        done = bash(typed)
        assert done.returncode == 0 or shown, f"{typed}\n{done.stdout}"
        for line in shown.splitlines():
            parts = (re.escape(part.strip()) for part in line.split("..."))
            assert re.search(".*".join(parts), done.stdout), f"{typed}\n{line}\n{done.stdout}"


@pytest.mark.usefixtures("as_installed")
@pytest.mark.parametrize("guide", GUIDES)
def test_a_guide(guide):
    text, names = (ROOT / "docs" / guide).read_text(), {}
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.M | re.S):
        if "mpirun" in block and language in ("sh", "console") and MAY_SKIP and not has_mpi():
            continue
        if language == "sh":
            done = bash(block)
            assert done.returncode == 0, f"{block}\n{done.stdout}"
        elif language == "console":
            check_console(block)
        elif language == "python":
            exec(block, names)


def has_mpi():
    return (BUILD / "libdougong_mpi.so").exists()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_links():
    pages = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]
    pages += (ROOT / "examples").rglob("*.md")
    links = [
        (page, link)
        for page in pages
        for link in re.findall(r"\]\((?!https:)([^)\s]+)\)", page.read_text())
    ]
    assert links
    assert [pair for pair in links if not leads_somewhere(*pair)] == []


def test_every_page_is_in_an_index():
    indexes = [ROOT / "docs/README.md", ROOT / "docs/ascend/README.md"]
    listed = {
        (index.parent / link).resolve()
        for index in indexes
        for link in re.findall(r"\]\(([^)#]+)", index.read_text())
    }
    assert set((ROOT / "docs").glob("*/*.md")) - listed == set()
