"""One decode step of GroupQueryAttention, with one buffer for past and present."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import onnx.parser

import dougong
from bench import engines
from bench.race import DOUGONG, Race, Run
from bench.suites.graphs import HEADER, random_floats

HEADS, KV_HEADS, DEPTH, CAPACITY = 16, 8, 128, 4096
PASTS = {"present_key": "past_key", "present_value": "past_value"}


def build(dtype: str) -> bytes:
    element = {"float32": "float", "float16": "float16"}[dtype]
    wide, narrow = (f"{element}[1, 1, {heads * DEPTH}]" for heads in (HEADS, KV_HEADS))
    cache = f"{element}[1, {KV_HEADS}, {CAPACITY}, {DEPTH}]"
    graph = f"""g ({wide} q, {narrow} k, {narrow} v, {cache} past_key, {cache} past_value,
                   int32[1] last, int32 total)
        => ({wide} y, {cache} present_key, {cache} present_value) {{
        y, present_key, present_value = com.microsoft.GroupQueryAttention
            <num_heads = {HEADS}, kv_num_heads = {KV_HEADS}>
            (q, k, v, past_key, past_value, last, total)
    }}"""
    model: bytes = onnx.parser.parse_model(HEADER + graph).SerializeToString()
    return model


def make_feeds(dtype: str, tokens: int) -> dict[str, np.ndarray]:
    shapes: dict[str, tuple[int, ...]] = {"q": (1, 1, HEADS * DEPTH)}
    shapes |= dict.fromkeys("kv", (1, 1, KV_HEADS * DEPTH))
    shapes |= dict.fromkeys(PASTS.values(), (1, KV_HEADS, CAPACITY, DEPTH))
    feeds = {
        name: random_floats(*shape, seed=i).astype(dtype)
        for i, (name, shape) in enumerate(shapes.items())
    }
    return feeds | {"last": np.array([tokens - 1], np.int32), "total": np.array(tokens, np.int32)}


def with_io_binding(runtime: ModuleType, session: Any, feeds: engines.Feeds) -> Run:
    arrays = {**feeds, "y": np.empty_like(feeds["q"])}
    values = {name: runtime.OrtValue.ortvalue_from_numpy(x) for name, x in arrays.items()}
    binding = session.io_binding()
    for name in feeds:
        binding.bind_ortvalue_input(name, values[name])
    for name, memory in {"y": "y", **PASTS}.items():
        binding.bind_ortvalue_output(name, values[memory])

    def run() -> list[np.ndarray]:
        session.run_with_iobinding(binding)
        return [arrays["y"]]

    return run


def decode_step(dtype: str, tokens: int, threads: int) -> Race:
    import onnxruntime

    model = build(dtype)
    sessions = {
        DOUGONG: (dougong, dougong.InferenceSession(model, threads=threads)),
        engines.ONNX_RUNTIME: (onnxruntime, engines.open_onnxruntime(model, threads)),
    }
    contestants = {
        name: with_io_binding(*pair, make_feeds(dtype, tokens)) for name, pair in sessions.items()
    }
    return Race(contestants, tolerance=1e-4 if dtype == "float32" else 2e-3)


RACES: dict[str, Callable[[int], Race]] = {
    f"group-query-{dtype}-{tokens}": partial(decode_step, dtype, tokens)
    for dtype in ("float32", "float16")
    for tokens in (128, 3000)
}
