"""The mean KL divergence of each engine's predictions from those of transformers in float32."""

from functools import cache, partial
from pathlib import Path
from statistics import fmean

import numpy as np

from bench.language import files
from bench.language.engines import LLAMA_CPP, Dougong, LlamaCpp
from bench.race import DOUGONG, Figures
from zoo.cache import cached

# Tokens of each of the four texts. Any change of rounding moves a short figure by 10% or so.
SHORT, LONG = 200, 1000


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def mean_divergence(expected: np.ndarray, actual: np.ndarray) -> float:
    """Of two sets of logits, in nats."""
    p, q = log_softmax(expected), log_softmax(actual)
    return float((np.exp(p) * (p - q)).sum(axis=-1).mean())


def openings(model: str, length: int) -> list[list[int]]:
    return [text[:length] for text in files.texts(model)]


def write_exact_logits(model: str, length: int, path: Path) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    network = AutoModelForCausalLM.from_pretrained(files.checkpoint(model), dtype=torch.float32)
    with torch.inference_mode():
        np.save(path, network(torch.tensor(openings(model, length))).logits.numpy())


def divergence(model: str, length: int, engine: Dougong | LlamaCpp) -> float:
    path = cached(f"{model}-logits-{length}.npy", partial(write_exact_logits, model, length))
    pairs = zip(np.load(path, mmap_mode="r"), openings(model, length), strict=True)
    return fmean(mean_divergence(exact, engine.all_logits(text)) for exact, text in pairs)


@cache
def of_llama_cpp(model: str, kind: str, length: int, threads: int) -> float:
    return divergence(model, length, LlamaCpp(files.gguf(model, kind), threads, capacity=length))


def compare(model: str, kind: str, quantize: str | None, length: int, threads: int) -> Figures:
    """With `quantize`, Dougong starts from the checkpoint, and only llama.cpp gets the file."""
    path = files.checkpoint(model) if quantize else files.gguf(model, kind)
    ours = divergence(model, length, Dougong(path, threads, quantize=quantize))
    return {DOUGONG: ours, LLAMA_CPP: of_llama_cpp(model, kind, length, threads)}


WEIGHTS = {
    **{kind: (kind, None) for kind in ("Q4_0", "Q4_K_M", "Q8_0")},
    "quantize-int4": ("Q4_0", "int4"),
    "quantize-int8": ("Q8_0", "int8"),
}
RACES = {
    f"{prefix}{model}-{name}": partial(compare, model, *weights, length)
    for prefix, length in (("", SHORT), ("long-", LONG))
    for model in files.HUB_NAMES
    for name, weights in WEIGHTS.items()
}
