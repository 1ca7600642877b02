"""The least time that a job could take here: its products at peak, or reading its weights.

The rates are measured anew between a race's turns, so they drift as the contestants' times do.
"""

import ctypes
import os
import platform
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Literal

import numpy as np

import dougong

BUILD = Path(dougong.__file__).parents[2]
PROBED_SECONDS = 0.03  # against which starting a thread does not count
TRIAL_OPERATIONS = 10**8
PROBED_BYTES = 2**28
# Long enough for the last contestant's threads to stop spinning.
PAUSE_SECONDS = 0.02

# int4 stands for any weights of fewer than 8 bits, times int8.
Arithmetic = Literal["float32", "bfloat16", "int8", "int4"]


@cache
def probes() -> ctypes.CDLL:
    """The loops of bench/probes."""
    library = ctypes.CDLL(BUILD / "libprobes.so")
    library.chosen_isa.restype = ctypes.c_char_p
    return library


def processor() -> str:
    """Arm's kernels give no model name."""
    name = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return name[1] if name else platform.machine()


def instruction_set() -> str:
    name: bytes | None = probes().chosen_isa()
    if not name:
        raise SystemExit("DOUGONG_ISA names no instruction set")
    return name.decode()


def variants(name: str) -> list[Callable[..., object]]:
    """A loop as the instruction set's base has it, and as each extension does."""
    return [probes()[f"{name}_{part}"] for part in instruction_set().split("+")]


@cache
def fastest_loop(arithmetic: Arithmetic) -> tuple[Callable[..., object], int]:
    """With the number of operations that take it about PROBED_SECONDS."""

    def trial(loop: Callable[..., object]) -> float:
        start = time.perf_counter()
        loop(ctypes.c_int64(TRIAL_OPERATIONS))
        return time.perf_counter() - start

    trials = [(trial(loop), loop) for loop in 5 * variants(f"multiply_{arithmetic}")]
    seconds, loop = min(trials, key=lambda pair: pair[0])
    return loop, int(TRIAL_OPERATIONS * PROBED_SECONDS / seconds)


def seconds_on(threads: int, task: Callable[[int], object]) -> float:
    """`task` gets each thread's number. ctypes releases the interpreter's lock during a call."""
    cores = sorted(os.sched_getaffinity(0))

    def on_own_core(thread: int) -> None:
        """Linux may leave two new threads on one core for longer than they run."""
        os.sched_setaffinity(0, cores[thread % len(cores) :: threads])
        task(thread)

    with ThreadPoolExecutor(threads) as pool:
        start = time.perf_counter()
        list(pool.map(on_own_core, range(threads)))
        return time.perf_counter() - start


def operations_per_second(threads: int, arithmetic: Arithmetic = "float32") -> float:
    multiply, operations = fastest_loop(arithmetic)
    return (
        threads * operations / seconds_on(threads, lambda _: multiply(ctypes.c_int64(operations)))
    )


def bytes_per_second(threads: int, memory: np.ndarray) -> float:
    """Each thread reads its part of `memory` again and again, from whichever cache holds it."""
    read = variants("read_floats")[0]
    parts = np.array_split(memory, threads)
    passes = max(1, threads * PROBED_BYTES // memory.nbytes)

    def read_part(in_one_stream: bool, thread: int) -> None:
        data, count = ctypes.c_void_p(parts[thread].ctypes.data), ctypes.c_int64(parts[thread].size)
        read(data, count, ctypes.c_int64(passes), in_one_stream)

    seconds = min(seconds_on(threads, partial(read_part, way)) for way in (False, True))
    return passes * memory.nbytes / seconds


def floats_of(size: float) -> np.ndarray:
    """`size` bytes that are resident."""
    return np.ones(int(size) // 4, np.float32)


@dataclass(frozen=True)
class Work:
    """What a job cannot do without."""

    operations: float  # two for each multiply-add of its products
    weight_bytes: float
    arithmetic: Arithmetic = "float32"
    attention_operations: float = 0  # beside those, and always in float32

    def clock(self, threads: int) -> Callable[[], list[float]]:
        """Each call measures the limit again, in seconds."""
        weights = floats_of(self.weight_bytes)

        def measure() -> list[float]:
            time.sleep(PAUSE_SECONDS)
            multiplying = self.operations / operations_per_second(threads, self.arithmetic)
            if self.attention_operations:
                multiplying += self.attention_operations / operations_per_second(threads)
            return [max(multiplying, self.weight_bytes / bytes_per_second(threads, weights))]

        return measure


def summary(threads: int) -> str:
    """The best of a few measurements of each rate."""
    memory = floats_of(2 * threads * PROBED_BYTES)
    samples = [
        (
            operations_per_second(threads),
            operations_per_second(threads, "int8"),
            bytes_per_second(threads, memory),
        )
        for _ in range(5)
    ]
    floats, int8, bandwidth = np.max(samples, axis=0) / 1e9
    return f"float32 {floats:.0f} GFLOP/s, int8 {int8:.0f} GOP/s, memory {bandwidth:.1f} GB/s"
