"""Tables for the fusions whose results are saved: the norms and GELU."""

from functools import partial

import numpy as np

from helpers.support import randn
from passes.pass_cases import Case

X = "float[B,S,6] x"
CUBE = "float[6,6,6] x"  # every axis fits every other, so a look-alike is still a valid graph
PARAMETERS = {"gamma": randn(6, seed=1), "beta": randn(6, seed=2)}


LAYER = """mean = ReduceMean(x, [-1]); centred = Sub(x, mean); square = Pow(centred, 2);
    variance = ReduceMean(square, [-1]); padded = Add(variance, 0.125);
    deviation = Sqrt(padded); normal = Div(centred, deviation);
    scaled = Mul(normal, gamma); y = Add(scaled, beta)"""


def norm(name, left=None, *, body=LAYER, inputs=X, weights=PARAMETERS, changes=(), **keywords):
    """A spelled-out norm, with some of its text replaced."""
    for old, new in dict(changes).items():
        assert old in body
        body = body.replace(old, new)
    return Case(name, inputs, body, left, weights=weights, **keywords)


def parameters(*shape, dtype=np.float32):
    return {name: randn(*shape, dtype=dtype, seed=i) for i, name in enumerate(PARAMETERS)}


NORM = "LayerNormalization"
DIVISION = "normal = Div(centred, deviation)"

LAYER_NORM = [
    norm("plain", NORM),
    norm("square as a product", NORM, changes={"Pow(centred, 2)": "Mul(centred, centred)"}),
    norm(
        "reciprocal",
        NORM,
        changes={DIVISION: "r = Reciprocal(deviation); normal = Mul(r, centred)"},
    ),
    norm("one over", NORM, changes={DIVISION: "r = Div(1, deviation); normal = Mul(centred, r)"}),
    norm("positive axis", NORM, changes={"square, [-1]": "square, [2]"}),
    norm("two axes", NORM, inputs=CUBE, weights=parameters(6, 6), changes={"[-1]": "[2,1]"}),
    norm("every axis", NORM, inputs="float[6] x", changes={", [-1]": ""}),
    norm("no bias", NORM, changes={"; y = Add(scaled, beta)": "", "scaled =": "y ="}),
    norm("no scale", NORM, changes={"scaled = Mul(normal, gamma);": "", "scaled": "normal"}),
    norm("parameters of rank 3", NORM, weights=parameters(1, 1, 6)),
    norm("large mean", NORM, feeds={"x": randn(2, 5, 6) + 1000}, tolerance=1e-3),
    norm(
        "float16",
        NORM,
        inputs="float16[B,6] x",
        weights=parameters(6, dtype=np.float16),
        dtype=np.float16,
        tolerance=1e-2,
    ),
    norm(
        "float64",
        inputs="double[B,6] x",
        weights=parameters(6, dtype=np.float64),
        dtype=np.float64,
        refused="dtype",
    ),
    norm("inner axis", inputs=CUBE, changes={"[-1]": "[1]"}, refused="last-axes"),
    norm("two different axes", inputs=CUBE, changes={"x, [-1]": "x, [1]"}, refused="last-axes"),
    norm(
        "no axis",
        changes={"ReduceMean": "ReduceMean<noop_with_empty_axes=1>", ", [-1]": ""},
        refused="last-axes",
    ),
    norm(
        "no keepdims",
        inputs=CUBE,
        changes={"ReduceMean": "ReduceMean<keepdims=0>"},
        refused="keepdims",
    ),
    norm("another exponent", changes={"centred, 2": "centred, 4"}, refused="pattern"),
    norm("mean minus x", changes={"Sub(x, mean)": "Sub(mean, x)"}),
    norm("symbolic row", inputs="float[6,S] x", weights=parameters(5), refused="fixed-row"),
    norm(
        "huge row",
        inputs="float[1,300000] x",
        weights=parameters(1),
        refused="fixed-row",
        tolerance=1e-4,
    ),
    norm(
        "an epsilon for each column",
        weights=PARAMETERS | {"epsilon": np.arange(1, 7, dtype=np.float32)},
        changes={"0.125": "epsilon"},
        refused="scalar-epsilon",
    ),
    norm(
        "an epsilon that adds an axis",
        weights=PARAMETERS | {"epsilon": np.ones([1] * 4, np.float32)},
        changes={"0.125": "epsilon"},
        refused="scalar-epsilon",
    ),
    norm("the mean is an output", outputs="y, mean", refused="private"),
    norm(
        "the unscaled norm is an output",
        f"{NORM} Mul Add",
        outputs="y, normal",
        refused="sole-reader",
    ),
    norm(
        "a scale for each row",
        f"{NORM} Mul Add",
        inputs=CUBE,
        weights=parameters(6, 1),
        refused="parameter-shape",
    ),
    norm(
        "squared",
        f"{NORM} Mul Add",
        inputs="float[6] x",
        changes={"normal, gamma": "normal, normal"},
        refused="sole-reader",
    ),
    Case(
        "scaled twice", X, "n = LayerNormalization(x, gamma); y = Mul(n, beta)", weights=PARAMETERS
    ),
]

