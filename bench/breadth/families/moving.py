"""Operators that move elements: by a pattern, or by indices."""

from bench.breadth.draw import (
    FREE,
    Draw,
    Forms,
    distinct,
    floats,
    given,
    integers,
    mask,
    values,
    weights,
)
from bench.breadth.graphs import op

END = 2**62


def transposes(d: Draw) -> Forms:
    for dtype in ["float32", "float16", "int64"]:
        yield "matrix", op.Transpose(values(d.shape(FREE, FREE), dtype))
    for dtype in ["float32", "uint8"]:
        yield "to planes", op.Transpose(values(d.shape(1, FREE, FREE, 3), dtype), perm=[0, 3, 1, 2])
        yield "to pixels", op.Transpose(values(d.image(3), dtype), perm=[0, 2, 3, 1])
    yield "to channels last", op.Transpose(floats(d.image()), perm=[0, 2, 3, 1])
    heads = floats(d.shape(2, FREE, d.pick(2, 6, 12), d.pick(8, 64, 64)))
    yield "heads", op.Transpose(heads, perm=[0, 2, 1, 3])
    yield "keys", op.Transpose(heads, perm=[0, 2, 3, 1])
    windows = floats(d.shape(1, FREE, 7, FREE, 7, d.pick(2, 32, 96)))
    yield "windows", op.Transpose(windows, perm=[0, 1, 3, 2, 4, 5])
    for mode in ["DCR", "CRD"]:
        yield mode, op.DepthToSpace(floats(d.image(d.pick(12, 12, 64))), blocksize=2, mode=mode)
    _, _, height, width = d.image(3, share=1 / 4)
    yield "", op.SpaceToDepth(floats((1, 3, 2 * height, 2 * width)), blocksize=2)


def joins_and_cuts(d: Draw) -> Forms:
    yield "channels", op.Concat(*(floats(x) for x in 3 * [d.image(share=1 / 3)]), axis=1)
    yield "last axis", op.Concat(*(floats(x) for x in 2 * [d.shape(FREE, 32, share=0.5)]), axis=1)
    for dtype in ["float32", "int64"]:
        columns = 4 * [d.shape(FREE, 1, share=1 / 4)]
        yield "columns", op.Concat(*(values(x, dtype) for x in columns), axis=1)
    past = d.shape(1, d.pick(2, 4, 8), FREE, d.pick(8, 64, 64))
    yield "KV cache", op.Concat(floats(past), floats((*past[:2], 1, past[3])), axis=2)
    yield "many", op.Concat(*(floats(x) for x in 16 * [d.shape(FREE, FREE, share=1 / 16)]), axis=0)

    yield "channels", op.Split(floats(d.image()), axis=1, num_outputs=2, outputs=2)
    qkv = floats(d.shape(FREE, d.pick(24, 576, 2304)))
    yield "QKV", op.Split(qkv, axis=1, num_outputs=3, outputs=3)
    yield "columns", op.Split(floats(d.shape(FREE, 4)), axis=1, num_outputs=4, outputs=4)
    yield "boxes and scores", op.Split(floats(d.shape(FREE, 85)), [4, 1, 80], axis=1, outputs=3)

    x, image = floats(d.shape(FREE, FREE)), floats(d.image())
    yield "rows", op.Slice(x, [1], [END], [0])
    yield "half of each head", op.Slice(floats(d.shape(FREE, 64)), [32], [64], [1])
    yield "crop", op.Slice(image, [1, 1], [-1, -1], [2, 3])
    yield "every other pixel", op.Slice(image, [0, 0], [END, END], [2, 3], [2, 2])
    yield "flip", op.Slice(x, [-1], [-END], [1], [-1])
    yield "columns", op.Slice(floats(d.shape(FREE, 4)), [0], [2], [1])
    yield "BGR to RGB", op.Slice(values(d.shape(FREE, FREE, 3), "uint8"), [-1], [-END], [2], [-1])
    height, width, _ = pixels = d.shape(FREE, FREE, 3)
    yield "", op.CenterCropPad(floats(pixels), [height - 1, width + 4], axes=[0, 1])


