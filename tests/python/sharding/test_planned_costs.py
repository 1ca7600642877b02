"""What the report says that a language model's ranks hold and send, against what they do."""

import math

import numpy as np
import pytest

import dougong
from bench.hosts import bytes_sent_by_this_host
from helpers import rank_jobs
from helpers.checkpoints import needs_transformers, tiny_model
from helpers.mpirun import hosts_or_skip, needs_mpi, on_ranks

pytestmark = [needs_mpi, needs_transformers]

MESHES = {
    3: [{"tp": 3}, {"ep": 3}, {"pp": 3}],
    4: [
        *({"tp": 4}, {"ep": 4}, {"pp": 4}),
        *({"ep": 2, "tp": 2}, {"pp": 2, "tp": 2}, {"tp": 2, "pp": 2}, {"pp": 2, "ep": 2}),
        {"dp": 2, "ep": 2},
    ],
}
FAMILIES = ["llama", "mixtral", "qwen3_moe", "deepseek_v3"]
WORKLOAD = {"context": 128, "prompt_tokens": 100, "sequences": 3}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    made = {family: tmp_path_factory.mktemp(family) for family in FAMILIES}
    for family, folder in made.items():
        heads = {"num_attention_heads": 12, "num_key_value_heads": 12 if "seek" in family else 2}
        tiny_model(family, **heads, hidden_size=96, num_hidden_layers=4).save_pretrained(folder)
    return made


def stage_of_each_rank(mesh):
    coordinates = np.unravel_index(range(math.prod(mesh.values())), list(mesh.values()))
    return dict(zip(mesh, coordinates, strict=True)).get("pp", 0 * coordinates[0])


@pytest.mark.parametrize("count", MESHES)
def test_planned_bytes_are_those_counted(count, folders):
    cases = [(folder, mesh) for folder in folders.values() for mesh in MESHES[count]]
    jobs = [(path, ",".join(f"{axis}={mesh[axis]}" for axis in mesh)) for path, mesh in cases]
    by_rank = np.array(on_ranks(count, rank_jobs.costs_of_a_workload, jobs, WORKLOAD))

    keys = "prefill_sent_bytes_per_token", "decode_sent_bytes_per_token", "cache_bytes"
    for index, (folder, mesh) in enumerate(cases):
        plan = dougong.spmd.plan(folder / "config.json", mesh, options=WORKLOAD)
        for number, stage in enumerate(plan["language"]["stages"]):
            counted = by_rank[stage_of_each_rank(mesh) == number, index].max(axis=0)
            planned = [stage[key] for key in keys]
            assert planned == pytest.approx(counted, rel=0.05, abs=1), (folder.name, mesh, number)


@pytest.mark.parametrize("count", [2, 3, 4])
def test_planned_bytes_are_those_that_the_kernel_sees_between_hosts(count, tmp_path):
    """The kernel also counts headers and acknowledgements, so the messages have a realistic size:
    a step of these sequences sends as much as one token of a model with a hidden size of 12,288."""
    sizes = {"hidden_size": 768, "num_attention_heads": 12, "num_key_value_heads": 12}
    tiny_model("qwen3_moe", **sizes, num_hidden_layers=4).save_pretrained(tmp_path)
    workload = {"context": 128, "prompt_tokens": 16, "sequences": 16}
    meshes = [{axis: count} for axis in ("tp", "ep", "pp")]
    if count == 4:
        meshes += [{"pp": 2, "tp": 2}, {"dp": 2, "ep": 2}]
    jobs = [(tmp_path, ",".join(f"{axis}={mesh[axis]}" for axis in mesh)) for mesh in meshes]
    with hosts_or_skip(count) as hosts:
        arguments = jobs, workload, bytes_sent_by_this_host
        by_rank = on_ranks(count, rank_jobs.costs_of_a_workload, *arguments, hosts=hosts)

    for mesh, busiest in zip(meshes, np.max(by_rank, axis=0), strict=True):
        stages = dougong.spmd.plan(tmp_path, mesh, options=workload)["language"]["stages"]
        keys = "prefill_sent_bytes_per_token", "decode_sent_bytes_per_token"
        planned = [max(stage[key] for stage in stages) for key in keys]
        assert planned == pytest.approx(busiest[:2], rel=0.05), mesh
