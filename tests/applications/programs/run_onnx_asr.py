"""Transcribes with Whisper. The first run exports the model to the folder."""

import os
import sys

import numpy as np
import onnx_asr
from common import report

folder, speech = sys.argv[1:]
if not os.path.exists(folder):
    from optimum.exporters.onnx import main_export

    task = "automatic-speech-recognition-with-past"
    main_export("openai/whisper-tiny", folder, task, do_validation=False)

model = onnx_asr.load_model("whisper", folder)
audio = np.load(speech)
report(texts=[model.recognize(audio), model.recognize(audio.repeat(2), sample_rate=32000)])
