"""What the readers of checkpoints take from a file, and how they refuse a bad one."""

import json
import re
import struct

import gguf
import numpy as np
import pytest

import dougong
from dougong._library import call_for_text, lib
from helpers.checkpoints import decoder_logits, edit_json, write_gguf_parts
from helpers.support import assert_same, command, randn

WIDTH, VOCABULARY = 32, 12
CONFIG = {
    "model_type": "llama",
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "tie_word_embeddings": True,
}
SETTINGS = {
    "context_length": 64,
    "embedding_length": WIDTH,
    "feed_forward_length": WIDTH,
    "block_count": 1,
    "attention.head_count": 2,
    "attention.layer_norm_rms_epsilon": 1e-6,
}
LAYER = "model.layers.0"
TENSORS = {
    "model.embed_tokens.weight": randn(VOCABULARY, WIDTH),
    "model.norm.weight": randn(WIDTH),
    **{f"{LAYER}.{name}_layernorm.weight": randn(WIDTH) for name in ("input", "post_attention")},
    **{f"{LAYER}.self_attn.{name}_proj.weight": randn(WIDTH, WIDTH) for name in "qkvo"},
    **{f"{LAYER}.mlp.{name}_proj.weight": randn(WIDTH, WIDTH) for name in ("gate", "up", "down")},
}
UP = f"{LAYER}.mlp.up_proj.weight"
GGUF_NAMES = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 1)
GGUF_TENSORS = {GGUF_NAMES.get_name(name, [".weight"]): TENSORS[name] for name in TENSORS}
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


def safetensors(tensors, changes=None):
    """The bytes of a file, with changes to the header's entry for UP."""
    header, data = {}, b""
    for name, array in tensors.items():
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": "F32", "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    if changes:
        header[UP] |= changes
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    (tmp_path / "model.safetensors").write_bytes(safetensors(TENSORS))
    return tmp_path


def write(path, settings=(), tensors=(), architecture="llama", **keywords):
    tensors = GGUF_TENSORS | dict(tensors)
    kept = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    return write_gguf_parts(path, architecture, SETTINGS | dict(settings), kept, **keywords)


def assert_refused(path, message, **options):
    with pytest.raises(dougong.Error, match=re.escape(message)) as refusal:
        dougong.InferenceSession(path, options=options)
    return str(refusal.value)


# ---- Folders ----


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "bert"}, '"model_type" is "bert", but must be one of llama, mistral,'),
        ({"model_type": None}, '"model_type" is missing'),
        ({"hidden_act": "gelu"}, '"hidden_act" is "gelu", but only "silu" is supported'),
        ({"hidden_size": "32"}, '"hidden_size" is "32", but must be a whole number'),
        ({"hidden_size": 2**40}, "from 1 to 16777216"),
        ({"num_hidden_layers": 10**6}, '"num_hidden_layers" is 1000000, but must be'),
        ({"num_hidden_layers": 1024}, 'tensor "model.layers.1.input_layernorm.weight" is missing'),
        ({"num_attention_heads": 0}, '"num_attention_heads" is 0'),
        ({"num_key_value_heads": 3}, '"num_key_value_heads" is 3, but must divide the 2 heads'),
        ({"head_dim": 15}, "15 elements of a head cannot be rotated in pairs"),
        ({"rms_norm_eps": -1}, '"rms_norm_eps" is -1, but must be a number above 0'),
        (
            {"intermediate_size": 48},
            "has shape [32, 32], but the model's settings call for [48, 32]",
        ),
        ({"tie_word_embeddings": False}, 'tensor "lm_head.weight" is missing'),
        ({"attention_bias": True}, f'tensor "{LAYER}.self_attn.q_proj.bias" is missing'),
        ({"partial_rotary_factor": 0.5}, '"partial_rotary_factor" is 0.5, but only 1 is supported'),
        ({"rope_scaling": {"type": "dynamic"}}, 'rope_scaling: "type" is "dynamic", but must be'),
        ({"rope_parameters": {"rope_type": "linear"}}, 'rope_parameters: "factor" is missing'),
        ({"rope_scaling": {"type": "longrope", "short_factor": [1]}}, "must be a list of 8"),
        ({"layer_types": ["linear_attention"]}, 'not "linear_attention"'),
        ({"layer_types": ["sliding_attention"]}, "the model has no sliding window"),
        ({"eos_token_id": "</s>"}, '"eos_token_id" is "</s>", but must be a token'),
        ({"quantization_config": {"quant_method": "awq"}}, '"quant_method" is "awq", but only'),
        ({"quantization_config": {"quant_method": "fp8"}}, '"weight_block_size" is missing'),
        ({"model_type": "granitemoe", "num_experts_per_tok": 9}, "from 1 to 8"),
        ({"model_type": "granitemoe"}, "the router of layer 0 is missing"),
        ({"model_type": "deepseek_v3", "scoring_func": "softmax"}, '"scoring_func" is "softmax"'),
        ({"model_type": "deepseek_v3", "n_group": 7}, "must divide the 256 experts into groups"),
        ({"model_type": "gemma3_text", "use_bidirectional_attention": True}, "only false is"),
    ],
)
def test_a_bad_config(changes, message, folder):
    edit_json(folder / "config.json", **changes)
    assert str(folder) in assert_refused(folder, message)


