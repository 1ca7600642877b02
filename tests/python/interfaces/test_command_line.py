"""The dougong command, run as a user runs it."""

import io
import json
import os
import stat
import subprocess
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import dougong
from helpers.support import BUILD, assert_same, command, fixture_path, parse, randn

COMMANDS = ["run", "bench", "compile", "explain", "ops", "passes"]
X = randn(2, 3, 4)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test starts in a folder with model.onnx and x.npy."""
    monkeypatch.chdir(tmp_path)
    graph = "g (float[batch,rows,4] x) => (float[batch,rows,4] y) { y = Neg(x) unused = Exp(x) }"
    onnx.save(parse(graph), "model.onnx")
    np.save("x.npy", X)


def save_passthrough(**types):
    """Makes model.onnx return its inputs, given their types in ONNX's text syntax."""
    values = ", ".join(f"{kind} {name}" for name, kind in types.items())
    onnx.save(parse(f"g ({values}) => ({values}) {{}}"), "model.onnx")


def outputs_of(*flags):
    assert command("run", "model.onnx", *flags, "-o", "out.npz").stdout == ""
    with np.load("out.npz") as archive:
        return dict(archive)


def assert_one_message(done, *parts):
    assert done.stdout == ""
    assert done.stderr.count("dougong: error: ") == 1
    for part in parts:
        assert part in done.stderr


# ---- Usage ----


def test_version_and_overview():
    assert command("--version").stdout == f"dougong {dougong.__version__}\n"
    overview = command("--help").stdout
    assert all(f"\n  {name} " in overview for name in COMMANDS)
    assert command(status=2).stderr == overview


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples_that_parse(name):
    text = command(name, "--help").stdout
    examples = text.split("Examples:\n")[1].splitlines()
    assert text.startswith(f"Usage: dougong {name}")
    assert examples
    for example in examples:
        assert command(*example.split()[1:], "--help").stdout == text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("explian model.onnx", 'did you mean "explain"'),
        ("--verison", 'did you mean "--version"'),
        ("run model.onnx --treads=2", '"--treads"; did you mean "--threads"'),
        ("run model.onnx -z", 'unknown flag "-z"'),
        ("run model.onnx --threads", "--threads needs a value"),
        ("run model.onnx -i", "--input needs a value"),
        ("run model.onnx --random=1", "--random takes no value"),
        ("run model.onnx --threads 2x", 'whole number, not "2x"'),
        ("run model.onnx --threads 99999999999999999999", "from 0 to"),
        ("run model.onnx --dim batch", "NAME=N"),
        ("run model.onnx --dim batch=-1", "from 0 to"),
        ("run model.onnx --option kernels", "KEY=VALUE"),
        ("run model.onnx --option kernel=tuned", 'did you mean "kernels"'),
        ("run model.onnx --option mesh=tp=2", "use --mesh tp=2"),
        ("run model.onnx --option threads=2", "use --threads 2"),
        ("run model.onnx --disable gelu,dead-cod", 'did you mean "dead-code"'),
        ("run model.onnx --json", "run does not take --json"),
        ("compile model.onnx --skip-padding -o out.onnx", "compile does not take --skip-padding"),
        ("run model.onnx x.npy", 'unexpected argument "x.npy"'),
        ("run", "needs a MODEL"),
        ("bench model.onnx --runs 0", "from 1 to"),
        ("compile model.onnx", "needs --output"),
        ("explain model.onnx --json --graph", "cannot be combined"),
    ],
)
def test_wrong_usage(line, message):
    assert_one_message(command(*line.split(), status=2), message)


# ---- Input files ----


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_forms_of_npy(version, order, dtype):
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, X.astype(dtype, order=order), version)
    assert_same(outputs_of("-i", "x=x.npy")["y"], -X)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_carries_numpy_dtypes_both_ways(save):
    arrays = {
        "flag": ("bool", np.array(True)),
        "empty": ("int8[0,2]", np.zeros((0, 2), np.int8)),
        "wide": ("uint64[1]", np.array([2**64 - 1], ">u8")),
        "half": ("float16[2]", randn(2, dtype=">f2")),
        "pairs": ("complex64[2]", np.array([1 + 2j, 3 - 4j], ">c8")),
    }
    save_passthrough(**{name: kind for name, (kind, _) in arrays.items()})
    save("lr=0.1.npz", **{name: array for name, (_, array) in arrays.items()})
    outputs = outputs_of("-i", "lr=0.1.npz")
    assert list(outputs) == list(arrays)
    for name, (_, array) in arrays.items():
        assert_same(outputs[name], array.astype(array.dtype.newbyteorder("=")))


