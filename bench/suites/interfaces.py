"""What each interface costs: one Add, or one change of layout, of a tiny and of a large matrix."""

import ctypes
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser

import dougong
from bench.engines import ONNX_RUNTIME, PROGRAM, open_onnxruntime
from bench.limits import BUILD
from bench.race import DOUGONG, Race, Run
from bench.suites.graphs import HEADER, random_floats
from dougong import layout

SHAPES = {"tiny": (16, 16), "large": (2048, 1024)}
ELEMENTS_PER_BLOCK, MOST_CALLS = 200_000_000, 20_000
# ONNX Runtime's threads spin from one call to the next, which is its best.
SPINNING = {"session.intra_op.spin_duration_us": "1000"}

SCRIPT = """
import sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[1])
session = onnxruntime.InferenceSession(sys.argv[2], options)
numpy.savez(sys.argv[4], y=session.run(None, dict(numpy.load(sys.argv[3])))[0])
"""


class Job:
    """y = a + b, as a model's file and its feeds."""

    def __init__(self, shape: tuple[int, int], threads: int) -> None:
        self.shape, self.threads = shape, threads
        self.feeds = {name: random_floats(*shape, seed=i) for i, name in enumerate("ab")}
        self.folder = tempfile.TemporaryDirectory()
        self.model = Path(self.folder.name, "add.onnx")
        graph = "g (float[m, n] a, float[m, n] b) => (float[m, n] y) { y = Add(a, b) }"
        onnx.save(onnx.parser.parse_model(HEADER + graph), self.model)

    def sessions(self) -> dict[str, Any]:
        return {
            DOUGONG: dougong.InferenceSession(self.model, threads=self.threads),
            ONNX_RUNTIME: open_onnxruntime(self.model, self.threads, settings=SPINNING),
        }


# ---- Python ----


def python_run(job: Job) -> Race:
    return Race({name: partial(x.run, None, job.feeds) for name, x in job.sessions().items()}, 0)


def python_binding(job: Job) -> Race:
    def bound(session: Any) -> Run:
        binding, y = session.io_binding(), np.empty(job.shape, np.float32)
        for name, x in job.feeds.items():
            binding.bind_cpu_input(name, x)
        binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
        return lambda: session.run_with_iobinding(binding) or [y]

    return Race({name: bound(session) for name, session in job.sessions().items()}, 0)


def python_layout(job: Job) -> Race:
    x = job.feeds["a"].astype(np.float16)
    rows, columns = x.shape
    contestants = {
        DOUGONG: lambda: [layout.to_nz(x, threads=job.threads)],
        "numpy": lambda: [
            x.reshape(rows // 16, 16, columns // 16, 16).transpose(2, 0, 1, 3).copy()
        ],
    }
    return Race(contestants, 0)


# ---- C ----


class CJob(ctypes.Structure):
    """As in bench/probes/callers.c."""

    _fields_ = (
        ("model", ctypes.c_char_p),
        *((name, ctypes.c_int64) for name in ("threads", "calls", "rows", "columns")),
        *((name, ctypes.c_void_p) for name in ("a", "b", "y")),
    )


def caller(name: str, *more: Any) -> Callable[[CJob], float]:
    function = ctypes.CDLL(BUILD / "libcallers.so")[name]
    function.restype = ctypes.c_double
    return lambda job: function(ctypes.byref(job), *more)


def ort_caller(library: Path) -> Callable[[CJob], float]:
    get_base = ctypes.CDLL(library).OrtGetApiBase
    get_base.restype = ctypes.c_void_p
    return caller("time_ort_api", ctypes.c_void_p(get_base()))


def onnxruntime_caller() -> Callable[[CJob], float]:
    import onnxruntime

    (library,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
    return ort_caller(library)


def race_in_c(job: Job, ours: Callable[[CJob], float]) -> Race:
    """The peer is ONNX Runtime's C API."""
    y = np.empty(job.shape, np.float32)
    addresses = [x.ctypes.data for x in (*job.feeds.values(), y)]

    def clock(call: Callable[[CJob], float], calls: int) -> list[float]:
        return [call(CJob(bytes(job.model), job.threads, calls, *job.shape, *addresses))]

    def result(call: Callable[[CJob], float]) -> list[np.ndarray]:
        y[...] = np.nan
        clock(call, 1)
        return [y.copy()]

    callers: Mapping[str, Any] = {DOUGONG: ours, ONNX_RUNTIME: onnxruntime_caller()}
    calls = min(ELEMENTS_PER_BLOCK // y.size, MOST_CALLS)
    return Race(
        {name: partial(result, call) for name, call in callers.items()},
        tolerance=0,
        own_clocks={name: partial(clock, call, calls) for name, call in callers.items()},
    )


def c_api(job: Job) -> Race:
    return race_in_c(job, caller("time_c_api"))


def c_stand_in(job: Job) -> Race:
    return race_in_c(job, ort_caller(BUILD / "dougong-ort" / "libonnxruntime.so"))


def aclnn(job: Job) -> Race | None:
    """It takes every core."""
    is_fair = job.threads == len(os.sched_getaffinity(0))
    return race_in_c(job, caller("time_aclnn")) if is_fair else None


# ---- The command line ----


def command(job: Job) -> Race:
    """A whole process, from file to file. ONNX Runtime has no command, so it gets a script."""
    inputs, outputs = (Path(job.folder.name, name) for name in ("inputs.npz", "outputs.npz"))
    np.savez(inputs, **job.feeds)
    threads = str(job.threads)
    commands = {
        DOUGONG: [PROGRAM, "run", job.model, "--threads", threads, "-i", inputs, "-o", outputs],
        ONNX_RUNTIME: [sys.executable, "-c", SCRIPT, threads, job.model, inputs, outputs],
    }

    def run(name: str) -> list[np.ndarray]:
        subprocess.run(commands[name], check=True, stdout=subprocess.DEVNULL)
        return [np.load(Path(job.folder.name, outputs.name))["y"]]

    return Race({name: partial(run, name) for name in commands}, 0)


def set_up(race: Callable[[Job], Race | None], size: str, threads: int) -> Race | None:
    return race(Job(SHAPES[size], threads))


RACES = {
    f"{race.__name__.replace('_', '-')}-{size}": partial(set_up, race, size)
    for race in (c_api, c_stand_in, aclnn, python_run, python_binding, python_layout, command)
    for size in SHAPES
}
