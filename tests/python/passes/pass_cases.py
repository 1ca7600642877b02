"""A row of a pass's table: a small graph, and what the pass should make of it."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from onnx import helper

from helpers.support import OPSET, applied, assert_same, check, ops_after, parse, randn, refused_by

# The sizes at which a graph runs, by the names of its symbolic dims.
SIZES = {"B": 2, "S": 5, "T": 3}


@dataclass
class Case:
    name: str
    inputs: str  # in ONNX's text syntax
    body: str  # the same, but a literal such as 0.5, 2i or [1,-1] is a constant
    left: str | None = None  # the operators that remain; None if the pass changes nothing
    refused: str = ""  # the guards that refuse; "pattern" stands for a near miss
    outputs: str = "y"
    weights: dict = field(default_factory=dict)
    feeds: dict = field(default_factory=dict)  # those that must not be random
    dtype: type = np.float32  # of the literals
    tolerance: float | None = None
    opset: int = OPSET

    def model(self):
        constants = dict(self.weights)

        def name_literal(match):
            text, name = match.group(), f"literal{len(constants)}"
            if text.startswith("["):
                constants[name] = np.array(re.findall(r"-?\d+", text), np.int64)
            elif text.endswith("i"):
                constants[name] = np.int64(text[:-1])
            else:
                constants[name] = np.array(float(text), self.dtype)
            return name

        def name_literals(operands):
            return re.sub(r"\[.*?\]|(?<![\w.])-?\d[\d.e-]*i?", name_literal, operands.group())

        body = re.sub(r"\([^()]*\)", name_literals, self.body).replace(";", "\n")
        return parse(
            f"g ({self.inputs}) => ({self.outputs}) {{ {body} }}", constants, opset=self.opset
        )

    def make_feeds(self, model, sizes):
        feeds = {}
        for seed, value in enumerate(model.graph.input):
            tensor = value.type.tensor_type
            shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in tensor.shape.dim]
            dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            feeds[value.name] = randn(*shape, dtype=dtype, seed=seed)
        return feeds | self.feeds

    def run(self, model, passes, sizes=SIZES):
        """Compares two runs with ONNX's reference, and returns the session."""
        feeds = self.make_feeds(model, sizes)
        session = check(model, feeds, passes=passes, rtol=self.tolerance, atol=self.tolerance)
        assert_same(session.run(None, feeds), session.run(None, feeds), rtol=0, atol=0)
        assert not session.report()["warnings"]  # a pass that fails is only a warning
        return session


def check_case(case, passes):
    """Runs the row with these passes alone. The last is the one under test."""
    session = case.run(case.model(), passes)
    assert set(refused_by(session, passes[-1])) == set(case.refused.split())
    if case.left is None:
        assert not applied(session, passes[-1])
    else:
        assert applied(session, passes[-1])
        assert ops_after(session) == Counter(case.left.split())
    return session


def check_with_each_value_exposed(case, passes):
    """Whichever intermediate is also an output of the graph, every result stays right."""
    for node in case.model().graph.node:
        model = case.model()
        if node.output[0] not in {output.name for output in model.graph.output}:
            model.graph.output.append(helper.make_empty_tensor_value_info(node.output[0]))
            case.run(model, passes)


def check_with_control_edges(case, passes):
    """No node that a control edge orders is rewritten."""
    model = case.model()
    for node in model.graph.node:
        node.metadata_props.add(key="dougong.after", value='["first"]')
    first = helper.make_node("Size", [model.graph.input[0].name], ["first"], name="first")
    model.graph.node.insert(0, first)
    assert not applied(case.run(model, passes), passes[-1])
