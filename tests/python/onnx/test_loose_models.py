"""Models that bend ONNX's rules in ways that ONNX Runtime accepts, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import dougong
from helpers.support import (
    assert_same,
    check,
    ints,
    node_model,
    open_session,
    parse,
    randn,
    run_dougong,
    run_onnxruntime,
)

FEEDS = {"x": randn(2, 3)}
WORDS = helper.make_tensor("words", TensorProto.STRING, [2], [b"a", b"b"])


def model_of(body):
    return parse(f"g (float[2,3] x) => (float[2,3] y) {{ {body} }}")


def test_onnxruntimes_domain_needs_no_import():
    model = model_of("y = com.microsoft.Gelu(x)")
    del model.opset_import[1]
    check(model, FEEDS, oracle=run_onnxruntime)


def test_an_attribute_that_starts_with_two_underscores_is_ignored():
    model = model_of("c = Constant<value_float=2.0>()  y = Mul(x, c)")
    for node in model.graph.node:
        node.attribute.append(helper.make_attribute("__x", ["any", "kind"]))
    check(model, FEEDS, oracle=run_onnxruntime)


def with_strings(model, place):
    if place == "node":
        model.graph.node.insert(0, helper.make_node("Constant", [], ["words"], value=WORDS))
    else:
        model.graph.initializer.append(WORDS)
    if place == "default":
        model.graph.input.append(helper.make_tensor_value_info("words", TensorProto.STRING, [2]))
    return model


@pytest.mark.parametrize("place", ["initializer", "default", "node"])
def test_strings_are_refused_only_if_they_are_read(place):
    check(with_strings(model_of("y = Neg(x)"), place), FEEDS, oracle=run_onnxruntime)
    with pytest.raises(dougong.Error, match=r'constant "words": .*dtype string is not supported'):
        open_session(with_strings(model_of("y = Neg(x)  n = Size(words)"), place))


def with_sparse_weight(indices, *, in_node=False, dims=(2, 3)):
    values = numpy_helper.from_array(np.float32([5, 7]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(indices), dims)
    model = model_of("y = Add(x, w)")
    if in_node:
        model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=sparse))
    else:
        model.graph.sparse_initializer.append(sparse)
    return model


@pytest.mark.parametrize("in_node", [False, True])
@pytest.mark.parametrize("indices", [ints(1, 5), ints([0, 1], [1, 2]), np.int8([1, 5])])
def test_a_sparse_weight(indices, in_node):
    model = with_sparse_weight(indices, in_node=in_node)
    assert_same(run_dougong(model, FEEDS), [FEEDS["x"] + np.float32([[0, 5, 0], [0, 0, 7]])])


@pytest.mark.parametrize(
    ("indices", "dims", "message"),
    [
        (ints(1, 6), (2, 3), "value 1 lies outside"),
        (ints(-1, 2), (2, 3), "value 0 lies outside"),
        (ints([0, 3], [1, 0]), (2, 3), "value 0 lies outside"),
        (ints(1), (2, 3), "do not make a sparse"),
        (ints([0], [1]), (2, 3), "do not make a sparse"),
        (np.float32([1, 2]), (2, 3), "do not make a sparse"),
        (ints(1, 2), (2, -3), "negative"),
        (ints(1, 2), (2**20, 2**20), "memory"),
    ],
)
def test_a_bad_sparse_weight(indices, dims, message):
    with pytest.raises(dougong.Error, match=message):
        open_session(with_sparse_weight(indices, dims=dims))


@pytest.mark.parametrize(
    ("op", "weights"),
    [("Conv", [randn(2, 2, 3)]), ("MaxPool", [])],
)
def test_an_empty_auto_pad_is_not_set(op, weights):
    attributes = {"auto_pad": "", "pads": [1, 2], "kernel_shape": [3]}
    model, feeds = node_model(op, [randn(1, 2, 6), *weights], **attributes)
    check(model, feeds, oracle=run_onnxruntime)


@pytest.mark.parametrize("constants", [[], [1]])
@pytest.mark.parametrize(
    ("op", "axes", "attributes"),
    [
        ("ReduceSum", [1, 1], {}),
        ("ReduceMean", [1, -2, 3, 1, 1], {"keepdims": 0}),
        ("Squeeze", [0, 0], {}),
        ("Squeeze", [], {}),
    ],
)
def test_axes_that_are_repeated_or_empty(op, axes, attributes, constants):
    model, feeds = node_model(
        op, [randn(1, 3, 1, 2), ints(*axes)], constants=constants, **attributes
    )
    check(model, feeds, oracle=run_onnxruntime)


def test_squeeze_with_an_empty_attribute():
    model, feeds = node_model("Squeeze", [randn(1, 3, 1)], opset=11)
    model.graph.node[0].attribute.add(name="axes", type="INTS")
    assert check(model, feeds, oracle=run_onnxruntime).get_outputs()[0].shape == [3]


def test_a_scalar_input_takes_one_element_of_any_rank():
    model = parse("g (float[2,3] x, float s) => (float[2,3] y) { y = Mul(x, s) }")
    for fed in ([2], [[2]]):
        check(model, {**FEEDS, "s": np.float32(fed)}, oracle=run_onnxruntime)
    with pytest.raises(dougong.Error, match=r"has shape \[2\], but the model takes \[\]"):
        run_dougong(model, {**FEEDS, "s": np.float32([2, 3])})
