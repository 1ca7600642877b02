import torch
from torch.nn import functional as F

from aclnn.cases import NUMBERS, Each, T, case
from aclnn.gradients import ALIKE, DY, EXACT, autograd, cast, fixed, small
from aclnn.oracles import quantise_blocks as blocks
from aclnn.oracles.activation import (
    CLIPPING,
    GROUPS,
    WAYS,
    X,
    clipped,
    gated,
    gelu_gate,
    grouped,
    situ,
)
from aclnn.oracles.reductions import segment_sums

aten = torch.ops.aten
KINKS = torch.tensor([-4, -3, -1.5, -1, 0, 1, 1.5, 3, 4])


def elementwise(name, function, **arguments):
    """`function` takes `x`, and the other arguments by name."""

    def oracle(dy, x, **values):
        others = {key: values[key] for key in arguments}
        return autograd(lambda x: function(x, **others), *torch.broadcast_tensors(dy, x))

    case(name, oracle, dy=DY, **EXACT, **arguments)


case("ThresholdBackward", aten.threshold_backward, dtypes=NUMBERS, skip=("mixed",))
case(
    "LeakyReluBackward",
    aten.leaky_relu_backward,
    negativeSlope=Each(0.25, -1.5),
    selfIsResult=Each(True, False),
    **EXACT,
)
case(
    "PreluBackward",
    lambda dy, x, weight: autograd(F.prelu, dy, x, weight),
    dy=small("n", 4, 5),
    x=small("n", 4, 5),
    weight=Each(T((4,)), T((1,))),
    **ALIKE,
)
case(
    "EluBackward",
    aten.elu_backward,
    dy=DY,
    alpha=1.3,
    scale=0.7,
    inputScale=2.1,
    isResult=Each(False, True),
    **EXACT,
)
case(
    "SeluBackward",
    lambda dy: autograd(F.selu, dy, fixed(5, 7)),
    dy=small(5, 7),
    x=cast(F.selu(fixed(5, 7))),
    tolerance=2,
    **ALIKE,
)
case("SigmoidBackward", aten.sigmoid_backward, dy=DY, **EXACT)
case("TanhBackward", aten.tanh_backward, dy=DY, **EXACT)
elementwise("LogSigmoidBackward", F.logsigmoid)
case(
    "LogitGrad",
    lambda x, dy, eps: aten.logit_backward(dy, x, eps if eps >= 0 else None),
    x=T(low=-0.5, high=1.5),
    eps=Each(0.125, -1.0),
    **EXACT,
)
# PyTorch's sixth is a float32.
case("HardsigmoidBackward", lambda dy, x: torch.where(x.abs() < 3, dy / 6, 0), **EXACT)
elementwise("HardswishBackwardV2", F.hardswish)
case("HardswishBackward", aten.hardswish_backward, dy=DY, dtypes=(torch.float32, torch.float64))
AT_KINKS = {"dy": cast(torch.ones(9)), "x": cast(KINKS)}
case("HardswishBackward", lambda: torch.tensor([0, -3, 0, 1, 3, 5, 6, 9, 6]) / 6, **AT_KINKS)
case("HardswishBackwardV2", lambda: torch.tensor([0, 0, 0, 1, 3, 5, 6, 6, 6]) / 6, **AT_KINKS)
for places in ({}, AT_KINKS):
    case("HardtanhBackward", aten.hardtanh_backward, low=-1.0, high=1.5, **EXACT, **places)
    case("HardshrinkBackward", aten.hardshrink_backward, **EXACT, **places)
    case("SoftshrinkBackward", aten.softshrink_backward, **EXACT, **places)
elementwise("SiluBackward", F.silu)
elementwise("SwishBackward", lambda x, beta: x * ((beta or 1) * x).sigmoid(), beta=Each(1.5, None))
elementwise("FastGeluBackward", lambda x: x * (1.702 * x).sigmoid())
elementwise("GeluBackward", F.gelu)
elementwise("GeluBackwardV2", F.gelu, approximate=Each(*WAYS))
elementwise("MishBackward", F.mish)
elementwise("SoftplusBackward", F.softplus, beta=1.5, threshold=Each(20, 1.0))


def kept(dy, mask, scale):
    bits = (mask[:, None] >> torch.arange(8)).flatten()[: dy.numel()] % 2
    return aten.native_dropout_backward(dy, bits.view(dy.shape).bool(), scale)


DROPPED = {"dy": T((3, 50)), "mask": T((32,), torch.uint8, 0, 256), **ALIKE}
case("DropoutBackward DropoutV3Grad", kept, scale=Each(1.25, 0.0), **DROPPED)
case("DropoutV3Grad", kept, scale=1.0, **DROPPED)
case("DropoutBackward", lambda dy: dy, scale=1.0, **DROPPED)

