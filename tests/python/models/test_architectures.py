"""Decoders with caches, and models of images and speech, against ONNX Runtime.

`make test` runs the tiny exports in tests/fixtures; `make test-models` runs the full-size ones.
"""

import onnx
import pytest

import dougong
from helpers.support import assert_identical, fixture_path, open_onnxruntime, ops_after
from helpers.whole_models import FLOAT16, FLOAT32, QUANTIZED, assert_agrees
from zoo.architectures import Decoder
from zoo.workloads import ARCHITECTURE_FIXTURES, FULL_SIZE_ARCHITECTURES

FULL_SIZE = [pytest.param(one, marks=pytest.mark.full_size) for one in FULL_SIZE_ARCHITECTURES]

# How many times attention occurs in a layer, where that is not once.
ATTENTIONS = {"t5-decoder": 2, "whisper-decoder": 2}


@pytest.fixture(
    scope="module", params=[*ARCHITECTURE_FIXTURES, *FULL_SIZE], ids=lambda workload: workload.name
)
def workload(request):
    return request.param


@pytest.fixture(scope="module")
def path(workload):
    if workload in ARCHITECTURE_FIXTURES:
        return fixture_path(workload.name)
    return workload.cached_export()


@pytest.fixture(scope="module")
def session(path):
    return dougong.InferenceSession(path, threads=2)


@pytest.fixture(scope="module")
def check(workload, path):
    oracle = open_onnxruntime(path, exact_int8=bool(workload.quantized_from))
    tolerance = FLOAT16 if workload.dtype == "float16" else FLOAT32
    if workload.quantized_from:
        tolerance = QUANTIZED
    return lambda session, feeds: assert_agrees(session, oracle, workload, feeds, tolerance)


def test_one_session_runs_every_shape(workload, session, check):
    for shape in [(1, 1), (3, 7), (1, 70), (2, 16)]:
        check(session, workload.feeds(*shape))
    if isinstance(workload, Decoder):
        check(session, workload.feeds(2, 5, past=33))


def test_the_graph_runs_as_written(workload, path, check):
    # No padding: in float16, a row that is masked throughout loses its scores to rounding.
    batch = 1 if workload.dtype == "float16" else 2
    check(dougong.InferenceSession(path, optimize=False), workload.feeds(batch, 9))


def test_every_attention_is_fused(workload, session):
    ops = ops_after(session)
    layers = workload.config.get("num_hidden_layers", 0)
    fused = ops.get("FusedAttention", 0) + ops.get("Attention", 0)
    assert fused == layers * ATTENTIONS.get(workload.name, 1)
    assert not ops.keys() & {"Softmax", "IsNaN"}


def test_threads_do_not_change_a_bit(workload, path, session):
    feeds = workload.feeds(4, 77)
    alone = dougong.InferenceSession(path, threads=1)
    assert_identical(session.run(None, feeds), alone.run(None, feeds))


def test_a_saved_model_loads_to_the_same_results(workload, session, check, tmp_path):
    session.save(tmp_path / "saved.onnx")
    onnx.checker.check_model(tmp_path / "saved.onnx")
    check(dougong.InferenceSession(tmp_path / "saved.onnx"), workload.feeds(2, 9))
