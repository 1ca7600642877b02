"""The models that Dougong is measured and tested on."""

import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from zoo.architectures import (
    CausalDecoder,
    Encoder,
    ImageClassifier,
    LanguageModel,
    SourceEncoder,
    TargetDecoder,
    TextClassifier,
    Workload,
)

Config = dict[str, Any]


def sizes(
    *, layers: int, hidden: int, heads: int, ffn: int, vocabulary: int = 30522, positions: int = 512
) -> Config:
    return {
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "intermediate_size": ffn,
        "vocab_size": vocabulary,
        "max_position_embeddings": positions,
    }


def with_experts(config: Mapping[str, int], top: int, **others: int) -> Config:
    """Each token goes to `top` experts. The families' names for their other sizes differ."""
    return {**config, "num_key_value_heads": 2, "num_experts_per_tok": top, **others}


def as_t5(config: Config) -> Config:
    """Adds the names by which T5 knows the sizes."""
    return {
        **config,
        "num_decoder_layers": config["num_hidden_layers"],
        "d_kv": config["hidden_size"] // config["num_attention_heads"],
        "d_ff": config["intermediate_size"],
    }


def as_whisper(config: Config, *, mel_bins: int, frames: int) -> Config:
    """Likewise for Whisper, whose convolutions halve the number of frames."""
    return {
        **config,
        "decoder_layers": config["num_hidden_layers"],
        "decoder_attention_heads": config["num_attention_heads"],
        "encoder_ffn_dim": config["intermediate_size"],
        "decoder_ffn_dim": config["intermediate_size"],
        "max_target_positions": config["max_position_embeddings"],
        "num_mel_bins": mel_bins,
        "max_source_positions": frames // 2,
        "pad_token_id": 0,
    }


def published(workload: Workload, source: str) -> Workload:
    """With the weights of a repository on Hugging Face or of a folder, and named after it."""
    name, folder = source.replace("/", "--"), Path(source)
    if folder.is_dir():  # another folder may have the same name, and its weights may change
        files = sorted(filter(Path.is_file, folder.resolve().iterdir()))
        versions = repr([(file, file.stat().st_mtime_ns) for file in files])
        name = f"{folder.resolve().name}-{zlib.crc32(versions.encode()):08x}"
    # The dynamo exporter needs minutes for a deep model.
    return replace(workload, name=name, pretrained=source, dynamo=False)


def halves(name: str, family: str, config: Config, **how: Any) -> tuple[Workload, Workload]:
    return (
        SourceEncoder(f"{name}-encoder", family, config, **how),
        TargetDecoder(f"{name}-decoder", family, config, **how),
    )


# ---- Full size, with seeded random weights: what `make bench` races ----

_MINILM = sizes(layers=6, hidden=384, heads=12, ffn=1536)
_BASE = sizes(layers=12, hidden=768, heads=12, ffn=3072)
_GPT2 = {**_BASE, "vocab_size": 50257, "max_position_embeddings": 1024}
_SMOLLM2 = {
    **sizes(layers=30, hidden=576, heads=9, ffn=1536, vocabulary=49152, positions=8192),
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}
_MIXTRAL = with_experts(
    sizes(layers=4, hidden=512, heads=8, ffn=1024, vocabulary=32000), top=2, num_local_experts=8
)
_IMAGENET = {"image_size": 224, "num_labels": 1000}

MINILM = Encoder("minilm-dynamo", "bert", _MINILM)
MINILM_TORCHSCRIPT = Encoder("minilm-torchscript", "bert", _MINILM, dynamo=False)
MINILM_INT8 = replace(MINILM, name="minilm-int8", quantized_from=MINILM)
BERT_BASE = Encoder("bert-base-dynamo", "bert", _BASE)
BERT_BASE_TORCHSCRIPT = Encoder("bert-base-torchscript", "bert", _BASE, dynamo=False)
BERT_BASE_INT8 = replace(BERT_BASE, name="bert-base-int8", quantized_from=BERT_BASE)
GPT2 = CausalDecoder("gpt2", "gpt2", _GPT2)
LLAMA = CausalDecoder("llama", "llama", _SMOLLM2)
MIXTRAL = LanguageModel("mixtral-dynamo", "mixtral", _MIXTRAL)
VIT_BASE = ImageClassifier("vit-base", "vit", {**_BASE, **_IMAGENET})
RESNET50 = ImageClassifier("resnet50", "resnet", _IMAGENET, dynamo=False, attention="eager")

FULL_SIZE = (MINILM, MINILM_TORCHSCRIPT, BERT_BASE, BERT_BASE_TORCHSCRIPT, MIXTRAL)
FULL_SIZE_ARCHITECTURES = (GPT2, LLAMA, VIT_BASE, RESNET50, MINILM_INT8, BERT_BASE_INT8)

# ---- With their published weights, from Hugging Face ----

