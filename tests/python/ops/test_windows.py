"""Convolutions and pools against ONNX Runtime, over seeded random attributes."""

import random

import ml_dtypes
import numpy as np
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

SEEDS = range(28)
# Groups, and each one's input and output channels: dense, depthwise and grouped.
CHANNELS = [(1, 3, 5), (1, 20, 70), (1, 64, 16), (19, 1, 1), (3, 1, 2), (2, 50, 17), (4, 3, 1)]


def draw_window(rng):
    """Attributes, and the spatial sizes of an input that is large enough for them."""
    rank = rng.randint(1, 3)

    def each_axis(low, high):
        return [rng.randint(low, high) for _ in range(rank)]

    kernel, strides = each_axis(1, 3), each_axis(1, 3)
    attributes = {"kernel_shape": kernel, "strides": strides}
    if rng.random() < 0.3:
        attributes["auto_pad"] = rng.choice(["VALID", "SAME_UPPER", "SAME_LOWER"])
        attributes["strides"] = list(map(min, strides, kernel))
    else:
        attributes["pads"] = [rng.randrange(taps) for taps in kernel * 2]
        if rng.random() < 0.4:
            attributes["dilations"] = each_axis(1, 2)
    return attributes, each_axis(5, 12 if rank < 3 else 6)


def check_every_path(model, feeds):
    """With the passes and without them, and bit for bit on any number of threads."""
    session = check(model, feeds, oracle=run_onnxruntime, atol=1e-4, threads=1)
    assert not session.report()["warnings"]
    assert_identical(run_dougong(model, feeds, threads=3), session.run(None, feeds))
    check(model, feeds, oracle=run_onnxruntime, atol=1e-4, optimize=False)


def check_reference_path(op, inputs, **attributes):
    """Constant folding computes by the reference path."""
    model, _ = node_model(op, inputs, constants=range(len(inputs)), **attributes)
    assert not check(model, {}, oracle=run_onnxruntime, atol=1e-4).report()["ops_after"]


def check_convolution(rng, op, inputs, **attributes):
    constants = range(1, len(inputs)) if rng.random() < 0.7 else ()
    check_every_path(*node_model(op, inputs, constants=constants, **attributes))
    check_reference_path(op, inputs, **attributes)


@pytest.mark.parametrize("seed", SEEDS)
def test_conv(seed):
    rng = random.Random(seed)
    attributes, pixels = draw_window(rng)
    groups, inputs, outputs = CHANNELS[seed % len(CHANNELS)]
    x = randn(rng.randint(1, 2), groups * inputs, *pixels)
    w = randn(groups * outputs, inputs, *attributes["kernel_shape"]) / inputs
    if rng.random() < 0.5:
        del attributes["kernel_shape"]
    operands = [x, w, randn(groups * outputs)][: rng.randint(2, 3)]
    check_convolution(rng, "Conv", operands, group=groups, **attributes)


@pytest.mark.parametrize("seed", SEEDS)
def test_conv_transpose(seed):
    rng = random.Random(seed)
    attributes, pixels = draw_window(rng)
    groups, inputs, outputs = rng.choice([(1, 3, 5), (1, 20, 7), (5, 1, 1), (2, 3, 4)])
    kernel, strides = attributes["kernel_shape"], attributes["strides"]
    if "pads" in attributes:
        attributes["output_padding"] = [rng.randrange(stride) for stride in strides]
    elif attributes["auto_pad"] != "VALID" and rng.random() < 0.5:
        attributes["output_shape"] = [n * s - 1 for n, s in zip(pixels, strides, strict=True)]
    x = randn(rng.randint(1, 2), groups * inputs, *pixels)
    operands = [x, randn(groups * inputs, outputs, *kernel), randn(groups * outputs)]
    check_convolution(
        rng, "ConvTranspose", operands[: rng.randint(2, 3)], group=groups, **attributes
    )


@pytest.mark.parametrize("stride", [3, 5])
def test_a_transposed_result_that_is_shorter_than_its_stride(stride):
    operands = [randn(2, 4, 1, 1), randn(4, 24, 3, 3)]
    window = {"strides": [stride] * 2, "pads": [1] * 4}
    check_convolution(random.Random(0), "ConvTranspose", operands, **window)


