"""Tables for the passes on mixture-of-experts layers."""

import numpy as np

from helpers.support import randn
from passes.pass_cases import Case

# Five experts, of which each of S = 5 tokens picks three.
IDS = np.array([[0, 4, 2], [2, 2, 1], [4, 0, 1], [1, 2, 4], [0, 1, 4]])
FLAT_IDS = IDS[:, 0].copy()


def edited(body, changes):
    for old, new in dict(changes).items():
        assert old in body
        body = body.replace(old, new)
    return body


def product(name, left=None, *, x="float[S,6,1] x", ids=FLAT_IDS, w=(5, 4, 6), changes=(), **rest):
    """One product with gathered matrices."""
    body = edited("chosen = Gather(w, ids); y = MatMul(chosen, x)", changes)
    ids_type = f"{ids.dtype}[{','.join(['S', *map(str, ids.shape[1:])])}]"
    weights = {"w": randn(*w, dtype=rest.get("dtype", np.float32))} if w else {}
    feeds = {"ids": ids}
    return Case(name, f"{x}, {ids_type} ids", body, left, weights=weights, feeds=feeds, **rest)


LAYER = """lifted = Unsqueeze(x, [1]); spread = Expand(lifted, [1,3,1]);
    column = Reshape(spread, [-1,6,1]); flat = Reshape(ids, [-1]);
    chosen = Gather(w_in, flat); tall = MatMul(chosen, column); both = Squeeze(tall, [2]);
    gate, up = Split<axis=1, num_outputs=2>(both);
    sigmoid = Sigmoid(gate); silu = Mul(gate, sigmoid); hidden = Mul(silu, up);
    standing = Unsqueeze(hidden, [2]); second = Gather(w_out, flat); out = MatMul(second, standing);
    per_token = Reshape(out, [-1,3,6]); weighted = Mul(per_token, factors);
    y = ReduceSum<keepdims=0>(weighted, [1])"""
LAYER_INPUTS = "float[S,6] x, int64[S,3] ids, float[S,3,1] factors"
SPLIT = "gate, up = Split<axis=1, num_outputs=2>(both)"


def layer(name, left=None, *, inputs=LAYER_INPUTS, weights=(), changes=(), **rest):
    """A whole layer, as the exporters write it."""
    dtype = rest.get("dtype", np.float32)
    shapes = {"w_in": (5, 8, 6), "w_out": (5, 6, 4), **dict(weights)}
    arrays = {key: randn(*shape, dtype=dtype) / 2 for key, shape in shapes.items() if shape}
    body = edited(LAYER, changes)
    return Case(name, inputs, body, left, weights=arrays, feeds={"ids": IDS}, **rest)


def slices(gate, up):
    return {SPLIT: f"gate = Slice(both, {gate}); up = Slice(both, {up})"}


def biased(pick="b = Gather(b_in, flat)"):
    return {
        "weights": {"b_in": (5, 8), "b_out": (5, 6)},
        "changes": {
            "both = Squeeze(tall, [2])": f"bare = Squeeze(tall, [2]); {pick}; added = Add(bare, b);"
            "again = Unsqueeze(added, [1]); both = Squeeze(again, [1])",
            "per_token = Reshape(out": "low = Squeeze(out, [2]); c = Gather(b_out, flat);"
            "full = Add(c, low); per_token = Reshape(full",
        },
    }


HALVES = slices("[0], [4], [-1]", "[4], [99], [1]")
HALF_LAYER = {
    "inputs": LAYER_INPUTS.replace("float", "float16"),
    "dtype": np.float16,
    "tolerance": 2e-2,
}
SUM_IN_FLOAT32 = {
    **HALF_LAYER,
    "inputs": LAYER_INPUTS.replace("float", "float16", 1),
    "changes": {"weighted = Mul(per_token": "wide = Cast<to=1>(per_token); weighted = Mul(wide"},
}
ROW = {"MatMul(chosen, x)": "MatMul(x, chosen)"}

