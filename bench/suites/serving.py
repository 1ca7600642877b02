"""A session that lives long: shapes that keep changing, and pauses."""

import itertools
import random
import time
from pathlib import Path

import numpy as np

from bench import engines
from bench.cold_start import memory_mib
from bench.engines import ONNX_RUNTIME
from bench.race import DOUGONG, Race, Run
from zoo import workloads

NAME = "llama-dynamo"  # so small that binding a new shape is much of a run
MODEL = Path(__file__).parents[2] / "tests" / "fixtures" / f"{NAME}.onnx"
SHAPES = list(itertools.product(range(1, 5), range(1, 11), range(25)))  # batch, length and past
RUNS = 10_000
IDLE_SECONDS = 1


def cycling(engine: engines.Engine, requests: list[engines.Feeds], threads: int) -> Run:
    feeds, turns = dict(requests[0]), itertools.cycle(requests)
    run = engine(MODEL, feeds, threads)

    def serve() -> list[np.ndarray]:
        feeds.update(next(turns))
        return list(run())

    return serve


def resident_mib_after(run: Run, times: int) -> float:
    for _ in range(times):
        run()
    return memory_mib("VmRSS")


def idle_cpu_milliseconds() -> float:
    start = time.process_time()
    time.sleep(IDLE_SECONDS)
    return 1000 * (time.process_time() - start)


def set_up(threads: int) -> Race:
    (workload,) = (one for one in workloads.ARCHITECTURE_FIXTURES if one.name == NAME)
    requests = [workload.feeds(*shape) for shape in random.Random(0).sample(SHAPES, len(SHAPES))]
    ours = cycling(engines.with_dougong, requests, threads)
    early = resident_mib_after(ours, len(SHAPES))
    late = resident_mib_after(ours, RUNS - len(SHAPES))
    idle = idle_cpu_milliseconds()
    return Race(
        {DOUGONG: ours, ONNX_RUNTIME: cycling(engines.with_onnxruntime, requests, threads)},
        runs_per_block=100,
        facts={
            f"MiB after {len(SHAPES):,} runs": early,
            f"MiB after {RUNS:,} runs": late,
            "CPU ms in an idle second": idle / IDLE_SECONDS,
        },
    )


RACES = {"changing-shapes": set_up}
