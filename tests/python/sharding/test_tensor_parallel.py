"""Checkpoints that are cut inside their layers: heads, widths, quantised blocks, the vocabulary."""

import functools
from collections import Counter

import gguf
import numpy as np
import pytest

import dougong
from helpers.checkpoints import (
    FAMILIES,
    TOKENS,
    decoder_feeds,
    expected_logits,
    gguf_tensors,
    needs_transformers,
    save_in_fp8,
    save_in_mxfp4,
    tiny_model,
    write_gguf,
)
from helpers.sharded import Mesh
from helpers.support import ROOT, command, ops_after

pytestmark = needs_transformers

# 2, 3 and 4 divide the heads and each width's blocks of 32, but not the key heads or vocabulary.
WIDE = {
    "vocab_size": 97,
    "num_attention_heads": 12,
    "hidden_size": 96,
    "head_dim": 32,
    "intermediate_size": 384,
    "moe_intermediate_size": 384,
    "shared_expert_intermediate_size": 384,
}
OWN = {
    "deepseek_v3": {"num_key_value_heads": 12, "head_dim": 8, "v_head_dim": 32},
    "olmoe": {"hidden_size": 384},
}
EXACT = {"cache": "float32", "precision": "float32"}


@functools.cache
def wide_model(family):
    return tiny_model(family, **WIDE | OWN.get(family, {}))


def in_blocks(model, path, kind_of=lambda name: "Q4_0"):
    def quantised(name, array):
        kind = gguf.GGMLQuantizationType[kind_of(name)]
        return gguf.quants.quantize(array, kind), kind

    tensors = {
        name: quantised(name, array)
        for name, array in gguf_tensors(model).items()
        if array.ndim > 1 and array.shape[-1] % 32 == 0 and name.endswith(".weight")
    }
    return write_gguf(model, path, tensors=tensors)


def logits_of(session):
    return session.run(["logits"], decoder_feeds(session))[0]


def run_cut(path, ranks, options=EXACT):
    """The logits, and rank 0's operators."""
    with Mesh(path, {"tp": ranks}, options=options) as mesh:
        first, *others = mesh.on_all(lambda rank: logits_of(mesh.sessions[rank]))
        assert all(np.array_equal(first, each) for each in others)
        return first, ops_after(mesh.sessions[0])


def assert_all_is_cut(path, ranks, layers, options=EXACT):
    plan = dougong.spmd.plan(path, mesh={"tp": ranks}, options=options, strict=True)
    kinds = Counter(each["kind"] for each in plan["collectives"])
    assert kinds == {"all-reduce": 2 * layers + 1, "all-gather": 1}
    assert plan["weight_bytes_per_rank"] < plan["weight_bytes"] * (1 / ranks + 0.15)


def assert_as_one_process(path, ranks):
    logits, ops = run_cut(path, ranks, EXACT)
    alone = dougong.InferenceSession(path, options=EXACT)
    np.testing.assert_allclose(logits, logits_of(alone), rtol=0, atol=1e-4)
    for op in ("GroupedLinear", "GroupedMatmul", "MoeInitRoutingV3", "DequantizeBlocks"):
        assert ops.get(op, 0) <= ops_after(alone).get(op, 0), op


@pytest.mark.parametrize("family", FAMILIES)
def test_a_folder_gives_the_logits_of_transformers(family, tmp_path):
    model = wide_model(family)
    model.save_pretrained(tmp_path)
    for ranks in (2, 3, 4):
        assert_all_is_cut(tmp_path, ranks, model.config.num_hidden_layers)
        logits, _ = run_cut(tmp_path, ranks)
        np.testing.assert_allclose(logits, expected_logits(model), rtol=0, atol=1e-4)


@pytest.mark.parametrize("family", ["phi3", "granitemoe", "qwen2_moe", "gpt_oss", "deepseek_v3"])
def test_gguf_is_cut_between_its_blocks_and_stays_packed(family, tmp_path):
    path = in_blocks(wide_model(family), tmp_path / "model.gguf")
    for ranks in (2, 3, 4):
        assert_all_is_cut(path, ranks, layers=2)
        assert_as_one_process(path, ranks)


def test_gates_and_ups_of_different_types(tmp_path):
    path = in_blocks(
        wide_model("mixtral"),
        tmp_path / "model.gguf",
        lambda name: "Q8_0" if "gate_exps" in name else "Q4_0",
    )
    assert_all_is_cut(path, 3, layers=2)
    assert_as_one_process(path, 3)


