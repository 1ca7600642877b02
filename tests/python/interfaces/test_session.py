"""The Python API: InferenceSession, its ONNX Runtime dress, and the backend."""

import copy
import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import dougong
from helpers.support import (
    MAY_SKIP,
    assert_same,
    node_model,
    open_session,
    ops_after,
    parse,
    randn,
    run_dougong,
    unaligned,
)

W = randn(4, 2)
X = randn(3, 4)
EXPECTED = [X @ W, -X]


def two_outputs():
    """With a dead node, which shows whether the passes ran."""
    return parse(
        """g (float[batch,4] x) => (float[batch,2] y, float[batch,4] negated) {
            y = MatMul(x, w)
            negated = Neg(x)
            unused = Exp(x)
        }""",
        w=W,
    )


def passthrough(dtype):
    """A graph without nodes carries any dtype."""
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x = onnx.helper.make_tensor_value_info("x", code, None)
    return open_session(onnx.helper.make_model(onnx.helper.make_graph([], "g", [x], [x])))


@pytest.fixture(scope="module")
def session():
    return open_session(two_outputs())


# ---- As ONNX Runtime ----


def ordinary_script(ort, path):
    ort.set_default_logger_severity(3)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    options.inter_op_num_threads = 1
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    assert "CPUExecutionProvider" in ort.get_available_providers()
    session = ort.InferenceSession(path, sess_options=options, providers=["CPUExecutionProvider"])

    meta = session.get_modelmeta()
    groups = session.get_inputs(), session.get_overridable_initializers(), session.get_outputs()
    facts = [
        [[(arg.name, arg.type, arg.shape) for arg in group] for group in groups],
        [meta.producer_name, meta.graph_name, meta.domain, meta.description, meta.version],
        meta.custom_metadata_map,
        session.get_providers(),
    ]
    feeds = {"x": randn(2, 3, 4)}
    results = session.run(output_names=["y"], input_feed=feeds, run_options=ort.RunOptions())
    return facts, results + session.run([], {**feeds, "bias": randn(4, seed=1)})


def test_an_ordinary_script_sees_what_onnxruntime_shows(tmp_path):
    model = parse(
        "g (float[batch,?,4] x, float[4] bias) => (float[batch,rows,4] y) { y = Add(x, bias) }",
        bias=randn(4),
    )
    model.producer_name, model.domain, model.doc_string, model.model_version = "me", "a.b", "é", 7
    onnx.helper.set_model_props(model, {"labels": '["cat"]'})
    onnx.save(model, tmp_path / "model.onnx")

    facts, results = ordinary_script(dougong, tmp_path / "model.onnx")
    expected_facts, expected_results = ordinary_script(onnxruntime, tmp_path / "model.onnx")
    assert facts == expected_facts
    assert_same(results, expected_results)


def test_session_options_take_effect(tmp_path):
    options = dougong.SessionOptions()
    options.graph_optimization_level = dougong.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    options.add_free_dimension_override_by_name("batch", 3)
    session = open_session(two_outputs(), sess_options=options)
    assert "Exp" in ops_after(session)
    assert session.get_inputs()[0].shape == [3, 4]
    assert_same(dougong.InferenceSession(tmp_path / "saved.onnx").run(None, {"x": X}), EXPECTED)


def test_another_provider_warns():
    with pytest.warns(dougong.Warning, match="CUDAExecutionProvider"):
        open_session(two_outputs(), providers=[("CUDAExecutionProvider", {"device_id": 0})])


