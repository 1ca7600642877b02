"""Past a limit, a model is refused by the name of its node, before the memory is touched."""

import os
import resource
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import dougong
from helpers.support import (
    BUILD,
    assert_same,
    finish_model,
    open_session,
    parse,
    randn,
    run_dougong,
)

MIB = 2**20
LIMIT = {"memory_limit": 8 * MIB}
ONE = {"x": np.float32([1])}


def graph(body, **constants):
    constants = {name: np.asarray(value) for name, value in constants.items()}
    return parse(f"g (float[1] x) => (y) {{ {body} }}", constants)


# ---- Each of these needs about `n` bytes at the node "big". x is [1]. ----


def intermediate(n):
    body = "small = Neg(x)  big = Expand(small, size)  y = ReduceMax(big)"
    return graph(body, size=[n // 4])


def output(n):
    return graph("[big] y = Expand(x, size)", size=[n // 4])


def range_of_data(n):
    body = "end = Mul(x, count)  big = Range(zero, end, one)  y = ReduceMax(big)"
    return graph(body, count=np.float32(n // 4), zero=np.float32(0), one=np.float32(1))


def in_a_branch(n):
    body = """c = Cast<to = 9>(x)
        y = If(c) <then_branch = t () => (p) { [big] b = Expand(x, size)  p = ReduceMax(b) },
                   else_branch = e () => (q) { q = Neg(x) }>"""
    return graph(body, size=[n // 4])


def non_zero(n):
    body = "wide = Expand(x, size)  big = NonZero(wide)  y = ReduceMax(big)"
    return graph(body, size=[1] * 7 + [n // 64])


def scan_output(n):
    body = """big = Loop(trips, "") <body = b (int64 i, bool c) => (bool d, row) {
                  d = Identity(c)  row = Expand(x, size) }>
              y = ReduceMax(big)"""
    return graph(body, trips=n // 2**16, size=[2**14])


def carried_value(n):
    body = """y = Loop(trips, "", x) <body = b (int64 i, bool c, float[N] v) => (bool d, w) {
                  d = Identity(c)  [big] w = Concat<axis = 0>(v, v) }>"""
    return graph(body, trips=(n // 4).bit_length() - 1)


def folding(n):
    """Each step is within `fold_budget`."""
    steps = (n // 4).bit_length() - 1
    body = " ".join(f"[big] c{i + 1} = Concat<axis = 0>(c{i}, c{i})" for i in range(steps))
    return graph(f"{body}  top = ReduceMax(c{steps})  y = Add(x, top)", c0=np.float32([1]))


PLANNED_OR_SIZED_AT_ONCE = [intermediate, output, range_of_data, in_a_branch]


@pytest.mark.parametrize(
    "make", [*PLANNED_OR_SIZED_AT_ONCE, non_zero, scan_output, carried_value, folding]
)
def test_the_memory_limit(make):
    run_dougong(make(2 * MIB), ONE, options=LIMIT)
    message = r'node "big" .*out of memory.*memory_limit, which is 8 MiB'
    with pytest.raises(dougong.Error, match=message):
        run_dougong(make(16 * MIB), ONE, options=LIMIT)


@pytest.mark.parametrize("make", PLANNED_OR_SIZED_AT_ONCE)
def test_the_default_limit_is_the_machines_memory(make):
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    with pytest.raises(dougong.Error, match=r'node "big" .*memory_limit'):
        run_dougong(make(physical + 2**30), ONE)


def test_results_count_only_while_they_are_live():
    def ranges(body):
        return graph(
            f"end = Mul(x, count)  {body}",
            count=np.float32(3 * MIB // 4),
            one=np.float32(1),
            **{f"s{i}": np.float32(i) for i in range(3)},
        )

    in_turn = " ".join(f"r{i} = Range(s{i}, end, one)  m{i} = ReduceMax(r{i})" for i in range(3))
    run_dougong(ranges(f"{in_turn}  y = Sum(m0, m1, m2)"), ONE, options=LIMIT)
    together = ranges(f"{in_turn}  y = Concat<axis = 0>(r0, r1, r2)")
    with pytest.raises(dougong.Error, match=r'node "r2" .*memory_limit'):
        run_dougong(together, ONE, options=LIMIT)


def test_the_arenas_of_subgraphs_add_up():
    """Each branch keeps its own for later runs."""
    body = "c = Cast<to = 9>(x)  y0 = Neg(x)"
    for i in range(3):
        body += f"""  y{i + 1} = If(c) <
            then_branch = t () => (p) {{ wide = Expand(y{i}, size)  p = ReduceMax(wide) }},
            else_branch = e () => (q) {{ q = Neg(y{i}) }}>"""
    with pytest.raises(dougong.Error, match=r'node "y3" \(If\).*memory_limit'):
        run_dougong(graph(f"{body}  y = Neg(y3)", size=[3 * MIB // 4]), ONE, options=LIMIT)


def test_scratch_counts():
    model = parse("g (float[N] x) => (y) { [big] y = NonZero(x) }")
    with pytest.raises(dougong.Error, match=r'node "big" .*scratch.*memory_limit'):
        run_dougong(model, {"x": np.zeros(2 * MIB, np.float32)}, options={"memory_limit": MIB})


def test_a_session_outlives_a_refusal():
    model = parse("g (float[1] x, int64[1] size) => (y) { y = Expand(x, size) }")
    session = open_session(model, options=LIMIT)
    for _ in range(3):
        with pytest.raises(dougong.Error, match="memory_limit"):
            session.run(None, {**ONE, "size": np.int64([4 * MIB])})
        assert session.run(None, {**ONE, "size": np.int64([MIB])})[0].size == MIB


# ---- Weights ----


def save_with_sparse_weight(folder, n, dtype=TensorProto.UINT8):
    model = parse("g (int64[1] x) => (y) { [big] y = Gather(w, x) }")
    weight = model.graph.initializer.add(name="w", data_type=dtype, dims=[n])
    weight.data_location = TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="w.bin")
    with open(folder / "w.bin", "wb") as data:
        data.truncate(n)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


@pytest.mark.parametrize(
    ("dtype", "culprit"),
    [(TensorProto.UINT8, r'node "big" .*"w"'), (TensorProto.BOOL, 'initializer "w"')],
)
def test_weights_count(tmp_path, dtype, culprit):
    dougong.InferenceSession(save_with_sparse_weight(tmp_path, 7 * MIB, dtype), options=LIMIT)
    with pytest.raises(dougong.Error, match=f"{culprit}.*memory_limit"):
        dougong.InferenceSession(save_with_sparse_weight(tmp_path, 9 * MIB, dtype), options=LIMIT)


def test_a_packed_weight_counts_once_and_leaves_less_for_a_run():
    model = parse("g (float[N,1024] x) => (y) { y = MatMul(x, w) }", w=randn(1024, 1280))
    session = open_session(model, options=LIMIT, threads=1)
    session.run(None, {"x": randn(1, 1024)})
    with pytest.raises(dougong.Error, match="memory_limit"):
        session.run(None, {"x": randn(800, 1024)})


def test_inlined_functions_count():
    model = parse("g (float[1] x) => (y) { y = local.F16(x) }")
    for level in range(17):
        inner = f"local.F{level - 1}" if level else "Neg"
        text = f"""<domain: "local", opset_import: ["": 21, "local": 1]>
            F{level} (a) => (c) {{ b = {inner}(a)  c = {inner}(b) }}"""
        model.functions.append(onnx.parser.parse_function(text))
    with pytest.raises(dougong.Error, match=r'node "y" .*memory_limit'):
        open_session(model, options=LIMIT)


# ---- Other limits ----


@pytest.mark.parametrize(
    ("body", "operand", "cause"),
    [
        ("big = Expand(x, c)", [2**30, 2**30], r"above the limit of 2\^48"),
        ("big = Tile(x, c)", [2**49], r"above the limit of 2\^48"),
        ("big = Reshape(x, c)", [1] * 13, "ranks are limited to 12"),
        ("big = Unsqueeze(x, c)", range(12), "above the limit of 12"),
    ],
)
@pytest.mark.parametrize("is_fed", [False, True])
def test_rank_and_size(body, operand, cause, is_fed):
    operand = np.int64(list(operand))
    model, feeds = graph(f"{body}  y = Neg(big)", c=operand), ONE
    if is_fed:
        model.graph.initializer.pop()
        model.graph.input.append(helper.make_tensor_value_info("c", TensorProto.INT64, ["K"]))
        feeds = {**ONE, "c": operand}
    with pytest.raises(dougong.Error, match=f'node "big" .*{cause}'):
        run_dougong(model, feeds)


def test_an_arena_beyond_any_address():
    names = [f"v{i}" for i in range(5000)]
    body = " ".join(f"{name} = Expand(x, size)" for name in names)
    model = graph(f"{body}  y = Sum({', '.join(names)})", size=[2**48])
    with pytest.raises(dougong.Error, match=r'node "v\d+" .*out of memory'):
        run_dougong(model, ONE, optimize=False, options={"memory_limit": 2**63 - 1})


def refusal_under_4_gib(path, x):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32))

    np.save(path.with_name("x.npy"), x)
    words = [BUILD / "dougong", "run", path, "-i", f"x={path.with_name('x.npy')}"]
    words += ["--option", f"memory_limit={2**40}"]
    done = subprocess.run(words, preexec_fn=cap, capture_output=True, text=True, check=False)
    assert done.returncode == 1, done.stderr
    return done.stderr


@pytest.mark.parametrize("make", PLANNED_OR_SIZED_AT_ONCE)
def test_results_under_a_cap_on_address_space(tmp_path, make):
    onnx.save(make(2**32), tmp_path / "model.onnx")
    assert 'node "big"' in refusal_under_4_gib(tmp_path / "model.onnx", ONE["x"])


def test_weights_under_a_cap_on_address_space(tmp_path):
    path = save_with_sparse_weight(tmp_path, 5 * 2**30)
    assert 'node "big"' in refusal_under_4_gib(path, np.int64([0]))


# The cap leaves under 64 MiB free. With that much, glibc answers a failed malloc by reserving a new
# arena, if its random address happens to be aligned, and the arena takes the room that is made.
KEPT_RESULT_IN_THE_WAY = """
import resource, sys, numpy as np, dougong

session = dougong.InferenceSession(sys.argv[1], threads=1)
def run(mebibytes):
    session.run(None, {"x": np.ones(1, np.float32), "size": np.int64([mebibytes << 18])})

run(96)
with open("/proc/self/statm") as sizes:
    cap = int(sizes.read().split()[0]) * resource.getpagesize() + (48 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
run(128)
"""


def test_a_kept_result_makes_way_under_a_cap_on_address_space(tmp_path):
    model = parse("g (float[1] x, int64[1] size) => (float[N] y) { y = Expand(x, size) }")
    onnx.save(model, tmp_path / "model.onnx")
    words = [sys.executable, "-c", KEPT_RESULT_IN_THE_WAY, tmp_path / "model.onnx"]
    subprocess.run(words, check=True)


# ---- Wide graphs ----


def test_many_live_values_of_many_sizes():
    """Every other one is released first, which leaves more gaps than the planner compares."""
    count = 400
    feeds = {f"x{i}": randn(1 + i * 7 % 90, seed=i) for i in range(count)}
    nodes = [helper.make_node("Neg", [f"x{i}"], [f"a{i}"]) for i in range(count)]
    nodes += [helper.make_node("Concat", [f"a{i}" for i in range(0, count, 2)], ["even"], axis=0)]
    nodes += [helper.make_node("Abs", [f"x{i}"], [f"b{i}"]) for i in range(count)]
    rest = [f"a{i}" for i in range(1, count, 2)] + [f"b{i}" for i in range(count)]
    nodes += [helper.make_node("Concat", ["even", *rest], ["y"], axis=0)]
    inputs = [helper.make_tensor_value_info(x, TensorProto.FLOAT, [f"{x}_size"]) for x in feeds]
    wide = helper.make_graph(nodes, "g", inputs, [helper.make_empty_tensor_value_info("y")])

    xs = list(feeds.values())
    expected = np.concatenate([-x for x in xs[::2] + xs[1::2]] + [abs(x) for x in xs])
    assert_same(run_dougong(finish_model(wide, {}), feeds), [expected])


@pytest.mark.parametrize("starts", [(0, 0, 4, 8), (0, 1, 4, 8), (3, 12, 8, 0), (2, 9, 11, 0)])
def test_outputs_may_overlap_inputs(starts):
    session = open_session(parse("g (float[4] a, float[4] b) => (p, q) { p = Neg(a)  q = Abs(b) }"))
    memory = randn(20)
    a, b, p, q = (memory[start : start + 4] for start in starts)
    expected = [-a, abs(b)]
    session.run(None, {"a": a, "b": b}, out={"p": p, "q": q})
    assert_same([p, q], expected)
