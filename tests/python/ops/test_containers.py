"""Sequences and optionals, against ONNX Runtime."""

import json

import numpy as np
import onnx
import pytest

import dougong
from helpers.support import (
    MAY_SKIP,
    assert_same,
    command,
    ints,
    open_onnxruntime,
    open_session,
    ops_after,
    parse,
    randn,
    run_onnxruntime,
)

CONSTANTS = {
    "zero": np.array(0),
    "one": np.array(1),
    "two": np.array(2, np.int32),
    "last": np.array(-1),
    "sizes": ints(1, 0, 4),
}
X = randn(5, 3)
RAGGED = [randn(2, 3), randn(0, 3), randn(1, 3)]


def model_of(inputs, outputs, body):
    constants = {name: value for name, value in CONSTANTS.items() if name in body}
    return parse(f"g ({inputs}) => ({outputs}) {{ {body} }}", constants)


def check_and_save(model, feeds, tmp_path):
    """With and without passes, and then the saved file in both runtimes. Returns the session."""
    expected = run_onnxruntime(model, feeds)
    session = open_session(model)
    saved = str(tmp_path / "saved.onnx")
    session.save(saved)
    plain = open_session(model, optimize=False)
    for runtime in (session, plain, dougong.InferenceSession(saved), open_onnxruntime(saved)):
        assert_same(runtime.run(None, feeds), expected)
    return session


def container_ops(session):
    return sorted(op for op in ops_after(session) if "Sequence" in op or "Optional" in op)


# ---- One graph ----

BODIES = {
    "unbind": "s = SplitToSequence<keepdims=0>(x) y = SequenceAt(s, last)",
    "unbind as torch does": "s = SplitToSequence<keepdims=0>(x, one) y = SequenceAt(s, two)",
    "chunks": "s = SplitToSequence(x, two) y = SequenceAt(s, last)",
    "listed sizes": "s = SplitToSequence(x, sizes) y = ConcatFromSequence<axis=-2>(s)",
    "length": "s = SplitToSequence<axis=-2>(x, two) y = SequenceLength(s)",
    "stack": "s = SplitToSequence<keepdims=0>(x) y = ConcatFromSequence<axis=-1, new_axis=1>(s)",
    "columns": "t = Transpose(x) s = SplitToSequence<axis=1>(t) y = ConcatFromSequence<axis=0>(s)",
    "insert": """s = SplitToSequence(x, two) t = SequenceInsert(s, x, last) u = Identity(t)
        v = SequenceInsert(u, x) y = ConcatFromSequence<axis=0>(v)""",
    "erase": """s = SplitToSequence(x) t = SequenceErase(s) u = SequenceErase(t, one)
        y = ConcatFromSequence<axis=1>(u)""",
    "optional": """s = SplitToSequence(x) o = Optional(s) t = OptionalGetElement(o)
        y = SequenceAt(t, one)""",
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_a_sequence_of_known_length_dissolves(body, tmp_path):
    session = check_and_save(model_of("float[5,3] x", "y", body), {"x": X}, tmp_path)
    assert container_ops(session) == []
    assert all(isinstance(size, int) for size in session.get_outputs()[0].shape)


@pytest.mark.parametrize("dtype", ["float", "int8", "double"])
@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_a_sequence_of_unknown_length(body, dtype, tmp_path):
    # ONNX Runtime splits only some dtypes, so its float results stand for the others.
    feeds = {"x": np.round(X * 20)}
    if dtype == "float":
        check_and_save(model_of("float[N,3] x", "y", body), feeds, tmp_path)
        return
    [expected] = run_onnxruntime(model_of("float[N,3] x", "y", body), feeds)
    [y] = open_session(model_of(f"{dtype}[N,3] x", "y", body)).run(None, {"x": feeds["x"].tolist()})
    np.testing.assert_array_equal(y, expected)


def test_a_constant_sequence_can_be_saved(tmp_path):
    body = "e = SequenceEmpty<dtype=7>() s = SequenceConstruct(sizes, one)"
    check_and_save(model_of("", "seq(int64[]) e, seq(int64[]) s", body), {}, tmp_path)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = SequenceAt(s, far)", "position 3 is out of range for a sequence of 3"),
        ("t = SequenceConstruct(x) y = SequenceAt(t, one)", "position 1 is out of range"),
        ("y = SequenceAt(s, sizes)", "position must be a scalar"),
        ("e = SequenceEmpty() y = SequenceErase(e)", "position -1 is out of range"),
        ("e = SequenceEmpty() y = ConcatFromSequence<axis=0>(e)", "the sequence is empty"),
        ("y = ConcatFromSequence<axis=1>(s)", r"tensor 1 .* shape \[0, 3\], but tensor 0 has"),
        ("y = ConcatFromSequence<axis=0, new_axis=1>(s)", "tensor 1 of the sequence has shape"),
        ("y = ConcatFromSequence<axis=2>(s)", "axis 2 is out of range for rank 2"),
        ("y = SequenceInsert(s, one)", "the tensor is int64, but the sequence holds float32"),
        ("y = SplitToSequence(x, zero)", "split must be positive, not 0"),
        ("y = SplitToSequence<axis=1>(x, sizes)", r"\(SplitToSequence\): the parts add up to 5"),
        ("n = Shape(x) t = NonZero(n) u = Squeeze(t) y = SplitToSequence(x, u)", "do not add up"),
        ("y = Relu(s)", r'input X \("s"\) is sequence; Dougong supports'),
        ("y = SequenceLength(x)", "is float32; Dougong supports sequence here"),
        ("y = Optional()", 'needs an input or the attribute "type"'),
        ("o = Optional<type=float[2]>() y = OptionalGetElement(o)", '"o" has no value'),
    ],
)
def test_refusals(body, message):
    model = model_of("seq(float[]) s, float[N,3] x, int64 far", "y", body)
    with pytest.raises(dougong.Error, match=message):
        open_session(model).run(None, {"s": RAGGED, "x": X, "far": 3})


