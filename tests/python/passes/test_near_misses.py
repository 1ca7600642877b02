"""The report says where a pattern broke, and is silent about graphs that come near none."""

import pytest

from helpers.support import decisions, open_session
from passes.pass_cases import Case
from passes.tables.fusion import CUBE, ERF, FACTORED, HALF_LAST, LAYER, PARAMETERS, RMS, TANH
from passes.tables.lowering import CORE, WITH_MASK

INPUTS = ", ".join(CUBE.replace(" x", f" {name}") for name in ["x", "q", "k", "v", "mask"])
PASSES = ["layer-norm", "rms-norm", "gelu", "attention"]


def reasons(body, name):
    session = open_session(Case("graph", INPUTS, body, weights=PARAMETERS).model())
    return [entry["reason"] for entry in decisions(session, name) if not entry["applied"]]


# What is changed in either norm, and what the report says of it.
BROKEN_NORMS = [
    (", 2)", ", 3)", 'node "square" (Pow) reads 3 of rank 0, where the pattern has the scalar 2'),
    ("[-1]", "[1]", "the mean is over axes [1], which are not the last of 3"),
    ("ReduceMean(s", "ReduceMean<keepdims=0>(s", 'node "variance" has keepdims=0'),
    ("0.125", "q", 'node "padded" (Add) reads input "q", where the pattern has a constant'),
    ("Pow", "Sub", '(ReduceMean) reads "square" from Sub, where the pattern has Pow or Mul'),
]
BROKEN = [
    *(("layer-norm", LAYER, *row) for row in BROKEN_NORMS),
    *(("rms-norm", RMS, *row) for row in BROKEN_NORMS),
    ("rms-norm", RMS.replace("Reciprocal(", "Div(1, "), *BROKEN_NORMS[1]),
    ("rms-norm", RMS, "Pow(x", "Pow(q", '(Pow) reads input "q", where the pattern has "x" again'),
    ("gelu", ERF + HALF_LAST, "1.4142135623730951", "1.5", 'node "scaled" (Div) reads 1.5'),
    ("gelu", ERF + HALF_LAST, "0.5", "0.25", 'node "y" (Mul) reads 0.25'),
    ("gelu", TANH + HALF_LAST, "x, 3", "x, 2", 'node "cube" (Pow) reads 2'),
    ("gelu", FACTORED + HALF_LAST, "0.044715", "0.5", 'node "a" (Mul) reads 0.5'),
    ("attention", CORE, "Softmax", "Softmax<axis=1>", "Softmax is over axis 1, not the last of 3"),
    ("attention", WITH_MASK, "Add(mask, t)", "Tanh(t)", 'node "p" (Softmax) reads "m" from Tanh'),
    (
        "attention",
        WITH_MASK,
        "Div(s, 3)",
        "Div(s, v)",
        '(Div) reads input "v", where the pattern has a constant',
    ),
]


@pytest.mark.parametrize(("name", "body", "old", "new", "expected"), BROKEN)
def test_one_line_says_where_the_pattern_broke(name, body, old, new, expected):
    assert not reasons(body, name)
    [reason] = reasons(body.replace(old, new), name)
    assert expected in reason


ORDINARY = {
    "batch norm": "c = Sub(x, q); p = Add(k, 0.125); d = Sqrt(p); y = Div(c, d)",
    "unit length": "s = Mul(x, x); t = ReduceSum(s); p = Add(t, 1); d = Sqrt(p); y = Div(x, d)",
    "squared error": "d = Sub(x, q); s = Pow(d, 2); m = ReduceMean(s); y = Sqrt(m)",
    "LSTM cell": "f = Sigmoid(x); c = Mul(f, q); t = Tanh(k); s = Add(c, t); y = Mul(v, s)",
    "SwiGLU": "g = Sigmoid(x); s = Mul(x, g); p = Mul(s, q); y = MatMul(p, v)",
    "polynomial": "a = Mul(x, 0.5); b = Add(a, 1); c = Mul(x, b); y = Mul(c, 0.5)",
    "masked product": "c = Less(x, q); w = Where(c, 0, x); y = MatMul(w, v)",
    "classifier": "s = MatMul(q, k); b = Add(s, beta); y = Softmax(b)",
}


@pytest.mark.parametrize("body", ORDINARY.values(), ids=ORDINARY)
@pytest.mark.parametrize("name", PASSES)
def test_an_ordinary_graph_is_no_near_miss(name, body):
    assert not reasons(body, name)
