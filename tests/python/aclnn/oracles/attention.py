"""The attention APIs, against PyTorch's attention and autograd on one sequence at a time."""

import itertools

import torch
from torch.nn import functional as F

from aclnn.cases import T, case
from aclnn.library import SIGNATURES

HALVES = (torch.float16, torch.bfloat16)
HEADS, KV_HEADS, DEPTH, SCALE = 4, 2, 16, 0.2
ORDERS = {"BSH": "BSND", "SBH": "SBND", "TND": "BSND", "NTD": "BNSD", "NSD": "BNSD"}
OPEN = 2**31 - 1


def scenario(names, oracle, /, skip=(), **arguments):
    """What an API takes and the scenario leaves out is null, or 0."""
    for name in names.split():
        blanks = {
            p["name"]: None if p["is_optional"] else 0
            for p in SIGNATURES[f"aclnn{name}"]["parameters"]
            if not p["result"]
        }
        options = {"dtypes": HALVES, "skip": ("mixed", "broadcast", "empty", *skip)}
        case(name, oracle, **(options | blanks | arguments))


def shape_in(layout, batch, heads, length, depth=DEPTH):
    sizes = {"B": batch, "N": heads, "S": length, "T": length, "D": depth, "H": heads * depth}
    return tuple(sizes[letter] for letter in layout)


def to_bnsd(x, layout, heads):
    if "H" in layout:
        x = x.unflatten(-1, (heads, -1))
    x = x if x.dim() == 4 else x[None]
    return torch.einsum(f"{ORDERS.get(layout, layout)}->BNSD", x.double())


def from_bnsd(x, layout):
    x = torch.einsum(f"BNSD->{ORDERS.get(layout, layout)}", x)
    return x.flatten(2) if "H" in layout else x if "B" in layout else x[0]


def tokens_of(lengths, layout, batch, capacity, pads=None):
    """For each sequence, its index in [B, N, S, D]."""
    if "T" in layout:
        return [(0, slice(None), slice(a, b)) for a, b in itertools.pairwise([0, *lengths])]
    lengths = (lengths or [capacity]) * batch
    ends = [n if pads is None else capacity - int(pads) for n in lengths]
    return [(b, slice(None), slice(ends[b] - lengths[b], ends[b])) for b in range(batch)]


def sparse_pattern(mode, n_queries, n_keys, behind, ahead):
    everything = torch.ones(n_queries, n_keys, dtype=torch.bool)
    corner = n_keys - n_queries
    return {
        0: everything.tril(ahead).triu(-behind),
        1: everything,
        2: everything.tril(),
        3: everything.tril(corner),
        4: everything.tril(corner + ahead).triu(corner - behind),
    }[mode]


def triangle(_, rows=2048):
    return torch.ones(rows, 2048, dtype=torch.bool).triu(1)


