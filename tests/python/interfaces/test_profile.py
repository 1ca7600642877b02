"""run --profile and --trace. Times vary, so these check counts and what follows from the times."""

import json

import onnx
import pytest
from onnx import numpy_helper

from helpers.support import command, parse, randn

BRANCHING = """
g (float[8,16] x, bool taken) => (float[8,32] y) {
    y = If(taken) <
        then_branch = a () => (float[8,32] r) { e = Exp(x) r = MatMul(e, w) },
        else_branch = b () => (float[8,32] r) { r = MatMul(x, w) }
    >
}"""


@pytest.fixture
def run(tmp_path):
    def run_model(graph, *flags, name=None):
        model = parse(graph)
        model.graph.initializer.append(numpy_helper.from_array(randn(16, 32), "w"))
        model.graph.node[0].name = name or "first"
        onnx.save(model, tmp_path / "model.onnx")
        return command("run", tmp_path / "model.onnx", "--random", *flags).stdout

    return run_model


def events_in(path):
    return json.loads(path.read_text())["traceEvents"]


def test_tables_count_calls_and_share_out_the_whole_run(run):
    body = "a = Exp(x) b = MatMul(a, w) c = Softmax(b) y = Exp(c)"
    graph = f"g (float[8,16] x) => (float[8,32] y) {{ {body} }}"
    _, operators, nodes = run(graph, "--profile").split("\n\n")
    rows = {line.split()[-1]: line.split() for line in operators.splitlines()[1:]}

    assert (rows["Exp"][2], rows["MatMul"][2]) == ("2", "1")
    assert rows["Exp"][3] == "-"
    assert sum(float(row[1].rstrip("%")) for row in rows.values()) == pytest.approx(100, abs=0.3)
    assert "first (Exp, float32[8, 16])" in nodes


@pytest.mark.parametrize(
    ("graph", "operations", "moved"),
    [
        ("g (float[8,16] x) => (float[8,32] y) { y = MatMul(x, w) }", 2 * 8 * 16 * 32, 4 * 896),
        ("g (float[16,8] x) => (float[8,32] y) { y = Gemm<transA=1>(x, w) }", 8192, 4 * 896),
        ("g (int64[2] x) => (float[2,32] y) { y = Gather(w, x) }", 0, 16 + 2 * 4 * 64),
    ],
)
def test_trace_counts_the_work(run, tmp_path, graph, operations, moved):
    run(graph, "--trace", tmp_path / "trace.json")
    (event,) = events_in(tmp_path / "trace.json")
    counts = [event["args"][key] for key in ("operations", "bytes", "weight bytes")]

    assert counts == [operations, moved, 4 * 16 * 32]


def test_trace_nests_a_branch_in_its_node_and_keeps_names_as_text(run, tmp_path):
    name = 'a "name"\n\\ 斗拱'
    printed = run(BRANCHING, "--trace", tmp_path / "trace.json", name=name)
    outer, *inner = events_in(tmp_path / "trace.json")

    assert "GFLOP/s" not in printed
    assert (outer["name"], outer["ph"], outer["args"]["node"]) == ("If", "X", name)
    assert [event["name"] for event in inner] == ["Exp", "MatMul"]
    assert outer["ts"] <= inner[0]["ts"]
    assert inner[-1]["ts"] + inner[-1]["dur"] <= outer["ts"] + outer["dur"]
