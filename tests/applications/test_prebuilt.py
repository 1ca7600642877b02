"""Compiled programs that bring their own ONNX Runtime, with libonnxruntime.so preloaded."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import dougong

PROGRAM = Path(__file__).with_name("programs") / "run_sherpa_onnx.py"
LIBRARY = Path(dougong.__file__).parents[2] / "dougong-ort" / "libonnxruntime.so"


def test_sherpa_onnx_finds_the_same_speech(speech):
    model = (
        Path(importlib.util.find_spec("silero_vad").origin).with_name("data") / "silero_vad.onnx"
    )

    def detect(**environment):
        command = [sys.executable, PROGRAM, speech, model]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)

    expected = json.loads(detect().stdout)
    assert len(expected) >= 2
    assert json.loads(detect(LD_PRELOAD=LIBRARY).stdout) == expected
    # Only Dougong would object to this.
    assert "DOUGONG_OPTIONS" in detect(LD_PRELOAD=LIBRARY, DOUGONG_OPTIONS="absent=1").stderr
