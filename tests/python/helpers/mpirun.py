"""Starts ranks with a real mpirun: on this machine, or on the hosts of bench/hosts.py.

done = mpirun(2, PROGRAM, "run", ...)
first, second = on_ranks(2, function, argument)
"""

import os
import pickle
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from bench.hosts import MPIRUN, Hosts, NotPermittedError
from helpers.support import BUILD, MAY_SKIP, ROOT

needs_mpi = pytest.mark.skipif(
    MAY_SKIP and not (BUILD / "libdougong_mpi.so").exists(), reason="built without MPI"
)

PROGRAM = BUILD / "dougong"


def hosts_or_skip(count):
    try:
        return Hosts(count)
    except NotPermittedError as error:
        pytest.skip(f"network namespaces are not permitted here: {error}")


def launch(count, *words, transport="vader", hosts=None):
    """Gives the Popen. --quiet keeps mpirun's own remarks out of stderr."""
    settings = {  # those of the hosts override them
        "pml": "ob1",
        "btl": f"self,{transport}",
        "btl_tcp_if_include": "lo",
        "oob_tcp_if_include": "lo",
        "odls_base_sigkill_timeout": "0",
        "mpi_yield_when_idle": "1",
    }
    folders = [BUILD / "python", ROOT, ROOT / "tests" / "python"]
    environment = {
        **os.environ,
        **{f"OMPI_MCA_{key}": value for key, value in settings.items()},
        "PYTHONPATH": os.pathsep.join(map(str, folders)),
        "MPIEXEC_TIMEOUT": "200",
    }
    launcher = hosts.mpirun(count) if hosts else [*MPIRUN, "--bind-to", "none", "-n", count]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    words = list(map(str, [*launcher, "--quiet", *words]))
    return subprocess.Popen(words, env=environment, text=True, **pipes)


def mpirun(count, *words, stdin="", status=0, **where):
    job = launch(count, *words, **where)
    stdout, stderr = job.communicate(stdin)
    assert job.returncode == status, stderr
    # Open MPI's libevent sometimes complains as a failed job ends, even with --quiet.
    stderr = re.sub(r"^\[warn\] Epoll .*\n", "", stderr, flags=re.MULTILINE)
    return subprocess.CompletedProcess(job.args, status, stdout, stderr)


def on_ranks(count, function, *arguments, **where):
    """Gives what a function of helpers/rank_jobs.py returns on each rank."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "arguments").write_bytes(pickle.dumps(arguments))
        mpirun(count, sys.executable, "-m", function.__module__, function.__name__, folder, **where)
        return [pickle.loads((folder / str(rank)).read_bytes()) for rank in range(count)]
