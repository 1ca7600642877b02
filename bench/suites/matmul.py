"""Dense products with constant weights, in the shapes that the models have.

Each race is a chain of layers that widen and narrow again. Its weights outgrow a core's caches,
as a model's do, so it measures how well they are streamed too.
"""

import tempfile
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bench import engines
from bench.limits import Work
from bench.race import Race
from bench.suites.graphs import random_floats


def chain(rows: int, widths: list[int]) -> onnx.ModelProto:
    """x0 @ w0 @ w1..., with weights that keep the variance at 1."""
    nodes, weights = [], []
    for i, (k, n) in enumerate(pairwise(widths)):
        weight = random_floats(k, n, seed=i + 1) / np.float32(k**0.5)
        weights.append(numpy_helper.from_array(weight, f"w{i}"))
        nodes.append(helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"]))
    x = helper.make_tensor_value_info("x0", TensorProto.FLOAT, [rows, widths[0]])
    y = helper.make_tensor_value_info(f"x{len(nodes)}", TensorProto.FLOAT, [rows, widths[-1]])
    graph = helper.make_graph(nodes, "chain", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def products(rows: int, widths: list[int], threads: int) -> Race:
    feeds = {"x0": random_floats(rows, widths[0])}
    n_weights = int(np.dot(widths[:-1], widths[1:]))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        onnx.save(chain(rows, widths), path)
        contestants = engines.contestants(path, feeds, threads)
    return Race(contestants, work=Work(2 * rows * n_weights, 4 * n_weights))


def feed_forward(hidden: int, inner: int, layers: int) -> list[int]:
    return [hidden, inner] * layers + [hidden]


SHAPES = (
    (16, feed_forward(384, 1536, layers=9)),
    (128, feed_forward(384, 1536, layers=9)),
    (1024, feed_forward(384, 1536, layers=2)),
    (128, feed_forward(768, 3072, layers=4)),
    (1, feed_forward(576, 1536, layers=20)),
    (128, [576, 49152]),  # a decoder's projection onto its vocabulary
)

RACES = {
    f"matmul-{rows}x{widths[0]}x{widths[1]}": partial(products, rows, widths)
    for rows, widths in SHAPES
}
