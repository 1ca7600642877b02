"""Ascend's tiled formats: convert, look up, and judge what a device stored.

    stored = dougong.layout.to_nz(weight)
    verdict = dougong.layout.check(weight, read_back_from_the_device)

The arguments that recur:
    format: A tiled format, such as "FRACTAL_NZ" or "NC1HWC0".
    plain_format: What names the axes of the plain array. By default ND, NCHW or NCDHW.
    additional_dtype: The dtype of the other matmul operand, which can change C0.
    target: Whose rules apply: a family, a chip, or a JSON file.
    dtype: What a uint8 array holds, for "hifloat8" and "float4_e1m2", which numpy lacks.
    out: A C-contiguous array to receive the result: of its shape, or flat and at least as large.
        It may overlap the source, which converts in place.
    threads: By default, one for each available core.
"""

import contextlib
import ctypes
import enum
import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import _library, _tiling
from ._arrays import Array, Shape, allocate, as_array, dtype_of, to_c_layout
from ._dtypes import BY_CODE, UINT8, DType
from ._library import Error, Handle, Tiling, call, integer, lib
from ._native import address_of
from ._tiling import Target

__all__ = [
    "Cause",
    "Layout",
    "Verdict",
    "check",
    "describe",
    "describe_weight",
    "from_nz",
    "from_tiled",
    "to_nz",
    "to_tiled",
    "weight_size",
]

_NZ = "FRACTAL_NZ"
_NAMES = str, type(None)


# ---- Looking up ----


@dataclass(frozen=True)
class Layout:
    """How a tensor is stored. Offsets and `padding` count elements."""

    shape: tuple[int, ...]
    format: str
    format_code: int  # CANN's
    c0: int
    storage_shape: tuple[int, ...]
    nbytes: int  # on a device, where two 4-bit elements share a byte
    padding: int
    _resolved: Tiling = field(repr=False, compare=False)

    def offset(self, index: Iterable[int]) -> int:
        """Where the element at a logical index is stored."""
        rank, c_index = _tiling.c_integers(index, "the index")
        if rank != len(self.shape):
            raise Error(f"the index has {rank} entries, but the shape has {len(self.shape)}")
        offset = ctypes.c_int64()
        call(lib.dg_tiling_offset, self._resolved, c_index, offset)
        return offset.value

    def index(self, offset: int) -> tuple[int, ...] | None:
        """The logical index of the element at an offset; None in padding."""
        index, is_padding = (ctypes.c_int64 * len(self.shape))(), ctypes.c_bool()
        c_offset = integer(offset, ctypes.c_int64, "the offset")
        call(lib.dg_tiling_index, self._resolved, c_offset, index, is_padding)
        return None if is_padding else tuple(index)


def _layout_of(tiling: Tiling) -> Layout:
    return Layout(
        shape=_tiling.shape(tiling),
        format=lib.dg_format_name(tiling.format).decode(),
        format_code=lib.dg_format_code(tiling.format),
        c0=tiling.c0,
        storage_shape=_tiling.storage_shape(tiling),
        nbytes=tiling.bytes,
        padding=tiling.padding,
        _resolved=tiling,
    )


def describe(
    shape: Iterable[int],
    dtype: Any,
    format: str = _NZ,
    *,
    plain_format: str | None = None,
    additional_dtype: Any = None,
    target: Target = "host",
) -> Layout:
    """How the target stores a tensor when aclnnNpuFormatCast is asked for `format`."""
    tiling = _tiling.unresolved(_tiling.named_dtype(dtype, "dtype"), shape, format, plain_format)
    _tiling.resolve(tiling, additional_dtype, _tiling.options_for(target))
    _tiling.warn_if_assumed(tiling, target)
    return _layout_of(tiling)


def describe_weight(shape: Iterable[int], dtype: Any, *, target: Target = "host") -> Layout:
    """How the target stores a matmul weight after aclnnTransMatmulWeight."""
    tiling = _tiling.unresolved(_tiling.named_dtype(dtype, "dtype"), shape, _NZ, None)
    call(lib.dg_tiling_resolve_weight, tiling, _tiling.options_for(target))
    _tiling.warn_if_assumed(tiling, target)
    return _layout_of(tiling)


