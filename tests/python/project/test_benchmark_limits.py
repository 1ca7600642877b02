"""The benchmark's limits count no more than a step must do, in its fastest arithmetic."""

import numpy as np
import pytest
from gguf import GGMLQuantizationType, GGUFWriter, quantize

from bench.language.work import work_of_step

WIDTH = 32
MATRICES = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_up", "ffn_down")


def write_two_layers(path, kind, experts=0):
    kind = GGMLQuantizationType[kind]
    matrix = quantize(np.ones((WIDTH, WIDTH), np.float32), kind)
    writer = GGUFWriter(path, "llama")
    writer.add_block_count(2)
    for name in ["token_embd", *(f"blk.{layer}.{name}" for layer in (0, 1) for name in MATRICES)]:
        writer.add_tensor(f"{name}.weight", matrix, raw_dtype=kind)
    if experts:
        writer.add_expert_count(experts)
        writer.add_expert_used_count(1)
        for layer in (0, 1):
            writer.add_tensor(f"blk.{layer}.ffn_up_exps.weight", np.stack([matrix] * experts))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_the_last_layer_needs_only_keys_and_values_of_earlier_tokens(tmp_path):
    path = write_two_layers(tmp_path / "model.gguf", "F32")
    work = work_of_step(path, sequences=1, depth=0, length=10)
    assert work.operations == 2 * WIDTH**2 * (10 * (6 + 2) + (4 + 1))
    assert work.attention_operations == 4 * WIDTH * (sum(range(1, 11)) + 10)
    assert work.weight_bytes == 4 * WIDTH**2 * 13


@pytest.mark.parametrize(("counted", "read"), [(0, 1), (2.5, 2.5)])
def test_a_batch_reads_no_more_experts_than_were_counted(tmp_path, counted, read):
    path = write_two_layers(tmp_path / "model.gguf", "F32", experts=4)
    work = work_of_step(path, sequences=8, depth=0, length=1, experts=counted)
    assert work.weight_bytes == 4 * WIDTH**2 * (13 + 2 * read)


@pytest.mark.parametrize(
    ("kind", "arithmetic"),
    [("F16", "float32"), ("BF16", "bfloat16"), ("Q8_0", "int8"), ("Q4_0", "int4")],
)
def test_weights_are_held_to_their_own_peak(tmp_path, kind, arithmetic):
    path = write_two_layers(tmp_path / "model.gguf", kind)
    assert work_of_step(path, sequences=1, depth=0, length=1).arithmetic == arithmetic
