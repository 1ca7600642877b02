"""The command line under a real mpirun, on this machine alone."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import dougong
from helpers.mpirun import PROGRAM, mpirun, needs_mpi
from helpers.support import BUILD, ROOT, assert_same, command, fixture_path, parse, randn
from zoo.workloads import FIXTURES

BERT, MIXTRAL = (
    next(one for one in FIXTURES if one.name == name)
    for name in ("bert-dynamo-sdpa", "mixtral-dynamo-top2")
)
SORTER = [ROOT / "examples" / "sorter.onnx", "-i", f"digits={ROOT / 'examples' / 'digits.npy'}"]


@needs_mpi
@pytest.mark.parametrize("workload", [BERT, MIXTRAL], ids=lambda workload: workload.name)
@pytest.mark.parametrize(
    ("count", "mesh", "transport"),
    [
        (2, "tp=2", "vader"),
        (3, "tp=3", "vader"),
        (4, "tp=4", "vader"),
        (4, "dp=2,tp=2", "vader"),
        (4, "dp=2,tp=2", "tcp"),
    ],
)
def test_a_model_agrees_with_one_process(workload, count, mesh, transport, tmp_path):
    model = fixture_path(workload.name)
    feeds = workload.feeds(5, 19)
    np.savez(tmp_path / "in.npz", **feeds)
    files = ["-i", tmp_path / "in.npz", "-o", tmp_path / "out.npz"]
    done = mpirun(
        count, PROGRAM, "run", model, "--mesh", mesh, "--auto", *files, transport=transport
    )
    assert done.stdout == done.stderr == ""
    expected = dougong.InferenceSession(model).run(None, feeds)
    assert_same(list(np.load(tmp_path / "out.npz").values()), expected, atol=1e-4)


@needs_mpi
def test_rank_0_alone_prints():
    done = mpirun(2, PROGRAM, "run", *SORTER, "--mesh=tp=2", "--auto", "--verify")
    verdict, *summary = done.stdout.splitlines()
    assert verdict.startswith("verified ")
    assert summary == command("run", *SORTER).stdout.splitlines()


@needs_mpi
@pytest.mark.parametrize("kind", ["InferenceSession", "LanguageModel"])
def test_python_warns_once_and_at_the_callers_line(kind):
    path = str(ROOT / "tests" / "fixtures" / "gpt-oss.gguf")
    code = f"import dougong; dougong.{kind}({path!r}, options={{'mesh': 'tp=3'}})"
    lines = mpirun(3, sys.executable, "-c", code).stderr.splitlines()
    [warning] = (line for line in lines if "attention stays whole" in line)
    assert warning.startswith("<string>:1: ")


@needs_mpi
def test_ranks_draw_the_same_numbers(tmp_path):
    """Each rank adds its own copy of the one number to its rows."""
    graph = "g (float[4] x) => (y) { noise = RandomNormal<shape = [1]>()  y = Add(x, noise) }"
    (tmp_path / "noise.onnx").write_bytes(parse(graph).SerializeToString())
    np.save(tmp_path / "x.npy", np.zeros(4, np.float32))
    files = [tmp_path / "noise.onnx", "-i", f"x={tmp_path / 'x.npy'}", "-o", tmp_path / "out.npz"]
    mpirun(2, PROGRAM, "run", *files, "--mesh=dp=2", "--shard=x=dp")
    [number] = set(np.load(tmp_path / "out.npz")["y"])
    assert number != 0


@needs_mpi
def test_bench_gives_one_set_of_figures():
    done = mpirun(2, PROGRAM, "bench", *SORTER, "--mesh=tp=2", "--auto", "--runs=3", "--json")
    figures = json.loads(done.stdout)
    assert figures["runs"] == 3
    assert figures["peak_rss_mib"] > 1


@pytest.fixture
def lookup(tmp_path):
    """The words that run a Gather whose last index is out of range."""
    model = parse("g (int64[N] ids) => (y) { y = Gather(table, ids) }", table=randn(5, 3))
    (tmp_path / "lookup.onnx").write_bytes(model.SerializeToString())
    np.save(tmp_path / "ids.npy", np.array([0, 1, 7]))
    return [PROGRAM, "run", tmp_path / "lookup.onnx", "-i", f"ids={tmp_path / 'ids.npy'}"]


@needs_mpi
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--mesh tp=2 --auto", "the mesh tp=2 has 2 ranks, but 3 are running"),
        ("--mesh tp=3 --shard tabel=tp,-", "tabel"),
        ("--mesh tp=3 --shard table=tp,tp", "cuts both axis 0 and axis 1"),
        ("--mesh dp=3 --shard ids=dp", 'rank 2: node "y" (Gather): index 7 is out of range'),
    ],
)
def test_bad_input_gives_one_message(lookup, flags, message, tmp_path):
    done = mpirun(3, *lookup, *flags.split(), "-o", tmp_path / "out.npz", status=1)
    [line] = done.stderr.splitlines()
    assert message in line
    assert not (tmp_path / "out.npz").exists()


@needs_mpi
def test_a_file_that_one_rank_lacks_ends_them_all(lookup, tmp_path):
    flags = ["--mesh", "dp=2", "--shard", "ids=dp"]
    other = [*lookup[:-1], f"ids={tmp_path / 'absent.npy'}"]
    done = mpirun(1, *lookup, *flags, ":", "-n", 1, *other, *flags, status=1)
    [line] = done.stderr.splitlines()
    assert "rank 1: " in line
    assert "absent.npy" in line


@needs_mpi
def test_wrong_usage_is_reported_once():
    done = mpirun(2, PROGRAM, "run", "--randum", *SORTER, "--mesh=tp=2", status=2)
    assert done.stderr.count('did you mean "--random"') == 1


@needs_mpi
def test_the_c_example():
    done = mpirun(2, BUILD / "examples" / "run_on_mesh", SORTER[0], "tp=2")
    assert done.stdout == "1 1 2 3 4 5 6 9\n"


@needs_mpi
@pytest.mark.full_size
def test_a_message_of_more_than_2_gib(monkeypatch):
    """It needs 6 GiB of memory."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(BUILD))
    mpirun(2, BUILD / "tests" / "c" / "ranks" / "test_reshard", "huge")


def test_without_the_plug_in_only_a_mesh_is_refused(tmp_path):
    shutil.copy(BUILD / "libdougong.so.0", tmp_path)
    words = [PROGRAM, "run", *SORTER]
    bare = {"env": {"LD_LIBRARY_PATH": tmp_path}, "capture_output": True, "text": True}
    assert "mpi" not in subprocess.check_output(["ldd", PROGRAM], text=True).replace(str(BUILD), "")
    subprocess.run(words, **bare, check=True)
    done = subprocess.run([*words, "--mesh=tp=2"], **bare, check=False)
    assert done.returncode == 1
    assert "needs Dougong's MPI plug-in" in done.stderr
