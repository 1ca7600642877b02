"""Tables for the fusions that only the CPU knows: attention and the matrix product's."""

import numpy as np

from helpers.support import randn
from passes.pass_cases import Case

QKV = "float[B,4,S,8] q, float[B,4,8,T] k, float[B,4,T,6] v"
MASKED = f"{QKV}, float[B,1,1,T] mask"
CORE = "s = MatMul(q, k); p = Softmax(s); y = MatMul(p, v)"
WITH_MASK = "s = MatMul(q, k); t = Div(s, 3); m = Add(mask, t); p = Softmax(m); y = MatMul(p, v)"
WITHOUT_NANS = WITH_MASK.replace("y = MatMul(p", "n = IsNaN(p); w = Where(n, 0, p); y = MatMul(w")
FUSED = "FusedAttention"

HIDDEN_ROW = np.zeros((2, 1, 1, 3), np.float32)
HIDDEN_ROW[0, ..., 1] = HIDDEN_ROW[1] = -np.inf

ATTENTION = [
    Case("core", QKV, CORE, FUSED),
    Case("matrices", "float[S,8] q, float[8,T] k, float[T,6] v", CORE, FUSED),
    Case("shared keys", "float[B,4,S,8] q, float[B,1,8,T] k, float[1,1,T,6] v", CORE, FUSED),
    Case("scale and mask", MASKED, WITH_MASK, FUSED),
    Case("negative scale", MASKED, WITH_MASK.replace("Div(s, 3)", "Mul(-2, s)"), FUSED),
    Case("mask of rank 2", f"{QKV}, float[S,T] mask", WITH_MASK, FUSED),
    Case("a hidden row gives NaN", MASKED, WITH_MASK, FUSED, feeds={"mask": HIDDEN_ROW}),
    Case("a hidden row gives zeros", MASKED, WITHOUT_NANS, FUSED, feeds={"mask": HIDDEN_ROW}),
    Case(
        "a hidden row gives ones",
        MASKED,
        WITHOUT_NANS.replace("n, 0", "n, 1"),
        refused="pattern",
        feeds={"mask": HIDDEN_ROW},
    ),
    Case(
        "everything around it",
        "float[B,S,4,8] a, float[B,T,4,8] b, float[B,T,4,6] c",
        "a1 = Transpose<perm=[0,2,1,3]>(a); q = Mul(a1, 0.5); b1 = Transpose<perm=[0,2,1,3]>(b);"
        "b2 = Div(b1, 4); k = Transpose<perm=[0,1,3,2]>(b2); v = Transpose<perm=[0,2,1,3]>(c);"
        f"{CORE}; z = Transpose<perm=[0,2,1,3]>(y)",
        FUSED,
        outputs="z",
    ),
    Case(
        "unusual perms",
        "float[3,3,3] a, float[3,3,3] b",
        "q = Transpose(a); k = Transpose<perm=[1,2,0]>(b); v = Transpose<perm=[2,0,1]>(b);"
        f"{CORE}; y1 = Transpose<perm=[1,2,0]>(y); z = Transpose<perm=[1,0,2]>(y1)",
        FUSED,
        outputs="z",
    ),
    Case(
        "one tensor on every port",
        "float[2,4,4] x",
        "h = Mul(x, 0.5); t = Transpose<perm=[0,2,1]>(h); s = MatMul(t, t); p = Softmax(s);"
        "y = MatMul(p, t)",
        f"Mul {FUSED}",
    ),
    Case(
        "a scale for each feature",
        QKV.replace(" q,", " x,"),
        f"q = Mul(x, w); {CORE}",
        f"Mul {FUSED}",
        refused="scalar-scale",
        weights={"w": randn(8)},
    ),
    Case(
        "a scale for each head",
        MASKED,
        WITH_MASK.replace("s, 3", "s, w"),
        refused="scalar-scale",
        weights={"w": np.arange(1, 5, dtype=np.float32).reshape(4, 1, 1)},
    ),
    Case(
        "a scale of zero",
        MASKED,
        WITH_MASK.replace("Div(s, 3)", "Mul(s, 0)"),
        refused="scalar-scale",
    ),
    Case("another axis", QKV, CORE.replace("Softmax", "Softmax<axis=2>"), refused="last-axis"),
    Case("keys of lower rank", QKV.replace("B,4,8,T", "8,T"), CORE, refused="one-rank"),
    Case("a vector of values", "float[S,8] q, float[8,T] k, float[T] v", CORE, refused="one-rank"),
    Case("a larger mask", MASKED.replace("B,4,", "1,4,"), WITH_MASK, FUSED),
    Case("a mask of higher rank", f"{QKV}, float[2,1,1,1,T] mask", WITH_MASK, refused="mask-shape"),
    Case("float64", QKV.replace("float", "double"), CORE, refused="float32"),
    Case("the weights are an output", QKV, CORE, refused="private", outputs="y, p"),
    Case(
        "the result is also read as it is",
        QKV,
        f"{CORE}; z = Transpose(y)",
        f"{FUSED} Transpose",
        refused="private",
        outputs="y, z",
    ),
]

