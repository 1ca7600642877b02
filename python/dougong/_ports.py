"""What a run needs to know of a model's inputs and outputs, worked out once."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from . import _arrays, _containers
from ._arrays import Tensor
from ._dtypes import DType
from ._library import TensorInfo, decode, encode


class Port(NamedTuple):
    """python/native/run.c reads these by their places."""

    name: bytes
    code: int
    plain_dtype: np.dtype[Any] | None  # of the arrays that need no conversion
    convert: Callable[[Any], Tensor]
    adopt: Callable[[bytes], Any]
    dtype: DType | None

    def is_plain(self, value: Any) -> bool:
        """Whether the library can write it where it lies."""
        return type(value) is np.ndarray and value.dtype is self.plain_dtype and value.flags.carray


class Ports(dict[str, Port]):
    """By name."""

    def __init__(self, kind: str, infos: Iterable[TensorInfo]) -> None:
        self._kind = kind
        for info in infos:
            name = decode(info.name)
            self[name] = self._make(name, _containers.declared_dtype(info))

    def __missing__(self, name: str) -> Port:
        # The library refuses an unknown name, and suggests the nearest.
        return self._make(name, None)

    def _make(self, name: str, dtype: DType | None) -> Port:
        is_container = isinstance(dtype, _containers.Container)
        to_input: Any = _containers.to_input if is_container else _arrays.to_input
        what = f'{self._kind} "{name}"'
        return Port(
            encode(name, f"the name of an {self._kind}"),
            dtype.code if dtype else 0,
            dtype.numpy if dtype and not dtype.is_packed and not is_container else None,
            lambda value: value if isinstance(value, Tensor) else to_input(value, dtype, what),
            _containers.adopt,
            dtype,
        )
