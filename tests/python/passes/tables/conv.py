"""Tables for the passes around convolutions."""

import numpy as np

from helpers.support import randn
from passes.pass_cases import Case
from passes.tables.quantised import codes

X = "float[B,5,S,6] x"
WEIGHTS = {
    "w": randn(5, 5, 3, 3) / 6,
    "v": randn(5, 1, 3, 3) / 3,
    "b": randn(5),
    "channels": randn(5, 1, 1),
    "columns": randn(6),
    "plane": randn(5, 1, 6),
}
CONV = "c = Conv<pads=[1,1,1,1]>(x, w, b)"
DEPTHWISE = "c = Conv<pads=[1,1,1,1], group=5>(x, v, b)"
LOWERED = "Transpose FusedConv Transpose"


NORM = "y = BatchNormalization<epsilon=0.25>(c, scale, shift, mean, variance)"
NORM_INPUTS = ["scale", "shift", "mean", "variance"]
STATISTICS = WEIGHTS | {name: randn(5, seed=seed) ** 2 for seed, name in enumerate(NORM_INPUTS)}


def row(name, body, left=None, refused="", inputs=X, weights=WEIGHTS, **keywords):
    return Case(name, inputs, body, left, refused, weights=weights, **keywords)


def between_convs(name, middle, left, **keywords):
    body = f"{CONV}; {middle}; y = Conv(m, w)"
    return row(name, body, f"{LOWERED} FusedConv {left}", **keywords)


CHANNELS_LAST = [
    row("a lone conv", "y = Conv(x, w)"),
    row("conv", f"{CONV}; y = Neg(c)", f"{LOWERED} Neg"),
    between_convs("activation", "m = HardSwish(c)", "HardSwish"),
    between_convs("scalars", "m = Clip(c, -1, 1)", "Clip"),
    between_convs("a value for each channel", "m = PRelu(c, channels)", "Reshape PRelu"),
    between_convs("a value for each column", "m = Sub(columns, c)", "Reshape Sub"),
    between_convs("an operand with two axes", "m = Mul(c, plane)", "Unsqueeze Transpose Mul"),
    between_convs("an operand from outside", "m = Mul(c, x)", "Mul"),
    between_convs("another from outside", "n = Neg(x); m = Mul(c, n)", "Neg Transpose Mul"),
    row("one from outside at the end", f"{CONV}; n = Neg(x); y = Mul(c, n)", f"{LOWERED} Neg Mul"),
    between_convs(
        "a filled operand",
        "s = Shape(c); z = ConstantOfShape(s); m = Max(c, z)",
        "Shape Gather Gather ConstantOfShape Max",
    ),
    row(
        "part of a shape",
        f"{CONV}; y = Shape<start=-3, end=3>(c)",
        "Transpose FusedConv Shape Gather",
    ),
    between_convs("slice", "m = Slice(c, [1,-1], [9,-9], [-1,1], [2,-1])", "Slice"),
    between_convs("slice without axes", "m = Slice(c, [0,0,1], [9,5,9])", "Slice"),
    between_convs(
        "split", "a, d = Split<axis=1>(c, [2,3]); m = Concat<axis=1>(d, a)", "Split Concat"
    ),
    between_convs(
        "resize",
        'm = Resize<mode="linear">(c, "", "", [2,5,9,7])',
        "Resize",
    ),
    between_convs("resize with axes", 'm = Resize<axes=[3,2]>(c, "", "", [4,7])', "Resize"),
    between_convs("transposed", "m = ConvTranspose<strides=[2,3]>(c, w, b)", "FusedConv"),
    between_convs(
        "batch norm",
        "m = BatchNormalization<epsilon=0.25>(c, scale, shift, mean, variance)",
        "Sub Mul Add",
        weights=STATISTICS,
    ),
    between_convs(
        "instance norm",
        "m = InstanceNormalization(c, scale, shift)",
        "ReduceMean Sub Mul ReduceMean Add Sqrt Div Mul Add",
        weights=STATISTICS,
    ),
    between_convs("softmax over the channels", "m = Softmax<axis=1>(c)", "Softmax"),
    row(
        "a stem",
        "c = Conv<pads=[1,0,2,1], strides=[2,1]>(x, w); y = Neg(c)",
        "FusedConv Neg Transpose",
        inputs="float[B,3,S,6] x",
        weights={"w": randn(7, 3, 3, 2)},
    ),
    between_convs("concat", "n = Neg(c); m = Concat<axis=-2>(c, n)", "Neg Concat"),
    between_convs("pad", 'm = Pad<mode="reflect">(c, [0,0,1,2,0,0,0,3])', "Pad"),
    between_convs("pad with axes", "m = Pad(c, [1,2], 0.5, [2])", "Pad"),
    between_convs("gate", "g = GlobalAveragePool(c); m = Mul(c, g)", "ReduceMean Mul"),
    between_convs("maximum", "g = GlobalMaxPool(c); m = Sub(c, g)", "ReduceMax Sub"),
    between_convs("mean", "g = ReduceMean(c, [1,-1]); m = Sub(c, g)", "ReduceMean Sub"),
    between_convs(
        "pools",
        "p = MaxPool<kernel_shape=[2,2]>(c); m = AveragePool<kernel_shape=[2,2]>(p)",
        "ChannelsLastMaxPool ChannelsLastAveragePool",
    ),
    row("softmax", f"{CONV}; y = Softmax(c)", f"{LOWERED} Softmax"),
    row(
        "a mean that drops axes",
        f"{CONV}; y = ReduceMean<keepdims=0>(c, [2,3])",
        "Transpose FusedConv ReduceMean",
    ),
    row(
        "a sum that drops one", f"{CONV}; y = ReduceSum<keepdims=0>(c, [2])", f"{LOWERED} ReduceSum"
    ),
    row(
        "sequences that are channels-last already",
        "t = Transpose<perm=[0,2,1]>(x); c = Conv(t, w); y = Transpose<perm=[0,2,1]>(c)",
        "FusedConv",
        inputs="float[B,S,4] x",
        weights={"w": randn(3, 4, 2)},
    ),
    row("indices", "y, i = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)", outputs="y, i"),
    row("float64", "y = AveragePool<kernel_shape=[2,2]>(x)", inputs="double[B,5,S,6] x"),
    row("no convolution", "t = Transpose<perm=[0,3,1,2]>(x); y = Neg(t)"),
]

