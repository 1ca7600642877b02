"""Random graphs around each pattern. A generator takes a random.Random and gives a Case."""

import math

import numpy as np
from onnx import TensorProto

from helpers.support import randn
from passes.pass_cases import Case
from passes.tables import experts, fusion


def sizes(rng, rank):
    """Often all equal, so that a look-alike with another axis is still a valid graph."""
    if rng.random() < 0.5:
        return [rng.choice([2, 3, 4])] * rank
    return [rng.choice([1, 2, 3, 5, 17][: 5 if rank < 4 else 4]) for _ in range(rank)]


def permutation(rng, rank):
    return rng.sample(range(rank), rank)


def graph(body, inputs, weights=None, opset=23, **keywords):
    """`inputs` and `weights` give the shapes of float32 tensors."""
    declared = ", ".join(f"float{shape or ''} {name}" for name, shape in inputs.items())
    arrays = {
        name: randn(*shape, seed=10 + i) for i, (name, shape) in enumerate((weights or {}).items())
    }
    return Case("random", declared, body, weights=arrays, opset=opset, **keywords)


# ---- Nodes that cancel or merge ----


def no_op(rng):
    shape = sizes(rng, rng.randint(1, 3))
    node = rng.choice(
        [
            "Identity(x)",
            "Dropout(x, 0.5)",
            "Cast<to=1>(x)",
            f"Reshape(x, {shape})",
            f"Expand(x, {shape[-1:]})",
            f"Slice(x, [0], [{shape[0]}], [0], [1])",
            f"Transpose<perm={list(range(len(shape)))}>(x)",
            "Mul(1, x)",
            "Div(x, 1)",
        ]
    )
    return graph(f"same = {node}; y = Neg(same)", {"x": shape})


def cast_pair(rng):
    floats = ["FLOAT16", "BFLOAT16", "FLOAT", "DOUBLE"]
    integers = ["BOOL", "INT8", "UINT8", "INT16", "UINT16", "INT32", "UINT32", "INT64"]
    source, through = (getattr(TensorProto, rng.choice(floats + integers)) for _ in range(2))
    body = f"a = Cast<to={source}>(x); b = Cast<to={through}>(a); y = Cast<to={source}>(b)"
    # Every dtype has the range for these, since a Cast beyond it is undefined.
    values = np.array([rng.uniform(0, 120) for _ in range(8)], np.float32)
    return graph(body, {"x": [8]}, feeds={"x": values})


def reshape_of_view(rng):
    shape = sizes(rng, 3)
    view = rng.choice(["Unsqueeze(x, [1])", "Flatten<axis=2>(x)", f"Reshape(x, {shape[::-1]})"])
    target = rng.choice([[-1], [0, -1], [shape[1], -1, shape[0]], [0, 0, -1]])
    return graph(f"view = {view}; y = Reshape(view, {target})", {"x": shape})


def transposes(rng):
    rank = rng.randint(2, 4)
    first, second = permutation(rng, rank), permutation(rng, rank)
    body = f"moved = Transpose<perm={first}>(x); y = Transpose<perm={second}>(moved)"
    return graph(body, {"x": sizes(rng, rank)})


def reshaped_transpose(rng):
    shape = sizes(rng, 4)
    at = rng.randrange(3)
    groups = [*([n] for n in shape[:at]), shape[at : at + 2], *([n] for n in shape[at + 2 :])]
    perm = permutation(rng, 3)
    body = f"""merged = Reshape(x, {[math.prod(group) for group in groups]});
        moved = Transpose<perm={perm}>(merged);
        y = Reshape(moved, {[n for i in perm for n in groups[i]]})"""
    return graph(body, {"x": shape})


def shape_arithmetic(rng):
    target = rng.choice(["b, s, [2,3]", "s, b, [6]", "n, [6]", "b, [-1]", "b, [6], s", "n, [-1,2]"])
    body = f"""r = Relu(x); shape = Shape(r); b = Gather(shape, [0]); s = Gather(shape, [1]);
        n = Mul(b, s); to = Concat<axis=0>({target});
        y = Reshape<allowzero={rng.randrange(2)}>(r, to)"""
    return Case("random", rng.choice(["float[B,S,6] x", "float[B,S,6] x", "float[2,S,6] x"]), body)


def repeats(rng):
    shape = sizes(rng, 2)
    node = rng.choice(["Mul(x, 3)", "Sub(x, w)", "Softmax<axis=1>(x)", "ReduceMean(x, [0])"])
    body = f"a = {node}; b = {node}; c = Mul(w, 2); d = Add(a, c); y = Mul(d, b)"
    return graph(body, {"x": shape}, {"w": shape})


