"""What the grouped operators refuse: bad models, bad data, and forms that a target lacks."""

import re

import numpy as np
import pytest
from onnx import helper

import dougong
from helpers.quant_reference import E2M1, E4M3, E5M2, E8M0, HIF8
from helpers.support import open_session
from ops.grouped_cases import (
    BF16,
    F16,
    F32,
    FORMS,
    INPLACE_ADD,
    INT4,
    MATMUL,
    ROUTING,
    SWIGLU,
    make_case,
)

INT64_MAX, INT64_MIN = np.iinfo(np.int64).max, np.iinfo(np.int64).min


def refusal(case, message):
    return pytest.raises(
        dougong.Error, match=rf'"experts" \({case.op.name}\): .*{re.escape(message)}'
    )


def assert_refused_at_load(case, message):
    with refusal(case, message):
        open_session(case.model()[0])


# ---- At load. The cases have E = 4, M = 15, K = 70 and N = 38; for InplaceAdd, K = 15, M = 70 ----


@pytest.mark.parametrize(
    ("form", "name", "value"),
    [
        ("matmul-f32", "group_type", -1),
        ("matmul-f32", "group_type", 2),
        ("matmul-f32", "split_item", 0),
        ("matmul-f32", "transpose_x", 1),
        ("matmul-f32", "act_type", 2),
        ("matmul-f32", "group_list_type", 3),
        ("matmul-f32", "group_list_type", -1),
        ("matmul-int8", "dtype", -1),
        ("matmul-int8", "dtype", 4),
        ("routing-mxfp8", "dtype", 2),
        ("routing-int8", "transpose_x", 1),
        ("routing-int8", "group_list_type", 2),
        ("swiglu-int8", "group_list_type", 2),
        ("swiglu-int8", "swiglu_mode", 1),
        ("swiglu-int8", "scale_alg", 1),
        ("swiglu-int8", "round_mode", "floor"),
        ("swiglu-int8", "quant_dtype", 27),
        ("swiglu-int8", "dequant_dtype", 2),
        ("swiglu-int8", "dequant_mode", 1),
        ("swiglu-int8", "dequant_mode", 2),
        ("swiglu-int8", "quant_mode", 2),
        ("swiglu-int4", "dequant_mode", 2),
        ("swiglu-mxfp8", "dequant_mode", 0),
        ("swiglu-mxfp8", "quant_mode", 0),
        ("add-hif8", "group_size", 32),
        ("add-hif8", "group_list_type", 2),
    ],
)
def test_unsupported_attributes(form, name, value):
    case = make_case(form).with_attributes(**{name: value})
    with pytest.raises(
        dougong.Error, match=rf'"experts" .*: {name} "?{value}\b.* is not supported'
    ):
        open_session(case.model()[0])


@pytest.mark.parametrize(
    ("form", "attributes", "message"),
    [
        ("matmul-fp8", {"dtype": 2}, "int32 output is not supported with float8_e4m3fn x"),
        ("swiglu-int8", {"quant_dtype": 36}, "float8_e4m3fn output is not supported with int8 x"),
        ("swiglu-mxfp8", {"quant_dtype": 40}, "float4_e2m1 output is not supported"),
        ("swiglu-hif8", {"quant_dtype": 0}, "it must be hifloat8"),
        ("routing-int8", {"output_bs": None}, "output_bs is 0, but must be positive"),
        ("routing-int8", {"output_bs": -4}, "output_bs is -4"),
        ("routing-int8", {"shared_input_offset": 3}, "8 rows, from shared_input_offset = 3"),
        ("routing-int8", {"shared_input_offset": -1}, "shared_input_offset = -1"),
        ("routing-int8", {"shared_input_offset": INT64_MAX}, f"= {INT64_MAX}"),
        ("routing-int8", {"transpose_w": 1}, "must be [E, N, K] = [4, 70, 70]"),
    ],
)
def test_attributes_that_do_not_suit_the_inputs(form, attributes, message):
    assert_refused_at_load(make_case(form).with_attributes(**attributes), message)


