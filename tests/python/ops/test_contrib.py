"""The fused operators that ONNX Runtime writes into files, against ONNX Runtime."""

from itertools import starmap

import numpy as np
import onnx
import pytest

import dougong
from helpers.support import (
    assert_same,
    check,
    node_model,
    open_session,
    ops_after,
    parse,
    randn,
    run_dougong,
    run_onnxruntime,
)
from passes.tables.quantised import codes

X, SKIP = randn(2, 3, 8), randn(2, 3, 8, seed=1)
GAMMA, BETA, BIAS = (randn(8, seed=seed) for seed in range(3))
CONV = [X, randn(4, 3, 2), randn(4)]


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("SimplifiedLayerNormalization", [X, GAMMA], {"domain": "", "epsilon": 0.1}),
        ("SimplifiedLayerNormalization", [X, randn(3, 8)], {"domain": "", "axis": 1}),
        ("SkipLayerNormalization", [X, SKIP, GAMMA], {}),
        ("SkipLayerNormalization", [X, SKIP[0], GAMMA, BETA, BIAS], {"epsilon": 0.1}),
        ("SkipSimplifiedLayerNormalization", [X, SKIP[:1], GAMMA, BIAS], {"epsilon": 0.1}),
        ("Gelu", [X], {}),
        ("BiasGelu", [X, BIAS], {}),
        ("FastGelu", [X], {}),
        ("FastGelu", [X, BIAS], {}),
        ("QuickGelu", [X], {}),
        ("QuickGelu", [X], {"alpha": 1.0}),
        ("FusedMatMul", [X, SKIP], {"transB": 1, "alpha": 0.5}),
        ("FusedMatMul", [X, SKIP], {"transA": 1}),
        ("FusedMatMul", [GAMMA, randn(8, 2)], {"transA": 1}),
        ("FusedMatMul", [randn(5, 2, 3, 4), randn(2, 3, 4, 6)], {"transBatchA": 1}),
        ("FusedMatMul", [randn(2, 3, 5, 4), randn(6, 2, 3, 4)], {"transB": 1, "transBatchB": 1}),
        ("FusedConv", CONV, {"activation": "Relu", "strides": [2], "pads": [1, 0]}),
        ("FusedConv", [*CONV, randn(2, 4, 7)], {"activation": "Tanh"}),
        ("FusedConv", CONV, {"activation": "Clip", "activation_params": [-1.0, 2.0]}),
        ("FusedConv", CONV, {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]}),
        ("FusedGemm", [X[0], X[1]], {"activation": "Sigmoid", "transB": 1, "alpha": 0.5}),
        (
            "FusedGemm",
            [X[0], X[1], BIAS],
            {"activation": "LeakyRelu", "activation_alpha": 0.2, "transA": 1, "beta": 2.0},
        ),
    ],
)
def test_agrees_with_onnxruntime(op, inputs, attributes):
    model, feeds = node_model(op, inputs, **{"domain": "com.microsoft", **attributes})
    check(model, feeds, oracle=run_onnxruntime)


def contrib_model(op, inputs, attributes):
    """One attribute has the name of node_model's own `opset`."""
    model, feeds = node_model(op, inputs, domain="com.microsoft")
    model.graph.node[0].attribute.extend(starmap(onnx.helper.make_attribute, attributes.items()))
    return model, feeds


def terms(scale, zero_point=120):
    return [np.float32(scale), np.uint8(zero_point)]


def operand(*shape, scale=0.02):
    return [codes(*shape), *terms(scale, 100 + sum(shape))]


