"""Prefill and decode. llama.cpp gets the same file, and the best of four settings for each job."""

import statistics
import time
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from bench.language import files
from bench.language.engines import (
    GENAI,
    LLAMA_CPP,
    Dougong,
    Engine,
    ExpertCounter,
    GenAI,
    LlamaCpp,
    Tokens,
)
from bench.language.quality import mean_divergence
from bench.language.work import sizes_of, work_of_step
from bench.limits import PAUSE_SECONDS
from bench.race import DOUGONG, LIMIT, DisagreementError, Race

SHALLOW = 32  # the depth of a decode that is not meant to measure attention
STEPS = 16  # of decode, in a turn
TRIAL_SECONDS = 0.3
MOST_PAUSES = 100
MOST_COUNTED_TOKENS = 128  # a larger step is limited by its products, whichever experts it reads
# Mean KL divergences. Rounding sends some tokens to other experts, and GenAI's weights are rounded
# otherwise than the file's. A wrong model gives 5 or more.
TOLERANCES = {LLAMA_CPP: 0.25, GENAI: 1.5}


@dataclass(frozen=True)
class Job:
    """Each sequence holds `depth` tokens, and each step adds `length`."""

    length: int = 1
    depth: int = SHALLOW
    sequences: int = 1

    @property
    def steps(self) -> int:
        return STEPS if self.length == 1 else 1

    @property
    def capacity(self) -> int:
        return self.depth + self.length + 2 * STEPS

    def text(self, model: str) -> np.ndarray:
        """Another passage for each sequence."""
        tokens = list(chain(*files.texts(model)))[: self.sequences * self.capacity]
        return np.reshape(tokens, (self.sequences, self.capacity))


def prefill(length: int) -> Job:
    return Job(length, depth=0)


def fill(engine: Engine, job: Job, text: np.ndarray) -> None:
    if job.depth:
        engine.extend(text[:, : job.depth].tolist())


def wait_until_idle() -> None:
    """The last engine's threads spin for a while, and would take cores from the next."""
    for _ in range(MOST_PAUSES):
        start = time.process_time()
        time.sleep(PAUSE_SECONDS)
        if time.process_time() - start < PAUSE_SECONDS / 10:
            return


def turn(engine: Engine, job: Job, text: np.ndarray) -> list[float]:
    """The seconds of each step."""
    added = text[:, job.depth : job.depth + job.steps * job.length]
    steps: list[Tokens] = [step.tolist() for step in np.hsplit(added, job.steps)]
    engine.truncate(job.depth)
    wait_until_idle()
    times = []
    for tokens in steps:
        start = time.perf_counter()
        engine.extend(tokens)
        times.append(time.perf_counter() - start)
    return times


def trial(engine: Engine, job: Job, text: np.ndarray) -> float:
    times: list[float] = []
    while sum(times) < TRIAL_SECONDS:
        times += turn(engine, job, text)
    return statistics.median(times)


def best_llama_cpp(path: Path, job: Job, text: np.ndarray, threads: int) -> tuple[LlamaCpp, str]:
    """The engine, with its sequences filled, and its settings in words."""
    start = partial(LlamaCpp, path, threads, job.sequences, job.capacity)
    engines = {}
    for flash in (False, True):
        repacked, plain = start(flash=flash, repack=True), start(flash=flash, repack=False)
        fill(repacked, job, text)
        if job.depth:
            plain.copy_cache_from(repacked)
        attention = f"flash attention {'on' if flash else 'off'}"
        engines[f"repacking on, {attention}"] = repacked
        engines[f"repacking off, {attention}"] = plain
    best = min(engines, key=lambda name: trial(engines[name], job, text))
    return engines[best], best


