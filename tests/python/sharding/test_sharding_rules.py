"""What each operator's sharding rule answers, on a mesh of 4 by 2."""

import logging
from dataclasses import dataclass

import numpy as np
import pytest

import dougong
from helpers.support import command, parse
from sharding import sharding_cases

MESH = [4, 2]


def node(op, *inputs, **keywords):
    """A tuple is the shape of floats, a list is a constant, and an array is fed as it is."""
    arrays = [np.zeros(x, np.float32) if isinstance(x, tuple) else x for x in inputs]
    return sharding_cases.node(op, *arrays, **keywords)[0]


def cann(op, *inputs, **keywords):
    return node(op, *inputs, domain="dougong", **keywords)


def indices(*shape, dtype=np.int64):
    return np.zeros(shape, dtype)


def infer(model, reverse=False, mesh=MESH, **given):
    return dougong.spmd.infer(model.SerializeToString(), mesh, given, reverse)


@dataclass
class Case:
    """The direction is reverse if an output, y0 or y1, is given."""

    model: object
    notation: str
    given: dict
    expected: dict
    partial: dict


def case(model, notation, given, partial=None, **expected):
    return Case(model, notation, given, expected, {"y0": partial} if partial else {})


MUL = node("Mul", (8, 8), (8, 8))
SLICE = node("Slice", (12, 10, 6), [1], [9], [-2], [2])
SLICE_LAST = node("Slice", (8, 8, 8, 8), [0], [4], [3])
SQUEEZE = node("Squeeze", (8, 1, 8), [1])
RESHAPE = node("Reshape", (8, 6, 10), [48, 2, 5])
CUBES = node("Concat", (8, 8, 8), (8, 8, 8), (8, 8, 8), axis=2)
MATMUL = node("MatMul", (8, 6, 4), (4, 10))
EXPERTS = [(8, 4), (4, 4, 6), *[None] * 5, indices(4)]
BYTES = [indices(8, 4, dtype=np.uint8), indices(4, 6, dtype=np.uint8)]
W = -1  # whole

# fmt: off
GROUPED = node("Attention", (4, 8, 5, 6), (4, 2, 7, 6), (4, 2, 7, 6))
GROUPED_RULE = "b(hg)11,bh11,bh11 -> b(hg)11"
QKVY = ["x0", "x1", "x2", "y0"]

