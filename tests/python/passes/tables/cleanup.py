"""Tables for the passes that remove and merge nodes."""

import numpy as np

from passes.pass_cases import Case

X = "float[B,S,6] x"

DEAD_CODE = [
    Case("chain", X, "a = Neg(x); b = Exp(a); y = Relu(x)", "Relu"),
    Case("branch", X, "a = Neg(x); b = Exp(a); y = Relu(a)", "Neg Relu"),
    Case("one output is read", X, "y, b = Split<axis=2, num_outputs=2>(x)"),
]

COMMON_SUBEXPRESSIONS = [
    Case(
        "chains", X, "a = Neg(x); b = Neg(x); c = Exp(a); d = Exp(b); y = Add(c, d)", "Neg Exp Add"
    ),
    Case("equal constants", X, "a = Mul(x, 3); b = Mul(x, 3); y = Add(a, b)", "Mul Add"),
    Case("defaults", X, "a = Softmax(x); b = Softmax<axis=-1>(x); y = Add(a, b)", "Softmax Add"),
    Case("two outputs", X, "y = Neg(x); z = Neg(x)", "Neg", outputs="y, z"),
    Case(
        "several ports",
        X,
        "a, b = Split<axis=2, num_outputs=2>(x); c, d = Split<axis=2, num_outputs=2>(x);"
        "y = Sub(a, d)",
        "Split Sub",
    ),
    Case("other constants", X, "a = Mul(x, 3); b = Mul(x, 4); y = Add(a, b)"),
    Case("zeros of two signs", X, "a = Div(x, 0); b = Div(x, -0); y = Sub(a, b)"),
    Case("constants of two ranks", X, "y = Gather(x, 0i); z = Gather(x, [0])", outputs="y, z"),
    Case("other attributes", X, "a = Softmax<axis=1>(x); b = Softmax(x); y = Add(a, b)"),
    Case("other order", f"{X}, float[6] w", "a = Sub(x, w); b = Sub(w, x); y = Mul(a, b)"),
]

# b and s are the first two sizes of the intermediate r, each of shape [1].
SIZES = "r = Relu(x); shape = Shape(r); b = Gather(shape, [0]); s = Gather(shape, [1]);"


def reshaped_to(target, attributes=""):
    product = "n = Mul(b, s);" if "n" in target else ""
    return f"{SIZES} {product} to = Concat<axis=0>({target}); y = Reshape{attributes}(r, to)"


SHAPE_ARITHMETIC = [
    Case("fixed size", X, "a = Shape(x); b = Gather(a, 2i); y = Cast<to=1>(b)", "Cast"),
    Case("copied dims", X, reshaped_to("b, s, [2,3]"), "Relu Reshape"),
    Case("allowzero", X, reshaped_to("b, s, [-1,3]", "<allowzero=1>"), "Relu Reshape"),
    Case("merged dims", X, reshaped_to("n, [6]"), "Relu Reshape"),
    Case("swapped dims", X, reshaped_to("s, b, [6]"), "Relu Shape Shape Concat Reshape"),
    Case("a second -1", X, reshaped_to("n, [-1]"), "Relu Shape Shape Mul Concat Reshape"),
    Case(
        "-1 beside an axis that may be empty",
        X,
        reshaped_to("b, [6], s"),
        "Relu Shape Shape Concat Reshape",
    ),
    Case("scalar", X, "r = Relu(x); a = Shape(r); y = Gather(a, 1i)", "Shape Reshape"),
    Case(
        "polynomial",
        X,
        f"{SIZES} n = Mul(b, s); m = Mul(n, [3]); y = Sub(m, s)",
        "Shape Shape Mul Mul Shape Mul Add",
    ),
    Case(
        "long list",
        X,
        "r = Relu(x); a = Shape(r); y = Concat<axis=0>(a, a, a, a, a, a, a)",
        "Shape " * 14 + "Concat Concat",
    ),
    Case(
        "a size that no input has",
        X,
        "c = Concat<axis=0>(x, x); h = Slice(c, [0], [3]); r = Relu(h); y = Shape<end=1>(r)",
        "Concat Slice Shape",
    ),
    Case("a quotient that no tensor has yet", X, "a = Shape<end=1>(x); y = Div(a, [2])"),
    Case("the input's own shape", X, "y = Shape(x)"),
    Case(
        "a size that depends on data",
        "int64 n",
        "r = Range(0i, n, 1i); y = Shape(r)",
        feeds={"n": np.array(3)},
    ),
]

SWAP = "moved = Transpose<perm=[0,2,1]>(merged);"
HEADS = "float[2,3,4,6] x"


