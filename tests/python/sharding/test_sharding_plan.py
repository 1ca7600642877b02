"""Planning a whole graph: annotations, propagation, collectives and the report."""

import json

import pytest

import dougong
from helpers.sharded import run_sharded
from helpers.support import assert_same, command, ints, parse, randn, run_reference

MESH = {"dp": 4, "tp": 2}


def plan(model, shard=None, mesh=MESH, **keywords):
    return dougong.spmd.plan(model.SerializeToString(), mesh, shard, **keywords)


def tensor(report, name):
    return next(each for each in report["tensors"] if each["name"] == name)


def held(report, name):
    return ",".join(tensor(report, name)["held"]["mapping"])


def collectives(report):
    return [
        f"{each['kind']} {each['mesh_axis']} {each['tensor']}" for each in report["collectives"]
    ]


def graph(body, x="8,16", outputs="y", **weights):
    results = ", ".join(f"float[?,?] {name}" for name in outputs.split())
    return parse(f"g (float[{x}] x) => ({results}) {{ {body} }}", weights)


PAIR = {"w1": randn(16, 40), "b1": randn(40), "w2": randn(40, 16)}
MLP = graph("p = MatMul(x, w1) h = Add(p, b1) a = Relu(h) y = MatMul(a, w2)", **PAIR)
SLICE = graph("a = Relu(x) y = Slice(a, one, nine, one)", one=ints(1), nine=ints(9))
CHAIN = graph("a = Relu(x) b = Neg(a) c = Abs(b) y = Softmax<axis=0>(c)")
SUMS = {"w": randn(16, 6), "v": randn(16, 6, seed=1), "k": randn(6)}

