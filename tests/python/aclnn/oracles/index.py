import torch
from torch.nn import functional as F

from aclnn.cases import ALL, NUMBERS, Each, T, case

X = T(("n", 6, 5))
ONE_DTYPE = {"skip": ("mixed",)}


def places(*shape, below=5, dtype=torch.int64):
    return T(shape, dtype, 0, below)


def distinct(*shape):
    """No place comes twice along the last axis, so no result depends on the order of writing."""
    return lambda _: torch.rand(*shape[:-1], 5).argsort()[..., : shape[-1]]


case("Gather", torch.gather, self=X, dim=Each(1, -1), index=places("n", 4, 3), dtypes=ALL)
case("GatherV2", lambda self, index: self[:, index], self=X, dim=1, index=places(2, 4), dtypes=ALL)
case(
    "GatherV3",
    lambda self, index: torch.stack([x[:, i] for x, i in zip(self, index, strict=True)]),
    self=T((3, 6, 5, 2)),
    dim=2,
    index=places(3, 4, 2, dtype=torch.int32),
    batchDims=1,
    mode=1,
)
case("IndexSelect", torch.index_select, self=X, dim=Each(1, -1), index=places(7), dtypes=ALL)
case("Embedding", lambda weight, indices: weight[indices], weight=T((5, 4)), indices=places("n", 2))
case(
    "GatherNd",
    lambda self, indices: self[indices[..., 0], indices[..., 1]],
    self=T((5, 6, 2)),
    indices=T(("n", 4, 2), torch.int32, -5, 5),
    negativeIndexSupport=True,
)
case("Take", torch.take, self=T((6, 5)), index=T(("n", 4), torch.int64, -30, 30), dtypes=ALL)
case(
    "OneHot",
    lambda self, onValue, offValue, axis: torch.where(
        F.one_hot(self, 6)[..., :4].movedim(-1, axis) == 1, onValue, offValue
    ),
    self=places("n", 2, below=6),
    numClasses=4,
    onValue=T((1,)),
    offValue=T((1,)),
    axis=Each(-1, 0, 1),
    **ONE_DTYPE,
)


def scatter(self, index, src, reduce, includeSelf=True):
    if not reduce:
        return self.scatter(-1, index, src)
    how = ["", "sum", "prod", "amax", "amin", "mean"][reduce]
    return self.scatter_reduce(-1, index, src, how, include_self=includeSelf)


SCATTERED = {"self": T((3, 6, 5)), "dim": -1, "in_float64": True, "skip": ("mixed", "large")}
INDICES = Each(distinct(2, 6, 3), places(2, 6, 7), places(3, 4, 7))
SOURCE = T((3, 6, 8))
case("Scatter", scatter, index=INDICES, src=SOURCE, reduce=Each(0, 1, 2), dtypes=ALL, **SCATTERED)
case(
    "ScatterValue",
    lambda self, index, value, reduce: scatter(
        self, index, torch.full(index.shape, value, dtype=self.dtype), reduce
    ),
    index=INDICES,
    reduce=Each(0, 1, 2),
    **SCATTERED,
)
case("ScatterAdd", torch.scatter_add, index=places(2, 6, 7), src=SOURCE, **SCATTERED)
for dtypes in [(torch.float32, torch.float16), (torch.int32,)]:
    case(
        "ScatterReduce",
        scatter,
        index=places(2, 6, 4),
        src=SOURCE,
        reduce=Each(*[1, 2, 3, 4, 5] * 2),
        includeSelf=Each(True, False),
        dtypes=dtypes,
        **SCATTERED,
    )

