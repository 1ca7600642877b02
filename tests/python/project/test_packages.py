"""pip installs a package that works outside the checkout. `make test-packages` runs these."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from helpers.mpirun import mpirun, needs_mpi

pytestmark = pytest.mark.packages

ROOT = Path(__file__).parents[3]
SOURCES = ["CMakeLists.txt", "LICENSE", "README.md", "pyproject.toml"]
SOURCE_FOLDERS = ["cli", "include", "ort", "python", "src"]
MODEL, DIGITS = ROOT / "examples" / "sorter.onnx", ROOT / "examples" / "digits.npy"
MOST_LIBRARY_BYTES = 4_000_000

# The C library and zlib, which the manylinux policies let a wheel count on.
ALWAYS_PRESENT = re.compile(r"(linux-vdso|ld-linux.*|lib(c|m|dl|pthread|z))\.so")

SCRIPT = f"""
import dougong

session = dougong.InferenceSession({str(MODEL)!r}, threads=2)
(result,) = session.run(None, {{"digits": [[3, 1, 4, 1, 5, 9, 2, 6]]}})
print(dougong.__file__, *result[0])
"""


def run(*words, status=0):
    """Away from the checkout and its build, and with this environment's programs on the path."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["PATH"] = str(Path(sys.executable).parent) + os.pathsep + environment["PATH"]
    done = subprocess.run(words, capture_output=True, text=True, env=environment, cwd="/")
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("packages")


def pip(folder, *words, into=None, pins="versions.txt"):
    """pip caches the wheel of a named package at a given commit, so it is compiled only once."""
    python = ("--python", into / "bin" / "python") if into else ()
    constraints = ("-c", ROOT / "requirements" / pins) if pins else ()
    run(sys.executable, "-m", "pip", *python, *words, "--cache-dir", folder / "cache", *constraints)


def install(folder, name, package, **keywords):
    prefix = folder / name
    run(sys.executable, "-m", "venv", "--without-pip", prefix)
    pip(folder, "install", "--no-compile", package, into=prefix, **keywords)
    return prefix


