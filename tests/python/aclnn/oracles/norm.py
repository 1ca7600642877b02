"""The norms. Those that subtract a mean are also tried far from 0."""

import torch
from torch.nn import functional as F

from aclnn.cases import FLOATS, Each, T, case

OPTIONS = {"dtypes": FLOATS[:3], "in_float64": True, "skip": ("mixed",), "epsilon": 1e-5}
FAR = OPTIONS | {"dtypes": (torch.float32,)}
X, ROW, CHANNEL, POSITIVE = T(("n", 6, 38)), T((38,)), T((6,)), T((6,), low=0.5, high=2)
FAR_X = T(("n", 6, 38), low=9998, high=10002)
SMALL = {"gamma": T((38,), low=-2, high=2), "beta": T((38,), low=-2, high=2)}


def near_and_far(names, oracle, /, **arguments):
    case(names, oracle, **(OPTIONS | {"x": X} | arguments))
    case(names, oracle, **(FAR | {"x": FAR_X} | arguments))


def layer_norm(x, gamma, beta, **given):
    return torch.native_layer_norm(x, given.get("normalizedShape", [38]), gamma, beta, 1e-5)


def modulate(x, scale, shift):
    x = x if scale is None else x * (1 + scale.view(-1, 1, 38))
    return x if shift is None else x + shift.view(-1, 1, 38)


def ada_layer_norm(x, scale, shift, gamma, beta):
    y, mean, rstd = layer_norm(x, gamma, beta)
    return modulate(y, scale, shift), mean, rstd


def deep_norm(x, gx, gamma, beta):
    y, mean, rstd = layer_norm(0.5 * x + gx, gamma, beta)
    return mean, rstd, y


near_and_far(
    "LayerNorm FastLayerNorm LayerNormWithImplMode",
    layer_norm,
    normalizedShape=Each([38], [6, 38], [38]),
    gamma=Each(SMALL["gamma"], None, None),
    beta=Each(ROW, T((6, 38)), None),
    implMode=Each(0, 1, 2),
)
PER_ITEM = {
    "scale": Each(T(("n", 38), low=-1, high=1), T(("n", 1, 38), low=-1, high=1)),
    "shift": T(("n", 38)),
}
near_and_far("AdaLayerNormV2", ada_layer_norm, **PER_ITEM, **SMALL)
near_and_far(
    "AdaLayerNorm",
    lambda x, scale, shift: ada_layer_norm(x, scale, shift, None, None)[0],
    gamma=None,
    beta=None,
    **PER_ITEM,
)
case("DeepNorm", deep_norm, x=X, gx=X, alpha=0.5, **SMALL, **OPTIONS)
case(
    "Modulate",
    modulate,
    x=X,
    scale=Each(*PER_ITEM["scale"], None),
    shift=Each(None, T(("n", 38))),
    **OPTIONS,
)


def rms_norm(x, gamma):
    squares = x.square().mean(tuple(range(-gamma.dim(), 0)), keepdim=True)
    return F.rms_norm(x, gamma.shape, gamma, 1e-5), (squares + 1e-5).rsqrt().float()


def add_rms_norm(x1, x2, gamma, scale=1):
    return *rms_norm(x1 * scale + x2, gamma), x1 * scale + x2


def inplace_add_rms_norm(x1, x2, gamma):
    y, rstd, x = add_rms_norm(x1, x2, gamma)
    return y, x, rstd


def add_layer_norm(x1, x2, gamma, beta, bias):
    x = x1 + x2 + (0 if bias is None else bias)
    y, mean, rstd = torch.native_layer_norm(x, gamma.shape, gamma, beta, 1e-5)
    return y, mean.float(), rstd.float(), x


def add_rms_norm_cast(x1, x2, gamma):
    y, rstd, x = add_rms_norm(x1, x2, gamma)
    return y.float(), y, rstd, x


