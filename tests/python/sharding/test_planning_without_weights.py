"""A config.json alone gives the plan of its checkpoint."""

import json
import re

import pytest

import dougong
from helpers.checkpoints import (
    FAMILIES,
    edit_json,
    needs_transformers,
    save_in_fp8,
    save_in_mxfp4,
    tiny_model,
)
from helpers.support import ROOT, command

CONFIGS = ROOT / "examples" / "configs"
LLAMA = {"model_type": "llama", "num_hidden_layers": 2}


def plan(path, mesh=None, **options):
    return dougong.spmd.plan(path, mesh or {"tp": 2}, auto=True, options=options)


def assert_same_plans(folder, **options):
    for mesh in {"tp": 2}, {"ep": 3}, {"pp": 2, "tp": 2}:
        assert plan(folder / "config.json", mesh, **options) == plan(folder, mesh, **options)


@needs_transformers
@pytest.mark.parametrize("family", FAMILIES)
def test_the_plan_is_that_of_the_checkpoint(family, tmp_path):
    tiny_model(family).save_pretrained(tmp_path)
    assert_same_plans(tmp_path)
    assert_same_plans(tmp_path, quantize="int4", cache="int8", context=64)

    tiny_model(family).bfloat16().save_pretrained(tmp_path)
    assert_same_plans(tmp_path)


@needs_transformers
@pytest.mark.parametrize(
    ("family", "save"),
    [("qwen3_moe", save_in_fp8), ("deepseek_v3", save_in_fp8), ("gpt_oss", save_in_mxfp4)],
)
def test_quantised_checkpoints(family, save, tmp_path):
    save(tiny_model(family), tmp_path)
    assert_same_plans(tmp_path, fold_budget=0)


@needs_transformers
def test_weights_too_large_to_be_loaded_at_once(tmp_path):
    save_in_fp8(tiny_model("deepseek_v3", hidden_size=512, kv_lora_rank=1024), tmp_path)
    assert_same_plans(tmp_path, fold_budget=0)
    assert_same_plans(tmp_path, quantize_experts="mxfp4")


# The parameters that the model cards give, without DeepSeek's layer for multi-token prediction.
@pytest.mark.parametrize(("name", "billions"), [("qwen3-235b-a22b", 235), ("deepseek-v3", 671)])
def test_the_examples_have_their_published_sizes(name, billions, tmp_path):
    path = tmp_path / "config.json"
    path.write_bytes((CONFIGS / f"{name}.json").read_bytes())
    edit_json(path, without=["quantization_config"])
    assert round(plan(path)["weight_bytes"] / 2e9) == billions


@pytest.mark.parametrize(
    "flags", ["", "--quantize int4", "--quantize-experts int8 --target Ascend950"]
)
@pytest.mark.parametrize("name", ["qwen3-235b-a22b", "deepseek-v3"])
def test_a_large_model_is_planned_in_little_memory(name, flags):
    words = ["--mesh", "tp=8", "--auto", "--option", "memory_limit=100M", *flags.split()]
    assert "Mesh tp=8" in command("shard", CONFIGS / f"{name}.json", *words).stdout


def test_the_report_of_94_layers_is_short():
    report = command("shard", CONFIGS / "qwen3-235b-a22b.json", "--mesh", "pp=8,tp=8").stdout
    assert len(report.splitlines()) < 70


def test_modules_that_are_not_converted(tmp_path):
    def weight_bytes(*modules):
        method = {"quant_method": "fp8", "weight_block_size": [128, 128]}
        method["modules_to_not_convert"] = modules
        (tmp_path / "config.json").write_text(json.dumps(LLAMA | {"quantization_config": method}))
        return plan(tmp_path)["weight_bytes"]

    growth = 4096 * 4096 - 4096 * 32 * 4  # a byte more for each element, and no scales
    assert weight_bytes("lm_head", "q", "model.layers.0.mlp.gate") == weight_bytes()
    assert weight_bytes("model.layers.1.self_attn.q_proj") == weight_bytes() + growth
    assert weight_bytes("q_proj") == weight_bytes() + 2 * growth
    assert weight_bytes("model.layers.*.self_attn") == weight_bytes() + 8 * growth


@pytest.mark.parametrize("name", ["config.json", "config (1).json", "config.json.txt", "settings"])
def test_a_file_as_users_save_it(name, tmp_path):
    (tmp_path / "clean").mkdir()
    (tmp_path / "clean" / "config.json").write_text(json.dumps(LLAMA | {"dtype": "float16"}))
    text = "\ufeff\n" + json.dumps(LLAMA | {"torch_dtype": "float16"}, indent=1)
    (tmp_path / name).write_text(text, "utf-8", newline="\r\n")
    assert plan(tmp_path / name) == plan(tmp_path / "clean")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"{}", '"model_type" is missing'),
        (b'{"model_type": "llama",}', "line 1, column"),
        (b'{"model_type": "llama", "torch_dtype": "int8"}', '"torch_dtype" is "int8", but must be'),
        (b'{"model_type": "llama", "hidden_size": null}', '"hidden_size" is missing'),
        (json.dumps(LLAMA).encode("utf-16"), "UTF-16"),
        (
            json.dumps(
                LLAMA
                | {"quantization_config": {"quant_method": "mxfp4", "modules_to_not_convert": 1}}
            ).encode(),
            '"modules_to_not_convert" is 1, but must be a list',
        ),
    ],
)
def test_a_bad_file(content, message, tmp_path):
    (tmp_path / "mine.json").write_bytes(content)
    with pytest.raises(dougong.Error, match=f"mine.json.*{re.escape(message)}"):
        plan(tmp_path / "mine.json")


def test_it_neither_runs_nor_is_saved(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA))
    saved = tmp_path / "saved.onnx"
    for path in tmp_path, tmp_path / "config.json":
        for open_it in dougong.InferenceSession, dougong.LanguageModel:
            with pytest.raises(dougong.Error, match="`dougong shard`"):
                open_it(path)
        done = command("compile", path, "--mesh", "tp=2", "--auto", "-o", saved, status=1)
        assert "`dougong shard`" in done.stderr
    assert not saved.exists()
