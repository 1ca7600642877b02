"""Users' passes, from a JSON file."""

import gc
import json
import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest

import dougong
from helpers.support import (
    ROOT,
    applied,
    assert_same,
    check,
    command,
    decisions,
    ints,
    open_onnxruntime,
    open_session,
    parse,
    randn,
    run_onnxruntime,
)
from passes.pass_files import (
    FUNCTION_FILES,
    LOG_SOFTMAX,
    SCALED_PARTS,
    SOUND,
    UNSOUND,
    needs,
    one_rule,
    write,
)

X = {"x": randn(2, 3, 4)}


def graph(body, outputs="y", inputs="float[2,3,4] x", **constants):
    scalars = {name: np.float32(v) if np.isscalar(v) else v for name, v in constants.items()}
    return parse(f"g ({inputs}) => ({outputs}) {{ {body.replace(';', chr(10))} }}", scalars)


def log_softmax(axis=1, **keywords):
    return graph(f"s = Softmax<axis={axis}>(x); y = Log(s)", **keywords)


def run(folder, file, model, feeds=X, **keywords):
    """Runs the file's pass alone, and holds the results against ONNX Runtime's."""
    options = {"pass_file": write(folder, file)}
    keywords = {"passes": ["mine"], **keywords}
    return check(model, feeds, oracle=run_onnxruntime, options=options, **keywords)


def refusal(session):
    (decision,) = decisions(session, "mine")
    assert not decision["applied"]
    return f"[{decision['guard']}] {decision['reason']}"


# ---- Matching and rewriting ----


@pytest.mark.parametrize("stage", ["cleanup", "fusion", "in-place", "device-layout", "lowering"])
def test_a_rule_runs_in_each_stage(stage, tmp_path):
    session = run(tmp_path, one_rule(*SOUND["axis"], stage=stage), log_softmax(), passes=None)
    assert [entry["pattern"] for entry in applied(session, "mine")] == ["only"]
    assert session.report()["ops_after"] == {"LogSoftmax": 1}


@pytest.mark.parametrize(("axis", "fires"), [(1, True), (-2, True), (-1, False), (0, False)])
def test_an_axis_matches_from_either_end(axis, fires, tmp_path):
    session = run(tmp_path, one_rule(*SOUND["fixed axis"]), log_softmax(axis))
    if fires:
        assert applied(session, "mine")
    else:
        assert refusal(session) == (
            f'[pattern] axis of node "s" (Softmax) is {axis}, where the pattern has axis=1'
        )


def test_a_near_miss_names_the_operand(tmp_path):
    file = json.loads((ROOT / "examples/passes/hard_swish.json").read_text())
    file["passes"][0]["name"] = "mine"
    body = "a = Add(x, three); c = Clip(a, zero, top); m = Mul(c, x); y = Div(m, six)"
    assert applied(run(tmp_path, file, graph(body, three=3, zero=0, top=6, six=6)), "mine")
    assert refusal(run(tmp_path, file, graph(body, three=3, zero=0, top=5, six=6))) == (
        '[pattern] node "c" (Clip) reads 5 of rank 0, where the pattern has the scalar 6'
    )


def test_an_attribute_that_is_left_out_stays_so(tmp_path):
    file = one_rule("y = Relu(Transpose<perm=$p>(x))", "y = Transpose<perm=$p>(Relu(x))")
    for attribute in ("", "<perm=[0,2,1]>"):
        assert applied(
            run(tmp_path, file, graph(f"t = Transpose{attribute}(x); y = Relu(t)")), "mine"
        )


def test_a_constant_becomes_an_attribute(tmp_path):
    guard = needs(**{"$a": {"values": [0.1, 0.5]}})
    file = one_rule("y = Max(x, Mul(x, $a))", "y = LeakyRelu<alpha=$a>(x)", [guard])
    body = "m = Mul(k, x); y = Max(x, m)"
    assert run(tmp_path, file, graph(body, k=0.1)).report()["ops_after"] == {"LeakyRelu": 1}
    assert refusal(run(tmp_path, file, graph(body, k=2))) == (
        "[needs] $a is 2, but the rule requires that $a is 0.1 or 0.5"
    )


