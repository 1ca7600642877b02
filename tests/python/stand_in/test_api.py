"""ONNX Runtime's Python API. Most tests run on ONNX Runtime too, as their oracle."""

import json
import queue
import threading
import time

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state

import dougong
from dougong._ort import environment, errors
from helpers.support import (
    assert_same,
    node_model,
    open_session,
    ops_after,
    parse,
    randn,
    run_onnxruntime,
)

X, W = randn(3, 4), randn(4, 5000, seed=1)  # a weight too large to be loaded as it is read
PRODUCT = "g (float[batch,4] x) => (float[batch,5000] y) { y = MatMul(x, w) }"
COUNTER = (
    "g (float[n] x, float[n] step) => (float[n] y, float[n] z) { y = Add(x, step) z = Neg(y) }"
)
ENDLESS = """g (int64 n, float x) => (float y) { y = Loop(n, yes, x) <body = b (int64 i, bool c,
    float a) => (bool d, float e) { d = Identity(c) e = Sin(a) }> }"""


@pytest.fixture(params=[onnxruntime, dougong], ids=lambda module: module.__name__)
def ort(request):
    return request.param


@pytest.fixture
def state(ort):
    """The module of the exception classes."""
    return errors if ort is dougong else onnxruntime_pybind11_state


def session_of(ort, text, options=None, **initializers):
    return ort.InferenceSession(parse(text, initializers).SerializeToString(), options)


def assert_product(session, weight):
    assert_same(session.run(None, {"x": X}), [X @ weight])


# ---- Errors ----


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("/no/such/model.onnx", "NoSuchFile"),
        (b"this is no model", "InvalidProtobuf"),
        ("g (float[2] x) => (float[2] y) { y = Nonsense(x) }", "InvalidGraph"),
        ("g (float[2] x) => (float[2] y) { y = com.microsoft.Nonsense(x) }", "Fail"),
        ("g (float[2] x, float[3] z) => (float[2] y) { y = Add(x, z) }", "Fail"),
        ("g (float[2] x, int64[2] z) => (float[2] y) { y = Add(x, z) }", "Fail"),
    ],
)
def test_errors_of_loading(ort, state, model, name):
    is_text = isinstance(model, str) and model.startswith("g ")
    with pytest.raises(getattr(state, name)) as raised:
        ort.InferenceSession(parse(model).SerializeToString() if is_text else model)
    assert isinstance(raised.value, dougong.Error) == (ort is dougong)


@pytest.mark.parametrize(
    ("names", "feeds", "name"),
    [
        (None, {"x": X[0]}, ValueError),
        (None, {"x": X[0], "step": X[0], "other": X[0]}, "InvalidArgument"),
        (None, {"x": X[0], "step": X[0].astype(np.float64)}, "InvalidArgument"),
        (None, {"x": X[0], "step": X}, "InvalidArgument"),
        (None, {"x": X[0], "step": X[:, 0]}, "Fail"),
        (["other"], {"x": X[0], "step": X[0]}, "InvalidArgument"),
    ],
)
def test_errors_of_running(ort, state, names, feeds, name):
    with pytest.raises(getattr(state, name) if isinstance(name, str) else name) as raised:
        session_of(ort, COUNTER).run(names, feeds)
    assert isinstance(raised.value, dougong.Error) == (ort is dougong)


def test_keywords(ort):
    model = parse(PRODUCT, w=W).SerializeToString()
    keywords = {"disabled_optimizers": ["ConstantFolding"], "enable_fallback": 0, "provider": "x"}
    assert_product(ort.InferenceSession(model, **keywords), W)
    with pytest.raises(TypeError):
        ort.InferenceSession(3)
    with pytest.raises(TypeError, match='did you mean "threads"'):
        dougong.InferenceSession(model, thread=2)


# ---- Sessions ----


def test_what_a_session_says_of_itself(ort, tmp_path):
    model, path, options = parse(PRODUCT, w=W), tmp_path / "model.onnx", ort.SessionOptions()
    model.graph.doc_string = "A product"
    onnx.save(model, path)
    options.add_session_config_entry("my.key", "1")
    session = ort.InferenceSession(path, options, ["CPUExecutionProvider"], [{}])
    session.set_providers(["CPUExecutionProvider"])
    session.disable_fallback()

    assert session.get_provider_options() == {"CPUExecutionProvider": {}}
    assert (session._model_path, session._providers) == (str(path), ["CPUExecutionProvider"])
    assert [port.name for port in session._inputs_meta + session._outputs_meta] == ["x", "y"]
    assert session.get_modelmeta().graph_description == "A product"
    assert session.get_session_options().get_session_config_entry("my.key") == "1"
    assert [info.name for info in session.get_input_memory_infos()] == ["Cpu"]
    with pytest.raises(RuntimeError):
        options.get_session_config_entry("other")
    assert_product(session, W)


