"""Long work can be interrupted from Python, and shows its progress only on a terminal."""

import os
import pty
import signal
import subprocess
from contextlib import contextmanager

import numpy as np
import onnx
import pytest

from helpers.support import BUILD, assert_same, node_model, open_session, parse, randn

COUNTER = """
g (int64 trips, float x) => (float y) <float one = {1}> {
    y = Loop(trips, , x) <body = b (int64 i, bool go, float a) => (bool on, float b) {
        on = Identity(go)
        b = Add(a, one)
    }>
}"""
FOR_EVER = {"trips": np.array(2**62), "x": np.float32(0)}


@contextmanager
def alarm(handler):
    previous = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.15)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def test_an_interrupt_ends_a_run_and_leaves_the_session_usable():
    session = open_session(parse(COUNTER))
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt), alarm(signal.default_int_handler):
            session.run(None, FOR_EVER)
    assert_same(session.run(None, {**FOR_EVER, "trips": np.array(3)})[0], np.float32(3))


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


# Each is one step of seconds or minutes.
LONG_STEPS = {
    "attention": lambda: node_model("Attention", [ones(1, 1, 2**19, 2)] * 3, opset=23),
    "exact-attention": lambda: node_model(
        "Attention", [ones(1, 1, 2**18, 2)] * 3, opset=23, softmax_precision=onnx.TensorProto.DOUBLE
    ),
    "conv": lambda: node_model("Conv", [ones(1, 1, 2**22), ones(1, 1, 2**18)]),
    "float64-conv": lambda: node_model(
        "Conv", [ones(1, 1, 2**21, dtype=float), ones(1, 1, 2**14, dtype=float)]
    ),
    "top-k": lambda: node_model(
        "TopK", [randn(2**23).astype(float) / 3, np.int64([2**23])], outputs=2
    ),
    "unique": lambda: node_model("Unique", [randn(2**22, 2)], axis=0),
    "pool": lambda: node_model("MaxPool", [ones(1, 1, 2**22)], kernel_shape=[2**16]),
    "lp-pool": lambda: node_model("LpPool", [ones(1, 1, 2**21)], kernel_shape=[2**12]),
}


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", LONG_STEPS)
def test_an_interrupt_ends_a_long_step(name, threads):
    model, feeds = LONG_STEPS[name]()
    session = open_session(model, threads=threads)
    with pytest.raises(KeyboardInterrupt), alarm(signal.default_int_handler):
        session.run(None, feeds)


def test_an_interrupt_ends_folding():
    model, _ = node_model("Conv", [ones(1, 1, 2**21), ones(1, 1, 2**14)], constants=[0, 1])
    with pytest.raises(KeyboardInterrupt), alarm(signal.default_int_handler):
        open_session(model)


def test_a_run_goes_on_until_a_handler_raises_and_a_handler_may_run_the_session():
    session = open_session(parse(COUNTER))
    results = []

    def handler(*_):
        results.extend(session.run(None, {**FOR_EVER, "trips": np.array(2)}))
        if len(results) == 3:
            raise TimeoutError

    with pytest.raises(TimeoutError), alarm(handler):
        session.run(None, FOR_EVER)
    assert results == [2, 2, 2]


@contextmanager
def endless_command(folder, stderr):
    onnx.save(parse(COUNTER), folder / "model.onnx")
    np.savez(folder / "inputs.npz", **FOR_EVER)
    words = [BUILD / "dougong", "run", folder / "model.onnx", "-i", folder / "inputs.npz"]
    with subprocess.Popen(words, stderr=stderr) as process:
        try:
            yield process
        finally:
            process.kill()


def test_progress_shows_on_a_terminal_and_not_in_a_pipe(tmp_path):
    reader, terminal = pty.openpty()
    (tmp_path / "piped").mkdir()
    with endless_command(tmp_path / "piped", subprocess.PIPE) as piped:
        with endless_command(tmp_path, terminal):
            shown = b""
            while shown.count(b"\r\033[Kdougong: running, ") < 3:
                shown += os.read(reader, 4096)
        piped.kill()
        assert piped.stderr.read() == b""
    os.close(reader)
    os.close(terminal)