RMS = """square = Pow(x, 2); variance = ReduceMean(square, [-1]); padded = Add(variance, 0.125);
    deviation = Sqrt(padded); inverse = Reciprocal(deviation); normal = Mul(x, inverse);
    y = Mul(gamma, normal)"""
# As Llama and Mixtral are exported in half precision.
CAST_RMS = "x = Cast<to=1>(h);" + RMS.replace(
    "y = Mul(gamma, normal)", "back = Cast<to=10>(normal); y = Mul(gamma, back)"
)
RMS_OP = "RMSNormalization"

rms = partial(norm, body=RMS)
half_rms = partial(
    norm, body=CAST_RMS, inputs="float16[B,6] h", weights=parameters(6, dtype=np.float16)
)

RMS_NORM = [
    rms("reciprocal", RMS_OP),
    rms("one over", RMS_OP, changes={"Reciprocal(": "Div(1, "}),
    rms(
        "division",
        RMS_OP,
        changes={"inverse = Reciprocal(deviation);": "", "Mul(x, inverse)": "Div(x, deviation)"},
    ),
    rms(
        "power",
        RMS_OP,
        changes={"deviation = Sqrt(padded);": "", "Reciprocal(deviation)": "Pow(padded, -0.5)"},
    ),
    rms("square as a product", RMS_OP, changes={"Pow(x, 2)": "Mul(x, x)"}),
    rms("two axes", RMS_OP, inputs=CUBE, weights=parameters(6, 6), changes={"[-1]": "[1,2]"}),
    rms("inner axis", inputs=CUBE, changes={"[-1]": "[1]"}, refused="last-axes"),
    rms(
        "no keepdims",
        inputs=CUBE,
        changes={"ReduceMean": "ReduceMean<keepdims=0>"},
        refused="keepdims",
    ),
    rms("another exponent", changes={"x, 2": "x, 4"}, refused="pattern"),
    rms(
        "another tensor",
        inputs=f"{X}, float[6] w",
        changes={"x, inverse": "w, inverse"},
        refused="pattern",
    ),
    half_rms("casts", RMS_OP),
    half_rms(
        "casts to another dtype",
        f"Cast {RMS_OP} Cast Mul",
        inputs="bfloat16[B,6] h",
        refused="round-trip",
    ),
    half_rms(
        "casts from float64",
        f"Cast {RMS_OP} Cast Mul",
        inputs="double[B,6] h",
        refused="round-trip",
    ),
]

ERF = "scaled = Div(x, 1.4142135623730951); curve = Erf(scaled);"
TANH = """cube = Pow(x, 3); cubic = Mul(0.044715, cube); sum = Add(x, cubic);
    scaled = Mul(0.7978845608028654, sum); curve = Tanh(scaled);"""
FACTORED = """a = Mul(x, 0.044715); b = Mul(a, x); c = Add(1, b); d = Mul(x, 0.7978845608);
    scaled = Mul(d, c); curve = Tanh(scaled);"""
HALF_LAST = "gate = Add(curve, 1); product = Mul(x, gate); y = Mul(product, 0.5)"
HALF_OF_X = "gate = Add(1, curve); half = Mul(0.5, x); y = Mul(half, gate)"
HALF_OF_GATE = "gate = Add(curve, 1); half = Div(gate, 2); y = Mul(x, half)"

CURVES = {
    "erf": ERF,
    "erf of a product": ERF.replace("Div(x, 1.4142135623730951)", "Mul(x, 0.70710678)"),
    "tanh": TANH,
    "tanh of products": TANH.replace("cube = Pow(x, 3)", "s = Mul(x, x); cube = Mul(x, s)"),
    "factored tanh": FACTORED,
}
HALVES = {"half last": HALF_LAST, "half of x": HALF_OF_X, "half of the gate": HALF_OF_GATE}

