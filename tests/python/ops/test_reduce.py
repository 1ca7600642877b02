"""The reductions, ArgMax and ArgMin, against numpy."""

import ml_dtypes
import numpy as np
import pytest

import dougong
from helpers.support import assert_same, check, node_model, open_session, parse, randn, run_dougong

NUMPY = {
    "ReduceSum": np.sum,
    "ReduceMean": np.mean,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
    "ReduceProd": np.prod,
    "ReduceL1": lambda x, **how: np.abs(x).sum(**how),
    "ReduceL2": lambda x, **how: np.sqrt(np.square(x).sum(**how)),
    "ReduceSumSquare": lambda x, **how: np.square(x).sum(**how),
    "ReduceLogSum": lambda x, **how: np.log(x.sum(**how)),
    "ReduceLogSumExp": np.logaddexp.reduce,
}
FLOATS = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16]
INTEGERS = [np.int32, np.int64, np.uint32, np.uint64]


def reduce(op, x, axes=None, *, constant=True, **attributes):
    inputs = [x] if axes is None else [x, np.array(axes, np.int64)]
    constants = [1] if axes is not None and constant else []
    return run_dougong(*node_model(op, inputs, constants=constants, **attributes))[0]


def expect(op, x, axes=None, keepdims=True):
    with np.errstate(all="ignore"):
        result = NUMPY[op](x.astype(np.float64), axis=axes, keepdims=keepdims)
    return np.asarray(result).astype(x.dtype)


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
@pytest.mark.parametrize("op", NUMPY)
def test_every_dtype_over_any_axes(op, dtype):
    rng = np.random.default_rng(0)
    shape = (2, 3, 1, 5)
    x = rng.uniform(0.5, 1.5, shape) if dtype in FLOATS else rng.choice([1, 1, 1, 2, 3], shape)
    x = x.astype(dtype)
    for axes, keepdims in [(None, 0), ((-1,), 1), ((0,), 0), ((3, 0), 1), ((1, 2), 0)]:
        actual = reduce(op, x, axes, keepdims=keepdims, constant=keepdims)
        assert_same(actual, expect(op, x, axes, bool(keepdims)))


@pytest.mark.parametrize("op", NUMPY)
def test_empty_axes_mean_all_or_none(op):
    x = randn(3, 4) + np.float32(4)
    for axes in None, []:
        assert_same(reduce(op, x, axes), expect(op, x))
        assert_same(reduce(op, x, axes, noop_with_empty_axes=1), expect(op, x, ()))
    assert_same(reduce(op, np.float32(3)), expect(op, np.array(3, np.float32)))


@pytest.mark.parametrize("opset", [1, 11, 12])
@pytest.mark.parametrize("op", NUMPY)
def test_old_opsets_take_axes_as_an_attribute(op, opset):
    x = randn(2, 3, 4) + np.float32(4)
    model, feeds = node_model(op, [x], opset=opset, axes=[0, 2])
    assert_same(run_dougong(model, feeds)[0], expect(op, x, (0, 2)))


@pytest.mark.parametrize("op", NUMPY)
def test_nan_and_infinity(op):
    x = np.ones((5, 40), np.float32)
    x[0, 17], x[1, 3], x[2, 39], x[3] = np.nan, np.inf, -np.inf, -np.inf
    for axis in 0, 1:
        assert_same(reduce(op, x, [axis]), expect(op, x, axis))


@pytest.mark.parametrize(
    ("op", "dtype", "identity"),
    [
        ("ReduceSum", np.float32, 0),
        ("ReduceProd", np.int32, 1),
        ("ReduceL2", np.float16, 0),
        ("ReduceLogSum", np.float32, -np.inf),
        ("ReduceLogSumExp", np.float64, -np.inf),
        ("ReduceMax", np.float32, -np.inf),
        ("ReduceMax", np.int8, -128),
        ("ReduceMax", np.bool_, False),
        ("ReduceMin", np.float16, np.inf),
        ("ReduceMin", np.uint64, 2**64 - 1),
        ("ReduceMin", np.bool_, True),
    ],
)
def test_empty_set(op, dtype, identity):
    x = np.zeros((2, 0, 3), dtype)
    assert_same(reduce(op, x, [1]), np.full((2, 1, 3), identity, dtype))
    assert reduce(op, x, [0]).shape == (1, 0, 3)


