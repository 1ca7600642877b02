"""The samples of examples/ascend/ print what their README shows."""

import re
import shlex
import subprocess
import sys

import onnx
import pytest

from helpers.support import ROOT, command

FOLDER = ROOT / "examples/ascend"
SAMPLES = re.findall(
    r"^```console\n\$ dougong (.*?)\n(.*?)^```", (FOLDER / "README.md").read_text(), re.M | re.S
)
WORDS = {line.split()[1]: shlex.split(line) for line, _ in SAMPLES}


@pytest.fixture(autouse=True)
def in_the_folder(monkeypatch):
    monkeypatch.chdir(FOLDER)


def test_each_model_has_a_sample_and_comes_from_its_source(tmp_path):
    subprocess.run([sys.executable, "make_models.py", tmp_path], check=True)
    assert {path.name for path in tmp_path.iterdir()} == WORDS.keys()
    assert {path.name for path in FOLDER.glob("*.onnx")} == WORDS.keys()
    for name in WORDS:
        assert onnx.load(tmp_path / name) == onnx.load(name)


@pytest.mark.parametrize(("line", "shown"), SAMPLES, ids=list(WORDS))
def test_a_sample_prints_what_is_shown(line, shown):
    done = command(*shlex.split(line), status=int("error:" in shown))
    parts = re.split(r"^\.\.\.\n", shown, flags=re.M)
    assert re.fullmatch(".*".join(map(re.escape, parts)), done.stdout + done.stderr, re.S)


@pytest.mark.parametrize(
    ("model", "flags", "words"),
    [
        ("grouped_transpose.onnx", ["-O0"], "= Transpose("),
        ("platform_rules.onnx", ["--target", "Ascend950"], "y: bfloat16[4, 4]"),
        ("add_layer_norm.onnx", ["--option", "l2_size=1073741824"], "[l2-band] x1 is 40 MiB"),
    ],
)
def test_the_variations_that_are_suggested(model, flags, words):
    assert words in command(*WORDS[model], *flags).stdout