WHOLE = safetensors(TENSORS)
BAD_SAFETENSORS = {
    "not a safetensors file: it is empty": b"",
    "it is a Git LFS pointer": LFS_POINTER,
    "it is truncated within its header": WHOLE[:100],
    "but the file is truncated": WHOLE[:-1],
    "its header is above the limit of 128 MiB": struct.pack("<Q", 2**40) + WHOLE[8:],
    "its header: line 1, column": WHOLE.replace(b":", b";", 1),
    f'"{UP}" has dtype F64, which is not supported': safetensors(TENSORS, {"dtype": "F64"}),
    "which takes 2048 bytes, but it has 4096": safetensors(TENSORS, {"dtype": "F16"}),
    "lacks a valid dtype, shape or data_offsets": safetensors(TENSORS, {"shape": [-1]}),
    f'tensor "{UP}": ': safetensors(TENSORS, {"shape": [2**40, 2**40]}),
    "overlap": safetensors(TENSORS, {"data_offsets": [4, 4100]}),
}


@pytest.mark.parametrize("message", BAD_SAFETENSORS)
def test_a_bad_safetensors_file(message, folder):
    (folder / "model.safetensors").write_bytes(BAD_SAFETENSORS[message])
    assert "model.safetensors" in assert_refused(folder, message)


def test_tensors_that_do_not_fit_the_family(folder):
    path = folder / "model.safetensors"
    path.write_bytes(safetensors(TENSORS | {f"{LAYER}.mlp.up_proj.bias": randn(WIDTH)}))
    assert_refused(folder, f'tensor "{LAYER}.mlp.up_proj.bias" has no place in a llama model')
    codes = TENSORS | {UP: np.zeros((WIDTH, WIDTH), np.uint8)}
    path.write_bytes(safetensors(codes, {"dtype": "F8_E4M3"}))
    assert_refused(folder, f'tensor "{UP}" is float8_e4m3fn, not float32')
    method = {"quant_method": "fp8", "weight_block_size": [16, 16]}
    edit_json(folder / "config.json", quantization_config=method)
    assert_refused(folder, f'tensor "{UP}_scale_inv" is missing')


