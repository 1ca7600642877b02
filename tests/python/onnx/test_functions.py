"""A model's local functions, which are inlined as it is read."""

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper

import dougong
from helpers.support import (
    applied,
    assert_same,
    check,
    open_session,
    ops_after,
    randn,
    run_onnxruntime,
)

FEEDS = {"x": randn(2, 3, 4), "c": np.array(True)}


def function(text, opset=21, overload=""):
    header = f'<domain: "f", overload: "{overload}", opset_import: ["": {opset}, "f": 1]>'
    return onnx.parser.parse_function(header + text.replace(";", "\n"))


def model(body, *functions):
    graph = onnx.parser.parse_graph(
        f"g (float[2,3,4] x, bool c) => (float[?,?,?] y) {{ {body.replace(';', chr(10))} }}"
    )
    return helper.make_model(
        graph,
        functions=[function(one) if isinstance(one, str) else one for one in functions],
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("f", 1)],
        ir_version=10,
    )


LEAKY = "Leaky <slope> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"
STEEP = "Steep <slope: float = 3.0> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"
BOUND = "Bound (a, low, high) => (b) { b = Clip(a, low, high) }"
HALF = "half = Constant<value_float = 0.5>()"

CASES = {
    "two calls with the caller's names": (
        "t = f.Square(x); y = f.Square(t)",
        "Square (t) => (x) { y = Mul(t, t); x = Neg(y) }",
    ),
    "attributes": ("t = f.Leaky<slope = 0.5>(x); y = f.Leaky<slope = -2.0>(t)", LEAKY),
    "the operator's default": ("y = f.Leaky(x)", LEAKY),
    "the function's default": ("t = f.Steep(x); y = f.Steep<slope = 0.5>(t)", STEEP),
    "an attribute passed on": (
        "t = f.Outer<k = 0.25>(x); y = f.Outer(t)",
        STEEP,
        "Outer <k> (a) => (b) { b = f.Steep<slope: float = @k>(a) }",
    ),
    "an attribute as a constant": (
        "y = f.Scale<by = float[1] {3}>(x)",
        "Scale <by> (a) => (b) { k = Constant<value: tensor = @by>(); b = Mul(a, k) }",
    ),
    "omitted inputs": (f'{HALF}; t = f.Bound(x, "", half); u = Neg(t); y = f.Bound(u)', BOUND),
    "an omitted input passed on": (
        f"{HALF}; y = f.Outer(x, half)",
        BOUND,
        "Outer (a, high, low) => (b) { b = f.Bound(a, low, high) }",
    ),
    "omitted outputs": (
        '"", t = f.Both(x); y, "" = f.Both(t)',
        "Both (a) => (p, q) { p = Exp(a); q = Neg(a) }",
    ),
    "a subgraph in a function": (
        "y = f.Pick<slope = 0.5>(c, x)",
        LEAKY,
        """Pick <slope> (which, a) => (b) { n = Neg(a);
               b = If(which) <then_branch = t () => (p) { p = f.Leaky<slope: float = @slope>(n) },
                              else_branch = e () => (q) { q = Identity(a) }> }""",
    ),
    "a call in a subgraph": (
        """y = If(c) <then_branch = t () => (float[2,3,4] p) { p = f.Steep(x) },
                      else_branch = e () => (float[2,3,4] q) { q = f.Steep(x) }>""",
        STEEP,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_calls(name, tmp_path):
    session = check(model(*CASES[name]), FEEDS, oracle=run_onnxruntime)
    session.save(tmp_path / "saved.onnx")
    saved = onnx.load(tmp_path / "saved.onnx")
    onnx.checker.check_model(saved, full_check=True)
    assert_same(run_onnxruntime(saved, FEEDS), session.run(None, FEEDS))


def test_an_input_is_omitted_inside_a_subgraph_too():
    body = """Pick (which, a, low, high) => (b) {
        b = If(which) <then_branch = t () => (p) { p = Clip(a, low, high) },
                       else_branch = e () => (q) { q = Clip(a, low) }> }"""
    session = open_session(model(f'{HALF}; y = f.Pick(c, x, "", half)', body))
    assert_same(session.run(None, FEEDS), [np.minimum(FEEDS["x"], 0.5)])


def test_overloads():
    overloads = [
        function(f"F (a) => (b) {{ b = {op}(a) }}", overload=name)
        for name, op in [("", "Abs"), ("one", "Neg"), ("two", "Exp")]
    ]
    session = open_session(model("t = f.F(x); u = f.F:one(t); y = f.F:two(u)", *overloads))
    assert_same(session.run(None, FEEDS), [np.exp(-np.abs(FEEDS["x"]))])


def test_a_function_has_its_own_opset():
    """Until opset 13, Softmax spans every axis from the given one on."""
    old = function("F (a) => (b) { b = Softmax<axis = 1>(a) }", opset=11)
    powers = np.exp(FEEDS["x"])
    expected = powers / powers.sum(axis=(1, 2), keepdims=True)
    assert_same(open_session(model("y = f.F(x)", old)).run(None, FEEDS), [expected])


def test_passes_see_through_calls_and_name_them():
    gate = "Gate (a) => (b) { [twice] t = Identity(a); b = Neg(t) }"
    session = open_session(model("[layer] y = f.Gate(x)", gate))
    assert ops_after(session) == {"Neg": 1}
    assert [one["node"] for one in applied(session, "simplify")] == ["layer/twice"]


def test_a_weight_in_a_function_is_kept_once(tmp_path):
    weight = randn(4096, 2, 3, 4)
    add = function("F (a) => (b) { w = Constant<value_float = 0.0>(); b = Add(a, w) }")
    add.node[0].attribute[0].CopyFrom(
        helper.make_attribute("value", onnx.numpy_helper.from_array(weight))
    )
    open_session(model("t = f.F(x); u = f.F(t); y = f.F(u)", add)).save(tmp_path / "saved.onnx")
    assert (tmp_path / "saved.onnx").stat().st_size < 1.1 * weight.nbytes


def chain(length, calls):
    """Each function calls the next so many times."""
    body = "; ".join(f"v{i + 1} = f.F{{next}}(v{i})" for i in range(calls))
    links = [f"F{i} (v0) => (v{calls}) {{ {body.format(next=i + 1)} }}" for i in range(length)]
    return [*links, f"F{length} (a) => (b) {{ b = Neg(a) }}"]


def test_long_chains_of_calls():
    assert_same(open_session(model("y = f.F0(x)", *chain(98, 1))).run(None, FEEDS), [-FEEDS["x"]])


NEGATE = "F0 (a) => (b) { b = Neg(a) }"
CALL = "[call] y = f.F0(x)"


@pytest.mark.parametrize(
    ("body", "functions", "message"),
    [
        (CALL, ["F0 (a) => (b) { b = f.F0(a) }"], r'"call" \(F0\): function "F0" is recursive'),
        (CALL, [*chain(2, 1)[:2], "F2 (a) => (b) { b = f.F1(a) }"], 'function "F1" is recursive'),
        (CALL, chain(60, 2), r'"call" \(F0\): .* more than 500000 nodes'),
        (CALL, chain(100, 1), r'"call" \(F0\): .* nested more than 100 deep'),
        (f"t = f.F50(x); {CALL}", chain(100, 1), r'"call" \(F0\): .* nested more than 100 deep'),
        (CALL, [NEGATE, NEGATE], 'function "F0" is defined twice'),
        ("y = f.F0:other(x)", [NEGATE], "unsupported operator: f.F0"),
        ("y = f.F0(x, x)", [NEGATE], "it has 2 inputs, but the function has 1"),
        ("y, z = f.F0(x)", [NEGATE], "it has 2 outputs, but the function has 1"),
        ("[call] y = f.F0()", [NEGATE], r'"call/b" \(Neg\): input 0 \(X\) is missing'),
        (CALL, ["F0 (a) => (a) { b = Neg(a) }"], 'no node of the function gives its output "a"'),
        (
            CALL,
            ["F0 (a) => (b) { b = Add(a, x) }"],
            r'"call" \(F0\): node "b" \(Add\): "x" is not defined',
        ),
        (
            CALL,
            ["F0 (a) => (b) { [inner] b = f.F1(a) }", "F1 (a) => (b) { [bad] b = MatMul(a, a) }"],
            r'node "call/inner/bad" \(MatMul\)',
        ),
        (
            CALL,
            ["F0 <k> (a) => (b) { b = Constant<value_float: float = @k>() }"],
            'the call gives no attribute "k"',
        ),
        (
            "y = f.F0<way = w () => (p) { p = Neg(x) }>(c)",
            [
                """F0 <way> (a) => (b) {
                       b = If(a) <then_branch: graph = @way, else_branch: graph = @way> }"""
            ],
            "passing a graph to a function is not supported",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(body, functions, message):
    with pytest.raises(dougong.Error, match=message):
        open_session(model(body, *functions))


def test_a_control_edge_on_a_call_is_refused():
    ordered = model("[call] t = f.F0(x); y = Neg(x)", NEGATE)
    ordered.graph.node[1].metadata_props.add(key="dougong.after", value='["call"]')
    with pytest.raises(dougong.Error, match='names "call", a call of a function'):
        open_session(ordered)
