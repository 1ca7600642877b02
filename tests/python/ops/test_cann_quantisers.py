"""CANN's quantisers, quantising norms and cache scatters, against numpy."""

import re

import numpy as np
import pytest
from ml_dtypes import bfloat16

import dougong
from helpers.cann_graphs import CODE, INT4, codes, node, scales
from helpers.quant_reference import E4M3, E5M2, INT8, LIMIT, narrow, row_quant
from helpers.support import assert_identical, assert_same, open_session, randn, run_dougong

F16, F32 = np.float16, np.float32
HALVES = pytest.mark.parametrize("half", [F16, bfloat16])


def run(op, inputs, outputs=1, **attributes):
    return run_dougong(*node(op, inputs, outputs, **attributes))


def encode(values, kind, rounding=np.rint):
    if kind == INT4:
        return np.clip(rounding(values), -8, 7).astype(INT4)
    return narrow(rounding(values) if kind == INT8 else values, kind)


def scatter(cache, indices, updates, axis):
    cache = cache.copy()
    for i, update in enumerate(updates):
        sequence, start = (i, indices[i]) if indices.ndim == 1 else indices[i]
        tokens = np.moveaxis(update, axis % cache.ndim - 1, 0)
        np.moveaxis(cache[sequence], axis % cache.ndim - 1, 0)[start : start + len(tokens)] = tokens
    return cache


def asymmetric(x, kind):
    x = x.astype(F32)
    limit, steps = {INT8: (127, 255), INT4: (7, 15)}.get(kind) or (LIMIT[kind], 2 * LIMIT[kind])
    high, low = x.max(-1, keepdims=True), x.min(-1, keepdims=True)
    scale = (high - low) / F32(steps)
    offset = F32(limit) - high / scale
    return [encode(x / scale + offset, kind), scale[..., 0], offset[..., 0]]


# ---- Quantisers ----


@pytest.mark.parametrize(
    ("kind", "mode"),
    [(INT8, "round"), (INT8, "floor"), (INT4, "ceil"), (INT4, "trunc"), (E4M3, "round")],
)
@pytest.mark.parametrize(("shape", "axis"), [((1,), -1), ((700,), -1), ((1, 5, 1), -2)])
@pytest.mark.parametrize("sqrt_mode", [0, 1])
def test_ascend_quant(kind, mode, shape, axis, sqrt_mode):
    x, scale, offset = randn(3, 5, 700, dtype=F16), 300 * scales(*shape), randn(*shape)
    rounding = np.rint if mode == "round" else getattr(np, mode)
    expected = encode(x.astype(F32) * scale ** (1 + sqrt_mode) + offset, kind, rounding)
    attributes = {"round_mode": mode, "dst_type": CODE[kind], "axis": axis, "sqrt_mode": sqrt_mode}
    actual = run("AscendQuantV2", {"x": x, "scale": scale, "offset": offset}, **attributes)
    assert_identical(actual, [expected])


@pytest.mark.parametrize("kind", [INT8, INT4, E4M3, E5M2])
def test_dynamic_quant_v2_covers_each_rows_range(kind):
    x, smoothing = randn(2, 300, 70, dtype=F16) + F16(1), scales(70, dtype=F16)
    actual = run("DynamicQuantV2", {"x": x, "smoothing": smoothing}, 3, dst_type=CODE[kind])
    assert_identical(actual, asymmetric(x.astype(F32) * smoothing, kind))


def test_dynamic_quant_v2_may_be_symmetric():
    x = randn(4, 70, dtype=F16)
    zeros = np.zeros(4, F32)
    assert_identical(
        run("DynamicQuantV2", {"x": x}, 3, is_symmetrical=1), [*row_quant(x, INT8), zeros]
    )
    scale = np.abs(x).max(-1).astype(F32) / F32(7)
    assert_identical(
        run("DynamicQuantV2", {"x": x}, 3, is_symmetrical=1, dst_type=CODE[INT4]),
        [encode(x / scale[:, None], INT4), scale, zeros],
    )


def test_dynamic_quant_v2_keeps_a_flat_row_and_shows_a_nan():
    x = F16([[3, 3, 3, 3], [0, 0, 0, 0], [1, np.nan, 2, 3]])
    y, scale, offset = run("DynamicQuantV2", {"x": x}, 3)
    assert_same((y - offset[:, None]) * scale[:, None], F32([x[0], x[1], [np.nan] * 4]))