def test_domains_and_shorthand_in_a_result(tmp_path):
    """The result is x itself, as no Gelu would be."""
    pattern = "y = ai.onnx.Gelu<approximate=none>(Add(x, b))"
    file = one_rule(pattern, "y = Mul(com.microsoft.QuickGelu<alpha=0>(x), 2)")
    model = graph("s = Add(x, b); y = Gelu(s)", b=randn(4))
    session = open_session(model, options={"pass_file": write(tmp_path, file)})
    assert_same(session.run(None, X), [X["x"]])


def test_an_intermediate_is_replaced_unless_that_closes_a_cycle(tmp_path):
    file = one_rule(*SOUND["intermediate"])
    body = "sum = Add(x, x); early = Neg(sum); {}; y = RMSNormalization(sum, g)"

    def model(gain):
        made = graph(body.format(gain), "y, early", w=randn(4), axes=ints(0, 1))
        made.opset_import[0].version = 23
        return made

    fused = run(tmp_path, file, model("g = Identity(w)"), passes=["constant-folding", "mine"])
    assert fused.report()["ops_after"] == {"AddRmsNorm": 1, "Neg": 1}
    cyclic = run(tmp_path, file, model("g = ReduceMax<keepdims=0>(early, axes)"))
    assert refusal(cyclic).startswith('[no-cycle] g comes from node "g"')


def test_in_a_subgraph(tmp_path):
    taken = "a () => (float[2,3,4] r) { s = Softmax<axis=1>(x) r = Log(s) }"
    other = "b () => (float[2,3,4] n) { n = Neg(x) }"
    body = f"y = If(c) <then_branch = {taken}, else_branch = {other}>"
    model = graph(body, inputs="float[2,3,4] x, bool c")
    operator = {"name": "Mine", "inputs": ["x"], "formula": "y = LogSoftmax<axis=1>(x)"}
    file = one_rule(SOUND["fixed axis"][0], "y = Mine(x)", operators=[operator])
    assert run(tmp_path, file, model, X | {"c": np.array(True)}).report()["own_ops"] == {"Mine": 1}


# ---- Guards ----


@pytest.mark.parametrize(
    ("tests", "found"),
    [
        ({"dtypes": ["float32"], "ranks": [1, 3], "shape": ["...", 3, "n"]}, None),
        ({"constant": False, "read": True, "formats": ["ND"], "shape_of": "y"}, None),
        ({"dtypes": ["float16"]}, "x is float32, but the rule requires that x is float16"),
        (
            {"ranks": [2, 4]},
            "x has shape [batch, 3, 4], but the rule requires that x has rank 2 or 4",
        ),
        ({"shape": ["_", "n", "n"]}, "x has shape [batch, 3, 4] and n is 4, but"),
        ({"shape": [2, 3, 4]}, "requires that x has shape [2, 3, 4]"),
        ({"shape_of": "b"}, "x has shape [batch, 3, 4] and b has [4], but"),
        ({"broadcasts_to": "b"}, "requires that x broadcasts to the shape of b"),
        ({"constant": True}, "x is not a constant, but"),
        ({"min_last_axis_bytes": 32}, "x has a last axis of 16 bytes"),
    ],
)
def test_needs(tests, found, tmp_path):
    guard = needs(x=tests) | {"reason": "so says the kernel"}
    file = one_rule("y = Sub(x, b)", "y = Add(x, Neg(b))", [guard])
    session = run(tmp_path, file, graph("y = Sub(x, b)", inputs="float[batch,3,4] x", b=randn(4)))
    if found:
        assert found in refusal(session)
        assert refusal(session).endswith("(so says the kernel)")
    else:
        assert applied(session, "mine")


def test_private(tmp_path):
    file = one_rule(*SOUND["axis"][:2], ["private"])
    assert refusal(run(tmp_path, file, log_softmax(outputs="y, s"))).startswith('[private] "s" is')


def test_a_control_edge_stops_any_rule(tmp_path):
    model = graph("n = Neg(x); s = Softmax(x); y = Log(s)", "y, n")
    onnx.helper.set_metadata_props(model.graph.node[1], {"dougong.after": '["n"]'})
    assert refusal(run(tmp_path, one_rule(*SOUND["axis"]), model)).startswith("[no-control-edges]")


