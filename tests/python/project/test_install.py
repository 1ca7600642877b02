"""`cmake --install` gives a command that runs, and a library that other projects can find."""

import os
import subprocess

import pytest

import dougong
from helpers.support import BUILD, ROOT

EXAMPLE = ROOT / "examples" / "run_model.c"
MODEL = ROOT / "examples" / "sorter.onnx"
SORTED = "1 1 2 3 4 5 6 9\n"


def output_of(*words, **environment):
    return subprocess.check_output(words, text=True, env={**os.environ, **environment})


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after installing, so that nothing can rely on an absolute path."""
    folder = tmp_path_factory.mktemp("install")
    output_of("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def test_command_finds_its_library(prefix):
    assert output_of(prefix / "bin" / "dougong", "--version") == f"dougong {dougong.__version__}\n"
    assert str(prefix) in output_of("ldd", prefix / "bin" / "dougong")


def test_the_mpi_plug_in_is_installed_if_it_was_built(prefix):
    library = next(prefix.glob("**/libdougong.so"))
    name = "libdougong_mpi.so"
    assert library.with_name(name).exists() == (BUILD / name).exists()
    assert "[$ORIGIN]" in output_of("readelf", "--dynamic", library)


def test_pkg_config(prefix, tmp_path):
    folder = next(prefix.glob("**/pkgconfig"))
    flags = output_of("pkg-config", "--cflags", "--libs", "dougong", PKG_CONFIG_PATH=str(folder))
    output_of("cc", EXAMPLE, *flags.split(), "-o", tmp_path / "example")
    assert output_of(tmp_path / "example", MODEL, LD_LIBRARY_PATH=str(folder.parent)) == SORTED


def test_cmake_package(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.20)
        project(example C)
        find_package(dougong {dougong.__version__} REQUIRED)
        add_executable(example "{EXAMPLE}")
        target_link_libraries(example dougong::dougong)
    """)
    build = tmp_path / "build"
    output_of("cmake", "-S", tmp_path, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", build)
    assert output_of(build / "example", MODEL) == SORTED


def test_libonnxruntime_has_a_folder_of_its_own(prefix, tmp_path):
    (folder,) = {path.parent for path in prefix.glob("**/libonnxruntime*")}
    assert folder.name == "dougong-ort"
    flags = ("-I", ROOT / "ort" / "interface", "-L", folder, "-lonnxruntime")
    output_of("cc", ROOT / "examples" / "run_as_onnxruntime.c", *flags, "-o", tmp_path / "example")
    assert output_of(tmp_path / "example", MODEL, LD_LIBRARY_PATH=str(folder)) == SORTED


def test_the_acl_headers_shadow_no_others(prefix):
    assert {path.name for path in (prefix / "include").iterdir()} == {"dougong", "dougong-acl"}


def test_an_aclnn_program_dumps_what_the_layout_check_expects(prefix, tmp_path, monkeypatch):
    folder = next(prefix.glob("**/pkgconfig"))
    query = ("pkg-config", "--cflags", "--libs", "dougong-acl")
    flags = output_of(*query, PKG_CONFIG_PATH=str(folder)).split()
    monkeypatch.chdir(tmp_path)
    output_of("c++", ROOT / "examples" / "dump_nz.cpp", *flags, "-o", "dump_nz")
    dumped = output_of("./dump_nz", LD_LIBRARY_PATH=str(folder.parent))
    assert dumped == "nd.bin: 578 bytes\nnz.bin: 2048 bytes\n"

    check = ("layout", "check", "nd.bin", "nz.bin", "--shape", "17,17", "--dtype", "float16")
    assert output_of(prefix / "bin" / "dougong", *check).startswith("match")
