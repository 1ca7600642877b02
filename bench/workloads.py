"""The models that Dougong is measured and tested on, and inputs for them."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

TOKEN_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


@dataclass(frozen=True)
class Workload:
    """A BERT encoder with seeded random weights, and how PyTorch exports it."""

    name: str
    config: Mapping[str, int]  # arguments of transformers.BertConfig
    dynamo: bool = True  # otherwise the TorchScript exporter
    attention: str = "sdpa"  # or "eager"
    opset: int | None = None  # None: the exporter's default

    @property
    def layers(self) -> int:
        return self.config["num_hidden_layers"]

    def feeds(self, batch: int, length: int) -> dict[str, np.ndarray]:
        """Seeded random tokens. The first row is full; the others end in padding."""
        rng = np.random.default_rng([batch, length])
        lengths = rng.integers(1, length, size=batch, endpoint=True)
        lengths[0] = length
        tokens = rng.integers(self.config["vocab_size"], size=(batch, length))
        mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
        segments = rng.integers(2, size=(batch, length))
        return dict(zip(TOKEN_INPUTS, (tokens, mask, segments), strict=True))

    def cached_export(self) -> Path:
        """The ONNX file, exported on first use into $DOUGONG_MODELS or else build/models."""
        default = Path(__file__).parents[1] / "build" / "models"
        path = Path(os.environ.get("DOUGONG_MODELS", default)) / f"{self.name}.onnx"
        if not path.exists():
            from bench.export import export  # PyTorch is slow to load, and needed only here

            print(f"Exporting {path}", file=sys.stderr)
            export(self, path)
        return path


def bert_config(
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


_MINILM = bert_config(layers=6, hidden=384, heads=12, ffn=1536)
_BERT_BASE = bert_config(layers=12, hidden=768, heads=12, ffn=3072)
_TINY = bert_config(layers=2, hidden=24, heads=2, ffn=40, vocabulary=50, positions=80)

MINILM = Workload("minilm-dynamo", _MINILM)
MINILM_TORCHSCRIPT = Workload("minilm-torchscript", _MINILM, dynamo=False)
BERT_BASE = Workload("bert-base-dynamo", _BERT_BASE)
BERT_BASE_TORCHSCRIPT = Workload("bert-base-torchscript", _BERT_BASE, dynamo=False)

FULL_SIZE = (MINILM, MINILM_TORCHSCRIPT, BERT_BASE, BERT_BASE_TORCHSCRIPT)

# Small enough to be kept in tests/fixtures. Each spells attention in its own way.
FIXTURES = (
    Workload("bert-dynamo-sdpa", _TINY),
    Workload("bert-dynamo-eager", _TINY, attention="eager"),
    Workload("bert-torchscript-sdpa", _TINY, dynamo=False),
    Workload("bert-torchscript-eager", _TINY, dynamo=False, attention="eager"),
    # Opset 14 has neither LayerNormalization nor Gelu, so both are spelled out.
    Workload("bert-torchscript-opset14", _TINY, dynamo=False, opset=14),
)
