"""BatchMatMulV2, QuantBatchMatmulV3 and V4 and WeightQuantBatchMatmulV2, against numpy."""

import re

import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16

import dougong
from helpers.cann_graphs import CODE, INT4, codes, free_axis, node, scales
from helpers.quant_reference import E2M1, E4M3, E5M2, E8M0, HIF8, INT8, widen
from helpers.sharded import run_sharded
from helpers.support import (
    assert_same,
    mark_nz,
    open_session,
    ops_after,
    randn,
    run_dougong,
    to_nz,
)

M, K, N = 5, 160, 12
F16, F32 = np.float16, np.float32
FLAGS = pytest.mark.parametrize("flags", [(0, 0), (0, 1), (1, 0), (1, 1)])
V3 = "QuantBatchMatmulV3", "x1 x2 scale offset bias pertoken_scale"
V4 = "QuantBatchMatmulV4", "x1 x2 bias x1_scale x2_scale y_scale x1_offset x2_offset"
WEIGHT = (
    "WeightQuantBatchMatmulV2",
    "x weight antiquant_scale antiquant_offset quant_scale quant_offset bias",
)
BATCH = "BatchMatMulV2", "x1 x2 bias"


def product(form, constants=(), **given):
    op, ports = form
    inputs = {port: given.pop(port, None) for port in ports.split()}
    return node(op, inputs, constants=constants, **given)


def check(form, expected, dtype, /, **given):
    """With every input fed, with all but the first constant, and without passes."""
    expected = expected.astype(dtype)
    atol = 0 if dtype in (np.int8, np.int32) else 2e-6 * float(np.abs(expected).max())
    rtol = {F32: 1e-5, F16: 1e-3, bfloat16: 8e-3}.get(dtype)
    for constants, optimize in [((), True), (form[1].split()[1:], True), ((), False)]:
        actual = run_dougong(*product(form, constants, **given), optimize=optimize)
        assert_same(actual, [expected], rtol=rtol, atol=atol)


def real(x):
    return widen(x).astype(np.float64)


def turned(x, flag, axis=-2):
    return np.ascontiguousarray(np.swapaxes(x, axis, axis + 1)) if flag else x


def spread(grid, shape, blocks):
    grid = real(grid).repeat(blocks[0], -2).repeat(blocks[1], -1)
    return grid[..., : shape[-2], : shape[-1]]


def packed(scale, offset=0):
    """As TransQuantParamV2 gives it, but with the 13 bits that CANN ignores left in."""
    nine_bits = (np.int64(offset) & 0x1FF).astype(np.uint64)
    return scale.view(np.uint32).astype(np.uint64) | nine_bits << np.uint64(37) | np.uint64(1 << 46)


def truncated(scale):
    return (scale.view(np.uint32) & 0xFFFFE000).view(F32)


def v3_flags(flags, dtype):
    return {"transpose_x1": flags[0], "transpose_x2": flags[1], "dtype": CODE[np.dtype(dtype)]}


@FLAGS
@pytest.mark.parametrize("dtype", [F32, F16, bfloat16])
def test_batch_matmul_broadcasts_and_rounds_once(flags, dtype):
    x1, x2, bias = randn(2, 1, M, K, dtype=dtype), randn(3, K, N, dtype=dtype), randn(N)
    given = {"x1": turned(x1, flags[0]), "x2": turned(x2, flags[1]), "bias": bias}
    check(BATCH, real(x1) @ real(x2) + bias, dtype, **given, adj_x1=flags[0], adj_x2=flags[1])


@FLAGS
@pytest.mark.parametrize("kind", [INT8, INT4, E4M3, E5M2, HIF8])
def test_scales_for_tokens_and_channels_come_before_a_float_bias(flags, kind):
    x1, x2 = codes(2, M, K, dtype=kind), codes(K, N, dtype=kind)
    terms = {"scale": scales(N), "pertoken_scale": scales(M), "bias": randn(N)}
    y = real(x1) @ real(x2) * terms["scale"] * terms["pertoken_scale"][:, None] + terms["bias"]
    factors = {"x1": turned(x1, flags[0]), "x2": turned(x2, flags[1])}
    check(V3, y, bfloat16, **factors, **terms, **v3_flags(flags, bfloat16))


