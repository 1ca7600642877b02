import numpy as np
import soundfile
from basic_pitch.inference import predict
from common import report

time = np.arange(11025) / 22050
notes = [440 * 2 ** ((pitch - 69) / 12) for pitch in (60, 64, 67, 72)]
tones = [np.sin(2 * np.pi * hertz * time) * np.exp(-3 * time) / 2 for hertz in notes]
soundfile.write("notes.wav", np.concatenate(tones), 22050)

activations, _, events = predict("notes.wav")
report(pitches=[event[2] for event in sorted(events)], **activations)
