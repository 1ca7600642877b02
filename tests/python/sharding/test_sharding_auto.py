"""Automatic sharding finds the usual plan from a graph's structure."""

import re
from collections import Counter

import numpy as np
import onnx
import pytest

import dougong
from helpers.sharded import run_sharded
from helpers.support import (
    FIXTURE_FOLDER,
    ROOT,
    assert_same,
    command,
    fixture_path,
    parse,
    randn,
    run_dougong,
    run_reference,
)

BERTS = sorted(FIXTURE_FOLDER.glob("bert-*.onnx"))
MIXTURES = sorted({*FIXTURE_FOLDER.glob("mixtral-*.onnx"), *FIXTURE_FOLDER.glob("qwen*.onnx")})
LAYERS = 2


def auto(model, mesh, **keywords):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return dougong.spmd.plan(source, mesh, auto=True, **keywords)


def counts(report):
    keys = ("kind", "mesh_axis", "other_mesh_axis")
    return Counter(" ".join(c[key] for key in keys if key in c) for c in report["collectives"])


def cut_weights(report):
    return {
        each["name"]: ",".join(each["held"]["mapping"])
        for each in report["tensors"]
        if each["is_weight"] and each["shape"] != each["local_shape"] and len(each["shape"]) > 1
    }


def notes(report):
    return Counter(note["text"] for note in report["auto"])


@pytest.mark.parametrize("path", BERTS + MIXTURES, ids=lambda path: path.stem)
def test_two_all_reduces_a_layer(path):
    assert counts(auto(path, {"tp": 2}, strict=True)) == {"all-reduce tp": 2 * LAYERS}


@pytest.mark.parametrize("path", BERTS, ids=lambda path: path.stem)
def test_bert_on_two_axes_gathers_only_its_output(path):
    report = auto(path, {"dp": 2, "tp": 2}, strict=True)
    assert counts(report) == {"all-reduce tp": 2 * LAYERS, "all-gather dp": 1}
    assert Counter(cut_weights(report).values()) == {"-,tp": 4 * LAYERS, "tp,-": 2 * LAYERS}


def test_names_play_no_part():
    model = onnx.load(BERTS[0])
    expected = auto(model, {"tp": 2})
    names = {"": ""}
    for node in model.graph.node:
        node.name = ""
        for side in (node.input, node.output):
            side[:] = [names.setdefault(name, f"t{len(names)}") for name in side]
    for listed in ("input", "output", "initializer", "value_info"):
        for each in getattr(model.graph, listed):
            each.name = names.get(each.name, each.name)
    report = auto(model, {"tp": 2})
    assert list(cut_weights(report).values()) == list(cut_weights(expected).values())


@pytest.mark.parametrize(
    ("name", "ranks", "heads"),
    [
        ("bert-dynamo-sdpa", 3, "2 heads"),
        ("bert-dynamo-sdpa", 64, "2 heads"),
        ("mixtral-dynamo-top2", 4, "2 key and value heads"),
    ],
)
def test_heads_that_do_not_divide_stay_whole(name, ranks, heads):
    report = auto(fixture_path(name), {"tp": ranks}, strict=True)
    assert notes(report)[f"attention stays whole: tp={ranks} does not divide its {heads}"] == LAYERS
    assert counts(report) == {"all-reduce tp": LAYERS}


@pytest.mark.parametrize(
    ("options", "cuts", "axes", "sent"),
    [
        ({}, {"ep,tp,-": 2, "ep,-,tp": 1}, "ep tp", 112),
        ({"quantize_experts": "int8"}, {"ep,-,-": 2, "ep,-": 2}, "ep", 96),
    ],
)
def test_experts_go_on_their_own_axis_and_only_the_tokens_are_reduced(options, cuts, axes, sent):
    """CANN's quantised forms scale whole rows, so they are not cut inside."""
    report = auto(fixture_path("mixtral-dynamo-top2"), {"ep": 4, "tp": 2}, options=options)
    of_experts = Counter(cut for cut in cut_weights(report).values() if cut.startswith("ep"))
    assert of_experts == {cut: count * LAYERS for cut, count in cuts.items()}
    assert counts(report) == {"all-reduce tp": LAYERS, f"all-reduce {axes}": LAYERS}
    assert {each["bytes_per_rank"] for each in report["collectives"]} == {64, sent}


