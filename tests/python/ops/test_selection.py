"""TopK, ScatterElements, ScatterND, OneHot and CumSum, beyond ONNX's own cases."""

import ml_dtypes
import numpy as np
import pytest

import dougong
from helpers.support import assert_same, check, node_model, randn, run_dougong, run_onnxruntime


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


# ---- TopK ----


def assert_top_k(x, k, indices, **attributes):
    """On the tuned path, and on the reference path by folding."""
    values = np.take_along_axis(x, indices, attributes.get("axis", -1))
    for constants in [(), (0, 1)]:
        model, feeds = node_model("TopK", [x, [k]], constants=constants, outputs=2, **attributes)
        assert_same(run_dougong(model, feeds, threads=3), [values, indices], rtol=0, atol=0)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(
    "dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16, np.int8, np.int64, np.uint64]
)
def test_top_k_keeps_the_order_of_ties(dtype, largest):
    cases = [((300, 64), 1, 8), ((2, 5000), 1, 30), ((3, 70, 5), 1, 70), ((40, 3), 0, 1)]
    cases += [((1100, 7), 1, 2), ((37, 301), 1, 5), ((2, 300, 50), 1, 3), ((20, 3), 1, 3)]
    cases += [((2, 9001), 1, 150), ((310, 2), 0, 100), ((1, 200), 1, 200), ((2, 192), 1, 99)]
    for shape, axis, k in [*cases, ((4, 1), 1, 1), ((4, 6), 1, 0), ((0, 6), 1, 2)]:
        x = (randn(*shape) * 20).astype(np.int64).astype(dtype)
        ranks = np.unique(x, return_inverse=True)[1].reshape(shape)
        order = np.argsort(-ranks if largest else ranks, axis, kind="stable")
        assert_top_k(x, k, order.take(np.arange(k), axis), axis=axis, largest=largest)


@pytest.mark.parametrize("length", [100, 1000])
def test_top_k_puts_nan_above_infinity_and_zeros_level(length):
    x = np.ones(length, np.float32)
    x[[0, 30, 50, 60, 70, 80]] = np.nan, np.inf, -np.nan, 0.0, -0.0, -np.inf
    assert_top_k(x, 4, np.array([0, 50, 30, 1]))
    assert_top_k(x, 4, np.array([80, 60, 70, 1]), largest=0)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("length", [6, 100])
def test_top_k_of_many_lines_that_hold_the_ends_of_the_range(length, largest):
    choices = np.random.default_rng(length).integers(-length // 2, 4, (200, length)).clip(0)
    for ends in [np.float32([-np.inf, 1, np.inf, np.nan]), np.int8([-128, 0, 1, 127])]:
        ranks = choices if largest else 3 - choices  # most elements are the worst
        order = np.argsort(-ranks if largest else ranks, kind="stable")
        assert_top_k(ends[ranks], 4, order[:, :4], largest=largest)


@pytest.mark.parametrize(("opset", "more", "attributes"), [(9, [], {"k": 3}), (10, [[3]], {})])
def test_top_k_of_old_opsets(opset, more, attributes):
    model, feeds = node_model("TopK", [randn(4, 9), *more], outputs=2, opset=opset, **attributes)
    check(model, feeds, oracle=run_onnxruntime)


# ---- Scattering ----


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32, np.uint64])
@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min", "mean"])
def test_scatter_with_repeated_indices(reduction, dtype):
    def numbers(*shape):
        return integers(-3, 4, *shape, dtype=dtype)

    data = numbers(4, 3, 5)
    modes = {"reduction": reduction, "opset": 29 if reduction == "mean" else 18}
    for shape in [(4, 6, 5), (2, 4, 1), (4, 0, 5)]:
        inputs = [data, integers(-3, 3, *shape, dtype=np.int32), numbers(*shape)]
        check(*node_model("ScatterElements", inputs, axis=1, **modes))
    for outer, length in [((7,), 1), ((2, 5), 2), ((), 3), ((0,), 1)]:
        inputs = [data, integers(-3, 3, *outer, length), numbers(*outer, *data.shape[length:])]
        check(*node_model("ScatterND", inputs, **modes))


# ---- OneHot and CumSum ----


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("constants", [(), (1, 2)])
def test_one_hot(axis, constants):
    inputs = [integers(-7, 7, 6, 9), np.float32(5), np.int32([-1, 3])]
    check(*node_model("OneHot", inputs, constants=constants, axis=axis))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
