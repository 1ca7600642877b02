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

# Every rule of these is within the reach of random graphs.
WHOLLY_TRIED = {
    *("simplify", "cancel-transdata", "layer-norm", "rms-norm", "gelu", "conv-constants"),
    *(
        "group-experts",
        "add-layer-norm",
        "add-rms-norm",
        "quantize-in-routing",
        "gated-activations",
    ),
    *("cache-append", "matmul-transpose", "matmul-gate"),
}


def built_in_report(**keywords):
    try:
        return dougong.passes.check(**keywords)
    except dougong.Error as error:
        return str(error)


def test_no_built_in_rule_changes_results():
    report = built_in_report()
    for_chips = re.findall(r"^(\S+): skipped: the target is host", report, re.MULTILINE)
    report += built_in_report(passes=for_chips, target="Ascend950")

    verdicts = re.findall(r"^(\S+)/\S+: (ok|NOT TRIED|FAILS|CHANGES)", report, re.MULTILINE)
    assert {verdict for _, verdict in verdicts} == {"ok", "NOT TRIED"}, report
    tried = {name for name, verdict in verdicts if verdict == "ok"}
    assert tried - {name for name, verdict in verdicts if verdict != "ok"} >= WHOLLY_TRIED, report
