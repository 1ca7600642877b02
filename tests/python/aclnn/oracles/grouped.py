"""Grouped products, and FFN."""

import torch
from torch.nn import functional as F

from aclnn.cases import Each, T
from aclnn.quantised import (
    E4M3,
    as_nz,
    by_rows,
    decode,
    encode,
    fixed,
    from_mx,
    int4s,
    int8s,
    ints,
    packed_scales,
    per_row,
    positive,
    powers,
    real_scale,
    spans,
    swiglu,
)

ENDS, SIZES, DENSE = ints(2, 2, 7), ints(2, 0, 5), ("strided",)
ACTIVATIONS = [
    lambda y: y,
    F.relu,
    lambda y: F.gelu(y, approximate="tanh"),
    F.gelu,
    lambda y: y * torch.sigmoid(1.702 * y),
    F.silu,
]


def small(*shape):
    return T(shape, None, -1, 1)


def grouped(x, weight):
    return torch.cat(
        [x[a:b].float() @ w.float() for (a, b), w in zip(spans(ENDS), weight, strict=True)]
    )


def slices(terms, k):
    """[E, N] or [E, G, N], for each of k rows."""
    terms = real_scale(terms).view(len(terms), -1, terms.shape[-1])
    return terms.repeat_interleave(k // terms.shape[1], 1)


# ---- GroupedMatmul ----

OLD, NEW = "GroupedMatmul GroupedMatmulV2 GroupedMatmulV3", "GroupedMatmulV4 GroupedMatmulV5"
GMM = dict.fromkeys(
    [
        "bias",
        "scale",
        "offset",
        "antiquantScale",
        "antiquantOffset",
        "perTokenScale",
        "activationInput",
        "activationQuantScale",
        "activationQuantOffset",
        "tuningConfig",
    ]
) | {
    "x": [small(7, 32)],
    "weight": [small(3, 32, 64)],
    "groupList": ENDS,
    "groupEnds": ENDS.tolist(),
    "splitItem": 3,
    "groupType": 0,
    "groupListType": 0,
    "actType": 0,
    "quantGroupSize": 0,
}


def versions(oracle, has_old=True, has_nz=True, **arguments):
    """The oracle gets every parameter, with None for those that a version lacks."""

    def old(x, weight, bias, scale, antiquantScale, antiquantOffset):
        return oracle(x, weight, bias, scale or antiquantScale, antiquantOffset)

    def new(x, weight, bias, scale, antiquantScale, antiquantOffset, perTokenScale, actType):
        y = oracle(x, weight, bias, scale or antiquantScale, perTokenScale or antiquantOffset)
        return [ACTIVATIONS[actType](part) for part in y], None, None

    if has_old:
        fixed(OLD, old, **GMM | arguments)
    fixed(NEW, new, **GMM | arguments)
    if has_nz:
        fixed("GroupedMatmulWeightNz", new, **GMM | arguments, formats={"weight": as_nz})


def stacked(x, weight, bias, *_):
    weights = weight[0] if len(weight) == 1 else weight
    return [(grouped(torch.cat(x), weights) + per_row(torch.cat(bias), ENDS)).to(x[0].dtype)]


def apart(x, weight, bias, *_):
    return [
        (a.float() @ w.float() + b).to(a.dtype) for a, w, b in zip(x, weight, bias, strict=True)
    ]


def antiquantised(x, weight, bias, scale, offset):
    weights = (decode(weight[0]) + slices(offset[0], 32)) * slices(scale[0], 32)
    return stacked(x, [weights], bias)


def quantised(x, weight, bias, scale, token_scale):
    y = grouped(x[0], weight[0]) + per_row(bias[0], ENDS)
    if scale is None:
        return [y.int()]
    y *= per_row(real_scale(scale[0]), ENDS)
    return [encode(y) if token_scale is None else (y * token_scale[0][:, None]).half()]


def int4_product(x, weight, scale, assist):
    return grouped(x.float() - 8, decode(weight) * slices(scale, x.shape[1])) + per_row(
        assist, ENDS
    )


BIAS, BIASES, WEIGHTS = [positive(3, 64)], [positive(64)] * 3, [small(32, 64)] * 3
INT8 = {
    "x": [int8s(7, 32)],
    "weight": [int8s(3, 32, 64)],
    "bias": [T((3, 64), torch.int32, -999, 999)],
}
versions(stacked, bias=BIAS)
versions(
    stacked,
    has_old=False,
    bias=BIAS,
    groupList=Each(SIZES, ints([0, 2], [1, 0], [2, 5])),
    groupListType=Each(1, 2),
)
versions(
    stacked,
    weight=WEIGHTS,
    bias=BIASES,
    x=Each([small(7, 32)], [small(2, 32), small(0, 32), small(5, 32)]),
)
versions(
    apart,
    x=[small(2, "n", 32), small(1, 4, 16)],
    weight=[small(32, 64), small(16, 32)],
    bias=[positive(64), positive(32)],
    splitItem=0,
    groupType=-1,
    groupList=None,
    groupEnds=None,
)
versions(
    antiquantised,
    weight=[int8s(3, 32, 64)],
    bias=BIAS,
    antiquantScale=[small(3, 64)],
    antiquantOffset=[small(3, 64)],
)
versions(
    antiquantised,
    weight=[int4s(3, 32, 64)],
    bias=BIAS,
    antiquantScale=[small(3, 2, 64)],
    antiquantOffset=[small(3, 2, 64)],
    skip=DENSE,
)
versions(quantised, **INT8, scale=Each(None, [lambda _: packed_scales(3, 64)(_) - (4 << 23)]))
versions(
    quantised,
    has_old=False,
    **INT8,
    scale=[positive(3, 64, about=1e-4)],
    perTokenScale=[positive(7)],
    actType=Each(0, 1, 2, 3, 4, 5),
    tolerance=2,
)
versions(
    lambda x, w, bias, scale, tokens: [
        (int4_product(x[0], w[0], scale[0], bias[0]) * tokens[0][:, None]).half()
    ],
    has_old=False,
    x=[int8s(7, 512)],
    weight=[int4s(3, 512, 64)],
    bias=BIAS,
    scale=[packed_scales(3, 2, 64)],
    perTokenScale=[positive(7)],
    skip=DENSE,
)
fixed(
    "GroupedMatmul",
    lambda x, weight, bias: list(stacked(x, weight, bias)[0].split([2, 0, 5])),
    **GMM | {"weight": WEIGHTS, "bias": BIASES, "splitItem": 0},
)


def runs(x, weight):
    return torch.stack([x[:, a:b].float() @ weight[a:b].float() for a, b in spans(ENDS)])


def along_k(x, weight, *_):
    y = runs(x[0], torch.cat(weight)).to(x[0].dtype)
    return [y] if len(weight) == 1 else list(y)


versions(
    along_k,
    has_old=False,
    has_nz=False,
    x=[small(4, 7)],
    groupType=2,
    splitItem=Each(3, 0),
    weight=Each([small(7, 8)], [small(2, 8), small(0, 8), small(5, 8)]),
    groupList=Each(ENDS, None),
)
fixed(
    "GroupedMatmulAdd",
    lambda x, weight, sums: sums + runs(x.T, weight),
    x=small(7, 4),
    weight=small(7, 8),
    groupList=ENDS,
    sums=positive(3, 4, 8),
    transposeX=True,
    transposeWeight=False,
    groupType=2,
)


def inplace_add(x1, x2, scale1, scale2, y):
    """The second group begins at 64, so its scales begin at 64 / 64 + 1."""
    for group, (rows, at) in enumerate([(slice(64), 0), (slice(64, 128), 2)]):
        left, right = (from_mx(x[rows], s[at : at + 1], 0) for x, s in [(x1, scale1), (x2, scale2)])
        y[group] += left.T @ right
    return y


fixed(
    "QuantGroupedMatmulInplaceAdd",
    inplace_add,
    x1=T((128, 5), E4M3, -4, 4),
    x2=T((128, 8), E4M3, -4, 4),
    scale1=powers(4, 5, 2),
    scale2=powers(4, 8, 2),
    groupList=ints(64, 128),
    y=positive(2, 5, 8),
    groupListType=0,
    groupSize=0,
    tolerance=10,
)

# ---- Its fused forms ----


def swiglu_quant(x, weight, weightScale, xScale):
    return by_rows(swiglu(grouped(x, weight) * xScale[:, None] * per_row(weightScale, ENDS)))


SWIGLU = {"x": int8s(7, 32), "xScale": positive(7), "groupList": ENDS, "bias": None}
WEIGHT, SCALE = int8s(3, 32, 64), positive(3, 64, about=1e-4)
for first, second, formats in [("", "V2", {}), ("WeightNZ", "WeightNzV2", {"weight": as_nz})]:
    fixed(
        f"GroupedMatmulSwigluQuant{first}",
        lambda x, weight, weightScale, xScale: (
            *swiglu_quant(x, weight, weightScale, xScale),
            None,
        ),
        **SWIGLU,
        weight=WEIGHT,
        weightScale=SCALE,
        offset=None,
        formats=formats,
    )
    fixed(
        f"GroupedMatmulSwigluQuant{second}",
        lambda x, weight, weightScale, xScale: swiglu_quant(x, weight[0], weightScale[0], xScale),
        **SWIGLU,
        weight=[WEIGHT],
        weightScale=[SCALE],
        weightAssistMatrix=None,
        smoothScale=None,
        dequantMode=0,
        dequantDtype=0,
        quantMode=0,
        groupListType=0,
        tuningConfig=None,
        formats=formats,
    )


def finalize_routing(x1, x2, scale, bias, pertokenScale, sharedInput, logit, rowIndex):
    rows = (
        grouped(x1, x2) * per_row(scale, ENDS)
        if bias is None
        else int4_product(x1, x2, scale, bias)
    )
    y = F.pad(sharedInput.float() * 0.5, (0, 0, 1, 1))
    return y.index_add(0, rowIndex, rows * (pertokenScale * logit)[:, None])


FINALIZE = dict.fromkeys(
    ["bias", "offset", "antiquantScale", "antiquantOffset", "tuningConfig"]
) | {
    "x1": int8s(7, 32),
    "pertokenScale": positive(7),
    "groupList": SIZES,
    "logit": positive(7),
    "sharedInput": positive(2, 64, dtype=torch.bfloat16),
    "rowIndex": T((7,), torch.int64, 0, 4),
    "type": 0,
    "sharedInputWeight": 0.5,
    "sharedInputOffset": 1,
    "transposeX1": False,
    "transposeX2": False,
    "groupListType": 1,
    "tolerance": 10,
}
for suffix in ("", "V2", "V3", "WeightNz", "WeightNzV2"):
    for arguments in [
        {"x2": WEIGHT, "scale": SCALE},
        {
            "x2": int4s(3, 32, 64),
            "scale": packed_scales(3, 1, 64),
            "bias": positive(3, 64),
            "skip": DENSE,
        },
    ]:
        formats = {"x2": as_nz} if "Nz" in suffix else {}
        fixed(
            f"GroupedMatmulFinalizeRouting{suffix}",
            finalize_routing,
            **FINALIZE | arguments,
            formats=formats,
        )

# ---- FFN ----

BY_NAME = {"relu": 1, "reglu": 1, "gelu": 2, "geglu": 2, "fastgelu": 4, "silu": 5, "swiglu": 5}


def ffn(x, weight1, weight2, bias1, bias2, activation):
    y, activate = x.float() @ weight1.float() + bias1, ACTIVATIONS[BY_NAME[activation]]
    y = activate(y[..., :16]) * y[..., 16:] if activation.endswith("glu") else activate(y)
    return (y @ weight2.float() + bias2).to(x.dtype)


def quantised_ffn(x, weight1, weight2, bias1, bias2, scale, offset, deqScale1, deqScale2):
    y = F.relu((grouped(x, weight1) + per_row(bias1, ENDS)) * per_row(real_scale(deqScale1), ENDS))
    y = encode(y * per_row(scale, ENDS) + per_row(offset, ENDS))
    return (
        (grouped(y, weight2) + per_row(bias2, ENDS)) * per_row(real_scale(deqScale2), ENDS)
    ).half()


def antiquantised_ffn(x, weight1, weight2, antiquantScale1, antiquantScale2, antiquantOffset1):
    y = F.relu(grouped(x, (weight1 + slices(antiquantOffset1, 8)) * slices(antiquantScale1, 8)))
    return grouped(y, weight2 * slices(antiquantScale2, 16)).to(x.dtype)


FFNS = "FFN FFNV2 FFNV3"
TERMS = ["bias", "deqScale", "antiquantScale", "antiquantOffset"]
FFN = dict.fromkeys(
    ["tokenList", "expertTokens", "scale", "offset", *(t + n for t in TERMS for n in "12")]
)
FFN |= {"innerPrecise": 0, "tokensIndexFlag": False}
EXPERTS = FFN | {
    "weight1": int8s(3, 8, 16),
    "weight2": int8s(3, 16, 8),
    "tokenList": SIZES.tolist(),
    "expertTokens": SIZES,
    "activation": "relu",
}
for width, names in [
    (16, Each("relu", "gelu", "fastgelu", "silu")),
    (32, Each("geglu", "swiglu", "reglu")),
]:
    fixed(
        FFNS,
        ffn,
        x=small(2, "n", 8),
        weight1=small(8, width),
        weight2=small(16, 8),
        activation=names,
        **FFN | {"bias1": small(width), "bias2": small(8)},
    )
fixed(
    FFNS,
    quantised_ffn,
    **EXPERTS
    | {
        "x": int8s(7, 8),
        "bias1": T((3, 16), torch.int32),
        "bias2": T((3, 8), torch.int32),
        "scale": positive(3, about=0.1),
        "offset": positive(3),
        "deqScale1": packed_scales(3, 16),
        "deqScale2": packed_scales(3, 8),
    },
)
fixed(
    "FFNV2 FFNV3",
    antiquantised_ffn,
    **EXPERTS
    | {
        "x": small(7, 8),
        "antiquantScale1": T((3, 16), None, 0, 0.02),
        "antiquantScale2": small(3, 2, 8),
        "antiquantOffset1": small(3, 16),
        "tokenList": ENDS.tolist(),
        "expertTokens": ENDS,
        "tokensIndexFlag": True,
    },
)
