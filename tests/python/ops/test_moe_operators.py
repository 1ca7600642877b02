"""ONNX Runtime's MoE and QMoE against ONNX Runtime, and ONNX's GroupedMatMul."""

import numpy as np
import pytest

import dougong
from helpers.support import (
    applied,
    assert_same,
    check,
    node_model,
    open_session,
    parse,
    randn,
    run_dougong,
    run_onnxruntime,
)

EXPERTS, HIDDEN, INNER = 5, 96, 160
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
CLAMPED = {**SWIGLU, "activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.7}
X, ROUTER = randn(2, 7, HIDDEN), randn(14, EXPERTS, seed=1)


def shapes(attributes):
    rows = 2 * INNER if attributes.get("swiglu_fusion") else INNER
    return (EXPERTS, rows, HIDDEN), (EXPERTS, HIDDEN, INNER)


def float_inputs(attributes, *, bias=False):
    inputs = [X, ROUTER]
    for shape in shapes(attributes):
        inputs += [randn(*shape) / 10, randn(*shape[:2]) if bias else None]
    return inputs


def quantised_inputs(attributes, *, bias=False, zero_points=False):
    random = np.random.default_rng(0)
    inputs, offsets = [X, ROUTER], []
    for number, (experts, rows, depth) in enumerate(shapes(attributes), 1):
        bits = attributes.get(f"fc{number}_expert_weight_bits", attributes["expert_weight_bits"])
        block = attributes.get("block_size")
        *outer, last = (experts, rows, depth // block) if block else (experts, rows)
        inputs += [
            random.integers(0, 256, (experts, rows, depth * bits // 8), np.uint8),
            random.uniform(0.1, 0.3, (*outer, last)).astype(np.float32) / 2**bits,
            randn(experts, rows) if bias else None,
        ]
        offsets.append(random.integers(0, 256, (*outer, -(-last * bits // 8)), np.uint8))
    return [*inputs, None, None, None, *(offsets if zero_points else [None, None]), None]


def layer(op, inputs, *, constants=None, **attributes):
    constants = range(2, min(len(inputs), 14)) if constants is None else constants
    attributes = {"k": 2, **attributes}
    return node_model(op, inputs, constants=constants, domain="com.microsoft", **attributes)


def check_layer(op, inputs, *, atol=2e-5, **keywords):
    return check(*layer(op, inputs, **keywords), oracle=run_onnxruntime, rtol=0, atol=atol)


def rules(session, name):
    return sorted(decision["pattern"] for decision in applied(session, name))


@pytest.mark.parametrize("normalise", [0, 1])
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(
    "attributes",
    [
        *({"activation_type": name} for name in ("relu", "gelu", "silu", "identity")),
        SWIGLU,
        CLAMPED,
    ],
)
def test_activations(attributes, bias, normalise):
    attributes = {**attributes, "normalize_routing_weights": normalise}
    check_layer("MoE", float_inputs(attributes, bias=bias), **attributes)
    attributes["expert_weight_bits"] = 4
    check_layer("QMoE", quantised_inputs(attributes, bias=bias), **attributes)


def test_weights_that_are_fed():
    check_layer("MoE", float_inputs(SWIGLU, bias=True), constants=(), **SWIGLU)


@pytest.mark.parametrize("zero_points", [False, True])
@pytest.mark.parametrize("block", [{}, {"block_size": 16}, {"block_size": 32}])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_codes_stay_narrow(bits, block, zero_points):
    attributes = {**SWIGLU, **block, "expert_weight_bits": bits}
    inputs = quantised_inputs(attributes, zero_points=zero_points)
    # With blocks of 8 bits, ONNX Runtime rounds the activations.
    session = check_layer("QMoE", inputs, atol=3e-2 if bits == 8 and block else 2e-5, **attributes)
    assert rules(session, "dequantize-late") == ["experts", "experts"]
    assert {"swiglu", "weighted-sum"} <= set(rules(session, "grouped-epilogue"))


def test_each_product_has_its_own_bits():
    """ONNX Runtime cannot mix them, so it gets the same values in 8 bits."""
    attributes = {**SWIGLU, "expert_weight_bits": 8}
    inputs = quantised_inputs({**attributes, "fc2_expert_weight_bits": 4})
    actual = run_dougong(*layer("QMoE", inputs, fc2_expert_weight_bits=4, **attributes))
    nibbles = np.stack([inputs[5] & 15, inputs[5] >> 4], axis=-1)
    inputs[5] = nibbles.reshape(EXPERTS, HIDDEN, INNER) + (128 - 8)
    assert_same(actual, run_onnxruntime(*layer("QMoE", inputs, **attributes)), atol=2e-5)


def test_biases_of_zero_do_not_stop_the_fusions():
    inputs = float_inputs(SWIGLU, bias=True)
    inputs[3], inputs[5] = np.zeros_like(inputs[3]), np.zeros_like(inputs[5])
    session = check_layer("MoE", inputs, **SWIGLU)
    assert {"swiglu", "weighted-sum"} <= set(rules(session, "grouped-epilogue"))


@pytest.mark.parametrize("normalise", [0, 1])
def test_router_weights(normalise):
    attributes = {**SWIGLU, "expert_weight_bits": 4, "normalize_routing_weights": normalise}
    weights = np.abs(randn(14, EXPERTS, seed=2))
    weights[3] = 0
    check_layer("QMoE", [*quantised_inputs(attributes), weights], **attributes)


@pytest.mark.parametrize("op", ["MoE", "QMoE"])
def test_float16(op):
    attributes = {**SWIGLU, "expert_weight_bits": 4} if op == "QMoE" else SWIGLU
    inputs = (quantised_inputs if op == "QMoE" else float_inputs)(attributes, bias=True)
    halves = [x if x is None or x.dtype == np.uint8 else x.astype(np.float16) for x in inputs]
    check_layer(op, halves, atol=2e-2, **attributes)


@pytest.mark.parametrize("tokens", [0, 1])
def test_a_matrix_of_tokens(tokens):
    weights = float_inputs(SWIGLU)[2:]
    whole = run_onnxruntime(*layer("MoE", [X, ROUTER, *weights], **SWIGLU))[0]
    part = run_dougong(*layer("MoE", [X[0, :tokens], ROUTER[:tokens], *weights], **SWIGLU))[0]
    assert_same(part, whole[0, :tokens], atol=2e-5)


def test_the_layouts_that_only_cuda_has():
    """Each is the interleaved layer, which ONNX Runtime runs, with its rows elsewhere."""
    _, _, weight, bias, *down = inputs = float_inputs(SWIGLU, bias=True)
    gate, up = [weight[:, ::2], bias[:, ::2]], [weight[:, 1::2], bias[:, 1::2]]
    joined = [np.concatenate(pair, axis=1) for pair in zip(gate, up, strict=True)]
    for interleaved, attributes, weights in [
        (CLAMPED, {**CLAMPED, "swiglu_fusion": 2}, [*joined, *down]),
        (CLAMPED, {**CLAMPED, "swiglu_fusion": 0}, [*gate, *down, *up]),
        (SWIGLU, {"activation_type": "silu"}, [*gate, *down, *up]),
    ]:
        expected = run_onnxruntime(*layer("MoE", inputs, **interleaved))
        actual = run_dougong(*layer("MoE", [X, ROUTER, *weights], **attributes))
        assert_same(actual, expected, atol=2e-5)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"use_sparse_mixer": 1}, "use_sparse_mixer"),
        ({"activation_type": "geglu"}, "geglu"),
        ({"swiglu_fusion": 0}, "swiglu_fusion"),
        ({"swiglu_limit_after_activation": 1}, "swiglu_limit_after_activation"),
        ({"quant_type": "fp4"}, "quant_type"),
        ({"weights_prepacked": 1}, "weights_prepacked"),
        ({"expert_weight_bits": 3}, "expert_weight_bits"),
        ({"fc2_expert_weight_bits": 0}, "fc2_expert_weight_bits"),
        ({"expert_weight_bits": 8}, "fc1_experts_weights has shape"),
        ({"block_size": 64}, "block_size"),
        ({"block_size": 32}, "fc1_scales has shape"),
        ({"k": EXPERTS + 1}, "number of experts"),
        ({"constants": [2, 5, 6]}, "fc1_scales must be a constant"),
    ],
)
def test_refusals(changes, words):
    attributes = {**SWIGLU, "expert_weight_bits": 4}
    model, _ = layer("QMoE", quantised_inputs(attributes), **{**attributes, **changes})
    with pytest.raises(dougong.Error, match=rf'node "node" \(QMoE\).*{words}'):
        open_session(model)


def test_grouped_matmul_keeps_a_quantised_weight_narrow():
    codes = np.random.default_rng(0).integers(-128, 128, (EXPERTS, 24, 64), np.int8)
    model = parse(
        """g (float[rows, 64] x, int64[rows, 2] ids) => (float[rows, 2, 24] y) {
            w = DequantizeLinear<axis=2, block_size=32>(codes, scales)
            y = GroupedMatMul<transB=1>(x, w, ids, bias)
        }""",
        opset=29,
        codes=codes,
        scales=randn(EXPERTS, 24, 2) / 1000,
        bias=randn(EXPERTS, 24),
    )
    feeds = {"x": randn(9, 64), "ids": np.arange(18).reshape(9, 2) * 3 % EXPERTS}
    session = check(model, feeds, atol=1e-5)
    assert rules(session, "dequantize-late") == ["experts"]
