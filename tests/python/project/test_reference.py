"""The hand-written reference names every command, flag and option key."""

import re

from helpers.support import ROOT, command

OPTIONS = (ROOT / "docs/reference/options.md").read_text()
COMMAND_LINE = (ROOT / "docs/reference/command-line.md").read_text()


def help_texts(*words):
    """That of a command, and of each command below it, by name."""
    text = command(*words, "--help").stdout
    texts = {" ".join(words): text}
    listed = re.search(r"^Commands:\n((?:  .*\n)+)", text, re.M)
    for name in re.findall(r"^  (\w+)", listed[1] if listed else "", re.M):
        if name != "generate":  # it is written in Python
            texts |= help_texts(*words, name)
    return texts


def test_every_command_and_flag():
    texts = help_texts()
    flags = set(re.findall(r"^  (?:-\w,|   ) (--[\w-]+)", "".join(texts.values()), re.M))
    documented = set(re.findall(r"--[\w-]+", COMMAND_LINE + OPTIONS))
    documented |= {f"--{key.replace('_', '-')}" for key in re.findall(r"\| `(\w+)`", OPTIONS)}

    assert "--additional-dtype" in flags
    assert flags - documented == set()
    assert [name for name in texts if not re.search(f"`(dougong )?{name}", COMMAND_LINE)] == []


def test_every_option_key():
    source = (ROOT / "src/api/option_keys.c").read_text()
    keys = re.findall(r'^    \{"([\w.]+)", ', source, re.M)

    assert "quantize" in keys
    assert [key for key in keys if f"\n| `{key}`" not in OPTIONS] == []
