"""Binding, memory planning, subgraphs and threads, seen through results."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dougong
from helpers.support import assert_same, check, open_session, parse, randn, run_reference

DENSE = "g (float[N,256] x) => (float[N,256] y) { p = MatMul(x, w) y = Tanh(p) }"


def random_graph(rng):
    """Views, in-place candidates and copies, whose sizes are partly known only from a feed."""
    values, lines = ["a", "w"], []
    for i in range(rng.integers(3, 14)):
        x, y = rng.choice(values, 2)
        calls = [
            f"Neg({x})",
            f"Add({x}, {y})",
            f"Sub({x}, {y})",
            f"Identity({x})",
            f"Transpose({x})",
            f"Reshape({x}, shape)",
        ]
        lines.append(f"v{i} = {rng.choice(calls)}")
        values.append(f"v{i}")
    outputs = ", ".join(f"float[4,4] {name}" for name in rng.choice(values, 3, replace=False))
    text = f"g (float[4,4] a, int64[2] shape) => ({outputs}) {{ {' '.join(lines)} }}"
    return parse(text, w=randn(4, 4, seed=1))


@pytest.mark.parametrize("optimize", [False, True])
def test_sharing_buffers_never_shows(optimize):
    rng = np.random.default_rng(0)
    feeds = {"a": randn(4, 4), "shape": np.array([4, -1])}
    for _ in range(200):
        model = random_graph(rng)
        session = check(model, feeds, optimize=optimize)
        expected = run_reference(model, feeds)
        first = session.run(None, feeds)
        for result in first:
            result.fill(np.nan)  # each is the caller's own memory, and no other's
        out = {info.name: np.empty((4, 4), np.float32) for info in session.get_outputs()}
        session.run(None, feeds, out=out)
        assert_same(list(out.values()), expected)


def test_more_shapes_than_the_cache_holds():
    weight = randn(256, 256) / 16
    session = open_session(parse(DENSE, w=weight))
    for rows in [*range(40), 3, 39, 0]:
        x = randn(rows, 256)
        assert_same(session.run(None, {"x": x}), [np.tanh(x @ weight)])


def test_the_shape_of_a_value_that_is_sized_in_the_run():
    model = parse("g (float[6] x, int64[2] s) => (int64[2] y) { r = Reshape(x, s) y = Shape(r) }")
    check(model, {"x": randn(6), "s": np.array([-1, 2])}, optimize=False)


def test_a_session_is_usable_after_a_failed_run():
    session = open_session(
        parse("g (float[6] x, int64[2] s) => (float[A,B] y) { r = Reshape(x, s) y = Neg(r) }")
    )
    with pytest.raises(dougong.Error, match=r'node "r" \(Reshape\)'):
        session.run(None, {"x": randn(6), "s": np.array([4, 2])})
    assert_same(
        session.run(None, {"x": randn(6), "s": np.array([3, 2])}), [-randn(6).reshape(3, 2)]
    )


def test_a_packed_weight_is_saved_and_needs_no_file(tmp_path):
    path, weight, feeds = tmp_path / "model.onnx", randn(256, 256) / 16, {"x": randn(5, 256)}
    path.write_bytes(parse(DENSE, w=weight).SerializeToString())
    session = dougong.InferenceSession(path)
    path.write_bytes(b"")

    results = session.run(None, feeds)
    assert_same(results, [np.tanh(feeds["x"] @ weight)])
    session.save(path)
    assert_same(dougong.InferenceSession(path).run(None, feeds), results, rtol=0, atol=0)


@pytest.mark.parametrize("outer", [False, True])
@pytest.mark.parametrize("inner", [False, True])
def test_nested_branches_read_outer_values(outer, inner):
    model = parse(
        """g (bool c, bool d, float[N,3] x) => (float[M,3] y) {
            r = Relu(x)
            chosen = If(c) <
                then_branch = t () => (float[M,3] t_out) {
                    t_out = If(d) <
                        then_branch = tt () => (float[M,3] both) { both = Concat<axis=0>(r, x) },
                        else_branch = te () => (float[M,3] moved) { moved = Add(r, w) }>
                },
                else_branch = e () => (float[M,3] same) { same = Identity(r) }>
            y = Neg(chosen)
        }""",
        w=randn(3),
    )
    check(model, {"c": np.array(outer), "d": np.array(inner), "x": randn(2, 3)})


def test_threads_share_a_session():
    session = open_session(parse(DENSE, w=randn(256, 256) / 16), threads=2)
    feeds = [{"x": randn(rows, 256)} for rows in range(60, 100)]
    expected = [session.run(None, one) for one in feeds]
    with ThreadPoolExecutor(4) as executor:
        actual = list(executor.map(lambda one: session.run(None, one), feeds))
    assert_same(actual, expected, rtol=0, atol=0)
