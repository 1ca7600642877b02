"""Models of one grouped operator, in each of its forms, and the results that they must give.

case = make_case("routing-mxfp4", SIZES["ragged"]).transposed()
case.assert_matches(run_dougong(*case.model(constants=case.weights, nz=True)))
"""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import ml_dtypes
import numpy as np
from onnx import helper

from helpers import grouped_reference as reference
from helpers.quant_reference import (
    CANN_CODE,
    E2M1,
    E4M3,
    E5M2,
    E8M0,
    HIF8,
    INT8,
    mx_quant,
    row_quant,
    widen,
)
from helpers.support import TOLERANCES, assert_same, finish_model, mark_nz, to_nz

F32, F16, BF16, INT32 = map(np.dtype, (np.float32, np.float16, ml_dtypes.bfloat16, np.int32))
INT4 = np.dtype(ml_dtypes.int4)


class Operator(NamedTuple):
    name: str
    ports: str
    weight: str
    scale: str
    transpose_flag: str | None
    list_types: tuple = (0, 1)
    outputs: tuple = ("out",)


MATMUL = Operator(
    "GroupedMatmul",
    "x weight bias scale offset antiquant_scale antiquant_offset group_list per_token_scale",
    "weight",
    "scale",
    "transpose_weight",
    list_types=(0, 1, 2),
)
ROUTING = Operator(
    "GroupedMatmulFinalizeRouting",
    "x w scale bias pertoken_scale group_list shared_input logit row_index offset output_rows",
    "w",
    "scale",
    "transpose_w",
)
SWIGLU = Operator(
    "GroupedMatmulSwigluQuantV2",
    "x x_scale group_list weight weight_scale weight_assist_matrix bias smooth_scale",
    "weight",
    "weight_scale",
    "transpose_weight",
    outputs=("out", "out_scale"),
)
INPLACE_ADD = Operator(
    "QuantGroupedMatmulInplaceAdd", "x1 x2 scale2 group_list y scale1", "x2", "scale2", None
)


def given(**items):
    return {name: item for name, item in items.items() if item is not None}


