"""ONNX's own node tests, through dougong.backend.

A case passes, or is refused by an error that names something in it that Dougong lacks; that shows
as a skip. Select cases by name: pytest tests/python/ops/test_onnx_nodes.py -k softmax
"""

import fnmatch
import functools
import json
import os
import pickle
import warnings
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import dougong
from dougong import _library
from helpers.support import TOLERANCES, assert_same

# At least this share of the cases has nothing to excuse a refusal, and so must pass.
LEAST_SHARE = 0.9

LACKED_TYPES = {"STRING", "FLOAT8E4M3FNUZ", "FLOAT8E5M2FNUZ", "INT2", "UINT2"}

# Features that are refused on purpose: how the cases' names start, and a word of the refusal.
UNSUPPORTED_FEATURES = {
    "test_batchnorm_*_training_mode": "running_mean",
    "test_training_dropout": "training",
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "ceil_mode",
    "test_scan_sum": "opset 8",  # whose Scan has a batch axis and sequence lengths
    "test_groupedmatmul_float64_int??": "float64",
}

# These cases spell out log(sum(exp(x))) and expect the logarithm of a sum that rounds to 1 in the
# graph's own dtype. They are compared to within one step at 1.
ROUNDED_BY_THE_GRAPH = "test_logsoftmax_small_log_probability_*_expanded*"
# These expect the rounding errors of numpy's float32 transform where the exact result is 0.
ROUNDED_BY_NUMPY = "test_dft_inverse*"
# These expect the numbers that numpy happened to draw. test_random.py checks the distributions.
DRAWN_BY_NUMPY = "test_bernoulli*"


# ---- The cases ----


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_nodes(attribute.g)


def edge_dtypes(graph):
    types = [value.type for value in (*graph.input, *graph.output)]
    return {TensorProto.DataType.Name(kind.tensor_type.elem_type) for kind in types}


def write_archive(path):
    """The onnx package computes its cases on import, which takes seconds, so they are kept."""
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    partial = path.with_suffix(f".{os.getpid()}")
    with zipfile.ZipFile(partial, "w") as archive:
        index = {}
        for case in cases:
            graph = case.model.graph
            index[case.name] = {
                "ops": sorted({node.op_type for node in all_nodes(graph)}),
                "types": sorted(edge_dtypes(graph)),
            }
            content = (case.model, case.data_sets, case.rtol, case.atol)
            archive.writestr(case.name, pickle.dumps(content))
        archive.writestr("index.json", json.dumps(index))
    partial.replace(path)


@functools.cache
def open_cases(config):
    """Returns the archive of cases, and each one's operators and dtypes by name."""
    path = config.cache.mkdir("onnx_nodes") / f"onnx-{onnx.__version__}-numpy-{np.__version__}.zip"
    if not path.exists():
        write_archive(path)
    archive = zipfile.ZipFile(path)
    return archive, json.loads(archive.read("index.json"))


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        _, index = open_cases(metafunc.config)
        metafunc.parametrize("name", sorted(index))


# ---- What excuses a refusal ----


@functools.cache
def is_implemented(op):
    if op == "Constant":  # the reader makes it a weight, so the table has no such operator
        return True
    try:
        description = _library.call_for_text(_library.lib.dg_describe_ops, op.encode())
    except dougong.Error:
        return False
    return description.startswith(f"{op} (ai.onnx")  # ONNX's BitCast is not CANN's Bitcast


def excuses(name, uses):
    missing_ops = [op for op in uses["ops"] if not is_implemented(op)]
    features = [
        word for start, word in UNSUPPORTED_FEATURES.items() if fnmatch.fnmatch(name, f"{start}*")
    ]
    return missing_ops + [dtype for dtype in uses["types"] if dtype in LACKED_TYPES] + features


def mentions(message, word):
    """ONNX's FLOAT8E4M3FN is Dougong's float8_e4m3fn."""
    return word.lower().replace("_", "") in message.lower().replace("_", "")


# ---- The tests ----


def as_arrays(values):
    return [numpy_helper.to_array(v) if isinstance(v, TensorProto) else v for v in values]


def test_case(name, pytestconfig):
    archive, index = open_cases(pytestconfig)
    model, data_sets, rtol, atol = pickle.loads(archive.read(name))
    for inputs, expected in data_sets:
        try:
            actual = dougong.backend.run_model(model, as_arrays(inputs))
        except dougong.Error as error:
            for word in excuses(name, index[name]):
                if mentions(str(error), word):
                    pytest.skip(f"refused by name: {word}")
            raise
        for result, wanted in zip(actual, as_arrays(expected), strict=True):
            if fnmatch.fnmatch(name, ROUNDED_BY_THE_GRAPH):
                atol = float(np.finfo(wanted.dtype).eps)
            if fnmatch.fnmatch(name, ROUNDED_BY_NUMPY):
                atol = 1e-6
            if fnmatch.fnmatch(name, DRAWN_BY_NUMPY):
                assert set(result.flat) <= {0, 1}
                atol = 1
            # ONNX's default tolerance is finer than one step of a 16-bit float.
            step = TOLERANCES.get(getattr(result, "dtype", None), 0)
            assert_same(result, wanted, rtol=max(rtol, step), atol=atol)


def test_enough_cases_must_pass(pytestconfig):
    _, index = open_cases(pytestconfig)
    assert sum(not excuses(name, uses) for name, uses in index.items()) >= LEAST_SHARE * len(index)
