"""ZInplaceAddLayerNormFusionPass: its guards, what it makes, and whole models under it."""

import re

import numpy as np
import onnx
import pytest

import dougong
from helpers.support import (
    applied,
    assert_same,
    check,
    decisions,
    fixture_path,
    open_session,
    ops_after,
    parse,
    randn,
    refused_by,
    run_dougong,
    run_onnxruntime,
)
from zoo.workloads import FIXTURES

PASS = "ZInplaceAddLayerNormFusionPass"
MIB = 1 << 20


def norm_model(
    *,
    shape="[16384,1024]",
    width=1024,
    dtype="float16",
    x2_dtype=None,
    gamma_dtype=None,
    inputs="x1, x2, gamma, beta",
    attributes="epsilon=1e-5, additional_output=0",
    results="y, mean, rstd, x",
    outputs=None,
    before="",
    after="",
):
    """One AddLayerNorm. By default x1 is 32 MiB, and the graph has nothing else."""
    declared = f"{dtype}{shape} x1, {x2_dtype or dtype}{shape} x2, {dtype}[{width}] bias"
    declared += "".join(f", {gamma_dtype or dtype}[{width}] {name}" for name in ("gamma", "beta"))
    node = f"[norm] {results} = dougong.AddLayerNorm<{attributes}>({inputs})"
    return parse(f"g ({declared}) => ({outputs or results}) {{ {before} \n {node} \n {after} }}")


def compiled(model, target="Ascend950", options=None):
    return open_session(model, target=target, options={"l2_size": 128 * MIB} | (options or {}))


WITH_BIAS = {"inputs": "x1, x2, gamma, beta, bias"}
Y_IS_READ = {"after": "z = Relu(y)", "outputs": "z, mean, rstd, x"}
CONTINUOUS = {"attributes": "continuous_output=1"}
SPLIT = "both = Concat<axis=0>(x1, x1) \n a, b = Split<axis=0, num_outputs=2>(both)"
SPLIT_X1 = {"before": SPLIT, "inputs": "a, x2, gamma, beta"}
SPLIT_X2 = {"before": SPLIT, "inputs": "x2, b, gamma, beta"}

# What differs in the model, and the guard that refuses it, if one does.
MODELS = {
    "plain": ({}, None),
    "bias": (WITH_BIAS, None),
    "bfloat16": ({"dtype": "bfloat16"}, None),
    "y is read": (Y_IS_READ, None),
    "three outputs": ({"results": "y, mean, rstd"}, "four-outputs"),
    "x1 is read": ({"after": "z = Relu(x1)", "outputs": "y, z"}, "one-reader"),
    "x2 is read": ({"after": "z = Relu(x2)", "outputs": "y, z"}, "one-reader"),
    "x1 is an output": ({"outputs": "y, x1"}, "one-reader"),
    "x1 twice": ({"inputs": "x1, x1, gamma, beta"}, "one-reader"),
    "continuous": (CONTINUOUS, None),
    "continuous after Relu": (
        CONTINUOUS | {"before": "a = Relu(x1)", "inputs": "a, x2, gamma, beta"},
        None,
    ),
    "continuous, x1 from Split": (CONTINUOUS | SPLIT_X1, "continuous-output"),
    "continuous, x2 from Split": (CONTINUOUS | SPLIT_X2, "continuous-output"),
    "not continuous, x1 from Split": (SPLIT_X1, None),
    "256 rows": ({"shape": "[256,1024]"}, "l2-band"),
    "262144 rows": ({"shape": "[262144,1024]"}, "l2-band"),
    "just below the band": ({"shape": f"[{8 * MIB - 1},1]", "width": 1}, "l2-band"),
    "the band's lower end": ({"shape": "[8192,1024]"}, None),
    "the band's upper end": ({"shape": "[131072,1024]"}, None),
    "just above the band": ({"shape": f"[{128 * MIB + 1},1]", "width": 1}, "l2-band"),
    "dynamic, 5120 wide": ({"shape": "[N,5120]", "width": 5120}, None),
    "dynamic, 1024 wide": ({"shape": "[N,1024]"}, "dynamic-width"),
    "dynamic width": ({"shape": "[5120,N]", "width": 5120}, "dynamic-width"),
    "unknown rank": ({"shape": "[]", "width": 5120}, "dynamic-width"),
    "float32 gamma": ({"gamma_dtype": "float"}, "one-dtype"),
    "float16 x2": ({"dtype": "float", "x2_dtype": "float16"}, "one-dtype"),
}