GAMMAS = Each(SMALL["gamma"], T((6, 38), low=-2, high=2))
case("RmsNorm", rms_norm, x=X, gamma=GAMMAS, **OPTIONS)
case("GemmaRmsNorm", lambda x, gamma: rms_norm(x, 1 + gamma), x=X, gamma=GAMMAS, **OPTIONS)
case("FusedAddRmsNorm", add_rms_norm, x1=X, x2=X, gamma=GAMMAS, scale=0.25, **OPTIONS)
case("AddRmsNorm", add_rms_norm, x1=X, x2=X, gamma=GAMMAS, **OPTIONS)
case("InplaceAddRmsNorm", inplace_add_rms_norm, x1=X, x2=X, gamma=GAMMAS, **OPTIONS)
case(
    "AddLayerNorm",
    add_layer_norm,
    x1=X,
    x2=X,
    bias=Each(None, ROW),
    additionalOutput=Each(True, False),
    **SMALL,
    **OPTIONS,
)
case("AddRmsNormCast", add_rms_norm_cast, x1=X, x2=X, gamma=GAMMAS, **OPTIONS)


def group_norm(x, gamma, beta, groups):
    return torch.native_group_norm(x, gamma, beta, len(x), 6, 38, groups, 1e-5)


def group_norm_swish(x, gamma, beta, groups, activates=True, **given):
    y, mean, rstd = group_norm(x, gamma, beta, groups)
    activates = given.get("activates", activates)
    return y * torch.sigmoid(given.get("swishScale", 1) * y) if activates else y, mean, rstd


def instance_norm(x, gamma, beta, **given):
    axis = 1 if given["dataFormat"] == "NCHW" else 3
    x = x.movedim(axis, 1)
    variance, mean = torch.var_mean(x, (2, 3), correction=0, keepdim=True)
    return tuple(
        y.movedim(1, axis) for y in (F.instance_norm(x, weight=gamma, bias=beta), mean, variance)
    )


AFFINE = {"gamma": T((6,), low=-2, high=2), "beta": T((6,), low=-2, high=2)}
WHOLE = {"skip": ("mixed", "empty")}
near_and_far(
    "GroupNorm",
    group_norm,
    N=3,
    C=6,
    HxW=38,
    groups=Each(2, 6, 1),
    gamma=Each(AFFINE["gamma"], None),
    beta=Each(CHANNEL, None),
    **WHOLE,
)
near_and_far(
    "GroupNormSilu GroupNormSiluV2 GroupNormSwish",
    group_norm_swish,
    groups=3,
    activates=Each(True, False),
    dataFormatOptional="NCHW",
    swishScale=1.7,
    **AFFINE,
)
case(
    "InstanceNorm",
    instance_norm,
    x=Each(T((2, 6, 4, 5)), T((2, 4, 5, 6), low=98, high=102)),
    dataFormat=Each("NCHW", "NHWC"),
    **AFFINE,
    **OPTIONS,
)


def batch_norm(x, gamma, beta, training, **given):
    running = given["runningMean"], given["runningVar"]
    y, mean, rstd = torch.native_batch_norm(x, gamma, beta, *running, training, 0.25, 1e-5)
    return *running, y, *((mean, rstd) if training else (given["saveMean"], given["saveInvstd"]))


def batch_norm_channels_last(x, **given):
    *running, y, mean, rstd = batch_norm(x.movedim(-1, 1), **given)
    return *running, y.movedim(1, -1), mean, rstd


def statistics(x):
    variance, mean = torch.var_mean(x, (0, 2), correction=0)
    return mean.float(), (variance + 1e-5).rsqrt().float()


