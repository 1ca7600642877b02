"""Matmuls and convolutions."""

import math
from typing import Any

import numpy as np

from bench.breadth.draw import (
    FREE,
    Draw,
    Forms,
    codes,
    floats,
    integers,
    quantised,
    scales,
    uniform,
    values,
    weights,
)
from bench.breadth.graphs import Node, Tensor, ms, op


def matmuls(d: Draw) -> Forms:
    m, k, n = d.near(4, 50, 300), d.near(12, 150, 700), d.near(12, 150, 700)
    x, w, bias = floats((m, k)), weights(k, n, depth=k), weights(n)
    yield "weight", op.MatMul(x, w)
    yield "one row", op.MatMul(floats((1, 2 * k)), weights(2 * k, 2 * n, depth=k))
    yield "one column", op.MatMul(floats(rows := d.shape(FREE, FREE)), floats(rows[1:]))
    for dtype in ["float32", "float16", "float64", "int32", "int64"]:
        yield "two inputs", op.MatMul(values((m, k), dtype), values((k, n), dtype))
    heads, length, width = d.pick(2, 6, 12), d.near(5, 40, 250), d.pick(8, 64, 64)
    q, keys = floats((heads, length, width)), floats((heads, width, length))
    yield "heads", op.MatMul(q, keys)
    small = d.shape(FREE, 4, 4, share=1 / 4)
    yield "4 x 4, batched", op.MatMul(floats(small), floats(small))
    yield "points", op.MatMul(floats(d.shape(FREE, 3)), floats((3, 3)))
    yield "", op.Gemm(x, weights(n, k, depth=k), bias, transB=1)
    yield "transposed input", op.Gemm(floats((k, m)), floats((k, n)), transA=1)
    yield "", ms.FusedGemm(x, w, bias, activation="Relu")
    yield "", ms.FusedMatMul(q, floats(q.shape), transB=1, alpha=0.125)
    yield "MatMul, bias and Gelu", op.Gelu(op.Add(op.MatMul(x, w), bias))
    yield "scores", op.Einsum(q, floats(q.shape), equation="hqd,hkd->hqk")
    yield "outer", op.Einsum(*(floats((x,)) for x in rows), equation="i,j->ij")
    yield "3 x 3", op.Det(floats(d.shape(FREE, 3, 3, share=1 / 16)))
    yield from quantised_matmuls(m, d.pick(32, 192, 768), n)


