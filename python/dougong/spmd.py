"""Sharding: how a model's tensors are cut over a mesh of ranks. Nothing here needs MPI."""

import ctypes
import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from ctypes import POINTER, c_bool, c_char_p, c_int64, c_size_t
from typing import Any

from ._library import Error, call_for_text, encode, integer, lib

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
