"""A model on two single-thread MPI ranks, against one process with one thread."""

import json
import subprocess
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from bench.engines import PROGRAM
from bench.hosts import MPIRUN
from bench.language import ranks
from bench.race import ALONE, DOUGONG, Race
from zoo import workloads
from zoo.architectures import Workload

RUNS_PER_BLOCK = 10


class Launch:
    """One way to start the command line on a model and its feeds."""

    def __init__(
        self, before: Sequence[str], after: Sequence[str | Path], feeds: dict[str, np.ndarray]
    ) -> None:
        self._before, self._after, self._feeds = before, after, feeds

    def _execute(self, folder: str, command: str, *flags: str) -> bytes:
        inputs = Path(folder) / "inputs.npz"
        np.savez(inputs, allow_pickle=False, **self._feeds)
        words = [*self._before, PROGRAM, command, *self._after, "--threads=1", "-i", inputs, *flags]
        return subprocess.check_output(list(map(str, words)), stdin=subprocess.DEVNULL)

    def outputs(self) -> list[np.ndarray]:
        with tempfile.TemporaryDirectory() as folder:
            self._execute(folder, "run", "-o", f"{folder}/outputs.npz")
            return list(np.load(f"{folder}/outputs.npz").values())

    def figure(self, name: str) -> float:
        with tempfile.TemporaryDirectory() as folder:
            text = self._execute(folder, "bench", f"--runs={RUNS_PER_BLOCK}", "--json")
        return float(json.loads(text)[name])

    def block(self) -> list[float]:
        return [self.figure("median_ms") / 1000]


def set_up(workload: Workload, threads: int) -> Race | None:
    if threads != 2:
        return None
    model, feeds = workload.cached_export(), workload.feeds(1, 128)
    launches = {
        DOUGONG: Launch([*MPIRUN, "-n", "2"], [model, "--mesh=tp=2", "--auto"], feeds),
        ALONE: Launch((), [model], feeds),
    }
    sharded, whole = (launch.figure("peak_rss_mib") for launch in launches.values())
    return Race(
        {name: launch.outputs for name, launch in launches.items()},
        facts=ranks.memory_facts(sharded, whole),
        own_clocks={name: launch.block for name, launch in launches.items()},
    )


RACES = {
    f"{workload.name}-1x128-on-2-ranks": partial(set_up, workload)
    for workload in (workloads.BERT_BASE, workloads.MIXTRAL)
} | ranks.RACES
