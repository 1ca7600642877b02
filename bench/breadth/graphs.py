"""Small graphs, written as expressions: `op.Relu(op.Add(x, bias))`.

An operand is a Tensor, a Node, None if it is left out, or a literal constant. No tensor has data
until `to_model`, so listing the cases costs nothing.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bench.breadth.operators import MICROSOFT, ONNX, operators

OPSET = 21  # unless an operator needs a later one


@dataclass(frozen=True, eq=False)
class Tensor:
    shape: tuple[int, ...]
    dtype: str
    fill: Callable[[np.random.Generator], Any]  # gives its elements, in any shape and dtype
    is_constant: bool = False

    def constant(self) -> "Tensor":
        return replace(self, is_constant=True)

    def data(self, random: np.random.Generator) -> np.ndarray:
        return np.asarray(self.fill(random), self.dtype, order="C").reshape(self.shape)


@dataclass(frozen=True, eq=False)
class Node:
    domain: str
    name: str
    inputs: tuple[Any, ...]
    attributes: dict[str, Any]
    outputs: int  # another node reads the first, and a graph's last node gives them all

    def walk(self) -> list["Node | Tensor"]:
        """All that it is computed from, once each and in order; and then itself."""
        parts = (x.walk() if isinstance(x, Node) else [x] for x in self.inputs)
        found = (x for x in itertools.chain(*parts, [self]) if isinstance(x, Node | Tensor))
        return list(dict.fromkeys(found))


class Domain:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getitem__(self, name: str) -> Callable[..., Node]:
        def node(*inputs: Any, outputs: int = 1, **attributes: Any) -> Node:
            return Node(self._name, name, inputs, attributes, outputs)

        return node

    __getattr__ = __getitem__


op, ms = Domain(ONNX), Domain(MICROSOFT)


def code(dtype: str) -> int:
    """For attributes such as Cast's `to`."""
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def literal(value: Any) -> np.ndarray:
    """Python's floats become float32, and its integers int64."""
    array = np.asarray(value)
    is_plain = array.dtype == np.float64 and not hasattr(value, "dtype")
    return array.astype(np.float32) if is_plain else array


def to_model(last: Node, random: np.random.Generator) -> tuple[bytes, dict[str, np.ndarray]]:
    """With its feeds."""
    graph, feeds, opset = onnx.GraphProto(name="case"), {}, OPSET
    names: dict[Node | Tensor, str] = {}
    fresh: Iterator[str] = (f"v{index}" for index in itertools.count())

    def name_of(operand: Any) -> str:
        if operand is None:
            return ""
        if isinstance(operand, Node | Tensor):
            return names[operand]
        graph.initializer.append(numpy_helper.from_array(literal(operand), name := next(fresh)))
        return name

    for x in last.walk():
        if isinstance(x, Node):
            inputs, outputs = [*map(name_of, x.inputs)], [*itertools.islice(fresh, x.outputs)]
            domain = "" if x.domain == ONNX else x.domain
            graph.node.append(
                helper.make_node(x.name, inputs, outputs, None, None, domain, **x.attributes)
            )
            opset = max(opset, operators()[x.domain, x.name].opset)
            names[x] = outputs[0]
        elif x.is_constant:
            names[x] = name_of(x.data(random))
        else:
            names[x] = next(fresh)
            feeds[names[x]] = x.data(random)
            graph.input.append(helper.make_tensor_value_info(names[x], code(x.dtype), x.shape))
    graph.output.extend(map(helper.make_empty_tensor_value_info, graph.node[-1].output))
    imports = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10).SerializeToString(), feeds
