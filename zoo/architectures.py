"""Kinds of model: what each one's ONNX file takes and gives, and seeded inputs for it.

Caches are named as Optimum names them: the output `present.X` of one run is the input
`past_key_values.X` of the next.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from zoo.cache import cached

Feeds = dict[str, np.ndarray]
Axes = dict[int, str]

PAST, PRESENT = "past_key_values.", "present."


@dataclass(frozen=True)
class Workload(ABC):
    """A model of `transformers`, and how PyTorch exports it."""

    name: str
    family: str  # its model type there
    config: Mapping[str, Any]  # arguments of its configuration
    _: KW_ONLY
    pretrained: str | None = None  # a repository or folder; otherwise seeded random weights
    dynamo: bool = True  # otherwise the TorchScript exporter
    attention: str = "sdpa"  # or "eager"
    opset: int | None = None  # None: the exporter's default
    dtype: str = "float32"
    quantized_from: "Workload | None" = None  # by ONNX Runtime's quantize_dynamic

    @abstractmethod
    def feeds(self, batch: int, length: int) -> Feeds:
        """Seeded inputs. Those of an image or a sound have a fixed size, and ignore `length`."""

    @property
    def outputs(self) -> list[str]:
        return ["logits"]

    def dynamic_axes(self, name: str) -> Axes:
        """The axes of an input or output whose sizes the file leaves open."""
        return {0: "batch", 1: "sequence"}

    def example(self) -> Feeds:
        """What the exporters trace. They would fix a size of 0 or 1, and tie equal sizes."""
        return self.feeds(3, 7)

    @property
    def layers(self) -> int:
        return self.config["num_hidden_layers"]

    @property
    def has_experts(self) -> bool:
        return "num_experts_per_tok" in self.config

    def cached_export(self) -> Path:
        """The ONNX file, exported on first use."""

        def write(path: Path) -> None:
            from zoo.export import export  # PyTorch is slow to load, and needed only here

            export(self, path)

        return cached(f"{self.name}.onnx", write)

    def _text(self, rng: np.random.Generator, batch: int, length: int) -> Feeds:
        """Random tokens. The first row is full; the others end in padding."""
        lengths = rng.integers(1, length, size=batch, endpoint=True)
        lengths[0] = length
        return {
            "input_ids": rng.integers(self.config["vocab_size"], size=(batch, length)),
            "attention_mask": (np.arange(length) < lengths[:, None]).astype(np.int64),
        }

    def _cache_names(self, prefix: str, part: str = "") -> list[str]:
        kinds = ("key", "value")
        return [f"{prefix}{layer}.{part}{kind}" for layer in range(self.layers) for kind in kinds]

    def _cache(self, rng: np.random.Generator, batch: int, length: int, part: str = "") -> Feeds:
        heads = self.config["num_attention_heads"]
        width = self.config.get("head_dim") or self.config["hidden_size"] // heads
        shape = (batch, self.config.get("num_key_value_heads", heads), length, width)
        names = self._cache_names(PAST, part)
        return {name: rng.standard_normal(shape).astype(self.dtype) for name in names}


class Encoder(Workload):
    """BERT: a vector for each token."""

    @property
    def outputs(self) -> list[str]:
        return ["last_hidden_state"]

    def feeds(self, batch: int, length: int) -> Feeds:
        rng = np.random.default_rng([batch, length])
        text = self._text(rng, batch, length)
        return {**text, "token_type_ids": rng.integers(2, size=(batch, length))}


class TextClassifier(Encoder):
    """BERT with a head on its first token: a classifier, or a reranker."""

    @property
    def outputs(self) -> list[str]:
        return ["logits"]

    def dynamic_axes(self, name: str) -> Axes:
        return {0: "batch"} if name == "logits" else super().dynamic_axes(name)


class LanguageModel(Workload):
    """Logits for each token, without a cache."""

    def feeds(self, batch: int, length: int) -> Feeds:
        return self._text(np.random.default_rng([batch, length]), batch, length)


class ImageClassifier(Workload):
    """Logits for each image."""

    def feeds(self, batch: int, length: int) -> Feeds:
        side = self.config["image_size"]
        pixels = np.random.default_rng(batch).standard_normal((batch, 3, side, side))
        return {"pixel_values": pixels.astype(self.dtype)}

    def dynamic_axes(self, name: str) -> Axes:
        return {0: "batch"}


class Decoder(Workload):
    """A model with a cache of keys and values. One file reads a prompt and adds a token."""

    @abstractmethod
    def feeds(self, batch: int, length: int, past: int = 0) -> Feeds:
        """`length` new tokens, after `past` tokens whose keys and values are random."""

    def example(self) -> Feeds:
        return self.feeds(3, 7, past=5)

    def dynamic_axes(self, name: str) -> Axes:
        if name.startswith((PAST, PRESENT)):
            return {0: "batch", 2: "past" if name.startswith(PAST) else "total"}
        return super().dynamic_axes(name)

    def next_feeds(self, feeds: Feeds, outputs: Sequence[np.ndarray]) -> Feeds:
        """One step of greedy decoding: the likeliest token, after those of the last run."""
        logits, *cache = outputs
        names = [name.replace(PRESENT, PAST) for name in self.outputs[1:]]
        token = logits[:, -1:].argmax(axis=-1)
        return {**feeds, "input_ids": token, **dict(zip(names, cache, strict=True))}


class CausalDecoder(Decoder):
    """GPT-2 or Llama."""

    @property
    def outputs(self) -> list[str]:
        return ["logits", *self._cache_names(PRESENT)]

    def feeds(self, batch: int, length: int, past: int = 0) -> Feeds:
        rng = np.random.default_rng([batch, length, past])
        text = self._text(rng, batch, past + length)
        mask = text["attention_mask"][:, ::-1].copy()  # for generation, the padding comes first
        return {
            "input_ids": text["input_ids"][:, past:].copy(),
            "attention_mask": mask,
            "position_ids": (mask.cumsum(axis=1)[:, past:] - 1).clip(min=0),
            **self._cache(rng, batch, past),
        }

    def dynamic_axes(self, name: str) -> Axes:
        return {0: "batch", 1: "total"} if name == "attention_mask" else super().dynamic_axes(name)

    def next_feeds(self, feeds: Feeds, outputs: Sequence[np.ndarray]) -> Feeds:
        return {
            **super().next_feeds(feeds, outputs),
            "attention_mask": np.pad(feeds["attention_mask"], [(0, 0), (0, 1)], constant_values=1),
            "position_ids": feeds["position_ids"][:, -1:] + 1,
        }


class SourceEncoder(Workload):
    """The first half of T5 or Whisper. It also gives the keys and values for cross-attention."""

    @property
    def outputs(self) -> list[str]:
        return ["last_hidden_state", *self._cache_names(PRESENT, "encoder.")]

    def feeds(self, batch: int, length: int) -> Feeds:
        rng = np.random.default_rng([batch, length])
        if not reads_sound(self):
            return self._text(rng, batch, length)
        shape = (batch, self.config["num_mel_bins"], 2 * self.config["max_source_positions"])
        return {"input_features": rng.standard_normal(shape).astype(self.dtype)}

    def dynamic_axes(self, name: str) -> Axes:
        if reads_sound(self):
            return {0: "batch"}
        return {0: "batch", 2 if name.startswith(PRESENT) else 1: "source"}


class TargetDecoder(Decoder):
    """The second half of T5 or Whisper. Only the cache of its self-attention grows."""

    @property
    def outputs(self) -> list[str]:
        return ["logits", *self._cache_names(PRESENT, "decoder.")]

    def feeds(self, batch: int, length: int, past: int = 0) -> Feeds:
        rng = np.random.default_rng([batch, length, past])
        source = self.config.get("max_source_positions", 11)
        feeds = {"input_ids": self._text(rng, batch, length)["input_ids"]}
        if not reads_sound(self):
            feeds["encoder_attention_mask"] = self._text(rng, batch, source)["attention_mask"]
        own = self._cache(rng, batch, past, "decoder.")
        return {**feeds, **own, **self._cache(rng, batch, source, "encoder.")}

    def dynamic_axes(self, name: str) -> Axes:
        if "encoder" in name:
            return {0: "batch", 2 if name.startswith(PAST) else 1: "source"}
        return super().dynamic_axes(name)


def reads_sound(workload: Workload) -> bool:
    return "num_mel_bins" in workload.config
