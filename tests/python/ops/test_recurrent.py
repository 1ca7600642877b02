"""RNN, GRU, LSTM and DynamicQuantizeLSTM."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import dougong
from helpers.support import (
    assert_identical,
    assert_same,
    check,
    command,
    node_model,
    open_onnxruntime,
    open_session,
    ops_after,
    parse,
    randn,
    run_dougong,
    run_onnxruntime,
    run_reference,
)

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
CELLS = [("RNN", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("LSTM", {})]
X, W, R, B, LENGTHS, INITIAL_H, INITIAL_C, PEEPHOLES = range(8)
WEIGHTS = (W, R, B)

each_cell = pytest.mark.parametrize(("op", "form"), CELLS)
each_direction = pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])


def operands(op, steps, batch, size, hidden, direction="forward"):
    """All but sequence_lens and the peepholes."""
    ways, width = 1 + (direction == "bidirectional"), GATES[op] * hidden
    return [
        randn(steps, batch, size),
        randn(ways, width, size, seed=1) / max(size, 1) ** 0.5,
        randn(ways, width, hidden, seed=2) / (2 * hidden**0.5),
        randn(ways, 2 * width, seed=3) / 2,
        None,
        *(randn(ways, batch, hidden, seed=4 + i) for i in range(1 + (op == "LSTM"))),
    ]


def layer(op, inputs, constants=WEIGHTS, **attributes):
    attributes.setdefault("hidden_size", inputs[R].shape[2])
    constants = [i for i in constants if i < len(inputs)]
    return node_model(op, inputs, constants=constants, outputs=2 + (op == "LSTM"), **attributes)


def as_dtype(inputs, dtype):
    return [None if x is None else x.astype(dtype) for x in inputs]


@each_cell
@each_direction
@pytest.mark.parametrize("constants", [WEIGHTS, ()])
@pytest.mark.parametrize(
    "sizes", [(1, 1, 1, 1), (1, 2, 32, 32), (5, 3, 7, 21), (30, 14, 20, 70), (210, 1, 3, 16)]
)
def test_sizes(op, form, direction, constants, sizes):
    inputs = operands(op, *sizes, direction)
    check(*layer(op, inputs, constants, direction=direction, **form), oracle=run_onnxruntime)


@each_cell
@each_direction
@pytest.mark.parametrize("lengths", [[6, 1, 0, 4], [2, 3, 3, 1], [0, 0, 0, 0]])
def test_sequence_lens(op, form, direction, lengths):
    inputs = operands(op, 6, 4, 5, 18, direction)
    inputs[LENGTHS] = np.int32(lengths)
    check(*layer(op, inputs, direction=direction, **form), oracle=run_onnxruntime)


@each_cell
def test_optional_inputs_and_outputs(op, form):
    model, feeds = layer(op, operands(op, 4, 2, 3, 5)[:B], **form)
    expected = run_onnxruntime(model, feeds)
    model.graph.node[0].output[0] = ""
    del model.graph.output[0]
    model.graph.node[0].attribute.remove(onnx.helper.make_attribute("hidden_size", 5))
    assert_same(run_dougong(model, feeds), expected[1:])


@each_cell
@each_direction
def test_batch_first(op, form, direction):
    inputs = operands(op, 6, 3, 5, 9, direction)
    inputs[LENGTHS] = np.int32([6, 2, 4])
    y, *states = run_onnxruntime(*layer(op, inputs, direction=direction, **form))
    for i in (X, *range(INITIAL_H, len(inputs))):
        inputs[i] = inputs[i].swapaxes(0, 1).copy()
    assert_same(
        run_dougong(*layer(op, inputs, direction=direction, layout=1, **form)),
        [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)],
    )


@pytest.mark.parametrize("input_forget", [0, 1])
@pytest.mark.parametrize("clip", [{}, {"clip": 0.7}])
@pytest.mark.parametrize("peepholes", [None, randn(2, 3 * 19)], ids=["blind", "peeping"])
def test_lstm_options(input_forget, clip, peepholes):
    inputs = [*operands("LSTM", 5, 3, 4, 19, "bidirectional"), peepholes]
    model, feeds = layer(
        "LSTM", inputs, direction="bidirectional", input_forget=input_forget, **clip
    )
    check(model, feeds, oracle=run_onnxruntime)


@each_cell
def test_clip(op, form):
    check(*layer(op, operands(op, 5, 3, 4, 19), clip=0.4, **form), oracle=run_onnxruntime)


# With the alphas and betas that each takes.
ACTIVATIONS = {
    **dict.fromkeys(["Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"], 0),
    **dict.fromkeys(["LeakyRelu", "ThresholdedRelu", "Elu"], 1),
    **dict.fromkeys(["Affine", "ScaledTanh", "HardSigmoid"], 2),
}


@each_cell
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(op, form, name):
    names = {
        "RNN": [name, "HardSigmoid"],
        "GRU": ["HardSigmoid", name, name, "Tanh"],
        "LSTM": ["Sigmoid", name, "Elu", name, "HardSigmoid", name],
    }[op]
    counts = [ACTIVATIONS[one] for one in names]
    model, feeds = layer(
        op,
        operands(op, 3, 2, 4, 18, "bidirectional"),
        direction="bidirectional",
        activations=names,
        activation_alpha=[0.3 + i / 20 for i in range(sum(count > 0 for count in counts))],
        activation_beta=[0.6 - i / 20 for i in range(sum(count > 1 for count in counts))],
        **form,
    )
    check(model, feeds, oracle=run_onnxruntime, rtol=1e-4, atol=1e-4)


def test_default_parameters():
    inputs = operands("LSTM", 3, 2, 4, 5)
    names = ["HardSigmoid", "LeakyRelu", "Elu"]
    check(*layer("LSTM", inputs, activations=names), oracle=run_onnxruntime)


@each_cell
@pytest.mark.parametrize("constants", [WEIGHTS, ()])
@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_other_dtypes(op, form, constants, optimize, dtype):
    inputs = as_dtype(operands(op, 7, 3, 10, 70, "bidirectional"), dtype)
    form = {"direction": "bidirectional", **form}
    exact = run_reference(*layer(op, as_dtype(inputs, np.float64), **form))
    actual = run_dougong(*layer(op, inputs, constants, **form), optimize=optimize)
    assert_same(actual, as_dtype(exact, dtype))


@each_cell
@pytest.mark.parametrize(("batch", "hidden"), [(1, 400), (7, 40), (13, 400)])
@pytest.mark.parametrize("direction", ["forward", "bidirectional"])
def test_threads_and_other_rows_change_nothing(op, form, batch, hidden, direction):
    inputs = operands(op, 20, batch, 100, hidden, direction)
    model, feeds = layer(op, inputs, direction=direction, **form)
    alone = check(model, feeds, oracle=run_onnxruntime, threads=1).run(None, feeds)
    for threads in (2, 5):
        assert_identical(run_dougong(model, feeds, threads=threads), alone)

    for i in (X, *range(INITIAL_H, len(inputs))):
        inputs[i] = inputs[i][:, -1:].copy()
    last_row = run_dougong(*layer(op, inputs, direction=direction, **form))
    assert_identical(last_row, [result[..., -1:, :].copy() for result in alone])


@each_cell
@pytest.mark.parametrize("sizes", [(0, 2, 3, 4), (2, 0, 3, 4)])
def test_nothing_to_do(op, form, sizes):
    y, *states = run_dougong(*layer(op, operands(op, *sizes), **form))
    assert y.shape == (sizes[0], 1, sizes[1], 4)
    assert_same(states, [np.zeros((1, sizes[1], 4), np.float32)] * len(states))


@each_cell
def test_inputs_without_features(op, form):
    inputs = operands(op, 3, 2, 0, 4)
    check(*layer(op, inputs, **form))


def test_old_opsets():
    inputs = operands("GRU", 3, 2, 4, 5)
    expected = run_onnxruntime(*layer("GRU", inputs, opset=7))
    assert_same(run_dougong(*layer("GRU", inputs, opset=3, output_sequence=1)), expected)


def test_layers_that_differ_in_activations_are_kept_and_saved(tmp_path):
    x, w, r = operands("RNN", 3, 2, 4, 5)[:B]
    graph = """g (float[T, N, 4] x) => (float[T, 1, N, 5] y) {
        a = RNN<hidden_size = 5, activations = ["Relu"]>(x, w, r)
        b = RNN<hidden_size = 5, activations = ["Tanh"]>(x, w, r)
        c = RNN<hidden_size = 5, activations = ["Relu"]>(x, w, r)
        y = Sum(a, b, c)
    }"""
    session = check(parse(graph, w=w, r=r), {"x": x}, oracle=run_onnxruntime)
    assert ops_after(session)["RNN"] == 2
    session.save(tmp_path / "saved.onnx")
    saved = open_onnxruntime(tmp_path / "saved.onnx")
    assert_same(saved.run(None, {"x": x}), session.run(None, {"x": x}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"direction": "up"}, 'direction is "up"'),
        ({"direction": "bidirectional"}, r"R has shape \[1, 20, 5\], but must have shape \[2,"),
        ({"hidden_size": 6}, "R has shape"),
        ({"layout": 2}, "layout 2"),
        ({"clip": -1.0}, "clip is -1"),
        ({"activations": ["Tanh"]}, "activations has 1 names, but must have 3"),
        ({"activations": ["Tanh", "Gelu", "Tanh"]}, 'activation "Gelu" is unknown'),
        ({X: randn(3, 4)}, "X has shape"),
        ({X: randn(3, 2, 9)}, "W has shape"),
        ({B: randn(1, 20)}, "B has shape"),
        ({LENGTHS: np.int32([1])}, "sequence_lens has shape"),
        ({LENGTHS: np.int32([1, 4])}, "sequence_lens has 4 for row 1, but X has 3 steps"),
        ({LENGTHS: np.int32([-1, 2])}, "sequence_lens has -1 for row 0"),
        ({INITIAL_C: randn(1, 3, 5)}, "initial_c has shape"),
        ({PEEPHOLES: randn(1, 5)}, "P has shape"),
    ],
)
def test_refusals(change, message):
    inputs = [change.get(i, x) for i, x in enumerate([*operands("LSTM", 3, 2, 4, 5), None])]
    attributes = {name: value for name, value in change.items() if isinstance(name, str)}
    with pytest.raises(dougong.Error, match=rf'node "node" \(LSTM\): {message}'):
        run_dougong(*layer("LSTM", inputs, **attributes))


# ---- DynamicQuantizeLSTM ----


def quantised_layer(inputs, dtype, by_column, constants=(W, R, B, 8, 9, 10, 11), **attributes):
    """Its codes have 7 bits, so that ONNX Runtime's sums cannot saturate."""
    inputs = [*inputs, None]
    for weight in (W, R):
        columns = inputs[weight].swapaxes(1, 2)
        scale = np.abs(columns).max(axis=1 if by_column else (1, 2)) / 63
        zero_point = np.full(scale.shape, 64 * (dtype == np.uint8), dtype)
        codes = np.rint(columns / scale.reshape(len(scale), 1, -1)) + zero_point.flat[0]
        inputs[weight] = np.ascontiguousarray(codes, dtype)
        inputs += [scale, zero_point]
    return node_model(
        "DynamicQuantizeLSTM",
        inputs,
        constants=constants,
        outputs=3,
        domain="com.microsoft",
        hidden_size=inputs[R].shape[1],
        **attributes,
    )


