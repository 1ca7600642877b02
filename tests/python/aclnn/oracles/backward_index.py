import torch
from torch.nn import functional as F

from aclnn.cases import Each, T, case
from aclnn.gradients import ALIKE, autograd, small

aten = torch.ops.aten


def padded(name, mode, sizes, padding):
    grown = F.pad(torch.empty(1, 1, *sizes), padding).shape[2:]
    case(
        f"{name}Pad{len(sizes)}dBackward",
        lambda dy, x: autograd(lambda x: F.pad(x, padding, mode), dy, x),
        dy=Each(small("n", 2, *grown), small(2, *grown)),
        x=Each(T(("n", 2, *sizes)), T((2, *sizes))),
        padding=padding,
        **ALIKE,
    )


for axes in (1, 2, 3):
    SIZES, PADDING = (3, 4, 5)[-axes:], [4, 2, 0, 3, 1, 1][: 2 * axes]
    for name, mode in (("Reflection", "reflect"), ("Replication", "replicate")):
        padded(name, mode, SIZES, PADDING)
        padded(name, mode, SIZES, [-1, *PADDING[1:]])
    if axes > 1:
        padded("Circular", "circular", SIZES, PADDING)

case(
    "EmbeddingDenseBackward",
    lambda dy, indices, paddingIdx, scaleGradByFreq: aten.embedding_dense_backward(
        dy, indices, 6, paddingIdx, scaleGradByFreq
    ),
    dy=small("n", 4, 5),
    indices=T(("n", 4), torch.int64, 0, 6),
    numWeights=6,
    paddingIdx=Each(2, -1, 0),
    scaleGradByFreq=Each(False, True),
    **ALIKE,
)
case(
    "UnfoldGrad",
    aten.unfold_backward,
    dy=Each(small(2, 3, 4, 3), small(2, 8, 2, 1)),
    inputSizes=[2, 8, 4],
    dim=Each(1, -1),
    size=Each(3, 1),
    step=2,
    **ALIKE,
)
case(
    "RepeatInterleaveGrad",
    lambda dx, repeats, axis: autograd(
        lambda x: x.repeat_interleave(repeats, axis),
        dx,
        dx.narrow(axis, 0, len(repeats) if repeats.numel() > 1 else 3),
    ),
    dx=Each(small("n", 6, 2), small(6, 3), small(2, 6)),
    repeats=Each(torch.tensor([1, 0, 2, 3]), torch.tensor([2]), torch.tensor(2)),
    axis=Each(1, 0, -1),
    **ALIKE,
)


def group_sums(dy, groups, groupIdxType=0):
    if groups is None:
        return dy.sum(1)
    parts = dy.split(groups.tolist()) if groupIdxType else dy.tensor_split(groups[:-1].tolist())
    return torch.stack([part.sum(0) for part in parts])


case(
    "GroupedBiasAddGrad GroupedBiasAddGradV2",
    group_sums,
    dy=Each(small(7, 4), small(3, 5, 4)),
    groups=Each(torch.tensor([0, 2, 2, 7]), None),
    groupIdxType=0,
    **ALIKE,
)
case(
    "GroupedBiasAddGradV2",
    group_sums,
    dy=small(7, 4),
    groups=torch.tensor([3, 0, 4], dtype=torch.int32),
    groupIdxType=1,
    **ALIKE,
)
for axes, unpool in ((2, aten.max_unpool2d), (3, aten.max_unpool3d)):
    WINDOW = [[2] * 3, [0] * 3] * (axes == 3)
    case(
        f"MaxUnpool{axes}dBackward",
        lambda dy, self, indices, outputSize, unpool=unpool, window=WINDOW: autograd(
            lambda x: unpool(x, indices, outputSize, *window), dy, self
        ),
        dy=T((2, 3, *[4] * axes)),
        self=T((2, 3, *[2] * axes)),
        indices=torch.arange(6 * 2**axes).view(2, 3, *[2] * axes) * 5 % 4**axes,
        outputSize=[4] * axes,
        stride=[2] * 3,
        padding=[0] * 3,
        **ALIKE,
    )
