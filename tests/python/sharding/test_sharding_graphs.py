"""`dougong.spmd.infer` on graphs of several nodes, and on formulas."""

import logging
import re

import numpy as np
import pytest

import dougong
from helpers.support import ROOT, parse
from sharding.sharding_cases import cann, node

W = -1  # whole
SHAPE = [8, 8, 16, 16]


def infer(model, given, reverse=False, mesh=(2, 4), **keywords):
    source = model if isinstance(model, str) else model.SerializeToString()
    return dougong.spmd.infer(source, mesh, given, reverse, **keywords)


def slice_as_formula(axes, starts, ends, decrease_axis=None):
    text = f"Slice(X, {starts}, {ends}, {axes})"
    formula = f"t = {text}; Y = Squeeze(t, {decrease_axis})" if decrease_axis else f"Y = {text}"
    return formula, {"shapes": {"X": SHAPE}}


def slice_as_model(axes, starts, ends, decrease_axis=None):
    lists = {"axes": axes, "starts": starts, "ends": ends, "drop": decrease_axis or []}
    text = "Slice(X, starts, ends, axes)"
    body = f"t = {text} Y = Squeeze(t, drop)" if decrease_axis else f"Y = {text}"
    constants = {name: np.int64(values) for name, values in lists.items()}
    return parse(f"g (float{SHAPE} X) => (Y) {{ {body} }}", constants), {}


EITHER_FORM = pytest.mark.parametrize("make", [slice_as_formula, slice_as_model])
LAST, MIDDLE = ([-1], [4], [8]), ([1, 2], [4, 4], [-1, 32])
ALL = [0, 1, 2, 3], [0, 0, 4, 4], [4, 4, -1, 32]


# The mappings that Paddle's own test of its slice rule expects, of both tensors.
@EITHER_FORM
@pytest.mark.parametrize(
    ("bounds", "given", "expected"),
    [
        (LAST, {"X": [W, 0, 1, W]}, [W, 0, 1, W]),
        (([-1], [4], [-1]), {"X": [W, W, 1, 0]}, [W, W, 1, W]),
        (MIDDLE, {"X": [0, W, W, 1]}, [0, W, W, 1]),
        (MIDDLE, {"X": [W, 1, 0, W]}, [W, W, W, W]),
        (ALL, {"X": [0, 1, W, W]}, [W, W, W, W]),
        (LAST, {"Y": [W, W, 0, 1]}, [W, W, 0, W]),
        (([-1], [4], [-1]), {"Y": [W, 1, 0, W]}, [W, 1, 0, W]),
        (MIDDLE, {"Y": [W, 1, 0, W]}, [W, W, W, W]),
        (MIDDLE, {"Y": [0, W, W, 1]}, [0, W, W, 1]),
        (ALL, {"Y": [0, 1, W, W]}, [W, W, W, W]),
    ],
)
def test_a_slice_answers_as_paddles_does(make, bounds, given, expected):
    model, keywords = make(*bounds)
    mappings = infer(model, given, "Y" in given, **keywords)["mappings"]
    assert mappings["X"] == mappings["Y"] == expected


@EITHER_FORM
@pytest.mark.parametrize(
    ("axes", "decrease_axis", "given", "x", "y"),
    [
        ([1], [1], {"X": [1, W, 0, W]}, [1, W, 0, W], [1, 0, W]),
        ([1], [1], {"X": [W, 0, W, 1]}, [W, W, W, 1], [W, W, 1]),
        ([0, -1], [0, 3], {"X": [0, W, 1, W]}, [W, W, 1, W], [W, 1]),
        ([0, 2], [0], {"X": [W, 0, 1, W]}, [W, 0, W, W], [0, W, W]),
        ([1], [1], {"Y": [1, 0, W]}, [1, W, 0, W], [1, 0, W]),
        ([0, -1], [0, 3], {"Y": [1, 0]}, [W, 1, 0, W], [1, 0]),
        ([0, 2], [0], {"Y": [0, W, 1]}, [W, 0, W, 1], [0, W, 1]),
        ([0, 2], [0], {"Y": [0, 1, W]}, [W, 0, W, W], [0, 1, W]),  # the Squeeze cuts its own block
    ],
)
def test_a_slice_with_decrease_axis(make, axes, decrease_axis, given, x, y):
    ends = [3 if axis % 4 in decrease_axis else 6 for axis in axes]
    model, keywords = make(axes, [2] * len(axes), ends, decrease_axis)
    result = infer(model, given, "Y" in given, **keywords)
    assert (result["mappings"]["X"], result["mappings"]["Y"]) == (x, y)
    assert [each["op"] for each in result["nodes"]] == ["Slice", "Squeeze"]


