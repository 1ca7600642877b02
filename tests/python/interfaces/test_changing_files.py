"""A file that changes while it is read gives an error that names it, or one whole version."""

import itertools
import os
import resource
import shutil
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest

from helpers.mpirun import mpirun, needs_mpi
from helpers.support import BUILD, assert_same, command, parse, randn, run_dougong

# Runs the shell command CHANGE just before read number CHANGE_AT, if that is of the file WATCHED.
MEDDLER = """
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
ssize_t pread(int fd, void *to, size_t size, off_t offset) {
    static int count;
    struct stat read, watched;
    if (!fstat(fd, &read) && !stat(getenv("WATCHED"), &watched) && read.st_ino == watched.st_ino &&
        count++ == atoi(getenv("CHANGE_AT"))) {
        unsetenv("LD_PRELOAD");
        if (system(getenv("CHANGE")))
            abort();
    }
    return syscall(SYS_pread64, fd, to, size, offset);
}
"""
GRAPH = "g (float[2,300] x) => (y) { p = MatMul(x, w) y = Add(p, b) }"
X = randn(2, 300)

READERS = {
    "model.onnx": "run model.onnx -i x=x.npy",
    "weights": "run split.onnx -i x=x.npy",
    "split.onnx": "run split.onnx -i x=x.npy",
    "x.npy": "run model.onnx -i x=x.npy",
    "x.npz": "run model.onnx -i x.npz",
    "x.pb": "run model.onnx -i x=x.pb",
    "target.json": "run model.onnx -i x=x.npy --target target.json",
}
WRITES = {
    "truncate": "truncate -s 5 {0}",
    "copy": "cp other/{0} {0}",
    "keep the time": "touch -r {0} other/{0} && cp -p other/{0} {0}",
}


def model_of(seed):
    return parse(GRAPH, w=randn(300, 400, seed=seed), b=randn(50, 1, 400, seed=seed))


