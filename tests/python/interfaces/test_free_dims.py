"""What inference concludes from free dims holds for every feed, in a saved model too."""

import numpy as np
import onnx
import pytest

import dougong
from helpers.support import (
    assert_same,
    command,
    fixture_path,
    ints,
    open_session,
    ops_after,
    parse,
    randn,
    run_dougong,
    run_onnxruntime,
)
from passes.pass_cases import Case


def graph(inputs, body, **weights):
    return Case("", inputs, body, weights=weights).model()


def sessions(model, folder):
    """Optimised, unoptimised, and saved and loaded again."""
    optimised = open_session(model)
    optimised.save(folder / "saved.onnx")
    saved = dougong.InferenceSession(folder / "saved.onnx")
    return [optimised, open_session(model, passes=[]), saved]


def assert_right(model, all_feeds, folder, oracle=run_onnxruntime):
    for session in sessions(model, folder):
        for feeds in all_feeds:
            assert_same(session.run(None, feeds), oracle(model, feeds), rtol=1e-4, atol=1e-4)


def empty(*shape):
    return np.empty(shape, np.float32)


# ---- Sizes that are 0, or wrap around ----

SIZES = "shape = Shape(x); b = Gather(shape, [0]); s = Gather(shape, [1]);"


@pytest.mark.parametrize("target", ["n, [-1]", "s, [-1]", "[-1], n"])
def test_a_computed_zero_copies_a_dim(target, tmp_path):
    body = f"n = Mul(b, s); to = Concat<axis=0>({target}); r = Reshape(x, to); y = Shape(r)"
    model = graph("float[B,S,16] x", SIZES + body)
    zero = (0, 3, 16) if target.endswith("n") else (1, 0, 16)
    assert_right(model, [{"x": empty(*shape)} for shape in [(2, 3, 16), zero]], tmp_path)


@pytest.mark.parametrize(
    ("dtype", "factor", "wrapping"),
    [(np.int32, 1000003, 3000), (np.int32, 1, 2**31), (np.int64, 2**40, 2**23)],
)
def test_size_arithmetic_wraps(dtype, factor, wrapping, tmp_path):
    to = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    body = f"n = Cast<to={to}>(b); large = Mul(n, factor); y = Less(large, zero)"
    model = graph("float[B,S] x", SIZES + body, factor=dtype(factor), zero=dtype(0))
    for session in sessions(model, tmp_path):
        results = [session.run(None, {"x": empty(n, 0)})[0].item() for n in (5, wrapping, 5)]
        assert results == [False, True, False]


def random_arithmetic(rng):
    """A graph on the sizes of two inputs, and the same for numpy."""
    operations = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}
    operations |= {"Min": np.minimum, "Max": np.maximum}
    dtype, to = [(np.int32, 6), (np.int64, 7)][rng.integers(2)]
    constants = rng.choice([0, 1, -1, 3, 1000003, 2**30], 2).astype(dtype)
    lines = ["p = Shape<end=2>(a)", "q = Shape<end=2>(b)", "sizes = Concat<axis=0>(p, q)"]
    lines += [f"s{i} = Gather(sizes, [{i}]); v{i} = Cast<to={to}>(s{i})" for i in range(4)]
    steps = [(rng.choice(list(operations)), *rng.integers(i, size=2)) for i in range(6, 12)]
    lines += [f"v{i} = {op}(v{j}, v{k})" for i, (op, j, k) in enumerate(steps, 6)]
    pairs = rng.integers(12, size=(8, 2))
    lines += [f"less{i} = Less(v{j}, v{k})" for i, (j, k) in enumerate(pairs)]
    lines += [f"y = Concat<axis=0>({', '.join(f'less{i}' for i in range(len(pairs)))})"]

    def oracle(_, feeds):
        sizes = ints(*feeds["a"].shape[:2], *feeds["b"].shape[:2]).astype(dtype)
        values = list(np.concatenate([sizes, constants])[:, None])
        for op, j, k in steps:
            values.append(operations[op](values[j], values[k]))
        return [np.concatenate([values[j] < values[k] for j, k in pairs])]

    inputs = "float[N,M,0] a, float[N,K,0] b"
    return graph(inputs, ";".join(lines), v4=constants[:1], v5=constants[1:]), oracle


@pytest.mark.parametrize("seed", range(40))
def test_random_arithmetic_on_zero_one_and_large_dims(seed, tmp_path):
    rng = np.random.default_rng(seed)
    model, oracle = random_arithmetic(rng)
    firsts, seconds = [0, 1, 2, 3000, 2**31, 2**32 + 1], [0, 1, 7, 50000]
    all_feeds = []
    for turn in range(12):
        rows = rng.choice(firsts, 2) if turn % 2 else [rng.choice(firsts)] * 2
        arrays = [empty(n, rng.choice(seconds), 0) for n in rows]
        all_feeds.append(dict(zip("ab", arrays, strict=True)))
    assert_right(model, all_feeds, tmp_path, oracle)