@pytest.mark.parametrize(
    ("form", "name", "dtype", "message"),
    [
        ("matmul-f32", "weight", F16, "float16 weight is not supported with float32 x"),
        ("matmul-f16", "weight", np.int8, "int8 weight is not supported with float16 x"),
        ("matmul-f16", "bias", BF16, "bfloat16 bias is not supported"),
        (
            "matmul-int8",
            "scale",
            np.uint64,
            "uint64 scale is not supported with int8 x",
        ),
        ("matmul-int8", "per_token_scale", E8M0, "it must be float32"),
        ("matmul-int32", "bias", F32, "it must be int32"),
        ("matmul-fp8", "weight", HIF8, "hifloat8 weight is not supported"),
        ("matmul-fp8", "scale", BF16, "bfloat16 scale is not supported"),
        ("matmul-fp8", "bias", np.int32, "int32 bias is not supported"),
        ("matmul-mxfp8", "weight", E2M1, "float4_e2m1 weight is not supported"),
        ("matmul-mxfp8", "per_token_scale", F32, "it must be float8_e8m0"),
        ("matmul-mxfp4", "scale", F32, "it must be float8_e8m0"),
        ("matmul-int4", "scale", F32, "float32 scale is not supported with int8 x, int4 weight"),
        ("matmul-f32", "group_list", np.int32, "input group_list"),
        ("routing-int8", "x", F32, "input x"),
        ("routing-e4m3", "w", E5M2, "bfloat16 scale is not supported"),
        ("routing-int8", "shared_input", F32, "input shared_input"),
        ("swiglu-e4m3", "weight_scale", F16, "float16 weight_scale is not supported"),
        ("swiglu-e4m3", "weight", INT4, "int4 weight is not supported"),
        ("add-hif8", "x2", E4M3, "float8_e4m3fn x2 is not supported with hifloat8 x1"),
        ("add-mxfp8", "scale2", F32, "it must be float8_e8m0"),
        ("add-mxfp8", "scale1", F32, "float32 scale1 is not supported"),
    ],
)
def test_dtypes(form, name, dtype, message):
    case = make_case(form)
    assert_refused_at_load(
        case.with_arrays(**{name: np.ones(case.arrays[name].shape, dtype)}), message
    )


@pytest.mark.parametrize(
    ("form", "name"),
    [
        ("matmul-f32", "group_list"),
        ("matmul-int8", "scale"),
        ("matmul-int4", "bias"),
        ("routing-int8", "scale"),
        ("routing-int8", "group_list"),
        ("routing-int8", "row_index"),
        ("swiglu-int8", "x_scale"),
        ("swiglu-int4", "weight_assist_matrix"),
        ("add-mxfp8", "scale1"),
        ("add-mxfp8", "x1"),
        ("add-mxfp8", "y"),
    ],
)
def test_missing_inputs(form, name):
    with pytest.raises(dougong.Error, match=rf'"experts" .*\b{name}\)? is missing'):
        open_session(make_case(form).with_arrays(**{name: None}).model()[0])


@pytest.mark.parametrize(
    ("form", "name"),
    [
        ("matmul-f32", "scale"),
        ("matmul-f32", "per_token_scale"),
        ("matmul-f32", "antiquant_scale"),
        ("matmul-f32", "antiquant_offset"),
        ("matmul-int8", "offset"),
        ("routing-int8", "offset"),
        ("swiglu-int8", "weight_assist_matrix"),
        ("swiglu-int8", "bias"),
        ("swiglu-int8", "smooth_scale"),
    ],
)
def test_unsupported_inputs(form, name):
    case = make_case(form).with_arrays(**{name: np.ones((4, 38), F32)})
    with pytest.raises(dougong.Error, match=rf'"experts" .*\b{name}\)? is not supported'):
        open_session(case.model()[0])


