import torch

from aclnn.cases import ALL, FLOATS, NUMBERS, Each, T, case

X, FULL = T(("n", 5, 38)), T((3, 5, 38))
DIMS = {"dims": Each([1], [-1, 1], []), "keepdim": Each(False, True)}
DIM = {"dim": Each(1, -1), "keepdim": Each(False, True)}
TIES = T(("n", 5, 38), low=0, high=4)
SUMMED = (*FLOATS, torch.int32, torch.int64, torch.int8)
NEAR_ONE = T(("n", 5, 8), low=0.5, high=2.5)


def own(dtype):
    return dtype


def with_nans(dtype):
    x = torch.randn(3, 5, 38).to(dtype)
    x[0, 1, 7] = x[1, 1:, 3] = x[2, 2, 5:] = torch.nan
    return x


def over(function):
    return lambda self, dims, keepdim: function(self, dims or list(range(self.dim())), keepdim)


def along(function):
    return lambda self, dim, keepdim: tuple(function(self, dim, keepdim))


def summed(function):
    return lambda self, dims, keepdim: over(function)(self, dims, keepdim).to(self.dtype)


WIDE = {"type": own, "in_float64": True, "skip": ("large",)}
case("ReduceSum", summed(torch.sum), self=X, dtypes=SUMMED, **WIDE, **DIMS)
case("ReduceNansum", summed(torch.nansum), self=with_nans, **WIDE, **DIMS)
case(
    "Prod",
    lambda self: self.prod().to(self.dtype),
    self=Each(T(("n", 5), low=0.9, high=1.1), T((70, 71), low=0.99, high=1.01)),
    **WIDE,
)
case(
    "ProdDim",
    lambda self, dim, keepdim: self.prod(dim, keepdim).to(self.dtype),
    self=NEAR_ONE,
    dtypes=SUMMED,
    **WIDE,
    **DIM,
)
case("Mean", over(torch.mean), self=X, **WIDE, **DIMS)
case("MeanV2", over(torch.mean), self=X, noop=False, skip=("large",), **DIMS)
case(
    "ReduceLogSum",
    lambda data, dims, keepdim: over(torch.sum)(data, dims, keepdim).log(),
    data=NEAR_ONE,
    noop=False,
    **DIMS,
)
case("LogSumExp", over(torch.logsumexp), self=X, **DIMS)
case("Trace", torch.trace, self=Each(T(("n", 5)), T((7, 4))), dtypes=(torch.float32, torch.int64))


def variance(self, dims, correction, keepdim):
    return torch.var(self, dims or None, correction=int(correction), keepdim=keepdim)


def and_mean(function):
    return lambda self, dims, correction, keepdim: function(
        self, dims or None, correction=correction, keepdim=keepdim
    )


FAR = {"self": T((3, 5, 38), low=1000, high=1010), "in_float64": True, "tolerance": 5}
case("Var", variance, correction=Each(True, False), **FAR, **DIMS)
case("VarCorrection", variance, self=FULL, correction=Each(1, 0, 2), **DIMS)
case("VarMean", and_mean(torch.var_mean), correction=Each(1, 0, 2), **FAR, **DIMS)
case("Std", and_mean(torch.std), self=FULL, correction=Each(1, 0, 2), **DIMS)
case("StdMeanCorrection", and_mean(torch.std_mean), correction=Each(1, 0, 2), **FAR, **DIMS)

case("Amax", over(torch.amax), self=FULL, dtypes=ALL, **DIMS)
case("Amax", over(torch.amax), self=with_nans, **DIMS)
case("Amin", over(torch.amin), self=FULL, dtypes=ALL, **DIMS)
case("MaxV2", over(torch.amax), self=FULL, noop=False, dtypes=ALL, **DIMS)
case("MeanV2 MaxV2", lambda self: self, dims=[], keepdim=False, noop=True)
case(
    "Aminmax",
    lambda self, dims, keepdim: tuple(
        over(f)(self, dims, keepdim) for f in (torch.amin, torch.amax)
    ),
    self=FULL,
    **DIMS,
)
case(
    "AminmaxDim",
    lambda self, dim, keepdim: tuple(torch.aminmax(self, dim=dim, keepdim=keepdim)),
    self=X,
    **DIM,
)
case("AminmaxAll", lambda self: tuple(self.aminmax()), self=Each(FULL, T(())), dtypes=ALL)
case("Max", torch.max, self=FULL, dtypes=ALL)
case("Min", torch.min, self=FULL, dtypes=ALL)
case("ArgMax", torch.argmax, self=Each(X, TIES), dtypes=NUMBERS, **DIM)
case("ArgMin", torch.argmin, self=Each(X, TIES), dtypes=NUMBERS, **DIM)
for name, function in {"All": torch.all, "Any": torch.any}.items():
    case(
        name,
        lambda self, dims, keepdim, function=function: over(function)(self.bool(), dims, keepdim),
        self=Each(T(("n", 2, 2), low=0, high=2), X),
        dtypes=(torch.int32, *ALL),
        **DIMS,
    )
