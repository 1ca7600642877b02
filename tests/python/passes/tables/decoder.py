"""Tables for what surrounds attention in a decoder, and random graphs around the same rules."""

import numpy as np

from passes.pass_cases import Case
from passes.random_graphs import graph, permutation, sizes
from passes.tables.lowering import CORE, FUSED, MASKED, QKV, WITH_MASK

# ---- Attention ----

GROUPED = "float[2,6,S,8] q, float[2,2,3,8] a, float[2,2,3,8] b"
REPEAT = """{0}1 = Unsqueeze({0}, [2]); {0}2 = Expand({0}1, [2,2,3,3,8]);
    {1} = Reshape({0}2, [2,6,3,8]);"""
REPEATED = REPEAT.format("a", "t") + REPEAT.format("b", "v")
REPEATED += f"k = Transpose<perm=[0,1,3,2]>(t); {CORE}"
COPIES = "Unsqueeze Expand Reshape"

OPERANDS = "float[B,6,S,8] q, float[B,2,T,8] k, float[B,2,T,4] v"
OPERATOR = "y = Attention(q, k, v, seen)"

SELECTED = f"{MASKED}, bool[S,T] seen"
CAUSAL = {"seen": np.tri(5, 3, -1, dtype=bool)}


def before_mask(statement):
    return WITH_MASK.replace("m = Add(mask, t)", f"{statement}; m = Add(mask, u)")


ATTENTION = [
    Case("grouped heads", GROUPED, REPEATED, FUSED),
    Case("grouped heads of one query", GROUPED.replace("S", "1"), REPEATED, FUSED),
    Case(
        "heads that are tiled",
        GROUPED,
        REPEATED.replace("[2])", "[1])").replace("[2,2,3,3,8]", "[2,3,2,3,8]"),
        f"{COPIES} {COPIES} {FUSED}",
        refused="repeated-heads",
    ),
    Case(
        "keys alone are grouped",
        GROUPED.replace("[2,2,3,8] b", "[2,6,3,8] v"),
        REPEATED.replace(REPEAT.format("b", "v"), ""),
        FUSED,
    ),
    Case(
        "a cache in float16",
        "float[B,6,S,8] q, float16[B,2,T,8] a, float16[B,2,T,4] b",
        "k = Cast<to=1>(a); v = Cast<to=1>(b); y = Attention(q, k, v)",
        FUSED,
        opset=24,
    ),
    Case(
        "queries in float16 and a cache in float64",
        "float16[B,6,S,8] x, double[B,2,T,8] a, float[B,2,T,4] v",
        "q = Cast<to=1>(x); k = Cast<to=1>(a); y = Attention(q, k, v)",
        f"Cast Cast {FUSED}",
        opset=24,
    ),
    # Only simplify removes the Expand of a mask that might have one column.
    Case(
        "the operator",
        f"{OPERANDS}, bool[S,T] seen",
        OPERATOR,
        f"Shape Expand {FUSED}",
        feeds=CAUSAL,
        opset=23,
    ),
    Case("the operator with a short mask", f"{OPERANDS}, float[S,1] seen", OPERATOR, opset=24),
    Case(
        "the operator with its heads side by side",
        "float[B,S,48] q, float[B,T,16] k, float[B,T,8] v",
        "y = Attention<q_num_heads=6, kv_num_heads=2>(q, k, v)",
        f"Reshape Reshape Reshape {FUSED} Reshape",
        opset=24,
    ),
    Case("the causal operator", OPERANDS, "y = Attention<is_causal=1>(q, k, v)", opset=23),
    Case("two masks", f"{MASKED}, float[4,S,T] bias", before_mask("u = Add(t, bias)"), FUSED),
    Case("kept scores", SELECTED, before_mask("u = Where(seen, t, -3e38)"), FUSED, feeds=CAUSAL),
    Case("filled scores", SELECTED, before_mask("u = Where(seen, 2, t)"), FUSED, feeds=CAUSAL),
    Case(
        "a fill for each score",
        SELECTED,
        before_mask("u = Where(seen, t, mask)"),
        refused="pattern",
        feeds=CAUSAL,
    ),
    Case(
        "a mask with more queries",
        MASKED.replace("S,8", "1,8").replace("1,1,T", "1,S,T"),
        WITH_MASK,
        FUSED,
    ),
    Case("a mask with more keys", MASKED.replace("8,T", "8,1"), WITH_MASK, FUSED),
    Case(
        "a scale before the heads are split",
        QKV.replace("[B,4,S,8] q", "[B,4,40] x"),
        f"h = Mul(x, 0.5); q = Reshape(h, [0,4,5,8]); {CORE}",
        f"Reshape {FUSED}",
    ),
]

# ---- Rotary embedding ----

ANGLES = "float[B,1,S,6] cos, float[B,1,S,6] sin"
HEADS = f"float[B,4,S,6] x, {ANGLES}"
HALVES = "a = Slice(x, [0], [3], [3]); b = Slice(x, [3], [99], [-1], [1]);"
TURN = """n = Neg(b); r = Concat<axis=-1>(n, a); p = Mul(x, cos); q = Mul(sin, r);
    y = Add(p, q)"""
