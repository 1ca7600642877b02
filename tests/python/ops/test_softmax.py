"""Softmax and LogSoftmax."""

import ml_dtypes
import numpy as np
import pytest

import dougong
from helpers.support import (
    assert_same,
    check,
    node_model,
    ops_after,
    parse,
    randn,
    run_dougong,
    run_onnxruntime,
    run_reference,
)

pytestmark = pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((7,), 0), ((3, 1), 1), ((40, 300), -1), ((5, 20, 37), 1), ((2, 3, 4, 5), -4), ((0, 3), 1)],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_any_axis(op, shape, axis, dtype):
    x = 30 * randn(*shape, dtype=dtype) + 1000
    check(*node_model(op, [x], axis=axis), oracle=run_onnxruntime)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_halves_are_computed_in_float32(op, axis, dtype):
    x = randn(300, 21, dtype=dtype)
    [wide] = run_reference(*node_model(op, [x.astype(np.float32)], axis=axis))
    assert_same(run_dougong(*node_model(op, [x], axis=axis)), [wide.astype(dtype)], atol=1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_masked_and_invalid_rows(op, dtype):
    inf, lowest = np.inf, np.finfo(dtype).min
    rows = [[0, -inf, 1], [-inf, -inf, -inf], [lowest] * 3, [0, np.nan, 1]]
    check(*node_model(op, [np.array(rows, dtype)]))


@pytest.mark.parametrize("opset", [7, 11])
@pytest.mark.parametrize("axis", [None, 0, 1, 2, -1, -2])
def test_old_opsets_flatten(op, opset, axis):
    model, feeds = node_model(op, [randn(2, 3, 4)], opset=opset, axis=axis)
    check(model, feeds, oracle=run_onnxruntime)


def test_old_opset_takes_any_size(op):
    model = parse(f"g (float[A,B,C] x) => (float[A,B,C] y) {{ y = {op}(x) }}", opset=11)
    session = check(model, {"x": randn(2, 3, 4)}, oracle=run_onnxruntime)
    assert session.run(None, {"x": randn(2, 0, 4)})[0].shape == (2, 0, 4)


def test_old_opset_on_the_last_axis_stays_one_node(op):
    session = check(*node_model(op, [randn(2, 5)], opset=11), optimize=False)
    assert ops_after(session) == {op: 1}


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("axis", [2, -3])
def test_axis_out_of_range(op, opset, axis):
    with pytest.raises(dougong.Error, match=f"axis {axis} is out of range for rank 2"):
        run_dougong(*node_model(op, [randn(2, 3)], opset=opset, axis=axis))
