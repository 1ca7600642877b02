"""For each operator that has a sharding rule, a maker of random models of one node.

model, feeds = MAKERS["Slice"](Draw(seed))
"""

import math
from functools import partial

import numpy as np
from ml_dtypes import int4

from helpers.quant_reference import CANN_CODE, E2M1, E4M3
from helpers.support import node_model
from ops.grouped_cases import FORMS, Sizes, make_case

EXTENTS = [1, 2, 3, 4, 5, 6]


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def integer(self, low, high):
        """Both ends are included."""
        return int(self.rng.integers(low, high + 1))

    def flag(self):
        return self.integer(0, 1)

    def one_of(self, choices):
        return choices[self.integer(0, len(choices) - 1)]

    def shape(self, least_rank=1, most_rank=4):
        return [self.one_of(EXTENTS) for _ in range(self.integer(least_rank, most_rank))]

    def broadcasting_to(self, shape):
        tail = shape[self.one_of([0, self.integer(0, len(shape))]) :]
        return [self.one_of([extent, extent, 1]) for extent in tail]

    def axis(self, rank):
        return self.integer(-rank, rank - 1)

    def axes(self, rank, least=1):
        chosen = self.rng.permutation(rank)[: self.integer(least, rank)]
        return [int(axis) - rank * self.flag() for axis in chosen]

    def array(self, shape, dtype=np.float32):
        if dtype is bool:
            return self.rng.integers(0, 2, shape).astype(bool)
        if np.issubdtype(dtype, np.integer):
            return self.rng.integers(1, 8, shape).astype(dtype)
        return self.rng.uniform(-2, 2, shape).astype(dtype)

    def indices(self, extent, shape):
        return self.rng.integers(-extent, extent, shape)


def node(op, *inputs, **keywords):
    """A list among the inputs is a constant of int64."""
    constants = [i for i, value in enumerate(inputs) if isinstance(value, list)]
    arrays = [np.int64(value) if isinstance(value, list) else value for value in inputs]
    return node_model(op, arrays, constants=constants, **{"opset": 24, **keywords})


def cann(op, *inputs, **keywords):
    return node(op, *inputs, domain="dougong", **keywords)


# ---- Each maker takes the operator's name and a Draw ----


def elementwise(*dtypes, **attributes):
    def make(op, draw):
        shape = draw.shape()
        shapes = [draw.broadcasting_to(shape) if len(dtypes) > 1 else shape for _ in dtypes]
        operands = map(draw.array, shapes, dtypes)
        return node(op, *operands, **attributes)

    return make


def prelu(op, draw):
    shape = draw.shape()
    return node(op, draw.array(shape), draw.array(draw.broadcasting_to(shape)))


def clip(op, draw):
    return node(op, draw.array(draw.shape()), np.float32(-1), np.float32(1))


def reduction(op, draw):
    x = draw.array(draw.shape(), draw.one_of([np.float32, np.float32, np.int32]))
    flags = {"keepdims": draw.flag(), "noop_with_empty_axes": draw.flag()}
    return node(op, x, draw.axes(x.ndim, least=0), **flags)


def arg(op, draw):
    x = draw.array(draw.shape())
    return node(op, x, axis=draw.axis(x.ndim), keepdims=draw.flag())


def arg_with_value(op, draw):
    x = draw.array(draw.shape())
    return cann(op, x, dimension=draw.axis(x.ndim), keep_dims=draw.flag(), outputs=2)


def along_axis(op, draw):
    x = draw.array(draw.shape())
    return node(op, x, axis=draw.axis(x.ndim))


def top_k(op, draw):
    x = draw.array(draw.shape())
    axis = draw.axis(x.ndim)
    return node(op, x, [draw.integer(1, x.shape[axis])], axis=axis, outputs=2)


def cum_sum(op, draw):
    x = draw.array(draw.shape())
    return node(op, x, [draw.axis(x.ndim)], opset=26)


def pad(op, draw):
    x = draw.array(draw.shape())
    pads = [draw.one_of([0, 0, 0, 1]) for _ in range(2 * x.ndim)]
    return node(op, x, pads, mode=draw.one_of(["constant", "edge", "wrap"]))


def resize(op, draw):
    x = draw.array(draw.shape())
    axes, mode = draw.axes(x.ndim), draw.one_of(["nearest", "linear"])
    if draw.flag():
        return node(op, x, None, None, [draw.one_of(EXTENTS) for _ in axes], axes=axes, mode=mode)
    scales = np.float32([draw.one_of([1, 1, 1.1, 2]) for _ in x.shape])
    return node_model(op, [x, None, scales], constants=[2], mode=mode)


