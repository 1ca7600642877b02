"""Elementwise operators, alone and in chains."""

import numpy as np

from bench.breadth.draw import (
    FREE,
    Draw,
    Forms,
    Shape,
    floats,
    integers,
    mask,
    uniform,
    values,
    weights,
)
from bench.breadth.graphs import Node, Tensor, code, ms, op
from bench.breadth.operators import Operator, excuse, operators

# Every operator runs in these if it takes them, and the commonest in the others too.
DTYPES, OTHER_DTYPES = ["float32", "int64"], ["float16", "float64", "int32", "uint8"]
COMMONEST = {"Add", "Mul", "Div", "Max", "Clip", "Less", "Where", "Sqrt", "Exp", "BitwiseAnd"}

# Where an operand is defined: by operator and input.
RANGES = {
    **dict.fromkeys([("Acos", 0), ("Asin", 0), ("Atanh", 0)], (-0.99, 0.99)),
    **dict.fromkeys([("Acosh", 0), ("Log", 0), ("Sqrt", 0), ("Reciprocal", 0)], (1, 100)),
    **dict.fromkeys([("Div", 1), ("Mod", 1), ("Pow", 0)], (1, 30)),
    **dict.fromkeys([("Pow", 1), ("BitShift", 1)], (0, 5)),
    ("Tan", 0): (-1.5, 1.5),
}


def operand(name: str, index: int, shape: Shape, dtype: str) -> Tensor:
    limits = RANGES.get((name, index))
    return uniform(shape, *limits, dtype) if limits else values(shape, dtype)


def apply(operator: Operator, dtype: str, shape: Shape) -> Node:
    name, ports = operator.name, operator.inputs * (2 if operator.is_variadic else 1)
    inputs: list[object] = [
        operand(name, index, shape, dtype if dtype in dtypes else dtypes[0])
        for index, dtypes in enumerate(ports)
    ]
    if name == "Clip":
        inputs += [np.array(limit, dtype) for limit in (0, 6)]
    attributes = {"BitShift": {"direction": "LEFT"}, "Mod": {"fmod": int("float" in dtype)}}
    return op[name](*inputs, **attributes.get(name, {}))


def from_schemas(d: Draw) -> Forms:
    for operator in operators().values():
        if not operator.is_elementwise or "Cast" in operator.name or excuse(operator):
            continue
        taken = operator.inputs[-1] if operator.name == "Where" else operator.inputs[0]
        wanted = DTYPES + OTHER_DTYPES * (operator.name in COMMONEST)
        wanted = ["uint32"] if operator.name == "BitShift" else wanted
        for dtype in [dtype for dtype in wanted if dtype in taken] or taken[:1]:
            yield "", apply(operator, dtype, d.shape(FREE, FREE))
    x = floats(d.tokens())
    yield "by tanh", op.Gelu(x, approximate="tanh")
    yield "com.microsoft", ms.Gelu(x)
    yield "", ms.QuickGelu(x)
    yield "", ms.FastGelu(x, weights(x.shape[-1]))
    yield "", ms.BiasGelu(x, weights(x.shape[-1]))
    yield "", op.SwiGLU(x, floats(x.shape))
    yield "of four", op.Sum(*(floats(x.shape) for _ in range(4)))
    yield "", op.Dropout(x)


def broadcasts(d: Draw) -> Forms:
    for name in ["Add", "Mul", "Div", "Less"]:
        rows, columns = matrix = d.shape(FREE, FREE)
        image, pixels = d.image(), d.shape(FREE, FREE, 3)
        forms = {
            "scalar": (matrix, ()),
            "row": (matrix, (columns,)),
            "column": (matrix, (rows, 1)),
            "outer": ((rows, 1), (1, columns)),
            "channel": (image, (image[1], 1, 1)),
            "short row": (pixels, (3,)),
        }
        for form, shapes in forms.items():
            yield form, op[name](*(operand(name, i, x, "float32") for i, x in enumerate(shapes)))
    batch, _, queries, keys = scores = d.shape(2, 4, FREE, FREE)
    yield "padding mask", op.Add(floats(scores), floats((batch, 1, 1, keys)))
    yield "causal mask", op.Where(mask((queries, keys)), floats(scores), -1e4)
    yield "two scalars", op.Where(mask(scores), 0.0, -1e4)
    yield "masks", op.And(mask((batch, 1, 1, keys)), mask((1, 4, queries, keys)))
    yield "channel", op.PRelu(floats(image), weights(image[1], 1, 1))
    yield "scalar", op.Max(floats(matrix), 0.0)
    yield "from a scalar", op.Sub(1.0, floats(matrix))
    for exponent in [2.0, 3.0, 0.5]:
        yield f"by {exponent}", op.Pow(uniform(matrix, 0, 9), exponent)
    for name in ["Add", "Div", "Mod", "Equal"]:
        yield "scalar", op[name](integers(matrix, 0, 30_000), 7)