def wrong_shapes(shape):
    yield ()
    yield (*shape, 3)
    for axis in range(len(shape)):
        yield (*shape[:axis], shape[axis] + 2, *shape[axis + 1 :])


@pytest.mark.parametrize(
    "form", [form for form in FORMS if form not in ("matmul-int32", "matmul-bf16")]
)
def test_no_size_of_any_input_goes_unchecked(form):
    """The shapes come only with the feeds. Those two forms use no scale that could disagree."""
    case = make_case(form)
    model, feeds = case.model(shapes=dict.fromkeys(case.arrays))
    session = open_session(model)
    for name, array in feeds.items():
        for shape in wrong_shapes(array.shape):
            if case.op is MATMUL and (name, shape) == ("x", (17, 70)):
                continue  # it may have any number of rows past the last group
            with refusal(case, ""):
                session.run(None, feeds | {name: np.zeros(shape, array.dtype)})


@pytest.mark.parametrize(
    ("form", "shapes", "message"),
    [
        (
            "matmul-f32",
            {"weight": (4, 71, 38)},
            "weight has shape [4, 71, 38], but must be [E, K, N] = [4, 70, 38]",
        ),
        ("matmul-f32", {"group_list": (3,)}, "group_list has shape [3], but must be [E] = [4]"),
        ("matmul-mxfp8", {"scale": (4, 38, 2, 2)}, "[E, ceil(K/64), N, 2] = [4, 2, 38, 2]"),
        ("matmul-mxfp8", {"weight": (4, 35, 76)}, "must be [E, K, N]"),
        ("matmul-mxfp4", {"weight": (4, 35, 38)}, "or [E, K/2, 2N] = [4, 35, 76]"),
        ("matmul-mxfp4", {"x": (15, 69), "weight": (4, 69, 38)}, "K is 69, but must be even"),
        ("matmul-int4", {"scale": (4, 3, 38)}, "3 slices, which do not divide K = 70"),
        ("matmul-int4", {"scale": (4, 0, 38)}, "0 slices"),
        ("matmul-int8", {"scale": (4, 38, 1)}, "must be [E, N] = [4, 38]"),
        ("swiglu-int8", {"weight": (4, 70, 37), "weight_scale": (4, 37)}, "N = 37 columns"),
        ("add-hif8", {"x1": (14, 69)}, "must be [K, M] = [15, 70]"),
        ("add-hif8", {"x1": (70, 14)}, "must be [M, K] = [70, 15]"),
        ("add-mxfp8", {"scale2": (1, 38, 2)}, "[K/64 + E, N, 2] = [4, 38, 2]"),
    ],
)
def test_shapes(form, shapes, message):
    case = make_case(form)
    arrays = {name: np.ones(shape, case.arrays[name].dtype) for name, shape in shapes.items()}
    assert_refused_at_load(case.with_arrays(**arrays), message)


@pytest.mark.parametrize(
    ("marks", "message"),
    [
        ("[1, 0]", "a whole number for each input"),
        ("[1, 0, 0, 0, 0, -1]", "a whole number for each input"),
        ("M first", "must be a JSON list"),
        ("[7, 0, 0, 0, 0, 0]", "x1 is marked 7"),
        ("[2, 0, 0, 0, 0, 0]", "must be [M, K]"),
    ],
)
def test_saved_axis_orders(marks, message):
    case = make_case("add-hif8")
    model, _ = case.model()
    helper.set_metadata_props(model.graph.node[0], {"dougong.marks": marks})
    with refusal(case, message):
        open_session(model)


# ---- In a run ----


def assert_run_refused(case, message, **bad_arrays):
    """The session must go on working."""
    model, feeds = case.model()
    session = open_session(model)
    with refusal(case, message):
        session.run(None, feeds | bad_arrays)
    case.assert_matches(session.run(None, feeds))