@pytest.fixture(scope="module")
def git_url(folder):
    """A repository of the sources as they are now, whether or not they have been committed."""
    clone = folder / "repository"
    for name in SOURCE_FOLDERS:
        shutil.copytree(ROOT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in SOURCES:
        shutil.copy(ROOT / name, clone)
    git = ("git", "-C", clone, "-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--message", "Add the sources")
    commit = run(*git, "rev-parse", "HEAD").strip()
    return f"git+file://localhost{clone}@{commit}"  # after `dougong @`, pip 23 wants a host


@pytest.fixture(scope="module")
def from_git(folder, git_url):
    return install(folder, "from-git", f"dougong @ {git_url}")


@pytest.fixture(scope="module")
def wheel(folder, git_url, from_git):
    pip(folder, "wheel", "--no-deps", "--wheel-dir", folder / "built", f"dougong @ {git_url}")
    (built,) = (folder / "built").iterdir()
    return built


@pytest.fixture(scope="module")
def from_wheel(folder, wheel):
    return install(folder, "from-wheel", wheel)


@pytest.fixture(scope="module")
def from_repaired_wheel(folder, wheel):
    flags = "--exclude", "libmpi.so*", "--wheel-dir", folder / "repaired"
    run(sys.executable, "-m", "auditwheel", "repair", *flags, wheel)
    (repaired,) = (folder / "repaired").glob("dougong-*-cp310-abi3-manylinux*.whl")
    return install(folder, "from-repaired-wheel", repaired)


@pytest.fixture(params=["from_git", "from_wheel", "from_repaired_wheel"])
def prefix(request):
    return request.getfixturevalue(request.param)


def test_the_package_runs_a_model(prefix):
    location, *digits = run(prefix / "bin" / "python", "-c", SCRIPT).split()
    assert Path(location).is_relative_to(prefix)
    assert "".join(digits) == "11234569"


def test_the_command_runs_a_model_and_passes_on_its_status(prefix, tmp_path):
    command, output = prefix / "bin" / "dougong", tmp_path / "sorted.npz"
    run(command, "run", MODEL, "-i", f"digits={DIGITS}", "-o", output)
    assert zipfile.is_zipfile(output)
    run(command, "walk", status=2)
    assert "--max-tokens" in run(command, "generate", "--help")


@needs_mpi
def test_the_package_runs_on_ranks(prefix):
    script = SCRIPT.replace("threads=2", "options={'mesh': 'tp=2'}")
    done = mpirun(2, prefix / "bin" / "python", "-I", "-c", script)
    assert done.stdout.count(str(prefix)) == done.stdout.count("1 1 2 3 4 5 6 9") == 2


@pytest.mark.parametrize("source", ["git_url", "wheel"])
def test_the_extra_text_works_with_the_newest_packages_that_it_allows(folder, source, request):
    """Without requirements/versions.txt, which a user does not have."""
    place = request.getfixturevalue(source)
    package = f"dougong[text] @ {place.as_uri() if source == 'wheel' else place}"
    prefix = install(folder, f"text-{source}", package, pins=None)
    words = "HuggingFaceTB/SmolLM2-135M-Instruct", "-p", "What is the capital of France?"
    assert "Paris" in run(prefix / "bin" / "dougong", "generate", *words, "--max-tokens", "20")


def test_an_application_runs_through_stand_in(folder, prefix):
    """Magika names the types of files. Without its dependencies, there is no ONNX Runtime."""
    pip(folder, "install", "--no-deps", "magika", into=prefix, pins="applications.txt")
    script = """
import json, os, sys, dougong
dougong.stand_in()
from magika import Magika
for result in Magika().identify_paths([json.__file__, os.path.realpath(sys.executable)]):
    print(result.dl.label)
"""
    assert run(prefix / "bin" / "python", "-c", script).split() == ["python", "elf"]


def test_the_package_stands_in_for_onnxruntime(prefix):
    script = """
import ctypes, importlib.metadata, onnxruntime
ctypes.CDLL(onnxruntime.capi.__path__[0] + "/libonnxruntime.so.1").OrtGetApiBase
print(importlib.metadata.version("onnxruntime") == onnxruntime.__version__)
"""
    assert run(prefix / "bin" / "python", "-m", "dougong", "-c", script) == "True\n"


def test_the_wheel_stands_in_for_libonnxruntime(from_repaired_wheel, tmp_path):
    (folder,) = from_repaired_wheel.glob("lib/*/site-packages/dougong/dougong-ort")
    flags = (
        "-I",
        ROOT / "ort" / "interface",
        "-L",
        folder,
        "-lonnxruntime",
        f"-Wl,-rpath,{folder}",
    )
    run("cc", ROOT / "examples" / "run_as_onnxruntime.c", *flags, "-o", tmp_path / "example")
    assert run(tmp_path / "example", MODEL) == "1 1 2 3 4 5 6 9\n"


def test_mypy_sees_the_type_hints(from_wheel, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT + "session.save(42)\n")
    python = ("--python-executable", from_wheel / "bin" / "python")
    mypy = (sys.executable, "-m", "mypy", "--strict", "--cache-dir", tmp_path, *python)
    (error,) = re.findall("error: .*", run(*mypy, script, status=1))
    assert 'Argument 1 to "save" of "InferenceSession" has incompatible type "int"' in error


@pytest.mark.parametrize("name", ["libdougong.so", "dougong"])
def test_the_repaired_wheel_needs_no_other_library(from_repaired_wheel, name):
    (program,) = from_repaired_wheel.glob(f"lib/*/site-packages/dougong/{name}")
    needed = run("ldd", program).splitlines()
    assert any("libjansson" in line for line in needed)
    outside = [line for line in needed if str(from_repaired_wheel) not in line]
    assert [line for line in outside if not ALWAYS_PRESENT.search(line)] == []


def test_the_library_is_small_and_held_once(wheel):
    with zipfile.ZipFile(wheel) as archive:
        sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
    library = sizes.pop("dougong/libdougong.so")
    assert library < MOST_LIBRARY_BYTES
    assert sum(sizes.values()) < library / 4
