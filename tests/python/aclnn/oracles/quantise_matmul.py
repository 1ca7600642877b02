"""Products of quantised matrices."""

from ctypes import c_int64

import torch
from torch.nn import functional as F

from aclnn.cases import Each, T
from aclnn.quantised import (
    E4M3,
    E8M0,
    ND,
    NZ,
    as_nz,
    as_turned_nz,
    by_rows,
    decode,
    describe,
    encode,
    fixed,
    from_mx,
    int4s,
    int8s,
    mx,
    pack_scale,
    packed_scales,
    positive,
    powers,
    real_scale,
)

SUMS, DENSE = T((32,), torch.int32, -999, 999), ("strided",)
UNUSED = dict.fromkeys(["x1Scale", "yScale", "x1Offset", "x2Offset", "yOffset", "bias", "x3"])
PLAIN = UNUSED | {"transposeX1": False, "transposeX2": False, "groupSize": 0}
INT8 = PLAIN | {"x1": int8s(2, 5, 64), "x2": int8s(64, 32), "x2Scale": positive(32, about=0.001)}
FP8 = {"x1": T((5, 128), E4M3, -4, 4), "x2": T((128, 32), E4M3, -4, 4)}


def both(name, oracle, **arguments):
    """An API and its form for NZ."""
    fixed(name, oracle, **arguments)
    nz_name = name.replace("V5", "") + "WeightNz"
    fixed(nz_name, oracle, **arguments, formats={"x2": as_nz})


def product(x1, x2, x2Scale, bias, x1Scale=None, transposeX2=False):
    y = decode(x1) @ (decode(x2).mT if transposeX2 else decode(x2))
    is_early = bias is not None and bias.dtype == torch.int32
    y = (y + bias if is_early else y) * real_scale(x2Scale)
    y = y if x1Scale is None else y * x1Scale[:, None]
    return y if is_early or bias is None else y + bias


def quant_matmul(x1, x2, x2Scale, x2Offset, bias, transposeX2, x1Scale=None):
    y = product(x1, x2, x2Scale, bias, x1Scale, transposeX2)
    return y.bfloat16() if x2Offset is None else encode(y.round() + x2Offset)


for arguments in [
    {"x1Scale": positive(5), "bias": Each(SUMS, positive(32), None)},
    {"x2": int8s(32, 64), "transposeX2": True, "x2Scale": packed_scales(32)},
    {"x2Scale": lambda _: pack_scale(torch.rand(32) / 999), "x2Offset": torch.arange(32.0)},
    {"x1": int4s(5, 64), "x2": int4s(64, 32), "skip": DENSE},
]:
    fixed("QuantMatmulV3 QuantMatmulV4", quant_matmul, **INT8 | arguments)
    both("QuantMatmulV5", quant_matmul, **INT8 | arguments)
both(
    "QuantMatmulV5",
    lambda x1, x2, x1Scale, x2Scale: from_mx(x1, x1Scale) @ from_mx(x2, x2Scale, 0),
    **PLAIN | FP8 | {"x1Scale": powers(5, 2, 2), "x2Scale": powers(2, 32, 2), "groupSize": 32},
    tolerance=10,
)


def int8_by_int4(x1, x2, x1Scale, x2Scale, yOffset):
    weight = decode(x2) * real_scale(x2Scale).repeat_interleave(256, 0)
    return (((x1.float() - 8) @ weight + yOffset) * x1Scale).half()


def int4_with_offsets(x1, x2, x1Scale, x2Scale, x2Offset):
    weight = (decode(x2).T - x2Offset.repeat_interleave(256, 0)) * x2Scale.repeat_interleave(256, 0)
    return (decode(x1) @ weight * x1Scale).bfloat16()


GROUPS = PLAIN | {"x1Scale": positive(5, 1), "groupSize": 256, "skip": DENSE}
both(
    "QuantMatmulV5",
    int8_by_int4,
    **GROUPS
    | {
        "x1": int8s(5, 512),
        "x2": int4s(512, 64),
        "x2Scale": packed_scales(2, 64),
        "yOffset": positive(64),
    },
)
fixed(
    "QuantMatmulV5",
    int4_with_offsets,
    x1=int4s(5, 512),
    x2=int4s(32, 512),
    x2Scale=positive(2, 32),
    **GROUPS | {"x2Offset": positive(2, 32, dtype=torch.float16), "transposeX2": True},
)
fixed(
    "QuantMatmul",
    lambda x1, x2, bias: product(x1, x2, torch.tensor(0.001), bias).half(),
    x1=int8s("n", 64),
    x2=int8s(64, 32),
    bias=SUMS,
    deqScale=0.001,
)
fixed(
    "QuantMatmulV2",
    lambda x1, x2, deqScale: product(x1.T, x2, deqScale[:20], None).half(),
    x1=int8s(64, 5),
    x2=int8s(64, 20),
    bias=None,
    deqScale=packed_scales(32),
    adjX1=True,
    adjX2=False,
)


