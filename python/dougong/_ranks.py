"""The processes that mpirun has started: dg_ranks. One joins them once, and leaves at exit."""

import atexit
import ctypes
import os
import warnings

from ._library import CError, Error, Handle, Status, Warning, call, failure, lib

_ranks = ctypes.c_void_p()
_member = ctypes.c_int()  # the process that joined


def _joined() -> ctypes.c_void_p:
    if not _ranks:
        call(lib.dg_ranks_join, _ranks)
        _member.value = os.getpid()
    return _ranks


@atexit.register  # on import, so that it follows the program's handlers, which may use a model
def _leave_at_exit() -> None:
    if os.getpid() == _member.value:  # and not a child that it forked
        leave()


def leave(problem: str | None = None) -> Error | None:
    """Waits for all to leave. Gives the first problem that any of them brought."""
    error = CError()
    if problem is not None:
        error.status = Status.ARGUMENT
        error.message = problem.encode(errors="replace")[: CError.message.size - 1]
    ranks, _ranks.value = _ranks.value, None
    status = lib.dg_ranks_leave(ranks, error.status, error)
    return failure(status, error.message) if status else None


def rank() -> int:
    """This process's number among those that mpirun has started, from 0. It needs MPI."""
    return int(lib.dg_ranks_index(_joined()))


def warn(message: str, *, is_on_ranks: bool, stacklevel: int) -> None:
    """Rank 0 speaks for all the ranks of a sharded model, as on the command line."""
    if not is_on_ranks or rank() == 0:
        warnings.warn(message, Warning, stacklevel=stacklevel + 1)


def from_first(data: bytes) -> bytes:
    """Gives every rank what rank 0 passed."""
    size = ctypes.c_uint64(len(data))
    call(lib.dg_ranks_broadcast, _joined(), ctypes.byref(size), ctypes.sizeof(size))
    shared = ctypes.create_string_buffer(data[: size.value], size.value)
    call(lib.dg_ranks_broadcast, _joined(), shared, size.value)
    return shared.raw


def run_on_mesh(options: Handle, mesh: bytes) -> None:
    lib.dg_options_set_ranks(options, _joined())
    lib.dg_options_set_auto_sharding(options, True)
    call(lib.dg_options_set_mesh, options, mesh)
