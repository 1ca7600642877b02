"""The products of matrices and vectors."""

import torch
from torch.nn import functional as F

from aclnn.cases import ALL, FLOATS, NUMBERS, Each, T, case
from aclnn.quantised import as_nz

# Sums of large terms cancel, so those are tried with one sign.
SUMS = {"in_float64": True, "skip": ("large", "mixed"), "cubeMathType": Each(0, 1, 2, 3, 4)}
FACTORS = {"beta": Each(0.5, 1.0, 0.0), "alpha": Each(-2.0, 1.0, 3)}
A, B, BATCH_A, BATCH_B = T(("n", 20)), T((20, 7)), T((2, "n", 20)), T((2, 20, 7))
ADDENDS = Each(T(("n", 7)), T((7,)), T(("n", 1)))


def scaled(function):
    return lambda self, a, b, beta, alpha: function(self, a, b, beta=beta, alpha=alpha)


def gemm(a, b, self, alpha, beta, **flags):
    a, b = a.T if flags["transA"] else a, b.T if flags["transB"] else b
    return torch.addmm(self, a, b, beta=beta, alpha=alpha)


def product(a, b):
    return a @ b


case("Addmm", scaled(torch.addmm), self=ADDENDS, a=A, b=B, **FACTORS, **SUMS)
case(
    "Addmm",
    scaled(torch.addmm),
    self=T(("n", 7)),
    a=T(("n", 20), low=0, high=1e4),
    b=T((20, 7), low=0, high=1e4),
    cubeMathType=0,
    dtypes=(torch.float32,),
)
case(
    "Addmm",
    scaled(torch.addmm),
    self=lambda dtype: torch.full((3, 7), torch.nan, dtype=dtype),
    a=T((3, 20)),
    b=B,
    beta=0.0,
    **SUMS,
)
case("Addmm", scaled(torch.addmm), self=T((3, 7)), a=T((3, "n")), b=T(("n", 7)), **SUMS)
case(
    "Addmm",
    lambda self, a, b, beta, alpha: torch.addmm(self, a.float(), b.float(), beta=beta, alpha=alpha),
    self=T(("n", 7)),
    a=T(("n", 20), torch.float16),
    b=B,
    cubeMathType=0,
    dtypes=(torch.float32,),
    skip=("large",),
)
case("Addmv", scaled(torch.addmv), self=T(("n",)), a=A, b=T((20,)), **FACTORS, **SUMS)
case(
    "Baddbmm",
    scaled(torch.baddbmm),
    self=Each(T((2, "n", 7)), T((7,))),
    a=BATCH_A,
    b=BATCH_B,
    **FACTORS,
    **SUMS,
)
case("Addbmm", scaled(torch.addbmm), self=ADDENDS, a=BATCH_A, b=BATCH_B, **FACTORS, **SUMS)
case(
    "Addbmm",
    lambda self, a, b: 1.5 * self + 1.5 * (a @ b).sum(0),
    self=ADDENDS,
    a=BATCH_A,
    b=T((1, 20, 7)),
    **SUMS,
)
case(
    "Gemm",
    gemm,
    a=Each(A, T((20, 3))),
    b=Each(T((7, 20)), B),
    self=T((1, 7)),
    transA=Each(0, 1),
    transB=Each(1, 0),
    **FACTORS,
    **SUMS,
)
case(
    "Addr",
    scaled(torch.addr),
    self=ADDENDS,
    a=T(("n",)),
    b=T((7,)),
    dtypes=ALL,
    in_float64=True,
    skip=("mixed",),
)
case(
    "Addr",
    lambda self, a, b: self.addr(a, b),
    self=ADDENDS,
    a=T(("n",)),
    b=T((7,)),
    beta=None,
    alpha=None,
)
case("Ger", torch.outer, self=T(("n",)), vec2=T((7,)), dtypes=ALL)
case(
    "Dot",
    torch.dot,
    self=T(("n",)),
    tensor=T(("n",)),
    dtypes=NUMBERS,
    in_float64=True,
    skip=("mixed",),
)
case("Mm", product, a=A, b=B, **SUMS)
case(
    "Matmul",
    product,
    a=Each(A, BATCH_A, T((20,)), T((3, 1, "n", 20))),
    b=Each(B, B, BATCH_B),
    **SUMS,
)
case("Mv", product, a=A, b=T((20,)), **SUMS)
case(
    "Mv",
    product,
    a=Each(T(("n", 4203), low=0, high=1), T((300, 300), low=0, high=1)),
    b=Each(T((4203,)), T((300,))),
    **SUMS,
)
case("Dot", torch.dot, self=T((70001,), low=0, high=1), tensor=T((70001,), low=0, high=1), **SUMS)
case("BatchMatMul", product, a=BATCH_A, b=Each(BATCH_B, T((1, 20, 7))), **SUMS)
case(
    "Einsum",
    lambda tensors, equation: torch.einsum(equation, tensors),
    equation=Each("abcd,abced->abce", "a,b->ab"),
    tensors=Each([T((2, "n", 4, 5)), T((2, "n", 4, 6, 5))], [T((4,)), T((5,))]),
    in_float64=True,
    skip=("large", "mixed"),
)