def fused(x1, x2, x1Scale, x2Scale, bias, fusedOpType):
    way = "tanh" if fusedOpType == "gelu_tanh" else "none"
    return F.gelu(product(x1, x2, x2Scale, bias, x1Scale), approximate=way).half()


both(
    "FusedQuantMatmul",
    fused,
    fusedOpType=Each("gelu_erf", "gelu_tanh"),
    **INT8 | {"x1Scale": positive(5, about=0.03), "bias": SUMS},
)
fixed(
    "QuantBatchMatmulInplaceAdd",
    lambda x1, x2, x1Scale, x2Scale, y: y + from_mx(x1, x1Scale, 0).T @ from_mx(x2, x2Scale, 0),
    x1=T((128, 5), E4M3, -4, 4),
    x2=FP8["x2"],
    x1Scale=powers(2, 5, 2),
    x2Scale=powers(2, 32, 2),
    y=positive(5, 32),
    transposeX1=True,
    transposeX2=False,
    groupSize=32,
    tolerance=10,
)
fixed(
    "QuantMatmulReduceSumWeightNz",
    lambda x1, x2, x1Scale, x2Scale: (
        (product(x1, x2, x2Scale, None) * x1Scale[..., None]).sum(0).bfloat16()
    ),
    **INT8 | {"x2": int8s(2, 64, 32), "x1Scale": positive(2, 5)},
    dims=[0],
    keepDims=False,
    formats={"x2": as_nz},
)


def quant_matmul_dequant(x, weight, weightScale, xScale, smoothScale):
    x = x.float() * smoothScale
    codes, scale = by_rows(x) if xScale is None else (encode(x / xScale[:, None]), xScale)
    return product(codes, weight.T, weightScale, None, scale).half()


fixed(
    "QuantMatmulDequant",
    quant_matmul_dequant,
    x=T((5, 64)),
    weight=int8s(32, 64),
    bias=None,
    weightScale=positive(32, about=0.001),
    xScale=Each(None, positive(5, about=0.1)),
    xOffset=None,
    smoothScale=positive(64),
    xQuantMode="pertoken",
    transposeWeight=True,
)


def transposed_product(x1, x2, x1Scale, x2Scale):
    if x1Scale.dtype == torch.float32:
        return product(x1.transpose(0, 1), x2, x2Scale, None, x1Scale).transpose(0, 1).half()
    return torch.einsum("mbk,bkn->mbn", from_mx(x1, x1Scale), from_mx(x2, x2Scale, 1)).half()


both(
    "TransposeQuantBatchMatMul",
    transposed_product,
    x1=T((5, 2, 64), E4M3, -4, 4),
    x2=T((2, 64, 32), E4M3, -4, 4),
    bias=None,
    x1Scale=Each(positive(5), powers(5, 2, 1, 2)),
    x2Scale=Each(positive(32), powers(2, 1, 32, 2)),
    type=1,
    groupSize=Each(0, 32),
    permX1=[1, 0, 2],
    permX2=[0, 1, 2],
    permY=[1, 0, 2],
    batchSplitFactor=1,
)


