"""The shape and data-movement operators, against numpy and ONNX Runtime."""

import re

import ml_dtypes
import numpy as np
import onnx
import pytest

import dougong
from dougong._library import Description, call_for_text, lib
from helpers.support import (
    assert_same,
    check,
    ints,
    node_model,
    open_session,
    parse,
    randn,
    run_dougong,
    run_onnxruntime,
)

DTYPES = [np.bool_, np.int8, np.float16, np.float32, np.int32, np.int64, np.complex128]
HUGE = np.iinfo(np.int64).max
AMONG_SYMBOLS = -HUGE + 2**40  # inference gives integers near this one another meaning


def random_shape(rng, low_rank=1, high_rank=4):
    sizes = rng.choice(6, rng.integers(low_rank, high_rank + 1), p=[0.05, 0.25, 0.3, 0.2, 0.1, 0.1])
    return [int(size) for size in sizes]


def either_end(rng, positions, size):
    """Writes some of the positions as negative numbers."""
    return np.asarray(positions - size * rng.integers(0, 2, np.shape(positions)), np.int64)


def random_axis(rng, x):
    return int(rng.integers(-x.ndim, x.ndim))


def some_axes(rng, rank):
    return either_end(rng, rng.permutation(rank)[: rng.integers(1, rank + 1)], rank)


def new_axes(rng, x):
    rank = x.ndim + rng.integers(1, 3)
    return either_end(rng, rng.permutation(rank)[x.ndim :], rank)


def random_indices(rng, size, shape):
    """Valid indices into an axis of this size; none at all if it is empty."""
    indices = rng.integers(-size, max(size, 1), shape if size else [0, *shape[1:]])
    return np.asarray(indices, rng.choice([np.int32, np.int64]))


# ---- Random cases: each gives the inputs, the attributes and the expected outputs ----


def reshape_case(rng, x):
    shape = [*rng.permutation(x.shape[1:]), x.shape[0], 1]
    expected = x.reshape(shape)
    if x.size == 0:
        return [x, ints(*shape)], {"allowzero": 1}, [expected]
    if shape[0] == x.shape[0]:
        shape[0] = 0
    shape[rng.integers(len(shape))] = -1
    return [x, ints(*shape)], {}, [expected]


def flatten_case(rng, x):
    axis = int(rng.integers(-x.ndim, x.ndim + 1))
    shape = [np.prod(part, dtype=int) for part in (x.shape[:axis], x.shape[axis:])]
    return [x], {"axis": axis}, [x.reshape(shape)]


def squeeze_case(rng, x):
    if rng.integers(2):
        return [x], {}, [x.squeeze()]
    axes = new_axes(rng, x)
    return [np.expand_dims(x, tuple(axes)), axes], {}, [x]


def unsqueeze_case(rng, x):
    axes = new_axes(rng, x)
    return [x, axes], {}, [np.expand_dims(x, tuple(axes))]


def shape_case(rng, x):
    start, end = (int(bound) for bound in rng.integers(-6, 7, 2))
    return [x], {"start": start, "end": end}, [ints(*x.shape[start:end])]


def size_case(rng, x):
    return [x], {}, [np.int64(x.size)]


def constant_of_shape_case(rng, x):
    value = rng.integers(0, 9, 1).astype(x.dtype)
    attributes = {"value": onnx.numpy_helper.from_array(value)}
    return [ints(*x.shape)], attributes, [np.full(x.shape, value[0])]


def range_case(rng, x):
    dtype = rng.choice([np.int16, np.int32, np.int64, np.float32, np.float64])
    bounds = [*rng.integers(-40, 40, 2), rng.choice([-7, -2.5, -1, 1, 1.25, 3])]
    start, limit, delta = np.array(bounds).astype(dtype)
    return [start, limit, delta], {}, [np.arange(start, limit, delta).astype(dtype)]


def expand_case(rng, x):
    shape = [rng.integers(4) if size == 1 else rng.choice([1, size]) for size in x.shape]
    shape = [2, 3, *shape][rng.integers(x.ndim + 3) :]
    return [x, ints(*shape)], {}, [np.broadcast_to(x, np.broadcast_shapes(x.shape, shape))]


def tile_case(rng, x):
    repeats = rng.choice([0, 1, 1, 1, 2, 2, 3], x.ndim)
    return [x, repeats], {}, [np.tile(x, repeats)]


def transpose_case(rng, x):
    perm = rng.permutation(x.ndim).tolist() if rng.integers(4) else None
    return [x], {"perm": perm}, [x.transpose(perm)]


