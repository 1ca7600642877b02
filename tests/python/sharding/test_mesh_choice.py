"""Choosing a mesh for a number of ranks, their memory and their link."""

import json
import re

import numpy as np
import pytest

import dougong
from helpers import rank_jobs
from helpers.checkpoints import needs_transformers, tiny_model
from helpers.mpirun import PROGRAM, mpirun, needs_mpi, on_ranks
from helpers.support import ROOT, command, fixture_path

QWEN = ROOT / "examples" / "configs" / "qwen3-235b-a22b.json"
DEEPSEEK = QWEN.with_name("deepseek-v3.json")
BERT = fixture_path("bert-dynamo-sdpa")
GIB = 1 << 30


@pytest.fixture
def llama(tmp_path):
    """Llama 2 7B, by the family's defaults."""
    (tmp_path / "config.json").write_text('{"model_type": "llama", "dtype": "float16"}')
    return tmp_path


def plan(path, mesh=None, **options):
    return dougong.spmd.plan(path, mesh, options=options)


def estimate(path, mesh, **options):
    return plan(path, mesh, **{"rank_flops": "2T", **options})["candidates"][0]["estimate"]


def test_one_rank_goes_at_the_speed_of_its_memory_and_arithmetic(llama):
    parameters = 6_738_415_616 - 32000 * 4096  # a token reads one row of the embedding
    short = {"prompt_tokens": 256, "new_tokens": 1, "rank_bandwidth": "200G"}
    found = estimate(llama, {"tp": 1}, **short)
    assert found["decode_tokens_per_s"] == pytest.approx(200e9 / (2 * parameters), rel=0.03)
    assert found["prefill_tokens_per_s"] == pytest.approx(2e12 / (2 * parameters), rel=0.05)


@pytest.mark.parametrize(("path", "active"), [(QWEN, 22e9), (DEEPSEEK, 37e9)])
def test_a_token_meets_only_its_own_experts(path, active):
    """The model cards give the active parameters."""
    found = estimate(path, {"tp": 1}, prompt_tokens=1, new_tokens=1, quantize="int4")
    assert found["decode_tokens_per_s"] == pytest.approx(100e9 / (active * 4.5 / 8), rel=0.05)
    found = estimate(path, {"tp": 1}, prompt_tokens=64, rank_bandwidth="1P")
    assert found["prefill_tokens_per_s"] == pytest.approx(2e12 / (2 * active), rel=0.07)


def test_the_cache_is_that_of_the_settings():
    (stage,) = plan(QWEN, {"tp": 2}, context=8192, sequences=5)["language"]["stages"]
    assert stage["cache_bytes_per_token"] == 94 * 2 * (128 + 128) * 2
    assert stage["cache_bytes"] == 5 * 8192 * stage["cache_bytes_per_token"]
    assert 0 < stage["memory_bytes"] - stage["weight_bytes"] - stage["cache_bytes"] < GIB


@pytest.mark.parametrize(
    ("options", "mesh"),
    [
        ({"link_speed": "400G", "link_latency": "2us"}, {"tp": 4}),
        ({"link_speed": "100M", "link_latency": "5ms"}, {"pp": 4}),
        ({"link_speed": "1G", "prompt_tokens": 0}, {"tp": 4}),
        ({"link_speed": "1G", "new_tokens": 0}, {"pp": 4}),
    ],
)
def test_the_link_and_the_workload_decide(options, mesh, llama):
    chosen = plan(llama, ranks=4, **options)
    seconds = [each["estimate"]["seconds"] for each in chosen["candidates"]]
    assert chosen["mesh"] == chosen["candidates"][0]["mesh"] == mesh
    assert seconds == sorted(seconds)
    assert not any("ep" in each["mesh"] for each in chosen["candidates"])


def test_a_candidate_is_the_plan_of_its_mesh():
    candidates = plan(QWEN, ranks=8, rank_memory="58G")["candidates"]
    assert len(candidates) == 10  # the ways to write 8 as pp * ep * tp
    for each in candidates[::3]:
        assert plan(QWEN, each["mesh"], rank_memory="58G")["candidates"] == [each]
    fits = [each["estimate"]["memory_bytes"] <= 58 * GIB for each in candidates]
    assert [each["fits"] for each in candidates] == fits == sorted(fits, reverse=True)
    assert not all(fits)


