"""Loading and running very long graphs, whose time must grow in step with their length."""

import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bench import engines
from bench.engines import ONNX_RUNTIME
from bench.race import DOUGONG, Race, Run

SHORT, LONG = 5_000, 50_000
WIDTH = 8
FEEDS = {"v0": np.linspace(-1, 1, 2 * WIDTH, dtype=np.float32).reshape(2, WIDTH)}


def chain(length: int) -> onnx.ModelProto:
    """Products, biases, activations and transposes, so that the passes have work to do."""
    rng = np.random.default_rng(0)
    links = [("MatMul", (WIDTH, WIDTH)), ("Add", (WIDTH,)), ("Tanh", None)]
    links += [("Transpose", None), ("Transpose", None)]
    nodes, weights = [], []
    for i in range(length):
        operator, shape = links[i % len(links)]
        inputs = [f"v{i}", f"w{i}"] if shape else [f"v{i}"]
        nodes.append(helper.make_node(operator, inputs, [f"v{i + 1}"]))
        if shape:
            weight = rng.standard_normal(shape, np.float32) / WIDTH
            weights.append(numpy_helper.from_array(weight, f"w{i}"))

    first, last = (
        helper.make_tensor_value_info(f"v{i}", TensorProto.FLOAT, ["rows", WIDTH])
        for i in (0, length)
    )
    graph = helper.make_graph(nodes, "chain", [first], [last], weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def load_and_run(engine: engines.Engine, content: bytes, threads: int) -> list[np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "chain.onnx")
        path.write_bytes(content)
        return list(engine(path, FEEDS, threads)())


def seconds_of(run: Run) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def set_up(threads: int) -> Race:
    """ONNX Runtime races only on the short chain, since the long one takes it too long."""
    short, long = (chain(length).SerializeToString() for length in (SHORT, LONG))
    runs = [partial(load_and_run, engines.with_dougong, model, threads) for model in (short, long)]
    samples = [[seconds_of(run) for run in runs] for _ in range(5)]
    short_seconds, long_seconds = map(statistics.median, zip(*samples, strict=True))
    return Race(
        {
            DOUGONG: runs[0],
            ONNX_RUNTIME: partial(load_and_run, engines.with_onnxruntime, short, threads),
        },
        facts={f"times as long for {LONG:,} nodes": long_seconds / short_seconds},
    )


RACES = {f"load-and-run-{SHORT}-nodes": set_up}
