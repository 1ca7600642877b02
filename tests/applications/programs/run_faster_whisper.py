import sys

import numpy as np
from common import report
from faster_whisper.vad import VadOptions, get_speech_timestamps, get_vad_model

audio = np.load(sys.argv[1])
spans = get_speech_timestamps(audio, VadOptions(min_silence_duration_ms=500))
report(
    spans=[[span["start"], span["end"]] for span in spans],
    chances=get_vad_model()(audio[: len(audio) // 512 * 512]),
)