@pytest.mark.parametrize("seed", range(40))
def test_a_random_reshape_has_the_shape_that_is_reported(seed, tmp_path):
    rng = np.random.default_rng(seed)
    target = ", ".join(rng.permutation([*rng.choice(["b", "s", "n", "m", "[1]"], 2), "[-1]"]))
    body = f"""n = Mul(b, s); m = Sub(s, [1]); to = Concat<axis=0>({target});
        y = Reshape<allowzero={seed % 2}>(x, to); z = Shape(y)"""
    model = Case("", "float[B,S,6] x", SIZES + body, outputs="y, z").model()
    all_sessions = sessions(model, tmp_path)
    for feeds in ({"x": randn(b, s, 6)} for b in range(3) for s in range(4)):
        try:
            expected = run_onnxruntime(model, feeds)
        except Exception:  # ONNX Runtime's errors share no other base
            continue
        for session in all_sessions:
            assert_same(session.run(None, feeds), expected)


# ---- Dims of one name that differ ----

TWO = "float[B,S,256] a, float[B,S,256] b"
LAYER = "sum = Add(a, b); n = LayerNormalization(sum, gamma); y = MatMul(n, w)"


def layer():
    return graph(TWO, LAYER, gamma=randn(256), w=randn(256, 128) / 16)


def addends(*shapes):
    return {name: randn(*shape, 256) for name, shape in zip("ab", shapes, strict=True)}


def test_a_fusion_gives_way_to_broadcasting(tmp_path):
    shapes = [((2, 5), (2, 5)), ((1, 1), (1, 5)), ((3, 1), (1, 4)), ((2, 5), (2, 5))]
    assert_right(layer(), [addends(*pair) for pair in shapes], tmp_path)
    optimised, _, saved = sessions(layer(), tmp_path)
    assert ops_after(optimised) == ops_after(saved) == {"AddLayerNorm": 1, "MatMul": 1}


def test_sizes_that_cannot_broadcast_name_the_node(tmp_path):
    for session in sessions(layer(), tmp_path):
        with pytest.raises(dougong.Error, match=r'node "sum" \(Add\).*do not broadcast'):
            session.run(None, addends((1, 2), (1, 5)))


@pytest.mark.parametrize(
    "body",
    [
        "r = Relu(b); y = Shape(r)",
        "p = Shape(a); q = Shape(b); y = Equal(p, q)",
        "size = Shape(b); y = Expand(a, size)",
        "size = Shape(a); y = Slice(b, [0,0,0], size)",
        "p = Shape(a); q = Shape(b); gap = Sub(q, p); m = Max(gap, [1]); y = Tile(a, m)",
    ],
)
def test_each_input_keeps_its_own_sizes(body, tmp_path):
    model = graph(TWO, body)
    all_feeds = [addends((2, 3), (2, 3)), addends((1, 1), (1, 5))]
    assert_right(model, all_feeds, tmp_path)
    for feeds in all_feeds:
        saved = onnx.load(tmp_path / "saved.onnx")
        assert_same(run_onnxruntime(saved, feeds), run_onnxruntime(model, feeds))


@pytest.mark.parametrize("second", ["a", "swapped"])
def test_an_empty_cache_need_not_have_the_batch(second, tmp_path):
    body = f"""swapped = Transpose<perm=[0,2,1]>(a); y = Concat<axis=1>(past, {second});
        z = Shape(y)"""
    model = Case("", "float[B,P,S] past, float[B,S,S] a", body, outputs="y, z").model()
    pasts = [randn(3, 2, 4), randn(1, 0, 4)]
    assert_right(model, [{"past": past, "a": randn(3, 4, 4)} for past in pasts], tmp_path)


def test_a_model_that_no_equal_sizes_suit(tmp_path):
    body = """p = Shape(a); q = Shape(b); gap = Sub(q, p); zeros = ConstantOfShape(gap);
        y = Add(zeros, w)"""
    model = graph("float[N] a, float[N] b", body, w=randn(3))
    assert_right(model, [{"a": randn(2), "b": randn(5)}], tmp_path)


