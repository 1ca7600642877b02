"""Whole models against ONNX Runtime and OpenVINO. In a batch, the rows' lengths differ."""

from functools import partial

from bench import engines, workloads
from bench.race import Race

CASES = (
    (workloads.MINILM, 1, 16),
    (workloads.MINILM, 1, 128),
    (workloads.MINILM, 8, 128),
    (workloads.BERT_BASE, 1, 128),
    (workloads.BERT_BASE_TORCHSCRIPT, 1, 128),
    (workloads.MIXTRAL, 1, 128),
)


def set_up(workload: workloads.Workload, batch: int, length: int, threads: int) -> Race:
    feeds = workload.feeds(batch, length)
    model = workload.cached_export()
    contestants = engines.contestants(model, feeds, threads)
    if not workload.has_experts:
        return Race(contestants)
    # The other peers copy a matrix for each token, so PyTorch is the one to beat.
    contestants["PyTorch"] = engines.with_pytorch(workload, feeds, threads)
    return Race(contestants, remark=engines.peak_memory(model, feeds, threads))


RACES = {
    f"{workload.name}-{batch}x{length}": partial(set_up, workload, batch, length)
    for workload, batch, length in CASES
}
