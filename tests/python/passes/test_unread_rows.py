"""unread-rows and skip-padding on whole models, against ONNX Runtime, which computes every row."""

import json
import re

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model

import dougong
from helpers.sharded import Mesh
from helpers.support import (
    applied,
    assert_identical,
    assert_same,
    command,
    decisions,
    fixture_path,
    ints,
    open_session,
    ops_after,
    parse,
    randn,
    refused_by,
    run_onnxruntime,
)
from helpers.whole_models import QUANTIZED, relative_error
from zoo.workloads import ARCHITECTURE_FIXTURES, FIXTURES

WORKLOADS = {workload.name: workload for workload in (*FIXTURES, *ARCHITECTURE_FIXTURES)}
BERTS = [name for name in WORKLOADS if name.startswith("bert")]
SKIPPING = {"skip_padding": 1}
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def padded_to(length, *lengths):
    return (np.arange(length) < np.array(lengths)[:, None]).astype(np.int64)


RIGHT = padded_to(19, 19, 3, 7, 1, 12)
MASKS = {
    "right": RIGHT,
    "left": RIGHT[:, ::-1].copy(),
    "holes": np.random.default_rng(0).integers(2, size=(4, 37)),
    "an empty sequence": padded_to(9, 4, 0, 9),
    "nothing kept": padded_to(3, 0, 0),
    "no padding": padded_to(11, 11, 11),
    "one token": padded_to(1, 1),
    "one sequence": padded_to(30, 4),
}

# [batch, 1]: each sequence's number, and the place of its last kept token if it ends in padding.
LAST_KEPT = """k = Sign(attention_mask) a = Abs(k) n = ReduceSum(a, one) at = Sub(n, one)
    d = Shape(x) e = Gather(d, zero) step = Squeeze(one) r = Range(zero, e, step)
    b = Unsqueeze(r, one)"""
# What follows the model's first output, x.
HEADS = {
    "first token": "y = Gather<axis=1>(x, zero)",
    "last token": "y = Slice(x, last, end, one)",
    "mean": """u = Unsqueeze(attention_mask, last) w = Cast<to=1>(u) p = Mul(x, w)
        s = ReduceSum<keepdims=0>(p, one) n = ReduceSum<keepdims=0>(w, one) y = Div(s, n)""",
    "sum by a product": "u = Unsqueeze(attention_mask, one) w = Cast<to=1>(u) y = MatMul(w, x)",
    "last kept token by pairs": f"{LAST_KEPT} i = Concat<axis=1>(b, at) y = GatherND(x, i)",
    "last kept token of the joined batch": f"""{LAST_KEPT} s = Gather(d, one)
        o = Mul(b, s) i = Add(o, at) f = Flatten<axis=2>(x) y = Gather(f, i)""",
    "last kept token by elements": f"""{LAST_KEPT} u = Unsqueeze(at, last) h = Gather(d, last)
        i = Expand(u, h) y = GatherElements<axis=1>(x, i)""",
}


def with_head(model, head, *, keeps_output=False):
    graph, first = model.graph, model.graph.output[0].name
    constants = {"zero": np.int64(0), "one": ints(1), "last": ints(-1), "end": ints(2**62)}
    tail = parse(f"g (x) => (y) {{ {HEADS[head]} }}", constants).graph
    names = {"x": first, "attention_mask": "attention_mask"}
    for node in tail.node:
        node.name = f"head.{node.name}"
        for ports in node.input, node.output:
            ports[:] = [names.get(name, f"head.{name}") for name in ports]
    for part in *tail.initializer, *tail.output:
        part.name = f"head.{part.name}"
    graph.node.extend(tail.node)
    graph.initializer.extend(tail.initializer)
    if not keeps_output:
        graph.output.pop(0)
    graph.output.extend(tail.output)
    return model


def load(name, head=None, **keywords):
    model = onnx.load(fixture_path(name))
    return with_head(model, head, **keywords) if head else model


def feeds_for(name, mask):
    return {**WORKLOADS[name].feeds(*mask.shape), "attention_mask": mask}


def kept_rows(output, mask):
    return np.where(mask[..., None] != 0, output, np.float32(0))