def test_each_rank_routes_its_own_tokens():
    report = auto(fixture_path("mixtral-dynamo-top2"), {"dp": 2})
    assert counts(report) == {"rebalance dp": 2 * LAYERS, "all-gather dp": 1}


@pytest.mark.parametrize(
    ("between", "reduced"), [("Relu(a)", ["y"]), ("Softmax<axis=0>(a)", ["a", "y"])]
)
def test_experts_rows_stay_apart_only_through_row_wise_nodes(between, reduced):
    product = "dougong.GroupedMatmul<split_item=3, group_type=0>({}, , , , , , groups)"
    model = parse(
        f"""g (float[6,8] x, int64[4] groups) => (float[6,8] y) {{
            a = {product.format("x, w")} b = {between} y = {product.format("b, v")} }}""",
        w=randn(4, 8, 5),
        v=randn(4, 5, 8),
    )
    assert [each["tensor"] for each in auto(model, {"ep": 2})["collectives"]] == reduced
    feeds = {"x": randn(6, 8), "groups": np.array([1, 3, 3, 6])}
    assert_same(run_sharded(model, feeds, {"tp": 2}, auto=True), run_dougong(model, feeds))


def small(body, outputs="float[?,?] y", **weights):
    return parse(f"g (float[4,8] x) => ({outputs}) {{ {body} }}", weights)


W = {name: randn(8, 8, seed=seed) for seed, name in enumerate("uvwz")}


@pytest.mark.parametrize(
    ("model", "expected", "note"),
    [
        (
            small("a = MatMul(x, u) b = MatMul(x, v) c = Mul(a, b) y = Gemm<transB=1>(c, w)", **W),
            {"u": "-,tp", "v": "-,tp", "w": "-,tp"},
            "2 weights by columns, then 1 by rows",
        ),
        (
            small("a = MatMul(x, u) b = MatMul(a, v) c = MatMul(b, w) y = MatMul(c, z)", **W),
            {"u": "-,tp", "v": "tp,-", "w": "-,tp", "z": "tp,-"},
            "placed otherwise",
        ),
        (small("a = MatMul(x, u) b = Softmax(a) c = Add(a, b) y = MatMul(c, v)", **W), {}, "whole"),
        (
            small("a = MatMul(x, u) y = MatMul(a, v)", "float[4,8] a, float[4,8] y", **W),
            {},
            "would have to be gathered",
        ),
        (
            small("a = MatMul(x, u) b = MatMul(a, v) c = Add(a, b) y = MatMul(c, w)", **W),
            {},
            "both",
        ),
    ],
    ids=["gated", "four in a row", "needed whole", "an output", "a residual"],
)
def test_pairs(model, expected, note):
    report = auto(model, {"tp": 2}, strict=True)
    assert cut_weights(report) == expected
    assert any(note in text for text in notes(report))


def test_an_annotation_comes_before_the_automatic_plan():
    model = small("a = MatMul(x, u) y = MatMul(a, v)", **W)
    assert cut_weights(auto(model, {"tp": 2}, shard={"u": "-,-"})) == {}


def test_a_batch_of_one_is_not_cut():
    report = auto(BERTS[0], {"dp": 2}, dims={"batch": 1})
    assert (counts(report), list(notes(report))) == ({}, ["no batch is left to cut along dp"])


PROJECTIONS = {
    "matmul": "p = MatMul(x, w) qkv = Add(bias, p)",
    "transposed": "t = Transpose(wt) p = MatMul(x, t) qkv = Add(p, bias)",
    "gemm": "r = Reshape(x, rows) p = Gemm<transB=1>(r, wt, bias) qkv = Reshape(p, wide)",
}
PIECES = {
    "split": "q, k, v = Split<axis=-1, num_outputs=3>(qkv)",
    "slices": "q = Slice(qkv, at0, at1, last) k = Slice(qkv, at1, at2, last) "
    "v = Slice(qkv, at2, end, last)",
    "gathers": "all = Reshape(qkv, thirds) stack = Transpose<perm=[2,0,1,3,4]>(all) "
    "q = Gather(stack, first) k = Gather(stack, second) v = Gather(stack, final)",
    "unbound": "all = Reshape(qkv, thirds) q5, k5, v5 = Split<axis=2, num_outputs=3>(all) "
    "q = Squeeze(q5, last) k = Squeeze(k5, last) v = Squeeze(v5, last)",
}


