"""Tables for the lowering of products with constant weights."""

import numpy as np

from helpers.support import randn
from passes.pass_cases import Case

X = "float[B,S,4] x"
HALF = {"w": randn(4, 70, dtype=np.float16)}
WIDEN = "wide = Cast<to=1>(w);"

NARROW_WEIGHTS = [
    Case("a weight", X, f"{WIDEN} y = MatMul(x, wide)", "Linear", weights=HALF),
    Case("an input", f"{X}, float16[B,4,6] w", f"{WIDEN} y = MatMul(x, wide)", "Linear"),
    Case(
        "a table",
        "float[2,70] x",
        f"{WIDEN} rows = Gather(wide, [3,-4]); y = Add(rows, x)",
        "Gather Cast Add",
        weights=HALF,
    ),
    Case("on the left", "float[70,S] x", f"{WIDEN} y = MatMul(wide, x)", weights=HALF),
    Case(
        "with a vector", "float[4] x", f"{WIDEN} y = MatMul(x, wide)", None, "matrices", "y", HALF
    ),
    Case("from float64", f"{X}, double[4,6] w", f"{WIDEN} y = MatMul(x, wide)"),
    Case(
        "to float64",
        X.replace("float", "double"),
        "wide = Cast<to=11>(w); y = MatMul(x, wide)",
        weights=HALF,
    ),
]

SHAPES = {"u": (4, 70), "v": (4, 70), "w": (4, 9), "column": (4, 1), "other": (9, 4)}
WEIGHTS = {name: randn(*shape, seed=i) for i, (name, shape) in enumerate(SHAPES.items())}
GATED = "g = MatMul(x, u); p = MatMul(x, v); y = Mul(g, p)"


def with_weights(name, body, left=None, inputs=X, **others):
    return Case(name, inputs, body, left, weights=WEIGHTS, **others)


MATMUL_GATE = [
    with_weights("bilinear", GATED, "Linear"),
    with_weights("two inputs", GATED.replace("x, v", "z, v"), inputs=f"{X}, float[B,S,4] z"),
    with_weights("a square", "g = MatMul(x, u); y = Mul(g, g)"),
    with_weights("a weight that is fed", GATED.replace("v", "z"), inputs=f"{X}, float[4,70] z"),
    with_weights("one gate for each row", GATED.replace("u)", "column)"), refused="alike-weights"),
    with_weights("the gate is an output", GATED, refused="private", outputs="y, g"),
]

PAIR = "y = MatMul(x, u); z = MatMul(x, w);"

MATMUL_MERGE = [
    with_weights("two", PAIR, "Linear", outputs="y, z"),
    with_weights("three", f"{PAIR} t = MatMul(x, column)", "Linear", outputs="y, z, t"),
    with_weights(
        "four",
        f"{PAIR} t = MatMul(x, column); r = MatMul(x, v)",
        "Linear MatMul",
        outputs="y, z, t, r",
    ),
    with_weights(
        "products of a merged product",
        "z = MatMul(x, w); s = MatMul(z, other); r = Relu(s); y = MatMul(x, u);"
        "t = MatMul(z, other)",
        "Linear Linear Relu",
        outputs="y, r, t",
    ),
    with_weights(
        "two inputs", PAIR.replace("x, w", "t, w"), inputs=f"{X}, float[S,4] t", outputs="y, z"
    ),
    with_weights(
        "a weight that is fed",
        PAIR.replace("w", "t"),
        inputs=f"{X}, float[4,9] t",
        outputs="y, z",
    ),
    with_weights("a vector", PAIR, inputs="float[4] x", outputs="y, z"),
]
