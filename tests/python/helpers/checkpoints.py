"""Tiny seeded language models, made by transformers and saved as folders or as GGUF files.

model = tiny_model("granitemoe")
model.save_pretrained(folder)
write_gguf(model, folder / "model.gguf")
assert_same_logits(dougong.LanguageModel(folder), model)
"""

import json
import math
from importlib.util import find_spec

import gguf
import numpy as np
import pytest

import dougong
from helpers.support import MAY_SKIP

needs_transformers = pytest.mark.skipif(
    MAY_SKIP and not (find_spec("torch") and find_spec("transformers")),
    reason="torch or transformers is not installed",
)

SIZES = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-3,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
}
MULTIPLIERS = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.2,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.5,
}
# Each family's own settings, and its name in GGUF.
FAMILIES = {
    "llama": ({}, "llama"),
    "mistral": ({"sliding_window": None, "head_dim": 32}, "llama"),
    "qwen2": ({}, "qwen2"),
    "qwen3": ({"head_dim": 32, "tie_word_embeddings": True}, "qwen3"),
    "granite": (MULTIPLIERS, "granite"),
    "gemma3_text": (
        {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 7, "num_hidden_layers": 6},
        "gemma3",
    ),
    "phi3": ({}, "phi3"),
    "mixtral": ({"num_local_experts": 4}, "llama"),
    "qwen2_moe": (
        {"num_experts": 6, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 128},
        "qwen2moe",
    ),
    "qwen3_moe": (
        {
            "num_experts": 6,
            "num_experts_per_tok": 3,
            "moe_intermediate_size": 32,
            "norm_topk_prob": True,
        },
        "qwen3moe",
    ),
    "granitemoe": (
        {**MULTIPLIERS, "num_local_experts": 5, "tie_word_embeddings": True},
        "granitemoe",
    ),
    "olmoe": ({"num_experts": 6, "num_experts_per_tok": 3, "rms_norm_eps": 1e-5}, "olmoe"),
    "gpt_oss": ({"num_local_experts": 6, "head_dim": 32, "sliding_window": 7}, "gpt-oss"),
    "deepseek_v3": (
        {
            "num_key_value_heads": 4,
            "first_k_dense_replace": 1,
            "moe_intermediate_size": 32,
            "n_routed_experts": 12,
            "n_shared_experts": 2,
            "num_experts_per_tok": 3,
            "n_group": 4,
            "topk_group": 2,
            "q_lora_rank": 96,
            "kv_lora_rank": 64,
            "qk_nope_head_dim": 32,
            "qk_rope_head_dim": 8,
            "v_head_dim": 16,
        },
        "deepseek2",
    ),
}

# More than a page of the KV cache.
TOKENS = np.random.default_rng(0).integers(0, SIZES["vocab_size"], 70).tolist()


# ---- Models ----


def randomise(model, seed=0):
    """Gives every weight, norm and bias values that leave their mark on the logits."""
    import torch

    generator = torch.Generator().manual_seed(seed)
    for name, tensor in model.state_dict().items():
        noise = torch.randn(tensor.shape, generator=generator)
        if "norm" in name:
            tensor.copy_(0.2 * noise + (0 if "gemma" in model.config.model_type else 1))
        elif tensor.ndim == 1 or name.endswith("bias"):
            tensor.copy_(0.3 * noise)
        else:
            tensor.copy_(noise / math.sqrt(tensor.shape[-1]))
    return model.eval()


