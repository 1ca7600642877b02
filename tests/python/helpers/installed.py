"""Builds programs against what `cmake --install` has put under a prefix."""

import os
import subprocess

from helpers.support import ROOT

MODEL = ROOT / "examples" / "sorter.onnx"
SORTED = "1 1 2 3 4 5 6 9\n"


def output_of(*words, cwd=None, **environment):
    return subprocess.check_output(words, text=True, cwd=cwd, env={**os.environ, **environment})


def compile_against(prefix, source, folder, *flags, package="dougong"):
    """Gives the program's path. `flags` come before those of pkg-config."""
    files = next(prefix.glob("**/pkgconfig"))
    found = output_of("pkg-config", "--cflags", "--libs", package, PKG_CONFIG_PATH=str(files))
    compiler, program = "cc" if source.suffix == ".c" else "c++", folder / source.stem
    output_of(compiler, source, *flags, *found.split(), f"-Wl,-rpath,{files.parent}", "-o", program)
    return program


def check_dump_nz(prefix, source, folder, *flags):
    """The aclnn example dumps what the layout check expects."""
    program = compile_against(prefix, source, folder, *flags, package="dougong-acl")
    dumped = output_of(program, cwd=folder, DOUGONG_TARGET="Ascend910B")
    assert dumped == "nd.bin: 578 bytes\nnz.bin: 2048 bytes\n"

    check = ("layout", "check", "nd.bin", "nz.bin", "--shape", "17,17", "--dtype", "float16")
    assert output_of(prefix / "bin" / "dougong", *check, cwd=folder).startswith("match")
