"""Pipeline stages on a mesh of threads: ONNX graphs and checkpoints, against one process."""

import copy
import ctypes
import math
import threading

import numpy as np
import onnx
import pytest

import dougong
from helpers.checkpoints import TOKENS, needs_transformers, tiny_model
from helpers.sharded import Mesh, run_sharded
from helpers.support import (
    assert_same,
    command,
    fixture_path,
    ops_after,
    parse,
    randn,
    run_reference,
)
from zoo.workloads import FIXTURES

MESHES = [{"pp": 2}, {"pp": 4}, {"pp": 2, "tp": 2}, {"dp": 2, "pp": 3}, {"dp": 2, "ep": 2, "pp": 2}]


@pytest.mark.parametrize("axes", MESHES, ids=str)
@pytest.mark.parametrize("workload", FIXTURES, ids=lambda workload: workload.name)
def test_stages_agree_and_keep_the_fusions(workload, axes):
    alone = dougong.InferenceSession(fixture_path(workload.name), threads=1)
    with Mesh(fixture_path(workload.name), axes, auto=True) as mesh:
        for shape in [(4, 16), (1, 1), (3, 9)]:
            feeds = workload.feeds(*shape)
            assert_same(mesh.run(feeds), alone.run(None, feeds), atol=1e-4)

    ops = [ops_after(session) for session in mesh.sessions]
    copies = mesh.count // axes["pp"]
    assert sum(each.get("FusedAttention", 0) for each in ops) == copies * workload.layers


@pytest.mark.parametrize("axes", MESHES, ids=str)
def test_each_stage_sends_what_the_plan_says(axes):
    workload = next(one for one in FIXTURES if one.name == "bert-dynamo-sdpa")
    path, dims = fixture_path(workload.name), {"batch": 4, "sequence": 16}
    stages = dougong.spmd.plan(path, axes, auto=True, dims=dims)["stages"]
    with Mesh(path, axes, auto=True, dims=dims) as mesh:
        mesh.run(workload.feeds(4, 16))
        sent = np.reshape(mesh.bytes_sent(), list(axes.values()))
    by_stage = np.moveaxis(sent, list(axes).index("pp"), 0).reshape(len(stages), -1)
    assert by_stage.max(axis=1).tolist() == [stage["sent_bytes_per_rank"] for stage in stages]


# ---- Small graphs ----


def chain(signature, *, middle="c = MatMul(b, w1)", end="y = MatMul(c, w2)", **more):
    """Three products, and so at most three stages."""
    weights = {f"w{i}": randn(6, 6) + i for i in range(3)}
    return parse(f"g {signature} {{ b = MatMul(x, w0)\n {middle}\n {end} }}", **weights | more)


PLAIN = chain("(float[N,6] x) => (y)")


def stages_of(model, n_stages):
    return dougong.spmd.plan(model.SerializeToString(), {"pp": n_stages})["stages"]


def test_stages_end_where_few_bytes_cross_and_share_the_weights():
    layer = "h{0} = MatMul(x{0}, up{0})\n r{0} = Relu(h{0})\n d{0} = MatMul(r{0}, down{0})\n"
    body = "".join((layer + "x{1} = Add(x{0}, d{0})\n").format(i, i + 1) for i in range(4))
    widths = [96, 32, 32, 32]
    weights = {f"up{i}": randn(8, width) + i for i, width in enumerate(widths)}
    weights |= {f"down{i}": randn(width, 8) + i for i, width in enumerate(widths)}
    stages = stages_of(parse(f"g (float[N,8] x0) => (x4) {{ {body} }}", **weights), 2)
    assert [stage["sends"] for stage in stages] == [["x1"], []]
    assert [stage["weight_bytes_per_rank"] for stage in stages] == [2 * 96 * 8 * 4] * 2


def test_a_tied_embedding_is_once_in_the_first_stage_and_once_in_the_last():
    model = parse(
        """g (int64[N] ids) => (y) {
        a = Gather(table, ids)
        b = MatMul(a, w)
        head = Transpose(table)
        y = MatMul(b, head)
    }""",
        table=randn(4096, 8),
        w=randn(8, 8),
    )
    weights = [stage["weight_bytes_per_rank"] for stage in stages_of(model, 3)]
    assert weights == [4096 * 8 * 4, 8 * 8 * 4, 4096 * 8 * 4]


def test_too_many_stages_are_refused_with_the_numbers():
    with pytest.raises(dougong.Error, match=r"pp=4 asks for 4 .* at most 3: it has 2 narrow"):
        stages_of(PLAIN, 4)


