"""DFT, STFT, the windows and MelWeightMatrix."""

import ml_dtypes
import numpy as np
import pytest

import dougong
from helpers.support import (
    assert_identical,
    assert_same,
    check,
    node_model,
    parse,
    randn,
    run_dougong,
    run_onnxruntime,
)

# Each radix, mixtures of them, and lengths with a large prime factor.
LENGTHS = [1, 2, 3, 4, 5, 7, 8, 19, 20, 23, 46, 64, 105, 400, 509, 1024, 2 * 11 * 13 * 17]


def as_complex(x):
    return x.astype(np.float64) @ np.array([1, 1j])[: x.shape[-1]]


def as_parts(z, dtype=np.float64):
    return np.stack([z.real, z.imag] if np.iscomplexobj(z) else [z], -1).astype(dtype)


def dft(x, length=None, axis=None, **attributes):
    scalars = [None if value is None else np.int64(value) for value in (length, axis)]
    return run_dougong(*node_model("DFT", [x, *scalars], constants=[1, 2], **attributes))[0]


@pytest.mark.parametrize("length", LENGTHS)
def test_every_form_of_dft(length):
    x = randn(11, length, 2, dtype=np.float64)
    z, real = as_complex(x), x[..., :1].copy()
    assert_same(dft(x), as_parts(np.fft.fft(z)))
    assert_same(dft(x, inverse=1), as_parts(np.fft.ifft(z)))
    assert_same(dft(real), as_parts(np.fft.fft(z.real)))
    assert_same(dft(real, onesided=1), as_parts(np.fft.rfft(z.real)))
    assert_same(dft(x, length, inverse=1, onesided=1), as_parts(np.fft.irfft(z, length)))
    if length > 1:
        assert_same(dft(x, inverse=1, onesided=1), as_parts(np.fft.irfft(z)))


@pytest.mark.parametrize("axis", [0, 1, 2, -2, -4])
@pytest.mark.parametrize("length", [None, 3, 29])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_any_axis_cut_or_padded(axis, length, dtype):
    x = randn(6, 5, 14, 2, dtype=dtype)
    expected = as_parts(np.fft.fft(as_complex(x), length, axis % 4), dtype)
    assert_same(dft(x, length, axis), expected)


@pytest.mark.parametrize("length", [1 << 18, 100_003])
def test_long_signals(length):
    x = randn(2, length, 2, dtype=np.float64)
    assert_same(dft(x), as_parts(np.fft.fft(as_complex(x))))


@pytest.mark.parametrize("axis", [{}, {"axis": 2}])
def test_the_axis_was_an_attribute(axis):
    check(*node_model("DFT", [randn(2, 8, 4, 1)], opset=17, **axis), oracle=run_onnxruntime)


def test_length_and_axis_may_be_fed():
    check(*node_model("DFT", [randn(4, 6, 3, 2), np.int32(9), np.int64(0)]))


def test_an_empty_signal_is_padded():
    assert_same(dft(randn(2, 0, 1), 3), np.zeros((2, 3, 2), np.float32))


@pytest.mark.parametrize(("length", "step"), [(20, 5), (400, 160), (1024, 256), (53, 60)])
@pytest.mark.parametrize(("parts", "onesided"), [((), 1), ((1,), 1), ((1,), 0), ((2,), 0)])
def test_stft(length, step, parts, onesided):
    x, window = randn(3, 2500, *parts), randn(length)
    signal = as_complex(x.reshape(3, 2500, -1))
    frames = np.lib.stride_tricks.sliding_window_view(signal, length, axis=1)[:, ::step]
    n_bins = length // 2 + 1 if onesided else length
    for given in ([window], [None, np.int64(length)], [window, np.int64(length)]):
        spectra = np.fft.fft(frames * (1 if given[0] is None else window))[..., :n_bins]
        model, feeds = node_model("STFT", [x, np.int64(step), *given], onesided=onesided)
        assert_same(run_dougong(model, feeds), [as_parts(spectra, np.float32)])


