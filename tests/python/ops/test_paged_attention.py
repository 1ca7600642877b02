"""PagedAttention against attention in numpy, and against itself with the steps cut otherwise."""

from dataclasses import dataclass, field

import numpy as np
import pytest
from onnx import helper

import dougong
from helpers.support import assert_identical, assert_same, finish_model, open_session, randn

PAGE = 64
INPUTS = ["q", "k", "v", "cache", "positions", "sequences", "table", "cos", "sin", "sinks"]


@dataclass
class Layer:
    heads: int = 4
    kv_heads: int = 2
    size: int = 16
    value_size: int = 16
    dtype: type = np.float32
    pairs: int = 0
    sinks: bool = False
    attributes: dict = field(default_factory=dict)

    def tokens(self, count, seed):
        """What each token of a sequence brings."""
        tokens = {
            "q": randn(count, self.heads * self.size, seed=seed),
            "k": randn(count, self.kv_heads * self.size, seed=seed + 100),
            "v": randn(count, self.kv_heads * self.value_size, seed=seed + 200),
            "positions": np.arange(count, dtype=np.int32),
        }
        if self.pairs:
            angles = np.arange(count)[:, None] * 0.7 ** np.arange(self.pairs)
            tokens["cos"], tokens["sin"] = np.float32(np.cos(angles)), np.float32(np.sin(angles))
        return tokens

    def pool(self, pages):
        """Every float in it is NaN."""
        elements = PAGE * (self.size + self.value_size + (8 if self.dtype == np.int8 else 0))
        fill = -1 if self.dtype == np.int8 else np.nan
        return np.full((pages, self.kv_heads, elements), fill, self.dtype)

    def model(self):
        absent = ([] if self.pairs else ["cos", "sin"]) + ([] if self.sinks else ["sinks"])
        dtypes = dict.fromkeys(["positions", "sequences", "table"], np.int32)
        dtypes["cache"] = self.dtype
        node = helper.make_node(
            "PagedAttention",
            ["" if name in absent else name for name in INPUTS],
            ["y", "next"],
            name="attend",
            domain="dougong",
            heads=self.heads,
            kv_heads=self.kv_heads,
            **self.attributes,
        )
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(np.dtype(dtypes.get(name, np.float32))), None
            )
            for name in INPUTS[:-1]
            if name not in absent
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
        sinks = {"sinks": 2 * randn(self.heads)} if self.sinks else {}
        return finish_model(helper.make_graph([node], "g", inputs, outputs), sinks)

    def rotated(self, x, tokens):
        if not self.pairs:
            return x
        cos, sin, end = tokens["cos"][:, None], tokens["sin"][:, None], 2 * self.pairs
        if self.attributes.get("interleaved"):
            a, b = np.s_[..., 0:end:2], np.s_[..., 1:end:2]
        else:
            a, b = np.s_[..., : self.pairs], np.s_[..., self.pairs : end]
        y = x.copy()
        y[a], y[b] = x[a] * cos - x[b] * sin, x[b] * cos + x[a] * sin
        return y

    def stored(self, x):
        if self.dtype == np.int8:
            scale = abs(x).max(-1, keepdims=True) / np.float32(127)
            x = np.rint(x / scale) * scale
        else:
            x = x.astype(self.dtype)
        return np.repeat(np.float64(x), self.heads // self.kv_heads, axis=1).swapaxes(0, 1)

    def expected(self, tokens):
        count, get = len(tokens["q"]), self.attributes.get
        q = self.rotated(tokens["q"].reshape(count, self.heads, -1), tokens)
        k = self.stored(self.rotated(tokens["k"].reshape(count, self.kv_heads, -1), tokens))
        v = self.stored(tokens["v"].reshape(count, self.kv_heads, -1))
        scores = q.swapaxes(0, 1) @ k.swapaxes(1, 2) * get("scale", self.size**-0.5)
        if cap := get("softcap"):
            scores = cap * np.tanh(scores / cap)
        behind = np.arange(count)[:, None] - np.arange(count)
        weights = np.exp(scores) * ((behind >= 0) & (behind < get("window", count)))
        total = weights.sum(-1, keepdims=True)
        if self.sinks:
            total += np.exp(2 * randn(self.heads))[:, None, None]
        return np.float32(weights / total @ v).swapaxes(0, 1).reshape(count, -1)


def run_steps(session, layer, sequences, steps):
    """Each step lists how many more tokens each sequence gives. Returns each one's results."""
    width = max(-(-len(tokens["q"]) // PAGE) for tokens in sequences)
    pages = np.random.default_rng(0).permutation(len(sequences) * width)
    shared = {"table": np.int32(pages).reshape(-1, width), "cache": layer.pool(len(pages))}
    done = np.zeros(len(sequences), int)
    results, owners = [], []
    for counts in steps:
        pieces = [*zip(sequences, done, counts, strict=True)]
        feeds = {
            name: np.concatenate([tokens[name][at : at + count] for tokens, at, count in pieces])
            for name in sequences[0]
        }
        feeds["sequences"] = np.repeat(np.arange(len(sequences), dtype=np.int32), counts)
        results.append(session.run(None, feeds | shared, out={"next": shared["cache"]})[0])
        owners.append(feeds["sequences"])
        done += counts
    return [np.concatenate(results)[np.concatenate(owners) == i] for i in range(len(sequences))]


LAYERS = {
    "plain": Layer(),
    "float16": Layer(9, 3, 64, 64, np.float16, pairs=32),
    "int8": Layer(8, 1, 80, 80, np.int8, pairs=20, attributes={"interleaved": 1}),
    "tiny": Layer(2, 2, 4, 4, np.float16, pairs=2, attributes={"scale": 0.9}),
    "odd": Layer(7, 1, 7, 5, np.int8, pairs=3),
    "latent": Layer(2, 2, 192, 128, np.float16, pairs=32, attributes={"interleaved": 1}),
    "window": Layer(dtype=np.float16, sinks=True, attributes={"window": 100}),
    "capped": Layer(2, 1, 256, 256, attributes={"softcap": 1.5, "window": 300}),
    "narrow window": Layer(40, 1, dtype=np.int8, sinks=True, attributes={"window": 1}),
}


@pytest.mark.parametrize("name", LAYERS)
def test_it_agrees_with_numpy(name):
    layer = LAYERS[name]
    sequences = [layer.tokens(count, seed) for seed, count in enumerate([530, 66, 3])]
    steps = [(250, 63, 0), (1, 1, 1), (7, 1, 2), (271, 0, 0), (1, 1, 0)]
    results = run_steps(open_session(layer.model()), layer, sequences, steps)
    assert_same(results, [layer.expected(tokens) for tokens in sequences], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", LAYERS)
def test_bits_do_not_depend_on_the_steps(name):
    layer = LAYERS[name]
    tokens, other = layer.tokens(560, 0), layer.tokens(400, 1)
    alone, helped = (open_session(layer.model(), threads=threads) for threads in (1, 5))
    whole = run_steps(alone, layer, [tokens], [[560]])

    cuts = [1, 2, 3, 5, 11, 40, 190, *[1] * 8, 2, 247, *[1] * 6, 4, 17, 24]
    assert_identical(run_steps(helped, layer, [tokens], [[560]]), whole)
    assert_identical(run_steps(alone, layer, [tokens], [[count] for count in cuts]), whole)
    batches = [(1 + 9 * (i % 3), count) for i, count in enumerate(cuts)]
    assert_identical(run_steps(helped, layer, [other, tokens], batches)[1:], whole)


def step_feeds(layer, pages=3, **changes):
    feeds = layer.tokens(3, 0) | {"cache": np.zeros_like(layer.pool(pages))}
    numbers = {"positions": [63, 64, 0], "sequences": [0, 0, 1], "table": [[2, 0], [1, -1]]}
    return feeds | {name: np.int32(given) for name, given in (numbers | changes).items()}


def test_a_cache_that_is_not_given_as_the_output_is_left_alone():
    session, feeds = open_session(Layer().model()), step_feeds(Layer())
    copied = session.run(None, feeds)
    assert not feeds["cache"].any()
    assert_identical(session.run(None, feeds, out={"next": feeds["cache"]}), copied)


def test_the_last_token_at_a_position_is_the_one_that_all_read():
    feeds = step_feeds(Layer(), positions=[0, 0, 0], sequences=[1, 1, 1])
    y, _ = open_session(Layer().model()).run(None, feeds)
    assert_same(y, np.tile(np.repeat(feeds["v"][2].reshape(2, -1), 2, axis=0).ravel(), (3, 1)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sequences": [0, 0, 2]}, r"sequences\[2\] is 2, but page_table has 2 rows"),
        ({"sequences": [0, -1, 1]}, r"sequences\[1\] is -1"),
        ({"positions": [127, 128, 0]}, r"positions\[1\] is 128, but a row .* has 2 pages"),
        ({"positions": [0, 1, -1]}, r"positions\[2\] is -1"),
        ({"positions": [0, 1, 64]}, r"page_table\[1\]\[1\] is -1, but the cache has 3 pages"),
        ({"table": [[3, 0], [1, 1]]}, r"page_table\[0\]\[0\] is 3"),
        ({"positions": [0, 1]}, r"positions has shape \[2\], but must have shape \[3\]"),
    ],
)
def test_a_bad_entry_is_named_before_anything_is_written(changes, message):
    feeds = step_feeds(Layer(), **changes)
    with pytest.raises(dougong.Error, match=f"attend.*{message}"):
        open_session(Layer().model()).run(None, feeds, out={"next": feeds["cache"]})
    assert not feeds["cache"].any()
