"""Diag, ArgMaxWithValue, ArgMinWithValue and torch_npu's names, against numpy."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from onnx import helper

import dougong
from helpers.support import (
    assert_same,
    node_model,
    open_session,
    ops_after,
    parse,
    randn,
    run_dougong,
)

INT32, INT64 = 3, 9  # CANN's codes
SEARCHES = {"ArgMaxWithValue": np.argmax, "ArgMinWithValue": np.argmin}
SEARCHED_DTYPES = [np.float16, bfloat16, np.float32, np.int32, np.int64]


def run(op, x, outputs=1, keywords=None, **attributes):
    model, feeds = node_model(op, [x], domain="dougong", outputs=outputs, **attributes)
    return run_dougong(model, feeds, **(keywords or {}))


# ---- Diag ----


@pytest.mark.parametrize("dtype", [*SEARCHED_DTYPES, np.float64, np.complex64])
@pytest.mark.parametrize("shape", [(1,), (0,), (700,), (2, 3), (2, 1, 3, 2)])
def test_diag_runs_in_seven_dtypes_on_ascend960dt(shape, dtype):
    x = (randn(*shape) * 100).astype(dtype)
    if dtype is np.complex64:
        x += 1j * randn(*shape, seed=1)
    result = run("Diag", x, keywords={"target": "Ascend960DT"})
    assert_same(result, [np.diag(x.ravel()).reshape(shape * 2)], rtol=0, atol=0)


def test_diag_takes_complex128_on_the_host():
    x = np.array([1 + 2j, -3j])
    assert_same(run("Diag", x), [np.diag(x)])


def test_diag_repeats_symbolic_dims():
    session = open_session(parse("g (float[N,3] x) => (y) { y = dougong.Diag(x) }"))
    assert session.get_outputs()[0].shape == ["N", 3, "N", 3]


@pytest.mark.parametrize("rank", [0, 5])
def test_diag_refuses_other_ranks(rank):
    with pytest.raises(dougong.Error, match=f"x has rank {rank}, but must have rank 1 to 4"):
        run("Diag", randn(*[1] * rank))


# ---- ArgMaxWithValue and ArgMinWithValue ----


def expected_search(op, x, axis, keep_dims=False):
    indice = SEARCHES[op](x.astype(np.float32) if x.dtype == bfloat16 else x, axis, keepdims=True)
    results = [indice.astype(np.int32), np.take_along_axis(x, indice, axis)]
    return results if keep_dims else [result.squeeze(axis) for result in results]


@pytest.mark.parametrize("op", SEARCHES)
@pytest.mark.parametrize("dtype", SEARCHED_DTYPES)
@pytest.mark.parametrize(
    ("shape", "axis", "keep_dims"),
    [
        ((1,), 0, 0),
        ((5, 1), 1, 0),
        ((9, 9001), -1, 0),
        ((2100, 3), 1, 1),
        ((70, 2100), 0, 1),
        ((3, 40, 37), -2, 0),
        ((0, 4), 1, 0),
    ],
)
def test_searches_take_the_first_of_ties(op, dtype, shape, axis, keep_dims):
    x = np.round(randn(*shape) * 3).astype(dtype)
    for kernels in ("tuned", "reference"):
        keywords = {"options": {"kernels": kernels}}
        result = run(op, x, 2, keywords, dimension=axis, keep_dims=keep_dims)
        assert_same(result, expected_search(op, x, axis, keep_dims), rtol=0, atol=0)


@pytest.mark.parametrize("op", SEARCHES)
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("axis", [0, 1])
def test_integer_searches_are_exact_at_the_ends_of_the_range(op, dtype, axis):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    rows = [[low] * 3, [high] * 3, [high - 1, high, low + 1], [low + 1, high - 1, low]]
    x = np.array(rows, dtype) if axis else np.array(rows, dtype).T.copy()
    assert_same(run(op, x, 2, dimension=axis), expected_search(op, x, axis))


@pytest.mark.parametrize("op", SEARCHES)
def test_the_first_nan_wins(op):
    x = np.array([[np.inf, np.nan, -np.inf, np.nan]], np.float32)
    assert_same(run(op, x, 2, dimension=1), [np.int32([1]), np.float32([np.nan])])


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_a_scalar_gives_scalars(dtype):
    result = run("ArgMaxWithValue", dtype(7), 2, dimension=0, keep_dims=1)
    assert_same(result, [np.int32(0), dtype(7)])


@pytest.mark.parametrize(
    ("shape", "attributes", "message"),
    [
        ((2, 3), {}, 'attribute "dimension" is missing'),
        ((2, 3), {"dimension": 2}, "axis 2 is out of range for rank 2"),
        ((2, 0), {"dimension": 1}, "nothing to choose from"),
        ((2, 3), {"dimension": 1, "indice_dtype": 0}, "indice_dtype is 0, but must be 3"),
    ],
)
def test_a_bad_search_is_refused(shape, attributes, message):
    with pytest.raises(dougong.Error, match=message):
        run("ArgMinWithValue", randn(*shape), 2, **attributes)


def test_an_int32_indice_must_reach_the_whole_axis():
    model = parse(
        "g (float[2147483649] x) => (i, v) { i, v = dougong.ArgMaxWithValue<dimension = 0>(x) }"
    )
    with pytest.raises(dougong.Error, match="too long for an int32 indice"):
        open_session(model)


@pytest.mark.parametrize("op", SEARCHES)
@pytest.mark.parametrize(
    ("target", "honoured"),
    [
        ("host", True),
        ("Ascend310P", False),
        ("Ascend910B", False),
        ("Ascend910_93", False),
        ("Ascend950", True),
        ("Ascend350", True),
        ("Ascend960DT", True),
        ("Ascend960PR", False),
    ],
)
def test_indice_dtype_goes_by_architecture(op, target, honoured):
    def indice(**attributes):
        return run(op, x, 2, {"target": target}, dimension=1, **attributes)[0]

    x = randn(3, 20)
    expected = SEARCHES[op](x, 1).astype(np.int32)
    assert_same(indice(indice_dtype=INT32), expected)
    if honoured:
        assert_same(indice(indice_dtype=INT64), expected.astype(np.int64))
    if honoured and target != "host":
        with pytest.raises(dougong.Error, match=f'"indice_dtype" is missing; {target} needs it'):
            indice()
    else:
        assert_same(indice(), expected)
    for code in () if honoured else (INT64, 1):
        with pytest.warns(dougong.Warning, match=f"indice_dtype is {code}, but .* gives int32"):
            assert_same(indice(indice_dtype=code), expected)


# ---- torch_npu's names ----


@pytest.mark.parametrize(("domain", "opset"), [("npu", 21), ("", 11), ("", 18)])
@pytest.mark.parametrize("attributes", [{}, {"epsilon": 0.5}])
def test_npu_add_rms_norm(domain, opset, attributes):
    x1, x2, gamma = randn(3, 8), randn(3, 8, seed=1), randn(8)
    model, feeds = node_model(
        "NPUAddRmsNorm", [x1, x2, gamma], outputs=3, domain=domain, opset=opset, **attributes
    )
    x = x1 + x2
    rstd = 1 / np.sqrt((x * x).mean(-1, keepdims=True) + attributes.get("epsilon", 1e-6))
    session = open_session(model)
    assert_same(session.run(None, feeds), [x * rstd * gamma, rstd, x])
    assert ops_after(session) == {"AddRmsNorm": 1}


@pytest.mark.parametrize("domain", ["npu", ""])
def test_npu_format_cast_changes_nothing(domain):
    model, feeds = node_model(
        "NPUFormatCast", [randn(2, 3)], domain=domain, opset=17, acl_format=29
    )
    assert_same(run_dougong(model, feeds), [feeds["x0"]])


@pytest.mark.parametrize(
    ("domain", "imports", "message"),
    [
        ("", {"": 19}, "opset 19 .* opsets 11 to 18"),
        ("", {"": 10}, "opset 10 .* opsets 11 to 18"),
        ("npu", {"": 17, "npu": 2}, "opset 2 .* opsets 1 to 1"),
        ("npu", {"": 17}, "imports no opset of npu"),
    ],
)
def test_an_npu_name_needs_its_opset(domain, imports, message):
    model, _ = node_model("NPUFormatCast", [randn(2)], domain=domain)
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in imports.items())
    with pytest.raises(dougong.Error, match=message):
        open_session(model)
