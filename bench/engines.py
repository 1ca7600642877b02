"""Dougong and its peers, each set up at its best to run an ONNX file.

A run reads its feeds anew, so the caller may replace them between runs. Each peer is imported
only when it is used, so that a process which measures its memory holds no other.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

import dougong
from bench.limits import BUILD, Work
from bench.race import DOUGONG, Run
from zoo.architectures import Workload

# Both peers send telemetry as they are imported. Without its module for that, OpenVINO uses a stub.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

Feeds = Mapping[str, np.ndarray]
Engine = Callable[[Path, Feeds, int], Run]

PROGRAM = BUILD / "dougong"
ONNX_RUNTIME, OPENVINO = "ONNX Runtime", "OpenVINO"
PACKAGES = {DOUGONG: "dougong", ONNX_RUNTIME: "onnxruntime", OPENVINO: "openvino"}
# Otherwise ONNX Runtime's threads spin on after a run, and take the cores from the next contestant.
RESTING = {"session.force_spinning_stop": "1"}


def versions() -> dict[str, str]:
    peers = {name: version(PACKAGES[name]) for name in (ONNX_RUNTIME, OPENVINO)}
    others = {name: version(name) for name in ("llama-cpp-python", "onnxruntime-genai")}
    return {DOUGONG: dougong.__version__, **peers, **others}


def with_dougong(model: Path, feeds: Feeds, threads: int) -> Run:
    session = dougong.InferenceSession(model, threads=threads)
    return lambda: session.run(None, feeds)


def open_onnxruntime(
    model: Path | bytes, threads: int, *, exact: bool = False, settings: Mapping[str, str] = RESTING
) -> Any:
    """Without VNNI, its default int8 kernel saturates. `exact` chooses a slower one."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    options.log_severity_level = 3  # some kernels warn in every run
    for key, value in settings.items():
        options.add_session_config_entry(key, value)
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def with_onnxruntime(model: Path, feeds: Feeds, threads: int, *, exact: bool = False) -> Run:
    session = open_onnxruntime(model, threads, exact=exact)
    return lambda: session.run(None, feeds)


def with_openvino(
    model: Path,
    feeds: Feeds,
    threads: int,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    in_float32: bool = True,
) -> Run:
    """It is faster at a fixed shape: that of the feeds, or `shapes`, in which -1 stays open."""
    import openvino

    core = openvino.Core()
    graph = core.read_model(model)
    graph.reshape(shapes or {name: list(feed.shape) for name, feed in feeds.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        **({"INFERENCE_PRECISION_HINT": "f32"} if in_float32 else {}),
        "INFERENCE_NUM_THREADS": threads,
        # By default it takes one thread per physical core, which may be fewer than were asked for.
        "ENABLE_HYPER_THREADING": True,
    }
    compiled = core.compile_model(graph, "CPU", settings)
    # A request owns its outputs, so two take turns: one run's outputs may then feed the next.
    requests = itertools.cycle([compiled.create_infer_request() for _ in range(2)])
    return lambda: next(requests).infer(feeds, share_inputs=True, share_outputs=True).to_tuple()


def with_pytorch(workload: Workload, feeds: Feeds, threads: int) -> Run:
    """The model that was exported, in eager mode and with a loop over the chosen experts."""
    import torch  # slow to load, and few races need it

    from zoo.networks import build

    torch.set_num_threads(threads)
    model = torch.inference_mode()(build(workload, experts="eager"))
    return lambda: [output.numpy() for output in model(*map(torch.from_numpy, feeds.values()))]


def command_line(command: str, model: Path, feeds: Feeds, *flags: str) -> bytes:
    with tempfile.NamedTemporaryFile(suffix=".npz") as inputs:
        np.savez(inputs.name, allow_pickle=False, **feeds)
        return subprocess.check_output([PROGRAM, command, model, "-i", inputs.name, *flags])


def peak_memory(model: Path, feeds: Feeds, threads: int) -> dict[str, float]:
    """What the command line needs to load and run the model, in a process of its own."""
    figures = json.loads(command_line("bench", model, feeds, f"--threads={threads}", "--json"))
    return {
        f"{DOUGONG}'s peak MiB": figures["peak_rss_mib"],
        "file MiB": model.stat().st_size / 2**20,
    }


def work_of(model: Path, feeds: Feeds, *, int8: bool = False) -> Work:
    """The products of a run, as Dougong's trace counts them."""
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        command_line("run", model, feeds, f"--trace={trace}")
        steps = [event["args"] for event in json.loads(trace.read_text())["traceEvents"]]
    products = [step for step in steps if step["operations"]]
    operations = sum(step["operations"] for step in products)
    return Work(
        operations, sum(step["weight bytes"] for step in products), "int8" if int8 else "float32"
    )


ENGINES: Mapping[str, Engine] = {
    DOUGONG: with_dougong,
    ONNX_RUNTIME: with_onnxruntime,
    OPENVINO: with_openvino,
}


def contestants(model: Path, feeds: Feeds, threads: int) -> dict[str, Run]:
    return {name: engine(model, feeds, threads) for name, engine in ENGINES.items()}
