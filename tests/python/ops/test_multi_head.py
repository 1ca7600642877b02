"""ONNX Runtime's MultiHeadAttention, Attention and QAttention against itself."""

import numpy as np
import pytest

import dougong
from helpers.support import (
    assert_same,
    check,
    node_model,
    open_session,
    randn,
    run_dougong,
    run_onnxruntime,
    with_free_lengths,
)

MICROSOFT = "com.microsoft"

# ---- MultiHeadAttention ----

TOKENS = np.int32([[1, 1, 1, 0, 1], [1, 1, 0, 0, 0]])
MULTI_HEAD = {  # the inputs after the query, and the attributes
    "bias": ([randn(2, 5, 16), randn(2, 5, 24), randn(56)], {"scale": 0.2}),
    "masks": ([randn(2, 5, 16), randn(2, 5, 24), None, TOKENS, randn(1, 2, 3, 5)], {}),
    "cached keys": ([randn(2, 2, 5, 8), randn(2, 2, 5, 8, seed=1), randn(48), TOKENS], {}),
    "lengths": ([*randn(2, 2, 5, 16), None, np.int32([5, 2])], {}),
    "lengths and more": ([*randn(2, 2, 5, 16), None, np.int32([3, 0, 0, 3, 6, 0, 5, 10])], {}),
    "mask for each query": ([*randn(2, 2, 5, 16), None, np.int32(randn(2, 3, 5) > 0)], {}),
    "decoder": (
        [*randn(2, 2, 3, 16), None, TOKENS, None, *randn(2, 2, 2, 2, 8)],
        {"unidirectional": 1, "outputs": 3},
    ),
}


def multi_head(inputs, attributes):
    inputs = [randn(2, 3, 16), *inputs]
    return node_model("MultiHeadAttention", inputs, domain=MICROSOFT, num_heads=2, **attributes)


@pytest.mark.parametrize("form", MULTI_HEAD)
def test_multi_head_attention(form):
    check(*multi_head(*MULTI_HEAD[form]), oracle=run_onnxruntime)
    check(*with_free_lengths(*multi_head(*MULTI_HEAD[form])), oracle=run_onnxruntime)


@pytest.mark.parametrize("queries", [1, 2, 5, 7])
@pytest.mark.parametrize(
    "rest",
    [
        [*randn(2, 2, 5, 16)],
        [*randn(2, 2, 2, 5, 8), None, TOKENS],
        [*randn(2, 2, 5, 16), None, None, None, *randn(2, 2, 2, 3, 8)],
    ],
    ids=["plain", "cached keys", "past"],
)
def test_unidirectional_attention_with_any_number_of_queries(rest, queries):
    attributes = {"num_heads": 2, "unidirectional": 1, "outputs": 3 if len(rest) > 4 else 1}
    case = node_model(
        "MultiHeadAttention", [randn(2, queries, 16), *rest], domain=MICROSOFT, **attributes
    )
    check(*case, oracle=run_onnxruntime)
    check(*with_free_lengths(*case), oracle=run_onnxruntime)


def test_the_scores_of_multi_head_attention():
    inputs = [*randn(2, 2, 3, 16), None, TOKENS, randn(1, 2, 3, 5), *randn(2, 2, 2, 2, 8)]
    model, feeds = multi_head(inputs, {"unidirectional": 1, "outputs": 4})
    model.graph.output[3].type.tensor_type.elem_type = 1  # ONNX Runtime does not infer it
    check(model, feeds, oracle=run_onnxruntime)


def test_multi_head_attention_in_halves():
    inputs = [x.astype(np.float16) for x in (*randn(3, 2, 5, 16), randn(48))]
    attributes = {"num_heads": 2, "mask_filter_value": -1e9, "domain": MICROSOFT}
    model, feeds = node_model(
        "MultiHeadAttention", [*inputs, TOKENS * np.int32([[1], [0]])], **attributes
    )
    check(model, feeds, oracle=run_onnxruntime)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    "masks",
    [[TOKENS[:, :3]], [TOKENS[:, :1]], [None, randn(1, 2, 3, 4)], [None, randn(1, 2, 3, 1)]],
)
def test_a_mask_that_is_shorter_than_the_keys_is_refused(masks, optimize):
    case = multi_head([*randn(2, 2, 5, 16), None, *masks], {})
    with pytest.raises(dougong.Error, match=r"(key_padding_mask|attention_bias) has shape"):
        run_dougong(*case, optimize=optimize)
    with pytest.raises(dougong.Error, match='node "node"'):
        run_dougong(*with_free_lengths(*case), optimize=optimize)


