"""A folder includes only those below it, and a library exports only its public interface."""

import re
import subprocess
from pathlib import Path

import pytest

import dougong
from helpers.support import BUILD, ROOT

# The folders of src/, lowest first. All of them may include the public types.
LAYERS = [
    "base",
    "tensor",
    "kernels",
    "comm",
    "target",
    "graph",
    "ops",
    "rewrite",
    "passes",
    "spmd",
    "onnx",
    "import",
    "runtime",
    "generate",
    "dump",
    "check",
    "describe",
    "api",
]
# The subfolders of a layer, lowest first. The layer's own files come below them all.
SUBFOLDERS = {
    "kernels": [
        *("simd", "move", "quant", "elementwise", "rows"),
        *("matmul", "image", "attention", "recurrent", "signal"),
    ],
    "comm": ["mpi"],
    "ops": [
        *("elementwise", "shape", "index", "reduce", "norm", "quant"),
        *("random", "signal", "recurrent"),
        *("matmul", "rows", "attention", "image", "moe", "sequence", "control", "contrib"),
    ],
    "passes": ["cleanup", "fusion", "quant", "moe", "cann", "cpu", "file", "rows"],
    "api": ["tiling", "verify"],
}
PUBLIC_TYPES = ROOT / "include/dougong/types.h"
GENERATED = BUILD / "acl/generated"
FRONT_ENDS = ["acl", "cli", "examples", "include", "ort"]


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


def folders_in(folder):
    return {path.name for path in folder.iterdir() if path.is_dir()}


def test_every_folder_has_its_place():
    assert folders_in(ROOT / "src") == set(LAYERS)
    for layer in LAYERS:
        assert folders_in(ROOT / "src" / layer) == set(SUBFOLDERS.get(layer, []))


@pytest.mark.parametrize("layer", LAYERS)
def test_a_folder_includes_only_those_below_it(layer):
    allowed = [ROOT / "src" / name for name in LAYERS[: LAYERS.index(layer) + 1]]
    # generate/ implements the public sequences and scheduler itself.
    allowed.append(ROOT / "include" if layer in ("generate", "api") else PUBLIC_TYPES)
    assert forbidden_includes(ROOT / "src" / layer, allowed) == []


@pytest.mark.parametrize("layer", SUBFOLDERS)
def test_a_subfolder_includes_only_those_below_it(layer):
    folder = ROOT / "src" / layer

    def height(path):
        first, *rest = path.relative_to(folder).parts
        return SUBFOLDERS[layer].index(first) if rest else -1

    upward = [
        f"{source.relative_to(ROOT)} includes {header.relative_to(ROOT)}"
        for source, header in includes(folder)
        if header.is_relative_to(folder) and height(header) > height(source)
    ]
    assert upward == []


@pytest.mark.parametrize("name", FRONT_ENDS)
def test_a_front_end_includes_only_the_public_headers(name):
    assert forbidden_includes(ROOT / name, [ROOT / name, ROOT / "include"]) == []


@pytest.mark.parametrize(
    ("library", "folders", "prefix"),
    [
        (Path(dougong.__file__).with_name("libdougong.so"), [ROOT / "include"], "dg_"),
        (BUILD / "libdougong_acl.so", [ROOT / "acl/include", GENERATED / "include"], "acl"),
    ],
)
def test_a_library_exports_exactly_its_public_functions(library, folders, prefix):
    headers = "".join(path.read_text() for folder in folders for path in folder.rglob("*.h"))
    declared = set(re.findall(rf"^\w+_API\s[^(;]*\b({prefix}\w+)\(", headers, re.MULTILINE))
    symbols = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    assert {line.split()[-1] for line in symbols.splitlines()} == declared
