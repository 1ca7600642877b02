"""OrtValue: a numpy array under ONNX Runtime's names."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _arrays, _dlpack
from .._arrays import Array
from .._dtypes import BY_CODE, DType, from_numpy
from .absent import absent
from .devices import OrtMemoryInfo, require_cpu
from .errors import NotProvided, RuntimeFail, WrongValue


def _dtype(element_type: Any) -> DType:
    """From ONNX's number for it, or from anything that numpy takes for a dtype."""
    is_code = isinstance(element_type, int)
    dtype = BY_CODE.get(element_type) if is_code else from_numpy(np.dtype(element_type))
    if not dtype:
        raise NotProvided(f"The element type {element_type!r}")
    return dtype


def _checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    if any(size < 0 for size in shape):
        raise WrongValue(f"the shape {list(shape)} has a negative size")
    return tuple(map(int, shape))


def array_at(address: int, element_type: Any, shape: Sequence[int]) -> Array:
    """Views memory that the caller keeps alive."""
    dtype, sizes = _dtype(element_type), _checked_shape(shape)
    if dtype.is_packed:
        raise NotProvided(f"Binding {dtype.onnx_name} by its address")
    n_bytes = math.prod(sizes) * dtype.numpy.itemsize
    if n_bytes and not address:
        raise WrongValue(f"the address of a tensor of shape {list(sizes)} is null")
    memory = (ctypes.c_char * n_bytes).from_address(address) if n_bytes else bytearray()
    return np.ndarray(sizes, dtype.numpy, memoryview(memory))


class OrtValue(_arrays.Wrapper):
    """A tensor; or, as the result of a run, a sequence or an empty optional."""

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        """Shares the array's memory, if that is contiguous."""
        require_cpu(device_type)
        array = np.asarray(numpy_obj, order="C")
        _dtype(array.dtype)
        return cls(array)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: Array, /, onnx_element_type: int
    ) -> "OrtValue":
        """Takes the array's bits for elements of that type, as for bfloat16 in uint16."""
        dtype = _dtype(onnx_element_type)
        if dtype.is_packed:
            raise NotProvided(f"An OrtValue of packed {dtype.onnx_name}")
        if dtype.numpy.itemsize != data.itemsize:
            raise WrongValue(f"{data.dtype} and {dtype.onnx_name} differ in size")
        return cls.ortvalue_from_numpy(data.view(dtype.numpy))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> "OrtValue":
        require_cpu(device_type)
        return cls(np.zeros(_checked_shape(shape), _dtype(element_type).numpy))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        """From a tensor or its capsule."""
        return cls.ortvalue_from_numpy(_dlpack.from_dlpack(data))

    def numpy(self) -> Array:
        if not self.is_tensor():
            raise RuntimeFail(f"this OrtValue holds no tensor, but {type(self.content).__name__}")
        array: Array = self.content
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **keywords: Any) -> Any:
        return self.numpy().__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()

    def update_inplace(self, data: "Array | OrtValue") -> None:
        mine, new = self.numpy(), np.asarray(data)
        if (new.dtype, new.size) != (mine.dtype, mine.size):
            raise RuntimeFail(
                f"{new.size} elements of {new.dtype} cannot replace {mine.size} of {mine.dtype}"
            )
        mine[...] = new.reshape(mine.shape)

    def data_ptr(self) -> int:
        return int(self.numpy().ctypes.data)

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def element_type(self) -> int:
        return _dtype(self.numpy().dtype).code

    def data_type(self) -> str:
        if self.is_tensor_sequence() and self.content:
            return f"seq({OrtValue(self.content[0]).data_type()})"
        return f"tensor({_dtype(self.numpy().dtype).onnx_name})"

    def tensor_size_in_bytes(self) -> int:
        array = self.numpy()
        return (array.size + 1) // 2 if _dtype(array.dtype).is_packed else array.nbytes

    def has_value(self) -> bool:
        return self.content is not None

    def is_tensor(self) -> bool:
        return isinstance(self.content, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self.content, list)

    def is_sparse_tensor(self) -> bool:
        return False

    as_sparse_tensor = ort_value_from_sparse_tensor = absent("A sparse tensor")


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: Any = None) -> None:
    if len(src) != len(dst):
        raise WrongValue(f"{len(src)} tensors cannot be copied to {len(dst)}")
    for source, destination in zip(src, dst, strict=True):
        destination.update_inplace(source)
