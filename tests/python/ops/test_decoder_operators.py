"""Attention against ONNX's reference, and ONNX Runtime's decoder operators against itself."""

import ml_dtypes
import numpy as np
import pytest

import dougong
from helpers.support import assert_same, check, node_model, randn, run_dougong, run_onnxruntime

MICROSOFT = "com.microsoft"


# ---- Attention ----


@pytest.mark.parametrize("seed", range(40))
def test_attention(seed):
    """ONNX's node tests are all small. These lengths reach blocks of keys and skipped tiles."""
    rng = np.random.default_rng(seed)
    batch, key_heads, group = rng.integers(1, 4, 3).tolist()
    queries, keys = int(rng.choice([1, 1, 5, 70, 150])), int(rng.choice([1, 70, 150, 600]))
    q = randn(batch, key_heads * group, queries, 8)
    k, v = randn(batch, key_heads, keys, 8, seed=1), randn(batch, key_heads, keys, 20)
    past = [randn(batch, key_heads, 33, 8), randn(batch, key_heads, 33, 20)]
    cache = [[], past, [None, None, rng.integers(0, keys + 1, batch)]][seed % 3]
    total = keys + 33 * (cache is past)
    masks = [None, randn(queries, total), rng.random((batch, 1, queries, total)) < 0.7]
    model, feeds = node_model(
        "Attention",
        [q, k, v, masks[rng.integers(3)], *cache],
        outputs=3 if cache is past else 1,
        opset=25,
        is_causal=int(rng.integers(2)),
        left_window_size=int(rng.choice([-1, -1, 0, 40, 2**63 - 1])),
        softcap=float(rng.choice([0, 0, 3])),
    )
    check(model, feeds)


def test_padding_of_a_cache_is_never_read():
    q, k, v = randn(2, 4, 3, 8), randn(2, 2, 50, 8), randn(2, 2, 50, 8, seed=1)
    model, feeds = node_model("Attention", [q, k, v, None, None, None, np.int64([7, 40])], opset=24)
    expected = check(model, feeds).run(None, feeds)
    for cache in (k, v):
        cache[0, :, 7:] = cache[1, :, 40:] = np.nan
    assert_same(run_dougong(model, feeds), expected, rtol=0, atol=0)


# ---- GroupQueryAttention ----


def group_query(new, capacity, tokens, total, *, packed=False, pairs=0, extra=(), **attributes):
    """`tokens` are those of each sequence after the step."""
    batch = len(tokens)
    qkv = [randn(batch, new, heads * 32, seed=i) for i, heads in enumerate([6, 2, 2])]
    past = [randn(batch, 2, capacity, 32, seed=i) for i in range(2)] if capacity else [None] * 2
    tables = [function(randn(400, pairs)) if pairs else None for function in (np.cos, np.sin)]
    inputs = [np.concatenate(qkv, axis=-1), None, None] if packed else qkv
    inputs += [*past, np.int32(tokens) - 1, np.int32(total), *tables, *extra]
    attributes = {"num_heads": 6, "kv_num_heads": 2, "do_rotary": int(pairs > 0), **attributes}
    return node_model("GroupQueryAttention", inputs, outputs=3, domain=MICROSOFT, **attributes)


STEPS = {  # new tokens, past capacity, tokens, total
    "prompt": (40, 0, [40, 40], 40),
    "prompt into a buffer": (9, 32, [9, 9], 9),
    "growing": (1, 300, [301, 301], 301),
    "growing and ragged": (1, 20, [21, 12], 21),
    "preallocated": (1, 64, [5, 30], 30),
    "later chunk": (30, 17, [47], 47),
    "later chunk into a buffer": (4, 32, [12], 12),
}

OPTIONS = {
    "plain": {},
    "packed rotary": {"packed": True, "pairs": 16},
    "partly rotary": {"pairs": 8, "rotary_interleaved": 1},
    "window": {"local_window_size": 6, "scale": 0.3, "softcap": 2.0},
    "not causal": {"causal": 0},
}


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("step", STEPS)
def test_group_query_attention(step, options):
    check(*group_query(*STEPS[step], **OPTIONS[options]), oracle=run_onnxruntime)


@pytest.mark.parametrize("step", STEPS)
def test_group_query_attention_with_positions_and_bias(step):
    new, _, tokens, total = STEPS[step]
    positions = np.random.default_rng(0).integers(0, 100, (len(tokens), new))
    extra = [positions, randn(1, 6, new, total)]
    check(*group_query(*STEPS[step], pairs=16, extra=extra), oracle=run_onnxruntime)