STATE = {
    "runningMean": CHANNEL,
    "runningVar": POSITIVE,
    "saveMean": CHANNEL,
    "saveInvstd": CHANNEL,
    "momentum": 0.25,
}
near_and_far("BatchNorm", batch_norm, training=Each(True, False), **STATE, **AFFINE, **WHOLE)
case(
    "BatchNorm",
    batch_norm,
    x=T((9, 6)),
    training=True,
    gamma=None,
    beta=None,
    **(STATE | {"runningMean": None, "runningVar": None}),
    **OPTIONS,
)
case(
    "BatchNorm",
    batch_norm_channels_last,
    x=T((2, 4, 5, 6)),
    training=Each(True, False),
    formats={"x": "NHWC", "y": "NHWC"},
    **STATE,
    **AFFINE,
    **OPTIONS,
)
case(
    "BatchNormElemt",
    lambda x, gamma, beta, mean, invstd: F.batch_norm(x, mean, invstd**-2 - 1e-5, gamma, beta),
    x=X,
    mean=CHANNEL,
    invstd=POSITIVE,
    eps=1e-5,
    **AFFINE,
    **OPTIONS,
)
near_and_far("BatchNormStats", statistics, **WHOLE)
case(
    "BatchNormReduce",
    lambda x: (x.sum((0, 2, 3)).float(), x.square().sum((0, 2, 3)).float()),
    x=T(("n", 6, 4, 5)),
    **OPTIONS,
)

# Each device's samples, which the oracle sees whole.
PARTS = (torch.randn(12, 6, generator=torch.Generator().manual_seed(0)) + 3).split([3, 4, 5])


def of_each_part(function):
    return torch.stack([function(part) for part in PARTS])


def joined_statistics(**given):
    running = given["runningMean"], given["runningVar"]
    return *running, *torch.native_batch_norm(
        torch.cat(PARTS), None, None, *running, True, 0.25, 1e-5
    )[1:]


DEVICES = STATE | {"dtypes": (torch.float32,), "epsilon": 1e-5}
case(
    "BatchNormGatherStatsWithCounts",
    joined_statistics,
    input=PARTS[0],
    counts=torch.tensor([3.0, 4, 5]),
    means=of_each_part(lambda x: x.mean(0)),
    invstd=of_each_part(lambda x: (x.var(0, correction=0) + 1e-5).rsqrt()),
    **DEVICES,
)
case(
    "SyncBatchNormGatherStats",
    joined_statistics,
    counts=torch.tensor([3, 4, 5], dtype=torch.int32),
    totalSum=of_each_part(lambda x: x.sum(0)),
    totalSquareSum=of_each_part(lambda x: x.square().sum(0)),
    **DEVICES,
)


def vector_norm(self, p, dim, keepdim):
    return torch.linalg.vector_norm(self, p, dim or None, keepdim)


def embedding_renorm(table, indices, p):
    return torch.embedding_renorm_(table, indices, 3.0, p)


VECTORS = {"in_float64": True, "skip": ("mixed",)}
ORDERS = Each(2.0, 1.0, 0.0, 3.0, torch.inf, 0.5, 20.0)
AXES = {
    "self": X,
    "p": Each(*ORDERS, -torch.inf, -1.5),
    "dim": Each([1], [-1, 0], []),
    "keepdim": Each(True, False),
}
case("Norm LinalgVectorNorm", vector_norm, type=lambda dtype: dtype, **AXES, **VECTORS)
case("Norm", vector_norm, self=X, p=20.0, dim=[2], keepdim=False, **VECTORS)
case(
    "Renorm",
    torch.renorm,
    self=X,
    p=Each(2.0, 1.0, 3.0, torch.inf),
    dim=Each(1, -1),
    maxNorm=Each(21.0, 29.0, 11.0, 5.0),
    **VECTORS,
)
case(
    "EmbeddingRenorm",
    embedding_renorm,
    table=T((9, 4)),
    indices=T(("n", 2), torch.int64, 0, 9),
    maxNorm=3.0,
    p=Each(2.0, 1.0),
    **VECTORS,
)
case(
    "Cdist",
    lambda x1, x2, p: torch.cdist(x1, x2, p),
    x1=T((2, "n", 5)),
    x2=T((1, 4, 5)),
    p=ORDERS,
    compute_mode=2,
    **VECTORS,
)
case(
    "Pdist PdistForward",
    lambda self, p: torch.pdist(self, p),
    self=Each(T(("n", 5)), T((7, 5)), T((2, 5))),
    p=ORDERS,
    **VECTORS,
)