@pytest.mark.parametrize("count", [-1, 1000])
def test_any_number_of_threads(count):
    assert_product(session_of(dougong, PRODUCT, dougong.SessionOptions(count), w=W), W)


def test_options_and_ports_can_be_keys(ort):
    """As they are for a function that caches its sessions."""
    ports = session_of(ort, COUNTER).get_inputs()
    assert len({ort.SessionOptions(), ort.RunOptions(), *ports}) == 4


def test_free_dimension_overrides(ort):
    model = parse("g (float[a,b,c,2] x) => (float[a,b,c,2] y) { y = Neg(x) }")
    model.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_CHANNEL"
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("a", 5)
    options.add_free_dimension_override_by_name("unused", 6)
    options.add_free_dimension_override_by_denotation("DATA_CHANNEL", 7)
    session = ort.InferenceSession(model.SerializeToString(), options)
    assert session.get_inputs()[0].shape == [5, 7, "c", 2]


def test_a_dim_whose_name_is_a_placeholder(ort):
    """Programs tell a free dim by its being a string."""
    model, shape = parse("g (float[1] x) => (int64[4] y) { y = Shape(x) }"), [None, "?", "None", 3]
    model.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("x", 1, shape))
    assert ort.InferenceSession(model.SerializeToString()).get_inputs()[0].shape == shape


@pytest.mark.parametrize("sizes", ["int64[2]", "int64[n]"])
def test_an_output_whose_shape_only_the_file_knows(ort, sizes):
    text = f"g (float[k] x, {sizes} sizes) => (float[rows,4] y) {{ y = Reshape(x, sizes) }}"
    assert session_of(ort, text).get_outputs()[0].shape == ["rows", 4]


def test_dougongs_options_come_from_three_places(monkeypatch):
    def is_quantised(settings=None, **keywords):
        model = parse(PRODUCT.replace(",4]", ",64]"), w=randn(64, 5000)).SerializeToString()
        return "quantize-weights" in str(
            dougong.InferenceSession(model, settings, **keywords).report()["decisions"]
        )

    options = dougong.SessionOptions()
    options.add_session_config_entry("dougong.quantize", "none")
    assert not is_quantised()
    monkeypatch.setenv("DOUGONG_OPTIONS", "fold_budget=1M, quantize=int8,")
    assert is_quantised()
    assert not is_quantised(options)
    assert is_quantised(options, options={"quantize": "int8"})
    for wrong in "int7", "quantize=int7":
        monkeypatch.setenv("DOUGONG_OPTIONS", wrong)
        with pytest.raises(dougong.Error, match=r'DOUGONG_OPTIONS.*"int7"'):
            is_quantised()


def test_set_seed(ort, monkeypatch):
    def draw(seed):
        ort.set_seed(seed)
        session = session_of(ort, "g (float[3,4] x) => (float[3,4] y) { y = RandomNormalLike(x) }")
        return session.run(None, {"x": X})[0].tolist()

    monkeypatch.setattr(environment, "_seed_option", {})
    assert draw(0) == draw(0) != draw(7)


# ---- Weights from elsewhere ----


@pytest.fixture
def without_weights(tmp_path):
    """The bytes of a model whose weight is in tmp_path/weights.bin."""
    path = tmp_path / "model.onnx"
    onnx.save(parse(PRODUCT, w=W), path, save_as_external_data=True, location="weights.bin")
    return path.read_bytes()


def test_add_initializer(ort):
    options, weight = ort.SessionOptions(), -W
    value = ort.OrtValue.ortvalue_from_numpy(weight)
    options.add_initializer("w", value)
    options.add_initializer("unused", value)
    assert_product(session_of(ort, PRODUCT, options, w=W), -W)


def test_an_initializer_is_copied_and_must_fit():
    options, weight = dougong.SessionOptions(), -W
    options.add_initializer("w", dougong.OrtValue.ortvalue_from_numpy(weight))
    session = session_of(dougong, PRODUCT, options, w=W)
    weight[...] = 0
    assert_product(session, -W)

    options.add_initializer("w", dougong.OrtValue.ortvalue_from_numpy(X))
    with pytest.raises(dougong.Error, match=r'"w".*\[4, 5000\].*\[3, 4\]'):
        session_of(dougong, PRODUCT, options, w=W)