@pytest.mark.parametrize("form", ["matmul-f32", "routing-int8", "swiglu-mxfp4", "add-mxfp8"])
@pytest.mark.parametrize(
    ("list_type", "values", "message"),
    [
        (0, [-1, 3, 4, 5], "group_list[0] ends at -1"),
        (0, [3, 2, 4, 5], "group_list[1] ends at 2, but the group starts at 3"),
        (0, [3, 3, 4, 16], "group_list[3] ends at 16, but the group starts at 4 and there are 15"),
        (0, [3, INT64_MIN, 4, 5], f"ends at {INT64_MIN}"),
        (1, [3, -1, 4, 5], "group_list[1] has size -1"),
        (1, [3, 0, 9, 4], "group_list[3] has size 4, but the group starts at 12 and there are 15"),
        (1, [3, INT64_MAX, INT64_MAX, 2], f"group_list[1] has size {INT64_MAX}"),
    ],
)
def test_group_lists(form, list_type, values, message):
    case = make_case(form).with_list_type(list_type)
    assert_run_refused(case, message, group_list=np.int64(values))


@pytest.mark.parametrize(
    ("pair", "message"),
    [([4, 0], "names expert 4, but there are 4"), ([-1, 1], "expert -1"), ([1, 14], "has size 14")],
)
def test_lists_of_pairs(pair, message):
    case = make_case("matmul-f32").with_list_type(2)
    assert_run_refused(case, message, group_list=np.int64([[0, 2], pair, [2, 0], [3, 0]]))


@pytest.mark.parametrize("value", [-1, 10, 2**31 - 1])
@pytest.mark.parametrize("form", ["routing-int8", "routing-e4m3"])
def test_row_indices(form, value):
    case = make_case(form)
    row_index = case.arrays["row_index"].copy()
    row_index[12] = value
    message = f"row_index[12] is {value}, but the output has 10 rows"
    assert_run_refused(case, message, row_index=row_index)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (-1, "output_rows is -1"),
        (INT64_MIN + 2**40, "must not be negative"),
        (8, "do not lie within the output's 8"),
        (INT64_MAX, ""),
    ],
)
def test_output_rows(rows, message):
    both = make_case("routing-int8").with_arrays(output_rows=np.int64(10))
    assert_refused_at_load(both, "output_bs is 10")
    case = both.with_attributes(output_bs=None)
    assert_refused_at_load(case.with_arrays(output_rows=np.int64([10])), "must be a scalar")
    assert_run_refused(case, message, output_rows=np.array(rows, np.int64))


# ---- Targets ----


def on_atlas(form, transposed):
    """Whether Atlas A2 and A3 take the form, and whether they then want an NZ weight."""
    if form.op is MATMUL:
        return form.x in (F32, F16, BF16, np.int8), False
    takes = form.op is not INPLACE_ADD and form.x == np.int8 and not transposed
    return takes, form.op is ROUTING and form.weight == np.int8


def on_950(form, transposed):
    takes = form.weight != INT4 or form.op not in (ROUTING, SWIGLU)
    return takes, form.op is ROUTING and form.scale != E8M0


@pytest.mark.filterwarnings("ignore::dougong.Warning")
@pytest.mark.parametrize(
    ("target", "rule"), [("Atlas A2", on_atlas), ("Atlas A3", on_atlas), ("Ascend950", on_950)]
)
@pytest.mark.parametrize("form", FORMS)
def test_each_target_takes_its_own_forms(form, target, rule):
    for transposed in (False, True):
        case = make_case(form).transposed() if transposed else make_case(form)
        takes, wants_nz = rule(FORMS[form], transposed)
        if not takes:
            with refusal(case, "Ascend9"):
                open_session(case.model()[0], target=target)
            continue
        for nz in {False, wants_nz}:
            model, feeds = case.model(nz=nz)
            session = open_session(model, target=target)
            assert len(session.report()["warnings"]) == (wants_nz and not nz)
            case.assert_matches(session.run(None, feeds))