@pytest.mark.parametrize("as_unsigned", [False, True])
@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        ("bfloat16", ml_dtypes.bfloat16),
        ("float8e4m3fn", ml_dtypes.float8_e4m3fn),
        ("float8e5m2", ml_dtypes.float8_e5m2),
        ("int4", ml_dtypes.int4),
    ],
)
def test_raw_bytes_stand_for_other_dtypes(kind, dtype, as_unsigned):
    x = np.array([-3, 1, 0, 6, -2], dtype)
    save_passthrough(x=f"{kind}[5]")
    np.save("x.npy", x.view(f"u{x.itemsize}") if as_unsigned else x)
    assert_same(outputs_of("-i", "x=x.npy")["x"].view(dtype), x)


@pytest.mark.parametrize("flag", ["x=x.npy", "x.npz"])
@pytest.mark.parametrize(
    ("kind", "dtype", "cause"),
    [
        ("float8e4m3fn", ml_dtypes.float8_e5m2, "float8_e5m2"),
        ("uint8", ml_dtypes.float8_e5m2, "float8_e5m2"),
        ("float8e5m2", ml_dtypes.float8_e4m3fn, "not float8_e5m2"),
        ("uint8", ml_dtypes.float8_e4m3fn, "raw 1-byte elements, not uint8"),
        ("uint16", ml_dtypes.bfloat16, "raw 2-byte elements, not uint16"),
        ("int4", ml_dtypes.float8_e4m3fn, "more than 4 bits"),
    ],
)
def test_an_array_is_not_taken_for_another_dtype(kind, dtype, cause, flag):
    save_passthrough(x=f"{kind}[2]")
    np.save("x.npy", np.array([1, 2], dtype))
    np.savez("x.npz", x=np.array([1, 2], dtype))
    assert_one_message(command("run", "model.onnx", "-i", flag, status=1), cause)


def test_any_byte_but_0_is_true():
    onnx.save(parse("g (bool[3] x) => (y) { y = Cast<to=6>(x) }"), "model.onnx")
    np.save("x.npy", np.array([0, 2, 255], np.uint8).view(bool))
    assert outputs_of("-i", "x=x.npy")["y"].tolist() == [0, 1, 1]


def test_an_only_output_may_be_a_npy_file():
    command("run", "model.onnx", "-i", "x=x.npy", "-o", "y.npy")
    assert_same(np.load("y.npy"), -X)
    save_passthrough(a="float[1]", b="float[1]")
    done = command("run", "model.onnx", "--random", "-o", "both.npy", status=1)
    assert_one_message(done, "2 outputs")


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        ("float8e4m3fn", ml_dtypes.float8_e4m3fn),
        ("float8e5m2", ml_dtypes.float8_e5m2),
        ("float8e8m0", ml_dtypes.float8_e8m0fnu),
        ("float4e2m1", ml_dtypes.float4_e2m1fn),
        ("int4", ml_dtypes.int4),
        ("complex64", np.complex64),
        ("complex128", np.complex128),
    ],
)
def test_random_makes_every_dtype(kind, dtype):
    save_passthrough(x=f"{kind}[99]")
    x = outputs_of("--random")["x"].view(dtype)
    for part in (x.real, x.imag) if kind.startswith("complex") else (x.astype(float),):
        assert np.abs(part).max() <= 1
        assert np.ptp(part[50:]) > 0.5


def test_a_full_standard_output_gives_its_cause():
    words = [BUILD / "dougong", "explain", fixture_path("bert-dynamo-sdpa"), "--json"]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(words, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert "standard output: No space left on device" in done.stderr


def test_the_passes_that_did_not_run_are_all_named():
    listed = command("explain", "model.onnx", "-O0").stdout.split("Not run:")[1].split("\n\n")[0]
    for name in listed.replace(",", " ").split():
        command("passes", name)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("ACL_FLOAT16", "f2"), ("DT_FLOAT", "f4"), ("ACL_BF16", "u2"), ("ge::DT_INT8", "i1")],
)
def test_cann_names_of_dtypes(name, dtype):
    np.save("x.npy", np.ones((16, 32), dtype))
    command("layout", "convert", "x.npy", "--dtype", name, "-o", "nz.npy")
    assert np.load("nz.npy").itemsize == np.dtype(dtype).itemsize


