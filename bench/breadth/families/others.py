"""Quantising, random numbers, signals, sequences and control flow."""

import numpy as np
from onnx.parser import parse_graph

from bench.breadth.draw import (
    FREE,
    Draw,
    Forms,
    floats,
    given,
    integers,
    mask,
    quantised,
    scales,
    uniform,
    values,
)
from bench.breadth.graphs import code, ms, op


def quantising(d: Draw) -> Forms:
    rows, _ = matrix = d.shape(FREE, FREE)
    x, q = floats(matrix), quantised()
    a, b = ((values(matrix, "uint8"), *q) for _ in range(2))
    per_row = scales(rows, near=0.05), np.zeros(rows, np.int8)
    yield "", op.QuantizeLinear(x, *q)
    yield "each row", op.QuantizeLinear(x, *per_row, axis=0)
    yield "", op.DequantizeLinear(*a)
    yield "each row", op.DequantizeLinear(values(matrix, "int8"), *per_row, axis=0)
    count, width = blocked = d.shape(FREE, d.pick(64, 256, 1024))
    in_blocks = values(blocked, "int8"), scales(count, width // 32)
    yield "blocks", op.DequantizeLinear(*in_blocks, axis=1, block_size=32)
    yield "", op.DynamicQuantizeLinear(x, outputs=3)
    total = op.Add(op.DequantizeLinear(*a), op.DequantizeLinear(*b))
    yield "QDQ Add", op.QuantizeLinear(total, *quantised(0.1))

    yield "", ms.QLinearAdd(*a, *b, *quantised(0.1))
    yield "", ms.QLinearMul(*a, *b, *quantised(0.3))
    yield "", ms.QLinearSigmoid(*a, 1 / 256, np.uint8(0))
    yield "", ms.QLinearLeakyRelu(*a, *q, alpha=0.1)
    yield "", ms.QLinearConcat(*quantised(0.07), *a, *b, axis=1)
    yield "", ms.QLinearWhere(mask(matrix), *a, *b, *quantised(0.07))
    table, ids = values((1000, width // 2), "uint8").constant(), integers((count,), 0, 1000)
    yield "", ms.GatherBlockQuantized(table, ids, scales(1000, width // 32), block_size=32)


def random_numbers(d: Draw) -> Forms:
    matrix = d.shape(FREE, FREE, share=d.pick(1, 1, 1 / 4))
    x = floats(matrix)
    for name in ["RandomNormal", "RandomUniform"]:
        yield "", op[f"{name}Like"](x)
        yield f"{name} and Add", op.Add(x, op[name](shape=matrix))
    yield "", op.Bernoulli(uniform(matrix, 0, 1))
    yield "", op.Multinomial(x)


def signals(d: Draw) -> Forms:
    for form, length in {"a power of two": d.pick(16, 512, 512), "": d.pick(20, 400, 400)}.items():
        share = d.pick(1, 1 / 4, 1 / 32)
        yield form, op.DFT(floats(d.shape(FREE, length, 1, share=share)), onesided=1)
        sound = floats((1, d.near(100, 4000, 32_000), 1))
        yield form, op.STFT(sound, length // 4, uniform((length,), 0, 1).constant())
    yield "inverse", op.DFT(floats(d.shape(FREE, d.pick(16, 512, 512), 2, share=share)), inverse=1)
    for name in ["HannWindow", "HammingWindow", "BlackmanWindow"]:
        yield "", op[name](given(d.near(20, 400, 4096)))
    bins, length = d.pick((8, 32), (80, 400), (128, 2048))
    yield "", op.MelWeightMatrix(given(bins), length, 16_000, 0.0, 8000.0)


def control(d: Draw) -> Forms:
    steps, width = d.near(4, 30, 200), d.near(50, 1500, 15_000)
    x, row = floats((steps, width)), floats((width,))
    body = "body (float[N] s, float[N] x) => (float[N] t, float[N] y) {t = Add(s, x)  y = Relu(t)}"
    yield "", op.Scan(row, x, body=parse_graph(body), num_scan_inputs=1, outputs=2)
    body = """body (int64 i, bool c, float[N] s) => (bool d, float[N] t, float[N] y) {
        d = Identity(c)  t = Neg(s)  y = Relu(t)
    }"""
    yield "", op.Loop(given(steps), True, row, body=parse_graph(body), outputs=2)
    # The first tensor of a case is called v0.
    branches = {
        f"{branch}_branch": parse_graph(f"{branch} () => (float[M, N] y) {{ y = {name}(v0) }}")
        for branch, name in [("then", "Relu"), ("else", "Neg")]
    }
    yield "If", op.If(op.Greater(op.Size(x), given(0)), **branches)

    rows = op.SplitToSequence(x, keepdims=0)
    yield "split to a sequence and stack", op.ConcatFromSequence(rows, axis=1, new_axis=1)
    yield "one of a sequence", op.SequenceAt(rows, given(1))
    yield "length of a sequence", op.SequenceLength(op.SequenceErase(rows, given(0)))
    relu = parse_graph("body (float[N] x) => (float[N] y) { y = Relu(x) }")
    yield "map a sequence", op.ConcatFromSequence(op.SequenceMap(rows, body=relu), axis=0)
    pair = op.SequenceInsert(op.SequenceConstruct(x), floats(x.shape), given(0))
    yield "insert in a sequence", op.ConcatFromSequence(pair, axis=0)
    appended = op.SequenceInsert(op.SequenceEmpty(dtype=code("float32")), x)
    yield "append to a sequence", op.ConcatFromSequence(appended, axis=0)