_T5_SMALL = as_t5(sizes(layers=6, hidden=512, heads=8, ffn=2048, vocabulary=32128))
_WHISPER_TINY = as_whisper(
    sizes(layers=4, hidden=384, heads=6, ffn=1536, vocabulary=51865, positions=448),
    mel_bins=80,
    frames=3000,
)

REAL_GPT2 = published(GPT2, "openai-community/gpt2")
REAL_SMOLLM2 = published(LLAMA, "HuggingFaceTB/SmolLM2-135M-Instruct")
REAL_RERANKER = published(
    TextClassifier("reranker", "bert", _MINILM), "cross-encoder/ms-marco-MiniLM-L6-v2"
)
REAL_VIT = published(VIT_BASE, "google/vit-base-patch16-224")
REAL_RESNET50 = published(RESNET50, "microsoft/resnet-50")
REAL_T5 = halves("t5-small", "t5", _T5_SMALL, pretrained="google-t5/t5-small", dynamo=False)
REAL_WHISPER = halves(
    "whisper-tiny", "whisper", _WHISPER_TINY, pretrained="openai/whisper-tiny", dynamo=False
)

# ---- Small enough to be kept in tests/fixtures ----

_TINY = sizes(layers=2, hidden=24, heads=2, ffn=40, vocabulary=50, positions=80)
_TINY_DECODER = sizes(layers=2, hidden=16, heads=4, ffn=20, vocabulary=50, positions=80)
_TINY_MIXTRAL = with_experts(_TINY_DECODER, top=2, num_local_experts=4)
_TINY_SWITCH = with_experts(_TINY_DECODER, top=1, num_local_experts=3)
_TINY_QWEN = with_experts(_TINY_DECODER, top=3, num_experts=7, moe_intermediate_size=6)
_TINY_QWEN2 = {**_TINY_QWEN, "shared_expert_intermediate_size": 20}
_TINY_GPT2 = {**_TINY_DECODER, "n_inner": 20, "bos_token_id": 0, "eos_token_id": 0}
_TINY_LLAMA = {
    **_TINY_DECODER,
    "hidden_size": 32,
    "num_key_value_heads": 2,
    "tie_word_embeddings": True,
}
_TINY_IMAGES = {"image_size": 32, "num_labels": 10}
_TINY_RESNET = {**_TINY_IMAGES, "embedding_size": 8, "hidden_sizes": [16, 40], "depths": [2, 2]}

# Each spells attention in its own way.
FIXTURES = (
    Encoder("bert-dynamo-sdpa", "bert", _TINY),
    Encoder("bert-dynamo-eager", "bert", _TINY, attention="eager"),
    Encoder("bert-torchscript-sdpa", "bert", _TINY, dynamo=False),
    Encoder("bert-torchscript-eager", "bert", _TINY, dynamo=False, attention="eager"),
    # Opset 14 has neither LayerNormalization nor Gelu, so both are spelled out.
    Encoder("bert-torchscript-opset14", "bert", _TINY, dynamo=False, opset=14),
    LanguageModel("mixtral-dynamo-top2", "mixtral", _TINY_MIXTRAL),
    LanguageModel("mixtral-torchscript-top2", "mixtral", _TINY_MIXTRAL, dynamo=False),
    LanguageModel("mixtral-dynamo-top1", "mixtral", _TINY_SWITCH, attention="eager"),
    LanguageModel("qwen2-moe-dynamo", "qwen2_moe", _TINY_QWEN2),
    LanguageModel(
        "qwen2-moe-torchscript", "qwen2_moe", _TINY_QWEN2, dynamo=False, attention="eager"
    ),
    LanguageModel("qwen3-moe-dynamo", "qwen3_moe", _TINY_QWEN),
)

ARCHITECTURE_FIXTURES = (
    CausalDecoder("llama-dynamo", "llama", _TINY_LLAMA),
    CausalDecoder("llama-torchscript", "llama", _TINY_LLAMA, dynamo=False),
    # Opset 23 has an operator for attention.
    CausalDecoder("llama-opset23", "llama", _TINY_LLAMA, opset=23),
    CausalDecoder("llama-float16", "llama", _TINY_LLAMA, dtype="float16"),
    CausalDecoder("gpt2-dynamo", "gpt2", _TINY_GPT2),
    CausalDecoder("gpt2-torchscript", "gpt2", _TINY_GPT2, dynamo=False, attention="eager"),
    CausalDecoder("gpt2-opset23", "gpt2", _TINY_GPT2, opset=23),
    ImageClassifier("vit-dynamo", "vit", {**_TINY, **_TINY_IMAGES, "patch_size": 8}),
    ImageClassifier("resnet-dynamo", "resnet", _TINY_RESNET, attention="eager"),
    ImageClassifier("resnet-torchscript", "resnet", _TINY_RESNET, dynamo=False, attention="eager"),
    # The dynamo exporter fails on T5 with sdpa.
    *halves("t5", "t5", as_t5(_TINY_DECODER), attention="eager"),
    *halves("whisper", "whisper", as_whisper(_TINY_DECODER, mel_bins=10, frames=38)),
)