def movement(d: Draw) -> Forms:
    yield from transposes(d)
    yield from joins_and_cuts(d)
    for mode in ["constant", "reflect", "edge", "wrap"]:
        yield mode, op.Pad(floats(d.image()), [0, 0, 1, 1, 0, 0, 1, 1], mode=mode)
    yield "1-D, causal", op.Pad(floats(d.shape(1, FREE, FREE)), [0, 0, 6, 0, 0, 0])
    yield "channels last", op.Pad(floats(d.shape(1, FREE, FREE, 3)), [0, 0, 0, 0, 0, 1, 1, 0])

    rows, columns = matrix = d.shape(FREE, FREE)
    yield "a row", op.Expand(floats((1, columns)), matrix)
    yield "a column", op.Expand(floats((rows, 1)), matrix)
    yield "indices", op.Expand(integers((rows * columns // 4, 1), 0, 99), [1, 4])
    yield "a mask", op.Expand(mask((1, 1, 1, columns)), [1, 1, rows, columns])
    heads = floats(d.shape(1, 2, 1, FREE, d.pick(8, 64, 128), share=1 / 4))
    yield "grouped heads", op.Expand(heads, [1, 1, 4, 1, 1])
    quarter = floats(d.shape(FREE, FREE, share=1 / 4))
    yield "batch", op.Tile(quarter, [4, 1])
    yield "both axes", op.Tile(quarter, [2, 2])
    yield "each element", op.Tile(floats(d.shape(FREE, 1, share=1 / 3)), [1, 3])

    yield "upper", op.Trilu(floats(matrix), 1)
    yield "lower, batched", op.Trilu(values(d.shape(4, FREE, FREE), "int64"), upper=0)
    steps, batch, _ = sequences = d.shape(FREE, d.near(2, 8, 32), d.pick(8, 128, 256))
    yield "", op.ReverseSequence(floats(sequences), integers((batch,), 1, steps + 1))


def shapes(d: Draw) -> Forms:
    """Views, and tensors that are made from a few numbers."""
    x = floats(d.image())
    yield "", op.Reshape(x, [0, 0, -1])
    yield "", op.Flatten(x)
    yield "", op.Squeeze(x, [0])
    yield "", op.Unsqueeze(x, [0])
    yield "", op.Shape(x)
    yield "", op.Size(x)
    matrix = d.shape(FREE, FREE)
    yield "", op.ConstantOfShape(given(matrix))
    yield "", op.EyeLike(floats(matrix))
    (length,) = d.shape(FREE)
    for dtype in ["int64", "float32"]:
        yield "", op.Range(*(given(value, dtype) for value in (0, length, 1)))


def gathers(d: Draw) -> Forms:
    _, tokens, width = d.tokens()
    table = weights(words := d.near(50, 2000, 5000), width)
    yield "embeddings", op.Gather(table, integers((1, tokens), 0, words))
    rows, columns = matrix = d.shape(FREE, FREE)
    x = floats(matrix)
    yield "columns", op.Gather(x, integers((columns,), 0, columns), axis=1)
    yield "elements", op.Gather(floats((columns,)), integers(matrix, 0, columns))
    yield "one column", op.Gather(floats(d.shape(FREE, 4)), 2, axis=1)
    count, _ = boxes = d.shape(FREE, 4)
    yield "boxes", op.Gather(floats(boxes), integers((count // 2,), 0, count))
    yield "one of QKV", op.Gather(floats(d.shape(FREE, 3, d.pick(8, 64, 768))), 1, axis=1)
    yield "last axis", op.GatherElements(x, integers(matrix, 0, columns), axis=1)
    yield "first axis", op.GatherElements(x, integers(matrix, 0, rows))
    yield "a few of each row", op.GatherElements(x, integers((rows, 8), 0, columns), axis=1)
    yield "rows", op.GatherND(x, integers((rows, 1), 0, rows))
    yield "elements", op.GatherND(x, integers((rows * columns // 4, 2), 0, min(matrix)))
    _, count, _ = batched = d.shape(2, FREE, 16)
    yield "batched", op.GatherND(floats(batched), integers((2, count, 1), 0, count), batch_dims=1)


def scatters(d: Draw) -> Forms:
    rows, columns = matrix = d.shape(FREE, FREE)
    x, some = floats(matrix), (rows, columns // 2)
    yield "last axis", op.ScatterElements(x, distinct(some, columns), floats(some), axis=1)
    yield "add", op.ScatterElements(x, integers(matrix, 0, rows), floats(matrix), reduction="add")
    places = op.Unsqueeze(distinct((rows // 2,), rows).constant(), [1])
    yield "ScatterND rows", op.ScatterND(x, places, floats((rows // 2, columns)))
    (length,) = d.shape(FREE)
    places = op.Unsqueeze(distinct((length // 4,), length).constant(), [1])
    yield "ScatterND elements", op.ScatterND(floats((length,)), places, floats((length // 4,)))
    _, heads, length, width = cache = d.shape(1, d.pick(2, 4, 8), FREE, d.pick(8, 64, 64))
    yield "", op.TensorScatter(floats(cache), floats((1, heads, 1, width)), given([length // 2]))


def indexing(d: Draw) -> Forms:
    yield from gathers(d)
    yield from scatters(d)
    rows, _ = matrix = d.shape(FREE, FREE)
    (length,) = d.shape(FREE)
    yield "half", op.NonZero(mask(matrix))
    yield "few", op.NonZero(mask((length,), 0.02))
    yield "rows", op.Compress(floats(matrix), mask((rows,)), axis=0)
    yield "elements", op.Compress(floats((length,)), mask((length,)))
    for classes in [8, d.near(20, 250, 1000)]:
        labels = integers(d.shape(FREE, share=1 / classes), 0, classes)
        yield "few classes" if classes == 8 else "", op.OneHot(labels, classes, [0.0, 1.0])
    (length,) = d.shape(FREE, share=d.pick(1, 1 / 4, 1 / 16))
    yield "labels", op.Unique(integers((length,), 0, 100), outputs=4)
    yield "ids", op.Unique(integers((length,), 0, length), outputs=4)
    yield "unsorted", op.Unique(floats((length // 4,)), sorted=0, outputs=4)
