"""The extension module of python/native/."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ._arrays import Array
from ._ports import Ports

_Result = TypeVar("_Result")

def address_of(array: Array, /) -> int:
    """Of its first element."""

def allocate(record: bytes, dtype: np.dtype[Any], /) -> Array:
    """dg_array_allocate."""

def adopt(record: bytes, dtype: np.dtype[Any], /) -> Array:
    """Takes over the data that the library allocated for a dg_array."""

def interruptibly(
    work: Callable[[int, int], _Result], is_over: Callable[[], bool] | None = None, /
) -> _Result:
    """Gives `work` a dg_progress_fn and its context, and raises what a signal handler raised
    meanwhile. The work also stops once `is_over` says so."""

def run(
    session: int,
    input_ports: Ports,
    inputs: dict[str, Any],
    output_ports: Ports,
    outputs: dict[str, Any],
    is_over: Callable[[], bool] | None,
    take_trace: Callable[[bytes], None] | None,
    /,
) -> list[Any]:
    """dg_session_run, interruptibly. The library allocates the outputs that are None."""
