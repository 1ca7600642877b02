"""Sharding annotations in ONNX's multi-device fields, read and written."""

import onnx
import pytest

import dougong
from helpers.support import command, fixture_path, parse, randn

MESH = {"dp": 4, "tp": 2}
BY_TP = {-1: [0, 2, 4, 6], -2: [1, 3, 5, 7]}


def annotated(node, tensor, axes, devices, groups=None, n_devices=8):
    """A feed-forward pair with one spec. `axes` has the number of shards of each sharded axis."""
    model = parse(
        "g (float[8,16] x) => (float[8,16] y) { h = MatMul(x, w1) a = Relu(h) y = MatMul(a, w2) }",
        w1=randn(16, 40),
        w2=randn(40, 16),
    )
    model.ir_version = 11
    model.configuration.add(name="c", num_devices=n_devices)
    owner = next(each for each in model.graph.node if each.name == node)
    configuration = owner.device_configurations.add(configuration_id="c")
    spec = configuration.sharding_spec.add(tensor_name=tensor, device=devices)
    for key, members in (groups or {}).items():
        spec.index_to_device_group_map.add(key=key, value=members)
    for axis, count in axes.items():
        spec.sharded_dim.add(axis=axis).simple_sharding.add(num_shards=count)
    return model


def plan(model, mesh=MESH, **keywords):
    return dougong.spmd.plan(model.SerializeToString(), mesh, **keywords)


def mappings(report):
    return {each["name"]: ",".join(each["held"]["mapping"]) for each in report["tensors"]}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (("h", "w1", {1: 2}, [-1, -2], BY_TP), {"w1": "-,tp", "w2": "tp,-"}),
        (("h", "h", {-1: 2}, [-1, -2], BY_TP), {"w1": "-,tp", "w2": "tp,-"}),
        (("a", "h", {1: 2}, [-1, -2], BY_TP), {"w1": "-,tp", "w2": "tp,-"}),
        (("a", "a", {0: 4, 1: 2}, range(8)), {"a": "dp,tp"}),
        (("a", "a", {0: 2, 1: 4}, [0, 2, 4, 6, 1, 3, 5, 7]), {"a": "tp,dp"}),
    ],
)
def test_a_spec_is_matched_to_the_mesh(spec, expected):
    assert expected.items() <= mappings(plan(annotated(*spec))).items()


def test_the_default_mesh_has_one_axis():
    report = plan(annotated("h", "w1", {1: 2}, [0, 1], n_devices=2), None)
    assert (report["mesh"], mappings(report)["w2"]) == ({"devices": 2}, "devices,-")


def test_a_glob_has_priority():
    model = annotated("h", "w1", {1: 2}, [-1, -2], BY_TP)
    assert mappings(plan(model, shard={"w1": "-,dp"}))["w1"] == "-,dp"


def fused_axes(node):
    node.sharding_spec[0].sharded_dim[0].simple_sharding.add(num_shards=1)


def staged(node):
    del node.sharding_spec[:]
    node.pipeline_stage = 0


@pytest.mark.parametrize(
    ("spec", "change", "message"),
    [
        (("h", "w1", {1: 2}, [-2, -1], BY_TP), None, "along no axis of the mesh"),
        (("h", "w1", {1: 2}, [0, 9]), None, "along no axis of the mesh"),
        (("h", "w1", {1: 2}, [0]), None, "one owner for each shard"),
        (("h", "w1", {1: 0}, []), None, "one owner for each shard"),
        (("h", "w1", {0: 2**62, 1: 2**62}, [0]), None, "one owner for each shard"),
        (("h", "w1", {2: 2}, [0, 1]), None, "an axis that the tensor does not have"),
        (("h", "w1", {1: 4, -1: 2}, range(8)), None, "an axis twice"),
        (("h", "w2", {1: 2}, [0, 1]), None, "no input or output of the node"),
        (("h", "w1", {1: 2}, [0, 1], None, 2), None, "no configuration of 8 devices"),
        (("h", "w1", {1: 2}, [0, 1]), fused_axes, "several shardings of one axis"),
        (("h", "w1", {1: 2}, [0, 1]), staged, "pipeline stages"),
    ],
)
def test_a_spec_that_does_not_fit_is_ignored_with_a_warning(spec, change, message):
    model = annotated(*spec)
    if change:
        change(model.graph.node[0].device_configurations[0])
    with pytest.warns(dougong.Warning, match=message):
        assert plan(model)["collectives"] == []


@pytest.mark.filterwarnings("error::dougong.Warning")
@pytest.mark.parametrize("mesh", [{"tp": 2}, {"dp": 2, "tp": 2}], ids=str)
@pytest.mark.parametrize("name", ["bert-dynamo-sdpa", "mixtral-dynamo-top2"])
def test_a_saved_plan_loads_again(name, mesh, tmp_path):
    source, saved = fixture_path(name), tmp_path / "saved.onnx"
    axes = ",".join(f"{axis}={size}" for axis, size in mesh.items())
    command("compile", source, "--mesh", axes, "--auto", "-o", saved)
    onnx.checker.check_model(saved)

    before, after = dougong.spmd.plan(source, mesh, auto=True), dougong.spmd.plan(saved, mesh)
    assert onnx.load(saved).configuration[0].num_devices == before["ranks"]
    for key in ("weight_bytes_per_rank", "sent_bytes_per_rank"):
        assert after[key] == pytest.approx(before[key], rel=0.01)
    assert len(after["collectives"]) == len(before["collectives"])
