"""Rarer operators at sizes that reach their vector kernels, their tiles and their threads."""

import numpy as np
import pytest

from helpers.support import (
    assert_identical,
    check,
    ints,
    node_model,
    ops_after,
    parse,
    randn,
    run_dougong,
    run_onnxruntime,
)


def codes(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, 256, shape).astype(dtype)


IMAGE = randn(2, 5, 70, 83)
OVERLAPPING = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
HALVING = {"kernel_shape": [2, 2], "strides": [2, 2]}
# Each plane's first elements, and then ones that leave their planes.
OWN_INDICES = np.arange(10)[:, None] * 4 * 70 * 83 + np.arange(70 * 83)
BOXES = np.random.default_rng(1).uniform(0, 60, (30, 4)).astype(np.float32)

CASES = [
    ("MaxPool", [IMAGE], {**OVERLAPPING, "outputs": 2}),
    ("MaxPool", [codes(1, 3, 40, 150, dtype=np.int8)], OVERLAPPING),
    ("MaxPool", [randn(1, 2, 9000)], {"kernel_shape": [4], "strides": [3], "ceil_mode": 1}),
    ("NhwcMaxPool", [codes(1, 30, 31, 45)], {**OVERLAPPING, "domain": "com.microsoft"}),
    ("AveragePool", [IMAGE], {"kernel_shape": [5, 5], "pads": [2] * 4}),
    ("LpPool", [IMAGE], {**OVERLAPPING, "p": 1}),
    ("GlobalLpPool", [IMAGE], {}),
    ("MaxUnpool", [IMAGE, OWN_INDICES.reshape(IMAGE.shape)], HALVING),
    ("MaxUnpool", [IMAGE, OWN_INDICES[::-1].reshape(IMAGE.shape)], HALVING),
    ("MaxRoiPool", [randn(1, 37, 50, 50), np.insert(BOXES, 0, 0, 1)], {"pooled_shape": [7, 5]}),
    *(
        ("Resize", [IMAGE, None, None, ints(2, 5, 50, width)], {"mode": mode, "antialias": smooth})
        for width in (9, 47, 200)
        for mode, smooth in [("linear", 0), ("linear", 1), ("cubic", 0)]
    ),
    ("Resize", [randn(1, 40, 50, 3), None, None, ints(1, 31, 77, 3)], {"mode": "linear"}),
    *(
        (op, [randn(300, length)], {})
        for op in ("Softmax", "LogSoftmax", "Hardmax")
        for length in (1, 5, 12, 13)
    ),
    ("Hardmax", [IMAGE], {"axis": 1}),
    *(("LpNormalization", [IMAGE], {"axis": axis, "p": p}) for axis in (1, 3) for p in (1, 2)),
    ("DequantizeLinear", [codes(300, 100), randn(300, 4)], {"axis": 1, "block_size": 32}),
    ("Split", [randn(40, 4000)], {"outputs": 40, "num_outputs": 40}),
    ("Concat", [randn(3, 700 + 20 * i, seed=i) for i in range(40)], {"axis": 1}),
]


@pytest.mark.parametrize(("op", "inputs", "attributes"), CASES)
def test_it_agrees_with_onnxruntime_on_any_number_of_threads(op, inputs, attributes):
    model, feeds = node_model(op, inputs, **attributes)
    session = check(model, feeds, oracle=run_onnxruntime, atol=1e-4, threads=1)
    assert_identical(run_dougong(model, feeds, threads=3), session.run(None, feeds))


@pytest.mark.parametrize("size", [1e-30, 1e30, 0])
def test_a_norm_neither_overflows_nor_vanishes(size):
    x = randn(3, 40)
    model, feeds = node_model("LpNormalization", [x * np.float32(size)])
    expected = x / np.linalg.norm(x, axis=1, keepdims=True) * (size > 0)
    np.testing.assert_allclose(run_dougong(model, feeds)[0], expected, atol=1e-6)


@pytest.mark.parametrize("op", ["RandomNormalLike", "RandomUniformLike", "Multinomial"])
def test_random_numbers_do_not_depend_on_threads(op):
    model, feeds = node_model(op, [np.zeros((101, 333), np.float32)])
    alone, shared = (run_dougong(model, feeds, threads=n, options={"seed": 5}) for n in (1, 3))
    assert_identical(alone, shared)
    assert len(np.unique(alone[0], axis=0)) > 50


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("shape", [(2, 9, 7, 7), (1, 2, 1100, 1001)])
def test_the_mean_of_codes_is_exact(shape, dtype):
    model = parse(
        f"""g ({dtype.__name__}[N, C, H, W] x) => (float[N, C, 1, 1] y) {{
            real = DequantizeLinear(x, step, zero)
            y = GlobalAveragePool(real)
        }}""",
        step=np.float32(0.25),
        zero=dtype(3),
    )
    x = codes(*shape, dtype=dtype)
    expected = (0.25 * (x - 3.0)).mean(axis=(2, 3), keepdims=True, dtype=np.float64)
    assert_identical(run_dougong(model, {"x": x}), [expected.astype(np.float32)])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("function", ["Sigmoid(real)", "Add(real, other)"])
def test_fusing_quantised_steps_keeps_their_bits(function, dtype):
    model = parse(
        f"""g ({dtype.__name__}[N] x, {dtype.__name__}[N] z) => (uint8[N] y) {{
            real = DequantizeLinear(x, step, zero)
            other = DequantizeLinear(z, step, zero)
            result = {function}
            y = QuantizeLinear(result, fine, middle)
        }}""",
        step=np.float32(0.02),
        zero=dtype(3),
        fine=np.float32(0.013),
        middle=np.uint8(100),
    )
    feeds = dict(zip("xz", codes(2, 100_003, dtype=dtype), strict=True))
    session = check(model, feeds, threads=3)
    assert "QuantizeLinear" not in ops_after(session)
    assert_identical(session.run(None, feeds), run_dougong(model, feeds, optimize=False))


def test_a_split_that_must_stay_a_sequence_is_not_dissolved():
    model = parse(
        """g (float[40, 4000] x, int64 i) => (float[N, 4000] y) {
            parts = SplitToSequence(x, three)
            others = SequenceErase(parts, i)
            y = ConcatFromSequence<axis=0>(others)
        }""",
        three=np.int64(3),
    )
    feeds = {"x": randn(40, 4000), "i": np.array(2)}
    assert "Split" not in ops_after(check(model, feeds, oracle=run_onnxruntime, threads=3))
