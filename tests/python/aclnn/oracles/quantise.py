"""Quantising and dequantising, alone and after an activation."""

import torch
from torch.nn import functional as F

from aclnn.cases import Each, T
from aclnn.quantised import (
    AS_E2M1,
    E4M3,
    E5M2,
    by_rows,
    decode,
    encode,
    fixed,
    int4s,
    int8s,
    ints,
    pack_scale,
    per_row,
    positive,
    situ,
    spans,
    swiglu,
)

KINDS = {2: torch.int8, 3: "int4", 35: E5M2, 36: E4M3}
ROWS, ENDS = T((7, 16)), ints(2, 2, 7, dtype=torch.int32)
PACKED = ("strided",)  # int4 in int32 has no gaps

fixed(
    "Quantize",
    lambda x, scales, zeroPoints, type: encode(
        x.float() / scales[:, None] + zeroPoints[:, None], type
    ),
    x=T(("n", 4, 5)),
    scales=positive(4, about=0.03),
    zeroPoints=T((4,), torch.int32),
    axis=1,
    type=Each(torch.int8, torch.uint8, torch.int32, E4M3),
)


def ascend_quant(x, scale, offset, sqrtMode, roundMode, dstType, axis=-1):
    scale, offset = (t.float().view(-1, *[1] * (-1 - axis)) for t in (scale, offset))
    y = (x.float() * scale * scale if sqrtMode else x.float() * scale) + offset
    return encode(getattr(torch, roundMode)(y), KINDS[dstType])


ASCEND = {
    "x": T(("n", 16, 16)),
    "scale": T((16,), None, 1, 6),
    "offset": T((16,)),
    "sqrtMode": Each(False, True),
    "roundMode": Each("round", "floor", "ceil", "trunc"),
}
fixed("AscendQuant AscendQuantV3", ascend_quant, **ASCEND, dstType=2, axis=Each(-1, -2))
fixed("AscendQuant", ascend_quant, **ASCEND, dstType=3, skip=PACKED)


def anti_quant(x, scale, offset, dstType, sqrtMode):
    y = (decode(x) + offset) * scale ** (2 if sqrtMode else 1)
    return y.half() if dstType == 1 else y.bfloat16()


fixed(
    "AscendAntiQuant",
    anti_quant,
    x=Each(int8s("n", 4, 16), int8s(4, 16), T((4, 16), E4M3)),
    scale=Each(positive(16), positive(4, 1)),
    offset=Each(positive(16), positive(4, 1)),
    dstType=Each(1, 27),
    sqrtMode=Each(False, True),
)
fixed(
    "AscendAntiQuant",
    anti_quant,
    x=int4s(4, 16),
    scale=positive(16),
    offset=positive(16),
    dstType=1,
    sqrtMode=False,
    skip=PACKED,
)


def dequantise(x, weight_scale, row_scale, bias):
    if bias.dtype == torch.int32:
        return (x + bias) * weight_scale * row_scale[:, None]
    return x * weight_scale * row_scale[:, None] + bias


fixed(
    "DequantBias",
    lambda x, weightScale, activateScale, bias: dequantise(
        x, weightScale, activateScale, bias
    ).half(),
    x=T(("n", 8), torch.int32, -999, 999),
    weightScale=positive(8),
    activateScale=positive("n"),
    bias=Each(T((8,), torch.int32), T((8,), torch.float32)),
    outputDtype=1,
)


def dynamic_quant(x, smoothScales, dstType, isSymmetrical=False, quantMode="pertoken"):
    dims = {"pertoken": -1, "perchannel": -2, "pertensor": (0, 1)}[quantMode]
    x = x.float() * (1 if smoothScales is None else per_row(smoothScales, ENDS))
    high, low = x.amax(dims, True), x.amin(dims, True)
    if isSymmetrical:
        scale = torch.maximum(high, -low) / {2: 127, 36: 448}[dstType]
        return encode(x / scale, KINDS[dstType]), scale.flatten(), None
    scale = (high - low) / 255
    offset = 127 - high / scale
    return encode(x / scale + offset), scale.flatten(), offset.flatten()


