"""Single operators, each against the peer that a user would otherwise reach for."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from bench import engines
from bench.race import DOUGONG, Race, Run

HEADER = '<ir_version: 10, opset_import: ["": 21, "dougong": 1, "com.microsoft": 1]>'


def random_floats(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def load(engine: engines.Engine, graph: str, feeds: engines.Feeds, threads: int) -> Run:
    """`graph` is in ONNX's text syntax."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        onnx.save(onnx.parser.parse_model(HEADER + graph), path)
        return engine(path, feeds, threads)


def add_layer_norm(threads: int) -> Race:
    """Dougong gets the two standard nodes, and ONNX Runtime its own fused one."""
    shapes = {"x1": (4096, 1024), "x2": (4096, 1024), "gamma": (1024,), "beta": (1024,)}
    feeds = {name: random_floats(*shapes[name], seed=i) for i, name in enumerate(shapes)}
    inputs = ", ".join(f"float{list(shape)} {name}" for name, shape in shapes.items())
    signature = f"g ({inputs}) => (float[4096, 1024] y)"
    standard = "{ x = Add(x1, x2)  y = LayerNormalization(x, gamma, beta) }"
    fused = "{ y = com.microsoft.SkipLayerNormalization<epsilon = 1e-5>(x1, x2, gamma, beta) }"
    return Race(
        {
            DOUGONG: load(engines.with_dougong, signature + standard, feeds, threads),
            "ONNX Runtime": load(engines.with_onnxruntime, signature + fused, feeds, threads),
        }
    )


def argmax(threads: int) -> Race:
    """Choosing the next token for a batch. numpy has only one thread."""
    x = random_floats(64, 151936)
    graph = """g (float[64, 151936] x) => (int64[64] indice) {
        indice, values = dougong.ArgMaxWithValue<dimension = 1, indice_dtype = 9>(x)
    }"""
    return Race(
        {
            DOUGONG: load(engines.with_dougong, graph, {"x": x}, threads),
            "numpy": lambda: [x.argmax(axis=1)],
        }
    )


RACES = {"add-layer-norm-4096x1024": add_layer_norm, "argmax-64x151936": argmax}
