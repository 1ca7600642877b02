"""Passes, and those of your own from a file: their guides, their pictures, and a check of them.

A session takes the same file as `options={"pass_file": path}`.
"""

import ctypes
from collections.abc import Iterable

from ._library import Error, Handle, Status, call, call_for_text, encode, lib
from ._options import Path, make_options

__all__ = ["check", "describe", "draw"]


def _options(
    pass_file: Path | None, target: Path = "host", passes: Iterable[str] | None = None
) -> Handle:
    options = {} if pass_file is None else {"pass_file": pass_file}
    return make_options(target=target, threads=0, passes=passes, dims={}, options=options)


def describe(name: str | None = None, *, pass_file: Path | None = None) -> str:
    """The guide of a pass, or without a name the list of them all."""
    encoded = None if name is None else encode(name, "the name of a pass")
    return call_for_text(lib.dg_options_describe_passes, _options(pass_file), encoded)


def draw(name: str, *, pass_file: Path | None = None) -> str:
    """Each rule's pattern beside its result, as DOT for Graphviz."""
    encoded = encode(name, "the name of a pass")
    return call_for_text(lib.dg_options_draw_pass, _options(pass_file), encoded)


def check(
    pass_file: Path | None = None, *, passes: Iterable[str] | None = None, target: Path = "host"
) -> str:
    """Tries each rule on graphs that are made from its pattern, and gives the report.

    It takes the named passes, or else the file's, or else the built-in ones. If a rule changes
    results, or one of the first two kinds could not be tried, it raises an Error whose message
    ends with the report.
    """
    report = ctypes.c_char_p()
    try:
        call(lib.dg_check_passes, _options(pass_file, target, passes), ctypes.byref(report))
        return (report.value or b"").decode()
    except Error as error:
        if error.status == Status.MISMATCH:
            error.args = (f"{error}\n{(report.value or b'').decode()}",)
        raise
    finally:
        lib.dg_free(report)