def test_another_output_of_the_root_that_is_read(tmp_path):
    file = one_rule("y = Dropout(x)", "y = x")
    assert applied(run(tmp_path, file, graph("y, mask = Dropout(x)")), "mine")
    session = run(tmp_path, file, graph("y, mask = Dropout(x)", "y, mask"))
    assert refusal(session).startswith("[all-outputs]")


def test_a_dtype_that_the_result_lacks_is_a_refusal(tmp_path):
    model = graph("y = Div(x, two)", inputs="int32[2] x", two=np.array(2, np.int32))
    file = one_rule("y = Div(x, 2)", "y = Mul(x, 0.5)")
    session = run(tmp_path, file, model, {"x": np.array([5, 7], np.int32)})
    assert refusal(session) == '[result-dtypes] node "y" (Div): int32 does not hold 0.5'


def test_the_target_may_refuse_a_result(tmp_path):
    row = {"LogSoftmax": {"limits": [{"needs": {"input": {"ranks": [2]}}}]}}
    target = write(tmp_path, {"name": "Board", "base": "Ascend950", "operators": row}, "board.json")
    session = run(tmp_path, one_rule(*SOUND["axis"]), log_softmax(), target=target)
    assert refusal(session).startswith("[target-support] the result would be LogSoftmax")


# ---- Passes that go wrong ----


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ("y = ReduceSum(x)", r"would be replaced by float32\[1, 1, 1\]"),
        ("y = Abs(Abs(x))", "never settles"),
        ("y = Abs(x)", "never settles"),
    ],
)
def test_a_pass_that_fails_is_undone_and_named(result, cause, tmp_path):
    file = one_rule("y = Abs(x)", result)
    file["passes"][0]["rules"].append({"name": "fine", "pattern": "y = Neg(x)", "result": "y = x"})
    with pytest.warns(
        dougong.Warning, match=f"pass mine failed and was undone: rule only: .*{cause}"
    ):
        session = run(tmp_path, file, graph("n = Neg(x); y = Abs(n)"))
    assert session.report()["ops_after"] == {"Abs": 1, "Neg": 1}


def test_a_search_that_would_take_for_ever_is_given_up(tmp_path):
    pattern = ["a0 = Neg(x)", *(f"a{i + 1} = Add(a{i}, _)" for i in range(35))]
    body = "v0 = Relu(x);" + "".join(f"v{i + 1} = Add(v{i}, v{i});" for i in range(35))
    session = run(tmp_path, one_rule(pattern, "a35 = x"), graph(body, "v35"))
    assert "given up" in decisions(session, "mine")[-1]["reason"]


def test_verify_names_the_guilty_rule(tmp_path):
    onnx.save(log_softmax(), tmp_path / "model.onnx")
    path = write(tmp_path, one_rule(*UNSOUND["axis"][:3]))
    words = ["run", tmp_path / "model.onnx", "--random", "--verify"]
    assert 'pass mine (only) at node "y"' in command(*words, "--pass-file", path, status=1).stderr
    command(*words, "--disable", "mine", "--pass-file", path)


# ---- Choosing passes ----


def test_switching_by_name(tmp_path):
    path = write(tmp_path, one_rule(*SOUND["axis"]))
    switches = write(tmp_path, {"Switch": {"GraphFusion": {"mine": "off"}}}, "switches.json")
    for keywords in (
        {"disable": ["mine"], "options": {"pass_file": path}},
        {"passes": ["gelu"], "options": {"pass_file": path}},
        {"options": {"fusion_switch_file": switches, "pass_file": path}},
    ):
        assert not applied(open_session(log_softmax(), **keywords), "mine")


def test_files_add_up_and_a_pass_may_come_before_another(tmp_path):
    second = one_rule("y = Abs(Neg(x))", "y = Abs(x)", before="gelu")
    second["passes"][0]["name"] = "second"
    paths = write(tmp_path, one_rule(*SOUND["axis"])), write(tmp_path, second, "second.json")
    listing = command("passes", "--pass-file", paths[0], "--pass-file", paths[1]).stdout
    names = re.findall(r"^(?:  )?(\S+)", listing, re.MULTILINE)
    assert names[names.index("gelu") - 1] == "second"
    assert names[names.index("in-place") - 1] == "mine"


# ---- Operators of one's own ----


