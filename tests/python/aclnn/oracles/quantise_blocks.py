"""Quantising in blocks: MX, and float32 scales."""

from functools import partial

import torch
from torch.nn import functional as F

from aclnn.cases import Each, T
from aclnn.quantised import (
    AS_E1M2,
    AS_E2M1,
    E4M3,
    E5M2,
    LARGEST,
    as_nz,
    by_rows,
    decode,
    encode,
    exponents,
    fixed,
    from_mx,
    grouped_mx,
    ints,
    mx,
    paired,
    positive,
    powers,
    situ,
    spans,
    swiglu,
)

KINDS = {2: torch.int8, 35: E5M2, 36: E4M3, 40: "e2m1", 41: "e1m2"}
TALL, ENDS, DENSE = T((140, 72)), ints(33, 33, 100, 140), ("strided",)
FP8 = {"roundMode": "rint", "dstType": 36, "scaleAlg": Each(0, 1), "dstTypeMax": 0}


def fp4s(*shape):
    return T((*shape[:-1], shape[-1] // 2), torch.uint8, 0, 256)


def dynamic_mx(x, axis, roundMode, dstType, blocksize, scaleAlg, dstTypeMax=0, maxLowBound=0):
    largest = scaleAlg and (dstTypeMax or LARGEST[KINDS[dstType]])
    return mx(x, KINDS[dstType], axis, blocksize, largest, roundMode, maxLowBound)


MX = "DynamicMxQuant DynamicMxQuantV2 DynamicMxQuantV3"
fixed(
    MX,
    dynamic_mx,
    x=T(("n", 70, 72)),
    axis=Each(-1, -1, 1),
    roundMode="rint",
    dstType=Each(36, 35),
    blocksize=Each(32, 32, 32, 64),
    scaleAlg=Each(0, 1),
    dstTypeMax=0,
    maxLowBound=Each(0, 9),
)
for code, form, algorithms in [(40, AS_E2M1, Each(0, 0, 0, 2)), (41, AS_E1M2, 0)]:
    fixed(
        MX,
        dynamic_mx,
        x=T((4, 72)),
        axis=-1,
        roundMode=Each("rint", "floor", "round"),
        dstType=code,
        blocksize=32,
        scaleAlg=algorithms,
        dstTypeMax=7,
        maxLowBound=0,
        formats={"y": form},
        skip=DENSE,
    )
fixed(
    "AntiMxQuant",
    lambda x, mxscale, axis: from_mx(x, mxscale, axis),
    x=T((70, 72), E4M3),
    mxscale=Each(powers(70, 2, 2), powers(2, 72, 2)),
    axis=Each(-1, 0),
    dstType=0,
    skip=("large",),
)
fixed(
    "GroupedDynamicMxQuant GroupedDynamicMxQuantV2",
    lambda x, scaleAlg=0: grouped_mx(x, ENDS, scaleAlg * 448),
    x=TALL,
    groupIndex=ENDS.int(),
    blocksize=32,
    **FP8,
)


def dual_axis(x, scaleAlg, groupIndex=None):
    largest = scaleAlg * 448
    down = (
        mx(x, axis=0, largest=largest) if groupIndex is None else grouped_mx(x, groupIndex, largest)
    )
    return *mx(x, largest=largest), *down


fixed(
    "DynamicMxQuantWithDualAxis DynamicMxQuantWithDualAxisV2 GroupedDynamicMxQuantWithDualAxis",
    dual_axis,
    x=TALL,
    groupIndex=ENDS,
    **FP8,
)
fixed(
    "SwigluMxQuantWithDualAxis",
    lambda x, scaleAlg, groupIndex: dual_axis(swiglu(x), scaleAlg, groupIndex),
    x=TALL,
    groupIndex=Each(ENDS, None),
    activateLeft=True,
    **FP8,
    skip=("large",),
)


def swiglu_mx(x, axis, scaleAlg):
    results = dual_axis(swiglu(x, is_left=False), scaleAlg, ENDS)
    return results[:2] if axis == -1 else results[2:]


fixed(
    "SwigluMxQuant",
    swiglu_mx,
    x=TALL,
    groupIndex=ints(33, 0, 67, 40),
    activateDim=-1,
    activateLeft=False,
    swigluMode=0,
    clampLimit=7,
    gluAlpha=1,
    gluBias=1,
    groupMode=0,
    axis=Each(-1, -2),
    **FP8,
    skip=("large",),
)
fixed(
    "SituMxQuant",
    lambda x: mx(situ(x, 4, 25)),
    x=T(("n", 80)),
    beta=4,
    linearBeta=25,
    activateLeft=True,
    axis=-1,
    **FP8,
    skip=("large",),
)


def peaks(x, height, width):
    return F.max_pool2d(x.float().abs()[None], (height, width), ceil_mode=True)[0]


def spread(grid, height, width, like):
    return grid.repeat_interleave(height, 0).repeat_interleave(width, 1)[
        : len(like), : like.shape[1]
    ]


def by_squares(x, found):
    for_rows = found.repeat_interleave(32, 0)[: len(x)]
    for_columns = found.repeat_interleave(32, 1)[:, : x.shape[1]]
    return (
        encode(x / 2 ** spread(found, 32, 32, x), E4M3),
        paired(for_rows, 1),
        paired(for_columns.T, 0),
    )


fixed(
    "DynamicBlockMxQuant",
    lambda x: by_squares(x, exponents(peaks(x, 32, 32), E4M3)),
    x=TALL,
    **FP8 | {"scaleAlg": 0},
)
fixed(
    "MxToBlockMxQuant",
    lambda x, mxscale: by_squares(from_mx(x, mxscale), peaks(mxscale.flatten(1), 32, 1).log2() - 6),
    x=fp4s(64, 128),
    mxscale=powers(64, 2, 2),
    dstType=36,
    formats={"x": AS_E2M1},
    skip=DENSE,
)


def dual_level(x):
    scale = peaks(x, 1, 512) / 6
    y, powers_of_two = mx((x / spread(scale, 1, 512, x)).to(x.dtype), "e2m1")
    return y, scale, powers_of_two


fixed(
    "DynamicDualLevelMxQuant",
    dual_level,
    x=T((3, 600)),
    smoothScale=None,
    roundMode=None,
    level0BlockSize=512,
    level1BlockSize=32,
    formats={"y": AS_E2M1},
    skip=DENSE,
)


def block_quant(x, minScale, dstType, rowBlockSize):
    scale = peaks(x, rowBlockSize, 64) / LARGEST[KINDS[dstType]]
    scale = scale.clamp(max=1 / minScale) if minScale else scale
    return encode(x / spread(scale, rowBlockSize, 64, x), KINDS[dstType]), scale


def grouped_block_quant(x, minScale, dstType, rowBlockSize):
    scale, parts = torch.zeros(len(x) // rowBlockSize + len(ENDS), 2), []
    for group, (start, stop) in enumerate(spans(ENDS)):
        if stop > start:
            y, own = block_quant(x[start:stop], minScale, dstType, rowBlockSize)
            scale[start // rowBlockSize + group :][: len(own)] = own
            parts.append(y)
    return torch.cat(parts), scale


BLOCKS = {
    "x": TALL,
    "minScale": Each(0, 100),
    "roundMode": None,
    "dstType": Each(36, 2),
    "dstTypeMax": 0,
    "rowBlockSize": Each(128, 1),
    "colBlockSize": 64,
    "groupList": ENDS.int(),
    "groupListType": 0,
}
fixed("DynamicBlockQuant DynamicBlockQuantV2", block_quant, **BLOCKS)
fixed("GroupedDynamicBlockQuant GroupedDynamicBlockQuantV2", grouped_block_quant, **BLOCKS)


def swiglu_group_quant(x, weight, quantMode, roundScale):
    gate, up = x.float().chunk(2, -1)
    y = F.silu(gate.clamp(max=3)) * up.clamp(-3, 3) * weight[:, None]
    if quantMode:
        return *mx(y, largest=448, least=1e-4), None
    scale = peaks(y, 1, 128).clamp(min=1e-4) / 448
    scale = 2 ** scale.log2().ceil() if roundScale else scale
    return encode(y / spread(scale, 1, 128, y), E4M3), scale, None


fixed(
    "SwigluGroupQuant",
    swiglu_group_quant,
    x=T((3, 512)),
    weight=positive(3),
    groupIndex=None,
    givenScale=None,
    dstType=36,
    quantMode=Each(0, 0, 1),
    blockSize=0,
    roundScale=Each(False, True, True),
    clampLimit=3,
    dstTypeMax=0,
    outputOrigin=False,
)


def flat_quant(x, kroneckerP1, kroneckerP2, clipRatio):
    y = kroneckerP1.float() @ (x.float() @ kroneckerP2.float())
    if clipRatio == 1:
        return mx(y.flatten(1), "e2m1")
    scale = y.abs().amax((1, 2)) / (7 / clipRatio)
    return encode(y / scale[:, None, None], "int4"), scale


for ratio, formats in [(0.9, {}), (1, {"y": AS_E2M1})]:
    fixed(
        "FlatQuant FlatQuantV2 FlatQuantV3",
        flat_quant,
        x=T((3, 4, 16)),
        kroneckerP1=T((4, 4)),
        kroneckerP2=T((16, 16)),
        groupList=None,
        clipRatio=ratio,
        dstTypeMax=0,
        groupListType=0,
        formats=formats,
        skip=DENSE,
    )


def rotate_quant(x, rotation, alpha):
    y = x.float().view(3, 2, 1, 32) @ rotation.float()
    if alpha is None:
        return by_rows(y.view(3, 64))
    limit = alpha * y.abs().amax(-1, True)
    return mx(y.clamp(-limit, limit).view(3, 64))


fixed(
    "RotateQuant",
    rotate_quant,
    x=T((3, 64)),
    rotation=Each(T((32, 32)), T((2, 32, 32))),
    axis=-1,
    alpha=Each(None, positive(1, about=0.4)),
    roundMode=None,
    scaleAlg=0,
    dstTypeMax=0,
    trans=False,
)


def dual_level_matmul(x1, x2, x1Level0Scale, x2Level0Scale, x1Level1Scale, x2Level1Scale, bias):
    left = from_mx(x1, x1Level1Scale) * spread(x1Level0Scale, 1, 512, decode(x1))
    right = from_mx(x2, x2Level1Scale) * spread(x2Level0Scale.T, 1, 512, decode(x2))
    return (left @ right.T + bias).bfloat16()


fixed(
    "DualLevelQuantMatmulWeightNz",
    dual_level_matmul,
    x1=fp4s(3, 1024),
    x2=fp4s(16, 1024),
    x1Level0Scale=positive(3, 2),
    x2Level0Scale=positive(2, 16),
    x1Level1Scale=powers(3, 16, 2),
    x2Level1Scale=powers(16, 16, 2),
    bias=positive(16),
    transposeX1=False,
    transposeX2=True,
    level0GroupSize=512,
    level1GroupSize=32,
    formats={"x1": AS_E2M1, "x2": partial(as_nz, code=40)},
    skip=DENSE,
)