@pytest.mark.parametrize(
    ("size", "meant"),
    [("2M", "2 MiB"), ("1.5 GiB", "1.5 GiB"), ("512k", "512 KiB"), ("1MB", "976.6 KiB")],
)
def test_sizes_take_units(size, meant):
    onnx.save(parse("g () => (y) { y = ConstantOfShape(n) }", n=np.array([1 << 40])), "model.onnx")
    done = command("run", "model.onnx", "--option", f"memory_limit={size}", status=1)
    assert f"which is {meant}" in done.stderr


@pytest.mark.parametrize("size", ["G", "2X", "2GG", "-1K", "1.5", "nan", "inf", "9999999999T"])
def test_a_bad_size_is_refused(size):
    done = command("run", "model.onnx", "--option", f"memory_limit={size}", status=2)
    assert "takes a number of bytes" in done.stderr


def test_tensor_proto():
    onnx.save_tensor(onnx.numpy_helper.from_array(X, "another name"), "x.pb")
    assert_same(outputs_of("-i", "x=x.pb")["y"], -X)


def npy_bytes(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def npy_with_shape(shape):
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}".encode()
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header


BAD_NPY = {
    "is not a .npy file": b"1, 2, 3, 4, 5, 6, 7",
    "version 9": npy_bytes(X).replace(b"NUMPY\x01", b"NUMPY\x09"),
    "ends within its header": npy_bytes(X)[:40],
    "needs 96 bytes of data, but the file has 95": npy_bytes(X)[:-1],
    '"<U3" is not supported': npy_bytes(np.array(["abc"])),
    "plain dtype": npy_bytes(np.zeros(2, "f4,i4")),
    "no fortran_order": npy_bytes(X).replace(b"fortran", b"fortune"),
    "no shape": npy_with_shape("3"),
    "shape is malformed": npy_with_shape("(2, -3)"),
    "rank is above": npy_with_shape((1,) * 13),
    "needs 4398046511104 bytes of data, but the file has 0": npy_with_shape((2**40,)),
    "elements": npy_with_shape((2**40, 2**80, 0)),
}


@pytest.mark.parametrize("message", BAD_NPY)
def test_bad_npy(message):
    Path("x.npy").write_bytes(BAD_NPY[message])
    assert_one_message(command("run", "model.onnx", "-i", "x=x.npy", status=1), "x.npy", message)


@pytest.mark.parametrize(
    ("line", "parts"),
    [
        ("run absent.onnx --random", ["absent.onnx", "No such file"]),
        ("explain x.npy", ["x.npy"]),
        ("explain unsupported.onnx", ["Frob", "Twist"]),
        ("explain model.onnx --dim bacth=2", ['did you mean "batch"']),
        ("run model.onnx", ['"x"', "--random"]),
        ("run model.onnx -i x.npy", ["NAME=FILE.npy"]),
        ("run model.onnx -i xx=x.npy", ['did you mean "x"']),
        ("run model.onnx -i x=x.npy -i x=x.npy", ['"x"']),
        ("run model.onnx -i x=doubles.npy", ['"x"', "float32", "float64"]),
        ("run model.onnx -i x=x.npy --dim batch=5", ['"x"', "[2, 3, 4]"]),
        ("run model.onnx -i x=absent.npy", ["absent.npy", "No such file"]),
        ("run model.onnx -i x=absent.pb", ["absent.pb", "No such file"]),
        ("run model.onnx -i absent.npz", ["absent.npz", "No such file"]),
        ("run model.onnx -i x=.", ["it is a folder"]),
        ("run model.onnx -i damaged.npz", ["damaged.npz (x.npy)", "damaged"]),
        ("run model.onnx -i notes.npz", ['"notes.txt" is not a .npy file']),
        ("run model.onnx -i x=x.npy -o nowhere/out.npz", ["nowhere/out.npz"]),
        ("compile model.onnx -o nowhere/out.onnx", ["nowhere/out.onnx"]),
        ("ops Sofmax", ['did you mean "Softmax"']),
        ("passes dead-cod", ['did you mean "dead-code"']),
        ("passes mish", ['"mish"; `dougong passes` lists', "pass file"]),
        ("targets 910B", ['did you mean "Ascend910B"']),
        ("targets A2", ['"A2"; `dougong targets` lists']),
    ],
)
def test_bad_input(line, parts):
    graph = "g (float[2] x) => (float[2] y) { t = acme.Frob(x) y = acme.Twist(t) }"
    onnx.save(parse(graph), "unsupported.onnx")
    np.save("doubles.npy", X.astype(np.float64))
    np.savez("x.npz", x=X)
    Path("damaged.npz").write_bytes(Path("x.npz").read_bytes().replace(X.tobytes(), (-X).tobytes()))
    with zipfile.ZipFile("notes.npz", "w") as archive:
        archive.writestr("notes.txt", "hello")
    assert_one_message(command(*line.split(), status=1), *parts)


