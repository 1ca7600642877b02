"""Resize and Upsample, against ONNX's reference and, for the old opsets, ONNX Runtime."""

import numpy as np
import pytest

import dougong
from helpers.support import check, node_model, randn, run_dougong, run_onnxruntime

MAPPINGS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
X = randn(2, 3, 5, 10)


@pytest.mark.parametrize("seed", range(120))
def test_random_cases(seed):
    rng = np.random.default_rng(seed)
    x = randn(*rng.choice([2, 4, 8, 16], rng.integers(1, 4)))  # so that ties are exact
    axes = rng.permutation(x.ndim)[: rng.integers(1, x.ndim + 1)].tolist()
    mode = ["nearest", "linear", "cubic"][seed % 3]
    attributes = {"mode": mode, "coordinate_transformation_mode": MAPPINGS[seed // 3 % 6]}
    if mode == "nearest":
        attributes["nearest_mode"] = str(rng.choice(ROUNDINGS))
    else:
        attributes |= {name: int(rng.integers(2)) for name in ("antialias", "exclude_outside")}
    roi = np.float32([*rng.choice([-0.25, 0, 0.25], len(axes)), *rng.choice([0.75, 1], len(axes))])
    if "crop" not in attributes["coordinate_transformation_mode"]:
        roi = None
    lengths = [np.float32(rng.choice([0.5, 0.625, 1, 1.125, 2, 2.75], len(axes)))]
    if rng.integers(2):
        lengths = [None, rng.choice([1, 2, 8, 32] if mode == "nearest" else 19, len(axes))]
        lengths[1] = np.maximum(lengths[1], 1)
    inputs = [x, roi, *lengths]
    constants = range(1, len(inputs)) if seed % 2 else ()
    attributes |= {"axes": axes, "extrapolation_value": 7.0}
    check(*node_model("Resize", inputs, constants=constants, **attributes), threads=2)


@pytest.mark.parametrize("dtype", [np.float64, np.float16, np.uint8, np.int32])
@pytest.mark.parametrize("mode", ["nearest", "cubic"])
def test_dtypes(dtype, mode):
    x = (np.clip(X + 2, 0, 2.5) * (100 if np.issubdtype(dtype, np.integer) else 1)).astype(dtype)
    sizes = np.int64([2, 3, 11, 7])
    atol = 1e-5 if dtype is np.float64 else None  # the reference's weights are float32
    check(*node_model("Resize", [x, None, None, sizes], mode=mode), atol=atol)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Upsample", [], {"opset": 7, "scales": [1.0, 1.0, 2.0, 1.5]}),
        ("Upsample", [[1, 1, 3, 2]], {"opset": 9}),
        ("Resize", [[1, 1, 2.5, 0.7]], {"opset": 10}),
        ("Resize", [[], [1, 1, 2, 0.7]], {"opset": 11}),
    ],
)
def test_old_opsets(op, inputs, attributes, mode):
    model = node_model(op, [X, *map(np.float32, inputs)], mode=mode, **attributes)
    check(*model, oracle=run_onnxruntime)


@pytest.mark.parametrize(
    ("inputs", "attributes", "message"),
    [
        ([X], {}, "scales has 0 elements and sizes 0"),
        ([X, None, np.float32([2, 2])], {}, "one must have 4"),
        ([X, None, np.float32([1, 1, np.nan, 1])], {}, "axis 2 cannot be scaled by nan"),
        ([X, None, np.float32([1, 1, 1, 1e14])], {}, "axis 3 would get 1e\\+15 elements"),
        ([X[:0], None, None, np.int64([1])], {"axes": [0]}, "of size 0 cannot get size 1"),
        ([X, None, None, np.int64([-1])], {"axes": [0]}, "cannot get size -1"),
        ([X, None, None, np.int64([1])], {"mode": "area"}, 'mode is "area", but must be'),
        ([X, None, np.ones(4, "f")], {"coordinate_transformation_mode": MAPPINGS[-1]}, "roi has 0"),
    ],
)
def test_refusals(inputs, attributes, message):
    with pytest.raises(dougong.Error, match=message):
        run_dougong(*node_model("Resize", inputs, **attributes))
