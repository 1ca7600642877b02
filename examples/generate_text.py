"""Continues a text with a language model on Dougong, one token at a time.

    python -m examples.generate_text "Why is the sky blue?"
    python -m examples.generate_text "Once upon a time" --model openai-community/gpt2

The model is downloaded and exported as ONNX on first use. This needs the packages of
requirements/bench.txt.
"""

import argparse
import sys
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import transformers

import dougong
from zoo.architectures import CausalDecoder
from zoo.export import ExportError
from zoo.workloads import published

Cache = dict[str, np.ndarray]


def empty_cache(session: dougong.InferenceSession) -> Cache:
    cache = {}
    for one in session.get_inputs():
        if one.name.startswith("past_key_values"):
            _batch, heads, _past, width = one.shape
            dtype = np.float16 if one.type == "tensor(float16)" else np.float32
            cache[one.name] = np.empty((1, heads, 0, width), dtype)
    return cache


def step(session: dougong.InferenceSession, tokens: list[int], cache: Cache) -> tuple[int, Cache]:
    """The likeliest token after these, and the cache with their keys and values added."""
    past = next(iter(cache.values())).shape[2]
    total = past + len(tokens)
    feeds = {"input_ids": [tokens], "attention_mask": np.ones((1, total), np.int64), **cache}
    if any(one.name == "position_ids" for one in session.get_inputs()):
        feeds["position_ids"] = np.arange(past, total)[None]
    outputs = ["logits", *(name.replace("past_key_values", "present") for name in cache)]
    logits, *present = session.run(outputs, feeds)
    return int(logits[0, -1].argmax()), dict(zip(cache, present, strict=True))


def generate(session: dougong.InferenceSession, prompt: Sequence[int]) -> Iterator[int]:
    """Yields the likeliest next token, for ever.

    The first run reads the whole prompt. Each later one reads a single token, and the keys and
    values that the run before it gave for all earlier tokens.
    """
    tokens, cache = list(prompt), empty_cache(session)
    while True:
        token, cache = step(session, tokens, cache)
        tokens = [token]
        yield token


def exported(model: str) -> Path:
    """The model as an ONNX file with inputs and outputs for its cache. It is made only once."""
    config = transformers.AutoConfig.from_pretrained(model)
    # GPT-2 has its own names for the sizes, and maps the usual ones to them.
    sizes = config.to_dict() | {name: getattr(config, name) for name in config.attribute_map}
    return published(CausalDecoder(model, config.model_type, sizes), model).cached_export()


def reads_its_cache(session: dougong.InferenceSession) -> bool:
    """Whether one step makes every cache one token long."""
    cache = empty_cache(session)
    return bool(cache) and all(one.shape[2] == 1 for one in step(session, [0], cache)[1].values())


def open_model(model: str, onnx: Path | None) -> dougong.InferenceSession:
    path = onnx or exported(model)
    session = dougong.InferenceSession(path)
    if not onnx and not reads_its_cache(session):  # a stale file: export() refuses to write one
        path.unlink()
        session = dougong.InferenceSession(exported(model))
    if not reads_its_cache(session):
        raise ExportError(f"{path} does not extend past_key_values.* into present.*")
    return session


def encode(tokenizer: transformers.PreTrainedTokenizerBase, text: str) -> list[int]:
    """A model that was trained to chat gets the text as a user's message."""
    if not tokenizer.chat_template:
        return tokenizer.encode(text) or [tokenizer.bos_token_id]
    message = {"role": "user", "content": text}
    return tokenizer.apply_chat_template([message], add_generation_prompt=True)["input_ids"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a name on Hugging Face, or a folder (default: %(default)s)",
    )
    parser.add_argument("--onnx", type=Path, help="an export of that model, if you have one")
    parser.add_argument("--tokens", type=int, default=100, help="at most (default: %(default)s)")
    arguments = parser.parse_args()
    if arguments.tokens < 1:
        parser.error("--tokens must be at least 1")

    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    try:
        session = open_model(arguments.model, arguments.onnx)
    except ExportError as error:
        sys.exit(f"error: {error}")
    prompt = encode(tokenizer, arguments.prompt)

    # It holds back the bytes of a character that is not yet complete.
    printer = transformers.TextStreamer(tokenizer, skip_special_tokens=True)
    start, count = time.perf_counter(), 0
    for token in islice(generate(session, prompt), arguments.tokens):
        printer.put(np.array([token]))
        count += 1
        if token == tokenizer.eos_token_id:
            break
    printer.end()
    print(f"{count} tokens, {count / (time.perf_counter() - start):.1f} a second", file=sys.stderr)


if __name__ == "__main__":
    main()