def test_importing_needs_no_onnx():
    script = "import sys, dougong; sys.exit('onnx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_a_float32_model_needs_no_ml_dtypes(tmp_path):
    onnx.save(two_outputs(), tmp_path / "model.onnx")
    script = """import sys, dougong
dougong.InferenceSession(sys.argv[1]).run(None, {"x": [[1, 2, 3, 4]]})
sys.exit("ml_dtypes" in sys.modules)"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "model.onnx"], check=True)


# ---- Options ----


@pytest.mark.parametrize(
    ("keywords", "keeps_dead_node"),
    [
        ({}, False),
        ({"optimize": False}, True),
        ({"passes": []}, True),
        ({"passes": ["dead-code"]}, False),
        ({"passes": "gelu,dead-code"}, False),
        ({"disable": ["dead-code"]}, True),
        ({"threads": 3, "dims": {"batch": np.int64(3)}}, False),
        ({"options": {"kernels": "reference", "fold_budget": 64}}, False),
    ],
)
def test_keywords(keywords, keeps_dead_node):
    session = open_session(two_outputs(), **keywords)
    assert ("Exp" in ops_after(session)) == keeps_dead_node
    assert_same(session.run(None, {"x": X}), EXPECTED)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"threads": -1}, "-1"),
        ({"threads": 2**32 + 1}, "out of range"),
        ({"threads": "two"}, "must be an integer"),
        ({"disable": ["dead-cod"]}, 'did you mean "dead-code"'),
        ({"dims": {"bacth": 1}}, 'did you mean "batch"'),
        ({"dims": {"batch": -2}}, "-2"),
        ({"options": {"kernel": "tuned"}}, 'did you mean "kernels"'),
        ({"options": {"fold_budget": "lots"}}, "lots"),
        ({"options": {"l2_size": 1.5}}, '"1.5"'),
        ({"sess_options": ["CPUExecutionProvider"]}, "must be a dougong.SessionOptions"),
    ],
)
def test_bad_keywords(keywords, message):
    with pytest.raises(dougong.Error, match=message):
        open_session(two_outputs(), **keywords)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "keywords", [{"providers": "CPUExecutionProvider"}, {"options": {"l2_size": 64e6}}]
)
def test_loosely_spelt_keywords(keywords):
    assert_same(run_dougong(two_outputs(), {"x": X}, **keywords), EXPECTED)


def test_a_session_is_not_copied(session):
    with pytest.raises(TypeError, match="open the model again"):
        copy.deepcopy(session)


# ---- Inputs ----


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


class OnlyArray:
    def __array__(self, dtype=None, copy=None):
        return X


FORMS_OF_X = {
    "fortran": np.asfortranarray(X),
    "strided": np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": X[::-1].copy()[::-1],
    "big-endian": X.astype(">f4"),
    "read-only": np.frombuffer(X.tobytes(), X.dtype).reshape(X.shape),
    "unaligned": unaligned(X),
    "list": X.tolist(),
    "dlpack": OnlyDLPack(np.asfortranarray(X)),
    "array": OnlyArray(),
}


@pytest.mark.parametrize("form", FORMS_OF_X)
def test_forms_of_input(session, form):
    assert_same(session.run(None, {"x": FORMS_OF_X[form]}), EXPECTED)


DTYPES = [
    *(np.bool_, np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64),
    *(np.float16, np.float32, np.float64, np.complex64, np.complex128, ml_dtypes.bfloat16),
    *(ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e8m0fnu),
    *(ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float4_e2m1fn),
]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_travels_both_ways(dtype):
    session = passthrough(dtype)
    for shape in [(), (0, 2), (3, 3), (2, 4)]:
        x = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)
        assert_same(session.run(None, {"x": x}), [x])
        assert_same(session.run(None, {"x": x}, out={"x": np.ones_like(x)}), [x])


@pytest.mark.skipif(MAY_SKIP and not find_spec("torch"), reason="torch is not installed")
@pytest.mark.parametrize("name", ["float32", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_torch_tensors(name):
    import torch

    tensor = torch.from_numpy(X).to(getattr(torch, name)).T
    assert_same(passthrough(name).run(None, {"x": tensor}), [X.T.astype(name)])


@pytest.mark.skipif(MAY_SKIP and not find_spec("torch"), reason="torch is not installed")
def test_torch_tensors_whose_memory_is_not_their_values():
    import torch

    z = torch.complex(torch.from_numpy(X), torch.from_numpy(X + 1))
    assert_same(passthrough("float32").run(None, {"x": z.conj().imag}), [-(X + 1)])
    assert_same(passthrough("complex64").run(None, {"x": z.conj()}), [z.numpy().conj()])
    zeros = torch._efficientzerotensor(X.shape)
    assert_same(passthrough("float32").run(None, {"x": zeros}), [np.zeros_like(X)])
    hollow = torch.Tensor._make_wrapper_subclass(
        type("Hollow", (torch.Tensor,), {"__torch_dispatch__": classmethod(lambda *_: None)}), (2,)
    )
    with pytest.raises(dougong.Error, match="cannot be read as an array"):
        passthrough("float32").run(None, {"x": hollow})


def test_any_byte_but_0_is_true():
    x = np.array([0, 2, 255], np.uint8).view(bool)
    (y,) = run_dougong(parse("g (bool[3] x) => (y) { y = Cast<to=6>(x) }"), {"x": x})
    assert y.tolist() == [0, 1, 1]


@pytest.mark.parametrize("values", [[1.5], [8], [-9]])
def test_a_list_must_fit_four_bits(values):
    assert passthrough(ml_dtypes.int4).run(None, {"x": [-8, 7]})[0].tolist() == [-8, 7]
    with pytest.raises(dougong.Error, match='input "x"'):
        passthrough(ml_dtypes.int4).run(None, {"x": values})


def test_nibbles_are_in_the_order_of_onnx():
    weights = np.array([-8, 7, 1, -2, 3], ml_dtypes.int4)
    assert_same(run_dougong(parse("g () => (int4[5] w) {}", w=weights), {}), [weights])


@pytest.mark.parametrize("values", [[1.5], [300], [[1], [1, 2]], ["1"]])
def test_a_list_must_fit_the_dtype(values):
    with pytest.raises(dougong.Error, match='input "x"'):
        passthrough(np.int8).run(None, {"x": values})


@pytest.mark.parametrize(
    ("names", "feeds", "message"),
    [
        (None, {}, '"x"'),
        (None, {"xx": X}, 'did you mean "x"'),
        (None, {"x\0": X}, "NUL"),
        (None, {"x": X.astype(np.float64)}, '"x".*(float32.*float64|float64.*float32)'),
        (None, {"x": X.astype(str)}, '"x" has dtype <U'),
        (None, {"x": None}, '"x" has dtype object'),
        (None, {"x": X.T}, r'"x".*\[4, 3\]'),
        (None, {"x": X[0]}, r'"x".*\[4\]'),
        (None, {"x": np.zeros((1,) * 13, np.float32)}, '"x" has rank 13'),
        (["negate"], {"x": X}, 'did you mean "negated"'),
        ("y", {"x": X}, "must be a list"),
        (None, [X], "must map names to arrays"),
    ],
)
def test_bad_runs(session, names, feeds, message):
    with pytest.raises(dougong.Error, match=message):
        session.run(names, feeds)
    assert_same(session.run(None, {"x": X}), EXPECTED)


# ---- Outputs ----


def test_outputs_come_in_the_order_asked(session):
    assert_same(session.run(["negated", "y", "y"], {"x": X}), [-X, X @ W, X @ W])


def test_a_large_output_is_reused_only_once_it_is_dropped():
    model, feeds = node_model("Neg", [randn(300, 1000)])
    session = open_session(model)
    (kept,), (dropped,) = session.run(None, feeds), session.run(None, feeds)
    address = dropped.ctypes.data
    del dropped
    (third,) = session.run(None, {"x0": -feeds["x0"]})
    assert third.ctypes.data == address
    assert_same([kept, third], [-feeds["x0"], feeds["x0"]])


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray])
def test_a_run_keeps_no_reference_to_its_arrays(form):
    model, _ = node_model("Sum", 20 * [X])
    session, x = open_session(model), form(X.copy())
    before = sys.getrefcount(x)
    (y,) = session.run(None, {f"x{i}": x for i in range(20)})
    with pytest.raises(dougong.Error, match="x20"):
        session.run(None, {f"x{i}": x for i in range(21)})
    gc.collect()
    assert sys.getrefcount(x) == before
    assert_same([y], [20 * X])


def test_outputs_outlive_later_runs_and_the_session():
    session = open_session(two_outputs())
    row = session.run(["negated"], {"x": X})[0][1]
    session.run(None, {"x": X + 1})
    del session
    gc.collect()
    row += 1
    assert_same(row, 1 - X[1])


@pytest.mark.parametrize("form", ["plain", "fortran", "strided", "big-endian", "unaligned"])
def test_out(session, form):
    into = {
        "plain": np.zeros_like(X),
        "fortran": np.zeros_like(X, order="F"),
        "strided": np.zeros((3, 8), np.float32)[:, ::2],
        "big-endian": np.zeros(X.shape, ">f4"),
        "unaligned": unaligned(X),
    }[form]
    y, negated = session.run(None, {"x": X}, out={"negated": into})
    assert negated is into
    assert_same([y, into.astype(np.float32)], EXPECTED)


def test_out_may_be_an_input():
    model = parse("g (float[4,4] x) => (float[4,4] y) { y = Transpose(x) }")
    x = randn(4, 4)
    open_session(model).run(None, {"x": x}, out={"y": x})
    assert_same(x, randn(4, 4).T)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ({"negated": np.zeros((2, 4), np.float32)}, r'"negated".*\[2, 4\]'),
        ({"negated": np.zeros((3, 4))}, '"negated".*float64'),
        ({"negated": FORMS_OF_X["read-only"]}, "writable"),
        ({"negated": X.tolist()}, "writable"),
        ({"y": np.zeros((3, 2), np.float32)}, "not among the requested"),
    ],
)
def test_bad_out(session, out, message):
    with pytest.raises(dougong.Error, match=message):
        session.run(["negated"], {"x": X}, out=out)


def test_threads_share_a_session(session):
    inputs = [randn(rows % 9, 4, seed=rows) for rows in range(200)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: session.run(["y"], {"x": x})[0], inputs))
    assert_same(results, [x @ W for x in inputs])


# ---- Models ----


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("no/such.onnx", "no/such.onnx"),
        (b"", "(?i)onnx|graph|empty"),
        (b"not a model", "(?i)onnx"),
        (two_outputs().SerializeToString()[:-30], "truncated"),
        (two_outputs(), "not ModelProto"),
    ],
    ids=["missing", "empty", "text", "truncated", "proto"],
)
def test_unreadable_models(model, message):
    with pytest.raises(dougong.Error, match=message):
        dougong.InferenceSession(model)


def test_every_unsupported_operator_is_listed():
    model = parse("g (float[2] x) => (float[2] y) { t = acme.Frob(x) y = acme.Twist(t) }")
    with pytest.raises(dougong.Error, match=r"(?s)Frob.*Twist"):
        open_session(model)


def test_save_refuses_a_missing_folder(session, tmp_path):
    with pytest.raises(dougong.Error, match="nowhere"):
        session.save(tmp_path / "nowhere" / "model.onnx")


# ---- The backend ----


@pytest.mark.parametrize("inputs", [X, [X], {"x": X}], ids=["bare", "list", "dict"])
def test_backend_inputs(inputs):
    outputs = dougong.backend.prepare(two_outputs(), threads=1).run(inputs)
    assert_same([outputs[0], outputs["negated"]], EXPECTED)


def test_backend_runs_a_node():
    model, _ = node_model("MatMul", [X, W])
    assert_same(dougong.backend.run_node(model.graph.node[0], [X, W]), [X @ W])


def test_backend_refusals():
    with pytest.raises(dougong.Error, match="CUDA"):
        dougong.backend.prepare(two_outputs(), "CUDA")
    with pytest.raises(dougong.Error, match="but got 2"):
        dougong.backend.run_model(two_outputs(), [X, X])
