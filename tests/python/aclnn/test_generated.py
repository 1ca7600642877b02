"""The files that `make docs` generates from the table."""

import subprocess
import sys

import pytest

from helpers.support import ROOT


@pytest.mark.parametrize(
    ("module", "path"),
    [("operators", "src/target/operator_dtypes.h"), ("manual", "docs/aclnn-apis.md")],
)
def test_it_is_current(module, path):
    command = [sys.executable, "-B", "-m", f"aclnn_table.{module}"]
    text = subprocess.check_output(command, cwd=ROOT / "tools", text=True)
    assert text == (ROOT / path).read_text(), "run `make docs`"
