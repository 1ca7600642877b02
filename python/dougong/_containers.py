"""Sequences and optionals: lists of arrays and None in Python, and one packed array in C."""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _arrays, _native
from ._arrays import Array, Tensor
from ._dtypes import BY_CODE, UINT8, DType
from ._library import Error, TensorInfo, call, lib

SEQUENCE, OPTIONAL_TENSOR = CODES = (62, 63)  # of dg_dtype


@dataclass(frozen=True)
class Container(DType):
    element: DType
    is_optional: bool


def declared_dtype(info: TensorInfo) -> DType | None:
    """That of a model's input or output, be it a tensor or a container."""
    if info.dtype not in CODES:
        return BY_CODE.get(info.dtype)
    element = BY_CODE[info.element_dtype]
    name = f"tensor({element.onnx_name})"
    if info.dtype == SEQUENCE:
        name = f"seq({name})"
    if info.is_optional:
        name = f"optional({name})"
    return Container(info.dtype, name, "uint8", False, element, info.is_optional)


def to_input(value: Any, declared: Container, what: str) -> Tensor:
    """As `_arrays.to_input`."""
    if isinstance(value, _arrays.Wrapper):
        value = value.content
    if value is None and declared.is_optional:
        return _arrays.describe(declared, (0,), np.empty(0, np.int64))
    if declared.code == OPTIONAL_TENSOR:
        value = [value]
    elif not isinstance(value, list | tuple):
        raise Error(f"{what} is a sequence, and takes a list of arrays, not {type(value).__name__}")

    tensors = [_arrays.to_input(item, declared.element, what) for item in value]
    records = b"".join(tensor.record for tensor in tensors)
    packed = ctypes.create_string_buffer(_arrays.RECORD.size)
    packed.raw = _arrays.describe(declared, (), np.empty(0)).record
    try:
        call(lib.dg_array_pack, packed, declared.element.code, records, len(tensors))
    except Error as error:
        error.args = (f"{what}: {error}",)
        raise
    return Tensor(packed.raw, _native.adopt(packed.raw, UINT8.numpy))


def adopt(record: bytes) -> Any:
    """As `_arrays.adopt`, for any output. The arrays of a sequence share one block of memory."""
    fields = _arrays.RECORD.unpack(record)
    if fields[1] not in CODES:
        return _arrays.adopt(record)
    stored = _native.adopt(record, UINT8.numpy)
    if not stored.size:
        return None

    tensor = ctypes.create_string_buffer(_arrays.RECORD.size)
    arrays: list[Array] = []
    while lib.dg_array_unpack(record, len(arrays), tensor):
        _, code, rank, *dims, address = _arrays.RECORD.unpack_from(tensor)
        arrays.append(np.ndarray(dims[:rank], BY_CODE[code].numpy, stored, address - fields[-1]))
    return arrays if fields[1] == SEQUENCE else arrays[0]
