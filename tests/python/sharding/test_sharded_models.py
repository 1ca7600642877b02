"""Whole models and single steps on a mesh of threads, against the run in one process."""

import numpy as np
import pytest

import dougong
from helpers.sharded import Mesh, run_sharded
from helpers.support import (
    assert_same,
    fixture_path,
    ops_after,
    parse,
    randn,
    run_dougong,
    run_reference,
)
from zoo.workloads import FIXTURES

MESHES = [{"tp": 3}, {"dp": 3}, {"dp": 2, "tp": 2}]
SHAPES = [(4, 16), (1, 1), (5, 9), (3, 2)]  # with uneven and empty parts of the batch


@pytest.mark.parametrize("axes", MESHES, ids=str)
@pytest.mark.parametrize("workload", FIXTURES, ids=lambda workload: workload.name)
def test_the_automatic_plan_agrees_and_keeps_the_fusions(workload, axes):
    alone = dougong.InferenceSession(fixture_path(workload.name), threads=1)
    with Mesh(fixture_path(workload.name), axes, auto=True) as mesh:
        for shape in SHAPES:
            feeds = workload.feeds(*shape)
            assert_same(mesh.run(feeds), alone.run(None, feeds), atol=1e-4)

    ops = ops_after(mesh.sessions[0])
    assert ops["FusedAttention"] == workload.layers
    assert ops.get("AllReduce" if "tp" in axes else "AllGather", 0) > 0
    assert ops.get("GroupedLinear", 0) == (2 * workload.layers if workload.has_experts else 0)


MIXTRAL = next(workload for workload in FIXTURES if workload.has_experts)


def test_a_fixed_batch_keeps_the_grouped_fusions():
    feeds = MIXTRAL.feeds(4, 6)
    with Mesh(fixture_path(MIXTRAL.name), {"dp": 2, "tp": 2}, auto=True, dims={"batch": 4}) as mesh:
        outputs = mesh.run(feeds)
    assert_same(
        outputs, dougong.InferenceSession(fixture_path(MIXTRAL.name)).run(None, feeds), atol=1e-4
    )
    assert ops_after(mesh.sessions[0])["GroupedLinear"] == 2 * MIXTRAL.layers


@pytest.mark.parametrize("dtype", ["int8", "mxfp8", "mxfp4"])
def test_quantised_experts_are_dealt_out(dtype):
    options = {"quantize_experts": dtype}
    feeds = MIXTRAL.feeds(3, 11)
    alone = dougong.InferenceSession(fixture_path(MIXTRAL.name), options=options)
    with Mesh(fixture_path(MIXTRAL.name), {"ep": 3}, auto=True, options=options) as mesh:
        assert_same(mesh.run(feeds), alone.run(None, feeds), atol=1e-4)
    ops = ops_after(mesh.sessions[0])
    assert ops["AllReduce"] == ops["GroupedMatmulFinalizeRouting"] == MIXTRAL.layers


@pytest.mark.parametrize("mapping", ["a,-", "-,a", "a,b", "b,a"])
@pytest.mark.parametrize("reader", ["MatMul(x, w)", "Gemm(x, w, c)", "Gather(w, ids)"])
def test_a_block_of_a_large_weight_is_read_from_the_file(reader, mapping, tmp_path):
    model = parse(
        f"g (float[3,701] x, float[1003] c, int64[4] ids) => (y) {{ y = {reader} }}",
        w=randn(701, 1003),
    )
    feeds = {"x": randn(3, 701), "c": randn(1003), "ids": np.array([700, -701, 350, 351])}
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    outputs = run_sharded(tmp_path / "model.onnx", feeds, {"a": 2, "b": 3}, {"w": mapping})
    assert_same(outputs, run_reference(model, feeds), atol=1e-4)


@pytest.mark.parametrize("rows", [0, 1, 2, 7])
def test_sizes_are_those_of_the_whole_tensor(rows):
    model = parse("""g (float[N,6] x) => (shape, size, mean) {
        h = Relu(x)
        shape = Shape(h)
        size = Size(h)
        mean = ReduceMean<keepdims = 0>(h)
    }""")
    feeds = {"x": randn(rows, 6)}
    with Mesh(model, {"a": 3, "b": 4}, {"x": "a,b", "h": "a,b"}, optimize=False) as mesh:
        assert_same(mesh.run(feeds), run_dougong(model, feeds))
    assert "AllGather" not in ops_after(mesh.sessions[0])


LOOKUP = parse("g (int64[N] ids) => (y) { y = Gather(table, ids) }", table=randn(5, 3))


def test_an_error_on_one_rank_reaches_all_and_the_session_goes_on():
    good, bad = {"ids": np.array([0, 1, 2, 3])}, {"ids": np.array([0, 1, 9, 3])}
    with Mesh(LOOKUP, {"dp": 4}, {"ids": "dp"}) as mesh:
        with pytest.raises(dougong.Error, match=r'^rank 2: node "y" \(Gather\): index 9 is out'):
            mesh.run(bad)
        assert_same(mesh.run(good), run_reference(LOOKUP, good))


def test_an_index_that_no_rank_owns_is_an_error():
    with pytest.raises(dougong.Error, match="index -6 is out of range for axis 0 of size 5"):
        run_sharded(LOOKUP, {"ids": np.array([-6])}, {"tp": 2}, {"table": "tp,-"})


def test_ranks_with_different_inputs_are_refused():
    with Mesh(LOOKUP, {"dp": 3}, {"ids": "dp"}) as mesh:

        def run(rank):
            return mesh.sessions[rank].run(None, {"ids": np.zeros(3 + rank // 2, np.int64)})

        with pytest.raises(dougong.Error, match="out of step"):
            mesh.on_all(run)


def test_a_sharded_session_is_not_saved(tmp_path):
    with Mesh(LOOKUP, {"tp": 2}, {"table": "tp,-"}) as mesh:
        with pytest.raises(dougong.Error, match="only its own blocks"):
            mesh.sessions[0].save(tmp_path / "saved.onnx")
        assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("op", ["Expand", "Reshape"])
def test_a_shape_that_is_known_only_in_a_run(op):
    model = parse(
        f"""g (float[4,1] x, int64[1] n) => (y) {{
        h = Relu(x)
        shape = Concat<axis = 0>(four, n)
        y = {op}(h, shape)
    }}""",
        four=np.array([4]),
    )
    feeds = {"x": randn(4, 1), "n": np.array([3 if op == "Expand" else -1])}
    assert_same(run_sharded(model, feeds, {"a": 3}, {"h": "a,-"}), run_reference(model, feeds))
