"""Several hosts on one machine, for MPI over TCP.

Each host is a network namespace, with a veth link to a bridge in one more. Nothing is made in the
machine's own namespace, and none has a name: each lasts as long as a process that reads a pipe from
this one, so they all vanish however this one ends.

    with Hosts(2) as hosts:
        subprocess.run([*hosts.mpirun(2), "hostname"])
"""

import contextlib
import itertools
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

MPIRUN = ("mpirun", "--allow-run-as-root", "--oversubscribe")
LINK = "eth0"
SUBNET = "192.0.2"  # reserved for examples
GIGABIT = "tbf rate 1gbit burst 128kb latency 100ms"

# What mpirun uses in the place of ssh.
AGENT = """#!/bin/sh
read -r holder core <"$(dirname "$0")/$1"
shift
exec nsenter --target "$holder" --net --uts taskset --cpu-list "$core" sh -c "$*"
"""


class NotPermittedError(Exception):
    """This machine does not let the user make namespaces, or links between them."""


def bytes_sent_by_this_host() -> int:
    """As the kernel counts them on the link, with every header and acknowledgement."""
    lines = Path("/proc/self/net/dev").read_text().splitlines()
    counters = dict(line.strip().split(":") for line in lines[2:])
    return int(counters[LINK].split()[8])


def _enter(holder: int) -> list[str]:
    return ["nsenter", f"--target={holder}", "--user", "--preserve-credentials", "--net", "--uts"]


def _run_in(holder: int, script: str) -> str | None:
    """Gives the complaint, if it fails."""
    done = subprocess.run(
        [*_enter(holder), "sh", "-ec", script],
        env=os.environ | {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"},
        capture_output=True,
        text=True,
    )
    return done.stderr.strip() if done.returncode else None


def _configure(holder: int, *commands: str) -> None:
    if (complaint := _run_in(holder, "\n".join(commands))) is not None:
        raise NotPermittedError(complaint)


class Hosts(contextlib.ExitStack):
    """Each has one core, and sends at 1 Gbit/s unless `why_unlimited` says why it cannot."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.why_unlimited: str | None = None
        self._addresses = [f"{SUBNET}.{number + 1}" for number in range(count)]
        try:
            self._folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
            (self._folder / "agent").write_text(AGENT)
            (self._folder / "agent").chmod(0o700)
            self._switch = self._add_switch()
            cores = itertools.cycle(sorted(os.sched_getaffinity(0)))
            for number, address in enumerate(self._addresses):
                self._add_host(f"host{number}", address, next(cores))
        except BaseException:
            self.close()
            raise

    def mpirun(self, count: int) -> list[str]:
        """The words that start a rank on each of so many hosts, with no shared memory."""
        settings = {
            "plm_rsh_agent": self._folder / "agent",
            "plm_rsh_no_tree_spawn": 1,
            "orte_leave_session_attached": 1,  # so the ranks are scheduled as this process is
            "pml": "ob1",
            "btl": "self,tcp",
            "btl_tcp_if_include": f"{SUBNET}.0/24",
            "oob_tcp_if_include": f"{SUBNET}.0/24",
            "rtc": "^hwloc",  # its shared map of the cores expects one daemon on a machine
        }
        return [
            *_enter(self._switch),
            *MPIRUN,
            *(word for key, value in settings.items() for word in ("--mca", key, str(value))),
            *("--bind-to", "none"),  # the agent has bound it
            *("--host", ",".join(self._addresses[:count]), "-n", str(count)),
        ]

    @contextlib.contextmanager
    def unplugged(self, number: int) -> Iterator[None]:
        """The host goes silent. Its processes may outlive their job until it is back."""
        _configure(self._switch, f"ip link set host{number} nomaster")
        try:
            yield
        finally:
            _configure(self._switch, f"ip link set host{number} master switch")

    def _hold(self, *unshare: str) -> int:
        words = [*unshare, "--net", "--uts", "sh", "-c", "echo; exec cat"]
        pipe = subprocess.PIPE
        holder = self.enter_context(
            subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=pipe, text=True)
        )
        assert holder.stdout and holder.stderr
        if not holder.stdout.readline():
            raise NotPermittedError(holder.stderr.read().strip())
        return holder.pid

    def _add_switch(self) -> int:
        switch = self._hold("unshare", "--user", "--map-root-user")
        _configure(
            switch,
            "hostname switch",
            "ip link set lo up",
            "ip link add name switch up type bridge",
            f"ip address add {SUBNET}.254/24 dev switch",
        )
        return switch

    def _add_host(self, name: str, address: str, core: int) -> None:
        host = self._hold(*_enter(self._switch), "unshare")
        (self._folder / address).write_text(f"{host} {core}\n")
        _configure(
            self._switch,
            f"ip link add name {name} type veth peer name {LINK} netns {host}",
            f"ip link set {name} master switch up",
        )
        _configure(
            host,
            f"hostname {name}",
            "ip link set lo up",
            f"ip address add {address}/24 dev {LINK}",
            f"ip link set {LINK} up",
        )
        self.why_unlimited = _run_in(host, f"tc qdisc add dev {LINK} root {GIGABIT}")