@each_direction
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("by_column", [False, True])
@pytest.mark.parametrize("lengths", [None, np.int32([3, 1, 2])], ids=["whole", "cut"])
def test_quantised(direction, dtype, by_column, lengths):
    inputs = operands("LSTM", 4, 3, 11, 18, direction)
    inputs[LENGTHS] = lengths
    for constants in ({}, {"constants": ()}):
        model, feeds = quantised_layer(inputs, dtype, by_column, direction=direction, **constants)
        check(model, feeds, oracle=run_onnxruntime)


@pytest.mark.parametrize("direction", ["forward", "bidirectional"])
@pytest.mark.parametrize("lengths", [None, np.int32([1, 0, 3, 2, 10, 7, 4, 9, 5])])
def test_quantised_on_any_threads(direction, lengths):
    inputs = operands("LSTM", 10, 9, 100, 200, direction)
    inputs[LENGTHS] = lengths
    model, feeds = quantised_layer(inputs, np.int8, True, direction=direction)
    results = [open_session(model, threads=threads).run(None, feeds) for threads in (1, 2, 4, 5)]
    for result in results[1:]:
        assert_identical(result, results[0])


@pytest.mark.parametrize(("op", "form"), [*CELLS, ("DynamicQuantizeLSTM", {})])
def test_the_reference_path_agrees(op, form, tmp_path):
    form = {"direction": "bidirectional", "clip": 2.0, **form}
    inputs = operands(op.removeprefix("DynamicQuantize"), 9, 4, 10, 33, "bidirectional")
    model, _ = (
        layer(op, inputs, **form) if op in GATES else quantised_layer(inputs, np.int8, True, **form)
    )
    onnx.save(model, tmp_path / "model.onnx")
    done = command("run", tmp_path / "model.onnx", "--random", "--verify")
    assert "verified y0" in done.stdout + done.stderr