def scores_of(q, k, bias, scale):
    return scale * q @ k.repeat_interleave(len(q) // len(k), 0).mT + bias


def unpage(cache, row, length):
    """As [N, S, D]."""
    pages = cache.double()[row]
    if cache.dim() == 3:
        return pages.flatten(0, 1).unflatten(1, (KV_HEADS, -1)).transpose(0, 1)[:, :length]
    if cache.dim() == 5:
        pages = torch.cat(pages.unbind(2), -1)
    return torch.cat(pages.unbind(0), 1)[:, :length]


# ---- Inference ----


def factor_of(x, mode, b, length, table):
    x = x.double()
    if mode in (4, 5):
        return unpage(x.reshape(len(x), -1, x.shape[-1], 1), table[b], length)
    if mode in (1, 3):
        return x.reshape(len(x) if mode == 3 else x.shape[-2], -1, x.shape[-1], 1)[b, :, :length]
    return x.reshape(KV_HEADS if x.numel() > 1 else 1, 1, -1)


def infer(
    query, heads, scale, layout, kv_heads, key=None, value=None, keys=None, values=None, pse=None,
    mask=None, q_lengths=None, kv_lengths=None, dequant1=None, quant1=None, dequant2=None,
    quant2=None, offset2=None, both_scale=None, both_offset=None, table=None, q_pads=None,
    kv_pads=None, k_scale=None, k_offset=None, v_scale=None, v_offset=None, k_prefix=None,
    v_prefix=None, prefix_length=None, q_rope=None, k_rope=None, sink=None, behind=OPEN, ahead=OPEN,
    mode=0, both_mode=0, k_mode=0, v_mode=0, wants_lse=None,
):  # fmt: skip
    form, out_form = layout.split("_")[0], layout.split("_")[-1]
    keys, values = keys or [key], values or [value]
    if both_scale is not None:
        (k_scale, v_scale), k_mode, v_mode = both_scale, both_mode, both_mode
        k_offset, v_offset = (None, None) if both_offset is None else both_offset
    queries = to_bnsd(query, form, heads)
    rows = tokens_of(q_lengths, form, len(queries), queries.shape[2], q_pads)

    def cached(tensors, b):
        if table is not None:
            return unpage(tensors[0], table[b], kv_lengths[b]), slice(kv_lengths[b])
        x = to_bnsd(tensors[b % len(tensors)], form, kv_heads)
        at = tokens_of(kv_lengths, form, len(rows), x.shape[2], kv_pads)[b]
        return x[b % len(x)][at[1:]], at[2]

    def restore(x, prefix, times, plus, how, b):
        if prefix is not None:
            x = torch.cat([to_bnsd(prefix, form, kv_heads)[0, :, : prefix_length[0]], x], 1)
        if plus is not None:
            x = x + factor_of(plus, how, b, x.shape[1], table)
        return x if times is None else x * factor_of(times, how, b, x.shape[1], table)

    out, lse = [], torch.full((*queries.shape[:3], 1), torch.inf)
    for b, at in enumerate(rows):
        q, (k, columns), (v, _) = queries[at], cached(keys, b), cached(values, b)
        k = restore(k, k_prefix, k_scale, k_offset, k_mode, b)
        v = restore(v, v_prefix, v_scale, v_offset, v_mode, b)
        columns = columns if kv_pads is not None else slice(k.shape[1])
        if q_rope is not None:
            q = torch.cat([q, to_bnsd(q_rope, form, heads)[at]], -1)
            k = torch.cat([k, cached([k_rope], b)[0]], -1)
        seen = sparse_pattern(1 if mask is None else mode, q.shape[1], k.shape[1], behind, ahead)
        if mask is not None and mode < 2:
            is_shared = mask.dim() == 2 and queries.shape[2] > 1
            own = mask if is_shared else mask[b % len(mask)].reshape(-1, mask.shape[-1])
            seen = seen & (own[at[2], columns] == 0)
        bias = torch.zeros(seen.shape, dtype=torch.float64).masked_fill(~seen, -torch.inf)
        bias = bias if pse is None else bias + pse[b % len(pse), :, at[2], columns]
        scores = scores_of(q, k, bias, scale * (1 if dequant1 is None else dequant1.item()))
        if sink is not None:
            scores = torch.cat([scores, sink.view(-1, 1, 1).expand(-1, q.shape[1], 1)], -1)
        p = scores.softmax(-1).nan_to_num()[..., : k.shape[1]]
        if quant1 is not None:
            p = (p * quant1).round() * dequant2
        y = p @ v.repeat_interleave(heads // kv_heads, 0)
        if sink is None and quant1 is None:
            y = F.scaled_dot_product_attention(q, k, v, bias, scale=scale, enable_gqa=True)
        if quant2 is not None:
            y = y * quant2.view(heads, 1, -1) + (
                0 if offset2 is None else offset2.view(heads, 1, -1)
            )
            y = y.round().clamp(-128, 127)
        out.append(y)
        lse[at] = scores.logsumexp(-1, True).nan_to_num(neginf=torch.inf).float()

    padded = queries.new_zeros(*queries.shape[:3], out[0].shape[-1])
    for at, y in zip(rows, out, strict=True):
        padded[at] = y
    dtype = query.dtype if query.is_floating_point() else torch.float16
    padded = from_bnsd(padded, out_form).to(dtype if quant2 is None else torch.int8)
    if wants_lse is None:
        return padded
    return padded, from_bnsd(lse, "TND" if "T" in form else "BNSD") if wants_lse else None


def operands(layout, n_queries, n_keys, batch=3, cache=None):
    form = layout.split("_")[0]
    shape = cache or shape_in(form, batch, KV_HEADS, n_keys)
    return {
        "query": T(shape_in(form, batch, HEADS, n_queries)), "key": T(shape), "value": T(shape),
        "layout": layout, "heads": HEADS, "kv_heads": KV_HEADS, "scale": SCALE,
        "behind": OPEN, "ahead": OPEN,
    }  # fmt: skip


def inference(names, layout, n_queries, n_keys, /, **arguments):
    base = operands(layout, n_queries, n_keys, arguments.pop("batch", 3), arguments.pop("cache", 0))
    if "k_scale" in arguments or "both_scale" in arguments:
        base["key"] = base["value"] = T(base["key"].shape, torch.int8)
    base |= arguments
    base = {"keys": [base["key"]], "values": [base["value"]]} | base
    scenario(names, infer, **{"skip": ("large",)} | base)


def flags(*shape):
    return T(shape, torch.bool)


def floats(*shape):
    return T(shape, torch.float32, 0.05, 0.3)


def pages(_):
    return torch.randperm(9, dtype=torch.int32).view(3, 3)


PROMPT = "PromptFlashAttentionV2 PromptFlashAttentionV3"
INCRE = "IncreFlashAttentionV3 IncreFlashAttentionV4"
FUSED = " ".join(f"FusedInferAttentionScore{version}" for version in ("", "V2", "V3", "V4"))
LATEST = "FusedInferAttentionScoreV4"
RAGGED = {"q_lengths": [5, 2, 0], "kv_lengths": [7, 1, 4]}
PACKED = {"q_lengths": [2, 2, 7], "kv_lengths": [4, 5, 11]}
PAGED = {"table": pages, "page_size": 4, "kv_lengths": [9, 12, 0]}

inference(
    f"PromptFlashAttention {PROMPT} {FUSED}", "BSH", 5, 7, mask=flags(8, 8), behind=2, ahead=1
)
inference(PROMPT, "NSD", 5, 7, batch=1, skip=())
inference(f"{PROMPT} {FUSED}", "BNSD_BSND", 5, 7, **RAGGED, mask=flags(3, 5, 7), mode=1,
          pse=T((1, HEADS, 5, 8)))  # fmt: skip
for sparse_mode, wanted in [(2, False), (3, True), (3, False), (4, True)]:
    window = {"mask": triangle, "mode": sparse_mode, "behind": 2, "ahead": 1, "wants_lse": wanted}
    inference(LATEST, "BSND", 5, 7, **RAGGED, **window)
    inference(LATEST, "TND" if wanted else "NTD_TND", 8, 11, **PACKED, **window)
inference(LATEST, "BNSD", 300, 14000, batch=1, mask=triangle, mode=4, behind=40, ahead=0,
          dtypes=HALVES[:1], skip=("large", "strided"))  # fmt: skip
inference(LATEST, "BSH_NBSD", 2, 7, sink=T((HEADS,), torch.float32), wants_lse=True, skip=())
inference(LATEST, "BSH", 5, 7, **RAGGED, q_pads=torch.tensor([0]), kv_pads=torch.tensor([0]),
          mask=flags(3, 1, 5, 7), wants_lse=True)  # fmt: skip
inference(LATEST, "BNSD", 5, 7, k_prefix=T((1, KV_HEADS, 4, DEPTH)), prefix_length=[3],
          v_prefix=T((1, KV_HEADS, 4, DEPTH)), mask=triangle, mode=3)  # fmt: skip
inference(
    LATEST,
    "TND_NTD",
    7,
    0,
    cache=(9, KV_HEADS, 4, DEPTH),
    **PAGED,
    q_lengths=[2, 6, 7],
    q_rope=T((7, HEADS, 8)),
    k_rope=T((9, KV_HEADS, 4, 8)),
    mask=triangle,
    mode=3,
)
inference(f"{PROMPT} {FUSED}", "BSND", 5, 7, quant2=T((HEADS, DEPTH), torch.float32, 5, 90),
          offset2=T((HEADS, DEPTH), torch.float32), skip=("large", "strided"))  # fmt: skip
inference(
    f"{PROMPT} {LATEST}",
    "BNSD",
    5,
    7,
    dequant1=torch.tensor([0.01]),
    quant1=torch.tensor([127.0]),
    dequant2=torch.tensor([0.002]),
    dtypes=(torch.int8,),
)

EVERY_INCRE = f"IncreFlashAttention IncreFlashAttentionV2 {INCRE}"
LISTED = [T((1, length, KV_HEADS, DEPTH)) for length in (3, 7, 5)]
inference(f"{EVERY_INCRE} {FUSED}", "BNSD", 1, 7, mask=flags(3, 8), kv_lengths=[7, 2, 5],
          pse=T((3, HEADS, 1, 7)))  # fmt: skip
inference(f"{EVERY_INCRE} {LATEST}", "BSND", 1, 0, keys=LISTED, values=LISTED)
inference(f"IncreFlashAttentionV4 {LATEST}", "BSH", 1, 7, kv_lengths=[5, 2, 3],
          kv_pads=torch.tensor([2]), mask=flags(3, 1, 7))  # fmt: skip
for stored in [(9, 4, KV_HEADS * DEPTH), (9, KV_HEADS, 4, DEPTH), (9, KV_HEADS, 2, 4, DEPTH // 2)]:
    inference(f"{INCRE} {LATEST}", "BNSD", 1, 0, cache=stored, **PAGED)
inference(f"{INCRE} {FUSED}", "BSH", 1, 7, both_scale=floats(2, KV_HEADS * DEPTH),
          both_offset=floats(2, KV_HEADS * DEPTH))  # fmt: skip
inference(FUSED, "BSH", 1, 7, both_scale=floats(2, 3, 8), both_mode=1)
for how, scales in enumerate(
    [(1,), (1, 3, 12), (KV_HEADS,), (3, KV_HEADS, 12), (9, 4), (9, KV_HEADS, 4)]
):
    inference(
        LATEST,
        "BSH",
        1,
        0,
        cache=(9, 4, KV_HEADS * DEPTH),
        **PAGED,
        k_mode=how,
        v_mode=how,
        **dict.fromkeys(["k_scale", "v_scale", "k_offset", "v_offset"], floats(*scales)),
    )


# ---- Training ----


def train(given):
    """The output in the layout, and each sequence's maxima and sums as [N, S]."""
    get, layout, heads, scale = given.get, given["layout"], given["heads"], given["scale"]
    mask, pse, pse_type = get("mask"), get("pse"), get("pse_type", 1)
    queries = to_bnsd(given["query"], layout, heads)
    keys, values = (to_bnsd(given[name], layout, KV_HEADS) for name in ("key", "value"))
    if get("q_rope") is not None:
        queries = torch.cat([queries, to_bnsd(given["q_rope"], layout, heads)], -1)
        keys = torch.cat([keys, to_bnsd(given["k_rope"], layout, KV_HEADS)], -1)
    rows = tokens_of(get("q_lengths"), layout, len(queries), queries.shape[2])
    columns = tokens_of(get("kv_lengths"), layout, len(keys), keys.shape[2])
    bits = (
        None if get("kept") is None else (given["kept"][:, None] >> torch.arange(8) & 1).flatten()
    )
    out, maxima, sums = queries.new_zeros(*queries.shape[:3], values.shape[3]), [], []

    for b, (at, kv_at) in enumerate(zip(rows, columns, strict=True)):
        q, k, v = queries[at], keys[kv_at], values[kv_at]
        size = q.shape[1], k.shape[1]
        mode = 1 if mask is None else given["mode"]
        kind = {5: 3, 6: 3, 7: 4 if b == len(rows) - 1 else 3, 8: 2 if b else 4}.get(mode, mode)
        seen = sparse_pattern(kind, *size, get("behind", OPEN), get("ahead", OPEN))
        if mode in (5, 6):
            seen[:, : given["prefix"][b]] = True
        if mask is not None and mode in (0, 1, 5):
            seen = seen & ~(mask if mask.dim() == 2 else mask[b])[..., : size[0], : size[1]]
        bias = torch.zeros(seen.shape, dtype=torch.float64).masked_fill(~seen, -torch.inf)
        if pse_type > 1:
            gaps = (
                torch.arange(size[0])[:, None] + (get("q_origin") or [0])[0] - torch.arange(size[1])
            )
            bias = bias - pse.view(-1, 1, 1) * gaps.abs() ** (0.5 if pse_type == 3 else 1)
        elif pse is not None:
            bias = bias + pse[b % len(pse)].double() * (scale if pse_type else 1)
        if get("selection") is not None:
            blocks = torch.arange(size[1]) // given["selection_size"]
            chosen = (given["selection"][at[2], :, :, None] == blocks).any(2).transpose(0, 1)
            bias = bias + chosen.repeat_interleave(heads // KV_HEADS, 0).log()
        scores = scores_of(q, k, bias, scale)
        is_blind = scores.isneginf().all(-1, True)
        p = scores.masked_fill(is_blind, 0).softmax(-1) * ~is_blind
        if bits is not None:
            p, bits = p * bits[: p.numel()].view(p.shape) / given["keep"], bits[p.numel() :]
        out[at] = p @ v.repeat_interleave(heads // KV_HEADS, 0)
        maxima.append(scores.amax(-1).clamp(min=torch.finfo(torch.float32).min).detach())
        sums.append((scores - maxima[-1][..., None]).exp().sum(-1).detach())
    return from_bnsd(out, layout), statistic(given, maxima), statistic(given, sums)


def statistic(given, parts):
    if given["layout"] != "TND":
        joined = torch.stack(parts)
    elif given.get("stats_layout") or given.get("selection") is not None:
        joined = torch.cat(parts, 1).T
    else:
        joined = torch.cat([part.flatten() for part in parts]).view(-1, given["heads"])
    return joined[..., None].expand(*joined.shape, 8).float()


def forward(**given):
    out, maxima, sums = train(given)
    unused = () if "selection" in given else (None,)
    return maxima, sums, *unused, out.to(given["query"].dtype)


def backward(**given):
    names = [name for name in ("query", "q_rope", "key", "k_rope", "value") if name in given]
    leaves = {name: given[name].double().requires_grad_() for name in names}
    gradients = torch.autograd.grad(
        train(given | leaves)[0], [*leaves.values()], given["dy"].double()
    )
    unused = () if "selection" in given else (None,)
    return *(gradient.to(given["query"].dtype) for gradient in gradients), *unused


def training(versions, layout, n_queries, n_keys, /, batch=3, **arguments):
    """The backward APIs read the forward results, so the tensors are drawn here, once."""
    generator = torch.Generator().manual_seed(0)

    def draw(spec):
        if not isinstance(spec, T):
            return spec(None) if callable(spec) else spec
        x = torch.randn(spec.shape, generator=generator)
        return x > 0.5 if spec.dtype == torch.bool else x

    specs = (
        operands(layout, n_queries, n_keys, batch)
        | {"keep": 1.0, "mode": 0, "pse_type": 1}
        | arguments
    )
    given = {name: draw(spec) for name, spec in (specs | {"dy": specs["query"]}).items()}
    given |= zip(("attended", "maxima", "totals"), train(given), strict=True)
    outputs = ("maxima", "totals")
    for version in versions:
        scenario(version[0], forward, dtypes=(torch.float32,), tolerance=2, skip=("large",),
                 **{name: x for name, x in given.items() if name not in outputs})  # fmt: skip
        scenario(version[1], backward, dtypes=(torch.float32,), tolerance=4, skip=("large",),
                 **given | {"attended": given["attended"].float()})  # fmt: skip


PLAIN = [(f"FlashAttentionScore{v}", f"FlashAttentionScoreGrad{v}") for v in ("", "V2")]
VARYING = [
    (f"FlashAttentionVarLenScore{v}", f"FlashAttentionUnpaddingScoreGrad{v}")
    for v in ("", "V2", "V4", "V3")
]
BITS = torch.arange(77, 77 + 37 * 60, 37).to(torch.uint8)
SLOPES = torch.tensor([0.5, 0.25, 0.125, 0.0625])

training(PLAIN, "SBH", 5, 7, mask=flags(3, 1, 5, 7), behind=2, ahead=1, pse=T((3, HEADS, 1, 7)))
training(PLAIN, "BSH", 5, 7, kept=BITS, keep=0.6)
training(PLAIN, "BNSD", 7, 5, mask=triangle, mode=3)
training(PLAIN, "BSND", 5, 7, mask=lambda _: triangle(_, 3072), mode=6, prefix=[2, 5, 7])
training(PLAIN[:1], "BNSD", 300, 3600, batch=1, mask=triangle, mode=4, behind=30, ahead=2)
training(PLAIN[1:], "BSND", 5, 7, pse=T((1, HEADS, 5, 7)), pse_type=0)
training(PLAIN[1:], "BSND", 5, 5, pse=SLOPES, pse_type=3, q_origin=[2])
training(VARYING[1:2], "TND", 7, 11, **PACKED, pse=SLOPES, pse_type=2, kept=BITS, keep=0.6)
for sparse_mode in (2, 7, 8):
    training(VARYING[:3], "TND", 7, 11, **PACKED, mask=triangle, mode=sparse_mode, ahead=-1)
training(VARYING[2:3], "TND", 7, 11, **PACKED, mask=flags(5, 6), stats_layout="same_as_input")
training(VARYING[3:], "TND", 7, 11, **PACKED, q_rope=T((7, HEADS, 8)), k_rope=T((11, KV_HEADS, 8)))
