"""The grouped operators' results, against numpy and across layouts."""

import itertools

import numpy as np
import onnx
import pytest

import dougong
from helpers import grouped_reference as reference
from helpers.quant_reference import E2M1, E4M3, E8M0
from helpers.support import assert_identical, open_session, ops_after, run_dougong
from ops.grouped_cases import (
    BF16,
    F32,
    FORMS,
    INPLACE_ADD,
    MATMUL,
    ROUTING,
    SIZES,
    SWIGLU,
    Case,
    Sizes,
    make_case,
)

both_kernels = pytest.mark.parametrize("kernels", ["tuned", "reference"])
every_form = pytest.mark.parametrize("form", FORMS)


def run(case, kernels="tuned", threads=1, **layout):
    return run_dougong(*case.model(**layout), options={"kernels": kernels}, threads=threads)


def weight_orders(case):
    yield case
    x1_shape = case.arrays.get("x1", np.empty((0, 1))).shape
    if x1_shape[0] != x1_shape[1]:  # or else only a Transpose could tell
        yield case.transposed()
    if case.arrays[case.op.weight].dtype == E2M1:
        yield case.k_paired()


# ---- Every form ----


@both_kernels
@every_form
def test_every_way_to_store_the_operands_gives_the_same_bits(form, kernels):
    case = make_case(form)
    first = run(case, kernels)
    case.assert_matches(first)

    formats = [False] if case.op is INPLACE_ADD else [False, True]
    ways = itertools.product(weight_orders(case), case.op.list_types, [(), case.weights], formats)
    for ordered, list_type, constants, nz in ways:
        again = run(ordered.with_list_type(list_type), kernels, constants=constants, nz=nz)
        assert_identical(again, first)


@pytest.mark.parametrize("sizes", [name for name in SIZES if name != "ragged"])
@every_form
def test_sizes(form, sizes):
    case = make_case(form, SIZES[sizes])
    case.assert_matches(run(case, "reference", threads=2))

    first = run(case)
    case.assert_matches(first)
    for ordered in weight_orders(case):
        assert_identical(run(ordered, threads=2, constants=case.weights), first)
        assert_identical(run(ordered, threads=3), first)


@every_form
def test_either_of_the_weight_and_its_scale_may_be_constant(form):
    case = make_case(form)
    for ordered, name in itertools.product(weight_orders(case), case.weights[:2]):
        assert_identical(run(ordered, constants=[name]), run(case))


@both_kernels
@pytest.mark.parametrize("form", ["matmul-int8", "matmul-int8-float-bias", "routing-int8"])
def test_int8_keeps_the_order_of_its_float_operations(form, kernels):
    case = make_case(form, SIZES["tall"])
    assert_identical(run(case, kernels), case.expected)


@every_form
def test_saved_and_loaded_again(form, tmp_path):
    case = make_case(form)
    for ordered in weight_orders(case):
        model, feeds = ordered.model(constants=case.weights)
        session = open_session(model)
        session.save(tmp_path / "saved.onnx")
        onnx.checker.check_model(tmp_path / "saved.onnx")
        again = dougong.InferenceSession(tmp_path / "saved.onnx")
        assert_identical(again.run(None, feeds), session.run(None, feeds))


@pytest.mark.parametrize("declared", ["symbols", "no-rank"])
@every_form
def test_shapes_that_only_the_feeds_tell(form, declared):
    for case in weight_orders(make_case(form)):
        shapes = {
            name: [None] * array.ndim if declared == "symbols" else None
            for name, array in case.arrays.items()
            if name not in ("x1", "y", "scale1")  # these decide InplaceAdd's axis order
        }
        case.assert_matches(run(case, shapes=shapes))
        case.assert_matches(run(case, shapes=shapes, constants=case.weights))


def test_outputs_have_symbolic_shapes():
    shapes = {"x": ["rows", 70], "x_scale": ["rows", 2, 2]}
    session = open_session(make_case("swiglu-mxfp4").k_paired().model(shapes=shapes)[0])
    assert [output.shape for output in session.get_outputs()] == [["rows", 19], ["rows", 1, 2]]


# ---- Worked examples ----

X = np.int8([[1, 2], [3, -4], [5, 6]])
WEIGHT = np.int8([[[1, 2], [3, 4]], [[-1, 0], [2, 1]]])
SCALE = np.float32([[0.5, 0.25], [1, 2]])
TOKEN_SCALE = np.float32([1, 0.5, 0.25])


def example(op, attributes, kernels, **arrays):
    return [y.tolist() for y in run(Case(op, arrays, attributes, (), []), kernels)]


def e8m0_pairs(firsts):
    return np.stack([firsts, np.zeros_like(firsts)], axis=-1).astype(np.uint8).view(E8M0)


