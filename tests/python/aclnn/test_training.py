"""The refusals of the backward and recurrent APIs, and the forms that depend on the chip."""

from dataclasses import replace

import pytest

from helpers.support import MAY_SKIP

if MAY_SKIP:
    pytest.importorskip("torch")

import torch

from aclnn.cases import CASES, Trial
from aclnn.harness import draw_inputs, expect_in_float64, run_trial
from aclnn.library import SIGNATURES, Refusal


def changed(name, **arguments):
    """The API's first case with other arguments, which its oracle does not see."""
    case = CASES[name][0]
    torch.manual_seed(0)
    inputs = draw_inputs(SIGNATURES[name], case, Trial("plain", torch.float32))
    results = tuple(expect_in_float64(SIGNATURES[name], case, inputs, torch.float32))
    arguments = {key: f(inputs) if callable(f) else f for key, f in arguments.items()}
    return replace(case, oracle=lambda: results, arguments=inputs | arguments)


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("aclnnLSTM", {"batchSizes": torch.tensor([2, 2, 1, 1])}, "batchSizes is not supported"),
        ("aclnnGRU", {"dropout": 0.5}, "dropout is 0.5"),
        ("aclnnGRU", {"numLayers": 3}, "params has 16 tensors, but must have 24"),
        ("aclnnMseLossBackward", {"reduction": 3}, "reduction is 3"),
        ("aclnnCrossEntropyLossGrad", {"lseSquareScaleForZloss": 0.5}, "lseSquareScaleForZloss"),
        ("aclnnNLLLossBackward", {"target": torch.full((6,), 3)}, "index 3 is out of range"),
        ("aclnnEmbeddingDenseBackward", {"indices": torch.full((3, 4), -1)}, "out of range"),
        ("aclnnConvolutionBackward", {"stride": [1]}, "gradOutput has shape"),
        ("aclnnLayerNormBackward", {"outputMask": [True]}, "outputMask has 1 elements"),
        ("aclnnReflectionPad1dBackward", {"padding": [5, 1]}, "less than the axis's size, 5"),
        ("aclnnMoeTokenPermuteGrad", {"paddedMode": True}, "paddedMode"),
        ("aclnnApplyAdamWV2", {"peak": None}, "maxGradNormOptionalRef"),
    ],
)
def test_a_mistake_is_named(name, arguments, words):
    with pytest.raises(Refusal, match=words):
        run_trial(name, changed(name, **arguments), Trial("plain", torch.float32))


def test_an_older_chip_saves_the_variance_of_a_batch(monkeypatch):
    name = "aclnnBatchNormBackward"
    case = changed(name, saveInvstd=lambda inputs: inputs["saveInvstd"] ** -2 - inputs["epsilon"])
    monkeypatch.setenv("DOUGONG_TARGET", "Ascend910B")
    case = replace(case, formats=dict.fromkeys(("dy", "x", "gradInput"), "NCL"))
    assert run_trial(name, case, Trial("plain", torch.float32))
