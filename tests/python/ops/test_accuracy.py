"""The fast paths on awkward data, against float64; and that a row's bits are its own."""

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from helpers.support import (
    assert_identical,
    assert_same,
    node_model,
    open_session,
    parse,
    randn,
    run_dougong,
)

F32 = np.float32
EPSILON = np.finfo(F32).eps
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # numpy's, about the infinities


def sprinkled(x, value, rng):
    """A few elements replaced, with either sign."""
    x.flat[rng.integers(x.size, size=3)] = rng.choice([-value, value], 3)
    return x


KINDS = {
    "positive": lambda x, rng: rng.random(x.shape),
    "outliers": lambda x, rng: sprinkled(x, 1e4, rng),
    "large-mean": lambda x, rng: x + 1000,
    "infinite": lambda x, rng: sprinkled(x, np.inf, rng),
    "extreme": lambda x, rng: sprinkled(x, 3e38, rng),
    "huge": lambda x, rng: x * 1e30,
    "tiny": lambda x, rng: x * 1e-30,
}
each_kind = pytest.mark.parametrize("kind", KINDS)


def draw(kind, *shape):
    rng = np.random.default_rng(shape)
    return KINDS[kind](rng.standard_normal(shape), rng).astype(F32)


def wide(array):
    return array.astype(np.float64)


def assert_accurate(actual, expected, bound):
    """Within the bound where float64's result is finite, and the same elsewhere."""
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~is_finite], expected[~is_finite])
    excess = np.abs(wide(actual) - expected) - bound
    assert np.all(excess[is_finite] <= 0), np.max((excess / bound)[is_finite]) + 1


def run_in_every_batch(model, x):
    """The result for all the rows, once it is seen to be that for every smaller batch."""
    session = open_session(model)
    (y,) = session.run(None, {"x": x})
    for rows in range(1, len(x)):
        assert_identical(session.run(None, {"x": x[-rows:]}), [y[-rows:]])
    return y


# ---- Products. Each gives its nodes, their constants, and the weight that they stand for. ----

N = 40


def plain(k):
    w = randn(k, N) / 16
    return "y = MatMul(x, w)", {"w": w}, w


