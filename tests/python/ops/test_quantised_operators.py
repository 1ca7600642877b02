"""ONNX's and ONNX Runtime's quantisation operators, against ONNX's reference and numpy."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import dougong
from helpers.support import (
    assert_identical,
    assert_same,
    check,
    node_model,
    open_session,
    parse,
    randn,
    run_dougong,
    run_onnxruntime,
)
from passes.tables.quantised import codes, scales

MICROSOFT = "com.microsoft"
BYTES = [np.int8, np.uint8]
INTEGER_CODES = [*BYTES, np.int16, np.uint16, ml_dtypes.int4, ml_dtypes.uint4]
FLOAT_CODES = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn]

# For an x of [3, 7, 21]: the scale's shape, and the attributes.
GRANULARITIES = [
    ((), {}),
    ((7,), {}),
    ((21,), {"axis": -1}),
    ((3, 2, 21), {"axis": 1, "block_size": 4}),
    ((3, 7, 3), {"axis": 2, "block_size": 8}),
]


@pytest.mark.parametrize("dtype", INTEGER_CODES + FLOAT_CODES)
@pytest.mark.parametrize(("shape", "attributes"), GRANULARITIES)
def test_quantising_and_back(dtype, shape, attributes):
    x, scale = 3 * randn(3, 7, 21), scales(*shape)
    is_integer = dtype in INTEGER_CODES
    zero_point = codes(*shape, dtype=dtype) if is_integer else np.zeros(shape, dtype)
    model, feeds = node_model("QuantizeLinear", [x, scale, zero_point], opset=23, **attributes)
    [y] = check(model, feeds).run(None, feeds)
    check(*node_model("DequantizeLinear", [y, scale, zero_point], opset=23, **attributes))


@pytest.mark.parametrize("dtype", BYTES)
def test_ties_go_to_even_and_the_ends_saturate(dtype):
    x = np.array([*np.arange(-9, 9) + 0.5, 1e30, -1e30, np.inf, -np.inf], np.float32)
    check(*node_model("QuantizeLinear", [x, np.float32(1), dtype(3)]), oracle=run_onnxruntime)


@pytest.mark.parametrize(
    "x", [randn(70, 301), abs(randn(9)), -abs(randn(65)), np.zeros(5, np.float32), randn()]
)
def test_dynamic_quantisation(x):
    check(*node_model("DynamicQuantizeLinear", [x], outputs=3), rtol=0, atol=0)


@pytest.mark.parametrize("position", [0, 20_000])
def test_a_nan_shows_in_the_dynamic_scale(position):
    x = randn(20_001)
    x[position] = np.nan
    assert np.isnan(run_dougong(*node_model("DynamicQuantizeLinear", [x], outputs=3))[1])


# The shapes of a, b and their zero points.
PRODUCTS = [
    ((5, 33), (33, 70), (), ()),
    ((2, 9, 64), (64, 3), (1,), (3,)),
    ((7, 5), (5, 7), (7, 1), (1, 7)),
    ((2, 3, 4, 9), (3, 9, 5), (2, 3, 4, 1), (3, 1, 5)),
    ((4, 9), (2, 9, 5), (), (5,)),
    ((9,), (9, 5), (), ()),
    ((4, 9), (9,), (), ()),
    ((4, 0), (0, 5), (), ()),
]


@pytest.mark.parametrize("shapes", PRODUCTS, ids=str)
@pytest.mark.parametrize("a_dtype", BYTES)
@pytest.mark.parametrize("b_dtype", BYTES)
@pytest.mark.parametrize("constants", [(), (1, 3)])
def test_matmul_integer(shapes, a_dtype, b_dtype, constants):
    dtypes = [a_dtype, b_dtype] * 2
    inputs = [codes(*shape, dtype=dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]
    a, b, a_zero, b_zero = (value.astype(np.int32) for value in inputs)
    actual = run_dougong(*node_model("MatMulInteger", inputs, constants=constants))
    assert_same(actual, [(a - a_zero) @ (b - b_zero)])


def test_a_vector_of_zero_points_serves_the_rows_of_a():
    a, b, zero = codes(6, 6), codes(6, 6, dtype=np.int8), codes(6)
    expected = (a.astype(np.int32) - zero[:, None]) @ b
    assert_same(run_dougong(*node_model("MatMulInteger", [a, b, zero])), [expected])


@pytest.mark.parametrize("shapes", PRODUCTS[:5], ids=str)
@pytest.mark.parametrize("dtype", BYTES)
def test_qlinear_matmul(shapes, dtype):
    a, b, a_zero, b_zero = (codes(*shape, dtype=dtype) for shape in shapes)
    a_scale, b_scale = (2 ** np.round(np.log2(scales(*shape))) for shape in shapes[2:])
    inputs = [a, a_scale, a_zero, b, b_scale, b_zero, np.float32(0.5), dtype(9)]
    check(*node_model("QLinearMatMul", inputs, constants=[3]))


def test_the_short_forms_of_dynamic_quantisation():
    b = [codes(20, 9), scales(9), codes(9), randn(9)]
    model = node_model("DynamicQuantizeMatMul", [randn(2, 5, 20), *b], domain=MICROSOFT)
    check(*model, oracle=run_onnxruntime)
    inputs = [codes(5, 20), b[0], scales(), b[1], codes(), *b[2:]]
    check(*node_model("MatMulIntegerToFloat", inputs, domain=MICROSOFT), oracle=run_onnxruntime)


# ---- Weights in blocks ----


def pack(values, bits):
    """Along the last axis, the earlier in the lower bits of a byte."""
    per_byte = 8 // bits
    padded = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % per_byte)])
    shifted = padded.reshape(*values.shape[:-1], -1, per_byte) << np.arange(0, 8, bits)
    return shifted.sum(-1).astype(np.uint8)


def nbits_case(rows, k, n, bits, block, zero_points, *, dtype=np.float32, **attributes):
    """Returns the inputs, the attributes and the dequantised weight."""
    blocks = -(-k // block)
    values, zeros = codes(n, blocks, block) >> (8 - bits), codes(n, blocks) >> (8 - bits)
    given = pack(zeros, bits)
    if zero_points == "float":
        zeros = given = (zeros + 0.25).astype(dtype)
    elif zero_points == "none":
        zeros, given = np.full_like(zeros, 1 << (bits - 1)), None
    scale = (scales(n, blocks) / (1 << bits)).astype(dtype)
    weight = (values - zeros[..., None].astype(np.float64)) * scale[..., None]
    a, bias = randn(*rows, k, dtype=dtype), randn(n, dtype=dtype)
    attributes |= {"K": k, "N": n, "bits": bits, "block_size": block, "domain": MICROSOFT}
    return (
        [a, pack(values, bits), scale, given, None, bias],
        attributes,
        weight.reshape(n, -1)[:, :k].T,
    )


@pytest.mark.parametrize("rows", [(), (3,), (2, 25)])
@pytest.mark.parametrize(("k", "n", "block"), [(16, 1, 16), (301, 70, 32), (200, 130, 128)])
@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zero_points", ["none", "packed", "float"])
def test_matmul_nbits(rows, k, n, block, bits, zero_points):
    inputs, attributes, weight = nbits_case(rows, k, n, bits, block, zero_points)
    expected = (inputs[0] @ weight + inputs[5]).astype(np.float32)
    for constants in [(), (1, 2, 3, 5)]:
        model, feeds = node_model("MatMulNBits", inputs, constants=constants, **attributes)
        assert_same(run_dougong(model, feeds), [expected])


@pytest.mark.parametrize("zero_points", ["none", "packed", "float"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_matmul_nbits_as_onnxruntime_has_it(zero_points, dtype, tmp_path):
    inputs, attributes, _ = nbits_case((5,), 96, 70, 4, 32, zero_points, dtype=dtype)
    inputs[2:4] = [terms if terms is None else terms.ravel() for terms in inputs[2:4]]
    model, feeds = node_model("MatMulNBits", inputs, constants=[1, 2, 3], **attributes)
    session = check(model, feeds, oracle=run_onnxruntime)
    session.save(tmp_path / "saved.onnx")
    assert_identical(
        run_dougong(onnx.load(tmp_path / "saved.onnx"), feeds), session.run(None, feeds)
    )


@pytest.mark.parametrize("rows", [1, 3, 50])
@pytest.mark.parametrize(("k", "block"), [(301, 32), (48, 16), (640, 128)])
@pytest.mark.parametrize("zero_points", ["none", "packed", "float"])
def test_accuracy_level_4_rounds_each_block_of_a_to_int8(rows, k, block, zero_points):
    inputs, attributes, weight = nbits_case((rows,), k, 70, 4, block, zero_points, accuracy_level=4)
    blocks = np.pad(inputs[0], [(0, 0), (0, -k % block)]).reshape(rows, -1, block)
    scale = abs(blocks).max(-1, keepdims=True) / np.float32(127)
    a = (np.rint(blocks / scale) * scale).reshape(rows, -1)[:, :k]
    model, feeds = node_model("MatMulNBits", inputs, constants=[1, 2, 3], **attributes)
    actual = run_dougong(model, feeds, threads=1)
    assert_same(actual, [(a @ weight + inputs[5]).astype(np.float32)])
    assert_identical(run_dougong(model, feeds, threads=3), actual)


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize(
    ("dtype", "bits", "gather_axis", "quantize_axis"),
    [
        (np.uint8, 8, 0, 2),
        (np.uint8, 4, 0, 2),
        (np.uint8, 2, 0, 2),
        (ml_dtypes.int4, 4, 0, 1),
        (ml_dtypes.int4, 4, 1, 1),
        (ml_dtypes.uint4, 4, 2, 2),
        (ml_dtypes.uint4, 4, 1, 2),
    ],
)
def test_gather_block_quantized(has_zero_points, dtype, bits, gather_axis, quantize_axis):
    shape = [5, 19, 48]
    blocks = [-(-size // 16) if axis == quantize_axis else size for axis, size in enumerate(shape)]
    data, zeros = codes(*shape, dtype=dtype), codes(*blocks, dtype=dtype)
    if dtype == np.uint8:
        data, zeros = pack(data >> (8 - bits), bits), pack(zeros >> (8 - bits), bits)
    inputs = [
        data,
        np.array([[4, 0], [-2, 4]]),
        scales(*blocks),
        zeros if has_zero_points else None,
    ]
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis}
    model, feeds = node_model(
        "GatherBlockQuantized",
        inputs,
        constants=[0, 2, 3],
        domain=MICROSOFT,
        block_size=16,
        bits=bits,
        **axes,
    )
    check(model, feeds, oracle=run_onnxruntime)


@pytest.mark.parametrize("form", ["none", "packed", "float"])
@pytest.mark.parametrize("k", [48, 40])
def test_matmul_nbits_whose_rows_name_their_blocks(k, form):
    """Against the schema's formula: with g_idx, ONNX Runtime ignores packed zero points."""
    groups = np.random.default_rng(0).permutation(k).astype(np.int32) // 16
    a, weight, bias = randn(2, 3, k), codes(5, 48) >> 4, randn(5)
    zeros = np.full((5, 3), 8, np.uint8) if form == "none" else codes(5, 3) >> 4
    given = {"none": None, "packed": pack(zeros, 4), "float": np.float32(zeros)}[form]
    inputs = [a, pack(weight.reshape(5, 3, 16), 4), scales(5, 3), given, groups, bias]
    model, feeds = node_model(
        "MatMulNBits", inputs, constants=range(1, 6), domain=MICROSOFT, K=k, N=5, block_size=16
    )
    real = (np.float32(weight[:, :k]) - zeros[:, groups]) * scales(5, 3)[:, groups]
    check(model, feeds, oracle=lambda *_: [a @ real.T + bias])


