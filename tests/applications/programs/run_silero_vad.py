import sys

import numpy as np
import torch
from common import report
from silero_vad import get_speech_timestamps, load_silero_vad

audio, model = torch.from_numpy(np.load(sys.argv[1])), load_silero_vad(onnx=True)
spans = get_speech_timestamps(audio, model, min_silence_duration_ms=500)
report(
    spans=[[span["start"], span["end"]] for span in spans],
    chances=model.audio_forward(audio, 16000),
    chances_at_8_khz=model.audio_forward(audio[::2], 8000),
)
