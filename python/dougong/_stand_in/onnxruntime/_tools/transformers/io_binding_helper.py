import importlib
from typing import Any

from dougong import InferenceSession
from dougong._dtypes import BY_CODE

_DTYPES = {f"tensor({dtype.onnx_name})": dtype for dtype in BY_CODE.values()}


class TypeHelper:
    """Translates types such as "tensor(float)"."""

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        if ort_type not in _DTYPES:
            raise ValueError(f"numpy has no type for {ort_type}")
        return _DTYPES[ort_type].numpy.type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        name = TypeHelper.ort_type_to_numpy_type(ort_type).__name__
        return getattr(importlib.import_module("torch"), name.rstrip("_"))

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        ports = ort_session.get_inputs() + ort_session.get_outputs()
        return {port.name: TypeHelper.ort_type_to_numpy_type(port.type) for port in ports}
