"""`dougong passes --check`: rules are tried on graphs that are made from their patterns."""

import re

import pytest

import dougong
from helpers.support import ROOT, command
from passes.pass_files import FUNCTION_FILES, SOUND, UNSOUND, needs, one_rule, write


def check(folder, file, status):
    return command("passes", "--check", write(folder, file), status=status).stdout


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_rule_passes_on_many_graphs(name, tmp_path):
    count = re.fullmatch(
        r"mine/only: ok on (\d+) graphs\n", check(tmp_path, one_rule(*SOUND[name]), 0)
    )
    assert int(count[1]) >= 100


@pytest.mark.parametrize("name", UNSOUND)
def test_an_unsound_rule_is_shown_on_a_small_graph(name, tmp_path):
    *rule, expected = UNSOUND[name]
    report = check(tmp_path, one_rule(*rule), 1)
    assert re.match(r"mine/only: (CHANGES RESULTS|FAILS)\n  before\n", report)
    assert expected in report
    shapes = re.findall(r"input \w+: \w+\[(.*)\]", report)
    assert shapes
    assert all(int(dim) <= 2 for shape in shapes for dim in shape.split(", ") if dim)


def test_two_rules_that_undo_each_other(tmp_path):
    file = one_rule("y = Sub(a, b)", "y = Add(a, Neg(b))")
    back = {"name": "back", "pattern": "y = Add(a, Neg(b))", "result": "y = Sub(a, b)"}
    file["passes"][0]["rules"].append(back)
    assert check(tmp_path, file, 1).count("never settles") == 2


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        (
            ("y = Relu(x)", "y = x", [needs(x={"ranks": [2], "shape": [1]})]),
            "refused, as by [needs]",
        ),
        (("y = Neg(RandomUniformLike(x))", "y = x"), "no graph could be built"),
        (("y = Log(Neg(Exp(x)))", "y = Sqrt(Neg(Exp(x)))"), "gave finite results"),
    ],
)
def test_a_rule_that_never_fires_or_gives_no_number_does_not_pass(rule, reason, tmp_path):
    report = check(tmp_path, one_rule(*rule), 1)
    assert report.startswith("mine/only: NOT TRIED")
    assert reason in report


def test_a_sample_leads_to_graphs_that_chance_would_not_find(tmp_path):
    rule = ("y = Neg(Neg(Reshape(x, [7, 11])))", "y = Reshape(x, [7, 11])")
    assert "NOT TRIED" in check(tmp_path, one_rule(*rule), 1)
    assert "ok on" in check(tmp_path, one_rule(*rule, rule={"sample": {"x": {"shape": [77]}}}), 0)


@pytest.mark.parametrize(
    ("swap", "status", "verdict"),
    [
        ("Transpose<perm=[0, 2, 1]>(stored)", 0, "ok on"),
        ("Reshape(stored, sizes)", 1, "CHANGES RESULTS"),
    ],
)
def test_a_sample_steers_the_swap_before_a_grouped_matmul(swap, status, verdict, tmp_path):
    product = (
        "y = GroupedMatmulSwigluQuantV2<transpose_weight={}, group_list_type=1, dequant_dtype=0>"
        "(x, xs, groups, {}, ws)"
    )
    shapes = {
        "x": [4, 8],
        "xs": [4],
        "groups": [2],
        "stored": [2, 6, 8],
        "w": [2, 8, 6],
        "ws": [2, 6],
    }
    sample = {name: {"shape": shape} for name, shape in shapes.items()}
    for name, dtype in {"x": "int8", "stored": "int8", "ws": "float32"}.items():
        sample[name]["dtypes"] = [dtype]
    guards = [needs(stored={"shape": ["e", "n", "k"]}, w={"shape": ["e", "k", "n"]})]
    rule = (f"w = {swap}; {product.format(0, 'w')}", product.format(1, "stored"), guards)
    assert verdict in check(tmp_path, one_rule(*rule, rule={"sample": sample}), status)


def test_a_formula_is_checked_with_its_rule(tmp_path):
    file = FUNCTION_FILES[0]
    assert "ok on" in check(tmp_path, file, 0)
    operator = file["operators"][0]
    wrong = [line.replace("0.5", "0.25") for line in operator["formula"]]
    assert "CHANGES" in check(tmp_path, file | {"operators": [operator | {"formula": wrong}]}, 1)


def test_from_python(tmp_path):
    example = ROOT / "examples/passes/own_operator.json"
    assert dougong.passes.check(example) == command("passes", "--check", example).stdout
    with pytest.raises(dougong.Error, match=r"wrong: 1; not tried: 0; ok: 0\nmine/only: CHANGES"):
        dougong.passes.check(write(tmp_path, one_rule(*UNSOUND["axis"][:3])))


# ---- The built-in rules ----

OUT_OF_REACH = {
    "AddRmsNormDynamicQuantV2FusionPass",  # these two need nodes beside their patterns
    "DynamicQuantUpdateScatterV2FusionPass",
    "QuantBatchMatmulV3TransposeLimitFusionPass",  # an axis of 65536
    "ZInplaceAddLayerNormFusionPass",  # an eighth of L2
}
# The passes of lowering whose every rule is within reach.
LOWERING_IN_REACH = {
    "quantize-in-routing",
    "gated-activations",
    "cache-append",
    "matmul-transpose",
    "matmul-gate",
}


def passes_with(verdict, report):
    return set(re.findall(rf"^([^\s/:]+)\S*: {verdict}", report, re.MULTILINE))


def test_no_built_in_rule_changes_results():
    report = command("passes", "--check").stdout
    before_lowering = set(command("passes").stdout.split("\nlowering\n")[0].split())
    assert not passes_with("NOT TRIED", report) & (before_lowering | LOWERING_IN_REACH), report
    assert passes_with("ok", report) >= LOWERING_IN_REACH

    for_chips = passes_with("skipped: the target is host", report) - OUT_OF_REACH
    for target in ("Ascend950", "Ascend910B", "Ascend310P"):
        for_chips -= passes_with("ok", dougong.passes.check(passes=for_chips, target=target))
    assert not for_chips


def test_a_built_in_pass_that_is_asked_for_must_be_tried():
    report = command("passes", "--check", "--passes", "matmul-quantize", status=1).stdout
    assert "NOT TRIED: no graph could be built: only lowering makes Linear" in report
