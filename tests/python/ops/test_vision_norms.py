"""The norms of vision models, and Hardmax."""

import numpy as np
import pytest

import dougong
from helpers.support import assert_same, check, node_model, randn, run_dougong, run_onnxruntime

X = randn(2, 6, 5, 7)
SCALE, BIAS, MEAN = (randn(6, seed=seed) for seed in range(3))
STATISTICS = [SCALE, BIAS, MEAN, abs(randn(6, seed=3))]


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("BatchNormalization", [X, *STATISTICS], {"epsilon": 0.1}),
        ("BatchNormalization", [randn(70, 6), *STATISTICS], {"opset": 9}),
        ("BatchNormalization", [X, *STATISTICS], {"opset": 7, "spatial": 1}),
        ("BatchNormalization", [np.float64(x) for x in (X, *STATISTICS)], {}),
        ("InstanceNormalization", [X, SCALE, BIAS], {"opset": 7}),
        ("InstanceNormalization", [randn(3, 6, 1000), SCALE, BIAS], {"epsilon": 0.5}),
        ("InstanceNormalization", [np.float16(x) for x in (X, SCALE, BIAS)], {}),
        ("GroupNormalization", [X, SCALE, BIAS], {"num_groups": 3}),
        ("GroupNormalization", [randn(4, 6, 1), SCALE, BIAS], {"num_groups": 1}),
        ("LpNormalization", [X], {"axis": 1, "p": 1}),
        ("LpNormalization", [np.float32([[0, 0], [3, 4]])], {}),
        ("LRN", [X], {"size": 3, "alpha": 2.0}),
        ("LRN", [X], {"size": 5, "beta": 0.4, "bias": 3.0, "opset": 7}),
        ("MeanVarianceNormalization", [X], {"opset": 9}),
        ("Hardmax", [X], {"axis": 1}),
        ("Hardmax", [X], {"axis": 1, "opset": 11}),
    ],
)
def test_agrees_with_onnxruntime(op, inputs, attributes):
    check(*node_model(op, inputs, **attributes), oracle=run_onnxruntime, threads=2)


def test_old_group_norm_has_parameters_for_each_group():
    old = node_model("GroupNormalization", [X, SCALE[:3], BIAS[:3]], num_groups=3, opset=18)
    repeated = [SCALE[:3].repeat(2), BIAS[:3].repeat(2)]
    new = node_model("GroupNormalization", [X, *repeated], num_groups=3)
    assert_same(run_dougong(*old), run_onnxruntime(*new))


def test_instance_norm_of_data_with_a_large_mean():
    x = X + np.float32(1e5)
    centred = np.float64(x) - np.float64(x).mean((2, 3), keepdims=True)
    expected = centred / np.sqrt(centred.var((2, 3), keepdims=True) + 1e-5)
    model = node_model("InstanceNormalization", [x, np.ones(6, "f"), np.zeros(6, "f")])
    assert_same(run_dougong(*model), [np.float32(expected)])


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("BatchNormalization", [X, *STATISTICS], {"training_mode": 1}, "training mode"),
        ("BatchNormalization", [X, *STATISTICS], {"opset": 9, "outputs": 5}, "training mode"),
        ("BatchNormalization", [X, *STATISTICS], {"opset": 7, "spatial": 0}, "spatial 0"),
        ("InstanceNormalization", [X, SCALE[:5], BIAS], {}, r"scale has shape \[5\]"),
        ("InstanceNormalization", [SCALE, SCALE, BIAS], {}, "needs rank 2 or more"),
        ("GroupNormalization", [X, SCALE, BIAS], {"num_groups": 4}, "4 does not divide"),
        ("GroupNormalization", [X, SCALE, BIAS], {"num_groups": 0, "opset": 18}, "0 does not div"),
        ("LpNormalization", [X], {"p": 3}, "p must be 1 or 2, not 3"),
        ("LRN", [X], {"size": 0}, "size is 0"),
    ],
)
def test_refusals(op, inputs, attributes, message):
    with pytest.raises(dougong.Error, match=message):
        run_dougong(*node_model(op, inputs, **attributes))