# ---- Random inputs ----


def test_random_inputs_are_seeded_and_valid():
    save_passthrough(x="float[batch,length]", mask="int64[batch,length]")
    flags = "--random", "--dim", "batch=40"
    first, again, other = outputs_of(*flags), outputs_of(*flags), outputs_of(*flags, "--seed", 1)
    assert first["x"].shape == first["mask"].shape == (40, 16)
    assert -1 <= first["x"].min() < -0.9 < 0.9 < first["x"].max() <= 1
    assert set(first["mask"].flat) == {0, 1}
    assert first["mask"][:, 0].all()
    assert np.array_equal(first["x"], again["x"])
    assert not np.array_equal(first["x"], other["x"])


def test_random_follows_given_inputs_and_tells_its_own_sizes():
    save_passthrough(x="float[batch,rows,4]", square="float[batch,n,n]")
    done = command("run", "model.onnx", "-i", "x=x.npy", "--random")
    assert "square: float32[2, 16, 16]" in done.stdout
    assert done.stderr == "dougong: using n=16; --dim sets another size\n"


def test_random_needs_a_rank():
    save_passthrough(x="float[]")
    assert_one_message(command("run", "model.onnx", "--random", status=1), '"x"', "rank")


# ---- Results ----


def test_summary():
    save_passthrough(x="float[9]", big="int64[1]")
    np.savez("in.npz", x=np.float32([0.5, -2, np.nan, 1, 2, 3, 4.5, 1, 2]), big=[2**62 + 1])
    assert command("run", "model.onnx", "-i", "in.npz").stdout.splitlines() == [
        "x: float32[9]",
        "  0.5, -2, nan, 1, 2, 3, 4.5, 1, ...",
        "  min -2, max 4.5, mean 1.5, 1 NaN",
        "big: int64[1]",
        f"  {2**62 + 1}",
    ]


def test_a_failed_run_keeps_the_old_output():
    Path("out.npz").write_text("old")
    command("run", "model.onnx", "-i", "wrong=x.npy", "-o", "out.npz", status=1)
    assert Path("out.npz").read_text() == "old"
    assert_same(outputs_of("-i", "x=x.npy")["y"], -X)
    assert sorted(os.listdir()) == ["model.onnx", "out.npz", "x.npy"]


def test_output_never_replaces_a_special_file():
    os.mkfifo("pipe")
    command("run", "model.onnx", "-i", "x=x.npy", "-o", "pipe", status=1)
    assert stat.S_ISFIFO(os.stat("pipe").st_mode)


def test_unwritable_stdout_is_a_failure():
    with open("x.npy") as read_only:
        assert subprocess.call([BUILD / "dougong", "ops"], stdout=read_only) == 1


def test_bench():
    figures = json.loads(command("bench", "model.onnx", "--random", "--runs", 9, "--json").stdout)
    assert figures["runs"] == 9
    assert 0 < figures["min_ms"] <= figures["p10_ms"] <= figures["median_ms"] <= figures["p90_ms"]
    assert min(figures["load_ms"], figures["first_run_ms"], figures["peak_rss_mib"]) > 0
    assert command("bench", "model.onnx", "-i", "x=x.npy").stdout.startswith("median")


def test_compile():
    command("compile", "model.onnx", "-o", "model.onnx", "--dim", "batch=2")
    onnx.checker.check_model("model.onnx", full_check=True)
    assert [node.op_type for node in onnx.load("model.onnx").graph.node] == ["Neg"]
    assert_same(outputs_of("-i", "x=x.npy")["y"], -X)


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ([], {}),
        (["-O0"], {"optimize": False}),
        (["--passes", "gelu,dead-code"], {"passes": ["gelu", "dead-code"]}),
        (["--disable=dead-code"], {"disable": ["dead-code"]}),
    ],
)
def test_explain_gives_the_same_report_as_python(flags, keywords):
    report = json.loads(command("explain", "--json", *flags, "model.onnx").stdout)
    assert report == dougong.InferenceSession("model.onnx", **keywords).report()


def test_descriptions():
    assert "dead-code" in command("explain", "model.onnx").stdout
    assert "Exp" in command("explain", "model.onnx", "--graph", "-O0").stdout
    assert "Exp" not in command("explain", "model.onnx", "--graph").stdout
    assert "MatMul" in command("ops").stdout
    assert "axis" in command("ops", "Softmax").stdout
    assert "dead-code" in command("passes").stdout
    assert "Erf" in command("passes", "gelu").stdout