@pytest.mark.parametrize(
    ("family", "save", "ranks"), [("qwen3_moe", save_in_fp8, 3), ("gpt_oss", save_in_mxfp4, 4)]
)
def test_folders_of_narrow_floats(family, save, ranks, tmp_path):
    save(wide_model(family), tmp_path)
    assert_all_is_cut(tmp_path, ranks, layers=2)
    assert_as_one_process(tmp_path, ranks)


def test_weights_that_are_quantised_as_they_are_read(tmp_path):
    wide_model("granitemoe").save_pretrained(tmp_path)
    options = {"cache": "float32", "quantize": "int4"}
    assert_all_is_cut(tmp_path, 2, 2, options)
    logits, _ = run_cut(tmp_path, 2, options)
    alone = logits_of(dougong.InferenceSession(tmp_path, options=options))
    # An activation that rounds the other way changes later tokens a little.
    assert np.median(np.abs(logits - alone)) < 1e-2
    np.testing.assert_allclose(logits[0], alone[0], rtol=0, atol=1e-4)


@pytest.mark.parametrize(("ranks", "key_heads"), [(2, 1), (3, 2), (4, 1), (12, 1)])
def test_a_rank_has_only_the_key_heads_of_its_queries(ranks, key_heads, tmp_path):
    wide_model("qwen3").save_pretrained(tmp_path)
    with Mesh(tmp_path, {"tp": ranks}) as mesh:
        assert {session.get_inputs()[-1].shape[1] for session in mesh.sessions} == {key_heads}
    plan = dougong.spmd.plan(tmp_path, mesh={"tp": ranks})
    keys = next(each for each in plan["tensors"] if "k_proj.weight" in each["name"])
    assert keys["local_shape"] == [key_heads * WIDE["head_dim"], WIDE["hidden_size"]]


@pytest.mark.parametrize(
    ("family", "ranks", "message"),
    [
        ("llama", 3, "attention stays whole: tp=3 does not divide its 4 heads"),
        (
            "llama",
            2,
            "a feed-forward pair stays whole: tp=2 does not divide the 3 quantised blocks",
        ),
        ("mixtral", 2, "each expert stays whole: tp=2 does not divide the 3 quantised blocks"),
    ],
)
def test_a_size_that_does_not_divide_is_named(family, ranks, message, tmp_path):
    path = in_blocks(tiny_model(family), tmp_path / "model.gguf")
    with pytest.warns(dougong.Warning, match=message):
        assert_as_one_process(path, ranks)
    with pytest.raises(dougong.Error, match=message):
        dougong.spmd.plan(path, mesh={"tp": ranks}, strict=True)


@pytest.mark.parametrize(("others", "effect"), [({}, "used as tp"), ({"tp": 2}, "given no role")])
def test_an_axis_in_capitals_is_questioned(others, effect):
    with pytest.warns(dougong.Warning, match=f'"PP" is {effect}; did you mean "pp"'):
        dougong.spmd.plan(ROOT / "tests/fixtures/deepseek-v3", mesh={"PP": 2} | others)


@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
def test_a_weight_with_a_short_last_block_stays_whole_and_packed(family, tmp_path):
    save_in_fp8(tiny_model(family, intermediate_size=80, moe_intermediate_size=80), tmp_path)
    with pytest.warns(dougong.Warning, match="tp=2 does not divide .* last block is not full"):
        assert_as_one_process(tmp_path, 2)


def test_the_report_gives_the_stored_size_of_a_whole_weight(tmp_path):
    """Q4_0 has 18 bytes for 32 elements."""
    path = in_blocks(tiny_model("llama"), tmp_path / "model.gguf")
    assert "float32[64, 96], stored in 3.375 KiB" in command("shard", path, "--mesh=tp=2").stdout


def test_a_token_outside_the_vocabulary_is_refused_on_every_rank(tmp_path):
    wide_model("llama").save_pretrained(tmp_path)
    with Mesh(tmp_path, {"tp": 2}, options=EXACT) as mesh:
        feeds = decoder_feeds(mesh.sessions[0], [*TOKENS[:3], WIDE["vocab_size"]])
        with pytest.raises(dougong.Error, match=r"embed_tokens.*97"):
            mesh.run(feeds)
