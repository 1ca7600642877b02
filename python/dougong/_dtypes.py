"""Each dtype's names in Dougong, numpy and ONNX."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from ._library import lib


@dataclass(frozen=True)
class DType:
    code: int  # dg_dtype
    onnx_name: str
    numpy: np.dtype[Any]
    is_packed: bool  # two elements a byte in C, but one in numpy

    @cached_property
    def typestr(self) -> str | None:
        """Its name in numpy's array interface, which has none for the types of ml_dtypes."""
        return self.numpy.str if self.numpy.type.__module__ == "numpy" else None


_TABLE = [
    DType(code, onnx_name, np.dtype(scalar), is_packed=lib.dg_dtype_bits(code) == 4)
    for code, onnx_name, scalar in (
        (1, "float", np.float32),
        (2, "uint8", np.uint8),
        (3, "int8", np.int8),
        (4, "uint16", np.uint16),
        (5, "int16", np.int16),
        (6, "int32", np.int32),
        (7, "int64", np.int64),
        (9, "bool", np.bool_),
        (10, "float16", np.float16),
        (11, "double", np.float64),
        (12, "uint32", np.uint32),
        (13, "uint64", np.uint64),
        (14, "complex64", np.complex64),
        (15, "complex128", np.complex128),
        (16, "bfloat16", ml_dtypes.bfloat16),
        (17, "float8e4m3fn", ml_dtypes.float8_e4m3fn),
        (19, "float8e5m2", ml_dtypes.float8_e5m2),
        (21, "uint4", ml_dtypes.uint4),
        (22, "int4", ml_dtypes.int4),
        (23, "float4e2m1", ml_dtypes.float4_e2m1fn),
        (24, "float8e8m0", ml_dtypes.float8_e8m0fnu),
        # numpy has no type for these, so their bit patterns travel as uint8.
        (60, "hifloat8", np.uint8),
        (61, "float4e1m2", np.uint8),
    )
]

BY_CODE = {dtype.code: dtype for dtype in _TABLE}
# Reversed, so that uint8 means uint8.
BY_NUMPY = {dtype.numpy: dtype for dtype in reversed(_TABLE)}