def tiny_model(family, seed=0, **settings):
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    settings = json.loads(json.dumps({**SIZES, **FAMILIES[family][0], **settings}))  # it edits them
    config = transformers.AutoConfig.for_model(family, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    return randomise(model, seed)


def micro_model(family):
    """A few kilobytes, for the fuzzers and the C tests."""
    shrunk = {
        key: max(value // 16, 4)
        for key, value in (SIZES | FAMILIES[family][0]).items()
        if key.endswith(("_size", "_dim", "_rank"))
    }
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    layers = 2 if family == "deepseek_v3" else 1
    return tiny_model(family, **shrunk, **heads, num_hidden_layers=layers)


def load_model(folder):
    """What transformers makes of a folder, in float32."""
    import torch
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )


def edit_json(path, *, without=(), **changes):
    content = {**json.loads(path.read_text()), **changes}
    path.write_text(json.dumps({key: content[key] for key in content if key not in without}))


def edit_tensors(folder, edit):
    from safetensors.torch import load_file, save_file

    tensors = load_file(folder / "model.safetensors")
    edit(tensors)
    save_file({name: tensors[name].contiguous() for name in tensors}, folder / "model.safetensors")


def to_fp8(tensors, block):
    """Replaces each projection by codes and scales, and gives the floats that they stand for."""
    import torch

    generator, floats = torch.Generator().manual_seed(0), dict(tensors)
    for name in [name for name in tensors if "_proj" in name and "bias" not in name]:
        *experts, rows, depth = tensors[name].shape
        shape = (*experts, math.ceil(rows / block[0]), math.ceil(depth / block[1]))
        scales = (0.5 + torch.rand(shape, generator=generator)) / 64
        spread = scales.repeat_interleave(block[0], -2).repeat_interleave(block[1], -1)
        spread = spread[..., :rows, :depth]
        tensors[name] = (tensors[name] / spread).to(torch.float8_e4m3fn)
        tensors[f"{name}_scale_inv"] = scales
        floats[name] = tensors[name].float() * spread
    return floats


def save_in_fp8(model, folder, **keywords):
    floats = {}
    model.save_pretrained(folder, **keywords)
    edit_tensors(folder, lambda tensors: floats.update(to_fp8(tensors, (24, 32))))
    method = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [24, 32]}
    edit_json(folder / "config.json", quantization_config=method)
    return floats


