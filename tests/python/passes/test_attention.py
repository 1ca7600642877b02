"""Fused attention, against ONNX Runtime on the graph as it is written."""

import numpy as np
import pytest

from helpers.support import check, parse, randn, run_onnxruntime

UNFUSED = """
    q = Transpose<perm={perms[0]}>(a)
    k = Transpose<perm={perms[1]}>(b)
    v = Transpose<perm={perms[2]}>(c)
    scores = MatMul(q, k)
    scaled = Mul(scores, scale)
    masked = Add(scaled, mask)
    weights = Softmax(masked)
    undefined = IsNaN(weights)
    safe = Where(undefined, zero, weights)
    result = MatMul({weights}, v)
    y = Transpose<perm={perms[3]}>(result)
"""


def check_attention(shapes, mask, perms, *, zero_nan_rows=False):
    """`shapes` are those of q, k and v after their transposes."""
    feeds = {"mask": mask}
    for seed, (name, shape, perm) in enumerate(zip("abc", shapes, perms, strict=False)):
        feeds[name] = randn(*shape, seed=seed).transpose(np.argsort(perm)).copy()
    inputs = ", ".join(f"float{list(x.shape) or ''} {name}" for name, x in feeds.items())
    body = UNFUSED.format(perms=perms, weights="safe" if zero_nan_rows else "weights")
    text = f"g ({inputs}) => (float[] y) {{ {body} }}"
    model = parse(text, scale=np.float32(0.3), zero=np.float32(0))

    session = check(model, feeds, oracle=run_onnxruntime)
    made = [entry["pattern"] for entry in session.report()["decisions"] if entry["applied"]]
    assert "core" in made


@pytest.mark.parametrize("seed", range(40))
def test_any_transposes_and_broadcasts(seed):
    rng = np.random.default_rng(seed)
    batch = rng.integers(1, 4, rng.integers(0, 3)).tolist()
    queries, keys, depth, value_depth = rng.choice([1, 3, 16, 37, 150], 4).tolist()

    def sometimes_one(dims):
        return [size if rng.random() < 0.6 else 1 for size in dims]

    shapes = [
        [*batch, queries, depth],
        [*sometimes_one(batch), depth, keys],
        [*sometimes_one(batch), keys, value_depth],
    ]
    mask = sometimes_one([*batch, queries, keys])[rng.integers(0, len(batch) + 2) :]
    perms = [rng.permutation(len(batch) + 2).tolist() for _ in range(4)]
    check_attention(shapes, randn(*mask), perms)


@pytest.mark.parametrize("zero_nan_rows", [False, True])
@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min])
def test_causal_mask_with_padding_on_the_left(hidden, zero_nan_rows):
    length, padding = 300, 140
    visible = np.tri(length, dtype=bool) & (np.arange(length) >= padding)
    mask = np.where(visible, 0, hidden).astype(np.float32)
    shapes = [(2, length, 8), (2, 8, length), (2, length, 8)]
    perms = [[1, 0, 2], [1, 2, 0], [1, 0, 2], [1, 0, 2]]
    check_attention(shapes, mask, perms, zero_nan_rows=zero_nan_rows)


def test_no_keys():
    check_attention([(3, 4), (4, 0), (0, 5)], randn(3, 0), [[1, 0]] * 4)