def unread(rng):
    return graph("a = Neg(x); b = Abs(a); y = Relu(x)", {"x": sizes(rng, 2)})


# ---- Norms and GELU ----


def _normalised(rng):
    """The shape of a tensor, and the axis from which it is normalised."""
    rank = rng.randint(1, 4)
    return sizes(rng, rank), -rng.randint(1, min(rank, 2))


def _spelled_norm(rng, centred):
    shape, axis = _normalised(rng)
    axes = list(range(axis, 0))
    value = "centred" if centred else "x"
    square = rng.choice([f"Pow({value}, 2)", f"Mul({value}, {value})"])
    division = rng.choice(
        [
            f"root = Sqrt(padded); normal = Div({value}, root)",
            f"root = Sqrt(padded); inverse = Reciprocal(root); normal = Mul({value}, inverse)",
            f"root = Sqrt(padded); inverse = Div(1, root); normal = Mul(inverse, {value})",
            f"inverse = Pow(padded, -0.5); normal = Mul({value}, inverse)",
        ]
    )
    body = f"mean = ReduceMean(x, {axes}); centred = Sub(x, mean);" * centred
    body += f"""square = {square}; variance = ReduceMean(square, {axes});
        padded = Add(variance, 0.125); {division};"""

    if rng.random() < 0.3:
        body = f"half = Cast<to=10>(wide); x = Cast<to=1>(half); {body} y = Cast<to=10>(normal)"
        return graph(body, {"wide": shape})
    body += "scaled = Mul(gamma, normal); y = Add(scaled, beta)"
    return graph(body, {"x": shape}, {"gamma": shape[axis:], "beta": shape[axis:]})


def layer_norm(rng):
    return _spelled_norm(rng, centred=True)


def rms_norm(rng):
    return _spelled_norm(rng, centred=False)


def _residual_norm(rng, op, parameters):
    shape, axis = _normalised(rng)
    body = f"""a = Neg(p); b = Tanh(q); sum = Add(a, b);
        y = {op}<axis={axis}, epsilon=0.25>(sum, {", ".join(parameters)})"""
    return graph(body, {"p": shape, "q": shape}, dict.fromkeys(parameters, shape[axis:]))


def add_layer_norm(rng):
    return _residual_norm(rng, "LayerNormalization", ["gamma", "beta"][: rng.randint(1, 2)])


def add_rms_norm(rng):
    return _residual_norm(rng, "RMSNormalization", ["gamma"])


def gelu(rng):
    curve = rng.choice([*fusion.CURVES.values(), fusion.FACTORED])
    return graph(curve + rng.choice([*fusion.HALVES.values()]), {"x": sizes(rng, rng.randrange(4))})


# ---- Matrix products ----


def attention(rng):
    rank = rng.randint(2, 4)
    *batch, queries, keys, depth = sizes(rng, rank + 1)
    shapes = {"q": [queries, depth], "k": [depth, keys], "v": [keys, depth]}
    inputs, body = {}, ""
    for name, matrix in shapes.items():
        shape, perm = batch + matrix, permutation(rng, rank)
        inputs[f"{name}0"] = [shape[perm.index(axis)] for axis in range(rank)]
        body += f"{name}1 = Transpose<perm={perm}>({name}0);"
        body += f"{name} = {rng.choice(['Mul', 'Div'])}({name}1, {rng.choice([1, 2])});"

    whole = [*batch, queries, keys]
    inputs["mask"] = [rng.choice([1, n]) for n in whole[rng.randrange(rank) :]]
    steps = [
        "s = MatMul(q, k)",
        rng.choice(["t = Div(s, 3)", "t = Mul(0.5, s)", "t = Identity(s)"]),
        rng.choice(["m = Add(t, mask)", "m = Add(mask, t)", "m = Identity(t)"]),
        "p = Softmax<axis=-1>(m)",
        rng.choice(["w = Identity(p)", "nan = IsNaN(p); w = Where(nan, 0, p)"]),
        f"r = MatMul(w, v); y = Transpose<perm={permutation(rng, rank)}>(r)",
    ]
    return graph(body + ";".join(steps), inputs)


