"""In the place of ONNX Runtime's extension module."""

from typing import Any

from dougong import _path
from dougong._ort import absent
from dougong._ort.api import *
from dougong._ort.errors import *

# These convert models, and run none.
_FOR_TOOLS = ("pack_", "quantize_", "get_shape_inference_function")


def __getattr__(name: str) -> Any:
    if not name.startswith(_FOR_TOOLS):
        raise AttributeError(f"{__name__}.{name} is not provided by Dougong")
    real = _path.real_extension()
    return getattr(real, name) if real else absent.absent(name)