@pytest.mark.parametrize("rows", [0, 5])
@pytest.mark.parametrize(
    ("outputs", "end", "sends"),
    [
        ("y", "s = Sin(x)\n d = Mul(c, s)\n y = Gemm(d, w2, s)", [["b"], ["d"]]),
        ("y", "d = MatMul(c, w2)\n s = Shape(b)\n y = Expand(d, s)", [["b"], ["c"]]),
        ("b, c, y, s", "y = MatMul(c, w2)\n s = Sin(x)", [["b"], ["c"]]),
        ("y", "d = MatMul(c, w2)\n y = NonZero(d)", [["b"], ["c"]]),
    ],
    ids=["recomputed", "only-a-shape", "early-outputs", "shapes-from-data"],
)
def test_what_crosses_between_stages(outputs, end, sends, rows):
    model, feeds = chain(f"(float[N,6] x) => ({outputs})", end=end), {"x": randn(rows, 6)}
    outputs = run_sharded(model, feeds, {"pp": 3}, most_bytes=24)
    assert_same(outputs, run_reference(model, feeds), atol=1e-3)
    assert [stage["sends"] for stage in stages_of(model, 3)[:2]] == sends


def test_a_value_is_passed_on_by_the_stages_that_it_skips():
    middle, end = "m = MatMul(x, w3)\n c = MatMul(m, w1)", "y = Gemm(c, w2, b)"
    model = chain("(float[N,6] x) => (y)", middle=middle, end=end, w3=randn(6, 6) + 3)
    feeds = {"x": randn(3, 6)}
    assert [stage["sends"] for stage in stages_of(model, 3)] == [["b"], ["b", "c"], []]
    assert_same(run_sharded(model, feeds, {"pp": 3}), run_reference(model, feeds), atol=1e-3)


def test_no_stage_ends_where_a_shape_depends_on_data():
    middle = "kept = Compress<axis = 0>(b, keep)\n c = MatMul(kept, w1)"
    model = chain("(float[N,6] x, bool[N] keep) => (y)", middle=middle)
    feeds = {"x": randn(3, 6), "keep": np.array([True, False, True])}
    assert stages_of(model, 2)[0]["sends"] == ["b"]
    assert_same(run_sharded(model, feeds, {"pp": 2}), run_reference(model, feeds), atol=1e-3)
    with pytest.raises(dougong.Error, match="at most 2"):
        stages_of(model, 3)


def test_a_value_that_is_cut_goes_block_to_block():
    feeds = {"x": randn(5, 6)}
    with Mesh(PLAIN, {"pp": 3, "dp": 2}, {"x": "dp,-"}) as mesh:
        assert_same(mesh.run(feeds), run_reference(PLAIN, feeds), atol=1e-3)
        assert mesh.bytes_sent()[:2] == [3 * 6 * 4, 2 * 6 * 4]


def test_pp_is_an_ordinary_axis_where_an_annotation_cuts_along_it():
    report = dougong.spmd.plan(PLAIN.SerializeToString(), {"pp": 2}, shard={"w0": "-,pp"})
    assert report["stages"] == []
    assert [each["kind"] for each in report["collectives"]] == ["all-reduce"]


# ---- ONNX's field ----


def with_stages(numbers):
    model = copy.deepcopy(PLAIN)
    model.configuration.add(name="two", num_devices=2)
    for node, number in zip(model.graph.node, numbers, strict=True):
        node.device_configurations.add(configuration_id="two", pipeline_stage=number)
    return model


@pytest.mark.filterwarnings("error::dougong.Warning")
@pytest.mark.parametrize(("numbers", "sent"), [([0, 1, 1], "b"), ([1, 1, 2], "c")])
def test_a_model_may_give_its_own_stages(numbers, sent):
    assert stages_of(with_stages(numbers), 2)[0]["sends"] == [sent]


@pytest.mark.parametrize("numbers", [[0, 0, 0], [0, 1, 2], [1, 1, 0]], ids=str)
def test_stages_that_do_not_fit_are_chosen_anew(numbers):
    with pytest.warns(dougong.Warning, match="pipeline stages are not as many as pp"):
        assert stages_of(with_stages(numbers), 2) == stages_of(PLAIN, 2)