SORT = "Gather MoeInitRoutingV3"  # the Gather turns the ids into int32
ONE = f"{SORT} Reshape Reshape GroupedMatmul Gather Reshape"
SUM = "Gather Reshape Mul ReduceSum"
PRODUCTS = f"{SORT} GroupedMatmul GroupedMatmul"
GROUPED = f"{PRODUCTS} Split Sigmoid Mul Mul {SUM}"
SECOND_SORT = f"Gather {SORT} Reshape"

GROUP_EXPERTS = [
    product("column", ONE),
    product("row", ONE, x="float[S,1,6] x", w=(5, 6, 4), changes=ROW),
    product("negative ids", ONE, ids=FLAT_IDS - 4),
    product("int32 ids", ONE, ids=FLAT_IDS.astype(np.int32)),
    product("one expert", ONE, ids=FLAT_IDS * 0, w=(1, 4, 6)),
    product("fed weights", ONE, x="float[S,6,1] x, float[5,4,6] w", w=None),
    product("float16", ONE, x="float16[S,6,1] x", dtype=np.float16, tolerance=1e-2),
    product(
        "GatherND",
        ONE.replace(" Reshape", "", 1),
        ids=FLAT_IDS[:, None],
        changes={"Gather": "GatherND"},
    ),
    product(
        "a token's experts share it", ONE.replace(" Reshape", "", 1), x="float[S,1,6,1] x", ids=IDS
    ),
    product("a vector for each choice", ONE, x="float[S,3,6,1] x", ids=IDS),
    product(
        "transposed",
        ONE,
        x="float[S,1,6] x",
        changes={"y = MatMul(chosen, x)": "t = Transpose<perm=[0,2,1]>(chosen); y = MatMul(x, t)"},
    ),
    product(
        "batch axis moved",
        w=(5, 5, 6),
        changes={"y = MatMul(chosen": "t = Transpose<perm=[1,0,2]>(chosen); y = MatMul(t"},
        refused="last-two-axes",
    ),
    product("inner axis", w=(5, 5, 6), changes={"Gather": "Gather<axis=1>"}),
    product("matrices", x="float[S,6,2] x", refused="vectors"),
    product("one vector for all", x="float[6,1] x", refused="vectors"),
    product("float64", x="double[S,6,1] x", dtype=np.float64, refused="weights"),
    product("too many experts", w=(1025, 1, 6), refused="weights"),
    product("weights of open shape", x="float[S,6,1] x, float[5,T,6] w", w=None, refused="weights"),
    layer("layer", GROUPED),
    layer("tokens tiled", GROUPED, changes={"Expand": "Tile"}),
    layer("halves sliced", GROUPED.replace("Split", "Slice Slice"), changes=HALVES),
    layer(
        "gate and up apart",
        GROUPED.replace("Split", "GroupedMatmul"),
        weights={"w_in": (5, 4, 6), "w_up": (5, 4, 6)},
        changes={
            SPLIT: "other = Gather(w_up, flat); high = MatMul(other, column);"
            "up = Squeeze(high, [2])",
            "both": "gate",
        },
    ),
    layer(
        "a scale for each column",
        f"{GROUPED} Mul",
        weights={"scale": (4,)},
        changes={"hidden = Mul(silu, up)": "more = Mul(scale, up); hidden = Mul(silu, more)"},
    ),
    layer("biases", GROUPED, **biased()),
    layer(
        "biases of other experts need a second sort",
        f"{GROUPED} {SECOND_SORT} Reshape Neg Gather Add Unsqueeze Squeeze",
        **biased("others = Neg(flat); b = Gather(b_in, others)"),
    ),
    layer(
        "a scale for each row needs a second sort",
        f"{GROUPED} {SECOND_SORT} Gather Reshape Mul",
        changes={
            "hidden = Mul(silu, up)": "each = Reshape(factors, [-1,1]); more = Mul(up, each);"
            "hidden = Mul(silu, more)"
        },
    ),
    layer(
        "work across rows needs a second sort",
        f"{GROUPED} {SECOND_SORT} Softmax",
        changes={
            "standing = Unsqueeze(hidden": "mixed = Softmax<axis=0>(hidden);"
            "standing = Unsqueeze(mixed"
        },
    ),
    layer(
        "other ids need a second sort",
        f"{GROUPED} {SECOND_SORT} Reshape Neg",
        changes={
            "second = Gather(w_out, flat)": "others = Neg(flat); second = Gather(w_out, others)"
        },
    ),
    layer(
        "more experts need a second sort", f"{GROUPED} {SECOND_SORT}", weights={"w_out": (7, 6, 4)}
    ),
]

