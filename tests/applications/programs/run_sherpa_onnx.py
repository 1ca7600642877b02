import json
import sys

import numpy as np
import sherpa_onnx

config = sherpa_onnx.VadModelConfig(sample_rate=16000)
config.silero_vad.model = sys.argv[2]
detector = sherpa_onnx.VoiceActivityDetector(config, buffer_size_in_seconds=60)
audio, window = np.load(sys.argv[1]), config.silero_vad.window_size
for start in range(0, len(audio), window):
    detector.accept_waveform(audio[start : start + window])
detector.flush()

spans = []
while not detector.empty():
    spans.append([detector.front.start, len(detector.front.samples)])
    detector.pop()
print(json.dumps(spans))
