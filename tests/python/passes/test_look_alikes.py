"""Thousands of seeded random graphs around every rule, mutated into look-alikes.

Whatever the passes make of one, it gives the results of ONNX's reference, twice in a row.
"""

import random
import re
from collections import Counter
from contextlib import suppress

import numpy as np
import onnx.printer
import pytest

import dougong
from helpers.support import ROOT, TOLERANCES, assert_same, open_session, run_dougong, run_reference
from passes import random_graphs
from passes import random_networks as networks
from passes.mutations import FLOATS, MUTATIONS, Graph
from passes.tables import decoder

pytestmark = pytest.mark.filterwarnings("ignore:Mean of empty slice")

GRAPHS_PER_RULE = 8
MIN_GRAPHS = 16
MUTANTS_PER_GRAPH = 5
MIN_COUNT = 3  # of the times that each rule fires, and that a mutation stops it

# Each generator, with the rules that it is there to reach.
GENERATORS = {
    random_graphs.unread: {"dead-code": "unread"},
    random_graphs.repeats: {"constant-folding": "fold", "common-subexpressions": "repeat"},
    random_graphs.shape_arithmetic: {"shape-arithmetic": "constant constant-target from-sources"},
    random_graphs.no_op: {
        "simplify": "identity dropout same-dtype same-shape whole-slice same-axes times-one"
    },
    random_graphs.cast_pair: {"simplify": "cast-and-back"},
    random_graphs.reshape_of_view: {"simplify": "reshape-of-view"},
    random_graphs.transposes: {"simplify": "two-transposes"},
    random_graphs.reshaped_transpose: {"simplify": "reshaped-transpose"},
    random_graphs.layer_norm: {"layer-norm": "normalise casts scale bias"},
    random_graphs.rms_norm: {"rms-norm": "normalise casts scale"},
    random_graphs.gelu: {"gelu": "erf tanh factored-tanh"},
    random_graphs.add_layer_norm: {
        "add-layer-norm": "add-then-norm",
        "ZInplaceAddLayerNormFusionPass": "in-place",
    },
    random_graphs.add_rms_norm: {"add-rms-norm": "add-then-norm"},
    random_graphs.attention: {
        "attention": "core transposed-operand scaled-operand transposed-result"
    },
    decoder.grouped_attention: {"attention": "grouped-heads"},
    decoder.rotation: {"rotary": "rotate-half transposed-operand"},
    decoder.decoder_operators: {"attention": "operator", "rotary": "operator"},
    decoder.appended_transpose: {"cache-append": "transposed-part"},
    random_graphs.swish: {"gated-activations": "sigmoid hard-sigmoid clip"},
    random_graphs.chain: {"elementwise": "chain reduction"},
    random_graphs.epilogue: {"matmul-epilogue": "gemm scale bias steps"},
    random_graphs.viewed_epilogue: {"matmul-epilogue": "view"},
    random_graphs.narrow_weight: {"narrow-weights": "product table"},
    random_graphs.gated_product: {"matmul-gate": "gate"},
    random_graphs.sibling_products: {"matmul-merge": "merge"},
    random_graphs.transposed_product: {"matmul-transpose": "left right"},
    networks.scaled_conv: {"conv-constants": "batch-norm arithmetic"},
    networks.activated_conv: {"conv-epilogue": "steps"},
    networks.image_operators: {
        "channels-last": "window elementwise concat slice-or-pad global-pool reduction transpose"
    },
    networks.dynamic_product: {"quantized-matmul": "integer", "matmul-quantize": "dynamic"},
    networks.dequantised_operand: {"dequantize-late": "both weight table"},
    networks.dequantised_experts: {"dequantize-late": "experts"},
    random_graphs.half_product: {"nz-weights": "constant-weight"},
    random_graphs.expert_layer: {
        "group-experts": "product view row-wise",
        "grouped-epilogue": "swiglu weighted-sum routing",
    },
}

# Some passes need an Ascend target, and the in-place one an L2 about as small as these tensors.
SETTINGS = [{}, {"target": "Ascend950", "options": {"l2_size": 128}}]


def rules_of(generator):
    return {(name, rule) for name, rules in GENERATORS[generator].items() for rule in rules.split()}


