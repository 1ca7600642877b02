"""DOUGONG_ISA caps the instruction set, and switches extensions off."""

import re

import numpy as np
import pytest

import dougong
from helpers.support import command, node_model, randn


def chosen(tmp_path):
    """A verification that cannot pass names the kernels."""
    model, feeds = node_model("MatMul", [randn(8, 512), randn(512, 64)], constants=(1,))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    np.savez(tmp_path / "x.npz", **feeds)
    flags = ["-i", tmp_path / "x.npz", "--verify", "--option", "verify_tolerance=1e-12"]
    stderr = command("run", tmp_path / "m.onnx", *flags, status=1).stderr
    return re.search(r"MatMul's, for ([\w+]+),", stderr)[1].split("+")


def test_each_extension_can_be_switched_off(tmp_path, monkeypatch):
    for cap in ("", "avx_vnni", "neon"):
        monkeypatch.setenv("DOUGONG_ISA", cap)
        everything = chosen(tmp_path)
        for extension in everything[1:]:
            monkeypatch.setenv("DOUGONG_ISA", f"{cap}, -{extension.upper()}")
            assert chosen(tmp_path) == [name for name in everything if name != extension]


@pytest.mark.parametrize(("cap", "allowed"), [("scalar", "scalar"), ("AVX2", "avx2 scalar")])
def test_a_cap_allows_nothing_beyond_it(cap, allowed, tmp_path, monkeypatch):
    monkeypatch.setenv("DOUGONG_ISA", cap)
    (base,) = chosen(tmp_path)
    assert base in allowed.split()


@pytest.mark.parametrize("word", ["sse", "-avx2", "avx512_vnni", "-"])
def test_another_word_is_refused(word, monkeypatch):
    monkeypatch.setenv("DOUGONG_ISA", f"avx2,{word}")
    model, _ = node_model("Relu", [randn(2)])
    with pytest.raises(dougong.Error, match=f'DOUGONG_ISA has "{word}".*avx512.*-avx_vnni'):
        dougong.InferenceSession(model.SerializeToString())
