"""Every family gives one process's logits on every kind of mesh, under a real mpirun.

One launch runs all the cases of a number of ranks: over shared memory, and again over TCP between
network namespaces.
"""

import functools

import gguf
import numpy as np
import pytest

import dougong
from helpers import rank_jobs
from helpers.checkpoints import FAMILIES, gguf_tensors, needs_transformers, tiny_model, write_gguf
from helpers.mpirun import hosts_or_skip, needs_mpi, on_ranks
from helpers.support import assert_same, fixture_path
from zoo.workloads import FIXTURES

pytestmark = [needs_mpi, needs_transformers]

MOE = [name for name, (own, _) in FAMILIES.items() if any("experts" in key for key in own)]
MESHES = {
    2: ["tp=2", "ep=2", "pp=2"],
    3: ["tp=3", "ep=3", "pp=3"],
    4: ["tp=4", "ep=4", "pp=4", "ep=2,tp=2", "pp=2,tp=2", "pp=2,ep=2", "dp=2,ep=2"],
}
# Rounding a product's input to int8, or the cache to float16, would magnify a last bit.
EXACT = {"precision": "float32", "cache": "float32"}


def cases_of(count, is_over_tcp):
    """(family, format, mesh). The slower link gets the MoE families alone."""
    return [
        (family, form, mesh)
        for family in (MOE if is_over_tcp else FAMILIES)
        for form in (["Q4_0"] if is_over_tcp else ["safetensors", "Q4_0"])
        for mesh in MESHES[count]
        if family in MOE or "ep" not in mesh
    ]


def model_for(family, count):
    """With a layer for each stage, and whole blocks of 32 for each rank. On 4 ranks, most families
    have fewer key heads than ranks. Many have experts that do not deal out evenly."""
    own = FAMILIES[family][0]
    heads = 6 if count == 3 else 4
    widths = {key: 32 * heads for key in own if key.endswith("intermediate_size")}
    return tiny_model(
        family,
        **widths,
        hidden_size=32 * heads,
        intermediate_size=32 * heads,
        num_attention_heads=heads,
        num_key_value_heads=heads if family == "deepseek_v3" else heads // 2,
        num_hidden_layers=own.get("num_hidden_layers", 4),
    )


def write_quantised(model, path):
    kind = gguf.GGMLQuantizationType.Q4_0
    matrices = {
        name: (gguf.quantize(np.ascontiguousarray(array), kind), kind)
        for name, array in gguf_tensors(model).items()
        if array.ndim > 1 and name.endswith("weight") and "gate_inp" not in name
    }
    write_gguf(model, path, tensors=matrices)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    @functools.cache
    def both_formats(family, count):
        folder, model = tmp_path_factory.mktemp(family), model_for(family, count)
        model.save_pretrained(folder / "safetensors")
        write_quantised(model, folder / "Q4_0")
        return folder

    return lambda family, form, count: both_formats(family, 3 if count == 3 else 4) / form


@pytest.fixture(scope="module")
def hosts():
    with hosts_or_skip(4) as made:
        yield made


@pytest.fixture(scope="module")
def sharded(checkpoint):
    @functools.cache
    def launch(count, hosts):
        cases = cases_of(count, hosts is not None)
        jobs = [(checkpoint(family, form, count), mesh, EXACT) for family, form, mesh in cases]
        by_rank = on_ranks(count, rank_jobs.sharded_logits, jobs, hosts=hosts)
        return dict(zip(cases, zip(*by_rank, strict=True), strict=True))

    return launch


@functools.cache
def one_process(path):
    return rank_jobs.logits_of_every_use(rank_jobs.opened(path, **EXACT))


def assert_as_one_process(by_rank, path):
    logits, bytes_sent = zip(*by_rank, strict=True)
    assert not isinstance(logits[0], str), logits[0]
    np.testing.assert_allclose(logits[0], one_process(path), rtol=0, atol=1e-4)
    assert len({one.tobytes() for one in logits}) == 1, "the ranks could choose different tokens"
    assert all(bytes_sent), "a rank took no part"


def every_case(is_over_tcp):
    rows = [(count, case) for count in MESHES for case in cases_of(count, is_over_tcp)]
    return pytest.mark.parametrize(("count", "case"), rows, ids=["-".join(row[1]) for row in rows])


@every_case(is_over_tcp=False)
def test_over_shared_memory(count, case, sharded, checkpoint):
    assert_as_one_process(sharded(count, None)[case], checkpoint(*case[:2], count))


@every_case(is_over_tcp=True)
def test_between_hosts(count, case, sharded, checkpoint, hosts):
    assert_as_one_process(sharded(count, hosts)[case], checkpoint(*case[:2], count))


def test_rounded_inputs_cost_no_more_than_in_one_process(checkpoint):
    """By default, GGUF's types run on other kernels, which round their inputs to int8."""
    cases = [(checkpoint(family, "Q4_0", 3), mesh, {}) for family in MOE for mesh in MESHES[3]]
    by_rank = on_ranks(3, rank_jobs.sharded_logits, cases)
    for (path, mesh, _), *results in zip(cases, *by_rank, strict=True):
        alone = rank_jobs.logits_of_every_use(rank_jobs.opened(path))
        ours, usual = (np.median(abs(one - one_process(path))) for one in (results[0][0], alone))
        assert 0 < ours < 2 * usual, (path, mesh)
        assert len({logits.tobytes() for logits, _ in results}) == 1


def test_onnx_models_between_hosts(hosts):
    chosen = [one for one in FIXTURES if one.name in ("bert-dynamo-sdpa", "mixtral-dynamo-top2")]
    cases = [(fixture_path(one.name), "dp=2,tp=2", one.feeds(5, 19)) for one in chosen]
    for outputs in on_ranks(4, rank_jobs.session_outputs, cases, hosts=hosts):
        for (path, _, feeds), actual in zip(cases, outputs, strict=True):
            assert_same(actual, dougong.InferenceSession(path).run(None, feeds), atol=1e-4)
