"""The cases of a seed."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bench.breadth.draw import ELEMENTS, Draw
from bench.breadth.families import FAMILIES
from bench.breadth.graphs import Node, Tensor


@dataclass(frozen=True)
class Case:
    family: str
    size: str
    form: str
    graph: Node

    @property
    def nodes(self) -> list[Node]:
        return [x for x in self.graph.walk() if isinstance(x, Node)]

    @property
    def name(self) -> str:
        """A single operator goes by its name and form, and a chain by its form alone."""
        return self.form if len(self.nodes) > 1 else f"{self.graph.name} {self.form}".strip()

    @property
    def operands(self) -> str:
        """The first two tensors, as in `float32[7,31] [31]`."""
        tensors = [x for x in self.graph.walk() if isinstance(x, Tensor)][:2]
        shapes = " ".join(str(list(x.shape)).replace(" ", "") for x in tensors)
        return tensors[0].dtype + shapes


def cases(seed: int) -> Iterator[Case]:
    for family, forms in FAMILIES.items():
        for size in ELEMENTS:
            # Each has a stream of its own, so that a new case leaves the other families' shapes.
            random = np.random.default_rng([seed, zlib.crc32(f"{family} {size}".encode())])
            yield from (Case(family, size, *form) for form in forms(Draw(size, random)))