def slice_case(rng, x):
    axes = some_axes(rng, x.ndim)
    bounds = [*range(-5, 6), HUGE, HUGE, -HUGE - 1, AMONG_SYMBOLS]
    starts, ends = rng.choice(bounds, (2, len(axes)))
    steps = rng.choice([1, 1, 1, 2, -1, -1, -3, HUGE, -HUGE - 1], len(axes))
    cuts = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Unlike numpy, ONNX clamps a start before the front to the first element, also backwards.
        cuts[axis] = slice(max(start, -x.shape[axis]), end, step)
    return [x, starts, ends, axes, steps], {}, [x[tuple(cuts)]]


def random_parts(rng, x, axis):
    return np.split(x, np.sort(rng.integers(0, x.shape[axis] + 1, rng.integers(4))), axis)


def concat_case(rng, x):
    axis = random_axis(rng, x)
    return random_parts(rng, x, axis), {"axis": axis}, [x]


def split_case(rng, x):
    axis = random_axis(rng, x)
    if rng.integers(3) == 0:
        halves = np.array_split(x, 2, axis)
        return [x], {"axis": axis, "num_outputs": 2}, halves
    parts = random_parts(rng, x, axis)
    return [x, ints(*(part.shape[axis] for part in parts))], {"axis": axis}, parts


def gather_case(rng, x):
    axis = random_axis(rng, x)
    indices = random_indices(rng, x.shape[axis], random_shape(rng, 0, 2))
    return [x, indices], {"axis": axis}, [np.take(x, indices, axis)]


def gather_elements_case(rng, x):
    axis = random_axis(rng, x)
    corner = [rng.integers(min(size, 1), size + 1) for size in x.shape]
    corner[axis] = rng.integers(1, 5)
    indices = random_indices(rng, x.shape[axis], corner)
    where = list(np.indices(indices.shape))
    where[axis] = indices
    return [x, indices], {"axis": axis}, [x[tuple(where)]]


def gather_nd_case(rng, x):
    x = x if x.size else np.ones([2, 3], x.dtype)
    n_batch = int(rng.integers(x.ndim))
    sizes = x.shape[n_batch : rng.integers(n_batch, x.ndim) + 1]
    shape = [*x.shape[:n_batch], *random_shape(rng, 0, 2)]
    columns = [rng.integers(-size, size, shape) for size in sizes]
    expected = x[(*np.indices(shape)[:n_batch], *columns)]
    return [x, np.stack(columns, -1)], {"batch_dims": n_batch}, [expected]


def trilu_case(rng, x):
    x, k, upper = np.atleast_2d(x), rng.choice([*range(-3, 4), HUGE, -HUGE - 1]), rng.integers(2)
    expected = (np.triu if upper else np.tril)(x, np.clip(k, -9, 9))
    return [x, k], {"upper": int(upper)}, [expected]


CASES = {
    "Concat": concat_case,
    "ConstantOfShape": constant_of_shape_case,
    "Expand": expand_case,
    "Flatten": flatten_case,
    "Gather": gather_case,
    "GatherElements": gather_elements_case,
    "GatherND": gather_nd_case,
    "Range": range_case,
    "Reshape": reshape_case,
    "Shape": shape_case,
    "Size": size_case,
    "Slice": slice_case,
    "Split": split_case,
    "Squeeze": squeeze_case,
    "Tile": tile_case,
    "Transpose": transpose_case,
    "Trilu": trilu_case,
    "Unsqueeze": unsqueeze_case,
}


def make_symbolic(model, rng):
    for value in model.graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if rng.integers(3):
                dim.dim_param = f"{value.name}_{axis}"


def inferred_dims(session, name):
    """The dims of a node's output, as expressions; None if there is no such node or no rank."""
    graph = call_for_text(lib.dg_session_describe, session._handle, Description.GRAPH)
    match = re.search(rf"\b{name}: \w+\[([^].]*)\][^\n]* = ", graph)
    return match and match[1]


def assert_claims_hold(session, feeds, outputs):
    """Evaluates the dims that inference claims for the outputs, with the symbols as fed."""
    names = {f"{name}_{axis}": n for name, x in feeds.items() for axis, n in enumerate(x.shape)}
    names |= {"div": np.floor_divide, "min": np.minimum, "max": np.maximum, "unknown": np.nan}
    names["broadcast"] = lambda a, b: b if a == 1 or np.isnan(b) else a
    for i, output in enumerate(outputs):
        dims = inferred_dims(session, f"y{i}")
        if dims is not None:
            claims = eval(f"[{dims.replace('?', 'unknown')}]", names)
            for claim, size in zip(claims, output.shape, strict=True):
                assert np.isnan(claim) or claim == size, f"[{dims}] for {output.shape}"