@both_kernels
def test_matmul_example(kernels):
    arrays = {"x": X, "weight": WEIGHT, "scale": SCALE, "per_token_scale": TOKEN_SCALE}
    attributes = {"group_type": 0, "split_item": 2, "tuning_config": [7]}
    (y,) = example(MATMUL, attributes, kernels, group_list=np.int64([2, 3]), **arrays)
    assert y == [[3.5, 2.5], [-2.25, -1.25], [1.75, 3]]


@both_kernels
@pytest.mark.parametrize("scale_shape", [(2, 2), (2, 1, 2), (2, 2, 1)])
def test_routing_example(kernels, scale_shape):
    (y,) = example(
        ROUTING,
        {"shared_input_weight": 0.5, "shared_input_offset": 1, "output_bs": 2},
        kernels,
        x=X,
        w=WEIGHT,
        scale=SCALE.reshape(scale_shape),
        pertoken_scale=TOKEN_SCALE,
        group_list=np.int64([2, 1]),
        row_index=np.int64([1, 0, 1]),
        logit=np.float32([0.5, 1, 2]),
        shared_input=np.array([[2, 4]], BF16),
    )
    assert y == [[-2.25, -1.25], [6.25, 9.25]]


@both_kernels
def test_swiglu_examples(kernels):
    x, weight = np.int8([[1, 2], [0, 0]]), np.int8([[[2, 0, 4, 2], [0, -1, 1, 3]]])
    y, scale = example(
        SWIGLU,
        {"dequant_dtype": 28, "clamp_limit": 0.5, "glu_alpha": 3.0},
        kernels,
        x=x,
        x_scale=np.float32([0.5, 1]),
        group_list=np.int64([2]),
        weight=weight,
        weight_scale=np.ones((1, 4), F32),
    )
    assert y == [[127, -62], [0, 0]]
    assert scale == pytest.approx([0.0172691, 0], rel=1e-5)

    y, scale = example(
        SWIGLU,
        {"dequant_mode": 2, "quant_mode": 2, "quant_dtype": 36},
        kernels,
        x=x[:1].astype(E4M3),
        x_scale=e8m0_pairs([[126]]),
        group_list=np.int64([1]),
        weight=weight.astype(E4M3),
        weight_scale=e8m0_pairs([[[127] * 4]]),
    )
    assert (y, scale) == ([[288, -144]], [[[2.0**-7, 2.0**-127]]])


@both_kernels
def test_inplace_add_example(kernels):
    (y,) = example(
        INPLACE_ADD,
        {},
        kernels,
        x1=np.array([[1, 2], [3, 4], [0.5, 1]], E4M3),
        x2=np.array([[1], [2], [4]], E4M3),
        group_list=np.int64([2, 3]),
        y=np.ones((2, 2, 1), F32),
        scale1=e8m0_pairs([[128, 127], [127, 126]]),
        scale2=e8m0_pairs([[127], [129]]),
    )
    assert y == [[[15], [11]], [[9], [9]]]


# ---- What is particular to one operator ----


@both_kernels
def test_pairs_take_rows_in_list_order_and_may_repeat_an_expert(kernels):
    case, experts = make_case("matmul-int8"), [2, 3, 0, 2]
    arrays = {name: array for name, array in case.arrays.items() if name != "group_list"}
    expected = reference.grouped_matmul(reference.groups_of(case.sizes, experts), F32, **arrays)
    case = case.with_list_type(2).with_arrays(group_list=np.int64([experts, case.sizes]).T)
    assert_identical(run(case, kernels, constants=case.weights), expected)


@both_kernels
def test_int8_sums_are_exact_at_the_extremes_and_wrap_in_int32(kernels):
    depth = 2**17 + 3
    weight = np.broadcast_to(np.int8([-128, 127]), (1, depth, 2))
    x = np.broadcast_to(np.int8([[-128], [127]]), (2, depth))
    attributes = {"group_type": 0, "split_item": 3, "dtype": 2}
    (y,) = example(MATMUL, attributes, kernels, x=x, weight=weight, group_list=np.int64([2]))
    assert y == (x.astype(np.int64) @ weight[0]).astype(np.int32).tolist()


@both_kernels
def test_a_nan_mx_scale_spoils_only_its_own_row_and_column(kernels):
    case = make_case("matmul-mxfp8")
    x_scale, scale = case.arrays["per_token_scale"].copy(), case.arrays["scale"].copy()
    x_scale[1, 0, 1] = scale[2, 1, 5, 0] = np.nan
    (y,) = run(case.with_arrays(per_token_scale=x_scale, scale=scale), kernels)
    spoilt = np.zeros(y.shape, bool)
    spoilt[1] = spoilt[3:12, 5] = True
    assert np.array_equal(np.isnan(y), spoilt)


