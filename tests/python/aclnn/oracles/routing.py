"""Gating, and moving tokens to their experts and back."""

import torch
from torch.nn import functional as F

from aclnn.cases import Each, T
from aclnn.quantised import by_rows, encode, fixed, positive

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
TOKENS, EXPERTS = T((6, 8)), T((6, 2), torch.int32, 0, 5)
# Experts tie in 16 bits, and when a large logit saturates.
DISTINCT = {"dtypes": (torch.float32,), "skip": ("large",)}


def gating(x, bias, groupSelectMode, normType):
    scores = x.sigmoid() if normType else x.softmax(-1)
    groups = (scores + bias).view(len(x), 4, 4)
    merits = groups.topk(2).values.sum(-1) if groupSelectMode else groups.amax(-1)
    is_shut = merits < merits.topk(2).values[:, 1:]
    experts = groups.masked_fill(is_shut[..., None], -torch.inf).flatten(1).topk(3).indices
    y = scores.gather(1, experts)
    return 2.5 * (y / (y.sum(-1, True) + 0.01) if normType else y), experts.int(), scores


fixed(
    "MoeGatingTopK",
    gating,
    x=T(("n", 16)),
    bias=T((16,), None, 0, 0.2),
    k=3,
    kGroup=2,
    groupCount=4,
    groupSelectMode=Each(0, 1),
    renorm=0,
    normType=Each(0, 1, 1, 0),
    outFlag=True,
    routedScalingFactor=2.5,
    eps=0.01,
    **DISTINCT,
)


def softmax_gating(x, finished, renorm=None):
    y, experts = (x if renorm else x.softmax(-1)).topk(2)
    experts = experts.masked_fill(finished[:, None], 8).int()
    if renorm is None:
        return y, experts, torch.arange(2 * len(x), dtype=torch.int32).view(2, len(x)).T
    return (y.softmax(-1), experts, None) if renorm else (y, experts, x.softmax(-1))


fixed(
    "MoeGatingTopKSoftmax MoeGatingTopKSoftmaxV2",
    softmax_gating,
    x=T(("n", 8)),
    k=2,
    renorm=Each(0, 1),
    finished=T(("n",), torch.bool),
    outputSoftmaxResultFlag=True,
    **DISTINCT,
)
fixed(
    "MoeComputeExpertTokens",
    lambda sortedExperts: torch.searchsorted(sortedExperts, torch.arange(5), right=True).int(),
    sortedExperts=torch.tensor([0, 0, 2, 3, 3, 3, 5], dtype=torch.int32),
    numExperts=5,
)

# ---- Sorting by expert ----


def order_of(experts):
    return experts.flatten().argsort(stable=True)


def init_routing(x, rowIdx, expertIdx, activeNum, scale=None):
    order = order_of(expertIdx)
    rows = rowIdx.flatten()[order]
    y = x[rows[: 2 * activeNum] % 6]
    return (
        encode(y.float() * scale + 3) if scale else y,
        rows.argsort().int(),
        expertIdx.flatten()[order],
    )


fixed(
    "MoeInitRouting MoeInitRoutingQuant",
    init_routing,
    x=TOKENS,
    expertIdx=EXPERTS,
    activeNum=Each(6, 4),
    rowIdx=torch.arange(12, dtype=torch.int32).view(2, 6).T.contiguous(),
    scale=9,
    offset=3,
    dtypes=FLOATS,
)


def quantise(rows, experts, mode, scale, offset):
    if mode == 0:
        return encode(rows.float() * scale + offset), None
    return by_rows(rows.float() * scale[experts])


