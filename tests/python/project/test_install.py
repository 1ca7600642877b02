"""`cmake --install` gives a command that runs, and a library that other projects can find."""

import pytest

import dougong
from helpers.installed import MODEL, SORTED, check_dump_nz, compile_against, output_of
from helpers.support import BUILD, ROOT

EXAMPLE = ROOT / "examples" / "run_model.c"


def test_command_finds_its_library(prefix):
    assert output_of(prefix / "bin" / "dougong", "--version") == f"dougong {dougong.__version__}\n"
    assert str(prefix) in output_of("ldd", prefix / "bin" / "dougong")


def test_the_mpi_plug_in_is_installed_if_it_was_built(prefix):
    library = next(prefix.glob("**/libdougong.so"))
    name = "libdougong_mpi.so"
    assert library.with_name(name).exists() == (BUILD / name).exists()
    assert "[$ORIGIN]" in output_of("readelf", "--dynamic", library)


def test_pkg_config(prefix, tmp_path):
    assert output_of(compile_against(prefix, EXAMPLE, tmp_path), MODEL) == SORTED


@pytest.mark.parametrize("version", ["0.1", dougong.__version__])
def test_cmake_package(prefix, tmp_path, version):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.20)
        project(example C)
        find_package(dougong {version} REQUIRED)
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


def test_an_aclnn_program_dumps_what_the_layout_check_expects(prefix, tmp_path):
    check_dump_nz(prefix, ROOT / "examples" / "dump_nz.cpp", tmp_path)