CASES = [
    case(MUL, "ab,ab -> ab", {"x0": [W, 1], "x1": [0, W]}, x0=[0, 1], x1=[0, 1], y0=[0, 1]),
    case(MUL, "ab,ab -> ab", {"x0": [W, 1], "x1": [1, W]}, x0=[W, 1], x1=[W, 1], y0=[W, 1]),
    case(MUL, "ab,ab -> ab", {"x0": [0, 1], "y0": [1, W]}, x0=[1, W], x1=[1, W], y0=[1, W]),
    case(node("Add", (8, 1), (6,)), "a1,b -> ab", {"x0": [0, W], "x1": [1]}, y0=[0, 1]),
    case(node("Add", (8, 1), (6,)), "a1,b -> ab", {"x0": [W, 1], "x1": [1]}, x1=[W], y0=[W, W]),
    case(node("Where", np.ones((8, 1), bool), (), (6,)), "a1,,b -> ab",
         {"y0": [0, 1]}, x0=[0, W], x1=[], x2=[1]),
    case(node("Cast", (8, 6), to=7), "ab -> ab", {"x0": [1, 0]}, y0=[1, 0]),

    case(SLICE, "abc -> a1c", {"x0": [0, 1, W]}, x0=[0, W, W], x1=[W], y0=[0, W, W]),
    case(SLICE, "abc -> a1c", {"y0": [W, 0, 1]}, x0=[W, W, 1], y0=[W, W, 1]),
    case(SLICE_LAST, "abcd -> abc1", {"x0": [0, W, W, 1]}, x0=[0, W, W, W], y0=[0, W, W, W]),
    case(SLICE_LAST, "abcd -> abc1", {"y0": [0, W, W, 1]}, x0=[0, W, W, W], y0=[0, W, W, W]),
    case(node("Slice", (8, 8, 8), [0, 0], [4, 4]), "abc -> 11c", {"x0": [0, W, 1]}, y0=[W, W, 1]),
    case(node("Slice", (8, 8), [7], [-9], [0], [-1]), "ab -> 1b", {"x0": [0, 1]}, y0=[W, 1]),
    case(node("Slice", (8, 8), [0], [8], [0]), "ab -> 1b", {"x0": [0, 1]}, y0=[W, 1]),
    case(node("Slice", (8, 8), indices(1), indices(1), [1]), "ab -> a1",
         {"x0": [0, 1], "x1": [1]}, x1=[W], y0=[0, W]),
    case(node("Slice", (8, 8), [0], [4], indices(1)), "ab -> 11",
         {"x0": [0, 1]}, x0=[W, W], y0=[W, W]),
    case(node("Slice", (1,) * 12, [0], [1], [0]), "abcdefghijkl -> 1bcdefghijkl",
         {"x0": [W] * 10 + [0, 1]}, y0=[W] * 10 + [0, 1]),
    case(SQUEEZE, "a1c -> ac", {"x0": [1, W, 0]}, y0=[1, 0]),
    case(SQUEEZE, "a1c -> ac", {"y0": [1, 0]}, x0=[1, W, 0]),
    case(node("Unsqueeze", (8, 8), [1]), "ab -> a1b", {"x0": [1, 0]}, y0=[1, W, 0]),

    case(MATMUL, "amk,kn -> amn sum(k)", {"x0": [0, W, 1]}, [1], x1=[1, W], y0=[0, W, W]),
    case(MATMUL, "amk,kn -> amn sum(k)", {"y0": [0, W, 1]}, x0=[0, W, W], x1=[W, 1]),
    case(node("MatMul", (4,), (8, 4, 6)), "k,akn -> an sum(k)",
         {"x0": [0], "x1": [1, W, W]}, [0], y0=[1, W]),
    case(node("MatMul", (1, 6, 4), (8, 2, 4, 6)), "1mk,abkn -> abmn sum(k)",
         {"y0": [0, 1, W, W]}, x0=[W, W, W]),
    case(node("Gemm", (8, 4), (6, 4), transB=1), "mk,nk -> mn sum(k)",
         {"x0": [0, W], "x1": [1, W]}, y0=[0, 1]),
    case(node("Gemm", (4, 8), (4, 6), (6,), transA=1), "km,kn,n -> mn sum(k)",
         {"x0": [0, W], "x2": [1]}, [0], x1=[0, 1], y0=[W, 1]),

    case(node("ReduceSum", (8, 6, 4), [0], keepdims=0), "abc -> bc sum(a)",
         {"x0": [1, W, 0]}, [1], y0=[W, 0]),
    case(node("ReduceMean", (8, 6)), "ab -> 11 sum(a,b)", {"x0": [1, 0]}, [0, 1], y0=[W, W]),
    case(node("ReduceMax", (8, 6), [-1]), "ab -> a1 max(b)", {"x0": [1, 0]}, [0], y0=[1, W]),
    case(node("ReduceMin", (8, 6), [-1]), "ab -> a1 min(b)", {"y0": [1, 0]}, x0=[1, W], y0=[1, W]),
    case(node("ReduceProd", (8, 6), [0]), "ab -> 1b prod(a)", {"x0": [1, 0]}, [1], y0=[W, 0]),
    case(node("ReduceSum", (8, 6), noop_with_empty_axes=1), "ab -> ab", {"x0": [1, 0]}, y0=[1, 0]),
    case(node("ReduceL2", (8, 6), [1]), "ab -> a1", {"x0": [1, 0]}, x0=[1, W], y0=[1, W]),
    case(node("ArgMax", (8, 6), axis=1, keepdims=0), "ab -> a", {"x0": [0, 1]}, x0=[0, W], y0=[0]),
    case(GROUPED, GROUPED_RULE, {"x0": [0, 1, W, W]}, **{name: [0, 1, W, W] for name in QKVY}),
    case(GROUPED, GROUPED_RULE, {"x0": [W, 0, W, W]}, **{name: [W, W, W, W] for name in QKVY}),
    case(node("Softmax", (8, 6)), "ab -> a1", {"x0": [0, 1]}, x0=[0, W], y0=[0, W]),
    case(node("LayerNormalization", (2, 8, 4, 6), (4, 6), (4, 6), axis=2, outputs=3),
         "abcd,11,11 -> ab11,ab11,ab11",
         {"x0": [W, 0, 1, W], "x1": [1, W]}, x1=[W, W], y0=[W, 0, W, W], y2=[W, 0, W, W]),
    case(node("RMSNormalization", (8, 6), (6,)), "ab,1 -> a1", {"y0": [0, 1]}, x0=[0, W], x1=[W]),

    case(node("Transpose", (8, 6, 4), perm=[2, 0, 1]), "abc -> cab",
         {"x0": [0, W, 1]}, y0=[1, 0, W]),
    case(RESHAPE, "ab(cd) -> (ab)cd", {"x0": [0, W, 1]}, y0=[0, 1, W]),
    case(RESHAPE, "ab(cd) -> (ab)cd", {"x0": [W, 1, 0]}, x0=[W, W, W], y0=[W, W, W]),
    case(RESHAPE, "ab(cd) -> (ab)cd", {"y0": [0, 1, W]}, x0=[0, W, 1]),
    case(node("Reshape", (6, 2), [-1]), "ab -> (ab)", {"x0": [0, W]}, x0=[W, W], y0=[W]),
    case(node("Reshape", (5, 1, 6), [0, -1, 1]), "a1b -> ab1", {"x0": [0, W, 1]}, y0=[0, 1, W]),
    case(node("Reshape", (6, 4), [4, 6]), "(ab)1 -> (ac)1", {"x0": [1, 0]}, x0=[1, W], y0=[1, W]),
    case(node("Flatten", (8, 6, 5), axis=2), "abc -> (ab)c", {"x0": [0, W, 1]}, y0=[0, 1]),
    case(node("Split", (8, 6), axis=1, num_outputs=2, outputs=2), "ab -> a1,a1",
         {"x0": [0, 1]}, y0=[0, W], y1=[0, W]),
    case(node("Split", (8, 6), [2, 4], axis=1, outputs=2), "ab -> a1,a1",
         {"y1": [0, 1]}, x0=[0, W], y0=[0, W]),

    case(node("Concat", (8, 6), (8, 2), axis=1), "ab,ab -> a1",
         {"x0": [0, W]}, x1=[0, W], y0=[0, W]),
    case(CUBES, "abc,abc,abc -> ab1",
         {"x0": [1, W, W], "x1": [W, 1, W], "x2": [W, 1, W]}, x0=[W, 1, W], y0=[W, 1, W]),
    case(CUBES, "abc,abc,abc -> ab1",
         {"x0": [1, W, 0], "x1": [1, W, 0], "x2": [1, W, 0]}, y0=[1, 0, W]),
    case(CUBES, "abc,abc,abc -> ab1", {"y0": [1, W, 0]}, x2=[1, W, W], y0=[1, W, W]),
    case(node("Concat", (3, 8), (3, 8), axis=1), "ab,ab -> a1",
         {"x0": [0, W]}, x0=[W, W], y0=[W, W]),

    case(node("Gather", (10, 6), indices(8)), "vb,i -> ib sum(v)",
         {"x0": [1, W], "x1": [0]}, [1], y0=[0, W]),
    case(node("Gather", (10, 6), indices(8)), "vb,i -> ib sum(v)",
         {"x0": [1, W], "x1": [1]}, x0=[W, W], y0=[1, W]),
    case(node("Gather", (4, 10, 6), indices(8, 2), axis=1), "avc,ij -> aijc sum(v)",
         {"y0": [W, 0, W, 1]}, x0=[W, W, 1], x1=[0, W]),
    case(cann("GroupedMatmul", *EXPERTS, split_item=3, group_type=0), "tk,ekn -> 1n sum(e,k)",
         {"x1": [0, W, 1]}, [0], x7=[W], y0=[W, 1]),

    case(cann("AddRmsNorm", (8, 6), (8, 6), (6,), outputs=3), "ab,ab,1 -> a1,a1,a1",
         {"x1": [0, 1]}, x0=[0, W], y2=[0, W]),
    case(cann("ArgMaxWithValue", (8, 6), dimension=0, outputs=2), "ab -> b,b",
         {"x0": [0, 1]}, y0=[1], y1=[1]),
    case(cann("Diag", (8,)), "a -> 11", {"x0": [0]}, x0=[W], y0=[W, W]),
    case(cann("DynamicQuant", (8, 6), outputs=2), "ab -> a1,a", {"x0": [0, 1]}, y0=[0, W], y1=[0]),
    case(node("Expand", (8, 1), [8, 6]), "a1 -> ab", {"y0": [0, 1]}, x0=[0, W], y0=[0, 1]),
    case(node("Conv", (4, 6, 5), (12, 1, 3), (12,), group=6), "am1,m11,m -> am1",
         {"x0": [0, 1, W]}, x1=[1, W, W], x2=[1], y0=[0, 1, W]),
    case(node("Conv", (4, 8, 5), (8, 4, 3), group=2), "am1,m11 -> am1",
         {"x0": [W, 0, W]}, x0=[W, W, W], y0=[W, W, W]),
    case(node("LSTM", (5, 8, 3), (1, 8, 3), (1, 8, 2), outputs=2), "1b1,111,111 -> 11b1,1b1",
         {"x0": [1, 0, W]}, x0=[W, 0, W], y0=[W, W, 0, W], y1=[W, 0, W]),
    case(node("LinearAttention", (4, 3, 8), (4, 3, 4), (4, 3, 6), update_rule="linear",
              q_num_heads=4, kv_num_heads=2, outputs=2, opset=27), "b1h,b1h,b1h -> b1h,bh11",
         {"x0": [0, W, 1]}, x1=[0, W, 1], y0=[0, W, 1], y1=[0, 1, W, W]),
    case(node("GridSample", (4, 6, 5, 5), (4, 8, 3, 2)), "ab11,acd1 -> abcd",
         {"y0": [W, 1, 0, W]}, x0=[W, 1, W, W], x1=[W, 0, W, W]),
    case(node("MatMulInteger", *BYTES, indices(8, dtype=np.uint8)), "mk,kn,m -> mn sum(k)",
         {"x0": [0, 1]}, [1], x1=[1, W], x2=[0], y0=[0, W]),
    case(node("Shape", (8, 6)), " -> 1", {"x0": [0, 1]}, x0=[0, 1], y0=[W]),
]
# fmt: on