def weight_size(shape: Iterable[int], dtype: Any = None, *, target: Target = "host") -> int:
    """The elements that a matmul weight's buffer needs for conversion in place.

    With a dtype this is aclnnCalculateMatmulWeightSizeV2, and without one its predecessor.
    """
    code = 0 if dtype is None else _tiling.named_dtype(dtype, "dtype").code
    rank, dims = _tiling.c_integers(shape, "the shape")
    count = ctypes.c_int64()
    call(lib.dg_matmul_weight_size, code, rank, dims, _tiling.options_for(target), count)
    return count.value


# ---- Converting ----


def _typed_array(value: Any, dtype: Any, what: str) -> tuple[Array, DType]:
    declared = None if dtype is None else _tiling.named_dtype(dtype, "dtype")
    array = as_array(value, declared, what)
    found = dtype_of(array, declared, what)
    if declared and found != declared:
        raise Error(f"{what} has dtype {array.dtype}, but {dtype} needs {declared.numpy}")
    return array, found


def _as_numpy_holds(tiling: Tiling) -> Tiling:
    """numpy gives a 4-bit element a whole byte, so those move as bytes, in tiles of the same C0."""
    moved = Tiling.from_buffer_copy(tiling)
    if BY_CODE[tiling.dtype].is_packed:
        moved.dtype = UINT8.code
    return moved


def _destination(out: Array | None, dtype: DType, shape: tuple[int, ...]) -> Array:
    if out is None:
        return allocate(UINT8 if dtype.is_packed else dtype, shape).view(dtype.numpy)
    if not isinstance(out, np.ndarray) or not (out.flags.writeable and out.flags.c_contiguous):
        raise Error("out must be a writable, C-contiguous numpy array")
    if out.dtype != dtype.numpy:
        raise Error(f"out has dtype {out.dtype}, but the result has {dtype.numpy}")
    if out.shape == shape:
        return out
    count = math.prod(shape)
    if out.ndim != 1 or out.size < count:
        raise Error(f"out has shape {out.shape}, but needs {shape}, or {count} elements in a row")
    return out[:count].reshape(shape)


