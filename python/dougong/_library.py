"""The C API of include/dougong/, through ctypes, which releases the GIL for each call."""

import ctypes
import enum
import operator
import os
from collections.abc import Callable
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any, NoReturn

MAX_RANK = 12


class Status(enum.IntEnum):
    """dg_status, of a failure."""

    ARGUMENT = 1
    IO = 2
    MODEL = 3
    UNSUPPORTED = 4
    DTYPE = 5
    SHAPE = 6
    VALUE = 7
    TARGET = 8
    MEMORY = 9
    MISMATCH = 10
    INTERNAL = 11
    STOPPED = 12


class Error(Exception):
    """Dougong refused a model, an option or an input. The message says why."""

    __module__ = "dougong"
    status: Status | None = None  # None unless it was the library that refused


class Warning(UserWarning):
    """Something worth knowing about a model that Dougong accepted."""

    __module__ = "dougong"


class Description(enum.IntEnum):
    """dg_description."""

    REPORT = 0
    REPORT_JSON = 1
    GRAPH = 2
    MODEL_JSON = 3


class TensorInfo(ctypes.Structure):
    """dg_tensor_info."""

    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_int),
        ("rank", c_int),
        ("dims", c_int64 * MAX_RANK),
        ("dim_names", c_char_p * MAX_RANK),
        ("has_default", c_bool),
        ("is_optional", c_bool),
        ("element_dtype", c_int),
        ("placeholders", c_char_p * MAX_RANK),
    )


class Tiling(ctypes.Structure):
    """dg_tiling."""

    _fields_ = (
        ("dtype", c_int),
        ("rank", c_int),
        ("dims", c_int64 * MAX_RANK),
        ("plain_format", c_int),
        ("format", c_int),
        ("c0", c_int),
        ("storage_rank", c_int),
        ("storage_dims", c_int64 * MAX_RANK),
        ("bytes", c_size_t),
        ("padding", c_int64),
        ("is_assumed", c_bool),
    )


class Verdict(ctypes.Structure):
    """dg_verdict."""

    _fields_ = (
        ("ok", c_bool),
        ("n_wrong", c_int64),
        ("first_wrong", c_int64 * MAX_RANK),
        ("n_nonzero_padding", c_int64),
        ("causes", ctypes.c_uint),
        ("diagnosis", ctypes.c_char * 1024),
    )


class Sampling(ctypes.Structure):
    """dg_sampling."""

    _fields_ = (
        ("repetition_penalty", c_float),
        ("temperature", c_float),
        ("top_k", c_int64),
        ("top_p", c_float),
        ("min_p", c_float),
        ("seed", ctypes.c_uint64),
    )


class Language(ctypes.Structure):
    """dg_language."""

    _fields_ = (
        ("family", c_char_p),
        ("vocabulary", c_int64),
        ("context", c_int64),
        ("page_tokens", c_int64),
        ("stop_tokens", POINTER(c_int32)),
        ("n_stop_tokens", c_size_t),
        ("sampling", Sampling),
    )


class Extension(ctypes.Structure):
    """dg_extension."""

    _fields_ = (
        ("sequence", c_void_p),
        ("tokens", c_void_p),
        ("n_tokens", c_size_t),
        ("n_logits", c_size_t),
    )


class Request(ctypes.Structure):
    """dg_request."""

    _fields_ = (
        ("prompt", c_void_p),
        ("n_prompt", c_size_t),
        ("max_tokens", c_size_t),
        ("sampling", Sampling),
        ("sequence", c_void_p),
        ("skips_drafts", c_bool),
    )


class Finish(enum.IntEnum):
    """dg_finish."""

    NOT_YET = 0
    STOP_TOKEN = 1
    MAX_TOKENS = 2
    CONTEXT = 3


class Event(ctypes.Structure):
    """dg_event."""

    _fields_ = (("request", c_int64), ("token", c_int32), ("finish", c_int))


class CError(ctypes.Structure):
    """dg_error."""

    _fields_ = (("status", c_int), ("message", ctypes.c_char * 2044))


def failure(status: int, message: bytes) -> Error:
    """The exception for a dg_error."""
    error = Error(message.decode(errors="replace"))
    error.status = Status(status)
    return error


_ERR = POINTER(CError)
_OUT = POINTER(c_void_p)
_INTS = POINTER(c_int64)
_TILING = POINTER(Tiling)
_EVENTS = POINTER(POINTER(Event))
_WATCHED = (c_void_p, c_void_p, _ERR)  # a dg_progress_fn and its context