def around_swap(first, second):
    return f"merged = Reshape(x, {first}); {SWAP} y = Reshape(moved, {second})"


SIMPLIFY = [
    Case("identity", X, "a = Identity(x); y = Neg(a)", "Neg"),
    Case("identity from input to output", X, "y = Identity(x)", ""),
    Case("concat of one part", X, "a = Concat<axis=0>(x); y = Neg(a)", "Neg"),
    Case("dropout", X, "a = Dropout(x, 0.5); y = Neg(a)", "Neg"),
    Case(
        "dropout that may train",
        f"{X}, bool training",
        "y = Dropout(x, 0.5, training)",
        refused="inference",
        feeds={"training": np.array(False)},
    ),
    Case("dropout's mask", X, "y, m = Dropout(x)", refused="unread-mask", outputs="y, m"),
    Case("cast", X, "a = Cast<to=1>(x); y = Neg(a)", "Neg"),
    Case("real cast", X, "y = Cast<to=11>(x)"),
    Case("wider and back", X, "a = Cast<to=11>(x); b = Cast<to=1>(a); y = Neg(b)", "Neg"),
    Case("float16 and back", X, "a = Cast<to=10>(x); y = Cast<to=1>(a)", refused="lossless"),
    Case("int64 and back", X, "a = Cast<to=7>(x); y = Cast<to=1>(a)", refused="lossless"),
    Case(
        "int32 through float32",
        "int32[1] x",
        "a = Cast<to=1>(x); y = Cast<to=6>(a)",
        refused="lossless",
        feeds={"x": np.array([2**24 + 1], np.int32)},
    ),
    Case("reshape", X, "a = Reshape(x, [0,0,6]); y = Neg(a)", "Neg"),
    Case("expand", X, "a = Expand(x, [1,6]); y = Neg(a)", "Neg"),
    Case("expand that adds an axis", X, "y = Expand(x, [1,1,1,6])"),
    Case("whole slice", X, "a = Slice(x, [0], [99], [2]); y = Neg(a)", "Neg"),
    Case("slice that may cut", X, "y = Slice(x, [0], [3], [1])"),
    Case("reversal", X, "y = Slice(x, [-1], [-99], [2], [-1])"),
    Case("transpose", X, "a = Transpose<perm=[0,1,2]>(x); y = Neg(a)", "Neg"),
    Case("transpose of a square", "float[3,3] x", "y = Transpose(x)"),
    Case("times one", X, "a = Mul(1, x); b = Div(a, 1); y = Neg(b)", "Neg"),
    Case("nearly one", X, "y = Mul(x, 1.0000001)"),
    Case("one over", X, "y = Div(1, x)"),
    Case("one that adds an axis", X, "y = Mul(x, w)", weights={"w": np.ones([1] * 4, np.float32)}),
    Case("reshape of a view", X, "a = Unsqueeze(x, [0]); y = Reshape(a, [-1,3])", "Reshape"),
    Case("a 0 that both share", X, "a = Unsqueeze(x, [1]); y = Reshape(a, [0,-1])", "Reshape"),
    Case(
        "a 0 of the view", X, "a = Unsqueeze(x, [0]); y = Reshape(a, [0,-1])", refused="copied-dims"
    ),
    Case(
        "a target that is fed",
        f"{X}, int64[2] to",
        "a = Unsqueeze(x, [0]); y = Reshape(a, to)",
        refused="copied-dims",
        feeds={"to": np.array([0, -1])},
    ),
    Case("two transposes", X, "a = Transpose<perm=[1,2,0]>(x); y = Transpose(a)", "Transpose"),
    Case(
        "a transpose and its inverse",
        X,
        "a = Transpose<perm=[1,2,0]>(x); b = Transpose<perm=[2,0,1]>(a); y = Neg(b)",
        "Neg",
    ),
    Case("keys", "float[B,3,4,6] x", around_swap("[-1,4,6]", "[-1,3,6,4]"), "Transpose"),
    Case(
        "keys of one head", "float[B,1,4,6] x", around_swap("[-1,4,6]", "[-1,1,6,4]"), "Transpose"
    ),
    Case("a merged axis moves", HEADS, around_swap("[2,12,6]", "[2,6,3,4]"), "Transpose"),
    Case("split otherwise", HEADS, around_swap("[6,4,6]", "[3,2,6,4]"), refused="whole-axes"),
    Case("merged across axes", HEADS, around_swap("[6,6,4]", "[2,3,4,6]"), refused="whole-axes"),
    Case(
        "keys that are read merged",
        HEADS,
        around_swap("[6,4,6]", "[2,3,6,4]"),
        refused="private",
        outputs="y, moved",
    ),
]
