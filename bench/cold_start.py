"""The time from a model's file to its first result, in a process that has run nothing else."""

import importlib
import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from bench import engines

Result = TypeVar("Result")


@dataclass(frozen=True)
class ColdStart:
    seconds: float
    peak_mib: float
    first_output: np.ndarray


def memory_mib(field: str) -> float:
    """VmRSS is what is resident, and VmHWM its peak. getrusage's peak includes the parent's."""
    (kib,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kib) / 1024


def peak_mib() -> float:
    return memory_mib("VmHWM")


def in_new_process(measure: Callable[..., Result], *arguments: object) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, *arguments).result()


def _measure_here(engine: str, model: Path, feeds: engines.Feeds, threads: int) -> ColdStart:
    """The memory is that of the whole process, with Python and the engine's own library."""
    # Imports are no part of the time, and Dougong leaves some until a session is first asked for.
    getattr(importlib.import_module(engines.PACKAGES[engine]), "InferenceSession", None)
    start = time.perf_counter()
    run = engines.ENGINES[engine](model, feeds, threads)
    outputs = run()
    seconds = time.perf_counter() - start
    return ColdStart(seconds, peak_mib(), outputs[0].copy())


def measure(engine: str, model: Path, feeds: engines.Feeds, threads: int) -> ColdStart:
    return in_new_process(_measure_here, engine, model, feeds, threads)
