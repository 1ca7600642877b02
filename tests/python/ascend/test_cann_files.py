"""CANN's names for passes, the lines of its switch file, and its fusion_result.json."""

import json
import re

import onnx
import pytest

import dougong
from helpers.cann_graphs import graph
from helpers.support import applied, command, open_session, randn

# Two residual norms, of which the second broadcasts, and a biased product.
MODEL, _ = graph(
    """s = Add(a, b); n = LayerNormalization(s, row, row);
       t = Add(n, row); m = LayerNormalization(t, row, row);
       p = MatMul(m, w); y = Add(p, row)""",
    a=randn(3, 8),
    b=randn(3, 8, seed=1),
    row=randn(8),
    w=randn(8, 8),
)
NORM, BIAS = "add-layer-norm", "MatMulBiasAddFusionPass"


def fired(**keywords):
    session = open_session(MODEL, target="Ascend910B", **keywords)
    return {name for name in (NORM, BIAS) if applied(session, name)}


def fired_with(tmp_path, content):
    path = tmp_path / "fusion_switch.cfg"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return fired(options={"fusion_switch_file": str(path)})


def test_a_look_alike_answers_to_canns_name():
    assert fired(disable=["AddLayerNormFusionPass"]) == {BIAS}
    assert fired(passes=["addlayernormfusionpass"]) == {NORM}
    guide = command("passes", "AddLayerNormFusionPass").stdout
    assert guide == command("passes", NORM).stdout
    assert "AddLayerNormFusionPass" in guide
    with pytest.raises(dougong.Error, match='did you mean "AddRmsNormFusionGraphPass"'):
        fired(disable=["AddRmsNormGraphFusionGraphPass"])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("AddLayerNormFusionPass:off", {BIAS}),
        (f"AddLayerNormFusionPass:on\n{BIAS}:off\n", {NORM}),
        (f"\ufeff{BIAS}:off\r\n\r\n \t{NORM} : OFF \r\n", set()),
        (f"{BIAS}:off\r{BIAS}:off\r", {NORM}),
        (f"# 关闭 {NORM}:off\n{BIAS}:off # for now\n", {NORM}),
        ("ALL:off\nAddLayerNormFusionPass:on\n", {NORM}),
        (f"{NORM}:on\nAddLayerNormFusionPass:off\n", {BIAS}),
        ('\n{"Switch": {"GraphFusion": {"ALL": "off", "AddLayerNormFusionPass": "on"}}}', {NORM}),
    ],
)
def test_a_switch_file(tmp_path, content, expected):
    assert fired_with(tmp_path, content) == expected


def test_a_line_for_a_pass_that_dougong_lacks_warns(tmp_path):
    with pytest.warns(dougong.Warning, match="fusion_switch.cfg: .*TbePool2dQuantFusionPass"):
        assert fired_with(tmp_path, f"TbePool2dQuantFusionPass:off\n{BIAS}:off") == {NORM}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{BIAS}:off\r\n\r\n{NORM}=off", "line 3: expected PassName:off"),
        (f"{BIAS}\N{FULLWIDTH COLON}off", "line 1: expected PassName:off or PassName:on, in ASCII"),
        (f"{BIAS}:off,{NORM}:off", "line 1: expected PassName:off"),
        (":off", "line 1: expected PassName:off"),
        (f"{BIAS}:false", f'line 1: "{BIAS}" must be "on" or "off"'),
        (f"{BIAS}:on\n{BIAS}:off", f'line 2: "{BIAS}" is both on and off'),
        (f"{BIAS}:off".encode("utf-16"), "it has zero bytes, as UTF-16 does"),
        ("", "it is empty"),
        ('{"Switch": ', "line 1, column 11"),
    ],
)
def test_a_bad_switch_file_names_the_line(tmp_path, content, message):
    with pytest.raises(dougong.Error, match=re.escape(f"fusion_switch.cfg: {message}")):
        fired_with(tmp_path, content)


def test_explain_writes_canns_fusion_result(tmp_path):
    onnx.save(MODEL, model := tmp_path / "model.onnx")
    result = tmp_path / "fusion_result.json"

    def counts(*flags):
        done = command("explain", model, "--target=Ascend910B", "--fusion-result", result, *flags)
        assert done.stdout.startswith("Target: ")
        [(key, sections)] = json.loads(result.read_text()).items()
        assert (key, list(sections)) == ("session_and_graph_id_0_0", ["graph_fusion"])
        return sections["graph_fusion"]

    assert counts("--passes", f"{NORM},{BIAS},gelu,AscendQuantV2ScatterFusionPass") == {
        "AddLayerNormFusionPass": {"effect_times": "1", "match_times": "2"},
        BIAS: {"effect_times": "1", "match_times": "1"},
    }
    assert BIAS not in counts("--disable", BIAS)
    assert BIAS not in counts("--target=host")
    assert counts("-O0") == {}
    missing = tmp_path / "missing/fusion_result.json"
    assert str(missing) in command("explain", model, "--fusion-result", missing, status=1).stderr
