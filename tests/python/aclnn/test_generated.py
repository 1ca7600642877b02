"""The files that are generated from the table."""

import subprocess
import sys

import pytest

from helpers.support import BUILD, ROOT


@pytest.mark.parametrize(
    ("module", "path"),
    [("operators", "src/target/operator_dtypes.h"), ("manual", "docs/ascend/aclnn-apis.md")],
)
def test_it_is_current(module, path):
    command = [sys.executable, "-B", "-m", f"aclnn_table.{module}"]
    text = subprocess.check_output(command, cwd=ROOT / "tools", text=True)
    assert text == (ROOT / path).read_text(), "run `make docs`"


def test_every_header_is_in_level2_too():
    generated = BUILD / "acl/generated/include/aclnnop"
    headers = [*generated.glob("*.h"), *ROOT.glob("acl/include/aclnnop/*.h")]
    assert {path.name for path in headers} == {path.name for path in generated.glob("level2/*.h")}