# The remaining tables start from what group-experts leaves.
SWIGLU = "GroupedMatmul Split Sigmoid Mul Mul"
ONLY_SUM = f"{SORT} {SWIGLU} GroupedLinear"
FUSED = SORT.replace("MoeInitRoutingV3", "GroupedLinear GroupedLinear")
ONLY_SWIGLU = f"{SORT} GroupedLinear GroupedMatmul {SUM}"

UP_FIRST = {"gate, up =": "up, gate ="}
UNLIKE_HALVES = slices("[4], [8], [1]", "[0], [4], [1]")
UNLIKE_SUMS = {
    "one factor for a token": {"inputs": LAYER_INPUTS.replace("S,3,1", "S,1,1")},
    "axis kept": {"changes": {"keepdims=0": "keepdims=1"}},
    "sum of columns": {"changes": {"weighted, [1]": "weighted, [2]"}},
    "rows regrouped": {
        "inputs": LAYER_INPUTS.replace("S,3,1", "S,6,1"),
        "changes": {"[-1,3,6]": "[-1,6,3]"},
    },
}

GROUPED_EPILOGUE = [
    layer("layer", FUSED),
    layer("halves sliced", FUSED, changes=HALVES),
    layer("up first", ONLY_SUM, changes=UP_FIRST),
    layer(
        "halves swapped",
        ONLY_SUM.replace("Split", "Slice Slice"),
        changes=UNLIKE_HALVES,
        refused="halves",
    ),
    layer(
        "halves interleaved",
        ONLY_SUM.replace("Split", "Slice Slice"),
        changes=slices("[0], [8], [1], [2]", "[1], [8], [1], [2]"),
        refused="halves",
    ),
    layer("gate read elsewhere", outputs="y, gate", refused="private"),
    layer("rows read elsewhere", ONLY_SWIGLU, outputs="y, weighted", refused="private"),
    layer("float16", refused="float32", **HALF_LAYER),
    layer("float16, summed in float32", refused="float32", **SUM_IN_FLOAT32),
    *(
        layer(name, ONLY_SWIGLU, refused="sum-per-token", **how)
        for name, how in UNLIKE_SUMS.items()
    ),
]

# With mxfp4 asked for, none of these is quantised.
NOT_QUANTIZED = [
    layer("another activation", changes={"Sigmoid": "Tanh"}, refused="pattern"),
    layer("up first", changes=UP_FIRST, refused="pattern"),
    layer(
        "a bias for each expert",
        weights={"biases": (5, 6, 1)},
        changes={
            "per_token = Reshape(out": "b = Gather(biases, flat); biased = Add(out, b);"
            "per_token = Reshape(biased"
        },
        refused="pattern",
    ),
    layer("halves swapped", changes=UNLIKE_HALVES, refused="halves"),
    layer("odd depth", weights={"w_in": (5, 6, 6), "w_out": (5, 6, 3)}, refused="even-depths"),
    layer("gate read elsewhere", outputs="y, gate", refused="private"),
    layer(
        "summed in float64",
        inputs=LAYER_INPUTS.replace("float[S,3,1]", "double[S,3,1]"),
        changes={"weighted = Mul(per_token": "wide = Cast<to=11>(per_token); weighted = Mul(wide"},
        refused="sum-per-token",
    ),
    layer(
        "fed weights",
        inputs=f"{LAYER_INPUTS}, float[5,6,4] w_out",
        weights={"w_out": None},
        refused="constant-weights",
    ),
    *(layer(name, refused="sum-per-token", **how) for name, how in UNLIKE_SUMS.items()),
]