def operations(model, feeds, folder, *flags):
    """Those of a run's products."""
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "feeds.npz", **feeds)
    trace = folder / "trace.json"
    command("run", folder / "model.onnx", "-i", folder / "feeds.npz", f"--trace={trace}", *flags)
    return sum(step["args"]["operations"] for step in json.loads(trace.read_text())["traceEvents"])


def assert_unchanged(model, all_feeds, **keywords):
    session = open_session(model, **keywords)
    for feeds in all_feeds:
        assert_same(session.run(None, feeds), run_onnxruntime(model, feeds), **CLOSE)
    assert not session.report()["warnings"]
    return session


# ---- By default ----


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("name", [*BERTS, "mixtral-dynamo-top2"])
def test_a_head_gives_the_same_for_every_mask(name, head):
    masks = [*MASKS.values(), 2 * RIGHT, -RIGHT]
    session = assert_unchanged(load(name, head), [feeds_for(name, mask) for mask in masks])
    assert applied(session, "unread-rows")
    assert name not in BERTS or not refused_by(session, "unread-rows")


@pytest.mark.parametrize("name", BERTS)
@pytest.mark.parametrize(("head", "layers"), [("mean", 1), ("first token", 0.7)])
def test_only_kept_rows_are_multiplied(name, head, layers, tmp_path):
    model, feeds = load(name, head), feeds_for(name, RIGHT)
    whole = operations(model, feeds, tmp_path, "--disable=unread-rows")
    assert operations(model, feeds, tmp_path) <= whole * RIGHT.mean() * layers


def test_a_class_token_needs_one_row_of_the_last_layer(tmp_path):
    model, feeds = load("vit-dynamo"), WORKLOADS["vit-dynamo"].feeds(3, 0)
    assert "KeptRows" not in ops_after(assert_unchanged(model, [feeds]))
    whole = operations(model, feeds, tmp_path, "--disable=unread-rows")
    assert operations(model, feeds, tmp_path) < 0.8 * whole


@pytest.mark.parametrize("name", [name for name in WORKLOADS if re.match("gpt2|llama-[dto]", name)])
def test_the_last_logits_of_a_decoder_with_a_cache(name, tmp_path):
    model, workload = load(name, "last token"), WORKLOADS[name]
    assert_unchanged(
        model, [workload.feeds(3, 7, 5), workload.feeds(2, 1, 9), workload.feeds(1, 6)]
    )
    whole = operations(model, workload.feeds(1, 20), tmp_path, "--disable=unread-rows")
    assert operations(model, workload.feeds(1, 20), tmp_path) < 0.7 * whole


@pytest.mark.parametrize(
    "settings", [{}, {"attention_mask_format": 0}, {"use_multi_head_attention": True}], ids=str
)
def test_a_model_from_the_transformers_optimiser(settings):
    name, options = "bert-torchscript-eager", FusionOptions("bert")
    vars(options).update(settings)
    fused = optimize_model(str(fixture_path(name)), "bert", 2, 24, options, opt_level=0).model
    assert any(node.op_type.endswith("Attention") for node in fused.graph.node)
    session = assert_unchanged(with_head(fused, "first token"), [feeds_for(name, RIGHT)])
    assert ops_after(session)["KeptRows"] == ops_after(session)["PickedRows"] == 1


def test_fixed_shapes_and_a_batch_of_one():
    model = load("bert-dynamo-sdpa", "first token")
    for mask in RIGHT, RIGHT[2:3], padded_to(24, *range(1, 25)):  # the last has no distinct dim
        dims = dict(zip(("batch", "sequence"), mask.shape, strict=True))
        session = assert_unchanged(model, [feeds_for("bert-dynamo-sdpa", mask)], dims=dims)
        assert ops_after(session)["KeptRows"] == 1


def test_an_index_past_the_end_is_still_an_error():
    text = "g (float[B,S,4] x) => (y) { p = MatMul(x, w) y = Gather<axis=1>(p, at) }"
    session = open_session(parse(text, w=randn(4, 4), at=np.int64(5)))
    assert applied(session, "unread-rows")
    with pytest.raises(dougong.Error, match=r'node "y".*out of range'):
        session.run(None, {"x": randn(2, 5, 4)})


# ---- Masks and rows of any value ----

