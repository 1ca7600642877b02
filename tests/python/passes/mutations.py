"""Small changes that turn a graph into a look-alike.

A mutation takes a random.Random and a Graph, which it changes. It raises IndexError if the graph
has nothing of its kind. The result need not be a valid graph.
"""

import json
from dataclasses import dataclass, field, replace

import ml_dtypes
import numpy as np
from onnx import helper, numpy_helper

from helpers.support import IR_VERSION
from passes.pass_cases import SIZES

FLOATS = [np.dtype(one) for one in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)]
code_of = helper.np_dtype_to_tensor_dtype


@dataclass
class Node:
    op: str
    inputs: list
    outputs: list
    attributes: dict = field(default_factory=dict)
    after: list = field(default_factory=list)

    def proto(self):
        node = helper.make_node(
            self.op, self.inputs, self.outputs, self.outputs[0], **self.attributes
        )
        if self.after:
            node.metadata_props.add(key="dougong.after", value=json.dumps(self.after))
        return node


@dataclass
class Graph:
    nodes: list
    outputs: list
    tensors: dict  # the feeds and the weights
    symbols: dict  # for each feed, the names of its symbolic dims by axis; None for no shape at all
    opset: int
    dtype: np.dtype  # that it computes in
    defaults: dict = field(default_factory=dict)

    @classmethod
    def of(cls, case):
        model = case.model()
        graph = model.graph
        nodes = [
            Node(
                node.op_type,
                list(node.input),
                list(node.output),
                {one.name: helper.get_attribute_value(one) for one in node.attribute},
            )
            for node in graph.node
        ]
        weights = {one.name: numpy_helper.to_array(one) for one in graph.initializer}
        symbols = {
            value.name: {
                axis: dim.dim_param
                for axis, dim in enumerate(value.type.tensor_type.shape.dim)
                if dim.dim_param
            }
            for value in graph.input
        }
        tensors = weights | case.make_feeds(model, SIZES)
        outputs = [value.name for value in graph.output]
        return cls(nodes, outputs, tensors, symbols, case.opset, tensors[graph.input[0].name].dtype)

    def copy(self):
        """The arrays are shared: a mutation replaces one, and never writes to it."""
        nodes = [
            replace(node, inputs=[*node.inputs], attributes={**node.attributes})
            for node in self.nodes
        ]
        return replace(
            self,
            nodes=nodes,
            outputs=[*self.outputs],
            tensors={**self.tensors},
            symbols={**self.symbols},
            defaults={**self.defaults},
        )

    def feeds(self):
        return {name: self.tensors[name] for name in self.symbols}

    def _declare(self, name):
        tensor, symbols = self.tensors[name], self.symbols[name]
        shape = None if symbols is None else [symbols.get(*dim) for dim in enumerate(tensor.shape)]
        return helper.make_tensor_value_info(name, code_of(tensor.dtype), shape)

    def model(self):
        weights = {name: one for name, one in self.tensors.items() if name not in self.symbols}
        graph = helper.make_graph(
            [node.proto() for node in self.nodes],
            "mutant",
            [self._declare(name) for name in self.symbols],
            [helper.make_empty_tensor_value_info(name) for name in self.outputs],
            [numpy_helper.from_array(one, name) for name, one in (weights | self.defaults).items()],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)

    def convert(self, dtype):
        """Makes the whole graph compute in another dtype."""
        for arrays in (self.tensors, self.defaults):
            arrays |= {k: v.astype(dtype) for k, v in arrays.items() if v.dtype == self.dtype}
        for node in self.nodes:
            if node.attributes.get("to") == code_of(self.dtype):
                node.attributes["to"] = code_of(dtype)
        self.dtype = dtype

    def pick_node(self, rng, *ops):
        return rng.choice([node for node in self.nodes if not ops or node.op in ops])

    def pick_tensor(self, rng, wanted=lambda tensor: True):
        """The name of a float tensor that some node reads."""
        read = [name for node in self.nodes for name in node.inputs if name in self.tensors]
        floats = [name for name in read if self.tensors[name].dtype == self.dtype]
        return rng.choice([name for name in floats if wanted(self.tensors[name])])

    def reshape(self, name, tensor):
        """Gives a tensor another shape, which what was declared of it would contradict."""
        self.tensors[name] = np.array(tensor)
        self.defaults.pop(name, None)
        if name in self.symbols:
            self.symbols[name] = {}

    def add(self, index, op, *inputs, **attributes):
        """Inserts a node, and returns its output."""
        output = f"added{len(self.nodes)}"
        self.nodes.insert(index, Node(op, list(inputs), [output], attributes))
        return output


