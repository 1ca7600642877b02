"""What ONNX Runtime says of itself and of the machine, and its settings for a whole process."""

import enum
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from .._library import Warning, lib
from .absent import absent, ignored

VERSION = "1.32.0"  # of the ONNX Runtime whose API this is
CPU_PROVIDER = "CPUExecutionProvider"

Provider = str | tuple[str, Mapping[str, Any]]


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return get_available_providers()


def warn_of_other_providers(providers: Sequence[Provider] | None) -> None:
    """The warning points at the caller's caller."""
    for provider in [providers] if isinstance(providers, str) else providers or ():
        name = provider if isinstance(provider, str) else provider[0]
        if name != CPU_PROVIDER:
            warnings.warn(f"{name} is not available; running on the CPU", Warning, stacklevel=3)


def get_device() -> str:
    return "CPU"


def get_ep_devices() -> list[Any]:
    """There are no plug-in providers to choose from."""
    return []


def get_version_string() -> str:
    return VERSION


def get_build_info() -> str:
    return f"Dougong {lib.dg_version().decode()}, with the API of ONNX Runtime {VERSION}"


def print_debug_info() -> None:
    print(get_build_info())


def has_collective_ops() -> bool:
    return False


class OrtHardwareDeviceType(enum.IntEnum):
    CPU = 0
    GPU = 1
    NPU = 2


class OrtArenaCfg:
    """Has no effect: Dougong plans its own memory."""

    arena_extend_strategy = initial_chunk_size_bytes = initial_growth_chunk_size_bytes = -1
    max_dead_bytes_per_chunk = max_power_of_two_extend_bytes = -1
    max_mem = 0

    def __init__(self, *settings: Any) -> None: ...


create_and_register_allocator = create_and_register_allocator_v2 = ignored
disable_telemetry_events = enable_telemetry_events = ignored
set_default_logger_callback = set_default_logger_severity = set_default_logger_verbosity = ignored
preload_dlls = set_global_thread_pool_sizes = ignored
set_seed = ignored

register_execution_provider_library = absent("A provider's library")
unregister_execution_provider_library = register_execution_provider_library
