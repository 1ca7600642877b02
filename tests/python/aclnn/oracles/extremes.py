import torch

from aclnn.cases import Each, T, case

ALONG = {
    "self": T(("n", 6, 5)),
    "dim": Each(1, -1),
    "keepdim": Each(False, True),
    "dtypes": (torch.float32, torch.float16, torch.bfloat16, torch.int64),
}
case("MaxDim", torch.max, **ALONG)
case("MinDim", torch.min, **ALONG)