def write_version(folder, seed):
    folder.mkdir()
    x = randn(2, 300, seed=seed)
    onnx.save(model_of(seed), folder / "model.onnx")
    onnx.save(model_of(seed), folder / "split.onnx", save_as_external_data=True, location="weights")
    onnx.save_tensor(onnx.numpy_helper.from_array(x), folder / "x.pb")
    np.save(folder / "x.npy", x)
    np.savez(folder / "x.npz", x=x)
    (folder / "target.json").write_text(f'{{"name": "chip{seed}", "base": "Ascend950"}}')


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    write_version(tmp_path / "first", 0)
    write_version(tmp_path / "other", 1)
    shutil.copytree(tmp_path / "first", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def meddler(tmp_path_factory):
    library = tmp_path_factory.mktemp("meddler") / "meddler.so"
    words = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(words, input=MEDDLER, text=True, check=True)
    return library


def launch(line, **keywords):
    words = [BUILD / "dougong", *line.split(), "--threads", "1"]
    return subprocess.run(words, capture_output=True, text=True, **keywords)


def outcomes(meddler, line, name, change):
    """Of the command, with the change made before each of its reads of the file in turn."""
    changed = Path("changed")
    environment = {
        **os.environ,
        "LD_PRELOAD": str(meddler),
        "WATCHED": name,
        "CHANGE": f"{change.format(name)} && touch {changed}",
    }
    for count in itertools.count():
        shutil.copyfile(f"first/{name}", name)
        done = launch(line, env={**environment, "CHANGE_AT": str(count)})
        if not changed.exists():
            assert count > 0, done.stderr
            return
        changed.unlink()
        yield done


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("name", READERS)
def test_a_write_is_an_error(meddler, name, write):
    for done in outcomes(meddler, READERS[name], name, WRITES[write]):
        assert done.returncode == 1
        assert f'{name}" changed while it was being read' in done.stderr


@pytest.mark.parametrize("line", ["compile", "compile --mesh tp=2 --auto"])
def test_no_mixture_is_saved(meddler, line):
    for done in outcomes(meddler, f"{line} model.onnx -o out.onnx", "model.onnx", WRITES["copy"]):
        assert 'model.onnx" changed' in done.stderr
        assert not Path("out.onnx").exists()


@pytest.mark.parametrize(
    "change", ["cp other/{0} new && mv new {0}", "rm {0}", "mv {0} aside", "ln {0} link$$"]
)
def test_a_change_of_names_leaves_the_version_that_was_opened(meddler, change):
    line = READERS["model.onnx"]
    expected = launch(line).stdout
    for done in outcomes(meddler, line, "model.onnx", change):
        assert (done.stdout, done.stderr) == (expected, "")


@needs_mpi
def test_ranks_do_not_load_different_versions(meddler):
    change = "CHANGE=mv other/model.onnx model.onnx || true"
    words = ["env", f"LD_PRELOAD={meddler}", "WATCHED=model.onnx", "CHANGE_AT=0", change]
    words += [BUILD / "dougong", *READERS["model.onnx"].split(), "--mesh", "tp=2", "--auto"]
    assert 'model.onnx" changed' in mpirun(2, *words, status=1).stderr


def save_with_a_file_for_each_weight():
    weights = {f"w{i}": randn(60, 1, 300, seed=i) for i in range(80)}
    model = parse(f"g (float[2,300] x) => (y) {{ y = Sum(x, {', '.join(weights)}) }}", weights)
    (expected,) = run_dougong(model, {"x": X})
    onnx.save(model, "many.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    return expected


def test_more_files_than_descriptors():
    expected = save_with_a_file_for_each_weight()
    limit = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (40, 40))
    assert launch("run many.onnx -i x=x.npy -o y.npy", preexec_fn=limit).stderr == ""
    assert_same(np.load("y.npy"), expected)


@pytest.mark.parametrize("change", [WRITES["copy"], "cp other/{0} new && mv new {0}"])
def test_a_file_that_is_not_kept_open_is_checked_too(meddler, change):
    save_with_a_file_for_each_weight()
    shutil.copy("w70", "first")
    shutil.copy("w71", "other/w70")
    for done in outcomes(meddler, "run many.onnx -i x=x.npy", "w70", change):
        assert 'w70" changed' in done.stderr


def test_large_tensors_are_found_wherever_they_lie():
    """In a Constant node, a branch and a function; raw, as numbers, and as bools."""
    text = """
        <ir_version: 10, opset_import: ["": 21, "local": 1]>
        g (bool c) => (a, b, f, numbers, mask) {
            a = Constant<value = float {0}>()
            b = If<then_branch = t () => (u) { u = Constant<value = float {0}>() },
                   else_branch = e () => (v) { v = Identity(a) }>(c)
            f = local.F()
        }
        <domain: "local", opset_import: ["": 21]> F () => (r) { r = Constant<value = float {0}>() }
    """
    model = onnx.parser.parse_model(text)
    arrays = {name: randn(30001, seed=i) for i, name in enumerate(["a", "b", "f", "numbers"])}
    arrays["mask"] = randn(70001) > 0
    branch = model.graph.node[1].attribute[0].g
    owners = {"a": model.graph, "b": branch, "f": model.functions[0]}
    for name, owner in owners.items():
        owner.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(arrays[name]))
    numbers = onnx.helper.make_tensor("numbers", onnx.TensorProto.FLOAT, [30001], arrays["numbers"])
    model.graph.initializer.extend([numbers, onnx.numpy_helper.from_array(arrays["mask"], "mask")])
    onnx.save(model, "nested.onnx")
    np.save("c.npy", True)
    command("run", "nested.onnx", "-i", "c=c.npy", "-o", "out.npz")
    with np.load("out.npz") as outputs:
        assert_same([outputs[name] for name in arrays], list(arrays.values()))