def depth_and_space(op, draw):
    return node(op, draw.array([draw.one_of(EXTENTS), 4, 2, 4]), blocksize=2)


def reverse_sequence(op, draw):
    x, time = draw.array(draw.shape(2)), draw.flag()
    lengths = draw.rng.integers(0, x.shape[time] + 1, x.shape[1 - time])
    return node(op, x, lengths, time_axis=time, batch_axis=1 - time)


def slice_(op, draw):
    x = draw.array(draw.shape())
    axes = draw.axes(x.ndim)
    bounds = [(0, 99, 1), (-99, 6, 1), (1, 4, 1), (0, -1, 1), (0, 99, 2), (1, 99, 2), (-1, -99, -1)]
    starts, ends, steps = map(list, zip(*(draw.one_of(bounds) for _ in axes), strict=True))
    return node(op, x, starts, ends, draw.one_of([axes, axes, None]), steps)


def reshape(op, draw):
    factors = [draw.one_of([1, 2, 2, 3, 4, 5]) for _ in range(draw.integer(1, 5))]

    def grouped():
        cuts = [i for i in range(1, len(factors)) if draw.flag()]
        return [math.prod(run.tolist()) for run in np.split(np.array(factors), cuts)]

    x, shape = draw.array(grouped()), grouped()
    if draw.flag():
        shape[draw.axis(len(shape))] = -1
    return node(op, x, shape)


def squeeze(op, draw):
    shape = draw.shape()
    axis = draw.integer(0, len(shape))
    return node(op, draw.array([*shape[:axis], 1, *shape[axis:]]), draw.one_of([[axis], None]))


def unsqueeze(op, draw):
    x = draw.array(draw.shape())
    return node(op, x, draw.axes(x.ndim + 2, least=2)[:2])


def transpose(op, draw, make=node):
    x = draw.array(draw.shape())
    return make(op, x, perm=draw.rng.permutation(x.ndim).tolist())


def concat(op, draw):
    shape = draw.shape()
    axis = draw.axis(len(shape))
    parts = [draw.array(shape).repeat(draw.integer(1, 2), axis) for _ in range(draw.integer(1, 3))]
    return node(op, *parts, axis=axis)


def split(op, draw):
    x = draw.array(draw.shape())
    axis = draw.axis(x.ndim)
    first = draw.integer(0, x.shape[axis])
    return node(op, x, [first, x.shape[axis] - first], axis=axis, outputs=2)


def expand(op, draw):
    shape = draw.shape()
    return node(op, draw.array(draw.broadcasting_to(shape)), draw.broadcasting_to(shape))


def tile(op, draw):
    x = draw.array(draw.shape())
    return node(op, x, [draw.integer(1, 2) for _ in x.shape])


def gather(op, draw):
    data = draw.array(draw.shape(), draw.one_of([np.float32, np.int64, bool]))
    axis = draw.axis(data.ndim)
    return node(op, data, draw.indices(data.shape[axis], draw.shape(0, 2)), axis=axis)


def indexed_elements(op, draw):
    data = draw.array(draw.shape())
    axis = draw.axis(data.ndim)
    shape = [draw.one_of([extent, draw.integer(1, extent)]) for extent in data.shape]
    updates = [draw.array(shape)] if op == "ScatterElements" else []
    return node(op, data, draw.indices(data.shape[axis], shape), *updates, axis=axis)


def indexed_slices(op, draw):
    data = draw.array(draw.shape())
    n_batch = draw.integer(0, data.ndim - 1) if op == "GatherND" else 0
    end = draw.integer(n_batch + 1, data.ndim)
    shape = [*data.shape[:n_batch], *draw.shape(0, 2)]
    tuples = np.stack([draw.indices(extent, shape) for extent in data.shape[n_batch:end]], -1)
    if op == "GatherND":
        return node(op, data, tuples, batch_dims=n_batch)
    return node(op, data, tuples, draw.array([*shape, *data.shape[end:]]))


def one_hot(op, draw):
    x = draw.indices(4, draw.shape(1, 3))
    return node(op, x, [4], np.float32([0, 1]), axis=draw.axis(x.ndim + 1))


def bitcast(op, draw):
    shape = draw.shape(1, 3)
    x, code = draw.one_of([(shape, 1), (shape, 0), ([*shape, 2], 9)])  # float16, float32, int64
    return cann(op, draw.array(x, np.int32), type=code)


