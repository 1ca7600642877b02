"""A folder includes only those below it, and a library exports only its public interface."""

import re
import subprocess
from pathlib import Path

import pytest

import dougong
from support import BUILD, ROOT

# The folders of src/, lowest first. All of them may include the public types.
LAYERS = [
    "base",
    "tensor",
    "kernels",
    "mpi",
    "target",
    "graph",
    "ops",
    "rewrite",
    "passes",
    "spmd",
    "onnx",
    "runtime",
    "describe",
    "api",
]
PUBLIC_TYPES = ROOT / "include/dougong/types.h"
FRONT_ENDS = ["acl", "cli", "examples", "include"]


def includes(folder):
    """Yields each C file under `folder` with each of the project's headers that it includes."""
    sources = sorted(folder.rglob("*.[ch]"))
    assert sources, f"{folder} has no C files"
    for source in sources:
        for name in re.findall(
            r'^\s*#\s*include\s*["<](.+?)[">]', source.read_text(), re.MULTILINE
        ):
            candidates = (base / name for base in (source.parent, ROOT / "src", ROOT / "include"))
            if header := next(filter(Path.is_file, candidates), None):
                yield source, header.resolve()


def forbidden_includes(folder, allowed):
    return [
        f"{source.relative_to(ROOT)} includes {header.relative_to(ROOT)}"
        for source, header in includes(folder)
        if not any(header.is_relative_to(path) for path in allowed)
    ]


def test_every_folder_has_its_place():
    assert {path.name for path in (ROOT / "src").iterdir() if path.is_dir()} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_folder_includes_only_those_below_it(layer):
    allowed = [ROOT / "src" / name for name in LAYERS[: LAYERS.index(layer) + 1]]
    allowed.append(ROOT / "include" if layer == "api" else PUBLIC_TYPES)
    assert forbidden_includes(ROOT / "src" / layer, allowed) == []


@pytest.mark.parametrize("name", FRONT_ENDS)
def test_a_front_end_includes_only_the_public_headers(name):
    assert forbidden_includes(ROOT / name, [ROOT / name, ROOT / "include"]) == []


@pytest.mark.parametrize(
    ("library", "folder", "prefix"),
    [
        (Path(dougong.__file__).with_name("libdougong.so"), "include", "dg_"),
        (BUILD / "libdougong_acl.so", "acl/include", "acl"),
    ],
)
def test_a_library_exports_exactly_its_public_functions(library, folder, prefix):
    headers = "".join(path.read_text() for path in (ROOT / folder).rglob("*.h"))
    declared = set(re.findall(rf"^\w+_API\s[^(;]*\b({prefix}\w+)\(", headers, re.MULTILINE))
    symbols = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    assert {line.split()[-1] for line in symbols.splitlines()} == declared
