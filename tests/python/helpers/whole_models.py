"""Runs a whole model on Dougong and on ONNX Runtime, and compares them."""

import numpy as np

from zoo.architectures import Decoder

# Of the relative error. In a quantised model, a last bit can change how an activation is rounded.
FLOAT32, FLOAT16, QUANTIZED = 1e-4, 1e-2, 5e-2


class Calibration:
    """For ONNX Runtime's static quantiser: one batch of inputs."""

    def __init__(self, feeds):
        self.batches = iter([feeds])

    def get_next(self):
        return next(self.batches, None)


def relative_error(actual, expected):
    """In the worst of the outputs, the largest difference over the largest value."""
    errors = []
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        errors.append(np.abs(got.astype(np.float64) - wanted).max() / np.abs(wanted).max())
    return np.max(errors)  # unlike Python's, it keeps a NaN


def assert_agrees(session, oracle, workload, feeds, tolerance=FLOAT32, steps=4):
    """Compares every output, and returns the largest relative error.

    A decoder goes on for `steps` of greedy decoding, each engine with its own cache. In float32
    they must choose the same tokens. In coarser arithmetic a near tie may go either way, so both
    get the oracle's.
    """
    ours, theirs, errors = feeds, feeds, []
    is_decoder = isinstance(workload, Decoder)
    for step in range(steps if is_decoder else 1):
        actual, expected = session.run(None, ours), oracle.run(None, theirs)
        errors.append(relative_error(actual, expected))
        assert errors[-1] <= tolerance, f"a relative error of {errors[-1]:.1e} at step {step}"
        if is_decoder:
            ours, theirs = workload.next_feeds(ours, actual), workload.next_feeds(theirs, expected)
            if tolerance <= FLOAT32:
                assert ours["input_ids"].tolist() == theirs["input_ids"].tolist(), f"at step {step}"
            ours["input_ids"] = theirs["input_ids"]
    return max(errors)