@pytest.mark.parametrize("bias", [None, randn(48)])
@pytest.mark.parametrize("packed", [2, 3])
def test_packed_inputs_which_only_its_gpu_kernels_take(packed, bias):
    qkv = list(randn(3, 2, 5, 16))
    attributes = {"num_heads": 2, "domain": MICROSOFT}
    expected = run_onnxruntime(
        *node_model("MultiHeadAttention", [*qkv, bias, TOKENS], **attributes)
    )
    together = np.stack([x.reshape(2, 5, 2, 8) for x in qkv[-packed:]], axis=3)
    inputs = [*qkv[:-packed], together, *[None] * (packed - 1), bias, TOKENS]
    assert_same(run_dougong(*node_model("MultiHeadAttention", inputs, **attributes)), expected)


def with_buffers(new, past, sources):
    inputs = [*randn(3, 6, new, 16), randn(48), None, None, *randn(2, 6, 2, 9, 8)]
    inputs += [np.int32([past]), sources]
    attributes = {"num_heads": 2, "unidirectional": 1, "outputs": 3}
    return node_model("MultiHeadAttention", inputs, domain=MICROSOFT, **attributes)


@pytest.mark.parametrize("past", [1, 5, 8])
@pytest.mark.parametrize("beams", [1, 3])
def test_beam_search_follows_the_cache_indirection(beams, past):
    sources = np.random.default_rng(0).integers(0, beams, (6 // beams, beams, 9), np.int32)
    model, feeds = with_buffers(1, past, sources)
    expected = run_onnxruntime(model, feeds)
    caches = {"y1": feeds["x6"], "y2": feeds["x7"]}
    assert_same(check(model, feeds, oracle=run_onnxruntime).run(None, feeds, out=caches), expected)


@pytest.mark.parametrize("sources", [None, np.int32([[[0] * 9, [1] * 9]] * 3)])
@pytest.mark.parametrize(("new", "past"), [(4, 0), (1, 5), (3, 6)])
def test_buffers_give_what_a_growing_cache_does(new, past, sources):
    model, feeds = with_buffers(new, past, sources)
    y, *presents = open_session(model).run(None, feeds)
    growing = [feeds[f"x{i}"] for i in range(4)] + [None, None]
    growing += [feeds[name][:, :, :past] for name in ("x6", "x7")]
    attributes = {"num_heads": 2, "unidirectional": 1, "outputs": 3, "domain": MICROSOFT}
    expected = run_onnxruntime(*node_model("MultiHeadAttention", growing, **attributes))
    assert_same([y, *(x[:, :, : past + new] for x in presents)], expected)


# ---- Attention and QAttention, which have the projections too ----


def random_masks(rng, queries, keys):
    lengths = rng.integers(keys // 2 + 1, keys + 1, 3)
    masks = [
        None,
        lengths,
        np.concatenate([lengths, lengths // 2]),
        np.concatenate([lengths, np.ones(8)]),
        rng.random((3, keys)) < 0.7,
        rng.random((3, queries, keys)) < 0.7,
        np.zeros((3, 1)),
    ]
    masks[4][:, 0] = masks[5][..., 0] = True  # else float32 leaves little of the scores
    return [mask if mask is None else np.int32(mask) for mask in masks]


def attention(inputs, op="Attention", **attributes):
    return node_model(op, inputs, domain=MICROSOFT, **{"num_heads": 2, **attributes})


@pytest.mark.parametrize("seed", range(56))
def test_attention(seed):
    rng = np.random.default_rng(seed)
    queries, past = int(rng.choice([1, 5, 40])), int(rng.choice([0, 0, 6]))
    widths = [16, 16, 16 if past else int(rng.choice([16, 24]))]
    form, is_causal = seed % 7, int(rng.integers(2))
    inputs = [
        randn(3, queries, 12),
        randn(12, sum(widths)) / 3,
        randn(sum(widths)),
        random_masks(rng, queries, past + queries)[form],
        randn(2, 3, 2, past, 8) if past else None,
        randn(1, 2, queries, queries) if not past and rng.integers(2) else None,
    ]
    attributes = {
        "unidirectional": is_causal,
        "scale": float(rng.choice([0, 0.2])),
        "mask_filter_value": float(rng.choice([-1e4, np.finfo(np.float32).min])),
        "outputs": 2 if past or (widths[2] == 16 and rng.integers(2)) else 1,
        "constants": (1, 2) if rng.integers(2) else (),
    } | ({"qkv_hidden_sizes": widths} if widths[2] != 16 else {})
    # Before its first key, a causal query sees only scores near -10000.
    tolerance = 5e-3 if form == 2 and is_causal else 1e-5
    check(*attention(inputs, **attributes), oracle=run_onnxruntime, atol=tolerance)
    if form != 6:
        case = with_free_lengths(*attention(inputs, **attributes))
        check(*case, oracle=run_onnxruntime, atol=tolerance)


def test_a_mask_for_the_longest_sequence_which_only_its_gpu_kernel_takes():
    mask = np.int32(randn(3, 1, 12, 12) > -0.5)
    inputs = [randn(3, 4, 12), randn(12, 48) / 3, randn(48), mask, randn(2, 3, 2, 5, 8)]
    actual = run_dougong(*attention(inputs, outputs=2))
    inputs[3] = mask[:, 0, 5:9, :9]
    assert_same(actual, run_onnxruntime(*attention(inputs, outputs=2)))


@pytest.mark.parametrize("seed", range(14))
def test_quantised_attention(seed):
    rng = np.random.default_rng(seed)
    dtype, columns, past = (
        [np.int8, np.uint8][seed % 2],
        rng.choice([1, 48]),
        int(rng.choice([0, 6])),
    )
    shape = [] if columns == 1 else [columns]
    inputs = [
        rng.integers(0, 256, (3, 5, 12), np.uint8),
        rng.integers(0, 64, (12, 48), dtype),  # so that no sum saturates in ONNX Runtime
        randn(48),
        np.float32(0.01),
        np.float32(rng.uniform(0.01, 0.02, shape)),
        random_masks(rng, 5, past + 5)[seed % 7],
        np.uint8(120),
        rng.integers(28, 36, shape, dtype),
        randn(2, 3, 2, past, 8) if past else None,
    ]
    attributes = {"unidirectional": int(past > 0), "outputs": 2 if past else 1}
    case = attention(inputs, "QAttention", constants=(1, 2, 4, 7), **attributes)
    check(*case, oracle=run_onnxruntime)


PROJECTED = [randn(3, 5, 12), randn(12, 48), randn(48)]
REFUSALS = {
    "key_padding_mask": multi_head([*randn(2, 2, 5, 16), None, np.int32([5, 2, 1])], {}),
    "key has shape": multi_head([randn(2, 5, 2, 3, 8)], {}),
    "2 tokens at write index 8": with_buffers(2, 8, None),
    "index 3 is out of range": with_buffers(1, 4, np.full((2, 3, 9), 3, np.int32)),
    "for 5 heads": attention(PROJECTED, num_heads=5),
    "of qkv_hidden_sizes": attention(PROJECTED, qkv_hidden_sizes=[16, 16, 8]),
    "mask_index has shape": attention([*PROJECTED, np.int32([5, 5])]),
    "past has shape": attention([*PROJECTED, None, randn(3, 3, 2, 4, 8)]),
    "do_rotary 1": attention(PROJECTED, do_rotary=1),
    "past_present_share_buffer 1": attention(PROJECTED, past_present_share_buffer=1),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(message):
    with pytest.raises(dougong.Error, match=message):
        run_dougong(*REFUSALS[message])