LAYER = """p{0} = MatMul(x{0}, w{0}) r{0} = Reshape(p{0}, split)
    q{0} = Transpose<perm=[0,2,1,3]>(r{0}) k{0} = Transpose<perm=[0,2,3,1]>(r{0})
    s{0} = MatMul(q{0}, k{0}) {2} e{0} = Softmax(m{0}) a{0} = MatMul(e{0}, q{0})
    t{0} = Transpose<perm=[0,2,1,3]>(a{0}) j{0} = Reshape(t{0}, join) x{1} = Add(j{0}, x{0})
"""
MASKINGS = {
    "for each key": ("float[B,1,1,S] mask", "m{0} = Add(s{0}, mask)"),
    "causal": ("float[B,1,S,S] mask", "m{0} = Add(s{0}, mask)"),
    "with a bias": (
        "float[B,1,1,S] mask, float[2,S,S] bias",
        "b{0} = Add(s{0}, bias) m{0} = Add(b{0}, mask)",
    ),
    "filled": ("bool[B,1,1,S] mask", "m{0} = Where(mask, s{0}, fill)"),
}


def encoder(masking, fill, head):
    inputs, statements = MASKINGS[masking]
    layers = "".join(LAYER.format(i, i + 1, statements.format(i)) for i in range(2))
    model = parse(
        f"g (float[B,S,8] x0, int64[B,S] attention_mask, {inputs}) => (x2) {{ {layers} }}",
        {f"w{i}": randn(8, 8, seed=i) / 3 for i in range(2)},
        split=ints(0, 0, 2, 4),
        join=ints(0, 0, 8),
        fill=np.float32(fill),
    )
    return with_head(model, head) if head else model


def encoder_feeds(masking, fill, mask):
    batch, length = mask.shape
    seen = mask[:, None, None] != 0
    if masking == "causal":
        seen = seen & np.tri(length, dtype=bool)
    feeds = {"x0": randn(batch, length, 8), "attention_mask": mask, "mask": seen}
    if masking != "filled":
        feeds["mask"] = np.where(seen, np.float32(0), np.float32(fill))
    return feeds | ({"bias": randn(2, length, length)} if masking == "with a bias" else {})


@pytest.mark.parametrize("head", ["first token", "last token", "mean"])
@pytest.mark.parametrize("fill", [-np.inf, -3e38, -1e9, -1e4, -2])
@pytest.mark.parametrize("masking", MASKINGS)
def test_whatever_hides_a_key(masking, fill, head):
    masks = [*MASKS.values(), padded_to(300, 300, 270, 2)]
    all_feeds = [encoder_feeds(masking, fill, mask) for mask in masks]
    assert "KeptRows" in ops_after(assert_unchanged(encoder(masking, fill, head), all_feeds))


@pytest.mark.parametrize("head", ["first token", "mean"])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e12])
@pytest.mark.parametrize("where", ["x0", "mask"])
def test_a_wild_padded_row_spreads_as_ever(where, value, head):
    model, feeds = encoder("causal", -1e9, head), encoder_feeds("causal", -1e9, MASKS["left"])
    feeds[where][(2, 1, 3) if where == "x0" else (2, 0, 1, 18)] = value
    whole = open_session(model, disable=["unread-rows"]).run(None, feeds)
    assert_same(open_session(model).run(None, feeds), whole, **CLOSE)
    assert np.isfinite(whole[0][2]).all() == np.isfinite(value)


@pytest.mark.parametrize("shape", [(0, 4), (3, 0)])
def test_an_empty_batch(shape):
    feeds = encoder_feeds("causal", -1e9, np.ones(shape, np.int64))
    for head, options in ("last token", {}), (None, SKIPPING):
        model = encoder("causal", -1e9, head)
        whole = open_session(model, optimize=False).run(None, feeds)
        assert_same(open_session(model, options=options).run(None, feeds), whole)


