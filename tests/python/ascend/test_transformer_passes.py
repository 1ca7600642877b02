"""CANN's passes for transformer inference: each rule fires, and each guard refuses a look-alike."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16
from onnx import helper

from helpers.cann_graphs import INT4, codes, free_axis, graph, scales
from helpers.quant_reference import E2M1, E4M3, E8M0, HIF8
from helpers.support import (
    applied,
    assert_identical,
    assert_same,
    decisions,
    open_session,
    randn,
    refused_by,
    run_dougong,
    run_reference,
)

F16 = np.float16
V3 = "QuantBatchMatmulV3TransposeFusionPass"
LIMIT = "QuantBatchMatmulV3TransposeLimitFusionPass"
V4 = "QuantBatchMatmulV4TransposeFusionPass"
WEIGHT = "WeightQuantBatchMatmulV2TransposeFusionPass"
WEIGHT_NZ = "WeightQuantBatchMatmulV2TransposeNZFusionPass"
NORM = "AddRmsNormDynamicQuantV2FusionPass"
MULTI = "MultiAddRmsNormDynamicQuantFusionPass"
STATIC = "AscendQuantV2ScatterFusionPass"
DYNAMIC = "DynamicQuantUpdateScatterV2FusionPass"
BIAS = "MatMulBiasAddFusionPass"

# Where each runs. Its rows are for the first.
TARGETS = {
    V3: "Ascend950 host Ascend910B Ascend910_93",
    LIMIT: "Ascend910B Ascend910_93",
    V4: "Ascend950 host",
    WEIGHT: "Ascend950 host Ascend910B Ascend910_93",
    WEIGHT_NZ: "Ascend310P",
    NORM: "Ascend950 Ascend910B",
    MULTI: "Ascend910B Ascend910_93",
    STATIC: "Ascend950",
    DYNAMIC: "Ascend950 Ascend910B Ascend910_93",
    BIAS: "Ascend950 Ascend910B Ascend910_93",
}


@dataclass(frozen=True)
class Row:
    name: str
    body: str
    arrays: dict
    left: str | None  # the operators that are saved; None if the pass changes nothing
    outputs: str = "y"
    refused: str = ""  # the guard, and after a colon a part of its reason
    attributes: dict = field(default_factory=dict)  # some of the saved nodes'
    constants: tuple = ()
    target: str | None = None

    def graph(self):
        return graph(self.body, self.outputs, self.constants, **self.arrays)

    def but(self, name, *edits, add="", arrays=None, **changes):
        """A row like this one. `edits` are pairs of a text in the body and its replacement."""
        body = self.body
        for old, new in zip(edits[::2], edits[1::2], strict=True):
            assert old in body
            body = body.replace(old, new)
        arrays = self.arrays | (arrays or {})
        changes = {"attributes": {}} | changes
        return replace(self, name=name, body=f"{body}; {add}", arrays=arrays, **changes)

    def refusing(self, name, refused, *edits, **changes):
        return self.but(name, *edits, left=None, refused=refused, **changes)


# ---- Transposes ----

PLAIN = Row(
    "x2",
    "b = Transpose(w); y = $QuantBatchMatmulV3<dtype=27>(a, b, s)",
    {"a": codes(6, 64), "w": codes(8, 64), "s": scales(8)},
    "QuantBatchMatmulV3",
    attributes={"transpose_x2": 1},
)
BOTH = Row(
    "both factors and their blocks",
    """a = $TransposeD<perm=[0,2,1]>(x); b = Transpose<perm=[0,2,1]>(w);
       p = Transpose<perm=[0,2,1]>(xs); s = Transpose<perm=[0,2,1]>(ws);
       y = $QuantBatchMatmulV3<dtype=0>(a, b, s, "", "", p)""",
    {"x": codes(2, 8, 8, dtype=E4M3), "w": codes(2, 8, 8, dtype=E4M3, seed=1)}
    | {"xs": scales(2, 2, 8), "ws": scales(2, 2, 2)},
    "QuantBatchMatmulV3",
    attributes={"transpose_x1": 1, "transpose_x2": 1},
)
MX = Row(
    "bitcasts, and a Reshape of the scale",
    """t = Transpose(w); b = $Bitcast<type=36>(t); r = Reshape(ws, to); s = $Bitcast<type=37>(r);
       y = $QuantBatchMatmulV3<dtype=0>(a, b, s, "", "", p)""",
    {"a": codes(6, 64, dtype=E4M3), "w": codes(8, 64, dtype=E4M3).view(np.uint8)}
    | {"ws": codes(8, 1, 2, dtype=E8M0).view(np.uint8), "to": [1, 8, 2]}
    | {"p": codes(6, 1, 2, dtype=E8M0)},
    "Bitcast Bitcast QuantBatchMatmulV3",
    attributes={"transpose_x2": 1},
)
LONG = 65536
WIDE = {"a": codes(2, 3), "w": codes(LONG, 3), "s": scales(1)}
DEEP = {"a": codes(2, LONG), "w": codes(3, LONG), "s": scales(1)}
V3_ROWS = [
    PLAIN,
    BOTH,
    MX,
    PLAIN.but("constant weight", constants=("w", "s"), attributes={"transpose_x2": 1}),
    PLAIN.but(
        "flag that is set",
        *("dtype=27", "dtype=27, transpose_x2=1"),
        arrays={"w": codes(64, 8)},
        attributes={"transpose_x2": 0},
    ),
    PLAIN.but("x1", "b = Transpose(w)", "c = Transpose(a)", "(a, b,", "(c, w,",
              arrays={"a": codes(64, 6), "w": codes(64, 8)}, attributes={"transpose_x1": 1}),
    PLAIN.but("shared swap", outputs="y, b", left="Transpose QuantBatchMatmulV3"),
    PLAIN.but("Reshape of a rank-1 scale", "b = ", "r = Reshape(s, to); b = ", "b, s", "b, r",
              arrays={"s": scales(8, 1), "to": [8]}, left="Reshape QuantBatchMatmulV3"),
    PLAIN.but("long axis without a limit", arrays=DEEP),
    PLAIN.refusing("long axis", "last-axis: 65536 elements", arrays=DEEP, target="Ascend910B"),
    PLAIN.refusing("batch axes", "proof: [8, 64, 1] -> [1, 64, 8]", arrays={"w": codes(8, 64, 1)}),
    PLAIN.refusing("unswapped blocks", "scale-follows: [2, 2]", arrays={"s": scales(2, 2)}),
    MX.refusing("Reshape that is no swap", "proof: [4, 2, 2] -> [1, 8, 2]",
                arrays={"ws": codes(4, 2, 2, dtype=E8M0).view(np.uint8)}),
    PLAIN.refusing("narrowing Bitcast", "bitcast: int32 into int8",
                   "b = Transpose(w)", "t = Transpose(w); b = $Bitcast<type=2>(t)",
                   arrays={"w": np.ones((64, 2), np.int32), "s": scales(4)}),
    PLAIN.refusing("int4 x1", "target-support: transpose_x1 is 1",
                   "b = Transpose(w)", "c = Transpose(a)", "(a, b,", "(c, w,", target="Ascend910B",
                   arrays={"a": codes(64, 6, dtype=INT4), "w": codes(64, 8, dtype=INT4)}),
]  # fmt: skip
LIMIT_ROWS = [
    PLAIN.but("long result", arrays=WIDE, attributes={"transpose_x2": 1}),
    PLAIN.but("x1", "b = Transpose(w)", "c = Transpose(a)", "(a, b,", "(c, w,",
              arrays={"a": codes(LONG, 2), "w": codes(LONG, 8)}, attributes={"transpose_x1": 1}),
    PLAIN.refusing("short axes", ""),
    PLAIN.refusing("long source", "", arrays=DEEP),
]  # fmt: skip

FP4 = Row(
    "groups",
    """b = Transpose(w); s = Transpose(ws);
       y = $QuantBatchMatmulV4<dtype=27, group_size=32>(a, b, "", "", s)""",
    {"a": codes(6, 64, dtype=E4M3), "w": codes(8, 64, dtype=E2M1)}
    | {"ws": scales(8, 2, dtype=bfloat16)},
    "QuantBatchMatmulV4",
    attributes={"transpose_x2": 1},
)
V4_ROWS = [
    FP4,
    FP4.but("computed Reshape", "group_size=32", "group_size=64", "s = Transpose(ws)",
            "n = Shape<end=1>(ws); to = Concat<axis=0>(one, n); s = Reshape(ws, to)",
            arrays={"ws": scales(8, 1, dtype=F16), "one": [1]}),
    FP4.refusing("fp8 weight", "types: float8_e4m3fn", arrays={"w": codes(8, 64, dtype=E4M3)}),
    FP4.refusing("batch", "ranks: 3 and 2", arrays={"a": codes(2, 6, 64, dtype=E4M3)}),
    FP4.refusing("unswapped scale", "scale-follows: [2, 8]", "s = Transpose(ws);", "",
                 " s)", " ws)", arrays={"ws": scales(2, 8, dtype=F16)}),
]  # fmt: skip

CHANNELS = Row(
    "channels",
    """b = Transpose(w); s = Reshape(ws, to); o = Transpose(wo);
       y = $WeightQuantBatchMatmulV2(a, b, s, o)""",
    {"a": randn(6, 64, dtype=F16), "w": codes(8, 64), "to": [1, 8]}
    | {"ws": scales(8, 1, dtype=F16), "wo": randn(8, 1, dtype=F16)},
    "WeightQuantBatchMatmulV2",
    attributes={"transpose_weight": 1},
)
WEIGHT_ROWS = [
    CHANNELS,
    CHANNELS.but("x too", "b = ", "c = Transpose(a); b = ", "(a, b,", "(c, b,",
                 arrays={"a": randn(64, 6, dtype=F16)},
                 attributes={"transpose_x": 1, "transpose_weight": 1}),
    CHANNELS.but("one swap for scale and offset", "o = Transpose(wo);", "", "s, o", "s, s"),
    CHANNELS.but("no offset", "o = Transpose(wo);", "", "s, o", "s"),
    CHANNELS.refusing("unswapped offset", "scale-follows: the offset has shape [1, 8]",
                      "Transpose(wo)", "Neg(wo)", arrays={"wo": randn(1, 8, dtype=F16)}),
    CHANNELS.refusing("batch", "ranks: 3 and 2", arrays={"a": randn(2, 6, 64, dtype=F16)}),
    CHANNELS.refusing("Reshape from rank 1", "proof: [8] -> [1, 8]",
                      arrays={"ws": scales(8, dtype=F16)}),
]  # fmt: skip

# ---- Norms ----

ROWS = {name: randn(2, 3, 32, dtype=F16, seed=i) for i, name in enumerate("abcdefg")}
ROWS |= {name: randn(32, dtype=F16, seed=i) for i, name in enumerate(["gamma", "s1", "s2"])}
SECOND = {"add": "y2, scale2 = $DynamicQuant(n, s2)"}
WITH_CAST = Row(
    "one",
    """n, rstd, x = $AddRmsNorm<epsilon=0.25>(a, b, gamma); wide = Cast<to=1>(n);
       y, scale = $DynamicQuant(n, s1)""",
    ROWS,
    "AddRmsNormDynamicQuantV2",
    "y, scale, wide, x",
)
TWO = WITH_CAST.but("two", **SECOND, outputs="y, scale, y2, scale2, wide, n")
LATE = "y, scale = ", "late = ReduceMax<keepdims=0>(x, axes); y, scale = ", "(n, s1)", "(n, late)"
NORM_ROWS = [
    WITH_CAST,
    TWO,
    WITH_CAST.but("no smoothing", "(n, s1)", "(n)"),
    WITH_CAST.but("fp8", "Quant(", "Quant<dst_type=36>(", attributes={"dst_type": 36}),
    WITH_CAST.refusing("fp8 on A2", "target-support: y1 is float8_e4m3fn",
                       "Quant(", "Quant<dst_type=36>(", target="Ascend910B"),
    WITH_CAST.refusing("no Cast", "", "Cast<to=1>", "Relu"),
    WITH_CAST.refusing("rstd", "norm: rstd", outputs="y, wide, rstd"),
    WITH_CAST.refusing("two axes", "norm: [3, 32]", arrays={"gamma": randn(3, 32, dtype=F16)}),
    WITH_CAST.refusing("other reader", "readers: (Relu)", add="z = Relu(n)", outputs="y, wide, z"),
    TWO.refusing("one not smoothed", "readers: (DynamicQuant)", "(n, s2)", "(n)"),
    TWO.refusing("two dtypes", "readers: (DynamicQuant)",
                 "Quant(n, s2)", "Quant<dst_type=36>(n, s2)"),
    TWO.refusing("wide smoothing", "smoothing: float32", arrays={"s2": randn(32)}),
    WITH_CAST.refusing("smoothing from the sum", "order: \"late\"", *LATE, arrays={"axes": [0, 1]}),
]  # fmt: skip

ADDS = Row(
    "four Adds",
    """u1 = Add(a, b); u2 = Add(u1, c); u3 = Add(u2, d); u4 = Add(u3, e);
       n, rstd, x = $AddRmsNorm<epsilon=0.25>(u4, f, gamma); y, scale = $DynamicQuant(n, s1)""",
    ROWS,
    "MultiAddRmsNormDynamicQuant",
    "y, scale, x",
)
VIEW = ADDS.but(
    "Reshape",
    *("y, scale = $DynamicQuant(n", "r = Reshape(n, to); y, scale = $DynamicQuant(r"),
    add="y2, scale2 = $DynamicQuant(r, s2)",
    arrays={"to": [-1, 32]},
    outputs="y, scale, y2, scale2",
    left="MultiAddRmsNormDynamicQuant" + " Reshape Shape Reshape" * 2,
)
MULTI_ROWS = [
    ADDS,
    VIEW,
    replace(WITH_CAST, name="no Add, and a Cast", left="MultiAddRmsNormDynamicQuant Cast"),
    ADDS.but("two", **SECOND, outputs="y, scale, y2, scale2, n"),
    ADDS.but("five Adds", "u1 = Add(a, b)", "u0 = Add(a, g); u1 = Add(u0, b)",
             left="Add MultiAddRmsNormDynamicQuant"),
    ADDS.but("shared sum", outputs="y, u2", left="Add Add MultiAddRmsNormDynamicQuant"),
    ADDS.but("broadcast", "Add(u2, d)", "Add(u2, s2)",
             left="Add Add Add MultiAddRmsNormDynamicQuant"),
    ADDS.but("second not smoothed", add="y2, scale2 = $DynamicQuant(n)", outputs="y, y2",
             left="MultiAddRmsNormDynamicQuant DynamicQuant"),
    ADDS.refusing("fp8", "int8: float8_e4m3fn", "Quant(", "Quant<dst_type=36>("),
    ADDS.refusing("float32", "norm: float32", arrays={k: np.float32(x) for k, x in ROWS.items()}),
    ADDS.refusing("smoothing from the sum", "order: \"late\"", *LATE, arrays={"axes": [0, 1]}),
    VIEW.refusing("other rows", "rows: [2, 3, 32] into [3, 64]",
                  arrays={"to": [3, 64], "s1": randn(64, dtype=F16), "s2": randn(64, dtype=F16)}),
]  # fmt: skip

# ---- Scatters ----

GIVEN = Row(
    "int8",
    "q = $AscendQuantV2(x, s, o); y = $Scatter<axis=-2>(cache, at, q)",
    {"x": randn(2, 4, 1, 4, dtype=bfloat16), "cache": codes(2, 4, 6, 4), "at": np.int32([5, 2])}
    | {"s": (2000 * scales(4)).astype(bfloat16), "o": randn(4, dtype=bfloat16)},
    "QuantUpdateScatter",
    attributes={"axis": -2, "reciprocal_scale": 1, "round_mode": b"rint"},
)
HALF = {"x": randn(2, 4, 1, 4, dtype=F16), "s": 2000 * scales(4)}
STATIC_ROWS = [
    GIVEN,
    GIVEN.but("float16", "s, o", "s", arrays=HALF),
    GIVEN.but("HiFloat8", "V2(", "V2<dst_type=34>(",
              "y = $Scatter<axis=-2>(cache", "c = $Bitcast<type=34>(cache); z = $Scatter<axis=2>(c",
              add="y = $Bitcast<type=4>(z)", arrays={"cache": codes(2, 4, 6, 4, dtype=HIF8)},
              left="Bitcast QuantUpdateScatter Bitcast", attributes={"round_mode": b"round"}),
    GIVEN.refusing("mixed dtypes", "target-support: quant_zero_points is bfloat16", arrays=HALF),
    GIVEN.refusing("float32 offset", "types: float32", arrays={"o": randn(4)}),
    GIVEN.refusing("squared scale", "rounding: sqrt_mode is 1", "V2(", "V2<sqrt_mode=1>("),
    GIVEN.refusing("floor", "rounding: floor", "V2(", 'V2<round_mode="floor">('),
    GIVEN.refusing("scales for heads", "scale-shape: axis 1", "V2(", "V2<axis=1>("),
    GIVEN.refusing("last axis", "axis: -1", "axis=-2", "axis=-1",
                   arrays={"cache": codes(2, 4, 1, 9)}),
    GIVEN.refusing("shared codes", "private: output \"q\"", outputs="y, q"),
]  # fmt: skip

FOUND = Row(
    "int4",
    """q, s, o = $DynamicQuantV2<dst_type=29>(x);
       eights = Reshape(q, to_eights); words = $Bitcast<type=3>(eights);
       flat = Reshape(words, to_flat); update = Reshape(flat, to_update);
       written = $Scatter<axis=1>(cache, at, update);
       rows = Reshape(written, to_rows); nibbles = $Bitcast<type=29>(rows);
       y = Reshape(nibbles, to_y);
       s2 = $Scatter<axis=1>(s_cache, at, s); ys = Unsqueeze(s2, first);
       negated = Neg(o); o2 = $Scatter(o_cache, at, negated); yo = Unsqueeze(o2, first)""",
    {"x": randn(2, 1, 16, dtype=F16), "at": np.int32([4, 1]), "other": np.int32([0, 1])}
    | {"cache": codes(2, 5, 1, 8).view(np.int32), "s_cache": randn(2, 5), "o_cache": scales(2, 5)}
    | {"to_eights": [2, 1, 2, 8], "to_flat": [2, 2], "to_update": [2, 1, 1, 2]}
    | {"to_rows": [2, 5, 2], "to_y": [2, 5, 16], "first": [0]},
    "Bitcast Reshape DynamicQuantUpdateScatterV2",
    "y, ys, yo",
)
DYNAMIC_ROWS = [
    FOUND,
    FOUND.but("one Reshape", "flat = Reshape(words, to_flat);", "", "(flat,", "(words,"),
    FOUND.refusing("symmetric", "types: is_symmetrical", "29>(x)", "29, is_symmetrical=1>(x)"),
    FOUND.refusing("int64 indices", "types: int64", arrays={"at": np.int64([4, 1])}),
    FOUND.refusing("another result", "shapes: [10, 16]", arrays={"to_y": [10, 16]}),
    FOUND.refusing("no Neg", "terms: the offset", "Neg(o)", "Abs(o)"),
    FOUND.refusing("shared scale", "terms: the scale", outputs="y, ys, yo, s"),
    FOUND.refusing("other indices", "terms: other indices", "s_cache, at", "s_cache, other"),
    FOUND.refusing("other Unsqueeze", "terms: [2, 1, 5]", arrays={"first": [1]}),
    FOUND.refusing("shared words", "private: \"words\"", outputs="y, ys, yo, words"),
    FOUND.refusing("cache from a result", "order: \"again\"", "negated = ",
                   "again = Squeeze(ys, first); negated = ", "(o_cache", "(again"),
    FOUND.refusing("smoothing", "pattern: DynamicQuantV2", "29>(x)", "29>(x, smoothing)",
                   arrays={"smoothing": randn(16, dtype=F16)}),
]  # fmt: skip

# ---- MatMulBiasAdd ----

LAYER = Row(
    "batch",
    "p = MatMul(x, w); y = Add(p, bias)",
    {"x": randn(2, 3, 16), "w": randn(16, 8), "bias": randn(8)},
    "BatchMatMulV2",
)
BIAS_ROWS = [
    LAYER,
    LAYER.but("bias first", "(p, bias)", "(bias, p)", constants=("w", "bias")),
    LAYER.but("float16", arrays={name: F16(x) for name, x in LAYER.arrays.items()}),
    LAYER.but("Gemm", "MatMul(", "Gemm<transB=1>(", arrays={"x": randn(3, 16), "w": randn(8, 16)},
              attributes={"adj_x1": 0, "adj_x2": 1}),
    LAYER.refusing("scaled Gemm", "", "MatMul(", "Gemm<alpha=2.0>(", arrays={"x": randn(3, 16)}),
    LAYER.refusing("narrow weight", "", "p = MatMul(x, w)", "v = Cast<to=1>(w); p = MatMul(x, v)",
                   arrays={"w": randn(16, 8, dtype=F16)}, constants=("w",)),
    LAYER.refusing("bias of rank 2", "bias-shape: [1, 8]", arrays={"bias": randn(1, 8)}),
    LAYER.refusing("one number", "bias-shape: [1]", arrays={"bias": randn(1)}),
    LAYER.refusing("vector", "operands: [16]", arrays={"x": randn(16)}),
    LAYER.refusing("integers", "operands: int32",
                   arrays={name: np.int32(3 * x) for name, x in LAYER.arrays.items()}),
    LAYER.refusing("shared product", "private: output \"p\"", outputs="y, p"),
]  # fmt: skip

TABLES = {
    V3: V3_ROWS,
    LIMIT: LIMIT_ROWS,
    V4: V4_ROWS,
    WEIGHT: WEIGHT_ROWS,
    WEIGHT_NZ: WEIGHT_ROWS,
    NORM: NORM_ROWS,
    MULTI: MULTI_ROWS,
    STATIC: STATIC_ROWS,
    DYNAMIC: DYNAMIC_ROWS,
    BIAS: BIAS_ROWS,
}
EVERY_ROW = [
    pytest.param(name, row, id=f"{name}/{row.name}") for name in TABLES for row in TABLES[name]
]
REWRITTEN = [row for row in EVERY_ROW if row.values[1].left]


def check_results(name, row, model, feeds, **keywords):
    """The operators have tests of their own, so the oracle is the graph as it is written."""
    target = row.target or TARGETS[name].split()[0]
    session = open_session(model, **{"target": target} | keywords)
    if name == BIAS:
        assert_same(session.run(None, feeds), run_reference(model, feeds))
    else:
        assert_identical(session.run(None, feeds), run_dougong(model, feeds, optimize=False))
    assert not [text for text in session.report()["warnings"] if "is not known for" not in text]
    return session


def saved_model(session, folder):
    session.save(folder / "saved.onnx")
    return onnx.load(folder / "saved.onnx")


@pytest.mark.parametrize(("name", "row"), EVERY_ROW)
def test_the_pass_alone(name, row, tmp_path):
    model, feeds = row.graph()
    session = check_results(name, row, model, feeds, passes=[name])
    guard, _, reason = row.refused.partition(": ")
    assert set(refused_by(session, name)) == set(guard.split())
    assert all(reason in entry["reason"] for entry in decisions(session, name) if guard)
    assert bool(applied(session, name)) == bool(row.left)
    if not row.left:
        return

    saved = saved_model(session, tmp_path)
    assert Counter(node.op_type for node in saved.graph.node) == Counter(row.left.split())
    attributes = {
        one.name: helper.get_attribute_value(one)
        for node in saved.graph.node
        for one in node.attribute
    }
    assert attributes.items() >= row.attributes.items()
    assert_identical(run_dougong(saved, feeds, optimize=False), session.run(None, feeds))


@pytest.mark.parametrize(("name", "row"), REWRITTEN)
def test_the_whole_pipeline(name, row):
    disabled = {LIMIT: [V3], MULTI: [NORM]}.get(name, [])
    assert applied(check_results(name, row, *row.graph(), disable=disabled), name)


@pytest.mark.parametrize(("name", "row"), REWRITTEN)
def test_an_intermediate_that_is_also_an_output(name, row):
    for value in (value for node in row.graph()[0].graph.node for value in node.output):
        model, feeds = row.graph()
        if value not in row.outputs.split(", "):
            model.graph.output.append(helper.make_empty_tensor_value_info(value))
            check_results(name, row, model, feeds, passes=[name])


@pytest.mark.parametrize("name", TABLES)
def test_a_control_edge_keeps_its_node(name, tmp_path):
    row = TABLES[name][0]
    for index in range(len(row.graph()[0].graph.node)):
        model, feeds = row.graph()
        ordered = model.graph.node[index]
        ordered.metadata_props.add(key="dougong.after", value='["start"]')
        start = helper.make_node("Size", [next(iter(feeds))], ["start"], name="start")
        model.graph.node.insert(0, start)
        saved = saved_model(check_results(name, row, model, feeds, passes=[name]), tmp_path)
        assert (ordered.name, ordered.op_type) in {(n.name, n.op_type) for n in saved.graph.node}


@pytest.mark.filterwarnings("ignore:.*it is unknown whether")
@pytest.mark.parametrize("name", TABLES)
def test_the_chips_that_run_the_pass(name):
    model, _ = TABLES[name][0].graph()
    for target in {"Ascend350", "Ascend960DT", *" ".join(TARGETS.values()).split()}:
        options = {"unsupported": "report"}
        session = open_session(model, target=target, passes=[name], options=options)
        assert refused_by(session, name) == ([] if target in TARGETS[name].split() else ["target"])


def test_a_graph_without_their_operators_hears_nothing_of_the_passes():
    report = open_session(graph("y = Relu(x)", x=randn(2))[0]).report()
    assert {entry["pass"] for entry in report["decisions"]} & set(TABLES) == {BIAS}


def test_a_quantised_layer_in_onnxs_operators_with_free_rows(tmp_path):
    row = Row(
        "layer",
        """u = Add(a, b); sum = Add(u, c); n = RMSNormalization(sum, gamma);
           q, p = $DynamicQuant(n); t = Transpose(w);
           y = $QuantBatchMatmulV3<dtype=1>(q, t, s, "", "", p)""",
        {name: randn(6, 32, dtype=F16, seed=seed) for seed, name in enumerate("abc")}
        | {"gamma": ROWS["gamma"], "w": codes(8, 32), "s": scales(8)},
        None,
        "y, sum",
        constants=("gamma", "w", "s"),
    )
    model, feeds = row.graph()
    for name in feeds:
        free_axis(model, name, 0, "tokens")
    session = open_session(model, target="Ascend910B")
    assert_same(session.run(None, feeds), run_dougong(model, feeds), atol=0.05)
    saved = saved_model(session, tmp_path)
    assert [node.op_type for node in saved.graph.node] == [
        "MultiAddRmsNormDynamicQuant",
        "QuantBatchMatmulV3",
    ]
