"""The files that version 0.1 saved, and the programs that were written for it, still work.

tests/fixtures/release-0.1/make.sh says how they were recorded.
"""

import gzip
import json
import re
import shutil

import numpy as np
import pytest

import dougong
from helpers.installed import MODEL, SORTED, check_dump_nz, compile_against, output_of
from helpers.mpirun import PROGRAM, mpirun, needs_mpi
from helpers.support import (
    FIXTURE_FOLDER,
    assert_identical,
    assert_same,
    node_model,
    open_session,
    ops_after,
    randn,
    to_nz,
)

RELEASE = FIXTURE_FOLDER / "release-0.1"
TARGET_FILE = str(RELEASE / "my-board.json")

# ---- Saved files ----


def assert_results(outputs, name):
    """Every output, to a few roundings of its largest value, since kernels add in other orders."""
    expected = np.load(RELEASE / f"{name}.results.npz")
    assert list(outputs) == list(expected)
    for key, value in expected.items():
        tolerance = 4e-3 if value.dtype == np.float16 else 1e-5
        assert_same(outputs[key], value, rtol=0, atol=tolerance * float(np.abs(value).max()))


@pytest.mark.filterwarnings("ignore:support on .* is not known")
@pytest.mark.parametrize(
    ("name", "target"),
    [
        *((path.stem, "host") for path in sorted(RELEASE.glob("*.onnx"))),
        ("target-ascend910b", "Ascend910B"),
        ("target-ascend950", "Ascend950"),
        pytest.param("plain-resnet", TARGET_FILE, id="target-file"),
    ],
)
def test_a_saved_model_gives_the_same_results(name, target):
    session = dougong.InferenceSession(RELEASE / f"{name}.onnx", target=target)
    values = session.run(None, dict(np.load(RELEASE / f"{name}.inputs.npz")))
    names = [output.name for output in session.get_outputs()]
    assert_results(dict(zip(names, values, strict=True)), name)


def test_the_target_file_keeps_its_limit():
    half, single = (node_model("Softmax", [randn(2, 8, dtype=t)])[0] for t in ("f2", "f4"))
    open_session(half, target=TARGET_FILE)
    with pytest.raises(dougong.Error, match=r"(?s)MyBoard.*float16"):
        open_session(single, target=TARGET_FILE)


def test_the_mesh_plan_is_read_as_it_was():
    def essence(plan):
        weights = {one["name"]: one["held"] for one in plan["tensors"] if one["is_weight"]}
        collectives = [(one["kind"], one["tensor"], one["from"]) for one in plan["collectives"]]
        return weights, collectives, plan["ignored"]

    recorded = json.loads(gzip.decompress((RELEASE / "mesh-plan.json.gz").read_bytes()))
    plan = dougong.spmd.plan(RELEASE / "mesh-plan.onnx", mesh={"tp": 2})
    assert essence(plan) == essence(recorded)


@needs_mpi
def test_the_mesh_plan_runs_on_two_ranks(tmp_path):
    files = "-i", RELEASE / "mesh-plan.inputs.npz", "-o", tmp_path / "results.npz"
    mpirun(2, PROGRAM, "run", RELEASE / "mesh-plan.onnx", "--mesh", "tp=2", *files)
    assert_results(np.load(tmp_path / "results.npz"), "mesh-plan")


# ---- Programs ----


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    output_of("tar", "xf", RELEASE / "sources.tar.gz", cwd=folder)
    shutil.copy(MODEL, folder / "examples")
    return folder


@pytest.fixture(params=["recompiled", "old-headers"])
def flags(request, sources):
    """With the release's headers, a program is the binary that its user already has."""
    old = ("-I", sources / "include", "-I", sources / "acl" / "include")
    return old if request.param == "old-headers" else ()


def test_the_c_example(prefix, sources, flags, tmp_path):
    program = compile_against(prefix, sources / "examples" / "run_model.c", tmp_path, *flags)
    assert "[libdougong.so.0]" in output_of("readelf", "--dynamic", program)
    assert output_of(program, MODEL) == SORTED


@needs_mpi
def test_the_c_example_on_a_mesh(prefix, sources, flags, tmp_path):
    program = compile_against(prefix, sources / "examples" / "run_on_mesh.c", tmp_path, *flags)
    assert mpirun(2, program, MODEL, "tp=2").stdout == SORTED


def test_the_aclnn_example(prefix, sources, flags, tmp_path):
    check_dump_nz(prefix, sources / "examples" / "dump_nz.cpp", tmp_path, *flags)


@pytest.fixture
def run_page(sources, monkeypatch):
    """Runs the Python blocks of a page. After each, it yields the variables."""
    monkeypatch.chdir(sources)

    def run(page, **names):
        names |= {"dougong": dougong, "np": np}
        for block in re.findall(
            r"^```python\n(.*?)^```", (sources / page).read_text(), re.M | re.S
        ):
            exec(block, names)
            yield dict(names)

    return run


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_python_example(run_page, page):
    (names,) = run_page(page)
    assert names["result"].tolist() == [[1, 1, 2, 3, 4, 5, 6, 9]]


def test_the_python_example_that_quantises(run_page):
    (_,) = run_page("docs/moe.md")
    saved = dougong.InferenceSession("sorter-int8.onnx")
    (result,) = saved.run(None, {"digits": [[3, 1, 4, 1, 5, 9, 2, 6]]})
    assert result.tolist() == [[1, 1, 2, 3, 4, 5, 6, 9]]
    assert "GroupedMatmulSwigluQuantV2" in ops_after(saved)


def test_the_python_examples_of_layouts(run_page):
    weight = randn(20, 40, dtype=np.float16)
    stored = to_nz(weight, 16)
    checked, in_place = run_page("docs/layouts.md", weight=weight, read_back=stored)

    assert_identical([checked["stored"], checked["weight"]], [stored, weight])
    assert checked["verdict"].ok and checked["verdict"].padding_is_zero
    assert_identical([in_place["stored"]], [to_nz(np.ones((17, 33), np.int8), 32)])
    assert np.shares_memory(in_place["stored"], in_place["buffer"])
