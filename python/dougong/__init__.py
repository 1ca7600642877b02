"""Dougong compiles an ONNX model and runs it on the CPU.

The interface follows ONNX Runtime's, so `import dougong as ort` runs an ordinary script:

    session = dougong.InferenceSession("model.onnx")
    outputs = session.run(None, {"x": x})
"""

import importlib
from typing import Any

from . import _library, layout, spmd
from ._library import Error, Warning
from ._onnxruntime import (
    ExecutionMode,
    GraphOptimizationLevel,
    ModelMetadata,
    NodeArg,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from ._session import InferenceSession

__version__: str = _library.lib.dg_version().decode()

__all__ = [
    "Error",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "Warning",
    "get_available_providers",
    "get_device",
    "layout",
    "set_default_logger_severity",
    "spmd",
]


def __getattr__(name: str) -> Any:
    # The backend alone needs the onnx package, so it is imported on first use.
    if name == "backend":
        return importlib.import_module(".backend", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
