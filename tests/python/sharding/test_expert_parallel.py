"""Layers of experts whose tokens are cut, or whose experts are dealt out, against one process."""

import itertools
from collections import Counter

import numpy as np
import pytest

import dougong
from helpers.checkpoints import (
    FAMILIES,
    TOKENS,
    decoder_feeds,
    needs_transformers,
    save_in_mxfp4,
    tiny_model,
)
from helpers.sharded import Mesh
from helpers.support import (
    assert_same,
    command,
    fixture_path,
    ops_after,
    parse,
    randn,
    run_onnxruntime,
)
from zoo.workloads import FIXTURES

MIXTURES = [workload for workload in FIXTURES if workload.has_experts]
SHAPES = [(4, 16), (1, 1), (5, 9), (1, 7)]  # with uneven and empty parts of the batch
ALONG_EP = {"input_ids": "ep,-"}


def plan_of(model, axes, shard=None, **keywords):
    source = model.SerializeToString() if hasattr(model, "SerializeToString") else model
    return dougong.spmd.plan(source, mesh=axes, shard=shard, auto=True, **keywords)


def kinds_of(plan):
    return Counter(each["kind"] for each in plan["collectives"])


def name_of(workload):
    return workload.name


# ---- Exported models ----


@pytest.mark.parametrize(
    ("axes", "shard"),
    [
        ({"dp": 2, "ep": 2}, None),
        ({"dp": 3}, None),
        ({"ep": 3}, ALONG_EP),
        ({"ep": 2, "tp": 2}, ALONG_EP),
        ({"pp": 2, "ep": 2}, ALONG_EP),
        ({"ep": 4}, None),
    ],
    ids=str,
)
@pytest.mark.parametrize("workload", MIXTURES, ids=name_of)
def test_an_exported_model_agrees_and_stays_fused(workload, axes, shard):
    path = fixture_path(workload.name)
    alone = dougong.InferenceSession(path, threads=1)
    with Mesh(path, axes, shard, auto=True) as mesh:
        for shape in SHAPES:
            feeds = workload.feeds(*shape)
            assert_same(mesh.run(feeds), alone.run(None, feeds), atol=1e-4)

    line = mesh.sessions[:: mesh.count // axes.get("pp", 1)]
    ops = sum((Counter(ops_after(session)) for session in line), Counter())
    assert ops["GroupedLinear"] == 2 * workload.layers
    assert ops["MoeInitRoutingV3"] == 0
    assert ops["DispatchTokens"] == (workload.layers if shard else 0)


@pytest.mark.parametrize("dims", [{}, {"batch": 4}, {"batch": 4, "sequence": 5}], ids=str)
@pytest.mark.parametrize("workload", MIXTURES, ids=name_of)
def test_dp_with_ep_gathers_only_the_output(workload, dims):
    path, axes = fixture_path(workload.name), {"dp": 2, "ep": 2}
    plan = plan_of(path, axes, dims=dims, strict=True)
    assert [c["tensor"] for c in plan["collectives"] if c["kind"] == "all-gather"] == ["logits"]
    assert kinds_of(plan)["rebalance"] == (0 if dims else 2 * workload.layers)

    feeds = workload.feeds(4, 5)
    with Mesh(path, axes, auto=True, dims=dims) as mesh:
        assert_same(mesh.run(feeds), dougong.InferenceSession(path).run(None, feeds), atol=1e-4)
        sent = max(mesh.bytes_sent())
    fixed = plan_of(path, axes, dims={"batch": 4, "sequence": 5})
    assert sent == pytest.approx(fixed["sent_bytes_per_rank"], rel=0.05)


def test_a_saved_plan_sends_the_same(tmp_path):
    path, axes = fixture_path(MIXTURES[0].name), {"dp": 2, "ep": 2}
    command("compile", path, "--mesh", "dp=2,ep=2", "--auto", "-o", tmp_path / "planned.onnx")
    saved = dougong.spmd.plan(tmp_path / "planned.onnx", mesh=axes)
    assert kinds_of(saved) == kinds_of(plan_of(path, axes))


def test_a_rebalancing_sends_the_tokens_that_change_ranks():
    """Of 3 sequences of 10 tokens, the first rank has 20 tokens and keeps 15."""
    workload, dims = MIXTURES[0], {"batch": 3, "sequence": 10}
    plan = plan_of(fixture_path(workload.name), {"dp": 2}, dims=dims)
    moved = [c["bytes_per_rank"] for c in plan["collectives"] if c["kind"] == "rebalance"]
    assert moved == [5 * 4 * workload.config["hidden_size"]] * 2 * workload.layers


@pytest.mark.parametrize(
    "options",
    [
        *({"quantize_experts": dtype} for dtype in ("int8", "mxfp8", "mxfp4")),
        *({"quantize": dtype, "precision": "float32"} for dtype in ("int8", "int4")),
    ],
    ids=str,
)
@pytest.mark.parametrize("dims", [{}, {"batch": 3, "sequence": 5}], ids=str)
def test_quantised_experts(options, dims):
    for workload in (MIXTURES[0], MIXTURES[-1]):
        path, feeds = fixture_path(workload.name), workload.feeds(3, 5)
        expected = dougong.InferenceSession(path, options=options).run(None, feeds)
        for axes, shard in [({"dp": 2, "ep": 2}, None), ({"ep": 4}, ALONG_EP)]:
            plan_of(path, axes, shard, options=options, strict=True)
            with Mesh(path, axes, shard, auto=True, options=options, dims=dims) as mesh:
                assert_same(mesh.run(feeds), expected, atol=1e-4)
            assert ops_after(mesh.sessions[0]).get("CombineTokens", 0) == (2 if shard else 0)


# ---- One layer ----

HIDDEN = 64


def layer(experts, k, tokens="T", dtype="float", bias=False, tail="y = Neg(mixed)"):
    """ONNX Runtime's MoE, behind a product."""
    numbers = np.float16 if dtype == "float16" else np.float32
    weights = {
        "w": randn(HIDDEN, HIDDEN) / 8,
        "up": randn(experts, 16, HIDDEN, seed=1) / 8,
        "down": randn(experts, HIDDEN, 8, seed=2) / 3,
    }
    if bias:
        weights |= {"b1": randn(experts, 16, seed=3), "b2": randn(experts, HIDDEN, seed=4)}
    return parse(
        f"""g ({dtype}[{tokens},{HIDDEN}] x, {dtype}[{tokens},{experts}] scores) => (y) {{
            h = MatMul(x, w)
            mixed = com.microsoft.MoE<k = {k}, activation_type = "swiglu", swiglu_fusion = 1>(
                h, scores, up, {"b1" if bias else ""}, down {", b2" if bias else ""})
            {tail}
        }}""",
        {name: array.astype(numbers) for name, array in weights.items()},
    )


def even_feeds(experts, k, copies):
    """Every set of experts in turn, so many times."""
    sets = list(itertools.combinations(range(experts), k)) * copies
    scores = randn(len(sets), experts) / 10
    np.put_along_axis(scores, np.array(sets), 5, axis=1)
    return {"x": randn(len(sets), HIDDEN, seed=5), "scores": scores}


SCHEMES = [
    ({"ep": 2}, {"x": "ep,-", "scores": "ep,-"}),
    ({"ep": 3}, {"x": "ep,-", "scores": "ep,-"}),
    ({"ep": 4}, {"x": "ep,-", "scores": "ep,-"}),
    ({"ep": 4}, None),
    ({"dp": 2, "ep": 2}, None),
    ({"dp": 2, "ep": 3}, None),
    ({"ep": 2, "tp": 2}, None),
]


@pytest.mark.parametrize(("axes", "shard"), SCHEMES, ids=str)
@pytest.mark.parametrize(("experts", "k"), [(5, 2), (8, 1), (2, 2)])
@pytest.mark.parametrize("form", [{}, {"bias": True}, {"dtype": "float16"}], ids=str)
def test_uneven_and_empty_groups(form, experts, k, axes, shard):
    model = layer(experts, k, **form)
    dtype = np.dtype(form.get("dtype", "float32"))
    with Mesh(model, axes, shard, auto=True, most_bytes=300) as mesh:
        for tokens, favoured in [(11, None), (1, None), (9, 0), (9, -1), (0, None)]:
            feeds = {"x": randn(tokens, HIDDEN), "scores": randn(tokens, experts, seed=6)}
            if favoured is not None:
                feeds["scores"][:, favoured] = 9
            feeds = {name: array.astype(dtype) for name, array in feeds.items()}
            [actual] = mesh.run(feeds)
            expected = run_onnxruntime(model, feeds)[0] if tokens else feeds["x"]
            assert_same(actual, expected, atol=2e-2 if dtype == np.float16 else 1e-4)


@pytest.mark.parametrize(("axes", "shard"), SCHEMES, ids=str)
@pytest.mark.parametrize(("experts", "k"), [(5, 2), (8, 1), (8, 3), (12, 1)])
def test_evenly_routed_tokens_send_the_planned_bytes(experts, k, axes, shard):
    feeds = even_feeds(experts, k, copies=12)
    model = layer(experts, k, tokens=len(feeds["x"]))
    plan = plan_of(model, axes, shard, strict=True)
    if shard:
        assert kinds_of(plan)["dispatch"] == kinds_of(plan)["combine"] == 1
    with Mesh(model, axes, shard, auto=True) as mesh:
        assert_same(mesh.run(feeds), run_onnxruntime(model, feeds), atol=1e-4)
        assert mesh.bytes_sent()[0] == pytest.approx(plan["sent_bytes_per_rank"], rel=0.01)


def test_a_token_goes_once_to_a_rank_and_only_if_it_must():
    """Each rank's tokens choose its own two experts, but for one token, which takes the other's."""
    model = layer(4, 2, tokens=10, tail="y = ReduceSum<keepdims = 0>(mixed)")
    sent = []
    for strays in (0, 1):
        scores = np.float32([[1, 1, 0, 0]] * (5 - strays) + [[0, 0, 1, 1]] * (5 + strays))
        with Mesh(model, {"ep": 2}, SCHEMES[0][1], auto=True) as mesh:
            mesh.run({"x": randn(10, HIDDEN), "scores": scores})
            sent.append(np.array(mesh.bytes_sent()))
    assert max(sent[0]) < 4 * HIDDEN
    assert list(sent[1] - sent[0]) == [4 * HIDDEN, 4 * HIDDEN]


@pytest.mark.parametrize(
    ("k", "tokens", "tail", "kinds", "words"),
    [
        (2, 16, "y = ReduceMax(mixed)", {"dispatch", "combine"}, "is cut along ep"),
        (2, 16, "y = Concat<axis = 1>(mixed, h, h)", {"all-reduce"}, "would save only 27%"),
        (1, "T", "y = Relu(mixed)", {"combine"}, "saves 38%"),
        (2, 3, "y = ReduceMax(mixed)", {"all-reduce"}, "not known to be at least 4"),
    ],
)
def test_the_scheme_that_sends_less_is_chosen(k, tokens, tail, kinds, words):
    plan = plan_of(layer(8, k, tokens, tail=tail), {"ep": 4})
    assert {c["kind"] for c in plan["collectives"] if c["bytes_per_rank"] >= 3 * HIDDEN} == kinds
    assert any(words in note["text"] for note in plan["auto"])


@pytest.mark.parametrize(
    ("tp", "expected"), [(8, [("ep", "tp")]), (9, [("ep", None), ("tp", None)])]
)
def test_one_all_reduce_serves_two_mesh_axes_of_few_ranks(tp, expected):
    plan = plan_of(layer(8, 4), {"ep": 2, "tp": tp}, {"w": "-,-"})
    assert [(c["mesh_axis"], c.get("other_mesh_axis")) for c in plan["collectives"]] == expected


@pytest.mark.parametrize(
    ("experts", "ranks", "ending"),
    [
        (8, 3, "along ep"),
        (8, 16, "leaves 8 ranks without any"),
        (5, 4, "leaves 1 rank without any"),
    ],
)
def test_the_report_counts_the_ranks_that_get_no_experts(experts, ranks, ending):
    texts = [note["text"] for note in plan_of(layer(experts, 2), {"ep": ranks})["auto"]]
    assert [text for text in texts if "dealt out" in text and text.endswith(ending)]


GROUPED = parse(
    """g (float[T,8] x, int64[T,2] ids) => (y) { y = GroupedMatMul(x, w, ids, bias) }""",
    opset=29,
    w=(WEIGHTS := randn(5, 8, 6)),
    bias=(BIAS := randn(5, 6, seed=1)),
)


@pytest.mark.parametrize(
    ("axes", "shard"), [({"ep": 3}, {"x": "ep,-"}), ({"dp": 2, "ep": 2}, None)]
)
def test_onnx_grouped_matmul_and_a_choice_out_of_range(axes, shard):
    x, ids = randn(7, 8), np.random.default_rng(0).integers(0, 5, (7, 2))
    plan_of(GROUPED, axes, shard, strict=True)
    with Mesh(GROUPED, axes, shard, auto=True) as mesh:
        for bad in (5, -1):
            with pytest.raises(dougong.Error, match=f"is {bad}, which is out of range for 5"):
                mesh.run({"x": x, "ids": np.where(np.arange(7)[:, None] == 6, bad, ids)})
        [y] = mesh.run({"x": x, "ids": ids})
    assert_same(y, np.einsum("th,tkhn->tkn", x, WEIGHTS[ids]) + BIAS[ids], atol=1e-5)


def check_gathered(axes, middle, outputs="y", shard=None):
    """A layer that is spelled out, with a step between the product and the unsort."""
    model = parse(
        f"""g (float[7,8] x, int32[7,2] ids) => ({outputs}) {{
            h = Relu(x)
            sorted, inverse, counts = dougong.MoeInitRoutingV3<
                expert_num = 5, expert_tokens_num_type = 1>(h, ids)
            product = dougong.GroupedMatmul<split_item = 3, group_type = 0, group_list_type = 1>(
                sorted, w, "", "", "", "", "", counts)
            {middle}
            unsorted = Gather(rows, inverse)
            y = Reshape(unsorted, shape)
        }}""",
        w=randn(5, 8, 8),
        by_place=randn(14, 8),
        shape=np.array([7, 2, 8]),
    )
    shard = {"h": f"{next(iter(axes))},-", **(shard or {})}
    feeds = {"x": randn(7, 8), "ids": np.random.default_rng(0).integers(0, 5, (7, 2), np.int32)}
    with Mesh(model, axes, shard, auto=True) as mesh:
        expected = dougong.InferenceSession(model.SerializeToString()).run(None, feeds)
        assert_same(mesh.run(feeds), expected, atol=1e-5)
    plan = plan_of(model, axes, shard)
    assert [c["kind"] for c in plan["collectives"] if c["tensor"] == "h"] == ["all-gather"]


@pytest.mark.parametrize(
    ("middle", "outputs"),
    [
        ("rows = Add(product, sorted)", "y"),  # a token shows without meeting an expert
        ("rows = Softmax<axis = 0>(product)", "y"),
        ("rows = Add(product, by_place)", "y"),
        ("rows = Relu(product)", "y, counts"),
        ("rows = Relu(product)", "y, rows"),
    ],
)
@pytest.mark.parametrize("axes", [{"ep": 3}, {"dp": 2, "ep": 2}], ids=str)
def test_a_layer_that_does_not_treat_each_token_alone_gets_them_all(axes, middle, outputs):
    check_gathered(axes, middle, outputs)


def test_rows_that_an_annotation_moves_between_ranks_are_not_dispatched():
    check_gathered({"ep": 3}, "rows = Relu(product)", shard={"sorted": "ep,-"})


# ---- Checkpoints ----

MOE_FAMILIES = [name for name, (own, _) in FAMILIES.items() if any("experts" in key for key in own)]
EXACT = {"cache": "float32", "precision": "float32"}


def check_decoder(path, axes, shard=None):
    """Gives the plan's collectives."""

    def logits_of(session, tokens):
        return session.run(["logits"], decoder_feeds(session, tokens))[0]

    alone = dougong.InferenceSession(path, options=EXACT)
    with Mesh(path, axes, shard, auto=True, options=EXACT) as mesh:
        for tokens in (TOKENS, TOKENS[:1]):
            for logits in mesh.on_all(lambda rank, t=tokens: logits_of(mesh.sessions[rank], t)):
                np.testing.assert_allclose(logits, logits_of(alone, tokens), rtol=0, atol=1e-4)
    for op in ("GroupedLinear", "GroupedMatmul", "MoeInitRoutingV3", "DequantizeBlocks"):
        assert ops_after(mesh.sessions[0]).get(op, 0) == ops_after(alone).get(op, 0), op
    return plan_of(path, axes, shard, options=EXACT)["collectives"]


@needs_transformers
@pytest.mark.parametrize("family", MOE_FAMILIES)
def test_every_family_routes_its_own_tokens_or_dispatches_them(family, tmp_path):
    """The last layer works on the wanted rows, which are whole."""
    tiny_model(family, num_hidden_layers=3).save_pretrained(tmp_path)
    for each in check_decoder(tmp_path, {"dp": 2, "ep": 2}):
        assert each["mesh_axis"] == "ep" or "MoeInitRouting" not in (each["node"] or "")
    collectives = check_decoder(tmp_path, {"ep": 4}, {"tokens": "ep"})
    assert {"dispatch", "combine"} <= {each["kind"] for each in collectives}
    assert not [each for each in collectives if "embed_tokens.weight" in each["tensor"]]


@needs_transformers
def test_shared_and_routed_experts_end_in_one_all_reduce(tmp_path):
    tiny_model("deepseek_v3", num_hidden_layers=2, first_k_dense_replace=0).save_pretrained(
        tmp_path
    )
    of_experts = [c for c in check_decoder(tmp_path, {"ep": 2, "tp": 2}) if ".mlp" in c["tensor"]]
    assert [(c["mesh_axis"], c["other_mesh_axis"]) for c in of_experts] == [("ep", "tp")] * 2


@needs_transformers
def test_mxfp4_experts_with_biases(tmp_path):
    save_in_mxfp4(tiny_model("gpt_oss"), tmp_path)
    check_decoder(tmp_path, {"dp": 2, "ep": 2})
    check_decoder(tmp_path, {"ep": 2}, {"tokens": "ep"})


@needs_transformers
def test_a_decoder_combines_where_few_ranks_serve_a_token(tmp_path):
    tiny_model("mixtral", num_local_experts=12, num_experts_per_tok=1, head_dim=32).save_pretrained(
        tmp_path
    )
    kinds = Counter(each["kind"] for each in check_decoder(tmp_path, {"ep": 4}))
    assert (kinds["dispatch"], kinds["combine"]) == (0, 2)