def quantised_matmuls(m: int, k: int, n: int) -> Forms:
    x, a, w, zero = floats((m, k)), values((m, k), "uint8"), codes(k, n), np.int8(0)
    operands = (a, *quantised(), w, 0.01, zero)
    yield "", op.MatMulInteger(a, w, np.uint8(128))
    yield "", op.QLinearMatMul(*operands, *quantised(k**0.5 / 20))
    yield (
        "",
        ms.QGemm(*operands, integers((n,), -99, 99, "int32").constant(), *quantised(k**0.5 / 20)),
    )
    yield "", ms.MatMulIntegerToFloat(a, w, 0.05, scales(n), np.uint8(128))
    yield "", ms.DynamicQuantizeMatMul(x, w, scales(n))
    blocks = k // 32
    nibbles = values((n, blocks, 16), "uint8").constant()
    for form, rows in {"": x, "one row": floats((1, k))}.items():
        attributes = {"K": k, "N": n, "block_size": 32}
        yield form, ms.MatMulNBits(rows, nibbles, scales(n, blocks), accuracy_level=4, **attributes)
    nibbles = values((n * k // 2,), "uint8").constant()
    yield "", ms.MatMulBnb4(x, nibbles, scales(n * blocks), quant_type=1, **attributes)


def conv(x: Tensor | Node, channels: int, outputs: int, kernel: list[int], **others: Any) -> Node:
    """With a bias, and the padding that keeps the size."""
    per_group = channels // others.get("group", 1)
    pads = [size // 2 * others.get("dilations", [1])[0] for size in kernel]
    w = weights(outputs, per_group, *kernel, depth=per_group * math.prod(kernel))
    return op.Conv(x, w, weights(outputs), pads=2 * pads, **others)


def convolutions(d: Draw) -> Forms:
    c = d.pick(8, 32, 96)
    x = floats(d.image(c, share=d.pick(1, 1 / 2, 1 / 6)))
    yield "3x3", conv(x, c, c, [3, 3])
    yield "3x3, stride 2", conv(x, c, 2 * c, [3, 3], strides=[2, 2])
    yield "3x3, dilated", conv(x, c, c, [3, 3], dilations=[2, 2])
    yield "1x1", conv(x, c, 2 * c, [1, 1])
    yield "one output", conv(x, c, 1, [3, 3])
    yield "grouped", conv(x, c, c, [3, 3], group=c // 4)
    yield "depthwise 3x3", conv(x, c, c, [3, 3], group=c)
    yield "depthwise 5x5, stride 2", conv(x, c, c, [5, 5], group=c, strides=[2, 2])
    yield "depthwise 7x7", conv(x, c, c, [7, 7], group=c)
    photo = floats(d.image(3, share=d.pick(1, 1 / 2, 1 / 6)))
    yield "stem 3x3", conv(photo, 3, 16, [3, 3], strides=[2, 2])
    yield "stem 7x7", conv(photo, 3, 64, [7, 7], strides=[2, 2])
    yield "one input", conv(floats(d.image(1, share=1 / 16)), 1, 16, [3, 3])
    yield "3-D", conv(floats(d.shape(1, 8, FREE, FREE, FREE, share=1 / 8)), 8, 16, [3, 3, 3])
    sound = floats((1, c, math.prod(x.shape[2:])))
    yield "1-D", conv(sound, c, c, [3])
    yield "1-D, dilated", conv(sound, c, c, [7], dilations=[3])
    yield "1-D, depthwise", conv(sound, c, c, [31], group=c)

    wide = op.HardSwish(conv(x, c, 4 * c, [1, 1]))
    wide = op.HardSwish(conv(wide, 4 * c, 4 * c, [3, 3], group=4 * c))
    yield "inverted residual block", op.Add(conv(wide, 4 * c, c, [1, 1]), x)
    yield "residual block", op.Relu(op.Add(conv(op.Relu(conv(x, c, c, [3, 3])), c, c, [3, 3]), x))
    w = weights(c, c, 3, 3, depth=9 * c)
    yield "", ms.FusedConv(x, w, weights(c), pads=[1] * 4, activation="Relu")
    yield (
        "",
        op.CausalConvWithState(sound, weights(c, 1, 4), weights(c), floats((1, c, 3)), outputs=2),
    )
    small = floats(d.image(c, share=d.pick(1, 1 / 8, 1 / 40)))
    yield "", op.DeformConv(small, w, uniform((1, 18, *small.shape[2:]), -2, 2), pads=[1] * 4)

    yield "2x2", op.ConvTranspose(x, weights(c, c // 2, 2, 2, depth=c), strides=[2, 2])
    yield (
        "4x4",
        op.ConvTranspose(x, weights(c, c // 2, 4, 4, depth=c), strides=[2, 2], pads=[1] * 4),
    )
    yield "one output", op.ConvTranspose(x, weights(c, 1, 2, 2, depth=c), strides=[2, 2])
    yield "1-D", op.ConvTranspose(sound, weights(c, c // 2, 8, depth=c), strides=[4], pads=[2, 2])
    yield from quantised_convolutions(values(x.shape, "uint8"))


def quantised_convolutions(x: Tensor) -> Forms:
    _, c, height, width = x.shape
    yield "3x3", op.ConvInteger(x, codes(c, c, 3, 3), np.uint8(128), pads=[1] * 4)
    bias = integers((c,), -99, 99, "int32").constant()
    forms = {"3x3": (c, 3, 1), "1x1": (c, 1, 1), "depthwise": (1, 3, c)}
    for form, (depth, size, group) in forms.items():
        w = codes(c, depth, size, size)
        rest = (*quantised(), w, 0.01, np.int8(0), *quantised(size * depth**0.5 / 20), bias)
        attributes = {"pads": [size // 2] * 4, "group": group}
        yield form, op.QLinearConv(x, *rest, **attributes)
    pixels = values((1, height, width, c), "uint8")
    yield "depthwise, channels last", ms.QLinearConv(pixels, *rest, channels_last=1, **attributes)
