"""A cut sum is as accurate as a whole one: its parts are neither rounded early nor overflowed."""

import zlib

import ml_dtypes
import numpy as np
import pytest

import dougong
from helpers.sharded import Mesh, run_sharded
from helpers.support import ops_after, parse, run_dougong

DTYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16, "float": np.float32}
TP = {"tp": 2}
ROWS = {"w": "tp,-"}


def model_of(body, dtype, feeds, **weights):
    inputs = ", ".join(f"{dtype}{list(x.shape)} {name}" for name, x in feeds.items())
    return parse(f"g ({inputs}) => (y) {{ {body} }}", **weights)


def collectives(model, shard, mesh=TP):
    plan = dougong.spmd.plan(model.SerializeToString(), mesh, shard)
    return [(each["tensor"], each["bytes_per_rank"]) for each in plan["collectives"]]


# ---- Against float64 ----


def draw_operands(rng, kind, dtype, rows, depth):
    x, w = rng.standard_normal((rows, depth)), rng.standard_normal((depth, 5))
    halves = np.where(np.arange(depth) < depth // 2, 1, -1)
    if kind == "positive":
        x, w = np.abs(x), np.abs(w)
    elif kind == "outliers":
        x[:, rng.integers(depth, size=3)] *= 1000
    elif kind == "large mean":  # each rank's part is huge, and the whole is not
        x, w = (x + 300) * halves, np.abs(w[:1]) + np.zeros_like(w)
    elif kind == "infinite":
        x[0, rng.integers(depth)] = np.inf
        x[-1, rng.integers(depth)] = -np.inf
    elif kind == "extreme":
        x[:, 0], x[:, -1] = ml_dtypes.finfo(dtype).max, -ml_dtypes.finfo(dtype).max
        w[0] = w[-1] = 4 if dtype == np.float16 else 0.5
    return x.astype(dtype), w.astype(dtype)


# The body, and the same on float64. Given magnitudes, that also gives the sum of the terms'.
FORMS = {
    "MatMul": ("y = MatMul(x, w)", lambda x, w: x @ w),
    "Gemm": ("y = Gemm<alpha=0.5>(x, w)", lambda x, w: x @ w / 2),
    "moved": ("p = MatMul(x, w) y = Transpose(p)", lambda x, w: (x @ w).T),
    "scaled": ("p = MatMul(x, w) y = Mul(p, quarter)", lambda x, w: x @ w / 4),
    "averaged": (
        "p = MatMul(x, w) y = ReduceMean(p, one)",
        lambda x, w: (x @ w).mean(1, keepdims=True),
    ),
    "ReduceSum": ("y = ReduceSum(x, one)", lambda x, w: x.sum(1, keepdims=True)),
    "ReduceMean": ("y = ReduceMean(x, one)", lambda x, w: x.mean(1, keepdims=True)),
}


@pytest.mark.parametrize("kind", ["positive", "outliers", "large mean", "infinite", "extreme"])
@pytest.mark.parametrize("name", DTYPES)
@pytest.mark.parametrize("form", FORMS)
def test_a_cut_sum_is_rounded_once(form, name, kind):
    rng = np.random.default_rng(zlib.crc32(f"{form} {name} {kind}".encode()))
    dtype, (body, formula) = DTYPES[name], FORMS[form]
    for depth in (int(rng.integers(2, 300)), 16384):
        x, w = draw_operands(rng, kind, dtype, int(rng.integers(1, 10)), depth)
        model = model_of(body, name, {"x": x}, w=w, quarter=dtype(0.25), one=np.array([1]))
        mesh, optimize = {"tp": int(rng.integers(2, 5))}, bool(rng.integers(2))
        (y,) = run_sharded(model, {"x": x}, mesh, {"x": "-,tp"}, optimize=optimize)

        x, w = x.astype(np.float64), w.astype(np.float64)
        with np.errstate(invalid="ignore", over="ignore"):
            exact = formula(x, w)
            rounded = exact.astype(dtype).astype(np.float64)
            # One rounding to the dtype, after a float32 sum whose errors are a random walk.
            allowed = float(ml_dtypes.finfo(dtype).eps) / 2 * np.abs(exact) + 2**-25
            allowed += 2**-24 * np.sqrt(depth) * formula(np.abs(x), np.abs(w))
        finite = np.isfinite(rounded)
        assert y.dtype == dtype
        np.testing.assert_array_equal(y.astype(np.float64)[~finite], rounded[~finite])
        assert (np.abs(y.astype(np.float64)[finite] - exact[finite]) <= allowed[finite]).all()


# ---- Parts that cancel ----

BIG = 2.0**127
THEN = "p = MatMul(x, w) "
BOTH = THEN + "q = MatMul(x, v) "

# The dtype, the body, x, the column of w and v, the constant c, and the result.
CASES = {
    "parts beyond float16": ("float16", "y = MatMul(x, w)", [300, 300], [300, -299], 0, 300),
    "parts finer than bfloat16": ("bfloat16", "y = MatMul(x, w)", [255, 254], [255, -255], 0, 255),
    "a bias": ("float16", "y = Gemm(x, w, c)", [300, 300], [300, -299], 5, 305),
    "an infinite factor": ("float", THEN + "y = Mul(p, c)", [1, 1], [2, -1], np.inf, np.inf),
    "a large factor": ("float", THEN + "y = Mul(c, p)", [1, 1], [2, -1], BIG, BIG),
    "a large divisor": ("float", THEN + "y = Div(p, c)", [1, 1], [2, -1], 0, np.inf),
    "a computed factor": ("float", BOTH + "y = Mul(p, q)", [2**63, 2**63], [4, -3], 0, BIG / 2),
    "a large alpha": ("float", f"y = Gemm<alpha={BIG:.17e}>(x, w)", [1, 1], [2, -1], 0, BIG),
    "a sum of sums": ("float", BOTH + "y = Add(p, q)", [BIG, BIG], [1, -1], 0, 0),
    "a scaled sum of sums": (
        "float",
        BOTH + "r = Mul(q, c) y = Sub(r, p)",
        [1, 1],
        [2, -1],
        BIG,
        BIG,
    ),
    "float64": ("double", BOTH + "y = Add(p, q)", [1e308, 1e308], [1, -1], 0, 0),
    "a reduction": ("float", "y = ReduceSum(x)", [BIG, BIG, -BIG, -BIG], [0], 0, 0),
    "a mean": ("float", "y = ReduceMean(x)", [BIG] * 4, [0], 0, BIG),
    "a product": ("float16", "y = ReduceProd(x)", [2**10] * 16 + [2**-10] * 16, [0], 0, 1),
    "the sum's dtype": ("float16", THEN + "y = CastLike(c, p)", [1, 1], [1, 1], 3, 3),
}


@pytest.mark.filterwarnings("ignore:.*a pass removed the tensor")
@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_parts_that_cancel(case, optimize):
    name, body, row, column, c, expected = CASES[case]
    dtype = DTYPES.get(name, np.float64)
    feeds, w = {"x": np.array([row], dtype)}, np.array([column], dtype).T
    model = model_of(body, name, feeds, w=w, v=w.copy(), c=np.array([[c]], dtype))
    (y,) = run_sharded(model, feeds, TP, {"x": "-,tp"}, optimize=optimize)
    assert y.dtype == dtype
    assert y.item() == expected


def test_arithmetic_goes_on_from_the_unrounded_sum_as_in_one_process():
    feeds, w = {"x": np.float16([[300, 300]])}, np.float16([[200], [200]])
    model = model_of(THEN + "y = Div(p, c)", "float16", feeds, w=w, c=np.float16(1000))
    assert run_sharded(model, feeds, TP, ROWS) == run_dougong(model, feeds) == [120]


def test_an_integer_alpha_rounds_the_whole_sum():
    feeds = {"x": np.int32([[1, 1]])}
    model = model_of("y = Gemm<alpha=0.5>(x, w)", "int32", feeds, w=np.int32([[3], [3]]))
    assert run_sharded(model, feeds, TP, ROWS) == [3]


def test_another_ranks_zeros_never_meet_infinity():
    feeds = {"f": np.float32([np.inf])}
    body = "row = Gather(w, ids) y = Mul(row, f)"
    model = model_of(body, "float", feeds, w=np.float32([[2], [3]]), ids=np.array([1]))
    assert run_sharded(model, feeds, TP, ROWS, optimize=False) == [np.inf]


def test_a_grouped_product_keeps_its_parts_wide():
    feeds = {"x": np.float16([[300, 300]])}
    body = "y = dougong.GroupedMatmul<split_item=3, group_type=0>(x, w, , , , , , ends)"
    model = model_of(body, "float16", feeds, w=np.float16([[[300], [-299]]]), ends=np.array([1]))
    assert run_sharded(model, feeds, TP, {"w": "-,tp,-"}) == [300]


# ---- What it costs ----

SHARES = "e = Sigmoid(f) total = ReduceSum(e, one) share = Div(e, total) "


@pytest.mark.parametrize(
    ("factor", "reduced"),
    [
        ("share = Identity(half)", "y"),
        ("share = Softmax(f)", "y"),
        (SHARES, "y"),
        ("share = Identity(two)", "p"),
        ("share = Relu(f)", "p"),
        (SHARES.replace("Sigmoid", "Neg"), "p"),
    ],
)
def test_a_sum_passes_only_a_factor_of_at_most_one(factor, reduced):
    feeds = {"x": np.ones((2, 8), np.float32), "f": np.ones((2, 4), np.float32)}
    weights = {"half": np.float32(-0.5), "two": np.float32(2), "one": np.array([1])}
    body = f"{factor} p = MatMul(x, w) y = Mul(p, share)"
    model = model_of(body, "float", feeds, w=np.ones((8, 4), np.float32), **weights)
    assert collectives(model, ROWS) == [(reduced, 32)]


def test_halves_travel_as_float32_unless_one_rank_has_each():
    feeds, w = {"x": np.ones((1, 8), np.float16)}, np.ones((8, 4), np.float16)
    assert collectives(model_of("y = MatMul(x, w)", "float16", feeds, w=w), ROWS) == [("y", 16)]
    lookup = parse("g (int64[1] ids) => (y) { y = Gather(w, ids) }", w=w)
    assert collectives(lookup, ROWS) == [("y", 8)]


@pytest.mark.parametrize("product", ["MatMul(x, w)", "Gemm(x, w, c)"])
def test_a_cut_weight_stays_narrow(product):
    feeds = {"x": np.ones((1, 512), np.float16)}
    weights = {"w": np.ones((512, 256), np.float16), "c": np.ones(256, np.float16)}
    with Mesh(model_of(f"y = {product}", "float16", feeds, **weights), TP, ROWS) as mesh:
        ops = ops_after(mesh.sessions[0])
    assert ops["Linear"] == 1
    assert ops["Cast"] == (3 if "c" in product else 2)  # of x, c and y
