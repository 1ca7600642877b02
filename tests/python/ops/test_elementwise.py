"""Elementwise operators against ONNX's reference, on every ordinary dtype that ONNX allows."""

import itertools
import math

import ml_dtypes
import numpy as np
import onnx.defs
import pytest
from onnx import TensorProto, helper

import dougong
from helpers.support import (
    assert_same,
    check,
    node_model,
    ops_after,
    parse,
    randn,
    run_dougong,
    run_onnxruntime,
    run_reference,
)

NEWEST = onnx.defs.onnx_opset_version()
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.float16), BFLOAT16]
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
DTYPES = [*FLOATS, *INTEGERS, np.dtype(bool)]

UNARY = """Abs Neg Sign Ceil Floor Round Sqrt Reciprocal Exp Log Erf Sin Cos Tan Asin Acos Atan Sinh
    Cosh Tanh Asinh Acosh Atanh Not BitwiseNot IsNaN IsInf Relu LeakyRelu Elu Selu Celu Sigmoid
    HardSigmoid HardSwish Softplus Softsign Mish Gelu Swish ThresholdedRelu Expm1 Log1p"""
BINARY = """Add Sub Mul Div Mod Min Max PRelu And Or Xor BitwiseAnd BitwiseOr BitwiseXor Equal Less
    LessOrEqual Greater GreaterOrEqual"""
CASES = [
    *((op, 1, {}) for op in UNARY.split()),
    *((op, 2, {}) for op in BINARY.split()),
    ("IsInf", 1, {"detect_negative": 0}),
    ("IsInf", 1, {"detect_positive": 0}),
    ("LeakyRelu", 1, {"alpha": -2.0}),
    ("Selu", 1, {"alpha": 0.5, "gamma": 3.0}),
    ("Celu", 1, {"alpha": 2.5}),
    ("HardSigmoid", 1, {"alpha": 0.75, "beta": 0.25}),
    ("Gelu", 1, {"approximate": "tanh"}),
    ("Swish", 1, {"alpha": 1.75}),
    ("ThresholdedRelu", 1, {"alpha": 0.5}),
    ("Mod", 2, {"fmod": 1}),
    ("BitShift", 2, {"direction": "LEFT"}),
    ("BitShift", 2, {"direction": "RIGHT"}),
]


def allowed_dtypes(op, index=0):
    schema = onnx.defs.get_schema(op)
    names = {"float32": "float", "float64": "double"}
    types = schema.inputs[index].types
    return [dtype for dtype in DTYPES if f"tensor({names.get(dtype.name, dtype.name)})" in types]


def samples(dtype):
    """Ordinary values, and those at which arithmetic tends to go wrong."""
    if dtype in FLOATS:
        edges = [0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 30, -30, np.inf, -np.inf, np.nan]
        return np.array([*edges, *(3 * randn(23))]).astype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    limits = np.iinfo(dtype)
    small = np.array([0, 1, -1, 2, 3, -3, 7, -11, limits.bits - 1, limits.bits, 64, 100])
    large = np.array([limits.min, limits.min + 1, limits.max - 1, limits.max], dtype)
    return np.concatenate([small.astype(dtype), large])