def init_routing_v2(
    x, expertIdx, activeNum, dropPadMode, countFlag, quantMode=None, scale=None, offset=None
):
    order, counts = order_of(expertIdx), expertIdx.flatten().bincount(minlength=5).int()
    if dropPadMode:
        rows, places, experts = x.new_zeros(10, 8), torch.full((12,), -1), torch.arange(10) // 2
        for expert in range(5):
            for turn, choice in enumerate((expertIdx.flatten() == expert).nonzero()[:2, 0]):
                rows[2 * expert + turn], places[choice] = x[choice // 2], 2 * expert + turn
        totals = None, counts
    else:
        kept = order[: activeNum or 12]
        rows, places, experts = x[kept // 2], order.argsort(), expertIdx.flatten()[kept]
        totals = counts.cumsum(0).int() if countFlag == 1 else counts, None
    y, *scales = [rows] if quantMode is None else quantise(rows, experts, quantMode, scale, offset)
    y = (y * rows.any(1, True)).view(5, 2, 8) if dropPadMode else y
    return y, places.int(), *totals, *scales


for quantising in [
    {"quantMode": 0, "scale": positive(1, about=9), "offset": positive(1)},
    {"quantMode": 1, "scale": positive(5, 8), "offset": None},
]:
    fixed(
        "MoeInitRoutingV2 MoeInitRoutingQuantV2",
        init_routing_v2,
        x=TOKENS,
        expertIdx=EXPERTS,
        activeNum=Each(0, 7, 0),
        expertCapacity=2,
        expertNum=5,
        dropPadMode=Each(0, 0, 1),
        countFlag=Each(1, 2, 0),
        beforeFlag=True,
        **quantising,
        dtypes=FLOATS,
    )


def init_routing_v3(
    x, expertIdx, scale, expertTokensNumType, quantMode, activeExpertRange, rowIdxType
):
    start, stop = activeExpertRange
    experts = expertIdx.flatten()
    is_active = (start <= experts) & (experts < stop)
    order = order_of(torch.where(is_active, experts, stop))
    places = (
        order.where(is_active[order], -1) if rowIdxType else order.argsort().where(is_active, -1)
    )
    counts = experts.bincount(minlength=5)[start:stop]
    pairs = torch.tensor([[start + i, count] for i, count in enumerate(counts) if count])
    totals = [counts.cumsum(0), counts, F.pad(pairs, (0, 0, 0, 5 - len(pairs)))][
        expertTokensNumType
    ]
    y, scales = x[order // 2], scale[order // 2] if quantMode < 0 else None
    if quantMode > 0:
        y, scales = quantise(y, experts[order], 1, scale, None)
    return y, places.int(), totals, scales


fixed(
    "MoeInitRoutingV3",
    init_routing_v3,
    x=TOKENS,
    expertIdx=EXPERTS,
    offset=None,
    activeNum=12,
    scale=Each(positive(6), positive(6), positive(5, 8)),
    expertCapacity=0,
    expertNum=5,
    dropPadMode=0,
    expertTokensNumType=Each(2, 1, 0),
    expertTokensNumFlag=True,
    quantMode=Each(-1, -1, 1),
    activeExpertRange=Each([1, 4], [2, 5], [0, 5]),
    rowIdxType=Each(0, 1),
    dtypes=FLOATS,
)


def permute(tokens, indices, numOutTokens, probs=None, span=None):
    order = order_of(indices)
    kept = order[slice(*span)] if span else order[: numOutTokens or None]
    results = tokens[kept // 2], order.argsort().int()
    return (*results, probs.flatten()[kept]) if span else results


fixed(
    "MoeTokenPermute MoeTokenPermuteWithEp",
    permute,
    tokens=TOKENS,
    indices=EXPERTS,
    probs=T((6, 2)),
    span=[3, 9],
    numOutTokens=Each(0, 5, -2),
    paddedMode=False,
    dtypes=FLOATS,
)

MAP = torch.tensor([[1, 0, 1], [0, 1, 1], [1, 1, 0], [0, 1, 1], [0, 1, 1], [1, 1, 0]]).bool()
MAPPED = torch.arange(6).expand(3, 6).masked_select(MAP.T)
PADDED = MAP.T.int().argsort(dim=1, descending=True, stable=True)[:, :4]


def permute_by_map(tokens, probs, dropAndPad):
    if dropAndPad:
        return tokens[PADDED.flatten()], probs.T.gather(1, PADDED).flatten(), PADDED.flatten().int()
    return tokens[MAPPED], probs.T.masked_select(MAP.T), order_of(MAPPED).int()


fixed(
    "MoeTokenPermuteWithRoutingMap",
    permute_by_map,
    tokens=TOKENS,
    routingMap=Each(MAP, MAP.char()),
    probs=T((6, 3)),
    numOutTokens=12,
    dropAndPad=Each(False, True),
    dtypes=FLOATS,
)

# ---- Back to the tokens ----

SUMMING = {"dtypes": FLOATS, "tolerance": 4}


def shuffled(_):
    return torch.randperm(12).int()


def unpermute(permutedTokens, sortedIndices, probs, span=(0, 12)):
    rows = F.pad(permutedTokens.float(), (0, 0, span[0], 12 - span[1]))[sortedIndices]
    y = rows if probs is None else (rows.view(6, 2, 8) * probs[..., None]).sum(1)
    return y.to(permutedTokens.dtype)


UNPERMUTE = SUMMING | {"sortedIndices": shuffled, "paddedMode": False, "restoreShape": None}
fixed(
    "MoeTokenUnpermute",
    unpermute,
    permutedTokens=T((12, 8)),
    probs=Each(positive(6, 2), None),
    **UNPERMUTE,
)
fixed(
    "MoeTokenUnpermuteWithEp",
    unpermute,
    permutedTokens=TOKENS,
    probs=positive(6, 2),
    numTopk=2,
    span=[3, 9],
    **UNPERMUTE,
)


def unpermute_by_map(permutedTokens, probs, paddedMode):
    _, weights, _ = permute_by_map(torch.empty(6), probs, paddedMode)
    tokens = PADDED.flatten() if paddedMode else MAPPED
    y = torch.zeros(6, 8).index_add(0, tokens, permutedTokens.float() * weights[:, None])
    sorting = (order_of(tokens).int(), tokens.sort().values.int()) if paddedMode else (None, None)
    return y.to(probs.dtype), *sorting, weights


fixed(
    "MoeTokenUnpermuteWithRoutingMap",
    unpermute_by_map,
    permutedTokens=T((12, 8)),
    routingMap=MAP,
    sortedIndices=Each(order_of(MAPPED).int(), PADDED.flatten().int()),
    probs=T((6, 3), None, 0, 1),
    paddedMode=Each(False, True),
    restoreShape=[6, 8],
    **SUMMING,
)


def finalize_routing(expandedX, expandedRowIdx, x1, x2, bias, scales, expertIdx, dropPadMode=0):
    y = x1.float() + x2
    for token in range(6):
        for k in range(2):
            place = expandedRowIdx[token + 6 * k if dropPadMode < 2 else 2 * token + k]
            row = 0 if place < 0 else expandedX.view(12, 8)[place].float()
            y[token] += scales[token, k] * (row + bias[expertIdx[token, k]].float())
    return y.to(x1.dtype)


FINALIZE = SUMMING | {
    "x1": TOKENS,
    "x2": TOKENS,
    "bias": T((5, 8)),
    "scales": positive(6, 2),
    "expertIdx": EXPERTS,
}
fixed(
    "MoeFinalizeRouting MoeFinalizeRoutingV2",
    finalize_routing,
    expandedX=T((12, 8)),
    expandedRowIdx=shuffled,
    dropPadMode=Each(0, 2),
    **FINALIZE,
)
fixed(
    "MoeFinalizeRoutingV2",
    finalize_routing,
    expandedX=T((4, 3, 8)),
    dropPadMode=Each(1, 3),
    expandedRowIdx=lambda dtype: shuffled(dtype) - 1,
    **FINALIZE,
)