def weight_quant(x, weight, antiquantScale, antiquantOffset, bias, quantScale):
    scale, offset = (t.view(-1, 64) for t in (real_scale(antiquantScale), antiquantOffset))
    scale, offset = (t.repeat_interleave(64 // len(t), 0) for t in (scale, offset))
    y = x.float() @ ((decode(weight) + offset) * scale) + bias
    return y.to(x.dtype) if quantScale is None else encode(y * real_scale(quantScale))


WEIGHT_QUANT = {
    "x": T(("n", 64), None, -2, 2),
    "weight": int8s(64, 64),
    "antiquantScale": T((64,), None, 0.01, 0.02),
    "antiquantOffset": T((64,), None, -9, 9),
    "quantScale": Each(None, packed_scales(64)),
    "quantOffset": None,
    "bias": positive(64),
    "antiquantGroupSize": 0,
    "innerPrecise": 0,
}
for arguments in [
    {},
    {
        "antiquantScale": packed_scales(64),
        "antiquantOffset": T((64,), torch.int32, -9, 9),
        "dtypes": (torch.float16,),
    },
    {
        "weight": int4s(64, 64),
        "antiquantScale": T((2, 64), None, 0.1, 0.2),
        "skip": DENSE,
        "antiquantOffset": T((2, 64), None, -3, 3),
        "antiquantGroupSize": 32,
    },
]:
    fixed(
        "WeightQuantBatchMatmulV2 WeightQuantBatchMatmulV3",
        weight_quant,
        **WEIGHT_QUANT | arguments,
    )
    fixed(
        "WeightQuantBatchMatmulNz",
        weight_quant,
        **WEIGHT_QUANT | arguments,
        formats={"weight": as_nz},
    )
fixed("WeightQuantBatchMatmulNz", weight_quant, **WEIGHT_QUANT, formats={"weight": as_turned_nz})

OFFSETS = torch.arange(-8.0, 8)
fixed(
    "BatchMatmulQuant",
    lambda x1, x2, quantParam, bias: encode(
        ((x1.float() @ x2.float().T + bias) * real_scale(quantParam[:9])).round() + OFFSETS[:9]
    ),
    x1=T(("n", 16)),
    x2=T((9, 16)),
    quantParam=lambda _: pack_scale(torch.rand(16), OFFSETS),
    bias=T((9,)),
    transposeX1=False,
    transposeX2=True,
)
fixed(
    "QuantMatmulActivationQuantWeightNz",
    lambda x1, x2, x1Scale, x2Scale: mx(F.gelu(from_mx(x1, x1Scale) @ from_mx(x2, x2Scale, 0))),
    **PLAIN
    | {
        "x1": T((5, 64), E4M3, 0, 0.5),
        "x2": T((64, 32), E4M3, -0.25, 0.25),
        "x1Scale": powers(5, 1, 2),
        "x2Scale": powers(1, 32, 2),
    },
    activationType="gelu_erf",
    quantMode="mx",
    roundMode=None,
    scaleAlg=0,
    dstTypeMax=0,
    formats={"x2": as_nz},
)


def as_weight(layout, storage, has_strides=True):
    """Bytes as float4_e2m1 [K, N] = [64, 16], where K is innermost."""
    strides = (c_int64 * 2)(1, 64) if has_strides else None
    return lambda device, view, _: describe(
        device, view, (64, 16), 40, layout, storage, False, strides
    )


fixed(
    "WeightQuantPreprocess",
    lambda weight, weightScale, bias: (
        weight.view(16, 2, 16).transpose(0, 1),
        weightScale,
        None,
        bias,
    ),
    weight=T((16, 32), torch.uint8, 0, 256),
    weightScale=powers(1, 16, 2),
    offset=None,
    bias=T((16,)),
    xDtype=E4M3,
    xScaleDtype=E8M0,
    kGroupSize=32,
    skip=DENSE,
    formats={
        "weight": as_weight(ND, (16, 64)),
        "outWeight": as_weight(NZ, (2, 1, 16, 32), has_strides=False),
    },
)


def quant_convolution(input, weight, bias, scale, stride, padding, dilation):
    convolve = F.conv2d if input.ndim == 4 else F.conv3d
    y = convolve(input.float(), weight.float(), None, stride, padding, dilation).movedim(1, -1)
    y = y * scale + bias if scale.is_floating_point() else (y + bias) * real_scale(scale)
    return y.movedim(-1, 1).bfloat16()


fixed(
    "QuantConvolution",
    quant_convolution,
    input=Each(int8s(2, 3, 4, 5, 6), int8s(2, 3, 5, 6), T((2, 3, 5, 6), E4M3, -4, 4)),
    weight=Each(int8s(32, 3, 2, 2, 2), int8s(32, 3, 2, 2), T((32, 3, 2, 2), E4M3, -4, 4)),
    bias=Each(positive(32), SUMS, positive(32)),
    scale=Each(positive(32, about=0.001), packed_scales(32), packed_scales(32)),
    offset=None,
    stride=Each([1, 2, 1], [2, 1], [1, 1]),
    padding=Each([1, 0, 1], [0, 1], [1, 1]),
    dilation=Each([1, 1, 2], [1, 2], [1, 1]),
    transposed=False,
    outputPadding=None,
    groups=1,
    offsetx=0,
    roundMode=None,
)
