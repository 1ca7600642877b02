"""Ranks with different files or options are refused as they open the model."""

import shutil

import numpy as np
import pytest

from helpers import rank_jobs
from helpers.checkpoints import edit_json, needs_transformers, tiny_model
from helpers.mpirun import needs_mpi, on_ranks

pytestmark = [needs_mpi, needs_transformers]

# What the last of three ranks opens: a file and options. Then what all are told.
REFUSED = {
    "another mesh": (
        "same",
        {"mesh": "ep=3"},
        "the mesh differs from rank 0's: ep=3 here, but tp=3",
    ),
    "quantize": (
        "same",
        {"quantize": "int8"},
        "quantize differs from rank 0's: int8 here, but none",
    ),
    "cache": ("same", {"cache": "int8"}, "the option cache differs from rank 0's: int8 here"),
    "context": ("same", {"context": 99}, "the context differs from rank 0's: 99 tokens here"),
    "kernels": ("same", {"kernels": "reference"}, "the option kernels differs"),
    "precision": ("same", {"precision": "bfloat16"}, "the option precision differs"),
    "passes": (
        "same",
        {"fusion_switch_file": "switches"},
        "the list of passes that are off differs",
    ),
    "another family": ("llama", {}, "family differs from rank 0's: llama here, but mixtral there"),
    "another epsilon": ("epsilon", {}, "the model's graph differs from rank 0's: "),
    "another stop token": (
        "stop",
        {},
        "stop tokens differs from rank 0's: [9] here, but [2] there",
    ),
    "a fine-tuned matrix": ("matrix", {}, "the weight "),
    "a fine-tuned expert": ("expert", {}, "the weight "),
    "a fine-tuned norm": ("norm", {}, "the weight "),
    "no file": ("absent", {}, "absent"),
}
ACCEPTED = {
    "a copy elsewhere": ("copy", {}),
    "threads and memory": ("same", {"threads": 2, "memory_limit": "1G"}),
    "another instruction set": ("same", {"DOUGONG_ISA": "scalar"}),
}
SIZES = {"hidden_size": 192, "num_attention_heads": 6, "num_key_value_heads": 3}


def save_fine_tune(path, name, part):
    model = tiny_model("mixtral", **SIZES, num_local_experts=40)
    model.state_dict()[f"model.layers.1.{name}"][part] *= 1.001
    model.save_pretrained(path)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("differing")
    tiny_model("mixtral", **SIZES, num_local_experts=40).save_pretrained(folder / "same")
    tiny_model("llama", **SIZES).save_pretrained(folder / "llama")
    for name in ("copy", "epsilon", "stop"):
        shutil.copytree(folder / "same", folder / name)
    edit_json(folder / "epsilon" / "config.json", rms_norm_eps=2e-3)
    edit_json(folder / "stop" / "generation_config.json", eos_token_id=9)
    save_fine_tune(folder / "matrix", "self_attn.q_proj.weight", ...)
    save_fine_tune(folder / "expert", "mlp.experts.down_proj", 23)
    save_fine_tune(folder / "norm", "input_layernorm.weight", 101)
    (folder / "switches").write_text("dead-code:off\n")
    return folder


@pytest.fixture(scope="module")
def outcomes(folder):
    def arguments(name, options):
        paths = {key: folder / value for key, value in options.items() if key.endswith("file")}
        return folder / name, {"mesh": "tp=3", **options, **paths}

    cases = {
        name: [arguments("same", {}), arguments("same", {}), arguments(*row[:2])]
        for name, row in (REFUSED | ACCEPTED).items()
    }
    by_rank = on_ranks(3, rank_jobs.open_differently, cases)
    return {name: [one[name] for one in by_rank] for name in cases}


@pytest.mark.parametrize("name", REFUSED)
def test_every_rank_is_told_what_differs_and_where(name, outcomes):
    [message] = {message for message, _ in outcomes[name]}
    assert message.startswith("rank 2: ") and REFUSED[name][2] in message


@pytest.mark.parametrize("name", ACCEPTED)
def test_what_may_differ_leaves_every_rank_the_same_bits(name, outcomes, folder):
    expected = rank_jobs.logits_of_every_use(rank_jobs.opened(folder / "same"))
    for logits, _ in outcomes[name]:
        np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-4)
        np.testing.assert_array_equal(logits, outcomes[name][0][0])


def test_losing_an_instruction_set_gives_a_warning_on_rank_0(outcomes):
    [warning], *others = (warned for _, warned in outcomes["another instruction set"])
    assert "(rank 2)" in warning and not any(others)
    assert not any(warned for _, warned in outcomes["a copy elsewhere"])
