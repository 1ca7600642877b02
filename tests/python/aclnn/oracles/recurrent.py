import torch

from aclnn.cases import Each, T, case
from aclnn.gradients import ALIKE, autograd, cast, fixed, small

H = 3


def lstm_cell(gates, cx):
    size = gates.shape[1]
    identity, zeros = torch.eye(size).double(), torch.zeros(size, size // 4).double()
    return torch.lstm_cell(gates, [cx, cx], identity, zeros)


def activated(gates):
    i, f, g, o = gates.chunk(4, -1)
    return torch.cat([i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()], -1)


def fused_cell(inputGates, hiddenGates, cx, input_bias, hidden_bias):
    gates = inputGates + hiddenGates + (0 if input_bias is None else input_bias + hidden_bias)
    return *lstm_cell(gates, cx), activated(gates)


GATES, CX = fixed(2, 4 * H), fixed(2, H)


def cell_gradients(dh, dc, hasBias):
    dy = torch.stack([dh, torch.zeros_like(dh) if dc is None else dc])
    d_gates, d_cx = autograd(lambda *xs: torch.stack(lstm_cell(*xs)), dy, GATES, CX)
    return d_gates, d_cx, d_gates.sum(0) if hasBias else None


BIAS = Each(small(4 * H), None)
case(
    "ThnnFusedLstmCell",
    fused_cell,
    inputGates=T(("n", 4 * H)),
    hiddenGates=small("n", 4 * H),
    cx=small("n", H),
    input_bias=BIAS,
    hidden_bias=BIAS,
    **ALIKE,
)
case(
    "ThnnFusedLstmCellBackward",
    cell_gradients,
    dh=small(2, H),
    dc=Each(small(2, H), None),
    cx=cast(CX),
    x=cast(lstm_cell(GATES, CX)[1]),
    storage=cast(activated(GATES)),
    hasBias=Each(True, False),
    **ALIKE,
)


def lstm_step(from_input, from_hidden, _, c):
    h, c = lstm_cell(from_input + from_hidden, c)
    i, f, g, o = activated(from_input + from_hidden).chunk(4, -1)
    return h, c, (i, g, f, o, h, c, c.tanh())


def gru_step(from_input, from_hidden, h, _):
    r, z, _ = (from_input + from_hidden).sigmoid().chunk(3, -1)
    hn = from_hidden[:, 2 * H :]
    n = (from_input[:, 2 * H :] + r * hn).tanh()
    h = n.lerp(h, z)
    return h, None, (r, z, n, hn, h)


def saved_steps(step, x, params, states, stack):
    """What training keeps, which PyTorch does not give: for each quantity, a tensor a pass."""
    x = x.transpose(0, 1) if stack["batchFirst"] else x
    ways, size, passes = 1 + stack["bidirectional"], 4 if stack["hasBias"] else 2, []
    for index in range(len(params) // size):
        w, r, *biases = params[index * size :][:size]
        h, c, rows = states[0][index], states[-1][index], {}
        for t in range(len(x))[:: -1 if index % ways else 1]:
            from_input, from_hidden = x[t] @ w.T, h @ r.T
            if biases:
                from_input, from_hidden = from_input + biases[0], from_hidden + biases[1]
            h, c, rows[t] = step(from_input, from_hidden, h, c)
        passes.append([torch.stack(one) for one in zip(*map(rows.get, sorted(rows)), strict=True)])
        if index % ways == ways - 1:
            x = torch.cat([saved[4] for saved in passes[-ways:]], -1)
    return [list(column) for column in zip(*passes, strict=True)]


def run(is_lstm, x, params, states, stack):
    flags = [stack["hasBias"], stack["numLayers"], 0.0, False]
    flags += [stack["bidirectional"], stack["batchFirst"]]
    if is_lstm:
        return torch.lstm(x, states, params, *flags)
    return torch.gru(x, states[0], params, *flags)


def parameter_shapes(gates, stack):
    ways = 1 + stack["bidirectional"]
    widths = [5] * ways + [ways * H] * ways * (stack["numLayers"] - 1)
    rest = [(gates * H, H)] + [(gates * H,)] * 2 * stack["hasBias"]
    return [shape for width in widths for shape in [(gates * H, width), *rest]]


def layers(is_lstm, stack):
    sizes = (stack["numLayers"] * (1 + stack["bidirectional"]), 4 if stack["batchFirst"] else 2, H)

    def oracle(x, params, train, hx=None, h0=None):
        states = hx or [x.new_zeros(sizes) if h0 is None else h0] * 2
        saved = saved_steps(lstm_step if is_lstm else gru_step, x, params, states, stack)
        return *run(is_lstm, x, params, states, stack), *(one if train else None for one in saved)

    case(
        "LSTM" if is_lstm else "GRU",
        oracle,
        x=small(4, 2, 5),
        params=[small(*shape) for shape in parameter_shapes(3 + is_lstm, stack)],
        hx=Each([small(*sizes)] * 2, None),
        h0=Each(small(*sizes), None),
        batchSizes=None,
        dropout=0.0,
        train=Each(True, True, False),
        **stack | ALIKE,
    )


def layer_gradients(is_lstm, stack):
    ways, batch = 1 + stack["bidirectional"], 4 if stack["batchFirst"] else 2
    x, sizes = fixed(4, 2, 5), (stack["numLayers"] * ways, batch, H)
    params = [
        fixed(*shape).roll(i) / 2 for i, shape in enumerate(parameter_shapes(3 + is_lstm, stack))
    ]
    states = [fixed(*sizes), -fixed(*sizes)][: 1 + is_lstm]
    saved = saved_steps(lstm_step if is_lstm else gru_step, x, params, states, stack)
    names = "i g f o h c squashed" if is_lstm else "r z n hn h"

    def forward(x, *rest):
        results = run(is_lstm, x, rest[len(states) :], rest[: len(states)], stack)
        return torch.cat([y.flatten() for y in results])

    def oracle(dy, d_hy, d_cy=None):
        incoming = torch.cat([d.flatten() for d in (dy, d_hy, d_cy) if d is not None])
        found = autograd(forward, incoming, x, *states, *params)
        return *found[: 1 + len(states)], list(found[1 + len(states) :])

    case(
        "LstmBackward" if is_lstm else "GRUBackward",
        oracle,
        x=cast(x),
        params=list(map(cast, params)),
        hx=list(map(cast, states)),
        h0=cast(states[0]),
        dy=small(4, 2, ways * H),
        d_hy=small(*sizes),
        d_cy=small(*sizes),
        **{f"all_{n}": list(map(cast, one)) for n, one in zip(names.split(), saved, strict=True)},
        batchSizes=None,
        dropout=0.0,
        train=True,
        outputMask=None,
        tolerance=3,
        **stack | ALIKE,
    )


STACKS = [
    {"hasBias": True, "numLayers": 2, "bidirectional": True, "batchFirst": False},
    {"hasBias": False, "numLayers": 1, "bidirectional": False, "batchFirst": True},
]
for stack in STACKS:
    for is_lstm in (True, False):
        layers(is_lstm, stack)
        layer_gradients(is_lstm, stack)

ONE_LAYER = STACKS[0] | {"numLayers": 1}
NAMES = [name + side for side in ("", "Back") for name in ("wIh", "wHh", "bIh", "bHh")]
case(
    "BidirectionLSTM BidirectionLSTMV2",
    lambda x, h0, c0, **values: run(True, x, [values[name] for name in NAMES], [h0, c0], ONE_LAYER),
    x=small(4, 2, 5),
    h0=small(2, 2, H),
    c0=small(2, 2, H),
    batchSizeOptional=None,
    packed=False,
    **{name: small(*s) for name, s in zip(NAMES, parameter_shapes(4, ONE_LAYER), strict=True)},
    **ONE_LAYER | ALIKE,
)
