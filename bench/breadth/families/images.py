"""Pooling, resizing and the operators of detectors."""

import numpy as np

from bench.breadth.draw import FREE, Draw, Forms, floats, given, quantised, uniform, values
from bench.breadth.graphs import Tensor, ms, op

HALVING = {"kernel_shape": [2, 2], "strides": [2, 2]}
OVERLAPPING = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}


def pools(d: Draw) -> Forms:
    x = floats(d.image())
    for name in ["MaxPool", "AveragePool"]:
        yield "2x2", op[name](x, **HALVING)
        yield "3x3, stride 2", op[name](x, **OVERLAPPING)
        yield "5x5, stride 1", op[name](x, kernel_shape=[5, 5], pads=[2] * 4)
        yield "1-D", op[name](floats(d.shape(1, 16, FREE)), kernel_shape=[3], strides=[2])
    yield "with indices", op.MaxPool(x, outputs=2, **HALVING)
    yield "2x2", op.LpPool(x, **HALVING)
    last = floats(d.shape(FREE, d.pick(2, 128, 1024), 7, 7))
    for name in ["GlobalAveragePool", "GlobalMaxPool"]:
        yield "", op[name](x)
        yield "7x7", op[name](last)
    yield "", op.GlobalLpPool(x)

    _, channels, height, width = quarter = d.image(share=1 / 4)
    corners = np.arange(4 * channels * height * width).reshape(-1, 2, 2 * width)[:, 0, ::2]
    yield "", op.MaxUnpool(floats(quarter), given(corners.reshape(quarter)), **HALVING)

    planes = values(x.shape, "uint8")
    yield "3x3, stride 2", op.MaxPool(planes, **OVERLAPPING)
    yield "", ms.NhwcMaxPool(values((1, *x.shape[2:], channels), "uint8"), **OVERLAPPING)
    yield "", ms.QLinearAveragePool(planes, *quantised(), *quantised(), **HALVING)
    yield "", ms.QLinearGlobalAveragePool(planes, *quantised(), *quantised())


def boxes(count: int, extent: int) -> Tensor:
    """Two corners each, up to a quarter of `extent` apart."""

    def fill(random: np.random.Generator) -> np.ndarray:
        corners = random.uniform(0, 0.75 * extent, (count, 2))
        return np.hstack([corners, corners + random.uniform(0.05, 0.25, (count, 2)) * extent])

    return Tensor((count, 4), "float32", fill)


def sampling(d: Draw) -> Forms:
    x = floats(d.image(share=1 / 4))
    for mode in ["nearest", "linear", "cubic"]:
        yield f"{mode}, doubled", op.Resize(x, None, [1.0, 1.0, 2.0, 2.0], mode=mode)
    photo = d.image(3)
    sizes = [1, 3, *d.image(3, share=1 / 3)[2:]]
    for dtype in ["float32", "uint8"]:
        yield "linear, shrunk", op.Resize(values(photo, dtype), None, None, sizes, mode="linear")
    yield "antialiased", op.Resize(floats(photo), None, None, sizes, mode="linear", antialias=1)
    pixels = floats((1, *photo[2:], 3))
    yield "channels last", op.Resize(pixels, None, None, [1, *sizes[2:], 3], mode="linear")
    yield "1-D", op.Resize(floats(d.shape(1, 16, FREE, share=1 / 4)), None, [1.0, 1.0, 4.0])

    _, _, height, width = x.shape
    for mode in ["linear", "nearest"]:
        yield mode, op.GridSample(x, uniform((1, height, width, 2), -1, 1), mode=mode)
    yield "", op.AffineGrid(floats((1, 2, 3)), list(photo))
    columns = floats((1, 9 * 4, height * width))
    yield "", op.Col2Im(columns, [height, width], [3, 3], pads=[1] * 4)

    count, extent = d.near(2, 10, 100), min(height, width)
    pooled = {"output_height": 7, "output_width": 7, "sampling_ratio": 2}
    yield "", op.RoiAlign(x, boxes(count, extent), given([0] * count), **pooled)
    corners = boxes(count, extent)
    regions = Tensor((count, 5), "float32", lambda r: np.insert(corners.data(r), 0, 0, axis=1))
    yield "", op.MaxRoiPool(x, regions, pooled_shape=[7, 7])
    count, classes = d.near(20, 1000, 8400), d.pick(1, 2, 20)
    candidates = Tensor((1, count, 4), "float32", boxes(count, 640).fill)
    scores = uniform((1, classes, count), 0, 1)
    yield "", op.NonMaxSuppression(candidates, scores, [100], [0.5], [0.7])
