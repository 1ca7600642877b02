"""Whole models against ONNX Runtime and OpenVINO. In a batch, the rows' lengths differ."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from bench import cold_start, engines
from bench.engines import ENGINES, ONNX_RUNTIME, OPENVINO
from bench.race import Race, Run
from zoo import workloads
from zoo.architectures import Decoder, Feeds, Workload

LENGTH = 128
STEPS_PER_BLOCK = 4
# As a share of the largest output. A difference in the last bit can change a rounded activation.
QUANTIZED_TOLERANCE = 5e-2


def one_shape(workload: Workload, batch: int, length: int, threads: int) -> Race:
    """A decoder's cache is empty."""
    model, feeds = workload.cached_export(), workload.feeds(batch, length)
    contestants = engines.contestants(model, feeds, threads)
    work = engines.work_of(model, feeds, int8=bool(workload.quantized_from))
    if workload.quantized_from:
        exact = engines.with_onnxruntime(model, feeds, threads, exact=True)()
        tolerance = QUANTIZED_TOLERANCE * np.abs(exact[0]).max()
        return Race(contestants, tolerance, oracles={ONNX_RUNTIME: lambda: exact}, work=work)
    if workload.has_experts:
        # The other peers copy a matrix for each token, so PyTorch is the one to beat.
        contestants["PyTorch"] = engines.with_pytorch(workload, feeds, threads)
        return Race(contestants, facts=engines.peak_memory(model, feeds, threads), work=work)
    return Race(contestants, work=work)


def decoding(workload: Decoder, engine: engines.Engine, feeds: Feeds, threads: int) -> Run:
    """Each run adds a token to the cache that the last run gave."""
    run = engine(workload.cached_export(), feeds, threads)

    def step() -> Sequence[np.ndarray]:
        outputs = run()
        feeds.update(workload.next_feeds(feeds, outputs))
        return outputs

    return step


def one_token(workload: Decoder, threads: int) -> Race:
    """The cache grows at every step, so no shape comes twice."""
    feeds = workload.feeds(1, 1, past=LENGTH)
    shapes = {name: list(feed.shape) for name, feed in feeds.items()}
    for name, shape in shapes.items():
        for axis, dim in workload.dynamic_axes(name).items():
            if dim in ("past", "total"):
                shape[axis] = -1
    steppers = {**ENGINES, OPENVINO: partial(engines.with_openvino, shapes=shapes)}
    contestants = {
        name: decoding(workload, engine, dict(feeds), threads) for name, engine in steppers.items()
    }
    work = engines.work_of(workload.cached_export(), feeds)
    return Race(contestants, runs_per_block=STEPS_PER_BLOCK, work=work)


def first_result(workload: Workload, threads: int) -> Race:
    """Every run is a new process. The file is in the page cache."""
    job = (workload.cached_export(), workload.feeds(1, LENGTH), threads)
    starts = {name: cold_start.measure(name, *job) for name in ENGINES}
    return Race(
        {name: lambda start=start: [start.first_output] for name, start in starts.items()},
        facts={f"{name}'s peak MiB": start.peak_mib for name, start in starts.items()},
        own_clocks={
            name: lambda name=name: [cold_start.measure(name, *job).seconds] for name in ENGINES
        },
    )


SHAPES = (
    (workloads.MINILM, 1, 16),
    (workloads.MINILM, 1, LENGTH),
    (workloads.MINILM, 8, LENGTH),
    (workloads.BERT_BASE, 1, LENGTH),
    (workloads.BERT_BASE_TORCHSCRIPT, 1, LENGTH),
    (workloads.MINILM_INT8, 1, LENGTH),
    (workloads.BERT_BASE_INT8, 1, LENGTH),
    (workloads.VIT_BASE, 1, 224),
    (workloads.RESNET50, 1, 224),
    (workloads.MIXTRAL, 1, LENGTH),
    (workloads.GPT2, 1, LENGTH),
    (workloads.LLAMA, 1, LENGTH),
)

RACES = {
    **{
        f"{workload.name}-{batch}x{length}": partial(one_shape, workload, batch, length)
        for workload, batch, length in SHAPES
    },
    "llama-one-token": partial(one_token, workloads.LLAMA),
    "llama-first-result": partial(first_result, workloads.LLAMA),
}
