"""Graph operators follow the rules of their aclnn APIs."""

import pytest

import dougong
from helpers.support import parse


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


@pytest.mark.parametrize(
    ("target", "names"),
    [("Ascend910B", "Hardmax"), ("Ascend310P", "Exp, Hardmax"), ("Ascend350", "Abs, Exp, Hardmax")],
)
def test_what_is_unknown_is_listed_in_one_warning(target, names, recwarn):
    body = "a = Exp(x) b = Hardmax(a) c = Exp(b) d = Transpose(c) y = Abs(d)"
    model = parse(f"g (float[2, 4] x) => (float[4, 2] y) {{ {body} }}")
    dougong.InferenceSession(model.SerializeToString(), target=target)
    (message,) = [str(found.message) for found in recwarn if "not known" in str(found.message)]
    assert message.endswith(f"is not known for: {names}")