def gather_codes(data, indices, table_scales, **attributes):
    inputs = [data, np.array(indices), table_scales]
    return node_model(
        "GatherBlockQuantized", inputs, constants=[0, 2], domain=MICROSOFT, **attributes
    )


@pytest.mark.parametrize("gather_axis", [0, 1])
def test_gather_block_quantized_gives_zeros_for_an_index_out_of_range(gather_axis):
    data, indices = codes(32, 32, dtype=ml_dtypes.int4), [1, 32, -33, -32, 2**62]
    model, feeds = gather_codes(
        data, indices, scales(32, 2), block_size=16, gather_axis=gather_axis
    )
    check(model, feeds, oracle=run_onnxruntime)


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
@pytest.mark.parametrize(
    ("block_size", "blocks"), [(16, (5, 3)), (16, (1, 3)), (0, (5, 1)), (0, (1, 1))]
)
def test_gather_block_quantized_of_float_codes(dtype, block_size, blocks):
    data = randn(5, 40, dtype=dtype)
    model, feeds = gather_codes(data, [4, 0, -2], scales(*blocks), block_size=block_size)
    check(model, feeds, oracle=run_onnxruntime)


@pytest.mark.parametrize("dtype", [np.int16, np.uint16, ml_dtypes.int4, ml_dtypes.uint4])
def test_onnxruntimes_own_quantize_linear_is_saved_as_the_standard_one(dtype, tmp_path):
    body = """q = com.microsoft.QuantizeLinear<axis=0>(x, s, z)
              y = com.microsoft.DequantizeLinear<axis=0>(q, s, z)"""
    weights = {"s": np.float32([0.1, 0.3, 0.5]), "z": np.array([1, 2, 3]).astype(dtype)}
    model = parse(f"g (float[3,8] x) => (float[3,8] y) {{ {body} }}", weights, opset=13)
    feeds = {"x": randn(3, 8)}
    check(model, feeds, oracle=run_onnxruntime).save(tmp_path / "saved.onnx")
    saved = onnx.load(tmp_path / "saved.onnx")
    onnx.checker.check_model(saved, full_check=True)
    check(saved, feeds, oracle=run_onnxruntime)