def test_a_spectrogram_of_any_length():
    graph = """g (float[N, T] x) => (float[N, F, 8] y) {
        window = HannWindow(length)
        spectra = STFT(x, step, window, length)
        power = ReduceSumSquare<keepdims = 0>(spectra, last)
        filters = MelWeightMatrix(bands, length, rate, low, high)
        y = MatMul(power, filters)
    }"""
    sizes = {"length": 64, "step": 16, "bands": 8, "rate": 8000, "last": [-1]}
    model = parse(graph, sizes, low=np.float32(20), high=np.float32(4000))
    for samples in (64, 79, 80, 1000):
        check(model, {"x": randn(2, samples)}, oracle=run_onnxruntime, rtol=1e-4)


def test_threads_and_other_frames_change_nothing():
    x = randn(1, 9000, 1)
    model, feeds = node_model("STFT", [x, np.int64(50), randn(46)])
    [clean] = run_dougong(model, feeds, threads=1)
    x[0, 0] = np.nan
    [spoilt] = run_dougong(model, {**feeds, "x0": x}, threads=3)
    assert_identical([spoilt[:, 1:]], [clean[:, 1:]])


@pytest.mark.parametrize("op", ["HannWindow", "HammingWindow", "BlackmanWindow"])
@pytest.mark.parametrize("periodic", [0, 1])
@pytest.mark.parametrize("size", [2, 7, 400])
def test_windows(op, periodic, size):
    check(*node_model(op, [np.int32(size)], periodic=periodic), oracle=run_onnxruntime)
    check(*node_model(op, [np.int64(size)], periodic=periodic, output_datatype=10, opset=29))


@pytest.mark.parametrize(
    ("sizes", "edges"),
    [((8, 16, 8192), (0, 4096)), ((80, 400, 16000), (20, 7600)), ((40, 511, 22050), (300, 900))],
)
def test_mel_filters(sizes, edges):
    inputs = [*map(np.int32, sizes), *map(np.float32, edges)]
    check(*node_model("MelWeightMatrix", inputs), oracle=run_onnxruntime)


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("DFT", [randn(4)], "needs rank 2"),
        ("DFT", [randn(4, 3)], r"the last axis must be 1 \(real\) or 2"),
        ("DFT", [randn(4, 2), 0], "dft_length is 0"),
        ("DFT", [randn(4, 2), [1, 2]], "dft_length must be a scalar"),
        ("DFT", [randn(4, 2), None, -1], "axis -1 is that of the real and imaginary parts"),
        ("DFT", [randn(4, 2), None, 2], "axis 2 is out of range"),
        ("STFT", [randn(9), 1], "signal has shape"),
        ("STFT", [randn(1, 9, 1), 0], "frame_step is 0"),
        ("STFT", [randn(1, 9, 1), 1, randn(10)], "the signal has 9 samples, but a frame has 10"),
        ("STFT", [randn(1, 9, 1), 1, randn(4), 5], "window has shape"),
        ("STFT", [randn(1, 9, 1), 1, randn(2, 2)], "window has shape"),
        ("HannWindow", [-1], "size is negative"),
        ("MelWeightMatrix", [8, 16, 8000, 0.0, 5000.0], "upper_edge_hertz is 5000, outside"),
        ("MelWeightMatrix", [8, 16, 0, 0.0, 10.0], "lower_edge_hertz is 0, outside"),
    ],
)
def test_refusals(op, inputs, message):
    with pytest.raises(dougong.Error, match=rf'node "node" \({op}\): {message}'):
        run_dougong(*node_model(op, inputs))


@pytest.mark.parametrize("length", [16, 20])
def test_a_negative_mean_has_the_phase_that_onnxruntime_gives_it(length):
    """The atan2 that PyTorch exports tests whether the imaginary part is above 0."""
    signal, window = np.full((1, 60, 1), -0.03, np.float32), np.hanning(length).astype(np.float32)
    model, feeds = node_model("STFT", [signal, np.int64(5), window], constants=[1, 2])
    (ours,), (theirs,) = run_dougong(model, feeds), run_onnxruntime(model, feeds)
    np.testing.assert_array_equal(ours[:, :, 0] > 0, theirs[:, :, 0] > 0)
