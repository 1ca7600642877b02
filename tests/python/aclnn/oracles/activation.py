import torch
from torch.nn import functional as F

from aclnn.cases import NUMBERS, Each, T, case

case("Relu", F.relu, dtypes=NUMBERS)
case("SquaredRelu", lambda input: F.relu(input) ** 2)
case("LeakyRelu", F.leaky_relu)
case(
    "Prelu",
    F.prelu,
    self=Each(T(("n", 4, 5)), T((7,))),
    weight=Each(T((4,)), T((1,))),
    skip=("mixed",),
)
case("Threshold", F.threshold, dtypes=NUMBERS, value=7)
case("Heaviside", torch.heaviside, dtypes=NUMBERS, skip=("mixed",))
case("Elu", torch.ops.aten.elu, alpha=1.3, scale=0.7, inputScale=2.1)
case("Celu", F.celu, alpha=Each(1.5, -2.0), skip=("large",))
for name in ("Selu", "LogSigmoid", "Hardsigmoid", "Hardswish", "Silu", "Gelu", "Mish"):
    case(name, getattr(F, name.lower()))
case("LogSigmoidForward", torch.ops.aten.log_sigmoid_forward)
case(
    "Swish",
    lambda self, beta: self * torch.sigmoid((beta or 1) * self),
    beta=Each(1.5, None),
    in_float64=True,
)
case("FastGelu", lambda self: self / (1 + torch.exp(-1.702 * self)), in_float64=True, tolerance=100)
WAYS = ["none", "tanh"]
case(
    "GeluV2",
    lambda x, approximate: F.gelu(x, approximate=WAYS[approximate]),
    approximate=Each(0, 1),
)
case("Softplus", F.softplus, threshold=Each(20, 1.0))
case("Hardshrink", F.hardshrink)
case("Softshrink", F.softshrink)
case(
    "Shrink",
    lambda self: torch.where(self > 1, self - 0.25, torch.where(self < -1, self + 0.25, 0)),
    lambd=1.0,
    bias=0.25,
)

ALONG = {"self": Each(T(("n", 5)), T((2, "n", 4)), T(())), "dim": Each(-1, 1, 0)}
case("Softmax", torch.softmax, **ALONG)
case("LogSoftmax", torch.log_softmax, **ALONG)
case(
    "SoftmaxCrossEntropyWithLogits",
    lambda features, labels: (
        F.cross_entropy(features, labels, reduction="none"),
        features.softmax(1) - labels,
    ),
    features=T(("n", 7)),
    labels=T(("n", 7), low=0, high=1),
    in_float64=True,
    skip=("mixed",),
)

# ---- Gates ----

X = T(("n", 6, 4))
GATE = {"in_float64": True, "dim": Each(1, -1)}
GROUPS = Each(None, None, torch.tensor([1, 0, 1]))


def gelu_gate(self, dim, approximate, activateLeft=False):
    factor, gate = self.chunk(2, dim)[:: -1 if activateLeft else 1]
    gate = F.gelu(gate, approximate=WAYS[approximate])
    return gate * factor, gate


def gated(x, dim, activation):
    left, right = x.chunk(2, dim)
    return activation(left) * right


def situ(x, dim, linearBeta, activateLeft):
    gate, up = x.chunk(2, dim)[:: 1 if activateLeft else -1]
    up = linearBeta * (up / linearBeta).tanh() if linearBeta > 0 else up
    return 1.5 * (gate / 1.5).tanh() * gate.sigmoid() * up


def first_rows(y, out, groups, dim):
    count = None if groups is None else int(groups.sum())
    out.flatten(0, dim - 1)[:count] = y.flatten(0, dim - 1)[:count]
    return out


def clipped(x, groups, interleaved, out, clampMode=0):
    a, b = (x[:, ::2], x[:, 1::2]) if interleaved else x.chunk(2, 1)
    a_clipped, b = a.clamp(max=2), b.clamp(-2, 2)
    y = (
        F.silu(a).clamp(max=2) * b
        if clampMode
        else a_clipped * (1.5 * a_clipped).sigmoid() * (b + 1)
    )
    return first_rows(y, out, groups, 1)


def grouped(x, weight, groups, clampLimit, out):
    a, b = x.chunk(2, -1)
    if clampLimit > 0:
        a, b = a.clamp(max=clampLimit), b.clamp(-clampLimit, clampLimit)
    y = F.silu(a) * b
    return first_rows(y if weight is None else y * weight[..., None], out, groups, 2)


case("Glu", F.glu, self=X, **GATE)
case("SwiGlu", lambda x, dim: gated(x, dim, F.silu), x=X, **GATE)
case(
    "GeGlu GeGluV3",
    gelu_gate,
    self=X,
    approximate=Each(0, 1),
    activateLeft=Each(False, True),
    **GATE,
)
case(
    "GeluMul",
    lambda input, approximate: gated(
        input, -1, lambda a: F.gelu(a, approximate=approximate or "none")
    ),
    input=X,
    approximate=Each("tanh", "none", None),
    **GATE,
)
case(
    "FatreluMul",
    lambda input, threshold: gated(input, -1, lambda a: a * (a >= threshold)),
    input=X,
    threshold=T((1,)),
    **GATE,
)
case(
    "SituGlu",
    situ,
    x=X,
    beta=1.5,
    linearBeta=Each(2.0, 0.0),
    activateLeft=Each(True, False),
    **GATE,
)
CLIPPING = {
    "groups": GROUPS,
    "dim": 1,
    "alpha": 1.5,
    "limit": 2.0,
    "bias": 1.0,
    "interleaved": Each(True, False),
}
case(
    "ClippedSwiglu ClippedSwigluV2",
    clipped,
    x=X,
    out=T(("n", 3, 4)),
    **CLIPPING,
    clampMode=Each(0, 1, 0),
    in_float64=True,
    skip=("mixed",),
)
case(
    "SwigluGroup",
    grouped,
    x=X,
    out=T(("n", 6, 2)),
    weight=Each(T(("n", 6), torch.float32), None),
    groups=GROUPS,
    clampLimit=Each(-1.0, 2.0),
    in_float64=True,
    skip=("mixed",),
)
