"""The mean KL divergence of each engine's predictions from those of transformers in float32."""

from functools import cache, partial
from pathlib import Path

import numpy as np

from bench.language import files
from bench.language.engines import LLAMA_CPP, Dougong, LlamaCpp
from bench.race import DOUGONG, Figures

TOKENS_PER_TEXT = 200


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def mean_divergence(expected: np.ndarray, actual: np.ndarray) -> float:
    """Of two sets of logits, in nats."""
    p, q = log_softmax(expected), log_softmax(actual)
    return float((np.exp(p) * (p - q)).sum(axis=-1).mean())


def openings(model: str) -> list[list[int]]:
    return [text[:TOKENS_PER_TEXT] for text in files.texts(model)]


def write_exact_logits(model: str, path: Path) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    network = AutoModelForCausalLM.from_pretrained(files.checkpoint(model), dtype=torch.float32)
    with torch.inference_mode():
        np.save(path, network(torch.tensor(openings(model))).logits.numpy())


def divergence(model: str, engine: Dougong | LlamaCpp) -> float:
    exact = np.load(files.cached(f"{model}-logits.npy", partial(write_exact_logits, model)))
    return mean_divergence(exact, np.stack([engine.all_logits(text) for text in openings(model)]))


@cache
def of_llama_cpp(model: str, kind: str, threads: int) -> float:
    return divergence(model, LlamaCpp(files.gguf(model, kind), threads))


def on_one_file(model: str, kind: str, threads: int) -> Figures:
    ours = divergence(model, Dougong(files.gguf(model, kind), threads))
    return {DOUGONG: ours, LLAMA_CPP: of_llama_cpp(model, kind, threads)}


def quantised_while_loading(model: str, quantize: str, kind: str, threads: int) -> Figures:
    """Against llama.cpp on the file of as many bits."""
    ours = divergence(model, Dougong(files.checkpoint(model), threads, quantize=quantize))
    return {DOUGONG: ours, LLAMA_CPP: of_llama_cpp(model, kind, threads)}


RACES = {
    **{
        f"{model}-{kind}": partial(on_one_file, model, kind)
        for model in files.HUB_NAMES
        for kind in ("Q4_0", "Q4_K_M", "Q8_0")
    },
    **{
        f"{model}-quantize-{quantize}": partial(quantised_while_loading, model, quantize, kind)
        for model in files.HUB_NAMES
        for quantize, kind in (("int4", "Q4_0"), ("int8", "Q8_0"))
    },
}
