"""Each dtype's names in Dougong, numpy and ONNX."""

import importlib
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from ._library import lib


@dataclass(frozen=True)
class DType:
    code: int  # dg_dtype
    onnx_name: str
    numpy_name: str
    is_packed: bool  # two elements a byte in C, but one in numpy

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        # Importing ml_dtypes can take several times as long as importing numpy.
        is_numpys = self.numpy_name in np.sctypeDict
        scalars = np.sctypeDict if is_numpys else vars(importlib.import_module("ml_dtypes"))
        dtype: np.dtype[Any] = np.dtype(scalars[self.numpy_name])
        return dtype


_TABLE = [
    DType(code, onnx_name, numpy_name, is_packed=lib.dg_dtype_bits(code) == 4)
    for code, onnx_name, numpy_name in (
        (1, "float", "float32"),
        (2, "uint8", "uint8"),
        (3, "int8", "int8"),
        (4, "uint16", "uint16"),
        (5, "int16", "int16"),
        (6, "int32", "int32"),
        (7, "int64", "int64"),
        (9, "bool", "bool"),
        (10, "float16", "float16"),
        (11, "double", "float64"),
        (12, "uint32", "uint32"),
        (13, "uint64", "uint64"),
        (14, "complex64", "complex64"),
        (15, "complex128", "complex128"),
        (16, "bfloat16", "bfloat16"),
        (17, "float8e4m3fn", "float8_e4m3fn"),
        (19, "float8e5m2", "float8_e5m2"),
        (21, "uint4", "uint4"),
        (22, "int4", "int4"),
        (23, "float4e2m1", "float4_e2m1fn"),
        (24, "float8e8m0", "float8_e8m0fnu"),
        # numpy has no type for these, so their bit patterns travel as uint8.
        (60, "hifloat8", "uint8"),
        (61, "float4e1m2", "uint8"),
    )
]

BY_CODE = {dtype.code: dtype for dtype in _TABLE}
# Reversed, so that uint8 means uint8.
BY_NUMPY_NAME = {dtype.numpy_name: dtype for dtype in reversed(_TABLE)}
UINT8 = BY_NUMPY_NAME["uint8"]


@cache
def from_numpy(dtype: np.dtype[Any]) -> DType | None:
    found = BY_NUMPY_NAME.get(dtype.name)
    return found if found and found.numpy == dtype else None