def transposed_product(a, b, **given):
    y = (a.permute(given["permX1"]) @ b.permute(given["permX2"])).transpose(0, 1)
    parts = given["batchSplitFactor"]
    return y if parts == 1 else torch.stack(y.flatten(1).chunk(parts, 1))


ORDERS = {"bias": None, "scale": None, "permY": [1, 0, 2], "batchSplitFactor": Each(1, 2, 4)}
case(
    "TransposeBatchMatMul",
    transposed_product,
    a=Each(T((4, "n", 20)), T(("n", 4, 20))),
    b=Each(T((4, 20, 7)), T((4, 7, 20))),
    permX1=Each([0, 1, 2], [1, 0, 2]),
    permX2=Each([0, 1, 2], [0, 2, 1]),
    **ORDERS,
    **SUMS,
)

NZ = SUMS | {"formats": {"b": as_nz}, "dtypes": FLOATS[1:3], "skip": ("large", "mixed", "strided")}
case("AddmmWeightNz", scaled(torch.addmm), self=ADDENDS, a=A, b=B, **FACTORS, **NZ)
case("MatmulWeightNz", product, a=A, b=T((20, 40)), **NZ)
case("BatchMatMulWeightNz", product, a=BATCH_A, b=T((2, 20, 40)), **NZ)
case(
    "TransposeBatchMatMulWeightNz",
    transposed_product,
    a=T((4, "n", 20)),
    b=T((4, 20, 40)),
    permX1=[0, 1, 2],
    permX2=[0, 1, 2],
    **ORDERS,
    **NZ,
)

ENDINGS = {
    "": lambda y, _: y,
    "16cast32": lambda y, _: y,
    "add": torch.add,
    "mul": torch.mul,
    "relu": lambda y, _: y.relu(),
    "gelu_erf": lambda y, _: F.gelu(y),
    "gelu_tanh": lambda y, _: F.gelu(y, approximate="tanh"),
}
for kind, ending in ENDINGS.items():
    case(
        "FusedMatmul",
        lambda a, b, bias, x3, ending=ending: ending(F.linear(a, b.T, bias), x3),
        a=A,
        b=B,
        bias=Each(T((7,)), None),
        x3=T(("n", 7)) if kind in ("add", "mul") else None,
        fusedOpType=kind,
        **SUMS,
    )
case(
    "FusedMatmulGelu",
    lambda a, b, bias: F.gelu(F.linear(a, b, bias), approximate="tanh"),
    a=BATCH_A,
    b=T((7, 20)),
    bias=Each(T((7,)), None),
    approximate=1,
    **SUMS,
)
case(
    "MatmulEmuSplitWeight",
    lambda **v: (v["x"] @ v["wHigh"] + v["x"] @ v["wLow"] / 256).float(),
    x=A,
    wHigh=B,
    wLow=B,
    wLowScale=1 / 256,
    yDtype=0,
    dtypes=(torch.bfloat16,),
    **SUMS,
)


def patch_mlp(x, weights, biases):
    first, second, third = (w.view(-1, 4) for w in weights.split([80, 16, 16]))
    x = F.gelu(x @ first + biases[:4], approximate="tanh")
    return F.gelu(x @ second + biases[4:8], approximate="tanh") @ third + biases[8:]


def add_lora(y, x, indices, **given):
    for row, adapter in enumerate(indices.tolist()):
        if adapter >= 0:
            low = x[row] if given["weightA"] is None else given["weightA"][adapter, 1] @ x[row]
            y[row, 2:7] += 0.5 * given["weightB"][adapter, 1] @ low
    return y


case(
    "FusedPatchMlp",
    patch_mlp,
    x=BATCH_A,
    weights=T((112,), low=-1, high=1),
    biases=T((12,)),
    numLayers=3,
    **SUMS,
)
case(
    "AddLora",
    add_lora,
    y=T((6, 9)),
    x=Each(T((6, 20)), T((6, 4))),
    weightB=T((3, 2, 5, 4)),
    weightA=Each(T((3, 2, 4, 20)), None),
    indices=T((6,), torch.int32, -1, 3),
    layerIdx=1,
    scale=0.5,
    yOffset=2,
    ySliceSize=5,
    **SUMS,
)
