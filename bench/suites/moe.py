"""A quantised mixture-of-experts layer, from routing to the weighted sum, routed anew in each run.

The peer is ONNX Runtime with a MatMulInteger for each expert. Without VNNI that adds pairs of
products in 16 bits and saturates, so the weights here stay within 7 bits, where it is exact.
"""

import itertools
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bench import engines
from bench.race import DOUGONG, Race, Run

HIDDEN, FFN, EXPERTS, TOP = 2048, 768, 32, 4
ROUTINGS = 64

# Weights take the values of float4_e2m1, so that the int8 and the MX FP4 layer are the same layer.
FLOAT4_VALUES = np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn)
INT8_UNITS = 8
UP_SCALE, DOWN_SCALE = 2.0**-7, 2.0**-5  # these keep activations and results near 1
CANN_FLOAT4, MX_MODE, MX_BLOCK = 40, 2, 64


class Builder:
    """A graph from x, the chosen experts and their gates to y."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def many(self, op: str, count: int, *inputs: Any, **attrs: Any) -> list[str]:
        outputs = [f"v{len(self.nodes)}_{i}" for i in range(count)]
        domain = "" if onnx.defs.has(op) else "dougong"
        names = [self.name(value) for value in inputs]
        self.nodes.append(helper.make_node(op, names, outputs, domain=domain, **attrs))
        return outputs

    def one(self, op: str, *inputs: Any, **attrs: Any) -> str:
        return self.many(op, 1, *inputs, **attrs)[0]

    def model(self, y: str, tokens: int) -> onnx.ModelProto:
        info = helper.make_tensor_value_info
        inputs = [
            info("x", TensorProto.FLOAT, [tokens, HIDDEN]),
            info("experts", TensorProto.INT32, [tokens, TOP]),
            info("gates", TensorProto.FLOAT, [tokens, TOP]),
        ]
        output = info(y, TensorProto.FLOAT, [tokens, HIDDEN])
        graph = helper.make_graph(self.nodes, "moe", inputs, [output], self.constants)
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid("dougong", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=11)


Weight = tuple[np.ndarray, np.ndarray]  # with its scales


def codes(k: int, n: int) -> np.ndarray:
    return np.random.default_rng(k).integers(16, size=(EXPERTS, k, n), dtype=np.uint8)


def int8_weight(k: int, n: int, scale: float) -> Weight:
    values = (FLOAT4_VALUES.astype(np.float32) * INT8_UNITS).astype(np.int8)
    return values[codes(k, n)], np.full((EXPERTS, n), scale / INT8_UNITS, np.float32)


def float4_weight(k: int, n: int, scale: float) -> Weight:
    scales = np.full((EXPERTS, k // MX_BLOCK, n, 2), scale, ml_dtypes.float8_e8m0fnu)
    return FLOAT4_VALUES[codes(k, n)], scales


def grouped_layer(tokens: int, *, is_float4: bool = False) -> onnx.ModelProto:
    g = Builder()
    weight = float4_weight if is_float4 else int8_weight
    modes = {"dequant_mode": MX_MODE, "quant_mode": MX_MODE, "quant_dtype": CANN_FLOAT4}

    rows, order, ends = g.many(
        "MoeInitRoutingV3", 3, "x", "experts", expert_num=EXPERTS, row_idx_type=1
    )
    quantised = g.many("DynamicMxQuant" if is_float4 else "DynamicQuant", 2, rows)
    hidden, hidden_scale = g.many(
        "GroupedMatmulSwigluQuantV2",
        2,
        *(*quantised, ends, *weight(HIDDEN, 2 * FFN, UP_SCALE)),
        **(modes if is_float4 else {}),
    )
    gates = g.one("Gather", g.one("Reshape", "gates", [-1]), order)
    owners = g.one("Div", order, np.int32(TOP))
    y = g.one(
        "GroupedMatmulFinalizeRouting",
        *(hidden, *weight(FFN, HIDDEN, DOWN_SCALE), "", hidden_scale, ends, "", gates, owners),
        output_bs=tokens,
        group_list_type=0,
    )
    return g.model(y, tokens)


ZERO_POINT = np.uint8(128)  # ONNX Runtime's fast kernels take uint8 activations


def quantise_rows(g: Builder, x: str) -> tuple[str, str]:
    scale = g.one("Div", g.one("ReduceMax", g.one("Abs", x), [1]), np.float32(127))
    flat_scale = g.one("Reshape", scale, [-1])
    zero_points = g.one("Expand", ZERO_POINT, g.one("Shape", flat_scale))
    return g.one("QuantizeLinear", x, flat_scale, zero_points, axis=0), scale


def multiply_per_expert(g: Builder, rows: str, scale: str, sizes: str, weight: Weight) -> str:
    products = []
    for part, matrix, scales in zip(g.many("Split", EXPERTS, rows, sizes), *weight, strict=True):
        sums = g.one("MatMulInteger", part, matrix, ZERO_POINT)
        products.append(g.one("Mul", g.one("Cast", sums, to=TensorProto.FLOAT), scales))
    return g.one("Mul", g.one("Concat", *products, axis=0), scale)


def per_expert_layer(tokens: int) -> onnx.ModelProto:
    g = Builder()
    chosen = g.one("Reshape", "experts", [-1])
    _, order = g.many("TopK", 2, chosen, [tokens * TOP], largest=0)
    _, places = g.many("TopK", 2, order, [tokens * TOP], largest=0)
    matches = g.one("Equal", chosen, np.arange(EXPERTS, dtype=np.int32)[:, None])
    sizes = g.one("ReduceSum", g.one("Cast", matches, to=TensorProto.INT64), [1], keepdims=0)

    owners = g.one("Div", order, np.int64(TOP))
    rows, scale = (g.one("Gather", value, owners) for value in quantise_rows(g, "x"))
    both = multiply_per_expert(g, rows, scale, sizes, int8_weight(HIDDEN, 2 * FFN, UP_SCALE))
    gate, up = g.many("Split", 2, both, [FFN, FFN], axis=1)
    rows, scale = quantise_rows(g, g.one("Mul", g.one("Mul", gate, g.one("Sigmoid", gate)), up))
    down = multiply_per_expert(g, rows, scale, sizes, int8_weight(FFN, HIDDEN, DOWN_SCALE))

    by_token = g.one("Reshape", g.one("Gather", down, places), [tokens, TOP, HIDDEN])
    y = g.one("MatMul", g.one("Unsqueeze", "gates", [1]), by_token)
    return g.model(g.one("Squeeze", y, [1]), tokens)


def rerouted(
    engine: engines.Engine,
    model: onnx.ModelProto,
    tokens: int,
    threads: int,
) -> Run:
    """Every contestant meets the same routings in the same order."""
    rng = np.random.default_rng(tokens)
    ranks = rng.random((ROUTINGS, tokens, EXPERTS)).argsort()
    routings = itertools.cycle(ranks[..., :TOP].astype(np.int32, order="C"))
    feeds = {
        "x": rng.standard_normal((tokens, HIDDEN), np.float32),
        "gates": rng.dirichlet(np.ones(TOP), tokens).astype(np.float32),
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "layer.onnx"
        onnx.save(model, path)
        run = engine(path, feeds, threads)

    def run_next() -> Sequence[np.ndarray]:
        feeds["experts"] = next(routings)
        return run()

    return run_next


def set_up_int8(tokens: int, threads: int) -> Race:
    contestants = {
        DOUGONG: rerouted(engines.with_dougong, grouped_layer(tokens), tokens, threads),
        "ONNX Runtime": rerouted(
            engines.with_onnxruntime, per_expert_layer(tokens), tokens, threads
        ),
    }
    # An activation that rounds to the next int8 moves a result by about 0.01.
    return Race(contestants, tolerance=0.03)


def set_up_float4(threads: int) -> Race:
    contestants = {
        DOUGONG: rerouted(engines.with_dougong, grouped_layer(1, is_float4=True), 1, threads),
        "Dougong, int8": rerouted(engines.with_dougong, grouped_layer(1), 1, threads),
    }
    # With 4-bit activations, results differ by about a quarter of their spread.
    return Race(contestants, tolerance=1)


RACES: dict[str, Callable[[int], Race]] = {
    **{f"int8-layer-{tokens}": partial(set_up_int8, tokens) for tokens in (1, 16, 512)},
    "mxfp4-layer-1": set_up_float4,
}