OTHER = "r = Conv<pads=[1,1,1,1]>(x, w)"
TWO = f"{LOWERED} FusedConv"

CONV_EPILOGUE = [
    row("relu", f"{CONV}; y = Relu(c)", LOWERED),
    row("relu6", f"{CONV}; y = Clip(c, 0, 6)", LOWERED, weights=WEIGHTS | {"b": 6 * randn(5)}),
    row("gelu", f"{CONV}; y = Gelu(c)", LOWERED),
    row("tanh gelu", f'{CONV}; y = Gelu<approximate="tanh">(c)', LOWERED),
    row("silu", f"{CONV}; g = Sigmoid(c); y = Mul(g, c)", LOWERED),
    row("residual first", f"{OTHER}; {CONV}; s = Add(c, r); y = Relu(s)", TWO),
    row("residual last", f"{OTHER}; {CONV}; a = Relu(c); y = Add(a, r)", TWO),
    row("depthwise, residual first", f"{OTHER}; {DEPTHWISE}; s = Add(c, r); y = Relu(s)", TWO),
    row("depthwise, residual last", f"{OTHER}; {DEPTHWISE}; a = Relu(c); y = Add(a, r)", TWO),
    row("another clip", f"{CONV}; y = Clip(c, 0, 1)", LOWERED),
    row("two activations", f"{CONV}; a = Gelu(c); y = Relu(a)", LOWERED),
    row("a residual added twice", f"{OTHER}; {CONV}; s = Add(c, r); y = Add(s, r)", TWO),
    *(
        row(f"{name}, {kind}", f"{OTHER}; {conv}; {steps}", f"{TWO} Reshape")
        for kind, conv in {"dense": CONV, "depthwise": DEPTHWISE}.items()
        for name, steps in {
            "every kind of operand": "a = PRelu(c, channels); s = Div(a, 3); y = Mul(r, s)",
            "read twice": "a = Sub(c, channels); t = Tanh(a); m = Mul(t, c); y = Sub(r, m)",
        }.items()
    ),
    row("doubled", f"{CONV}; y = Add(c, c)", LOWERED),
    row("a value for each column", f"{CONV}; y = Add(c, columns)", refused="steps-fit"),
    row("a comparison", f"{CONV}; y = Less(c, 0)", refused="steps-fit"),
    row("read elsewhere", f"{CONV}; y = Relu(c)", refused="private", outputs="y, c"),
]

