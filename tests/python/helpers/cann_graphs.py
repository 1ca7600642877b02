"""Small graphs of CANN's operators, written as text over numpy arrays."""

import numpy as np
import onnx
import onnx.parser
from ml_dtypes import int4
from onnx import helper

from helpers.quant_reference import CANN_CODE, E8M0, HIF8, narrow
from helpers.support import finish_model, randn

INT4 = np.dtype(int4)
CODE = CANN_CODE | {
    np.dtype(name): code
    for name, code in {"float32": 0, "float16": 1, "int32": 3, "bfloat16": 27, "int4": 29}.items()
}


def codes(*shape, dtype=np.int8, seed=0):
    """Random ones. HiFloat8 is uint8, which a Bitcast must turn into it."""
    values = randn(*shape, seed=seed)
    if dtype == INT4:
        return np.clip(np.rint(3 * values), -8, 7).astype(INT4)
    if dtype == E8M0:
        return (127 + np.rint(values)).astype(np.uint8).view(E8M0)
    return narrow(values * (40 if dtype == np.int8 else 2), HIF8 if dtype == HIF8 else dtype)


def scales(*shape, dtype=np.float32, seed=0):
    return ((0.5 + np.abs(randn(*shape, seed=seed))) / 64).astype(dtype)


def graph(body, outputs="y", constants=(), **arrays):
    """A model and its feeds. Statements end with `;`, and `$Op` is CANN's operator.

    A list among the arrays is a constant of int64, and `constants` names further ones.
    """
    text = body.replace(";", "\n").replace("$", "dougong.")
    parsed = onnx.parser.parse_graph(f"g () => ({outputs}) {{ {text} }}")
    for node in parsed.node:
        node.name = next(filter(None, node.output))
    read = {name for node in parsed.node for name in node.input}
    arrays = {name: x for name, x in arrays.items() if name in read}
    fixed = {
        name: np.int64(x) if isinstance(x, list) else x
        for name, x in arrays.items()
        if isinstance(x, list) or name in constants
    }
    feeds = {name: x for name, x in arrays.items() if name not in fixed}
    parsed.input.extend(
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    )
    return finish_model(parsed, fixed, 23), feeds


def node(op, inputs, outputs=1, constants=(), **attributes):
    """The same for one node. `inputs` maps each port, in order, to an array or None."""
    lines, names = [], []
    for port, x in inputs.items():
        is_hifloat8 = x is not None and x.dtype == HIF8
        lines += [f"{port}_ = $Bitcast<type=34>({port})"] * is_hifloat8
        names.append('""' if x is None else port + "_" * is_hifloat8)
    results = ", ".join(f"out{i}" for i in range(outputs))
    model, feeds = graph(
        ";".join([*lines, f"{results} = ${op}({', '.join(names)})"]), results, constants, **inputs
    )
    model.graph.node[-1].attribute.extend(helper.make_attribute(*a) for a in attributes.items())
    return model, feeds


def free_axis(model, name, axis, symbol):
    [value] = [value for value in model.graph.input if value.name == name]
    value.type.tensor_type.shape.dim[axis].dim_param = symbol
