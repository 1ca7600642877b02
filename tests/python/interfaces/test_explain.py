"""`dougong explain` and `dougong run --verify`, run as a user runs them."""

import json
import os
import re
import stat
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from helpers.support import ROOT, command, fixture_path, parse, randn

SORTER = ROOT / "examples/sorter.onnx"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def explain(model, *flags):
    onnx.save(model, "model.onnx")
    return command("explain", "model.onnx", *flags).stdout


def dense_layers(rows="8"):
    body = "p0 = MatMul(x, w) r0 = Relu(p0) p1 = MatMul(r0, w) r1 = Relu(p1)"
    body += " p2 = MatMul(r1, w) y = Relu(p2)"
    return parse(f"g (float[{rows},64] x) => (float[?,64] y) {{ {body} }}", w=randn(64, 64))


# ---- The report ----


def test_repeats_share_a_line_in_the_text_but_not_in_json():
    assert '\n  applied steps at "p0" and 2 more\n' in explain(dense_layers())
    decisions = json.loads(explain(dense_layers(), "--json"))["decisions"]
    assert [decision["node"] for decision in decisions if decision["applied"]] == ["p0", "p1", "p2"]


def test_a_group_is_named_by_its_first_node_even_if_the_pass_walks_backwards():
    model = fixture_path("bert-torchscript-eager")
    decisions = json.loads(command("explain", model, "--json").stdout)["decisions"]
    assert "layer.1" in next(d["node"] for d in decisions if d["pattern"] == "constant-target")
    assert 'constant-target at "/bert/encoder/layer.0/' in command("explain", model).stdout


def test_refusals_fold_only_if_their_numbers_are_the_same():
    body = " ".join(
        f"s{i} = Add(x, {addend}) y{i} = LayerNormalization(s{i}, gamma{i})"
        for i, addend in enumerate("aab")
    ).replace("s1 = Add(x, a)", "s1 = Add(y0, a)")
    model = parse(
        f"g (float[2,3,4] x, float[3,4] a, float[4] b) => (float[2,3,4] y1, y2) {{ {body} }}",
        {f"gamma{i}": randn(4, seed=i) for i in range(3)},
    )
    text = explain(model, "--passes", "add-layer-norm")
    assert re.findall(r"refused add-then-norm at (.*)", text) == ['"y0" and 1 more', '"y2"']
    assert "[same-shape] the addends have shapes [2, 3, 4] and [3, 4]" in text


def test_passes_without_decisions_are_told_from_those_that_did_not_run():
    text = explain(dense_layers(), "--passes", "gelu,dead-code,matmul-epilogue")
    assert "\nNothing to do: dead-code, gelu\nNot run: " in text
    assert "constant-folding" in text.split("Not run: ")[1]
    assert explain(dense_layers(), "-O0").startswith("Target: host\n\nNot run: ")


def test_planned_memory_shrinks_when_scores_are_no_longer_stored():
    model = parse(
        "g (float[1,2,256,8] q, float[1,2,8,256] k, float[1,2,256,8] v) => (float[1,2,256,8] y)"
        "{ scores = MatMul(q, k) weights = Softmax(scores) y = MatMul(weights, v) }"
    )
    report = json.loads(explain(model, "--json"))
    assert report["planned_bytes_before"] >= 2 * 256 * 256 * 4 > report["planned_bytes_after"]
    assert f"results: {report['planned_bytes_before'] // 1024} KiB before" in explain(model)


def test_planned_memory_follows_the_dims():
    def planned(rows):
        report = explain(dense_layers("rows"), "--json", "--dim", f"rows={rows}")
        return json.loads(report)["planned_bytes_after"]

    assert planned(64) == 4 * planned(16) > 0
    assert "with 1 for each dim that is not fixed" in explain(dense_layers("rows"))
    assert "not fixed" not in explain(dense_layers("rows"), "--dim", "rows=16")


@pytest.mark.parametrize(
    ("flag", "value", "meant"),
    [
        ("--passes", "gelu,atention", "attention"),
        ("--disable", "layernorm", "layer-norm"),
        ("--option", "verify_tolerence=1", "verify_tolerance"),
        ("--option", "fold-budget=1", "fold_budget"),
    ],
)
def test_a_misspelt_name_gets_the_nearest(flag, value, meant):
    assert f'did you mean "{meant}"' in command("explain", SORTER, flag, value, status=2).stderr


# ---- The picture ----


def draw(model, *flags):
    """Has Graphviz render the model, and returns the SVG's root."""
    explain(model, "--dot", "model.dot", *flags)
    done = subprocess.run(["dot", "-Tsvg", "model.dot"], capture_output=True, check=True)
    assert not re.search(rb"Error|Warning", done.stderr)
    return ElementTree.fromstring(done.stdout)


def groups(picture, kind):
    return picture.findall(f".//{{*}}g[@class='{kind}']")


def labels(picture, kind):
    """The lines of text of each node, edge or cluster."""
    return [
        [text.text.replace("\xa0", " ").strip() for text in group.findall("{*}text")]
        for group in groups(picture, kind)
    ]


