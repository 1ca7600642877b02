"""The APIs of no larger family."""

import numpy as np
import torch
from torch.nn import functional as F

from aclnn.cases import FLOATS, NUMBERS, Each, T, case

OPTIONS = {"in_float64": True, "skip": ("mixed", "large")}


def pack_signs(self, size):
    return torch.from_numpy(np.packbits((self >= 0).numpy(), bitorder="little")).view(size, -1)


def unpack_signs(self, size, **given):
    bits = torch.from_numpy(np.unpackbits(self.numpy(), bitorder="little"))
    return bits.view(size, -1).to(given["type"]) * 2 - 1


def window_softmax(x, mask, bias):
    scores = 0.5 * x.view(-1, 2, 3, 4, 5) + bias.view(3, 4, 5)
    return (scores if mask is None else scores + mask.view(2, 1, 4, 5)).softmax(-1).view(x.shape)


def deformable_attention(value, location, **given):
    total = 0
    for level, image in enumerate(value.split([12, 10], 1)):
        image = image.permute(0, 2, 3, 1).reshape(6, 4, *given["spatialShape"][level])
        grid = location[:, :, :, level].transpose(1, 2).flatten(0, 1) * 2 - 1
        samples = F.grid_sample(image, grid, align_corners=False).unflatten(0, (2, 3))
        total += torch.einsum("bhcqp,bqhp->bqhc", samples, given["attnWeight"][:, :, :, level])
    return total.flatten(2)


case("SignBitsPack", pack_signs, self=Each(T((29,)), T((48,))), size=2, dtypes=FLOATS[:2])
case(
    "SignBitsUnpack",
    unpack_signs,
    self=T((6,), torch.uint8, 0, 256),
    size=3,
    type=lambda dtype: dtype,
    dtypes=FLOATS[:2],
)
case(
    "ScaledMaskedSoftmax",
    lambda x, mask: (0.5 * x).masked_fill(mask, -10000).softmax(-1),
    x=T(("n", 2, 4, 5)),
    mask=T((1, 1, 4, 5), torch.bool),
    scale=0.5,
    fixedTriuMask=False,
    **OPTIONS,
)
case(
    "MaskedSoftmaxWithRelPosBias",
    window_softmax,
    x=Each(T((6, 3, 4, 5)), T((3, 2, 3, 4, 5))),
    bias=T((1, 3, 4, 5)),
    mask=Each(T((2, 4, 5)), T((1, 2, 1, 4, 5)), None),
    scaleValue=0.5,
    innerPrecisionMode=0,
    **OPTIONS,
)
case(
    "TransformBiasRescaleQkv",
    torch._transform_bias_rescale_qkv,
    qkv=T((2, 5, 24)),
    qkvBias=T((24,)),
    numHeads=2,
    **OPTIONS,
)
case(
    "MultiScaleDeformableAttnFunction",
    deformable_attention,
    value=T((2, 22, 3, 4)),
    spatialShape=torch.tensor([[3, 4], [5, 2]]),
    levelStartIndex=torch.tensor([0, 12]),
    location=T((2, 5, 3, 2, 6, 2), low=-0.25, high=1.25),
    attnWeight=T((2, 5, 3, 2, 6)),
    **OPTIONS,
)
case(
    "LinalgCross",
    lambda self, other, dim: torch.linalg.cross(self, other, dim=dim),
    self=T(("n", 3, 3)),
    other=T((1, 3, 3)),
    dim=Each(1, -1),
    dtypes=NUMBERS,
    **OPTIONS,
)
case(
    "Logit",
    lambda input, eps: torch.logit(input, eps if eps >= 0 else None),
    input=T(low=-0.25, high=1.25),
    eps=Each(0.125, -1.0),
    **OPTIONS,
)
case(
    "PrecisionCompare",
    lambda golden, realdata: torch.tensor(not golden.equal(realdata)).to(torch.uint32),
    golden=torch.arange(6).to,
    realdata=Each(torch.arange(6).to, T((6,))),
    **OPTIONS,
)