@both_kernels
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("x_is_raised", [False, True])
@pytest.mark.parametrize(
    ("form", "x_scale"),
    [
        ("routing-mxfp8", "pertoken_scale"),
        ("routing-mxfp4", "pertoken_scale"),
        ("matmul-mxfp8", "per_token_scale"),
    ],
)
def test_mx_scales_far_apart_cancel(form, x_scale, x_is_raised, packed, kernels):
    case = make_case(form)
    names = [x_scale, "scale"] if x_is_raised else ["scale", x_scale]
    raised, lowered = (case.arrays[name].astype(np.float64) for name in names)
    factor = min(2.0**127 / np.nanmax(raised), np.nanmin(lowered) / 2.0**-127)
    shifted = dict(
        zip(names, [(raised * factor).astype(E8M0), (lowered / factor).astype(E8M0)], strict=True)
    )
    constants = [case.op.weight, "scale"] if packed else []
    case.assert_matches(run(case.with_arrays(**shifted), kernels, constants=constants))


@pytest.mark.parametrize("constants", [[], ["output_rows"]])
def test_output_rows_stands_in_for_output_bs(constants):
    case = make_case("routing-int8")
    case = case.with_arrays(output_rows=np.int64(case.attributes["output_bs"]))
    case.assert_matches(run(case.with_attributes(output_bs=None), constants=constants))


def test_output_rows_follows_a_symbolic_token_count():
    case = make_case("routing-e4m3")
    tokens = np.zeros(case.attributes["output_bs"], F32)
    case = case.with_attributes(output_bs=None).through("output_rows", tokens, "Size")
    model, feeds = case.model(shapes={"output_rows_source": ["tokens"]})
    session = open_session(model)
    assert session.get_outputs()[0].shape == ["tokens", 38]
    case.assert_matches(session.run(None, feeds))

    (y,) = session.run(None, feeds | {"output_rows_source": np.zeros(len(tokens) + 2, F32)})
    case.assert_matches([y[:-2]])
    assert not y[-2:].any()


@both_kernels
def test_y_is_updated_in_place_only_where_nobody_can_tell(kernels):
    case = make_case("add-mxfp8")
    y = case.arrays["y"].copy()
    case.assert_matches(run(case, kernels))
    assert np.array_equal(case.arrays["y"], y)

    model, feeds = case.through("y", -y, "Neg").model()
    model.graph.node[-1].output[0] = "sum"
    model.graph.node.append(onnx.helper.make_node("Neg", ["sum"], ["out"]))
    case.assert_matches([-run_dougong(model, feeds, options={"kernels": kernels})[0]])

    model.graph.output.append(onnx.helper.make_empty_tensor_value_info("y"))
    out, y_afterwards = run_dougong(model, feeds, options={"kernels": kernels})
    case.assert_matches([-out])
    assert np.array_equal(y_afterwards, y)


# ---- InplaceAdd's axis order ----

SQUARE = Sizes((2, 1, 0), 0, k=3, n=5)  # M = K = R, so the sizes tell nothing


def behind_transposes(case, op_type="Transpose", **attributes):
    case = case.through("x1", case.arrays["x1"], op_type, perm=[1, 0], **attributes)
    if case.arrays["scale1"].dtype == E8M0:
        case = case.through("scale1", case.arrays["scale1"], op_type, perm=[1, 0, 2], **attributes)
    return case


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("form", ["add-hif8", "add-mxfp8"])
def test_where_sizes_tell_nothing_a_transpose_means_m_first(form, optimize):
    case = make_case(form, SQUARE)
    for one in (
        case,
        behind_transposes(case),
        behind_transposes(case, "TransposeD", domain="dougong"),
    ):
        case.assert_matches(run_dougong(*one.model(), optimize=optimize))


def test_a_bitcast_may_follow_the_transpose():
    case = make_case("add-hif8", SQUARE)
    bits = case.arrays["x1"].view(np.int8)
    case = case.through("x1", bits, "Bitcast", domain="dougong", type=34)
    case = case.through("x1_source", bits, "Transpose")
    case.assert_matches(run_dougong(*case.model(), optimize=False))


def test_a_transpose_that_gives_k_first_is_read_k_first():
    case = make_case("add-hif8")
    case.assert_matches(run(case.through("x1", case.arrays["x1"].T, "Transpose")))


def test_run_time_sizes_never_choose_the_order():
    case = make_case("add-hif8", SQUARE)
    case.assert_matches(run(case.transposed(), shapes={"x1": [3, "k"], "x2": ["k", 5]}))
    case.assert_matches(run(case, shapes={"x1": ["k", 3], "x2": ["k", 5]}))

    with pytest.raises(dougong.Error, match=r"x1 has shape \[70, 15\], but must be \[K, M\]"):
        run(make_case("add-hif8").transposed(), shapes={"x1": [None, None]})


def test_the_order_outlives_folding_and_saving(tmp_path):
    case = behind_transposes(make_case("add-mxfp8", SQUARE))
    model, feeds = case.model(constants=["x1_source", "scale1_source"])
    session = open_session(model, passes=["constant-folding"])
    assert ops_after(session) == {INPLACE_ADD.name: 1}
    case.assert_matches(session.run(None, feeds))

    session.save(tmp_path / "saved.onnx")
    case.assert_matches(dougong.InferenceSession(tmp_path / "saved.onnx").run(None, feeds))
