"""Models in float16 and bfloat16 compute in float32, and round only where that can be seen."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from helpers.support import (
    applied,
    assert_identical,
    assert_same,
    check,
    command,
    fixture_path,
    open_session,
    ops_after,
    parse,
    randn,
    refused_by,
)

PASS = "widen-arithmetic"
HALF = np.float16
DTYPES = {"float16": HALF, "bfloat16": ml_dtypes.bfloat16}


def model(body, outputs="y", inputs="float16[2,8] x", **constants):
    text = f"g ({inputs}) => ({outputs}) {{ {body.replace(';', chr(10))} }}"
    return parse(text, {"eye": np.eye(8, dtype=HALF)} | constants, opset=22)


@pytest.mark.parametrize("name", DTYPES)
def test_a_layer_is_fused_and_rounded_once(name):
    dtype = DTYPES[name]
    x, w, b = (randn(*shape, dtype=dtype) for shape in [(2, 256), (256, 256), (256,)])
    layer = model(
        "t = Transpose(w); p = MatMul(x, t); q = Add(p, b); y = Relu(q)",
        inputs=f"{name}[2,256] x",
        w=w,
        b=b,
    )
    session = open_session(layer)
    assert ops_after(session) == {"Cast": 2, "Linear": 1}
    assert applied(session, "narrow-weights")

    exact = np.maximum(x.astype(float) @ w.astype(float).T + b.astype(float), 0)
    half_a_step = float(ml_dtypes.finfo(dtype).eps) / 2
    actual = session.run(None, {"x": x})[0]
    assert actual.dtype == dtype
    assert_same(actual.astype(float), exact, rtol=half_a_step, atol=1e-4)


def test_an_intermediate_does_not_overflow():
    scaled = model("p = MatMul(x, eye); big = Mul(p, k); y = Div(big, k)", k=HALF(4096))
    x = np.full((2, 8), 100, HALF)
    assert_identical(open_session(scaled).run(None, {"x": x}), [x])


THIRDS = "p = MatMul(x, eye); third = Div(p, three)"


@pytest.mark.parametrize(
    "body",
    [
        "y = Cast<to=1>(x)",
        "w = Cast<to=1>(p); t = Div(w, wide_three); n = Cast<to=10>(t); y = Cast<to=1>(n)",
        """w = Cast<to=1>(p); t = Div(w, wide_three); n = Cast<to=10>(t); m = Transpose(n);
           y = Cast<to=1>(m)""",
        "w = Cast<to=1>(p); t = Div(w, wide_three); n = CastLike(t, p); y = Cast<to=1>(n)",
        "w = Cast<to=1>(x); t = Div(w, wide_three); n = Cast<to=10>(t); y = Sub(n, nearest)",
        "y = Equal(third, nearest)",
        "near = Mul(p, nearest); whole = Mul(near, three); y = Floor(whole)",
        "y = Mod<fmod=1>(third, nearest)",
        "big = Mul(p, large); y = IsInf(big)",
        "whole = Mul(nearest_p, three); y = Cast<to=6>(whole); nearest_p = Mul(p, nearest)",
    ],
)
def test_rounding_that_the_graph_can_see_stays(body):
    constants = {"three": HALF(3), "wide_three": np.float32(3), "nearest": HALF(1 / 3)}
    graph = model(f"{THIRDS}; {body}", "y, third", large=HALF(60000), **constants)
    feeds = {"x": np.tile(np.array([1, 2], HALF), (2, 4))}
    session = open_session(graph)
    assert applied(session, PASS)
    assert_identical(session.run(None, feeds), open_session(graph, optimize=False).run(None, feeds))


def test_a_cache_passes_through_bit_for_bit():
    graph = model(
        """k = MatMul(x, eye); present = Concat<axis=0>(past, k); t = Transpose(present);
           y = MatMul(k, t)""",
        "y, present",
        "float16[2,8] x, float16[P,8] past",
    )
    past = np.arange(1 << 16, dtype=np.uint16).view(HALF).reshape(-1, 8)  # every NaN too
    x = randn(2, 8, dtype=HALF)
    session = open_session(graph)
    assert_identical(session.run(["present"], {"x": x, "past": past}), [np.vstack([past, x])])
    assert "Transpose" not in ops_after(session)


def test_a_float32_softmax_in_a_narrow_attention_is_fused():
    graph = model(
        """t = Transpose<perm=[0,1,3,2]>(x); s = MatMul(x, t); m = Add(s, mask); w = Cast<to=1>(m);
           p = Softmax(w); n = Cast<to=10>(p); y = MatMul(n, x)""",
        inputs="float16[1,2,5,8] x",
        mask=np.triu(np.full((5, 5), -65504, HALF), 1),
    )
    session = check(graph, {"x": randn(1, 2, 5, 8, dtype=HALF) / HALF(2)})
    assert applied(session, "attention")
    assert ops_after(session)["Cast"] == 2


def test_a_node_with_outputs_of_two_dtypes():
    graph = model(
        "p = MatMul(x, eye); top, at = TopK(p, k); y = GatherElements<axis=1>(p, at)",
        "y, top, at",
        k=np.array([3]),
    )
    assert applied(check(graph, {"x": randn(2, 8, dtype=HALF)}), PASS)


def test_a_graph_without_a_product_is_left_alone():
    assert not applied(open_session(model("a = Exp(x); y = Add(a, x)")), PASS)


def test_an_ascend_target_keeps_its_rounding():
    session = open_session(model("y = MatMul(x, eye)"), target="Ascend950")
    assert refused_by(session, PASS) == ["target"]


def test_a_llama_gets_the_float32_fusions_and_verifies(tmp_path):
    path = fixture_path("llama-float16")
    session = open_session(onnx.load(path))
    wide = open_session(onnx.load(fixture_path("llama-dynamo")))
    assert not session.report()["warnings"]
    for name in ("matmul-gate", "matmul-merge"):
        assert len(applied(session, name)) == len(applied(wide, name)) > 0
    assert ops_after(session)["FusedAttention"] == ops_after(wide)["FusedAttention"]

    feeds = {
        one.name: randn(1, one.shape[1], 3, one.shape[3], dtype=HALF)
        for one in session.get_inputs()
        if len(one.shape) == 4
    }
    tokens = np.arange(3, 7)[None]
    known = {"input_ids": tokens, "position_ids": tokens, "attention_mask": np.ones((1, 7), int)}
    np.savez(tmp_path / "feeds.npz", **feeds, **known)
    command("run", path, "-i", tmp_path / "feeds.npz", "--verify")
