"""What the oracles leave out of the layers' APIs: seeds, transposed views, NaN, and refusals."""

import pytest

from helpers.support import MAY_SKIP

if MAY_SKIP:
    pytest.importorskip("torch")

import torch
from torch.nn import functional as F

from aclnn.cases import Trial
from aclnn.harness import cases_of, draw_inputs, expect, expected_outputs, place
from aclnn.library import SIGNATURES, Device, Refusal


def results(name, **changes):
    """Of the API's first case, with some arguments changed."""
    signature, case = SIGNATURES[name], cases_of(name)[0]
    torch.manual_seed(0)
    inputs = draw_inputs(signature, case, Trial("plain", case.dtypes[0]))
    expected = expected_outputs(signature, expect(signature, case, inputs))
    with Device() as device:
        values = place(device, inputs | changes, expected)
        device.prepare(name, values, case.formats)()
        return [values[key].clone() for key in expected]


def same(first, second):
    return all(map(torch.equal, first, second))


def takes(name, parameter):
    return any(p["name"] == parameter for p in SIGNATURES[name]["parameters"])


@pytest.mark.parametrize(
    "name", [n for n, s in SIGNATURES.items() if s["family"] == "Random" and takes(n, "seed")]
)
def test_the_seed_and_the_offset_decide(name):
    def draw(seed, offset):
        return results(
            name, seed=torch.tensor([seed]) if takes(name, "offsetTensor") else seed, offset=offset
        )

    first = draw(1, 0)
    assert same(first, draw(1, 0))
    for seed, offset in (2, 0), (1 + 2**40, 0), (1, 4), (0, 1):
        assert not same(first, draw(seed, offset))


def test_older_chips_save_the_variance(monkeypatch):
    rstd = results("aclnnBatchNorm")[-1]
    monkeypatch.setenv("DOUGONG_TARGET", "Ascend910B")
    monkeypatch.setattr(cases_of("aclnnBatchNorm")[0], "formats", {"x": "NCL", "y": "NCL"})
    torch.testing.assert_close(results("aclnnBatchNorm")[-1], rstd**-2 - 1e-5)


def test_a_matmul_takes_canns_inner_cube_math_type():
    assert same(results("aclnnMm", cubeMathType=-1), results("aclnnMm", cubeMathType=0))


def test_ascend310p_must_be_let_round_float32(monkeypatch):
    monkeypatch.setenv("DOUGONG_TARGET", "Ascend310P")
    results("aclnnAddmm", cubeMathType=1)
    with pytest.raises(Refusal, match="cubeMathType is 0"):
        results("aclnnAddmm", cubeMathType=0)


def test_tensors_give_what_numbers_give():
    assert same(results("aclnnInplaceNormal"), results("aclnnInplaceNormalTensor"))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("left", "right"),
    [((33, 20), (20, 7)), ((1, 20), (20, 7)), ((33, 20), (20,)), ((2, 9, 20), (2, 20, 20))],
)
def test_transposed_views(left, right, dtype):
    def turned(x):
        return device.copy(x.mT).mT if x.dim() > 1 else device.copy(x)

    a, b = (
        torch.randint(-3, 4, shape, generator=torch.Generator().manual_seed(0)).to(dtype)
        for shape in (left, right)
    )
    with Device() as device:
        out = device.empty((a @ b).shape, dtype)
        for x, y in (
            (turned(a), device.copy(b)),
            (device.copy(a), turned(b)),
            (turned(a), turned(b)),
        ):
            device.prepare("aclnnMatmul", {"a": x, "b": y, "out": out.zero_(), "cubeMathType": 0})()
            is_equal = torch.equal(out, a @ b)
            assert is_equal


@pytest.mark.parametrize(
    ("name", "shape", "oracle"),
    [
        ("aclnnMaxPool2dWithIndices", (3, 4, 9, 10), lambda x: F.max_pool2d(x, 2)),
        (
            "aclnnMaxPool",
            (3, 4, 9, 10),
            lambda x: F.max_pool2d(F.pad(x, [0, 1, 1, 2], value=-torch.inf), 3, 1),
        ),
        ("aclnnAdaptiveMaxPool2d", (3, 4, 9, 10), lambda x: F.adaptive_max_pool2d(x, [4, 7])),
        ("aclnnAdaptiveAvgPool2d", (3, 4, 9, 10), lambda x: F.adaptive_avg_pool2d(x, [4, 7])),
    ],
)
def test_a_pool_keeps_nan_and_infinity_to_their_windows(name, shape, oracle):
    x = torch.arange(torch.Size(shape).numel()).view(shape).sin()
    x[0, 0, 3, 3], x[1, 1, 4, 4], x[2, 2] = torch.nan, torch.inf, -torch.inf
    torch.testing.assert_close(results(name, x=x)[0], oracle(x), equal_nan=True)


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("aclnnAddmm", {"cubeMathType": 5}, "cubeMathType is 5"),
        ("aclnnAddmm", {"b": torch.ones(19, 7)}, "mat1 has shape [3, 20] and mat2 has [19, 7]"),
        ("aclnnAddmm", {"self": torch.ones(2, 3, 7)}, "self has shape [2, 3, 7]"),
        ("aclnnFusedMatmul", {"fusedOpType": "tanh"}, "fusedOpType is tanh"),
        ("aclnnTransposeBatchMatMul", {"scale": torch.ones(28)}, "scale is not supported"),
        ("aclnnLayerNorm", {"normalizedShape": [6]}, "normalizedShape gives [6]"),
        ("aclnnRmsNorm", {"gamma": torch.ones(37)}, "gamma gives [37]"),
        ("aclnnGroupNorm", {"groups": 4}, "group is 4, but must divide the 6 channels"),
        ("aclnnConvolution", {"stride": [0]}, "stride is [0]"),
        ("aclnnAvgPool2d", {"padding": [2]}, "paddings is [2, 2], but must be at most half"),
        ("aclnnMaxPool", {"autoPad": 1}, "autoPad is 1"),
        ("aclnnAdaptiveAvgPool2d", {"outputSize": [2**40, 1]}, "but outputSize is"),
        ("aclnnMseLoss", {"reduction": 3}, "reduction is 3"),
        ("aclnnNLLLoss", {"target": torch.tensor([0, 7, 0])}, "out of range"),
        ("aclnnNLLLoss", {"target": torch.tensor([0, -1, 0])}, "out of range"),
        ("aclnnCrossEntropyLoss", {"returnZloss": True}, "returnZloss is 1"),
        ("aclnnCtcLoss", {"targets": torch.full((4, 6), 5)}, "targets holds 5"),
        ("aclnnCtcLoss", {"inputLengths": [10, 1, 1, 1]}, "inputLengths is [10, 1, 1, 1]"),
        ("aclnnBernoulli", {"prob": 1.5}, "prob is 1.5"),
        ("aclnnInplaceRandom", {"high": -2}, "from is -2"),
        ("aclnnMultinomial", {"replacement": False}, "numsamples is 20000, but there are 7"),
    ],
)
def test_a_mistake_is_named(name, changes, words):
    with pytest.raises(Refusal) as caught:
        results(name, **changes)
    assert caught.value.status == 161002
    assert words in str(caught.value)
