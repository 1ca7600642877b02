"""Every pass's table: each rule fires, and each guard refuses a look-alike."""

from collections import Counter

import numpy as np
import onnx
import pytest

from helpers.support import assert_same, decisions, open_session, parse, randn, run_dougong
from passes.pass_cases import (
    Case,
    check_case,
    check_with_control_edges,
    check_with_each_value_exposed,
)
from passes.tables import (
    cleanup,
    control,
    conv,
    decoder,
    elementwise,
    experts,
    fusion,
    lowering,
    products,
    quantised,
    rows,
)

# The key lists the passes to run, of which the last is under test.
TABLES = {
    "dead-code": cleanup.DEAD_CODE,
    "common-subexpressions": cleanup.COMMON_SUBEXPRESSIONS,
    "inline-branches": control.INLINE_BRANCHES,
    "shape-arithmetic": cleanup.SHAPE_ARITHMETIC,
    "simplify": cleanup.SIMPLIFY,
    "layer-norm": fusion.LAYER_NORM,
    "rms-norm": fusion.RMS_NORM,
    "gelu": fusion.GELU,
    "conv-constants": conv.CONV_CONSTANTS,
    "group-experts": experts.GROUP_EXPERTS,
    "add-layer-norm": fusion.ADD_LAYER_NORM,
    "add-rms-norm": fusion.ADD_RMS_NORM,
    "gated-activations": elementwise.SWISH,
    "channels-last": conv.CHANNELS_LAST,
    "channels-last conv-epilogue": conv.CONV_EPILOGUE,
    "channels-last conv-epilogue quantized-conv": conv.QUANTIZED_CONV,
    "attention": lowering.ATTENTION + decoder.ATTENTION,
    "rotary": decoder.ROTARY,
    "cache-append": decoder.CACHE_APPEND,
    "matmul-epilogue": lowering.MATMUL_EPILOGUE,
    "matmul-transpose": lowering.MATMUL_TRANSPOSE,
    "narrow-weights": products.NARROW_WEIGHTS,
    "elementwise": elementwise.ELEMENTWISE,
    "matmul-gate": products.MATMUL_GATE,
    "matmul-merge": products.MATMUL_MERGE,
    "quantized-matmul": quantised.QUANTIZED_MATMUL,
    "quantized-matmul matmul-quantize": quantised.MATMUL_QUANTIZE,
    "attention unread-rows": rows.UNREAD_ROWS,
    "dequantize-late": quantised.DEQUANTIZE_LATE,
}
ROWS = [
    pytest.param(names.split(), case, id=f"{names.split()[-1]}/{case.name}")
    for names, table in TABLES.items()
    for case in table
]
REWRITTEN = [row for row in ROWS if row.values[1].left is not None]


@pytest.mark.parametrize(("passes", "case"), ROWS)
def test_the_pass_alone(passes, case):
    check_case(case, passes)


@pytest.mark.parametrize(("passes", "case"), ROWS)
def test_the_whole_pipeline(passes, case):
    case.run(case.model(), passes=None)


@pytest.mark.parametrize(("passes", "case"), REWRITTEN)
def test_an_intermediate_that_is_also_an_output(passes, case):
    check_with_each_value_exposed(case, passes)


@pytest.mark.parametrize(("passes", "case"), REWRITTEN)
def test_control_edges_keep_nodes(passes, case):
    check_with_control_edges(case, passes)


@pytest.mark.parametrize("case", quantised.WITH_EPILOGUES, ids=lambda case: case.name)
def test_quantised_weights_stay_narrow_and_get_an_epilogue(case):
    session = case.run(case.model(), passes=None)
    assert session.report()["ops_after"] == Counter(case.left.split())


@pytest.mark.parametrize("case", cleanup.SHAPE_ARITHMETIC, ids=lambda case: case.name)
@pytest.mark.parametrize("sizes", [(1, 1), (1, 7), (6, 1)])
def test_shape_arithmetic_holds_at_other_sizes(case, sizes):
    case.run(case.model(), ["shape-arithmetic"], {"B": sizes[0], "S": sizes[1], "T": 1})


@pytest.mark.parametrize("allowzero", [0, 1])
@pytest.mark.parametrize("sizes", [{"B": 0, "S": 3}, {"B": 3, "S": 0}])
def test_a_constant_target_holds_for_empty_tensors(allowzero, sizes):
    body = f"""lead = Shape<end=2>(x); to = Concat<axis=0>(lead, [2,3]);
               y = Reshape<allowzero={allowzero}>(x, to)"""
    case = Case("empty", "float[B,S,6] x", body)
    session = case.run(case.model(), ["shape-arithmetic"], sizes)
    assert session.report()["ops_after"] == {"Reshape": 1}


def test_a_default_that_a_feed_overrides_is_no_constant():
    model = parse("g (float[3] x, float one) => (y) { y = Mul(x, one) }", one=np.float32(1))
    x = randn(3)
    assert_same(run_dougong(model, {"x": x, "one": np.array(2, np.float32)}), [2 * x])


def test_a_refusal_gives_the_numbers():
    case = next(case for case in fusion.LAYER_NORM if case.name == "inner axis")
    [decision] = decisions(open_session(case.model()), "layer-norm")
    assert decision["reason"] == "the mean is over axes [1], which are not the last of 3"


@pytest.mark.parametrize(("outputs", "additional_output"), [("y", 0), ("y, sum", 1)])
def test_additional_output_says_whether_the_sum_is_read(outputs, additional_output, tmp_path):
    case = Case("sum", fusion.ADDENDS, fusion.ADD_NORM, outputs=outputs, weights=fusion.PARAMETERS)
    open_session(case.model(), dims={"B": 2, "S": 5}).save(tmp_path / "saved.onnx")
    [node] = onnx.load(tmp_path / "saved.onnx").graph.node
    attributes = {one.name: onnx.helper.get_attribute_value(one) for one in node.attribute}
    assert (node.domain, node.op_type) == ("dougong", "AddLayerNorm")
    assert attributes == {"epsilon": 0.25, "additional_output": additional_output}