def test_each_node_has_its_rule_and_its_line_in_the_log(caplog):
    formula, keywords = slice_as_formula([1], [2], [3], [1])
    with caplog.at_level(logging.INFO, "dougong.spmd"):
        result = infer(formula, {"X": [1, W, 0, W]}, **keywords)
    assert result["notation"] == "abcd -> a1cd; a1cd -> acd"
    assert result["nodes"][1] == {
        "op": "Squeeze",
        "notation": "a1cd -> acd",
        "mappings": {"t": [1, W, 0, W], "Y": [1, 0, W]},
        "partial": {},
    }
    assert [line.split(":")[0] for line in caplog.messages] == ["Slice", "Squeeze"]


FFN = "h = Relu(MatMul(x, up)); p = MatMul(h, down); y = Softmax(p)"
FFN_SHAPES = {"x": [8, 4], "up": [4, 16], "down": [16, 4]}


def test_a_cut_reaches_the_weights_and_its_sum_is_partial_until_it_is_read():
    result = infer(FFN, {"x": [0, W], "up": [W, 1]}, shapes=FFN_SHAPES)
    expected = {"x": [0, W], "up": [W, 1], "h": [0, 1], "down": [1, W], "p": [0, W], "y": [0, W]}
    assert result["mappings"] == expected
    assert result["partial"] == {"p": [1]}
    assert result["nodes"][-1]["partial"] == {}


@pytest.mark.parametrize("reverse", [False, True])
def test_a_tensor_between_nodes_counts_in_both_directions(reverse):
    mappings = infer(FFN, {"h": [W, 1]}, reverse, shapes=FFN_SHAPES)["mappings"]
    assert (mappings["up"], mappings["down"]) == ([W, 1], [1, W])


@pytest.mark.parametrize(("given", "reverse"), [({"y": [0, W]}, False), ({"x": [0, W]}, True)])
def test_the_other_end_is_ignored(given, reverse):
    mappings = infer(FFN, given, reverse, shapes=FFN_SHAPES)["mappings"]
    assert all(mapping == [W, W] for mapping in mappings.values())


def test_a_reader_may_need_another_mapping_than_the_producer_gives():
    result = infer("t = Neg(x); y = Softmax(t)", {"x": [0, 1]}, shapes={"x": [8, 8]})
    assert result["mappings"]["t"] == [0, 1]
    assert result["nodes"][1]["mappings"]["t"] == [0, W]


def test_an_input_gets_a_dtype_that_its_readers_take():
    formula = "rows = Gather(table, ids); y = Where(mask, rows, 0); z = y"
    shapes = {"table": [10, 4], "ids": [8], "mask": [8, 1]}
    assert infer(formula, {"ids": [0]}, shapes=shapes)["mappings"]["mask"] == [0, W]
    with pytest.raises(dougong.Error, match="float16"):
        infer(formula, {}, shapes=shapes, dtypes={"ids": "float16"})


def floats(*shape):
    return np.zeros(shape, np.float32)


CODES = np.zeros([8, 8], np.int8)
HIDDEN = floats(2, 3, 8)


