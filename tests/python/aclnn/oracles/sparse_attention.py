"""The APIs of native sparse attention, by the loops of its paper."""

import itertools

import torch
from torch.nn import functional as F

from aclnn.cases import T
from aclnn.oracles.attention import (
    DEPTH,
    HEADS,
    KV_HEADS,
    PACKED,
    PAGED,
    SCALE,
    flags,
    operands,
    pages,
    scenario,
    scores_of,
    train,
    training,
    triangle,
    unpage,
)

# ---- Selected attention ----

CHOSEN = {"selection_size": 2, "n_selected": 2}
CHOICES = torch.tensor([[0, 1], [1, -1], [2, 0], [1, 2], [0, -1]], dtype=torch.int32)
training(
    [("NsaSelectedAttention", "NsaSelectedAttentionGrad")],
    "TND",
    7,
    11,
    **PACKED,
    **CHOSEN,
    selection=CHOICES.repeat(3, 1)[:14].view(7, KV_HEADS, 2),
    mask=triangle,
    mode=2,
)


def select_from_pages(query, key, value, selection, table, kv_lengths):
    out = torch.zeros(query.shape, dtype=torch.float64)
    for b, head in itertools.product(range(len(query)), range(HEADS)):
        group = head * KV_HEADS // HEADS
        places = [i for i in range(kv_lengths[b]) if i // 2 in selection[b, 0, group]]
        k, v = (unpage(x.flatten(2), table[b], 12)[group, places] for x in (key, value))
        out[b, :, head] = F.scaled_dot_product_attention(
            query[b, :, head].double(), k, v, scale=SCALE
        )
    return out.to(query.dtype)


scenario(
    "NsaSelectedAttentionInfer",
    select_from_pages,
    **operands("BSND", 1, 0, cache=(9, 4, KV_HEADS, DEPTH)),
    **PAGED | CHOSEN | {"kv_lengths": [9, 3, 5]},
    selection=CHOICES.repeat(2, 1)[:6].view(3, 1, KV_HEADS, 2),
    skip=("large",),
)

# ---- Compression ----

WINDOWS = {"width": 4, "stride": 2, "weight": T((4, 2)), "x": T((20, 2, 8)), "skip": ("large",)}


def compress(x, weight, lengths, width, stride):
    sequences = [part.double() for part in x.tensor_split(lengths) if len(part) >= width]
    windows = torch.cat([part.unfold(0, width, stride) for part in sequences])
    return torch.einsum("tndw,wn->tnd", windows, weight.double()).to(x.dtype)


def compress_gradients(dy, x, weight, lengths, width, stride):
    leaves = x.double().requires_grad_(), weight.double().requires_grad_()
    gradients = torch.autograd.grad(compress(*leaves, lengths, width, stride), leaves, dy.double())
    return tuple(gradient.to(x.dtype) for gradient in gradients)


def compress_last(x, weight, slots, lengths, table, cache):
    sequences = x.split(lengths) if table is None else x[table].flatten(1, 2)
    for sequence, length, slot in zip(sequences, lengths, slots, strict=True):
        if length >= 4 and length % 2 == 0:
            cache[slot] = compress(sequence[:length], weight, [length], 4, 2)[-1]
    return cache


scenario("NsaCompress", compress, **WINDOWS, lengths=[7, 10, 20])
scenario("NsaCompressGrad", compress_gradients, **WINDOWS, lengths=[7, 10, 20], dy=T((6, 2, 8)))
for form in ({}, {"x": T((9, 4, 2, 8)), "table": pages, "page_size": 4}):
    scenario(
        "NsaCompressWithCache",
        compress_last,
        **WINDOWS | form,
        lengths=[6, 10, 4],
        length_type=1,
        slots=torch.tensor([3, 0, 1]).int(),
        cache=T((5, 2, 8)),
    )
scenario("NsaCompressWithCache", compress_last, **WINDOWS, lengths=[7, 10, 3], length_type=1,
         slots=torch.tensor([3, 0, 1]).int(), cache=T((5, 2, 8)))  # fmt: skip

# ---- Attention to the compressed keys ----

BLOCKS = {"width": 4, "stride": 2, "selection_size": 4, "skip": ("large",)}


def best_blocks(p, forced, count):
    """`p` is [heads, queries, windows], and `forced` [queries, blocks]."""
    importance = p.new_zeros(*p.shape[:2], forced.shape[1])
    for j, m, n in itertools.product(range(forced.shape[1]), range(2), range(2)):
        if (window := 2 * (j + 1) - m - n) < p.shape[2]:
            importance[..., j] += p[..., window]
    importance = importance.unflatten(0, (KV_HEADS, -1)).sum(1).masked_fill(forced, torch.inf)
    return importance.argsort(descending=True, stable=True)[..., :count].transpose(0, 1).int()


def attend_compressed(**given):
    out, maxima, sums = train(given)
    q, k = (given[name].double().transpose(0, 1) for name in ("query", "key"))
    best = [
        best_blocks(scores_of(q[:, rows], k[:, columns], 0, SCALE).softmax(-1), forced, 3)
        for rows, columns, forced in [
            (slice(2), slice(8), given["forced"][:2, :4]),
            (slice(2, 7), slice(8, 18), given["forced"]),
        ]
    ]
    return maxima, sums, out.to(given["query"].dtype), torch.cat(best)


def decode_compressed(query, key, value, table, kv_lengths):
    out, best = [], []
    for q, row, length in zip(query.double().transpose(1, 2), table, kv_lengths, strict=True):
        k, v = unpage(key, row, length), unpage(value, row, length)
        out.append(F.scaled_dot_product_attention(q, k, v, scale=SCALE, enable_gqa=True))
        forced = torch.zeros(1, -(-(2 * length + 2) // 4), dtype=torch.bool)
        forced[0, [0, -2, -1]] = True
        best.append(best_blocks(scores_of(q, k, 0, SCALE).softmax(-1), forced, 5))
    return torch.stack(out).transpose(1, 2).to(query.dtype), torch.stack(best)


scenario(
    "NsaCompressAttention",
    attend_compressed,
    **operands("TND", 7, 18),
    **BLOCKS,
    n_selected=3,
    q_lengths=[2, 7],
    kv_lengths=[8, 18],
    block_counts=[4, 9],
    forced=flags(5, 5),
)
scenario(
    "NsaCompressAttentionInfer",
    decode_compressed,
    **BLOCKS,
    n_selected=5,
    **operands("BSND", 1, 0, cache=(9, 4, KV_HEADS * DEPTH)),
    **PAGED | {"kv_lengths": [9, 12, 11]},
)
