"""The table for unread-rows."""

import numpy as np

from helpers.support import randn
from passes.pass_cases import Case

WEIGHTS = {"w": randn(4, 4), "u": randn(4, 4, seed=1)}
MARKS = "Shape Shape Concat Expand"
PICKED = f"{MARKS} PickedRows PackRows"

# ---- Fixed positions ----


def picking(name, body, left=None, inputs="float[B,S,4] x", **keywords):
    return Case(name, inputs, body, left, weights=WEIGHTS, **keywords)


PRODUCT = "p = MatMul(x, w);"
FIRST = "y = Gather<axis=1>(p, 0i)"

PICKS = [
    picking("the first row", PRODUCT + FIRST, f"{PICKED} MatMul Gather"),
    picking("the last row", PRODUCT + "y = Gather<axis=1>(p, [-1])", f"{PICKED} MatMul Gather"),
    picking("the last two", PRODUCT + "y = Slice(p, [-2], [99], [1])", f"{PICKED} MatMul"),
    picking("none", PRODUCT + "y = Slice(p, [3], [2], [-2])", f"{PICKED} MatMul"),
    picking(
        "rows of a matrix",
        PRODUCT + "y = Slice(p, [1], [3])",
        "Shape Concat Expand PickedRows PackRows MatMul",
        "float[S,4] x",
    ),
    picking(
        "through a transpose, with a term for each position",
        "a = Add(x, t); q = MatMul(a, w); p = Transpose<perm=[2,0,1]>(q);y = Gather<axis=2>(p, 1i)",
        f"{PICKED} PackRows Add MatMul Transpose Gather",
        "float[B,S,4] x, float[S,4] t",
    ),
    picking(
        "through the joined batch",
        "f = Flatten<axis=2>(x); g = MatMul(f, w); to = Shape(x); p = Reshape(g, to);" + FIRST,
        f"{PICKED} ReshapeRows MatMul ReshapeRows Gather",
    ),
    picking("all but the first", PRODUCT + "y = Slice(p, [1], [9999999999], [1])"),
    picking("every other", PRODUCT + "y = Slice(p, [0], [4], [1], [2])"),
    picking("a column", PRODUCT + "y = Gather<axis=2>(p, 0i)"),
    picking("no product", "p = Relu(x);" + FIRST),
    picking("a softmax over the rows", "q = MatMul(x, w); p = Softmax<axis=1>(q);" + FIRST),
    picking("a sum over the rows", "q = MatMul(x, w); p = CumSum<reverse=1>(q, 1i);" + FIRST),
    picking(
        "two positions",
        PRODUCT + "a = Gather<axis=1>(p, 0i); b = Gather<axis=1>(p, 1i); y = Add(a, b)",
    ),
]

# ---- Padding ----

ATTENDED = """p = MatMul(x, w); q = Unsqueeze(p, [1]); k = Transpose<perm=[0,1,3,2]>(q);
    s = MatMul(q, k); m = Add(s, mask); e = Softmax(m); a = MatMul(e, q); h = MatMul(a, u);"""
SEEN = np.array([[1, 1, 0, 1, 0], [0, 1, 1, 0, 0]], bool)
FEEDS = {
    "mask": np.where(SEEN, 0, -1e9).astype(np.float32)[:, None, None],
    "seen": SEEN[:, None, :, None],
}
KEPT = f"{MARKS} MarkKeys MarkRows KeptRows PackRows MatMul ReshapeRows FusedAttention MatMul"
WEIGHED = f"{KEPT} MarkRows UnpackRows"
ZEROED = "y = Where(seen, h, 0)"


def padded(name, body, left=None, refused="", **keywords):
    inputs = "float[B,S,4] x, float[B,1,1,S] mask, bool[B,1,S,1] seen"
    return Case(
        name, inputs, body, left, refused, weights=WEIGHTS, feeds=FEEDS, tolerance=1e-4, **keywords
    )


PADDING = [
    padded("rows that are zeroed", ATTENDED + ZEROED, f"{WEIGHED} Where"),
    padded("the other rows", ATTENDED + "y = Where(seen, 0, h)", f"{WEIGHED} Where"),
    padded(
        "weighed rows",
        ATTENDED + "c = Cast<to=1>(seen); y = Mul(c, h)",
        f"{WEIGHED} Cast Mul",
    ),
    padded(
        "the first row of attention",
        ATTENDED + "y = Gather<axis=2>(h, 0i)",
        f"{KEPT} {PICKED} Gather",
    ),
    Case(
        "keys of other tokens",
        "float[B,1,S,4] q, float[B,1,4,T] k, float[B,1,T,4] v, float[B,1,1,T] mask",
        "s = MatMul(q, k); m = Add(s, mask); e = Softmax(m); y = MatMul(e, v)",
        refused="own-tokens",
    ),
    padded("an output of all rows", ATTENDED + "y = Relu(h)", refused="padding-unread"),
    padded("a plain mean", ATTENDED + "y = ReduceMean(h, [2])", refused="row-by-row"),
    padded(
        "weights from the rows themselves",
        ATTENDED + "c = Greater(h, 0); y = Where(c, h, 0)",
        refused="padding-unread",
    ),
    padded(
        "a root of the padded rows",
        ATTENDED + "n = Abs(h); r = Sqrt(n); y = Where(seen, r, 0)",
        refused="stays-finite",
    ),
    padded(
        "a first row beside all",
        ATTENDED + "y = Gather<axis=2>(h, 0i)",
        refused="saves-a-product padding-unread",
        outputs="y, h",
    ),
]

UNREAD_ROWS = PICKS + PADDING
