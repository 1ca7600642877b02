"""Checks that two contestants agree on a case, then times them in turns."""

import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from unittest import mock

import numpy as np

import dougong
from bench.breadth.cases import Case
from bench.breadth.graphs import to_model
from bench.engines import open_onnxruntime
from bench.race import DisagreementError, Run

Opener = Callable[[bytes, int], Any]  # gives a session for a model and a number of threads

# ONNX Runtime's threads spin from one run to the next, which is its best, and stop in the pause.
SPIN_MICROSECONDS, PAUSE_SECONDS = 300, 0.001
CORES = sorted(os.sched_getaffinity(0))
TURNS, MIN_TURNS = 4, 2

RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomUniform"}
# Their products round the activations, and not in the same way in both.
ROUNDING = {"DynamicQuantizeLSTM", "MatMulNBits"}


class NoKernelError(Exception):
    """ONNX Runtime does not have the operator in this dtype."""


def with_dougong(model: bytes, threads: int) -> Any:
    return dougong.InferenceSession(model, threads=threads)


def with_avx2(model: bytes, threads: int) -> Any:
    with mock.patch.dict(os.environ, DOUGONG_ISA="avx2"):
        return with_dougong(model, threads)


def with_onnxruntime(model: bytes, threads: int) -> Any:
    settings = {"session.intra_op.spin_duration_us": str(SPIN_MICROSECONDS)}
    # On a busy machine, Linux may leave two of its threads on one core. It counts cores from 1.
    if 1 < threads == len(CORES):
        settings["session.intra_op_thread_affinities"] = ";".join(str(x + 1) for x in CORES[1:])
    try:
        return open_onnxruntime(model, threads, settings=settings)
    except Exception as error:
        if type(error).__name__ == "NotImplemented":
            raise NoKernelError from None
        raise


def tolerance(case: Case, expected: np.ndarray) -> float:
    names = {node.name.removesuffix("Like") for node in case.nodes}
    if names & RANDOM:
        return np.inf
    if expected.dtype.kind != "f":
        is_rounded = any("Q" in name or name == "Resize" for name in names)
        return int(is_rounded and expected.itemsize == 1)
    share = 0.03 if names & ROUNDING else 0.01 if expected.dtype == np.float16 else 0.001
    return share * float(np.abs(expected.astype(np.float32, copy=False)).max(initial=0))


def check_agreement(case: Case, ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> None:
    for actual, expected in zip(ours, theirs, strict=True):
        types = [f"{x.dtype}{list(x.shape)}" for x in (actual, expected)]
        if types[0] != types[1]:
            raise DisagreementError(" against ".join(types))
        if not np.array_equal(actual, expected):
            wide = np.result_type(expected, np.float32)
            error, allowed = (
                np.abs(np.subtract(actual, expected, dtype=wide)).max(),
                tolerance(case, expected),
            )
            if not error <= allowed:
                raise DisagreementError(f"a difference of {error:.3g}, where {allowed:.3g} passes")


def contestants(case: Case, peer: Opener, threads: int, seed: int) -> list[Run]:
    """Dougong and the peer, once they have agreed."""
    model, feeds = to_model(case.graph, np.random.default_rng(seed))
    theirs, ours = (runner(opener(model, threads), feeds) for opener in (peer, with_dougong))
    check_agreement(case, ours(), theirs())
    return [ours, theirs]


def runner(session: Any, feeds: Mapping[str, np.ndarray]) -> Run:
    return lambda: session.run(None, feeds)


def time_block(run: Run, seconds: float) -> float:
    time.sleep(PAUSE_SECONDS)
    os.sched_setaffinity(0, CORES[:1])  # moves to the core that no worker is tied to
    os.sched_setaffinity(0, CORES)
    stamps = [time.perf_counter()]
    while stamps[-1] - stamps[0] < seconds:
        run()
        stamps.append(time.perf_counter())
    return statistics.median_low(np.diff(stamps).tolist())


def best_seconds(runs: Sequence[Run], seconds: float) -> list[float]:
    """The median run of each one's best block. Slow runs get fewer turns."""
    turns: list[list[float]] = []
    end = time.perf_counter() + 3 * seconds
    while len(turns) < MIN_TURNS or (len(turns) < TURNS and time.perf_counter() < end):
        turns.append([time_block(run, seconds / TURNS / len(runs)) for run in runs])
    return [min(times) for times in zip(*turns, strict=True)]
