"""Seeded random chains of elementwise nodes, fused into one node or into an epilogue.

Each gives ONNX Runtime's results. A fused node also gives the bits of the nodes that it replaces.
"""

import random

import numpy as np
import pytest

import dougong
from helpers.support import assert_same, open_session, randn, run_dougong, run_onnxruntime
from passes.pass_cases import Case

GRAPHS = 40

# {a} and {b} are operands, and {t} is a spare name. All stay finite, and none is steep.
SMOOTH = [
    *(f"{op}({{a}}, {{b}})" for op in ["Add", "Sub", "Mul", "Max", "Min"]),
    *(f"{op}({{a}})" for op in ["Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Erf", "Sin", "Atan"]),
    *(f"{op}({{a}})" for op in ["Gelu", "HardSwish", "LeakyRelu", "Softplus", "Asinh", "Elu"]),
    *("Mul({a}, 0.7)", "Add({a}, 0.3)", "Sub(1, {a})", "Div({a}, 4)", "Div({a}, 3)"),
    *("Clip({a}, -1, 0.5)", "Max({a}, -0.25)", "Mean({a}, {b}, {a})"),
]
STEPWISE = [
    "Greater({a}, {b}); {y} = Where({t}, {a}, 0.5)",
    "Less({a}, 0); {y} = Cast<to=1>({t})",
    "Cast<to=10>({a}); {y} = Cast<to=1>({t})",
    "Cast<to=6>({a}); {t}m = Mul({t}, {t}); {y} = Cast<to=1>({t}m)",
    "Cast<to=11>({a}); {t}m = Tanh({t}); {y} = Cast<to=1>({t}m)",
]


def random_chain(rng, first, operands, forms):
    """Ends in `last`. Each step reads the one before it, and may read any earlier one too."""
    values, lines = [first], []
    for index in range(count := rng.randint(2, 9)):
        form, result = rng.choice(forms), "last" if index == count - 1 else f"v{index}"
        pair = [values[-1], rng.choice(rng.choice([values, operands]))]
        if "{b}" in form and "Where" not in form:
            rng.shuffle(pair)
        text = form.format(a=pair[0], b=pair[1], t=f"t{index}", y=result)
        lines.append(f"t{index} = {text}" if ";" in form else f"{result} = {text}")
        values.append(result)
    return ";".join(lines)


def declare(shapes):
    return ", ".join(
        f"float[{','.join(map(str, shape))}] {name}" if shape else f"float {name}"
        for name, shape in shapes.items()
    )


def random_shapes(rng):
    while True:
        full = [rng.choice([1, 2, 3, 7, 33, 64, 300, 1100, 5000]) for _ in range(rng.randint(1, 4))]
        if 16 < np.prod(full) < 150_000:
            break
    shapes = {"x": full}
    for name in "abcde":
        shapes[name] = [rng.choice([1, n]) for n in full[rng.randint(0, len(full)) :]]
    return shapes


def prepare(shapes, body, weights=None):
    case = Case("random", declare(shapes), body, weights=weights or {})
    model = case.model()
    return model, case.make_feeds(model, {})


def closing_reduction(rng, rank):
    first = rng.randrange(rank)
    axes = list(range(first, rng.randrange(first, rank) + 1))
    op = rng.choice(["Sum", "Mean", "Max", "Min", "L1", "SumSquare"])
    return f"y = Reduce{op}<keepdims={rng.randrange(2)}>(last, {axes})"


