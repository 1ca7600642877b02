"""The option `precision`, against numpy on operands that were rounded first."""

import re
import warnings

import ml_dtypes
import numpy as np
import onnx
import pytest

import dougong
from helpers.support import (
    assert_identical,
    assert_same,
    command,
    decisions,
    open_session,
    parse,
    randn,
    refused_by,
    run_reference,
)
from passes.tables import experts

OPTIONS = {"precision": "bfloat16"}
PASS = "bfloat16-products"


def rounding_session(model, **options):
    """Skips the test where the processor lacks bfloat16."""
    with warnings.catch_warnings(action="ignore", category=dougong.Warning):
        session = dougong.InferenceSession(model, options=OPTIONS, **options)
    if refused_by(session, PASS) == ["processor"]:
        pytest.skip("the processor cannot multiply bfloat16")
    return session


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float32)


@pytest.fixture(params=["file", "bytes"])
def stored(request, tmp_path):
    """A file's weights are rounded as they are packed, and those in memory at once."""

    def store(model):
        onnx.save(model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx" if request.param == "file" else model.SerializeToString()

    return store


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(("k", "n"), [(511, 70), (512, 700), (33, 3)])
def test_products_are_rounded_and_a_tied_embedding_is_not(k, n, dtype, stored):
    body = "c = Cast<to=1>(w)  rows = Gather(c, ids)  y = Gemm<transB=1>(x, c)"
    weight = randn(n, k, dtype=dtype)
    model = parse(f"g (int64[T] ids, float[M,{k}] x) => (rows, y) {{ {body} }}", w=weight)
    feeds = {"ids": np.array([n - 1, 0, 1]), "x": randn(7, k)}
    expected = [weight[feeds["ids"]].astype(np.float32), rounded(feeds["x"]) @ rounded(weight).T]

    assert_same(rounding_session(stored(model)).run(None, feeds), expected, atol=1e-4)


def test_a_product_of_two_inputs():
    model = parse("g (float[2,9,45] a, float[2,45,70] b) => (y) { y = MatMul(a, b) }")
    a, b = randn(2, 9, 45), randn(2, 45, 70, seed=1)

    results = rounding_session(model.SerializeToString()).run(None, {"a": a, "b": b})
    assert_same(results, [rounded(a) @ rounded(b)], atol=1e-5)


def test_a_feed_forward_layer():
    body = "h = MatMul(x, up)  r = Relu(h)  y = MatMul(r, down)"
    up, down = rounded(randn(64, 200)), randn(200, 64, seed=1)
    model = parse(f"g (float[M,64] x) => (y) {{ {body} }}", up=up, down=down)
    x = np.eye(64, dtype=np.float32)[:50] * np.float32(1.3)  # so that no sum is near a tie
    expected = rounded(np.maximum(rounded(x) @ up, 0)) @ rounded(down)

    results = rounding_session(model.SerializeToString()).run(None, {"x": x})
    assert_same(results, [expected], atol=1e-4)


def test_the_positions_of_a_rotary_embedding_keep_their_digits():
    model = parse("g (float[32,1] f, float[1,S] p) => (y) { y = MatMul(f, p) }")
    feeds = {"f": randn(32, 1), "p": np.arange(4000, 4100, dtype=np.float32)[None]}

    session = rounding_session(model.SerializeToString())
    assert refused_by(session, PASS) == ["depth"]
    assert_same(session.run(None, feeds), [feeds["f"] @ feeds["p"]])


@pytest.mark.parametrize(("queries", "keys", "depth"), [(30, 30, 32), (50, 301, 20), (9, 77, 64)])
@pytest.mark.parametrize("transpose", ["kt = Transpose<perm=[0,2,1]>(k)", "kt = Identity(k)"])
def test_attention(transpose, queries, keys, depth):
    body = f"{transpose}  s = MatMul(q, kt)  m = Add(s, mask)  p = Softmax(m)  y = MatMul(p, v)"
    feeds = {
        "q": randn(3, queries, depth) / 4,
        "k": randn(3, *((keys, depth) if "perm" in transpose else (depth, keys)), seed=1),
        "v": randn(3, keys, depth, seed=2),
        "mask": np.where(np.arange(keys) < 17, -np.inf, 0).astype(np.float32),
    }
    inputs = ", ".join(f"float{list(feed.shape)} {name}" for name, feed in feeds.items())
    model = parse(f"g ({inputs}) => (y) {{ {body} }}")
    [expected] = run_reference(model, {name: rounded(feed) for name, feed in feeds.items()})

    [y] = rounding_session(model.SerializeToString()).run(None, feeds)
    assert 1e-4 < np.abs(y - expected).max() < 6e-3  # from rounding the probabilities


@pytest.mark.parametrize(
    ("attributes", "weight"),
    [
        ("pads=[1,1,1,1]", (40, 32, 3, 3)),
        ("strides=[2,2]", (70, 32, 1, 1)),
        ("pads=[0,1,2,0]", (16, 32, 1, 1)),
        ("group=2, dilations=[2,2], pads=[1,0,1,0]", (48, 16, 2, 3)),
        ("strides=[9,9], pads=[20,20,20,20]", (64, 32, 2, 2)),
    ],
)
def test_convolutions(attributes, weight, stored):
    body = f"x = Relu(image)  c = Conv<{attributes}>(x, w, bias)  y = Relu(c)"
    text = f"g (float[N,32,13,11] image) => (y) {{ {body} }}"
    w, bias, image = randn(*weight), randn(weight[0]), randn(2, 32, 13, 11, seed=1)
    expected = run_reference(parse(text, w=rounded(w), bias=bias), {"image": rounded(image)})

    session = rounding_session(stored(parse(text, w=w, bias=bias)))
    assert_same(session.run(None, {"image": image}), expected, atol=1e-4)


def test_storing_results_rounded_changes_no_bit():
    body = """s = Conv(image, w0)  a = Conv(s, w1)  b = Relu(a)  c = Conv<pads=[1,1,1,1]>(b, w2)
              d = Sigmoid(c)  e = Conv(d, w3)  f = Add(e, s)  g = Flatten<axis=3>(f)
              h = MatMul(g, up)  i = Gelu(h)  y = MatMul(i, down)"""
    shapes = {"w0": (32, 3, 1, 1), "w1": (64, 32, 1, 1), "w2": (20, 64, 3, 3), "w3": (32, 20, 1, 1)}
    shapes |= {"up": (17, 200), "down": (200, 9)}
    model = parse(
        f"g (float[1,3,9,17] image) => (y) {{ {body} }}",
        {name: randn(*shape) / 4 for name, shape in shapes.items()},
    ).SerializeToString()
    feeds = {"image": randn(1, 3, 9, 17)}

    session = rounding_session(model)
    assert len(decisions(session, "bfloat16-results")) == 3
    assert refused_by(session, PASS) == ["channels"]
    wide = rounding_session(model, disable=["bfloat16-results"])
    assert_identical(session.run(None, feeds), wide.run(None, feeds))


def test_verify_reports_each_option_alone_and_then_all(tmp_path):
    model = parse("g (float[40,64] x) => (y) { y = MatMul(x, w) }", w=randn(64, 30))
    onnx.save(model, tmp_path / "m.onnx")
    flags = ["--random", "--verify", "--quantize", "int4", "--precision", "bfloat16"]

    done = command("run", tmp_path / "m.onnx", *flags, "-o", tmp_path / "y.npz")
    lines = re.findall(r"with (.*), y: relative error (\S+)", done.stdout + done.stderr)
    quantising = "quantize-weights and int8-activations"
    assert [name for name, _ in lines] == [quantising, PASS, f"{quantising} and {PASS}"]
    assert float(lines[1][1]) < 0.01 < float(lines[0][1])


def test_experts():
    weights = {"w_in": randn(5, 160, 64), "w_out": randn(5, 64, 80)}
    inputs = experts.LAYER_INPUTS.replace("S,6", "S,64")
    model = experts.Case("experts", inputs, experts.LAYER.replace("6", "64")).model()
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    feeds = {"x": randn(5, 64) / 8, "ids": experts.IDS, "factors": randn(5, 3, 1)}
    [expected] = run_reference(model, feeds)

    [y] = rounding_session(model.SerializeToString()).run(None, feeds)
    assert 1e-4 < np.abs(y - expected).max() / np.abs(expected).max() < 2e-2


def test_the_general_graph_finds_weights_that_exist_only_rounded(stored):
    body = "s = Add(x, z)  n = LayerNormalization(s, gamma, beta)  y = MatMul(n, w)"
    constants = {"w": randn(256, 300), "gamma": randn(256), "beta": randn(256)}
    model = parse(f"g (float[M,256] x, float[M,256] z) => (y) {{ {body} }}", constants)
    x, z = randn(5, 256), randn(1, 256, seed=1)

    session = rounding_session(stored(model))
    expected = session.run(None, {"x": x, "z": z.repeat(5, axis=0)})
    assert_same(session.run(None, {"x": x, "z": z}), expected, atol=2e-2)


def test_rounded_weights_are_never_saved(tmp_path):
    model = parse("g (float[M,256] x) => (y) { y = MatMul(x, w) }", w=randn(256, 300))

    session = rounding_session(model.SerializeToString())
    with pytest.raises(dougong.Error, match="holds only rounded weights"):
        session.save(tmp_path / "saved.onnx")


def test_without_the_instructions_the_model_runs_in_float32(monkeypatch):
    monkeypatch.setenv("DOUGONG_ISA", "scalar")
    model = parse("g (float[M,64] x) => (y) { y = MatMul(x, w) }", w=randn(64, 30))
    feeds = {"x": randn(5, 64)}

    with pytest.warns(
        dougong.Warning, match="cannot multiply bfloat16, so the model runs in float"
    ):
        session = open_session(model, options=OPTIONS)
    assert_same(session.run(None, feeds), run_reference(model, feeds), atol=1e-5)


def test_an_option_that_is_given_as_a_keyword_is_not_ignored():
    model = parse("g (float[2] x) => (y) { y = Relu(x) }").SerializeToString()
    with pytest.raises(TypeError, match='"precision" is no keyword; pass options'):
        dougong.InferenceSession(model, precision="bfloat16")
