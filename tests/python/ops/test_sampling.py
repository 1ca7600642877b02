"""Operators that sample, fold and select in images, with random attributes, against oracles."""

import numpy as np
import onnx
import pytest

import dougong
from helpers.support import (
    assert_identical,
    assert_same,
    check,
    ints,
    node_model,
    open_session,
    randn,
    run_dougong,
    run_onnxruntime,
    run_reference,
)

NOT_FINITE = [np.nan, np.inf, -np.inf]
PADDINGS = ["zeros", "border", "reflection"]


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def draw(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def check_every_path(op, inputs, oracle, tolerance=2e-5, **keywords):
    """Also in float64, which takes the reference path, and in float16."""

    def in_dtype(*dtypes):
        converted = inputs
        for dtype in dtypes:
            converted = [
                x if x is None or x.dtype.kind != "f" else x.astype(dtype) for x in converted
            ]
        return node_model(op, converted, **keywords)

    case = in_dtype(np.float32)
    (y,) = check(*case, oracle=oracle, atol=tolerance, threads=2).run(None, case[1])
    assert_identical(run_dougong(*case, threads=1), [y])
    assert_same(run_dougong(*in_dtype(np.float64)), [np.float64(y)], atol=tolerance, rtol=1e-5)
    (wide,) = run_dougong(*in_dtype(np.float16, np.float32))
    assert_same(run_dougong(*in_dtype(np.float16)), [np.float16(wide)])


# ---- GridSample and AffineGrid ----


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("seed", range(6))
def test_grid_sample(seed, mode, padding):
    rng = np.random.default_rng([seed, len(mode), len(padding)])
    axes = [2, 2, 2, 3, 1, 4][seed]
    is_common = axes == 2 or (axes == 3 and mode != "cubic")  # ONNX's reference is slow
    channels = pick(rng, 1, 3, 19, 70) if is_common else 1
    x = randn(2, channels, *draw(rng, 2, 12 if is_common else 3, axes))
    points = draw(rng, 1, (20 if seed else 1) if is_common else 2, axes)
    grid = randn(2, *points, axes) * pick(rng, 0.7, 3)
    if (mode, padding, is_common) == ("cubic", "border", False):  # where the oracles differ
        grid = grid.clip(-1, 1)
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": seed % 2}
    oracle = run_onnxruntime if is_common else run_reference
    check_every_path("GridSample", [x, grid], oracle, 1e-4, **attributes)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_grid_sample_of_opset_16_is_saved_with_todays_names(mode, tmp_path):
    ties = np.float32(np.stack(np.meshgrid(*[np.linspace(-1, 1, 13)] * 2), -1)[None])
    model, feeds = node_model("GridSample", [randn(1, 2, 6, 6), ties], opset=16, mode=mode)
    check(model, feeds, oracle=run_onnxruntime).save(tmp_path / "saved.onnx")
    check(onnx.load(tmp_path / "saved.onnx"), feeds, oracle=run_onnxruntime)


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("size", [1, 5])
def test_points_that_are_far_outside_or_not_finite(size, mode, padding, align_corners):
    wild = np.float32([*NOT_FINITE, 1e30, -1e30, 3e9])
    grid = np.stack(np.meshgrid(wild, wild), -1)[None]
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": align_corners}
    (y,) = run_dougong(
        *node_model("GridSample", [np.ones((1, 2, size, size), np.float32), grid], **attributes)
    )
    is_on_the_pixel = size == 1 and align_corners  # every finite coordinate is
    expected = np.full_like(y, padding != "zeros")
    expected[..., 3:, 3:] = padding != "zeros" or is_on_the_pixel
    assert_same(y, expected)


@pytest.mark.parametrize("seed", range(12))
def test_affine_grid(seed):
    rng = np.random.default_rng(seed)
    axes = 2 + seed % 2
    inputs = [randn(3, axes, axes + 1), ints(3, 1, *draw(rng, 2, 40, axes))]
    keywords = {"constants": pick(rng, (), (1,)), "align_corners": pick(rng, 0, 1)}
    check_every_path("AffineGrid", inputs, run_onnxruntime, **keywords)


@pytest.mark.parametrize("align_corners", [0, 1])
def test_a_single_pixel_lies_at_0(align_corners):
    theta = randn(2, 2, 3)
    case = node_model("AffineGrid", [theta, ints(2, 1, 1, 1)], align_corners=align_corners)
    assert_same(run_dougong(*case), [theta[:, None, None, :, 2]])


# ---- RoiAlign ----


@pytest.mark.parametrize("seed", range(40))
def test_roi_align(seed):
    rng = np.random.default_rng(seed)
    count, scale, opset = pick(rng, 1, 30), pick(rng, 1.0, 0.25), pick(rng, 10, 16)
    corners = rng.uniform(-6, 20, (count, 2))
    rois = np.float32(np.hstack([corners, corners + rng.uniform(0, 30, (count, 2))]) / scale)
    attributes = {
        "mode": pick(rng, "avg", "max"),
        "output_height": pick(rng, 1, 3, 7),
        "output_width": pick(rng, 1, 2, 7),
        "sampling_ratio": pick(rng, 0, 0, 1, 2, 5),
        "spatial_scale": scale,
    }
    if opset > 10:
        attributes["coordinate_transformation_mode"] = pick(rng, "half_pixel", "output_half_pixel")
    x = randn(2, pick(rng, 1, 20, 70), *draw(rng, 1, 25, 2))
    inputs = [x, rois, rng.integers(0, 2, count)]
    check_every_path("RoiAlign", inputs, run_onnxruntime, opset=opset, **attributes)


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_regions_that_are_huge_or_not_finite(mode, ratio):
    ends = [*NOT_FINITE, 1e30, -1e30]
    rois = np.float32([[a, a, b, b] for a in ends for b in ends] + [[-1e9, -1e9, 1e9, 1e9]])
    inputs = [-np.ones((1, 3, 5, 5), np.float32), rois, np.zeros(len(rois), np.int64)]
    (y,) = run_dougong(*node_model("RoiAlign", inputs, mode=mode, sampling_ratio=ratio))
    assert_same(y, np.zeros_like(y))  # next to no sample lies in the image


# ---- DeformConv, Col2Im and MaxUnpool ----


def random_window(rng, axes):
    """Returns the sizes of the image, the kernel and the places, and the attributes."""
    sizes, kernel = np.array(draw(rng, 5, 11, axes)), np.array(draw(rng, 1, 3, axes))
    strides, dilations = draw(rng, 1, 3, axes), draw(rng, 1, 2, axes)
    pads = draw(rng, 0, 2, 2 * axes)
    places = (sizes + pads[:axes] + pads[axes:] - (kernel - 1) * dilations - 1) // strides + 1
    attributes = {"strides": strides, "dilations": dilations, "pads": pads}
    return sizes.tolist(), kernel.tolist(), places.tolist(), attributes


@pytest.mark.parametrize("seed", range(30))
def test_deform_conv(seed):
    rng = np.random.default_rng(seed)
    sizes, kernel, places, attributes = random_window(rng, 2)
    channels = pick(rng, 6, 12, 72)
    groups, offset_groups = pick(rng, 1, 1, 2, 3, channels), pick(rng, 1, 2, 3)
    outputs, taps = groups * pick(rng, 1, 5), offset_groups * int(np.prod(kernel))
    inputs = [
        randn(2, channels, *sizes),
        randn(outputs, channels // groups, *kernel) / 8,
        randn(2, 2 * taps, *places) * 2,
        pick(rng, None, randn(outputs)),
        pick(rng, None, randn(2, taps, *places)),
    ]
    attributes |= {"group": groups, "offset_group": offset_groups, "opset": pick(rng, 19, 22)}
    constants = pick(rng, (), (1, 3))
    check_every_path("DeformConv", inputs, run_onnxruntime, constants=constants, **attributes)


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_one_offset_for_all_taps_moves_a_convolution(axes):
    """No oracle has other than two axes. Half a pixel along the first is the mean of two."""
    x, w = randn(1, 4, *[6] * axes), randn(3, 4, *[2] * axes)
    offsets = np.zeros((1, 2**axes, axes, *[5] * axes), np.float32)
    offsets[:, :, 0] = 0.5
    moved = np.concatenate([x[:, :, 1:], np.zeros_like(x[:, :, :1])], axis=2)
    expected = run_onnxruntime(*node_model("Conv", [(x + moved) / 2, w]))
    case = node_model("DeformConv", [x, w, offsets.reshape(1, -1, *[5] * axes)])
    assert_same(run_dougong(*case), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_offset_that_is_huge_or_not_finite_finds_zero(dtype):
    offsets = np.resize([*NOT_FINITE, 1e30, -1e30], (1, 8, 3, 3))
    inputs = [dtype(x) for x in (randn(1, 2, 4, 4), randn(1, 2, 2, 2), offsets, [7])]
    assert_same(run_dougong(*node_model("DeformConv", inputs)), [np.full((1, 1, 3, 3), 7, dtype)])


@pytest.mark.parametrize("seed", range(18))
def test_col2im(seed):
    rng = np.random.default_rng(seed)
    sizes, kernel, places, attributes = random_window(rng, 1 + seed % 3)
    inputs = [randn(2, 3 * np.prod(kernel), np.prod(places)), ints(*sizes), ints(*kernel)]
    constants = pick(rng, (), (1, 2))
    oracle = run_onnxruntime if len(sizes) == 2 else run_reference  # else it misplaces the pads
    check_every_path("Col2Im", inputs, oracle, constants=constants, **attributes)


@pytest.mark.parametrize("seed", range(12))
def test_max_unpool(seed):
    rng = np.random.default_rng(seed)
    axes = 1 + seed % 3
    window = {"kernel_shape": draw(rng, 2, 3, axes), "strides": draw(rng, 1, 3, axes)}
    window |= {"pads": draw(rng, 0, 1, 2 * axes), "opset": pick(rng, 9, 11, 22)}
    x = randn(2, 3, *draw(rng, 4, 9, axes))
    values, indices = run_onnxruntime(*node_model("MaxPool", [x], outputs=2, **window))
    check_every_path("MaxUnpool", [values, indices, ints(*x.shape)], run_reference, **window)
    check_every_path("MaxUnpool", [values, indices // 9], run_onnxruntime, **window)


# ---- NonMaxSuppression ----


def suppression(boxes, scores, most=1000, iou=0.5, least=None, **attributes):
    settings = [None if x is None else np.float32([x]) for x in (iou, least)]
    inputs = [np.float32(boxes), np.float32(scores), ints(most), *settings]
    return node_model("NonMaxSuppression", inputs, **attributes)


@pytest.mark.parametrize("seed", range(30))
def test_non_max_suppression(seed):
    """Whole numbers make ties, both of scores and of an overlap with the threshold."""
    rng = np.random.default_rng(seed)
    count = pick(rng, 1, 50, 3000)
    boxes, scores = rng.integers(0, 12, (2, count, 4)), rng.integers(-5, 30, (2, 3, count))
    settings = (
        pick(rng, 0, 5, 2**63 - 1, 2**63 - 1),
        pick(rng, None, 0.25, 0.5, 1),
        pick(rng, None, 9),
    )
    attributes = {"center_point_box": seed % 2, "opset": pick(rng, 10, 11, 21)}
    constants = pick(rng, (), (2, 3, 4))
    case = suppression(boxes, scores, *settings, constants=constants, **attributes)
    check(*case, oracle=run_onnxruntime, threads=2)


def test_a_nan_score_comes_last_and_a_nan_box_overlaps_nothing():
    boxes = [[[0, 0, 1, 1], [0, 0, 1, np.nan], [np.nan, 0, 1, 1], [0, 0, 1, 1], [5, 5, 6, 6]]]
    scores = [[[np.nan, 0.9, 0.8, 0.7, np.nan]]]
    assert run_dougong(*suppression(boxes, scores))[0][:, 2].tolist() == [1, 2, 3, 4]
    assert run_dougong(*suppression(boxes, scores, least=0))[0][:, 2].tolist() == [1, 2, 3]


# ---- Empty tensors, free sizes and refusals ----

IMAGE, BOX = randn(1, 2, 4, 4), np.float32([[0, 0, 2, 2]])
EMPTY = {  # the inputs, and the shape of the result
    "GridSample": ([IMAGE, randn(1, 0, 3, 2)], (1, 2, 0, 3)),
    "AffineGrid": ([randn(1, 2, 3), ints(1, 1, 2, 0)], (1, 2, 0, 2)),
    "RoiAlign": ([IMAGE, BOX[:0], ints()], (0, 2, 1, 1)),
    "DeformConv": ([IMAGE[:, :0], randn(3, 0, 2, 2), randn(1, 8, 3, 3)], (1, 3, 3, 3)),
    "Col2Im": ([randn(0, 4, 9), ints(4, 4), ints(2, 2)], (0, 1, 4, 4)),
    "NonMaxSuppression": ([BOX[None, :0], randn(1, 2, 0), ints(5)], (0, 3)),
}


@pytest.mark.parametrize("op", EMPTY)
def test_an_empty_input_of_free_size(op):
    inputs, shape = EMPTY[op]
    model, feeds = node_model(op, inputs)
    for value in model.graph.input:
        value.type.tensor_type.ClearField("shape")
    (y,) = open_session(model).run(None, feeds)
    assert y.shape == shape
    assert not y.any()


def unpool(index, *shape):
    inputs = [randn(1, 1, 1), np.int64([[[index]]]), *shape]
    return node_model("MaxUnpool", inputs, kernel_shape=[2])


def deform(*rest, **attributes):
    return node_model("DeformConv", [IMAGE, randn(1, 2, 2, 2), *rest], **attributes)


REFUSALS = {
    "grid has shape": node_model("GridSample", [IMAGE, randn(1, 2, 2, 3)]),
    "no pixel to sample": node_model("GridSample", [IMAGE[:, :, :0], randn(1, 2, 2, 2)]),
    'mode is "bilinear"': node_model("GridSample", [IMAGE, randn(1, 2, 2, 2)], mode="bilinear"),
    "theta has shape": node_model("AffineGrid", [randn(1, 2, 3), ints(2, 1, 2, 2)]),
    "size has 3 elements": node_model("AffineGrid", [randn(1, 1, 2), ints(1, 1, 2)]),
    r"batch_indices\[0\] is 1": node_model("RoiAlign", [IMAGE, BOX, ints(1)]),
    r"batch_indices\[0\] is -1": node_model("RoiAlign", [IMAGE, BOX, ints(-1)]),
    "batch_indices has shape": node_model("RoiAlign", [IMAGE, BOX, ints(0, 0)]),
    "sampling_ratio 1025": node_model("RoiAlign", [IMAGE, BOX, ints(0)], sampling_ratio=1025),
    "offset has shape": deform(randn(1, 8, 3, 2)),
    "mask has shape": deform(randn(1, 8, 3, 3), None, randn(1, 8, 3, 3)),
    "offset_group 3": deform(randn(1, 24, 3, 3), offset_group=3),
    "input has shape": node_model("Col2Im", [randn(1, 4, 8), ints(4, 4), ints(2, 2)]),
    "into blocks of 4": node_model("Col2Im", [randn(1, 6, 9), ints(4, 4), ints(2, 2)]),
    "kernel is empty": node_model("Col2Im", [randn(1, 4, 9), ints(4, 4), ints(0, 2)]),
    "limit": node_model("Col2Im", [randn(1, 4, 9), ints(2**62, 2**62), ints(2, 2)]),
    "index 2 is out of range": unpool(2),
    "index -1 is out of range": unpool(-1),
    "output_shape has shape": unpool(0, ints(2)),
    "scores has shape": suppression(BOX[None], [[[1, 2]]]),
    "iou_threshold is 2": suppression(BOX[None], [[[1]]], iou=2),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(message):
    with pytest.raises(dougong.Error, match=message):
        run_dougong(*REFUSALS[message])
