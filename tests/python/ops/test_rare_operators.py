"""The losses, Det, MaxRoiPool and DequantizePacked, beyond ONNX's node tests."""

import numpy as np
import pytest

import dougong
from helpers.support import (
    check,
    ints,
    node_model,
    open_session,
    ops_after,
    parse,
    randn,
    run_dougong,
    run_onnxruntime,
)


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


def roi_pool(rois):
    inputs = [randn(2, 3, 11, 14), np.float32(rois)]
    return node_model("MaxRoiPool", inputs, pooled_shape=[3, 4], spatial_scale=0.5)


def test_max_roi_pool():
    rng = np.random.default_rng(0)
    rois = np.column_stack([rng.integers(2, size=60), rng.integers(-8, 36, (60, 4))])
    check(*roi_pool(rois), oracle=run_onnxruntime)


def test_a_region_of_no_image():
    with pytest.raises(dougong.Error, match="region 0 is of image 2, but the batch has 2"):
        run_dougong(*roi_pool([[2, 0, 0, 4, 4]]))


def packed_product(format_name="gguf:q8_0", shape="8, 64"):
    scales = abs(randn(16, 1, dtype=np.float16)).view(np.uint8)
    codes = np.random.default_rng(0).integers(256, size=(16, 32), dtype=np.uint8)
    return parse(
        f"""g (float[2,64] x) => (y) {{
            w = DequantizePacked<format="{format_name}", shape=[{shape}]>(bytes)
            t = Transpose(w) y = MatMul(x, t) }}""",
        bytes=np.hstack([scales, codes]).ravel(),
        opset=29,
    )


def test_a_packed_weight_stays_packed():
    session = check(packed_product(), {"x": randn(2, 64)}, atol=1e-3, disable=["int8-activations"])
    assert ops_after(session) == {"Linear": 1}


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"format_name": "gguf:iq1_s"}, 'format "gguf:iq1_s" is not supported'),
        ({"shape": "32, 16"}, "does not end in whole blocks of 32"),
        ({"shape": "-8, 64"}, "negative dim"),
        ({"shape": "4, 64"}, "272"),
    ],
)
def test_packed_refusals(keywords, message):
    with pytest.raises(dougong.Error, match=message):
        open_session(packed_product(**keywords))
