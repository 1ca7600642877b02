"""Dougong compiles an ONNX model or a language model, and runs it on the CPU.

The interface follows ONNX Runtime's, so `import dougong as ort` runs an ordinary script, and after
`dougong.stand_in()` so does `import onnxruntime`:

    session = dougong.InferenceSession("model.onnx")
    outputs = session.run(None, {"x": x})

    lm = dougong.LanguageModel("HuggingFaceTB/SmolLM2-135M-Instruct")
    reply = lm.generate([{"role": "user", "content": "Why is the sky blue?"}])
"""

import importlib
from typing import TYPE_CHECKING, Any

from . import _library
from ._language_model import LanguageModel
from ._library import Error, Warning
from ._path import stand_in
from ._ranks import rank
from ._tokens import Sequence

if TYPE_CHECKING:
    from . import layout, passes, spmd
    from ._ort.binding import IOBinding
    from ._ort.environment import get_available_providers, get_device, set_default_logger_severity
    from ._ort.metadata import ModelMetadata, NodeArg
    from ._ort.settings import ExecutionMode, GraphOptimizationLevel, RunOptions, SessionOptions
    from ._ort.values import OrtValue
    from ._session import InferenceSession

__version__: str = _library.lib.dg_version().decode()

__all__ = [
    "Error",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "LanguageModel",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "Sequence",
    "SessionOptions",
    "Warning",
    "get_available_providers",
    "get_device",
    "layout",
    "passes",
    "rank",
    "set_default_logger_severity",
    "spmd",
    "stand_in",
]


def __getattr__(name: str) -> Any:
    # These are imported on first use: text needs no numpy, and only the backend needs onnx.
    if name in ("backend", "layout", "passes", "spmd"):
        return importlib.import_module(f".{name}", __name__)
    api = {} if name.startswith("_") else vars(importlib.import_module("._ort.api", __name__))
    if name not in api:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, api[name])


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