def test_what_it_offers_when_nothing_fits_would_do(llama):
    with pytest.raises(dougong.Error, match="does not fit in 2 ranks of 3 GiB") as refusal:
        plan(llama, ranks=2, rank_memory="3G")
    offer = re.search(r"needs ([\d.]+) GiB a rank, as .*, or else (\d+) ranks", str(refusal.value))
    plan(llama, ranks=2, rank_memory=f"{float(offer[1]) + 0.01}G")
    plan(llama, ranks=offer[2], rank_memory="3G")
    with pytest.raises(dougong.Error, match="does not fit"):
        plan(llama, ranks=int(offer[2]) // 2, rank_memory="3G")
    with pytest.raises(dougong.Error, match=r"as [a-z]+=2\. That counts"):
        plan(llama, ranks=2, rank_memory="1M")


def test_a_size_that_does_not_divide_is_named(llama):
    report = command("shard", llama, "--auto", "--ranks", 3).stdout
    assert re.search(r"tp=3 .*\n +attention stays whole: tp=3 does not divide its 32", report)
    report = command("shard", llama, "--auto", "--ranks", 3, "--strict").stdout
    assert report.startswith("Mesh pp=3")
    assert re.search(r"tp=3 +dropped: attention stays whole", report)


def test_an_onnx_model():
    dims = "--dim", "batch=8", "--dim", "sequence=16"
    report = json.loads(command("shard", BERT, "--auto", "--ranks", 64, *dims, "--json").stdout)
    dropped = next(each for each in report["candidates"] if each["mesh"] == {"pp": 64})
    assert "pipeline stages" in dropped["remark"]
    assert dropped["estimate"] is None
    assert report["candidates"][0]["estimate"].keys() == {"memory_bytes", "seconds"}

    slow = "--ranks", 2, "--rank-flops", "10M"
    assert command("shard", BERT, *slow, *dims).stdout.startswith("Mesh dp=2")
    assert command("shard", BERT, *slow, "--dim", "sequence=16").stdout.startswith("Mesh tp=2")


@pytest.mark.parametrize(
    ("key", "texts", "value"),
    [
        ("link_speed", ["10G", "10 Gbit/s", "10Gbps", "1.25GB/s", "10000M"], 10e9),
        ("link_latency", ["50us", "50 µs", "0.05ms"], 50e-6),
        ("rank_bandwidth", ["1.2T", "1200GB/s"], 1.2e12),
        ("rank_flops", ["500G", "0.5 TFLOP/s"], 5e11),
    ],
)
def test_units(key, texts, value):
    for text in texts:
        assert plan(BERT, ranks=1, **{key: text})["cluster"][key] == pytest.approx(value)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("--ranks 0", 2, "ranks takes a number from 1 to 4096"),
        ("--ranks 2 --link-speed 10", 2, "link_speed takes bits a second"),
        ("--ranks 2 --link-speed 10GB", 2, "link_speed takes bits a second"),
        ("--ranks 2 --link-latency 50", 2, "link_latency takes a time"),
        ("--ranks 2 --rank-flops nanG", 2, "rank_flops takes"),
        ("--ranks 4 --mesh tp=2", 1, "ranks is 4, but the mesh tp=2 has 2"),
        ("--auto", 1, "or a number of ranks"),
        ("--ranks 2 --shard nothing=tp", 1, "no mesh of 2 ranks suits the model"),
    ],
)
def test_bad_options(words, status, message):
    assert message in command("shard", BERT, *words.split(), status=status).stderr


@needs_mpi
def test_the_running_ranks_get_a_mesh():
    mpirun(2, PROGRAM, "run", BERT, "--random", "--auto", "--verify")
    done = mpirun(2, PROGRAM, "run", BERT, "--random", "--ranks", 4, status=1)
    assert "ranks is 4, but the job has 2" in done.stderr


@needs_mpi
@needs_transformers
def test_the_ranks_run_the_mesh_that_shard_shows(tmp_path):
    tiny_model("qwen3_moe").save_pretrained(tmp_path)
    slow = {"link_speed": "1M", "link_latency": "1s"}
    fast = {"link_speed": "1P", "link_latency": "1ns", "rank_bandwidth": "1G"}
    assert plan(tmp_path, ranks=2, **slow)["mesh"] == {"pp": 2}
    assert plan(tmp_path, ranks=2, **fast)["mesh"] == {"tp": 2}

    cases = [("auto", slow), ("pp=2", {}), ("auto", fast), ("tp=2", {})]
    for results in on_ranks(2, rank_jobs.sharded_logits, [(tmp_path, *case) for case in cases]):
        np.testing.assert_equal(results[0::2], results[1::2])


# ---- The manual ----

MANUAL = ROOT / "docs/guide/shard-a-model.md"
LINKS = {
    "10 Gbit/s": {"link_speed": "10G", "link_latency": "50us"},
    "200 Gbit/s": {"link_speed": "200G", "link_latency": "2us"},
}


def row_of_the_manual(path, ranks, link, mesh):
    """A mesh in bold is left to be chosen."""
    axes = None if "*" in mesh else dict(re.findall(r"(\w+)=(\d+)", mesh))
    found = plan(path, axes, ranks=ranks, rank_memory="128G", context=32768, **LINKS[link])
    text = ",".join(f"{axis}={size}" for axis, size in found["mesh"].items())
    stages, speeds = found["language"]["stages"], found["candidates"][0]["estimate"]
    most = {key: max(stage[key] for stage in stages) for key in stages[0]}
    cells = [
        *(ranks, link, f"`{text}`" if axes else f"**`{text}`**"),
        *(f"{most[f'{part}_bytes'] / GIB:.1f}" for part in ("weight", "cache")),
        *(f"{most[f'{part}_sent_bytes_per_token'] / 2**20:.2f}" for part in ("decode", "prefill")),
        *(f"{speeds['decode_tokens_per_s']:.1f}", f"{speeds['prefill_tokens_per_s']:.0f}"),
    ]
    return f"| {' | '.join(cells)} |"


@pytest.mark.parametrize("path", [QWEN, DEEPSEEK], ids=lambda path: path.stem)
def test_the_manuals_plans_are_the_planners(path):
    table = MANUAL.read_text().split(f"/examples/configs/{path.name})")[1].split("\n\n")[1]
    rows = table.splitlines()[2:]
    assert rows
    expected = [row_of_the_manual(path, *row[2:].split(" | ")[:3]) for row in rows]
    assert rows == expected, "\n".join(expected)


@pytest.mark.parametrize("page", ["reference/sharding-plans.md", "guide/shard-a-model.md"])
def test_the_manual_shows_real_reports(page):
    pattern = r"```console\n\$ dougong shard (examples/\S+) (.*)\n((?:.*\n)*?)```"
    examples = re.findall(pattern, (ROOT / "docs" / page).read_text())
    assert examples
    for path, flags, shown in examples:
        done = command("shard", ROOT / path, *flags.split(), status=int("error:" in shown))
        assert shown.removesuffix("\n...\n") in done.stdout + done.stderr