def function_model(dtype):
    name = {np.float32: "float", np.float16: "float16"}[dtype]
    return parse(
        f"""g ({name}[batch,4] x, {name}[batch,4] gain) => ({name}[batch,4] y) {{
            scaled = Mul(x, f)
            curve = Gelu<approximate="tanh">(scaled)
            shifted = Add(x, half)
            flat = Reshape(shifted, all)
            second = Gather(flat, one)
            gained = Mul(curve, gain)
            y = Add(gained, second)
        }}""",
        f=np.array(1.5, dtype),
        half=np.array(0.5, dtype),
        all=ints(-1),
        one=np.array(1),
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("file", FUNCTION_FILES, ids=["cleanup", "lowering"])
def test_an_operator_runs_shows_and_saves(file, dtype, tmp_path):
    model, saved = function_model(dtype), tmp_path / "saved.onnx"
    feeds = {"x": randn(3, 4, dtype=dtype), "gain": randn(3, 4, dtype=dtype, seed=1)}
    session = run(tmp_path, file, model, feeds, passes=None)
    assert session.report()["own_ops"] == {"ScaledParts": 1}
    (tmp_path / "passes.json").unlink()
    gc.collect()

    one_row = feeds | {"gain": feeds["gain"][:1]}  # so the general graph is lowered too
    assert_same(session.run(None, one_row), run_onnxruntime(model, one_row))

    session.save(saved)
    onnx.checker.check_model(saved, full_check=True)
    is_saved = file["passes"][0]["stage"] != "lowering"
    assert ([node.op_type for node in onnx.load(saved).graph.node] == ["ScaledParts"]) == is_saved
    for reopened in (dougong.InferenceSession(saved), open_onnxruntime(str(saved))):
        assert_same(reopened.run(None, feeds), run_onnxruntime(model, feeds))


def test_an_operator_on_constants_is_not_folded(tmp_path):
    operator = {"name": "Twice", "inputs": ["x"], "formula": "y = Mul(x, 2)"}
    file = one_rule("y = Add(x, x)", "y = Twice(x)", operators=[operator], before="dead-code")
    session = run(tmp_path, file, graph("c = Add(w, w); y = Mul(x, c)", w=randn(4)), passes=None)
    assert session.report()["own_ops"] == {"Twice": 1}


def test_an_operator_is_sharded_as_its_formula(tmp_path):
    onnx.save(graph("s = Add(x, b); y = LeakyRelu(s)", b=randn(4)), tmp_path / "model.onnx")
    flags = ["--pass-file", ROOT / "examples/passes/own_operator.json", "--strict", "--json"]
    words = ["shard", tmp_path / "model.onnx", "--mesh", "dp=2", "--shard", "x=dp,-,-", *flags]
    assert [step["tensor"] for step in json.loads(command(*words).stdout)["collectives"]] == ["y"]


# ---- Guides ----


def test_text_stays_text(tmp_path):
    name = '<b>"&\\N %s</b>'
    file = one_rule(
        "y = Gelu<approximate='a->b'>(Neg(x))", "y = x", rule={"name": name}, summary="%n\n`$(x)`"
    )
    path = write(tmp_path, file)
    guide = dougong.passes.describe("mine", pass_file=path)
    assert f"\n  {name}\n" in guide
    assert "%n `$(x)`." in guide

    dot = dougong.passes.draw("mine", pass_file=path)
    assert dot == command("passes", "mine", "--pass-file", path, "--dot", "-").stdout
    assert name not in dot
    if shutil.which("dot"):
        svg = subprocess.run(
            ["dot", "-Tsvg"], input=dot, capture_output=True, text=True, check=True
        )
        assert "&lt;b&gt;&quot;&amp;\\N %s&lt;/b&gt;" in svg.stdout


needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


def write_guide(folder, file):
    """Gives the page, and the text of each picture that it shows."""
    name = file["passes"][0]["name"]
    path = write(folder, file)
    listed = command("passes", name, "--pass-file", path, "--guide", folder / "a/b").stdout.split()
    assert set(listed) == {str(path) for path in folder.rglob("*.*")} - {str(path)}
    (page,) = (path.read_text() for path in folder.glob("a/b/*.md"))
    links = re.findall(r"^!\[.*\]\((.*)\)$", page, re.MULTILINE)
    return page, [(folder / "a/b" / link).read_text() for link in links]


@needs_graphviz
def test_the_guide_as_a_page_has_a_picture_for_each_rule(tmp_path):
    notes = {"notes": {"s": "[M, K]", "y": "sums to <1"}, "notes_after": {"x": "[K, M]"}}
    file = one_rule(LOG_SOFTMAX, "y = LogSoftmax<axis=$a>(x)", rule=notes, details="长" * 999)
    file["passes"][0] |= {"name": "../up", "summary": "长" * 999}
    file["passes"][0]["rules"].append({"name": "../*", "pattern": "y = Abs(x)", "result": "y = x"})
    page, (first, second) = write_guide(tmp_path, file)
    assert "\n### ../\\*\n" in page
    assert all(text in first for text in ("LogSoftmax", "[M, K]", "[K, M]", "sums to &lt;1"))
    assert "Abs" in second


@needs_graphviz
def test_the_page_of_a_built_in_pass_is_the_manuals(tmp_path):
    command("passes", "gelu", "--guide", tmp_path)
    assert (tmp_path / "gelu.md").read_text() in (
        ROOT / "docs/reference/passes/gelu.md"
    ).read_text()


def test_a_page_without_graphviz(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "need Graphviz" in command("passes", "gelu", "--guide", tmp_path, status=1).stderr


@pytest.mark.parametrize(
    ("notes", "cause"),
    [({"z": "[M]"}, 'unknown name "z"'), ({"x": "a; b"}, "x takes a text"), ({"x": 1}, "x takes")],
)
def test_a_bad_note(notes, cause, tmp_path):
    with pytest.raises(dougong.Error, match=f'rule "only": notes: {cause}'):
        dougong.passes.describe(pass_file=write(tmp_path, rule_with(notes=notes)))


def test_the_manual_shows_the_example_files():
    page = (ROOT / "docs/ascend/write-a-pass.md").read_text()
    blocks = re.findall(r"^```json\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    examples = sorted((ROOT / "examples/passes").glob("*.json"))
    assert list(map(json.loads, blocks)) == [json.loads(path.read_text()) for path in examples]


# ---- Bad files ----


def rule_with(**keys):
    return one_rule(LOG_SOFTMAX, "y = x", rule=keys)


def operator_with(**keys):
    return one_rule("y = Neg(x)", "y = x", operators=[SCALED_PARTS | keys])


IN_RULE = 'pass "mine": rule "only": '
BAD_PATTERNS = {
    "s = Softmax(x); y = Lgo(s)": 'statement 2, column 5 of "y = Lgo(s)": unknown operator "Lgo"; '
    'did you mean "Log"?',
    "y = Softmax<axsi=1>(x)": 'column 13 of "y = Softmax<axsi=1>(x)": Softmax: unknown attribute '
    '"axsi"; did you mean "axis"?',
    "y = Softmax<axis=1.5>(x)": "expected an integer or a dtype",
    "y = Softmax<axis=1, axis=2>(x)": "expected each attribute only once",
    "y = Relu(x": 'column 11 of "y = Relu(x": expected "," or ")"',
    "s = Relu(x) y = Log(s)": 'expected ";"',
    "": "expected a name",
    "y = nowhere.Relu(x)": 'domain "nowhere" has no Relu',
    "y = Relu(x, x)": "Relu has 2 operands here, but takes at most 1",
    "y = Add(x)": "Add also needs its input 1 (B)",
    "y, z = Relu(x)": "Relu has 2 outputs here",
    "y = Add(x, y)": "y depends on itself",
    "n = Neg(x); y = Relu(x)": "does not lead to the root",
    "y = x": "must be the first output of an operator",
    "y = Einsum(x)": "is spelled out as a model is read",
    "y = Linear(x, x)": "dougong.cpu.Linear is only for Dougong's own lowering",
    "y = " + "Neg(" * 100000 + "x": "at most 40 nested calls",
    "y = Neg(" + "x" * 64 + ")": "at most 63 characters",
    "y = Reshape(x, [" + "1," * 200 + "1])": "at most 128 numbers",
}
BAD_RESULTS = {
    "z = Relu(x)": "it must define y",
    "y = Relu(xx)": 'column 10 of "y = Relu(xx)": unknown name "xx"; did you mean "x"?',
    "y = Relu(y)": "y is read before",
    "t = Neg(x); y = x": "nothing reads t",
    "y = Relu(x); y = x": "y is defined twice",
    "y = Relu|Abs(x)": "only a pattern may have",
    "y = Softmax<axis=$b>(x)": "nothing gives $b a value",
    "y = Gelu<approximate=$a>(x)": "$a is an int, but must be a string here",
    "y = Cast(x)": "Cast also needs its attribute to",
    "y = RandomUniformLike(x)": "not a function of its inputs alone",
    "y = 1": "expected a name or a call",
}
BAD_FILES = [
    *(
        (one_rule(text, "y = x"), IN_RULE + "pattern", cause)
        for text, cause in BAD_PATTERNS.items()
    ),
    *(
        (one_rule(LOG_SOFTMAX, text), IN_RULE + "result", cause)
        for text, cause in BAD_RESULTS.items()
    ),
    (one_rule(["s = Neg(x);", "y = Lgo(s)"], "y = x"), IN_RULE, "statement 2, column 5"),
    (rule_with(patern=""), IN_RULE, 'did you mean "pattern"?'),
    (rule_with(near_miss="t"), IN_RULE, 'near_miss: unknown name "t"'),
    (rule_with(name="a\x1b[0m"), 'pass "mine": rule 1', '"name" must be a name'),
    (one_rule(LOG_SOFTMAX, "y = x", ["privat"]), IN_RULE, 'did you mean "private"?'),
    (one_rule(LOG_SOFTMAX, "y = x", [{"name": "g"}]), IN_RULE + 'guard "g"', '"needs" is missing'),
    (one_rule(LOG_SOFTMAX, "y = x", [needs(z={"ranks": [1]})]), IN_RULE, 'unknown name "z"'),
    (one_rule(LOG_SOFTMAX, "y = x", [needs(x={"dtypes": ["flot16"]})]), IN_RULE, '"float16"?'),
    (one_rule(LOG_SOFTMAX, "y = x", [needs(x={"values": [1]})]), IN_RULE, "unknown variable"),
    (one_rule(LOG_SOFTMAX, "y = x", [needs(x={"read": True})] * 10), IN_RULE, "at most 9 guards"),
    (one_rule(LOG_SOFTMAX, "y = x", stage="fusoin"), 'pass "mine"', 'did you mean "fusion"?'),
    (one_rule(LOG_SOFTMAX, "y = x", stage="cleanup", before="gelu"), 'pass "mine"', "has no pass"),
    (one_rule(LOG_SOFTMAX, "y = x", name="GELU"), 'pass "GELU"', "a pass of that name already"),
    (one_rule(LOG_SOFTMAX, "y = x", library="evil.so"), 'pass "mine"', 'unknown key "library"'),
    (operator_with(name="Relu"), 'operator "Relu"', "an operator of that name already"),
    (
        operator_with(inputs=["x"]),
        'operator "ScaledParts": formula',
        "gain is not among the inputs",
    ),
    (operator_with(outputs=["y"]), 'operator "ScaledParts": formula', "nothing reads total"),
    (operator_with(attributes={}), 'operator "ScaledParts": formula', "nothing gives $factor"),
    ({"passes": []}, "", "a list of 1 to 256 objects"),
    ({"passes": [{"name": "a", "summary": "x" * (4 << 20)}]}, "", "may have at most 4 MiB"),
]


@pytest.mark.parametrize(("file", "where", "cause"), BAD_FILES, ids=[row[2] for row in BAD_FILES])
def test_an_error_names_its_place(file, where, cause, tmp_path):
    path = write(tmp_path, file)
    with pytest.raises(dougong.Error) as raised:
        dougong.passes.describe(pass_file=path)
    assert str(raised.value).startswith(f"{path}: {where}")
    assert cause in str(raised.value)


def test_a_file_as_windows_saves_it(tmp_path):
    example, path = ROOT / "examples/passes/hard_swish.json", tmp_path / "passes.json"
    path.write_bytes(b"\xef\xbb\xbf" + example.read_bytes().replace(b"\n", b"\r\n"))
    guides = [dougong.passes.describe("hard-swish", pass_file=file) for file in (example, path)]
    assert guides[0] == guides[1]

    path.write_text('{"passes": [\n{"name": "a",}]}')
    assert f"{path}: line 2, column" in command("passes", "--check", path, status=1).stderr
