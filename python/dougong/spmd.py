"""Sharding: how a model's tensors are cut over a mesh of ranks. Nothing here needs MPI."""

import ctypes
import json
import logging
import warnings
from collections.abc import Iterable, Mapping, Sequence
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_size_t
from typing import Any

from ._dtypes import BY_NUMPY_NAME
from ._library import Error, Warning, call, call_for_text, encode, encode_path, integer, lib
from ._options import Path, make_options
from ._session import Model

_logger = logging.getLogger(__name__)


class _DimsMapping(ctypes.Structure):
    """dg_dims_mapping."""

    _fields_ = (("tensor", c_char_p), ("mesh_axes", POINTER(c_int64)), ("rank", c_size_t))


class _FormulaInput(ctypes.Structure):
    """dg_formula_input."""

    _fields_ = (("tensor", c_char_p), ("dims", POINTER(c_int64)), ("rank", c_int), ("dtype", c_int))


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
        ("formula", c_char_p),
        ("inputs", POINTER(_FormulaInput)),
        ("n_inputs", c_size_t),
    )


def _int64s(values: Iterable[int], what: str) -> tuple[ctypes.Array[c_int64], int]:
    if not isinstance(values, Iterable):
        raise Error(f"{what} must be a list of integers, not {values!r}")
    numbers = [integer(value, c_int64, f"each entry of {what}") for value in values]
    return (c_int64 * len(numbers))(*numbers), len(numbers)


def _formula_input(name: str, shape: Sequence[int], dtype: str | None) -> _FormulaInput:
    if dtype is not None and dtype not in BY_NUMPY_NAME:
        raise Error(f'the dtype of "{name}" must be a name such as "int64", not {dtype!r}')
    dims = _int64s(shape, f'the shape of "{name}"')
    code = BY_NUMPY_NAME[dtype].code if dtype else 0
    return _FormulaInput(encode(name, "a tensor's name"), *dims, code)


def _query_of(
    model: bytes | str, shapes: Mapping[str, Sequence[int]], dtypes: Mapping[str, str]
) -> _RuleQuery:
    if isinstance(model, str):
        if strays := dtypes.keys() - shapes.keys():
            raise Error(f'"{min(strays)}" has a dtype, but no shape')
        inputs = [_formula_input(name, shape, dtypes.get(name)) for name, shape in shapes.items()]
        array = (_FormulaInput * len(inputs))(*inputs)
        return _RuleQuery(formula=encode(model, "a formula"), inputs=array, n_inputs=len(array))
    if not isinstance(model, bytes | bytearray | memoryview):
        raise Error(f"a model must be serialized bytes or a formula, not {type(model).__name__}")
    if shapes or dtypes:
        raise Error("shapes and dtypes are for a formula, since an ONNX model has its own")
    content = bytes(model)
    return _RuleQuery(content, len(content))


def infer(
    model: bytes | str,
    mesh: Sequence[int],
    given: Mapping[str, Sequence[int]],
    reverse: bool = False,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dtypes: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Propagates mappings through the sharding rules of a graph's nodes.

    Args:
        model: A serialized ONNX model, or a formula such as "y = Softmax(MatMul(x, w))".
        mesh: The size of each mesh axis.
        given: By tensor, the mesh axis that cuts each of its axes, or -1. Other inputs are whole.
        reverse: Start from the outputs' mappings, and not from the inputs'.
        shapes: The shape of each input of a formula.
        dtypes: Their dtypes, by numpy's names. By default float32, or what the readers take.

    Returns:
        The rules' `notation`, the `mappings` of all named tensors, and for each that is `partial`,
        the mesh axes along which it is. If there are several nodes, `nodes` has those keys and `op`
        for each. The logger `dougong.spmd` gets each node's rule, the axes that it slices or
        reduces, and the attributes without influence, at level INFO.
    """
    if not all(isinstance(each, Mapping) for each in (given, shapes or {}, dtypes or {})):
        raise Error("given, shapes and dtypes must be dicts, by the names of tensors")
    query = _query_of(model, shapes or {}, dtypes or {})
    mappings = [
        _DimsMapping(encode(name, "a tensor's name"), *_int64s(axes, f'the mapping of "{name}"'))
        for name, axes in given.items()
    ]
    query.mesh, query.n_mesh_axes = _int64s(mesh, "mesh")
    query.given, query.n_given = (_DimsMapping * len(mappings))(*mappings), len(mappings)
    query.reverse = reverse
    result: dict[str, Any] = json.loads(call_for_text(lib.dg_infer_sharding, ctypes.byref(query)))
    for line in result.pop("log").splitlines():
        _logger.info("%s", line)
    for node in result.get("nodes", ()):
        del node["log"]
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
        path_or_bytes: An ONNX file or its content; or a checkpoint, or only its config.json.
        mesh: The size of each mesh axis, by name. By default, one that is chosen for the option
            `ranks`, or else the model's own configuration.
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
        shard={glob: _mapping_text(mapping, list(mesh)) for glob, mapping in shard.items()},
    )
    if mesh:
        axes = ",".join(f"{name}={size}" for name, size in mesh.items())
        call(lib.dg_options_set_mesh, handle, encode(axes, "a mesh"))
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