# ---- Refusals ----

X, ONE = randn(3, 8), np.float32(1)
NBITS, NBITS_ATTRIBUTES, _ = nbits_case((2,), 32, 4, 4, 16, "packed")
TABLE = {"domain": MICROSOFT, "block_size": 16, "bits": 8}


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("QuantizeLinear", [X, scales(3)], {}, r"shape \[3\], but x .* needs \[8\]"),
        ("QuantizeLinear", [X, scales(3, 3)], {"block_size": 4}, r"needs \[3, 2\]"),
        ("QuantizeLinear", [X, scales(8), codes(3)], {}, "the zero point has shape"),
        ("QuantizeLinear", [X, scales(8)], {"axis": 2}, "axis 2"),
        ("QuantizeLinear", [X, ONE], {"block_size": -1}, "negative"),
        ("QuantizeLinear", [X, ONE], {"output_dtype": 18}, "output_dtype .*fnuz is not supported"),
        ("QuantizeLinear", [X, ONE, codes()], {"output_dtype": 3}, "the zero point is uint8"),
        ("MatMulInteger", [codes(3, 8), codes(7, 2)], {}, "inner sizes"),
        ("MatMulInteger", [codes(3, 8), codes(8, 2), codes(8)], {}, "one for each row of A"),
        ("MatMulInteger", [codes(3, 8), codes(8, 2), None, codes(2, 1)], {}, "each column of B"),
        ("MatMulNBits", NBITS, NBITS_ATTRIBUTES | {"bits": 3}, "bits 3"),
        ("MatMulNBits", NBITS, NBITS_ATTRIBUTES | {"block_size": 24}, "block_size 24"),
        ("MatMulNBits", NBITS, NBITS_ATTRIBUTES | {"N": 5}, r"B has shape \[4, 2, 8\]"),
        ("MatMulNBits", NBITS, NBITS_ATTRIBUTES | {"K": 31}, "inner sizes"),
        ("MatMulNBits", NBITS, NBITS_ATTRIBUTES | {"K": 0}, "K 0"),
        ("MatMulNBits", [*NBITS[:2], scales(7)], NBITS_ATTRIBUTES, "scales has shape"),
        ("MatMulNBits", [*NBITS[:3], codes(4, 2)], NBITS_ATTRIBUTES, "zero_points has shape"),
        ("MatMulNBits", [*NBITS[:4], np.full(32, 2, np.int32)], NBITS_ATTRIBUTES, "index 2"),
        ("MatMulNBits", [*NBITS[:5], randn(3)], NBITS_ATTRIBUTES, "bias has shape"),
        (
            "GatherBlockQuantized",
            [codes(3, 32), [0], scales(3, 1)],
            TABLE,
            r"must have shape \[3, 2\]",
        ),
    ],
)
def test_refusals(op, inputs, attributes, message):
    model, feeds = node_model(op, inputs, **attributes)
    with pytest.raises(dougong.Error, match=message):
        open_session(model).run(None, feeds)