@pytest.mark.parametrize("seed", range(12))
def test_images_that_are_transposed_in_many_pieces(seed):
    rng = random.Random(seed)
    attributes, pixels = draw_window(rng)
    pixels = [side * {1: 900, 2: 9, 3: 3}[len(pixels)] for side in pixels]
    groups, inputs, outputs = [(24, 1, 1), (1, 3, 20), (1, 40, 1)][seed % 3]
    op = ["Conv", "ConvTranspose"][seed % 2]
    sides = (groups * outputs, inputs) if op == "Conv" else (groups * inputs, outputs)
    w = randn(*sides, *attributes["kernel_shape"]) / inputs
    operands = [randn(2, groups * inputs, *pixels), w, randn(groups * outputs)]
    check_every_path(*node_model(op, operands, constants=[1, 2], group=groups, **attributes))


def test_a_long_transposed_kernel_needs_little_memory():
    """All the terms at once would take 64 MiB."""
    x, w = randn(1, 1, 4096), randn(1, 1, 4096, seed=1) / 64
    model, feeds = node_model("ConvTranspose", [x, w], constants=[1])
    [y] = run_dougong(model, feeds, options={"memory_limit": 8 << 20})
    np.testing.assert_allclose(y[0, 0], np.convolve(x[0, 0], w[0, 0]), atol=1e-4)


@pytest.mark.parametrize("shape", [(1, 33, 6, 6), (2, 70, 9, 7), (1, 80, 21, 23)])
def test_a_conv_that_winograd_serves(shape):
    operands = [randn(*shape), randn(40, shape[1], 3, 3) / 20, randn(40)]
    check_every_path(*node_model("Conv", operands, constants=[1, 2], pads=[1, 1, 1, 1]))


def draw_integer_conv(seed):
    """Attributes, then x and w, each with its zero point."""
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    attributes, pixels = draw_window(rng)
    groups, inputs, outputs = CHANNELS[seed % len(CHANNELS)]

    def codes(*shape):
        return numbers.integers(0, 256, shape).astype(np.uint8)

    x = codes(rng.randint(1, 2), groups * inputs, *pixels)
    w = codes(groups * outputs, inputs, *attributes["kernel_shape"])
    w_zero = codes(*rng.choice([[], [len(w)]]))
    return attributes | {"group": groups}, x, codes(), w, w_zero


def as_int8(codes):
    """The same numbers, for a zero point that is treated alike."""
    return np.asarray(codes ^ 128).view(np.int8)


def check_integer_paths(op, inputs, expected, **attributes):
    """With a packed weight, with one that is fed, and by the reference path."""
    for constants in (range(1, len(inputs)), (), range(len(inputs))):
        [actual] = run_dougong(*node_model(op, inputs, constants=constants, **attributes))
        assert_same(actual, expected)


@pytest.mark.parametrize("seed", SEEDS[:14])
def test_conv_integer(seed):
    attributes, x, x_zero, w, w_zero = draw_integer_conv(seed)
    centred_w = w - w_zero.reshape(-1, *[1] * (w.ndim - 1)).astype(np.float32)
    operands = [x - x_zero.astype(np.float32), centred_w]
    [exact] = run_onnxruntime(*node_model("Conv", operands, **attributes))
    if seed & 1:
        x, x_zero = as_int8(x), as_int8(x_zero)
    if seed & 2:
        w, w_zero = as_int8(w), as_int8(w_zero)
    check_integer_paths("ConvInteger", [x, w, x_zero, w_zero], exact.astype(np.int32), **attributes)


@pytest.mark.parametrize("seed", SEEDS[:14])
def test_qlinear_conv(seed):
    attributes, x, x_zero, w, w_zero = draw_integer_conv(seed)
    w_zero = np.full_like(w_zero, w_zero.flat[0])  # as ONNX Runtime needs
    w_scale = 2.0 ** -(np.arange(w_zero.size) % 3 + 6).astype(np.float32).reshape(w_zero.shape)
    bias = (1000 * randn(len(w))).astype(np.int32)
    inputs = [x, np.float32(1 / 8), x_zero, w, w_scale, w_zero, np.float32(4), np.uint8(100), bias]
    [expected] = run_onnxruntime(*node_model("QLinearConv", inputs, **attributes))
    check_integer_paths("QLinearConv", inputs, expected, **attributes)