def test_fused_nodes_are_marked_and_edges_have_types():
    picture = draw(dense_layers("rows"))
    boxes = [lines for lines in labels(picture, "node") if len(lines) > 1]
    assert len(boxes) == 3
    for lines in boxes:
        assert (lines[0], lines[-1]) == ("Linear", "made by matmul-epilogue")
        assert {"b = float32[64, 64]", "steps = [t0 = Relu(x0)]"} <= set(lines)
    assert labels(picture, "edge") == [["float32[rows, 64]"]] * 4
    assert "made by" not in str(labels(draw(dense_layers(), "-O0"), "node"))


def test_control_edges_are_dashed():
    model = parse("g (float[2] x) => (float[2] a, float[2] b) { a = Neg(x) b = Exp(x) }")
    model.graph.node[1].metadata_props.add(key="dougong.after", value='["a"]')
    edges = groups(draw(model), "edge")
    dashed = [edge for edge in edges if edge.find("*[@stroke-dasharray]") is not None]
    assert (len(edges), len(dashed)) == (5, 1)


def test_subgraphs_are_clusters():
    model = parse("""g (bool c, float[2] x) => (float[2] y) {
        y = If(c) <
            then_branch = t () => (float[2] a) { a = Neg(x) },
            else_branch = e () => (float[2] b) {
                b = If(c) <then_branch = u () => (float[2] p) { p = Exp(x) },
                           else_branch = v () => (float[2] q) { q = Abs(x) }> }> }""")
    picture = draw(model)
    assert sorted(labels(picture, "cluster")) == [["else_branch"]] * 2 + [["then_branch"]] * 2
    titles = [lines[0] for lines in labels(picture, "node")]
    assert set(titles) == {"If", "Neg", "Exp", "Abs", *"cxyabpq"}


ODD_NAMES = {
    'a "quoted" name': None,
    "ends in a backslash\\": None,
    "\\N \\G \\n \\l": None,
    "<b>bold</b> >] } ]]> <!--": None,
    "&amp; &#60; &": None,
    "%s {a|b} -> node;": None,
    "斗拱 é": None,
    "two\nlines\x01": "two\\x0alines\\x01",
    "not \uffff XML": "not \\xef\\xbf\\xbf XML",
    "拱" * 20000 + "x": "..." + "拱" * 31 + "x",
}


@pytest.mark.parametrize("name", ODD_NAMES, ids=range(len(ODD_NAMES)))
def test_names_stay_text(name):
    shown = ODD_NAMES[name] or name
    model = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info(name, TensorProto.FLOAT, [name]))
    model.graph.node[0].input[0] = model.graph.node[0].name = name
    picture = draw(model)
    assert sorted(labels(picture, "node")) == sorted([[shown], ["Neg", shown], ["y"]])
    assert len(labels(picture, "edge")) == 2
    if len(name) < 80:
        assert labels(picture, "edge")[0] == [f"float32[{shown}]"]


def test_the_picture_is_written_whole_or_not_at_all():
    Path("old.dot").write_text("old")
    os.mkfifo("pipe")
    command("explain", "missing.onnx", "--dot", "old.dot", status=1)
    for path in ["pipe", "no/folder.dot", "."]:
        assert (
            f'cannot write "{path}"' in command("explain", SORTER, "--dot", path, status=1).stderr
        )
    assert Path("old.dot").read_text() == "old"
    assert stat.S_ISFIFO(os.stat("pipe").st_mode)
    assert sorted(os.listdir()) == ["old.dot", "pipe"]


def test_a_dash_prints_the_drawing_alone():
    command("explain", SORTER, "--dot", "sorter.dot")
    assert command("explain", SORTER, "--dot", "-").stdout == Path("sorter.dot").read_text()
    assert os.listdir() == ["sorter.dot"]


# ---- Verifying ----


def verify(model, *flags, status=0):
    onnx.save(model, "model.onnx")
    return command("run", "model.onnx", "--random", "--verify", *flags, status=status)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float", "0.0001"), ("float16", "0.01"), ("bfloat16", "0.05")]
)
def test_the_tolerance_follows_the_least_precise_dtype(dtype, tolerance):
    to = getattr(TensorProto, dtype.upper())
    model = parse(
        f"g (float[8,64] x) => (float[8,64] y) "
        f"{{ a = Cast<to={to}>(x) b = Tanh(a) y = Cast<to=1>(b) }}"
    )
    assert re.match(rf"verified y: relative error \S+, within {tolerance}\n", verify(model).stdout)


def test_verify_blames_the_first_kernel_that_rounds_differently():
    done = verify(dense_layers(), "-O0", "--option", "verify_tolerance=1e-12", status=1)
    assert 'output "y" differs from the reference by more than 1e-12' in done.stderr
    assert re.search(r"No pass is at fault: .* MatMul's, for [\w+]+, at node \"p0\"", done.stderr)


def test_verify_blames_the_first_rewrite_that_rounds_differently():
    model = parse(
        "g (float16[8,64] x, float16[8,64] z) => (float16[8,64] y)"
        "{ same = Identity(x) sum = Add(same, z) y = LayerNormalization(sum, gamma) }",
        gamma=randn(64, dtype=np.float16),
    )
    assert "verified y" in verify(model).stdout
    done = verify(model, "--option", "verify_tolerance=1e-9", "-o", "out.npz", status=1)
    assert 'by pass add-layer-norm (add-then-norm) at node "y"' in done.stderr
    assert not Path("out.npz").exists()
