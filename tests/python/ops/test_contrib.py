"""The fused operators that ONNX Runtime writes into files, against ONNX Runtime."""

from itertools import starmap

import numpy as np
import onnx
import pytest

import dougong
from helpers.support import (
    applied,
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
        ("GridSample", [X[None], randn(1, 3, 4, 2)], {"mode": "bicubic", "align_corners": 1}),
        ("TransposeMatMul", [X, SKIP], {"transB": 1, "alpha": 0.5}),
        ("Trilu", [X, np.int64(1)], {"upper": 0}),
        ("SimplifiedLayerNormalization", [X, GAMMA], {"domain": "", "epsilon": 0.1}),
        ("SimplifiedLayerNormalization", [X, randn(3, 8)], {"domain": "", "axis": 1}),
        ("SimplifiedLayerNormalization", [X, randn(3, 8)], {"domain": "", "axis": 1, "outputs": 2}),
        ("SimplifiedLayerNormalization", [X, GAMMA], {"domain": "", "outputs": 2}),
        ("LayerNormalization", [X, GAMMA, BETA], {"domain": "", "opset": 11, "outputs": 3}),
        ("LayerNormalization", [X.astype(np.float16), GAMMA], {"domain": "", "opset": 14}),
        ("LayerNormalization", [X, GAMMA.astype(np.float16)], {"domain": "", "opset": 14}),
        ("SkipLayerNormalization", [X, SKIP, GAMMA], {"outputs": 4}),
        ("SkipSimplifiedLayerNormalization", [X, SKIP, GAMMA], {"outputs": 4}),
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
        ("FusedConv", CONV, {"activation": "HardSwish"}),
        *(
            ("FusedGemm", [X[0], X[1].T], {"activation": name, **parameters})
            for name, parameters in {
                "Elu": {"activation_alpha": 0.3},
                "Celu": {"activation_alpha": 0.3},
                "Selu": {"activation_alpha": 0.3, "activation_gamma": 0.7},
                "ThresholdedRelu": {"activation_alpha": 0.6},
                "Softplus": {},
                "Softsign": {},
            }.items()
        ),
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


def halves(*arrays):
    return [np.asarray(array, np.float16) for array in arrays]


LARGE = 4e4 + 5e3 * X


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("SkipLayerNormalization", halves(LARGE, LARGE, GAMMA), {}),
        ("SkipLayerNormalization", halves(LARGE, SKIP[0], GAMMA, BETA, LARGE[0, 0]), {}),
        ("SkipSimplifiedLayerNormalization", halves(LARGE, LARGE, GAMMA), {}),
        ("BiasGelu", halves(-LARGE, -LARGE[0, 0]), {}),
        ("FusedMatMul", halves(300 * X, 300 * X), {"transB": 1, "alpha": 1 / 64}),
    ],
)
def test_a_step_within_an_operator_does_not_overflow_float16(op, inputs, attributes, optimize):
    def model_in(dtype):
        return node_model(
            op, [x.astype(dtype) for x in inputs], domain="com.microsoft", **attributes
        )

    expected = halves(*run_onnxruntime(*model_in(np.float32)))
    assert np.isfinite(expected).all()
    assert_same(run_dougong(*model_in(np.float16), optimize=optimize), expected)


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
        ("QLinearSoftmax", [*operand(2, 3, 8), *terms(1 / 256, 0)], {"axis": 1, "opset": 12}),
        ("QLinearGlobalAveragePool", [*operand(2, 3, 5, 6), *terms(0.01)], {"channels_last": 1}),
        (
            "QLinearAveragePool",
            [*operand(2, 5, 6, 3), *terms(0.01)],
            {"kernel_shape": [3, 2], "channels_last": 1},
        ),
        (
            "QLinearAveragePool",
            [*operand(2, 3, 6, 5), *terms(0.01)],
            {
                "kernel_shape": [3, 2],
                "strides": [2, 3],
                "pads": [1, 0, 1, 0],
                "ceil_mode": 1,
                "count_include_pad": 1,
            },
        ),
        ("NhwcMaxPool", [codes(2, 5, 6, 3)], {"kernel_shape": [3, 2], "strides": [2, 1]}),
        ("QLinearConv", [*operand(2, 3, 7), *operand(4, 3, 2), *terms(0.1), SUMS], {}),
        (
            "QLinearConv",
            [*operand(2, 5, 6, 3), *operand(4, 3, 2, 2), *terms(0.1), SUMS],
            {"channels_last": 1, "pads": [1, 0, 0, 1]},
        ),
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


