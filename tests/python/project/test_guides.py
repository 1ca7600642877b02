"""The generated docs, and the guides that `dougong passes` prints."""

import json
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from helpers.support import BUILD, ROOT, command

GUIDES = ROOT / "docs/reference/passes"
PASSES = re.findall(r"^  (\S+)", command("passes").stdout, re.MULTILINE)


def update_docs(folder, *flags):
    script, generator = ROOT / "tools/update_docs.py", BUILD / "tools/generate_docs"
    words = [sys.executable, script, generator, folder, *flags]
    return subprocess.run(words, capture_output=True, text=True, check=False)


def test_the_generated_docs_are_current():
    done = update_docs(ROOT / "docs/reference", "--check")
    assert done.returncode == 0, done.stderr


def test_stale_files_are_named_and_mended(tmp_path):
    docs = shutil.copytree(ROOT / "docs/reference", tmp_path / "docs")
    picture = docs / "passes/gelu/erf.svg"
    picture.write_text(picture.read_text().replace("from DOT ", "from DOT 0"))
    (docs / "operators.md").write_text("# Operators\n")
    (docs / "passes/gelu.md").unlink()
    (docs / "passes/retired.md").touch()

    done = update_docs(docs, "--check")
    assert done.returncode == 1
    for name in ["erf.svg", "operators.md", "gelu.md", "retired.md"]:
        assert name in done.stderr
    assert update_docs(docs).returncode == 0
    assert update_docs(docs, "--check").returncode == 0


def test_a_sentence_that_has_changed_needs_a_new_translation(tmp_path):
    glossary = json.loads((ROOT / "tools/chinese.json").read_text())
    glossary["sentences"]["The weight is NZ."] = glossary["sentences"].pop("The weight is ND.")
    (tmp_path / "chinese.json").write_text(json.dumps(glossary))

    done = update_docs(ROOT / "docs/reference", "--check", "--chinese", tmp_path / "chinese.json")
    assert done.returncode == 1
    assert "lacks: The weight is ND." in done.stderr
    assert "no guide says: The weight is NZ." in done.stderr


@pytest.mark.parametrize("name", PASSES)
def test_the_terminal_and_the_page_have_the_same_guide(name):
    text, page = command("passes", name).stdout, (GUIDES / f"{name}.md").read_text()
    assert re.findall(r"^\S.*", text, re.MULTILINE) == re.findall(r"^##? (.*)", page, re.MULTILINE)
    assert all(len(line) <= 80 or re.search(r" (=|or) \S+[(<]", line) for line in text.splitlines())
    for link in re.findall(r"\]\((.+?)\)", page):
        assert (GUIDES / link).is_file()


def test_statements_are_aligned_and_a_guard_is_listed_once_with_its_rules():
    text = command("passes", "layer-norm").stdout
    assert "square    = Pow(centred, 2)\n                     or Mul(centred, centred)\n" in text
    assert text.count("parameter-shape") == 1
    assert "(Rules scale, bias.)" in " ".join(text.split())
    assert "Only if: The scale so far is all ones." in text


def test_a_guide_lists_the_targets_whose_rule_allows_the_pass():
    assert "Only Ascend910B, " in command("passes", "ZInplaceAddLayerNormFusionPass").stdout
    assert "Every target." in command("passes", "gelu").stdout


def test_only_the_guide_of_a_cann_pass_speaks_of_ascend_devices():
    for name in PASSES:
        page = (GUIDES / f"{name}.md").read_text()
        assert ("not run on an Ascend device" in page) == name.endswith("FusionPass"), name


def test_the_manual_has_no_picture_of_a_rule_that_matches_one_node():
    page = (GUIDES / "simplify.md").read_text()
    assert "### identity\n\n```text" in page
    assert not (GUIDES / "simplify/identity.svg").exists()


def boxes_of(picture):
    """Each box of a picture, as "name fate", with " dashed" if it is."""
    boxes = set()
    for group in ElementTree.parse(picture).findall(".//{*}g[@class='node']"):
        head, *rest = (text.text.strip() for text in group.findall("{*}text"))
        if head.endswith(" ="):
            is_dashed = group.find("*[@stroke-dasharray]") is not None
            boxes.add(f"{head[:-2]} {rest[0]}{' dashed' if is_dashed else ''}")
    return boxes


@pytest.mark.parametrize(
    ("rule", "boxes"),
    [
        ("simplify/identity", "y goes"),
        ("layer-norm/bias", "normal goes; y goes; y new"),
        ("add-layer-norm/add-then-norm", "sum goes; y goes; y, sum new"),
        ("attention/transposed-operand", "operand goes; y stays"),
        (
            "attention/core",
            "scores goes; scaled goes dashed; masked goes dashed; weights goes;"
            " filled goes dashed; biased goes dashed;"
            " undefined goes dashed; safe goes dashed; y goes; y new",
        ),
    ],
)
def test_a_picture_shows_what_becomes_of_each_node(rule, boxes, tmp_path):
    command("passes", rule.split("/")[0], "--guide", tmp_path)
    assert boxes_of(tmp_path / f"{rule}.svg") == set(boxes.split("; "))
