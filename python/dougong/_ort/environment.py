"""What ONNX Runtime says of itself and of the machine, and its settings for a whole process."""

import enum
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from .._library import Error, Warning, lib
from .._options import make_options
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


_seed_option: dict[str, str] = {}


def set_seed(seed: int) -> None:
    """For the random operators of the sessions that are opened from here on."""
    _seed_option["seed"] = str(seed % 2**32)


def process_options() -> dict[str, str]:
    """Those of `set_seed`, and of DOUGONG_OPTIONS, such as "quantize=int8,precision=bfloat16"."""
    options = {}
    for item in filter(str.strip, os.environ.get("DOUGONG_OPTIONS", "").split(",")):
        key, equals, value = item.partition("=")
        if not equals:
            raise Error(f'DOUGONG_OPTIONS: "{item}" is not KEY=VALUE')
        options[key.strip()] = value.strip()
    try:
        if options:  # tried alone, so that a refusal can name the variable
            make_options(target="host", threads=0, dims={}, options=options)
    except Error as error:
        raise Error(f"DOUGONG_OPTIONS: {error}") from None
    return options | _seed_option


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

register_execution_provider_library = absent("A provider's library")
unregister_execution_provider_library = register_execution_provider_library
