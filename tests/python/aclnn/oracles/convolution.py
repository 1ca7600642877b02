"""Convolutions and pools."""

import itertools

import torch
from torch.nn import functional as F

from aclnn.cases import FLOATS, Each, T, case

SUMS = {"in_float64": True, "skip": ("large", "mixed"), "cubeMathType": 0}
IMAGE, VOLUME, BIAS = T(("n", 4, 9, 10)), T(("n", 2, 6, 7, 8)), T((6,))
IMAGES, VOLUMES = Each(IMAGE, IMAGE, T((4, 9, 10))), Each(VOLUME, VOLUME, T((2, 6, 7, 8)))


def convolution(x, weight, bias, stride, padding, dilation, **given):
    if len(padding) > len(stride):
        x, padding = F.pad(x, padding[-2:] + padding[:-2]), [0] * len(stride)
    rest = given["transposed"], given["outputPadding"], given["groups"]
    return torch.convolution(x, weight, bias, stride, padding, dilation, *rest)


for n, image in enumerate([T(("n", 4, 11)), IMAGE, T(("n", 4, 6, 7, 8))], 1):
    window = {
        "x": image,
        "stride": Each([1] * n, [2, 1, 2][:n]),
        "dilation": Each([1] * n, [2] * n),
        "groups": Each(1, 2),
    }
    case(
        "Convolution",
        convolution,
        weight=Each(T((6, 4, 3, 2, 3)[: n + 2]), T((6, 2, 3, 2, 3)[: n + 2])),
        bias=Each(BIAS, None),
        padding=Each([1] * n, [0, 1, 2, 3][: 2 * n] if n < 3 else [0, 1, 2]),
        transposed=False,
        outputPadding=[0] * n,
        **window,
        **SUMS,
    )
    case(
        "Convolution",
        convolution,
        weight=Each(T((4, 6, 3, 2, 3)[: n + 2]), T((4, 3, 3, 2, 3)[: n + 2])),
        bias=Each(None, BIAS),
        padding=[1, 0, 1][:n],
        transposed=True,
        outputPadding=Each([0] * n, [1, 0, 1][:n]),
        **window,
        **SUMS,
    )
case(
    "ConvDepthwise2d",
    lambda x, weight, bias: F.conv2d(x, weight, bias, [2, 1], [1, 0], [1, 2], 4),
    x=IMAGE,
    weight=T((8, 1, 3, 2)),
    kernelSize=[3, 2],
    bias=Each(T((8,)), None),
    stride=[2, 1],
    padding=[1, 0],
    dilation=[1, 2],
    **SUMS,
)
case(
    "ConvTbc",
    lambda x, weight, bias, pad: torch.conv_tbc(x, weight, bias, pad),
    x=T((9, 3, 4)),
    weight=T((3, 4, 6)),
    bias=BIAS,
    pad=Each(0, 2),
    **SUMS,
)


def deformable_conv(x, weight, offset, bias):
    """Two groups of offsets, a kernel of 3 by 2, strides of 2 and 1, and padding on top."""
    across, down, mask = offset.unflatten(1, (3, 2, 3, 2)).unbind(1)
    samples = x.new_zeros(2, 4, 4 * 3, 9 * 2)
    for group, i, j in itertools.product(range(2), range(3), range(2)):
        rows = torch.arange(4)[:, None] * 2 - 1 + i + down[:, group, i, j]
        columns = torch.arange(9) + j + across[:, group, i, j]
        grid = torch.stack([columns / 4.5 - 1, rows / 4 - 1], -1)
        found = F.grid_sample(x.chunk(2, 1)[group], grid, align_corners=True)
        samples[:, 2 * group : 2 * group + 2, i::3, j::2] = found * mask[:, group, i, j, None]
    return F.conv2d(samples, weight, bias, (3, 2)), samples


DEFORMABLE = {
    "kernel": [3, 2],
    "stride": [1, 1, 2, 1],
    "padding": [1, 0, 0, 0],
    "dilation": [1] * 4,
    "groups": 1,
    "deformableGroups": 2,
    "modulated": True,
}
case(
    "DeformableConv2d",
    deformable_conv,
    x=T((2, 4, 9, 10)),
    weight=T((6, 4, 3, 2)),
    offset=T((2, 36, 4, 9), low=-1, high=1),
    bias=Each(BIAS, None),
    **DEFORMABLE,
    tolerance=4,
    **SUMS,
)
case(
    "Im2col",
    F.unfold,
    x=IMAGES,
    kernel=[3, 2],
    dilation=Each([1, 1], [2, 3]),
    padding=Each([0, 0], [1, 2]),
    stride=Each([1, 1], [2, 3]),
)


def average(function):
    names = "x", "kernel", "stride", "padding", "ceilMode", "countIncludePad"
    return lambda **given: function(
        *(given[name] for name in names), given["divisorOverride"] or None
    )


