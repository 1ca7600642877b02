"""From a GGUF file in the page cache to the first token, with each engine's defaults."""

import time
from functools import partial
from pathlib import Path

from bench.cold_start import ColdStart, in_new_process, peak_mib
from bench.language import files
from bench.language.engines import LLAMA_CPP, Dougong, LlamaCpp
from bench.language.speed import FILES, check_agreement
from bench.race import DOUGONG, Race

PROMPT_TOKENS = 32
ENGINES = {DOUGONG: Dougong, LLAMA_CPP: LlamaCpp}


def measure(name: str, path: Path, prompt: list[int], threads: int) -> ColdStart:
    """The memory is what the process gains, once it has Python and the engine's library."""
    if name == LLAMA_CPP:
        files.llama_cpp()
    before, start = peak_mib(), time.perf_counter()
    engine = ENGINES[name](path, threads)
    logits = engine.extend([prompt])
    return ColdStart(time.perf_counter() - start, peak_mib() - before, logits)


def first_token(model: str, kind: str, threads: int) -> Race:
    path = files.gguf(model, kind)
    job = (path, files.texts(model)[0][:PROMPT_TOKENS], threads)
    starts = {name: in_new_process(measure, name, *job) for name in ENGINES}
    check_agreement({name: start.first_output for name, start in starts.items()})

    facts = {f"{name}'s peak MiB": start.peak_mib for name, start in starts.items()}
    facts["file MiB"] = path.stat().st_size / 2**20
    clocks = {
        name: lambda name=name: [in_new_process(measure, name, *job).seconds] for name in ENGINES
    }
    return Race({}, own_clocks=clocks, facts=facts)


RACES = {f"{model}-{kind}": partial(first_token, model, kind) for model, kind in FILES}
