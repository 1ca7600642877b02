"""Mixture-of-experts layers: what the passes' tables can't say, and quantising."""

from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import dougong
from helpers import quant_reference as quant
from helpers.support import (
    ROOT,
    applied,
    assert_same,
    command,
    decisions,
    fixture_path,
    mark_nz,
    open_session,
    ops_after,
    parse,
    randn,
    refused_by,
    run_dougong,
    run_reference,
    to_nz,
)
from passes.pass_cases import SIZES, check_case, check_with_each_value_exposed
from passes.tables.experts import (
    GROUPED_EPILOGUE,
    HALF_LAYER,
    IDS,
    NOT_QUANTIZED,
    SUM_IN_FLOAT32,
    layer,
    product,
)
from zoo.workloads import FIXTURES

MODES = {"int8": quant.INT8, "mxfp8": quant.E4M3, "mxfp4": quant.E2M1}
MODELS = [workload for workload in FIXTURES if workload.has_experts]
LOWERING = ["group-experts", "grouped-epilogue"]


def named(thing):
    return thing.name


def quantized(model, mode, **keywords):
    return open_session(model, options={"quantize_experts": mode}, **keywords)


def layer_feeds(tokens, width=6):
    return {
        "x": randn(tokens, width),
        "ids": np.resize(IDS, (tokens, 3)),
        "factors": randn(tokens, 3, 1),
    }


# ---- Grouping and lowering ----


@pytest.mark.parametrize("case", GROUPED_EPILOGUE, ids=named)
def test_the_epilogues(case):
    check_case(case, LOWERING)


def test_an_intermediate_of_an_epilogue_that_is_also_an_output():
    check_with_each_value_exposed(GROUPED_EPILOGUE[0], LOWERING)


@pytest.mark.parametrize("bad_id", [5, -6, 2**32])
def test_an_expert_out_of_range_is_still_an_error(bad_id):
    session = open_session(product("product").model())
    assert applied(session, "group-experts")
    message = f'node "chosen" .* index {bad_id} is out of range .* of size 5'
    with pytest.raises(dougong.Error, match=message):
        session.run(None, {"x": randn(2, 6, 1), "ids": np.array([0, bad_id])})


def test_tiled_tokens_are_routed_from_their_plain_view():
    model = parse(
        """g (float[1,1,16,8] x, int64[5] ids) => (float[] y) {
            column = Reshape(x, shape)  chosen = Gather(w, ids)  y = MatMul(chosen, column) }""",
        shape=np.array([5, 6, 1]),
        w=randn(5, 4, 6),
    )
    mark_nz(model.graph.input[0], [5, 6])
    session, x, ids = open_session(model), randn(5, 6), IDS[:, 0]
    assert applied(session, "group-experts")
    [y] = session.run(None, {"x": to_nz(x, 8), "ids": ids})
    assert_same(y, randn(5, 4, 6)[ids] @ x[..., None])


@pytest.mark.parametrize("mode", ["none", *MODES])
def test_no_tokens(mode):
    [y] = quantized(layer("layer").model(), mode).run(None, layer_feeds(0))
    assert y.shape == (0, 6)


@pytest.mark.parametrize("workload", MODELS, ids=named)
def test_a_saved_model_has_one_sort_in_each_layer_and_the_same_weights(workload, tmp_path):
    dougong.InferenceSession(fixture_path(workload.name)).save(tmp_path / "saved.onnx")
    saved = onnx.load(tmp_path / "saved.onnx").graph
    ops = Counter(node.op_type for node in saved.node)
    assert (ops["MoeInitRoutingV3"], ops["GroupedMatmul"]) == (workload.layers, 2 * workload.layers)

    before, after = (
        {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        for graph in (onnx.load(fixture_path(workload.name)).graph, saved)
    )
    for name in (node.input[1] for node in saved.node if node.op_type == "GroupedMatmul"):
        assert_same(after[name], before[name], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"bias": "b"}, "has a bias"), ({"list_type": 0}, "has group_list_type 0, not 1")],
)
def test_a_grouped_product_that_is_not_plain_keeps_its_swiglu(change, reason):
    text = """g (float[4,6] x, int64[2] groups) => (y) {{
        both = dougong.GroupedMatmul<split_item=3, group_type=0, group_list_type={list_type}>
            (x, w, {bias}, "", "", "", "", groups)
        gate, up = Split<axis=1, num_outputs=2>(both)
        sigmoid = Sigmoid(gate)  silu = Mul(gate, sigmoid)  y = Mul(silu, up) }}"""
    text = text.format(**{"bias": '""', "list_type": 1, **change})
    [decision] = decisions(open_session(parse(text, w=randn(2, 6, 8), b=randn(2, 8))), LOWERING[1])
    assert decision["guard"] == "plain-products"
    assert reason in decision["reason"]