@pytest.mark.parametrize("fused", ["FusedElementwise", "FusedReduce"])
def test_a_fused_node_gives_the_bits_of_its_steps(fused):
    n_fused = 0
    for seed in range(GRAPHS):
        rng = random.Random(f"{fused} {seed}")
        shapes, is_smooth = random_shapes(rng), seed % 2 == 0
        body = random_chain(rng, "x", [*shapes], SMOOTH + ([] if is_smooth else 3 * STEPWISE))
        end = closing_reduction(rng, len(shapes["x"])) if "Reduce" in fused else "y = Neg(last)"
        model, feeds = prepare(shapes, f"{body}; {end}")

        session = open_session(model, passes=["elementwise"], threads=rng.randint(1, 3))
        [actual] = session.run(None, feeds)
        n_fused += session.report()["ops_after"] == {fused: 1}
        assert_same([actual], run_dougong(model, feeds, optimize=False), rtol=0, atol=0)
        if is_smooth:
            scale = 1 if actual.size == feeds["x"].size else feeds["x"].size / actual.size
            assert_same([actual], run_onnxruntime(model, feeds), rtol=1e-3, atol=2e-5 * scale)
    assert n_fused > GRAPHS * 0.7


def product(rng):
    rows, depth, columns = (rng.choice([1, 5, 64, 70, 200]) for _ in range(3))
    shapes = {"x": [2, rows, depth], "whole": [2, rows, columns], "row": [columns], "number": []}
    return "sum = MatMul(x, w)", shapes, {"w": randn(depth, columns) / depth**0.5}


def convolution(rng):
    """Dense, pointwise or depthwise, and large enough for Winograd's."""
    channels, side = rng.choice([3, 24, 64, 72]), rng.choice([2, 9, 30])
    taps, groups = rng.choice([(3, 1), (1, 1), (3, channels)])
    conv = f"Conv<pads={[taps // 2] * 4}, group={groups}>"
    weight = randn(channels, channels // groups, taps, taps)
    shapes = {"x": [2, channels, side, side + 1], "row": [channels, 1, 1], "number": []}
    weights = {"w": weight / weight[0].size ** 0.5, "v": weight[::-1] / weight[0].size ** 0.5}
    return f"whole = {conv}(x, v); sum = {conv}(x, w)", shapes, weights


@pytest.mark.parametrize("producer", [product, convolution], ids=lambda one: one.__name__)
def test_an_epilogue_agrees_with_onnx_runtime(producer):
    n_fused = 0
    for seed in range(GRAPHS):
        rng = random.Random(f"{producer.__name__} {seed}")
        start, shapes, weights = producer(rng)
        body = random_chain(rng, "sum", ["whole", "row", "number"], SMOOTH)
        model, feeds = prepare(shapes, f"{start}; {body}; y = Neg(last)", weights)

        session = open_session(model, threads=rng.randint(1, 3))
        assert_same(session.run(None, feeds), run_onnxruntime(model, feeds), rtol=1e-3, atol=1e-4)
        left = set(session.report()["ops_after"])
        n_fused += left <= {"Linear", "FusedConv", "Transpose", "Reshape"}
    assert n_fused > GRAPHS * 0.6


@pytest.mark.parametrize("shape", [(0, 5), (5, 0)])
def test_a_fused_reduction_of_nothing(shape):
    model, _ = prepare({"x": ["B", "S"]}, "e = Exp(x); y = ReduceSum(e, [1])")
    x = np.zeros(shape, np.float32)
    assert_same(run_dougong(model, {"x": x}), [np.exp(x).sum(1, keepdims=True)])


def test_shapes_that_do_not_broadcast_are_blamed_on_the_users_node():
    model, _ = prepare({"x": ["B"], "z": ["S"]}, "s = Add(x, z); y = Relu(s)")
    model.graph.node[0].name = "sum"
    with pytest.raises(dougong.Error, match=r'"sum".*\[2\] and \[3\] do not broadcast'):
        run_dougong(model, {"x": randn(2), "z": randn(3)})


@pytest.mark.parametrize("end", ["Neg(p)", "ReduceSum(p, [0])"])
def test_an_exponent_of_higher_rank_raises_the_rank(end):
    two = np.full((1, 1), 2, np.float32)
    model, feeds = prepare({"x": [5]}, f"p = Pow(x, two); y = {end}", {"two": two})
    assert_same(run_dougong(model, feeds), run_onnxruntime(model, feeds))
