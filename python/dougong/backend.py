"""Dougong behind the interface of `onnx.backend`. This module needs the onnx package."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from ._arrays import Array
from ._library import Error
from ._session import InferenceSession, Model

__all__ = ["Backend", "BackendRep", "prepare", "run_model", "run_node", "supports_device"]


def _by_name(inputs: Any, names: list[str]) -> Mapping[str, Any]:
    """Inputs come by name, in order, or as one bare array."""
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) != len(names):
        raise Error(f"the model takes {len(names)} inputs, {names}, but got {len(values)}")
    return dict(zip(names, values, strict=True))


class BackendRep(base.BackendRep):
    """A prepared model."""

    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._input_names = [arg.name for arg in session.get_inputs()]
        self._outputs = base.namedtupledict("Outputs", [arg.name for arg in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Returns the outputs in a tuple that their names also index."""
        return self._outputs(*self.session.run(None, _by_name(inputs, self._input_names)))


class Backend(base.Backend):
    """Further keywords go to InferenceSession."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.split(":")[0] == "CPU"

    @classmethod
    def prepare(
        cls, model: onnx.ModelProto | Model, device: str = "CPU", **kwargs: Any
    ) -> BackendRep:
        if not cls.supports_device(device):
            raise Error(f'device "{device}" is not supported; Dougong runs on "CPU"')
        # ONNX's test runner passes its tolerances along with the backend's keywords.
        keywords = {key: value for key, value in kwargs.items() if key not in ("rtol", "atol")}
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        return BackendRep(InferenceSession(source, **keywords))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, in `opset_version` or else the latest version of its operator."""
        given = _by_name(inputs, [name for name in node.input if name])
        feeds = {name: _as_value(value) for name, value in given.items()}
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [_value_info(name, array) for name, array in feeds.items()],
            [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        version = kwargs.pop("opset_version", None) or _latest_version(node)
        opsets = [onnx.helper.make_opsetid(node.domain, version)]
        model = onnx.helper.make_model(graph, opset_imports=opsets)
        return cls.run_model(model, feeds, device, **kwargs)


def _as_value(value: Any) -> Array | list[Array]:
    """A list of arrays is a sequence, and anything else a tensor."""
    is_sequence = isinstance(value, list) and value and isinstance(value[0], np.ndarray)
    return list(value) if is_sequence else np.asarray(value)


def _value_info(name: str, value: Array | list[Array]) -> onnx.ValueInfoProto:
    if isinstance(value, list):
        dtype = onnx.helper.np_dtype_to_tensor_dtype(value[0].dtype)
        return onnx.helper.make_tensor_sequence_value_info(name, dtype, None)
    dtype = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    return onnx.helper.make_tensor_value_info(name, dtype, value.shape)


def _latest_version(node: onnx.NodeProto) -> int:
    if not onnx.defs.has(node.op_type, node.domain):
        return 1
    return int(onnx.defs.get_schema(node.op_type, node.domain).since_version)


prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