OPERANDS = "float[B,S,4] a, float[4,6] b, float[6] bias, float[B,S,6] r"
BIASED = "p = MatMul(a, b); s = Add(bias, p);"
MATRICES = "float[4,3] a, float[6,4] b"
GEMM = "Gemm<transA=1, transB=1, alpha=0.5>"
PRODUCT = "Linear"
FLAT = "float[6,4] a, float[4,6] b, float[6] c"
VIEWED = "p = Gemm(a, b, c); v = Reshape(p, [2,3,-1]);"
REGROUPED = f"Slice Concat Reshape {PRODUCT}"
ACTIVATIONS = ["Relu", "Gelu", 'Gelu<approximate="tanh">', "Tanh", "Sigmoid"]

MATMUL_EPILOGUE = [
    Case("bias", OPERANDS, "p = MatMul(a, b); y = Add(p, bias)", PRODUCT),
    Case(
        "bias of rank 3",
        OPERANDS.replace("[6]", "[1,1,6]"),
        "p = MatMul(a, b); y = Add(p, bias)",
        PRODUCT,
    ),
    Case("residual", OPERANDS, "p = MatMul(a, b); y = Add(r, p)", PRODUCT),
    Case("scales", OPERANDS, "p = MatMul(a, b); q = Mul(3, p); y = Div(q, 4)", PRODUCT),
    *(Case(op, OPERANDS, f"{BIASED} y = {op}(s)", PRODUCT) for op in ACTIVATIONS),
    Case("silu", OPERANDS, f"{BIASED} g = Sigmoid(s); y = Mul(g, s)", PRODUCT),
    Case(
        "every step",
        OPERANDS,
        "p = MatMul(a, b); q = Mul(p, 3); s = Add(q, bias); t = Tanh(s); y = Add(t, r)",
        PRODUCT,
    ),
    Case(
        "one row, added twice",
        "float[1,4] a, float[4,6] b, float[1,6] bias",
        f"{BIASED} y = Add(s, bias)",
        PRODUCT,
    ),
    Case(
        "two products",
        OPERANDS,
        "p = MatMul(a, b); q = MatMul(a, b); y = Add(p, q)",
        f"MatMul {PRODUCT}",
    ),
    Case("gemm", f"{MATRICES}, float[6] c", f"p = {GEMM}(a, b, c); y = Relu(p)", PRODUCT),
    Case("gemm without c", MATRICES, f"y = {GEMM}(a, b)", PRODUCT),
    Case("gemm with a whole c", f"{MATRICES}, float[3,6] c", f"y = {GEMM}(a, b, c)", PRODUCT),
    Case(
        "gemm with a column",
        f"{MATRICES}, float[3,1] c",
        f"y = {GEMM}(a, b, c)",
        refused="addend-shape",
    ),
    Case(
        "gemm with beta",
        f"{MATRICES}, float[6] c",
        f"p = {GEMM.replace('alpha', 'beta')}(a, b, c); y = Relu(p)",
        PRODUCT,
    ),
    Case(
        "beta without c, and a bias later",
        f"{MATRICES}, float[6] c",
        f"p = {GEMM.replace('alpha', 'beta')}(a, b); y = Add(p, c)",
        PRODUCT,
    ),
    Case("swish", OPERANDS, f"{BIASED} y = Swish(s)", PRODUCT, opset=24),
    Case(
        "swish with a slope",
        OPERANDS,
        "p = MatMul(a, b); y = Swish<alpha=2.0>(p)",
        PRODUCT,
        opset=24,
    ),
    Case("gelu behind a view", FLAT, f"{VIEWED} y = Gelu(v)", REGROUPED),
    Case("silu behind a view", FLAT, f"{VIEWED} g = Sigmoid(v); y = Mul(v, g)", REGROUPED),
    Case("residual behind a view", f"{FLAT}, float[2,3,6] r", f"{VIEWED} y = Add(r, v)", REGROUPED),
    Case(
        "a view that copies a dim",
        FLAT,
        f"{VIEWED.replace('2,3,-1', '0,1,6')} y = Relu(v)",
        REGROUPED,
    ),
    Case(
        "a view that copies the number of columns",
        FLAT,
        f"{VIEWED.replace('2,3,-1', '-1,0,6')} y = Relu(v)",
        f"{PRODUCT} Reshape Relu",
    ),
    Case(
        "a view that cuts the columns",
        FLAT,
        f"{VIEWED.replace('2,3,-1', '6,2,3')} y = Relu(v)",
        f"{PRODUCT} Reshape Relu",
    ),
    Case(
        "a viewed product that is an output",
        FLAT,
        f"{VIEWED} y = Relu(v)",
        f"{PRODUCT} Reshape Relu",
        refused="private",
        outputs="y, p",
    ),
    Case(
        "gemm with beta and a whole c",
        f"{MATRICES}, float[3,6] c",
        f"y = {GEMM.replace('alpha', 'beta')}(a, b, c)",
        refused="unit-beta",
    ),
    Case("scale after the bias", OPERANDS, f"{BIASED} y = Mul(s, 3)", PRODUCT),
    Case(
        "one over the product", OPERANDS, "p = MatMul(a, b); y = Div(3, p)", PRODUCT, tolerance=1e-3
    ),
    Case(
        "a scale for each column",
        OPERANDS,
        "p = MatMul(a, b); y = Mul(p, w)",
        PRODUCT,
        weights={"w": randn(6)},
    ),
    Case("a scale of zero", OPERANDS, "p = MatMul(a, b); y = Mul(p, 0)", refused="scalar-scale"),
    Case(
        "values read twice",
        OPERANDS,
        f"{BIASED} t = Sub(s, r); u = Sin(t); v = Mul(u, s); w = Max(v, t, bias); y = Add(w, r)",
        PRODUCT,
    ),
    Case("a number that is fed", f"{OPERANDS}, float k", f"{BIASED} y = Mul(s, k)", PRODUCT),
    Case(
        "two tensors",
        f"{OPERANDS}, float[B,S,6] q",
        f"{BIASED} t = Mul(s, r); y = Add(t, q)",
        f"{PRODUCT} Add",
    ),
    Case("two biases", OPERANDS, f"{BIASED} y = Add(s, bias)", PRODUCT),
    Case(
        "activation after the residual",
        OPERANDS,
        "p = MatMul(a, b); s = Add(p, r); y = Relu(s)",
        PRODUCT,
    ),
    Case(
        "a column",
        "float[6,4] a, float[4,6] b, float[6,1] c",
        "p = MatMul(a, b); y = Add(p, c)",
        refused="steps-fit",
    ),
    Case(
        "a bias that adds an axis",
        OPERANDS.replace("[6]", "[1,1,1,6]"),
        "p = MatMul(a, b); y = Add(p, bias)",
        refused="steps-fit",
    ),
    Case(
        "a product with a vector",
        "float[6,4] a, float[4] b, float[6] bias",
        "p = MatMul(a, b); y = Add(p, bias)",
        refused="matrices",
    ),
    Case("added to itself", OPERANDS, "p = MatMul(a, b); y = Add(p, p)", PRODUCT),
    Case(
        "the product is an output",
        OPERANDS,
        "p = MatMul(a, b); y = Relu(p)",
        refused="private",
        outputs="y, p",
    ),
    Case(
        "float64",
        OPERANDS.replace("float", "double"),
        "p = MatMul(a, b); y = Relu(p)",
        refused="float32",
    ),
]