# The target and options of the plain model, and the guard that refuses them, if one does.
SETTINGS = [
    ("Ascend910B", {}, None),
    ("Ascend910_93", {}, None),
    ("Ascend310P", {}, "target"),
    ("Ascend350", {}, "target"),
    ("host", {}, "target"),
    ("Ascend950", {"ge.graphRunMode": 1}, "inference"),
    ("Ascend950", {"ge.graphRunMode": 0}, None),
    ("Ascend950", {"ge.graphRunMode": 2}, None),
    ("Ascend950", {"l2_size": 0}, "l2-band"),
    ("Ascend950", {"l2_size": 256 * MIB + 1}, None),  # half of L2 is rounded down
    ("Ascend950", {"l2_size": 256 * MIB + 2}, "l2-band"),
]


def assert_outcome(session, guard):
    assert refused_by(session, PASS) == ([guard] if guard else [])
    norms = {op: count for op, count in ops_after(session).items() if op.endswith("Norm")}
    assert norms == {"AddLayerNorm" if guard else "InplaceAddLayerNorm": 1}


@pytest.mark.parametrize(("differences", "guard"), MODELS.values(), ids=MODELS)
def test_guards_on_the_node(differences, guard):
    assert_outcome(compiled(norm_model(**differences)), guard)


@pytest.mark.parametrize(("target", "options", "guard"), SETTINGS)
def test_guards_on_the_settings(target, options, guard):
    assert_outcome(compiled(norm_model(outputs="y"), target, options), guard)


def test_a_dynamic_shape_needs_no_l2():
    model = norm_model(shape="[N,5120]", width=5120)
    assert_outcome(compiled(model, options={"l2_size": 0}), None)


def test_a_producers_continuous_output_does_not_count():
    first = "a, m, r, b = dougong.AddLayerNorm<continuous_output=1>(x1, x2, gamma, beta)"
    session = compiled(norm_model(before=first, inputs="a, b, gamma, beta"))
    assert ops_after(session) == {"InplaceAddLayerNorm": 2}


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("256 rows", "x1 is 512 KiB, below L2/8 = 16 MiB by 15.5 MiB"),
        ("just above the band", "x1 is 256 MiB, above 2*L2 = 256 MiB by 2 B"),
        ("x2 is read", 'x2 ("x2") is also read by node "z" (Relu)'),
        ("x1 twice", 'x1 ("x1") is also read by another input of this node'),
    ],
)
def test_a_refusal_gives_names_and_numbers(name, reason):
    [decision] = decisions(compiled(norm_model(**MODELS[name][0])), PASS)
    assert (decision["node"], decision["reason"]) == ("norm", reason)


@pytest.mark.parametrize(
    ("differences", "attributes"),
    [
        (WITH_BIAS, {"epsilon": np.float32(1e-5), "additional_output": 0}),
        (Y_IS_READ | {"attributes": "additional_output=1"}, {"additional_output": 1}),
        ({"attributes": "epsilon=0.25, continuous_output=1"}, {"epsilon": 0.25}),
    ],
)
def test_the_new_node_takes_over_every_port(differences, attributes, tmp_path):
    model = norm_model(**differences)
    compiled(model).save(tmp_path / "saved.onnx")
    old, *old_readers = model.graph.node
    new, *new_readers = onnx.load(tmp_path / "saved.onnx").graph.node

    assert (new.name, new.op_type) == ("norm_inplace", "InplaceAddLayerNorm")
    assert (new.input, new.output) == (old.input, old.output)
    assert [node.input for node in new_readers] == [node.input for node in old_readers]
    assert {one.name: onnx.helper.get_attribute_value(one) for one in new.attribute} == attributes


def test_a_cycle_of_control_edges_is_reported():
    model = norm_model(**Y_IS_READ)
    model.graph.node[0].metadata_props.add(key="dougong.after", value='["z"]')
    with pytest.raises(dougong.Error, match="cycle"):
        compiled(model)


