"""The modules in which ONNX Runtime defines its names. Programs import from them too."""

from dougong import _path

from . import _pybind_state as _pybind_state
from . import onnxruntime_inference_collection as onnxruntime_inference_collection
from . import onnxruntime_pybind11_state as onnxruntime_pybind11_state

if _real := _path.real_folder():  # for the rest, such as build_and_package_info
    __path__.append(f"{_real}/capi")