def _plan_packing(
    code: int, shape: Shape, strides: Shape, forms: tuple[str, str | None, Any], options: Handle
) -> tuple[Tiling, Shape, Any]:
    """The tiling, its storage shape, and the strides in elements."""
    element, (format, plain_format, additional_dtype) = BY_CODE[code], forms
    tiling = _tiling.unresolved(element, shape, format, plain_format)
    _tiling.resolve(tiling, additional_dtype, options)
    _, steps = _tiling.c_integers((s // element.numpy.itemsize for s in strides), "the strides")
    return _as_numpy_holds(tiling), _tiling.storage_shape(tiling), steps


# Planning takes several times as long as a small conversion.
_recent_packings = functools.lru_cache(maxsize=64)(_plan_packing)


def to_tiled(
    array: Any,
    format: str,
    *,
    plain_format: str | None = None,
    additional_dtype: Any = None,
    target: Target = "host",
    dtype: Any = None,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """Converts an array, strided or not, to a tiled format. The result has the storage shape."""
    plain, element = _typed_array(array, dtype, "the array")
    options = _tiling.options_for(target, threads)
    if not plain.dtype.isnative or math.gcd(*plain.strides) % plain.itemsize:
        plain = np.array(plain, element.numpy)
    forms = format, plain_format, additional_dtype
    plan = _recent_packings if all(isinstance(x, _NAMES) for x in forms) else _plan_packing
    tiling, storage_shape, strides = plan(element.code, plain.shape, plain.strides, forms, options)
    _tiling.warn_if_assumed(tiling, target)

    stored = _destination(out, element, storage_shape)
    source, into = address_of(plain), address_of(stored)
    call(lib.dg_tiling_pack, tiling, source, strides, into, stored.nbytes, options)
    return stored


def from_tiled(
    stored: Any,
    shape: Iterable[int],
    format: str,
    *,
    plain_format: str | None = None,
    target: Target = "host",
    dtype: Any = None,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """Converts an array of the storage shape, whose last dim gives C0, to the logical `shape`."""
    tiles, element = _typed_array(stored, dtype, "the stored array")
    options = _tiling.options_for(target, threads)
    tiling = _tiling.unresolved(element, shape, format, plain_format)
    _tiling.resolve_stored(tiling, tiles.shape, options)
    _tiling.warn_if_assumed(tiling, target)

    tiles = np.ascontiguousarray(tiles, element.numpy)
    plain = _destination(out, element, _tiling.shape(tiling))
    source, into = address_of(tiles), address_of(plain)
    call(lib.dg_tiling_unpack, _as_numpy_holds(tiling), source, into, plain.nbytes, options)
    return plain


def to_nz(
    array: Any,
    *,
    additional_dtype: Any = None,
    target: Target = "host",
    dtype: Any = None,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """Converts [..., M, N] to FRACTAL_NZ: [..., ceil(N / C0), ceil(M / 16), 16, C0]."""
    return to_tiled(
        array,
        _NZ,
        additional_dtype=additional_dtype,
        target=target,
        dtype=dtype,
        out=out,
        threads=threads,
    )


def from_nz(
    stored: Any, shape: Iterable[int], *, out: Array | None = None, threads: int | None = None
) -> Array:
    """The inverse of `to_nz`, for any C0. `from_tiled` also applies a target's rules."""
    return from_tiled(stored, shape, _NZ, out=out, threads=threads)


# ---- Checking ----


class Cause(enum.Flag):
    """The usual reasons why storage differs from what was expected (dg_cause)."""

    STILL_ND = enum.auto()
    TRANSPOSED = enum.auto()
    ANOTHER_C0 = enum.auto()
    TILE_ORDER_SWAPPED = enum.auto()
    NIBBLES_SWAPPED = enum.auto()
    WRONG_LENGTH = enum.auto()


@dataclass(frozen=True)
class Verdict:
    """What `check` found. It is true if `ok` is."""

    ok: bool  # the length and every element are right
    padding_is_zero: bool  # a device need not make it so, and it has no bearing on `ok`
    diagnosis: str  # empty if `ok`
    causes: Cause
    n_wrong: int
    first_wrong: tuple[int, ...] | None

    def __bool__(self) -> bool:
        return self.ok


def _stored_bytes(stored: Array, element: DType) -> Array:
    """The bytes as a device holds them."""
    found = dtype_of(stored, element, "the stored array")
    is_bit_pattern = stored.dtype.kind in "iu" and stored.itemsize in (1, element.numpy.itemsize)
    if found != element and not is_bit_pattern:
        raise Error(f"the stored array has dtype {stored.dtype}, but the array {element.numpy}")
    return to_c_layout(stored, found)


def _counts_elements(stored: Array, element: DType) -> bool:
    """Whether its shape counts elements, and not the bytes of a dump."""
    if element.is_packed:
        return stored.dtype == element.numpy
    return stored.itemsize == element.numpy.itemsize


def check(
    array: Any,
    stored: Any,
    format: str = _NZ,
    *,
    plain_format: str | None = None,
    additional_dtype: Any = None,
    target: Target = "host",
    dtype: Any = None,
) -> Verdict:
    """Compares `stored` with the plain `array`, index by index and bit for bit.

    `stored` is an array of the same dtype, or a raw dump: bytes, or integers that hold the bits.
    If its shape is a storage shape of the array, that gives C0, unless `additional_dtype` is set.
    """
    plain, element = _typed_array(array, dtype, "the array")
    if isinstance(stored, bytes | bytearray):
        tiles = dump = np.frombuffer(stored, np.uint8)
    else:
        tiles = as_array(stored, None, "the stored array")
        dump = _stored_bytes(tiles, element)

    options = _tiling.options_for(target)
    tiling = _tiling.unresolved(element, plain.shape, format, plain_format)
    if additional_dtype is None and _counts_elements(tiles, element):
        with contextlib.suppress(Error):
            _tiling.resolve_stored(tiling, tiles.shape, options)
    if not tiling.c0:
        _tiling.resolve(tiling, additional_dtype, options)
        _tiling.warn_if_assumed(tiling, target)

    dense, found = to_c_layout(plain, element), _library.Verdict()
    call(lib.dg_tiling_check, tiling, dense.ctypes.data, dump.ctypes.data, dump.nbytes, found)
    return Verdict(
        ok=found.ok,
        padding_is_zero=found.n_nonzero_padding == 0,
        diagnosis=found.diagnosis.decode(),
        causes=Cause(found.causes),
        n_wrong=found.n_wrong,
        first_wrong=tuple(found.first_wrong[: plain.ndim]) if found.n_wrong else None,
    )
