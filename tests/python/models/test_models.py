"""Whole models, as PyTorch's exporters write them, against ONNX Runtime.

`make test` runs the tiny exports in tests/fixtures; `make test-models` runs the full-size ones.
"""

from pathlib import Path

import numpy as np
import onnx
import pytest

import dougong
from helpers.support import (
    assert_same,
    fixture_path,
    open_session,
    ops_after,
    run_dougong,
    run_onnxruntime,
)
from zoo.workloads import FIXTURES, FULL_SIZE

TESTS = Path(__file__).parents[2]
EXAMPLES = TESTS.parent / "examples"

# The first shape comes again, when its plan is in the cache.
SHAPES = [(2, 16), (1, 1), (5, 33), (1, 80), (3, 7), (2, 16)]


@pytest.fixture(
    scope="module",
    params=[*FIXTURES, *(pytest.param(one, marks=pytest.mark.full_size) for one in FULL_SIZE)],
    ids=lambda workload: workload.name,
)
def workload(request):
    return request.param


@pytest.fixture(scope="module")
def model(workload):
    if workload in FIXTURES:
        return onnx.load(fixture_path(workload.name))
    return onnx.load(workload.cached_export())


@pytest.fixture(scope="module")
def session(model):
    return open_session(model, threads=2)


@pytest.fixture(scope="module")
def cases(workload, model):
    """Feeds with ragged masks, each with ONNX Runtime's outputs."""
    all_feeds = [workload.feeds(*shape) for shape in SHAPES]
    return [(feeds, run_onnxruntime(model, feeds)) for feeds in all_feeds]


def assert_agrees(actual, expected):
    assert_same(actual, expected, rtol=0, atol=1e-4)


def test_one_session_runs_every_shape(session, cases):
    for feeds, expected in cases:
        assert_agrees(session.run(None, feeds), expected)


def test_the_graph_runs_as_written(model, cases):
    plain = open_session(model, optimize=False)
    assert "FusedAttention" not in ops_after(plain)
    for feeds, expected in cases:
        assert_agrees(plain.run(None, feeds), expected)


def test_a_fully_masked_row(workload, model, session):
    feeds = workload.feeds(3, 20)
    feeds["attention_mask"][1] = 0
    assert_agrees(session.run(None, feeds), run_onnxruntime(model, feeds))


def test_every_layer_is_fused(workload, session):
    ops = ops_after(session)
    assert ops["FusedAttention"] == workload.layers
    assert not ops.keys() & {"IsNaN", "ReduceMean", "Erf", "Gelu", "GroupedMatmul"}
    assert "MoeInitRoutingV3" not in ops
    assert ops.get("Softmax", 0) == (workload.layers if workload.has_experts else 0)
    assert ops.get("GroupedLinear", 0) == (2 * workload.layers if workload.has_experts else 0)


def test_threads_do_not_change_a_bit(workload, model, session):
    feeds = workload.feeds(16, 77)  # enough work to be shared out, even in the tiny models
    assert_same(session.run(None, feeds), run_dougong(model, feeds, threads=1), rtol=0, atol=0)


def test_a_saved_model_loads_to_the_same_results(workload, session, cases, tmp_path):
    path = tmp_path / "saved.onnx"
    session.save(path)
    onnx.checker.check_model(path)
    reloaded = dougong.InferenceSession(path)
    assert ops_after(reloaded)["FusedAttention"] == workload.layers
    for feeds, expected in cases:
        assert_agrees(reloaded.run(None, feeds), expected)


def test_the_demo_sorts_its_digits():
    digits = np.load(EXAMPLES / "digits.npy")
    sorter = dougong.InferenceSession(EXAMPLES / "sorter.onnx")
    assert_same(sorter.run(None, {"digits": digits}), [np.sort(digits)])