SWAP = "Transpose<perm=[0,2,1]>"
CUBES = "float[3,3,3] a, float[3,3,3] b"

MATMUL_TRANSPOSE = [
    Case("left", "float[B,4,S] a, float[4,6] b", f"t = {SWAP}(a); y = MatMul(t, b)", PRODUCT),
    Case("right", "float[B,S,4] a, float[6,4] b", "t = Transpose(b); y = MatMul(a, t)", PRODUCT),
    Case(
        "a weight",
        "float[S,200] a",
        "t = Transpose(w); y = MatMul(a, t)",
        PRODUCT,
        weights={"w": randn(100, 200)},
        tolerance=1e-4,
    ),
    Case("one tensor on both ports", CUBES, f"t = {SWAP}(a); y = MatMul(t, t)", PRODUCT),
    Case("there and back", CUBES, f"t = {SWAP}(b); u = {SWAP}(t); y = MatMul(a, u)", PRODUCT),
    Case(
        "a batch axis moves", CUBES, "t = Transpose(b); y = MatMul(a, t)", refused="last-two-axes"
    ),
    Case(
        "before a vector",
        "float[4,6] a, float[4] b",
        "t = Transpose(a); y = MatMul(t, b)",
        refused="matrices",
    ),
    Case(
        "of a vector",
        "float[6,4] a, float[4] b",
        "t = Transpose(b); y = MatMul(a, t)",
        refused="matrices",
    ),
    Case(
        "float64",
        CUBES.replace("float", "double"),
        f"t = {SWAP}(a); y = MatMul(t, b)",
        refused="float32",
    ),
]