def test_dynamic_quant_v2_clears_the_rows_past_the_last_group():
    x, smoothing = randn(5, 6, dtype=F16), scales(2, 6, dtype=F16)
    inputs = {"x": x, "smoothing": smoothing, "groups": np.int32([1, 3])}
    expected = asymmetric(x[:3].astype(F32) * smoothing[[0, 1, 1]], INT4)
    padded = [np.concatenate([y, np.zeros_like(y[:2])]) for y in expected]
    assert_identical(run("DynamicQuantV2", inputs, 3, dst_type=CODE[INT4]), padded)


# ---- Scatters ----

PLACES = pytest.mark.parametrize(
    "indices", [np.int32([0, 4, 2]), np.int64([4, 1]), np.int64([[2, 3], [0, 0], [2, 1]])]
)


@PLACES
@pytest.mark.parametrize("axis", [1, -2, -1])
def test_scatter(indices, axis):
    cache, shape = randn(3, 6, 6, 6), [len(indices), 6, 6, 6]
    shape[axis] = 2
    inputs = {"var": cache, "indices": indices, "updates": randn(*shape)}
    actual = run("Scatter", inputs, reduce="update", axis=axis)
    assert_identical(actual, [scatter(*inputs.values(), axis)])


@PLACES
@pytest.mark.parametrize("kind", [INT8, E5M2])
@pytest.mark.parametrize("multiplies", [0, 1])
def test_quant_update_scatter(indices, kind, multiplies):
    cache, x = codes(3, 2, 6, 32, dtype=kind), randn(len(indices), 2, 2, 32, dtype=F16)
    scale, zeros = scales(1, 32) * (2000 if multiplies else 1), np.arange(32, dtype=np.int32)[None]
    values = (x * scale if multiplies else x / scale) + zeros.astype(F32)
    inputs = {"var": cache, "indices": indices, "x": x, "scale": scale, "zeros": zeros}
    actual = run("QuantUpdateScatter", inputs, reduce="update", reciprocal_scale=multiplies)
    assert_identical(actual, [scatter(cache, indices, encode(values, kind), -2)])


INT4_CACHE = {
    "x": randn(3, 1, 18, dtype=F16),
    "indices": np.int32([4, 0, 2]),
    "var": codes(3, 5, 1, 18, dtype=INT4),
    "var_scale": randn(3, 5),
    "var_offset": randn(3, 5, seed=1),
}


def test_dynamic_quant_update_scatter():
    x, indices, *caches = INT4_CACHE.values()
    y, scale, offset = asymmetric(x, INT4)
    expected = [
        scatter(caches[0][:, :, 0], indices, y, 1),
        scatter(caches[1], indices, scale, 1)[None],
        scatter(caches[2], indices, -offset, 1)[None],
    ]
    assert_identical(run("DynamicQuantUpdateScatterV2", INT4_CACHE, 3), expected)


def test_a_cache_is_updated_in_place_if_the_caller_asks():
    cache, indices, x = codes(2, 6, 32), np.int32([1, 5]), randn(2, 1, 32, dtype=F16)
    inputs = {"var": cache, "indices": indices, "x": x, "scale": scales(32)}
    expected = scatter(cache, indices, encode(x / inputs["scale"], INT8), 1)
    model, feeds = node("QuantUpdateScatter", inputs)
    open_session(model).run(None, feeds, out={"out0": cache})
    assert_identical([cache], [expected])


# ---- Norms ----


def rms_norm(x1, x2, gamma):
    x = x1.astype(np.float64) + x2.astype(np.float64)
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.25) * gamma.astype(np.float64), x


def assert_quantises(y, scale, values, kind=INT8):
    """A value that differs in its last bit may get the next code."""
    expected, expected_scale = row_quant(values, kind)
    assert_same(scale, expected_scale, rtol=1e-5, atol=0)
    assert y.dtype == kind
    assert np.mean(y != expected) < 0.002


@HALVES
@pytest.mark.parametrize("kind", [INT8, E4M3])
@pytest.mark.parametrize("has_beta", [False, True])
def test_add_rms_norm_dynamic_quant(half, kind, has_beta):
    x1, x2 = (randn(2, 30, 70, dtype=half, seed=seed) for seed in range(2))
    gamma, s1, s2, beta = (randn(70, dtype=half, seed=seed) for seed in range(4))
    inputs = {"x1": x1, "x2": x2, "gamma": gamma, "s1": s1, "s2": s2}
    y1, y2, wide, y, x, scale1, scale2 = run(
        "AddRmsNormDynamicQuantV2",
        inputs | {"beta": beta if has_beta else None},
        7,
        epsilon=0.25,
        dst_type=CODE[kind],
    )
    normed, total = rms_norm(x1, x2, gamma)
    assert_same([y, x, wide], [normed.astype(half), total.astype(half), y.astype(F32)])
    values = normed + beta.astype(F32) if has_beta else wide
    assert_quantises(y1, scale1, values * s1.astype(F32), kind)
    assert_quantises(y2, scale2, values * s2.astype(F32), kind)