def test_external_initializers(ort, without_weights):
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(-W)
    options.add_external_initializers(["w"], [value])
    assert_product(ort.InferenceSession(without_weights, options), -W)


def test_data_files_in_memory(ort, state, without_weights):
    options, content = ort.SessionOptions(), (-W).tobytes()
    options.add_external_initializers_from_files_in_memory(["weights.bin"], [content], [W.nbytes])
    assert_product(ort.InferenceSession(without_weights, options), -W)

    options = ort.SessionOptions()
    options.add_external_initializers_from_files_in_memory(["weights.bin"], [content], [8])
    with pytest.raises(state.Fail):
        ort.InferenceSession(without_weights, options)


def test_the_folder_of_data_files(ort, without_weights, tmp_path):
    options = ort.SessionOptions()
    key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(key, str(tmp_path))
    assert_product(ort.InferenceSession(without_weights, options), W)


# ---- optimized_model_filepath ----


def add_and_norm():
    text = "g (float[3,4] x) => (float[3,4] y) { s = Add(x, x) y = LayerNormalization(s, a, b) }"
    return parse(text, a=randn(4), b=randn(4)), {"x": X}


def experts():
    inputs = [X, randn(3, 2), randn(2, 8, 4), None, randn(2, 4, 8, seed=1)]
    return node_model("MoE", inputs, constants=[2, 4], domain="com.microsoft", k=1)


def test_the_optimized_model_warns_only_of_its_name(tmp_path, monkeypatch, recwarn):
    monkeypatch.setenv("DOUGONG_OPTIONS", "quantize=int8")
    options = dougong.SessionOptions(optimized_model_filepath=str(tmp_path / "cache.ort"))
    session_of(dougong, PRODUCT.replace(",4]", ",64]"), options, w=randn(64, 5000))
    assert ["written as ONNX" in str(warning.message) for warning in recwarn] == [True]
    dougong.InferenceSession(options.optimized_model_filepath)


@pytest.mark.parametrize("build", [add_and_norm, experts])
def test_onnxruntime_loads_the_optimized_model(build, tmp_path):
    model, feeds = build()
    options, path = dougong.SessionOptions(), tmp_path / "optimized.onnx"
    options.optimized_model_filepath = str(path)
    session = dougong.InferenceSession(model.SerializeToString(), options)
    assert_same(run_onnxruntime(onnx.load(path), feeds), session.run(None, feeds))
    assert ops_after(dougong.InferenceSession(path)) == ops_after(session)


def test_the_optimized_models_path_may_be_bytes(ort, tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath = bytes(tmp_path / "optimized.onnx")
    ort.InferenceSession(add_and_norm()[0].SerializeToString(), options)
    assert (tmp_path / "optimized.onnx").exists()


def test_a_copy_that_would_lack_its_weights_is_refused(tmp_path):
    onnx.save(experts()[0], tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    options = dougong.SessionOptions(optimized_model_filepath=str(tmp_path / "optimized.onnx"))
    with pytest.raises(dougong.Error, match=r"optimized\.onnx.* holds its own weights"):
        dougong.InferenceSession(tmp_path / "model.onnx", options)
    assert not (tmp_path / "optimized.onnx").exists()


# ---- OrtValue and IOBinding ----


def test_ortvalue(ort):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    facts = value.shape(), value.data_type(), value.element_type(), value.tensor_size_in_bytes()
    assert facts == ([3, 4], "tensor(float)", 1, 48)
    assert (value.data_ptr(), value.device_name()) == (array.ctypes.data, "cpu")
    assert value.is_tensor() and value.has_value() and not value.is_tensor_sequence()

    value.update_inplace(-X)
    assert_same([array, value.numpy(), np.asarray(value)], [-X] * 3)
    with pytest.raises(RuntimeError):
        value.update_inplace(X[0])
    for source in array, array.__dlpack__():
        assert ort.OrtValue.from_dlpack(source).data_ptr() == value.data_ptr()

    assert ort.OrtValue.ortvalue_from_shape_and_type([2, 0], np.int64).shape() == [2, 0]
    assert ort.OrtValue.ortvalue_from_shape_and_type([2], 10).data_type() == "tensor(float16)"


def test_runs_take_ortvalues(ort):
    text = "g (bfloat16[3,4] x) => (float[3,4] y) { y = Cast<to=1>(x) }"
    session, narrow = session_of(ort, text), X.astype(ml_dtypes.bfloat16)
    bits = narrow.view(np.uint16)
    feeds = {"x": ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)}
    (value,) = session.run_with_ort_values(None, feeds)
    assert_same([value.numpy(), *session.run(None, feeds)], [narrow.astype(np.float32)] * 2)


def test_iobinding(ort):
    session, x, z = session_of(ort, COUNTER), X[0].copy(), np.zeros(4, np.float32)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("step", X[1])
    binding.bind_output("z", "cpu", 0, onnx.TensorProto.FLOAT, z.shape, z.ctypes.data)
    binding.bind_output("y")
    x += 1  # bound, not copied
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)

    y = x + X[1]
    assert_same([z, *binding.copy_outputs_to_cpu()], [-y, -y, y])
    assert binding.get_outputs()[0].data_ptr() == z.ctypes.data
    with pytest.raises(RuntimeError):
        binding.bind_cpu_input("other", x)
    binding.clear_binding_inputs()
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)


