"""Targets: their names, support tables and files; and the fusion switch file."""

import json
import re
import warnings

import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16

import dougong
from helpers.support import (
    applied,
    assert_same,
    command,
    decisions,
    node_model,
    open_session,
    ops_after,
    parse,
    randn,
)

FAMILIES = [
    "Ascend310P",
    "Ascend910B",
    "Ascend910_93",
    "Ascend950",
    "Ascend350",
    "Ascend960DT",
    "Ascend960PR",
]
OLDER_FAMILIES = ["Ascend310B", "Ascend910"]
F16, BF16, F32 = np.float16, bfloat16, np.float32


def verdict(model, target):
    """'y' if the model opens in silence, '?' if with a warning, 'n' if the target refuses it."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            open_session(model, target=target)
        except dougong.Error as error:
            if "does not support" not in str(error):
                raise
            return "n"
    return "?" if caught else "y"


def cann(op, inputs, outputs=1, **attributes):
    return node_model(op, inputs, domain="dougong", outputs=outputs, **attributes)[0]


def diag(dtype):
    return cann("Diag", [np.ones(3, dtype)])


def search(dtype, op="ArgMaxWithValue", indice_dtype=3):
    return cann(op, [np.ones(3, dtype)], 2, dimension=0, indice_dtype=indice_dtype)


def norm(op, x1, x2=None, gamma=None, width=16, outputs=1):
    parameters = [np.ones(width, gamma or x1)] * (2 if "Layer" in op else 1)
    return cann(op, [np.ones((2, width), x1), np.ones((2, width), x2 or x1), *parameters], outputs)


def write(path, content):
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


# ---- Names ----


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("HOST", "host"),
        ("ascend960dt", "Ascend960DT"),
        ("Atlas A3", "Ascend910_93"),
        ("ascend910_95", "Ascend950"),
        ("DAV_9202", "Ascend960PR"),
        ("ascend910b4-1", "Ascend910B4-1"),
    ],
)
def test_the_report_names_the_target(typed, name):
    assert open_session(search(F32), target=typed).report()["target"] == name


def test_a_misspelt_target_gets_the_nearest_name():
    with pytest.raises(dougong.Error, match=r'"Acsend950"; did you mean "Ascend950"\?'):
        open_session(diag(F32), target="Acsend950")


def test_the_list_has_every_family_and_chip():
    rows = {row[0]: row[1:7] for row in map(str.split, command("targets").stdout.splitlines())}
    assert len(rows) == len(["heading", "host"]) + len(FAMILIES + OLDER_FAMILIES) + 35
    assert rows["Ascend910B4"] == ["Ascend910B", "2201", "20", "40", "96", "MiB"]
    assert rows["Ascend910_9362"] == ["Ascend910_93", "2201", "20", "40", "168", "MiB"]
    assert rows["Ascend950"] == rows["Ascend950PR_9599"]
    assert rows["Ascend960PR"][:5] == ["Ascend960PR", "9202", "unknown", "unknown", "unknown"]


def test_one_target_shows_its_support_table():
    text = command("targets", "Ascend960DT").stdout
    assert re.search(r"Diag +yes\n +only if x is not complex128\n", text)
    assert re.search(r"AddRmsNorm +unknown\n", text)
    assert "yes indice_dtype" in text


# ---- Support ----

# A letter for each of FAMILIES.
SUPPORT = {
    "diag": (diag(F32), "yyyyyyn"),
    "diag bf16": (diag(BF16), "nnnyyyn"),
    "diag complex128": (diag(np.complex128), "yyynnnn"),
    "argmax": (search(np.int64), "yyyyyyy"),
    "argmax int32": (search(np.int32), "nnnyyyy"),
    "argmin bf16": (search(BF16, "ArgMinWithValue"), "nyyyyyy"),
    "layer": (norm("AddLayerNorm", F16), "yyyyy??"),
    "layer bf16": (norm("AddLayerNorm", BF16), "nyyyy??"),
    "layer of 30 bytes": (norm("AddLayerNorm", F16, width=15), "nyyyy??"),
    "layer with its mean": (norm("AddLayerNorm", F32, outputs=2), "?yyyy??"),
    "layer, fp32 gamma": (norm("AddLayerNorm", F16, gamma=F32), "nyyyy??"),
    "layer, fp16 x2": (norm("AddLayerNorm", F32, x2=F16), "nyyyy??"),
    "in-place layer": (norm("InplaceAddLayerNorm", F16), "yyyyyyy"),
    "in-place layer, fp32 gamma": (norm("InplaceAddLayerNorm", F16, gamma=F32), "nnnyyyy"),
    "rms": (norm("AddRmsNorm", F16), "yyyy???"),
    "in-place rms bf16": (norm("InplaceAddRmsNorm", BF16), "nyyy???"),
    "standard": (node_model("Softmax", [randn(2, 3, dtype=BF16)])[0], "?yyy???"),
}


@pytest.mark.parametrize(("model", "expected"), SUPPORT.values(), ids=SUPPORT)
def test_support_by_family(model, expected):
    assert verdict(model, "host") == "y"
    assert "".join(verdict(model, family) for family in FAMILIES) == expected


@pytest.mark.parametrize(
    ("case", "expected"),
    [("diag", "ny"), ("diag bf16", "nn"), ("argmax", "ny"), ("rms", "nn"), ("standard", "??")],
)
def test_support_on_the_older_families(case, expected):
    assert "".join(verdict(SUPPORT[case][0], family) for family in OLDER_FAMILIES) == expected


def test_a_file_may_have_the_name_of_a_built_in_target(tmp_path):
    mine = {"name": "Ascend310B", "architecture": 3002, "operators": {"Diag": "yes"}}
    assert verdict(diag(F32), write(tmp_path / "mine.json", mine)) == "y"


def finalize_routing(**attributes):
    x, w = np.ones((2, 4), np.int8), np.ones((1, 4, 4), np.int8)
    groups, rows = np.int64([2]), np.int64([0, 1])
    inputs = [x, w, np.ones((1, 4), F32), None, None, groups, None, None, rows]
    return cann("GroupedMatmulFinalizeRouting", inputs, output_bs=2, **attributes)


def test_limits_on_attributes_and_formats():
    with pytest.warns(dougong.Warning, match="w is ND, but .* w is FRACTAL_NZ when w is int8"):
        open_session(finalize_routing(), target="Ascend910B")
    with pytest.raises(dougong.Error, match=r"transpose_w is 1, but .* transpose_w is 0"):
        open_session(finalize_routing(transpose_w=1), target="Ascend910B")


def test_a_limit_that_cannot_be_checked_warns():
    model = parse(
        "g (float[2,N] x, float[N] g) => (y) { y = dougong.AddLayerNorm(x, x, g, g) }",
    )
    with pytest.warns(dougong.Warning, match="x1 has a last axis that is not fixed"):
        open_session(model, target="Ascend310P")


def many_refusals(count):
    names = [f"the_diagonal_of_layer_{i}" for i in range(count)]
    nodes = " ".join(f"{name} = dougong.Diag(x)" for name in names)
    model = parse(f"""g (bfloat16[3] x, int32[3] k) => (indice, {", ".join(names)}) {{
        {nodes}
        indice, value = dougong.ArgMaxWithValue<dimension = 0>(k)
    }}""")
    return model, [*names, "indice"]


@pytest.mark.parametrize(("count", "folded"), [(8, False), (300, True)])
def test_a_refusal_gives_every_reason_at_once(count, folded):
    model, names = many_refusals(count)
    with pytest.raises(dougong.Error, match=f"910B does not support {count + 1} nodes") as caught:
        open_session(model, target="Ascend910B")
    message = str(caught.value)
    assert "(Diag): x is bfloat16" in message
    assert 'node "indice" (ArgMaxWithValue): x is int32' in message
    assert ("and 295 more" in message) if folded else all(name in message for name in names)


def test_explain_lists_every_unsupported_node(tmp_path):
    model, names = many_refusals(300)
    onnx.save(model, path := tmp_path / "model.onnx")
    text = command("explain", path, "--target", "Ascend910B", status=1).stdout
    assert text.startswith("Target: Ascend910B\n")
    assert all(f'"{name}"' in text for name in names)
    done = command("explain", path, "--target", "Ascend910B", "--json", status=1)
    assert [entry["node"] for entry in json.loads(done.stdout)["unsupported"]] == names
    command("explain", path)


def test_subgraphs_are_checked():
    model = parse(
        """g (bool c, float[1] x) => (y) {
        y = If(c) <then_branch = a () => (float[1,1] t) { [inner] t = dougong.Diag(x) },
                   else_branch = b () => (float[1,1] e) { e = Unsqueeze(x, axes) }>
        z = dougong.Diag(x)
    }""",
        axes=np.int64([0]),
    )
    with pytest.raises(dougong.Error, match=r'nodes "inner", "z" \(Diag\): Ascend960PR does not'):
        open_session(model, target="Ascend960PR")


# ---- Passes ----


def two_residual_norms():
    """One in bfloat16 and one in float32."""
    return parse(
        """g (bfloat16[2,16] a, bfloat16[2,16] b, float[2,16] c, float[2,16] d) => (y, z) {
            s = Add(a, b)
            y = LayerNormalization(s, half, half)
            t = Add(c, d)
            z = LayerNormalization(t, single, single)
        }""",
        half=randn(16, dtype=BF16),
        single=randn(16),
    )


@pytest.mark.parametrize(
    ("target", "n_fused", "reason"),
    [
        ("Ascend910B", 2, None),
        ("Ascend310P", 1, "x1 is bfloat16, but Ascend310P requires"),
        ("Ascend960DT", 0, "it is unknown whether Ascend960DT has AddLayerNorm"),
    ],
)
def test_a_pass_makes_no_node_that_the_target_lacks(target, n_fused, reason):
    model = two_residual_norms()
    session = open_session(model, target=target)
    assert ops_after(session).get("AddLayerNorm", 0) == n_fused
    assert len(applied(session, "add-layer-norm")) == n_fused
    refusals = [entry for entry in decisions(session, "add-layer-norm") if not entry["applied"]]
    assert [entry["guard"] for entry in refusals] == ["target-support"] * (2 - n_fused)
    assert all(reason in entry["reason"] for entry in refusals)

    dtypes = {"a": BF16, "b": BF16, "c": F32, "d": F32}
    feeds = {name: randn(2, 16, dtype=dtype, seed=ord(name)) for name, dtype in dtypes.items()}
    expected = open_session(model, optimize=False).run(None, feeds)
    assert_same(session.run(None, feeds), expected, atol=0.05)


# ---- A user's own target ----


def test_a_file_overrides_parts_of_its_base(tmp_path):
    description = {
        "name": "Mine",
        "base": "ascend960pr",
        "l2_mib": 1.5,
        "operators": {"Diag": "yes", "Softmax": "no"},
        "rules": {"indice_dtype": True},
    }
    path = write(tmp_path / "mine.json", description)
    models = [diag(F32), diag(np.complex128), SUPPORT["standard"][0], SUPPORT["rms"][0]]
    assert [verdict(model, path) for model in models] == ["y", "n", "n", "?"]
    assert "1.5 MiB" in command("targets", path).stdout

    session = open_session(search(F32, indice_dtype=9), target=path)
    path.unlink()
    assert session.report()["target"] == "Mine"
    assert session.run(None, {"x0": randn(3)})[0].dtype == np.int64


@pytest.mark.parametrize("architecture", [9201, "3510", "DAV_3510", None, "dav_x", [3510]])
def test_a_file_gives_its_architecture_or_warns(tmp_path, architecture):
    description = {"name": "Mine", "operators": {"ArgMaxWithValue": "yes"}}
    if architecture:
        description["architecture"] = architecture
    path = write(tmp_path / "mine.json", description)
    model = search(F32, indice_dtype=9)
    if architecture in (9201, "3510", "DAV_3510"):
        assert open_session(model, target=path).get_outputs()[0].type == "tensor(int64)"
    else:
        with (
            pytest.warns(dougong.Warning, match="Mine ignores it and gives int32"),
            pytest.warns(dougong.Warning, match="architecture of Mine is missing or unreadable"),
        ):
            assert open_session(model, target=path).get_outputs()[0].type == "tensor(int32)"


def needs(conditions, op="Diag"):
    return {"name": "M", "operators": {op: {"limits": [{"needs": conditions}]}}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1, column 0"),
        ('{"name": "M",\n}', "line 2, column 1"),
        ("[]", "must hold a JSON object"),
        ({}, '"name" is missing'),
        ({"name": "M", "l2_mb": 1}, 'unknown key "l2_mb"; did you mean "l2_mib"?'),
        ({"name": "M", "l2_mib": -1}, '"l2_mib" must be a number of MiB'),
        ({"name": "M", "base": "Ascend95"}, 'base: unknown family or chip "Ascend95"; did you'),
        ({"name": "M", "rules": {"indice_type": True}}, 'did you mean "indice_dtype"?'),
        ({"name": "M", "rules": {"indice_dtype": "no"}}, "must be true or false"),
        ({"name": "M", "operators": {"Diagg": "no"}}, 'operator "Diagg"; did you mean "Diag"?'),
        ({"name": "M", "operators": {"Diag": "maybe"}}, 'Diag: "support" must be "yes", "no"'),
        ({"name": "M", "operators": {"Diag": 1}}, 'Diag: "support" must be "yes", "no"'),
        (needs({}), 'limits[0]: "needs" must give'),
        (needs({"x": 1}), "x: it must be an object"),
        (needs({"x": {"dtype": ["int8"]}}), 'did you mean "dtypes"?'),
        (needs({"x": {"dtypes": ["flaot16"]}}), 'did you mean "float16"?'),
        (needs({"x": {"formats": ["FRACTAL_NX"]}}), 'did you mean "FRACTAL_NZ"?'),
        (needs({"xx": {"read": True}}), 'unknown port "xx"; did you mean "x"?'),
        (needs({"axes": {"values": [1]}}, "Softmax"), 'did you mean "axis"?'),
    ],
)
def test_a_bad_target_file_is_named_with_its_fault(tmp_path, content, message):
    path = write(tmp_path / "mine.json", content)
    with pytest.raises(dougong.Error) as caught:
        open_session(diag(F32), target=path)
    assert str(caught.value).startswith(f"{path}: ")
    assert message in str(caught.value)


# ---- The fusion switch file ----


def open_with_switches(tmp_path, content):
    path = write(tmp_path / "switches.cfg", content)
    return open_session(two_residual_norms(), options={"fusion_switch_file": path})


@pytest.mark.parametrize(
    ("switches", "n_fused"),
    [
        ({}, 2),
        ({"ALL": "off"}, 0),
        ({"add-layer-norm": "off", "ALL": "on"}, 0),
        ({"add-layer-norm": "ON", "all": "off"}, 2),
        ({"gelu": "off"}, 2),
    ],
)
def test_a_pass_follows_its_own_switch_or_else_all(tmp_path, switches, n_fused):
    content = {"Switch": {"GraphFusion": switches, "UBFusion": {"ALL": "off"}}, "Other": 1}
    assert len(applied(open_with_switches(tmp_path, content), "add-layer-norm")) == n_fused


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        (
            {"GraphFusion": {"InplaceAddLayerNormFusionPass": "off"}},
            'did you mean "ZInplaceAddLayerNormFusionPass"',
        ),
        ({"GraphFusoin": {"ALL": "off"}}, 'has no "GraphFusion"'),
    ],
)
def test_a_switch_without_effect_warns(tmp_path, sections, message):
    with pytest.warns(dougong.Warning, match=message):
        open_with_switches(tmp_path, {"Switch": sections})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"GraphFusion": {}}, 'expected {"Switch"'),
        ({"Switch": {"GraphFusion": []}}, 'expected {"Switch"'),
        ({"Switch": {"GraphFusion": {"ALL": "of"}}}, '"ALL" must be "on" or "off"'),
    ],
)
def test_a_bad_switch_file_is_refused(tmp_path, content, message):
    with pytest.raises(dougong.Error, match=re.escape(f"switches.cfg: {message}")):
        open_with_switches(tmp_path, content)


def test_the_command_reads_a_switch_file(tmp_path):
    onnx.save(two_residual_norms(), model := tmp_path / "model.onnx")
    switches = tmp_path / "switches.cfg"
    arguments = ["explain", model, "--json", "--fusion-switch-file", switches]
    assert str(switches) in command(*arguments, status=1).stderr
    switches.write_text('{"Switch": {"GraphFusion": {"ALL": "off"}}}', encoding="utf-8-sig")
    assert json.loads(command(*arguments).stdout)["decisions"] == []
