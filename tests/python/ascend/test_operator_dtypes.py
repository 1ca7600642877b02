"""Graph operators follow the rules of their aclnn APIs."""

import subprocess
import sys

import pytest

import dougong
from helpers.support import ROOT, parse


@pytest.mark.parametrize(
    ("target", "warning"),
    [
        ("Ascend910B", None),
        ("Ascend310P", "aclnnAbs does not take bfloat16 on Ascend310P"),
    ],
)
def test_a_doubt_is_said_once(target, warning, recwarn):
    model = parse("g (bfloat16[4] x) => (bfloat16[4] y) { a = Abs(x) y = Abs(a) }")
    dougong.InferenceSession(model.SerializeToString(), target=target)
    assert [warning in str(found.message) for found in recwarn] == [True] * bool(warning)


def test_the_generated_header_is_current():
    command = [sys.executable, "-B", "-m", "aclnn_table.operators"]
    text = subprocess.check_output(command, cwd=ROOT / "tools", text=True)
    assert text == (ROOT / "src/target/operator_dtypes.h").read_text(), "run `make docs`"