# The model, its annotations, how some tensors are then held, and every collective.
CASES = {
    "column then row, from one weight": (
        MLP,
        {"w1": "-,tp"},
        {"b1": "tp", "a": "-,tp", "w2": "tp,-", "x": "-,-"},
        ["all-reduce tp y"],
    ),
    "the same in reverse": (MLP, {"w2": "tp,-"}, {"w1": "-,tp", "b1": "tp"}, ["all-reduce tp y"]),
    "two mesh axes": (
        MLP,
        {"x": "dp,-", "w1": "-,tp"},
        {"a": "dp,tp"},
        ["all-reduce tp y", "all-gather dp y"],
    ),
    "an annotated axis is closed": (
        MLP,
        {"w1": "-,tp", "a": "-,-"},
        {"h": "-,tp", "w2": "-,-"},
        ["all-gather tp a"],
    ),
    "a question mark is open": (
        MLP,
        {"w1": "-,tp", "a": "dp,?"},
        {"a": "dp,tp", "w2": "tp,-"},
        ["all-reduce tp y", "all-gather dp y"],
    ),
    "a reduction scatters": (
        MLP,
        {"w1": "-,tp", "y": "tp,-"},
        {"w2": "tp,-"},
        ["reduce-scatter tp y", "all-gather tp y"],
    ),
    "a sliced axis is gathered": (
        SLICE,
        {"x": "dp,tp"},
        {"a": "dp,tp", "y": "dp,-"},
        ["all-gather tp a", "all-gather dp y"],
    ),
    "a cut of a sliced axis does not go back": (
        SLICE,
        {"y": "dp,tp"},
        {"a": "dp,-"},
        ["all-gather dp y", "all-gather tp y"],
    ),
    "the first annotation spreads first": (
        CHAIN,
        {"x": "tp,-", "c": "-,tp"},
        {"b": "tp,-"},
        ["all-to-all tp c", "all-gather tp y"],
    ),
    "also against the flow": (
        CHAIN,
        {"c": "-,tp", "x": "tp,-"},
        {"c": "-,tp"},
        ["all-to-all tp a", "all-gather tp y"],
    ),
    "trading places is one exchange": (
        graph("y = Relu(x)"),
        {"x": "dp,tp", "y": "tp,dp"},
        {},
        ["all-to-all dp y", "all-gather dp y", "all-gather tp y"],
    ),
    "readers share a gather": (
        graph("a = Relu(x) y = Softmax(a) z = LogSoftmax(a)", outputs="y z"),
        {"a": "-,tp"},
        {},
        ["all-gather tp a"],
    ),
    "nothing is cut only to be gathered": (
        graph("a = Relu(x) y = Neg(a) b = Abs(a) z = Softmax(b)", outputs="y z"),
        {"y": "-,tp"},
        {"a": "-,-"},
        ["all-gather tp y"],
    ),
    "partial sums are reduced once": (
        graph("a = MatMul(x, w) b = MatMul(x, v) c = Mul(k, b) y = Sub(a, c)", **SUMS),
        {"w": "tp,-", "v": "tp,-"},
        {},
        ["all-reduce tp y"],
    ),
    "but before a bias": (
        graph("a = MatMul(x, w) y = Add(a, k)", **SUMS),
        {"w": "tp,-"},
        {},
        ["all-reduce tp a"],
    ),
    "and before a factor that may be infinite": (
        graph("a = MatMul(x, w) b = MatMul(x, v) y = Mul(a, b)", **SUMS),
        {"w": "tp,-", "v": "tp,-"},
        {},
        ["all-reduce tp a", "all-reduce tp b"],
    ),
    "and before they grow": (
        graph("a = ReduceSum(x, one) y = Mul(a, k)", one=ints(1), k=randn(6)),
        {"x": "-,tp"},
        {},
        ["all-reduce tp a"],
    ),
    "a maximum is no sum": (
        graph("a = ReduceMax(x, one) y = Mul(a, k)", one=ints(1), k=randn(1)),
        {"x": "-,tp"},
        {},
        ["all-reduce tp a"],
    ),
    "through a folded Transpose": (
        graph("t = Transpose(w) a = MatMul(x, t) y = MatMul(a, v)", w=randn(6, 16), v=randn(6, 3)),
        {"w": "tp,-"},
        {"t": "-,tp", "v": "tp,-"},
        ["all-reduce tp y"],
    ),
    "through one that packing absorbs": (
        graph("t = Transpose(w) y = MatMul(x, t)", w=randn(2000, 16)),
        {"t": "-,tp"},
        {"w": "tp,-"},
        ["all-gather tp y"],
    ),
    "past a removed node": (
        graph("a = Relu(x) same = Identity(a) y = Neg(same)"),
        {"same": "dp,-"},
        {"a": "dp,-"},
        ["all-gather dp y"],
    ),
    "a name with brackets": (
        graph('"a[0]" = Relu(x) y = Softmax("a[0]")'),
        {"a[0]": "-,tp"},
        {},
        ["all-gather tp a[0]"],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_propagation(name):
    model, shard, expected, moves = CASES[name]
    report = plan(model, shard)
    assert {each: held(report, each) for each in expected} == expected
    assert collectives(report) == moves
    feeds = {"x": randn(8, 16)}
    assert_same(run_sharded(model, feeds, MESH, shard), run_reference(model, feeds), atol=1e-4)


def test_a_mapping_may_be_a_list():
    for mapping in ([None, "tp"], [-1, 1], ("-", "tp")):
        assert held(plan(MLP, {"w1": mapping}), "w2") == "tp,-"


def test_a_mesh_axis_of_size_one_cuts_nothing():
    assert collectives(plan(MLP, {"w1": "-,tp"}, {"tp": 1})) == []


def test_the_earlier_operand_wins_a_conflict():
    model = graph("a = Relu(x) b = Neg(x) y = Add(a, b)")
    report = plan(model, {"b": "dp,-", "a": "tp,-"})
    add = report["nodes"][-1]
    assert [each["required"]["mapping"] for each in add["inputs"]] == [["tp", "-"]] * 2
    assert [note["subject"] for note in report["conflicts"]] == ["y"]
    assert collectives(report)[0] == "all-gather dp b"


def test_of_two_annotations_on_a_tensor_the_first_stands():
    report = plan(MLP, {"w1": "-,tp", "w?": "tp,-"})
    assert (held(report, "w1"), held(report, "w2")) == ("-,tp", "tp,-")
    assert report["conflicts"] == [
        {"subject": "w1", "text": "'w1=-,tp' has priority over 'w?=tp,-'"}
    ]


def test_causes_lead_back_to_the_annotation():
    report = plan(MLP, {"w1": "-,tp"})
    by_id = {each["id"]: each for each in report["tensors"]}
    chain, (cause,) = [], tensor(report, "w2")["causes"]
    while cause["from"]:
        assert cause["annotation"] == "'w1=-,tp'"
        chain.append(cause["from"]["tensor"])
        (cause,) = by_id[cause["from"]["id"]]["causes"]
    assert chain == ["a", "h", "p", "w1"]


@pytest.mark.parametrize(
    ("rows", "ranks", "local", "imbalance"),
    [(8, 4, 2, 1), (5, 4, 2, 1.6), (3, 64, 1, 64 / 3), ("N", 1000, None, 1)],
)
def test_uneven_empty_and_symbolic_blocks(rows, ranks, local, imbalance):
    report = plan(graph("y = Relu(x)", x=f"{rows},16"), {"x": "dp,-"}, {"dp": ranks})
    y = tensor(report, "y")
    assert y["local_shape"][0] == local if local else "N" in y["local_shape"][0]
    assert y["imbalance"] == pytest.approx(imbalance)
    assert report["has_symbolic_sizes"] == (local is None)


def test_bytes():
    report = plan(MLP, {"w1": "-,tp"}, {"tp": 4})
    weights = sum(each.nbytes for each in PAIR.values())
    assert (report["weight_bytes"], report["weight_bytes_per_rank"]) == (weights, weights // 4)
    # A ring all-reduce sends each of the three other quarters twice.
    assert report["sent_bytes_per_rank"] == 2 * 3 * (8 * 16 * 4) // 4
    # The block of a, and y before and after its reduction.
    assert report["peak_bytes_per_rank"] == weights // 4 + 4 * (8 * 10 + 2 * 8 * 16)


def test_a_node_shows_its_rule():
    report = plan(SLICE, {"x": "dp,tp"})
    node, gather = report["nodes"][-1], report["collectives"][0]
    assert (node["notation"], node["axes"]) == ("ab -> a1", {"sliced": [1]})
    assert node["without_influence"] == ["starts", "ends", "steps"]
    assert (gather["node"], gather["reason"]) == ("y", "axis 1 is sliced, so it must be whole")


UNKNOWN_RANK = parse(
    "g (float[8,16] x, int64[N] s) => (float[?,?] y) { a = Relu(x) y = Reshape(a, s) }"
)


def test_a_fallback_has_the_reason_from_the_operators_definition():
    model = parse("g (float[8,6] x) => (y) { y = Unique(x) }")
    (note,) = plan(model, {"x": "dp,-"})["fallbacks"]
    assert "Unique has no rule, since it compares each element with all the others" in note["text"]


def test_a_fallback_is_reported():
    assert [note["subject"] for note in plan(UNKNOWN_RANK, {"x": "dp,-"})["fallbacks"]] == ["y"]


@pytest.mark.parametrize(
    ("model", "shard", "message"),
    [
        (SLICE, {"x": "-,tp"}, r'"y" \(Slice\): .* all-gather of "a" on tp: axis 1 is sliced'),
        (UNKNOWN_RANK, {"x": "dp,-"}, "falls back to whole tensors"),
        (SLICE, {"x": "dp,-"}, None),
        (SLICE, {"x": "-,tp", "a": "-,-"}, None),
        (MLP, {"w1": "-,tp"}, None),
    ],
)
def test_strict(model, shard, message):
    if message is None:
        assert plan(model, shard, strict=True) == plan(model, shard)
        return
    with pytest.raises(dougong.Error, match=message):
        plan(model, shard, strict=True)


@pytest.mark.parametrize(
    ("model", "shard", "message"),
    [
        (MLP, {"?1": "-,tp"}, "b1: .* whose rank is not 2"),
        (graph("dead = Neg(x) gone = Abs(dead) y = Relu(x)"), {"dead": "dp,-"}, "a pass removed"),
        (graph("y = Relu(x)"), None, "every rank of dp=4,tp=2 computes the whole model"),
    ],
)
def test_what_is_ignored_is_told(model, shard, message):
    with pytest.warns(dougong.Warning, match=message):
        assert len(plan(model, shard)["ignored"]) == 1


@pytest.fixture(scope="module")
def mlp_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("plan") / "mlp.onnx"
    path.write_bytes(MLP.SerializeToString())
    return path


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "sharding needs a mesh"),
        ("--mesh 2", 'NAME=SIZE, as in dp=2,tp=4, not "2"'),
        ("--mesh tp=2,", "NAME=SIZE"),
        ("--mesh tp=-1", "NAME=SIZE"),
        ("--mesh tp=0", 'mesh "tp=0"'),
        ("--mesh tp=2,tp=2", 'mesh "tp=2,tp=2"'),
        ("--mesh tp=99999999999999999999", "ranks"),
        ("--mesh tp=2 --shard *W1x*=-,tp", 'no tensor\'s name matches; the nearest is "w1"'),
        ("--mesh tp=2 --shard w1=-,pt", 'unknown mesh axis "pt"; did you mean "tp"?'),
        ("--mesh tp=2 --shard w1=tp", 'for rank 1, but "w1" is float32[16, 40]'),
        ("--mesh tp=2 --shard w1=tp,tp", "annotation 'w1=tp,tp'"),
        ("--mesh tp=2 --shard w1=" + "-," * 12 + "-", "at most 12 axes"),
    ],
)
def test_bad_input_gives_one_message(mlp_file, flags, message):
    done = command("shard", mlp_file, *flags.split(), status=1)
    assert message in done.stderr
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)


def test_the_command_prints_what_python_returns(mlp_file):
    done = command("shard", mlp_file, "--mesh", "dp=4,tp=2", "--shard", "w1=-,tp", "--json")
    assert json.loads(done.stdout) == dougong.spmd.plan(mlp_file, MESH, {"w1": "-,tp"})


def test_a_long_chain_is_cut_from_its_far_end(tmp_path):
    body = " ".join(f"t{i + 1} = Sin(t{i})" for i in range(5000))
    path = tmp_path / "chain.onnx"
    path.write_bytes(graph(f"t0 = Sin(x) {body} y = Sin(t5000)").SerializeToString())
    text = command("shard", path, "--mesh", "dp=64", "--shard", "y=dp,-").stdout
    assert "5002x t0: float32[8, 16] as [dp, -], blocks of [1, 16]" in text
    assert len(text.splitlines()) < 25
