"""Dougong and its peers, each set up at its best to run an ONNX file in float32."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

import dougong
from bench.race import DOUGONG, Run
from bench.workloads import Workload

# Both peers send telemetry as they are imported. Without its module for that, OpenVINO uses a stub.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import onnxruntime
import openvino

Feeds = Mapping[str, np.ndarray]

VERSIONS = {
    DOUGONG: dougong.__version__,
    "ONNX Runtime": onnxruntime.__version__,
    "OpenVINO": openvino.__version__.partition("-")[0],
}


def with_dougong(model: Path, feeds: Feeds, threads: int) -> Run:
    session = dougong.InferenceSession(model, threads=threads)
    return lambda: session.run(None, feeds)


def with_onnxruntime(model: Path, feeds: Feeds, threads: int) -> Run:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    # Otherwise its threads spin on after a run, and take the cores from the next contestant.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feeds)


def with_openvino(model: Path, feeds: Feeds, threads: int) -> Run:
    core = openvino.Core()
    graph = core.read_model(model)
    graph.reshape({name: list(feed.shape) for name, feed in feeds.items()})  # it is faster so
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        # By default it takes one thread per physical core, which may be fewer than were asked for.
        "ENABLE_HYPER_THREADING": True,
    }
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda: request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple()


def with_pytorch(workload: Workload, feeds: Feeds, threads: int) -> Run:
    """The model that was exported, in eager mode and with a loop over the chosen experts."""
    import torch  # slow to load, and few races need it

    from bench.export import build

    torch.set_num_threads(threads)
    model = torch.inference_mode()(build(workload, experts="eager"))
    return lambda: [model(*map(torch.from_numpy, feeds.values())).numpy()]


def peak_memory(model: Path, feeds: Feeds, threads: int) -> str:
    """What the command line needs to load and run the model, in a process of its own."""
    program = Path(dougong.__file__).parents[2] / "dougong"
    with tempfile.NamedTemporaryFile(suffix=".npz") as inputs:
        np.savez(inputs.name, allow_pickle=False, **feeds)
        words = [program, "bench", model, "-i", inputs.name, f"--threads={threads}", "--json"]
        peak = json.loads(subprocess.check_output(list(map(str, words))))["peak_rss_mib"]
    ratio = peak * 2**20 / model.stat().st_size
    return f"{DOUGONG}'s peak memory is {peak:.0f} MiB, {ratio:.2f} times the file's size."


def contestants(model: Path, feeds: Feeds, threads: int) -> dict[str, Run]:
    return {
        DOUGONG: with_dougong(model, feeds, threads),
        "ONNX Runtime": with_onnxruntime(model, feeds, threads),
        "OpenVINO": with_openvino(model, feeds, threads),
    }