MEANS = {
    "ceilMode": Each(False, True),
    "countIncludePad": Each(True, True, False, False),
    "divisorOverride": Each(0, 0, 0, 0, 5, -3),
}
case(
    "AvgPool2d",
    average(F.avg_pool2d),
    x=IMAGES,
    kernel=Each([2], [3, 4]),
    stride=Each([], [2, 3]),
    padding=Each([1], [1, 2]),
    **MEANS,
    **SUMS,
)
case(
    "AvgPool3d",
    average(F.avg_pool3d),
    x=VOLUMES,
    kernel=Each([2], [3, 4, 2]),
    stride=Each([], [2, 3, 1]),
    padding=Each([0], [1, 2, 1]),
    **MEANS,
    **SUMS,
)


def with_indices(function):
    return lambda **given: function(*given.values(), return_indices=True)


def with_mask(x):
    y, indices = F.max_pool2d(x, [3, 2], return_indices=True)
    mask = torch.zeros(*y.shape[:-2], 6, 64, dtype=torch.int8)
    mask.view(-1).view(torch.int32)[: y.numel()] = indices.flatten()
    return y, mask


def padded_max(x, kernel, stride, sides):
    pool = F.max_pool2d if len(kernel) == 2 else F.max_pool3d
    return pool(F.pad(x, sides, value=-torch.inf), kernel, stride)


case(
    "MaxPool2dWithIndices",
    with_indices(F.max_pool2d),
    x=IMAGES,
    kernel=Each([2], [3, 4]),
    stride=Each([], [2, 3]),
    padding=Each([0], [1, 2]),
    dilation=Each([1], [1], [2, 1]),
    ceilMode=Each(False, True),
)
case(
    "MaxPool3dWithArgmax",
    with_indices(F.max_pool3d),
    x=VOLUMES,
    kernel=Each([2], [3, 4, 2]),
    stride=Each([], [2, 3, 1]),
    padding=Each([0], [1, 2, 1]),
    dilation=[1],
    ceilMode=Each(False, True),
    in_float64=True,
)
case(
    "MaxPool2dWithMask",
    with_mask,
    x=IMAGES,
    kernel=[3, 2],
    stride=[],
    padding=[0],
    dilation=[1],
    ceilMode=False,
)
case(
    "MaxPool",
    lambda x: padded_max(x, [3, 3], 1, [0, 1, 1, 2]),
    x=IMAGES,
    kernel=[3],
    stride=[],
    autoPad=0,
    padding=[1, 0, 2, 1],
    dilation=[1] * 4,
    ceilMode=0,
)
case(
    "MaxPool",
    lambda x: F.max_pool2d(x, [3, 2], 2, [1, 0], ceil_mode=True),
    x=IMAGES,
    kernel=[3, 2],
    stride=[2],
    autoPad=0,
    padding=[1, 0],
    dilation=[],
    ceilMode=7,
    dtypes=(*FLOATS, torch.int32, torch.int8),
)
case(
    "MaxPoolV3",
    lambda x: padded_max(x, [3, 3], 2, [2, 1, 1, 0]),
    x=IMAGE,
    kernel=[1, 1, 3, 3],
    stride=[1, 1, 2, 2],
    padding=[1, 0, 2, 1],
    ceilMode=Each(None, 0),
)
for way, sides in {
    "VALID": [0] * 6,
    "SAME": [0, 1, 1, 1, 0, 1],
    "CALCULATED": [1, 1, 0, 2, 1, 0],
}.items():
    window = {
        "stride": [2],
        "way": way,
        "padding": [1, 0, 0, 2, 1, 1],
        "dilation": None,
        "ceilMode": 0,
    }
    case(
        "MaxPool3D",
        lambda x, sides=sides: padded_max(x, [3] * 3, 2, sides),
        x=VOLUME,
        kernel=[3],
        layout="NCDHW",
        **window,
    )
    case(
        "MaxPool3D",
        lambda x, sides=sides: padded_max(x.movedim(-1, 1), [3] * 3, 2, sides).movedim(1, -1),
        x=T(("n", 6, 7, 8, 2)),
        kernel=[1, 3, 3, 3, 1],
        layout=None,
        **window,
    )
case("GlobalAveragePool", lambda self: self.mean((2, 3), keepdim=True), self=IMAGE, **SUMS)
case("GlobalMaxPool", lambda self: self.amax((2, 3, 4), keepdim=True), self=VOLUME)

SIZES_2D, SIZES_3D = Each([4, 7], [3, 5], [13, 10], [1, 1]), Each([4, 3, 5], [3, 7, 2], [7, 1, 8])
case("AdaptiveAvgPool2d", F.adaptive_avg_pool2d, x=IMAGES, outputSize=SIZES_2D, **SUMS)
case("AdaptiveAvgPool3d", F.adaptive_avg_pool3d, x=VOLUMES, outputSize=SIZES_3D, **SUMS)
case("AdaptiveMaxPool2d", with_indices(F.adaptive_max_pool2d), x=IMAGES, outputSize=SIZES_2D)
case("AdaptiveMaxPool3d", with_indices(F.adaptive_max_pool3d), x=VOLUMES, outputSize=SIZES_3D)
case(
    "AffineGrid",
    F.affine_grid,
    theta=Each(T((2, 2, 3)), T((2, 3, 4))),
    size=Each([2, 1, 4, 5], [2, 1, 3, 4, 5]),
    alignCorners=Each(False, False, True, True),
    **SUMS,
)
