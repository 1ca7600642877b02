"""Norms whose results are quantised."""

import torch
from torch.nn import functional as F

from aclnn.cases import Each, T
from aclnn.quantised import by_rows, encode, fixed, mx, positive

X, LINE, SCALE = T(("n", 2, 40)), T((40,), None, -2, 2), positive(40, about=0.05)
NORM = {"x": X, "x1": X, "x2": X, "gamma": LINE, "beta": LINE, "epsilon": 1e-3}


def rms_norm(x, gamma, beta=0):
    return F.rms_norm(x.float(), (40,), gamma.float(), 1e-3) + beta


def rstd(x):
    return (x.float().square().mean(-1, True) + 1e-3).rsqrt()


def layer_norm(x, gamma, beta):
    return F.layer_norm(x.float(), (40,), gamma.float().flatten(), beta.float().flatten(), 1e-3)


def statically(y, scale, offset, divides=True):
    return encode((y / scale if divides else y * scale) + offset)


fixed(
    "RmsNormQuant",
    lambda x, gamma, beta, scale, offset: statically(rms_norm(x, gamma, beta), scale, offset),
    **NORM,
    scale=positive(1, about=0.05),
    offset=T((1,), torch.int8, -9, 9),
)
fixed(
    "RmsNormQuantV3",
    lambda x, gamma, beta, scale, offset, divMode: (
        statically(rms_norm(x, gamma, beta), scale, offset, divMode),
        rstd(x),
    ),
    **NORM,
    scale=Each(SCALE, positive(1, about=20)),
    offset=LINE,
    divMode=Each(True, False),
    outputRstd=True,
)


def add_rms_norm_quant(x1, x2, gamma, scales1, scales2, zeroPoints1, divMode, beta=None):
    x = x1.float() + x2
    y = rms_norm(x, gamma, 0 if beta is None else beta)
    results = (
        statically(y, scales1, zeroPoints1, divMode),
        statically(y, scales2, 0, divMode),
        x.to(x1.dtype),
    )
    return results if beta is None else (*results, rms_norm(x, gamma).to(x1.dtype))


STATIC = {
    "scales1": SCALE,
    "scales2": positive(40, about=9),
    "zeroPoints1": T((40,), torch.int32, -9, 9),
    "zeroPoints2": None,
    "divMode": Each(True, False),
}
fixed("AddRmsNormQuant AddRmsNormQuantV2", add_rms_norm_quant, **NORM, **STATIC, axis=-1)
fixed(
    "RmsNormDynamicQuant",
    lambda x, gamma, smoothScales, beta: by_rows(rms_norm(x, gamma, beta) * smoothScales),
    **NORM,
    smoothScales=LINE,
    dstType=2,
)


def add_rms_norm_dynamic_quant(x1, x2, gamma, smoothScale1, smoothScale2, beta=0, outputMask=None):
    x = x1.float() + x2
    y = rms_norm(x, gamma, beta)
    first, second = by_rows(y * smoothScale1), by_rows(y) if outputMask else (None, None)
    if smoothScale2 is not None:
        second = by_rows(y * smoothScale2)
    return first[0], second[0], x.to(x1.dtype), first[1], second[1]


fixed(
    "AddRmsNormDynamicQuant AddRmsNormDynamicQuantV2",
    add_rms_norm_dynamic_quant,
    **NORM,
    smoothScale1=LINE,
    smoothScale2=Each(LINE, None, None),
    outputMask=Each(None, None, [True, True]),
)


def add_rms_norm_mx(x1, x2, gamma, beta):
    x = x1.float() + x2
    y, scale = mx(rms_norm(x, gamma, beta), largest=448)
    return y, x.to(x1.dtype), scale, rstd(x)


MX = {"roundMode": "rint", "dstType": 36, "outputRstd": True}
fixed(
    "RmsNormDynamicMxQuant",
    lambda x, gamma, beta: (*mx(rms_norm(x, gamma, beta)), rstd(x)),
    **NORM,
    **MX,
    scaleAlg=0,
)
fixed("AddRmsNormDynamicMxQuant", add_rms_norm_mx, **NORM, **MX, scaleAlg=1)
fixed(
    "LayerNormQuant",
    lambda x, gamma, beta, scale, zeroPoints: (
        statically(layer_norm(x, gamma, beta), scale, zeroPoints),
        None,
    ),
    **NORM | {"gamma": T((1, 40), None, -2, 2)},
    scale=positive(1, about=0.05),
    zeroPoints=T((1,), torch.int8, -9, 9),
    quantMode=0,
)


def add_layer_norm_quant(gives_norm):
    def oracle(x1, x2, gamma, beta, bias, scales1, scales2, zeroPoints1, divMode):
        x = x1.float() + x2 + bias
        y = layer_norm(x, gamma, beta)
        floats = [x.to(x1.dtype), y.to(x1.dtype)][: 1 + gives_norm]
        if zeroPoints1 is None:
            (y1, scale1), (y2, scale2) = by_rows(y * scales1), by_rows(y * scales2)
            return y1, y2, *floats, scale1, scale2
        y1 = statically(y, scales1, zeroPoints1, divMode)
        return y1, statically(y, scales2, 0, divMode), *floats, None, None

    return oracle


for name in ("AddLayerNormQuant", "AddLayerNormQuantV2"):
    fixed(
        name,
        add_layer_norm_quant(name.endswith("V2")),
        **NORM,
        bias=LINE,
        additionalOutput=True,
        **STATIC | {"zeroPoints1": Each(LINE, LINE, None)},
        quantMode=Each("static", "static", "dynamic"),
    )


def ada_layer_norm_quant(x, scale, shift, weight, bias, smoothScales):
    y = layer_norm(x, weight, bias) * (1 + scale[:, None].float()) + shift[:, None]
    return *by_rows(y * smoothScales), None


fixed(
    "AdaLayerNormQuant",
    ada_layer_norm_quant,
    **NORM,
    scale=T(("n", 40)),
    shift=T(("n", 40)),
    weight=LINE,
    bias=LINE,
    smoothScales=LINE,
    quantMode="dynamic",
)


def group_norm_silu_quant(self, gamma, beta, quantScale):
    y, mean, inverse = torch.native_group_norm(
        self.float(), gamma.float(), beta.float(), 2, 6, 5, 3, 1e-3
    )
    return encode(F.silu(y) / quantScale[:, None]), mean.to(self.dtype), inverse.to(self.dtype)


fixed(
    "GroupNormSiluQuant",
    group_norm_silu_quant,
    self=T((2, 6, 5)),
    gamma=T((6,)),
    beta=T((6,)),
    quantScale=positive(6, about=0.05),
    group=3,
    eps=1e-3,
    activateSilu=True,
)


def quantized_batch_norm(input, mean, var, weight, bias):
    y = F.batch_norm((input.float() - 3) * 0.25, mean, var, weight, bias, eps=1e-3)
    return encode(y / 0.5 + 7, input.dtype)


fixed(
    "QuantizedBatchNorm",
    quantized_batch_norm,
    input=T((2, 4, 3, 3), None, 0, 127),
    mean=positive(4),
    var=positive(4),
    inputScale=0.25,
    inputZeroPoint=3,
    outputScale=0.5,
    outputZeroPoint=7,
    weight=positive(4),
    bias=positive(4),
    epsilon=1e-3,
    dtypes=(torch.int8, torch.uint8, torch.int32),
)