def fused_attention(projection, pieces, width=192):
    """Each third of the weight is large enough to stay a view of the file."""
    lists = {
        **{"at0": [0], "at1": [width], "at2": [-width], "end": [2**63 - 1], "last": [2]},
        **{"rows": [-1, width], "wide": [-1, 5, 3 * width]},
        **{"heads": [0, 0, 4, -1], "merged": [0, 0, -1], "thirds": [0, 0, 3, 4, -1]},
        **{"first": 0, "second": 1, "final": -1},
    }
    return parse(
        f"""g (float[N,5,{width}] x) => (float[N,5,{width}] y) {{
            {PROJECTIONS[projection]} {PIECES[pieces]}
            q4 = Reshape(q, heads) qh = Transpose<perm=[0,2,1,3]>(q4)
            k4 = Reshape(k, heads) kh = Transpose<perm=[0,2,3,1]>(k4)
            v4 = Reshape(v, heads) vh = Transpose<perm=[0,2,1,3]>(v4)
            scores = MatMul(qh, kh) probs = Softmax(scores) mixed = MatMul(probs, vh)
            back = Transpose<perm=[0,2,1,3]>(mixed) flat = Reshape(back, merged)
            y = MatMul(flat, out) }}""",
        {name: np.array(values, np.int64) for name, values in lists.items()},
        w=randn(width, 3 * width) / 32,
        wt=randn(3 * width, width) / 32,
        bias=randn(3 * width),
        out=randn(width, width) / 32,
    )


@pytest.mark.parametrize("pieces", PIECES)
@pytest.mark.parametrize("projection", PROJECTIONS)
def test_a_fused_qkv_weight_is_cut_by_heads(projection, pieces, tmp_path):
    model = fused_attention(projection, pieces)
    report = auto(model, {"tp": 4}, strict=True)
    assert counts(report) == {"all-reduce tp": 1}
    assert report["weight_bytes_per_rank"] < 0.26 * report["weight_bytes"]

    feeds = {"x": randn(2, 5, 192)}
    expected = run_reference(model, feeds)
    assert_same(run_sharded(model, feeds, {"tp": 2}, auto=True), expected, atol=1e-4)

    # The saved graph has the separate products.
    onnx.save(model, tmp_path / "fused.onnx")
    command("compile", tmp_path / "fused.onnx", "--mesh", "tp=4", "--auto", "-o", tmp_path / "o")
    saved = onnx.load(tmp_path / "o", format="protobuf")
    assert_same(run_reference(saved, feeds), expected, atol=1e-4)


def test_an_annotated_fused_weight_stays_fused():
    report = auto(fused_attention("matmul", "split"), {"tp": 2}, shard={"w": "-,-"})
    assert cut_weights(report) == {}
    assert "attention stays whole: its heads are no blocks of a weight's columns" in notes(report)


def test_the_text_puts_the_summary_first_and_folds_layers():
    path = fixture_path("bert-dynamo-sdpa")
    lines = command("shard", path, "--mesh", "tp=2", "--auto").stdout.splitlines()
    assert lines[0].startswith("Mesh tp=2: 2 ranks")
    assert lines[3].endswith("in 4 all-reduces, with no all-gather")
    assert [line.split()[0] for line in lines if "all-reduce on tp" in line] == ["4x"]


def test_the_manual_shows_real_output():
    manual = (ROOT / "docs/reference/sharding.md").read_text()
    examples = re.findall(r"```console\n\$ dougong shard (tests/\S+) (.*)\n((?:.*\n)*?)```", manual)
    assert examples
    for path, flags, shown in examples:
        words = flags.replace("'", "").split()
        done = command("shard", ROOT / path, *words, status=int(shown.startswith("dougong:")))
        for part in shown.split("...\n\n"):
            assert part.removesuffix("...\n").strip("\n") in done.stdout + done.stderr
