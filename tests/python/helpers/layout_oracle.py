"""The tiled formats as numpy makes them: pad, reshape, transpose."""

import ml_dtypes
import numpy as np

# Each dtype's width in bits, and what numpy holds it in.
DTYPES = {
    **{
        name: (8 * np.dtype(name).itemsize, np.dtype(name))
        for name in (
            *("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"),
            *("float16", "float32", "float64", "complex64", "complex128"),
        )
    },
    "bfloat16": (16, np.dtype(ml_dtypes.bfloat16)),
    "float8_e4m3fn": (8, np.dtype(ml_dtypes.float8_e4m3fn)),
    "float8_e5m2": (8, np.dtype(ml_dtypes.float8_e5m2)),
    "float8_e8m0": (8, np.dtype(ml_dtypes.float8_e8m0fnu)),
    "hifloat8": (8, np.dtype(np.uint8)),
    "int4": (4, np.dtype(ml_dtypes.int4)),
    "uint4": (4, np.dtype(ml_dtypes.uint4)),
    "float4_e2m1": (4, np.dtype(ml_dtypes.float4_e2m1fn)),
    "float4_e1m2": (4, np.dtype(np.uint8)),
}


def random_bits(shape, dtype):
    """Any bit pattern, so floats include NaNs with payloads."""
    bits, numpy_dtype = DTYPES[dtype]
    size = (*shape[:-1], shape[-1] * numpy_dtype.itemsize)
    limit = 2 if dtype == "bool" else 1 << min(bits, 8)
    return np.random.default_rng(0).integers(limit, size=size, dtype=np.uint8).view(numpy_dtype)


def split(array, axis, width):
    """Pads an axis with zero bits, and splits it into [blocks, width]."""
    axis %= array.ndim
    before, size, after = array.shape[:axis], array.shape[axis], array.shape[axis + 1 :]
    padded = np.zeros((*before, size + -size % width, *after), array.dtype)
    padded[(slice(None),) * axis + (slice(size),)] = array
    return padded.reshape(*before, -1, width, *after)


def nz(array, c0):
    tiles = split(split(array, -2, 16), -1, c0)  # [..., M1, 16, N1, C0]
    return np.ascontiguousarray(np.moveaxis(tiles, -2, -4))


def tiled(array, format, plain_format, c0):
    if format.startswith("FRACTAL_NZ"):
        return nz(array, c0)
    order = [plain_format.index(letter) for letter in "NDCHW" if letter in plain_format]
    channels = np.moveaxis(split(array.transpose(order), -3, c0), -3, -1)  # [N, (D,) C1, H, W, C0]
    if not format.startswith("FRACTAL_Z"):
        return np.ascontiguousarray(channels)
    filters = split(channels.reshape(len(channels), -1, c0), 0, 16)  # [N1, 16, (D) C1 H W, C0]
    return np.ascontiguousarray(filters.transpose(2, 0, 1, 3))


def device_bytes(array, dtype):
    """Two 4-bit elements share a byte, the earlier in the low nibble."""
    if DTYPES[dtype][0] != 4:
        return array.tobytes()
    nibbles = split(array.reshape(-1).view(np.uint8), 0, 2)
    return (nibbles[:, 0] | nibbles[:, 1] << 4).tobytes()


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()