def casts(d: Draw) -> Forms:
    pairs = [("float32", other) for other in ["float16", "float64", "int32", "int64", "bool"]]
    pairs += [("int64", "int32"), ("int64", "bool")]
    for source, to in [*pairs, *(pair[::-1] for pair in pairs), ("uint8", "float32")]:
        yield f"to {to}", op.Cast(values(d.shape(FREE, FREE), source), to=code(to))
    shape = d.shape(FREE, FREE)
    yield "to uint8", op.Cast(uniform(shape, 0, 255), to=code("uint8"))
    yield "", op.CastLike(integers(shape, 0, 99), 1.0)
    yield "", op.BitCast(floats(shape), to=code("int32"))


def chains(d: Draw) -> Forms:
    x, y = floats(tokens := d.tokens()), floats(tokens)
    image = floats(d.image())
    width, channels = tokens[-1], image.shape[1]
    yield "bias and Relu", op.Relu(op.Add(x, weights(width)))
    yield "scale, shift and residual", op.Add(op.Add(op.Mul(x, weights(width)), weights(width)), y)
    yield "hard-swish", op.Div(op.Mul(image, op.Clip(op.Add(image, 3.0), 0.0, 6.0)), 6.0)
    yield "SiLU gate", op.Mul(op.Mul(x, op.Sigmoid(x)), y)
    yield "WaveNet gate", op.Mul(op.Tanh(x), op.Sigmoid(y))
    yield "GELU by Erf", op.Mul(op.Mul(x, op.Add(op.Erf(op.Div(x, 2**0.5)), 1.0)), 0.5)
    yield "Mish spelled out", op.Mul(image, op.Tanh(op.Softplus(image)))
    alpha = uniform((channels, 1, 1), 0.5, 2).constant()
    yield "Snake", op.Add(image, op.Div(op.Pow(op.Sin(op.Mul(image, alpha)), 2.0), alpha))
    yield "log magnitude", op.Log(op.Add(op.Sqrt(op.Add(op.Mul(x, x), op.Mul(y, y))), 1e-3))
    yield "threshold", op.Where(op.Greater(x, 0.5), x, op.Mul(y, 0.1))
    yield "squared distance", op.ReduceSum(op.Pow(op.Sub(x, y), 2.0), [-1])
    yield "dot products", op.ReduceSum(op.Mul(x, y), [-1])
    yield "unit vectors", op.Div(x, op.Clip(op.ReduceL2(x, [-1]), 1e-12))

    kept = op.Cast(integers((*tokens[:2], 1), 0, 2), to=code("float32"))
    pooled = op.Div(op.ReduceSum(op.Mul(x, kept), [1]), op.Clip(op.ReduceSum(kept, [1]), 1e-9))
    yield "mean pooling", pooled
    ones = op.Cast(integers(d.shape(FREE, FREE), 0, 2), to=code("float32"))
    yield "additive mask", op.Mul(op.Sub(1.0, ones), -1e4)
    pixels = op.Cast(values(d.shape(1, FREE, FREE, 3), "uint8"), to=code("float32"))
    scaled = op.Div(op.Sub(op.Div(pixels, 255.0), [0.48, 0.45, 0.4]), [0.22, 0.23, 0.24])
    yield "image preprocessing", op.Transpose(scaled, perm=[0, 3, 1, 2])
    gate = op.HardSigmoid(op.GlobalAveragePool(image))
    yield "squeeze and excite", op.Mul(image, gate)
