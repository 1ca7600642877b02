"""Builds small models, runs them on Dougong and on the oracles, and compares the results.

model = parse("g (float[N,4] x) => (float[N,2] y) { y = MatMul(x, w) }", w=randn(4, 2))
session = check(model, {"x": randn(3, 4)})
assert refused_by(session, "some-pass") == ["some-guard"]
"""

import os
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

import dougong

ROOT = Path(__file__).parents[3]
BUILD = Path(dougong.__file__).parents[2]
FIXTURE_FOLDER = ROOT / "tests" / "fixtures"
# Whether a test may skip for want of MPI or torch. In CI it runs regardless, and fails.
MAY_SKIP = os.environ.get("DOUGONG_REQUIRE_ALL") != "ON"

OPSET = 21
IR_VERSION = 10

# The default relative and absolute tolerance for each dtype. Any other dtype must match exactly.
TOLERANCES = {
    np.dtype(np.float64): 1e-10,
    np.dtype(np.float32): 1e-5,
    np.dtype(np.float16): 2e-3,
    np.dtype(ml_dtypes.bfloat16): 1.6e-2,
}


# ---- Models ----


def randn(*shape, dtype=np.float32, seed=0):
    """Normally distributed values, which depend only on the shape and the seed."""
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)


def unaligned(array):
    shifted = bytearray(b"\0" + array.tobytes())
    return np.frombuffer(shifted, array.dtype, offset=1).reshape(array.shape)


def fixture_path(name):
    """One of the tiny exported models."""
    return FIXTURE_FOLDER / f"{name}.onnx"


def _opsets(opset, nodes):
    others = sorted({node.domain for node in nodes} - {""})
    return [helper.make_opsetid("", opset), *(helper.make_opsetid(name, 1) for name in others)]


def finish_model(graph, initializers, opset=OPSET):
    for name, value in initializers.items():
        graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    opsets = _opsets(opset, graph.node)
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


def parse(text, initializers=None, /, *, opset=OPSET, **more_initializers):
    """A model from a graph in ONNX's text syntax, with numpy arrays as initializers.

    A node without a name is named after its first output.
    """
    graph = onnx.parser.parse_graph(text)
    for node in graph.node:
        node.name = node.name or node.output[0]
    return finish_model(graph, {**(initializers or {}), **more_initializers}, opset)


def node_model(op, inputs, *, constants=(), outputs=1, opset=OPSET, domain="", **attributes):
    """Returns a model of one node, and its feeds.

    `inputs` lists arrays, with None for an omitted one; they are named x0, x1... Those whose
    positions are in `constants` become initializers. The outputs are y0, y1..., without types.
    """
    names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
    arrays = {name: np.asarray(value) for name, value in zip(names, inputs, strict=True) if name}
    initializers = {names[i]: arrays[names[i]] for i in constants if names[i]}
    feeds = {name: array for name, array in arrays.items() if name not in initializers}
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, name="node", domain=domain, **attributes)],
        op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
    )
    return finish_model(graph, initializers, opset), feeds


def with_free_lengths(model, feeds):
    """All but the last axis of a float input of rank 3 or less, and every axis of the others."""
    for value in model.graph.input:
        dims = value.type.tensor_type.shape.dim
        is_data = feeds[value.name].dtype.kind == "f" and len(dims) <= 3
        for axis, dim in enumerate(dims[:-1] if is_data else dims):
            dim.dim_param = f"{value.name}_{axis}"
    return model, feeds


