"""Tiled formats in the graph: TransData, NZ weights, and the passes that make and cancel them."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import dougong
from helpers.support import (
    applied,
    assert_same,
    mark_nz,
    open_session,
    ops_after,
    parse,
    randn,
    refused_by,
    to_nz,
)


def convert(source, src_format, dst_format):
    return f'dougong.TransData<src_format="{src_format}", dst_format="{dst_format}">({source})'


def reloaded(session, tmp_path, **keywords):
    session.save(tmp_path / "saved.onnx")
    onnx.checker.check_model(tmp_path / "saved.onnx")
    return dougong.InferenceSession(tmp_path / "saved.onnx", **keywords)


TILE = convert("x", "ND", "FRACTAL_NZ")


@pytest.mark.parametrize(("declared", "c0"), [("[]", 8), ("[B,2,2,16,16]", 16)])
def test_c0_is_the_declared_outputs_or_else_the_dtypes(declared, c0, tmp_path):
    session = open_session(parse(f"g (float[B,17,17] x) => (float{declared} y) {{ y = {TILE} }}"))
    x = randn(3, 17, 17)
    for one in (session, reloaded(session, tmp_path)):
        assert one.get_outputs()[0].shape == ["B", *to_nz(x, c0).shape[1:]]
        assert_same(one.run(None, {"x": x}), [to_nz(x, c0)], rtol=0, atol=0)
    out = {"y": np.empty_like(to_nz(x, c0))}
    session.run(None, {"x": x}, out=out)
    assert_same(out["y"], to_nz(x, c0), rtol=0, atol=0)


@pytest.mark.parametrize("marked", [False, True])
def test_back_to_nd(marked, tmp_path):
    untile = convert("x", "FRACTAL_NZ", "ND")
    model = parse(f"g (float[B,2,2,16,16] x) => (float[B,17,20] y) {{ y = {untile} }}")
    if marked:
        mark_nz(model.graph.input[0], [-1, 17, 20])
    x = randn(3, 17, 20)
    session = open_session(model)
    for one in (session, reloaded(session, tmp_path)):
        assert_same(one.run(None, {"x": to_nz(x, 16)}), [x], rtol=0, atol=0)


def test_a_convolution_format_reorders_axes():
    model = parse(
        f"""g (float[N,11,2,3] x) => (float[N,2,3,11] y) {{
            t = {convert("x", "NCHW", "NC1HWC0")}  y = {convert("t", "NC1HWC0", "NHWC")} }}"""
    )
    x = randn(2, 11, 2, 3)
    session = open_session(model)
    assert_same(session.run(None, {"x": x}), [x.transpose(0, 2, 3, 1)], rtol=0, atol=0)
    assert refused_by(session, "cancel-transdata") == ["round-trip"]


def test_equal_nodes_with_other_declared_shapes_stay_apart():
    model = parse(
        f"""g (float[17,17] x) => (float[3,2,16,8] a, float[2,2,16,16] b) {{
            a = {TILE}  b = {TILE} }}"""
    )
    x = randn(17, 17)
    assert_same(open_session(model).run(None, {"x": x}), [to_nz(x, 8), to_nz(x, 16)])


@pytest.mark.parametrize(
    ("signature", "body", "message"),
    [
        ("(float[2,2,16,16] x) => (float[] y)", convert("x", "FRACTAL_NZ", "ND"), "declared shape"),
        ("(float[2,2,16,16] x) => (float[M,17] y)", convert("x", "FRACTAL_NZ", "ND"), "may pad"),
        ("(float[2,2,16,16] x) => (float[40,17] y)", convert("x", "FRACTAL_NZ", "ND"), "stored as"),
        (
            "(float[17,20] x) => (float[18,19] y)",
            f"{convert('t', 'FRACTAL_NZ', 'ND')}  t = {TILE}",
            r"declared as \[18, 19\], but the input is float32\[17, 20\]",
        ),
        ("(float[17] x) => (float[] y)", TILE, "rank"),
        ("(float[4,4] x) => (float[] y)", convert("x", "ND", "FRACTAL_NX"), '"FRACTAL_NZ"'),
        ("(float[4,4] x) => (float[] y)", convert("x", "ND", "NC1HWC0"), "no conversion"),
        ("(float[4,4] x) => (float[] y)", f"Relu(t)  t = {TILE}", "must make it plain"),
    ],
)
def test_refusals(signature, body, message):
    with pytest.raises(dougong.Error, match=f'node "y".*{message}'):
        open_session(parse(f"g {signature} {{ y = {body} }}"))


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("fed", [False, True])
def test_matmul_takes_an_nz_weight(fed, optimize, tmp_path):
    x, weight = randn(5, 20), randn(20, 35)
    stored = to_nz(weight, 8)
    stored[-1, -1, -1, -1] = np.nan  # padding is never read
    if fed:
        model = parse("g (float[5,20] x, float[5,2,16,8] w) => (float[] y) { y = MatMul(x, w) }")
    else:
        model = parse("g (float[5,20] x) => (float[] y) { y = MatMul(x, w) }", w=stored)
    mark_nz(model.graph.input[1] if fed else model.graph.initializer[0], weight.shape)

    feeds = {"x": x, "w": stored} if fed else {"x": x}
    session = open_session(model, optimize=optimize)
    for one in (session, reloaded(session, tmp_path)):
        assert_same(one.run(None, feeds), [x @ weight])
    if fed:
        with pytest.raises(dougong.Error, match=r'input "w".*stored as \[5, 2, 16, 8\]'):
            session.run(None, {"x": x, "w": weight})


@pytest.mark.parametrize(
    ("shape", "message"), [([20, 50], "stored as"), ([], "must give its logical shape")]
)
def test_a_weight_whose_metadata_does_not_fit(shape, message):
    model = parse("g (float[5,20] x) => (float[] y) { y = MatMul(x, w) }", w=randn(5, 2, 16, 8))
    mark_nz(model.graph.initializer[0], shape)
    with pytest.raises(dougong.Error, match=f'"w".*{message}'):
        open_session(model)


def test_opposite_conversions_cancel():
    model = parse(
        f"""g (float[B,17,17] x) => (float[B,17,17] y) {{
            t = {TILE}  back = {convert("t", "FRACTAL_NZ", "ND")}  y = Neg(back) }}"""
    )
    session = open_session(model, target="Ascend950")
    assert ops_after(session) == {"Neg": 1}
    assert_same(session.run(None, {"x": randn(2, 17, 17)}), [-randn(2, 17, 17)])


def test_a_round_trip_that_cleans_the_padding_stays():
    model = parse(
        f"""g (float[1,1,16,8] nz) => (float[] y) {{
            x = {convert("nz", "FRACTAL_NZ", "ND")}  y = {TILE} }}"""
    )
    mark_nz(model.graph.input[0], [3, 3])
    session = open_session(model)
    dirty = randn(1, 1, 16, 8)
    assert refused_by(session, "cancel-transdata") == ["padding"]
    assert_same(session.run(None, {"nz": dirty}), [to_nz(dirty[0, 0, :3, :3], 8)])


PRODUCTS = """g ({0}[N,20] x) => ({0}[N,35] y, {0}[N,35] z) {{
    y = MatMul(x, w)  r = Relu(x)  z = Gemm(r, w) }}"""


@pytest.mark.parametrize("target", ["Ascend910B", "Ascend950"])
@pytest.mark.parametrize(
    ("name", "dtype"), [("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16)]
)
def test_weights_are_stored_as_nz(name, dtype, target, tmp_path):
    weight, feeds = randn(20, 35, dtype=dtype), {"x": randn(4, 20, dtype=dtype)}
    model = parse(PRODUCTS.format(name), w=weight)
    expected = open_session(model).run(None, feeds)
    session = open_session(model, target=target)

    assert len(applied(session, "nz-weights")) == 1
    assert_same(session.run(None, feeds), expected, rtol=0, atol=0)
    again = reloaded(session, tmp_path, target=target)
    assert_same(again.run(None, feeds), expected, rtol=0, atol=0)
    assert not applied(again, "nz-weights")

    (saved,) = onnx.load(tmp_path / "saved.onnx").graph.initializer
    assert saved.name == "w"
    assert_same(numpy_helper.to_array(saved), to_nz(weight, 16), rtol=0, atol=0)
    assert {entry.key: entry.value for entry in saved.metadata_props} == {
        "dougong.format": "FRACTAL_NZ",
        "dougong.shape": "20,35",
    }


@pytest.mark.parametrize(
    ("target", "text", "dtype", "guard"),
    [
        ("host", PRODUCTS.format("float16"), np.float16, "target"),
        ("Ascend950", PRODUCTS.format("float"), np.float32, "converted"),
        ("Ascend310P", PRODUCTS.format("bfloat16"), ml_dtypes.bfloat16, "converted"),
        (
            "Ascend950",
            "g (float16[N,20] x) => (float16[N,35] y, float16[20,35] w) { y = MatMul(x, w) }",
            np.float16,
            "only-products",
        ),
    ],
)
def test_weights_that_stay_nd(target, text, dtype, guard):
    session = open_session(parse(text, w=randn(20, 35, dtype=dtype)), target=target)
    assert not applied(session, "nz-weights")
    assert set(refused_by(session, "nz-weights")) == {guard}