def test_prompt_that_is_padded_on_the_right():
    model, feeds = group_query(10, 0, [10, 6], 10, pairs=16)
    actual, expected = run_dougong(model, feeds), run_onnxruntime(model, feeds)
    assert_same([y[0] for y in actual], [y[0] for y in expected])
    assert_same([y[1, ..., :6, :] for y in actual], [y[1, ..., :6, :] for y in expected])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_group_query_attention_in_halves(dtype):
    def convert(model, feeds, dtype):
        inputs = [feeds[name] for name in model.graph.node[0].input]
        inputs = [x if x.dtype.kind == "i" else x.astype(dtype) for x in inputs]
        attributes = {"num_heads": 6, "kv_num_heads": 2, "do_rotary": 1, "domain": MICROSOFT}
        return node_model("GroupQueryAttention", inputs, outputs=3, **attributes)

    narrow = convert(*group_query(*STEPS["preallocated"], pairs=16), dtype)
    expected = run_onnxruntime(*convert(*narrow, np.float32))
    assert_same(run_dougong(*narrow), [y.astype(dtype) for y in expected])


# ---- MultiHeadAttention ----

TOKENS = np.int32([[1, 1, 1, 0, 1], [1, 1, 0, 0, 0]])
MULTI_HEAD = {  # the inputs after the query, and the attributes
    "bias": ([randn(2, 5, 16), randn(2, 5, 24), randn(56)], {"scale": 0.2}),
    "masks": ([randn(2, 5, 16), randn(2, 5, 24), None, TOKENS, randn(1, 2, 3, 5)], {}),
    "cached keys": ([randn(2, 2, 5, 8), randn(2, 2, 5, 8, seed=1), randn(48), TOKENS], {}),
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


# ---- ONNX Runtime's RotaryEmbedding ----


def rotary(shape, positions, pairs, **attributes):
    inputs = [randn(*shape), np.int64(positions), randn(9, pairs), randn(9, pairs, seed=1)]
    return node_model("RotaryEmbedding", inputs, domain=MICROSOFT, **attributes)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [[4], [[0, 8, 2], [5, 5, 1]]])
@pytest.mark.parametrize(
    ("shape", "pairs", "attributes"),
    [
        ((2, 3, 120), 20, {}),
        ((2, 4, 3, 40), 20, {}),
        ((2, 3, 120), 4, {"num_heads": 5, "rotary_embedding_dim": 8}),
    ],
)
def test_rotary_embedding(shape, pairs, attributes, positions, interleaved):
    model, feeds = rotary(shape, positions, pairs, interleaved=interleaved, **attributes)
    check(model, feeds, oracle=run_onnxruntime)


# ---- Refusals ----


def attention(*rest, k=(1, 2, 5, 8), **attributes):
    inputs = [randn(1, 4, 3, 8), randn(*k), randn(*k), *rest]
    return node_model("Attention", inputs, opset=25, **attributes)


def scatter(start, length=2, **attributes):
    inputs = [randn(1, 4, 3), randn(1, length, 3), np.int64([start])]
    return node_model("TensorScatter", inputs, opset=24, **attributes)


REFUSALS = {
    "4 heads of queries do not divide among 3": attention(k=(1, 3, 5, 8)),
    "do not fit": attention(k=(1, 2, 5, 7)),
    "attn_mask": attention(randn(3, 6)),
    "must come together": attention(None, randn(1, 2, 5, 8)),
    r"nonpad_kv_seqlen\[0\] is 6, with 5 keys": attention(None, None, None, np.int64([6])),
    "qk_matmul_output_mode 4": attention(qk_matmul_output_mode=4),
    "q_num_heads": node_model("Attention", [randn(1, 2, 8)] * 3, opset=23),
    r"seqlens_k\[1\] is 30": group_query(1, 64, [5, 31], 30),
    "a past cache of 4": group_query(1, 4, [9], 9),
    "total_sequence_length is 2, but 3": group_query(3, 0, [2], 2),
    "position 400 is out of range": group_query(1, 400, [401], 401, pairs=8),
    "17 angles": group_query(1, 4, [5], 5, pairs=17),
    "head_sink": group_query(1, 4, [5], 5, extra=[None, None, randn(6)]),
    "smooth_softmax 1": group_query(1, 4, [5], 5, smooth_softmax=1),
    "k_quant_type": group_query(1, 4, [5], 5, k_quant_type="PER_TENSOR"),
    "key_padding_mask": multi_head([*randn(2, 2, 5, 16), None, np.int32([5, 2])], {}),
    "position 9 is out of range": rotary((1, 3, 8), [7], 4),
    "position -1 is out of range": rotary((1, 1, 8), [[-1]], 4),
    "heads of depth 6": rotary((1, 3, 8), [0], 3),
    "is_packed_batching": rotary((1, 3, 8), [0], 4, is_packed_batching=1),
    "2 tokens at write index 3": scatter(3),
    "length 5 does not fit": scatter(0, length=5),
    'mode "ring"': scatter(0, mode="ring"),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(message):
    with pytest.raises(dougong.Error, match=message):
        run_dougong(*REFUSALS[message])