@HALVES
@pytest.mark.parametrize("count", [1, 2, 5])
def test_multi_add_rms_norm_dynamic_quant(half, count):
    x2, *addends = (randn(30, 700, dtype=half, seed=seed) for seed in range(1 + count))
    gamma = randn(700, dtype=half)
    inputs = {"x2": x2, "gamma": gamma, "s1": None, "s2": None}
    inputs |= {f"a{i}": addend for i, addend in enumerate(addends)}
    y1, _, x, y, scale, _ = run("MultiAddRmsNormDynamicQuant", inputs, 6, epsilon=0.25)
    normed, total = rms_norm(sum(addends[1:], addends[0]), x2, gamma)
    assert_same([y, x], [normed.astype(half), total.astype(half)])
    assert_quantises(y1, scale, y)
    assert_identical(run("MultiAddRmsNormDynamicQuant", inputs, epsilon=0.25), [y1])


# ---- Bad input ----

X, ROW = randn(2, 1, 6, dtype=F16), randn(6, dtype=F16)
CACHE = {"var": randn(2, 4, 6), "indices": np.int32([0, 1]), "updates": randn(2, 1, 6)}
CODE_CACHE = CACHE | {"var": codes(2, 4, 6), "updates": X, "scale": scales(6)}
ADDENDS = {"x2": X, "gamma": ROW, "s1": None, "s2": None, "a0": X}


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("AscendQuantV2", {"x": X, "scale": ROW[:5]}, {}, "scale has 5 elements, but axis 2"),
        ("AscendQuantV2", {"x": X, "scale": ROW, "offset": ROW[:1]}, {}, "must have shape [6]"),
        ("AscendQuantV2", {"x": X, "scale": ROW}, {"round_mode": "up"}, "round_mode"),
        ("AscendQuantV2", {"x": X[..., :5], "scale": ROW[:1]}, {"dst_type": 29}, "even last axis"),
        ("DynamicQuantV2", {"x": X}, {"quant_mode": "pertensor"}, "quant_mode"),
        ("DynamicQuantV2", {"x": X}, {"dst_type_max": 15.0}, "dst_type_max is 15"),
        ("Scatter", CACHE, {"axis": 0}, "axis must not be 0"),
        ("Scatter", CACHE, {"axis": 1, "reduce": "add"}, "reduce"),
        ("Scatter", CACHE | {"indices": np.int32([0])}, {"axis": 1}, "must have shape [1, ?, 6]"),
        ("Scatter", CACHE | {"indices": np.int32([0, 4])}, {"axis": 1}, "write index 4"),
        ("Scatter", CACHE | {"indices": np.int32([[0, 0], [2, 0]])}, {"axis": 1}, "no sequence 2"),
        ("QuantUpdateScatter", CODE_CACHE, {"quant_axis": 1}, "the last axis"),
        ("QuantUpdateScatter", CODE_CACHE, {"round_mode": "round"}, "rint"),
        ("DynamicQuantUpdateScatterV2", INT4_CACHE | {"indices": np.int32([0, -1, 0])}, {}, "-1"),
        ("DynamicQuantUpdateScatterV2", INT4_CACHE | {"var_scale": randn(3, 4)}, {}, "[3, 5]"),
        ("AddRmsNormDynamicQuantV2", {"x1": X, "x2": X, "gamma": ROW[:5]}, {}, "gamma has shape"),
        ("MultiAddRmsNormDynamicQuant", ADDENDS | {"a1": X[:1]}, {}, "x1 has shape [1, 1, 6]"),
        ("MultiAddRmsNormDynamicQuant", ADDENDS | dict.fromkeys("bcdef", X), {}, "at most 5"),
    ],
)
def test_a_bad_node_is_named(op, inputs, attributes, message):
    with pytest.raises(dougong.Error, match=rf'"out0" \({op}\): .*{re.escape(message)}'):
        run(op, inputs, 3 if op.startswith("Dynamic") else 1, **attributes)
