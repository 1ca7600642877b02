"""Imports DLPack tensors, also of the dtypes that numpy's own importer refuses."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._dtypes import BY_NUMPY_NAME

# By DLDataTypeCode.
_UNSIGNED = 1
_ML_DTYPES = {4: "bfloat16", 10: "float8_e4m3fn", 12: "float8_e5m2", 14: "float8_e8m0fnu"}

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _TensorHead(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


class _Relabelled:
    """Hands a tensor on to numpy, calling it unsigned if it has one of the ml_dtypes."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        self.true_dtype: str | None = None

    def __dlpack__(self, **_: Any) -> Any:
        is_capsule = not hasattr(self._tensor, "__dlpack__")
        capsule = self._tensor if is_capsule else self._tensor.__dlpack__()
        head = _TensorHead.from_address(_capsule_pointer(capsule, b"dltensor"))
        self.true_dtype = _ML_DTYPES.get(head.type_code)
        if self.true_dtype:
            head.type_code = _UNSIGNED
        return capsule


def _view(tensor: Any) -> NDArray[Any]:
    try:
        return np.from_dlpack(tensor)
    except (AttributeError, BufferError, RuntimeError):
        relabelled = _Relabelled(tensor)
        array = np.from_dlpack(relabelled)
        name = relabelled.true_dtype
        return array.view(BY_NUMPY_NAME[name].numpy) if name else array


def _materialise(tensor: Any) -> Any:
    """torch keeps a negation, a conjugation or "all zeros" as a flag, which DLPack drops."""
    if not hasattr(tensor, "resolve_neg"):
        return tensor
    if tensor._is_zerotensor():
        return tensor.clone()
    if tensor.numel() and not tensor.data_ptr():  # numpy would make up memory for it
        raise BufferError(f"this {type(tensor).__name__} has no memory of its own")
    return tensor.resolve_conj().resolve_neg()


def from_dlpack(tensor: Any) -> NDArray[Any]:
    """Views the memory of a tensor or its capsule, without a copy if that holds its values."""
    return _view(_materialise(tensor))
