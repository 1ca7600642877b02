"""Gives threads turns at C objects that only one of them may use at a time."""

import ctypes
import threading
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from ._library import Error, Handle

Release = Callable[[ctypes.c_void_p], None]
Result = TypeVar("Result")


class Turns:
    """The garbage collector may drop a handle on any thread, even during that thread's own turn.
    So freeing never waits: whoever has the turn does it afterwards."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._is_taken = False
        self._garbage: list[Callable[[], None]] = []

    def take(self, work: Callable[..., Result], *arguments: object) -> Result:
        with self._lock:
            if self._is_taken:
                raise Error("a signal handler cannot use the model whose call it has interrupted")
            try:
                self._is_taken = True
                self._collect()
                return work(*arguments)
            finally:
                self._is_taken = False
                self._collect_if_free()

    def handle(self, release: Release) -> tuple[Handle, ctypes.c_void_p]:
        """A handle, and its pointer for the library to fill in."""
        pointer = ctypes.c_void_p()
        return Handle(pointer, partial(self.free, release)), pointer

    def free(self, release: Release, pointer: ctypes.c_void_p) -> None:
        """Leaves the pointer NULL, so that it can be freed again."""
        address, pointer.value = pointer.value, None
        self._garbage.append(partial(release, ctypes.c_void_p(address)))
        self._collect_if_free()

    def _collect_if_free(self) -> None:
        if self._garbage and self._lock.acquire(blocking=False):
            try:
                if not self._is_taken:
                    self._collect()
            finally:
                self._lock.release()

    def _collect(self) -> None:
        while self._garbage:
            self._garbage.pop()()