# ---- In-place nodes that a model already has ----

ADDENDS = ["feed", "weight", "owned", "view"]


@pytest.mark.parametrize("x1", ADDENDS)
@pytest.mark.parametrize("x2", ADDENDS)
@pytest.mark.parametrize("late", ["gamma", "view"])
@pytest.mark.parametrize(
    "node",
    [
        "y, m, r, x = dougong.InplaceAddLayerNorm({}, {}, gamma, gamma)",
        "y, r, x = dougong.InplaceAddRmsNorm({}, {}, gamma)",
    ],
)
def test_nothing_that_is_seen_again_is_overwritten(node, x1, x2, late):
    text = f"""g (float[4,32] feed) => (y, x, z) {{
        owned = Neg(feed)
        view = Flatten(owned)
        {node.format(x1, x2)}
        z = Mul({late}, y) }}"""
    weights = {"weight": randn(4, 32, seed=1), "gamma": randn(32)}
    feeds = {"feed": randn(4, 32)}
    expected = run_dougong(parse(text.replace("Inplace", ""), weights), feeds)

    session = check(parse(text, weights), feeds, oracle=lambda *_: expected, optimize=False)
    assert_same(session.run(None, feeds), expected)


# ---- Whole models ----

LAYERS, TOKENS, WIDTH = 3, 16, 64
LAYER = """
    n# = LayerNormalization(h#, gamma, beta)
    k# = Transpose(n#)
    q# = MatMul(n#, wq)
    s# = MatMul(q#, k#)
    p# = Softmax(s#)
    a# = MatMul(p#, n#)
    r# = Add(h#, a#)
    m# = LayerNormalization(r#, gamma, beta)
    u# = MatMul(m#, up)
    g# = Gelu(u#)
    d# = MatMul(g#, down)
    next = Add(r#, d#)"""


def pre_norm_transformer():
    body = "".join(LAYER.replace("#", str(i)).replace("next", f"h{i + 1}") for i in range(LAYERS))
    text = f"""g (float[T,{WIDTH}] h0) => (y) {{ {body}
        y = LayerNormalization(h{LAYERS}, gamma, beta) }}"""
    shapes = {"wq": (WIDTH, WIDTH), "up": (WIDTH, 2 * WIDTH), "down": (2 * WIDTH, WIDTH)}
    weights = {name: randn(*shape) / WIDTH for name, shape in shapes.items()}
    model = parse(text, weights, gamma=randn(WIDTH), beta=randn(WIDTH, seed=1))
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return model


def check_on_ascend(model, feeds, **keywords):
    return check(model, feeds, oracle=run_onnxruntime, atol=1e-4, target="Ascend950", **keywords)


def check_transformer(**options):
    feeds = {"h0": randn(TOKENS, WIDTH)}
    return check_on_ascend(pre_norm_transformer(), feeds, dims={"T": TOKENS}, options=options)


def test_a_pre_norm_transformer_inside_the_band():
    session = check_transformer(l2_size=16384)
    # The first residual is the graph's input, which the first norm also reads.
    assert refused_by(session, PASS) == ["one-reader"]
    assert ops_after(session)["InplaceAddLayerNorm"] == 2 * LAYERS - 1


def test_a_pre_norm_transformer_outside_the_band():
    session = check_transformer()
    assert ops_after(session)["AddLayerNorm"] == 2 * LAYERS
    for decision in decisions(session, PASS)[1:]:
        assert decision["reason"].startswith("x1 is 4 KiB, below L2/8 = 16 MiB")


def test_the_other_readers_of_berts_residuals_are_named():
    workload = FIXTURES[0]
    model = onnx.load(fixture_path(workload.name))
    session = check_on_ascend(model, workload.feeds(2, 16))
    assert not applied(session, PASS)

    nodes = {node.name: node for node in model.graph.node}
    reasons = [one["reason"] for one in decisions(session, PASS) if one["guard"] == "one-reader"]
    assert len(reasons) == 2 * workload.layers
    for reason in reasons:
        residual = re.match(r'x[12] \("(.*?)"\)', reason)[1]
        readers = re.findall(r'node "(.*?)" \(MatMul\)', reason)
        assert readers
        assert all(residual in nodes[reader].input for reader in readers)
