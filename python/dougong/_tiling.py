"""Turns dougong.layout's arguments into a resolved dg_tiling."""

import contextlib
import ctypes
import functools
import os
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from ._dtypes import BY_CODE, BY_NUMPY_NAME, DType, from_numpy
from ._library import (
    MAX_RANK,
    Error,
    Handle,
    Tiling,
    Warning,
    call,
    encode,
    integer,
    lib,
    new_options,
)

Target = str | os.PathLike[str]

_UNDEFINED_FORMAT = -1

_shared_options = functools.lru_cache(maxsize=32)(new_options)


def options_for(target: Target, threads: int | None = None) -> Handle:
    """Opening a target takes longer than a small conversion. Only a file can change."""
    count = 0 if threads is None else integer(threads, ctypes.c_int, "threads")
    if isinstance(target, str) and not {".", "/"} & set(target):
        return _shared_options(target, count)
    return new_options(target, count)


def named_dtype(value: Any, what: str) -> DType:
    """Takes Dougong's name for a dtype, or anything that np.dtype takes."""
    if isinstance(value, str) and (code := lib.dg_dtype_from_name(encode(value, what))):
        return BY_CODE[code]
    if isinstance(value, str) and value in BY_NUMPY_NAME:  # ml_dtypes may not be imported yet
        return BY_NUMPY_NAME[value]
    with contextlib.suppress(TypeError, ValueError):
        if dtype := from_numpy(np.dtype(value).newbyteorder("=")):
            return dtype
    raise Error(f"{what} {value!r} is not a dtype that Dougong knows")


def c_integers(values: Iterable[int], what: str) -> tuple[int, "ctypes.Array[ctypes.c_int64]"]:
    """A shape or an index, as its length and a C array."""
    if not isinstance(values, Iterable):
        raise Error(f"{what} must be a sequence of integers, not {values!r}")
    numbers = [integer(value, ctypes.c_int64, f"each entry of {what}") for value in values]
    if len(numbers) > MAX_RANK:
        raise Error(f"{what} has rank {len(numbers)}, above the limit of {MAX_RANK}")
    return len(numbers), (ctypes.c_int64 * MAX_RANK)(*numbers)


def _named_format(name: str) -> int:
    number = ctypes.c_int()
    call(lib.dg_format_from_name, encode(name, "a format"), number)
    return number.value


def unresolved(dtype: DType, shape: Iterable[int], format: str, plain_format: str | None) -> Tiling:
    plain = _UNDEFINED_FORMAT if plain_format is None else _named_format(plain_format)
    return Tiling(dtype.code, *c_integers(shape, "the shape"), plain, _named_format(format))


def resolve(tiling: Tiling, additional_dtype: Any, options: Handle) -> None:
    additional = 0
    if additional_dtype is not None:
        additional = named_dtype(additional_dtype, "additional_dtype").code
    call(lib.dg_tiling_resolve, tiling, additional, options)


def resolve_stored(tiling: Tiling, storage_shape: Iterable[int], options: Handle) -> None:
    tiling.storage_rank, tiling.storage_dims = c_integers(storage_shape, "the storage shape")
    call(lib.dg_tiling_resolve_stored, tiling, options)


def warn_if_assumed(tiling: Tiling, target: Target) -> None:
    if tiling.is_assumed:
        message = f"the layout rules of {target} are not known, so Ascend950's were used"
        warnings.warn(message, Warning, stacklevel=3)


def shape(tiling: Tiling) -> tuple[int, ...]:
    return tuple(tiling.dims[: tiling.rank])


def storage_shape(tiling: Tiling) -> tuple[int, ...]:
    return tuple(tiling.storage_dims[: tiling.storage_rank])
