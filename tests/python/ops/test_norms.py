"""LayerNormalization, RMSNormalization, and the norms that add first."""

import ml_dtypes
import numpy as np
import pytest

import dougong
from helpers.support import (
    assert_same,
    check,
    node_model,
    parse,
    randn,
    run_dougong,
    run_onnxruntime,
)

F16, BF16, F32, F64 = np.float16, ml_dtypes.bfloat16, np.float32, np.float64


def normalise(x, gamma, beta=0, *, axis=-1, epsilon=1e-5, centred=True):
    """Returns y, mean and rstd, in float64."""
    x, gamma, beta = (np.asarray(value).astype(F64) for value in (x, gamma, beta))
    axes = tuple(range(axis % x.ndim, x.ndim))
    mean = x.mean(axes, keepdims=True) * centred
    rstd = 1 / np.sqrt(np.square(x - mean).mean(axes, keepdims=True) + F64(F32(epsilon)))
    return (x - mean) * rstd * gamma + beta, mean, rstd


# ---- ONNX's operators ----

# x, axis and the parameters
SHAPES = [
    ((5,), 0, (5,)),
    ((70, 130), -1, (130,)),
    ((2, 3, 4, 5), 2, (4, 5)),
    ((2, 3, 4, 5), -4, (2, 3, 4, 5)),
    ((2, 3, 20), -1, (1, 1, 20)),
    ((2, 3, 20), -1, (2, 1, 20)),
    ((2, 3, 20), -1, (3, 20)),
    ((2, 3, 20), -1, (3, 1)),
    ((2, 3, 20), 1, (20,)),
    ((2, 3, 1), -1, ()),
    ((4, 6), 1, ()),
    ((0, 6), 1, (6,)),
]


@pytest.mark.parametrize(("shape", "axis", "parameters"), SHAPES)
@pytest.mark.parametrize("with_bias", [False, True])
def test_layer_normalization(shape, axis, parameters, with_bias):
    inputs = [randn(*shape), randn(*parameters, seed=1), randn(*parameters, seed=2)]
    check(*node_model("LayerNormalization", inputs[: 2 + with_bias], outputs=3, axis=axis))


@pytest.mark.parametrize(("shape", "axis", "parameters"), SHAPES)
def test_rms_normalization(shape, axis, parameters):
    inputs = [randn(*shape), randn(*parameters, seed=1)]
    check(*node_model("RMSNormalization", inputs, opset=23, axis=axis, epsilon=0.25))


@pytest.mark.parametrize("dtype", [F16, BF16, F32, F64])
@pytest.mark.parametrize(("stash_type", "stash_dtype"), [(1, F32), (16, BF16)])
def test_layer_normalization_dtypes(dtype, stash_type, stash_dtype):
    inputs = [randn(3, 50, dtype=dtype), randn(50, dtype=dtype), randn(50, dtype=dtype, seed=1)]
    y, mean, rstd = normalise(*inputs)
    model, feeds = node_model("LayerNormalization", inputs, outputs=3, stash_type=stash_type)
    expected = [y.astype(dtype), mean.astype(stash_dtype), rstd.astype(stash_dtype)]
    assert_same(run_dougong(model, feeds), expected)


@pytest.mark.parametrize("dtypes", [(F16, F32), (F32, F16), (BF16, F16), (F64, F64), (F32, F64)])
def test_rms_normalization_gives_the_dtype_of_its_scale(dtypes):
    inputs = [randn(3, 50, dtype=dtypes[0]), randn(50, dtype=dtypes[1])]
    y, _, _ = normalise(*inputs, centred=False)
    actual = run_dougong(*node_model("RMSNormalization", inputs, opset=23))
    assert_same(actual, [y.astype(dtypes[1])])


def test_large_mean():
    inputs = [randn(4, 768) + F32(1e5), randn(768)]
    y, _, _ = normalise(*inputs)
    assert_same(run_dougong(*node_model("LayerNormalization", inputs)), [y.astype(F32)])


def test_an_output_may_be_skipped():
    text = "g (float[3,8] x) => (float[3,1] r) { y, , r = LayerNormalization(x, w) }"
    check(parse(text, w=randn(8)), {"x": randn(3, 8)}, oracle=run_onnxruntime)


@pytest.mark.parametrize(
    ("inputs", "attributes", "message"),
    [
        ([randn(2, 3), randn(4)], {}, r"Scale has shape \[4\], which does not broadcast"),
        ([randn(1, 3), randn(3), randn(2, 3)], {}, r"B has shape \[2, 3\]"),
        ([randn(2, 3), randn(3)], {"axis": 2}, "axis 2 is out of range"),
        ([randn(2, 3), randn(3)], {"stash_type": 7}, "stash_type 7"),
        ([randn(2, 3), randn(3, dtype=F16)], {}, "float16"),
    ],
)
def test_layer_normalization_refuses(inputs, attributes, message):
    with pytest.raises(dougong.Error, match=message):
        run_dougong(*node_model("LayerNormalization", inputs, **attributes))


# ---- Add, then normalise ----