def to_nz(array, c0):
    *batch, rows, columns = array.shape
    padded = np.pad(array, [(0, 0)] * len(batch) + [(0, -rows % 16), (0, -columns % c0)])
    tiles = padded.reshape(*batch, padded.shape[-2] // 16, 16, padded.shape[-1] // c0, c0)
    return np.ascontiguousarray(np.moveaxis(tiles, -2, -4))


def mark_nz(proto, shape):
    helper.set_metadata_props(
        proto, {"dougong.format": "FRACTAL_NZ", "dougong.shape": ",".join(map(str, shape))}
    )


# ---- Running: each run_* returns the list of all outputs ----


def open_session(model, **keywords):
    return dougong.InferenceSession(model.SerializeToString(), **keywords)


def run_dougong(model, feeds, **keywords):
    return open_session(model, **keywords).run(None, feeds)


def run_reference(model, feeds):
    """Runs ONNX's reference evaluator."""
    from onnx.reference import ReferenceEvaluator  # slow to import, and not every test needs it

    with np.errstate(all="ignore"):
        return [np.asarray(output) for output in ReferenceEvaluator(model).run(None, feeds)]


def open_onnxruntime(path_or_bytes, *, exact_int8=False):
    """A session of ONNX Runtime that runs the graph as it is written.

    Without VNNI its MatMulInteger saturates. The cure, `exact_int8`, is a rewrite of the weights
    that it makes only among its other optimisations.
    """
    import onnxruntime  # slow to import, and not every test needs it

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    if exact_int8:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(path_or_bytes, options)


def run_onnxruntime(model, feeds):
    return open_onnxruntime(model.SerializeToString()).run(None, feeds)


def command(*arguments, status=0):
    """Runs the dougong command, checks its exit status, and returns the finished process."""
    words = [BUILD / "dougong", *map(str, arguments)]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done


# ---- Comparing ----


def assert_same(actual, expected, *, rtol=None, atol=None):
    """Compares two arrays, or two lists of them: dtype, shape, NaNs, infinities and values."""
    if expected is None:  # an optional without a value
        assert actual is None
        return
    if isinstance(expected, list | tuple):
        assert len(actual) == len(expected), f"{len(actual)} arrays, expected {len(expected)}"
        for one_actual, one_expected in zip(actual, expected, strict=True):
            assert_same(one_actual, one_expected, rtol=rtol, atol=atol)
        return

    expected = np.asarray(expected)
    assert actual.dtype == expected.dtype, f"dtype {actual.dtype}, expected {expected.dtype}"
    assert actual.shape == expected.shape, f"shape {actual.shape}, expected {expected.shape}"
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
        return
    tolerance = TOLERANCES.get(expected.dtype, 0)
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(
            actual.astype(wide),
            expected.astype(wide),
            rtol=tolerance if rtol is None else rtol,
            atol=tolerance if atol is None else atol,
            equal_nan=True,
        )


def assert_identical(actual, expected):
    """Compares two lists of arrays bit for bit."""
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        codes = f"u{got.itemsize}"
        np.testing.assert_array_equal(got.view(codes), np.asarray(wanted).view(codes))


def check(model, feeds, *, oracle=run_reference, rtol=None, atol=None, **keywords):
    """Asserts that Dougong agrees with the oracle and leaves the feeds alone; returns the session.

    Further keywords go to InferenceSession.
    """
    expected = oracle(model, feeds)
    before = {name: np.asarray(value).tobytes() for name, value in feeds.items()}
    session = open_session(model, **keywords)
    assert_same(session.run(None, feeds), expected, rtol=rtol, atol=atol)
    for name, value in feeds.items():
        assert np.asarray(value).tobytes() == before[name], f"the run wrote to input {name}"
    return session


# ---- Reports ----


def decisions(session, pass_name):
    """One pass's entries in the report."""
    return [entry for entry in session.report()["decisions"] if entry["pass"] == pass_name]


def applied(session, pass_name):
    """The decisions in which the pass rewrote the graph."""
    return [entry for entry in decisions(session, pass_name) if entry["applied"]]


def refused_by(session, pass_name):
    """The guard of each refusal; None where the pattern itself did not match."""
    return [entry.get("guard") for entry in decisions(session, pass_name) if not entry["applied"]]


def ops_after(session):
    """How many nodes of each operator are left after the passes."""
    return session.report()["ops_after"]