# ---- Subgraphs ----

APPEND = "item = Cast<to=1>(i) scaled = Mul(x, item) next = SequenceInsert(old, scaled)"
LOOP_BODIES = {
    "append": APPEND,
    "unchanged": "next = Identity(old)",
    "prepend": """item = Cast<to=1>(i) scaled = Mul(x, item)
        next = SequenceInsert(old, scaled, zero)""",
    "read the last": """top = SequenceAt(old, last) more = Add(top, top)
        next = SequenceInsert(old, more)""",
    "read the length": """length = SequenceLength(old) item = Cast<to=1>(length)
        scaled = Mul(x, item) next = SequenceInsert(old, scaled)""",
    "replace": "next = SequenceConstruct(x)",
    "sometimes": """early = Less(i, one) next = If(early) <
        then_branch = t () => (seq(float[]) kept) { kept = Identity(old) },
        else_branch = e () => (seq(float[]) longer) { longer = SequenceInsert(old, x) }>""",
    "sometimes erase": """early = Less(i, one) next = If(early) <
        then_branch = t () => (seq(float[]) shorter) { shorter = SequenceErase(old) },
        else_branch = e () => (seq(float[]) longer) { longer = SequenceInsert(old, x) }>""",
    "nested": """next = Loop(i, , old) <body = inner (int64 j, bool d, seq(float[]) before)
        => (bool still, seq(float[]) after) {
        still = Identity(d) after = SequenceInsert(before, x) }>""",
}


def loop(body):
    return model_of(
        "int64 n, seq(float[]) s, float[N,3] x",
        "seq(float[]) all, y",
        f"""all = Loop(n, , s) <body = b (int64 i, bool c, seq(float[]) old)
            => (bool again, seq(float[]) next) {{ again = Identity(c) {body} }}>
        y = ConcatFromSequence<axis=0>(all)""",
    )


@pytest.mark.parametrize("n", [0, 4])
@pytest.mark.parametrize("body", LOOP_BODIES.values(), ids=LOOP_BODIES)
def test_a_loop_carries_a_sequence(body, n, tmp_path):
    check_and_save(loop(body), {"n": np.array(n), "s": RAGGED, "x": X}, tmp_path)


def test_sequences_that_change_places_in_a_loop(tmp_path):
    model = model_of(
        "int64 n, seq(float[]) s, float[N,3] x",
        "seq(float[]) a, seq(float[]) b",
        """e = SequenceEmpty() a, b = Loop(n, , s, e) <body = body (int64 i, bool c, seq(float[]) p,
            seq(float[]) q) => (bool again, seq(float[]) r, seq(float[]) t) {
            again = Identity(c) r = SequenceInsert(q, x) t = Identity(p) }>""",
    )
    check_and_save(model, {"n": np.array(3), "s": RAGGED, "x": X}, tmp_path)