for operands in [{"self": T(low=1, high=1), "other": T(low=1, high=1)}, {}]:
    case(
        "Equal",
        lambda self, other: torch.tensor([torch.equal(self, other)]),
        dtypes=ALL,
        **operands,
    )


def running_sums(self, dim, exclusive, reverse):
    x = self.flip(dim) if reverse else self
    sums = x.cumsum(dim) - (x if exclusive else 0)
    return sums.flip(dim) if reverse else sums


case(
    "Cumsum",
    lambda self, dim: self.cumsum(dim).to(self.dtype),
    self=X,
    dim=Each(1, -1),
    dtypes=SUMMED,
    **WIDE,
)
case(
    "CumsumV2",
    running_sums,
    self=X,
    dim=Each(1, -1),
    exclusive=Each(False, True),
    reverse=Each(False, False, True, True),
    in_float64=True,
)
case("Cumprod InplaceCumprod", lambda input, dim: input.cumprod(dim), input=NEAR_ONE, dim=1, **WIDE)
for name, function in {"Cummax": torch.cummax, "Cummin": torch.cummin}.items():
    oracle = lambda self, dim, function=function: tuple(function(self, dim))  # noqa: E731
    case(name, oracle, self=Each(X, TIES, T(())), dim=Each(1, -1, 0), dtypes=ALL)
    case(name, oracle, self=with_nans, dim=Each(1, -1))


def segment_sums(self):
    sums = self.cumsum(-1)
    return (sums[..., :, None] - sums[..., None, :]).exp().tril()


case("ExpSegsum", segment_sums, self=T(("n", 2, 6), low=-1, high=0.5), in_float64=True)


def ordered(self, dim, descending):
    return tuple(self.sort(dim=dim, descending=descending, stable=True))


ORDER = {"self": Each(X, TIES), "dim": Each(1, -1), "descending": Each(False, True, True)}
case("Sort", ordered, stable=True, dtypes=ALL, **ORDER)
case("Sort", ordered, stable=True, **ORDER | {"self": with_nans})
case("Argsort", lambda self, dim, descending: ordered(self, dim, descending)[1], **ORDER)
case(
    "SortWithIndex",
    lambda self, index, dim, descending: (
        ordered(self, dim, descending)[0],
        index.gather(dim, ordered(self, dim, descending)[1]),
    ),
    index=T(X.shape, torch.int32),
    stable=True,
    **ORDER,
)
DISTINCT = {"self": X, "dtypes": (torch.float32, torch.float64)}
case(
    "Topk",
    lambda self, k, dim, largest: tuple(self.topk(k, dim, largest)),
    k=Each(3, 0, 5),
    dim=Each(1, -1),
    largest=Each(True, False, False),
    in_order=True,
    **DISTINCT,
)
case(
    "Kthvalue",
    lambda self, k, dim, keepdim: tuple(self.kthvalue(k, dim, keepdim)),
    k=Each(1, 4),
    **DISTINCT,
    **DIM,
)
case("Median", torch.median, self=FULL, dtypes=NUMBERS)
case("Median", torch.median, self=with_nans)
case("NanMedian", torch.nanmedian, self=with_nans)
case("MedianDim", along(torch.median), **DISTINCT, **DIM)
case("MedianDim", along(torch.median), **DISTINCT | {"self": with_nans}, **DIM)
case("NanMedianDim", along(torch.nanmedian), **DISTINCT | {"self": with_nans}, **DIM)
case(
    "Bincount",
    torch.bincount,
    self=T((50,), torch.int32, 0, 9),
    weights=Each(None, T((50,))),
    minlength=Each(0, 12),
    dtypes=(torch.float32, torch.float64),
)
case(
    "Histc",
    torch.histc,
    self=FULL,
    bins=7,
    first=Each(-1.5, 0.0),
    last=Each(2.0, 0.0),
    dtypes=(torch.float32, torch.float64),
)
