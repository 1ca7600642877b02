import torch

from aclnn.cases import ALL, Each, T, case

FEW = {"self": T(("n", 6, 2), low=0, high=2), "dtypes": (torch.int32, *ALL)}

case("MaskedSelect", torch.masked_select, mask=T(None, torch.bool), dtypes=ALL)
case("Nonzero", torch.nonzero, **FEW)
case("NonzeroV2", lambda self: self.nonzero().T, **FEW)
case(
    "Unique",
    lambda self: self.unique(return_inverse=True),
    in_order=True,
    returnInverse=True,
    **FEW,
)

ASKED = {"returnInverse": True, "returnCounts": True, "in_order": True}
case("Unique2", lambda self: self.unique(True, True, True), **ASKED, **FEW)
case(
    "UniqueDim",
    lambda self, dim: self.unique(True, True, True, dim),
    dim=Each(1, -1),
    skip=("empty",),
    **ASKED,
    **FEW,
)
case(
    "UniqueConsecutive",
    lambda self, dim: self.unique_consecutive(True, True, None if dim == 1000 else dim),
    self=Each(T(("n", 6), low=0, high=2), T((30, 2), low=0, high=2)),
    dim=Each(1000, 0),
    dtypes=(torch.int32, torch.int32, *ALL),
    **ASKED,
)