GELU = [
    *(
        Case(f"{curve}, {half}", X, CURVES[curve] + HALVES[half], "Gelu")
        for curve in CURVES
        for half in HALVES
    ),
    Case(
        "another slope", X, ERF.replace("1.4142135623730951", "1.41") + HALF_LAST, refused="pattern"
    ),
    Case("another cubic", X, TANH.replace("0.044715", "0.045") + HALF_LAST, refused="pattern"),
    Case(
        "another gate", f"{X}, float[6] w", ERF.replace("x,", "w,") + HALF_LAST, refused="pattern"
    ),
    Case("the curve is an output", X, ERF + HALF_LAST, refused="private", outputs="y, curve"),
]

ADDENDS = "float[B,S,6] a, float[B,S,6] b"
ADD_NORM = "sum = Add(a, b); y = LayerNormalization<epsilon=0.25>(sum, gamma, beta)"


def add_norm(name, left=None, *, inputs=ADDENDS, body=ADD_NORM, weights=PARAMETERS, **keywords):
    return Case(name, inputs, body, left, weights=weights, **keywords)


ADD_LAYER_NORM = [
    add_norm("plain", "AddLayerNorm"),
    add_norm("no beta", "AddLayerNorm", body=ADD_NORM.replace(", beta", "")),
    add_norm("one tensor twice", "AddLayerNorm", body=ADD_NORM.replace("(a, b)", "(a, a)")),
    add_norm(
        "statistics", "AddLayerNorm", body=ADD_NORM.replace("y =", "y, m, r ="), outputs="y, m, r"
    ),
    add_norm(
        "two axes",
        "AddLayerNorm",
        inputs="float[B,5,6] a, float[B,5,6] b",
        body=ADD_NORM.replace("<", "<axis=1, "),
        weights=parameters(5, 6),
    ),
    add_norm(
        "pre-norm",
        "AddLayerNorm Neg Mul",
        body="sum = Add(a, b); early = Neg(sum); n = LayerNormalization(sum, gamma, beta);"
        "y = Mul(n, early)",
    ),
    add_norm(
        "float16",
        "AddLayerNorm",
        inputs=ADDENDS.replace("float", "float16"),
        weights=parameters(6, dtype=np.float16),
        tolerance=1e-2,
    ),
    add_norm(
        "float64",
        inputs=ADDENDS.replace("float", "double"),
        weights=parameters(6, dtype=np.float64),
        refused="dtype",
        tolerance=1e-5,
    ),
    add_norm("broadcast", inputs="float[B,S,6] a, float[1,S,6] b", refused="same-shape"),
    add_norm(
        "sizes that may differ",
        inputs="float[B,6] a, float[T,6] b",
        feeds={"b": randn(1, 6)},
        refused="same-shape",
    ),
    add_norm("rank 9", inputs=ADDENDS.replace("B,S", "1,1,1,1,1,1,B,S"), refused="same-shape"),
    add_norm("parameters of rank 3", weights=parameters(1, 1, 6), refused="parameter-shape"),
    add_norm(
        "gamma from the sum",
        body="sum = Add(a, b); g = ReduceMean<keepdims=0>(sum, [0,1]);"
        "y = LayerNormalization(sum, g, beta)",
        refused="no-cycle",
    ),
    add_norm(
        "the sum is gamma",
        inputs="float[6] a, float[6] b",
        body=ADD_NORM.replace("gamma", "sum"),
        refused="no-cycle",
    ),
]

ADD_RMS = "sum = Add(a, b); y = RMSNormalization<epsilon=0.25>(sum, gamma)"

add_rms = partial(add_norm, body=ADD_RMS, opset=23)

ADD_RMS_NORM = [
    add_rms("plain", "AddRmsNorm"),
    add_rms(
        "the default epsilon",
        "AddRmsNorm",
        body=ADD_RMS.replace("<epsilon=0.25>", ""),
        feeds={name: randn(2, 5, 6) / 1000 for name in "ab"},
    ),
    add_rms("pre-norm", "AddRmsNorm Mul", body=f"{ADD_RMS}; z = Mul(y, sum)", outputs="z"),
    add_rms("broadcast", inputs="float[B,S,6] a, float[6] b", refused="same-shape"),
    add_rms("one scale for all", weights=parameters(1), refused="parameter-shape"),
    add_rms("gamma of another dtype", weights=parameters(6, dtype=np.float16), refused="dtype"),
]