@pytest.mark.parametrize("op", CASES)
def test_random_cases_with_any_input_constant_fed_or_symbolic(op):
    for seed in range(84):
        rng = np.random.default_rng([seed, *op.encode()])
        shape = random_shape(rng)
        x = rng.integers(-3, 100, shape).astype(DTYPES[seed % len(DTYPES)])
        inputs, attributes, expected = CASES[op](rng, x)
        constants = [i for i in range(len(inputs)) if rng.random() < (0.8 if i else 0.3)]
        model, feeds = node_model(
            op, inputs, constants=constants, outputs=len(expected), **attributes
        )
        if seed % 2:
            make_symbolic(model, rng)
        session = open_session(model, optimize=seed % 3 == 0)
        outputs = session.run(None, feeds)
        assert_same(outputs, expected, rtol=0, atol=0)
        assert_claims_hold(session, feeds, outputs)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Transpose", [randn(3, 301, 203)], {"perm": [0, 2, 1]}),
        ("Transpose", [randn(2, 130, 12, 32)], {"perm": [0, 2, 1, 3]}),
        ("Gather", [randn(500, 384), np.arange(-300, 300)], {}),
        ("Concat", [randn(3000, 5), randn(3000, 40)], {"axis": 1}),
        ("Tile", [randn(*[2] * 9), ints(*[2] * 9)], {}),
        ("Trilu", [randn(3, 200, 170)], {}),
    ],
)
def test_tensors_large_enough_for_threads(op, inputs, attributes):
    check(*node_model(op, inputs, **attributes), threads=2, rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(3, 5, 7), (4, 6, 2), (2, 3, 4)])
@pytest.mark.parametrize("perm", [(1, 0, 2), (2, 0, 1)])
def test_transposing_4_bit_elements(shape, perm):
    x = np.random.default_rng(0).integers(-8, 8, shape).astype(ml_dtypes.int4)
    assert_same(run_dougong(*node_model("Transpose", [x], perm=perm)), [x.transpose(perm)])


@pytest.mark.parametrize(
    ("op", "opset", "outputs", "attributes"),
    [
        ("Squeeze", 11, 1, {"axes": [-2]}),
        ("Unsqueeze", 7, 1, {"axes": [0, 4]}),
        ("Slice", 9, 1, {"starts": [1, 0], "ends": [9, -1], "axes": [2, 0]}),
        ("Slice", 7, 1, {"starts": [1], "ends": [3]}),
        ("Split", 11, 2, {"split": [1, 5], "axis": -1}),
        ("Split", 13, 2, {}),
        ("Dropout", 7, 1, {"ratio": 0.3}),
    ],
)
def test_old_opsets(op, opset, outputs, attributes):
    model, feeds = node_model(op, [randn(4, 1, 6)], opset=opset, outputs=outputs, **attributes)
    check(model, feeds, oracle=run_onnxruntime)


SYMBOLIC_PREAMBLE = """
    shape = Shape(x)
    n = Gather(shape, one)
    ns = Unsqueeze(n, zeros)
"""


@pytest.mark.parametrize(
    ("nodes", "dims"),
    [
        ("y = Range(zero, n, one)", "n"),
        ("y = Range(n, zero, minus)", "n"),
        ("y = Slice(table, zeros, ns)", "min(n, 4)"),
        ("y = Slice(x, zeros, huges, ones)", "b, n, 6"),
        ("y = Slice(x, minuses, tinies, ones, minuses)", "b, n, 6"),
        ("y = Slice(x, zeros, ns, ones)", "b, n, 6"),
        ("y = Concat<axis=1>(x, x)", "b, 2*n, 6"),
        ("c = Concat<axis=1>(x, x) y, z = Split<axis=1, num_outputs=2>(c)", "b, n, 6"),
        ("s = Concat<axis=0>(minuses, ns, threes) y = Reshape(x, s)", "2*b, n, 3"),
        ("s = Slice(shape, zeros, minuses) y = ConstantOfShape(s)", "b, n"),
        ("s, t = Split<num_outputs=2>(shape) y = Expand(ones, s)", "b, n"),
        ("s = Tile(ns, threes) y = Expand(ones, s)", "n, n, n"),
        ("s = Size(x) t = Reshape(s, ones) y = Reshape(x, t)", "6*b*n"),
    ],
)
def test_dims_stay_expressions_of_the_inputs(nodes, dims):
    scalars = {"zero": 0, "one": 1, "minus": -1}
    lists = {"zeros": 0, "ones": 1, "threes": 3, "minuses": -1, "huges": HUGE, "tinies": -HUGE}
    constants = scalars | {name: ints(value) for name, value in lists.items()}
    text = f"g (float[b,n,6] x) => (y) {{ {SYMBOLIC_PREAMBLE} {nodes} }}"
    model = parse(text, constants, table=randn(4))
    for n in (1, 3, 7):
        check(model, {"x": randn(2, n, 6)})
    assert inferred_dims(open_session(model, optimize=False), "y") == dims


