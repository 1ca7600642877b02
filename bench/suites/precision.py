"""Narrower arithmetic on request, against the peers in float32 and OpenVINO as it comes, which
computes in bfloat16 where the processor can."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import dougong
from bench import engines
from bench.engines import ONNX_RUNTIME, OPENVINO
from bench.race import DOUGONG, Race, Run
from zoo import sentences, workloads
from zoo.architectures import Feeds, Workload

AS_IT_COMES = f"{OPENVINO} as it comes"
BFLOAT16_TOLERANCE = 2e-2  # as a share of the largest output
INT8_TOLERANCE = 2e-2  # for each element of a vector of length 1


def contestants(model: Path, feeds: Feeds, options: dict[str, str], threads: int) -> dict[str, Run]:
    session = dougong.InferenceSession(model, threads=threads, options=options)
    return {
        DOUGONG: lambda: session.run(None, feeds),
        ONNX_RUNTIME: engines.with_onnxruntime(model, feeds, threads),
        OPENVINO: engines.with_openvino(model, feeds, threads),
    }


def in_bfloat16(workload: Workload, batch: int, length: int, threads: int) -> Race:
    model, feeds = workload.cached_export(), workload.feeds(batch, length)
    runs = contestants(model, feeds, {"precision": "bfloat16"}, threads)
    runs[AS_IT_COMES] = engines.with_openvino(model, feeds, threads, in_float32=False)
    exact = runs[ONNX_RUNTIME]()[0]
    largest = np.abs(exact).max()
    ours, theirs = (
        np.abs(runs[name]()[0] - exact).max() / largest for name in (DOUGONG, AS_IT_COMES)
    )
    work = engines.work_of(model, feeds)
    return Race(
        runs,
        BFLOAT16_TOLERANCE * largest,
        facts={f"{DOUGONG}'s error": float(ours), f"{OPENVINO}'s error": float(theirs)},
        oracles={ONNX_RUNTIME: runs[ONNX_RUNTIME]},
        work=replace(work, weight_bytes=work.weight_bytes / 2, arithmetic="bfloat16"),
    )


def embed(run: Run, feeds: Feeds) -> list[np.ndarray]:
    return [sentences.pooled(run()[0], feeds)]


def in_int8(count: int, threads: int) -> Race:
    """The real MiniLM on so many real sentences, whose padding is computed too."""
    model = sentences.real_minilm()
    feeds = sentences.tokenize(sentences.MINILM, sentences.SENTENCES[:count])
    runs = {
        name: partial(embed, run, feeds)
        for name, run in contestants(model, feeds, {"quantize": "int8"}, threads).items()
    }
    cosines = (runs[DOUGONG]()[0] * runs[ONNX_RUNTIME]()[0]).sum(axis=1)
    work = engines.work_of(model, feeds)
    return Race(
        runs,
        INT8_TOLERANCE,
        facts={"mean cosine": float(cosines.mean()), "least cosine": float(cosines.min())},
        work=replace(work, weight_bytes=work.weight_bytes / 4, arithmetic="int8"),
    )


SHAPES = (
    (workloads.MINILM, 1, 16),
    (workloads.MINILM, 1, 128),
    (workloads.MINILM, 8, 128),
    (workloads.BERT_BASE, 1, 128),
    (workloads.VIT_BASE, 1, 224),
    (workloads.RESNET50, 1, 224),
)

RACES = {
    **{
        f"bfloat16-{workload.name}-{batch}x{length}": partial(in_bfloat16, workload, batch, length)
        for workload, batch, length in SHAPES
    },
    "int8-minilm-1-sentence": partial(in_int8, 1),
    "int8-minilm-32-sentences": partial(in_int8, 32),
}