def test_an_encoder_with_one_row_of_token_types(tmp_path):
    ids = np.arange(15).reshape(3, 5)
    feeds = {"input_ids": ids, "attention_mask": ids % 5 // 4 ^ 1, "token_type_ids": ids[:1] % 2}
    assert_right(onnx.load(fixture_path("bert-torchscript-eager")), [feeds], tmp_path)


def test_the_command_line_runs_and_verifies_them(tmp_path):
    feeds = addends((1, 1), (1, 5))
    onnx.save(layer(), tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", **feeds)
    files = ["-i", tmp_path / "in.npz", "-o", tmp_path / "out.npz"]
    command("run", tmp_path / "m.onnx", *files, "--verify")
    assert_same([np.load(tmp_path / "out.npz")["y"]], run_onnxruntime(layer(), feeds))


def test_a_model_that_was_saved_for_a_mesh_refuses_them(tmp_path):
    onnx.save(layer(), tmp_path / "m.onnx")
    command("compile", tmp_path / "m.onnx", "--mesh", "tp=2", "-o", tmp_path / "planned.onnx")
    with pytest.raises(dougong.Error, match='dim "S" is 5 in input "b", but 1 elsewhere'):
        dougong.InferenceSession(tmp_path / "planned.onnx").run(None, addends((1, 1), (1, 5)))


def test_a_file_for_a_chip_keeps_its_fusions_and_refuses_them(tmp_path):
    session = open_session(layer(), target="Ascend950")
    session.save(tmp_path / "m.onnx")
    feeds = addends((1, 1), (1, 5))
    assert_same(session.run(None, feeds), run_onnxruntime(layer(), feeds))
    assert any("AddLayerNorm" in node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node)
    with pytest.raises(dougong.Error, match='dim "S" is 5 in input "b", but 1 elsewhere'):
        dougong.InferenceSession(tmp_path / "m.onnx").run(None, feeds)


def wrapping(path):
    """Saves a model whose result, for a chip, is a constant unless a product wraps around."""
    model = parse(
        """g (float[N] x) => (y) {
            n = Size(x) narrow = Cast<to=6>(n) product = Mul(narrow, factor) y = Less(product, zero)
        }""",
        factor=np.int32(1000003),
        zero=np.int32(0),
    )
    open_session(model, target="Ascend950", options={"unsupported": "report"}).save(path)


def test_a_file_for_a_chip_keeps_the_ranges_that_it_relies_on(tmp_path):
    wrapping(tmp_path / "m.onnx")
    dougong.InferenceSession(tmp_path / "m.onnx").save(tmp_path / "again.onnx")
    for name in ["m.onnx", "again.onnx"]:
        session = dougong.InferenceSession(tmp_path / name)
        assert_same(session.run(None, {"x": randn(2000)}), [np.False_])
        with pytest.raises(dougong.Error, match="compiled for other sizes"):
            session.run(None, {"x": randn(3000)})


@pytest.mark.parametrize("text", ["", "{}", "[1]", '[[0,["dim",0,1],9]]', '[[0,["pow",1,1],9]]'])
def test_malformed_conditions_are_refused(text, tmp_path):
    wrapping(tmp_path / "m.onnx")
    model = onnx.load(tmp_path / "m.onnx")
    onnx.helper.set_model_props(model, {"dougong.specialised": text})
    with pytest.raises(dougong.Error, match=r"dougong\.specialised"):
        open_session(model)


# ---- Einsum and Loop ----


def einsum(equation, a, b):
    return graph(f"float[{a}] a, float[{b}] b", f'y = Einsum<equation="{equation}">(a, b)')


@pytest.mark.parametrize(
    ("equation", "dims", "shapes"),
    [
        ("ij,jk->ik", ("I,J", "L,K"), [(4, 1), (5, 2)]),
        ("ij,jk->ik", ("I,J", "J,K"), [(4, 5), (1, 2)]),
        ("ij,jk->ik", ("I,J", "5,K"), [(4, 1), (5, 2)]),
        ("ij,jk->ik", ("I,J", "L,K"), [(4, 1), (0, 2)]),
        ("bij,bij->b", ("B,I,J", "B,I,J"), [(1, 3, 1), (2, 1, 4)]),
        ("bij,bjk->bik", ("B,I,J", "B,J,K"), [(1, 3, 1), (2, 4, 2)]),
    ],
)
def test_einsum_broadcasts_a_free_dim_of_one(equation, dims, shapes, tmp_path):
    a, b = (randn(*shape) for shape in shapes)
    expected = [np.einsum(equation, a, b)]
    assert_right(einsum(equation, *dims), [{"a": a, "b": b}], tmp_path, lambda *_: expected)


def test_einsum_copies_no_operand_whose_dims_have_one_name():
    assert ops_after(open_session(einsum("ij,jk->ik", "I,J", "J,K"))) == {"MatMul": 1}


def test_an_error_within_einsum_names_einsum():
    with pytest.raises(dougong.Error, match=r'node "y" \(Einsum\)'):
        run_dougong(einsum("ij,jk->ik", "I,J", "L,K"), {"a": randn(4, 3), "b": randn(5, 2)})


@pytest.mark.parametrize("declared", ["3", "N"])
def test_a_loop_of_no_iterations_has_the_declared_sizes(declared, tmp_path):
    model = parse(f"""g (float[N] x, int64 count) => (y) {{
        y = Loop(count, "") <body = body (int64 i, bool go) => (bool on, float[{declared}] row) {{
            on = Identity(go)
            row = Neg(x)
        }}>
    }}""")
    assert_right(model, [{"x": randn(3), "count": np.array(n)} for n in (0, 2)], tmp_path)
