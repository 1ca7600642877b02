"""Shapes and tensors for the cases of one size, drawn from a seed."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TypeVar

import numpy as np

from bench.breadth.graphs import Node, Tensor

T = TypeVar("T")
Shape = Sequence[int]
Forms = Iterator[tuple[str, Node]]  # what a family yields: a few words on each case, and its graph

ELEMENTS = {"tiny": 200, "cache": 50_000, "large": 3_000_000}  # about, in a case's main tensor
FREE = 0  # a dim that `Draw.shape` chooses
POOL = 2**23


@cache
def pool() -> np.ndarray:
    """Drawing millions of normal numbers for each case would take longer than timing it."""
    return np.random.default_rng(0).standard_normal(POOL, np.float32)


def normal(random: np.random.Generator, count: int) -> np.ndarray:
    if count >= POOL:
        return np.resize(pool(), count)
    return pool()[random.integers(POOL - count) :][:count].copy()


class Draw:
    def __init__(self, size: str, random: np.random.Generator) -> None:
        self._size, self._random = size, random

    def pick(self, tiny: T, cache: T, large: T) -> T:
        """For a dim that networks keep round, such as a number of channels."""
        return {"tiny": tiny, "cache": cache, "large": large}[self._size]

    def near(self, tiny: int, cache: int, large: int) -> int:
        return self._about(self.pick(tiny, cache, large))

    def shape(self, *dims: int, share: float = 1) -> tuple[int, ...]:
        """Chooses the FREE dims, so that the shape has about `share` of this size's elements."""
        chosen = list(dims)
        while FREE in chosen:
            left = share * ELEMENTS[self._size] / math.prod(filter(None, chosen))
            chosen[chosen.index(FREE)] = self._about(left ** (1 / chosen.count(FREE)))
        return tuple(chosen)

    def image(self, channels: int = 0, share: float = 1) -> tuple[int, ...]:
        return self.shape(1, channels or self.pick(4, 32, 96), FREE, FREE, share=share)

    def tokens(self, share: float = 1) -> tuple[int, ...]:
        """A batch of one sequence of hidden states."""
        return self.shape(1, FREE, self.pick(32, 384, 1024), share=share)

    def _about(self, size: float) -> int:
        return max(2, round(size * self._random.uniform(0.75, 1.3)))


def floats(shape: Shape, dtype: str = "float32", scale: float = 1) -> Tensor:
    count = math.prod(shape)
    return Tensor(tuple(shape), dtype, lambda random: normal(random, count) * np.float32(scale))


def uniform(shape: Shape, low: float, high: float, dtype: str = "float32") -> Tensor:
    return Tensor(
        tuple(shape), dtype, lambda random: low + (high - low) * random.random(shape, np.float32)
    )


def integers(shape: Shape, low: int, high: int, dtype: str = "int64") -> Tensor:
    """`high` is left out."""
    return Tensor(tuple(shape), dtype, lambda random: random.integers(low, high, shape, np.int32))


def mask(shape: Shape, share: float = 0.5) -> Tensor:
    return Tensor(tuple(shape), "bool", lambda random: random.random(shape, np.float32) < share)


def distinct(shape: Shape, high: int) -> Tensor:
    """Indices below `high`, which do not repeat along the last axis."""
    rows = np.broadcast_to(np.arange(high), (*shape[:-1], high))
    return Tensor(
        tuple(shape), "int64", lambda random: random.permuted(rows, axis=-1)[..., : shape[-1]]
    )


def given(values: object, dtype: str = "int64") -> Tensor:
    """An input, where a literal would be a constant."""
    return Tensor(np.shape(values), dtype, lambda _: values)


def values(shape: Shape, dtype: str = "float32") -> Tensor:
    if dtype == "bool":
        return mask(shape)
    if "float" in dtype:
        return floats(shape, dtype)
    if dtype == "uint8":
        return integers(shape, 0, 256, dtype)
    return integers(shape, 0 if dtype.startswith("u") else -128, 128, dtype)


def weights(*shape: int, depth: int = 1) -> Tensor:
    """A sum of `depth` products with them stays near 1."""
    return floats(shape, scale=depth**-0.5).constant()


def codes(*shape: int, dtype: str = "int8") -> Tensor:
    """Weights of 7 bits, on which ONNX Runtime's sums do not saturate without VNNI."""
    return integers(shape, -64, 64, dtype).constant()


def scales(*shape: int, near: float = 0.01) -> Tensor:
    return uniform(shape, near / 2, near * 2).constant()


def quantised(scale: float = 0.05) -> tuple[float, np.uint8]:
    """The scale and the zero point of a uint8 activation."""
    return scale, np.uint8(128)
