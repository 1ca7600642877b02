"""Pad, NonZero, Unique and their neighbours, beyond what ONNX's node tests cover."""

import numpy as np
import pytest

import dougong
from helpers.support import (
    assert_same,
    check,
    ints,
    node_model,
    randn,
    run_dougong,
    run_onnxruntime,
)

X = randn(2, 8, 4, 6)


@pytest.mark.parametrize("seed", range(80))
def test_pad_against_numpy(seed):
    rng = np.random.default_rng(seed)
    mode = ["constant", "reflect", "edge", "wrap"][seed % 4]
    dtype = rng.choice([np.uint8, np.float16, np.float32, np.int64])
    x = rng.integers(100, size=rng.integers(5, 9, rng.integers(1, 4))).astype(dtype)
    pads = rng.integers(-1, 4 if mode == "reflect" else 30, (x.ndim, 2))
    pads[rng.random(pads.shape) < 0.3] //= -99  # gives 0 or -1
    cropped = x[tuple(slice(max(-a, 0), min(b, 0) or None) for a, b in pads)]
    value = {"constant_values": 7} if mode == "constant" else {}
    inputs = [x, pads.T.ravel(), dtype(7)]
    model = node_model("Pad", inputs, constants=[1] * (seed // 4 % 2), mode=mode)
    assert_same(run_dougong(*model), [np.pad(cropped, np.maximum(pads, 0), mode, **value)])


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Pad", [X], {"opset": 7, "pads": [0, 0, 1, 2, 0, 0, 3, 4], "value": 1.5}),
        ("Pad", [X[:0], ints(1, 0, 0, 0, 1, 0, 0, 0)], {}),
        ("Pad", [X, ints(2, -3), None, ints(-1)], {}),
        ("CenterCropPad", [X, ints(9, 3)], {"axes": [-1, 1]}),
        ("DepthToSpace", [X], {"blocksize": 2, "opset": 7}),
        ("DepthToSpace", [X], {"blocksize": 2, "mode": "CRD"}),
        ("SpaceToDepth", [X], {"blocksize": 2}),
        ("NonZero", [X > 1], {}),
        ("NonZero", [np.float32([0, -0.0, np.nan, 2, 0])], {}),
        ("NonZero", [X > 9], {}),
        ("NonZero", [X[:, :0]], {}),
        ("Compress", [X, np.array([False, True, True])], {"axis": -2}),
        ("Compress", [X, np.array([False])], {"opset": 9}),
        ("Unique", [np.int64(X * 3)], {"outputs": 4}),
        ("Unique", [np.int8(X[:, :, :1, :1])], {"outputs": 4, "axis": 1, "sorted": 0}),
        ("EyeLike", [X[0, 0]], {"k": -2, "dtype": 7}),
        ("EyeLike", [X[0, 0]], {"k": 99}),
        ("ReverseSequence", [X, ints(3, 8)], {"batch_axis": 0, "time_axis": 1}),
        ("Scatter", [X[0, 0], ints([1, 5]), X[1, 0, :1, :2]], {"axis": 1, "opset": 9}),
        ("CumSum", [randn(3, 5, 600), ints(1)], {"reverse": 1}),
        ("CumSum", [np.int64(X * 9), ints(-1)], {}),
    ],
)
def test_agrees_with_onnxruntime(op, inputs, attributes):
    check(*node_model(op, inputs, **attributes), oracle=run_onnxruntime)


def test_unique_of_nans_and_of_nothing():
    for x in np.float32([np.nan, 2, np.nan, -1, 2]), np.float32([]), np.uint64([2**63, 1]):
        check(*node_model("Unique", [x], outputs=4))


def test_old_one_hot_ignores_negative_indices():
    model = node_model("OneHot", [ints(1, -1), ints(2), ints(0, 5)], opset=9)
    assert_same(run_dougong(*model), [ints([0, 5], [0, 0])])


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Pad", [X, ints(1, 1)], {}, "pads has 2 elements, but 4 axes need 8"),
        ("Pad", [X, ints(-2, -1), None, ints(0)], {}, "crops more than there is"),
        ("Pad", [X, ints(2**63 - 1, 1), None, ints(0)], {}, "no tensor is that large"),
        ("Pad", [X, ints(2, 0), None, ints(0)], {"mode": "reflect"}, "must be shorter"),
        ("Pad", [X, ints(-2, 1), None, ints(0)], {"mode": "edge"}, "no element is left"),
        ("Pad", [X, ints(1, 1), None, ints(0)], {"mode": "mirror"}, 'mode is "mirror"'),
        ("CenterCropPad", [X, ints(-1)], {"axes": [0]}, "negative element"),
        ("DepthToSpace", [X], {"blocksize": 3}, "size 8, which cannot be divided by 9"),
        ("SpaceToDepth", [X], {"blocksize": 0}, "blocksize is 0"),
        ("Compress", [X, np.ones(3, bool)], {"axis": 0}, "index 2 is out of range"),
        ("ReverseSequence", [X, np.full(8, 3)], {}, "holds 3, but must hold 0 to 2"),
        ("EyeLike", [X], {}, "needs a matrix"),
        ("BitCast", [X], {"to": 10, "opset": 26}, "float32 and float16 are not equally wide"),
        ("SwiGLU", [X, X[:1]], {"opset": 28}, "must be equal"),
    ],
)
def test_refusals(op, inputs, attributes, message):
    with pytest.raises(dougong.Error, match=message):
        run_dougong(*node_model(op, inputs, **attributes))