SLICES = {"self": X, "dim": 1, "source": T(("n", 4, 5))}
case(
    "IndexAdd IndexAddV2",
    lambda self, dim, index, source, alpha: self.index_add(dim, index, source, alpha=alpha),
    index=places(4),
    mode=0,
    dtypes=NUMBERS,
    in_float64=True,
    **SLICES,
    **ONE_DTYPE,
)
case("IndexCopy", torch.index_copy, index=distinct(4), dtypes=ALL, **SLICES, **ONE_DTYPE)
case("IndexFill", torch.index_fill, self=X, dim=Each(1, -1), index=places(3), dtypes=ALL)
case(
    "IndexFillTensor",
    lambda self, dim, index, value: self.index_fill(dim, torch.tensor(index).long(), value),
    self=X,
    dim=Each(1, -1),
    index=Each([0, 3], [-1], []),
)
case(
    "InplacePut",
    torch.put,
    self=T((6, 5)),
    index=Each(places(2, 2, below=30), distinct(4)),
    source=T((4,)),
    reduce=Each(True, False),
    **ONE_DTYPE,
)
case(
    "InplaceMaskedScatter",
    torch.masked_scatter,
    selfRef=X,
    mask=T((6, 5), torch.bool),
    source=T((9, 10)),
    **ONE_DTYPE,
)
case(
    "ScatterNd ScatterNdUpdate",
    lambda data, indices, updates: data.index_put(tuple(indices.T), updates),
    data=T((5, 6, 2)),
    indices=torch.tensor([[4, 0], [1, 5], [4, 1]], dtype=torch.int32),
    updates=T((3, 2)),
    dtypes=ALL,
    **ONE_DTYPE,
)


def row_by_row(combine):
    def oracle(indices, updates, data=None, varRef=None):
        result = varRef if data is None else data
        for index, update in zip(indices.flatten(), updates.flatten(0, 1), strict=True):
            result[index] = combine(result[index], update)
        return result

    return oracle


for name, combine in {
    "TfScatterAdd": torch.add,
    "ScatterMul": torch.mul,
    "ScatterDiv": torch.div,
    "ScatterMax": torch.maximum,
    "ScatterMin": torch.minimum,
}.items():
    case(
        name,
        row_by_row(combine),
        data=T((5, 4)),
        varRef=T((5, 4)),
        indices=places("n", 2),
        updates=T(("n", 2, 4), low=0.5, high=2),
        useLocking=False,
        in_float64=True,
        **ONE_DTYPE,
    )


def update_cache(data, indices, updates):
    for member, start in enumerate(indices):
        data[member, :, start : start + 2] = updates[member]
    return data


case(
    "InplaceScatterUpdate",
    update_cache,
    data=T((3, 2, 7, 4)),
    indices=places(3),
    updates=T((3, 2, 2, 4)),
    axis=-2,
    **ONE_DTYPE,
)
case(
    "MaxUnpool2d",
    lambda self, indices, outputSize: F.max_unpool2d(self, indices, 2, output_size=outputSize),
    self=T((2, 3, 1, 2)),
    indices=distinct(2, 3, 1, 2),
    outputSize=[2, 4],
)
case(
    "MaxUnpool3d",
    lambda self, indices, outputSize: F.max_unpool3d(self, indices, 2, output_size=outputSize),
    self=T((3, 1, 1, 2)),
    indices=distinct(3, 1, 1, 2),
    outputSize=[2, 2, 4],
    stride=[2, 2, 2],
    padding=[0, 0, 0],
)

WHOLE, MASK = torch.empty(0, dtype=torch.int64), torch.arange(30).view(5, 6) % 4 == 1
ROWS, COLUMNS = torch.tensor([[3], [0]]), torch.tensor([1, -1, 2], dtype=torch.int32)
KEYS = Each(
    [ROWS], [ROWS, COLUMNS], [WHOLE, ROWS, COLUMNS], [ROWS, WHOLE, COLUMNS], [MASK], [MASK], [MASK]
)


def key_of(indices):
    return tuple(slice(None) if index.shape == (0,) else index for index in indices)


def put(self, indices, values, accumulate):
    self[key_of(indices)] = values + self[key_of(indices)] if accumulate else values
    return self


case("Index", lambda self, indices: self[key_of(indices)], self=T((5, 6, 4)), indices=KEYS)
case(
    "IndexPutImpl",
    put,
    self=T((5, 6, 4)),
    indices=KEYS,
    values=Each(T((6, 4)), T((2, 3, 4)), T((5, 1, 3)), T((6,)), T((8, 4)), T((4,)), T(())),
    accumulate=Each(False, True),
    unsafe=False,
    **ONE_DTYPE,
)