def test_missing_files(folder):
    assert_refused(folder / "model.safetensors", "which is opened by its folder")
    (folder / "model.safetensors").unlink()
    assert_refused(folder, "it has neither model.safetensors nor model.safetensors.index.json")
    (folder / "pytorch_model.bin").touch()
    assert_refused(folder, "its weights are in pytorch_model.bin")
    (folder / "config.json").write_text('{"model_type": ')
    assert_refused(folder, "config.json: line 1, column")
    (folder / "config.json").unlink()
    assert_refused(folder, "it is a folder with no config.json")


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("absent.safetensors", 'absent.safetensors": No such file'),
        ("../first.safetensors", "must name a file in the same folder"),
        ("copy.safetensors", "is there twice"),
        (5, "must name a file in the same folder"),
    ],
)
def test_a_bad_index(second, message, folder):
    (folder / "model.safetensors").rename(folder / "first.safetensors")
    (folder / "copy.safetensors").write_bytes(WHOLE)
    index = {"weight_map": dict.fromkeys(TENSORS, "first.safetensors") | {UP: second}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    assert_refused(folder, message)


def test_a_folder_of_links(folder):
    """As in the hub's cache."""
    snapshot = folder / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    for name in ("config.json", "model.safetensors"):
        (snapshot / name).symlink_to(f"../../{name}")
    linked, plain = (dougong.LanguageModel(path).sequence() for path in (f"{snapshot}/", folder))
    np.testing.assert_array_equal(linked.extend([1, 2]), plain.extend([1, 2]))


def test_a_model_above_the_memory_limit(folder):
    table = {"model.embed_tokens.weight": randn(1 << 16, WIDTH)}
    (folder / "model.safetensors").write_bytes(safetensors(TENSORS | table))
    edit_json(folder / "config.json", vocab_size=1 << 16)
    assert_refused(folder, "memory_limit", memory_limit="4M")


# ---- GGUF ----


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"architecture": "mamba"}, '"general.architecture" is "mamba", but must be one of llama,'),
        ({"architecture": "deepseek2"}, "only DeepSeek-V3's sigmoid, 2, is supported"),
        ({"settings": {"block_count": 2}}, 'tensor "blk.1.attn_norm.weight" is missing'),
        ({"settings": {"attention.head_count": [2]}}, '"llama.attention.head_count" is [2], but'),
        ({"settings": {"attention.causal": False}}, '"llama.attention.causal" is false, but only'),
        ({"settings": {"rope.scaling.type": "ntk"}}, "must be none, linear, yarn or longrope"),
        ({"settings": {"rope.freq_base": float("nan")}}, '"llama.rope.freq_base" is not finite'),
        ({"tensors": {"token_embd.weight": None}}, 'tensor "token_embd.weight" is missing'),
        ({"tensors": {"rope_freqs.weight": np.zeros(8, np.float32)}}, "that is not finite"),
        ({"tensors": {"cls.weight": randn(WIDTH)}}, 'tensor "cls.weight" has no place in a llama'),
        (
            {"tensors": {"x": (np.zeros((1, 66), np.uint8), gguf.GGMLQuantizationType.IQ2_XXS)}},
            'tensor "x" has type IQ2_XXS, which is not one of F32, F16, BF16, Q4_0,',
        ),
    ],
)
def test_a_bad_gguf_model(keywords, message, tmp_path):
    assert "m.gguf" in assert_refused(write(tmp_path / "m.gguf", **keywords), message)


def test_a_damaged_gguf_file(tmp_path):
    path = write(tmp_path / "m.gguf")
    whole = path.read_bytes()
    for content, message in [
        (LFS_POINTER, "not a GGUF file: it is a Git LFS pointer"),
        (b"GGUF\1\0\0\0" + whole[8:], "it has GGUF version 1"),
        (b"GGUF\0\0\0\3" + whole[8:], "it is big-endian"),
        (whole[:8] + b"\xff" * 8 + whole[16:], "the limits are 65536 and 1048576"),
        (whole[:24] + b"\xff" * 8 + whole[32:], "it is truncated or damaged"),
        (whole.replace(b"ffn_down", b"ffn_gate"), 'tensor "blk.0.ffn_gate.weight" is there twice'),
        *((whole[:end], "truncated") for end in [*range(4, 1000, 13), len(whole) - 1]),
    ]:
        path.write_bytes(content)
        assert_refused(path, message)


def test_a_gguf_file_of_version_2_under_any_name(tmp_path):
    path = write(tmp_path / "m.gguf")
    (tmp_path / "blob").write_bytes(b"GGUF\2" + path.read_bytes()[5:])
    old, new = (dougong.LanguageModel(file).sequence() for file in (tmp_path / "blob", path))
    np.testing.assert_array_equal(old.extend([1, 2]), new.extend([1, 2]))


def test_a_split_gguf_model_needs_each_file(tmp_path):
    write(tmp_path / "m.gguf", split_max_tensors=4)
    first, second, third = sorted(tmp_path.iterdir())
    assert_refused(second, "a split model is opened by its first file")
    third.replace(second)
    assert second.name in assert_refused(first, '"split.no" is 2, but its name calls for 1')
    second.unlink()
    assert_refused(first, f'{second.name}": No such file')
    assert_refused(first.rename(tmp_path / "m.gguf"), 'must end in "-00001-of-00003.gguf"')