def test_the_steps_of_a_quantised_softmax_are_rounded_down():
    inputs = [np.uint8([[0, 255], [7, 7]]), *terms(1), *terms(1 / 255, 0)]
    check(*contrib_model("QLinearSoftmax", inputs, {"opset": 13}), oracle=run_onnxruntime)


def test_a_zero_point_that_is_left_out_is_zero():
    def result(zero_point):
        inputs = [*SIGNED[:2], zero_point, np.float32(0.01), zero_point]
        return run_dougong(*contrib_model("QLinearLeakyRelu", inputs, {}))

    assert_same(result(None), result(np.int8(0)))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("FusedConv", CONV, {"activation": "Mish"}, "Mish"),
        ("FusedConv", CONV, {"activation": "Clip"}, "Clip needs 2 parameters, but has 0"),
        ("NhwcMaxPool", [codes(3, 8)], {"kernel_shape": [2]}, "rank of 3 or more"),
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


IDS = np.int32([[3, 0, 6], [1, 1, 5]])
TABLES = [randn(7, 8), randn(5, 8), randn(2, 8), GAMMA, BETA]
MASK = np.int32([[1, 2, 1], [1, 0, 0]])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("has_segments", [False, True])
@pytest.mark.parametrize("rest", [[], [MASK], [MASK, IDS % 5], [None, IDS[:1] % 5]])
def test_embed_layer_normalization(rest, has_segments, dtype):
    inputs = [IDS, IDS % 2, *(x.astype(dtype) for x in TABLES), *rest]
    if not has_segments:
        inputs[1] = inputs[4] = None
    attributes = {"constants": range(2, 7), "epsilon": 1e-3, "domain": "com.microsoft"}
    case = node_model("EmbedLayerNormalization", inputs, outputs=3, **attributes)
    check(*case, oracle=run_onnxruntime)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("has_segments", [False, True])
def test_embed_layer_normalization_in_8_bits(has_segments, dtype):
    inputs = [IDS, IDS % 2, *(dtype(abs(x) * 30) for x in TABLES), MASK]
    inputs += [*np.float32([0.1, 0.2, 0.3, 0.04, 0.05]), *dtype([20, 21, 22, 23, 24])]
    if not has_segments:
        inputs[1] = inputs[4] = inputs[10] = inputs[15] = None
    case = node_model("QEmbedLayerNormalization", inputs, outputs=2, domain="com.microsoft")
    check(*case, oracle=run_onnxruntime)


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize(
    ("n", "k", "block_size"), [(5, 64, 32), (7, 37, 16), (300, 512, 64), (301, 477, 256)]
)
def test_matmul_bnb4(n, k, block_size, quant_type, tmp_path):
    rng = np.random.default_rng(0)
    inputs = [
        randn(2, 3, k),
        rng.integers(0, 256, -(-n * k // 2), np.uint8),
        np.float32(rng.uniform(0, 0.2, -(-n * k // block_size))),
    ]
    sizes = {"N": n, "K": k, "block_size": block_size}
    model, feeds = node_model(
        "MatMulBnb4",
        inputs,
        constants=(1, 2),
        domain="com.microsoft",
        quant_type=quant_type,
        **sizes,
    )
    session = check(model, feeds, oracle=run_onnxruntime)
    session.save(tmp_path / "saved.onnx")
    assert_same(run_dougong(onnx.load(tmp_path / "saved.onnx"), feeds), session.run(None, feeds))
    is_narrow = quant_type == 0 and k % block_size == 0
    assert len(applied(session, "dequantize-late")) == is_narrow


@pytest.mark.parametrize(
    ("op", "inputs", "outputs", "message"),
    [
        ("SkipLayerNormalization", [X[0], SKIP, GAMMA], 1, "skip has shape .* does not broadcast"),
        ("EmbedLayerNormalization", [IDS, None, *TABLES], 1, "must come together"),
        ("EmbedLayerNormalization", [IDS, IDS[:1], *TABLES], 1, "segment_ids has shape"),
        ("BiasGelu", [X], 1, r"\(BiasGelu\): input 1 \(B\) is missing"),
    ],
)
def test_refusals(op, inputs, outputs, message):
    with pytest.raises(dougong.Error, match=message):
        open_session(node_model(op, inputs, outputs=outputs, domain="com.microsoft")[0])