fixed(
    "DynamicQuant",
    lambda x, smoothScales: by_rows(x.float() * smoothScales),
    x=T(("n", 2, 16)),
    smoothScales=T((16,), None, 1, 2),
)
fixed("DynamicQuant", lambda x: by_rows(x.float(), "int4"), x=ROWS, smoothScales=None, skip=PACKED)
fixed(
    "DynamicQuantV2 DynamicQuantV3 DynamicQuantV4",
    dynamic_quant,
    x=ROWS,
    dstType=2,
    dstTypeMax=0,
    smoothScales=T((3, 16), None, 1, 2),
    groupIndex=ENDS,
    isSymmetrical=False,
    quantMode="pertoken",
)
fixed(
    "DynamicQuantV3 DynamicQuantV4",
    dynamic_quant,
    x=ROWS,
    smoothScales=None,
    groupIndex=None,
    dstType=Each(2, 36),
    isSymmetrical=Each(False, True),
    dstTypeMax=0,
    quantMode=Each("pertensor", "pertensor", "perchannel", "perchannel"),
)

FAKE = {"self": T(("n", 4, 5)), "quantMin": -20, "quantMax": 30, "dtypes": (torch.float32,)}
fixed(
    "FakeQuantPerChannelAffineCachemask",
    lambda self, scale, zeroPoint: tuple(
        torch.ops.aten.fake_quantize_per_channel_affine_cachemask(
            self, scale, zeroPoint, 1, -20, 30
        )
    ),
    **FAKE,
    scale=positive(4, about=0.1),
    zeroPoint=T((4,), torch.int32, 0, 9),
    axis=1,
)


def fake_quant(self, scale, zeroPoint, fakeQuantEnabled):
    if fakeQuantEnabled < 1:
        return self, torch.ones_like(self, dtype=torch.bool)
    fake = torch.ops.aten.fake_quantize_per_tensor_affine_cachemask
    return tuple(fake(self, scale.item(), zeroPoint.item(), -20, 30))


fixed(
    "FakeQuantPerTensorAffineCachemask",
    fake_quant,
    **FAKE,
    scale=positive(1, about=0.1),
    zeroPoint=T((1,), torch.int32, 0, 9),
    fakeQuantEnabled=Each(1, 0),
)
fixed(
    "GroupQuant",
    lambda x, scale, offset: encode(x * per_row(scale, ENDS) + offset),
    x=ROWS,
    scale=positive(3, 16, about=9),
    groupIndex=ENDS,
    offset=positive(1),
    dstType=2,
)
fixed(
    "QuantMax",
    lambda x, scale: (encode(x * scale, E4M3), x.abs().max().view(1)),
    x=ROWS,
    scale=positive(1),
    roundMode="rint",
    dstType=36,
)


def grouped_quant_max(x, scale, groupList):
    peaks = [x[start:stop].abs().max() for start, stop in spans(groupList)]
    return encode(x * per_row(scale, groupList), E5M2), torch.stack(peaks)


fixed(
    "GroupedQuantMax",
    grouped_quant_max,
    x=ROWS,
    scale=positive(3),
    groupList=ints(2, 3, 7),
    roundMode="rint",
    dstType=35,
)


def quant_scatter(self, indices, updates, quantScales, quantZeroPoints):
    for batch, start in enumerate(indices):
        self[batch, start : start + 2] = encode(
            updates[batch] / quantScales[0] + quantZeroPoints[0]
        )
    return self


fixed(
    "InplaceQuantScatter InplaceQuantScatterV2",
    quant_scatter,
    self=int8s(2, 6, 32),
    indices=ints(3, 0),
    updates=T((2, 2, 32)),
    quantScales=positive(1, 1, 32, about=0.05),
    quantZeroPoints=T((1, 1, 32), torch.int32),
    axis=-2,
    quantAxis=-1,
    reduction=1,
    roundMode="rint",
    dtypes=(torch.float16,),
)


def trans_quant_param(scale, offset, roundMode=0):
    # In float16's normal range, that has as many bits as are kept.
    return pack_scale(scale.half().float() if roundMode else scale, offset)