def swish(rng):
    ramp = "s = Add(x, 3); r = Clip(s, 0, 6);"
    forms = [
        "g = Sigmoid(x); y = Mul(g, x)",
        "g = HardSigmoid<alpha=0.16666667>(x); y = Mul(x, g)",
        ramp + rng.choice(["p = Mul(x, r); y = Div(p, 6)", "g = Div(r, 6); y = Mul(g, x)"]),
    ]
    return graph(rng.choice(forms), {"x": sizes(rng, 2)})


def chain(rng):
    rows, columns = sizes(rng, 2)
    middle = rng.choice(["t = Tanh(s)", "m = Less(s, 0.5); t = Where(m, x, s)", "t = Mul(s, 3)"])
    end = rng.choice(["y = Max(t, s)", "y = ReduceSum(t, [1])", "y = ReduceMax(t, [0])"])
    return graph(f"s = Sub(x, row); {middle}; {end}", {"x": [rows, columns], "row": [columns]})


def epilogue(rng):
    rank = rng.randint(2, 3)
    *batch, m, k, n = sizes(rng, rank + 1)
    activations = ["Relu", "Gelu", 'Gelu<approximate="tanh">', "Tanh", "Sigmoid"]
    steps = [
        "p = Gemm<alpha=0.5, transA=0, transB=0>(a, b)" if rank == 2 else "p = MatMul(a, b)",
        rng.choice(["s = Mul(p, 3)", "s = Div(p, 4)", "s = Identity(p)"]),
        rng.choice(["t = Add(s, bias)", "t = Identity(s)"]),
        rng.choice([*(f"u = {op}(t)" for op in activations), "g = Sigmoid(t); u = Mul(t, g)"]),
        "y = Add(r, u)",
    ]
    inputs = {"a": [*batch, m, k], "r": [*batch, m, n]}
    return graph(";".join(steps), inputs, {"b": [k, n], "bias": [n]})


def transposed_product(rng):
    rank = rng.randint(2, 3)
    *batch, m, k, n = sizes(rng, rank + 1)
    swap = f"t = Transpose<perm={[*range(rank - 2), rank - 1, rank - 2]}>"
    if rng.random() < 0.5:
        return graph(f"{swap}(a); y = MatMul(t, b)", {"a": [*batch, k, m], "b": [k, n]})
    return graph(f"{swap}(b); y = MatMul(a, t)", {"a": [m, k], "b": [*batch, n, k]})


def viewed_epilogue(rng):
    batch, m, k, n = sizes(rng, 4)
    step = rng.choice(["Swish(v)", "Swish(v)", "Swish(p)", "Relu(v)", "Add(r, v)"])
    body = f"p = Gemm(a, b, bias); v = Reshape(p, {[batch, rng.choice([m, -1]), n]}); y = {step}"
    inputs = {"a": [batch * m, k], "r": [batch, m, n]}
    return graph(body, inputs, {"b": [k, n], "bias": [n]}, opset=24)


def narrow_weight(rng):
    m, k, n = sizes(rng, 3)
    reader = rng.choice(["MatMul(a, wide)", f"Gather(wide, [0, {k - 1}])"])
    body = f"wide = Cast<to=1>(w); p = {reader}; y = Neg(p)"
    return Case("random", f"float[{m},{k}] a, float16[{k},{n}] w", body)


def gated_product(rng):
    *rows, k, n = sizes(rng, rng.randint(3, 4))
    gate = rng.choice(["g = Tanh(s)", "g = Identity(s)", "t = Sigmoid(s); g = Mul(s, t)"])
    body = f"p = MatMul(a, u); s = Add(p, bias); {gate}; q = MatMul(a, v); y = Mul(q, g)"
    return graph(body, {"a": [*rows, k]}, {"u": [k, n], "v": [k, n], "bias": [n]})


def sibling_products(rng):
    *rows, k, n = sizes(rng, rng.randint(3, 4))
    body = "p = MatMul(a, u); q = MatMul(a, v); s = Add(q, bias); y = Concat<axis=0>(p, s)"
    return graph(body, {"a": [*rows, k]}, {"u": [k, n], "v": [k, n], "bias": [n]})


def half_product(rng):
    m, k, n = (rng.choice([1, 3, 16, 17]) for _ in range(3))
    body = f"p = {rng.choice(['MatMul', 'Gemm'])}(a, w); y = Relu(p)"
    return Case("random", f"float16[{m},{k}] a", body, weights={"w": randn(k, n, dtype=np.float16)})


def expert_layer(rng):
    return rng.choice([row for row in experts.GROUP_EXPERTS + experts.GROUPED_EPILOGUE if row.left])
