"""Loop and Scan, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

import dougong
from helpers.support import (
    assert_same,
    check,
    open_session,
    ops_after,
    parse,
    randn,
    run_onnxruntime,
)

INPUTS = "int64 n, bool go, float[N,3] x"
BODY_INPUTS = "int64 i, bool c, float[?,?] v"


def feeds_for(n=4, go=True):
    return {"n": np.array(n), "go": np.array(go), "x": randn(2, 3)}


def loop(body, operands="n, go, x", inputs=BODY_INPUTS, scan="float[?,3] s", **keywords):
    """The body defines `more`, the carried `next` and the scanned `s`."""
    return parse(
        f"""g ({INPUTS}) => (y, all) {{
            y, all = Loop({operands}) <body = b ({inputs})
                                    => (bool more, float[?,?] next, {scan}) {{
                {body.replace(";", chr(10))}
            }}>
        }}""",
        two=np.int64(2),
        first=np.array([0]),
        w=randn(3, 3),
        **keywords,
    )


BODIES = {
    "steady": "more = Identity(c); next = Add(v, x); s = Neg(next)",
    "stops itself": "more = Less(i, two); next = MatMul(v, w); s = Identity(v)",
    "grows": "more = Identity(c); next = Concat<axis=0>(v, x); s = ReduceSum(v, first)",
    "reads its own size": """more = Identity(c); next = Concat<axis=0>(v, v); size = Size(v);
                             f = Cast<to=1>(size); s = Mul(x, f)""",
    "counts": "more = Identity(c); f = Cast<to=1>(i); next = Mul(v, f); s = Add(x, f)",
    "nested": """more = Identity(c); s = Identity(x);
                 next = Loop(i, c, v) <body = inner (int64 j, bool d, float[?,?] u) => (bool e, t) {
                     e = Identity(d); p = MatMul(x, w); t = Concat<axis=0>(u, p) }>""",
    "branches": """more = Identity(c); early = Less(i, two); s = Identity(x);
                   next = If(early) <then_branch = a () => (p) { p = Concat<axis=0>(v, x) },
                                     else_branch = e () => (q) { q = MatMul(v, w) }>""",
}


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("body", BODIES)
def test_bodies(body, optimize):
    for n in (1, 5):
        session = check(loop(BODIES[body]), feeds_for(n), oracle=run_onnxruntime, optimize=optimize)
    assert not session.report()["warnings"]


@pytest.mark.parametrize("body", BODIES)
def test_a_saved_loop_runs_elsewhere(body, tmp_path):
    model = loop(BODIES[body])
    open_session(model).save(tmp_path / "saved.onnx")
    saved = run_onnxruntime(onnx.load(tmp_path / "saved.onnx"), feeds_for())
    assert_same(saved, run_onnxruntime(model, feeds_for()))


@pytest.mark.parametrize("operands", ["n, go, x", 'n, "", x', '"", go, x', '"", "", x'])
@pytest.mark.parametrize(("n", "go"), [(2, True), (9, True), (9, False), (0, True), (-1, True)])
def test_the_trip_count_and_the_condition(operands, n, go):
    model = loop("more = Less(i, two); next = Add(v, x); s = MatMul(w, w)", operands, scan="s")
    check(model, feeds_for(n, go), oracle=run_onnxruntime)


def test_a_loop_that_carries_nothing_reads_outer_values():
    model = parse(f"""g ({INPUTS}) => (y) {{
        y = Loop(n, "") <body = b (i, c) => (d, s) {{ d = Identity(c) s = And(go, c) }}>
    }}""")
    assert_same(open_session(model).run(None, feeds_for(3, False)), [np.zeros(3, bool)])


@pytest.mark.parametrize("opset", [11, 13])
def test_the_rank_of_a_carried_value_may_change(opset):
    add_axis = "Unsqueeze(t, first)" if opset == 13 else "Unsqueeze<axes=[0]>(t)"
    model = parse(
        f"""g ({INPUTS}) => (y) {{
            y = Loop(n, go, x) <body = b (int64 i, bool c, v) => (bool d, u) {{
                d = Identity(c) t = Softmax<axis=1>(v) u = {add_axis} }}>
        }}""",
        first=np.array([0]),
        opset=opset,
    )
    check(model, feeds_for(3), oracle=run_onnxruntime)


def test_what_does_not_vary_stays_known_and_is_fused():
    model = loop("more = Identity(c); p = MatMul(v, w); next = Relu(p); s = Identity(v)")
    session = check(model, feeds_for(), oracle=run_onnxruntime)
    assert session.get_outputs()[0].shape == ["N", 3]
    assert ops_after(session) == {"Loop": 1, "Linear": 1}


def test_many_iterations():
    n = 20_000
    model = loop("more = Identity(c); next = Identity(v); s = Identity(i)", scan="int64 s")
    assert_same(open_session(model).run(None, feeds_for(n)), [randn(2, 3), np.arange(n)])


def test_deep_nesting_loads_quickly():
    depth = 25
    body = f"r{depth} = Concat<axis=0>(v{depth}, x)"
    for d in range(depth, 0, -1):
        body = f"""r{d - 1} = Loop(n, go, {f"v{d - 1}" if d > 1 else "x"})
                   <body = b (i{d}, c{d}, v{d}) => (c{d}, r{d}) {{ {body} }}>"""
    model = parse(f"g ({INPUTS}) => (r0) {{ {body} }}")
    assert_same(open_session(model).run(None, feeds_for(1)), [np.tile(randn(2, 3), (2, 1))])


@pytest.mark.parametrize(
    ("body", "keywords", "message"),
    [
        (
            "more = Identity(c); next = Concat<axis=0>(v, x); s = Identity(v)",
            {},
            r'scan output "s" has shape \[4, 3\] in iteration 1, but had \[2, 3\] before',
        ),
        (
            "more = Identity(c); next = Concat<axis=1>(v, x); s = Add(v, x)",
            {},
            r'node "y" \(Loop\): node "s" \(Add\): .* \(in iteration 1\)',
        ),
        (
            "more = Identity(c); next = Cast<to=7>(v); s = Identity(x)",
            {},
            '"x" is float32, but the body makes it int64',
        ),
        ("more = Identity(i); next = Neg(v); s = Neg(v)", {}, "condition must be bool, not int64"),
        ("more = Less(v, x); next = Neg(v); s = Neg(v)", {}, "condition must have one element"),
        (BODIES["steady"], {"operands": "n, go, x, x"}, "the body has 3 inputs, but needs 4"),
        (BODIES["steady"], {"operands": "n, go, x, x, x"}, "carries 3 values, but has 2 outputs"),
        (BODIES["steady"], {"inputs": "i, c, map(int64, float[2]) v"}, "maps are not supported"),
    ],
)
def test_refusals(body, keywords, message):
    with pytest.raises(dougong.Error, match=message):
        open_session(loop(body, **keywords)).run(None, feeds_for())


# ---- Scan ----


def scan(attributes, count=2):
    return parse(
        f"""g (float[3,2] h, float[?,?,?] a, float[?,?,?] b) => (last, p, q) {{
            last, p, q = Scan(h, a, b) <num_scan_inputs = {count}, {attributes},
                body = s (float[3,2] state, float[3,2] u, float[3,2] v)
                      => (float[3,2] next, float[3,2] difference, float[2,3] turned) {{
                    next = Add(state, u) difference = Sub(next, v) turned = Transpose(v) }}>
        }}"""
    )


@pytest.mark.parametrize(
    ("attributes", "a", "b"),
    [
        ("scan_input_directions = [0, 1]", (4, 3, 2), (4, 3, 2)),
        ("scan_input_axes = [1, -1]", (3, 4, 2), (3, 2, 4)),
        ("scan_output_directions = [1, 0]", (4, 3, 2), (4, 3, 2)),
        ("scan_output_axes = [-1, 1], scan_output_directions = [0, 1]", (5, 3, 2), (5, 3, 2)),
    ],
)
def test_scan(attributes, a, b):
    feeds = {"h": randn(3, 2), "a": randn(*a), "b": randn(*b, seed=1)}
    check(scan(attributes), feeds, oracle=run_onnxruntime)


@pytest.mark.parametrize(
    ("attributes", "count", "message"),
    [
        ("scan_input_axes = [0, 0]", 2, '"b" has 5 slices, but an earlier input has 4'),
        ("scan_input_axes = [0]", 2, "scan_input_axes has 1 entries, but needs 2"),
        ("scan_input_axes = [0, 3]", 2, "axis 3 is out of range"),
        ("scan_output_axes = [0, 3]", 2, "axis 3 is out of range"),
        ("scan_output_directions = [0, 2]", 2, "scan_output_directions cannot hold 2"),
        ("scan_input_axes = [0]", 4, "num_scan_inputs must be from 1 to 3, not 4"),
    ],
)
def test_scan_refusals(attributes, count, message):
    feeds = {"h": randn(3, 2), "a": randn(4, 3, 2), "b": randn(5, 3, 2)}
    with pytest.raises(dougong.Error, match=message):
        open_session(scan(attributes, count)).run(None, feeds)