SIGNED = [codes(3, 8, dtype=np.int8), np.float32(0.02), np.int8(-3)]
BY_COLUMN = [codes(4, 8), np.float32([0.01, 0.02, 0.03, 0.04]), codes(4)]
SUMS = np.int32([9000, -5000, 0, 70])


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("QLinearAdd", [*operand(3, 8), *operand(8, scale=0.03), *terms(0.03)], {}),
        ("QLinearMul", [*SIGNED, *SIGNED, np.float32(0.05), np.int8(9)], {}),
        ("QLinearWhere", [X > 0, *operand(3, 8), *operand(8), *terms(0.03)], {}),
        ("QLinearSigmoid", [*operand(3, 8), *terms(1 / 256, 0)], {}),
        ("QLinearLeakyRelu", [*operand(3, 8), *terms(0.01)], {"alpha": 0.3}),
        ("QLinearSoftmax", [*operand(2, 3, 8), *terms(1 / 256, 0)], {"axis": 1, "opset": 13}),
        ("QLinearSoftmax", [*operand(3, 8), *terms(1 / 256, 0)], {"axis": 1, "opset": 12}),
        (
            "QLinearAveragePool",
            [*operand(2, 3, 5, 6), *terms(0.01)],
            {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "count_include_pad": 1},
        ),
        ("QLinearGlobalAveragePool", [*operand(2, 3, 5, 6), *terms(0.01)], {}),
        ("QLinearConcat", [*terms(0.03), *operand(2, 3) * 13, *operand(2, 5)], {"axis": -1}),
        ("QGemm", [*operand(3, 8), *BY_COLUMN, SUMS, *terms(0.1)], {"transB": 1, "alpha": 0.5}),
        ("QGemm", [*operand(8, 3), *operand(8, 4), SUMS], {"transA": 1}),
    ],
)
def test_a_quantised_operator_is_within_one_step_of_onnxruntime(op, inputs, attributes):
    model, feeds = contrib_model(op, inputs, attributes)
    [actual], [expected] = run_dougong(model, feeds), run_onnxruntime(model, feeds)
    assert actual.dtype == expected.dtype
    step = 1e-4 if expected.dtype == np.float32 else 1
    assert_same(actual.astype(float), expected.astype(float), rtol=0, atol=step)


def test_a_zero_point_that_is_left_out_is_zero():
    def result(zero_point):
        inputs = [*SIGNED[:2], zero_point, np.float32(0.01), zero_point]
        return run_dougong(*contrib_model("QLinearLeakyRelu", inputs, {}))

    assert_same(result(None), result(np.int8(0)))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("FusedConv", CONV, {"activation": "Elu"}, "Elu"),
        ("FusedConv", CONV, {"activation": "Clip"}, "Clip needs 2 parameters, but has 0"),
        ("QLinearSoftmax", [*operand(3, 8), *terms(1)], {"axis": 0, "opset": 12}, "last axis"),
        (
            "QLinearGlobalAveragePool",
            [*operand(1, 3, 3, 8), *terms(1)],
            {"channels_last": 1},
            "channels_last",
        ),
        ("QLinearConcat", [*terms(1), *operand(3)[:2]], {"axis": 0}, "parts have 2 inputs"),
        ("QGemm", [*operand(3, 3) * 2, None, np.float32(1)], {}, "must come together"),
    ],
)
def test_a_form_that_is_not_read_is_refused(op, inputs, attributes, message):
    with pytest.raises(dougong.Error, match=message):
        open_session(contrib_model(op, inputs, attributes)[0])


@pytest.mark.parametrize(
    ("op", "fused"),
    [("SkipLayerNormalization", "AddLayerNorm"), ("SkipSimplifiedLayerNormalization", "AddRms")],
)
def test_skip_norm_gives_its_sum_and_is_one_step(op, fused, tmp_path):
    beta = ", beta" if fused == "AddLayerNorm" else ""
    model = parse(
        f"""g (float[B,S,8] x, float[B,S,8] skip) => (float[B,S,8] y, float[B,S,8] sum) {{
            y, "", "", sum = com.microsoft.{op}(x, skip, gamma{beta})
        }}""",
        gamma=GAMMA,
        beta=BETA,
    )
    feeds = {"x": X, "skip": SKIP}
    session = check(model, feeds, oracle=run_onnxruntime)
    assert [fused in name for name in ops_after(session)] == [True]
    session.save(tmp_path / "saved.onnx")
    assert_same(run_dougong(onnx.load(tmp_path / "saved.onnx"), feeds), session.run(None, feeds))


@pytest.mark.parametrize(
    ("op", "inputs", "outputs", "message"),
    [
        ("SkipSimplifiedLayerNormalization", [X, SKIP, GAMMA], 2, r"output 1 \(mean\) is not supp"),
        ("SkipLayerNormalization", [X[0], SKIP, GAMMA], 1, "skip has shape .* does not broadcast"),
        ("BiasGelu", [X], 1, r"\(BiasGelu\): input 1 \(B\) is missing"),
    ],
)
def test_refusals(op, inputs, outputs, message):
    with pytest.raises(dougong.Error, match=message):
        open_session(node_model(op, inputs, outputs=outputs, domain="com.microsoft")[0])