# ---- Who reads what ----


def expose_a_value(rng, graph):
    hidden = [node.outputs[0] for node in graph.nodes if node.outputs[0] not in graph.outputs]
    graph.outputs.append(rng.choice(hidden))


def read_a_view_late(rng, graph):
    """The view is taken at once, and read after whatever may want to overwrite its buffer."""
    node = graph.pick_node(rng)
    view = graph.add(graph.nodes.index(node) + 1, "Flatten", node.outputs[0], axis=0)
    graph.outputs.append(graph.add(len(graph.nodes), "Concat", view, view, axis=0))


def one_tensor_on_two_ports(rng, graph):
    node = rng.choice([node for node in graph.nodes if len(node.inputs) > 1])
    source, port = rng.sample(range(len(node.inputs)), 2)
    node.inputs[port] = node.inputs[source]


def read_another_value(rng, graph):
    node = graph.pick_node(rng)
    earlier = [one.outputs[0] for one in graph.nodes[: graph.nodes.index(node)]]
    node.inputs[rng.choice(range(len(node.inputs)))] = rng.choice([*earlier, *graph.symbols])


def swap_operands(rng, graph):
    graph.pick_node(rng, "Sub", "Div", "Add", "Mul", "MatMul").inputs.reverse()


def order_two_nodes(rng, graph):
    later = rng.choice(graph.nodes[1:])
    later.after = [rng.choice(graph.nodes[: graph.nodes.index(later)]).outputs[0]]


# ---- Operators and their attributes ----

SIBLINGS = {
    "Add": "Sub",
    "Sub": "Add",
    "Mul": "Div",
    "Div": "Mul",
    "Erf": "Tanh",
    "Tanh": "Sigmoid",
    "Sigmoid": "Relu",
    "Identity": "Abs",
    "Reciprocal": "Neg",
    "ReduceMean": "ReduceSum",
    "Reshape": "Expand",
}
SWITCHES = {
    "ReduceMean": ["keepdims", "noop_with_empty_axes"],
    "Reshape": ["allowzero"],
    "Gemm": ["transA", "transB"],
}


def another_operator(rng, graph):
    node = graph.pick_node(rng, *SIBLINGS)
    node.op = SIBLINGS[node.op]


def flip_a_switch(rng, graph):
    """In every node of the kind, or in one."""
    node = graph.pick_node(rng, *SWITCHES)
    name = rng.choice(SWITCHES[node.op])
    flipped = 1 - node.attributes.get(name, name == "keepdims")
    for one in rng.choice([[node], [one for one in graph.nodes if one.op == node.op]]):
        one.attributes[name] = flipped


def another_axis(rng, graph):
    node = graph.pick_node(rng, "ReduceMean", "Softmax", "LayerNormalization", "RMSNormalization")
    axis = rng.randint(-2, 1)
    if node.op != "ReduceMean":
        node.attributes["axis"] = axis
        return
    graph.tensors["other_axes"] = np.array([axis])
    for one in rng.choice([[node], [one for one in graph.nodes if one.op == node.op]]):
        one.inputs[1:] = ["other_axes"]


def another_perm(rng, graph):
    node = rng.choice([node for node in graph.nodes if "perm" in node.attributes])
    perm = node.attributes.pop("perm")
    if rng.random() < 0.8:
        node.attributes["perm"] = rng.sample(perm, len(perm))


def another_target(rng, graph):
    """Zeros and -1 in a Reshape's target, other bounds and steps in a Slice."""
    node = graph.pick_node(rng, "Reshape", "Expand", "Slice", "Concat")
    name = rng.choice([name for name in node.inputs[1:] if name in graph.tensors])
    values = graph.tensors[name].copy()
    values.flat[rng.choice(range(values.size))] = rng.choice([0, 0, -1, 1, 2])
    graph.tensors[name] = values


# ---- Constants and data ----


def another_number(rng, graph):
    """Another exponent, scale, epsilon or coefficient."""
    name = graph.pick_tensor(rng, lambda tensor: tensor.size == 1)
    old = graph.tensors[name]
    graph.tensors[name] = np.array(rng.choice([old + 1, old * 1.25, -old, old * 0]), old.dtype)