def experts_read(path: Path, job: Job, text: np.ndarray, threads: int) -> float:
    """By a layer in a step, on average; 0 if it does not matter. Tokens share more experts than
    chance would have them do."""
    if sizes_of(path).n_experts == 1 or not 1 < job.sequences * job.length <= MOST_COUNTED_TOKENS:
        return 0
    counter = ExpertCounter()
    engine = LlamaCpp(path, threads, job.sequences, job.capacity, repack=False, watch=counter)
    fill(engine, job, text)
    counter.counts.clear()
    turn(engine, job, text)
    return statistics.fmean(counter.counts)


def predictions(engine: Engine, job: Job, text: np.ndarray) -> np.ndarray:
    """The logits of the job's first step, and of some single tokens after it."""
    engine.truncate(job.depth)
    steps = np.hsplit(text[:, job.depth :], range(job.length, job.length + STEPS + 1))[:-1]
    return np.stack([engine.extend(step.tolist()) for step in steps])


def check_agreement(logits: dict[str, np.ndarray]) -> None:
    for peer in logits.keys() - {DOUGONG}:
        divergence = mean_divergence(logits[peer], logits[DOUGONG])
        if not divergence <= TOLERANCES[peer]:
            raise DisagreementError(
                f"{DOUGONG} and {peer} disagree: their mean KL divergence is {divergence:.3g}"
            )


def race(model: str, kind: str, job: Job, threads: int) -> Race:
    path, text = files.gguf(model, kind), job.text(model)
    engines: dict[str, Engine] = {DOUGONG: Dougong(path, threads, job.sequences)}
    # GenAI has one format of 4 bits, and cannot be held to an instruction set.
    if kind == "Q4_0" and model in files.HUB_NAMES and not files.is_held_to_avx2():
        engines[GENAI] = GenAI(files.genai_folder(model), threads, job.sequences, job.capacity)
    for engine in engines.values():
        fill(engine, job, text)
    engines[LLAMA_CPP], settings = best_llama_cpp(path, job, text, threads)
    check_agreement({name: predictions(engine, job, text) for name, engine in engines.items()})

    clocks = {name: partial(turn, engine, job, text) for name, engine in engines.items()}
    experts = experts_read(path, job, text, threads)
    work = work_of_step(path, job.sequences, job.depth + job.steps // 2, job.length, experts)
    return Race(
        {},
        own_clocks={**clocks, LIMIT: work.clock(threads)},
        tokens=job.sequences * job.length,
        facts={LLAMA_CPP: settings},
    )


JOBS = {
    "prefill-512": prefill(512),
    "decode": Job(),
    "depth-2048": Job(depth=2048),
    "8-sequences": Job(sequences=8),
}
FILES = [("granite", "Q4_0"), ("granite", "Q4_K_M"), ("granite", "Q8_0"), ("smol", "Q4_0")]
RACES = {
    f"{model}-{kind}-{name}": partial(race, model, kind, job)
    for model, kind in FILES
    for name, job in JOBS.items()
}

# ---- Sizes that nothing was tuned to ----

OTHER_JOBS = {
    **{f"prefill-{length}": prefill(length) for length in (7, 100, 4000)},
    **{f"{count}-sequences": Job(sequences=count) for count in (3, 32)},
}
OTHER_SIZES = {
    **{
        f"{model}-Q4_0-{name}": partial(race, model, "Q4_0", job)
        for model in files.HUB_NAMES
        for name, job in OTHER_JOBS.items()
    },
    **{
        f"granite-{kind}-{name}": partial(race, "granite", kind, JOBS[name])
        for kind in ("BF16", "Q5_K_M", "IQ4_XS")
        for name in ("prefill-512", "decode")
    },
    **{
        f"granite-Q4_0-one-thread-{name}": lambda _, name=name: race(
            "granite", "Q4_0", JOBS[name], 1
        )
        for name in ("prefill-512", "decode")
    },
    **{
        f"{files.RANDOM_MODEL}-{name}": partial(race, files.RANDOM_MODEL, "Q4_0", job)
        for name, job in JOBS.items()
    },
}