def test_a_zero_point_of_the_wrong_length_is_refused():
    x, w = np.zeros(X, np.uint8), np.zeros(W, np.uint8)
    with pytest.raises(dougong.Error, match=r"w_zero_point .* each of the 6 output channels"):
        open_session(node_model("ConvInteger", [x, w, None, np.zeros(4, np.uint8)])[0])
    with pytest.raises(dougong.Error, match="x_zero_point"):
        open_session(node_model("ConvInteger", [x, w, np.zeros(4, np.uint8)])[0])


@pytest.mark.parametrize("seed", SEEDS[:20])
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_pool(op, seed):
    rng = random.Random(f"{op} {seed}")
    attributes, pixels = draw_window(rng)
    if "pads" in attributes:
        attributes["ceil_mode"] = rng.randint(0, 1)
    is_ambiguous = "dilations" in attributes and attributes["ceil_mode"]
    attributes |= {
        "MaxPool": {"outputs": rng.randint(1, 2), "storage_order": rng.randint(0, 1)},
        "AveragePool": {"count_include_pad": rng.randint(0, 1) and int(not is_ambiguous)},
        "LpPool": {"p": rng.randint(1, 3)},
    }[op]
    x = randn(rng.randint(1, 2), rng.choice([1, 3, 16, 35]), *pixels)
    check_every_path(*node_model(op, [x], **attributes))
    check_reference_path(op, [x], **attributes)


@pytest.mark.parametrize("shape", [(2, 3, 7), (1, 20, 5, 6), (2, 2, 3, 4, 5)])
@pytest.mark.parametrize("op", ["GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool"])
def test_global_pool(op, shape):
    check_every_path(*node_model(op, [randn(*shape)]))
    check_reference_path(op, [randn(*shape)])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
def test_other_floats_round_only_their_result(op, dtype):
    inputs = [randn(2, 4, 6, 5), randn(4, 4, 3, 3), randn(4)][: 3 if "Conv" in op else 1]
    inputs = [one.astype(dtype) for one in inputs]
    keywords = {"kernel_shape": [3, 3], "pads": [1, 0, 1, 2], "opset": 22}
    [wide] = run_onnxruntime(*node_model(op, [x.astype(np.float32) for x in inputs], **keywords))
    actual = run_dougong(*node_model(op, inputs, constants=range(1, len(inputs)), **keywords))
    assert_same(actual, [wide.astype(dtype)], atol=1e-5)


OVERHANG = {"kernel_shape": [3], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}


def test_an_average_counts_nothing_beyond_the_padding():
    check_every_path(*node_model("AveragePool", [randn(1, 2, 6)], **OVERHANG))


def test_a_nan_is_the_largest():
    x = np.array([[[1, np.nan, 2, 3, 4, -np.inf, -np.inf]]], np.float32)
    expected = np.array([[[np.nan, np.nan, 3, 4, 4, -np.inf]]], np.float32)
    assert_same(run_dougong(*node_model("MaxPool", [x], kernel_shape=[2])), [expected])
    with_indices = run_dougong(*node_model("MaxPool", [x], kernel_shape=[2], outputs=2))
    assert_same(with_indices, [expected, np.array([[[1, 1, 3, 4, 4, 5]]])])


def test_padding_that_the_strides_skip_takes_no_memory():
    far = 2**30
    x, w = randn(1, 64, 1, 1), randn(2, 64, 1, 1)
    [y] = run_dougong(*node_model("Conv", [x, w], pads=[far] * 4, strides=[far] * 2))
    expected = np.zeros((1, 2, 3, 3), np.float32)
    expected[0, :, 1, 1] = w[:, :, 0, 0] @ x.ravel()
    assert_same(y, expected)


