"""Random graphs around the rules for convolutions and for quantised products."""

import ml_dtypes
import numpy as np

from passes.pass_cases import Case
from passes.random_graphs import graph, permutation, sizes
from passes.tables import quantised

# ---- Convolutions ----


def after_conv(rng, steps):
    """`steps` gives the rest of the body for a rank. It has the result c, and r of c's shape."""
    batch, channels, *space = shape = sizes(rng, rng.randint(3, 4))
    groups = rng.choice([1, 1, channels])
    kernel = [rng.choice([1, 3]) for _ in space]
    conv = f"Conv<group={groups}, pads={[size // 2 for size in kernel] * 2}>"
    weights = {
        **dict.fromkeys("wv", (channels, channels // groups, *kernel)),
        **dict.fromkeys(["b", "scale", "shift", "mean", "root"], (channels,)),
        "channels": [channels] + [1] * len(space),
        "columns": space[-1:],
    }
    body = f"r = {conv}(x, v); c = {conv}(x, w, b); {rng.choice(steps(len(shape)))}"
    return graph(body, {"x": [batch, channels, *space]}, weights)


def scaled_conv(rng):
    norm = "variance = Abs(root); y = BatchNormalization(c, scale, shift, mean, variance)"
    arithmetic = f"y = {rng.choice(['Mul', 'Div', 'Add'])}(c, {rng.choice(['channels', 3])})"
    return after_conv(rng, lambda _: [norm, arithmetic])


def activated_conv(rng):
    activation = rng.choice(
        ["a = Relu(s)", "a = Clip(s, 0, 6)", "a = Gelu(s)", "g = Sigmoid(s); a = Mul(s, g)"]
    )
    orders = [
        f"s = Add(c, r); {activation}; y = Neg(a)",
        f"s = Identity(c); {activation}; y = Add(r, a)",
    ]
    return after_conv(rng, lambda _: orders)


def image_operators(rng):
    def steps(rank):
        pool = rng.choice(["MaxPool", "AveragePool"])
        return [
            f"y = {rng.choice(['Sub', 'Max', 'Less'])}(c, {rng.choice(['columns', 'r'])})",
            f"y = Concat<axis={rng.randrange(-rank, rank)}>(c, r)",
            f"y = Pad(c, {[rng.randrange(3) for _ in range(2 * rank)]})",
            f"y = Global{pool}(c)",
            f"y = ReduceMean(c, {rng.sample(range(-rank, 0), 2)})",
            f"y = ReduceMax<keepdims=0>(c, {rng.sample(range(rank), rng.randint(1, rank))})",
            f"y = Slice(c, [1], [9], [{rng.randrange(-rank, rank)}])",
            f"y = Softmax<axis={rng.choice([1, 1 - rank])}>(c)",
            f'y = Resize<axes=[{rng.randrange(rank)}]>(c, "", "", [5])',
            "y = InstanceNormalization(c, scale, shift)",
            f"s = Shape<start={rng.randrange(rank)}>(c); z = ConstantOfShape(s); y = Max(c, z)",
            f"y = Transpose<perm={permutation(rng, rank)}>(c)",
        ]

    return after_conv(rng, steps)


# ---- Quantised products ----


def dynamic_product(rng):
    *rows, k, n = sizes(rng, rng.randint(3, 4))
    weights = quantised.weight((k, n), rng.choice([(), (n,)]), rng.choice([np.int8, np.uint8]))
    return Case("random", f"float{[*rows, k]} x", quantised.DYNAMIC, weights=weights)


def dequantised_operand(rng):
    """The scales are nodes: a mutation might raise a weight's rank, which numpy would broadcast."""
    *rows, k, n = sizes(rng, rng.randint(3, 4))
    table = f"t = DequantizeLinear(w, ws, wz); g = Gather(t, [0, {k - 1}]); y = Mul(g, x0)"
    body = rng.choice([quantised.ALONE, quantised.BOTH, table])
    terms = (1,) if body == table else rng.choice([(1,), (n,)])
    weights = quantised.weight((k, n), terms, rng.choice([np.int8, np.uint8, ml_dtypes.int4]))
    scales = (
        f"ws = Constant<value_floats={weights.pop('ws').tolist()}>();"
        "xs = Constant<value_float=0.03>();"
    )
    inputs = f"float{[*rows, k]} x, float x0"
    return Case("random", inputs, scales + body, weights=weights | {"xz": np.uint8(120)}, opset=23)


def dequantised_experts(rng):
    dtype = rng.choice([np.int8, np.uint8, ml_dtypes.int4])
    k, n = rng.choice([8, 20]), rng.randint(1, 9)
    weights = quantised.weight((5, n, k), (5, n, -(-k // 8)), dtype)
    body = (
        "all = DequantizeLinear<axis=2, block_size=8>(w, ws, wz);"
        "chosen = Gather(all, [4, 0, 4]); y = MatMul(chosen, x)"
    )
    return Case("random", f"float[3,{k},1] x", body, weights=weights, opset=23)