def test_a_size_from_another_tensor_may_be_a_zero_that_copies():
    model = parse(
        """g (float[2,3] x, float[n] other) => (int64[2] y) {
            n = Shape(other)
            request = Concat<axis=0>(n, three)
            reshaped = Reshape(x, request)
            y = Shape(reshaped)
        }""",
        three=ints(3),
    )
    check(model, {"x": randn(2, 3), "other": randn(0)})


X = randn(2, 3)


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Reshape", [X, ints(4, -1)], {}, r"cannot reshape \[2, 3\] to \[4, -1\]"),
        ("Reshape", [X, ints(-1, -1)], {}, "a single -1"),
        ("Reshape", [X, ints(AMONG_SYMBOLS)], {}, "a single -1"),
        ("Reshape", [X, ints(2, 3, 0)], {}, "a dim that the input does not have"),
        ("Reshape", [X, ints(0, -1)], {"allowzero": 1}, "undetermined"),
        ("Reshape", [X, ints(2**40, 2**40, -1)], {}, "above the limit"),
        ("Reshape", [X, ints(*[1] * 12, 6)], {}, "13 elements"),
        ("Flatten", [X], {"axis": 3}, "axis 3 is out of range"),
        ("Squeeze", [X, ints(1)], {}, r"axis 1 of shape \[2, 3\] is not 1"),
        ("Squeeze", [randn(0), ints(0)], {}, "is not 1"),
        ("Unsqueeze", [X, ints(0, -4)], {}, "listed twice"),
        ("Expand", [X, ints(1, 2, 4)], {}, "do not broadcast"),
        ("Expand", [ints(1), ints(2**40, 2**40, 0)], {}, "above the limit"),
        ("ConstantOfShape", [ints(2, -1)], {}, "negative"),
        ("ConstantOfShape", [ints(HUGE, HUGE)], {}, "above the limit"),
        ("Tile", [X, ints(HUGE, 1)], {}, "above the limit"),
        ("Tile", [X, ints(2)], {}, "rank 2"),
        ("Range", [0, 5, 0], {}, "delta is 0"),
        ("Range", [-HUGE, HUGE, 1], {}, "above the limit"),
        ("Range", [0.0, np.nan, 1.0], {}, "cannot count"),
        ("Range", [ints(0, 1), 5, 1], {}, "start must be a scalar"),
        ("Transpose", [X], {"perm": [0, 0]}, "not a permutation"),
        ("Slice", [X, ints(0), ints(1), ints(0), ints(0)], {}, "step along axis 0 is 0"),
        ("Slice", [X, ints(0), ints(1, 1)], {}, "ends has 2"),
        ("Concat", [X, randn(3, 3)], {"axis": 1}, r"input 1 has shape \[3, 3\]"),
        ("Split", [X, ints(1, 2)], {"outputs": 2}, "add up to 3"),
        ("Split", [X, ints(-1, 3)], {"outputs": 2}, "negative"),
        ("Split", [X], {"outputs": 4, "num_outputs": 4}, "into 4 parts"),
        ("Gather", [X, ints(0, -3)], {}, "index -3 is out of range for axis 0 of size 2"),
        ("GatherElements", [X, [[3]]], {"axis": 1}, "index 3 is out of range"),
        ("GatherElements", [X, [[0]] * 3], {"axis": 1}, "larger only along the axis"),
        ("GatherND", [X, ints(1, 7)], {}, "index 7 is out of range for axis 1"),
        ("GatherND", [X, ints(0, 0, 0)], {}, "last dim of indices"),
        ("Trilu", [randn(3)], {}, "rank 2 or more"),
        ("Dropout", [X, None, True], {}, "training mode"),
    ],
)
def test_refusals_name_the_node_and_the_cause(op, inputs, attributes, message, constant):
    constants = range(len(inputs)) if constant else ()
    model, feeds = node_model(op, inputs, constants=constants, **attributes)
    with pytest.raises(dougong.Error, match=f'node "node" \\({op}\\).*{message}'):
        run_dougong(model, feeds)
