"""Every file that Dougong writes is replaced whole or not at all."""

import os
import resource
import signal
import stat
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest

import dougong
from helpers.support import BUILD, assert_same, command, parse, randn

# Each command, up to the name of its output; and the input that it may be asked to replace.
WRITERS = {
    "compile": ("compile model.onnx -o", "model.onnx"),
    "compile a sharding": ("compile model.onnx --mesh tp=2 --auto -o", "model.onnx"),
    "run": ("run model.onnx -i x.npz -o", "x.npz"),
    "dot": ("explain model.onnx --dot", "model.onnx"),
    "trace": ("run model.onnx -i x.npz --trace", "model.onnx"),
    "layout convert": ("layout convert x.npy -o", "x.npy"),
}
FEW_BYTES = 64
X = randn(16, 64)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = parse("g (float[N,64] x) => (y) { p = MatMul(x, w) y = Tanh(p) }", w=randn(64, 64))
    onnx.save(model, "model.onnx")
    np.save("x.npy", X.astype(np.float16))
    np.savez("x.npz", x=X)


@pytest.fixture(params=WRITERS)
def writer(request):
    """The command's words, and its input."""
    line, source = WRITERS[request.param]
    return line.split(), Path(source)


@pytest.fixture(scope="module", params=[signal.SIGINT, signal.SIGKILL])
def killer(tmp_path_factory, request):
    """A signal, and a library that raises it as a file is synced, when all has been written."""
    library = tmp_path_factory.mktemp("killer") / "killer.so"
    source = f"#include <signal.h>\nint fsync(int fd) {{ return raise({request.param.name}); }}"
    words = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(words, input=source, text=True, check=True)
    return request.param, library


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def launch(*words, **keywords):
    return subprocess.run([BUILD / "dougong", *words], capture_output=True, text=True, **keywords)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("is_new", [False, True])
def test_a_full_disk_changes_nothing(writer, is_new):
    words, source = writer
    output = source.with_stem("new") if is_new else source
    before = contents()
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (FEW_BYTES, FEW_BYTES))
    done = launch(*words, output, preexec_fn=limit)
    assert done.returncode == 1
    assert f'cannot write "{output}": File too large' in done.stderr
    assert contents() == before


def test_a_kill_leaves_only_the_old_file(writer, killer):
    try:
        os.close(os.open(".", os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("this file system has no unnamed files")
    words, source = writer
    ending, library = killer
    before = contents()
    done = launch(
        *words,
        source,
        env={**os.environ, "LD_PRELOAD": str(library)},
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
    )
    assert done.returncode == -ending
    assert contents() == before


@pytest.mark.parametrize("output", ["missing/out", "x.npy/out", "."])
def test_a_bad_destination_is_noticed_before_any_work(writer, output):
    words, _ = writer
    Path("model.onnx").unlink()
    Path("x.npy").write_text("damaged")
    assert f'cannot write "{output}"' in command(*words, output, status=1).stderr


def test_the_output_may_be_the_input_and_keeps_its_permissions(writer):
    words, source = writer
    before, other = contents(), source.with_stem("other")
    source.chmod(0o604)
    assert launch(*words, other, umask=0o027).returncode == 0
    command(*words, source)
    assert (mode_of(source), mode_of(other)) == (0o604, 0o640)
    assert contents().keys() == {*before, other.name}
    assert source.read_bytes() != before[source.name]
    if source.suffix == ".npz":  # an archive holds the time
        assert_same(np.load(source)["y"], np.load(other)["y"])
    elif "--trace" not in words:
        assert source.read_bytes() == other.read_bytes()


@pytest.mark.parametrize("is_dangling", [False, True])
def test_a_link_is_followed(writer, is_dangling):
    words, source = writer
    link, middle, target = source.with_stem("link"), Path("store/middle"), Path("store/target")
    target.parent.mkdir()
    link.symlink_to(middle)
    middle.symlink_to(target.name)
    if not is_dangling:
        target.write_text("old")
    command(*words, link)
    assert link.is_symlink() and middle.is_symlink()
    assert target.stat().st_size > FEW_BYTES


def test_a_loop_of_links_is_refused():
    Path("loop.onnx").symlink_to("loop.onnx")
    done = command("compile", "model.onnx", "-o", "loop.onnx", status=1)
    assert "Too many levels of symbolic links" in done.stderr


def test_the_longest_name():
    name = "m" * os.pathconf(".", "PC_NAME_MAX")
    command("compile", "model.onnx", "-o", name)
    dougong.InferenceSession(name)


def test_weights_that_another_program_wrote_are_kept():
    onnx.save(
        onnx.load("model.onnx"), "big.onnx", save_as_external_data=True, location="big.onnx.data"
    )
    weights = Path("big.onnx.data").read_bytes()
    command("compile", "big.onnx", "-o", "big.onnx")
    assert Path("big.onnx.data").read_bytes() == weights


@pytest.mark.full_size
def test_a_model_above_2_gib_is_saved_over_itself():
    """It needs 3 GiB of memory and 5 GiB of disk."""
    size = 2**31 + 1
    model = parse("g (int64[2] i) => (uint8[2] y) { y = Gather(table, i) }")
    table = model.graph.initializer.add(name="table", dims=[size], data_type=onnx.TensorProto.UINT8)
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table")
    Path("big.onnx").write_bytes(model.SerializeToString())
    with open("table", "wb") as sparse:
        sparse.seek(size - 1)
        sparse.write(bytes([7]))

    for _ in range(2):
        command("compile", "big.onnx", "-o", "big.onnx")
        (data,) = Path().glob("big.onnx.*.data")
    onnx.checker.check_model("big.onnx")
    (result,) = dougong.InferenceSession("big.onnx").run(None, {"i": [0, size - 1]})
    assert result.tolist() == [0, 7]
    data.unlink()
