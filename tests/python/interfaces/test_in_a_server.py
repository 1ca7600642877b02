"""What a long-lived process needs of a session: forks, files that change, and idle threads."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest

import dougong
from helpers.support import ROOT, assert_identical, open_session, parse, randn

FIXTURES = ROOT / "tests" / "fixtures"
DENSE = parse("g (float[N,256] x) => (y) { p = MatMul(x, w) y = Tanh(p) }", w=randn(256, 256) / 16)
FEEDS = {"x": randn(512, 256)}
PATIENCE_SECONDS = 120  # after which a process counts as hung


def works_in_a_child(session, expected):
    """The child runs the session on threads of its own, and opens another."""
    child = os.fork()
    if child == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(PATIENCE_SECONDS)
            assert_identical(session.run(None, FEEDS), expected)
            assert len(os.listdir("/proc/self/task")) > 1
            assert_identical(open_session(DENSE, threads=2).run(None, FEEDS), expected)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("n_busy_threads", [0, 2])
def test_a_session_survives_a_fork(n_busy_threads):
    session = open_session(DENSE, threads=2)
    expected = session.run(None, FEEDS)
    is_over = threading.Event()

    def keep_running():
        while not is_over.is_set():
            session.run(None, FEEDS)

    threads = [threading.Thread(target=keep_running) for _ in range(n_busy_threads)]
    for thread in threads:
        thread.start()
    try:
        assert all(works_in_a_child(session, expected) for _ in range(5))
    finally:
        is_over.set()
        for thread in threads:
            thread.join()
    assert_identical(session.run(None, FEEDS), expected)


def feeds_for(path):
    """Ones, with two of everything that is not fixed; a decoder's mask covers its past as well."""
    feeds = {}
    for value in onnx.load(path).graph.input:
        tensor = value.type.tensor_type
        shape = [
            dim.dim_value or (4 if dim.dim_param == "total" else 2) for dim in tensor.shape.dim
        ]
        feeds[value.name] = np.ones(shape, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    return feeds


def overwrite(path):
    with open(path, "r+b") as file:
        file.write(b"\xff" * path.stat().st_size)


@pytest.mark.parametrize("damage", [overwrite, lambda path: os.truncate(path, 0), Path.unlink])
@pytest.mark.parametrize("name", ["control", "quantised", "llama-dynamo", "mixtral-dynamo-top2"])
def test_a_session_needs_none_of_its_files(name, damage, tmp_path):
    original = FIXTURES / f"{name}.onnx"
    copies = [Path(shutil.copy(path, tmp_path)) for path in FIXTURES.glob(f"{name}.*")]
    session, intact = map(dougong.InferenceSession, (tmp_path / original.name, original))
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()
    for copy in copies:
        damage(copy)

    feeds = feeds_for(original)
    assert_identical(session.run(None, feeds), intact.run(None, feeds))
    assert session.report() == intact.report()
    session.save(tmp_path / "one")
    intact.save(tmp_path / "other")
    assert (tmp_path / "one").read_bytes() == (tmp_path / "other").read_bytes()


# A thread that spins is never "sleeping", and one that polls keeps adding to its switches.
IDLE_SCRIPT = """
import os, re, sys, time, numpy, dougong

def states(threads):
    texts = (open(f"/proc/self/task/{thread}/status").read() for thread in threads)
    return [re.findall(r"^(?:State|.*ctxt_switches):.*", text, re.MULTILINE) for text in texts]

others = set(os.listdir("/proc/self/task"))
session = dougong.InferenceSession(sys.stdin.buffer.read(), threads=3)
session.run(None, {"x": numpy.ones((512, 256), "float32")})
workers = set(os.listdir("/proc/self/task")) - others

before = None
while (now := states(workers)) != before or not all("sleeping" in state[0] for state in now):
    before = now
    time.sleep(0.3)
print(len(workers), "asleep")
"""


def test_idle_threads_sleep():
    words = [sys.executable, "-c", IDLE_SCRIPT]
    said = subprocess.check_output(words, input=DENSE.SerializeToString(), timeout=PATIENCE_SECONDS)
    assert said == b"2 asleep\n"