def rising(*shape):
    return lambda dtype: torch.randint(-4, 5, shape).to(dtype).sort().values


SIDES = {"outInt32": Each(False, True), "right": Each(False, True, True), "dtypes": NUMBERS}
case(
    "SearchSorted",
    lambda sortedSequence, self, outInt32, right: torch.searchsorted(
        sortedSequence, self, out_int32=outInt32, right=right
    ),
    sortedSequence=Each(rising(3, 9), rising(8), rising(3, 1)),
    self=T((3, 20)),
    sorter=None,
    **SIDES,
)
case(
    "SearchSorteds",
    lambda sortedSequence, number, outInt32, right, sorter: torch.searchsorted(
        sortedSequence, number, out_int32=outInt32, right=right, sorter=sorter
    ),
    sortedSequence=torch.tensor([3.0, -1, 1.5, 0]),
    sorter=torch.tensor([1, 3, 2, 0]),
    **SIDES,
)
case(
    "Bucketize",
    lambda self, sortedSequence, outInt32, right: torch.bucketize(
        self, sortedSequence, out_int32=outInt32, right=right
    ),
    self=X,
    sortedSequence=rising(7),
    **SIDES,
)

case(
    "RepeatInterleaveTensor",
    lambda repeats: torch.repeat_interleave(repeats),
    repeats=places(9, below=3),
    outputSize=0,
)
case(
    "RepeatInterleave",
    lambda self, repeats: self.repeat_interleave(repeats),
    self=T((3, 4)),
    repeats=Each(places(12, below=3), torch.tensor(2)),
    outputSize=0,
)
case(
    "RepeatInterleaveWithDim",
    lambda self, repeats, dim: self.repeat_interleave(repeats, dim),
    self=X,
    repeats=places(6, below=3),
    dim=1,
    outputSize=0,
)
case(
    "RepeatInterleaveInt RepeatInterleaveIntWithDim",
    lambda self, times, dim=None: self.repeat_interleave(times, dim),
    self=X,
    times=Each(3, 0),
    dim=-2,
    outputSize=0,
)
case(
    "ExpandIntoJaggedPermute",
    lambda: torch.tensor([5, 6, 7, 8, 0, 1, 2, 3, 4], dtype=torch.int32),
    permute=torch.tensor([2, 0, 1], dtype=torch.int32),
    inputOffset=torch.tensor([0, 2, 5, 9], dtype=torch.int32),
    outputOffset=torch.tensor([0, 4, 6, 9], dtype=torch.int32),
    outputSize=9,
)


def embedding_bags(weight, indices, offsets, mode, perSampleWeights):
    """PyTorch fills in the other outputs only where its own gradient needs them."""
    output = F.embedding_bag(
        indices,
        weight,
        offsets,
        mode=["sum", "mean", "max"][mode],
        per_sample_weights=perSampleWeights,
        padding_idx=2,
    )
    _, bags, sizes, rows = torch.embedding_bag(
        weight, indices, offsets, False, 2, False, None, False, 2
    )
    return output, bags, sizes, rows if mode == 2 else torch.empty(0, dtype=torch.int64)


case(
    "EmbeddingBag",
    embedding_bags,
    weight=T((5, 4)),
    indices=places(12),
    offsets=torch.tensor([0, 3, 3, 8]),
    scaleGradByFreq=False,
    mode=Each(0, 1, 2),
    sparse=False,
    perSampleWeights=Each(T((12,)), None, None),
    includeLastOffset=False,
    paddingIdx=2,
    in_float64=True,
    **ONE_DTYPE,
)


def filter_logits(logits, p, k):
    for row, values in enumerate(logits):
        if k is not None:
            values[values < values.topk(k[row]).values[-1]] = -torch.inf
        if p is not None:
            chances = values.softmax(0)
            likelier = (chances * (chances > chances[:, None])).sum(1)
            values[likelier >= p[row]] = -torch.inf
    return logits


case(
    "ApplyTopKTopP",
    filter_logits,
    logits=T(("n", 20)),
    p=Each(T(("n",), low=0.3, high=0.95), None),
    k=Each(*[T(("n",), torch.int32, 1, 12)] * 2, None),
    dtypes=(torch.float32,),
)