def check_both_paths(op, inputs, expected=None, *, opset=NEWEST, tolerance=None, **attributes):
    """Without `expected`, the oracle is ONNX's reference, given halves as float32."""
    if expected is None:
        wide = [
            x.astype(np.float32) if x is not None and x.dtype in FLOATS[2:] else x for x in inputs
        ]
        (expected,) = run_reference(*node_model(op, wide, opset=opset, **attributes))
        if expected.dtype in FLOATS:
            with np.errstate(over="ignore"):
                expected = expected.astype(next(x.dtype for x in inputs if x.dtype in FLOATS))
    model, feeds = node_model(op, inputs, opset=opset, **attributes)
    for options in ({}, {"kernels": "reference"}):
        actual = run_dougong(model, feeds, options=options)
        assert_same(actual, [expected], rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("op", "arity", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_every_dtype(op, arity, attributes):
    for dtype in allowed_dtypes(op):
        x = y = samples(dtype)
        if op in ("Div", "Mod") and dtype in INTEGERS:
            y = y[y != 0]
        inputs = [x] if arity == 1 else [np.tile(x[:, None], len(y)), y]
        # ONNX's reference has only float32's precision in these.
        is_rough = op in ("Erf", "Gelu", "HardSwish") and dtype == np.float64
        check_both_paths(op, inputs, tolerance=1e-6 if is_rough else None, **attributes)


@pytest.mark.parametrize("op", ["Floor", "Ceil", "Round", "Neg", "Abs", "Sqrt", "Mod"])
def test_zeros_keep_their_signs(op):
    x = np.array([0, -0.0, 0.25, -0.25, 4, -4], np.float32)
    model, feeds = node_model(
        op, [x, np.float32([[2], [-2]])] if op == "Mod" else [x], opset=NEWEST
    )
    (actual,), (expected,) = run_dougong(model, feeds), run_reference(model, feeds)
    assert_same(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


def test_erf_of_doubles_is_precise():
    x = samples(np.dtype(np.float64))
    check_both_paths("Erf", [x], np.array([math.erf(value) for value in x]), tolerance=1e-15)


@pytest.mark.parametrize("dtype", allowed_dtypes("Shrink"), ids=str)
def test_shrink(dtype):
    x = samples(dtype)
    check_both_paths(
        "Shrink", [x if dtype in FLOATS else x[(x >= 0) & (x <= 100)]], bias=1.5, lambd=2.0
    )


def test_shrink_keeps_all_64_bits():
    x = np.array([2**62 + 3, -(2**62) - 3, 1])
    check_both_paths("Shrink", [x], np.array([2**62 + 1, -(2**62) - 1, 0]), bias=2.0, lambd=1.0)


@pytest.mark.parametrize("base", allowed_dtypes("Pow"), ids=str)
def test_pow(base):
    x = samples(base) if base in FLOATS else np.array([0, 1, -1, 2, -3, 11], base)
    for exponent in allowed_dtypes("Pow", 1):
        for y in ([[0], [1], [2], [5]], 2, [[3]]):
            expected = np.power(x.astype(np.float64), y)
            with np.errstate(over="ignore"):
                check_both_paths("Pow", [x, np.array(y, exponent)], expected.astype(base))


def test_pow_of_integers_is_exact():
    x, y = np.array([3, 3, -1, -1, 1, 2]), np.array([39, 41, -3, -4, -5, -1])
    check_both_paths("Pow", [x, y], np.array([3**39, 3**41 - 2 * 2**64, -1, 1, 1, 0]))


@pytest.mark.parametrize("dtype", allowed_dtypes("Clip"), ids=str)
def test_clip(dtype):
    two, seven = np.array(2, dtype), np.array(7, dtype)
    for bounds in ([], [two], [None, seven], [two, seven], [seven, two]):
        check_both_paths("Clip", [samples(dtype), *bounds])


@pytest.mark.parametrize("bounds", [{}, {"min": -1.0}, {"max": 0.5}, {"min": -1.0, "max": 0.5}])
def test_clip_of_old_opsets(bounds):
    x = np.append(randn(40), np.float32([np.inf, -np.inf]))
    check(*node_model("Clip", [x], opset=7, **bounds), oracle=run_onnxruntime)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_where(dtype):
    x = samples(dtype)
    check_both_paths("Where", [randn(3, 1, len(x)) > 0, x, x[:, None]])


@pytest.mark.parametrize("op", ["Min", "Max", "Sum", "Mean"])
@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_any_number_of_inputs(op, count):
    shapes = [(3,), (), (4, 1), (2, 1, 1), (4, 3)][:count]
    for dtype in FLOATS:
        inputs = [randn(*shape, dtype=dtype) for shape in shapes]
        stacked = np.stack(np.broadcast_arrays(*inputs)).astype(np.float64)
        check_both_paths(op, inputs, getattr(np, op.lower())(stacked, axis=0).astype(dtype))


def test_mean_of_halves_does_not_overflow():
    x = np.full(5, 60000, np.float16)
    check_both_paths("Mean", [x, x, x], x)


def test_an_input_that_is_read_again_is_not_overwritten():
    text = "g (float[9] x) => (float[9] y) { a = Neg(x) b = Exp(x) s = Sum(a, b, a, b) y = Abs(s) }"
    check(parse(text), {"x": randn(9)}, optimize=False)


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_cast(source):
    for target in DTYPES:
        x = samples(source)
        if source in FLOATS and target in INTEGERS:  # ONNX leaves what does not fit undefined
            x = x[np.isfinite(x)]
            x = x[x.astype(np.float64) >= np.iinfo(target).min]
        with np.errstate(all="ignore"):
            expected = x.astype(target)
        check_both_paths(
            "Cast", [x], expected, tolerance=0, to=helper.np_dtype_to_tensor_dtype(target)
        )
        check_both_paths("CastLike", [x, np.zeros((0, 2), target)], expected, tolerance=0)


def test_random_broadcasts():
    rng = np.random.default_rng(0)
    for _ in range(60):
        shape = rng.choice([0, 1, 2, 3, 5, 70], rng.integers(5), p=[0.05, 0.15, 0.2, 0.2, 0.2, 0.2])
        shapes = [np.where(rng.random(len(shape)) < 0.3, 1, shape)[rng.integers(2) :] for _ in "ab"]
        if shape.prod() < 50_000:
            a, b = (randn(*dims, seed=seed) for seed, dims in enumerate(shapes))
            check_both_paths("Sub", [a, b], a - b, tolerance=0)


# ---- Shape arithmetic ----

FOLLOWED = "Add Sub Mul Div Mod Min Max Equal Less LessOrEqual Greater GreaterOrEqual"


@pytest.mark.parametrize("op", FOLLOWED.split())
def test_arithmetic_on_symbolic_sizes(op):
    model = parse(
        f"""g (float[N,M,3] x) => (int64[3] y, int64[3] z) {{
            s = Shape(x) t = Mul(s, scale) u = Add(t, offset)
            a = {op}(u, divisors) y = Cast<to=7>(a)
            b = Abs(u) c = Add(b, one) d = Neg(s) e = {op}(d, c) z = Cast<to=7>(e)
        }}""",
        scale=np.array([2, -1, 5]),
        offset=np.array([0, 2, -20]),
        divisors=np.array([2, -3, 4]),
        one=np.array(1),
    )
    session = check(model, {"x": randn(1, 1, 3)})
    for n, m in itertools.product([0, 1, 2, 7], repeat=2):
        feeds = {"x": randn(n, m, 3)}
        assert_same(session.run(None, feeds), run_reference(model, feeds))


def test_the_shape_arithmetic_of_expand_leaves_the_graph():
    model = parse(
        """g (float[N,M] x, float[1,M] row) => (float[N,M] y) {
            shape = Shape(x) rank = Shape(shape)
            ones = ConstantOfShape<value = int64[1] {1}>(rank) keep = Mul(ones, minus_one)
            is_kept = Equal(shape, keep) target = Where(is_kept, ones, shape)
            y = Expand(row, target)
        }""",
        minus_one=np.array(-1),
    )
    session = check(model, {"x": randn(3, 4), "row": randn(1, 4)})
    assert not {"Mul", "Equal", "Where"} & ops_after(session).keys()


@pytest.mark.parametrize("op", ["Add", "Mul", "Div", "Mod", "Less"])
@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_constants_wrap_as_in_execution(op, dtype):
    x = samples(dtype)
    check(*node_model(op, [x, np.where(x == 0, 5, x)[::-1]], constants=[0, 1]))


# ---- Refusals ----

INTS = np.array([4, 0, 2])
REFUSALS = [
    ("Div", [INTS, INTS], {}, "division by zero: element 1"),
    ("Mod", [INTS, INTS], {}, "division by zero: element 1"),
    ("Mod", [INTS, INTS], {"fmod": 2}, "fmod is 2"),
    ("Add", [randn(2, 3), randn(4)], {}, r"\[2, 3\] and \[4\] do not broadcast"),
    ("Max", [randn(1), randn(3), randn(4)], {}, "do not broadcast"),
    ("Add", [randn(3), INTS], {}, "int64"),
    ("Sqrt", [INTS], {}, "int64"),
    ("PRelu", [randn(3), randn(2, 3)], {}, "slope has shape"),
    ("Clip", [randn(3), randn(3)], {}, "must be a scalar"),
    ("Gelu", [randn(3)], {"approximate": "fast"}, '"fast"'),
    ("BitShift", [INTS, INTS], {"direction": "UP"}, '"UP"'),
    ("Cast", [INTS], {"to": TensorProto.STRING}, "string"),
    ("Cast", [INTS], {"to": TensorProto.FLOAT8E5M2FNUZ}, "float8_e5m2fnuz"),
    ("Cast", [INTS], {"to": 2**40}, f"{2**40} is unknown"),
]


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(("op", "inputs", "attributes", "message"), REFUSALS)
def test_refusals_name_the_node(op, inputs, attributes, message, constant):
    constants = range(len(inputs)) if constant else ()
    with pytest.raises(dougong.Error, match=f'node "node" .*{message}'):
        run_dougong(*node_model(op, inputs, constants=constants, **attributes))


@pytest.mark.parametrize(
    "body",
    [
        "y = And(a, b)",
        "y = Xor(a, b)",
        "y = Equal(a, b)",
        "y = Not(a)",
        "t = Not(b) y = Where(b, a, t)",
        "y = Identity(a)",
        "y = Concat<axis=0>(a, b)",
        "y = ReduceMin(a)",
        "y = Compress(b, a)",
    ],
)
def test_any_byte_but_zero_is_true(body):
    model = parse(f"g (bool[N] a, bool[N] b) => (bool[M] y) {{ {body} }}")
    a, b = np.random.default_rng(0).choice(np.uint8([0, 1, 2, 255]), (2, 203))
    [actual] = run_dougong(model, {"a": a.view(bool), "b": b.view(bool)})
    [expected] = run_reference(model, {"a": a != 0, "b": b != 0})
    assert actual.tobytes() == expected.tobytes()
    assert a.max() == 255
