"""The narrow dtypes and the operators that make and move them, against numpy and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import dougong
from helpers.quant_reference import (
    CANN_CODE,
    E2M1,
    E4M3,
    E5M2,
    E8M0,
    HIF8,
    INT8,
    LIMIT,
    hif8_decode,
    hif8_encode,
    mx_quant,
    row_quant,
    widen,
)
from helpers.support import (
    assert_identical,
    assert_same,
    decisions,
    node_model,
    open_session,
    parse,
    randn,
    run_dougong,
)

FLOATS = [np.float32, np.float16, ml_dtypes.bfloat16]
ROW_TYPES = [INT8, E4M3, E5M2, HIF8]
MX_TYPES = [E4M3, E5M2, E2M1]
SHAPES = [(1,), (5, 7), (3, 32), (2, 3, 64), (700, 97), (3, 1000), (0, 8), (4, 0)]


def run(op, inputs, outputs=1, **attributes):
    """Runs the tuned kernels, and the reference path by folding; they must give the same bytes."""
    node = {"outputs": outputs, "domain": "dougong", **attributes}
    tuned = run_dougong(*node_model(op, inputs, **node), threads=3)
    assert_identical(
        run_dougong(*node_model(op, inputs, constants=range(len(inputs)), **node)), tuned
    )
    return tuned


def hard_values(dtype):
    """Every value of the dtype, every tie between two, and the floats on both sides of those."""
    values = widen(np.arange(16 if dtype == E2M1 else 256, dtype=np.uint8).view(dtype))
    values = np.unique(values[np.abs(values) <= LIMIT[dtype]])
    points = np.concatenate([values, (values[:-1] + values[1:]) / 2])
    return np.concatenate([points, np.nextafter(points, 0), np.nextafter(points, 2 * points)])


# ---- The oracle's own HiFloat8 ----


def test_hifloat8_samples():
    samples = {0x08: 1, 0x0C: 1.5, 0x10: 2, 0x18: 0.5, 0x40: 16, 0x6E: 32768}
    samples |= {0x7E: 2**-15, 0x01: 2**-22, 0xEF: -np.inf}
    assert hif8_decode(list(samples)).tolist() == list(samples.values())
    assert hif8_encode(hif8_decode(np.arange(256))).tolist() == list(range(256))
    assert hif8_encode([1.0625, 2**-23, -(2**-24), 40959, 40960]).tolist() == [9, 1, 0, 0x6E, 0x6F]


# ---- Cast ----


def cast(x, dtype, **attributes):
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return run("Cast", [x], domain="", opset=24, to=to, **attributes)[0]


@pytest.mark.parametrize("dtype", [*MX_TYPES, E8M0, ml_dtypes.int4, ml_dtypes.uint4], ids=str)
def test_cast_of_every_code(dtype):
    n_codes = 256 if "8" in np.dtype(dtype).name else 16
    x = (np.arange(40001) % n_codes).astype(np.uint8).view(dtype)
    for wide in [np.float32, np.float64]:
        assert_same(cast(x, wide), x.astype(wide), rtol=0, atol=0)
        assert_same(cast(x.astype(wide), dtype, saturate=0), x)


@pytest.mark.parametrize("dtype", MX_TYPES, ids=str)
def test_cast_rounds_and_saturates(dtype):
    beyond = LIMIT[dtype] * np.float32([1.03, 1.04, 1.07, 1.08, -3, np.inf, -np.inf])
    x = np.concatenate([hard_values(dtype), beyond, np.float32([464, 61440, 1e-40])])
    assert_identical([cast(x, dtype)], [np.clip(x, -LIMIT[dtype], LIMIT[dtype]).astype(dtype)])
    assert_same(cast(x, dtype, saturate=0), x.astype(dtype))


def test_cast_of_a_double_rounds_once():
    assert cast(np.array([1.0625 + 1e-12]), E4M3).astype(float) == 1.125


@pytest.mark.parametrize(
    ("round_mode", "saturate", "codes"),
    [
        ("up", 1, [0, 1, 127, 128, 128, 254, 255]),
        ("down", 1, [0, 0, 127, 127, 127, 254, 255]),
        ("nearest", 0, [255, 1, 127, 127, 128, 255, 255]),
    ],
)
def test_cast_to_e8m0(round_mode, saturate, codes):
    x = np.float32([0, 1.5 * 2**-127, 1, 1.49, 1.5, np.inf, np.nan])
    assert cast(x, E8M0, round_mode=round_mode, saturate=saturate).view(np.uint8).tolist() == codes
    with pytest.raises(dougong.Error, match='round_mode "rint" is not'):
        cast(x, E8M0, round_mode="rint")


# ---- DynamicQuant ----


def dynamic_quant(*inputs, dtype=INT8):
    return run("DynamicQuant", inputs, 2, dst_type=CANN_CODE[dtype])


def test_example_row():
    row = np.float32([[2.193176, -1.075766], [0, 0]])
    y, scale = dynamic_quant(row)
    assert y.tolist() == [[127, -62], [0, 0]]
    np.testing.assert_allclose(scale, [0.0172691, 0], rtol=1e-5)

    y, scale = run("DynamicMxQuant", [row[0]], 2, dst_type=36)
    assert y.astype(float).tolist() == [288, -144]
    assert scale.view(np.uint8).tolist() == [[120, 0]]


@pytest.mark.parametrize("source", FLOATS)
@pytest.mark.parametrize("dtype", ROW_TYPES, ids=str)
def test_dynamic_quant(dtype, source):
    for shape in SHAPES:
        x = randn(*shape, dtype=source)
        x[1:2] = 0
        assert_identical(dynamic_quant(x, dtype=dtype), row_quant(x, dtype))


@pytest.mark.parametrize("dtype", ROW_TYPES, ids=str)
def test_every_code_and_tie(dtype):
    x = hard_values(dtype)
    x = x[np.abs(x) <= LIMIT[dtype]]
    y, scale = dynamic_quant(x, dtype=dtype)
    assert scale == 1
    assert_identical([y], row_quant(x, dtype)[:1])


def test_a_row_with_nan_or_infinity_shows_in_its_scale():
    y, scale = dynamic_quant(np.float32([[1, np.nan, 2], [1, -np.inf, 2]]))
    np.testing.assert_array_equal(scale, [np.nan, np.inf])
    assert not y.any()


@pytest.mark.parametrize("source", FLOATS)
def test_smoothing(source):
    x, factors = randn(2, 200, 70, dtype=source), randn(4, 70, dtype=source)
    wide = x.astype(np.float32)
    assert_identical(
        dynamic_quant(x, factors[0]), row_quant(wide * factors[0].astype(np.float32), INT8)
    )

    by_row = np.zeros((400, 70), np.float32)  # the rows past the last group give zeros
    by_row[:390] = np.repeat(factors, [3, 0, 300, 87], axis=0)
    assert_identical(
        dynamic_quant(x, factors, np.int32([3, 3, 303, 390])),
        row_quant(wide * by_row.reshape(x.shape), INT8),
    )


# ---- DynamicMxQuant ----


def assert_mx_quant(x, dtype):
    assert_identical(run("DynamicMxQuant", [x], 2, dst_type=CANN_CODE[dtype]), mx_quant(x, dtype))


@pytest.mark.parametrize("source", FLOATS)
@pytest.mark.parametrize("dtype", MX_TYPES, ids=str)
def test_dynamic_mx_quant(dtype, source):
    for shape in SHAPES:
        x = randn(*shape, dtype=source)
        x[..., 32:64] = 0
        assert_mx_quant(x, dtype)


@pytest.mark.parametrize("dtype", MX_TYPES, ids=str)
def test_mx_quant_of_every_bfloat16(dtype):
    x = np.arange(1 << 16, dtype=np.uint16).view(ml_dtypes.bfloat16)
    with np.errstate(invalid="ignore"):
        assert_mx_quant(x.reshape(-1, 128), dtype)


@pytest.mark.parametrize("dtype", MX_TYPES, ids=str)
def test_mx_quant_rounds_to_bfloat16_first(dtype):
    values = hard_values(dtype)
    assert_mx_quant(np.stack([values, np.full_like(values, LIMIT[dtype])], axis=1), dtype)
    assert_mx_quant(np.float32([[1.999, 1], [3.4e38, 1]]), dtype)


# ---- MoeInitRoutingV3 ----


def test_routing_example():
    x, experts = randn(3, 4), np.int32([[1, 0], [2, 1], [0, 1]])
    _, inverse, ends = run("MoeInitRoutingV3", [x, experts], 3, expert_num=3)
    assert (inverse.tolist(), ends.tolist()) == ([2, 0, 5, 3, 1, 4], [2, 5, 6])

    all_rows = {"expert_num": 3, "active_num": 6, "active_expert_range": [0, 3]}
    _, order = run("MoeInitRoutingV3", [x, experts], 2, row_idx_type=1, **all_rows)
    assert order.tolist() == [1, 4, 0, 3, 5, 2]


@pytest.mark.parametrize("source", FLOATS)
@pytest.mark.parametrize("quant_mode", [-1, 1])
@pytest.mark.parametrize(
    ("tokens", "width", "k", "n_experts"),
    [(1, 5, 8, 64), (300, 130, 3, 7), (0, 4, 2, 3), (4, 0, 2, 3), (4, 3, 0, 2)],
)
def test_routing(tokens, width, k, n_experts, quant_mode, source):
    x = randn(tokens, width, dtype=source)
    experts = np.random.default_rng(0).integers(n_experts, size=(tokens, k), dtype=np.int32)
    order = np.argsort(experts, axis=None, kind="stable").astype(np.int32)
    sizes = np.bincount(experts.ravel(), minlength=n_experts)
    rows = x.repeat(k, axis=0)[order]
    rows, scales = row_quant(rows, INT8) if quant_mode == 1 else (rows, np.ones(order.size, "f"))

    modes = {"quant_mode": quant_mode, "row_idx_type": 1, "expert_tokens_num_type": 1}
    actual = run("MoeInitRoutingV3", [x, experts], 4, expert_num=n_experts, **modes)
    assert_identical(actual, [rows, order, sizes, scales])


# ---- Bitcast and TransposeD ----

BYTES = np.arange(0, 240, 10, dtype=np.uint8).reshape(2, 3, 4)
NIBBLES = np.stack([BYTES & 15, BYTES >> 4], axis=-1)


@pytest.mark.parametrize(
    ("x", "code", "y"),
    [
        (BYTES, 37, BYTES.view(E8M0)),
        (BYTES, 40, NIBBLES.view(E2M1)),
        (NIBBLES.view(E2M1), 2, BYTES.view(np.int8)),
        (BYTES, 3, BYTES.view(np.int32)[..., 0]),
        (BYTES.view(np.float32), 1, BYTES.view(np.float16).reshape(2, 3, 1, 2)),
        (np.int32([1, 2]), 9, np.array(1 + (2 << 32))),
    ],
)
def test_bitcast(x, code, y):
    assert_identical(run("Bitcast", [x], type=code), [y])


@pytest.mark.parametrize(
    ("dst_type", "also", "guards"),
    [
        (2, "", [None]),
        (36, "", []),
        (2, ", float[] rows", ["private-rows"]),
        (2, ", float[] ones", ["private-rows"]),
    ],
)
def test_tokens_are_quantised_before_they_are_copied(dst_type, also, guards):
    model = parse(
        f"""g (float[T,40] x, int32[T,2] e)
        => (float[] q, float[] s, int32[] order, int64[] ends{also}) {{
            rows, order, ends, ones = dougong.MoeInitRoutingV3<expert_num=3>(x, e)
            q, s = dougong.DynamicQuant<dst_type={dst_type}>(rows)
        }}"""
    )
    feeds = {"x": randn(5, 40), "e": np.arange(10, dtype=np.int32).reshape(5, 2) % 3}
    session = open_session(model)
    assert [one["guard"] for one in decisions(session, "quantize-in-routing")] == guards
    expected = run_dougong(model, feeds, optimize=False)
    assert_identical(session.run(None, feeds), expected)


def test_bitcast_refuses_to_misalign():
    x = np.zeros(2, np.int64).view(np.uint8)[1:5]
    with pytest.raises(dougong.Error, match="not aligned to the 4 bytes of float32"):
        run("Bitcast", [x], type=0)


@pytest.mark.parametrize("x", [BYTES, (BYTES & 15).view(E2M1), randn(3, 40, 50)])
def test_transpose_d(x):
    assert_identical(run("TransposeD", [x], perm=[2, 0, 1]), [x.transpose(2, 0, 1)])


# ---- Inference and refusals ----


def test_sizes_stay_symbolic():
    model = parse("""g (float[T,100] x, int32[T,1] experts) => (rows, y, scale) {
        rows = dougong.MoeInitRoutingV3<expert_num = 4>(x, experts)
        y, scale = dougong.DynamicMxQuant(rows)
    }""")
    shapes = [output.shape for output in open_session(model).get_outputs()]
    assert shapes == [["T", 100], ["T", 100], ["T", 2, 2]]


X, IDS = randn(3, 4), np.int32([[0, 1], [1, 2], [2, 0]])
ROUTING = "MoeInitRoutingV3"


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("DynamicQuant", [X], {"dst_type": 40}, r"dst_type 40 \(float4_e2m1\) is not supported"),
        ("DynamicQuant", [X], {"dst_type": 99}, "dst_type 99 is not a CANN type code"),
        ("DynamicQuant", [X[0, 0]], {}, "x is a scalar"),
        ("DynamicQuant", [X, X], {}, r"smooth_scales has shape \[3, 4\], but must have shape \[4"),
        ("DynamicQuant", [X, None, IDS[0]], {}, "group_index needs smooth_scales"),
        ("DynamicQuant", [X, X, IDS[0]], {}, r"must have shape \[2, 4\]"),
        ("DynamicQuant", [X, X[:0], IDS[0, :0]], {}, "group_index is empty"),
        ("DynamicQuant", [X, X, np.int32([2, 1, 3])], {}, r"group_index\[1\] is 1, .* row 2"),
        ("DynamicQuant", [X, X, np.int32([1, 2, 4])], {}, r"group_index\[2\] is 4, .* 3 rows"),
        ("DynamicMxQuant", [X], {"dst_type": 2}, r"dst_type 2 \(int8\)"),
        ("DynamicMxQuant", [X], {"axis": 0}, "axis 0 is not supported"),
        ("DynamicMxQuant", [X], {"round_mode": "floor"}, 'round_mode "floor" is not supported'),
        ("DynamicMxQuant", [X], {"blocksize": 64}, "blocksize 64 is not supported; it must be 32"),
        (ROUTING, [X, IDS], {"expert_num": -1}, "expert_num is -1"),
        (ROUTING, [X, IDS], {"expert_num": 2}, r"expert_idx\[1, 1\] is 2, .* 2 experts"),
        (ROUTING, [X, IDS - 1], {}, r"expert_idx\[0, 0\] is -1"),
        (ROUTING, [X, IDS[:2]], {}, r"expert_idx has shape \[2, 2\], but must have shape \[3, 2"),
        (ROUTING, [X[0], IDS], {}, r"x has shape \[4\]"),
        (ROUTING, [X, IDS, X], {}, r"input 2 \(scale\) is not supported"),
        (ROUTING, [X, IDS, None, X], {}, r"input 3 \(offset\) is not supported"),
        (ROUTING, [X, IDS], {"active_num": 5}, "active_num 5 would drop some of the 6 rows"),
        (ROUTING, [X, IDS], {"drop_pad_mode": 1}, "drop_pad_mode 1"),
        (ROUTING, [X, IDS], {"active_expert_range": [1, 3]}, r"active_expert_range \[1, 3\]"),
        (ROUTING, [X, IDS], {"quant_mode": 0}, "quant_mode 0"),
        (ROUTING, [IDS, IDS], {"quant_mode": 1}, "x is int32, but quant_mode 1"),
        (ROUTING, [X, IDS], {"expert_tokens_num_type": 2}, "expert_tokens_num_type 2"),
        (ROUTING, [X, IDS], {"row_idx_type": 2}, "row_idx_type 2"),
        ("Bitcast", [BYTES], {"type": 1}, "float16 needs a last axis of size 2"),
        ("Bitcast", [BYTES], {"type": 2, "keep_dim": 1}, "keep_dim 1"),
        ("Bitcast", [BYTES], {"type": 12}, r"type 12 \(bool\)"),
        ("TransposeD", [X], {}, "perm"),
    ],
)
def test_refusals(op, inputs, attributes, message):
    if op == ROUTING:
        attributes = {"expert_num": 3, **attributes}
    with pytest.raises(dougong.Error, match=f'node "node".*{message}'):
        run(op, inputs, 2 if op.startswith("Dynamic") else 1, **attributes)
