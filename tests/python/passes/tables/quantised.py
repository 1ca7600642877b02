"""Tables for the passes that put quantised products on the kernels for narrow weights."""

import ml_dtypes
import numpy as np

from helpers.support import randn
from passes.pass_cases import Case


def codes(*shape, dtype=np.uint8):
    """Integers from the dtype's whole range, which depend only on the shape."""
    limits = ml_dtypes.iinfo(dtype)
    drawn = np.random.default_rng([1, *shape]).integers(limits.min, limits.max + 1, shape)
    return np.asarray(drawn).astype(dtype)


def scales(*shape):
    return np.asarray(np.random.default_rng([2, *shape]).uniform(0.01, 0.05, shape), np.float32)


def weight(shape, terms, dtype=np.int8):
    zero_points = codes(*terms, dtype=dtype)
    return {"w": codes(*shape, dtype=dtype), "ws": scales(*terms) / 16, "wz": zero_points}


X = "float[B,S,40] x"
DYNAMIC = (
    "q, qs, qz = DynamicQuantizeLinear(x); s = Mul(qs, ws); p = MatMulInteger(q, w, qz, wz);"
    "r = Cast<to=1>(p); y = Mul(r, s)"
)
INTEGER = "DynamicQuantizeLinear Linear"
PER_TENSOR, PER_COLUMN = weight((40, 70), ()), weight((40, 70), (70,))

QUANTIZED_MATMUL = [
    Case("one scale", X, DYNAMIC, INTEGER, weights=PER_TENSOR),
    Case("a scale for each column", X, DYNAMIC, INTEGER, weights=PER_COLUMN),
    Case("unsigned weights", X, DYNAMIC, INTEGER, weights=weight((40, 70), (70,), np.uint8)),
    Case("no zero points", X, DYNAMIC.replace(", qz, wz)", ")"), INTEGER, weights=PER_TENSOR),
    Case(
        "a scale for each row",
        "float[3,40] x",
        DYNAMIC,
        refused="scale-shape",
        weights=PER_TENSOR | {"ws": scales(3, 1)},
    ),
    Case(
        "a scale that raises the rank",
        X,
        DYNAMIC,
        refused="scale-shape",
        weights=PER_TENSOR | {"ws": scales(1, 1, 1, 1)},
    ),
    Case("a vector", X, DYNAMIC, refused="matrices", weights=weight((40,), ())),
    Case(
        "float64",
        X,
        DYNAMIC.replace("Cast<to=1>(p)", "Cast<to=11>(p); t = Cast<to=11>(s)").replace(
            "r, s", "r, t"
        ),
        refused="float32",
        weights=PER_TENSOR,
    ),
    Case("sums that are read", X, DYNAMIC, refused="private", outputs="y, p", weights=PER_TENSOR),
]

MATMUL_QUANTIZE = [Case("alone", X, DYNAMIC, "Linear", weights=PER_COLUMN)]

ROUNDED = "q = QuantizeLinear(x, xs, xz); a = DequantizeLinear(q, xs, xz);"
OF_X = {"xs": np.float32(0.03), "xz": np.uint8(120)}
ALONE = "b = DequantizeLinear(w, ws, wz); y = MatMul(x, b)"
BOTH = ROUNDED + ALONE.replace("(x, b)", "(a, b)")
NBITS = "Linear"


def along(body, axis, block_size=0):
    return body.replace("Linear(w", f"Linear<axis={axis}, block_size={block_size}>(w")