ALONG = {
    "dy": Each(small("n", 5), small(2, "n", 4), small()),
    "y": Each(small("n", 5), small(2, "n", 4), small()),
    "dim": Each(-1, 1, 0),
    **ALIKE,
}
case(
    "SoftmaxBackward", lambda dy, y, dim: aten._softmax_backward_data(dy, y, dim, y.dtype), **ALONG
)
case(
    "LogSoftmaxBackward",
    lambda dy, y, dim: aten._log_softmax_backward_data(dy, y, dim, y.dtype),
    **ALONG,
)
case(
    "ScaledMaskedSoftmaxBackward",
    lambda dy, y, mask: (aten._softmax_backward_data(dy, y, -1, y.dtype) / 4).masked_fill(mask, 0),
    dy=small("n", 2, 4, 5),
    y=small("n", 2, 4, 5),
    mask=T((1, 1, 4, 5), torch.bool),
    scale=0.25,
    fixTriuMask=False,
    **ALIKE,
)


case(
    "ExpSegsumBackward",
    lambda dy: autograd(segment_sums, dy, fixed(2, 3, 4)),
    dy=small(2, 3, 4, 4),
    y=cast(segment_sums(fixed(2, 3, 4))),
    tolerance=3,
    **ALIKE,
)

# ---- Gates ----

GATE = {"x": X, "dy": Each(small("n", 3, 4), small("n", 6, 2)), "dim": Each(1, -1), **ALIKE}
case("GluBackward", aten.glu_backward, tolerance=2, **GATE | {"x": small("n", 6, 4)})
case("SwiGluGrad", lambda dy, x, dim: autograd(lambda x: gated(x, dim, F.silu), dy, x), **GATE)
for names, is_left in (("GeGluBackward GeGluV3Backward", False), ("GeGluV3Backward", True)):
    for way in (0, 1):
        case(
            names,
            lambda dy, x, approximate, activateLeft=False: autograd(
                lambda x: gelu_gate(x, 1, approximate, activateLeft)[0], dy, x
            ),
            dy=small(3, 3, 4),
            x=cast(fixed(3, 6, 4)),
            gelu=cast(gelu_gate(fixed(3, 6, 4), 1, way, is_left)[1]),
            dim=1,
            approximate=way,
            activateLeft=is_left,
            **ALIKE,
        )
case(
    "SituGluGrad",
    lambda dy, x, dim, linearBeta, activateLeft: autograd(
        lambda x: situ(x, dim, linearBeta, activateLeft), dy, x
    ),
    beta=1.5,
    linearBeta=Each(2.0, 0.0),
    activateLeft=Each(True, False),
    **GATE | {"x": small("n", 6, 4)},
)
case(
    "ClippedSwigluGrad",
    lambda dy, x, groups, interleaved: autograd(
        lambda x: clipped(x, groups, interleaved, torch.zeros_like(dy)), dy, x
    ),
    dy=small("n", 3, 4),
    x=X,
    **CLIPPING,
    tolerance=100,
    **ALIKE,
)


def group_gradients(clears_weights):
    def oracle(dy, x, weight, y, groups, limit):
        dx = autograd(lambda x: grouped(x, weight, groups, limit, torch.zeros_like(dy)), dy, x)
        if weight is None:
            return dx, None
        d_weight = torch.linalg.vecdot(dy, y).float()
        if clears_weights and groups is not None:
            d_weight.view(-1)[groups.sum() :] = 0
        return dx, d_weight

    return oracle


for name, clears in (("SwigluGroupGrad", False), ("SwigluGroupQuantGrad", True)):
    case(
        name,
        group_gradients(clears),
        dy=small("n", 6, 2),
        x=small("n", 6, 4),
        weight=Each(T(("n", 6), torch.float32), None),
        y=Each(small("n", 6, 2), None),
        groups=GROUPS,
        limit=Each(-1.0, 1.2345, 1.2345),
        **ALIKE,
    )


def in_mx(x, dy, scaleAlg, groupIndex):
    dx = autograd(lambda x: gated(x, -1, F.silu), dy.float(), x.float())
    return blocks.dual_axis(dx.to(x.dtype), scaleAlg, groupIndex)


blocks.fixed(
    "SwigluBackwardMxQuantWithDualAxis",
    in_mx,
    x=blocks.TALL,
    dy=small(blocks.TALL.shape[0], blocks.TALL.shape[1] // 2),
    groupIndex=Each(blocks.ENDS, None),
    activateLeft=True,
    skip=("large", "mixed"),
    **blocks.FP8,
)
