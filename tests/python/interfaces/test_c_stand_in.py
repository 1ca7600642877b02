"""libonnxruntime.so does what ONNX Runtime's own does, and the loader takes it in its place."""

import ctypes
import os
import re
import subprocess
from ctypes import c_char_p, c_void_p
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import dougong
from helpers.support import BUILD, ROOT, assert_same, fixture_path, node_model, parse, randn

OURS = BUILD / "dougong-ort" / "libonnxruntime.so"
THEIRS = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*"))
INTERFACE = ROOT / "ort" / "interface"
EXAMPLE = BUILD / "examples" / "run_as_onnxruntime"
MODEL = ROOT / "examples" / "sorter.onnx"
SORTED = "1 1 2 3 4 5 6 9\n"
NOT_IMPLEMENTED, INT64 = 9, 7

# Each slot's name, and its answer if it is not served.
SLOTS = [
    (served or unserved, answer)
    for served, unserved, answer in re.findall(
        r"^SERVED\([^,]+,\s*(\w+)|^UNSERVED\((\w+), (\w+)",
        (INTERFACE / "slots.h").read_text(),
        re.M,
    )
]
VERSION = int(re.search(r"API_VERSION (\d+)", (INTERFACE / "onnxruntime_c_api.h").read_text())[1])

needs_as_new_an_oracle = pytest.mark.skipif(
    int(onnxruntime.__version__.split(".")[1]) < VERSION, reason="ONNX Runtime is older"
)


def run(*words, **environment):
    environment = {**os.environ, **{name: str(value) for name, value in environment.items()}}
    return subprocess.run(words, capture_output=True, text=True, cwd=ROOT, env=environment)


@needs_as_new_an_oracle
@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("tests/ort/test_*.c")))
def test_the_c_tests_pass_on_onnx_runtime_too(name):
    done = run(BUILD / "tests" / "ort" / f"ort_{name}", LD_PRELOAD=THEIRS, LD_DEBUG="bindings")
    assert done.returncode == 0, re.sub(r".*binding file.*\n", "", done.stdout + done.stderr)
    assert f"to {THEIRS} [0]: normal symbol `OrtGetApiBase'" in done.stderr


@needs_as_new_an_oracle
@pytest.mark.parametrize(
    "nodes",
    [
        "sorted = Abs(digits, digits)",
        "sorted = Abs<absent = 1>(digits)",
        "sorted = Sigmoid(digits)",
        "sorted = Concat<axis = 2>(digits, digits)",
        "sorted = Gather(digits, digits)",
        "t = Transpose(digits)\n sorted = Concat<axis = 0>(digits, t)",
        "sorted = MatMul(digits, digits)",
    ],
)
def test_a_bad_model_has_the_same_error_code(nodes, tmp_path):
    model = parse(f"bad (int64[m, n] digits) => (int64[?, ?] sorted) {{ {nodes} }}")
    path = tmp_path / "bad.onnx"
    path.write_bytes(model.SerializeToString())
    ours, theirs = (
        re.search(r"^error \d+", run(EXAMPLE, path, LD_PRELOAD=library).stderr, re.M)[0]
        for library in (OURS, THEIRS)
    )
    assert ours == theirs


@pytest.fixture(scope="module")
def call():
    """Calls a slot of our table. Its result is a status, unless `result` says otherwise."""
    get_base = ctypes.CDLL(str(OURS)).OrtGetApiBase
    get_base.restype = ctypes.POINTER(ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), ctypes.c_uint32))
    table = dict(zip(dict(SLOTS), get_base()[0](VERSION)[: len(SLOTS)], strict=True))
    assert all(table.values())

    def call(name, *arguments, result=c_void_p):
        return ctypes.CFUNCTYPE(result, *[c_void_p] * len(arguments))(table[name])(*arguments)

    return call


def create(call, name, *arguments):
    made = c_void_p()
    assert call(name, *arguments, ctypes.byref(made)) is None
    return made


def test_every_slot_that_is_not_served_gives_its_answer(call):
    for name, answer in SLOTS:
        if answer == "REFUSED":
            status = call(name)
            assert call("GetErrorCode", status, result=ctypes.c_int) == NOT_IMPLEMENTED
            assert call("GetErrorMessage", status, result=c_char_p).split()[0] == name.encode()
            call("ReleaseStatus", status)
        elif answer:
            assert call(name, result=c_char_p) == (b"" if answer == "NO_TEXT" else None)


@needs_as_new_an_oracle
def test_onnx_runtime_loads_the_optimized_model(call, tmp_path):
    env, options = create(call, "CreateEnv", 2, b""), create(call, "CreateSessionOptions")
    call("SetOptimizedModelFilePath", options, bytes(tmp_path / "saved.onnx"))
    call("ReleaseSession", create(call, "CreateSession", env, bytes(MODEL), options))
    assert run(EXAMPLE, tmp_path / "saved.onnx", LD_PRELOAD=THEIRS).stdout == SORTED


def test_onnx_runtime_loads_an_optimized_model_of_experts(call, tmp_path):
    inputs = [randn(3, 4), randn(3, 2), randn(2, 8, 4), None, randn(2, 4, 8, seed=1)]
    model, feeds = node_model("MoE", inputs, constants=[2, 4], domain="com.microsoft", k=1)
    path, saved = tmp_path / "experts.onnx", tmp_path / "saved.onnx"
    path.write_bytes(model.SerializeToString())
    env, options = create(call, "CreateEnv", 2, b""), create(call, "CreateSessionOptions")
    call("SetOptimizedModelFilePath", options, bytes(saved))
    call("ReleaseSession", create(call, "CreateSession", env, bytes(path), options))
    results = [onnxruntime.InferenceSession(file).run(None, feeds) for file in (saved, path)]
    assert_same(*results)


