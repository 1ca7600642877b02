"""MatMul and Gemm, against numpy."""

import ml_dtypes
import numpy as np
import pytest

import dougong
from helpers.support import (
    assert_identical,
    assert_same,
    check,
    node_model,
    ops_after,
    parse,
    randn,
    run_dougong,
    run_reference,
)

FLOATS = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16]
INTEGERS = [np.int32, np.int64, np.uint32, np.uint64]
WEIGHT_IS_CONSTANT = pytest.mark.parametrize("constants", [(), (1,)], ids=["fed", "constant"])


def wide(array):
    return array.astype(np.float64)


@WEIGHT_IS_CONSTANT
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((7,), (7,)),
        ((7,), (2, 7, 20)),
        ((2, 5, 7), (7,)),
        ((13, 33), (33, 70)),
        ((2, 3, 5, 9), (9, 17)),
        ((5, 9), (2, 3, 9, 17)),
        ((2, 1, 5, 9), (3, 9, 17)),
        ((2, 3, 5, 9), (2, 1, 9, 17)),
        ((2, 1, 3, 5, 9), (4, 1, 9, 17)),
        ((3, 0), (0, 20)),
        ((0,), (0,)),
        ((0, 4), (4, 20)),
        ((3, 4), (4, 0)),
        ((0, 3, 4), (1, 4, 20)),
    ],
    ids=str,
)
def test_matmul_shapes(a_shape, b_shape, dtype, constants):
    a, b = randn(*a_shape, dtype=dtype), randn(*b_shape, dtype=dtype, seed=1)
    (y,) = run_dougong(*node_model("MatMul", [a, b], constants=constants))
    assert_same(y, np.asarray(wide(a) @ wide(b)).astype(dtype))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_around(dtype):
    limits, rng = np.iinfo(dtype), np.random.default_rng(0)
    a, b, c = (rng.integers(limits.min, limits.max, (5, 5), dtype) for _ in range(3))
    assert_same(run_dougong(*node_model("MatMul", [a, b])), [a @ b])
    assert_same(run_dougong(*node_model("Gemm", [a, b, c], transB=1)), [a @ b.T + c])


def test_scaled_integers_round_towards_zero():
    a, b, c = (np.arange(-4, 5, dtype=np.int32).reshape(3, 3) + i for i in range(3))
    check(*node_model("Gemm", [a, b, c], alpha=0.25, beta=0.5))


@WEIGHT_IS_CONSTANT
@pytest.mark.parametrize("dtype", FLOATS[:3])
@pytest.mark.parametrize("c_shape", [None, (), (1,), (70,), (1, 70), (9, 1), (9, 70)], ids=str)
@pytest.mark.parametrize(
    ("trans_a", "trans_b", "alpha", "beta"),
    [(0, 0, 1.0, 1.0), (0, 1, 0.5, 1.0), (1, 0, 1.0, -2.0), (1, 1, -0.25, 0.5)],
)
def test_gemm(trans_a, trans_b, alpha, beta, c_shape, dtype, constants):
    a, b = randn(9, 21, dtype=dtype), randn(21, 70, dtype=dtype)
    inputs = [a.T.copy() if trans_a else a, b.T.copy() if trans_b else b]
    expected = alpha * wide(a) @ wide(b)
    if c_shape is not None:
        inputs.append(randn(*c_shape, dtype=dtype))
        expected += beta * wide(inputs[-1])
    attributes = {"transA": trans_a, "transB": trans_b, "alpha": alpha, "beta": beta}
    (y,) = run_dougong(*node_model("Gemm", inputs, constants=constants, **attributes))
    assert_same(y, expected.astype(dtype))


def test_beta_of_zero_ignores_c():
    check(*node_model("Gemm", [randn(2, 3), randn(3, 4), np.float32([np.nan])], beta=0.0))


def test_gemm_of_opset_6():
    inputs = [randn(2, 3), randn(3, 4), randn(4)]
    old = run_dougong(*node_model("Gemm", inputs, opset=6, broadcast=1))
    assert_same(old, run_reference(*node_model("Gemm", inputs)))


DECODER = """g (int64[B,S] tokens) => (y, k, v) {
    table = Cast<to=1>(embedding)    x = Gather(table, tokens)
    wq = Cast<to=1>(q_weight)        q = MatMul(x, wq)
    wk = Cast<to=1>(k_weight)        k = MatMul(x, wk)
    wv = Cast<to=1>(v_weight)        unbiased = MatMul(x, wv)    v = Add(unbiased, v_bias)
    wg = Cast<to=1>(gate_weight)     g = MatMul(q, wg)    s = Sigmoid(g)    gate = Mul(g, s)
    wu = Cast<to=1>(up_weight)       up = MatMul(q, wu)   h = Mul(gate, up)
    head = Transpose(table)          y = MatMul(h, head)
}"""


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("length", [1, 13, 60])
def test_the_products_of_a_decoder(dtype, length, tmp_path):
    """Merged, gated and tied, with weights that are too large to be folded or kept plain."""
    shapes = {"embedding": (333, 200), "q_weight": (200, 200), "k_weight": (200, 170)}
    shapes |= {"v_weight": (200, 170), "gate_weight": (200, 200), "up_weight": (200, 200)}
    weights = {
        name: (randn(*shape, seed=seed) / 8).astype(dtype)
        for seed, (name, shape) in enumerate(shapes.items())
    }
    model = parse(DECODER, weights, v_bias=randn(170))
    feeds = {"tokens": np.random.default_rng(0).integers(-333, 333, (2, length))}

    session = check(model, feeds, threads=3, options={"fold_budget": 0})
    assert ops_after(session)["Linear"] == 3
    assert ops_after(session).get("Cast", 0) == (dtype != np.float32)  # of the gathered rows
    session.save(tmp_path / "saved.onnx")
    saved = dougong.InferenceSession(tmp_path / "saved.onnx", threads=1, options={"fold_budget": 0})
    assert_identical(saved.run(None, feeds), session.run(None, feeds))
    with pytest.raises(dougong.Error, match="index 333 is out of range"):
        session.run(None, {"tokens": np.array([[333]])})


def test_threads_and_packing_change_no_bit():
    inputs = [randn(130, 700), randn(700, 150)]
    (expected,) = run_dougong(*node_model("MatMul", inputs), threads=1)
    for threads in (2, 5):
        (y,) = run_dougong(*node_model("MatMul", inputs, constants=(1,)), threads=threads)
        np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize(
    ("op", "shapes", "message"),
    [
        ("MatMul", [(2, 3), (4, 5)], "the inner sizes are 3 and 4"),
        ("MatMul", [(3,), (4,)], "the inner sizes are 3 and 4"),
        ("MatMul", [(), (4, 5)], "A has rank 0"),
        ("MatMul", [(2, 3, 4), (5, 4, 6)], r"do not broadcast.*\[2, 3, 4\] and \[5, 4, 6\]"),
        ("Gemm", [(2, 3), (1, 3, 4)], "B must be a matrix"),
        ("Gemm", [(2, 3), (3, 4), (3, 4)], r"C has shape \[3, 4\]"),
        ("Gemm", [(1, 3), (3, 4), (2, 4)], r"C has shape \[2, 4\]"),
    ],
)
def test_bad_shapes_are_refused(op, shapes, message):
    with pytest.raises(dougong.Error, match=f'node "node" .*{message}'):
        run_dougong(*node_model(op, [randn(*shape) for shape in shapes]))
