"""unread-rows trusts every operator's sharding rule, so it is tried behind each of them."""

from itertools import product

import numpy as np
import onnx
from onnx.helper import make_empty_tensor_value_info, make_node
from onnx.numpy_helper import from_array

from helpers.support import applied, assert_same, open_session, randn
from sharding.sharding_cases import MAKERS, Draw

SEEDS = 4


def between_products_and_a_pick(model, feeds, axis):
    """Multiplies each matrix of floats that is fed, and keeps one slice of the first output."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    graph = model.graph
    for name, feed in feeds.items():
        if feed.dtype != np.float32 or feed.ndim < 2:
            continue
        for node in graph.node:
            node.input[:] = [f"{name}.product" if each == name else each for each in node.input]
        graph.node.insert(0, make_node("MatMul", [name, f"{name}.w"], [f"{name}.product"]))
        graph.initializer.append(from_array(randn(*feed.shape[-1:] * 2) / 2, f"{name}.w"))
    graph.node.append(make_node("Gather", [graph.output[0].name, "last"], ["picked"], axis=axis))
    graph.initializer.append(from_array(np.array(-1), "last"))
    del graph.output[:]
    graph.output.append(make_empty_tensor_value_info("picked"))
    return model


def test_a_pick_behind_any_operator_gives_the_same():
    passed = set()
    # A product would spoil the images' numbers among MaxRoiPool's regions.
    for op, seed in product(sorted(MAKERS.keys() - {"MaxRoiPool"}), range(SEEDS)):
        node, feeds = MAKERS[op](Draw(seed))
        y = open_session(node).run(None, feeds)[0]
        for axis in (i for i in range(y.ndim) if y.shape[i] > 1 and y.dtype == np.float32):
            model = between_products_and_a_pick(node, feeds, axis)
            session = open_session(model)
            if applied(session, "unread-rows"):
                whole = open_session(model, disable=["unread-rows"]).run(None, feeds)
                assert_same(session.run(None, feeds), whole, rtol=1e-4, atol=1e-4)
                passed.add(op)
    assert len(passed) > 90