def save_in_mxfp4(model, folder):
    """For gpt-oss. The model gets the floats that the random codes stand for."""
    import torch
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    model.save_pretrained(folder)
    generator = torch.Generator().manual_seed(0)

    def pack(tensors):
        for name in [name for name in tensors if name.endswith("_proj")]:
            experts, depth, rows = tensors.pop(name).shape
            shape = (experts, rows, depth // 32)
            blocks = torch.randint(256, (*shape, 16), generator=generator, dtype=torch.uint8)
            scales = torch.randint(121, 124, shape, generator=generator, dtype=torch.uint8)
            tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
            model.state_dict()[name].copy_(convert_moe_packed_tensors(blocks, scales))

    edit_tensors(folder, pack)
    edit_json(folder / "config.json", quantization_config={"quant_method": "mxfp4"})


def expected_logits(model, tokens=TOKENS):
    import torch

    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


def assert_same_logits(language_model, model, tokens=TOKENS):
    """In one piece, and token by token."""
    expected = expected_logits(model, tokens)
    whole = language_model.sequence().extend(tokens, logits="all")
    np.testing.assert_allclose(whole, expected, rtol=0, atol=1e-4)
    sequence = language_model.sequence()
    singly = [sequence.extend([token]) for token in tokens]
    np.testing.assert_allclose(singly, expected, rtol=0, atol=1e-4)


def decoder_feeds(session, tokens=TOKENS):
    """For a decoder graph with a float32 cache."""
    counting = np.arange(len(tokens), dtype=np.int32)
    feeds = {
        "tokens": np.int32(tokens),
        "positions": counting,
        "sequences": 0 * counting,
        "page_table": np.int32([[0, 1]]),
        "logit_rows": counting,
    }
    for cache in session.get_inputs()[len(feeds) :]:
        feeds[cache.name] = np.zeros((2, *cache.shape[1:]), np.float32)
    return feeds


def decoder_logits(path, tokens=TOKENS, **keywords):
    """Feeds the decoder graph through an InferenceSession, which gets the keywords."""
    session = dougong.InferenceSession(path, options={"cache": "float32"}, **keywords)
    return session.run(["logits"], decoder_feeds(session, tokens))[0]


# ---- GGUF, as llama.cpp's converter lays it out ----

GGUF_KEYS = {
    "max_position_embeddings": "context_length",
    "hidden_size": "embedding_length",
    "num_hidden_layers": "block_count",
    "intermediate_size": "feed_forward_length",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "sliding_window": "attention.sliding_window",
    "num_experts": "expert_count",
    "num_local_experts": "expert_count",
    "n_routed_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "moe_intermediate_size": "expert_feed_forward_length",
    "shared_expert_intermediate_size": "expert_shared_feed_forward_length",
    "embedding_multiplier": "embedding_scale",
    "attention_multiplier": "attention.scale",
    "residual_multiplier": "residual_scale",
    "logits_scaling": "logit_scale",
    "first_k_dense_replace": "leading_dense_block_count",
    "n_shared_experts": "expert_shared_count",
    "n_group": "expert_group_count",
    "topk_group": "expert_group_used_count",
    "routed_scaling_factor": "expert_weights_scale",
    "q_lora_rank": "attention.q_lora_rank",
    "kv_lora_rank": "attention.kv_lora_rank",
    "qk_rope_head_dim": "rope.dimension_count",
    "qk_head_dim": "attention.key_length_mla",
    "v_head_dim": "attention.value_length_mla",
}


def gguf_settings(config):
    """The keys that follow the architecture's name."""
    given = config.to_dict()
    settings = {name: given[key] for key, name in GGUF_KEYS.items() if given.get(key)}
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    settings["rope.freq_base"] = float(rope["rope_theta"])
    if rope["rope_type"] in ("linear", "yarn"):
        settings["rope.scaling.type"] = rope["rope_type"]
        settings["rope.scaling.factor"] = float(rope["factor"])
    if length := rope.get("original_max_position_embeddings"):
        settings["rope.scaling.original_context_length"] = length
    if weight := rope.get("mscale_all_dim"):
        settings["rope.scaling.yarn_log_multiplier"] = 0.1 * weight
    if config.model_type == "deepseek_v3":
        settings |= {"expert_gating_func": 2, "expert_weights_norm": config.norm_topk_prob}
    return settings


def _interleaved(rows, heads):
    """Each head's two halves, dealt out in turn."""
    return rows.reshape(heads, 2, -1, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)


def _expert_tensors(config, name, array):
    prefix = f"blk.{name.split('.')[2]}.ffn"
    kind = "bias" if name.endswith("bias") else "weight"
    alternates = config.model_type == "gpt_oss"
    if alternates and kind == "weight":
        array = array.swapaxes(1, 2)
    if "down_proj" in name:
        return {f"{prefix}_down_exps.{kind}": array}
    gate, up = (array[:, ::2], array[:, 1::2]) if alternates else np.split(array, 2, axis=1)
    return {f"{prefix}_gate_exps.{kind}": gate, f"{prefix}_up_exps.{kind}": up}


def gguf_tensors(model):
    config = model.config
    architecture = FAMILIES[config.model_type][1]
    (number,) = (key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(number, config.num_hidden_layers)
    tensors = {}
    for name, tensor in model.state_dict().items():
        array = tensor.numpy()
        if architecture in ("llama", "granite", "granitemoe"):
            if ".q_proj" in name:
                array = _interleaved(array, config.num_attention_heads)
            elif ".k_proj" in name:
                array = _interleaved(array, config.num_key_value_heads)
        if architecture == "gemma3" and "norm" in name:
            array = array + 1
        if ".experts." in name:
            tensors |= _expert_tensors(config, name, array)
        elif "kv_b_proj" in name:
            by_head = array.reshape(config.num_attention_heads, -1, config.kv_lora_rank)
            keys, values = np.split(by_head, [config.qk_nope_head_dim], axis=1)
            prefix = f"blk.{name.split('.')[2]}.attn"
            tensors |= {f"{prefix}_k_b.weight": keys.swapaxes(1, 2), f"{prefix}_v_b.weight": values}
        elif name != "lm_head.weight" or not config.tie_word_embeddings:
            known = name.replace("_bias", ".bias").replace("sinks", "sinks.weight")
            known = known.replace("block_sparse_moe.router", "mlp.gate")
            tensors[names.get_name(known, (".weight", ".bias"))] = array
    return tensors


def write_gguf_parts(path, architecture, settings, tensors, metadata=(), **writer_options):
    """A tensor is an array of floats, or a pair: its blocks' bytes and their type."""
    writer = gguf.GGUFWriter(path, architecture, **writer_options)
    entries = {f"{architecture}.{key}": value for key, value in settings.items()} | dict(metadata)
    for key, value in entries.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in tensors.items():
        array, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, np.ascontiguousarray(array), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_gguf(model, path, *, settings=(), tensors=(), **keywords):
    """In float32, without a tokenizer. `settings` and `tensors` add or replace; None removes."""

    def merged(own, changes):
        return {key: value for key, value in (own | dict(changes)).items() if value is not None}

    return write_gguf_parts(
        path,
        FAMILIES[model.config.model_type][1],
        merged(gguf_settings(model.config), settings),
        merged(gguf_tensors(model), tensors),
        **keywords,
    )