@pytest.mark.parametrize("n_scales", [1, N])
@pytest.mark.parametrize(("kind", "bias_dtype"), [(INT8, np.int32), (E4M3, F32)])
def test_the_cube_adds_its_bias_before_a_packed_scale(kind, bias_dtype, n_scales):
    x1, x2, scale = codes(3, M, K, dtype=kind), codes(3, K, N, dtype=kind), scales(n_scales)
    bias = (100 * randn(3, 1, N)).astype(bias_dtype)
    y = (real(x1) @ real(x2) + bias) * truncated(scale)
    check(V3, y, F32, x1=x1, x2=x2, scale=packed(scale).view(np.int64), bias=bias, dtype=0)


@FLAGS
def test_an_int32_result_is_exact_and_takes_no_scale(flags):
    x1, x2 = np.full((M, 2000), 127, np.int8), np.abs(codes(2000, N)) | np.int8(65)
    bias = np.arange(N, dtype=np.int32)
    factors = {"x1": turned(x1, flags[0]), "x2": turned(x2, flags[1])}
    y = x1.astype(np.int64) @ x2 + bias
    check(V3, y, np.int32, **factors, scale=scales(N), bias=bias, **v3_flags(flags, np.int32))


@pytest.mark.parametrize("is_packed", [False, True])
def test_an_int8_result_saturates_at_nine_bits_before_its_offset(is_packed):
    x1, x2, scale = codes(M, K), codes(K, N), scales(N)
    offset = np.linspace(-256, 255, N).round().astype(F32)
    sums = (real(x1) @ real(x2)).astype(F32)
    y = np.clip(np.clip(np.rint(sums * truncated(scale)), -256, 255) + offset, -128, 127)
    terms = {"scale": packed(scale, offset)} if is_packed else {"scale": packed(scale)}
    check(V3, y, np.int8, x1=x1, x2=x2, **terms, offset=None if is_packed else offset, dtype=2)


