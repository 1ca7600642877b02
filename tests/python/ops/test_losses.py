"""The losses and Det, beyond ONNX's node tests."""

import numpy as np
import pytest

import dougong
from helpers.support import check, ints, node_model, parse, randn, run_dougong, run_onnxruntime


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_cross_entropy_with_free_dims(reduction):
    model = parse(
        f"""g (float[N,5,T] x, int64[N,T] labels) => (loss, log_prob) {{ loss, log_prob =
            SoftmaxCrossEntropyLoss<ignore_index=-100, reduction="{reduction}">(x, labels, w) }}""",
        w=abs(randn(5)),
    )
    feeds = {"x": randn(2, 5, 3), "labels": ints(4, -100, 0, 1, 1, -100).reshape(2, 3)}
    check(model, feeds, oracle=run_onnxruntime)


def test_an_ignored_target_hides_an_infinite_score():
    scores = np.float32([[-np.inf, -1], [-2, -3]])
    check(*node_model("NegativeLogLikelihoodLoss", [scores, ints(7, 1)], ignore_index=7))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([randn(2, 3), ints(0, 3)], r"\(NegativeLogLikelihoodLoss\): .*3"),
        ([randn(2, 3), ints(0)], "target"),
        ([randn(2, 3), ints(0, 1), randn(4)], "weight"),
    ],
)
def test_loss_refusals(inputs, message):
    with pytest.raises(dougong.Error, match=message):
        run_dougong(*node_model("NegativeLogLikelihoodLoss", inputs))


@pytest.mark.parametrize(
    "x",
    [
        randn(2, 3, 9, 9, dtype=np.float64),
        np.float32([[0, 2], [3, 0]]),
        np.float32([[0, 1], [0, 2]]),
        randn(2, 0, 0),
    ],
    ids=["batched", "needs a pivot", "singular", "empty"],
)
def test_det(x):
    check(*node_model("Det", [x]))
