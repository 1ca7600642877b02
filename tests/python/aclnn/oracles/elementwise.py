import torch
from torch.nn import functional as F  # noqa: N812

from aclnn.cases import ALL, NUMBERS, Each, T, case

case("Abs ForeachAbs", torch.abs, dtypes=NUMBERS)
case("Exp", torch.exp, dtypes=ALL)
case("Mul Muls ForeachMulScalarList", torch.mul, dtypes=ALL)
case("Clamp", torch.clamp, dtypes=NUMBERS, low=Each(1, None, 2.5), high=Each(3, 2, None))
case("ClampTensor", torch.clamp, dtypes=NUMBERS)
case("ClampMin ClampMinTensor", torch.clamp_min, dtypes=NUMBERS)
case("ClampMax ClampMaxTensor", torch.clamp_max, dtypes=NUMBERS)
case("Sum", lambda tensors: sum(tensors), tensors=Each([T(), T()], [T()] * 30), in_float64=True)
case(
    "GeluV2",
    lambda x, approximate: F.gelu(x, approximate=["none", "tanh"][approximate]),
    approximate=Each(0, 1),
)
case("Softmax", torch.softmax, self=Each(T(("n", 5)), T((2, "n", 4)), T(())), dim=Each(-1, 1, 0))
case("Glu", F.glu, self=T(("n", 6, 4)), dim=Each(1, -1))