@pytest.mark.parametrize("row", CASES, ids=lambda row: row.model.graph.name)
def test_a_rule_gives_its_answer(row):
    result = infer(row.model, reverse=any(name[0] == "y" for name in row.given), **row.given)
    assert set(result) == {"notation", "mappings", "partial"}
    assert result["notation"] == row.notation
    assert {name: result["mappings"][name] for name in row.expected} == row.expected
    assert result["partial"] == row.partial


def test_an_operator_without_a_rule_is_whole_and_says_so(caplog):
    branch = "g () => (float[8,6] z) { z = Neg(x) }"
    body = f"y = If <then_branch = {branch}, else_branch = {branch}> (c)"
    with caplog.at_level(logging.INFO, "dougong.spmd"):
        result = infer(parse(f"g (bool c, float[8,6] x) => (y) {{ {body} }}"), x=[0, 1])
    assert result["mappings"] == {"c": [], "x": [W, W], "y": [W, W]}
    assert "the operator has no rule, since a plan does not reach into subgraphs" in caplog.text


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        ("(float[B,S,8] x) => (y) { y = Reshape(x, heads) }", [0, W, 1, W]),
        ("(float[B,S,8] x) => (y) { y = Reshape(x, rows) }", [W, 1]),  # 4 may not divide B
        ("(float[B,S,8] x, float[B,1,8] z) => (y) { y = Add(x, z) }", [0, W, 1]),
        ("(float[B,S,8] x, float[N,1,8] z) => (y) { y = Add(x, z) }", [W, W, 1]),  # N may be 1
    ],
)
def test_a_symbolic_axis_is_cut_only_where_that_is_provably_right(graph, expected):
    model = parse(f"g {graph}", heads=np.int64([0, 0, 2, 4]), rows=np.int64([-1, 8]))
    assert infer(model, x=[0, W, 1])["mappings"]["y"] == expected


