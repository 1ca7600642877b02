"""Other people's applications, from PyPI and the model hub. `make test-applications` runs these."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sound import save_speech

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture(scope="session")
def run_program(tmp_path_factory):
    """Runs a file of programs/, which knows nothing of Dougong, and returns what it has found."""

    def run(name, *arguments, on_dougong):
        folder = tmp_path_factory.mktemp(name)
        python = [sys.executable, "-m", "dougong"] if on_dougong else [sys.executable]
        command = [*python, PROGRAMS / f"{name}.py", *map(str, arguments)]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr[-4000:]
        found = dict(np.load(folder / "found.npz"))
        assert found.pop("runtime") == ("dougong" if on_dougong else "onnxruntime")
        return found

    return run


@pytest.fixture(scope="session")
def speech(run_program, tmp_path_factory):
    """A .npy file of two sentences between silences, at 16 kHz, as Piper says them."""
    path = tmp_path_factory.mktemp("speech") / "speech.npy"
    found = run_program("run_piper", on_dougong=False)
    return save_speech(path, [found["first"], found["second"]], found["rate"])