@pytest.mark.parametrize("count", [-1, 1000])
def test_any_number_of_threads(call, count):
    env, options = create(call, "CreateEnv", 2, b""), create(call, "CreateSessionOptions")
    call("SetIntraOpNumThreads", options, count)
    call("ReleaseSession", create(call, "CreateSession", env, bytes(MODEL), options))


def test_a_config_entry_has_priority_over_the_environment(call, monkeypatch):
    monkeypatch.setenv("DOUGONG_OPTIONS", "memory_limit=1K")
    env, options = create(call, "CreateEnv", 2, b""), create(call, "CreateSessionOptions")
    call("AddSessionConfigEntry", options, b"dougong.memory_limit", b"1G")
    assert create(call, "CreateSession", env, bytes(MODEL), options)


def run_on_integers(call, model, feeds, output, shape):
    """Gives one output of float32."""
    env, memory = create(call, "CreateEnv", 3, b""), create(call, "CreateCpuMemoryInfo", 0, 0)
    session = create(call, "CreateSession", env, bytes(model), None)
    names = (c_char_p * len(feeds))(*map(str.encode, feeds))
    values = (c_void_p * len(feeds))()
    for i, x in enumerate(feeds.values()):
        tensor = x.ctypes.data, x.nbytes, x.ctypes.shape, x.ndim, INT64
        values[i] = create(call, "CreateTensorWithDataAsOrtValue", memory, *tensor)
    y = create(call, "Run", session, None, names, values, len(feeds), (c_char_p * 1)(output), 1)
    data = ctypes.cast(create(call, "GetTensorMutableData", y), ctypes.POINTER(ctypes.c_float))
    return np.ctypeslib.as_array(data, shape)


@pytest.mark.filterwarnings("ignore:bfloat16-products was asked for")
@pytest.mark.parametrize("others", [{}, {"quantize": "int8"}, {"precision": "bfloat16"}], ids=str)
def test_the_environment_skips_padding_and_narrows(call, others, monkeypatch):
    model, options = fixture_path("bert-dynamo-sdpa"), {"skip_padding": 1, **others}
    mask = np.tri(3, 12, 9, dtype=np.int64)
    feeds = {"input_ids": 5 * mask, "attention_mask": mask, "token_type_ids": 0 * mask}
    expected = dougong.InferenceSession(model, options=options).run(None, feeds)[0]

    monkeypatch.setenv("DOUGONG_OPTIONS", ",".join(f"{k}={v}" for k, v in options.items()))
    y = run_on_integers(call, model, feeds, b"last_hidden_state", expected.shape)
    np.testing.assert_array_equal(y, expected)
    np.testing.assert_array_equal(y.any(axis=2), mask)


@pytest.mark.parametrize(("severity", "n_heard"), [(2, 1), (3, 0)])
def test_a_custom_logger_hears_warnings(call, severity, n_heard, tmp_path, monkeypatch):
    (tmp_path / "switches.json").write_text('{"Switch": {"GraphFusion": {"AbsentPass": "off"}}}')
    monkeypatch.setenv("DOUGONG_OPTIONS", f"fusion_switch_file={tmp_path / 'switches.json'}")
    heard = []

    @ctypes.CFUNCTYPE(None, c_void_p, ctypes.c_int, *[c_char_p] * 4)
    def log(context, level, category, log_id, location, message):
        heard.append((context, level, log_id, b"AbsentPass" in message))

    env = create(call, "CreateEnvWithCustomLogger", log, 7, severity, b"mine")
    call("ReleaseSession", create(call, "CreateSession", env, bytes(MODEL), None))
    assert heard == [(7, 2, b"mine", True)] * n_heard


def test_it_exports_what_onnx_runtime_does_without_versions():
    def exports(library):
        return set(re.findall(r" T (\S+)", run("nm", "--dynamic", library).stdout))

    assert exports(OURS) == {name.partition("@")[0] for name in exports(THEIRS)}


@pytest.mark.parametrize(
    "environment", [{"LD_PRELOAD": OURS}, {"LD_LIBRARY_PATH": OURS.parent}], ids=" ".join
)
def test_a_program_that_was_linked_with_onnx_runtime_runs_on_dougong(environment, tmp_path):
    program = tmp_path / "program"
    source = ROOT / "examples" / "run_as_onnxruntime.c"
    subprocess.run(["cc", source, "-I", INTERFACE, THEIRS, "-o", program], check=True)
    assert "OrtGetApiBase@VERS_" in run("nm", "--dynamic", program).stdout
    assert run(program, MODEL, **environment).stdout == SORTED


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", None),
        ("kernels=reference, precision = float32 ,", None),
        ("kernels=tuned,memory_limit=1K", "memory_limit"),
        ("quantise=int8", 'DOUGONG_OPTIONS: unknown option "quantise"; did you mean "quantize"?'),
        ("int8", 'DOUGONG_OPTIONS: "int8" is not KEY=VALUE'),
    ],
)
def test_the_environment_sets_dougongs_options(options, message):
    done = run(EXAMPLE, MODEL, DOUGONG_OPTIONS=options)
    assert message in done.stderr if message else done.stdout == SORTED
