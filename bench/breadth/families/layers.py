"""Norms, softmax, attention and recurrent layers."""

import numpy as np

from bench.breadth.draw import (
    FREE,
    Draw,
    Forms,
    codes,
    floats,
    given,
    integers,
    quantised,
    scales,
    uniform,
    values,
    weights,
)
from bench.breadth.graphs import ms, op


def norms(d: Draw) -> Forms:
    x, skip = floats(tokens := d.tokens()), floats(tokens)
    gamma, beta = weights(tokens[-1]), weights(tokens[-1])
    yield "", op.LayerNormalization(x, gamma, beta)
    yield "short rows", op.LayerNormalization(floats(d.shape(FREE, 24)), weights(24), weights(24))
    halves = [floats(shape, "float16") for shape in (tokens, gamma.shape, beta.shape)]
    yield "", op.LayerNormalization(halves[0], *(half.constant() for half in halves[1:]))
    yield "", op.RMSNormalization(x, gamma)
    yield "", op.SimplifiedLayerNormalization(x, gamma)
    yield "", ms.SkipLayerNormalization(x, skip, gamma, beta)
    yield "", ms.SkipSimplifiedLayerNormalization(x, skip, gamma)
    yield "Add and LayerNormalization", op.LayerNormalization(op.Add(x, skip), gamma, beta)
    centred = op.Sub(x, op.ReduceMean(x, [-1]))
    deviation = op.Sqrt(op.Add(op.ReduceMean(op.Pow(centred, 2.0), [-1]), 1e-5))
    yield "layer norm spelled out", op.Add(op.Mul(op.Div(centred, deviation), gamma), beta)
    yield "rows", op.LpNormalization(x)

    image = floats(d.image())
    scale, shift = weights(channels := image.shape[1]), weights(channels)
    yield (
        "",
        op.BatchNormalization(image, scale, shift, weights(channels), scales(channels, near=1)),
    )
    yield "", op.InstanceNormalization(image, scale, shift)
    yield "", op.GroupNormalization(image, scale, shift, num_groups=channels // 2)
    yield "", op.MeanVarianceNormalization(image)
    yield "channels", op.LpNormalization(image, axis=1)
    yield "", op.LRN(image, size=5)

    words, (_, length, width) = 1000, tokens
    ids = [integers((1, length), 0, count, "int32") for count in (words, 2)]
    tables = [(words, width), (length, width), (2, width), (width,), (width,)]
    yield "", ms.EmbedLayerNormalization(*ids, *(weights(*x) for x in tables), outputs=2)
    narrow = [values(shape, "uint8").constant() for shape in tables]
    scale, zero = quantised(0.01)
    yield "", ms.QEmbedLayerNormalization(*ids, *narrow, None, *5 * [scale], *5 * [zero], outputs=2)


def softmaxes(d: Draw) -> Forms:
    matrix, image = floats(d.shape(FREE, FREE)), floats(d.image(d.near(4, 20, 20)))
    for name in ["Softmax", "LogSoftmax"]:
        yield "rows", op[name](matrix)
        yield "short rows", op[name](floats(d.shape(FREE, d.near(5, 5, 5))))
        yield "channels", op[name](image, axis=1)
    yield "one row", op.Softmax(floats(d.shape(1, FREE)))
    yield "rows", op.Softmax(floats(matrix.shape, "float16"))
    yield "rows", op.Hardmax(matrix)
    yield "masked Softmax", op.Softmax(op.Add(op.Mul(matrix, 0.125), floats(matrix.shape[1:])))
    pixels = values(matrix.shape, "uint8")
    yield "", ms.QLinearSoftmax(pixels, *quantised(), 1 / 256, np.uint8(0), axis=-1, opset=13)


def attention(d: Draw) -> Forms:
    heads, length, width = d.pick(2, 4, 8), d.near(5, 50, 400), d.pick(16, 64, 64)
    q, k, v = (floats((1, heads, length, width)) for _ in range(3))
    yield "", op.Attention(q, k, v)
    yield "causal", op.Attention(q, k, v, is_causal=1)
    yield "one query", op.Attention(floats((1, heads, 1, width)), k, v)
    scores = op.Mul(op.MatMul(q, op.Transpose(k, perm=[0, 1, 3, 2])), width**-0.5)
    yield "attention spelled out", op.MatMul(op.Softmax(scores), v)

    hidden = heads * width
    x, keys, others = (floats((1, length, hidden)) for _ in range(3))
    yield "", ms.MultiHeadAttention(x, keys, others, num_heads=heads)
    w, bias = weights(hidden, 3 * hidden, depth=hidden), weights(3 * hidden)
    yield "com.microsoft", ms.Attention(x, w, bias, num_heads=heads)
    narrow = values(x.shape, "uint8"), codes(hidden, 3 * hidden), bias, 0.01, 0.03 / hidden**0.5
    yield "", ms.QAttention(*narrow, None, np.uint8(128), np.int8(0), num_heads=heads)
    pair = [floats((1, length, hidden // 2)) for _ in range(2)]
    lengths = given([length - 1], "int32"), given(length, "int32")
    grouped = {"num_heads": heads, "kv_num_heads": heads // 2}
    yield "", ms.GroupQueryAttention(x, *pair, None, None, *lengths, outputs=3, **grouped)
    linear = {"q_num_heads": heads, "kv_num_heads": heads, "update_rule": "linear"}
    yield "", op.LinearAttention(x, keys, others, outputs=2, **linear)

    cos, sin = (uniform((length, width // 2), -1, 1).constant() for _ in range(2))
    positions = given([list(range(length))])
    yield "", op.RotaryEmbedding(q, cos, sin, positions)
    yield "com.microsoft", ms.RotaryEmbedding(q, positions, cos, sin)
    low, high = (op.Slice(q, [start], [start + width // 2], [3]) for start in (0, width // 2))
    turned = op.Mul(op.Concat(op.Neg(high), low, axis=3), floats((length, width)))
    yield "rotary embedding spelled out", op.Add(op.Mul(q, floats((length, width))), turned)


def recurrent(d: Draw) -> Forms:
    steps, batch, size = d.near(3, 20, 50), d.pick(1, 1, 16), d.pick(8, 128, 256)
    x = floats((steps, batch, size))
    for name, gates in {"RNN": 1, "GRU": 3, "LSTM": 4}.items():
        for directions, direction in enumerate(["forward", "bidirectional"], 1):
            w, r = (weights(directions, gates * size, size, depth=4 * size) for _ in range(2))
            bias = weights(directions, 2 * gates * size)
            yield direction, op[name](x, w, r, bias, hidden_size=size, direction=direction)
    narrow = codes(1, size, 4 * size), codes(1, size, 4 * size), weights(1, 8 * size)
    scaling = 2 * [[0.01 / size**0.5], np.zeros(1, np.int8)]
    yield "", ms.DynamicQuantizeLSTM(x, *narrow, *4 * [None], *scaling, hidden_size=size)
