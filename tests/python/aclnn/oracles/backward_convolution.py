import torch
from torch.nn import functional as F

from aclnn.cases import Each, T, case
from aclnn.gradients import ALIKE, autograd, cast, fixed, masked, small
from aclnn.oracles.convolution import DEFORMABLE, deformable_conv
from aclnn.oracles.miscellaneous import deformable_attention

aten = torch.ops.aten


def convolution(x, weight, groups=1, transposed=False, **window):
    def forward(x, weight, bias=None):
        steps = [window[key] for key in ("stride", "padding", "dilation")]
        return aten.convolution(x, weight, bias, *steps, transposed, extra, groups)

    extra = window.setdefault("outputPadding", [0] * (len(x) - 1))
    y = forward(torch.empty(1, *x), torch.empty(weight))
    case(
        "ConvolutionBackward",
        lambda dy, x, weight, outputMask: masked(
            autograd(forward, dy, x, weight, x.new_zeros(y.shape[1])), outputMask
        ),
        dy=small("n", *y.shape[1:]),
        x=small("n", *x),
        weight=small(*weight),
        biasSizes=[y.shape[1]],
        transposed=transposed,
        groups=groups,
        outputMask=Each([True, True, True], [False, True, False]),
        cubeMathType=1,
        **window,
        **ALIKE,
    )


convolution((3, 10), (2, 3, 3), stride=[3], padding=[1], dilation=[1])
convolution((4, 8, 7), (6, 2, 3, 2), 2, stride=[2, 1], padding=[2, 0], dilation=[2, 3])
convolution((2, 4, 5, 4), (3, 2, 2, 2, 1), stride=[1, 2, 2], padding=[0, 1, 0], dilation=[1] * 3)
convolution(
    *((4, 4, 3), (4, 3, 3, 2), 2, True),
    stride=[2, 1],
    padding=[1, 0],
    dilation=[1, 2],
    outputPadding=[1, 1],
)
case(
    "ConvTbcBackward",
    lambda dy, x, weight, bias: autograd(lambda *xs: F.conv_tbc(*xs, 1), dy, x, weight, bias),
    dy=small(6, 2, 4),
    x=small(6, 2, 3),
    weight=small(3, 3, 4),
    bias=small(4),
    pad=1,
    cubeMathType=1,
    **ALIKE,
)


# No point lies on a cell's edge, where the slope jumps.
IMAGE = fixed(2, 4, 3, 10).repeat(1, 1, 3, 1).cumsum(2).sin().bfloat16().double()
OFFSET = (fixed(2, 3, 4, 9).repeat(1, 12, 1, 1).cumsum(1) % 2) - 63 / 64
case(
    "DeformableConv2dBackward",
    lambda dy, x, weight, offset: autograd(
        lambda *xs: deformable_conv(*xs)[0], dy, x, weight, offset, x.new_zeros(6)
    ),
    x=cast(IMAGE),
    dy=small(2, 6, 4, 9),
    samples=cast(deformable_conv(IMAGE, fixed(6, 4, 3, 2), OFFSET, None)[1]),
    weight=small(6, 4, 3, 2),
    offset=cast(OFFSET),
    **DEFORMABLE,
    dtypes=(torch.float32, torch.float64),
    **ALIKE,
)
case(
    "MultiScaleDeformableAttentionGrad",
    lambda dy, value, spatialShape, location, attnWeight: autograd(
        lambda x, at, weights: deformable_attention(
            x, at, spatialShape=spatialShape, attnWeight=weights
        ),
        dy,
        value,
        location,
        attnWeight,
    ),
    value=small(2, 22, 3, 4),
    spatialShape=torch.tensor([[3, 4], [5, 2]]),
    levelStartIndex=torch.tensor([0, 12]),
    location=T((2, 5, 3, 2, 6, 2), low=-0.25, high=1.25),
    attnWeight=small(2, 5, 3, 2, 6),
    dy=small(2, 5, 12),
    dtypes=(torch.float32, torch.float64),
    **ALIKE,
)


def pool(name, forward, sizes, **arguments):
    """`forward` gives the result, or that and the indices."""
    for x in (fixed(1, 2, *sizes), fixed(2, *sizes)):
        y, indices = forward(x) if "Max" in name else (forward(x), None)
        case(
            name,
            lambda dy, x: autograd(lambda x: forward(x)[0] if "Max" in name else forward(x), dy, x),
            **{"dy": small(*y.shape), "x": cast(x), "indices": indices} | arguments,
            **ALIKE,
        )


def pools(n):
    sizes, stride = (4, 6, 5)[-n:], [1, 2, 2][-n:]
    window = {"kernel": [2, 3, 2][-n:], "stride": stride, "padding": [0, 1, 1][-n:]}
    for flags in ((False, True, 0), (True, True, 0), (True, False, 0), (True, False, 5)):
        pool(
            f"AvgPool{n}dBackward",
            lambda x, flags=flags: getattr(F, f"avg_pool{n}d")(
                x, *window.values(), *flags[:2], flags[2] or None
            ),
            sizes,
            **dict(zip(("ceilMode", "countIncludePad", "divisorOverride"), flags, strict=True)),
            cubeMathType=0,
            **window,
        )
    for kind in ("Avg", "Max"):
        adaptive = getattr(aten, f"adaptive_{kind.lower()}_pool{n}d")
        pool(f"Adaptive{kind}Pool{n}dBackward", lambda x, f=adaptive: f(x, [2, 4, 7][-n:]), sizes)

    def largest(x):
        return getattr(aten, f"max_pool{n}d_with_indices")(x, *window.values(), [1] * n, True)

    full = {"dilation": [1] * n, "ceilMode": True, **window}
    pool(f"MaxPool{n}dWith{'Indices' if n == 2 else 'Argmax'}Backward", largest, sizes, **full)
    if n == 2:
        mask = T((1, 2, 6, 64), torch.int8)
        pool("MaxPool2dWithMaskBackward", largest, sizes, indices=mask, **full)


pools(2)
pools(3)
