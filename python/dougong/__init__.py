"""Dougong compiles an ONNX model or a language model, and runs it on the CPU.

The interface follows ONNX Runtime's, so `import dougong as ort` runs an ordinary script:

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
from ._tokens import Sequence

if TYPE_CHECKING:
    from . import layout, spmd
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
    "LanguageModel",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "Sequence",
    "SessionOptions",
    "Warning",
    "get_available_providers",
    "get_device",
    "layout",
    "set_default_logger_severity",
    "spmd",
]


def __getattr__(name: str) -> Any:
    # These are imported on first use: text needs no numpy, and only the backend needs onnx.
    if name in ("backend", "layout", "spmd"):
        return importlib.import_module(f".{name}", __name__)
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = "._session" if name == "InferenceSession" else "._onnxruntime"
    return globals().setdefault(name, getattr(importlib.import_module(home, __name__), name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
