import sys

import numpy as np
from common import SENTENCES, report
from huggingface_hub import hf_hub_download
from kokoro_onnx import Kokoro

# A voice is a style vector for each length of text. Zeros give a plain one.
np.savez("voices.npz", plain=np.zeros((510, 1, 256), np.float32))
model = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", f"onnx/{sys.argv[1]}")
audio, rate = Kokoro(model, "voices.npz").create(SENTENCES[2], "plain", trim=False)
report(audio=audio, rate=rate)