@pytest.mark.parametrize("function", ["Sqrt(x0)", "Log(x0)", "Div(x0, x0)"])
@pytest.mark.parametrize("product", ["Identity(raw)", "MatMul(raw, w)"])
def test_a_nan_that_only_a_padded_row_gets_spreads_as_ever(product, function):
    model, feeds = encoder("filled", -1e9, "first token"), encoder_feeds("filled", -1e9, RIGHT)
    text = f"g (raw) => (x0) {{ a = {product} x0 = {function.replace('x0', 'a')} }}"
    start = parse(text, w=np.eye(8, dtype=np.float32)).graph
    model.graph.input[0].name = "raw"
    model.graph.initializer.extend(start.initializer)
    for node in reversed(start.node):
        model.graph.node.insert(0, node)
    padding = np.float32(-1 if function.startswith("Sqrt") else 0)
    feeds["raw"] = np.where(RIGHT[..., None] != 0, np.abs(feeds.pop("x0")), padding)
    [y] = assert_unchanged(model, [feeds]).run(None, feeds)
    assert np.isfinite(y).all(axis=1).tolist() == RIGHT.all(axis=1).tolist()


# ---- Operators that may or may not work row by row ----

# Each keeps the shape. All extents are equal, so that one taken for another shows in the result.
STEPS = [
    "{y} = MatMul({x}, w0)",
    "{y} = MatMul({x}, w1)",
    "{y} = MatMul(w0, {x})",
    "{y} = MatMul({x}, {z})",
    "{y} = Add({x}, {z})",
    "{y} = Add({x}, w1)",
    "{y} = Mul({x}, kept)",
    "{y} = Tanh({x})",
    "{y} = Softmax<axis={axis}>({x})",
    "{y} = LpNormalization<axis={axis}>({x})",
    "{y} = Transpose<perm={perm}>({x})",
    "{y} = Trilu({x})",
    "{y} = CumSum({x}, scalar{axis})",
    "{y} = Gather<axis={axis}>({x}, order)",
    "{y}a = ReduceMean({x}, list{axis}) {y} = Sub({z}, {y}a)",
    "{y}a = Slice({x}, list1, list2, list{axis}) {y} = Add({z}, {y}a)",
    "{y}a, {y}b = Split<axis={axis}, num_outputs=2>({x}) {y} = Concat<axis={axis}>({y}b, {y}a)",
    "{y}a = Flatten<axis=2>({x}) {y}b = MatMul({y}a, w0) {y} = Reshape({y}b, cube)",
    "{y}a = Flatten<axis=1>({x}) {y}b = Softmax({y}a) {y} = Reshape({y}b, cube)",
    "{y}a = Reshape({x}, odd) {y}b = Softmax({y}a) {y} = Reshape({y}b, cube)",
]
CUBE = {
    **{f"scalar{axis}": np.int64(axis) for axis in range(3)},
    **{f"list{axis}": ints(axis) for axis in range(3)},
    **{f"w{i}": randn(4, 4, seed=i) / 2 for i in range(2)},
    "order": ints(2, 0, 3, 1),
    "cube": ints(4, 4, 4),
    "odd": ints(4, 2, 2, 4),
    "split": ints(0, 0, 2, 2),
    "join": ints(0, 0, 4),
}


def random_encoder(rng):
    body, count = "kept = Unsqueeze(weights, list2)", rng.integers(3, 8)
    for i in range(count):
        if i == 0 or rng.random() < 0.25:
            layer = LAYER.format(i, i + 1, MASKINGS["for each key"][1].format(i))
            body += " " + layer.replace(f"w{i})", "w0)")
        else:
            names = {"x": f"x{i}", "y": f"x{i + 1}", "z": f"x{rng.integers(i + 1)}"}
            perm = rng.permutation(3).tolist()
            body += " " + rng.choice(STEPS).format(axis=rng.integers(3), perm=perm, **names)
    head = rng.choice(["Gather<axis=1>({}, scalar2)", "Gather({}, scalar1)", "Mul({}, kept)"])
    inputs = "float[4,4,4] x0, float[4,4] weights, float[4,1,1,4] mask"
    return parse(f"g ({inputs}) => (y) {{ {body} y = {head.format(f'x{count}')} }}", CUBE)


def test_random_steps_between_attentions():
    rng, n_packed = np.random.default_rng(0), 0
    for _ in range(300):
        model, seen = random_encoder(rng), rng.random((4, 4)) < 0.6
        feeds = {
            "x0": randn(4, 4, 4),
            "weights": seen.astype(np.float32),
            "mask": np.where(seen, 0, -3e38).astype(np.float32)[:, None, None],
        }
        n_packed += "PackRows" in ops_after(assert_unchanged(model, [feeds], threads=1))
    assert 50 < n_packed < 250


# ---- On request ----


