"""Recurrent layers and STFT, against ONNX Runtime."""

import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from bench import engines
from bench.race import DOUGONG, Race
from bench.suites.graphs import HEADER, random_floats

GATES = {"LSTM": 4, "GRU": 3}
SAMPLES = 160_000  # ten seconds of speech


def race(
    graph: str,
    constants: Mapping[str, np.ndarray],
    feeds: engines.Feeds,
    threads: int,
    tolerance: float = 1e-4,
) -> Race:
    model = onnx.parser.parse_model(HEADER + graph)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in constants.items()
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        onnx.save(model, path)
        names = (DOUGONG, engines.ONNX_RUNTIME)
        return Race(
            {name: engines.ENGINES[name](path, feeds, threads) for name in names}, tolerance
        )


def layer(op: str, steps: int, batch: int, hidden: int, threads: int) -> Race:
    """The input is as wide as the state. The GRU is PyTorch's."""
    width = GATES[op] * hidden
    shapes = {"w": (1, width, hidden), "r": (1, width, hidden), "b": (1, 2 * width)}
    weights = {
        name: random_floats(*shape, seed=i) / hidden**0.5
        for i, (name, shape) in enumerate(shapes.items(), 1)
    }
    form = ", linear_before_reset = 1" if op == "GRU" else ""
    graph = f"""g (float[{steps}, {batch}, {hidden}] x, float[1, {batch}, {hidden}] h)
                  => (float[{steps}, 1, {batch}, {hidden}] y) {{
        y = {op}<hidden_size = {hidden}{form}>(x, w, r, b, "", h)
    }}"""
    feeds = {"x": random_floats(steps, batch, hidden), "h": random_floats(1, batch, hidden)}
    return race(graph, weights, feeds, threads)


def stft(length: int, step: int, threads: int) -> Race:
    graph = f"g (float[1, {SAMPLES}, 1] x) => (float[1, F, K, 2] y) {{ y = STFT(x, step, w) }}"
    constants = {"step": np.array(step), "w": np.hanning(length).astype(np.float32)}
    # ONNX Runtime's error is large at lengths that are no power of two.
    return race(graph, constants, {"x": random_floats(1, SAMPLES, 1)}, threads, tolerance=1e-2)


RACES: dict[str, Callable[[int], Race]] = {
    **{
        f"{op.lower()}-100x{batch}x{hidden}": partial(layer, op, 100, batch, hidden)
        for op in GATES
        for batch in (1, 32)
        for hidden in (128, 256, 512)
    },
    "lstm-1x1x128": partial(layer, "LSTM", 1, 1, 128),
    **{f"stft-{n}": partial(stft, n, step) for n, step in ((20, 5), (400, 160), (1024, 256))},
}