# ---- Quantising ----


def rounded(values, dtype):
    """What quantising along the last axis leaves of the values."""
    if dtype == quant.INT8:
        elements, scales = quant.row_quant(values, dtype)
        return quant.widen(elements) * scales[..., None].astype(np.float64)
    elements, scales = quant.mx_quant(values, dtype)
    each = scales.astype(np.float64).reshape(*values.shape[:-1], -1).repeat(32, axis=-1)
    return quant.widen(elements) * each[..., : values.shape[-1]]


def quantized_layer_in_numpy(feeds, w_in, w_out, dtype):
    ids = feeds["ids"]
    both = np.einsum("tjnk,tk->tjn", rounded(w_in, dtype)[ids], rounded(feeds["x"], dtype))
    gate, up = np.split(both, 2, axis=-1)
    hidden = rounded(gate / (1 + np.exp(-gate)) * up, dtype)
    rows = np.einsum("tjnk,tjk->tjn", rounded(w_out, dtype)[ids], hidden)
    return (rows * feeds["factors"]).sum(axis=1).astype(np.float32)


# The same layer with weights [E, K, N].
ROWS_ON_THE_LEFT = {
    "[-1,70,1]": "[-1,1,70]",
    "MatMul(chosen, column)": "MatMul(column, chosen)",
    "tall, [2]": "tall, [1]",
    "hidden, [2]": "hidden, [1]",
    "MatMul(second, standing)": "MatMul(standing, second)",
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("is_transposed", [True, False])
def test_a_quantized_layer_agrees_with_numpy(mode, is_transposed):
    """The sizes leave a part of a block of columns, and a part of a run of MX."""
    w_in, w_out = randn(5, 76, 70) / 8, randn(5, 70, 38) / 8
    case = layer(
        "wide",
        inputs="float[S,70] x, int64[S,3] ids, float[S,3,1] factors",
        changes={",6": ",70", **({} if is_transposed else ROWS_ON_THE_LEFT)},
    )
    for name, weight in {"w_in": w_in, "w_out": w_out}.items():
        case.weights[name] = weight if is_transposed else weight.swapaxes(1, 2)

    session = quantized(case.model(), mode)
    for feeds in (layer_feeds(1, 70), layer_feeds(9, 70)):
        expected = quantized_layer_in_numpy(feeds, w_in, w_out, MODES[mode])
        assert_same(session.run(None, feeds), [expected], atol=1e-4)


@pytest.mark.parametrize("how", [HALF_LAYER, SUM_IN_FLOAT32], ids=["float16", "float32"])
def test_a_float16_layer_keeps_the_dtype_of_its_sum(how):
    case = layer("half", **how)
    model = case.model()
    feeds = case.make_feeds(model, SIZES)
    session = quantized(model, "int8")
    assert applied(session, "quantize-experts")
    assert_same(session.run(None, feeds), run_reference(model, feeds), atol=0.1)


def test_a_fixed_number_of_tokens_needs_no_extension_of_cann(tmp_path):
    quantized(layer("layer").model(), "int8", dims={"S": 5}).save(tmp_path / "saved.onnx")
    last = onnx.load(tmp_path / "saved.onnx").graph.node[-1]
    assert onnx.helper.get_node_attr_value(last, "output_bs") == 5
    assert len(last.input) == 9


@pytest.mark.parametrize("case", NOT_QUANTIZED, ids=named)
def test_a_layer_that_is_refused_says_why(case):
    with pytest.warns(dougong.Warning, match="quantize-experts was asked for, but found nothing"):
        session = quantized(case.model(), "mxfp4")
    assert refused_by(session, "quantize-experts") == [case.refused]


@pytest.mark.parametrize(("target", "mode"), [("Ascend910B", "int8"), ("Ascend950", "mxfp4")])
def test_an_ascend_target_takes_the_quantized_layer(target, mode):
    model, feeds = layer("layer").model(), layer_feeds(5)
    session = quantized(model, mode, target=target)
    assert applied(session, "quantize-experts")
    assert_same(session.run(None, feeds), quantized(model, mode).run(None, feeds), rtol=0, atol=0)


def test_it_is_never_a_default():
    assert not decisions(open_session(layer("layer").model()), "quantize-experts")


@pytest.mark.parametrize("keywords", [{"optimize": False}, {"disable": ["quantize-experts"]}])
def test_asking_for_a_pass_that_is_left_out_warns(keywords):
    with pytest.warns(dougong.Warning, match="the choice of passes leaves it out"):
        quantized(layer("layer").model(), "int8", **keywords)


def test_an_unknown_type_is_refused():
    with pytest.raises(dougong.Error, match='takes int8, mxfp8, mxfp4 or none, not "int4"'):
        quantized(layer("layer").model(), "int4")


@pytest.mark.parametrize(("mode", "most_error"), [("int8", 0.02), ("mxfp8", 0.1), ("mxfp4", 0.4)])
@pytest.mark.parametrize("workload", MODELS, ids=named)
def test_a_quantized_model_is_close_and_reloads(workload, mode, most_error, tmp_path):
    model, feeds = onnx.load(fixture_path(workload.name)), workload.feeds(3, 21)
    session = quantized(model, mode, threads=2)
    assert ops_after(session)["GroupedMatmulFinalizeRouting"] == workload.layers

    [logits], [exact] = session.run(None, feeds), run_dougong(model, feeds)
    assert 0 < np.median(np.abs(logits - exact)) < most_error * np.median(np.abs(exact))

    session.save(tmp_path / "saved.onnx")
    onnx.checker.check_model(tmp_path / "saved.onnx")
    reloaded = dougong.InferenceSession(tmp_path / "saved.onnx", threads=1)
    assert_same(reloaded.run(None, feeds), [logits], rtol=0, atol=0)


def verified(path, feeds, folder, *flags):
    """The lines that --verify prints."""
    np.savez(folder / "feeds.npz", **feeds)
    words = ("run", path, "-i", folder / "feeds.npz", "-o", folder / "out.npz", "--verify")
    done = command(*words, *flags)
    return (done.stdout + done.stderr).splitlines()


def test_verify_reports_the_loss_apart_from_its_verdict(tmp_path):
    path, feeds = fixture_path(MODELS[0].name), MODELS[0].feeds(2, 9)
    [verdict] = verified(path, feeds, tmp_path)
    [exact] = np.load(tmp_path / "out.npz").values()
    lines = verified(path, feeds, tmp_path, "--quantize-experts", "mxfp4")
    [lossy] = np.load(tmp_path / "out.npz").values()

    error = np.abs(lossy - exact)
    mean, most = error.mean() / np.abs(exact).mean(), error.max() / np.abs(exact).max()
    loss = f"relative error {mean:.2g} on average, {most:.2g} at most"
    assert lines == [verdict, f"with quantize-experts, logits: {loss}"]


@pytest.mark.parametrize("mode", ["int8", "mxfp4"])
def test_verify_allows_for_flipped_codes_in_a_saved_quantized_model(mode, tmp_path):
    quantized(layer("layer").model(), mode).save(tmp_path / "saved.onnx")
    [verdict] = verified(tmp_path / "saved.onnx", layer_feeds(5), tmp_path)
    assert verdict.endswith("within 0.05")


def test_verify_counts_the_integers_that_quantizing_changes(tmp_path):
    digits = np.random.default_rng(0).integers(10, size=(600, 8))
    sorter = ROOT / "examples" / "sorter.onnx"
    lines = verified(sorter, {"digits": digits}, tmp_path, "--quantize-experts", "mxfp4")
    wrong = np.count_nonzero(np.load(tmp_path / "out.npz")["sorted"] != np.sort(digits))
    loss = f"{wrong} of {digits.size} elements differ" if wrong else "no difference"
    assert lines[1] == f"with quantize-experts, sorted: {loss}"
