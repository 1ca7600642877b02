"""The time from a model's file to its first result, in a process that has run nothing else."""

import importlib
import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench import engines


@dataclass(frozen=True)
class ColdStart:
    seconds: float
    peak_mib: float  # of the whole process, with Python and the engine's own library
    first_output: np.ndarray


def _measure_here(engine: str, model: Path, feeds: engines.Feeds, threads: int) -> ColdStart:
    importlib.import_module(engines.PACKAGES[engine])  # not part of the time
    start = time.perf_counter()
    run = engines.ENGINES[engine](model, feeds, threads)
    outputs = run()
    seconds = time.perf_counter() - start
    # getrusage would not do: its peak includes that of the parent.
    (peak_kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return ColdStart(seconds, int(peak_kib) / 1024, outputs[0].copy())


def measure(engine: str, model: Path, feeds: engines.Feeds, threads: int) -> ColdStart:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure_here, engine, model, feeds, threads).result()