def matmul(op, draw):
    batch, (m, k, n) = draw.shape(0, 2), draw.shape(3, 3)
    a = draw.one_of([[k], *[[*draw.broadcasting_to(batch), m, k]] * 3])
    b = draw.one_of([[k], *[[*draw.broadcasting_to(batch), k, n]] * 3])
    return node(op, draw.array(a), draw.array(b))


def gemm(op, draw):
    (m, k, n), flags = draw.shape(3, 3), {"transA": draw.flag(), "transB": draw.flag()}
    a = draw.array([k, m] if flags["transA"] else [m, k])
    b = draw.array([n, k] if flags["transB"] else [k, n])
    c = draw.one_of([None, draw.array(draw.broadcasting_to([m, n]))])
    return node(op, a, b, c, alpha=0.5, beta=2.0, **flags)


def norm(op, draw):
    x = draw.array(draw.shape())
    is_layer = op == "LayerNormalization"
    parameters = [draw.array(draw.broadcasting_to(x.shape)) for _ in range(1 + is_layer)]
    return node(op, x, *parameters, axis=draw.axis(x.ndim), outputs=3 if is_layer else 1)


def channel_norm(op, draw):
    x = draw.array(draw.shape(3))
    parameters = [abs(draw.array(x.shape[1:2])) for _ in range(4 if "Batch" in op else 2)]
    groups = {"num_groups": draw.one_of([1, x.shape[1]])} if "Group" in op else {}
    return node(op, x, *parameters, **groups)


def add_norm(op, draw):
    shape = draw.shape(2)
    last = shape[draw.integer(1, len(shape) - 1) :]
    shapes = [shape, shape, last] + ([last, draw.one_of([last, shape])] if "Layer" in op else [])
    return cann(op, *map(draw.array, shapes), outputs=4 if "Layer" in op else 3)


def dynamic_quant(op, draw):
    x = draw.array(draw.shape(2))
    grouped = [draw.array([2, x.shape[-1]]), np.int32([1, x[..., 0].size])]
    smoothing = draw.one_of([[], [draw.array(x.shape[-1:])], grouped])
    return cann(op, x, *smoothing, outputs=3 if "V2" in op else 2)


def ascend_quant(op, draw):
    x = draw.array(draw.shape(2)) * 20
    axis = draw.axis(x.ndim)
    return cann(op, x, draw.array([x.shape[axis]]), draw.array([x.shape[axis]]), axis=axis)


def cache_scatter(op, draw):
    shape = draw.shape(3)
    axis = draw.integer(1, len(shape) - 2)
    update = draw.array([*shape[:axis], 1, *shape[axis + 1 :]], np.float16)
    starts = draw.rng.integers(0, shape[axis], shape[0])
    indices = draw.one_of([starts, np.stack([draw.rng.permutation(shape[0]), starts], 1)])
    if op == "Scatter":
        return cann(op, draw.array(shape, np.float16), indices, update, axis=axis)
    return cann(op, draw.array(shape, np.int8), indices, update, draw.array(shape[-1:]), axis=axis)


def int4_scatter(op, draw):
    batch, length = draw.shape(2, 2)
    x, indices = draw.array([batch, 1, 8], np.float16), draw.rng.integers(0, length, batch, I32)
    cache = draw.array([batch, length, 1, 8], np.int8).astype(int4)
    terms = [draw.array([batch, length]) for _ in range(2)]
    return cann(op, x, indices, cache, *terms, outputs=3)


def add_norm_quant(op, draw):
    shape = draw.shape(2)
    x1, x2, x3 = (draw.array(shape, np.float16) for _ in range(3))
    rows = [draw.array(shape[-1:], np.float16) for _ in range(3)]
    if "Multi" in op:
        return cann(op, x1, *rows, x2, x3, outputs=6)
    return cann(op, x1, x2, *rows, outputs=7)


def dynamic_mx_quant(op, draw):
    x = draw.array([*draw.shape(1, 2), draw.one_of([6, 70])])
    return cann(op, x, dst_type=CANN_CODE[draw.one_of([E2M1, E4M3])], outputs=2)