@pytest.mark.filterwarnings("error::dougong.Warning")
def test_saved_stages_load_again(tmp_path):
    source, saved = fixture_path("bert-dynamo-sdpa"), tmp_path / "saved.onnx"
    command("compile", source, "--mesh", "pp=3,tp=2", "--auto", "-o", saved)
    nodes = onnx.load(saved).graph.node
    assert {node.device_configurations[0].pipeline_stage for node in nodes} == {0, 1, 2}

    mesh = {"pp": 3, "tp": 2}
    before, after = dougong.spmd.plan(source, mesh, auto=True), dougong.spmd.plan(saved, mesh)
    assert after["stages"] == before["stages"]


# ---- Failures ----

LOOKUP = chain(
    "(float[N,6] x, int64[N] ids) => (y)",
    middle="m = MatMul(b, w1)\n c = Gather(m, ids)",
)


@pytest.mark.parametrize(("axes", "rank"), [({"pp": 3}, 1), ({"pp": 3, "tp": 2}, 2)], ids=str)
def test_an_error_in_a_middle_stage_reaches_all_and_the_session_goes_on(axes, rank):
    good, bad = ({"x": randn(2, 6), "ids": np.array([1, last])} for last in (0, 9))
    with Mesh(LOOKUP, axes, auto=True, most_bytes=16) as mesh:
        for _ in range(3):
            with pytest.raises(dougong.Error, match=rf'^rank {rank}: node "c" \(Gather\): index 9'):
                mesh.run(bad)
            assert_same(mesh.run(good), run_reference(LOOKUP, good), atol=1e-3)


@pytest.mark.parametrize("odd_rank", range(3))
@pytest.mark.parametrize("rows", [0, 4])
def test_a_stage_with_other_shapes_is_refused(odd_rank, rows):
    with Mesh(PLAIN, {"pp": 3}, most_bytes=48) as mesh:

        def run(rank):
            return mesh.sessions[rank].run(None, {"x": randn(rows if rank == odd_rank else 2, 6)})

        with pytest.raises(dougong.Error, match="out of step"):
            mesh.on_all(run)
        feeds = {"x": randn(2, 6)}
        assert_same(mesh.run(feeds), run_reference(PLAIN, feeds), atol=1e-3)


# ---- Checkpoints ----


@pytest.fixture(scope="module", params=["granitemoe", "gemma3_text"])
def checkpoint(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    tiny_model(request.param, num_hidden_layers=4, tie_word_embeddings=True).save_pretrained(folder)
    return folder


def on_language_models(path, axes, job, monkeypatch):
    """Each rank's job(model). A mesh with a model of its own lends its ranks."""
    own = threading.local()
    monkeypatch.setattr(dougong._ranks, "_joined", lambda: own.ranks)
    options = {"mesh": ",".join(f"{name}={size}" for name, size in axes.items())}

    with Mesh(PLAIN, {"x": math.prod(axes.values())}, auto=True) as mesh:

        def run(rank):
            own.ranks = ctypes.c_void_p(mesh.ranks[rank])
            return job(dougong.LanguageModel(path, cache="float32", threads=1, options=options))

        return mesh.on_all(run)


def logits_of_steps(model):
    """Steps that are cut into several runs, with logits from every run or from the last alone."""
    long = model.sequence()
    short = [model.sequence() for _ in range(40)]
    return np.vstack(
        [
            long.extend(3 * TOKENS, logits="all"),
            long.extend(2 * TOKENS),
            long.extend([5]),
            model.step((one, TOKENS[i : 2 * i + 1]) for i, one in enumerate(short)),
            model.step((one, [i]) for i, one in enumerate(short)),
        ]
    )


@needs_transformers
@pytest.mark.parametrize("axes", [{"pp": 2}, {"pp": 3}, {"pp": 4}, {"tp": 2, "pp": 2}], ids=str)
def test_overlapping_pieces_give_the_logits_of_one_process(checkpoint, axes, monkeypatch):
    expected = logits_of_steps(dougong.LanguageModel(checkpoint, cache="float32", threads=1))
    for logits in on_language_models(checkpoint, axes, logits_of_steps, monkeypatch):
        np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-4 if "tp" in axes else 0)


@needs_transformers
def test_a_stage_keeps_only_its_own_layers_caches(checkpoint, monkeypatch):
    def cache_bytes(model):
        sequence = model.sequence()
        sequence.extend(TOKENS)
        return model.cache_bytes

    whole = cache_bytes(dougong.LanguageModel(checkpoint, cache="float32"))
    assert on_language_models(checkpoint, {"pp": 2}, cache_bytes, monkeypatch) == [whole // 2] * 2
