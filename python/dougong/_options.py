"""dg_options, from Python's keyword arguments."""

import ctypes
import os
from collections.abc import Iterable, Mapping

from ._library import Handle, call, encode, integer, lib, new_options
from ._ranks import run_on_mesh

Path = str | os.PathLike[str]


def _pass_names(names: Iterable[str]) -> list[bytes]:
    listed = names.split(",") if isinstance(names, str) else names
    return [encode(name, "the name of a pass") for name in listed]


def _option_text(value: Path | float) -> str:
    """True is 1, and 64e6 is a whole number of bytes."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    is_whole = isinstance(value, bool) or (isinstance(value, float) and value.is_integer())
    return str(int(value) if is_whole else value)


def make_options(
    *,
    target: Path,
    threads: int,
    optimize: bool = True,
    passes: Iterable[str] | None = None,
    disable: Iterable[str] = (),
    dims: Mapping[str, int],
    options: Mapping[str, Path | float],
    shard: Mapping[str, str] | None = None,
) -> Handle:
    handle = new_options(target, threads)
    # A pass file comes first, since the rest may name its passes.
    for key, value in sorted(options.items(), key=lambda item: item[0] != "pass_file"):
        text = encode(_option_text(value), f'option "{key}"')
        if key == "mesh":
            run_on_mesh(handle, text)
        else:
            call(lib.dg_options_set, handle, encode(key, "the key of an option"), text)
    selected = None if passes is None else _pass_names(passes)
    lib.dg_options_set_optimize(handle, optimize and selected != [])
    for pass_name in selected or ():
        call(lib.dg_options_select_pass, handle, pass_name)
    for pass_name in _pass_names(disable):
        call(lib.dg_options_disable_pass, handle, pass_name)
    for name, size in dims.items():
        checked_size = integer(size, ctypes.c_int64, f'dim "{name}"')
        call(lib.dg_options_set_dim, handle, encode(name, "the name of a dim"), checked_size)
    for glob, mapping in (shard or {}).items():
        call(lib.dg_options_shard, handle, encode(glob, "a glob"), encode(mapping, "a mapping"))
    return handle