@pytest.mark.parametrize("kernels", ["tuned", "reference"])
@pytest.mark.parametrize("name", [*BERTS, "mixtral-dynamo-top2", "t5-encoder"])
def test_skipped_rows_are_zero_and_the_others_stay(name, kernels):
    model = load(name)
    session = open_session(model, options={**SKIPPING, "kernels": kernels})
    for mask in MASKS.values():
        feeds = feeds_for(name, mask)
        ours, theirs = session.run(None, feeds)[0], run_onnxruntime(model, feeds)[0]
        assert_same(ours, kept_rows(theirs, mask), **CLOSE)
        assert not ours[mask == 0].any()


@pytest.mark.parametrize("fill", [-3e38, -1e4])
@pytest.mark.parametrize("masking", MASKINGS)
def test_nothing_in_a_skipped_row_matters(masking, fill):
    model = encoder(masking, fill, None)
    session = open_session(model, options=SKIPPING)
    for mask in MASKS.values():
        feeds = encoder_feeds(masking, fill, mask)
        expected = kept_rows(run_onnxruntime(model, feeds)[0], mask)
        feeds["x0"][mask == 0] = np.nan
        assert_same(session.run(None, feeds), [expected], **CLOSE)


UNMASKED = LAYER.format(2, 3, "m2 = Identity(s2)")
CROSS = """r = Reshape(x3, split) q = Transpose<perm=[0,2,1,3]>(r) s = MatMul(q, k1)
    m = Add(s, mask) e = Softmax(m) a = MatMul(e, q1) t = Transpose<perm=[0,2,1,3]>(a)
    j = Reshape(t, join)"""


@pytest.mark.filterwarnings("ignore:skip-padding was asked for")
@pytest.mark.parametrize(
    "body",
    [
        f"{UNMASKED} y = MatMul(x3, w0)",
        f"{UNMASKED} {CROSS} y = Add(j, x3)",
        f"x3 = Relu(x2) {CROSS} y = MatMul(j, w0)",
    ],
    ids=["a second tower", "a decoder", "cross-attention alone"],
)
def test_other_sequences_of_the_same_length_keep_their_rows(body):
    inputs, masking = MASKINGS["for each key"]
    layers = LAYER.format(0, 1, masking.format(0)) + LAYER.format(1, 9, masking.format(1))
    model = parse(
        f"g (float[B,S,8] x0, float[B,S,8] x2, {inputs}) => (y, x9) {{ {layers} {body} }}",
        {f"w{i}": randn(8, 8, seed=i) / 3 for i in range(3)},
        split=ints(0, 0, 2, 4),
        join=ints(0, 0, 8),
    )
    feeds = encoder_feeds("for each key", -1e9, RIGHT) | {"x2": randn(*RIGHT.shape, 8, seed=5)}
    del feeds["attention_mask"]
    y, encoded = run_onnxruntime(model, feeds)

    session = open_session(model, options=SKIPPING)
    assert_same(session.run(None, feeds), [y, kept_rows(encoded, RIGHT)], **CLOSE)
    assert refused_by(session, "skip-padding") == ["own-tokens"] * ("mask" in body)


@pytest.mark.parametrize("head", ["first token", "mean"])
def test_a_pooled_output_beside_skipped_rows_stays(head):
    model = load(BERTS[0], head, keeps_output=True)
    session = open_session(model, options=SKIPPING)
    for mask in MASKS.values():
        tokens, pooled = run_onnxruntime(model, feeds_for(BERTS[0], mask))
        ours = session.run(None, feeds_for(BERTS[0], mask))
        assert_same(ours, [kept_rows(tokens, mask), pooled], **CLOSE)


@pytest.mark.parametrize("options", [{}, {"precision": "bfloat16"}, {"quantize": "int8"}], ids=str)
def test_with_other_options_and_any_threads(options, tmp_path):
    model, mask = load(BERTS[0]), padded_to(70, *range(0, 70, 3))
    feeds, flags = (
        feeds_for(BERTS[0], mask),
        [f"--option={key}={value}" for key, value in options.items()],
    )
    one, three = (
        open_session(model, threads=threads, options=SKIPPING | options).run(None, feeds)
        for threads in (1, 3)
    )
    assert_identical(one, three)
    assert relative_error(one, [kept_rows(run_onnxruntime(model, feeds)[0], mask)]) < QUANTIZED
    skipping = operations(model, feeds, tmp_path, "--skip-padding", *flags)
    assert skipping <= mask.mean() * operations(model, feeds, tmp_path, *flags)