@pytest.mark.parametrize(
    ("name", "copies"),
    [("append", False), ("sometimes", False), ("nested", False), ("prepend", True)],
)
def test_appending_does_not_copy_the_sequence(name, copies, tmp_path):
    model = loop(LOOP_BODIES[name])
    model.graph.node.insert(0, onnx.helper.make_node("SequenceEmpty", [], ["s"]))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(6), "n"))
    del model.graph.input[:2]
    onnx.save(model, tmp_path / "loop.onnx")
    command("run", tmp_path / "loop.onnx", "--random", "--trace", tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    moved = [event["args"]["bytes"] for event in events if event["name"] == "SequenceInsert"]
    assert len(moved) >= 5
    assert (moved[-1] > moved[0]) == copies


def test_a_loop_stops_at_the_memory_limit():
    session = open_session(loop(APPEND), options={"memory_limit": 2**24})
    with pytest.raises(dougong.Error, match=r'node "all" \(Loop\): .* exceed memory_limit'):
        session.run(None, {"n": 2**60, "s": [], "x": randn(999, 3)})


def mapped():
    return model_of(
        "seq(float[]) s, seq(float[]) t, float[3] w, float[3] bias",
        "seq(float[]) sums, seq(int64[]) shapes",
        """sums, shapes = SequenceMap(s, w, t) <body = b (float[?,3] a, float[3] v, float[?,3] c)
            => (float[?,3] sum, int64[2] shape) {
            p = Mul(a, v) sum = Sum(p, c, bias) shape = Shape(a) }>""",
    )


@pytest.mark.parametrize("s", [RAGGED, []], ids=["ragged", "empty"])
def test_sequence_map(s, tmp_path):
    feeds = {"s": s, "t": [-2 * x for x in s], "w": randn(3), "bias": randn(3, seed=1)}
    check_and_save(mapped(), feeds, tmp_path)


def test_sequence_map_needs_equal_lengths():
    with pytest.raises(dougong.Error, match='"t" has 1 tensors, but "s" has 3'):
        open_session(mapped()).run(None, {"s": RAGGED, "t": [X], "w": X[0], "bias": X[0]})


# ---- A model's inputs and outputs ----


def optionals():
    return model_of(
        "optional(float[?,3]) o, optional(seq(float[])) p",
        "optional(float[?,3]) negated, optional(seq(float[])) same, bool has",
        """has = OptionalHasElement(p) same = Identity(p) given = OptionalHasElement(o)
        negated = If(given) <
            then_branch = t () => (optional(float[?,3]) a) {
                x = OptionalGetElement(o) y = Neg(x) a = Optional(y) },
            else_branch = e () => (optional(float[?,3]) b) { b = Optional<type=float[?,3]>() }>""",
    )


@pytest.mark.parametrize("feeds", [{}, {"o": None, "p": None}, {"o": X, "p": RAGGED}, {"p": []}])
def test_optionals(feeds, tmp_path):
    check_and_save(optionals(), feeds, tmp_path)


@pytest.mark.parametrize("model", [optionals(), mapped()], ids=["optionals", "sequences"])
def test_types_have_the_names_of_onnxruntime(model):
    def types(session):
        return [arg.type for arg in (*session.get_inputs(), *session.get_outputs())]

    assert types(open_session(model)) == types(open_onnxruntime(model.SerializeToString()))


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"p": X}, 'input "p" is a sequence, and takes a list of arrays, not ndarray'),
        ({"p": [X, X.astype(np.float64)]}, 'input "p": tensor 1: it is float64, not float32'),
        ({"o": X[0]}, 'input "o": it has rank 1, but the model takes rank 2'),
    ],
)
def test_bad_feeds(feeds, message):
    with pytest.raises(dougong.Error, match=message):
        open_session(optionals()).run(None, feeds)


def test_ort_values_can_be_fed_back():
    session = open_session(optionals())
    negated, same, _ = session.run_with_ort_values(None, {"p": dougong.OrtValue(RAGGED)})
    assert_same(session.run(None, {"o": negated, "p": same}), [None, RAGGED, True])


def test_the_backend_runs_a_node_on_a_sequence():
    node = onnx.helper.make_node("SequenceErase", ["s", "position"], ["t"])
    assert_same(dougong.backend.run_node(node, [RAGGED, np.array(0)])[0], RAGGED[1:])


def test_the_command_shows_and_verifies_a_sequence(tmp_path):
    path = tmp_path / "split.onnx"
    onnx.save(model_of("float[N,3] x", "y", "e = Exp(x) y = SplitToSequence(e, two)"), path)
    arguments = ("run", path, "--random", "--dim", "N=3")
    shown = command(*arguments, "--verify", "--profile").stdout
    assert "y: float32[2, 3]" in shown
    assert "y: float32[1, 3]" in shown
    assert "no plain tensor" in command(*arguments, "-o", tmp_path / "y.npy", status=1).stderr


# ---- What torch writes for lists ----


def torch_functions(torch):
    def repeat(x, counts):
        return x.repeat_interleave(counts, dim=0)

    def split(x, counts):
        first, rest = x.tensor_split(2)
        return rest * first.sum() + counts.sum()

    @torch.jit.script_if_tracing
    def rows(x, counts):
        kept = []
        for row in x.unbind(0):
            if row.sum() > 0:
                kept.append(row * counts.sum())
        return torch.stack(kept)

    @torch.jit.script_if_tracing
    def running(x, counts):
        states = [x[0]]
        for i in range(x.size(0)):
            states.append(torch.tanh(states[-1] + x[i] * counts[i]))
        states.pop(0)
        return torch.cat(states)

    return {"repeat": repeat, "split": split, "rows": rows, "running": running}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["repeat", "split", "rows", "running"])
def test_torch_exports(name, tmp_path):
    if MAY_SKIP:
        pytest.importorskip("torch")
    import torch

    module = torch.nn.Module()
    module.forward = torch_functions(torch)[name]
    path = tmp_path / "exported.onnx"
    torch.onnx.export(
        module,
        (torch.ones(4, 3), torch.ones(4, dtype=torch.int64)),
        path,
        input_names=["x", "counts"],
        dynamic_axes={"x": {0: "n"}, "counts": {0: "n"}},
        opset_version=17,
        dynamo=False,
    )
    model = onnx.load(path)
    assert any("Sequence" in node.op_type for node in model.graph.node)
    feeds = {"x": randn(7, 3), "counts": ints(2, 1, 3, 1, 1, 4, 2)}
    check_and_save(model, feeds, tmp_path)
