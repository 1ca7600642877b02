"""Whole replies through `LanguageModel`: what drafts gain, and what sampling and text cost."""

import json
import subprocess
import time
from functools import partial

import dougong
from bench.engines import PROGRAM
from bench.language import files
from bench.race import DOUGONG, DisagreementError, Race

DRAFTED_TOKENS, STREAMED_TOKENS = 200, 64
STREAMED_RUNS = 3  # in a turn
SAMPLING = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "seed": 1}

CODE = """\
```python
def summarise(items):
    if not items:
        raise ValueError("there is nothing to summarise")
    ordered = sorted(items)
    middle = len(ordered) // 2
    if len(ordered) % 2 == 1:
        median = ordered[middle]
    else:
        median = (ordered[middle - 1] + ordered[middle]) / 2
    mean = sum(items) / len(items)
    variance = sum((item - mean) ** 2 for item in items) / len(items)
    return {
        "count": len(items),
        "least": ordered[0],
        "greatest": ordered[-1],
        "median": median,
        "mean": mean,
        "deviation": variance**0.5,
    }
```"""
PROMPTS = {
    "essay": "Write a long essay on how the printing press changed Europe.",
    "rename": f"Rename `ordered` to `ranked` in this code. Give only the code.\n{CODE}",
    "docstring": f"Add a docstring to this function.\n{CODE}",
}

Chat = list[dict[str, str]]


def prepare(model: str, prompt: str, threads: int) -> tuple[dougong.LanguageModel, Chat]:
    """The model keeps the prompt in its KV cache, so that later replies time no prefill."""
    lm = dougong.LanguageModel(files.gguf(model, "Q4_0"), threads=threads)
    chat = [{"role": "user", "content": PROMPTS[prompt]}]
    lm.generate(chat, max_tokens=1)
    return lm, chat


def drafts(model: str, prompt: str, threads: int) -> Race:
    """The times are of a whole reply. A greedy essay would go in loops, which flatter drafts."""
    lm, chat = prepare(model, prompt, threads)
    sampling = SAMPLING if prompt == "essay" else {"temperature": 0}
    replies = set()

    def turn(draft: bool) -> list[float]:
        start = time.perf_counter()
        replies.add(lm.generate(chat, max_tokens=DRAFTED_TOKENS, draft=draft, **sampling))
        if len(replies) > 1:
            raise DisagreementError(f"drafts changed the reply: {replies}")
        return [time.perf_counter() - start]

    return Race({}, own_clocks={DOUGONG: partial(turn, True), "No drafts": partial(turn, False)})


def stream(model: str, threads: int) -> Race:
    """The times are of a token. `dougong bench` neither samples nor makes text."""
    lm, chat = prepare(model, "essay", threads)
    flags = {
        "threads": threads,
        "depth": len(lm.encode(chat)) - 1,
        "new-tokens": STREAMED_TOKENS,
        "runs": STREAMED_RUNS,
    }
    command = [PROGRAM, "bench", files.gguf(model, "Q4_0"), "--json"]
    command += [f"--{flag}={value}" for flag, value in flags.items()]

    def in_python() -> float:
        start = time.perf_counter()
        pieces = list(lm.stream(chat, max_tokens=STREAMED_TOKENS, draft=False, **SAMPLING))
        return (time.perf_counter() - start) / len(pieces)  # in English, one for each token

    def in_c() -> list[float]:
        return [1 / json.loads(subprocess.check_output(command))["decode_tokens_per_s"]]

    clocks = {DOUGONG: lambda: [in_python() for _ in range(STREAMED_RUNS)], "dougong bench": in_c}
    return Race({}, own_clocks=clocks)


DRAFT_RACES = {
    f"{model}-{prompt}": partial(drafts, model, prompt)
    for model in files.HUB_NAMES
    for prompt in PROMPTS
}
STREAM_RACES = {model: partial(stream, model) for model in files.HUB_NAMES}
