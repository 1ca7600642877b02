"""Lets Python's signal handlers run during a long call, so that Ctrl-C ends it."""

import ctypes
import threading
from collections.abc import Callable, Generator
from typing import Any

from ._library import Error, ProgressFunction


class _Listener:
    """A dg_progress_fn for the main thread, where Python runs signal handlers as it resumes.

    ctypes would swallow an exception that left the callback, and a plain function could meet one
    before its first line. A generator resumes inside its `try`.
    """

    def __init__(self) -> None:
        self.raised: BaseException | None = None
        self.is_in_use = False
        self.is_over: Callable[[], bool] | None = None
        answers = self._answers()
        next(answers)
        self.function = ProgressFunction(answers.send)

    def _answers(self) -> Generator[bool, object, None]:
        while True:
            try:
                yield self.raised is None and not (self.is_over and self.is_over())
                ctypes.pythonapi.PyErr_CheckSignals()
            except GeneratorExit:
                raise
            except BaseException as error:
                self.raised = error


_listener = _Listener()
_NO_FUNCTION = ProgressFunction()


def interruptibly(work: Callable[[Any], None], is_over: Callable[[], bool] | None = None) -> None:
    """Gives `work` a dg_progress_fn, and raises what a signal handler raised meanwhile.

    The work also stops once `is_over` says so.
    """
    if threading.current_thread() is not threading.main_thread() or _listener.is_in_use:
        return work(ProgressFunction(lambda _: not is_over()) if is_over else _NO_FUNCTION)
    try:
        _listener.is_in_use, _listener.is_over = True, is_over
        work(_listener.function)
    except Error:
        if not _listener.raised:
            raise
    finally:
        raised, _listener.raised, _listener.is_in_use = _listener.raised, None, False
        _listener.is_over = None
    if raised:
        raise raised