def assert_as_accurate(actual, expected, graph):
    """A fusion may round less often than the reference, which shows where little is left of the
    precision. It must then be about as near to the graph's results in float64."""
    wide = graph.copy()
    wide.convert(FLOATS[-1])
    exact_results = run_reference(wide.model(), wide.feeds())
    # The reference computes Erf and the norms in float32, even for float64.
    largest_input = max(abs(one[np.isfinite(one)]).max(initial=0) for one in wide.tensors.values())
    float32_error = 16 * float(np.finfo(np.float32).eps) * float(largest_input)

    for ours, theirs, exact in zip(actual, expected, exact_results, strict=True):
        if theirs.dtype not in FLOATS or ours.shape != theirs.shape or ours.dtype != theirs.dtype:
            assert_same(ours, theirs)
            continue
        tolerance = max(TOLERANCES[theirs.dtype], TOLERANCES[np.dtype(np.float32)])
        ours, theirs, exact = (one.astype(np.float64) for one in (ours, theirs, exact))
        finite = np.isfinite(exact)
        their_error = np.nan_to_num(abs(theirs - exact), nan=np.inf)[finite].max(initial=0)
        slack = 8 * their_error + float32_error + tolerance * abs(exact[finite]).max(initial=1)
        assert np.all(
            np.isclose(ours, theirs, tolerance, tolerance, equal_nan=True)
            | np.isclose(ours, exact, 0, min(slack, np.finfo(float).max), equal_nan=True)
        ), f"{ours}\nexpected\n{theirs}"


def rules_fired_on(graph, settings):
    """Checks the graph. None if it is not a valid one."""
    model, feeds = graph.model(), graph.feeds()
    try:
        expected = run_reference(model, feeds)
    except Exception:  # the reference has no error type of its own
        return None

    untouched = {name: feed.tobytes() for name, feed in feeds.items()}
    try:
        session = open_session(model, threads=1, **settings)
        actual = session.run(None, feeds)
    except dougong.Error:
        # numpy allows more than ONNX does, but then the passes must not be the cause.
        with pytest.raises(dougong.Error):
            run_dougong(model, feeds, optimize=False)
        return None

    try:
        assert_same(actual, expected)
    except AssertionError:
        assert_as_accurate(actual, expected, graph)

    for first, second in zip(actual, session.run(None, feeds), strict=True):
        assert first.tobytes() == second.tobytes(), "the second run differs"
    for name, feed in feeds.items():
        assert feed.tobytes() == untouched[name], f"the run wrote to input {name}"
    report = session.report()
    # A pass that fails is only a warning, as is a doubt about a chip.
    assert not [text for text in report["warnings"] if " on Ascend" not in text]
    return {(one["pass"], one["pattern"]) for one in report["decisions"] if one["applied"]}


def check_graph(graph, settings):
    try:
        with np.errstate(all="ignore"):
            return rules_fired_on(graph, settings)
    except BaseException:
        print(settings, onnx.printer.to_text(graph.model()), graph.feeds(), sep="\n")
        raise


def mutate(rng, graph):
    """A copy with one to three mutations."""
    mutant = graph.copy()
    wanted = rng.choice([1, 1, 2, 3])
    while wanted > 0:
        try:
            rng.choice(MUTATIONS)(rng, mutant)
            wanted -= 1
        except IndexError:
            continue
    return mutant


@pytest.mark.parametrize("generator", GENERATORS, ids=lambda generator: generator.__name__)
def test_results_survive_the_passes(generator):
    rules = rules_of(generator)
    n_graphs = MIN_GRAPHS + GRAPHS_PER_RULE * len(rules)
    fired, stopped, n_valid = Counter(), Counter(), 0

    for seed in range(n_graphs):
        rng = random.Random(f"{generator.__name__} {seed}")
        graph, settings = Graph.of(generator(rng)), rng.choice(SETTINGS)
        on_graph = check_graph(graph, settings)
        assert on_graph is not None
        fired.update(on_graph)

        for _ in range(MUTANTS_PER_GRAPH):
            on_mutant = check_graph(mutate(rng, graph), settings)
            if on_mutant is not None:
                n_valid += 1
                fired.update(on_mutant)
                stopped.update(on_graph - on_mutant)

    assert n_valid > n_graphs * MUTANTS_PER_GRAPH / 3
    assert {rule for rule in rules if min(fired[rule], stopped[rule]) < MIN_COUNT} == set()


def test_no_rule_of_these_passes_lacks_a_generator():
    reached = set().union(*map(rules_of, GENERATORS))
    listed = {
        (name, rule)
        for name, _ in reached
        for rule in re.findall(
            r"^### (\S+)$",
            (ROOT / "docs/reference/passes" / f"{name}.md").read_text(),
            re.MULTILINE,
        )
    }
    assert listed
    assert listed - reached == {
        ("quantized-matmul", "n-bits"),  # the reference lacks its operator
        ("narrow-weights", "experts"),  # only a weight too large to fold keeps its Cast
        ("attention", "narrow-cache"),
    }


@pytest.mark.parametrize("mutation", MUTATIONS, ids=lambda mutation: mutation.__name__)
def test_each_mutation_makes_valid_look_alikes(mutation):
    def contents(graph):
        return graph.model(), [feed.tobytes() for feed in graph.feeds().values()]

    for seed, generator in enumerate([*GENERATORS] * 3):
        rng = random.Random(seed)
        graph = Graph.of(generator(rng))
        mutant = graph.copy()
        with suppress(IndexError):
            mutation(rng, mutant)
        if contents(mutant) != contents(graph) and check_graph(mutant, {}) is not None:
            return
    pytest.fail("it changes no graph, or leaves none valid")