DEQUANTIZE_LATE = [
    Case("both", X, BOTH, "QuantizeLinear Linear", weights=OF_X | PER_TENSOR),
    Case("both, by column", X, BOTH, "QuantizeLinear Linear", weights=OF_X | PER_COLUMN),
    Case(
        "two activations",
        "float[B,5,5] x",
        f"{ROUNDED} y = MatMul(a, a)",
        "QuantizeLinear Linear",
        weights=OF_X,
    ),
    Case(
        "sums of any length",
        "float[B,S,S] x",
        f"{ROUNDED} y = MatMul(a, a)",
        refused="exact-sums",
        weights=OF_X,
    ),
    Case(
        "sums beyond int32",
        "uint8[1,33026] x",
        "a = DequantizeLinear(x, 0.5); b = DequantizeLinear(w, 0.5); y = MatMul(a, b)",
        f"DequantizeLinear {NBITS}",
        weights={"w": np.full((33026, 1), 255, np.uint8)},
        feeds={"x": np.full((1, 33026), 255, np.uint8)},
        tolerance=1e-3,
    ),
    Case(
        "both, but b in blocks",
        X,
        along(BOTH, 0, 16),
        f"QuantizeLinear DequantizeLinear {NBITS}",
        weights=OF_X | weight((40, 70), (3, 70)),
    ),
    Case("weight", X, ALONE, NBITS, weights=PER_TENSOR),
    Case("weight, by column", X, ALONE, NBITS, weights=weight((40, 70), (70,), np.uint8)),
    Case("no zero point", "float[40] x", ALONE.replace(", wz", ""), NBITS, weights=PER_COLUMN),
    Case("int4", X, ALONE, NBITS, weights=weight((40, 7), (), ml_dtypes.int4)),
    Case(
        "int4 in blocks",
        "float[B,37] x",
        along(ALONE, 0, 8),
        NBITS,
        weights=weight((37, 71), (5, 71), ml_dtypes.int4),
    ),
    Case(
        "uint4 in one block",
        X,
        along(ALONE, 0, 41),
        NBITS,
        weights=weight((40, 7), (1, 7), ml_dtypes.uint4),
    ),
    Case(
        "scales along k", X, along(ALONE, 0), refused="granularity", weights=weight((40, 7), (40,))
    ),
    Case(
        "blocks along n",
        X,
        along(ALONE, 1, 8),
        refused="granularity",
        weights=weight((40, 16), (40, 2)),
    ),
    Case(
        "odd blocks", X, along(ALONE, 0, 10), refused="granularity", weights=weight((40, 7), (4, 7))
    ),
    Case(
        "int16",
        X,
        ALONE,
        refused="narrow-weight",
        weights=weight((40, 7), (), np.int16),
        tolerance=1e-3,
    ),
    Case(
        "table",
        "int64[2,2] i",
        "t = DequantizeLinear(w, ws, wz); y = Gather(t, i)",
        "Gather DequantizeLinear",
        weights=PER_TENSOR,
        feeds={"i": np.array([[0, 39], [-1, 5]])},
    ),
    Case(
        "a table with a scale for each column",
        "int64[2] i",
        "t = DequantizeLinear(w, ws, wz); y = Gather(t, i)",
        weights=PER_COLUMN,
        feeds={"i": np.array([0, 39])},
    ),
]

# For the whole pipeline.
BIAS = {"bias": randn(70)}
TAIL = "; u = Add(y, bias); v = Relu(u); z = Add(v, skip)"
WITH_SKIP = f"{X}, float[B,S,70] skip"
TRANSPOSED = "b = DequantizeLinear<axis=0>(w, ws, wz);"
WITH_EPILOGUES = [
    Case("dynamic", WITH_SKIP, DYNAMIC + TAIL, "Linear", outputs="z", weights=PER_COLUMN | BIAS),
    Case("weight", WITH_SKIP, ALONE + TAIL, NBITS, outputs="z", weights=PER_COLUMN | BIAS),
    Case(
        "both",
        WITH_SKIP,
        BOTH + TAIL,
        "QuantizeLinear Linear",
        outputs="z",
        weights=OF_X | PER_COLUMN | BIAS,
    ),
    Case(
        "gemm",
        "float[S,40] x",
        f"{ROUNDED} {TRANSPOSED} c = DequantizeLinear(bias, xs);"
        "y = Gemm<transB=1, alpha=0.5>(a, b, c)",
        "QuantizeLinear Linear",
        weights=OF_X | weight((70, 40), (70,)) | {"bias": np.arange(70, dtype=np.int32)},
    ),
    Case(
        "a transposed weight in blocks",
        X,
        "b = DequantizeLinear<axis=1, block_size=16>(w, ws, wz); t = Transpose(b);y = MatMul(x, t)",
        NBITS,
        weights=weight((70, 40), (70, 3), ml_dtypes.uint4),
    ),
    Case(
        "a weight that is folded after all",
        X,
        along(ALONE, 0),
        "MatMul",
        weights=weight((40, 7), (40,)),
    ),
]
