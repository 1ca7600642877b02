"""The models that Dougong is measured and tested on, and inputs for them."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Workload:
    """A transformer with seeded random weights, and how PyTorch exports it."""

    name: str
    config: Mapping[str, int]  # arguments of its configuration in `transformers`
    family: str = "bert"  # an encoder; any other is a decoder that gives logits
    dynamo: bool = True  # otherwise the TorchScript exporter
    attention: str = "sdpa"  # or "eager"
    opset: int | None = None  # None: the exporter's default

    @property
    def layers(self) -> int:
        return self.config["num_hidden_layers"]

    @property
    def is_encoder(self) -> bool:
        return self.family == "bert"

    @property
    def has_experts(self) -> bool:
        return "num_experts_per_tok" in self.config

    def feeds(self, batch: int, length: int) -> dict[str, np.ndarray]:
        """Seeded random tokens. The first row is full; the others end in padding."""
        rng = np.random.default_rng([batch, length])
        lengths = rng.integers(1, length, size=batch, endpoint=True)
        lengths[0] = length
        tokens = rng.integers(self.config["vocab_size"], size=(batch, length))
        mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
        feeds = {"input_ids": tokens, "attention_mask": mask}
        if self.is_encoder:
            feeds["token_type_ids"] = rng.integers(2, size=(batch, length))
        return feeds

    def cached_export(self) -> Path:
        """The ONNX file, exported on first use into $DOUGONG_MODELS or else build/models."""
        default = Path(__file__).parents[1] / "build" / "models"
        path = Path(os.environ.get("DOUGONG_MODELS", default)) / f"{self.name}.onnx"
        if not path.exists():
            from bench.export import export  # PyTorch is slow to load, and needed only here

            print(f"Exporting {path}", file=sys.stderr)
            export(self, path)
        return path


def sizes(
    *, layers: int, hidden: int, heads: int, ffn: int, vocabulary: int = 30522, positions: int = 512
) -> dict[str, int]:
    return {
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "intermediate_size": ffn,
        "vocab_size": vocabulary,
        "max_position_embeddings": positions,
    }


def with_experts(config: Mapping[str, int], top: int, **others: int) -> dict[str, int]:
    """Each token goes to `top` experts. The families' names for their other sizes differ."""
    return {**config, "num_key_value_heads": 2, "num_experts_per_tok": top, **others}


_MINILM = sizes(layers=6, hidden=384, heads=12, ffn=1536)
_BERT_BASE = sizes(layers=12, hidden=768, heads=12, ffn=3072)
_TINY = sizes(layers=2, hidden=24, heads=2, ffn=40, vocabulary=50, positions=80)

_MIXTRAL = with_experts(
    sizes(layers=4, hidden=512, heads=8, ffn=1024, vocabulary=32000), top=2, num_local_experts=8
)
_TINY_DECODER = sizes(layers=2, hidden=16, heads=4, ffn=20, vocabulary=50, positions=80)
_TINY_MIXTRAL = with_experts(_TINY_DECODER, top=2, num_local_experts=4)
_TINY_SWITCH = with_experts(_TINY_DECODER, top=1, num_local_experts=3)
_TINY_QWEN = with_experts(_TINY_DECODER, top=3, num_experts=7, moe_intermediate_size=6)
_TINY_QWEN2 = {**_TINY_QWEN, "shared_expert_intermediate_size": 20}

MINILM = Workload("minilm-dynamo", _MINILM)
MINILM_TORCHSCRIPT = Workload("minilm-torchscript", _MINILM, dynamo=False)
BERT_BASE = Workload("bert-base-dynamo", _BERT_BASE)
BERT_BASE_TORCHSCRIPT = Workload("bert-base-torchscript", _BERT_BASE, dynamo=False)
MIXTRAL = Workload("mixtral-dynamo", _MIXTRAL, "mixtral")

FULL_SIZE = (MINILM, MINILM_TORCHSCRIPT, BERT_BASE, BERT_BASE_TORCHSCRIPT, MIXTRAL)

# Small enough to be kept in tests/fixtures. Each spells attention in its own way.
FIXTURES = (
    Workload("bert-dynamo-sdpa", _TINY),
    Workload("bert-dynamo-eager", _TINY, attention="eager"),
    Workload("bert-torchscript-sdpa", _TINY, dynamo=False),
    Workload("bert-torchscript-eager", _TINY, dynamo=False, attention="eager"),
    # Opset 14 has neither LayerNormalization nor Gelu, so both are spelled out.
    Workload("bert-torchscript-opset14", _TINY, dynamo=False, opset=14),
    Workload("mixtral-dynamo-top2", _TINY_MIXTRAL, "mixtral"),
    Workload("mixtral-torchscript-top2", _TINY_MIXTRAL, "mixtral", dynamo=False),
    Workload("mixtral-dynamo-top1", _TINY_SWITCH, "mixtral", attention="eager"),
    Workload("qwen2-moe-dynamo", _TINY_QWEN2, "qwen2_moe"),
    Workload("qwen2-moe-torchscript", _TINY_QWEN2, "qwen2_moe", dynamo=False, attention="eager"),
    Workload("qwen3-moe-dynamo", _TINY_QWEN, "qwen3_moe"),
)
