"""Sequences and optionals: lists of arrays and None in Python, and one packed array in C."""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _arrays
from ._arrays import Array, Shape
from ._dtypes import BY_CODE, BY_NUMPY, DType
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
    return Container(info.dtype, name, np.dtype(np.uint8), False, element, info.is_optional)


def _adopt_bytes(fields: tuple[int, ...]) -> Array:
    return _arrays.adopt((0, BY_NUMPY[np.dtype(np.uint8)].code, *fields[2:]))


def to_input(value: Any, declared: Container, what: str) -> tuple[DType, Shape, Array]:
    """As `_arrays.to_input`."""
    if isinstance(value, _arrays.Wrapper):
        value = value.content
    if value is None and declared.is_optional:
        return declared, (0,), np.empty(0, np.int64)
    if declared.code == OPTIONAL_TENSOR:
        value = [value]
    elif not isinstance(value, list | tuple):
        raise Error(f"{what} is a sequence, and takes a list of arrays, not {type(value).__name__}")

    tensors = [_arrays.to_input(item, declared.element, what) for item in value]
    records = b"".join(_arrays.record(0, *tensor) for tensor in tensors)
    packed = ctypes.create_string_buffer(_arrays.record(0, declared, (), np.empty(0)))
    try:
        call(lib.dg_array_pack, packed, declared.element.code, records, len(tensors))
    except Error as error:
        error.args = (f"{what}: {error}",)
        raise
    stored = _adopt_bytes(_arrays.RECORD.unpack_from(packed))
    return declared, stored.shape, stored


def adopt(fields: tuple[int, ...]) -> Any:
    """As `_arrays.adopt`, for any output. The arrays of a sequence share one block of memory."""
    if fields[1] not in CODES:
        return _arrays.adopt(fields)
    stored = _adopt_bytes(fields)
    if not stored.size:
        return None

    container = _arrays.RECORD.pack(*fields)
    tensor = ctypes.create_string_buffer(_arrays.RECORD.size)
    arrays: list[Array] = []
    while lib.dg_array_unpack(container, len(arrays), tensor):
        _, code, rank, *dims, address = _arrays.RECORD.unpack_from(tensor)
        arrays.append(np.ndarray(dims[:rank], BY_CODE[code].numpy, stored, address - fields[-1]))
    return arrays if fields[1] == SEQUENCE else arrays[0]
