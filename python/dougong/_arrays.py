"""Moves arrays between numpy and the C API's dg_array, copying only where the layouts differ."""

import math
import struct
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._dlpack import from_dlpack
from ._dtypes import BY_CODE, UINT8, DType, from_numpy
from ._library import MAX_RANK, Error

Array = NDArray[Any]
Shape = tuple[int, ...]

# dg_array: name, dtype, rank, dims, data. `struct` fills it several times faster than ctypes does.
RECORD = struct.Struct(f"Pii{MAX_RANK}qP")
_UNUSED_DIMS = [(0,) * (MAX_RANK - rank) for rank in range(MAX_RANK + 1)]
_BOOL = np.dtype(np.bool_)


class Tensor(NamedTuple):
    """An array as the library reads it."""

    record: bytes  # a dg_array
    stored: Array  # which that points into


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
    if not (dtype := from_numpy(native)):
        raise Error(f"{what} has dtype {array.dtype}, which Dougong does not support")
    return dtype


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


def to_input(value: Any, declared: DType | None, what: str, name_address: int = 0) -> Tensor:
    array = as_array(value, declared, what)
    dtype = dtype_of(array, declared, what)
    if array.dtype == _BOOL:
        array = _normalise_bools(array)
    if dtype.is_packed and array.dtype == np.uint8 and array.max(initial=0) > 0x0F:
        raise Error(f"{what} holds {array.max()}, but a {dtype.onnx_name} has only 4 bits")
    return describe(dtype, array.shape, to_c_layout(array, dtype), name_address)


def _record(dtype: DType, shape: Shape, address: int, name_address: int = 0) -> bytes:
    rank = len(shape)
    return RECORD.pack(name_address, dtype.code, rank, *shape, *_UNUSED_DIMS[rank], address)


def describe(dtype: DType, shape: Shape, stored: Array, name_address: int = 0) -> Tensor:
    return Tensor(_record(dtype, shape, _native.address_of(stored), name_address), stored)


def adopt(record: bytes) -> Array:
    """Takes over the data that the library allocated for a dg_array."""
    _, code, rank, *dims, address = RECORD.unpack(record)
    dtype, shape = BY_CODE[code], tuple(dims[:rank])
    if not dtype.is_packed:
        return _native.adopt(record, dtype.numpy)
    pairs = _record(UINT8, ((math.prod(shape) + 1) // 2,), address)
    return from_c_layout(_native.adopt(pairs, UINT8.numpy), dtype, shape)


def allocate(dtype: DType, shape: Shape) -> Array:
    """Like np.empty, but aligned as the kernels like it, and on huge pages if it is large."""
    return _native.allocate(_record(dtype, shape, 0), dtype.numpy)


class Destination:
    """An array of the caller's that is to receive an output."""

    def __init__(self, array: object, declared: DType | None, what: str) -> None:
        if not isinstance(array, np.ndarray) or not array.flags.writeable:
            raise Error(f"{what} must be a writable numpy array")
        self.array = array
        self.dtype = dtype_of(array, declared, what)
        self.stored = to_c_layout(array, self.dtype)

    def describe(self) -> Tensor:
        return describe(self.dtype, self.array.shape, self.stored)

    def finish(self) -> Array:
        if self.stored is not self.array:
            self.array[...] = from_c_layout(self.stored, self.dtype, self.array.shape)
        return self.array


def overlapping(outputs: Collection[Array], inputs: Collection[Array]) -> set[int]:
    """The places of the outputs that need a copy. One may have exactly an input's memory."""
    owners = {id(y) for y in outputs if y.base is None}
    if len(owners) == len(outputs) and all(x.base is None for x in inputs):
        return set()  # no array is a view, and a decoder's step has no time for the rest

    extents = [(_native.address_of(y), y.nbytes, place) for place, y in enumerate(outputs)]
    donated = {extent[:2] for extent in extents}
    extents += [(*at, -1) for at in {(_native.address_of(x), x.nbytes) for x in inputs} - donated]
    found = set()
    furthest, end = -1, 0
    for begin, size, place in sorted(extents):
        if size and begin < end:
            found |= {place, furthest}
        if begin + size > end:
            furthest, end = place, begin + size
    return found - {-1}


def separate(destinations: Sequence[Destination], inputs: Collection[Array]) -> None:
    for place in overlapping([into.stored for into in destinations], inputs):
        destinations[place].stored = destinations[place].stored.copy()
