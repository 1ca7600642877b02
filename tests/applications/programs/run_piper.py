from common import SENTENCES, report
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

files = [hf_hub_download("rhasspy/piper-voices", name) for name in (VOICE, f"{VOICE}.json")]
voice = PiperVoice.load(*files)
without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
first, second = voice.synthesize(" ".join(SENTENCES[::2]), without_noise)
(with_noise,) = voice.synthesize(SENTENCES[2])
report(
    first=first.audio_float_array,
    second=second.audio_float_array,
    with_noise=with_noise.audio_float_array,
    rate=first.sample_rate,
)
