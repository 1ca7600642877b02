"""LinearAttention and CausalConvWithState, beyond ONNX's node tests, against its reference."""

import numpy as np
import pytest

import dougong
from helpers.support import assert_same, check, node_model, parse, randn, run_dougong

OPSET = 29


def attention(n_queries=4, n_keys=2, n_states=2, **attributes):
    """Of 2 items with 9 tokens; keys have 8 elements and values 83."""
    inputs = [
        randn(2, 9, n_queries * 8),
        randn(2, 9, n_keys * 8, seed=1) / 4,
        randn(2, 9, n_states * 83),
        randn(2, n_states, 8, 83),
        -abs(randn(2, 9, n_states * 8, seed=2)),
        abs(randn(2, 9, n_states)) / 2,
    ]
    attributes = {"q_num_heads": n_queries, "kv_num_heads": n_keys, **attributes}
    return inputs, {"outputs": 3, "opset": OPSET, **attributes}


@pytest.mark.parametrize(("threads", "kernels"), [(1, "tuned"), (3, "tuned"), (1, "reference")])
@pytest.mark.parametrize("case", [attention(), attention(2, 2, 6, v_num_heads=6, scale=0.5)])
def test_linear_attention(case, threads, kernels):
    inputs, keywords = case
    check(
        *node_model("LinearAttention", inputs, **keywords),
        threads=threads,
        options={"kernels": kernels},
    )


@pytest.mark.parametrize(
    ("port", "array", "attributes", "message"),
    [
        (0, randn(2, 9, 30), {}, "query is 30 wide, which does not make 4 heads"),
        (1, randn(2, 8, 16), {}, "key"),
        (3, randn(2, 2, 83, 8), {}, "past_state"),
        (4, randn(2, 9, 8), {}, "decay"),
        (5, randn(2, 9, 4), {}, "beta"),
        (5, None, {}, 'update_rule "gated_delta" needs beta'),
        (5, None, {"update_rule": "linear"}, 'update_rule "linear" takes no decay'),
        (3, None, {"kv_num_heads": 3}, "q_num_heads"),
        (3, None, {"v_num_heads": 2}, "v_num_heads"),
    ],
)
def test_linear_attention_refusals(port, array, attributes, message):
    inputs, keywords = attention(**attributes)
    inputs[port] = array
    with pytest.raises(dougong.Error, match=message):
        run_dougong(*node_model("LinearAttention", inputs, **keywords))


@pytest.mark.parametrize("size", [1, 4])
def test_a_convolution_in_chunks_gives_that_of_the_whole(size):
    model = parse(
        """g (float[B,6,T] x, float[B,6,?] past) => (y, present) {
            y, present = CausalConvWithState<activation="silu", dilation=2>(x, w, b, past) }""",
        w=randn(6, 1, size),
        b=randn(6),
        opset=OPSET,
    )
    x, state = randn(2, 6, 20), randn(2, 6, 2 * (size - 1))
    session = check(model, {"x": x, "past": state})
    expected = session.run(None, {"x": x, "past": state})
    chunks = []
    for chunk in np.split(x, [9, 9, 10], axis=2):
        y, state = session.run(None, {"x": chunk, "past": state})
        chunks.append(y)
    assert_same([np.concatenate(chunks, axis=2), state], expected)
