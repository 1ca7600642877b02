import numpy as np

RATE = 16000


def save_speech(path, sentences, rate):
    """As a .npy file at 16 kHz, with a second of silence around each sentence."""
    parts = [np.zeros(RATE)]
    for audio in sentences:
        times = np.arange(0, len(audio) - 1, rate / RATE)
        parts += [np.interp(times, np.arange(len(audio)), audio), np.zeros(RATE)]
    np.save(path, np.concatenate(parts).astype(np.float32))
    return path


def spectrogram(audio):
    frames = np.lib.stride_tricks.sliding_window_view(audio, 512)[::128]
    return np.abs(np.fft.rfft(frames * np.hanning(512)))
