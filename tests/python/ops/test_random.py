"""The random operators, and how the compiler treats them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import dougong
from helpers.support import (
    assert_identical,
    assert_same,
    command,
    node_model,
    open_onnxruntime,
    open_session,
    parse,
    randn,
    run_dougong,
)

FLOAT16, DOUBLE, INT64 = onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE, onnx.TensorProto.INT64


@pytest.mark.parametrize("seed", [0.0, 7.9, -3.0, 3e9])
@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("RandomNormal", [], {"shape": [101, 99], "mean": 2.0, "scale": 0.5}),
        ("RandomNormal", [], {"shape": [7], "dtype": DOUBLE}),
        ("RandomUniform", [], {"shape": [5, 30], "low": -3.0, "high": 8.0}),
        ("RandomUniform", [], {"shape": [9], "dtype": DOUBLE}),
        ("RandomNormalLike", [randn(3, 5)], {}),
        ("RandomUniformLike", [np.zeros((2, 3), np.int32)], {"dtype": DOUBLE}),
        ("Multinomial", [randn(4, 9)], {"sample_size": 20}),
        ("Multinomial", [np.float32([[-np.inf, 0, 1, -np.inf]])], {"dtype": INT64}),
    ],
)
def test_a_seed_gives_onnxruntimes_numbers_run_after_run(op, inputs, attributes, seed):
    model, feeds = node_model(op, inputs, seed=seed, **attributes)
    ours, theirs = open_session(model), open_onnxruntime(model.SerializeToString())
    for _ in range(3):
        assert_same(ours.run(None, feeds), theirs.run(None, feeds))


# Without a seed of their own, these check only what fails less than once in 10^9 times.
COUNT = 200_000
MARGIN = 7 / COUNT**0.5


@pytest.mark.parametrize("dtype", [FLOAT16, onnx.TensorProto.FLOAT, DOUBLE])
def test_distributions(dtype):
    [normal], [uniform] = (
        run_dougong(*node_model(op, [], shape=[COUNT], dtype=dtype))
        for op in ("RandomNormal", "RandomUniform")
    )
    for bound, share in [(-2, 0.02275), (-1, 0.15866), (0, 0.5), (0.5, 0.69146)]:
        assert abs(np.mean(normal < bound) - share) < MARGIN / 2
        assert abs(np.mean(uniform < share) - share) < MARGIN / 2
    for numbers in (normal, uniform):
        assert abs(np.corrcoef(numbers[1:], numbers[:-1])[0, 1]) < MARGIN


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_bernoulli(dtype):
    p = np.array([0, 0.125, 0.75, 1], dtype)
    [y] = run_dougong(*node_model("Bernoulli", [np.tile(p, (COUNT, 1))], seed=1.0))
    assert y.dtype == dtype
    assert set(np.unique(y)) == {0, 1}
    assert (y[:, 0].any(), y[:, 3].all()) == (False, True)
    np.testing.assert_allclose(y.mean(axis=0, dtype=float), p, atol=MARGIN / 2)


# Nodes that look constant and alike, in the graph itself, in a branch and in a loop.
NOISE = """g (float[N] x, float[N] w) => (double[4] a, double[4] b, double[4] c, double[3, 4] d,
                                           float[N] y) {
    a = RandomNormalLike<SEED>(zeros)
    b = RandomNormalLike<SEED>(zeros)
    c = If(yes) <then_branch = t () => (double[4] u) { u = RandomUniformLike<SEED>(zeros) },
                 else_branch = e () => (double[4] v) { v = Identity(zeros) }>
    d = Loop(three, yes) <body = l (int64 i, bool go) => (bool on, double[4] r) {
        on = Identity(go)
        r = RandomUniform<shape = [4], SEED>()
    }>
    y = Add(x, w)
}"""
FEEDS = {"x": randn(2), "w": randn(2)}


def noise(seed=""):
    return parse(NOISE.replace("SEED", f"{seed} dtype = 11"), zeros=np.zeros(4), yes=True, three=3)


def numbers_of(session, feeds=FEEDS):
    return np.concatenate([result.ravel() for result in session.run(None, feeds)[:4]])


def test_no_number_comes_twice():
    sessions = [open_session(noise()) for _ in range(2)]
    numbers = np.concatenate([numbers_of(session) for session in sessions * 2])
    assert len(set(numbers)) == len(numbers)


def test_seeded_numbers_depend_on_no_pass_and_no_program():
    model = noise("seed = 5.0,")
    plain, compiled = open_session(model, optimize=False), open_session(model, threads=2)
    breaking_a_condition = {**FEEDS, "w": randn(1)}
    for feeds in (FEEDS, breaking_a_condition, FEEDS):
        assert_identical([numbers_of(compiled, feeds)], [numbers_of(plain)])


def test_a_saved_model_still_draws(tmp_path):
    model = noise("seed = 5.0,")
    open_session(model).save(tmp_path / "saved.onnx")
    saved, original = dougong.InferenceSession(tmp_path / "saved.onnx"), open_session(model)
    for _ in range(2):
        assert_identical([numbers_of(saved)], [numbers_of(original)])


def test_concurrent_runs_share_out_the_stream():
    model, _ = node_model("RandomNormal", [], shape=[20_000], seed=2.0)
    shared, alone = open_session(model), open_session(model)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: shared.run(None, {})[0].tobytes(), range(40)))
    assert sorted(results) == sorted(alone.run(None, {})[0].tobytes() for _ in results)


def test_verification_draws_the_same_numbers_twice(tmp_path):
    onnx.save(noise(), tmp_path / "model.onnx")
    done = command("run", tmp_path / "model.onnx", "--random", "--dim=N=2", "--verify")
    assert "verified d: relative error 0," in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("RandomNormal", [], {"shape": [2, -1]}, "negative element -1"),
        ("RandomNormal", [], {"shape": [1 << 40, 1 << 40]}, "2\\^48"),
        ("RandomUniform", [], {"shape": [2], "dtype": INT64}, "int64 is not supported"),
        ("RandomNormalLike", [np.int64([1])], {}, "output would be int64"),
        ("Multinomial", [randn(3)], {}, "input has shape"),
        ("Multinomial", [randn(3, 0)], {}, "no classes"),
        ("Multinomial", [randn(3, 2)], {"sample_size": 0}, "sample_size 0"),
    ],
)
def test_refusals(op, inputs, attributes, message):
    with pytest.raises(dougong.Error, match=rf'node "node" \({op}\): .*{message}'):
        run_dougong(*node_model(op, inputs, **attributes))