fixed(
    "TransQuantParamV2 TransQuantParamV3",
    trans_quant_param,
    scale=T((40,), None, -9, 9),
    offset=Each(T((40,), None, -300, 300), None),
    roundMode=Each(0, 1),
    dtypes=(torch.float32,),
)
fixed(
    "ConvertWeightToINT4Pack",
    lambda weight: encode(weight.float(), "int4"),
    weight=T((5, 16), torch.int32, -8, 8),
    skip=PACKED,
)
fixed(
    "ConvertWeightToINT4Pack",
    lambda weight: encode(weight, "e2m1"),
    weight=T((5, 16), torch.float32),
    formats={"out": AS_E2M1},
    skip=PACKED,
)

# ---- After an activation ----


def gelu_quant(self, inputScale, inputOffset, approximate, quantMode):
    y = F.gelu(self.float(), approximate=approximate) * inputScale + inputOffset
    return (encode(y), None) if quantMode == "static" else by_rows(y)


fixed(
    "GeluQuant",
    gelu_quant,
    self=T(("n", 16)),
    inputScale=positive(16, about=9),
    dstType=2,
    inputOffset=positive(16),
    approximate=Each("none", "tanh"),
    quantMode=Each("static", "dynamic"),
    roundMode="rint",
)


def swi_glu_quant(x, smoothScales, offsets, activateLeft, quantMode):
    y = swiglu(x, activateLeft) * per_row(smoothScales, ENDS)
    if quantMode == "static":
        return encode(y + per_row(offsets, ENDS)), None
    scale = 127 / y.abs().amax(-1)
    return encode(y * scale[:, None]), scale


SWIGLU = {
    "x": ROWS,
    "smoothScales": Each(positive(3, 8), positive(3)),
    "offsets": positive(3, 8),
    "activateLeft": Each(True, False),
    "quantMode": Each("dynamic", "dynamic", "static"),
}
SIZES = ints(2, 0, 5)
fixed("SwiGluQuant", swi_glu_quant, **SWIGLU, groupIndex=ENDS)
fixed(
    "SwiGluQuantV2",
    swi_glu_quant,
    **SWIGLU,
    groupIndex=Each(ENDS, SIZES),
    groupListType=Each(0, 1),
    dstType=2,
)


def variant_of_swiglu(x, mode):
    gate, up = (x[:, ::2], x[:, 1::2]) if mode == 1 else x.chunk(2, -1)
    if mode == 3:
        return F.silu(gate).clamp(max=3) * up.clamp(-3, 3)
    gate = gate.clamp(max=3)
    return gate * torch.sigmoid(1.7 * gate) * (up.clamp(-3, 3) + 1) if mode else swiglu(x)


def around(activation):
    def oracle(x, weightScale, activationScale, bias, quantScale, quantOffset, swigluMode=0):
        bias = per_row(bias, ENDS).to(bias.dtype)
        y = activation(dequantise(x, per_row(weightScale, ENDS), activationScale, bias), swigluMode)
        if quantOffset is None:
            return by_rows(y * per_row(quantScale, ENDS))
        return encode(y / per_row(quantScale, ENDS) + per_row(quantOffset, ENDS)), None

    return oracle


MODES = Each("dynamic", "static")
DEQUANT = {
    "x": T((7, 16), torch.int32, -999, 999),
    "weightScale": positive(3, 16, about=0.004),
    "activationScale": positive(7),
    "bias": Each(T((3, 16), torch.int32), positive(3, 16)),
    "quantScale": positive(3, 8, about=0.1),
    "quantOffset": Each(None, positive(3, 8)),
    "groupIndex": SIZES,
    "activateLeft": True,
}
fixed(
    "DequantSwigluQuant DequantSwigluQuantV2",
    around(variant_of_swiglu),
    **DEQUANT,
    quantMode=MODES,
    dstType=2,
    roundMode=None,
    activateDim=-1,
    swigluMode=Each(0, 1, 2, 3),
    clampLimit=3,
    gluAlpha=1.7,
    gluBias=1,
)
fixed(
    "DequantSituQuant",
    around(lambda x, _: situ(x, 4, 25)),
    **DEQUANT,
    beta=4,
    linearBeta=25,
    quantType=MODES,
)
