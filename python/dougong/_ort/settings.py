"""SessionOptions and RunOptions."""

import ctypes
import enum
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import _arrays
from .._library import Handle, call, encode, encode_path, integer, lib
from .absent import absent, ignored
from .environment import warn_of_other_providers
from .errors import RuntimeFail, WrongValue
from .values import OrtValue

_DATA_FOLDER_KEY = "session.model_external_initializers_file_folder_path"
_OWN_KEYS = "dougong."
_MOST_THREADS = 256


class GraphOptimizationLevel(enum.IntEnum):
    """ORT_DISABLE_ALL skips Dougong's passes. Every other level runs them all."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Has no effect: nodes run in order, each on all of the session's threads."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    """Has no effect."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class OrtExecutionProviderDevicePolicy(enum.IntEnum):
    """Has no effect: the CPU is the only device."""

    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeFail(f'there is no config entry "{key}"')
    return entries[key]


def _check_lengths(**lists: Sequence[Any]) -> None:
    if len({len(one) for one in lists.values()}) > 1:
        counts = ", ".join(f"{len(one)} {name}" for name, one in lists.items())
        raise WrongValue(f"the lists must be equally long, but there are {counts}")


@dataclass(eq=False)
class SessionOptions:
    """ONNX Runtime's options. InferenceSession's keywords take precedence over them."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    optimized_model_filepath: str = ""
    free_dimensions: dict[str, int] = field(default_factory=dict)
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"

    # These tune ONNX Runtime's own machinery. They change no result, and have no effect here.
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _denoted_dims: dict[str, int] = field(default_factory=dict, repr=False)
    _initializers: dict[str, OrtValue] = field(default_factory=dict, repr=False)
    _data_files: dict[str, _arrays.Array] = field(default_factory=dict, repr=False)
    _is_cancelled: bool = field(default=False, repr=False)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.free_dimensions[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._denoted_dims[denotation] = size

    def add_session_config_entry(self, key: str, value: str) -> None:
        """`dougong.KEY` sets one of Dougong's options."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """The session takes a copy as it opens."""
        self._initializers[name] = value

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        _check_lengths(names=names, values=values)
        self._initializers.update(zip(names, values, strict=True))

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        _check_lengths(names=names, buffers=buffers, lengths=lengths)
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._data_files[os.fspath(name)] = np.frombuffer(buffer, np.uint8, length)

    def set_load_cancellation_flag(self, value: bool) -> None:
        self._is_cancelled = value

    def add_provider(self, name: str, options: Any = None) -> None:
        warn_of_other_providers([name])

    def has_providers(self) -> bool:
        return False

    set_provider_selection_policy = set_provider_selection_policy_delegate = ignored
    set_ep_context_data_read_func = clear_ep_context_data_read_func = ignored
    add_provider_for_devices = absent("A plug-in provider")
    register_custom_ops_library = absent("A library of custom operators")

    def _threads(self) -> int:
        """Programs pass -1 for the default, and os.cpu_count() on any machine."""
        return min(max(self.intra_op_num_threads, 0), _MOST_THREADS)

    def _own_options(self) -> dict[str, str]:
        own = (key for key in self._entries if key.startswith(_OWN_KEYS))
        return {key.removeprefix(_OWN_KEYS): self._entries[key] for key in own}

    def _override(self, options: Handle, fixed_dims: Iterable[str]) -> list[_arrays.Array]:
        """Returns the arrays that `options` now points into."""
        named = {
            name: size for name, size in self.free_dimensions.items() if name not in fixed_dims
        }
        for is_denotation, sizes in enumerate((named, self._denoted_dims)):
            for name, size in sizes.items():
                checked = integer(size, ctypes.c_int64, f'dim "{name}"')
                c_name = encode(name, "the name of a dim")
                call(lib.dg_options_override_dim, options, c_name, is_denotation, checked)
        if folder := self._entries.get(_DATA_FOLDER_KEY):
            call(lib.dg_options_override_data_folder, options, encode_path(folder))
        for name, content in self._data_files.items():
            memory = content.ctypes.data, content.size
            call(lib.dg_options_override_data_file, options, encode_path(name), *memory)

        in_use = list(self._data_files.values())
        for name, value in self._initializers.items():
            text = ctypes.create_string_buffer(encode(name, "the name of an initializer"))
            what = f'initializer "{name}"'
            array, stored = _arrays.to_input(value, None, what, ctypes.addressof(text))
            call(lib.dg_options_override_initializer, options, array)
            in_use.append(stored)
        return in_use


@dataclass(eq=False)
class RunOptions:
    """Setting `terminate`, from any thread, ends the runs that were given this object."""

    # A run logs nothing and computes only the outputs that are asked for, so these have no effect.
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    terminate: bool = False
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Has no effect."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def _is_terminated(self) -> bool:
        return self.terminate

    add_active_adapter = absent("A LoRA adapter")