@dataclass(frozen=True)
class Case:
    """Arrays are named after their ports, and uint8 ones are HiFloat8 unless listed in `bytes`."""

    op: Operator
    arrays: dict
    attributes: dict
    sizes: tuple  # of the groups
    expected: list
    nodes: tuple = ()  # that come before the operator
    bytes: tuple = ()

    @property
    def weights(self):
        """The arrays that a real model would hold as constants."""
        names = (self.op.weight, self.op.scale, "bias", "offset", "weight_assist_matrix")
        return [name for name in names if name in self.arrays]

    def with_arrays(self, **arrays):
        """None leaves an input out."""
        return replace(self, arrays=given(**self.arrays | arrays))

    def with_attributes(self, **attributes):
        return replace(self, attributes=given(**self.attributes | attributes))

    def with_list_type(self, list_type):
        sizes = np.array(self.sizes, np.int64)
        lists = [np.cumsum(sizes), sizes, np.stack([np.arange(len(sizes)), sizes], axis=1)]
        return self.with_arrays(group_list=lists[list_type]).with_attributes(
            group_list_type=list_type
        )

    def through(self, name, source, op_type, **attributes):
        """Makes the array `name` the result of a node, whose input is `name`_source."""
        node = helper.make_node(op_type, [f"{name}_source"], [name], name, **attributes)
        changed = self.with_arrays(**{name: None, f"{name}_source": source})
        return replace(changed, nodes=(node, *self.nodes))

    def transposed(self):
        """The same product from a weight [E, N, K]; for InplaceAdd, from x1 [M, K]."""
        is_inplace_add = self.op is INPLACE_ADD
        names = ("x1", "scale1") if is_inplace_add else (self.op.weight, self.op.scale)
        is_mx = names[1] in self.arrays and self.arrays[names[1]].dtype == E8M0
        axes = (0, 1) if is_inplace_add else (1, 2)
        case = self.with_arrays(**{n: self.arrays[n].swapaxes(*axes) for n in names[: 1 + is_mx]})
        return case if is_inplace_add else case.with_attributes(**{self.op.transpose_flag: 1})

    def k_paired(self):
        """The same product from a float4 weight [E, K/2, 2N]."""
        weight = self.arrays[self.op.weight]
        e, k, n = weight.shape
        pairs = weight.reshape(e, k // 2, 2, n).swapaxes(2, 3).reshape(e, k // 2, 2 * n)
        return self.with_arrays(**{self.op.weight: pairs})

    def model(self, constants=(), nz=False, shapes=None):
        """The model and its feeds. `shapes` declares fed arrays otherwise, with symbols."""
        stored = {name: np.asarray(array, order="C") for name, array in self.arrays.items()}
        if nz:
            weight = stored[self.op.weight]
            c0 = 64 if weight.dtype in (E2M1, INT4) else 32 // weight.itemsize
            stored[self.op.weight] = to_nz(weight, c0)

        feeds = {name: array for name, array in stored.items() if name not in constants}
        shapes = {name: array.shape for name, array in feeds.items()} | (shapes or {})
        graph = helper.make_graph(
            [*self.nodes, self._node()],
            self.op.name,
            [
                helper.make_tensor_value_info(
                    n, helper.np_dtype_to_tensor_dtype(a.dtype), shapes[n]
                )
                for n, a in feeds.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in self.op.outputs],
        )
        model = finish_model(graph, {name: stored[name] for name in constants})
        for proto in (*model.graph.input, *model.graph.initializer):
            if nz and proto.name == self.op.weight:
                mark_nz(proto, weight.shape)
            if stored[proto.name].dtype == HIF8 and proto.name not in self.bytes:
                proto.metadata_props.add(key="dougong.dtype", value="hifloat8")
        return model, feeds

    def _node(self):
        known = {*self.arrays, *(name for node in self.nodes for name in node.output)}
        inputs = [port if port in known else "" for port in self.op.ports.split()]
        return helper.make_node(
            self.op.name, inputs, self.op.outputs, "experts", domain="dougong", **self.attributes
        )

    def assert_matches(self, outputs):
        if self.op is SWIGLU:
            _assert_quantised_alike(outputs, self.expected, self.attributes["dequant_dtype"])
            return
        (y,), (expected,) = outputs, self.expected
        largest = np.abs(expected.astype(np.float64)).max(initial=0)
        assert_same(y, expected, atol=2e-6 * largest)


def _assert_quantised_alike(outputs, expected, dequant_dtype):
    """An element close to a tie may round the other way, to the neighbouring value."""
    (y, scale), (expected_y, expected_scale) = outputs, expected
    rounded_to = {0: F32, 1: F16, 27: BF16}[dequant_dtype]
    assert_same(
        scale, expected_scale, rtol=0 if scale.dtype == E8M0 else TOLERANCES[rounded_to], atol=0
    )
    assert (y.dtype, y.shape) == (expected_y.dtype, expected_y.shape)

    values = np.unique(
        widen(np.arange(16 if y.dtype == E2M1 else 256, dtype=np.uint8).view(y.dtype))
    )
    steps = np.abs(np.searchsorted(values, widen(y)) - np.searchsorted(values, widen(expected_y)))
    # Near zero the wide-ranging dtypes resolve more than a float32 sum does.
    is_noise = np.abs(widen(y) - widen(expected_y)) <= 2e-6 * np.abs(widen(y)).max(initial=0)
    steps[is_noise] = 0
    assert steps.max(initial=0) <= 1
    assert steps.sum() <= 1 + y.size // 200


# ---- Sizes and operands ----


class Sizes(NamedTuple):
    groups: tuple
    spare_rows: int  # past the last group
    k: int  # for InplaceAdd, whose groups split K, this is M
    n: int
    slices: int = 1  # of an int4 weight that has them

    @property
    def rows(self):
        return sum(self.groups) + self.spare_rows


SIZES = {
    "ragged": Sizes((3, 0, 9, 1), 2, k=70, n=38, slices=2),
    "odd": Sizes((0, 1, 2), 1, k=33, n=7, slices=33),
    "tall": Sizes((70, 0, 1, 33, 130), 5, k=96, n=68, slices=3),
    "wide": Sizes((1, 4), 0, k=128, n=536, slices=2),
    "deep": Sizes((5, 14), 0, k=2200, n=20, slices=11),
    "no-rows": Sizes((0, 0), 0, k=64, n=6),
    "empty-groups": Sizes((0, 0), 3, k=64, n=6),
    "no-experts": Sizes((), 3, k=8, n=6),
    "no-depth": Sizes((2, 1), 1, k=0, n=6, slices=2),
    "no-columns": Sizes((2, 1), 1, k=8, n=0),
}


class Form(NamedTuple):
    op: Operator
    x: np.dtype
    weight: np.dtype
    scale: np.dtype | None
    y: np.dtype = F32
    bias: np.dtype | None = None
    full: bool = True  # with every optional input, and in the more elaborate shapes
    rounded_to: np.dtype = F32


UINT64, INT64 = np.dtype(np.uint64), np.dtype(np.int64)

FORMS = {
    "matmul-f32": Form(MATMUL, F32, F32, None, F32, F32),
    "matmul-f16": Form(MATMUL, F16, F16, None, F16, F16),
    "matmul-bf16": Form(MATMUL, BF16, BF16, None, BF16),
    "matmul-int32": Form(MATMUL, INT8, INT8, F32, INT32, INT32),
    "matmul-int8": Form(MATMUL, INT8, INT8, F32, F32, INT32),
    "matmul-int8-float-bias": Form(MATMUL, INT8, INT8, BF16, BF16, BF16, full=False),
    "matmul-fp8": Form(MATMUL, E4M3, E5M2, F32, F16, F32),
    "matmul-hif8": Form(MATMUL, HIF8, HIF8, F32, F32, F16),
    "matmul-mxfp8": Form(MATMUL, E5M2, E4M3, E8M0, F32, F32),
    "matmul-mxfp4": Form(MATMUL, E2M1, E2M1, E8M0, BF16, full=False),
    "matmul-int4": Form(MATMUL, INT8, INT4, UINT64, F32, F32),
    "matmul-int4-by-channel": Form(MATMUL, INT8, INT4, INT64, F16, F32, full=False),
    "routing-int8": Form(ROUTING, INT8, INT8, F32, bias=BF16),
    "routing-e4m3": Form(ROUTING, E4M3, E4M3, BF16, full=False),
    "routing-hif8": Form(ROUTING, HIF8, HIF8, F32, bias=F32),
    "routing-mxfp8": Form(ROUTING, E4M3, E5M2, E8M0, bias=BF16),
    "routing-mxfp8-bare": Form(ROUTING, E4M3, E4M3, E8M0, full=False),
    "routing-mxfp4": Form(ROUTING, E2M1, E2M1, E8M0),
    "routing-int4": Form(ROUTING, INT8, INT4, INT64, bias=F32),
    "swiglu-int8": Form(SWIGLU, INT8, INT8, F32, INT8),
    "swiglu-int8-f16": Form(SWIGLU, INT8, INT8, F16, INT8, rounded_to=F16),
    "swiglu-int4": Form(SWIGLU, INT8, INT4, UINT64, INT8, F32),
    "swiglu-int4-by-channel": Form(SWIGLU, INT8, INT4, UINT64, INT8, F32, full=False),
    "swiglu-e4m3": Form(SWIGLU, E4M3, E4M3, BF16, E4M3, rounded_to=BF16),
    "swiglu-e5m2": Form(SWIGLU, E5M2, E4M3, F32, E5M2),
    "swiglu-hif8": Form(SWIGLU, HIF8, HIF8, F32, HIF8),
    "swiglu-mxfp8": Form(SWIGLU, E4M3, E4M3, E8M0, E4M3),
    "swiglu-mxfp4": Form(SWIGLU, E2M1, E2M1, E8M0, E2M1),
    "swiglu-mxfp4-to-fp8": Form(SWIGLU, E2M1, E2M1, E8M0, E5M2),
    "add-hif8": Form(INPLACE_ADD, HIF8, HIF8, F32),
    "add-hif8-by-tensor": Form(INPLACE_ADD, HIF8, HIF8, F32, full=False),
    "add-mxfp8": Form(INPLACE_ADD, E4M3, E5M2, E8M0),
}


def _quantise(values, dtype, scale_dtype):
    """Along the last axis. An MX scale that no element uses is NaN, since nothing may read it."""
    if scale_dtype is None:
        return values.astype(dtype), None
    if scale_dtype != E8M0:
        quantised, scale = row_quant(values, dtype)
        return quantised, scale.astype(scale_dtype)
    depth = values.shape[-1]
    quantised, scale = mx_quant(values * 2.0 ** (np.arange(depth) // 32 % 3 - 1), dtype)
    if 0 < depth % 64 <= 32:
        scale[..., -1, 1] = np.nan
    return quantised, scale


def _int4_weight(rng, form, shape, slices):
    """The weight, its scales with noise in the bits that don't count, and A."""
    experts, k, n = shape
    weight = rng.integers(-8, 8, shape).astype(INT4)
    floats = rng.uniform(0.1, 0.3, (experts, slices, n)) / np.sqrt(k + 1)
    noise = rng.integers(0, 2**32, floats.shape, np.uint64) << np.uint64(32)
    scale = (noise | floats.astype(F32).view(np.uint32)).view(form.scale)
    factors = np.repeat(reference.int4_scale(scale), k // slices, axis=1)
    assist = 8 * (reference.exact(weight) * factors).sum(axis=1)
    return weight, scale if form.full else scale[:, 0], assist.astype(F32)


class Operands(NamedTuple):
    x: np.ndarray
    x_scale: np.ndarray | None
    weight: np.ndarray
    scale: np.ndarray | None
    bias: np.ndarray | None
    offset: np.ndarray | None = None


def _operands(rng, form, sizes):
    experts = len(sizes.groups)
    k = sizes.k + (sizes.k % 2 if form.x == E2M1 else 0)
    n = sizes.n + (sizes.n % 2 if form.op is SWIGLU else 0)
    x_scale_dtype = form.scale if form.scale is None or form.scale == E8M0 else F32
    x, x_scale = _quantise(rng.standard_normal((sizes.rows, k)), form.x, x_scale_dtype)
    if not form.full and form.op is not SWIGLU:
        x_scale = None

    if form.weight == INT4:
        parts = _int4_weight(rng, form, (experts, k, n), sizes.slices if form.full else 1)
        offset = rng.uniform(-0.01, 0.01, (experts, 1, n)).astype(F32)
        return Operands(x, x_scale, *parts, offset if form.full else None)

    values = rng.standard_normal((experts, n, k)) / np.sqrt(k + 1)
    weight, scale = _quantise(values, form.weight, form.scale)
    bias = None
    if form.bias is not None:
        spread = 1e4 if form.bias == INT32 else 1
        bias = (spread * rng.standard_normal((experts, n))).astype(form.bias)
    if scale is not None and scale.dtype == E8M0:
        scale = scale.swapaxes(1, 2)
    return Operands(x, x_scale, weight.swapaxes(1, 2), scale, bias)


# ---- Each operator's arrays, attributes and results ----


def _matmul(rng, form, sizes, groups):
    x, x_scale, weight, scale, bias, offset = _operands(rng, form, sizes)
    arrays = given(
        x=x, weight=weight, bias=bias, scale=scale, offset=offset, per_token_scale=x_scale
    )
    attributes = {"group_type": 0, "split_item": 3, "dtype": [F16, BF16, INT32, F32].index(form.y)}
    return arrays, attributes, reference.grouped_matmul(groups, form.y, **arrays)


def _routing(rng, form, sizes, groups):
    x, x_scale, w, scale, bias, offset = _operands(rng, form, sizes)
    tokens = sizes.rows // 2 + 3
    row_index = rng.integers(0, tokens, sizes.rows, np.int64 if form.full else np.int32)
    row_index[sum(sizes.groups) :] = -1
    arrays = given(
        x=x, w=w, scale=scale, bias=bias, pertoken_scale=x_scale, row_index=row_index, offset=offset
    )
    attributes = {"output_bs": tokens}
    if form.full:
        arrays["logit"] = rng.uniform(0, 1, sizes.rows).astype(F32)
        arrays["shared_input"] = rng.standard_normal((tokens - 2, sizes.n)).astype(BF16)
        attributes |= {"shared_input_weight": 0.3, "shared_input_offset": 1}
    return arrays, attributes, reference.finalize_routing(groups, **arrays, **attributes)


def _swiglu(rng, form, sizes, groups):
    x, x_scale, weight, scale, assist, _ = _operands(rng, form, sizes)
    arrays = given(
        x=x, x_scale=x_scale, weight=weight, weight_scale=scale, weight_assist_matrix=assist
    )
    mode = 2 if form.scale == E8M0 else 0
    attributes = {
        "dequant_mode": 1 if scale.ndim == 3 else mode,
        "quant_mode": mode,
        "dequant_dtype": {F32: 0, F16: 1, BF16: 27}[form.rounded_to],
        "quant_dtype": CANN_CODE[form.y],
    }
    return arrays, attributes, reference.swiglu_quant(groups, form.y, form.rounded_to, **arrays)


def _split_mx_scale(rng, groups, depth, lines):
    """[K/64 + E, lines, 2], NaN wherever no group reads."""
    scale = np.full((depth // 64 + len(groups), lines, 2), 255, np.uint8)
    for e, rows in groups:
        for i in range(0, rows.stop - rows.start, 32):
            scale[rows.start // 64 + e + i // 64, :, i // 32 % 2] = rng.integers(116, 120, lines)
    return scale.view(E8M0)


def _inplace_add(rng, form, sizes, groups):
    experts, depth, m, n = len(groups), sizes.rows, sizes.k, sizes.n
    arrays = {
        "x1": row_quant(rng.standard_normal((depth, m)), form.x)[0],
        "x2": row_quant(rng.standard_normal((depth, n)), form.weight)[0],
        "y": rng.standard_normal((experts, m, n)).astype(F32),
    }
    for name, lines, shape in [("scale1", m, (experts, 1)), ("scale2", n, (experts, n))]:
        if form.scale == E8M0:
            arrays[name] = _split_mx_scale(rng, groups, depth, lines)
        else:
            arrays[name] = rng.uniform(1e-5, 1e-4, shape if form.full else experts).astype(F32)
    return arrays, {}, reference.inplace_add(groups, **arrays)


_BUILDERS = {MATMUL: _matmul, ROUTING: _routing, SWIGLU: _swiglu, INPLACE_ADD: _inplace_add}


@functools.cache
def make_case(form_name, sizes=SIZES["ragged"]):
    """Random operands, with a weight [E, K, N] and a list of the groups' sizes."""
    form = FORMS[form_name]
    groups = reference.groups_of(sizes.groups)
    arrays, attributes, expected = _BUILDERS[form.op](np.random.default_rng(0), form, sizes, groups)
    return Case(form.op, arrays, attributes, sizes.groups, expected).with_list_type(1)