@pytest.mark.parametrize(
    ("case", "given", "expected"),
    [
        (
            node("CausalConvWithState", floats(2, 8, 5), floats(8, 1, 3), outputs=2, opset=27),
            {"x0": [0, 1, W]},
            {"x0": [0, 1, W], "x1": [1, W, W], "y0": [0, 1, W], "y1": [0, 1, W]},
        ),
        (
            node("SoftmaxCrossEntropyLoss", floats(8, 5), np.zeros(8, np.int64), reduction="none"),
            {"x0": [0, 1]},
            {"x0": [0, W], "x1": [0], "y0": [0]},
        ),
        (
            node("MultiHeadAttention", *[HIDDEN] * 3, domain="com.microsoft", num_heads=4),
            {"x0": [0, W, 1]},
            {name: [0, W, 1] for name in ["x0", "x1", "x2", "y0"]},
        ),
        (
            cann("QuantBatchMatmulV3", CODES, CODES, floats(8), transpose_x2=1, dtype=1),
            {"x1": [1, W]},
            {"x0": [W, W], "x1": [1, W], "x2": [1], "y0": [W, 1]},
        ),
    ],
    ids=lambda value: value[0].graph.name if isinstance(value, tuple) else "",
)
def test_a_cut_passes_through_an_operator_that_stands_for_several(case, given, expected):
    assert infer(case[0], given)["mappings"] == expected


def test_the_tensors_within_such_an_operator_do_not_pass_for_its_output():
    model = parse("""g (float[8,5] x, int64[8] labels) => (y) {
        y = SoftmaxCrossEntropyLoss <reduction = "sum"> (x, labels) }""")
    result = infer(model, {"x": [0, W]})
    assert result["mappings"] == {"x": [0, W], "labels": [0], "y": []}
    assert result["partial"] == {"y": [0]}


X = {"x": [8, 8]}


@pytest.mark.parametrize(
    ("model", "keywords", "message"),
    [
        ("y = Nge(x)", {"shapes": X}, 'column 5 .* did you mean "Neg"'),
        ("y = Add(x, z)", {"shapes": X}, 'input "z" needs a shape'),
        ("y = Neg(x)", {"shapes": X | {"y": [8]}}, 'tensor "y": the formula has no such input'),
        ("y = Neg(x)", {"shapes": [8, 8]}, "must be dicts"),
        ("y = Neg(x)", {"shapes": X, "given": [0, W]}, "must be dicts"),
        ("y = Neg(x)", {"shapes": {"x": [-1]}}, 'tensor "x"'),
        ("y = Neg(x)", {"shapes": {"x": [1] * 99}}, 'tensor "x"'),
        ("y = Neg(x)", {"shapes": X, "dtypes": {"x": "flaot"}}, 'the dtype of "x"'),
        ("y = Neg(x)", {"shapes": X, "dtypes": {"z": "int8"}}, '"z" has a dtype, but no shape'),
        ("y = Softmax<axis=$a>(x)", {"shapes": X}, r"\$a needs a value"),
        ("y = Squeeze(x, [0])", {"shapes": X}, r'node "y" \(Squeeze\)'),
        ("y = Neg(x)", {"shapes": X, "given": {"yy": [0, W]}}, 'did you mean "y"'),
        (parse("g (float[2] x) => (y) { y = Neg(x) }"), {"shapes": X}, "are for a formula"),
        (
            "t = Neg(x); y = Add(t, z)",
            {"shapes": X | {"z": [8, 8]}, "given": {"x": [0, W], "z": [1, W]}},
            'a is cut by mesh axis 0 in "t", but by 1 in "z"',
        ),
    ],
)
def test_bad_input_is_refused(model, keywords, message):
    with pytest.raises(dougong.Error, match=message):
        infer(model, **{"given": {}} | keywords)


def test_the_manuals_examples_run_and_log_what_it_shows(caplog):
    page = (ROOT / "docs/reference/sharding-rules.md").read_text()
    scripts = re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)
    assert scripts
    with caplog.at_level(logging.INFO, "dougong.spmd"):
        for script in scripts:
            exec(script, {})
    assert f"\n    {caplog.messages[0]}\n" in page
