"""granite in Q4_0 on two ranks of one thread, against one process of one thread.

The ranks share memory, or are on two hosts with a link of 1 Gbit/s. Times are for a token.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

from bench.engines import PROGRAM
from bench.hosts import MPIRUN, Hosts, NotPermittedError
from bench.language import files
from bench.race import ALONE, DOUGONG, Race

# For each phase: its name among the figures of `dougong bench`, and the flag that times it.
PHASES = {
    "prefill-512": ("prefill", "--prompt-tokens=512"),
    "decode": ("decode", "--new-tokens=64"),
}

# Rounding a product's input to int8 magnifies a last bit, so the comparison does without that.
WRITE_LOGITS = """
import sys, numpy, dougong
model, path, mesh, *tokens = sys.argv[1:]
options = {"precision": "float32", "cache": "float32"} | ({"mesh": mesh} if mesh else {})
sequence = dougong.LanguageModel(model, threads=1, options=options).sequence()
*prompt, last = map(int, tokens)
logits = numpy.vstack([sequence.extend(prompt, logits="all"), sequence.extend([last])])
if not mesh or dougong.rank() == 0:
    numpy.save(path, logits)
"""


@dataclass(frozen=True)
class Contestant:
    mesh: str = ""
    is_on_hosts: bool = False

    def output(self, *words: object) -> bytes:
        with contextlib.ExitStack() as stack:
            launcher = [*MPIRUN, "-n", "2"] if self.mesh else []
            if self.is_on_hosts:
                launcher = stack.enter_context(Hosts(2)).mpirun(2)
            return subprocess.check_output([*launcher, *map(str, words)], stdin=subprocess.DEVNULL)

    def figures(self, flag: str) -> dict[str, float]:
        flags = [flag, "--threads=1", "--json", *([f"--mesh={self.mesh}"] if self.mesh else [])]
        return dict(json.loads(self.output(PROGRAM, "bench", model(), *flags)))

    def block(self, phase: str, flag: str) -> list[float]:
        return [1 / self.figures(flag)[f"{phase}_tokens_per_s"]]


def model() -> Path:
    return files.gguf("granite", "Q4_0")


@cache
def logits(contestant: Contestant) -> list[np.ndarray]:
    tokens = files.texts("granite")[0][:32]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "logits.npy")
        contestant.output(
            sys.executable, "-c", WRITE_LOGITS, model(), path, contestant.mesh, *tokens
        )
        return [np.load(path)]


def memory_facts(sharded: float, whole: float) -> dict[str, float]:
    return {"larger rank's peak MiB": sharded, "one process's peak MiB": whole}


@cache
def has_gigabit_link() -> bool:
    try:
        with Hosts(1) as hosts:
            objection = hosts.why_unlimited
    except NotPermittedError as error:
        objection = str(error)
    if objection:
        print(f"No race runs between hosts: {objection}", file=sys.stderr)
    return not objection


def set_up(ranks: Contestant, phase: str, flag: str, threads: int) -> Race | None:
    if threads != 2 or (ranks.is_on_hosts and not has_gigabit_link()):
        return None
    contestants = {DOUGONG: ranks, ALONE: Contestant()}
    sharded, whole = (one.figures(flag) for one in contestants.values())
    sent = sharded[f"{phase}_sent_bytes_per_token"] / 1024
    return Race(
        {name: partial(logits, one) for name, one in contestants.items()},
        tolerance=1e-3,
        facts=memory_facts(sharded["peak_rss_mib"], whole["peak_rss_mib"])
        | {"KiB sent a token": sent},
        own_clocks={name: partial(one.block, phase, flag) for name, one in contestants.items()},
    )


RACES = {
    f"granite-Q4_0-{name}-{axis}{link}": partial(
        set_up, Contestant(f"{axis}=2", bool(link)), *phase
    )
    for link in ("", "-1Gbit")
    for axis in ("tp", "ep", "pp")
    for name, phase in PHASES.items()
}