@pytest.mark.parametrize("reverse", [False, True])
def test_the_log_has_the_sliced_axes_and_what_has_no_influence(caplog, reverse):
    with caplog.at_level(logging.INFO, "dougong.spmd"):
        infer(SLICE, reverse)
    assert caplog.messages == [
        "Slice: abc -> a1c; sliced axes [1]; without influence: starts, ends, steps"
    ]


@pytest.mark.parametrize(
    ("model", "keywords", "message"),
    [
        (MUL, {"x0": [1, W], "x1": [0, W]}, 'a is cut by mesh axis 1 in "x0", but by 0 in "x1"'),
        (MUL, {"x0": [0]}, 'tensor "x0": the mapping has length 1, but the tensor has rank 2'),
        (MUL, {"x0": [2, W]}, "there is no mesh axis 2"),
        (MUL, {"x0": [-2, W]}, "there is no mesh axis -2"),
        (MUL, {"x0": [1, 1]}, "mesh axis 1 cuts both axis 0 and axis 1"),
        (MUL, {"x0": [0.5, W]}, "must be an integer"),
        (MUL, {"x0": 0}, "must be a list of integers"),
        (MUL, {"xo": [0, W]}, 'unknown tensor "xo"'),
        (MUL, {"mesh": [2, 0]}, "has size 0"),
        (MUL, {"mesh": [2**40]}, "a mesh may have at most"),
        (node("Slice", (8, 8), [0, 0], [4, 4], [1, -1]), {}, "axis 1 is listed twice"),
        (node("Slice", (8, 8), [0], [4], [2]), {}, "axis 2 is out of range"),
    ],
)
def test_bad_input_is_refused(model, keywords, message):
    with pytest.raises(dougong.Error, match=message):
        infer(model, **keywords)


@pytest.mark.parametrize(
    ("op", "lines"),
    [
        ("Slice", ["abcd -> abc1", "Without influence: starts, ends, steps"]),
        ("Gemm", ["mk,kn,n -> mn sum(k)", "If alpha could"]),
        ("If", ["No rule, since a plan does not reach into subgraphs."]),
        ("Einsum", ["No rule, since it is sharded as the operators that it stands for."]),
    ],
)
def test_the_command_shows_the_rule(op, lines):
    section = command("ops", op).stdout.partition("\nSharding\n")[2]
    assert all(line in section for line in lines)