@pytest.mark.parametrize(
    ("op", "dtype", "terms", "result"),
    [
        ("ReduceSum", np.int64, [2**60, 1, 2], 2**60 + 3),
        ("ReduceSum", np.int64, [2**63 - 1, 1], -(2**63)),
        ("ReduceMean", np.int64, [2**63 - 1, 2**63 - 3], 2**63 - 2),
        ("ReduceMean", np.int32, [-3, -4], -3),
        ("ReduceProd", np.int32, [-(2**16), 2**16 + 1], -(2**16)),
        ("ReduceL1", np.int32, [-3, 4], 7),
        ("ReduceMax", np.uint64, [2**64 - 2, 2**64 - 1, 1], 2**64 - 1),
        ("ReduceMin", np.int64, [2**60 + 1, 2**60], 2**60),
        ("ReduceMax", np.bool_, [False, True], True),
        ("ReduceMin", np.bool_, [True, False], False),
        ("ReduceL2", np.float64, [3e200, 4e200], 5e200),
        ("ReduceLogSumExp", np.float32, [1000, 1000], 1000 + np.log(2)),
        ("ReduceLogSumExp", np.float64, [-1000, -1000], -1000 + np.log(2)),
    ],
)
def test_ends_of_the_range(op, dtype, terms, result):
    assert_same(reduce(op, np.array(terms, dtype)), np.array([result], dtype))


@pytest.mark.parametrize("shape", [(1 << 21, 1), (1 << 19, 4)])
def test_long_sums_do_not_drift(shape):
    x = np.full(shape, 0.1, np.float32)
    assert_same(reduce("ReduceMean", x, [0]), x[:1], rtol=3e-6, atol=0)


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, np.int8, np.uint8, np.int16, np.uint16])
@pytest.mark.parametrize(("op", "search"), [("ArgMax", np.argmax), ("ArgMin", np.argmin)])
def test_arg_breaks_ties_and_prefers_nan(op, search, dtype):
    rng = np.random.default_rng(1)
    wide = rng.integers(0, 9, (3, 21, 37)).astype(np.float64)
    if dtype in FLOATS:
        wide[rng.random(wide.shape) < 0.03] = np.nan
    for axis in 0, 1, -1:
        first = search(wide, axis)
        last = wide.shape[axis] - 1 - search(np.flip(wide, axis), axis)
        for select_last, expected in enumerate([first, last]):
            how = {"axis": axis, "keepdims": 0, "select_last_index": select_last}
            assert_same(reduce(op, wide.astype(dtype), **how), expected)


def test_product_of_a_shape():
    model = parse("""g (float[N,M,3] x) => (float[K] y) {
        shape = Shape(x)
        count = ReduceProd(shape)
        y = Reshape(x, count)
    }""")
    check(model, {"x": randn(2, 5, 3)})


@pytest.mark.parametrize(
    ("op", "shape", "axes", "message"),
    [
        ("ReduceSum", (2, 3), [2], "axis 2 is out of range for rank 2"),
        ("ReduceSum", (2, 3), [-(2**63) + 2**40], "is out of range for rank 2"),
        ("ReduceSum", (2, 3), [0] * 40 + [2], "axis 2 is out of range for rank 2"),
        ("ReduceSum", (2, 3), [[0]], "axes must be a list"),
        ("ArgMax", (0, 3), None, "nothing to choose from"),
    ],
)
@pytest.mark.parametrize("constant", [True, False])
def test_refusals(op, shape, axes, message, constant):
    with pytest.raises(dougong.Error, match=message):
        reduce(op, np.zeros(shape, np.float32), axes, constant=constant)


def test_axes_may_change_between_runs():
    x = randn(2, 3, 4)
    session = open_session(node_model("ReduceSum", [x, np.array([0])], keepdims=0)[0])
    for axis in 0, 2, 1:
        assert_same(session.run(None, {"x0": x, "x1": np.array([axis])}), [x.sum(axis)])
