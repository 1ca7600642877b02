"""Reductions, searches and running sums."""

from bench.breadth.draw import FREE, Draw, Forms, Shape, floats, integers, uniform, values
from bench.breadth.graphs import op
from bench.breadth.operators import ONNX, operators


def layouts(d: Draw) -> dict[str, tuple[Shape, list[int]]]:
    """Shapes, with the axes that go."""
    return {
        "rows": (d.shape(FREE, FREE), [1]),
        "columns": (d.shape(FREE, FREE), [0]),
        "short rows": (d.shape(FREE, d.near(5, 5, 5)), [1]),
        "channels": (d.image(d.near(4, 20, 20)), [1]),
        "all": (d.shape(FREE), [0]),
        "pixels": (d.image(), [2, 3]),
        "all but channels": (d.shape(d.near(2, 8, 16), 16, FREE), [0, 2]),
        "all but a short row": (d.shape(FREE, FREE, 3), [0, 1]),
    }


def reductions(d: Draw) -> Forms:
    for domain, name in operators():
        if domain != ONNX or not name.startswith("Reduce"):
            continue
        is_common = name in ("ReduceSum", "ReduceMean", "ReduceMax")
        for form, (shape, axes) in list(layouts(d).items())[: None if is_common else 3]:
            is_positive = name in ("ReduceProd", "ReduceLogSum")
            # Far from a mean of 0, since the two are compared relative to their result.
            yield form, op[name](uniform(shape, *((0.9, 1.1) if is_positive else (-1, 3))), axes)
    for name in ["ReduceSum", "ReduceMax"]:
        for dtype in ["int64", "int32", "float16", "float64"]:
            for form, (shape, axes) in list(layouts(d).items())[:2]:
                yield form, op[name](values(shape, dtype), axes)
    yield "any", op.ReduceMax(values(d.shape(FREE, FREE), "bool"), [1])

    rows, classes = scores = d.shape(FREE, FREE)
    yield (
        "",
        op.NegativeLogLikelihoodLoss(
            floats(scores), integers((rows,), 0, classes), reduction="none"
        ),
    )
    yield "", op.SoftmaxCrossEntropyLoss(floats(scores), integers((rows,), 0, classes))


def searches(d: Draw) -> Forms:
    for form, (shape, axes) in list(layouts(d).items())[:5]:
        yield form, op.ArgMax(floats(shape), axis=axes[0])
    matrix = d.shape(FREE, FREE)
    yield "rows", op.ArgMin(floats(matrix), axis=1)
    yield "last of equals", op.ArgMax(floats(matrix), axis=1, select_last_index=1)
    for dtype in ["int32", "int64", "uint8"]:
        yield "rows", op.ArgMax(values(matrix, dtype), axis=1)

    yield "5 of each row", op.TopK(floats(matrix), [5], outputs=2)
    yield "3 of each column", op.TopK(floats(matrix), [3], axis=0, outputs=2)
    yield "nearest", op.TopK(floats(matrix), [1], largest=0, outputs=2)
    yield "2 of 8 experts", op.TopK(floats(d.shape(FREE, 8, share=1 / 4)), [2], outputs=2)
    yield "8 of 64 experts", op.TopK(floats(d.shape(FREE, 64, share=1 / 4)), [8], outputs=2)
    yield "detections", op.TopK(floats(d.shape(1, FREE)), [d.pick(10, 300, 300)], outputs=2)
    _, length = lines = d.shape(FREE, FREE, share=d.pick(1, 1 / 4, 1 / 16))
    yield "a whole sort", op.TopK(floats(lines), [length], outputs=2)
    yield "5 of each row", op.TopK(integers(matrix, 0, 10**6), [5], outputs=2)


def scans(d: Draw) -> Forms:
    for form, (shape, axes) in list(layouts(d).items())[:5]:
        yield form, op.CumSum(floats(shape), axes[0])
    matrix = d.shape(FREE, FREE)
    for dtype in ["int64", "int32"]:
        yield "positions", op.CumSum(integers(matrix, 0, 2, dtype), 1)
    yield "backwards", op.CumSum(floats(matrix), 1, reverse=1, exclusive=1)
    yield "rows", op.CumProd(uniform(matrix, 0.9, 1.1), 1)