# Each function's result type, then its parameters' types.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "dg_version": (c_char_p,),
    "dg_free": (None, c_void_p),
    "dg_dtype_bits": (c_int, c_int),
    "dg_dtype_name": (c_char_p, c_int),
    "dg_dtype_from_name": (c_int, c_char_p),
    "dg_format_name": (c_char_p, c_int),
    "dg_format_from_name": (c_int, c_char_p, POINTER(c_int), _ERR),
    "dg_format_code": (c_int, c_int),
    "dg_array_pack": (c_int, c_void_p, c_int, c_void_p, c_size_t, _ERR),
    "dg_array_unpack": (c_bool, c_void_p, c_size_t, c_void_p),
    "dg_tiling_resolve": (c_int, _TILING, c_int, c_void_p, _ERR),
    "dg_tiling_resolve_stored": (c_int, _TILING, c_void_p, _ERR),
    "dg_tiling_resolve_weight": (c_int, _TILING, c_void_p, _ERR),
    "dg_tiling_pack": (c_int, _TILING, c_void_p, _INTS, c_void_p, c_size_t, c_void_p, _ERR),
    "dg_tiling_unpack": (c_int, _TILING, c_void_p, c_void_p, c_size_t, c_void_p, _ERR),
    "dg_tiling_offset": (c_int, _TILING, _INTS, _INTS, _ERR),
    "dg_tiling_index": (c_int, _TILING, c_int64, _INTS, POINTER(c_bool), _ERR),
    "dg_tiling_check": (c_int, _TILING, c_void_p, c_void_p, c_size_t, POINTER(Verdict), _ERR),
    "dg_matmul_weight_size": (c_int, c_int, c_int, _INTS, c_void_p, _INTS, _ERR),
    "dg_options_create": (c_void_p,),
    "dg_options_free": (None, c_void_p),
    "dg_options_set_threads": (c_int, c_void_p, c_int, _ERR),
    "dg_options_set_target": (c_int, c_void_p, c_char_p, _ERR),
    "dg_options_set_optimize": (None, c_void_p, c_bool),
    "dg_options_select_pass": (c_int, c_void_p, c_char_p, _ERR),
    "dg_options_disable_pass": (c_int, c_void_p, c_char_p, _ERR),
    "dg_options_set_dim": (c_int, c_void_p, c_char_p, c_int64, _ERR),
    "dg_options_set": (c_int, c_void_p, c_char_p, c_char_p, _ERR),
    "dg_options_set_progress": (None, c_void_p, c_void_p, c_void_p),
    "dg_options_override_initializer": (c_int, c_void_p, c_void_p, _ERR),
    "dg_options_override_data_file": (c_int, c_void_p, c_char_p, c_void_p, c_size_t, _ERR),
    "dg_options_override_data_folder": (c_int, c_void_p, c_char_p, _ERR),
    "dg_options_override_dim": (c_int, c_void_p, c_char_p, c_bool, c_int64, _ERR),
    "dg_session_open": (c_int, c_char_p, c_void_p, _OUT, _ERR),
    "dg_session_open_bytes": (c_int, c_char_p, c_size_t, c_void_p, _OUT, _ERR),
    "dg_session_free": (None, c_void_p),
    "dg_session_input": (POINTER(TensorInfo), c_void_p, c_size_t),
    "dg_session_output": (POINTER(TensorInfo), c_void_p, c_size_t),
    "dg_session_warning": (c_char_p, c_void_p, c_size_t),
    "dg_session_save": (c_int, c_void_p, c_char_p, _ERR),
    "dg_save_portable": (c_int, c_char_p, c_void_p, c_char_p, _ERR),
    "dg_save_portable_bytes": (c_int, c_char_p, c_size_t, c_void_p, c_char_p, _ERR),
    "dg_session_describe": (c_int, c_void_p, c_int, _OUT, _ERR),
    "dg_infer_sharding": (c_int, c_void_p, _OUT, _ERR),
    "dg_options_set_mesh": (c_int, c_void_p, c_char_p, _ERR),
    "dg_options_shard": (c_int, c_void_p, c_char_p, c_char_p, _ERR),
    "dg_options_set_auto_sharding": (None, c_void_p, c_bool),
    "dg_options_set_strict_sharding": (None, c_void_p, c_bool),
    "dg_options_set_ranks": (None, c_void_p, c_void_p),
    "dg_ranks_join": (c_int, _OUT, _ERR),
    "dg_ranks_index": (c_int, c_void_p),
    "dg_ranks_broadcast": (c_int, c_void_p, c_void_p, c_size_t, _ERR),
    "dg_ranks_leave": (c_int, c_void_p, c_int, _ERR),
    "dg_describe_sharding": (c_int, c_char_p, c_void_p, c_bool, _OUT, _ERR),
    "dg_describe_sharding_bytes": (c_int, c_char_p, c_size_t, c_void_p, c_bool, _OUT, _ERR),
    "dg_gguf_metadata": (c_int, c_char_p, _OUT, _ERR),
    "dg_session_language": (c_bool, c_void_p, POINTER(Language)),
    "dg_language_model_open": (c_int, c_char_p, c_void_p, _OUT, _ERR),
    "dg_language_model_free": (None, c_void_p),
    "dg_language_model_session": (c_void_p, c_void_p),
    "dg_language_model_cache_bytes": (c_size_t, c_void_p),
    "dg_language_model_step": (c_int, c_void_p, c_void_p, c_size_t, c_void_p, *_WATCHED),
    "dg_sequence_create": (c_int, c_void_p, _OUT, _ERR),
    "dg_sequence_fork": (c_int, c_void_p, _OUT, _ERR),
    "dg_sequence_free": (None, c_void_p),
    "dg_sequence_length": (c_size_t, c_void_p),
    "dg_sequence_tokens": (POINTER(c_int32), c_void_p),
    "dg_sequence_truncate": (c_int, c_void_p, c_size_t, _ERR),
    "dg_scheduler_create": (c_int, c_void_p, _OUT, _ERR),
    "dg_scheduler_free": (None, c_void_p),
    "dg_scheduler_add": (c_int, c_void_p, POINTER(Request), _INTS, _ERR),
    "dg_scheduler_cancel": (None, c_void_p, c_int64),
    "dg_scheduler_run": (c_int, c_void_p, ctypes.c_double, _EVENTS, POINTER(c_size_t), *_WATCHED),
    "dg_options_describe_passes": (c_int, c_void_p, c_char_p, _OUT, _ERR),
    "dg_options_draw_pass": (c_int, c_void_p, c_char_p, _OUT, _ERR),
    "dg_check_passes": (c_int, c_void_p, c_void_p, _ERR),
    "dg_describe_ops": (c_int, c_char_p, _OUT, _ERR),
}