def test_gguf_metadata(tmp_path):
    metadata = {
        "tokenizer.ggml.tokens": ["a", 'q"\n\0', "\u6597\u6831", "x" * (1 << 21)],
        "tokenizer.ggml.scores": [0.5, -2.0],
        "nested": [[1, -2], [3]],
        "flag": True,
    }
    path = write(tmp_path / "m.gguf", metadata={**metadata, "bytes": b"\xff"})
    read = json.loads(call_for_text(lib.dg_gguf_metadata, bytes(path)))
    assert {key: read[key] for key in metadata} == metadata
    assert (read["general.architecture"], read["llama.block_count"]) == ("llama", 1)
    assert read["bytes"] is None


TYPES = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4"


@pytest.mark.parametrize("name", TYPES.split())
def test_a_gguf_type(name, tmp_path):
    """Against a file that has, in float32, what the gguf package makes of the same random bytes."""
    kind, depth = gguf.GGMLQuantizationType[name], 512
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    drawn = np.random.default_rng(0).integers(0, 256, (1 << 14, size), np.uint8)
    with np.errstate(all="ignore"):
        largest = np.abs(gguf.dequantize(drawn, kind)).max(axis=1)
    sane = drawn[(largest > 1e-2) & (largest < 1)]
    blocks = np.resize(sane, (WIDTH, depth // elements * size))

    def logits(down):
        tensors = {f"blk.0.ffn_{role}.weight": randn(depth, WIDTH) / 8 for role in ("gate", "up")}
        tensors["blk.0.ffn_down.weight"] = down
        path = write(tmp_path / "m.gguf", {"feed_forward_length": depth}, tensors)
        return decoder_logits(path, [1, 2, 3], optimize=False)

    assert_same(logits((blocks, kind)), logits(gguf.dequantize(blocks, kind)))


# ---- What a checkpoint says of generating, and the options ----


def sampling_of(language_model):
    sampling = language_model._model.language.sampling
    names = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")
    return tuple(getattr(sampling, name) for name in names)


@pytest.mark.parametrize(
    ("generation", "stops", "sampling"),
    [
        (None, [7], (0, 50, 1, 0, 1)),
        ({"temperature": 0.5, "repetition_penalty": 1.25}, [7], (0, 50, 1, 0, 1.25)),
        ({"do_sample": True, "eos_token_id": [3, 4, 3, 99]}, [3, 4], (1, 50, 1, 0, 1)),
        (
            {"do_sample": True, "temperature": 0.5, "top_k": 0, "top_p": 0.75, "min_p": 0.125},
            [7],
            (0.5, 0, 0.75, 0.125, 1),
        ),
    ],
)
def test_a_folders_defaults_for_generating(generation, stops, sampling, folder):
    edit_json(folder / "config.json", eos_token_id=7)
    if generation:
        (folder / "generation_config.json").write_text(json.dumps(generation))
    language_model = dougong.LanguageModel(folder)
    assert (language_model.stop_tokens, sampling_of(language_model)) == (stops, sampling)


@pytest.mark.parametrize(("last", "stops"), [("b", {1, 2, 3, 5}), ("<|return|>", {1, 3, 4, 5})])
def test_a_gguf_files_defaults_for_generating(last, stops, tmp_path):
    metadata = {
        "tokenizer.ggml.tokens": ["a", "</s>", "<|end|>", "<|im_end|>", last, "[EOT]"],
        "tokenizer.ggml.eos_token_id": 1,
        "tokenizer.ggml.eot_token_id": 5,
        "general.sampling.temp": 0.5,
        "general.sampling.top_k": 20,
    }
    language_model = dougong.LanguageModel(write(tmp_path / "m.gguf", metadata=metadata))
    assert set(language_model.stop_tokens) == stops
    assert sampling_of(language_model) == (0.5, 20, 1, 0, 1)


def cache_type(path, **options):
    return dougong.InferenceSession(path, options=options).get_inputs()[-1].type


def test_the_option_cache(folder):
    halves = {"blk.0.ffn_up.weight": randn(WIDTH, WIDTH, dtype=np.float16)}
    assert cache_type(folder) == "tensor(float)"
    assert cache_type(write(folder / "m.gguf", tensors=halves)) == "tensor(float16)"
    assert cache_type(folder, cache="int8") == "tensor(int8)"
    assert_refused(folder, 'takes float32, float16 or int8, not "int4"', cache="int4")


def test_the_option_context(folder):
    assert dougong.LanguageModel(folder).context == 2048
    assert dougong.LanguageModel(folder, context=100).context == 100
    refusal = command("explain", folder, "--option", "context=0", status=2).stderr
    assert "takes a number of tokens from 1 to 16777216" in refusal
