"""Every format of weight gets the same fusions, in dense layers and in experts."""

import ml_dtypes
import numpy as np
import pytest

from helpers.support import (
    assert_same,
    check,
    ops_after,
    parse,
    randn,
    run_dougong,
    run_onnxruntime,
)
from passes.tables import experts
from passes.tables.quantised import codes, scales

K, N, BLOCK = 96, 70, 32
FLOAT_CODES = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn]
INTEGER_CODES = [np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4]


def in_blocks(name, shape, axis, dtype, seed, *, is_mx=False):
    """A DequantizeLinear that gives `name`, and its constants."""
    terms = [-(-size // BLOCK) if i == axis else size for i, size in enumerate(shape)]
    constants = {f"{name}_scale": scales(*terms)}
    if dtype in FLOAT_CODES:
        constants[f"{name}_codes"] = randn(*shape, dtype=dtype, seed=seed)
        constants[f"{name}_zero"] = np.zeros(terms, dtype)
    else:
        constants[f"{name}_codes"] = np.roll(codes(*shape, dtype=dtype), seed)
        constants[f"{name}_zero"] = codes(*terms, dtype=dtype)
        constants[f"{name}_scale"] /= ml_dtypes.iinfo(dtype).max / 7
    if is_mx:
        constants[f"{name}_scale"] = constants[f"{name}_scale"].astype(ml_dtypes.float8_e8m0fnu)
    attributes = f"axis={axis}, block_size={BLOCK}, output_dtype=1"
    operands = f"{name}_codes, {name}_scale, {name}_zero"
    return f"{name} = DequantizeLinear<{attributes}>({operands})\n", constants


# Each gives the nodes of one product `y` of `x`, and their constants.


def in_float32(y, x, seed):
    return f"{y} = MatMul({x}, {y}_w)\n", {f"{y}_w": randn(K, N, seed=seed) / 8}


def dequantised(dtype, **options):
    def product(y, x, seed):
        nodes, constants = in_blocks(f"{y}_w", (K, N), 0, dtype, seed, **options)
        return f"{nodes}{y} = MatMul({x}, {y}_w)\n", constants

    return product


def n_bits(bits, accuracy_level=0):
    def product(y, x, seed):
        attributes = f"K={K}, N={N}, {bits=}, block_size={BLOCK}, {accuracy_level=}"
        constants = {
            f"{y}_w": np.roll(codes(N, K // BLOCK, BLOCK * bits // 8), seed),
            f"{y}_s": scales(N, K // BLOCK) * 16 / 2**bits,
        }
        return f"{y} = com.microsoft.MatMulNBits<{attributes}>({x}, {y}_w, {y}_s)\n", constants

    return product


def dynamic(y, x, seed):
    """As `quantize_dynamic` writes it."""
    nodes = f"""{y}_q, {y}_qs, {y}_qz = DynamicQuantizeLinear({x})
        {y}_both = Mul({y}_qs, {y}_s)  {y}_sums = MatMulInteger({y}_q, {y}_w, {y}_qz)
        {y}_real = Cast<to=1>({y}_sums)  {y} = Mul({y}_real, {y}_both)\n"""
    weight = np.roll(codes(K, N, dtype=np.int8) // 2, seed)  # ONNX Runtime may saturate beyond
    return nodes, {f"{y}_w": weight, f"{y}_s": scales(N) / 8}


STANDARD = {
    "float32": in_float32,
    "dynamic int8": dynamic,
    **{np.dtype(dtype).name: dequantised(dtype) for dtype in INTEGER_CODES + FLOAT_CODES},
    "mxfp8": dequantised(ml_dtypes.float8_e4m3fn, is_mx=True),
    "mxfp4": dequantised(ml_dtypes.float4_e2m1fn, is_mx=True),
}
CONTRIB = {"2 bits": n_bits(2), "4 bits": n_bits(4), "8 bits": n_bits(8), "4 by 8": n_bits(4, 4)}


def layer(product):
    """Q, K and V of x, and a SwiGLU of z."""
    inputs = {"q": "x", "k": "x", "v": "x", "gate": "z", "up": "z"}
    parts = [product(y, x, seed) for seed, (y, x) in enumerate(inputs.items())]
    body = "".join(nodes for nodes, _ in parts)
    body += "s = Sigmoid(gate)  silu = Mul(gate, s)  y = Mul(silu, up)"
    constants = {name: value for _, own in parts for name, value in own.items()}
    signature = f"g (float[B,S,{K}] x, float[B,S,{K}] z) => (q, k, v, y)"
    return parse(f"{signature} {{ {body} }}", constants, opset=24)


@pytest.mark.parametrize("rows", [1, 3, 25])
@pytest.mark.parametrize("name", [*STANDARD, *CONTRIB])
def test_qkv_and_a_swiglu_are_two_steps(name, rows):
    model = layer((STANDARD | CONTRIB)[name])
    feeds = {"x": randn(2, rows, K), "z": randn(2, rows, K, seed=1)}
    if name in STANDARD:
        session = check(model, feeds, atol=1e-4)
    else:  # ONNX Runtime rounds its int8 rows a little differently
        session = check(
            model, feeds, oracle=run_onnxruntime, atol=0.05 if name == "4 by 8" else 1e-4
        )
    assert ops_after(session) == {"Linear": 2}
    assert_same(session.run(None, feeds), run_dougong(model, feeds, optimize=False), atol=1e-4)


@pytest.mark.parametrize("dtype", INTEGER_CODES + FLOAT_CODES, ids=lambda one: np.dtype(one).name)
@pytest.mark.parametrize("hidden", [40, 128])
def test_experts_stay_in_blocks(dtype, hidden):
    first, w_in = in_blocks("w_in", (5, 2 * hidden, K), 2, dtype, 0)
    second, w_out = in_blocks("w_out", (5, K, hidden), 2, dtype, 1)
    body = experts.LAYER.replace("6", str(K)).replace(";", "\n")
    inputs = experts.LAYER_INPUTS.replace("S,6", f"S,{K}")
    case = experts.Case("blocks", inputs, first + second + body, weights=w_in | w_out, opset=24)
    feeds = {"x": randn(5, K), "ids": experts.IDS, "factors": randn(5, 3, 1)}

    left = ops_after(check(case.model(), feeds, atol=1e-4))
    assert left["GroupedLinear"] == 2
    assert "DequantizeLinear" not in left