def _load() -> ctypes.CDLL:
    library = ctypes.CDLL(str(Path(__file__).with_name("libdougong.so")))
    for name, (result, *parameters) in _PROTOTYPES.items():
        function = getattr(library, name)
        function.restype = result
        function.argtypes = parameters
    return library


lib = _load()


class Handle:
    """Owns a pointer from the library, and stands for it in calls."""

    def __init__(self, pointer: c_void_p, release: Callable[[c_void_p], None]) -> None:
        self._as_parameter_ = pointer
        self._release = release

    def __del__(self) -> None:
        self._release(self._as_parameter_)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a session cannot be pickled or deep-copied; open the model again")


def call(function: Callable[..., int], *arguments: object) -> None:
    """Calls a function whose last parameter is a dg_error, and raises its failure."""
    error = CError()
    if function(*arguments, error):
        raise failure(error.status, error.message)


def call_for_text(function: Callable[..., int], *arguments: object) -> str:
    """Calls a function that hands over a text."""
    text = c_void_p()
    call(function, *arguments, text)
    try:
        return ctypes.string_at(text).decode(errors="replace")
    finally:
        lib.dg_free(text)


def decode(name: bytes) -> str:
    """The inverse of `encode`, also for a name that is not UTF-8."""
    return name.decode(errors="surrogateescape")


def encode(text: object, what: str) -> bytes:
    """Makes a C string, which must not end early."""
    if not isinstance(text, str) or "\0" in text:
        raise Error(f"{what} must be a string without NUL characters, not {text!r}")
    return text.encode(errors="surrogateescape")


def integer(value: Any, c_type: type[c_int] | type[c_int64], what: str) -> int:
    """Checks that a value fits a C type, since ctypes would truncate it."""
    try:
        number = operator.index(value)
    except TypeError:
        raise Error(f"{what} must be an integer, not {value!r}") from None
    if c_type(number).value != number:
        raise Error(f"{what} is out of range: {number}")
    return number


def encode_path(path: str | os.PathLike[str], what: str = "a path") -> bytes:
    return encode(os.fspath(path) if isinstance(path, os.PathLike) else path, what)


def new_options(target: str | os.PathLike[str], threads: int) -> Handle:
    pointer = lib.dg_options_create()
    if not pointer:
        raise MemoryError
    handle = Handle(c_void_p(pointer), lib.dg_options_free)
    call(lib.dg_options_set_target, handle, encode_path(target, "a target"))
    call(lib.dg_options_set_threads, handle, integer(threads, c_int, "threads"))
    return handle
