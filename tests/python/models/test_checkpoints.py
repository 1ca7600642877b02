"""Checkpoints of every family give transformers' logits, from a folder and from a GGUF file."""

import json
import math

import gguf
import numpy as np
import pytest

import dougong
from helpers.checkpoints import (
    FAMILIES,
    SIZES,
    TOKENS,
    assert_same_logits,
    decoder_feeds,
    decoder_logits,
    edit_tensors,
    expected_logits,
    gguf_tensors,
    load_model,
    needs_transformers,
    randomise,
    save_in_fp8,
    save_in_mxfp4,
    tiny_model,
    write_gguf,
)
from helpers.sharded import Mesh
from helpers.support import assert_identical, command, ops_after

pytestmark = needs_transformers

YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
LONGROPE = {
    "rope_type": "longrope",
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.1, 1.2, 1.3, 1.4, 1.5],
    "long_factor": [1.0, 2.0, 3.0, 5.0, 7.0, 8.0],
}
WINDOWS = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}
GEMMA_ROPES = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 500.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
}
DEEPSEEK_YARN = {**YARN, "mscale": 0.707, "mscale_all_dim": 0.707}


def check_folder(folder, model, **options):
    assert_same_logits(dougong.LanguageModel(folder, **options), model)


# ---- Folders ----


@pytest.mark.parametrize("family", FAMILIES)
def test_a_folder(family, tmp_path):
    model = tiny_model(family)
    model.save_pretrained(tmp_path)
    check_folder(tmp_path, model)


@pytest.mark.parametrize("family", ["mixtral", "qwen2_moe", "granitemoe", "deepseek_v3"])
def test_shards_with_stacked_experts(family, tmp_path):
    model = tiny_model(family)
    model.save_pretrained(tmp_path, save_original_format=False, max_shard_size="100KB")
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text())["weight_map"]
    assert any(name.endswith("experts.gate_up_proj") for name in index)
    check_folder(tmp_path, model)


VARIANTS = {
    "linear": ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 3.0}}),
    "llama3": ("llama", {"rope_parameters": LLAMA3}),
    "yarn": ("qwen2", {"rope_parameters": YARN}),
    "yarn-tuned": (
        "qwen3",
        {"rope_parameters": {**YARN, "attention_factor": 0.8, "beta_fast": 4, "beta_slow": 0.5}},
    ),
    "partial-rotary": ("phi3", {"partial_rotary_factor": 0.5, "sliding_window": 9}),
    "biases": ("granite", {"attention_bias": True, "mlp_bias": True}),
    "all-windows": ("mistral", {"sliding_window": 5}),
    "later-windows": ("qwen2", WINDOWS),
    "earlier-windows": ("qwen2_moe", {**WINDOWS, "qkv_bias": False, "norm_topk_prob": True}),
    "dense-layers": (
        "qwen3_moe",
        {**WINDOWS, "num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3]},
    ),
    "clip": ("olmoe", {"clip_qkv": 0.7}),
    "swiglu": ("gpt_oss", {"swiglu_limit": 0.8, "swiglu_alpha": 1.2}),
    "gemma": (
        "gemma3_text",
        {
            "num_hidden_layers": 2,
            "layer_types": ["full_attention", "sliding_attention"],
            "rope_parameters": GEMMA_ROPES,
            "query_pre_attn_scalar": 50,
            "final_logit_softcapping": 2.0,
        },
    ),
    "latent-yarn": ("deepseek_v3", {"rope_parameters": {**DEEPSEEK_YARN, "mscale": 1.0}}),
    "latent-plain": (
        "deepseek_v3",
        {
            "q_lora_rank": None,
            "rope_interleave": False,
            "attention_bias": True,
            "n_group": 1,
            "topk_group": 1,
            "norm_topk_prob": False,
        },
    ),
}


@pytest.mark.parametrize(("family", "settings"), VARIANTS.values(), ids=VARIANTS)
def test_a_setting(family, settings, tmp_path):
    model = tiny_model(family, **settings)
    model.save_pretrained(tmp_path)
    check_folder(tmp_path, model)