@FLAGS
@pytest.mark.parametrize(("rows", "is_given"), [(1, True), (4, True), (1, False)])
def test_scales_in_blocks(flags, rows, is_given):
    depth, columns = (64, 8) if is_given else (32, 4)  # the first do not divide K and N
    x1, x2 = codes(2, M, K, dtype=E4M3), codes(2, K, N, dtype=E5M2)
    s1, s2 = scales(2, -(-M // rows), -(-K // depth)), scales(2, -(-K // depth), -(-N // columns))
    y = (real(x1) * spread(s1, x1.shape, (rows, depth))) @ (
        real(x2) * spread(s2, x2.shape, (depth, columns))
    )
    check(
        V3, y, F32,
        x1=turned(x1, flags[0]), pertoken_scale=turned(s1, flags[0]),
        x2=turned(x2, flags[1]), scale=turned(s2, flags[1]),
        group_size=is_given * (rows << 32 | columns << 16 | depth), **v3_flags(flags, F32),
    )  # fmt: skip


def mx_factor(lines, kind, seed):
    """[lines, K], its scales [lines, ceil(K / 64), 2], and its values."""
    x, scale = codes(lines, K, dtype=kind, seed=seed), codes(lines, 3, 2, dtype=E8M0, seed=seed)
    return x, scale, real(x) * spread(scale.reshape(lines, -1), x.shape, (1, 32))


@FLAGS
@pytest.mark.parametrize(
    ("form", "kinds"), [(V3, (E4M3, E5M2)), (V3, (E2M1, E2M1)), (V4, (E4M3, E2M1))]
)
def test_mx_scales_with_a_spare_one(flags, form, kinds):
    (x1, s1, left), (x2, s2, right) = mx_factor(M + 1, kinds[0], 0), mx_factor(N, kinds[1], 1)
    names = ["pertoken_scale", "scale"] if form is V3 else ["x1_scale", "x2_scale"]
    terms = {names[0]: turned(s1, flags[0], 0), names[1]: turned(s2, not flags[1], 0)}
    factors = {"x1": turned(x1, flags[0]), "x2": turned(x2, not flags[1])}
    bias = randn(1, N)
    check(form, left @ right.T + bias, F32, **factors, **terms, bias=bias, **v3_flags(flags, F32))


def test_v4_scales_groups_of_the_weight_and_then_the_result():
    x1, x2 = codes(M, K, dtype=E4M3), codes(N, K, dtype=E2M1)
    scale, y_scale = scales(N, K // 32, dtype=bfloat16), scales(1, N)
    y = real(x1) @ (real(x2) * spread(scale, x2.shape, (1, 32))).T * truncated(y_scale)
    terms = {"x2_scale": scale, "y_scale": packed(y_scale)}
    check(V4, y, bfloat16, x1=x1, x2=x2, **terms, group_size=32, **v3_flags((0, 1), bfloat16))


@FLAGS
@pytest.mark.parametrize("has_offset", [False, True])
@pytest.mark.parametrize(
    ("kind", "shape", "group"),
    [
        (INT8, (1,), 0),
        (INT8, (1, 1), 0),
        (INT8, (N,), 0),
        (INT4, (1, N), 0),
        (INT4, (3, N), 64),
        (E4M3, (N,), 0),
        (HIF8, (1, N), 0),
    ],
)
def test_a_quantised_weight(flags, has_offset, kind, shape, group):
    x, weight, bias = randn(M, K, dtype=F16), codes(K, N, dtype=kind), randn(N, dtype=F16)
    scale, offset = scales(*shape, dtype=F16), randn(*shape, dtype=F16) * F16(has_offset)
    full = [spread(t, weight.shape, (group, 1)) if group else real(t) for t in (scale, offset)]
    y = real(x) @ ((real(weight) + full[1]) * full[0]) + bias
    turns = flags[1] and len(shape) == 2
    check(
        WEIGHT, y, F16, x=turned(x, flags[0]), weight=turned(weight, flags[1]), bias=bias,
        antiquant_scale=turned(scale, turns),
        antiquant_offset=turned(offset, turns) if has_offset else None,
        transpose_x=flags[0], transpose_weight=flags[1], antiquant_group_size=group,
    )  # fmt: skip


def test_an_mx_weight():
    x, weight = randn(M, K, dtype=bfloat16), codes(K, N, dtype=E2M1)
    scale = codes(K // 32, N, dtype=E8M0)
    y = real(x) @ (real(weight) * spread(scale, weight.shape, (32, 1)))
    check(WEIGHT, y, bfloat16, x=x, weight=weight, antiquant_scale=scale, antiquant_group_size=32)


def test_a_quantised_weight_gives_int8():
    x, weight = codes(M, K, dtype=INT4).astype(F16), codes(K, N)
    terms = {"quant_scale": np.full((1, N), 0.25, F32), "quant_offset": np.full((1, N), -3, F32)}
    y = np.clip(np.rint(real(x) @ real(weight) / 16) - 3, -128, 127)
    check(WEIGHT, y, np.int8, x=x, weight=weight, antiquant_scale=F16([0.25]), **terms)


INT8_LAYER = {"x1": codes(M, K), "x2": codes(N, K), "scale": scales(N), "transpose_x2": 1}
INT8_LAYER |= {"pertoken_scale": scales(M), "dtype": 1}
WEIGHT_LAYER = {"x": randn(M, K, dtype=F16), "weight": codes(N, K, dtype=INT4)}
WEIGHT_LAYER |= {"antiquant_scale": scales(N, 5, dtype=F16), "antiquant_group_size": 32}
WEIGHT_LAYER |= {"antiquant_offset": randn(N, 5, dtype=F16), "transpose_weight": 1}
LAYERS = pytest.mark.parametrize(("form", "given"), [(V3, INT8_LAYER), (WEIGHT, WEIGHT_LAYER)])


@LAYERS
def test_a_constant_weight_runs_narrow_and_is_saved_as_it_came(form, given, tmp_path):
    model, feeds = product(form, form[1].split()[1:4], **given)
    session = open_session(model, target="Ascend910B")
    assert "Linear" in ops_after(session)
    assert not {"Transpose", "DequantizeLinear"} & set(ops_after(session))

    session.save(path := tmp_path / "saved.onnx")
    saved = onnx.load(path)
    assert [(one.domain, one.op_type) for one in saved.graph.node] == [("dougong", form[0])]
    assert_same(run_dougong(saved, feeds), session.run(None, feeds), rtol=0, atol=0)


@LAYERS
def test_the_rows_may_be_free_or_cut(form, given):
    model, feeds = product(form, form[1].split()[1:4], **given)
    expected = run_dougong(model, feeds)
    assert_same(run_sharded(model, feeds, {"dp": 2}, {next(iter(feeds)): "dp,-"}), expected)
    for name in feeds:
        free_axis(model, name, 0, "M")
    for rows in (0, 2):
        part = run_dougong(model, {name: x[:rows] for name, x in feeds.items()})
        assert_same(part, [expected[0][:rows]])


def test_a_weight_may_be_fractal_nz():
    model, feeds = product(V3, ["x2"], **INT8_LAYER | {"x2": to_nz(INT8_LAYER["x2"], 32)})
    mark_nz(model.graph.initializer[0], (N, K))
    assert_same(run_dougong(model, feeds), run_dougong(*product(V3, **INT8_LAYER)))


def test_constants_alone_and_a_branch():
    model, feeds = product(V3, V3[1].split(), **INT8_LAYER)
    expected = run_dougong(*product(V3, **INT8_LAYER))
    assert_same(run_dougong(model, feeds), expected)

    branch = onnx.helper.make_graph(model.graph.node, "branch", [], model.graph.output)
    choice = onnx.helper.make_node("If", ["which"], ["z"], then_branch=branch, else_branch=branch)
    model.graph.node[0].CopyFrom(choice)
    model.graph.input.append(onnx.helper.make_tensor_value_info("which", onnx.TensorProto.BOOL, []))
    model.graph.output[0].name = "z"
    assert_same(run_dougong(model, {"which": np.array(True)}), expected)


@pytest.mark.parametrize(
    ("form", "change", "message"),
    [
        (V3, {"transpose_x2": 0, "scale": scales(1)}, "K is 160 in x1, but 12 in x2"),
        (V3, {"x1": codes(K)}, "x1 has shape [160], but needs a rank of 2 or more"),
        (V3, {"scale": scales(7)}, "scale has shape [7], but must have shape [12]"),
        (V3, {"scale": scales(N, 7)}, "does not evenly divide x2 of shape [12, 160]"),
        (V3, {"scale": scales(N, 7), "group_size": 32}, "must have shape [12, 5]"),
        (V3, {"scale": scales(1, N, 5)}, "scale has rank 3, but x2 has rank 2"),
        (V3, {"scale": packed(scales(N, 5))}, "scale is uint64, and so must have rank 1"),
        (V3, {"scale": codes(N, dtype=E8M0)}, "scale has rank 1, but x2 has rank 2"),
        (V3, {"bias": randn(M)}, "bias"),
        (V3, {"dtype": 3, "bias": randn(N)}, "dtype 3 (int32) is not supported"),
        (WEIGHT, {"antiquant_group_size": 0}, "must have shape [12, 1]"),
        (WEIGHT, {"antiquant_offset": randn(N, dtype=F16)}, "must have shape [12, 5]"),
        (WEIGHT, {"dtype": 27}, "it must stand for float16"),
    ],
)
def test_a_bad_node_is_named(form, change, message):
    model, _ = product(form, **(INT8_LAYER if form is V3 else WEIGHT_LAYER) | change)
    with pytest.raises(dougong.Error, match=rf'"out0" \({form[0]}\): .*{re.escape(message)}'):
        open_session(model)


@pytest.mark.parametrize("name", WEIGHT[1].split()[:4])
def test_a_rank_must_be_known(name):
    model, _ = product(WEIGHT, **WEIGHT_LAYER)
    next(one for one in model.graph.input if one.name == name).type.tensor_type.ClearField("shape")
    with pytest.raises(dougong.Error, match=f"{name} .*(rank of 2|unknown rank)"):
        open_session(model)


def test_a_size_that_breaks_at_run_time_names_the_users_operator():
    model, feeds = product(V3, **INT8_LAYER)
    free_axis(model, "x1", 1, "K")
    with pytest.raises(dougong.Error, match=r'"out0" \(QuantBatchMatmulV3\).* 7 and 160'):
        run_dougong(model, feeds | {"x1": codes(M, 7)})


@pytest.mark.parametrize(
    ("form", "given", "target", "message"),
    [
        (V3, INT8_LAYER | {"x1": codes(M, K, dtype=E4M3)}, "Ascend910B", "x1 is float8_e4m3fn"),
        (V4, {"x1": codes(M, K), "x2": codes(K, N), "dtype": 1}, "Ascend310P", "does not have"),
        (WEIGHT, WEIGHT_LAYER, "Ascend310P", "weight is int4"),
    ],
)
def test_a_chip_refuses_what_it_lacks(form, given, target, message):
    model, _ = product(form, **given)
    open_session(model, target="Ascend950")
    with pytest.raises(dougong.Error, match=message):
        open_session(model, target=target)
