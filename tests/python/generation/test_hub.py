"""Which files a name downloads, from a stand-in for the hub. test_commands.py uses the real one."""

import json

import huggingface_hub
import pytest
from huggingface_hub.utils import filter_repo_objects

import dougong
from dougong._hub import locate

SIZES = ("hidden_size", "intermediate_size", "num_attention_heads", "num_hidden_layers")
LLAMA = {"config.json": {"model_type": "llama", "vocab_size": 8, **dict.fromkeys(SIZES, 2)}}
LLAMA["config.json"]["hidden_size"] = 8
SHARDS = {"model-00001-of-00002.safetensors": 0, "model-00002-of-00002.safetensors": 0}
INDEX = {"model.safetensors.index.json": {"weight_map": dict(zip("ab", SHARDS, strict=True))}}
GENAI = {"genai_config.json": {"model": {"decoder": {"filename": "model.onnx"}}}}
UNWANTED = dict.fromkeys(
    ["pytorch_model.bin", "consolidated.safetensors", "onnx/model.onnx", "other.gguf"], 0
)


@pytest.fixture
def repository(monkeypatch, tmp_path):
    """Its files, with their contents as JSON."""
    files = dict(UNWANTED)

    def download(name, allow_patterns, **_):
        assert name == "owner/model"
        for file in filter_repo_objects(files, allow_patterns=allow_patterns):
            (tmp_path / file).parent.mkdir(exist_ok=True)
            (tmp_path / file).write_text(json.dumps(files[file]))
        return str(tmp_path)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    return files


@pytest.mark.parametrize(
    ("file", "wanted"),
    [
        ("", {**LLAMA, "tokenizer.json": 0, "model.safetensors": 0}),
        ("", {**LLAMA, **INDEX, **SHARDS}),
        ("", {**GENAI, "model.onnx": 0, "model.onnx.data": 0}),
        ("/m-Q4_0.gguf", {"m-Q4_0.gguf": 0}),
        ("/q/m-00001-of-00002.gguf", {"q/m-00001-of-00002.gguf": 0, "q/m-00002-of-00002.gguf": 0}),
    ],
)
def test_only_what_is_needed_is_downloaded(repository, tmp_path, file, wanted):
    repository.update(wanted)
    assert locate(f"owner/model{file}") == f"{tmp_path}{file}"
    downloaded = {path for path in tmp_path.rglob("*") if path.is_file()}
    assert downloaded == {tmp_path / name for name in wanted}


@pytest.mark.parametrize(
    ("file", "files", "message"),
    [
        ("", {}, "name a GGUF file as owner/model/FILE.gguf"),
        ("/mistyped.gguf", {}, "has no file mistyped.gguf"),
        ("", {"config.json": {"model_type": "falcon"}, "model.safetensors": 0}, "falcon"),
    ],
)
def test_a_refusal_comes_before_any_weights(repository, tmp_path, file, files, message):
    repository.update(files)
    with pytest.raises(dougong.Error, match=message):
        locate(f"owner/model{file}")
    assert {path.name for path in tmp_path.iterdir()} <= {"config.json"}
