"""dougong layout, run as a user runs it."""

import json
from pathlib import Path

import numpy as np
import pytest

from helpers.layout_oracle import DTYPES, assert_same_bits, device_bytes, nz, random_bits, tiled
from helpers.support import command

W = np.arange(17 * 33, dtype=np.float16).reshape(17, 33)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test starts in a folder with a matrix, plain and tiled, as .npy and raw."""
    monkeypatch.chdir(tmp_path)
    for name, array in {"w": W, "nz": nz(W, 16)}.items():
        np.save(f"{name}.npy", array)
        array.tofile(f"{name}.bin")


def layout(line, status=0):
    return command("layout", *line.split(), status=status)


@pytest.mark.parametrize("array", [W, np.asfortranarray(W), W.astype(">f2")])
def test_an_npy_converts_in_any_order_of_axes_and_bytes(array):
    np.save("in.npy", array)
    layout("convert in.npy -o out.npy")
    assert_same_bits(np.load("out.npy"), nz(W, 16))
    layout("check in.npy nz.bin")


@pytest.mark.parametrize("flags", ["--to ND", "--from FRACTAL_NZ", "--from fractal_nz --to nd"])
def test_an_npy_converts_back_with_the_c0_of_its_shape(flags):
    np.save("in.npy", nz(W, 8))
    layout(f"convert in.npy {flags} --shape 17,33 -o out.npy")
    assert_same_bits(np.load("out.npy"), W)


@pytest.mark.parametrize(
    ("dtype", "shape", "plain", "format", "c0", "flags"),
    [
        ("int8", (17, 33), "ND", "FRACTAL_NZ", 32, ""),
        ("int4", (2, 17, 70), "ND", "FRACTAL_NZ", 64, ""),
        ("float4_e2m1", (17, 70), "ND", "FRACTAL_NZ", 16, "--additional-dtype bf16"),
        ("float32", (17, 33), "ND", "FRACTAL_NZ", 16, "--additional-dtype fp16 --target Ascend950"),
        ("int32", (17, 33), "ND", "FRACTAL_NZ_C0_4", 4, ""),
        ("uint4", (1, 3, 3, 5), "NCHW", "NC1HWC0", 64, ""),
        ("int4", (3, 3, 67, 17), "HWCN", "FRACTAL_Z", 64, ""),
        ("bfloat16", (1, 2, 3, 3, 17), "NDHWC", "NDC1HWC0", 16, "--target Ascend910B"),
    ],
)
def test_raw_dumps_convert_both_ways(dtype, shape, plain, format, c0, flags):
    array = random_bits(shape, dtype)
    Path("in.bin").write_bytes(device_bytes(array, dtype))
    flags += f" --dtype {dtype} --shape {','.join(map(str, shape))}"

    layout(f"convert in.bin --from {plain} --to {format} {flags} -o out.bin")
    assert Path("out.bin").read_bytes() == device_bytes(tiled(array, format, plain, c0), dtype)
    layout(f"check in.bin out.bin --from {plain} --to {format} {flags}")
    layout(f"convert out.bin --from {format} --to {plain} {flags} -o back.bin")
    assert Path("back.bin").read_bytes() == Path("in.bin").read_bytes()


@pytest.mark.parametrize(("dtype", "c0"), [("bfloat16", 16), ("int4", 64)])
def test_dtype_names_what_an_npy_cannot(dtype, c0):
    array = random_bits((17, 70), dtype)
    np.save("in.npy", array)
    layout(f"convert in.npy --dtype {dtype} -o out.npy")
    assert_same_bits(np.load("out.npy").view(DTYPES[dtype][1]), nz(array, c0))
    layout(f"check in.npy out.npy --dtype {dtype}")


def test_shape():
    line = "shape --shape 17x17 --dtype int32 --additional-dtype float16 --target Ascend950"
    assert json.loads(layout(f"{line} --json").stdout) == {
        "storage_shape": [2, 2, 16, 16],
        "format": "FRACTAL_NZ_C0_16",
        "format_code": 50,
        "c0": 16,
        "bytes": 4096,
        "padding": 735,
    }
    for part in ("[2, 2, 16, 16]", "FRACTAL_NZ_C0_16 (50)", "4096", "735 elements"):
        assert part in layout(line).stdout


@pytest.mark.parametrize(
    ("flags", "values"),
    [
        ("--dtype fp16 --index 16,16", ["[16, 16]", "[1, 1, 0, 0]", "768", "1536"]),
        ("--dtype fp16 --offset 256", ["[16, 0]", "[0, 1, 0, 0]", "256", "512"]),
        ("--dtype fp16 --offset 272", ["[17, 0] (padding)", "[0, 1, 1, 0]", "272", "544"]),
        ("--dtype int4 --index 1,3", ["[1, 3]", "[0, 0, 1, 3]", "67", "33, high nibble"]),
    ],
)
def test_where(flags, values):
    lines = layout(f"where --shape 17,18 {flags}").stdout.splitlines()
    assert [line.split("  ")[-1].strip() for line in lines] == values


@pytest.mark.parametrize(
    ("stored", "status", "parts"),
    [
        (nz(W, 16), 0, ["match", "padding: all zero"]),
        (nz(W, 16) + 1 - nz(np.ones_like(W), 16), 0, ["padding: 975 of 975 positions are not"]),
        (W, 1, ["MISMATCH", "still ND", "the first is [0, 16] at offset 512"]),
        (nz(W.T, 16), 1, ["transposed"]),
        (nz(W, 8).ravel(), 1, ["another C0: the tiles are 8 wide, not 16"]),
        (nz(W, 16).swapaxes(0, 1), 1, ["tile order swapped"]),
        (nz(W, 16)[:2], 1, ["wrong length: it has 2048 bytes", "found the end of the data"]),
    ],
)
def test_check(stored, status, parts):
    np.save("stored.npy", stored)
    stored.tofile("stored.bin")
    text = layout("check w.npy stored.npy", status).stdout
    assert all(part in text for part in parts), text
    assert layout("check w.bin stored.bin --shape 17,33 --dtype float16", status).stdout == text


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "Usage: dougong layout COMMAND"),
        ("chek", 2, 'did you mean "check"'),
        ("check w.npy", 2, "layout check needs ND STORED"),
        ("shape w.npy --shape 4,4 --dtype int8", 2, 'unexpected argument "w.npy"'),
        ("shape --shape 4,,4 --dtype int8", 2, "--shape takes a whole number"),
        ("shape --shape 4,4 --dtype flaot16", 2, 'did you mean "float16"'),
        ("shape --shape 4,4 --dtype int8 --to FRACTAL_N", 2, "did you mean"),
        ("shape --shape 4,4 --dtype int8 --to nz", 2, 'did you mean "FRACTAL_NZ"'),
        ("where --shape 4,4 --dtype int8", 2, "needs --index or --offset"),
        ("where --shape 4,4 --dtype int8 --index 1", 1, "--index has 1 entries"),
        ("where --shape 4,4 --dtype int8 --offset 512", 1, "outside the 512 stored"),
        ("convert w.npy --from ND --to NCHW -o out.npy", 1, "the other a tiled one"),
        ("convert w.npy --dtype int8 -o out.npy", 1, "w.npy holds float16, not int8"),
        ("convert w.npy --shape 33,17 -o out.npy", 1, "--shape says [33, 17]"),
        ("convert w.bin -o out.npy", 1, "needs --shape and --dtype"),
        ("convert w.bin --shape 17,32 --dtype fp16 -o out.npy", 1, "has 1122 bytes, but"),
        ("convert nz.npy --to ND -o out.npy", 1, "needs --shape"),
        ("convert nz.npy --to ND --shape 17,17 -o out.npy", 1, "is stored as [2, 2, 16, 16]"),
        ("convert nz.bin --to ND --shape 17,17 --dtype fp16 -o out.npy", 1, "has 3072 bytes"),
        ("convert w.npy -o missing/out.npy", 1, "missing/out.npy"),
        ("check w.npy absent.bin", 1, 'cannot open "absent.bin"'),
    ],
)
def test_refusals(line, status, message):
    done = layout(line, status)
    assert message in done.stderr
    assert done.stdout == ""
    assert not Path("out.npy").exists()


@pytest.mark.parametrize("name", ["convert", "shape", "where", "check"])
def test_help_has_examples_that_parse(name):
    assert f"\n  {name} " in layout("--help").stdout
    text = layout(f"{name} --help").stdout
    assert text.startswith(f"Usage: dougong layout {name}")
    for example in text.split("Examples:\n")[1].splitlines():
        assert command(*example.split()[1:], "--help").stdout == text