def test_a_shared_scale_needs_the_option(tmp_path):
    path, feeds = tmp_path / "int8.onnx", feeds_for(BERTS[1], RIGHT)
    quantization.quantize_dynamic(fixture_path(BERTS[1]), path, reduce_range=True)
    model = with_head(onnx.load(path), "mean")
    exact, skipping = open_session(model), open_session(model, options=SKIPPING)
    whole = open_session(model, disable=["unread-rows"]).run(None, feeds)

    assert_same(exact.run(None, feeds), whole, atol=1e-6)
    reasons = {entry["reason"] for entry in decisions(exact, "unread-rows") if not entry["applied"]}
    assert reasons == {
        "DynamicQuantizeLinear is not known to work row by row, so it needs the padded rows; "
        "skip_padding=1 would leave them out"
    }
    assert not refused_by(skipping, "skip-padding")
    assert relative_error(skipping.run(None, feeds), whole) < QUANTIZED


def test_a_saved_model_has_all_its_rows(tmp_path):
    model, feeds = load(BERTS[0]), feeds_for(BERTS[0], RIGHT)
    skipping = open_session(model, options=SKIPPING)
    skipping.save(tmp_path / "saved.onnx")
    again = dougong.InferenceSession(tmp_path / "saved.onnx", options=SKIPPING)
    assert_same(again.run(None, feeds), skipping.run(None, feeds))
    plain = dougong.InferenceSession(tmp_path / "saved.onnx")
    assert_same(plain.run(None, feeds), run_onnxruntime(model, feeds), **CLOSE)


@pytest.mark.parametrize("shard", [{"input_ids": "m,-"}, None], ids=["batch", "auto"])
def test_on_a_mesh_only_unread_rows_are_left_out(shard):
    model, feeds = load(BERTS[0], "first token"), feeds_for(BERTS[0], RIGHT)
    with pytest.warns(dougong.Warning, match="skip-padding was asked for"):
        mesh = Mesh(model, {"m": 2}, shard, auto=not shard, options=SKIPPING)
    with mesh:
        assert_same(mesh.run(feeds), run_onnxruntime(model, feeds), **CLOSE)
        assert refused_by(mesh.sessions[0], "skip-padding") == ["one-process"]


def test_the_option_from_the_environment(monkeypatch):
    monkeypatch.setenv("DOUGONG_OPTIONS", "skip_padding=1")
    session = dougong.InferenceSession(fixture_path(BERTS[0]), providers=["CPUExecutionProvider"])
    assert not session.run(None, feeds_for(BERTS[0], RIGHT))[0][RIGHT == 0].any()


def test_the_option_is_0_or_1():
    assert not applied(
        open_session(load(BERTS[0]), options={"skip_padding": False}), "skip-padding"
    )
    with pytest.raises(dougong.Error, match="0 or 1"):
        open_session(load(BERTS[0]), options={"skip_padding": "yes"})


@pytest.mark.parametrize("others", [{}, {"quantize": "int8"}], ids=str)
def test_a_model_without_a_mask_gets_a_warning(others):
    with pytest.warns(dougong.Warning, match="skip-padding was asked for"):
        session = open_session(load("vit-dynamo"), options=SKIPPING | others)
    assert refused_by(session, "skip-padding") == ["masked-attention"]


def test_explain_points_to_the_option():
    text = command("explain", fixture_path(BERTS[0])).stdout
    assert 'output "last_hidden_state" shows the padded rows; skip_padding=1 would' in text


def test_verify_compares_the_kept_rows(tmp_path):
    np.savez(tmp_path / "feeds.npz", **feeds_for(BERTS[0], RIGHT))
    flags = "-i", tmp_path / "feeds.npz", "--verify", "--skip-padding"
    done = command("run", fixture_path(BERTS[0]), *flags)
    line = f"last_hidden_state: {(RIGHT == 0).sum()} of {RIGHT.size} rows are padding, and zero"
    error = re.search(rf"{line}; in the others: .* (\S+) at most", done.stdout + done.stderr)
    assert float(error[1]) < 1e-5
