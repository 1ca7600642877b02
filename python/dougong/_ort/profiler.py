"""A trace of a session's runs, with the events and keys of ONNX Runtime's."""

import datetime
import json
import os
import threading
import time
import weakref
from typing import Any

from .environment import CPU_PROVIDER
from .errors import Fail

Event = dict[str, Any]


def _write(path: str, events: list[Event]) -> None:
    try:
        with open(path, "w", encoding="utf-8") as file:
            json.dump(events, file)
    except OSError as error:
        raise Fail(f'cannot write the profile "{path}": {error.strerror}') from error


class Profiler:
    """Times are microseconds since loading began. The file is written at `end`, else at exit."""

    def __init__(self, prefix: str, load_start_ns: int) -> None:
        self._origin_ns = time.perf_counter_ns() - (time.time_ns() - load_start_ns)
        self._events: list[Event] = []
        self._path = f"{prefix}_{datetime.datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json"
        self._write = weakref.finalize(self, _write, os.path.abspath(self._path), self._events)
        self._add("Session", "session_initialization", 0, self.now(), {})

    def now(self) -> int:
        return (time.perf_counter_ns() - self._origin_ns) // 1000

    def add_run(self, start: int, trace: bytes) -> None:
        """`trace` is the library's, of a run that has just ended."""
        end = self.now()
        for step in json.loads(trace.decode(errors="replace"))["traceEvents"]:
            facts = {"op_name": step["name"], "provider": CPU_PROVIDER, **step["args"]}
            name = f"{facts.pop('node')}_kernel_time"
            self._add("Node", name, start + int(step["ts"]), int(step["dur"]), facts)
        self._add("Session", "model_run", start, end - start, {})

    def end(self) -> str:
        self._write()
        return self._path

    def _add(self, category: str, name: str, start: int, duration: int, facts: Event) -> None:
        place = {"pid": os.getpid(), "tid": threading.get_native_id()}
        times = {"ph": "X", "ts": start, "dur": duration}
        self._events.append({"cat": category, "name": name, **place, **times, "args": facts})
