"""The functions of one number are with their plain forms, in elementwise.py."""

import math

import numpy as np
import torch

from aclnn.cases import FLOATS, NUMBERS, Each, T, case

HELD = T((1,), low=1, high=4)  # a scalar that comes as a tensor


def foreach(names, oracle, **arguments):
    arguments = {"held": HELD, "skip": ("mixed",), "in_float64": True} | arguments
    case(" ".join(f"Foreach{name}" for name in names.split()), oracle, **arguments)


for name in ("Abs", "Neg", "Sign"):
    foreach(name, getattr(torch, name.lower()), dtypes=NUMBERS)
foreach("ACosInplace", torch.acos)
foreach("LogInplace", torch.log)


def of_pair(function):
    def oracle(self, other=None, held=None, alpha=None):
        if other is None:
            return function(self, held.item())
        factor = alpha if held is None else held.item()
        return function(self, other) if factor is None else function(self, other, alpha=factor)

    return oracle


for name, function, more in [
    ("Add", torch.add, "AddListV2 AddListInplace"),
    ("Sub", torch.sub, "SubListV2 SubListInplace SubScalarInplace"),
    ("Mul", torch.mul, "MulListInplace MulScalarInplace"),
    ("Div", torch.div, "DivListInplace"),
    ("Maximum", torch.clamp_min, ""),
    ("Minimum", torch.clamp_max, ""),
    ("Pow", torch.pow, "PowScalarAndTensor"),
]:
    names = f"{name}List {name}Scalar {name}ScalarV2 {name}ScalarList {more}"
    foreach(names, of_pair(function), dtypes=(*FLOATS, torch.int32))

for name, function in [("Addcmul", torch.addcmul), ("Addcdiv", torch.addcdiv)]:
    foreach(
        f"{name}Scalar {name}ScalarV2 {name}ScalarList {name}List",
        lambda self, tensor1, tensor2, index, f=function, held=None, value=None, values=None: f(
            self, tensor1, tensor2, value=value or (values[index] if held is None else held).item()
        ),
        values=T((2,)),
    )
foreach("LerpList LerpScalar", torch.lerp, skip=("mixed", "large"))
foreach("Copy", torch.clone, dtypes=NUMBERS)
foreach("ZeroInplace", torch.zeros_like, dtypes=NUMBERS, x=[T(), T((5,))])
foreach("Norm", torch.linalg.vector_norm, p=Each(2.0, 1.0, 3.0, 0.0, math.inf, -math.inf))


def round_off(self, roundMode):
    x = self.numpy()
    to_odd = np.where(np.floor(x) % 2 == 1, np.floor(x), np.ceil(x))
    away = np.sign(x) * np.floor(abs(x) + 0.5)
    ways = {2: np.floor(x), 3: np.ceil(x), 4: away, 5: np.trunc(x), 6: to_odd}
    return torch.from_numpy(ways.get(int(roundMode), np.rint(x)))


QUARTERS = [T(), lambda dtype: (torch.arange(-12, 13) / 4).to(dtype)]
MODES = torch.arange(7, dtype=torch.int8)
foreach("RoundOffNumber", round_off, self=QUARTERS, roundMode=Each(*MODES[:, None]))
foreach("RoundOffNumberV2", round_off, self=QUARTERS, roundMode=Each(*range(7)))


def unscale(scaledGrads, foundInf, invScale):
    torch._amp_foreach_non_finite_check_and_unscale_(scaledGrads, foundInf, invScale)
    return scaledGrads, foundInf


foreach(
    "NonFiniteCheckAndUnscale",
    unscale,
    scaledGrads=Each([T(), T()], [lambda dtype: torch.tensor([1, math.inf], dtype=dtype), T()]),
    foundInf=torch.zeros(1),
    invScale=torch.tensor([0.25]),
    in_float64=False,
)
