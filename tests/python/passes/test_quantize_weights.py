"""Weights in GGUF's types, and the option `quantize`, which makes them."""

import gguf
import ml_dtypes
import numpy as np
import onnx
import pytest

import dougong
from helpers.support import (
    assert_identical,
    assert_same,
    command,
    open_session,
    ops_after,
    parse,
    randn,
    refused_by,
    run_reference,
)
from passes.tables import experts
from passes.tables.quantised import codes, scales

TYPES = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "IQ4_NL", "IQ4_XS", "MXFP4"]
TYPES += [f"Q{bits}_K" for bits in range(2, 7)]
K, N = 512, 70
EXACT = {"options": {"precision": "float32"}}
ERRORS = {"int8": 0.018, "int4": 0.1}  # of one product of normal values


def random_blocks(name, *rows, seed=0):
    """Random bytes in that type, and what the gguf package makes of them."""
    kind = gguf.GGMLQuantizationType[name]
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    drawn = np.random.default_rng(seed).integers(0, 256, (100 * N * K // elements, size), np.uint8)
    with np.errstate(all="ignore"):
        largest = np.abs(gguf.dequantize(drawn, kind)).max(axis=1)
    sane = drawn[(largest > 1e-3) & (largest < 8)]
    blocks = np.resize(sane, (*rows, K // elements, size))
    return blocks, gguf.dequantize(blocks.reshape(*rows, -1), kind)


def dequantising(value, name):
    return f'{value} = dougong.DequantizeBlocks<type="{name}", depth={K}>({value}_blocks)\n'


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected.astype(np.float32)) / np.linalg.norm(expected)


@pytest.mark.parametrize("name", TYPES)
def test_a_tied_table_is_read_where_it_is_packed(name, tmp_path):
    blocks, table = random_blocks(name, N)
    body = dequantising("w", name) + "rows = Gather(w, ids)  y = Gemm<transB=1>(x, w)"
    model = parse(f"g (int64[T] ids, float[M,{K}] x) => (rows, y) {{ {body} }}", w_blocks=blocks)
    feeds = {"ids": np.array([69, 0, -6, 33]), "x": randn(3, K)}
    product = feeds["x"].astype(np.float64) @ table.T

    for options, error in [({"optimize": False}, 1e-6), (EXACT, 1e-6), ({}, 0.01)]:
        session = open_session(model, **options)
        rows, y = session.run(None, feeds)
        assert_identical([rows + 0], [table[feeds["ids"]] + 0])
        assert relative_error(y, product) < error
    assert ops_after(session) == {"Gather": 1, "DequantizeBlocks": 1, "Linear": 1}

    session.save(tmp_path / "saved.onnx")
    [saved] = onnx.load(tmp_path / "saved.onnx").graph.initializer
    assert saved.raw_data == blocks.tobytes()


def test_weights_of_different_types_share_a_step():
    kinds = {"q": "Q4_K", "k": "Q5_0", "v": "Q6_K", "gate": "Q4_0", "up": "IQ4_NL"}
    made = {y: random_blocks(name, N, seed=len(y)) for y, name in kinds.items()}
    body = "".join(
        dequantising(f"{y}_w", name) + f"{y} = Gemm<transB=1>({'z' if y[1:] else 'x'}, {y}_w)\n"
        for y, name in kinds.items()
    )
    model = parse(
        f"g (float[M,{K}] x, float[M,{K}] z) => (q, k, v, y) {{ {body} y = Mul(gate, up) }}",
        {f"{y}_w_blocks": blocks for y, (blocks, _) in made.items()},
    )
    x = randn(5, K)
    q, k, v, gate, up = (x @ floats.T for _, floats in made.values())

    session = open_session(model)
    assert ops_after(session) == {"Linear": 2}
    results = session.run(None, {"x": x, "z": x})
    for actual, expected in zip(results, [q, k, v, gate * up], strict=True):
        assert relative_error(actual, expected) < 0.015


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ('type="Q9_0", depth=32', 'type "Q9_0" is not one of Q4_0, '),
        ('type="Q4_0", depth=64', r"blocks has shape \[3, 1, 18\].*\[3, 2, 18\]"),
        ('type="Q4_0", depth=0', "depth 0"),
    ],
)
def test_blocks_that_do_not_fit_their_type(attributes, message):
    text = f"g (uint8[3,1,18] b) => (y) {{ y = dougong.DequantizeBlocks<{attributes}>(b) }}"
    with pytest.raises(dougong.Error, match=message):
        open_session(parse(text))


# The nodes before y's product, its weight's shape from k and n, and the weight's dtype.
SPELLINGS = {
    "MatMul": ("y = MatMul(x, w)", "kn", np.float32),
    "Gemm": ("y = Gemm<alpha=0.5>(x, w, bias)", "kn", np.float32),
    "transposed Gemm": ("y = Gemm<transB=1>(x, w, bias)", "nk", np.float32),
    "Transpose": ("t = Transpose(w)  y = MatMul(x, t)", "nk", np.float32),
    "bfloat16": ("c = Cast<to=1>(w)  y = Gemm<transB=1>(x, c)", "nk", ml_dtypes.bfloat16),
    "float16": ("h = Cast<to=10>(x)  p = MatMul(h, w)  y = Cast<to=1>(p)", "kn", np.float16),
}


@pytest.mark.parametrize("bits", ERRORS)
@pytest.mark.parametrize(("k", "n"), [(45, 70), (256, 700), (17000, 9)])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_quantize_takes_every_spelling(spelling, k, n, bits, tmp_path):
    body, order, dtype = SPELLINGS[spelling]
    weight = randn(*({"k": k, "n": n}[axis] for axis in order), dtype=dtype)
    model = parse(f"g (float[M,{k}] x) => (y) {{ {body} }}", w=weight, bias=randn(n))
    feeds = {"x": randn(40, k, seed=1)}
    onnx.save(model, tmp_path / "model.onnx")

    session = dougong.InferenceSession(tmp_path / "model.onnx", options={"quantize": bits})
    [y] = session.run(None, feeds)
    assert ERRORS[bits] / 5 < relative_error(y, run_reference(model, feeds)[0]) < ERRORS[bits]
    assert set(ops_after(session)) <= {"Linear", "Cast", "FusedElementwise"}

    session.save(tmp_path / "saved.onnx")
    assert (tmp_path / "saved.onnx").stat().st_size < n * (k + 32) * int(bits[3:]) / 7 + 5000
    assert_identical(dougong.InferenceSession(tmp_path / "saved.onnx").run(None, feeds), [y])


@pytest.mark.parametrize("stored", ["Q8_0", "int8"])
def test_quantize_narrows_a_quantised_weight_further(stored):
    if stored == "int8":
        constants = {"c": codes(N, K, dtype=np.int8), "s": scales(N, K // 128)}
        body = "w = DequantizeLinear<axis=1, block_size=128>(c, s)\n"
        floats = constants["c"] * constants["s"].repeat(128, axis=1)
    else:
        floats = randn(N, K)
        blocks = gguf.quantize(floats, gguf.GGMLQuantizationType.Q8_0).reshape(N, -1, 34)
        constants, body = {"w_blocks": blocks}, dequantising("w", stored)
    model = parse(f"g (float[M,{K}] x) => (y) {{ {body} y = Gemm<transB=1>(x, w) }}", constants)
    x = randn(9, K, seed=1)

    [y] = open_session(model, options={"quantize": "int4"}).run(None, {"x": x})
    assert 0.03 < relative_error(y, x @ floats.T) < ERRORS["int4"]
    with pytest.warns(dougong.Warning, match="quantize-weights was asked for, but found nothing"):
        open_session(model, options={"quantize": "int8"})


def test_a_router_stays_in_floats():
    body = "s = MatMul(x, r)  p = Softmax(s)  top, ids = TopK(p, k)  y = MatMul(x, w)"
    constants = {"r": randn(K, 8), "w": randn(K, N), "k": np.array([2])}
    model = parse(f"g (float[M,{K}] x) => (top, y) {{ {body} }}", constants)
    feeds = {"x": randn(9, K) / 20}

    session = open_session(model, options={"quantize": "int4"})
    assert refused_by(session, "quantize-weights") == ["router"]
    assert_same(session.run(["top"], feeds), run_reference(model, feeds)[:1])


@pytest.mark.parametrize("option", [None, "quantize", "quantize_experts"])
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_experts_stay_narrow(dtype, option, tmp_path):
    hidden = 80
    weights = {"a": randn(5, 2 * hidden, K, dtype=dtype), "b": randn(5, K, hidden, dtype=dtype)}
    body = experts.LAYER.replace("6", str(K))
    inputs = experts.LAYER_INPUTS.replace("S,6", f"S,{K}")
    model = experts.Case("experts", inputs, body).model()
    for stored, name in [("a", "w_in"), ("b", "w_out")]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights[stored], stored))
        model.graph.node.insert(0, onnx.helper.make_node("Cast", [stored], [name], to=1))
    feeds = {"x": randn(5, K) / 20, "ids": experts.IDS, "factors": randn(5, 3, 1)}

    session = open_session(model, options={option: "int8"} if option else {})
    error = relative_error(session.run(None, feeds)[0], run_reference(model, feeds)[0])
    assert 1e-3 < error < 0.03 if option else error < 1e-5
    assert not {"DequantizeBlocks", "GroupedMatmul"} & set(ops_after(session))


def test_verify_judges_the_exact_form_and_reports_the_loss(tmp_path):
    body = dequantising("w", "Q4_K") + "y = Gemm<transB=1>(x, w)"
    blocks, _ = random_blocks("Q4_K", N)
    onnx.save(
        parse(f"g (float[3,{K}] x) => (y) {{ {body} }}", w_blocks=blocks), tmp_path / "m.onnx"
    )

    done = command("run", tmp_path / "m.onnx", "--random", "--verify", "-o", tmp_path / "y.npz")
    assert "verified y" in done.stdout + done.stderr
    assert "with int8-activations, y: relative error 0.00" in done.stdout + done.stderr


@pytest.mark.parametrize("spelling", ["MatMul", "Transpose"])
def test_int8_columns_are_saved_as_plain_onnx(spelling, tmp_path):
    body, order, _ = SPELLINGS[spelling]
    weight = randn(*({"k": 5000, "n": 40}[axis] for axis in order))
    model = parse(f"g (float[M,5000] x) => (y) {{ {body} }}", w=weight)
    open_session(model, options={"quantize": "int8"}).save(tmp_path / "saved.onnx")
    scale = np.abs(weight).max(axis=order.index("k"), keepdims=True) / 127
    stored, x = np.rint(weight / scale) * scale, randn(3, 5000, seed=1)

    [y] = run_reference(onnx.load(tmp_path / "saved.onnx"), {"x": x})
    assert relative_error(y, x @ (stored if order == "kn" else stored.T)) < 2e-4


@pytest.mark.parametrize("bits", ERRORS)
def test_a_saved_loop_still_multiplies_in_integers(bits, tmp_path):
    body = "b (int64 i, bool c, v) => (d, p) { d = Identity(c) p = MatMul(v, w) }"
    text = f"g (float[M,{K}] x) => (y) {{ y = Loop(n, , x) <body = {body}> }}"
    session = open_session(parse(text, w=randn(K, K), n=np.int64(2)), options={"quantize": bits})
    session.save(tmp_path / "saved.onnx")

    again, feeds = dougong.InferenceSession(tmp_path / "saved.onnx"), {"x": randn(3, K)}
    assert_identical(again.run(None, feeds), session.run(None, feeds))


@pytest.mark.parametrize("size", [30, 3000])
def test_an_outlier_does_not_cost_its_row_the_digits(size):
    """With one scale that fitted it, the others would be rounded to a few steps, or to zero."""
    weight = randn(K, N)
    weight[7] = 0
    model = parse(f"g (float[M,{K}] x) => (y) {{ y = MatMul(x, w) }}", w=weight)
    x = randn(20, K, seed=1)
    x[:, 7] = size

    [y] = open_session(model, options={"quantize": "int8"}).run(None, {"x": x})
    assert relative_error(y, x @ weight) < (0.03 if size == 30 else 0.2)


def test_a_files_own_int8_weight_meets_int8_rows_only_on_request():
    constants = {"c": codes(K, N, dtype=np.int8), "s": scales(N)}
    model = parse(
        f"g (float[M,{K}] x) => (y) {{ w = DequantizeLinear(c, s)  y = MatMul(x, w) }}", constants
    )
    x = randn(9, K, seed=1)
    exact = x @ (constants["c"] * constants["s"])

    assert relative_error(open_session(model).run(None, {"x": x})[0], exact) < 1e-6
    with pytest.warns(dougong.Warning, match="found nothing"):
        session = open_session(model, options={"quantize": "int8"})
    assert 1e-3 < relative_error(session.run(None, {"x": x})[0], exact) < ERRORS["int8"]
