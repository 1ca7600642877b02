import torch
from torch.nn import functional as F

from aclnn.cases import FLOATS, Each, T, case
from aclnn.gradients import ALIKE, autograd, cast, fixed, masked, positive, small, statistic

aten = torch.ops.aten
EPS = 1e-5
MASKS = Each([True, True, True], [False, True, False], [True, False, True])


def statistics(x, dims):
    variance, mean = torch.var_mean(x, dims, correction=0, keepdim=True)
    return {"mean": statistic(mean), "rstd": statistic((variance + EPS).rsqrt())}


def layer_norm(x, gamma, beta):
    return F.layer_norm(x, gamma.shape, gamma, beta, EPS)


case(
    "LayerNormBackward",
    lambda dy, x, mean, rstd, gamma, outputMask: masked(
        aten.native_layer_norm_backward(
            dy, x, [4, 5], mean, rstd, *[x.new_ones(4, 5) if gamma is None else gamma] * 2, MASKS[0]
        ),
        outputMask,
    ),
    dy=small("n", 4, 5),
    x=small("n", 4, 5),
    normalizedShape=[4, 5],
    mean=small("n", 1, 1),
    rstd=positive("n", 1, 1),
    gamma=Each(small(4, 5), None),
    biasOptional=None,
    outputMask=MASKS,
    **ALIKE,
)

X, OTHER = fixed(2, 3, 8), fixed(2, 3, 8).flip(1) / 2
ROWS = {"dy": small(2, 3, 8), "gamma": small(8), **ALIKE}


def added(dy, x1, x2, gamma, d_sum):
    dx, d_gamma, d_beta = autograd(layer_norm, dy, x1 + x2, gamma, gamma)
    return dx if d_sum is None else dx + d_sum, d_gamma, d_beta


def rms_gradients(dy, x, gamma):
    return autograd(lambda x, gamma: F.rms_norm(x, [8], gamma, EPS), dy, x, gamma)


def quantised(dy, x, gamma, offset, divMode):
    dx, d_gamma = rms_gradients(dy, x, gamma)
    codes = (dx * 8 if divMode else dx / 8) + (0 if offset is None else offset)
    return codes.round().clamp(-128, 127).to(torch.int8), d_gamma


case(
    "AddLayerNormGrad",
    added,
    x1=cast(X),
    x2=cast(OTHER),
    d_sum=Each(small(2, 3, 8), None),
    **statistics(X + OTHER, -1),
    **ROWS,
)
case(
    "DeepNormGrad",
    lambda dy, x, gx, gamma: autograd(
        lambda x, gx, beta, gamma: layer_norm(x * 0.3 + gx, gamma, beta), dy, x, gx, gamma, gamma
    ),
    x=cast(X),
    gx=cast(OTHER),
    alpha=0.3,
    **statistics(X * 0.3 + OTHER, -1),
    **ROWS,
)
RMS = {"x": cast(X), "rstd": statistic((X.square().mean(-1) + EPS).rsqrt()), **ROWS}
case("RmsNormGrad", rms_gradients, **RMS)
case(
    "RmsNormGradQuant",
    quantised,
    scalesX=torch.tensor([0.125]),
    offset=Each(torch.tensor([3], dtype=torch.int32), None),
    quantMode="static",
    divMode=Each(True, False, True),
    dtypes=FLOATS[:3],
    **RMS,
)
case(
    "ModulateBackward",
    lambda dy, y, scale, shift: autograd(
        lambda y, a, b: y * a[:, None] + b[:, None], dy, y, scale, shift
    ),
    dy=small("n", 4, 5),
    y=small("n", 4, 5),
    scale=small("n", 5),
    shift=small("n", 5),
    **ALIKE,
)
case(
    "AdaLayerNormBackward",
    lambda dy, x, scale, shift, gamma, beta: autograd(
        lambda x, a, b, gamma, beta: layer_norm(x, gamma, beta) * (1 + a) + b,
        *(dy, x, scale, shift, gamma, beta),
    ),
    x=cast(X),
    normalizedShape=[8],
    scale=small(2, 1, 8),
    shift=small(2, 1, 8),
    beta=small(8),
    **statistics(X, -1),
    **ROWS,
)

IMAGE = fixed(2, 6, 3, 2)
GROUPED = {
    "dy": small(2, 6, 3, 2),
    "x": cast(IMAGE),
    "gamma": small(6),
    "groups": 2,
    **statistics(IMAGE.view(2, 2, -1), -1),
    **ALIKE,
}
case(
    "GroupNormBackward",
    lambda dy, x, gamma, outputMask: masked(
        autograd(lambda x, a, b: F.group_norm(x, 2, a, b, EPS), dy, x, gamma, gamma), outputMask
    ),
    N=2,
    C=6,
    HxW=6,
    outputMask=MASKS,
    **GROUPED,
)
case(
    "GroupNormSwishGrad",
    lambda dy, x, gamma, beta, dbetaIsRequire: masked(
        autograd(
            lambda x, a, b: F.silu(1.5 * F.group_norm(x, 2, a, b, EPS)) / 1.5, dy, x, gamma, beta
        ),
        [True, True, dbetaIsRequire],
    ),
    beta=small(6),
    layout="NCHW",
    swishScale=1.5,
    dgammaIsRequire=True,
    dbetaIsRequire=Each(True, False),
    **GROUPED,
)

BATCH = {"dy": small(3, 4, 5), "x": small(3, 4, 5), **ALIKE}
case(
    "BatchNormBackward FastBatchNormBackward",
    lambda dy, x, gamma, runningMean, runningVar, saveMean, saveInvstd, training, outputMask: (
        aten.native_batch_norm_backward(
            dy, x, gamma, runningMean, runningVar, saveMean, saveInvstd, training, EPS, outputMask
        )
    ),
    gamma=small(4),
    runningMean=small(4),
    runningVar=positive(4),
    saveMean=small(4),
    saveInvstd=positive(4),
    training=Each(True, True, True, False, False),
    epsilon=EPS,
    outputMask=MASKS,
    version=0,
    **BATCH,
)


def device_sums(dy, x, mean, rstd, inputG):
    def gradients(factors):
        return aten.native_batch_norm_backward(
            dy, x, mean, None, None, mean, factors, True, EPS, MASKS[0]
        )[1:]

    moment, total = gradients(torch.ones_like(rstd))
    return masked((total, moment, *gradients(rstd)), [inputG, inputG, True, True])


case(
    "BatchNormReduceBackward",
    device_sums,
    mean=small(4),
    rstd=positive(4),
    weight=Each(T((4,)), None),
    inputG=Each(True, False),
    weightG=True,
    biasG=True,
    **BATCH,
)

# The first of two devices has one of the three samples.
WHOLE, WHOLE_DY = fixed(3, 4, 5), fixed(3, 4, 5).flip(0, 2)
VARIANCE, MEAN = torch.var_mean(WHOLE, (0, 2), correction=0)
case(
    "BatchNormElemtBackward",
    lambda gamma: autograd(
        lambda x: F.batch_norm(x, None, None, gamma, training=True), WHOLE_DY, WHOLE
    )[:1],
    dy=cast(WHOLE_DY[:1]),
    x=cast(WHOLE[:1]),
    mean=statistic(MEAN),
    rstd=statistic((VARIANCE + EPS).rsqrt()),
    gamma=Each(small(4), None),
    sumDy=statistic(WHOLE_DY.sum((0, 2))),
    sumDyXmu=statistic((WHOLE_DY * (WHOLE - MEAN[:, None])).sum((0, 2))),
    counter=torch.tensor([5, 10], dtype=torch.int32),
    **ALIKE,
)
