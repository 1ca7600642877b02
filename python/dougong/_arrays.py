"""Moves arrays between numpy and the C API's dg_array, copying only where the layouts differ."""

import ctypes
import math
import struct
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._dlpack import from_dlpack
from ._dtypes import BY_CODE, BY_NUMPY, DType
from ._library import MAX_RANK, Error, call, lib

Array = NDArray[Any]
Shape = tuple[int, ...]

# dg_array: name, dtype, rank, dims, data. `struct` fills it several times faster than ctypes does.
RECORD = struct.Struct(f"Pii{MAX_RANK}qP")
_UNUSED_DIMS = [(0,) * (MAX_RANK - rank) for rank in range(MAX_RANK + 1)]
_BOOL = np.dtype(np.bool_)

# What ctypes passes as the address of a writable buffer, which it keeps alive.
pointer_to = (ctypes.c_char * 0).from_buffer


class Wrapper:
    """An object that stands for an input or an output."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _from_python_values(values: object, dtype: np.dtype[Any]) -> Array:
    """Lists and Python numbers have no dtype of their own, so they take the model's."""
    array = np.array(values, dtype)
    is_exact = dtype.kind in "biu" or dtype.name in ("int4", "uint4")
    if is_exact and not np.array_equal(array.astype(object), np.array(values, object)):
        raise ValueError(f"its values are not all {dtype}")
    return array


def as_array(value: Any, declared: DType | None, what: str) -> Array:
    """Views anything that is accepted as an input as a numpy array."""
    if isinstance(value, Wrapper):
        value = value.content
    try:
        if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
            return from_dlpack(value)
        if declared and isinstance(value, list | tuple | int | float):
            return _from_python_values(value, declared.numpy)
        return np.asarray(value)
    except (BufferError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"{what} cannot be read as an array: {error}") from error


def dtype_of(array: Array, declared: DType | None, what: str) -> DType:
    """The dtype under which an array goes to the library, which checks it against the model."""
    if array.ndim > MAX_RANK:
        raise Error(f"{what} has rank {array.ndim}, above the limit of {MAX_RANK}")
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    if declared and declared.numpy == native:
        return declared
    if native not in BY_NUMPY:
        raise Error(f"{what} has dtype {array.dtype}, which Dougong does not support")
    return BY_NUMPY[native]


def has_c_layout(array: Array, dtype: DType) -> bool:
    flags = array.flags
    return flags.c_contiguous and flags.aligned and array.dtype.isnative and not dtype.is_packed


def to_c_layout(array: Array, dtype: DType) -> Array:
    """The array itself if the library can read it, else a dense copy."""
    if has_c_layout(array, dtype):
        return array
    dense = np.array(array, dtype.numpy, order="C")
    if not dtype.is_packed:
        return dense
    nibbles = dense.reshape(-1).view(np.uint8) & 0x0F
    packed = nibbles[0::2].copy()
    packed[: nibbles.size // 2] |= nibbles[1::2] << 4
    return packed


def from_c_layout(stored: Array, dtype: DType, shape: Shape) -> Array:
    if not dtype.is_packed:
        return stored.view(dtype.numpy)
    nibbles = np.stack([stored & 0x0F, stored >> 4], axis=-1).reshape(-1)
    return nibbles[: math.prod(shape)].view(dtype.numpy).reshape(shape)


def _normalise_bools(array: Array) -> Array:
    """numpy takes any other byte than 0 for true, as in PIL's bitmaps, and kernels only 1."""
    bits = array.view(np.uint8)
    return np.asarray(bits != 0) if bits.max(initial=0) > 1 else array


def to_input(value: Any, declared: DType | None, what: str) -> tuple[DType, Shape, Array]:
    """An input's dtype, its shape, and its elements as the library reads them."""
    # The usual case needs none of the steps below, which take longer than a small model's run.
    is_plain = type(value) is np.ndarray and value.ndim <= MAX_RANK and value.dtype is not _BOOL
    if is_plain and declared and value.dtype is declared.numpy and has_c_layout(value, declared):
        return declared, value.shape, value
    array = as_array(value, declared, what)
    dtype = dtype_of(array, declared, what)
    if array.dtype == _BOOL:
        array = _normalise_bools(array)
    if dtype.is_packed and array.dtype == np.uint8 and array.max(initial=0) > 0x0F:
        raise Error(f"{what} holds {array.max()}, but a {dtype.onnx_name} has only 4 bits")
    return dtype, array.shape, to_c_layout(array, dtype)


def _address(dense: Any) -> int:
    try:  # several times faster, but only for a writable array of one of numpy's own dtypes
        return ctypes.addressof(pointer_to(dense))
    except (TypeError, ValueError):
        return int(dense.ctypes.data)


def record(name_address: int, dtype: DType, shape: Shape, stored: Array) -> bytes:
    """A dg_array that points into `stored`, which the caller keeps alive."""
    rank = len(shape)
    return RECORD.pack(
        name_address, dtype.code, rank, *shape, *_UNUSED_DIMS[rank], _address(stored)
    )


def request(name_address: int) -> bytes:
    """A dg_array that asks the library to allocate an output."""
    return RECORD.pack(name_address, 0, 0, *_UNUSED_DIMS[0], 0)


class _LibraryMemory:
    """The base of an output: releases its memory once no array refers to it."""

    __slots__ = ("__array_interface__", "_address")

    def __init__(self, address: int, typestr: str, shape: Shape) -> None:
        self._address = address
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "typestr": typestr,
            "shape": shape,
        }

    def __del__(self, release: Any = lib.dg_free) -> None:
        # Bound early, because an array may outlive this module's globals at exit.
        release(self._address)