CONV_CONSTANTS = [
    row("batch norm", f"{CONV}; {NORM}", "Conv", weights=STATISTICS),
    row(
        "batch norm without a bias", f"c = Conv<group=5>(x, v); {NORM}", "Conv", weights=STATISTICS
    ),
    row(
        "transposed",
        f"c = ConvTranspose<strides=[2,1]>(x, w); {NORM}",
        "ConvTranspose",
        inputs="float[B,4,S,6] x",
        weights={"w": randn(4, 6, 2, 2)}
        | {name: randn(6, seed=seed) ** 2 for seed, name in enumerate(NORM_INPUTS)},
    ),
    row("a chain", f"{CONV}; m = Mul(channels, c); d = Div(m, 3); y = Add(d, channels)", "Conv"),
    row("dividing a constant", f"{CONV}; y = Div(channels, c)", tolerance=1e-2),
    row("a value for each column", f"{CONV}; y = Mul(c, columns)", refused="per-channel"),
    row(
        "as many columns as channels",
        f"{CONV}; y = Add(c, b)",
        refused="per-channel",
        inputs="float[B,5,S,5] x",
    ),
    row(
        "an operand that adds an axis",
        f"{CONV}; y = Mul(c, deep)",
        refused="per-channel",
        weights=WEIGHTS | {"deep": randn(1, 1, 5, 1, 1)},
    ),
    row("division by zero", f"{CONV}; y = Div(c, 0)", refused="finite"),
    row("a shared weight", f"{CONV}; m = Mul(c, 2); y = Conv(m, w)", refused="own-weight"),
    row("an offset on a shared weight", f"{CONV}; m = Add(c, 2); y = Conv(m, w)", "Conv Conv"),
    row(
        "a bias that is fed",
        "c = Conv(x, w, fed); y = Mul(c, 2)",
        refused="constant-bias",
        inputs=f"{X}, float[5] fed",
    ),
    row("read elsewhere", f"{CONV}; y = Mul(c, 2)", refused="private", outputs="y, c"),
]


def quantised(name, body, left=None, refused="", *, filters=(32, 16, 3, 3), **keywords):
    """Scales are powers of two, so that the reference's float sums are exact, and round alike."""
    n = filters[0]
    weights = {
        "w": codes(*filters, dtype=np.int8) // 8,
        "ws": np.exp2(-8 - np.arange(n, dtype=np.float32) % 3),
        "wz": codes(n, dtype=np.int8) // 32,
        "b": np.arange(n, dtype=np.float32) / 8,
        "xz": np.uint8(100),
        "yz": np.int8(-3),
    }
    return Case(name, "float[B,16,S,6] x", body, left, refused, weights=weights, **keywords)


ROUNDED = "q = QuantizeLinear(x, 0.03125, xz); a = DequantizeLinear(q, 0.03125, xz);"
QDQ = f"{ROUNDED} f = DequantizeLinear<axis=0>(w, ws, wz); c = Conv<pads=[1,0,1,2]>(a, f, b);"
IN_INTEGERS = "QuantizeLinear Transpose QuantizedConv Transpose"
ADDENDS = f"{ROUNDED} r = QuantizeLinear(x, 0.07, yz); d = DequantizeLinear(r, 0.07, yz);"

QUANTIZED_CONV = [
    quantised("float result", f"{QDQ} y = Neg(c)", IN_INTEGERS),
    quantised("quantised result", f"{QDQ} y = QuantizeLinear(c, 0.125, yz)", IN_INTEGERS),
    quantised("steps", f"{QDQ} r = Relu(c); y = QuantizeLinear(r, 0.0625, yz)", IN_INTEGERS),
    quantised(
        "a result that is read elsewhere",
        f"{QDQ} y = QuantizeLinear(c, 0.125, yz)",
        f"{IN_INTEGERS} QuantizeLinear Transpose",
        "private",
        outputs="y, c",
    ),
    quantised(
        "a result with a scale for each channel",
        f"{QDQ} y = QuantizeLinear(c, ws, wz)",
        f"{IN_INTEGERS} QuantizeLinear",
    ),
    quantised("few outputs", f"{QDQ} y = Neg(c)", filters=(8, 16, 3, 3)),
    quantised(
        "a scale for each input channel",
        f"{ROUNDED} s = Slice(ws, [0], [16]); f = DequantizeLinear<axis=1>(w, s); y = Conv(a, f)",
    ),
    quantised(
        "sum",
        f"{ADDENDS} s = Add(a, d); y = QuantizeLinear(s, 0.05, yz)",
        "QuantizeLinear QuantizeLinear QuantizedAdd",
    ),
    quantised(
        "a sum that broadcasts",
        f"{ROUNDED} d = DequantizeLinear(yz, 0.5, yz); s = Add(a, d);"
        "y = QuantizeLinear(s, 0.05, yz)",
    ),
]