def test_one_buffer_is_an_input_and_an_output(ort):
    session, total = session_of(ort, COUNTER), ort.OrtValue.ortvalue_from_numpy(X[0].copy())
    binding = ort.IOBinding(session)
    binding.bind_ortvalue_input("x", total)
    binding.bind_cpu_input("step", X[1])
    binding.bind_ortvalue_output("y", total)
    for _ in range(3):
        session.run_with_iobinding(binding)
    assert_same(total.numpy(), X[0] + 3 * X[1])


def test_no_other_device():
    with pytest.raises(dougong.Error, match='"cuda" is not provided'):
        dougong.OrtValue.ortvalue_from_numpy(X, "cuda")
    with pytest.raises(ValueError, match="null"):
        session_of(dougong, COUNTER).io_binding().bind_input("x", "cpu", 0, np.float32, [4], 0)


# ---- Stopping, running in the background, and profiling ----


def endless(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2  # ONNX Runtime's run_async needs a pool
    return session_of(ort, ENDLESS, options, yes=True), {
        "n": np.array(2**62),
        "x": X[0, :1].reshape(()),
    }


def test_terminate(ort, state):
    (session, feeds), options = endless(ort), ort.RunOptions()
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    for _ in "during", "before":
        with pytest.raises(state.Fail, match="terminate flag"):
            session.run(None, feeds, options)
    options.terminate = False
    assert_same(session.run(None, {**feeds, "n": np.array(1)}, options), [np.sin(feeds["x"])])


def test_run_async(ort):
    (session, feeds), options, calls = endless(ort), ort.RunOptions(), queue.Queue()
    short = {**feeds, "n": np.array(1)}
    session.run_async(["y"], short, lambda *call: calls.put(call), "first")
    results, user_data, message = calls.get(timeout=60)
    assert (user_data, message) == ("first", "")
    assert_same(results, [np.sin(feeds["x"])])

    session.run_async(["y"], feeds, lambda *call: calls.put(call), "second", options)
    time.sleep(0.05)
    options.terminate = True
    results, user_data, message = calls.get(timeout=60)
    assert (results, user_data) == ([], "second") and "terminate flag" in message


def test_profiling(ort, tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    session = session_of(ort, PRODUCT, options, w=W)
    for _ in range(2):
        assert_product(session, W)
    name = session.end_profiling()
    assert [str(path) for path in tmp_path.glob("trace_*.json")] == [name]
    assert session.get_profiling_start_time_ns() > 0

    with open(name) as file:
        events = json.load(file)
    runs = [event for event in events if event["name"] == "model_run"]
    steps = [event for event in events if event["cat"] == "Node"]
    assert [step["name"] for step in steps] == ["y_kernel_time"] * 2
    for run, step in zip(runs, steps, strict=True):
        assert run["ts"] <= step["ts"] <= step["ts"] + step["dur"] <= run["ts"] + run["dur"] + 1
        assert step["args"]["op_name"] and step["args"]["provider"] == "CPUExecutionProvider"
    assert session_of(ort, PRODUCT, w=W).end_profiling() == ""


@pytest.mark.parametrize("step", [1, 2], ids=["dense", "strided"])
def test_a_binding_that_is_run_again_reads_and_writes_its_buffers_anew(step):
    session = open_session(parse("g (float[4] x) => (float[4] y) { y = Neg(x) }"))
    x, y = np.zeros(4 * step, np.float32)[::step], np.zeros(4, np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_ortvalue_output("y", dougong.OrtValue.ortvalue_from_numpy(y))
    for value in range(1, 6):
        x[:] = value
        session.run_with_iobinding(binding)
        assert y.tolist() == binding.copy_outputs_to_cpu()[0].tolist() == [-value] * 4
    binding.bind_cpu_input("x", np.full(4, 9, np.float32))
    session.run_with_iobinding(binding)
    assert y.tolist() == [-9] * 4