ROTATE = HALVES + TURN
HALF_ANGLES = "float[B,4,S,6] x, float[B,S,3] cos, float[B,S,3] sin"
EMBED = "y = RotaryEmbedding(x, cos, sin)"
ROTATED = "FusedRotary"

ROTARY = [
    Case("the operator", HALF_ANGLES, EMBED, f"Unsqueeze Unsqueeze {ROTATED}", opset=23),
    Case("neighbours", HALF_ANGLES, EMBED.replace("(", "<interleaved=1>("), opset=23),
    Case("slices", HEADS, ROTATE, ROTATED),
    Case("a split", HEADS, f"a, b = Split<axis=3, num_outputs=2>(x); {TURN}", ROTATED),
    Case(
        "larger angles", f"float[S,6] x, {ANGLES}", ROTATE.replace("[3], [3]", "[3], [1]"), ROTATED
    ),
    Case(
        "transposed heads",
        f"float[B,S,4,6] h, {ANGLES}",
        f"x = Transpose<perm=[0,2,1,3]>(h); {ROTATE}",
        ROTATED,
    ),
    Case(
        "transposed rows",
        f"float[B,4,6,S] h, {ANGLES}",
        f"x = Transpose<perm=[0,1,3,2]>(h); {ROTATE}",
        f"Transpose {ROTATED}",
        refused="whole-rows",
    ),
    Case(
        "the other half negated",
        HEADS,
        HALVES + TURN.replace("Neg(b)", "Neg(a)").replace("n, a", "n, b"),
        refused="halves",
    ),
    Case(
        "unequal parts",
        HEADS,
        ROTATE.replace("[0], [3]", "[0], [2]").replace("[3], [99]", "[2], [99]"),
        refused="halves",
    ),
    Case(
        "every other element",
        HEADS,
        ROTATE.replace("[0], [3], [3]", "[0], [6], [3], [2]"),
        refused="halves",
    ),
    Case("one angle for a row", HEADS.replace("6] sin", "1] sin"), ROTATE, refused="angles"),
    Case("float64", HEADS.replace("float", "double"), ROTATE, refused="float32"),
    Case("the swap is an output", HEADS, ROTATE, refused="private", outputs="y, r"),
]

# ---- Appending to a cache ----

CACHE = "float[B,4,T,6] past, float[B,S,4,6] x"
APPEND = "t = Transpose<perm=[0,2,1,3]>(x); y = Concat<axis=-2>(past, t)"

CACHE_APPEND = [
    Case("heads", CACHE, APPEND, "FusedConcat"),
    Case("an empty past", CACHE.replace("T", "0"), APPEND, "FusedConcat"),
    Case("one token", CACHE.replace("S", "1"), APPEND, "FusedConcat"),
    Case(
        "no perm",
        "float[3,T] past, float[S,3] x",
        "t = Transpose(x); y = Concat<axis=1>(past, t)",
        "FusedConcat",
    ),
    Case("float64", CACHE.replace("float", "double"), APPEND, refused="float32"),
    Case("the new part is an output", CACHE, APPEND, refused="sole-reader", outputs="y, t"),
]

# ---- Random graphs ----


def grouped_attention(rng):
    batch, heads, group, keys, depth = sizes(rng, 5)
    cache = [batch, heads, keys, depth]
    body = "".join(
        f"""{name}1 = Unsqueeze({name}, [2]);
        {name}2 = Expand({name}1, {[batch, heads, group, keys, depth]});
        {name}3 = Reshape({name}2, {[batch, heads * group, keys, depth]});"""
        for name in "ab"
    )
    body += "k = Transpose<perm=[0,1,3,2]>(a3); s = MatMul(q, k); p = Softmax(s); y = MatMul(p, b3)"
    return graph(
        body, {"q": [batch, heads * group, rng.choice([1, keys]), depth], "a": cache, "b": cache}
    )


def rotation(rng):
    *rows, half = sizes(rng, rng.randint(3, 4))
    perm = [*permutation(rng, len(rows)), len(rows)]
    angles = [*(rng.choice([1, rows[axis]]) for axis in perm[:-1]), 2 * half]
    body = f"""x = Transpose<perm={perm}>(h); a = Slice(x, [0], [{half}], [-1], [1]);
        b = Slice(x, [{half}], [{2 * half}], [-1], [1]); {TURN}"""
    return graph(body, {"h": [*rows, 2 * half], "cos": angles, "sin": angles})


def decoder_operators(rng):
    batch, heads, length, half = sizes(rng, 4)
    x, angles = [batch, heads, length, 2 * half], [batch, length, half]
    body = """q = RotaryEmbedding<interleaved=0>(x, cos, sin);
        y = Attention<is_causal=0>(q, k, v, mask)"""
    return graph(body, {"x": x, "k": x, "v": x, "cos": angles, "sin": angles, "mask": [length] * 2})


def appended_transpose(rng):
    rank = rng.randint(2, 4)
    shape, perm = sizes(rng, rank), permutation(rng, rank)
    body = f"t = Transpose<perm={perm}>(x); y = Concat<axis={rng.randrange(-rank, rank)}>(past, t)"
    return graph(body, {"past": [shape[axis] for axis in perm], "x": shape})