def check_longrope(path, model):
    """Once a sequence is long, all its tokens rotate by the other angles."""
    language_model = dougong.LanguageModel(path)
    assert_same_logits(language_model, model, TOKENS[:32])
    sequence = language_model.sequence()
    sequence.extend(TOKENS[:32])
    logits = sequence.extend(TOKENS[32:], logits="all")
    np.testing.assert_allclose(logits, expected_logits(model)[32:], rtol=0, atol=1e-4)


def test_longrope(tmp_path):
    model = tiny_model("phi3", rope_parameters=LONGROPE, original_max_position_embeddings=32)
    model.save_pretrained(tmp_path)
    check_longrope(tmp_path, model)

    factors = {
        f"rope_factors_{kind}.weight": np.float32(LONGROPE[f"{kind}_factor"])
        for kind in ("short", "long")
    }
    gain = math.sqrt(1 + math.log(512 / 32) / math.log(32))
    settings = {"rope.dimension_count": 12, "rope.scaling.attn_factor": gain}
    check_longrope(
        write_gguf(model, tmp_path / "m.gguf", settings=settings, tensors=factors), model
    )


OLD_CONFIGS = {
    "llama": {"rope_theta": 500.0, "rope_scaling": LLAMA3},
    "qwen2": {**WINDOWS, "rope_scaling": {"type": "yarn", "factor": 4.0}},
    "qwen2_moe": WINDOWS,
    "gemma3_text": {
        "rope_theta": 500.0,
        "rope_local_base_freq": 100.0,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        "sliding_window_pattern": 2,
    },
    "phi3": {
        "partial_rotary_factor": 0.75,
        "original_max_position_embeddings": 128,
        "rope_scaling": {"type": "su"}
        | {key: LONGROPE[key] for key in LONGROPE if "_factor" in key},
    },
    "deepseek_v3": {"rope_scaling": DEEPSEEK_YARN, "scoring_func": "sigmoid", "moe_layer_freq": 1},
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_config_of_transformers_4_that_leaves_out_its_defaults(family, tmp_path):
    tiny_model(family).save_pretrained(tmp_path)
    config = {"model_type": family, **SIZES, **FAMILIES[family][0], **OLD_CONFIGS.get(family, {})}
    del config["rms_norm_eps"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    model = load_model(tmp_path)
    (tmp_path / "config.json").write_text("\ufeff" + json.dumps(config, indent=1), newline="\r\n")
    check_folder(tmp_path, model)


@pytest.mark.parametrize("original_names", [True, False])
def test_the_text_part_of_gemma_3(original_names, tmp_path):
    import transformers

    vision = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.Gemma3Config(
        text_config={**SIZES, **FAMILIES["gemma3_text"][0]},
        vision_config={**vision, "num_hidden_layers": 1, "image_size": 28, "patch_size": 14},
        mm_tokens_per_image=4,
    )
    model = randomise(transformers.Gemma3ForConditionalGeneration(config))
    model.save_pretrained(tmp_path, save_original_format=original_names)
    check_folder(tmp_path, model)


@pytest.mark.parametrize("differs", [False, True])
def test_a_tied_head_that_is_stored_too(differs, tmp_path):
    tiny_model("qwen3").save_pretrained(tmp_path)

    def add_head(tensors):
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
        tensors["lm_head.weight"][-1, -1] += differs

    edit_tensors(tmp_path, add_head)
    check_folder(tmp_path, load_model(tmp_path))
    graph = command("explain", tmp_path, "--graph").stdout
    assert ("lm_head.weight" in graph) == differs


def test_tensors_that_transformers_passes_over(tmp_path):
    model = tiny_model("deepseek_v3")
    model.save_pretrained(tmp_path)
    names = ["model.layers.2.eh_proj.weight", "model.layers.0.self_attn.rotary_emb.inv_freq"]
    spare = {name: model.lm_head.weight.clone() for name in names}
    edit_tensors(tmp_path, lambda tensors: tensors.update(spare))
    check_folder(tmp_path, model)


# ---- Narrow weights in folders ----

EXACT = {"cache": "float32", "options": {"precision": "float32"}}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("family", ["phi3", "mixtral", "gpt_oss", "deepseek_v3"])
def test_16_bits(family, dtype, tmp_path):
    import torch

    tiny_model(family).to(getattr(torch, dtype)).save_pretrained(tmp_path)
    check_folder(tmp_path, load_model(tmp_path), **EXACT)


# As in a model of real size, whose weights are all above the budget.
UNFOLDED = {"cache": "float32", "options": {"precision": "float32", "fold_budget": 0}}


@pytest.mark.parametrize(
    ("family", "stacks"), [("qwen3_moe", False), ("qwen3_moe", True), ("deepseek_v3", False)]
)
def test_fp8_in_blocks(family, stacks, tmp_path):
    narrow, wide = tmp_path / "fp8", tmp_path / "float32"
    floats = save_in_fp8(tiny_model(family), narrow, save_original_format=not stacks)
    tiny_model(family).save_pretrained(wide, save_original_format=not stacks)
    edit_tensors(wide, lambda tensors: tensors.update(floats))
    language_model = dougong.LanguageModel(narrow, **UNFOLDED)
    assert_same_logits(language_model, load_model(wide))
    assert "DequantizeLinear" not in language_model.report()["ops_after"]


def test_mxfp4(tmp_path):
    model = tiny_model("gpt_oss")
    save_in_mxfp4(model, tmp_path)
    language_model = dougong.LanguageModel(tmp_path, **UNFOLDED)
    assert_same_logits(language_model, model)
    assert "DequantizeLinear" not in language_model.report()["ops_after"]


# ---- GGUF ----


@pytest.mark.parametrize("family", FAMILIES)
def test_a_gguf_file(family, tmp_path):
    model = tiny_model(family)
    assert_same_logits(dougong.LanguageModel(write_gguf(model, tmp_path / "m.gguf")), model)


@pytest.mark.parametrize(
    ("family", "config", "settings"),
    [
        (*VARIANTS["linear"], {}),
        (*VARIANTS["yarn"], {}),
        (*VARIANTS["biases"], {}),
        (*VARIANTS["clip"], {"attention.clamp_kqv": 0.7}),
        ("deepseek_v3", {"rope_parameters": DEEPSEEK_YARN}, {}),
        (
            "gemma3_text",
            {**VARIANTS["gemma"][1], "query_pre_attn_scalar": 32},
            {
                "attention.sliding_window_pattern": [False, True],
                "rope.freq_base_swa": 100.0,
                "final_logit_softcapping": 2.0,
            },
        ),
    ],
)
def test_a_gguf_setting(family, config, settings, tmp_path):
    model = tiny_model(family, **config)
    path = write_gguf(model, tmp_path / "m.gguf", settings=settings)
    assert_same_logits(dougong.LanguageModel(path), model)


def test_gguf_frequency_divisors(tmp_path):
    model = tiny_model("llama", rope_parameters=LLAMA3)
    divisors = tiny_model("llama").model.rotary_emb.inv_freq / model.model.rotary_emb.inv_freq
    path = write_gguf(model, tmp_path / "m.gguf", tensors={"rope_freqs.weight": divisors.numpy()})
    assert_same_logits(dougong.LanguageModel(path), model)


@pytest.mark.parametrize("name", ["F32", "Q8_0"])
def test_gguf_latent_attention_in_one_tensor(name, tmp_path):
    model, kind = tiny_model("deepseek_v3"), gguf.GGMLQuantizationType[name]
    tensors = {}
    for index, layer in enumerate(model.model.layers):
        weight = layer.self_attn.kv_b_proj.weight.detach().numpy()
        blocks = gguf.quantize(weight, kind)
        weight[...] = gguf.dequantize(blocks, kind)
        tensors[f"blk.{index}.attn_kv_b.weight"] = blocks, kind
        tensors |= dict.fromkeys([f"blk.{index}.attn_k_b.weight", f"blk.{index}.attn_v_b.weight"])
    settings = {"attention.key_length": 40, "attention.value_length": 16}
    settings |= dict.fromkeys(["attention.key_length_mla", "attention.value_length_mla"])
    path = write_gguf(model, tmp_path / "m.gguf", settings=settings, tensors=tensors)
    logits = decoder_logits(path, disable=["int8-activations"])
    np.testing.assert_allclose(logits, expected_logits(model), rtol=0, atol=1e-4)
    assert "DequantizeBlocks" not in dougong.LanguageModel(path, **UNFOLDED).report()["ops_after"]


def test_gguf_experts_fused_or_of_two_types(tmp_path):
    model = tiny_model("qwen3_moe")
    first, second = (layer.mlp.experts.gate_up_proj.detach() for layer in model.model.layers)
    second.copy_(second.half())
    tensors = {
        "blk.0.ffn_gate_up_exps.weight": first.numpy(),
        "blk.0.ffn_gate_exps.weight": None,
        "blk.0.ffn_up_exps.weight": None,
        "blk.1.ffn_up_exps.weight": second[:, 32:].half().numpy(),
    }
    path = write_gguf(model, tmp_path / "m.gguf", tensors=tensors)
    assert_same_logits(dougong.LanguageModel(path, **EXACT), model)


def test_a_split_gguf_model(tmp_path):
    model = tiny_model("mixtral")
    write_gguf(model, tmp_path / "m.gguf", split_max_tensors=10)
    assert_same_logits(dougong.LanguageModel(tmp_path / "m-00001-of-00003.gguf"), model)


@pytest.mark.parametrize("family", ["phi3", "granitemoe", "gpt_oss", "deepseek_v3"])
@pytest.mark.parametrize("name", ["BF16", "Q5_1"])
def test_narrow_gguf_weights(family, name, tmp_path):
    """Against a float32 file of the same values. The passes round the activations."""
    model, kind = tiny_model(family), gguf.GGMLQuantizationType[name]
    narrow = {
        key: (gguf.quantize(np.ascontiguousarray(array), kind), kind)
        for key, array in gguf_tensors(model).items()
        if array.ndim > 1 and key.endswith("weight")
    }
    wide = {key: gguf.dequantize(*pair) for key, pair in narrow.items()}
    expected = decoder_logits(write_gguf(model, tmp_path / "wide.gguf", tensors=wide))
    path = write_gguf(model, tmp_path / "narrow.gguf", tensors=narrow)
    exact = decoder_logits(path, optimize=False)
    np.testing.assert_allclose(exact, expected, rtol=0, atol=1e-4)

    language_model = dougong.LanguageModel(path)
    rounded = language_model.sequence().extend(TOKENS, logits="all")
    assert np.median(np.abs(rounded - expected)) < 0.03  # a token may go to another expert
    assert language_model.report()["ops_after"].get("DequantizeBlocks", 0) <= 1  # the embedding's


# ---- The graph ----


@pytest.mark.parametrize("family", ["gemma3_text", "qwen2_moe", "gpt_oss", "deepseek_v3"])
def test_a_long_prompt_alone_and_in_a_batch(family, tmp_path):
    """Its first pieces want no logits, so the last layer's second half has no rows."""
    model, prompt = tiny_model(family, max_position_embeddings=2048), TOKENS * 16
    model.save_pretrained(tmp_path)
    language_model = dougong.LanguageModel(tmp_path)
    alone = language_model.sequence().extend(prompt)
    np.testing.assert_allclose(alone, expected_logits(model, prompt)[-1], rtol=0, atol=1e-4)
    batch = language_model.step([(language_model.sequence(), ids) for ids in (TOKENS, prompt)])
    np.testing.assert_array_equal(batch[1], alone)


def save_narrow(model, folder, form):
    """Gives the options with which the folder's weights have that form."""
    import torch

    if form == "fp8":
        save_in_fp8(model, folder)
    else:
        model.to(torch.bfloat16).save_pretrained(folder)
    return {"quantize": form} if form.startswith("int") else {}


@pytest.mark.parametrize("form", ["bfloat16", "fp8", "int8", "int4"])
@pytest.mark.parametrize("family", ["qwen2_moe", "deepseek_v3"])
def test_narrow_weights_give_the_same_bits_beside_a_sequence_of_nans(family, form, tmp_path):
    model, poison = tiny_model(family, vocab_size=97), 96
    model.model.embed_tokens.weight.data[poison] = math.nan
    language_model = dougong.LanguageModel(tmp_path, options=save_narrow(model, tmp_path, form))
    alone = language_model.sequence().extend(TOKENS, logits="all")
    assert np.isfinite(alone).all()
    assert np.isnan(language_model.sequence().extend([poison] * 200)).all()  # its pages come back

    sequence, other = language_model.sequence(), language_model.sequence()
    for end in 1, 4, 69, 70:
        rows = language_model.step([(other, [poison]), (sequence, TOKENS[len(sequence) : end])])
        assert_identical([rows[1]], [alone[end - 1]])


def test_experts_are_fused(tmp_path):
    tiny_model("granitemoe").save_pretrained(tmp_path)
    ops = dougong.LanguageModel(tmp_path).report()["ops_after"]
    assert ops["GroupedLinear"] == 4
    assert not {"Split", "Sigmoid", "ReduceSum", "Gemm"} & set(ops)


def test_experts_become_canns_operators(tmp_path):
    import torch

    tiny_model("granitemoe").to(torch.bfloat16).save_pretrained(tmp_path)
    options = ["--target", "Ascend950", "--quantize-experts", "int8", "--json"]
    ops = json.loads(command("explain", tmp_path, *options).stdout)["ops_after"]
    assert ops["GroupedMatmulSwigluQuantV2"] == ops["GroupedMatmulFinalizeRouting"] == 2


def test_a_plan_counts_weights_as_they_are_stored(tmp_path):
    tiny_model("llama", intermediate_size=1024).save_pretrained(tmp_path)
    flags = "--mesh", "tp=2", "--auto", "--json", "--quantize"
    wide, narrow = (
        json.loads(command("shard", tmp_path, *flags, bits).stdout) for bits in ("none", "int8")
    )
    for key in "weight_bytes", "weight_bytes_per_rank":
        assert 8.5 / 32 < narrow[key] / wide[key] < 0.3


@pytest.mark.parametrize("form", ["bfloat16", "fp8", "int4"])
@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_narrow_weights_are_cut_and_stay_narrow_on_a_mesh(family, form, tmp_path):
    options = save_narrow(tiny_model(family, intermediate_size=128), tmp_path, form)
    options |= {"cache": "float32", "precision": "float32"}
    keywords = {"options": options, "disable": ["int8-activations"]}
    alone = dougong.InferenceSession(tmp_path, **keywords)
    (expected,) = alone.run(["logits"], decoder_feeds(alone))
    with Mesh(tmp_path, {"tp": 2}, **keywords) as mesh:
        feeds = decoder_feeds(mesh.sessions[0])
        (logits,), _ = mesh.on_all(lambda rank: mesh.sessions[rank].run(["logits"], feeds))
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-4)
    ops = ops_after(mesh.sessions[0])
    assert ops["AllReduce"] == 5
    assert not {"DequantizeBlocks", "DequantizeLinear"} & set(ops)


@pytest.mark.parametrize("family", ["gemma3_text", "gpt_oss", "deepseek_v3"])
def test_a_checkpoint_is_verified(family, tmp_path):
    tiny_model(family).save_pretrained(tmp_path)
    assert "logits" in command("run", tmp_path, "--random", "--verify").stdout


def test_a_compiled_checkpoint_gives_the_same_logits(tmp_path):
    model = tiny_model("qwen2_moe")
    model.save_pretrained(tmp_path)
    command("compile", tmp_path, "-o", tmp_path / "model.onnx")
    logits = decoder_logits(tmp_path / "model.onnx")
    np.testing.assert_allclose(logits, expected_logits(model), rtol=0, atol=1e-4)
