"""Quantisation in numpy, written apart from the C: the oracle for the quantised operators.

HiFloat8, which ml_dtypes lacks, is held as uint8 codes.
"""

import ml_dtypes
import numpy as np

INT8 = np.dtype(np.int8)
E4M3 = np.dtype(ml_dtypes.float8_e4m3fn)
E5M2 = np.dtype(ml_dtypes.float8_e5m2)
E2M1 = np.dtype(ml_dtypes.float4_e2m1fn)
E8M0 = np.dtype(ml_dtypes.float8_e8m0fnu)
HIF8 = np.dtype(np.uint8)

LIMIT = {INT8: 127, E4M3: 448, E5M2: 57344, E2M1: 6, HIF8: 32768}
EMAX = {E4M3: 8, E5M2: 15, E2M1: 2}
CANN_CODE = {INT8: 2, HIF8: 34, E5M2: 35, E4M3: 36, E8M0: 37, E2M1: 40}


def _hif8_magnitude(code):
    bits = f"{code:07b}"
    for prefix, width in [("11", 4), ("10", 3), ("01", 2), ("001", 1), ("0001", 0)]:
        if bits.startswith(prefix):
            fields = bits[len(prefix) :]
            exponent, mantissa = fields[:width], fields[width:]
            e = int("1" + exponent[1:], 2) * (-1) ** int(exponent[0]) if width else 0
            return 2.0**e * (1 + int(mantissa, 2) / 2 ** len(mantissa))
    return 2.0 ** (code - 23) if code else 0.0


# Here the code of infinity still has the value that its fields spell, which rounding goes by.
_HIF8_MAGNITUDES = np.array([_hif8_magnitude(code) for code in range(128)])
_HIF8_VALUES = np.concatenate([_HIF8_MAGNITUDES, -_HIF8_MAGNITUDES]).astype(np.float32)
_HIF8_VALUES[[0x6F, 0xEF, 0x80]] = np.inf, -np.inf, np.nan


def hif8_decode(codes):
    return _HIF8_VALUES[codes]


def hif8_encode(values):
    """To the nearest, ties away from zero, without saturation."""
    values = np.asarray(values, np.float64)
    codes = np.argsort(_HIF8_MAGNITUDES)
    rising = _HIF8_MAGNITUDES[codes]
    low = codes[np.searchsorted((rising[:-1] + rising[1:]) / 2, np.abs(values), side="right")]
    signed = np.where((values < 0) & (low != 0), low | 0x80, low)
    return np.where(np.isnan(values), 0x80, signed).astype(np.uint8)


def widen(quantised):
    return hif8_decode(quantised) if quantised.dtype == HIF8 else quantised.astype(np.float32)


def narrow(values, dtype):
    dtype, values = np.dtype(dtype), np.asarray(values, np.float32)
    if dtype in (INT8, E2M1):
        values = np.where(np.isnan(values), np.float32(0), values)
    if dtype == INT8:
        return np.clip(np.rint(values), -128, 127).astype(np.int8)
    values = np.clip(values, -LIMIT[dtype], LIMIT[dtype])
    return hif8_encode(values) if dtype == HIF8 else values.astype(dtype)


def row_quant(values, dtype):
    """The quantised values, and a float32 scale for each row."""
    values = np.asarray(values, np.float32)
    largest = np.abs(values).max(axis=-1, keepdims=True, initial=0)
    scale = largest / np.float32(LIMIT[np.dtype(dtype)])
    with np.errstate(invalid="ignore"):
        scaled = np.divide(values, scale, out=np.zeros_like(values), where=scale != 0)
    return narrow(scaled, dtype), scale[..., 0]


def mx_quant(values, dtype):
    """The quantised values [..., H], and e8m0 scales [..., ceil(H / 64), 2]."""
    *outer, width = values.shape
    blocks = -(-width // 64)
    padded = np.zeros((*outer, blocks * 64))
    padded[..., :width] = values.astype(np.float32).astype(ml_dtypes.bfloat16)
    runs = padded.reshape(*outer, blocks, 2, 32)

    largest = np.abs(runs).max(axis=-1, keepdims=True)
    with np.errstate(divide="ignore"):
        scale = np.maximum(np.floor(np.log2(largest)) - EMAX[np.dtype(dtype)] + 127, 0)
    scale = np.where(np.isfinite(largest), scale, 255)
    scaled = np.where((scale == 0) | (scale == 255), 0, runs * 2 ** (127 - scale))
    quantised = narrow(scaled.reshape(padded.shape)[..., :width], dtype)
    return quantised, scale[..., 0].astype(np.uint8).view(E8M0)
