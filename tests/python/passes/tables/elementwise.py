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

FUSED = "FusedElementwise"
XZ = f"{X}, float[B,S,6] z"
FOUR_SHAPES = f"{X}, float[6] a, float[S,1] b, float[B,1,1] c, float[S,6] d"

CODE = {"step": np.float32(0.03), "zero": np.int8(-7)}
QUANTISED = """q = QuantizeLinear(x, step, zero); a = DequantizeLinear(q, step, zero)
    r = QuantizeLinear(z, step); b = DequantizeLinear(r, step)
    s = Add(a, b); y = QuantizeLinear(s, step, zero)"""

ELEMENTWISE = [
    Case("two steps", X, "a = Abs(x); y = Sqrt(a)", FUSED),
    Case("read twice", X, f"{RAMP} p = Mul(s, r); y = Div(p, 5)", FUSED, feeds=WIDE),
    Case("two branches", XZ, "a = Tanh(x); b = Sigmoid(z); y = Mul(a, b)", FUSED),
    Case("bools", XZ, "m = Greater(x, 0.5); n = Not(m); y = Where(n, x, z)", FUSED),
    Case("casts", X, "m = Less(x, 0); i = Cast<to=7>(m); y = Mul(i, 3i)", FUSED),
    Case("a pool", X, "a = Abs(x); y = GlobalAveragePool(a)", "FusedReduce"),
    Case("quantised", XZ, QUANTISED, f"QuantizeLinear QuantizeLinear {FUSED}", weights=CODE),
    Case("a scale that is fed", f"{X}, float step", "a = Abs(x); y = QuantizeLinear(a, step)"),
    Case("a sum of three", XZ, "y = Sum(x, z, x)", FUSED),
    Case("a mean of halves", "float16[B,6] x, float16[6] z", "y = Mean(x, z, x)", FUSED),
    Case("the first node broadcasts", FOUR_SHAPES, "s = Add(a, b); y = Relu(s)", FUSED),
    Case(
        "four shapes of broadcast",
        FOUR_SHAPES,
        "p = Add(x, a); q = Mul(p, b); r = Sub(q, c); y = Max(r, d)",
        f"{FUSED} Max",
        "steps-fit",
    ),
    Case(
        "more steps than fit",
        X,
        "t0 = Neg(x);" + "".join(f"t{i + 1} = Sin(t{i});" for i in range(18)) + "y = Neg(t18)",
        f"{FUSED} {FUSED}",
        "steps-fit",
    ),
    Case(
        "a constant that adds an axis",
        X,
        "a = Mul(x, deep); y = Relu(a)",
        FUSED,
        weights={"deep": randn(1, 1, 1, 1)},
    ),
    Case("dot products", XZ, "p = Mul(x, z); y = ReduceSum<keepdims=0>(p, [-1])", "FusedReduce"),
    Case("mean of all", XZ, "d = Sub(x, z); p = Pow(d, 2); y = ReduceMean(p)", "FusedReduce"),
    Case("leading axes", FOUR_SHAPES, "p = Mul(x, b); y = ReduceMax(p, [1,0])", "FusedReduce"),
    Case("axes apart", XZ, "p = Mul(x, z); y = ReduceSum(p, [0,2])"),
    Case("no axes", XZ, "p = Mul(x, z); y = ReduceSum<noop_with_empty_axes=1>(p)"),
    Case("terms that are read elsewhere", XZ, "p = Mul(x, z); y = ReduceSum(p)", outputs="y, p"),
    Case("an operand that enlarges", FOUR_SHAPES, "n = Neg(a); y = Add(n, x)", refused="steps-fit"),
    Case("read elsewhere", X, "a = Abs(x); y = Sqrt(a)", refused="private", outputs="y, a"),
    Case("sizes", X, "s = Shape(x); a = Add(s, 1i); y = Mul(a, 2i)"),
    Case(
        "an integer divisor",
        "int64[B,S] x, int64[B,S] z",
        "a = Neg(x); y = Div(a, z)",
        feeds={"z": np.full((2, 5), 3)},
    ),
]