def adopt(fields: tuple[int, ...]) -> Array:
    """Takes over an output that the library allocated, given the fields of its dg_array."""
    dtype = BY_CODE[fields[1]]
    shape = fields[3 : 3 + fields[2]]
    if dtype.typestr:
        return np.asarray(_LibraryMemory(fields[-1], dtype.typestr, shape))
    if dtype.is_packed:
        memory = _LibraryMemory(fields[-1], "|u1", ((math.prod(shape) + 1) // 2,))
    else:
        memory = _LibraryMemory(fields[-1], f"|V{dtype.numpy.itemsize}", shape)
    return from_c_layout(np.asarray(memory), dtype, shape)


def allocate(dtype: DType, shape: Shape) -> Array:
    """Like np.empty, but aligned as the kernels like it, and on huge pages if it is large."""
    rank = len(shape)
    unallocated = RECORD.pack(0, dtype.code, rank, *shape, *_UNUSED_DIMS[rank], 0)
    array = ctypes.create_string_buffer(unallocated)
    call(lib.dg_array_allocate, array)
    return adopt(RECORD.unpack_from(array))


class Destination:
    """An array of the caller's that is to receive an output."""

    def __init__(self, array: object, declared: DType | None, what: str) -> None:
        if not isinstance(array, np.ndarray) or not array.flags.writeable:
            raise Error(f"{what} must be a writable numpy array")
        self.array = array
        self.dtype = dtype_of(array, declared, what)
        self.stored = to_c_layout(array, self.dtype)

    def finish(self) -> Array:
        if self.stored is not self.array:
            self.array[...] = from_c_layout(self.stored, self.dtype, self.array.shape)
        return self.array


def separate(destinations: Collection[Destination], inputs: Collection[Array]) -> None:
    """The library lets an output have exactly an input's memory. Other overlaps need a copy."""
    owners = {id(into.stored) for into in destinations if into.stored.base is None}
    if len(owners) == len(destinations) and all(x.base is None for x in inputs):
        return  # no array is a view, and a decoder's step has no time for the rest

    extents: list[tuple[int, int, Destination | None]] = [
        (_address(into.stored), into.stored.nbytes, into) for into in destinations
    ]
    donated = {extent[:2] for extent in extents}
    extents += [(*at, None) for at in {(_address(x), x.nbytes) for x in inputs} - donated]
    overlapping = set()
    furthest, end = None, 0
    for begin, size, into in sorted(extents, key=lambda extent: extent[0]):
        if size and begin < end:
            overlapping |= {into, furthest}
        if begin + size > end:
            furthest, end = into, begin + size
    for into in filter(None, overlapping):
        into.stored = into.stored.copy()