def linear_quantisation(op, draw):
    shape, block = draw.shape(), draw.one_of([0, 2, 3])
    axis = draw.axis(len(shape))
    terms = list(shape) if block else draw.one_of([[], [shape[axis]]])
    shape[axis] = shape[axis] * block - draw.one_of([0, 0, 1]) if block else shape[axis]
    x, zero_point = (draw.array(dims, np.int8) for dims in (shape, terms))
    if op == "QuantizeLinear":
        x, zero_point = draw.array(shape) * 20, zero_point.astype(draw.one_of([np.int8, int4]))
    rest = draw.one_of([[], [zero_point]])
    return node(op, x, draw.array(terms), *rest, axis=axis, block_size=block)


def dequantize_blocks(op, draw):
    shape = draw.shape(1, 3)
    depth = 32 * shape[-1] - draw.one_of([0, 0, 5])
    return cann(op, draw.array([*shape, 18], np.uint8), type="Q4_0", depth=depth)


def matmul_nbits(op, draw):
    n, blocks, bits = draw.one_of(EXTENTS), draw.one_of([2, 3, 4, 12]), draw.one_of([2, 4, 8])
    k, dtype = 16 * blocks - draw.one_of([0, 0, 0, 5]), draw.one_of([np.float32, np.float16])
    packed = draw.array([n, -(-blocks * bits // 8)], np.uint8)
    terms = [draw.array([n, blocks], dtype), draw.one_of([None, packed])]
    if draw.integer(0, 3) == 0:
        terms = [each if each is None else each.ravel() for each in terms]
    a, b = draw.array([*draw.shape(0, 2), k], dtype), draw.array([n, blocks, 2 * bits], np.uint8)
    sizes = {"K": k, "N": n, "bits": bits, "block_size": 16}
    return node(op, a, b, *terms, None, draw.array([n], dtype), domain="com.microsoft", **sizes)


def gather_block_quantized(op, draw):
    rows = draw.one_of(EXTENTS)
    indices = draw.indices(rows + 1, draw.shape(0, 2))  # one that is out of range gives zeros
    terms = draw.array([rows, 2]), draw.one_of([None, draw.array([rows, 1], np.uint8)])
    codes = draw.array([rows, 16], np.uint8)
    return node(op, codes, indices, *terms, block_size=16, domain="com.microsoft")


def routing(op, draw):
    x = draw.array(draw.shape(2, 2))
    experts = draw.rng.integers(0, 3, (len(x), 2), np.int32)
    return cann(op, x, experts, expert_num=3, quant_mode=draw.one_of([-1, -1, 1]), outputs=4)


def grouped_product(op, draw):
    form = draw.one_of([name for name, form in FORMS.items() if form.op.name == op])
    groups = tuple(draw.integer(0, 3) for _ in range(draw.integer(1, 5)))
    sizes = Sizes(groups, draw.flag(), draw.one_of([2, 6, 70]), draw.one_of(EXTENTS), slices=2)
    case = make_case(form, sizes)
    case = case.with_list_type(draw.one_of(case.op.list_types))
    if draw.flag():
        case = case.with_arrays(shared_input=None)
    if draw.flag() and "int4" not in form:
        case = case.with_arrays(bias=None)
    if draw.flag() and "int4" not in form:
        case = case.transposed()
    return case.model()


def convolution(op, draw):
    groups, inputs, outputs = draw.one_of([1, 1, 2, 6]), draw.integer(1, 3), draw.one_of(EXTENTS)
    pixels = [draw.integer(3, 5) for _ in range(draw.integer(1, 2))]
    x = draw.array([draw.one_of(EXTENTS), groups * inputs, *pixels])
    channels = [groups * outputs, inputs] if op == "Conv" else [groups * inputs, outputs]
    w = draw.array(channels + [2] * len(pixels))
    return node(op, x, w, *[draw.array([groups * outputs])][: draw.flag()], group=groups)


def pool(op, draw):
    x = draw.array([*draw.shape(2, 2), 4, 5])
    if op.startswith("Global"):
        return node(op, x)
    return node(op, x, kernel_shape=[2, 3], outputs=1 + (op == "MaxPool" and draw.flag()))


def flat_heads(x):
    """[batch, heads, length, depth] as [batch, length, heads * depth]."""
    return np.concatenate(list(x.swapaxes(0, 1)), axis=-1)


def attention(op, draw):
    batch, key_heads, group, queries, keys = (draw.one_of([1, 2, 4, 6]) for _ in range(5))
    heads = key_heads * group
    q = draw.array([batch, heads, queries, 3])
    k, v, past_key, past_value = (draw.array([batch, key_heads, keys, 3]) for _ in range(4))
    mask = draw.array([*draw.broadcasting_to([batch, heads, queries]), keys])
    rest = draw.one_of([[], [mask, past_key, past_value], [mask, None, None, np.full(batch, keys)]])
    if draw.flag():
        return node(op, q, k, v, *rest, outputs=4, is_causal=draw.flag())
    return node(op, *map(flat_heads, (q, k, v)), *rest, q_num_heads=heads, kv_num_heads=key_heads)


def paged_attention(op, draw):
    key_heads, group = (draw.one_of([1, 2, 4, 6]) for _ in range(2))
    heads = key_heads * group
    return cann(
        op,
        *(draw.array([3, count * 4]) for count in (heads, key_heads, key_heads)),
        draw.array([2, key_heads, 64 * 8]),
        np.int32([5, 6, 2]),
        np.int32([0, 0, 1]),
        np.int32([[1], [0]]),
        *(draw.array([3, 2]) for _ in range(2)),
        draw.one_of([None, draw.array([heads])]),
        outputs=2,
        heads=heads,
        kv_heads=key_heads,
    )


def group_query_attention(op, draw):
    batch, key_heads, group = (draw.one_of([1, 2, 4, 6]) for _ in range(3))
    heads = key_heads * group
    new = [draw.array([batch, 1, count * 4]) for count in (heads, key_heads, key_heads)]
    past = [draw.array([batch, key_heads, 7, 4]) for _ in range(2)]
    return node(
        op,
        *draw.one_of([new, [np.concatenate(new, axis=-1), None, None]]),
        *past,
        draw.array([batch], np.int32),
        np.int32(8),
        *(draw.array([8, 2]) for _ in range(2)),
        draw.one_of([None, draw.array([batch, 1], np.int64)]),
        draw.array([*draw.broadcasting_to([batch, heads, 1]), 8]),
        draw.one_of([None, None, draw.array([heads])]),
        *draw.one_of([[], [*[None] * 4, np.ones(batch, np.int32)]]),
        domain="com.microsoft",
        outputs=draw.one_of([3, 4]),
        qk_output=2,
        num_heads=heads,
        kv_num_heads=key_heads,
        do_rotary=1,
    )


def rotary_embedding(op, draw):
    batch, heads, length = draw.shape(3, 3)
    x = draw.array([batch, heads, length, 4])
    x = draw.one_of([x, flat_heads(x)])
    if draw.flag():
        return node(op, x, *(draw.array([batch, length, 2]) for _ in range(2)), num_heads=heads)
    tables = [draw.array([8, 2]) for _ in range(2)]
    positions = draw.array([batch, length], np.int64)
    if draw.flag():
        return node(op, x, *tables, positions, num_heads=heads)
    return node(op, x, positions, *tables, domain="com.microsoft", num_heads=heads * draw.flag())


def tensor_scatter(op, draw):
    shape = draw.shape(2)
    axis = draw.integer(1, len(shape) - 1)
    update = draw.array([*shape[:axis], draw.integer(1, shape[axis]), *shape[axis + 1 :]])
    starts = draw.array(shape[:1], np.int64)
    return node(op, draw.array(shape), update, starts, axis=axis, mode="circular")


def recurrent(op, draw):
    (steps, batch, width, hidden), layout = draw.shape(4, 4), draw.flag()
    ways, gates = draw.integer(1, 2), {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * hidden
    x = draw.array([batch, steps, width] if layout else [steps, batch, width])
    weights = [draw.array([ways, *rest]) for rest in ([gates, width], [gates, hidden], [2 * gates])]
    lengths = draw.one_of([None, draw.rng.integers(1, steps + 1, batch, I32)])
    state = [batch, ways, hidden] if layout else [ways, batch, hidden]
    states = [draw.array(state) for _ in range(2 if op == "LSTM" else 1)]
    attributes = {"direction": ["forward", "bidirectional"][ways - 1], "layout": layout}
    inputs = [x, *weights, lengths, *states]
    return node(op, *inputs, outputs=1 + len(states), hidden_size=hidden, **attributes)


def linear_attention(op, draw):
    (batch, time), key_heads = draw.shape(2, 2), draw.one_of([1, 2, 4, 6])
    more = key_heads * draw.integer(1, 2)
    heads, value_heads = draw.one_of([(more, 0), (key_heads, more)])
    states = value_heads or key_heads
    gates = [draw.one_of([states, 2 * states]), draw.one_of([states, 1])]
    widths = [2 * heads, 2 * key_heads, 3 * states, *gates]
    q, k, v, decay, beta = (draw.array([batch, time, width]) / 4 for width in widths)
    past = draw.one_of([None, draw.array([batch, states, 2, 3])])
    counts = {"q_num_heads": heads, "kv_num_heads": key_heads, "v_num_heads": value_heads}
    return node(op, q, k, v, past, decay, beta, outputs=3, opset=27, **counts)


def dft(op, draw):
    x = draw.array([*draw.shape(2, 3), draw.integer(1, 2)])
    length = draw.one_of([None, np.int64(4)])
    axis = np.int64(draw.integer(0, x.ndim - 2))
    return node_model(op, [x, length, axis], constants=[1, 2], inverse=draw.flag())


def stft(op, draw):
    signal = draw.array([draw.one_of(EXTENTS), 12, *draw.one_of([[], [1]])])
    return node_model(op, [signal, np.int64(2), draw.array([4])], constants=[1])


def window(op, draw):
    return node_model(op, [np.int64(6)], constants=[0])


def mel_weight_matrix(op, draw):
    sizes = map(np.int64, [4, 16, 8192])
    return node_model(op, [*sizes, F32(0), F32(4096)], constants=range(5))


def grid_sample(op, draw):
    x = draw.array(draw.shape(3))
    points = draw.shape(x.ndim - 2, x.ndim - 2)
    return node(op, x, draw.array([len(x), *points, len(points)]) / 2)


def affine_grid(op, draw):
    size = draw.shape(4, 5)
    return node(op, draw.array([size[0], len(size) - 2, len(size) - 1]), size)


def regions(op, draw):
    x, count = draw.array([*draw.shape(2, 2), 6, 6]), draw.one_of(EXTENTS)
    images = draw.rng.integers(0, len(x), count)
    corners = abs(draw.array([count, 4])) + F32([0, 0, 3, 3])
    if op == "RoiAlign":
        return node(op, x, corners, images, output_height=2, output_width=3)
    return node(op, x, np.c_[F32(images), corners], pooled_shape=[2, 3])


def col2im(op, draw):
    batch, channels = draw.shape(2, 2)
    return node(op, draw.array([batch, channels * 4, 6]), [3, 4], [2, 2])


def deform_conv(op, draw):
    (batch, outputs), groups = draw.shape(2, 2), draw.integer(1, 2)
    x, w = draw.array([batch, 2 * groups, 4, 4]), draw.array([groups * outputs, 2, 2, 2])
    offsets, mask = (draw.array([batch, count, 3, 3]) for count in (8, 4))
    return node(op, x, w, offsets, draw.array([len(w)]), mask, group=groups)


def quantised(draw, shape, terms):
    """Codes, with their scales and zero points in the shape `terms`."""
    scales = abs(draw.array(terms)) + F32(0.5)
    return draw.array(shape, np.uint8), scales, draw.array(terms, np.uint8)


def integer_product(op, a, b, *bias, **attributes):
    """Each factor is `quantised`."""
    if op.endswith("Integer"):
        return node(op, a[0], b[0], a[2], b[2], **attributes)
    return node(op, *a, *b, F32(2), np.uint8(100), *bias, **attributes)


def integer_convolution(op, draw):
    groups, (batch, outputs) = draw.one_of([1, 1, 2, 6]), draw.shape(2, 2)
    channels = groups * outputs
    x = quantised(draw, [batch, 2 * groups, 3, 4], [])
    w = quantised(draw, [channels, 2, 2, 2], draw.one_of([[], [1], [channels]]))
    return integer_product(op, x, w, draw.array([channels], I32), group=groups)


def integer_matmul(op, draw):
    batch, (m, k, n) = draw.shape(0, 1), draw.shape(3, 3)
    a = quantised(draw, [*batch, m, k], draw.one_of([[], [m], [*batch, m, 1]]))
    batch = draw.one_of([[], batch])
    b = quantised(draw, [*batch, k, n], draw.one_of([[], [n], [*batch, 1, n]]))
    return integer_product(op, a, b)


def center_crop_pad(op, draw):
    x = draw.array(draw.shape())
    axes = draw.axes(x.ndim)
    return node(op, x, [draw.one_of(EXTENTS) for _ in axes], axes=axes)


# ---- Operators that are sharded as those that they stand for ----


def loss(op, draw):
    scores = draw.array(draw.shape(2))
    targets = draw.rng.integers(0, scores.shape[1], [len(scores), *scores.shape[2:]])
    weights = draw.one_of([None, abs(draw.array(scores.shape[1:2])) + F32(1)])
    return node(op, scores, targets, weights, reduction=draw.one_of(["none", "sum", "mean"]))


def causal_conv(op, draw):
    batch, channels, time = draw.shape(3, 3)
    x, w, bias = map(draw.array, ([batch, channels, time], [channels, 1, 3], [channels]))
    past = draw.one_of([None, draw.array([batch, channels, 2])])
    return node_model(op, [x, w, bias, past], constants=[1], activation="silu", outputs=2, opset=27)


def multi_head_attention(op, draw):
    batch, length, heads = draw.one_of(EXTENTS), draw.integer(2, 6), draw.one_of([2, 4, 6])
    x, k, v = (draw.array([batch, length, 2 * heads]) for _ in range(3))
    bias, mask = draw.array([6 * heads]), np.ones([batch, length], I32)
    operands = [x, k, v] if op == "MultiHeadAttention" else [x, draw.array([2 * heads, 6 * heads])]
    mask = draw.one_of([None, mask])
    return node(op, *operands, bias, mask, domain="com.microsoft", num_heads=heads)


def skip_norm(op, draw):
    shape = draw.shape(3, 3)
    return node(op, *map(draw.array, [shape, shape, shape[2:]]), domain="com.microsoft")


def cann_product(op, draw):
    (m, k, n), flag = draw.shape(3, 3), draw.flag()
    x1, x2, scale = [m, k], [n, k] if flag else [k, n], abs(draw.array([n]))
    if op == "BatchMatMulV2":
        return cann(op, draw.array(x1), draw.array(x2), draw.array([n]), adj_x2=flag)
    x2 = draw.array(x2, np.int8)
    if op == "WeightQuantBatchMatmulV2":
        return cann(op, draw.array(x1, np.float16), x2, np.float16(scale), transpose_weight=flag)
    x1, rows = draw.array(x1, np.int8), abs(draw.array([m]))
    terms = [scale, None, None, rows] if op.endswith("V3") else [None, rows, scale]
    return cann(op, x1, x2, *terms, transpose_x2=flag, dtype=1)  # float16


def einsum(op, draw):
    b, m, k, n = draw.shape(4, 4)
    return node(op, draw.array([m, b, k]), draw.array([b, n, k]), equation="mbk,bnk->bmn")


F32, I32, U32 = np.float32, np.int32, np.uint32

_UNARY = """Abs Neg Sign Ceil Floor Round Sqrt Reciprocal Exp Log Erf Sin Cos Tan Asin Acos Atan
    Sinh Cosh Tanh Asinh Acosh Atanh Relu LeakyRelu Elu Selu Celu Sigmoid HardSigmoid HardSwish
    Softplus Softsign Mish Swish ThresholdedRelu Shrink Gelu IsNaN IsInf"""

_ELEMENTWISE = {
    _UNARY: elementwise(F32),
    "Trunc Exp2 Log2 Log10 Erfc Erfinv Lgamma Digamma": elementwise(F32, domain="dougong"),
    "Atan2": elementwise(F32, F32, domain="dougong"),
    "Gcd": elementwise(np.int32, np.int32, domain="dougong"),
    "Expm1 Log1p": elementwise(F32, opset=29),
    "Identity Shape Size": elementwise(F32),
    "Add Sub Mul Div Pow Equal Less LessOrEqual Greater GreaterOrEqual": elementwise(F32, F32),
    "Min Max Sum Mean": elementwise(F32, F32, F32),
    "Mod BitwiseAnd BitwiseOr BitwiseXor": elementwise(I32, I32),
    "BitwiseNot": elementwise(I32),
    "BitShift": elementwise(U32, U32, direction="LEFT"),
    "And Or Xor": elementwise(bool, bool),
    "Not": elementwise(bool),
    "Where": elementwise(bool, F32, F32),
    "Cast": elementwise(F32, to=6),
    "BitCast": elementwise(F32, to=6, opset=26),
    "CastLike": elementwise(F32, I32),
    "Dropout": elementwise(F32, outputs=2),
}

_OTHERS = {
    "PRelu": prelu,
    "Clip": clip,
    """ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare
    ReduceLogSum ReduceLogSumExp""": reduction,
    "ArgMax ArgMin": arg,
    "ArgMaxWithValue ArgMinWithValue": arg_with_value,
    "Softmax LogSoftmax Hardmax LpNormalization Flatten": along_axis,
    "TopK": top_k,
    "CumSum CumProd": cum_sum,
    "CumExtreme": lambda op, draw: cann(op, draw.array(draw.shape(2)), axis=1, outputs=2),
    "LogCumSumExp": lambda op, draw: node(op, draw.array(draw.shape(2)), axis=1, opset=29),
    "Pad": pad,
    "Resize": resize,
    "DepthToSpace SpaceToDepth": depth_and_space,
    "ReverseSequence": reverse_sequence,
    "Slice": slice_,
    "Reshape": reshape,
    "Squeeze": squeeze,
    "Unsqueeze": unsqueeze,
    "Transpose": transpose,
    "TransposeD": partial(transpose, make=cann),
    "Concat": concat,
    "Split": split,
    "Expand": expand,
    "Tile": tile,
    "Gather": gather,
    "GatherElements ScatterElements": indexed_elements,
    "GatherND ScatterND": indexed_slices,
    "OneHot": one_hot,
    "Bitcast": bitcast,
    "Trilu": lambda op, draw: node(op, draw.array(draw.shape(2)), upper=draw.flag()),
    "Diag": lambda op, draw: cann(op, draw.array(draw.shape(1, 2))),
    "Range": lambda op, draw: node(op, [0], [draw.one_of(EXTENTS)], [1]),
    "ConstantOfShape": lambda op, draw: node(op, draw.shape()),
    "Attention": attention,
    "GroupQueryAttention": group_query_attention,
    "PagedAttention": paged_attention,
    "RotaryEmbedding": rotary_embedding,
    "TensorScatter": tensor_scatter,
    "MatMul": matmul,
    "Gemm": gemm,
    "Conv ConvTranspose": convolution,
    "MaxPool AveragePool LpPool GlobalMaxPool GlobalAveragePool GlobalLpPool": pool,
    "LayerNormalization RMSNormalization": norm,
    "AddLayerNorm InplaceAddLayerNorm AddRmsNorm InplaceAddRmsNorm": add_norm,
    "BatchNormalization InstanceNormalization GroupNormalization": channel_norm,
    "LRN": lambda op, draw: node(op, draw.array(draw.shape(2)), size=3, alpha=1.0),
    "DynamicQuant DynamicQuantV2": dynamic_quant,
    "AscendQuantV2": ascend_quant,
    "Scatter QuantUpdateScatter": cache_scatter,
    "DynamicQuantUpdateScatterV2": int4_scatter,
    "AddRmsNormDynamicQuantV2 MultiAddRmsNormDynamicQuant": add_norm_quant,
    "DynamicMxQuant": dynamic_mx_quant,
    "QuantizeLinear DequantizeLinear": linear_quantisation,
    "DequantizeBlocks": dequantize_blocks,
    "MatMulNBits": matmul_nbits,
    "GatherBlockQuantized": gather_block_quantized,
    "RNN GRU LSTM": recurrent,
    "LinearAttention": linear_attention,
    "DFT": dft,
    "STFT": stft,
    "HannWindow HammingWindow BlackmanWindow": window,
    "MelWeightMatrix": mel_weight_matrix,
    "GridSample": grid_sample,
    "AffineGrid": affine_grid,
    "RoiAlign MaxRoiPool": regions,
    "Col2Im": col2im,
    "DeformConv": deform_conv,
    "ConvInteger QLinearConv": integer_convolution,
    "MatMulInteger QLinearMatMul": integer_matmul,
    "CenterCropPad": center_crop_pad,
    "Det": lambda op, draw: node(op, draw.array([*draw.shape(0, 2), 3, 3])),
    "MoeInitRoutingV3": routing,
    """GroupedMatmul GroupedMatmulFinalizeRouting GroupedMatmulSwigluQuantV2
    QuantGroupedMatmulInplaceAdd""": grouped_product,
}

_SHORTHAND = {
    "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss": loss,
    "CausalConvWithState": causal_conv,
    "MultiHeadAttention Attention": multi_head_attention,
    "SkipLayerNormalization SkipSimplifiedLayerNormalization": skip_norm,
    "BatchMatMulV2 QuantBatchMatmulV3 QuantBatchMatmulV4 WeightQuantBatchMatmulV2": cann_product,
    "Einsum": einsum,
}


def _by_operator(table):
    return {op: partial(make, op) for ops, make in table.items() for op in ops.split()}


ELEMENTWISE = " ".join(_ELEMENTWISE).split()
MAKERS = _by_operator(_ELEMENTWISE | _OTHERS)
SHORTHAND = _by_operator(_SHORTHAND)
