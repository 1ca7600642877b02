"""Saved models pass ONNX's checker and give the same results, here and on ONNX Runtime."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import dougong
from helpers.support import (
    assert_same,
    fixture_path,
    open_session,
    parse,
    randn,
    run_onnxruntime,
    run_reference,
)


@pytest.fixture
def save(tmp_path):
    def save_and_check(model, **keywords):
        path = tmp_path / "saved.onnx"
        open_session(model, **keywords).save(path)
        onnx.checker.check_model(path, full_check=True)
        return onnx.load(path)

    return save_and_check


def metadata(message):
    return {entry.key: entry.value for entry in message.metadata_props}


def names(values):
    return [value.name for value in values]


BRANCHES = """g (float[N,4] x, bool c) => (float[N,4] y) {
    a = Relu(x)
    y = If(c) <
        then_branch = t () => (float[N,4] p) {
            n = Not(c)
            p = If(n) <then_branch = tt () => (float[N,4] r) { r = Identity(x) },
                       else_branch = te () => (float[N,4] r) { r = Mul(a, w) }>
        },
        else_branch = e () => (float[N,4] p) {
            n = Constant<value_float = 2.0>()
            p = Sub(n, b)
        }>
    b = Neg(x)
}"""

MODELS = {
    "packed weight": parse(
        "g (float[N,4] x) => (float[N,70] y) { h = MatMul(x, a)  y = MatMul(h, b) }",
        a=randn(4, 301) / 4,
        b=randn(301, 70) / 16,
    ),
    "old opset": parse(
        """g (float[N,4] x) => (float[N] y) {
            h = LeakyRelu<alpha = 0.25>(x)
            y = ReduceMean<axes = [1], keepdims = 0>(h)
        }""",
        opset=11,
    ),
    "omitted input": parse(
        "g (float[N,4] x) => (float[N,4] y) { y = Clip(x, , top) }", top=np.float32(0.5)
    ),
    "outputs that are not computed": parse(
        """g (float[N,4] x)
            => (float[N,4] x, float[N,4] y, float[4] w, float[N,4] a, float[N,4] b) {
            y = Identity(x)
            a = Neg(x)
            b = Neg(x)
        }""",
        w=randn(4),
    ),
    "tensor attribute": parse("""g (float[N,4] x) => (int32[N,4] y) {
        shape = Shape(x)
        y = ConstantOfShape<value = int32[1] {7}>(shape)
    }"""),
}


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_round_trip(save, name, optimize):
    model, feeds = MODELS[name], {"x": randn(3, 4)}
    saved = save(model, optimize=optimize)
    assert names(saved.graph.input) == names(model.graph.input)
    assert names(saved.graph.output) == names(model.graph.output)
    expected = run_reference(model, feeds)
    assert_same(run_onnxruntime(saved, feeds), expected)
    assert_same(open_session(saved).run(None, feeds), expected)


@pytest.mark.parametrize("optimize", [False, True])
def test_subgraphs_read_outer_values(save, optimize):
    x, w = randn(3, 4), randn(4)
    model = parse(BRANCHES, w=w)
    saved = save(model, optimize=optimize)
    for condition, expected in (True, np.maximum(x, 0) * w), (False, 2 + x):
        feeds = {"x": x, "c": np.array(condition)}
        assert_same(open_session(model).run(None, feeds), [expected])
        assert_same(open_session(saved).run(None, feeds), [expected])
        assert_same(run_onnxruntime(saved, feeds), [expected])


def test_metadata_defaults_and_inferred_types(save):
    model = parse(
        "g (float[N,4] x, float[4] w) => (float[N,4] y) { h = Mul(x, w)  y = Neg(h) }", w=randn(4)
    )
    model.producer_name, model.doc_string, model.model_version = "工具", "About", 7
    helper.set_model_props(model, {"labels": "cat, dog"})
    saved = save(model)
    assert (saved.producer_name, saved.doc_string, saved.model_version) == ("工具", "About", 7)
    assert metadata(saved) == {"labels": "cat, dog"}
    assert saved.graph.input == model.graph.input
    assert saved.graph.initializer == model.graph.initializer
    assert list(saved.graph.value_info) == [
        helper.make_tensor_value_info("h", TensorProto.FLOAT, ["N", 4])
    ]


def test_control_edges_follow_renamed_nodes(save):
    model = parse("g (float[4] x) => (float[4] a, float[4] b, float[4] c) {"
                  "a = Neg(x)  b = Abs(x)  c = Exp(x) }")  # fmt: skip
    first, second, third = model.graph.node
    first.name = second.name = "duplicate"
    third.name = 'say "last"'
    first.metadata_props.add(key="dougong.after", value=json.dumps([third.name]))

    nodes = {node.op_type: node for node in save(save(model)).graph.node}
    assert len(set(names(nodes.values()))) == 3
    assert json.loads(metadata(nodes["Neg"])["dougong.after"]) == [nodes["Exp"].name]
    assert not metadata(nodes["Abs"])


def test_a_dtype_that_onnx_lacks(save):
    model = parse("g (uint8[3] x) => (uint8[3] x, uint8[2] w) {}", w=np.array([1, 200], np.uint8))
    for message in model.graph.input[0], model.graph.initializer[0]:
        message.metadata_props.add(key="dougong.dtype", value="hifloat8")
    graph = save(model).graph
    for message in *graph.input, *graph.initializer, *graph.output:
        assert metadata(message) == {"dougong.dtype": "hifloat8"}


@pytest.mark.parametrize(
    ("body", "w", "opset", "imports"),
    [
        ("y = Add(x, w)", randn(4), 13, {"": 21}),
        ("y = Add(x, w)", randn(4), 24, {"": 24}),
        ("y = RMSNormalization(x, w)", randn(4), 23, {"": 23}),
        ("s = Sin(w)  y = Cast<to = 1>(s)", randn(4, dtype=ml_dtypes.bfloat16), 21, {"": 22}),
        ("y, r, s = dougong.AddRmsNorm(x, x, w)", randn(4), 17, {"": 21, "dougong": 1}),
    ],
)
def test_the_opset_is_kept_or_raised_as_needed(save, body, w, opset, imports):
    model = parse(f"g (float[4] x) => (float[4] y) {{ {body} }}", opset=opset, w=w)
    saved = save(model, optimize=False)
    assert {entry.domain: entry.version for entry in saved.opset_import} == imports
    assert saved.ir_version == helper.find_min_ir_version_for(saved.opset_import, True)


def test_saving_over_the_input(tmp_path):
    model, feeds = MODELS["packed weight"], {"x": randn(3, 4)}
    path = tmp_path / "model.onnx"
    onnx.save(model, path)
    dougong.InferenceSession(path).save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert_same(run_reference(onnx.load(path), feeds), run_reference(model, feeds))


def test_a_failed_save_leaves_nothing(tmp_path):
    taken = tmp_path / "folder.onnx"
    taken.mkdir()
    with pytest.raises(dougong.Error, match="cannot write"):
        open_session(MODELS["old opset"]).save(taken)
    assert list(tmp_path.iterdir()) == [taken]


@pytest.mark.parametrize("name", ["bert-torchscript-opset14", "mixtral-dynamo-top2"])
def test_onnxruntime_runs_a_model_saved_without_the_dougong_domain(save, name):
    model = onnx.load(fixture_path(name))
    feeds = {value.name: np.ones((2, 5), np.int64) for value in model.graph.input}
    saved = save(model, disable="add-layer-norm,add-rms-norm,group-experts")
    assert_same(run_onnxruntime(saved, feeds), run_onnxruntime(model, feeds), atol=1e-4)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize("padding", ["pads=[1,1]", 'auto_pad="VALID"', 'auto_pad="SAME_UPPER"'])
def test_a_pool_that_rounds_up_has_the_shape_that_onnx_infers(save, op, padding):
    """With pads, a fourth window would start beyond the input. With VALID, a third overhangs."""
    attributes = f"kernel_shape=[2], strides=[2], ceil_mode=1, {padding}"
    model = parse(f"g (float[1,1,5] x) => (y) {{ y = {op}<{attributes}>(x) }}")
    feeds = {"x": randn(1, 1, 5)}
    outputs = open_session(model).run(None, feeds)
    assert outputs[0].shape == (1, 1, 3)
    assert_same(outputs, run_onnxruntime(save(model), feeds))
