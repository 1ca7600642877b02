"""Attention against ONNX's reference, and ONNX Runtime's decoder operators against itself."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest

import dougong
from helpers.support import (
    assert_same,
    check,
    command,
    ints,
    node_model,
    open_session,
    parse,
    randn,
    run_dougong,
    run_onnxruntime,
    with_free_lengths,
)

MICROSOFT = "com.microsoft"
LOWEST = np.finfo(np.float32).min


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


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("past", [[], [randn(1, 2, 4, 8)] * 2])
@pytest.mark.parametrize("mask", [np.zeros((3, 1), np.float32), np.ones((1, 1, 1, 1), bool)])
def test_a_mask_of_opset_23_is_broadcast_along_the_keys(mask, past, optimize):
    qkv = [randn(1, 2, 3, 8), randn(1, 2, 5, 8), randn(1, 2, 5, 8, seed=1)]
    expected = run_dougong(*node_model("Attention", [*qkv, None, *past], opset=23))
    masked = node_model("Attention", [*qkv, mask, *past], opset=23)
    assert_same(run_dougong(*masked, optimize=optimize), expected)
    assert_same(run_dougong(*with_free_lengths(*masked), optimize=optimize), expected)


def test_padding_of_a_cache_is_never_read():
    q, k, v = randn(2, 4, 3, 8), randn(2, 2, 50, 8), randn(2, 2, 50, 8, seed=1)
    model, feeds = node_model("Attention", [q, k, v, None, None, None, np.int64([7, 40])], opset=24)
    expected = check(model, feeds).run(None, feeds)
    for cache in (k, v):
        cache[0, :, 7:] = cache[1, :, 40:] = np.nan
    assert_same(run_dougong(model, feeds), expected, rtol=0, atol=0)


# ---- GroupQueryAttention ----


def group_query(
    new,
    capacity,
    tokens,
    total,
    *,
    packed=False,
    pairs=0,
    extra=(),
    dtype=np.float32,
    bits=0,
    **attributes,
):
    """`tokens` are those of each sequence after the step."""
    batch = len(tokens)
    qkv = [randn(batch, new, heads * 32, seed=i) for i, heads in enumerate([6, 2, 2])]
    past = [randn(batch, 2, capacity, 32, seed=i) for i in range(2)] if capacity else [None] * 2
    tables = [function(randn(400, pairs)) if pairs else None for function in (np.cos, np.sin)]
    past = [np.int8(30 * x.clip(-4, 4)) for x in past] if bits else past
    past = [x[..., :16].astype(np.uint8) for x in past] if bits == 4 else past
    inputs = [np.concatenate(qkv, axis=-1), None, None] if packed else qkv
    inputs += [*past, np.int32(tokens) - 1, np.int32(total), *tables, *extra]
    inputs = [x if x is None or x.dtype.kind != "f" else x.astype(dtype) for x in inputs]
    attributes = {"num_heads": 6, "kv_num_heads": 2, "do_rotary": int(pairs > 0), **attributes}
    outputs = 4 if "qk_output" in attributes else 3
    return node_model(
        "GroupQueryAttention", inputs, outputs=outputs, domain=MICROSOFT, **attributes
    )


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
    "smooth": {"smooth_softmax": 1, "local_window_size": 6},
    "sink": {"extra": [None, None, randn(6)]},
    "scores": {"qk_output": 1, "softcap": 2.0},
    "probabilities": {"qk_output": 2, "local_window_size": 6},
    "idle settings": {"qk_norm_epsilon": 1e-6, "k_norm_epsilon": 0.1, "kv_cache_bit_width": 0},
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


@pytest.mark.parametrize("options", [{}, {"causal": 0}, {"softcap": 2.0}, {"local_window_size": 6}])
@pytest.mark.parametrize("step", [*STEPS.values(), (1, 0, [1], 1)])
def test_a_query_whose_keys_all_have_the_lowest_bias(step, options):
    new, _, _, total = step
    bias = randn(1, 6, new, total)
    bias[:, ::2] = bias[..., :3] = LOWEST
    check(*group_query(*step, extra=[None, bias], **options), oracle=run_onnxruntime)


@pytest.mark.parametrize("new", [1, 3])
def test_a_layer_that_shares_a_cache_brings_no_keys(new):
    model, feeds = group_query(new, 9, [9], 9, pairs=16)
    inputs = [feeds[name] for name in model.graph.node[0].input]
    inputs[1:3] = [x[:, :0] for x in inputs[1:3]]
    attributes = {"num_heads": 6, "kv_num_heads": 2, "do_rotary": 1, "domain": MICROSOFT}
    check(
        *node_model("GroupQueryAttention", inputs, outputs=3, **attributes), oracle=run_onnxruntime
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    "step", ["prompt into a buffer", "preallocated", "later chunk into a buffer"]
)
def test_one_buffer_for_past_and_present_keeps_what_lies_beyond(step, dtype):
    model, feeds = group_query(*STEPS[step], pairs=16, dtype=dtype)
    expected = run_onnxruntime(model, feeds)
    caches = {"y1": feeds["x3"], "y2": feeds["x4"]}
    for cache, present in zip(caches.values(), expected[1:], strict=True):
        for sequence, tokens in enumerate(STEPS[step][2]):
            cache[sequence, :, tokens:] = present[sequence, :, tokens:] = np.nan
    assert_same(open_session(model).run(None, feeds, out=caches), expected)


def test_a_cache_that_is_too_short_for_the_step_is_left_alone():
    model, feeds = group_query(*STEPS["growing"])
    past = feeds["x3"].copy()
    with pytest.raises(dougong.Error, match='output "y1" is'):
        open_session(model).run(None, feeds, out={"y1": feeds["x3"]})
    assert_same(feeds["x3"], past, rtol=0, atol=0)


def with_quantised_cache(step, kind, scales, bits=8, **settings):
    settings |= {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
    extra = [None, None, None, *(0.03 + 0.01 * abs(randn(2, *scales))) * (8 if bits == 4 else 1)]
    return group_query(*step, pairs=16, extra=extra, bits=bits, **settings)


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize(("kind", "scales"), [("PER_TENSOR", [1]), ("PER_CHANNEL", [1, 2, 1, 32])])
@pytest.mark.parametrize("step", [name for name, step in STEPS.items() if step[1]])
def test_a_quantised_cache(step, kind, scales, bits):
    check(*with_quantised_cache(STEPS[step], kind, scales, bits), oracle=run_onnxruntime)


SLIDING_STEPS = {  # for a window of 6
    "short prompt": (4, 9, [4, 4], 4),
    "long prompt": (23, 9, [23, 23], 23),
    "ragged": (1, 9, [3, 9, 10, 11, 30], 30),
    "between evictions": (1, 9, [11, 31], 31),
    "no slack": (1, 6, [6, 7, 20], 20),
    "long chunk": (14, 8, [31], 31),
}
SLIDING = {"sliding_window_cache": 1, "local_window_size": 6}


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("form", ["plain", "bias", "halves", "padded", 8, 4])
@pytest.mark.parametrize("step", SLIDING_STEPS)
def test_a_sliding_cache(step, form, in_place):
    step = new, capacity, tokens, total = SLIDING_STEPS[step]
    valid = [max(new - 2, 1) if form == "padded" else new] * len(tokens)
    extra = {"bias": [None, randn(1, 6, new, total)], "padded": [*[None] * 7, np.int32(valid)]}
    dtype = np.float16 if form == "halves" else np.float32
    if form in (8, 4):
        model, feeds = with_quantised_cache(step, "PER_TENSOR", [1], form, **SLIDING)
    else:
        model, feeds = group_query(
            *step, pairs=16, extra=extra.get(form, ()), dtype=dtype, **SLIDING
        )
    expected = run_onnxruntime(model, feeds)
    caches = {"y1": feeds["x3"], "y2": feeds["x4"]} if in_place else None
    actual = open_session(model).run(None, feeds, out=caches)
    for i, count in enumerate(tokens):
        while count > capacity:
            count -= capacity - 5
        for got, wanted, length in zip(actual, expected, [valid[i], count, count], strict=True):
            assert_same(got[i, ..., :length, :], wanted[i, ..., :length, :])


HALF_DECODERS = {
    "GroupQueryAttention": """
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(
            q, q, x, past_keys, past_values, last, total)""",
    "Attention": """
        new = Unsqueeze(q, one)
        keys = TensorScatter(past_keys, new, start)
        values = TensorScatter(past_values, new, start)
        y = Attention(new, keys, values, "", "", "", count)""",
    "FusedAttention": """
        new = Unsqueeze(q, one)
        keys = Concat<axis = 2>(past_keys, new)
        values = Concat<axis = 2>(past_values, new)
        y = Attention(new, keys, values)""",
}


@pytest.mark.parametrize("op", HALF_DECODERS)
def test_lowering_does_not_widen_a_cache(op, tmp_path):
    inputs = "float16[1,1,32] x, float16[1,1,500,32] past_keys, float16[1,1,500,32] past_values"
    text = f"g ({inputs}) => (y, keys, values) {{ q = MatMul(x, w) {HALF_DECODERS[op]} }}"
    numbers = {"last": np.int32([6]), "total": np.int32(7), "start": ints(6), "count": ints(7)}
    model = parse(text, numbers, w=randn(32, 32, dtype=np.float16) / 8, one=ints(1), opset=24)
    keys, values = randn(2, 1, 1, 500, 32, dtype=np.float16)
    keys[:, :, 7:] = values[:, :, 7:] = 0
    feeds = {"x": randn(1, 1, 32, dtype=np.float16), "past_keys": keys, "past_values": values}
    check(model, feeds, oracle=run_onnxruntime)

    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "feeds.npz", **feeds)
    trace = tmp_path / "trace.json"
    command("run", tmp_path / "model.onnx", "-i", tmp_path / "feeds.npz", f"--trace={trace}")
    steps = json.loads(trace.read_text())["traceEvents"]
    assert op in [step["name"] for step in steps]
    assert max(step["args"]["bytes"] for step in steps if step["name"] == "Cast") < keys.nbytes


def test_chunks_that_are_padded_on_the_right():
    tokens, valid = [9, 2, 7], [4, 2, 0]
    model, feeds = group_query(4, 16, tokens, 16, pairs=16, extra=[*[None] * 7, np.int32(valid)])
    actual, expected = run_dougong(model, feeds), run_onnxruntime(model, feeds)
    for i, lengths in enumerate(zip(valid, tokens, tokens, strict=True)):
        for got, wanted, length in zip(actual, expected, lengths, strict=True):
            assert_same(got[i, ..., :length, :], wanted[i, ..., :length, :])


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
        ((2, 3, 120), 12, {"num_heads": 5, "rotary_embedding_dim": 8}),
        ((2, 4, 3, 40), 20, {"num_heads": 4, "rotary_embedding_dim": 8}),
        ((2, 3, 120), 20, {"scale": 2.0, "is_packed_batching": 1}),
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
    r"\[3, 4\]": node_model(
        "Attention", [randn(1, 1, 3, 8), *randn(2, 1, 1, 5, 8), randn(3, 4)], opset=23
    ),
    "must come together": attention(None, randn(1, 2, 5, 8)),
    r"nonpad_kv_seqlen\[0\] is 6, with 5 keys": attention(None, None, None, np.int64([6])),
    "qk_matmul_output_mode 4": attention(qk_matmul_output_mode=4),
    "q_num_heads": node_model("Attention", [randn(1, 2, 8)] * 3, opset=23),
    r"seqlens_k\[1\] is 30": group_query(1, 64, [5, 31], 30),
    "a past cache of 4": group_query(1, 4, [9], 9),
    "total_sequence_length is 2, but 3": group_query(3, 0, [2], 2),
    "position 400 is out of range": group_query(1, 400, [401], 401, pairs=8),
    "17 angles": group_query(1, 4, [5], 5, pairs=17),
    "head_sink has shape": group_query(1, 4, [5], 5, extra=[None, None, randn(2)]),
    "q_norm_weight": group_query(1, 4, [5], 5, extra=[*[None] * 5, randn(32), randn(32)]),
    r"query_seqlens\[0\] is 2": group_query(1, 4, [5], 5, extra=[*[None] * 7, np.int32([2])]),
    "qk_output 0": group_query(1, 4, [5], 5, qk_output=0),
    "k_quant_type": group_query(1, 4, [5], 5, k_quant_type="PER_TENSOR"),
    "PER_CHANNEL takes 64 scales": with_quantised_cache((1, 4, [5], 5), "PER_CHANNEL", [32]),
    "kv_cache_bit_width 4": group_query(1, 4, [5], 5, kv_cache_bit_width=4),
    "needs a local_window_size": group_query(1, 4, [5], 5, sliding_window_cache=1),
    "hold a window of 6": group_query(1, 4, [5], 5, sliding_window_cache=1, local_window_size=6),
    "K is float32, but Q is float16": node_model(
        "Attention", [randn(1, 1, 3, 8, dtype=np.float16), *randn(2, 1, 1, 5, 8)], opset=24
    ),
    "position 9 is out of range": rotary((1, 3, 8), [7], 4),
    "position -1 is out of range": rotary((1, 1, 8), [[-1]], 4),
    "heads of depth 6": rotary((1, 3, 8), [0], 3),
    "2 tokens at write index 3": scatter(3),
    "length 5 does not fit": scatter(0, length=5),
    'mode "ring"': scatter(0, mode="ring"),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(message):
    with pytest.raises(dougong.Error, match=message):
        run_dougong(*REFUSALS[message])