def override_a_default(rng, graph):
    name = rng.choice([name for name in graph.tensors if name not in graph.symbols])
    default = graph.defaults[name] = graph.tensors[name]
    fed = default + 1 if default.dtype in FLOATS else np.flip(default)
    graph.tensors[name], graph.symbols[name] = np.array(fed, default.dtype), {}


def make_a_feed_constant(rng, graph):
    name = rng.choice(list(graph.symbols))
    del graph.symbols[name]
    graph.defaults.pop(name, None)


def large_mean(rng, graph):
    name = graph.pick_tensor(rng, lambda tensor: tensor.size > 1 and tensor.max() < 10)
    mean = 1000 if graph.dtype.itemsize > 2 else 10
    graph.tensors[name] = (graph.tensors[name] + mean).astype(graph.dtype)


def mask_whole_rows(rng, graph):
    name = rng.choice([name for name in graph.tensors if name == "mask"])
    mask = graph.tensors[name] = graph.tensors[name].copy()
    mask[rng.choice(list(np.ndindex(mask.shape[:-1])))] = -np.inf


# ---- Shapes and dtypes ----


def raise_a_rank(rng, graph):
    name = graph.pick_tensor(rng)
    tensor = graph.tensors[name]
    graph.reshape(name, tensor.reshape((1,) * rng.randint(1, 4) + tensor.shape))


def lower_a_rank(rng, graph):
    """Among other things, this makes a vector of a matrix product's operand."""
    name = graph.pick_tensor(rng, lambda tensor: tensor.ndim > 0)
    graph.reshape(name, graph.tensors[name][0])


def broadcast_an_axis(rng, graph):
    name = graph.pick_tensor(rng, lambda tensor: tensor.size > 1)
    tensor = graph.tensors[name]
    graph.reshape(name, tensor.take([0], axis=rng.randrange(tensor.ndim)))


def widen_a_scalar(rng, graph):
    """Its first element stays what it was."""
    name = graph.pick_tensor(rng, lambda tensor: tensor.ndim == 0)
    size = rng.choice([size for tensor in graph.feeds().values() for size in tensor.shape])
    values = (graph.tensors[name] + np.arange(size)).astype(graph.dtype)
    graph.reshape(name, values.reshape(rng.choice([[-1], [-1, 1]])))


def empty_a_dim(rng, graph):
    size = rng.choice([size for tensor in graph.feeds().values() for size in tensor.shape])
    for arrays in (graph.tensors, graph.defaults):
        for name, tensor in arrays.items():
            if tensor.dtype in FLOATS and tensor.ndim > 0:
                arrays[name] = tensor[tuple(slice(0 if n == size else n) for n in tensor.shape)]


def hide_sizes(rng, graph):
    """Equal sizes share a name, or each has its own, or none has one."""
    spelling = rng.choice(["n{size}", "{name}_{axis}", ""])
    for name, tensor in graph.feeds().items():
        graph.symbols[name] = {
            axis: spelling.format(name=name, axis=axis, size=size) or None
            for axis, size in enumerate(tensor.shape)
            if rng.random() < 0.7
        }


def hide_a_rank(rng, graph):
    graph.symbols[rng.choice(list(graph.symbols))] = None


def another_dtype(rng, graph):
    graph.convert(rng.choice(FLOATS))


def cast_there_and_back(rng, graph):
    name = graph.pick_tensor(rng, lambda tensor: tensor.ndim > 0)
    node = rng.choice([node for node in graph.nodes if name in node.inputs])
    there = graph.add(0, "Cast", name, to=code_of(rng.choice(FLOATS)))
    node.inputs[node.inputs.index(name)] = graph.add(1, "Cast", there, to=code_of(graph.dtype))


MUTATIONS = [
    expose_a_value,
    read_a_view_late,
    one_tensor_on_two_ports,
    read_another_value,
    swap_operands,
    order_two_nodes,
    another_operator,
    flip_a_switch,
    another_axis,
    another_perm,
    another_target,
    another_number,
    override_a_default,
    make_a_feed_constant,
    large_mean,
    mask_whole_rows,
    raise_a_rank,
    lower_a_rank,
    broadcast_an_axis,
    widen_a_scalar,
    empty_a_dim,
    hide_sizes,
    hide_a_rank,
    another_dtype,
    cast_there_and_back,
]
