"""Sharding: how a model's tensors are cut over a mesh of ranks. Nothing here needs MPI."""

import ctypes
import json
import logging
import warnings
from collections.abc import Iterable, Mapping, Sequence
from ctypes import POINTER, c_bool, c_char_p, c_int64, c_size_t
from typing import Any

from ._library import Error, Warning, call, call_for_text, encode, encode_path, integer, lib
from ._options import Path, make_options
from ._session import Model

_logger = logging.getLogger(__name__)


class _DimsMapping(ctypes.Structure):
    """dg_dims_mapping."""

    _fields_ = (("tensor", c_char_p), ("mesh_axes", POINTER(c_int64)), ("rank", c_size_t))


class _RuleQuery(ctypes.Structure):
    """dg_rule_query."""

    _fields_ = (
        ("model", c_char_p),
        ("model_size", c_size_t),
        ("mesh", POINTER(c_int64)),
        ("n_mesh_axes", c_size_t),
        ("given", POINTER(_DimsMapping)),
        ("n_given", c_size_t),
        ("reverse", c_bool),
    )


def _int64s(values: Iterable[int], what: str) -> tuple[ctypes.Array[c_int64], int]:
    if not isinstance(values, Iterable):
        raise Error(f"{what} must be a list of integers, not {values!r}")
    numbers = [integer(value, c_int64, f"each entry of {what}") for value in values]
    return (c_int64 * len(numbers))(*numbers), len(numbers)


def infer(
    model: bytes,
    mesh: Sequence[int],
    given: Mapping[str, Sequence[int]],
    reverse: bool = False,
) -> dict[str, Any]:
    """Applies the sharding rule of a model's only node, once.

    Args:
        model: A serialized ONNX model.
        mesh: The size of each mesh axis.
        given: By tensor, the mesh axis that cuts each of its axes, or -1. Others are whole.
        reverse: Merge the outputs' mappings, and not the inputs'.

    Returns:
        The rule's `notation`, the `mappings` of all inputs and outputs, and for each output that
        is `partial`, the mesh axes along which it is. The logger `dougong.spmd` gets the rule, the
        axes that it slices or reduces, and the attributes without influence, at level INFO.
    """
    if not isinstance(model, bytes | bytearray | memoryview):
        raise Error(f"a model must be serialized bytes, not {type(model).__name__}")
    content = bytes(model)
    mappings = [
        _DimsMapping(encode(name, "a tensor's name"), *_int64s(axes, f'the mapping of "{name}"'))
        for name, axes in given.items()
    ]
    array = (_DimsMapping * len(mappings))(*mappings)
    query = _RuleQuery(content, len(content), *_int64s(mesh, "mesh"), array, len(array), reverse)
    result: dict[str, Any] = json.loads(call_for_text(lib.dg_infer_sharding, ctypes.byref(query)))
    _logger.info("%s", result.pop("log"))
    return result


def _mapping_text(mapping: str | Sequence[str | int | None], mesh_axes: Sequence[str]) -> str:
    if isinstance(mapping, str):
        return mapping
    names: dict[object, str] = {None: "-", -1: "-", **dict(enumerate(mesh_axes))}
    if not isinstance(mapping, Sequence):
        raise Error(f'a mapping must be a string such as "dp,-", or a list, not {mapping!r}')
    return ",".join(names.get(axis, str(axis)) for axis in mapping)


def plan(
    path_or_bytes: Model,
    mesh: Mapping[str, int] | None = None,
    shard: Mapping[str, str | Sequence[str | int | None]] | None = None,
    auto: bool = False,
    *,
    strict: bool = False,
    target: Path = "host",
    optimize: bool = True,
    passes: Iterable[str] | None = None,
    disable: Iterable[str] = (),
    dims: Mapping[str, int] | None = None,
    options: Mapping[str, Path | float] | None = None,
) -> dict[str, Any]:
    """Plans how a whole model lies on a mesh, and returns what `dougong shard --json` prints.

    Args:
        path_or_bytes: An ONNX file, or its content.
        mesh: The size of each mesh axis, by name. By default, the model's own configuration.
        shard: By glob, the mapping of the tensors so named: "dp,-,tp", or a list of mesh axes, by
            name or number, with None or -1 for whole. The first has the highest priority.
        auto: Cut heads, feed-forward pairs, experts, and the batch on an axis named dp.
        strict: Refuse an all-gather or a fallback that was not asked for.

    The other arguments are those of `InferenceSession`. An ignored annotation issues a warning.
    """
    mesh, shard = mesh or {}, shard or {}
    if not isinstance(mesh, Mapping) or not isinstance(shard, Mapping):
        raise Error('mesh and shard must be dicts, such as {"tp": 2} and {"w": "-,tp"}')
    handle = make_options(
        target=target,
        threads=0,
        optimize=optimize,
        passes=passes,
        disable=disable,
        dims=dims or {},
        options=options or {},
    )
    if mesh:
        axes = ",".join(f"{name}={size}" for name, size in mesh.items())
        call(lib.dg_options_set_mesh, handle, encode(axes, "a mesh"))
    for glob, mapping in shard.items():
        text = _mapping_text(mapping, list(mesh))
        call(lib.dg_options_shard, handle, encode(glob, "a glob"), encode(text, "a mapping"))
    lib.dg_options_set_auto_sharding(handle, auto)
    lib.dg_options_set_strict_sharding(handle, strict)

    if isinstance(path_or_bytes, bytes | bytearray | memoryview):
        content = bytes(path_or_bytes)
        text = call_for_text(lib.dg_describe_sharding_bytes, content, len(content), handle, True)
    else:
        text = call_for_text(lib.dg_describe_sharding, encode_path(path_or_bytes), handle, True)
    result: dict[str, Any] = json.loads(text)
    for note in result["ignored"]:
        warnings.warn(": ".join(filter(None, note.values())), Warning, stacklevel=2)
    return result
