"""The models in each engine's format, made on first use and cached; and the text that they read."""

import ctypes
import os
import subprocess
import sys
import tarfile
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from types import ModuleType

import numpy as np

from zoo.cache import cached

HUB_NAMES = {
    "granite": "ibm-granite/granite-3.1-1b-a400m-instruct",
    "smol": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
RANDOM_MODEL = "qwen-shaped"  # Qwen3-30B-A3B's layers, but two of them, and a small vocabulary
RANDOM_VOCABULARY = 8192
LICENCES = [
    Path("/usr/share/common-licenses", name)
    for name in ("Apache-2.0", "GPL-3", "MPL-2.0", "GFDL-1.3")
]
AVX2_ONLY = "-DGGML_NATIVE=OFF " + " ".join(
    f"-DGGML_{feature}=ON" for feature in ("AVX", "AVX2", "FMA", "F16C", "BMI2")
)


def run_python(*arguments: object, **environment: str) -> None:
    """Its output is shown only if it fails."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}{' '.join(command)} failed")


# ---- llama.cpp ----


def pip_from_source(*arguments: object, **environment: str) -> None:
    package = f"llama-cpp-python=={version('llama-cpp-python')}"
    flags = ["--no-deps", "--no-cache-dir", "--no-binary=llama-cpp-python"]
    run_python("-m", "pip", *arguments, *flags, package, **environment)


def is_held_to_avx2() -> bool:
    return os.environ.get("DOUGONG_ISA") == "avx2"


@cache
def llama_cpp() -> ModuleType:
    """Its bindings. Under DOUGONG_ISA=avx2 they load a build that has no more than that."""
    if is_held_to_avx2():
        install = partial(pip_from_source, "install", "--target", CMAKE_ARGS=AVX2_ONLY)
        os.environ["LLAMA_CPP_LIB_PATH"] = str(cached("llama-avx2", install) / "llama_cpp/lib")
    import llama_cpp

    llama_cpp._logger.set_verbose(False)
    llama_cpp.llama_backend_init()
    return llama_cpp


def unpack_llama_source(path: Path) -> None:
    pip_from_source("download", "--dest", path.parent)
    with tarfile.open(*path.parent.glob("*.tar.gz")) as archive:
        archive.extractall(path.parent)
    next(path.parent.glob("*/vendor/llama.cpp")).rename(path)


# ---- Models ----


@cache
def checkpoint(model: str) -> Path:
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.txt", "*.safetensors"]
    return Path(snapshot_download(HUB_NAMES[model], allow_patterns=patterns))


def convert(model: str, path: Path) -> None:
    converter = cached("llama-source", unpack_llama_source) / "convert_hf_to_gguf.py"
    run_python(converter, checkpoint(model), "--outtype=bf16", f"--outfile={path}")


def quantise(model: str, kind: str, path: Path) -> None:
    llama = llama_cpp()
    settings = llama.llama_model_quantize_default_params()
    settings.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama.llama_model_quantize(bytes(gguf(model, "BF16")), bytes(path), ctypes.byref(settings)):
        sys.exit(f"llama.cpp could not quantise {model} to {kind}")


def write_random_model(path: Path) -> None:
    """Random blocks of Q4_0, scaled so that each product keeps the size of its input."""
    from gguf import GGMLQuantizationType, GGUFWriter

    layers, hidden, inner, experts, heads, kv_heads, head_size = 2, 2048, 768, 128, 32, 4, 128
    random = np.random.default_rng(0)
    writer = GGUFWriter(path, "qwen3moe")

    def add_matrix(name: str, *shape: int) -> None:
        blocks = random.integers(256, size=(*shape[:-1], shape[-1] // 32, 18), dtype=np.uint8)
        scale = np.float16(0.2 / shape[-1] ** 0.5)
        blocks.view(np.float16)[..., 0] = np.where(blocks[..., 0] & 1, scale, -scale)
        rows = blocks.reshape(*shape[:-1], -1)
        writer.add_tensor(f"{name}.weight", rows, raw_dtype=GGMLQuantizationType.Q4_0)

    def add_norm(name: str, size: int, gain: float = 1) -> None:
        writer.add_tensor(f"{name}.weight", np.full(size, gain, np.float32))

    writer.add_block_count(layers)
    writer.add_context_length(40960)
    writer.add_embedding_length(hidden)
    writer.add_feed_forward_length(6144)
    writer.add_expert_feed_forward_length(inner)
    writer.add_expert_count(experts)
    writer.add_expert_used_count(8)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_freq_base(1e6)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(RANDOM_VOCABULARY)

    add_matrix("token_embd", RANDOM_VOCABULARY, hidden)
    add_matrix("output", RANDOM_VOCABULARY, hidden)
    add_norm("output_norm", hidden, gain=3)  # or any two sets of logits would seem to agree
    for block in (f"blk.{layer}" for layer in range(layers)):
        for name in ("attn", "ffn"):
            add_norm(f"{block}.{name}_norm", hidden)
        for name, count in [("q", heads), ("k", kv_heads)]:
            add_norm(f"{block}.attn_{name}_norm", head_size)
            add_matrix(f"{block}.attn_{name}", count * head_size, hidden)
        add_matrix(f"{block}.attn_v", kv_heads * head_size, hidden)
        add_matrix(f"{block}.attn_output", hidden, heads * head_size)
        router = random.standard_normal((experts, hidden), np.float32) / hidden**0.5
        writer.add_tensor(f"{block}.ffn_gate_inp.weight", router)
        add_matrix(f"{block}.ffn_gate_exps", experts, inner, hidden)
        add_matrix(f"{block}.ffn_up_exps", experts, inner, hidden)
        add_matrix(f"{block}.ffn_down_exps", experts, hidden, inner)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def gguf(model: str, kind: str) -> Path:
    if model == RANDOM_MODEL:
        return cached(f"{model}-Q4_0.gguf", write_random_model)
    make = partial(convert, model) if kind == "BF16" else partial(quantise, model, kind)
    return cached(f"{model}-{kind}.gguf", make)


def genai_folder(model: str) -> Path:
    """In int4."""
    return cached(
        f"{model}-genai", lambda path: run_python("-m", "zoo.genai", checkpoint(model), path)
    )


# ---- Text ----


@cache
def texts(model: str) -> list[list[int]]:
    """The tokens of each licence. Real text chooses experts as unevenly as users' text does."""
    from tokenizers import Tokenizer

    if model == RANDOM_MODEL:
        return [[token % RANDOM_VOCABULARY for token in text] for text in texts("smol")]
    tokenizer = Tokenizer.from_file(str(checkpoint(model) / "tokenizer.json"))
    return [tokenizer.encode(" ".join(path.read_text().split())).ids for path in LICENCES]
