"""dougong.stand_in() and python -m dougong, with and without ONNX Runtime installed."""

import os
import shutil
import subprocess
import sys
import textwrap
import venv
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from helpers.support import BUILD, ROOT

SORT = f"""
import onnxruntime
session = onnxruntime.InferenceSession({str(ROOT / "examples/sorter.onnx")!r})
print(type(session).__module__, *session.run(None, {{"digits": [[3, 1, 4, 1, 5, 9, 2, 6]]}})[0][0])
"""
SORTED = "dougong._session 1 1 2 3 4 5 6 9\n"


@pytest.fixture(scope="module")
def bare_path(tmp_path_factory):
    """Has only Dougong and what it depends on."""
    folder = tmp_path_factory.mktemp("packages")
    for module in np, ml_dtypes:
        package = Path(module.__file__).parent
        for path in package.parent.glob(f"{package.name}*"):
            (folder / path.name).symlink_to(path)
    return os.pathsep.join([str(BUILD / "python"), str(folder)])


def run_python(*words, status=0, **environment):
    command = [sys.executable, *map(str, words)]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, check=False
    )
    assert done.returncode == status, done.stderr
    return done


@pytest.fixture(params=["installed", "absent"])
def python(request, bare_path):
    if request.param == "installed":
        return run_python
    return lambda *words, **keywords: run_python("-S", *words, PYTHONPATH=bare_path, **keywords)


def test_what_applications_check(python):
    script = """
        import importlib.metadata, importlib.util, sys
        import dougong
        first = sys.path[0]
        dougong.stand_in()
        dougong.stand_in()
        assert sys.path[0] == first and "numpy" not in sys.modules
        assert importlib.util.find_spec("onnxruntime")

        import onnxruntime as ort
        from onnxruntime.capi import _pybind_state
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession, Session
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, NoSuchFile
        assert ort.__version__ == importlib.metadata.version("onnxruntime")
        assert "onnxruntime" in importlib.metadata.packages_distributions()
        assert ort.InferenceSession is InferenceSession is dougong.InferenceSession
        assert ort.capi.onnxruntime_pybind11_state.Fail is _pybind_state.Fail
        assert "libonnxruntime" not in open("/proc/self/maps").read()
    """
    assert python("-c", textwrap.dedent(script) + SORT).stdout == SORTED


def test_after_onnxruntime_was_imported():
    script = "import onnxruntime as real, dougong; dougong.stand_in()" + SORT
    script += "print(real.InferenceSession.__module__.split('.')[0])"
    done = run_python("-c", script)
    assert done.stdout == SORTED + "onnxruntime\n"
    assert "imported before stand_in()" in done.stderr


def test_workers_stand_in_too(tmp_path):
    script = tmp_path / "parent.py"
    script.write_text(
        "import multiprocessing, dougong\n"
        "if __name__ == '__main__':\n"
        "    dougong.stand_in()\n"
        f"    multiprocessing.get_context('spawn').Process(target=exec, args=[{SORT!r}]).start()"
    )
    assert run_python(script).stdout == SORTED


@pytest.mark.parametrize("before", ["", "import onnxruntime"])
def test_onnxruntimes_own_tools_run_on_dougong(before, tmp_path):
    script = f"""
        {before}
        import dougong, numpy as np, onnx
        dougong.stand_in()
        from onnxruntime import InferenceSession, quantization
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
        from helpers.support import parse, randn

        x, w = randn(8, 64), randn(64, 32, seed=1)
        class Reader(quantization.CalibrationDataReader):
            feeds = iter([{{"x": x}}])
            def get_next(self):
                return next(self.feeds, None)

        model = parse("g (float[8,64] x) => (float[8,32] y) {{ y = MatMul(x, w) }}", w=w)
        onnx.save(model, "{tmp_path}/float.onnx")
        quantization.quantize_static("{tmp_path}/float.onnx", "{tmp_path}/int8.onnx", Reader())
        quantizer = MatMulNBitsQuantizer(model, block_size=32)
        quantizer.process()
        for model in "{tmp_path}/int8.onnx", quantizer.model.model.SerializeToString():
            (y,) = InferenceSession(model).run(None, {{"x": x}})
            assert 0.001 < np.linalg.norm(y - x @ w) / np.linalg.norm(y) < 0.15
    """
    path = os.pathsep.join([str(BUILD / "python"), str(ROOT / "tests/python")])
    run_python("-c", textwrap.dedent(script), PYTHONPATH=path)


def test_the_tools_without_onnxruntime(bare_path):
    script = f"""{SORT}
from onnxruntime.transformers.io_binding_helper import TypeHelper
print(TypeHelper.get_io_numpy_type_map(session)["digits"].__name__)
import onnxruntime.quantization
"""
    done = run_python("-S", "-m", "dougong", "-c", script, status=1, PYTHONPATH=bare_path)
    assert done.stdout == SORTED + "int64\n"
    assert "onnxruntime.quantization is not provided" in done.stderr


def test_pip_cannot_remove_the_stand_in(tmp_path):
    """Some applications run pip themselves, for the release that they want."""
    venv.create(tmp_path, symlinks=True)
    folder = shutil.copytree(ROOT / "python/dougong/_stand_in", tmp_path / "_stand_in")
    pip = "-m", "pip", "--python", tmp_path / "bin/python"
    done = run_python(*pip, "uninstall", "--yes", "onnxruntime", PYTHONPATH=str(folder))
    assert "Found existing installation" in done.stdout
    assert (folder / "onnxruntime").exists()


def test_a_script(python, tmp_path):
    (tmp_path / "beside.py").write_text(SORT)
    script = tmp_path / "generate"
    script.write_text("import sys, beside; print(__name__, *sys.argv); sys.exit(3)")
    done = python("-m", "dougong", script, "-h", "a b", status=3)
    assert done.stdout == f"{SORTED}__main__ {script} -h a b\n"


def test_a_module_and_a_command(tmp_path, monkeypatch):
    command = tmp_path / "bin" / "sorter"
    command.parent.mkdir()
    command.write_text(f"#!{sys.executable}{SORT}")
    command.chmod(0o755)
    (tmp_path / "sorting.py").write_text(SORT)
    (tmp_path / "sorter").mkdir()  # such as a folder of the command's models
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "__main__.py").write_text(SORT)
    monkeypatch.chdir(tmp_path)
    path = {"PYTHONPATH": str(BUILD / "python"), "PATH": str(command.parent)}
    assert run_python("-m", "dougong", "-m", "sorting", **path).stdout == SORTED
    assert run_python("-m", "dougong", "sorter", **path).stdout == SORTED
    assert run_python("-m", "dougong", "folder", **path).stdout == SORTED


@pytest.mark.parametrize(
    ("words", "message"), [((), "nothing to run"), (("no-such.py",), '"no-such.py" is neither')]
)
def test_usage(words, message):
    assert message in run_python("-m", "dougong", *words, status=2).stderr
