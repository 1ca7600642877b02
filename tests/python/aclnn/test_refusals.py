"""What the table's APIs refuse, on the host and on each chip, and in whose words."""

from ctypes import byref, c_uint64, c_void_p

import pytest

from helpers.support import MAY_SKIP

if MAY_SKIP:
    pytest.importorskip("torch")

import torch

from aclnn.harness import each
from aclnn.library import SIGNATURES, Device, Refusal, acl

NULL, INVALID, TARGET = 161001, 161002, 361001


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype)


def call(name, *arguments, formats=None):
    names = [parameter["name"] for parameter in SIGNATURES[name]["parameters"]]
    with Device() as device:
        placed = each(device.copy, list(arguments))
        device.prepare(name, dict(zip(names, placed, strict=True)), formats)()


def refusal(name, *arguments, **options):
    with pytest.raises(Refusal) as caught:
        call(name, *arguments, **options)
    return caught.value.status, str(caught.value).split(": ", 2)[2]


X, INTS = ones(2, 3), ones(2, 3, dtype=torch.int32)


@pytest.mark.parametrize(
    ("name", "arguments", "status", "words"),
    [
        ("aclnnMul", (X, None, X), NULL, "other is null"),
        ("aclnnMul", (X, ones(4), X), INVALID, "self, other: "),
        ("aclnnMul", (X, X, ones(3, 2)), INVALID, '"out" is float32[3, 2]'),
        ("aclnnInplaceMul", (ones(3), X), INVALID, '"selfRef" is float32[3]'),
        ("aclnnExp", (INTS, INTS), INVALID, "out is int32, which cannot hold a result of floats"),
        ("aclnnAcos", (ones(2, dtype=torch.complex64), X), INVALID, "input: complex64 is not"),
        ("aclnnClamp", (X, None, None, X), NULL, "clipValueMin and clipValueMax are both null"),
        ("aclnnDivMod", (X, X, 3, X), INVALID, "mode is 3, but must be 0, 1 or 2"),
        ("aclnnGeluMul", (ones(2), "fast", ones(1)), INVALID, "approximateOptional is fast"),
        ("aclnnSoftmax", (X, 2, X), INVALID, "axis 2 is out of range for rank 2"),
        ("aclnnGlu", (X, 1, X), INVALID, "self has 3 along axis 1, which is odd"),
        ("aclnnFloorDivide", (INTS, 0 * INTS, INTS), INVALID, "integer division by zero"),
        ("aclnnForeachAbs", ([X, X], [X]), INVALID, "x, out: the lists have 2 and 1 members"),
        ("aclnnSum", ([], X), INVALID, "tensors is empty"),
    ],
)
def test_a_mistake_is_named(name, arguments, status, words):
    found, message = refusal(name, *arguments)
    assert found == status and words in message


@pytest.mark.parametrize(
    ("target", "name", "dtype", "is_taken"),
    [
        ("Ascend910B", "aclnnMm", torch.float64, False),
        ("Ascend910B", "aclnnMm", torch.bfloat16, True),
        ("Ascend310P", "aclnnMm", torch.bfloat16, False),
        ("Ascend310P", "aclnnAbs", torch.bfloat16, False),
        ("Ascend310P", "aclnnAbs", torch.float16, True),
        ("Ascend310P", "aclnnRelu", torch.float16, True),  # CANN's documents disagree
        ("Ascend310P", "aclnnRelu", torch.bfloat16, False),
        ("Ascend910B", "aclnnErf", torch.bfloat16, True),
        ("Ascend910B", "aclnnAsin", torch.bfloat16, True),
        ("Ascend910B", "aclnnDigamma", torch.bfloat16, False),
        ("Ascend910_93", "aclnnAbs", torch.bfloat16, True),
        ("Ascend950", "aclnnAbs", torch.uint32, False),
        ("host", "aclnnAbs", torch.uint32, True),
    ],
)
def test_a_chip_takes_only_its_dtypes(monkeypatch, target, name, dtype, is_taken):
    monkeypatch.setenv("DOUGONG_TARGET", target)
    x = ones(2, 2, dtype=dtype)
    with Device() as device:
        tensor = device.tensor(device.copy(x), "ND")
        arguments = (tensor, tensor, tensor, 1) if name == "aclnnMm" else (tensor, tensor)
        size, executor = c_uint64(), c_void_p()
        status = getattr(acl, f"{name}GetWorkspaceSize")(*arguments, byref(size), byref(executor))
        if is_taken:
            assert status == 0 and getattr(acl, name)(None, size, executor, None) == 0
        else:
            assert status == INVALID
            assert f" is {str(dtype)[6:]}, but {target}" in acl.aclGetRecentErrMsg().decode()


@pytest.mark.parametrize("name", ["aclnnMaxDim", "aclnnMinDim"])
@pytest.mark.parametrize("target", ["Ascend310P", "Ascend910B", "Ascend950"])
def test_a_search_takes_int32_only_on_ascend950_and_gives_int64_everywhere(
    monkeypatch, target, name
):
    monkeypatch.setenv("DOUGONG_TARGET", target)
    indices = ones(2, dtype=torch.int64)
    call(name, X, 1, False, ones(2), indices)
    of_ints = INTS, 1, False, ones(2, dtype=torch.int32), indices
    if target == "Ascend950":
        call(name, *of_ints)
    else:
        status, message = refusal(name, *of_ints)
        assert status == INVALID and "self is int32" in message


def test_a_chip_may_lack_an_api(monkeypatch):
    monkeypatch.setenv("DOUGONG_TARGET", "Ascend310B")
    assert refusal("aclnnAbs", X, X) == (TARGET, "Ascend310B1 does not have aclnnAbs")


def test_a_chip_takes_only_its_ranks(monkeypatch):
    arguments = ones(4), "none", ones(2)
    call("aclnnGeluMul", *arguments)
    monkeypatch.setenv("DOUGONG_TARGET", "Ascend910B")
    status, message = refusal("aclnnGeluMul", *arguments)
    assert status == INVALID and "input has rank 1" in message


def test_what_is_unknown_is_said_once(monkeypatch, capfd):
    monkeypatch.setenv("DOUGONG_TARGET", "Ascend350")
    call("aclnnSinc", X, X)
    call("aclnnSinc", X, X)
    assert capfd.readouterr().err.count("it is unknown whether Ascend350_355e has aclnnSinc") == 1


def test_the_rules_name_only_parameters():
    for name, signature in SIGNATURES.items():
        labels = {parameter["label"] for parameter in signature["parameters"]}
        assert set(signature["labels_in_rules"]) <= labels, name
