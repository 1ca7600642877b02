"""A model inside the branches of an If is compiled as it would be outside them."""

from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from helpers.support import (
    applied,
    assert_identical,
    assert_same,
    check,
    decisions,
    fixture_path,
    open_session,
    ops_after,
    parse,
    randn,
    run_dougong,
    run_onnxruntime,
)
from passes.tables.control import FLAGS, choose


def merge(model):
    """As Optimum merges decoders: each branch is the whole model, and the weights stay outside."""
    graph = model.graph
    branches = {
        name: helper.make_graph(graph.node, name, [], graph.output)
        for name in ("then_branch", "else_branch")
    }
    outputs = [f"merged_{output.name}" for output in graph.output]
    merged = helper.make_graph(
        [helper.make_node("If", ["branch"], outputs, **branches)],
        "merged",
        [*graph.input, helper.make_tensor_value_info("branch", TensorProto.BOOL, [1])],
        [
            onnx.ValueInfoProto(name=name, type=old.type)
            for name, old in zip(outputs, graph.output, strict=True)
        ],
        graph.initializer,
    )
    return helper.make_model(merged, opset_imports=model.opset_import, ir_version=model.ir_version)


@pytest.mark.parametrize("name", ["bert-dynamo-sdpa", "bert-torchscript-eager"])
def test_each_branch_gets_the_fusions_of_the_plain_model(name):
    model = onnx.load(fixture_path(name))
    plain, merged = open_session(model), open_session(merge(model))
    for key in ("ops_before", "ops_after"):
        once = Counter(plain.report()[key])
        difference = Counter(merged.report()[key])
        difference.subtract(once + once)
        # Sizes are read from the first input that has them, and a branch has its own order.
        assert {op for op, count in difference.items() if count} - {"Shape"} == {"If"}
    assert len(applied(merged, "attention")) == 2 * len(applied(plain, "attention")) > 0

    feeds = {one.name: np.ones((2, 7), np.int64) for one in plain.get_inputs()}
    for branch in (True, False):
        actual = merged.run(None, feeds | {"branch": np.array([branch])})
        assert_identical(actual, plain.run(None, feeds))


def test_what_both_branches_derive_from_a_weight_is_kept_once(tmp_path):
    weight = randn(256, 256)
    plain = parse(
        """g (float[N,256] x) => (float[N,256] y) {
            negated = Neg(w) doubled = Add(w, w)
            a = MatMul(x, negated) b = MatMul(a, doubled) y = MatMul(b, w)
        }""",
        w=weight,
    )
    feeds = {"x": randn(3, 256) / 4096, "branch": np.array([False])}
    session = check(merge(plain), feeds, oracle=run_onnxruntime)
    assert not {"Neg", "Add"} & set(ops_after(session))

    path = tmp_path / "saved.onnx"
    session.save(path)
    assert 3 * weight.nbytes < path.stat().st_size < 3.1 * weight.nbytes
    onnx.checker.check_model(path, full_check=True)
    assert_same(run_onnxruntime(onnx.load(path), feeds), session.run(None, feeds))
    assert_identical(run_dougong(onnx.load(path), feeds), session.run(None, feeds))


def test_what_no_branch_reads_any_more_is_not_computed():
    model = parse("""g (float[3] x, bool c) => (y) {
        unread = Exp(x)
        y = If(c) <then_branch = t () => (p) { dead = Abs(unread) p = Neg(x) },
                   else_branch = e () => (q) { q = Relu(x) }>
    }""")
    session = check(model, {"x": randn(3), "c": np.array(True)})
    assert ops_after(session) == {"If": 1, "Neg": 1, "Relu": 1}


def test_a_branch_need_not_suit_a_constant_unless_it_runs():
    model = parse(
        """g (float[3] x, bool c) => (y) {
            y = If(c) <then_branch = t () => (p) { p = Add(x, w) },
                       else_branch = e () => (q) { q = Neg(w) }>
        }""",
        w=randn(4),
    )
    check(model, {"x": randn(3), "c": np.array(False)})


def test_a_pass_that_is_skipped_says_so_once():
    model = parse("g (float[3] x) => (float[3] y) { y = Neg(x) }")
    name = "ZInplaceAddLayerNormFusionPass"
    assert len(decisions(open_session(merge(model)), name)) == 1


def test_a_condition_is_known_at_any_depth():
    inner = choose("b", "yes", choose("c", "no", "p = Exp(x)", "q = Neg(x)"), "r = Abs(x)")
    model = parse(
        f"g (float[3] x, bool fed) => (y) {{ {choose('y', 'fed', inner, 's = Relu(x)')} }}", FLAGS
    )
    session = check(model, {"x": randn(3), "fed": np.array(True)})
    assert ops_after(session) == {"If": 1, "Neg": 1, "Relu": 1}


def test_what_only_the_other_branch_reads_may_be_a_dummy():
    cached = "p = Add(past, x)"
    fresh = "n = Neg(x); size = Shape(n); q = ConstantOfShape(size)"
    body = choose("y", "use_cache", cached, fresh).replace(";", "\n")
    model = parse(f"g (float[S] past, float[S] x, bool use_cache) => (y) {{ {body} }}")
    feeds = {"past": randn(1), "x": randn(3), "use_cache": np.array(False)}
    check(model, feeds)
    check(model, feeds | {"use_cache": np.array(True)})


def test_an_input_that_a_pass_made_unread_still_gives_its_size():
    sized = "p = Neg(a); q = Neg(b); size = Shape(q); r = Expand(p, size)"
    body = choose("y", "c", sized, "s = Neg(a)").replace(";", "\n")
    model = parse(f"g (float[S] a, float[S] b, bool c) => (y) {{ {body} }}")
    session = check(model, {"a": randn(1), "b": randn(3), "c": np.array(True)})
    assert ops_after(session)["Neg"] == 2