@pytest.mark.parametrize(("x", "w"), [((0, 2, 4), (3, 2, 2)), ((1, 0, 4), (3, 0, 2))])
def test_an_empty_input_leaves_the_bias(x, w):
    [y] = run_dougong(*node_model("Conv", [randn(*x), randn(*w), randn(3)], constants=[1, 2]))
    assert_same(y, np.broadcast_to(randn(3)[:, None], (x[0], 3, 3)))


def test_one_session_takes_images_of_any_size_and_saves_its_packed_weight(tmp_path):
    model = parse(
        """g (float[N,32,H,W] x) => (y) {
            c = Conv<pads=[1,1,1,1], strides=[2,2], group=2>(x, w)
            y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(c) }""",
        w=randn(140, 16, 3, 3) / 12,
    )
    session = open_session(model)
    session.save(tmp_path / "saved.onnx")
    for one in (session, dougong.InferenceSession(tmp_path / "saved.onnx")):
        for shape in [(1, 32, 9, 8), (2, 32, 5, 12)]:
            feeds = {"x": randn(*shape)}
            assert_same(one.run(None, feeds), run_onnxruntime(model, feeds))


X, W = (1, 4, 5, 5), (6, 4, 3, 3)
REFUSALS = [
    ("Conv", [X, W, (24,)], {}, r"bias has shape \[24\], but there are 6 output channels"),
    ("Conv", [X, W, (1, 6)], {}, r"bias has shape \[1, 6\]"),
    ("Conv", [X, (6, 3, 3, 3)], {}, "input has 4 channels, but the weight"),
    ("Conv", [X, (6, 1, 3, 3)], {"group": 4}, "4 groups do not divide"),
    ("Conv", [X, W], {"group": 0}, "group is 0"),
    ("Conv", [X, (6, 4, 3)], {}, "weight has rank 3, but the input has 4"),
    ("Conv", [X, (6, 4, 0, 3)], {}, "kernel is empty"),
    ("Conv", [X, W], {"kernel_shape": [3, 2]}, "kernel_shape has 2 on axis 1"),
    ("Conv", [X, W], {"dilations": [3, 1]}, "kernel spans 7 along spatial axis 0"),
    ("Conv", [X, W], {"strides": [1, 0]}, "strides holds 0"),
    ("Conv", [X, W], {"pads": [1, 1]}, "pads has 2 values, but 2 spatial axes need 4"),
    ("Conv", [X, W], {"pads": [0, 0, 0, 2**62]}, "pads holds"),
    ("Conv", [X, W], {"auto_pad": "SAME"}, 'auto_pad is "SAME"'),
    ("Conv", [X, W], {"auto_pad": "VALID", "pads": [1] * 4}, "can't be used with auto_pad"),
    ("Conv", [(1,) * 6, (1,) * 6], {}, "1 to 3 spatial axes"),
    ("ConvTranspose", [X, W], {}, "input has 4 channels, but the weight"),
    ("ConvTranspose", [X, (4, 2, 3, 3), (4,)], {}, "there are 2 output channels"),
    ("ConvTranspose", [X, (4, 2, 3, 3)], {"output_padding": [1, 0]}, "output_padding holds 1"),
    ("ConvTranspose", [X, (4, 2, 3, 3)], {"pads": [4] * 4}, "would leave -1 pixels"),
    ("MaxPool", [X], {"kernel_shape": [2]}, "kernel_shape has 1 values"),
    ("MaxPool", [X], {"kernel_shape": [2, 2], "storage_order": 2}, "storage_order is 2"),
    ("AveragePool", [(1, 1, 6)], OVERHANG | {"dilations": [2]}, "beyond the padding"),
    ("LpPool", [X], {"kernel_shape": [2, 2], "p": 0}, "p is 0"),
    ("GlobalMaxPool", [(3,)], {}, "has rank 1"),
]


@pytest.mark.parametrize(("op", "shapes", "attributes", "message"), REFUSALS)
def test_refusals(op, shapes, attributes, message):
    model, _ = node_model(op, [randn(*shape) for shape in shapes], **attributes)
    with pytest.raises(dougong.Error, match=f'node "node".*{message}'):
        open_session(model)