def operands(shapes, dtypes):
    pairs = enumerate(zip(shapes, dtypes, strict=False))
    return [randn(*shape, dtype=dtype, seed=seed) for seed, (shape, dtype) in pairs]


def check_add_norm(op, inputs, expected, **attributes):
    model, feeds = node_model(op, inputs, outputs=len(expected), domain="dougong", **attributes)
    check(model, feeds, oracle=lambda *_: expected)


# The dtypes are those of x1, x2, gamma, beta and bias.
@pytest.mark.parametrize(
    ("op", "dtypes"),
    [
        ("AddLayerNorm", [F32] * 4),
        ("AddLayerNorm", [F32] * 5),
        ("AddLayerNorm", [F16] * 5),
        ("AddLayerNorm", [BF16, BF16, F32, F32, BF16]),
        ("AddLayerNorm", [F16, F32, F32, F32, F32]),
        ("AddLayerNorm", [F32, BF16, F32, F32]),
        ("InplaceAddLayerNorm", [BF16] * 5),
        ("InplaceAddLayerNorm", [F16, F16, F32, F32]),
    ],
)
@pytest.mark.parametrize(("gamma", "bias"), [((21,), (21,)), ((3, 21), (2, 3, 21))])
def test_add_layer_norm(op, dtypes, gamma, bias):
    inputs = operands([(2, 3, 21), (2, 3, 21), gamma, gamma, bias], dtypes)
    x = sum(addend.astype(F32) for addend in inputs[:2] + inputs[4:])
    y, mean, rstd = normalise(x, *inputs[2:4], axis=-len(gamma), epsilon=0.5)
    dtype = dtypes[0] if dtypes[0] == dtypes[1] else F32
    expected = [y.astype(dtype), mean.astype(F32), rstd.astype(F32), x.astype(dtype)]
    check_add_norm(op, inputs, expected, epsilon=0.5)


@pytest.mark.parametrize("op", ["AddRmsNorm", "InplaceAddRmsNorm"])
@pytest.mark.parametrize("dtype", [F16, BF16, F32])
def test_add_rms_norm(op, dtype):
    inputs = operands([(5, 40), (5, 40), (40,)], [dtype] * 3)
    inputs[0][0] = -inputs[1][0]  # a row that shows the default epsilon
    x = inputs[0].astype(F32) + inputs[1].astype(F32)
    y, _, rstd = normalise(x, inputs[2], epsilon=1e-6, centred=False)
    check_add_norm(op, inputs, [y.astype(dtype), rstd.astype(F32), x.astype(dtype)])


@pytest.mark.parametrize("second", ["q", "p"])
def test_in_place_on_intermediate_values(second):
    text = f"""g (float[50,33] a, float[50,33] b) => (float[50,33] z) {{
        p = Neg(a)
        q = Neg(b)
        y, mean, rstd, x = dougong.InplaceAddLayerNorm(p, {second}, gamma, gamma)
        z = Sub(y, x)
    }}"""
    a, b, gamma = randn(50, 33), randn(50, 33, seed=1), randn(33)
    x = -a - (b if second == "q" else a)
    z = normalise(x, gamma, gamma)[0] - x
    check(parse(text, gamma=gamma), {"a": a, "b": b}, oracle=lambda *_: [z.astype(F32)])


FITTING = [(2, 4), (2, 4), (4,), (4,), (4,)]


@pytest.mark.parametrize(
    ("op", "shapes", "dtypes", "message"),
    [
        ("AddLayerNorm", [(2, 4), (1, 4), (4,), (4,)], [F32] * 4, "x2 has shape"),
        ("AddLayerNorm", [(2, 4), (2, 4), (1,), (1,)], [F32] * 4, "gamma has shape"),
        ("AddLayerNorm", [(2, 4), (2, 4), (4,), (2, 4)], [F32] * 4, "beta has shape"),
        ("AddLayerNorm", [*FITTING[:4], (1, 4)], [F32] * 5, "bias has shape"),
        ("AddLayerNorm", FITTING, [F16, BF16, F32, F32], "one must be float32"),
        ("AddLayerNorm", FITTING, [F16, F32, F16, F16], "gamma is float16"),
        ("AddLayerNorm", FITTING, [F16, F16, F32, F32, F32], "bias is float32"),
        ("AddLayerNorm", FITTING, [F64] * 4, "float64"),
        ("InplaceAddLayerNorm", FITTING, [F16, F32, F32, F32], "float16"),
        ("AddRmsNorm", FITTING, [F16, F16, F32], "float32"),
        ("AddRmsNorm", [(4,), (4,), (1, 4)], [F32] * 3, "gamma has shape"),
        ("AddRmsNorm", [(), (), ()], [F32] * 3, "rank 0"),
        ("AddRmsNorm", [(1,) * 9, (1,) * 9, (1,)], [F32] * 3, "rank 9"),
    ],
)
def test_add_norms_refuse(op, shapes, dtypes, message):
    with pytest.raises(dougong.Error, match=message):
        run_dougong(*node_model(op, operands(shapes, dtypes), domain="dougong"))
