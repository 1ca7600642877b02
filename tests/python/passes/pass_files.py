"""Pass files for the tests of users' passes, and for the fuzzer's first inputs."""

import json


def one_rule(pattern, result, guards=(), *, operators=None, rule=None, **keys):
    """A file with the pass "mine", whose rule is "only"."""
    rule = {"name": "only", "pattern": pattern, "result": result, **(rule or {})}
    file = {"passes": [{"name": "mine", "rules": [rule | {"guards": list(guards)}], **keys}]}
    return file | ({"operators": operators} if operators else {})


def write(folder, file, name="passes.json"):
    path = folder / name
    path.write_text(json.dumps(file))
    return path


def needs(**subjects):
    return {"name": "needs", "needs": subjects}


LOG_SOFTMAX = "s = Softmax<axis=$a>(x); y = Log(s)"
PRODUCT_AND_SUM = "p = MatMul(a, b); y = Add(p, c)"
MATRICES = needs(a={"ranks": [2]}, b={"ranks": [2]})
TWO_RELUS = "y = Concat<axis=$a>(Relu(a), Relu(b))"
NORM = "y = LayerNormalization<axis=$a, epsilon=$e>(Neg(Neg(x)), g)"
ADD_AND_NORM = "sum = Add(a, b); y = RMSNormalization<axis=-1, epsilon=$e>(sum, g)"
ROWS = needs(a={"shape": ["...", "n"]}, b={"shape_of": "a"}, g={"shape": ["n"], "dtype_of": "a"})

# Each is a pattern, a result and guards.
SOUND = {
    "axis": (LOG_SOFTMAX, "y = LogSoftmax<axis=$a>(x)", []),
    "fixed axis": ("y = Log(Softmax<axis=1>(x))", "y = LogSoftmax<axis=1>(x)", []),
    "attribute": (NORM, "y = LayerNormalization<axis=$a, epsilon=$e>(x, g)", []),
    "broadcast": ("y = Sub(Add(x, b), b)", "y = x", [needs(b={"broadcasts_to": "x"})]),
    "bias": (PRODUCT_AND_SUM, "y = Gemm(a, b, c)", [MATRICES, needs(c={"broadcasts_to": "p"})]),
    "concat": (TWO_RELUS, "y = Relu(Concat<axis=$a>(a, b))", []),
    "ties": ("y = Not(Less(a, b))", "y = GreaterOrEqual(a, b)", []),
    "cancellation": ("y = Add(Mul(a, c), Mul(b, c))", "y = Mul(Add(a, b), c)", []),
    "overflow": ("y = Log(Add(Exp(x), 1))", "y = Softplus(x)", []),
    "list": ("e = Exp(x); y = Div(e, ReduceSum<keepdims=1>(e, [-1]))", "y = Softmax(x)", []),
    "scalar": ("y = Mul(MatMul(a, b), $s)", "y = MatMul(Mul(a, $s), b)", []),
    "outputs": ("a, b = Split<axis=$a>(x, s); y = Concat<axis=$a>(a, b)", "y = x", []),
    "intermediate": (ADD_AND_NORM, "y, _, sum = AddRmsNorm<epsilon=$e>(a, b, g)", [ROWS]),
    "reused name": ("t = Neg(x); y = Abs(t)", "t = Mul(x, 1); y = Abs(t)", []),
    "large": (
        "y = Relu(Relu(x))",
        "y = Relu(x)",
        [needs(x={"dtypes": ["bfloat16"], "shape": ["...", 768]})],
    ),
}

# The last is a part of the report.
UNSOUND = {
    "axis": (LOG_SOFTMAX, "y = LogSoftmax<axis=-1>(x)", [], "y: element [0"),
    "dropped axis": ("y = Log(Softmax(x))", "y = LogSoftmax(x)", [], "CHANGES RESULTS"),
    "attribute": (NORM, "y = LayerNormalization<axis=$a>(x, g)", [], "epsilon = "),
    "word": ("y = Gelu(Neg(Neg(x)))", "y = Gelu(x)", [], '"tanh"'),
    "broadcast": ("y = Sub(Add(x, b), b)", "y = x", [], "would be replaced by"),
    "bias": (PRODUCT_AND_SUM, "y = Gemm(a, b, c)", [MATRICES], "does not broadcast"),
    "concat": (TWO_RELUS, "y = Relu(Concat<axis=0>(a, b))", [], "would be replaced by"),
    "ties": ("y = Not(Less(a, b))", "y = Greater(a, b)", [], "is 0, not 1"),
    "bound": ("y = Clip(x, 0, 100)", "y = Relu(x)", [], "not 100"),
    "domain": ("y = Exp(Log(x))", "y = x", [], "nan"),
    "integers": ("y = Mul(Div(a, b), b)", "y = Mul(a, Div(b, b))", [], "int"),
    "rounding": ("y = Cast<to=float32>(Cast<to=float16>(x))", "y = Cast<to=1>(x)", [], "float16"),
    "intermediate": ("t = Neg(x); y = Abs(t)", "y = Abs(x); t = x", [], "output t"),
    "restless": ("y = Add(a, b)", "y = Add(b, a)", [], "never settles"),
}

SCALED_PARTS = {
    "name": "ScaledParts",
    "inputs": ["x", "gain"],
    "outputs": ["y", "total", "same"],
    "attributes": {"factor": 1.0, "axes": [0], "keep": 0, "how": "none"},
    "formula": [
        "curve = Gelu<approximate=$how>(Mul(x, $factor))",
        "total = ReduceSum<keepdims=$keep>(curve, $axes)",
        "y = Add(Mul(curve, gain), Gather(Reshape(Add(x, 0.5), [-1]), 1))",
        "same = x",
    ],
}
FUNCTION_FILES = [
    one_rule(
        [
            "curve = Gelu<approximate=$how>(Mul(x, $f))",
            "y = Add(Mul(curve, gain), Gather(Reshape(Add(x, 0.5), [-1]), 1))",
        ],
        "y = ScaledParts<factor=$f, how=$how, axes=[-1]>(x, gain)",
        ["private"],
        operators=[SCALED_PARTS],
        stage=stage,
    )
    for stage in ("cleanup", "lowering")
]
