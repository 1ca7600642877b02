"""Tables for the passes that fuse elementwise nodes."""

import numpy as np

from helpers.support import randn
from passes.pass_cases import Case

X = "float[B,S,6] x"
RAMP = "s = Add(x, 3); r = Clip(s, 0, 6);"
WIDE = {"x": 4 * randn(2, 5, 6)}

SWISH = [
    Case("silu", X, "g = Sigmoid(x); y = Mul(g, x)", "Swish"),
    Case("paddle", X, f"{RAMP} p = Mul(x, r); y = Div(p, 6)", "HardSwish", feeds=WIDE),
    Case("divided first", X, f"{RAMP} g = Div(r, 6); y = Mul(g, x)", "HardSwish", feeds=WIDE),
    Case(
        "torch",
        X,
        "g = HardSigmoid<alpha=0.16666667>(x); y = Mul(x, g)",
        "HardSwish",
        feeds=WIDE,
    ),
    Case("another slope", X, "g = HardSigmoid(x); y = Mul(x, g)"),
    Case("another divisor", X, f"{RAMP} p = Mul(x, r); y = Div(p, 5)"),
    Case("another gate", f"{X}, float[6] z", "g = Sigmoid(z); y = Mul(g, x)"),
    Case("float64", "double[6] x", "g = Sigmoid(x); y = Mul(g, x)", dtype=np.float64),
    Case("read elsewhere", X, "g = Sigmoid(x); y = Mul(g, x)", refused="private", outputs="y, g"),
]