def dequantised(dtype, block=0):
    def product(k):
        top = min(float(ml_dtypes.finfo(dtype).max) if "float" in dtype.__name__ else 127, 100)
        values = np.clip(randn(k, N) * top / 3, -top, top)
        zero = 128 if dtype is np.uint8 else 0
        codes = (np.clip(values / 16, -8, 7) if dtype is ml_dtypes.int4 else values + zero).astype(
            dtype
        )
        scales = (np.abs(randn(*([k // block, N] if block else [N]))) + 0.5) / 2000
        attributes = f"axis=0, block_size={block}" if block else "axis=1"
        w = (codes.astype(F32) - zero) * (np.repeat(scales, block, 0) if block else scales)
        constants = {"codes": codes, "scales": scales, "zero": np.full(scales.shape, zero, dtype)}
        nodes = f"w = DequantizeLinear<{attributes}>(codes, scales, zero) y = MatMul(x, w)"
        return nodes, constants, w

    return product


def n_bits(bits):
    def product(k):
        packed = np.random.default_rng(k).integers(256, size=(N, k // 32, 4 * bits), dtype=np.uint8)
        codes = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
        scales = (np.abs(randn(N, k // 32)) + 0.5) / 2 ** (bits + 2)
        w = (codes.reshape(N, -1, 32).astype(F32) - 2 ** (bits - 1)) * scales[..., None]
        nodes = f"y = com.microsoft.MatMulNBits<K={k}, {N=}, {bits=}, block_size=32>(x, w, scales)"
        return nodes, {"w": packed, "scales": scales}, w.reshape(N, k).T

    return product


PRODUCTS = {
    "float32": plain,
    "int8": dequantised(np.int8),
    "uint8": dequantised(np.uint8),
    "int8-blocks": dequantised(np.int8, 64),
    "int4-blocks": dequantised(ml_dtypes.int4, 32),
    "fp8": dequantised(ml_dtypes.float8_e4m3fn),
    "fp4-blocks": dequantised(ml_dtypes.float4_e2m1fn, 32),
    **{f"{bits}-bits": n_bits(bits) for bits in (2, 4, 8)},
}


@pytest.mark.parametrize("k", [192, 14336, 16384])
@pytest.mark.parametrize("name", PRODUCTS)
def test_products(name, k):
    nodes, constants, w = PRODUCTS[name](k)
    model = parse(f"g (float[M,{k}] x) => (float[M,{N}] y) {{ {nodes} }}", constants, opset=23)
    for kind in KINDS:
        x = draw(kind, 9, k)
        # Rounding errors add up as a random walk, and so does the sum that they are relative to.
        bound = (
            2
            * EPSILON
            * np.sqrt(k)
            * (np.sqrt(wide(x) ** 2 @ wide(w) ** 2) + np.abs(wide(x) @ wide(w)))
        )
        assert_accurate(run_in_every_batch(model, x), wide(x) @ wide(w), bound)


# ---- Winograd ----


def convolve(x, w):
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, w)


def conv_model(w, then=""):
    nodes = f"z = Conv<pads=[1,1,1,1]>(x, w) y = {then or 'Identity'}(z)"
    return parse(f"g (float[B,{w.shape[1]},H,W] x) => (float[B,C,H,W] y) {{ {nodes} }}", w=w)


@each_kind
@pytest.mark.parametrize(("inputs", "outputs", "side"), [(33, 32, 7), (100, 75, 7), (40, 24, 21)])
def test_winograd(inputs, outputs, side, kind):
    x, w = draw(kind, 3, inputs, side, side + 1), randn(outputs, inputs, 3, 3) / 16
    # That of the largest result at the same pixel.
    bound = 64 * EPSILON * np.sqrt(convolve(wide(x) ** 2, wide(w) ** 2)).max(1, keepdims=True)
    assert_accurate(run_in_every_batch(conv_model(w), x), convolve(wide(x), wide(w)), bound)


def test_an_infinite_pixel_saturates_what_follows():
    x, w = randn(1, 40, 8, 8), randn(32, 40, 3, 3) / 16
    x[0, 5, 3, 4] = np.inf
    expected = np.tanh(convolve(wide(x), wide(w))).astype(F32)
    assert_same(run_dougong(conv_model(w, "Tanh"), {"x": x}), [expected])


@pytest.mark.parametrize("outlier", [1e4, 1e12, 1e30])
@pytest.mark.parametrize("side", [8, 20])
def test_an_outlier_under_a_tap_of_zero_leaves_no_trace(outlier, side):
    x, w = randn(1, 40, side, side), randn(32, 40, 3, 3) / 16
    x[0, 5, 3, 4] = outlier
    w[:, :, 1, 1] = 0
    (y,) = run_dougong(conv_model(w), {"x": x})
    assert_same(y[..., 3, 4], convolve(wide(x), wide(w))[..., 3, 4].astype(F32))


@pytest.mark.parametrize("tap", [(0, 0), (1, 1), (2, 1)], ids=str)
@pytest.mark.parametrize("outlier", [1e3, 1e4, 1e6])
def test_an_outlier_tap_over_a_pixel_of_zero_leaves_no_trace(outlier, tap):
    x, w = np.maximum(randn(1, 40, 20, 20), 0), randn(32, 40, 3, 3) / 16
    w[0, 0][tap] = outlier
    expected = convolve(wide(x), wide(w)).astype(F32)
    assert_same(run_dougong(conv_model(w), {"x": x}), [expected], rtol=1e-4, atol=1e-4)


def test_a_factor_that_would_overflow_a_weight_is_not_folded():
    text = "g (float[1,1,1,1] x) => (y) { z = Conv(x, w) y = Mul(z, factor) }"
    model = parse(text, w=F32([[[[1e20]]]]), factor=F32(1e20))
    assert_same(run_dougong(model, {"x": F32([[[[1e-30]]]])}), [F32([[[[1e10]]]])])


# ---- Rows ----


def standardised(x, epsilon, *, centred=True):
    x = x - x.mean(-1, keepdims=True) if centred else x
    return x / np.sqrt((x**2).mean(-1, keepdims=True) + epsilon)


NORMS = {
    "layer": ("y = LayerNormalization(x, one)", lambda x: standardised(x, 1e-5)),
    "layer-without-epsilon": (
        "y = LayerNormalization<epsilon=0.0>(x, one)",
        lambda x: standardised(x, 0),
    ),
    "added": (
        "n = Neg(x) z = Min(x, n) s = Add(z, zero) y = LayerNormalization(s, one)",
        lambda x: standardised(-np.abs(x), 1e-5),
    ),
    "rms": ("y = RMSNormalization(x, one)", lambda x: standardised(x, 1e-5, centred=False)),
}


@each_kind
@pytest.mark.parametrize("width", [37, 16384])
@pytest.mark.parametrize("name", NORMS)
def test_norms(name, width, kind):
    nodes, formula = NORMS[name]
    text = f"g (float[M,{width}] x) => (float[M,{width}] y) {{ {nodes} }}"
    model = parse(text, one=np.ones(width, F32), zero=np.zeros(width, F32), opset=23)
    x = draw(kind, 9, width)
    expected = formula(wide(x))
    bound = (
        8 * EPSILON * (np.abs(expected) + np.nanmean(np.abs(expected), -1, keepdims=True)) + 1e-44
    )
    assert_accurate(run_in_every_batch(model, x), expected, bound)


def test_the_statistics_of_extreme_rows():
    x = F32([[3e38, -3e38, 3e38, 1], [3e38] * 4, [1e-30, 2e-30, 0, 0]])
    model, feeds = node_model("LayerNormalization", [x, np.ones(4, F32)], outputs=3, epsilon=1e-35)
    rstd = 1 / np.sqrt(wide(x).var(-1, keepdims=True) + 1e-35)
    expected = [standardised(wide(x), 1e-35), wide(x).mean(-1, keepdims=True), rstd]
    assert_same(run_dougong(model, feeds), [e.astype(F32) for e in expected], atol=0)


@each_kind
@pytest.mark.parametrize("shape", [(16384,), (150_001,), (3001, 24)], ids=str)
@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMean", "ReduceL2"])
def test_reductions(op, shape, kind):
    dims = ",".join(map(str, shape))
    text = f"g (float[M,{dims}] x) => (y) {{ y = {op}<keepdims=0>(x, axes) }}"
    x = draw(kind, 9, *shape)
    formula = {"ReduceSum": np.sum, "ReduceMean": np.mean, "ReduceL2": np.linalg.norm}[op]
    y = run_in_every_batch(parse(text, axes=np.int64([1])), x)
    bound = 64 * EPSILON * formula(np.abs(wide(x)), axis=1)
    assert_accurate(y, wide(formula(wide(x), axis=1).astype(F32)), bound)
