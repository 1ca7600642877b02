import numpy as np
import torch
from torch.nn import functional as F

from aclnn.cases import ALL, Each, T, case

X = T(("n", 6, 5))
MOVED = {"self": X, "dtypes": ALL}

case("InplaceCopy", lambda selfRef, src: selfRef.copy_(src), dtypes=ALL, selfRef=T())
case("TensorMove", torch.clone, dtypes=ALL)
case("Permute", torch.permute, dims=Each([2, 0, 1], [-1, 1, 0]), **MOVED)
case(
    "ConfusionTranspose",
    lambda x, perm, sizes, transpose_first: (
        x.permute(perm).reshape(sizes) if transpose_first else x.reshape(sizes).permute(perm)
    ),
    x=T((3, 6, 5)),
    perm=[2, 0, 1],
    sizes=[9, 5, 2],
    transpose_first=Each(True, False),
)
case("Flatten", lambda self: self.flatten(1), axis=1, **MOVED)
case("ChannelShuffle", F.channel_shuffle, self=T((2, 6, 5, 3)), groups=Each(2, 3))
case("Expand Expandv", torch.Tensor.expand, self=T(("n", 1, 5)), size=[2, -1, 4, 5], dtypes=ALL)
case("Repeat", torch.Tensor.repeat, repeats=Each([2, 1, 3], [2, 1, 0, 2]), **MOVED)
case(
    "AsStrided",
    lambda x, size, stride, storageOffset: x.as_strided(size, stride, *storageOffset),
    x=T((6, 5)),
    size=[3, 4],
    stride=[2, 5],
    storageOffset=[3],
)
case("Flip", torch.flip, dims=Each([0, -1], [1], []), **MOVED)
case("Roll", torch.roll, x=X, shifts=Each([2, -7], [13]), dims=Each([1, -1], []), dtypes=ALL)
case(
    "Slice",
    lambda self, start, end, step: self[:, start:end:step],
    dim=1,
    start=Each(1, -4),
    end=Each(100, -1),
    step=Each(2, 1),
    **MOVED,
)
case(
    "SliceV2",
    lambda self: self[:, 1:5:2, -3:],
    starts=[-3, 1],
    ends=[9, 5],
    axes=[2, 1],
    steps=[1, 2],
    **MOVED,
)
case(
    "StridedSlice",
    lambda self, beginMask: torch.tensor(
        self.numpy()[np.s_[:, None, 4:0:-2, 3] if beginMask else np.s_[..., -2::-1]].copy()
    ),
    self=X,
    begin=Each([1, 0, 4, 3], [0, -2]),
    end=Each([2, 0, 0, 4], [0, 0]),
    strides=Each([1, 1, -2, 1], [1, -1]),
    beginMask=Each(1, 0),
    endMask=Each(1, 2),
    ellipsisMask=Each(0, 1),
    newAxisMask=Each(2, 0),
    shrinkAxisMask=Each(8, 0),
    dtypes=(torch.float32, torch.int32),
)
case(
    "StridedSliceAssignV2",
    lambda varRef, inputValue: varRef.slice_scatter(inputValue, 1, 1, 6, 2),
    varRef=X,
    inputValue=T(("n", 3, 5)),
    begin=Each([1], [0, 1]),
    end=Each([6], [3, 6]),
    strides=Each([2], [1, 2]),
    axes=Each([1], None),
    skip=("mixed",),
)
case("SplitTensor", lambda self, most, dim: list(self.split(most, dim)), most=4, dim=1, **MOVED)
case(
    "SplitWithSize",
    lambda self, splitSize, dim: list(self.split(splitSize, dim)),
    splitSize=[1, 0, 4],
    dim=-1,
    **MOVED,
)
case("Cat", torch.cat, tensors=Each([X, T(("n", 2, 5)), T((0,))], [X] * 40), dim=1, dtypes=ALL)
case("Stack", torch.stack, tensors=[X, X, X], dim=Each(0, -1, 2), dtypes=ALL)
case(
    "ChunkCat", torch._chunk_cat, tensors=[T((5, 3)), T((7,))], dim=0, numChunks=3, skip=("mixed",)
)

case(
    "ConstantPadNd",
    lambda self, padding, value: F.pad(self, padding, value=value),
    padding=Each([1, 2, 0, 3], [2, -1]),
    **MOVED,
)
for name, mode in {
    "Reflection": "reflect",
    "Replication": "replicate",
    "Circular": "circular",
}.items():
    for axes in range(1 + (mode == "circular"), 4):
        case(
            f"{name}Pad{axes}d",
            lambda self, padding, mode=mode: F.pad(self, padding, mode),
            self=Each(T(("n", 2, 4, 6, 5)[: axes + 2]), T((2, 4, 6, 5)[: axes + 1])),
            padding=[1, 3, 2, 0, 3, 1][: 2 * axes],
        )

OFFSETS = Each(0, 2, -1, 9)
case("Tril", torch.tril, diagonal=OFFSETS, **MOVED)
case("Triu", torch.triu, diagonal=OFFSETS, **MOVED)
case("DiagFlat", torch.diagflat, self=T(("n", 2)), diagonal=OFFSETS, dtypes=ALL)
case("Diag", torch.diag, self=Each(T((4, 6)), T(("n",)), T((6, 4))), diagonal=Each(0, 2, -1, 3, -2))
case("DiagPart", lambda x: torch.einsum("abab->ab", x), x=T((2, 3, 2, 3)))
case(
    "InplaceFillDiagonal",
    torch.Tensor.fill_diagonal_,
    selfRef=Each(T((9, 3)), T((9, 3)), T((3, 5)), T((3, 3, 3))),
    wraps=Each(True, False),
    dtypes=ALL,
)

case("InplaceFillScalar", torch.fill, selfRef=T(), dtypes=ALL)
case("InplaceFillTensor", torch.Tensor.fill_, selfRef=X, value=T(()), dtypes=ALL)
case("InplaceZero", torch.zeros_like, selfRef=T(), dtypes=ALL)
case("InplaceOne", torch.ones_like, selfRef=T(), dtypes=ALL)
case("Eye", torch.eye, n=Each(3, 0, 5), m=4)
STEPS = {"start": Each(0.5, 2**40, 7), "end": Each(3.0, 2**40 + 9, -2), "step": Each(0.25, 2, -3)}
case("Arange", torch.arange, **STEPS)
case(
    "Range",
    lambda start, end, step: torch.arange(start, end + step / 100, step),
    start=0.5,
    end=Each(3.0, 3.1),
    step=0.25,
)
case("Linspace", torch.linspace, start=-1.5, end=4, steps=Each(7, 1, 0))
case("LogSpace", torch.logspace, start=-1.5, end=4, steps=Each(7, 1, 0), base=2.5)