def test_cum_sum(dtype, exclusive, reverse):
    for axis in [0, 1, -1]:
        inputs = [integers(-9, 9, 30, 40, 9, dtype=dtype), np.int32(axis)]
        model, feeds = node_model("CumSum", inputs, exclusive=exclusive, reverse=reverse)
        check(model, feeds, oracle=run_onnxruntime, threads=3)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.uint32, np.int64])
@pytest.mark.parametrize(("op", "scan"), [("CumSum", np.cumsum), ("CumProd", np.cumprod)])
@pytest.mark.parametrize("shape", [(1, 9, 4500), (5, 9, 333), (3000, 9, 1)])
def test_scans_of_many_lines(shape, op, scan, dtype):
    x = integers(1, 3, *shape, dtype=dtype)
    model, feeds = node_model(op, [x, np.int64(1)], opset=26)
    assert_same(run_dougong(model, feeds, threads=3), [scan(x, 1, dtype)], rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
@pytest.mark.parametrize("index_dtype", [np.int32, np.int64])
@pytest.mark.parametrize("shape", [(3000, 5), (9, 1500), (40, 30, 4)])
def test_gathers_on_threads(shape, index_dtype, dtype):
    x = integers(0, 200, *shape, dtype=dtype)
    for axis, size in enumerate(shape):
        each, some = (integers(-size, size, *dims, dtype=index_dtype) for dims in (shape, [size]))
        for op, indices, take in [
            ("GatherElements", each, np.take_along_axis),
            ("Gather", some, np.take),
        ]:
            model, feeds = node_model(op, [x, indices], axis=axis)
            assert_same(run_dougong(model, feeds, threads=3), [take(x, indices, axis)])
            indices.flat[-1] = size
            with pytest.raises(
                dougong.Error, match=f"index {size} is out of range for axis {axis}"
            ):
                run_dougong(*node_model(op, [x, indices], axis=axis), threads=3)


@pytest.mark.parametrize("share", [0, 0.02, 0.5, 1])
@pytest.mark.parametrize("shape", [(1001,), (37, 45), (5, 6, 7)])
def test_non_zero(shape, share):
    x = np.random.default_rng(shape).random(shape) < share
    assert_same(run_dougong(*node_model("NonZero", [x])), [np.array(np.nonzero(x))])


X = randn(2, 3)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("TopK", [X, [4]], {}, "K 4 is out of range for axis 1 of size 3"),
        ("TopK", [X, [-1]], {}, "K -1 is out of range"),
        ("TopK", [X, [1, 1]], {}, "K must be a scalar"),
        ("TopK", [X, [1]], {"axis": 2}, "axis 2 is out of range"),
        ("ScatterElements", [X, [[2]], X[:1, :1]], {}, "index 2 is out of range for axis 0"),
        ("ScatterElements", [X, [[0]], X], {}, r"updates has shape \[2, 3\], .* \[1, 1\]"),
        ("ScatterND", [X, [0, -4], X[0, 0]], {}, "index -4 is out of range for axis 1"),
        ("ScatterND", [X, 0, X[0]], {}, "may be a scalar"),
        ("ScatterND", [X, [0], X[0]], {"reduction": "sum"}, 'reduction "sum" is not'),
        ("ScatterND", [X > 0, [0], X[0] > 0], {"reduction": "mean"}, "does not take bool"),
        ("OneHot", [[0], -2, [0, 1]], {}, "depth is -2"),
        ("OneHot", [[0], 2, [0]], {}, "values must have two elements"),
        ("CumSum", [X, 2], {}, "axis 2 is out of range for rank 2"),
    ],
)
def test_refusals(op, inputs, attributes, message):
    model, feeds = node_model(op, inputs, outputs=2 if op == "TopK" else 1, **attributes)
    with pytest.raises(dougong.Error, match=f'node "node".*{message}'):
        run_dougong(model, feeds)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.int64, np.uint64])
def test_unique_of_many_elements(dtype):
    x = integers(-6000, 6000, 7001, dtype=dtype)
    expected = np.unique(x, return_index=True, return_inverse=True, return_counts=True)
    assert_same(run_dougong(*node_model("Unique", [x], outputs=4)), list(expected))
    assert_same(run_dougong(*node_model("Unique", [x], sorted=0)), [x[np.sort(expected[1])]])


def test_sorts_that_are_merged_from_runs():
    pairs = integers(0, 700, 600_001, 2)
    first = np.unique(pairs @ [700, 1], return_index=True)[1]
    assert_same(run_dougong(*node_model("Unique", [pairs], axis=0)), [pairs[first]])
