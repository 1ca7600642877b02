"""The three grouped-matmul transpose passes: every pattern, every guard, and what is unsound."""

import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from onnx import helper

import dougong
from helpers.quant_reference import CANN_CODE, E2M1, E8M0
from helpers.support import (
    ROOT,
    applied,
    assert_identical,
    command,
    decisions,
    mark_nz,
    open_session,
    ops_after,
    to_nz,
)
from ops.grouped_cases import BF16, INPLACE_ADD, INT4, Sizes, make_case

PASSES = {
    "routing": "GroupedMatmulFinalizeRoutingTransposeFusionPass",
    "swiglu": "GroupedMatmulSwigluQuantTransposeFusionPass",
    "add": "QuantGroupedMatmulInplaceAddTransposeFusionPass",
}
MANY = Sizes((3, 0, 4), 1, k=128, n=12)
ONE = Sizes((5,), 1, k=128, n=12)


class Path:
    """Puts nodes before one input of a case's operator, from its source on."""

    def __init__(self, case, port, source):
        self.case, self.port, self.value = case, port, f"{port}_source"
        self.arrays, self.nodes = {port: None, self.value: source}, []
        self.shape = source.shape

    def add(self, op_type, *more_inputs, domain="", **attributes):
        output = f"{self.port}_{len(self.nodes)}"
        inputs = [self.value, *more_inputs]
        self.nodes.append(
            helper.make_node(op_type, inputs, [output], output, domain=domain, **attributes)
        )
        self.value = output
        return self

    def constant(self, values):
        name = f"{self.port}_constant{len(self.nodes)}"
        self.nodes.append(helper.make_node("Constant", [], [name], value_ints=list(values)))
        return name

    def reshape(self, *shape):
        self.shape = shape
        return self.add("Reshape", self.constant(shape))

    def swap(self, axis, op_type="Transpose"):
        perm = list(range(len(self.shape)))
        perm[axis : axis + 2] = axis + 1, axis
        self.shape = tuple(self.shape[i] for i in perm)
        return self.add(op_type, perm=perm, domain="dougong" if op_type == "TransposeD" else "")

    def chain(self):
        self.reshape(*self.shape[1:]).swap(0)
        return self.reshape(1, *self.shape)

    def bitcast(self, dtype):
        return self.add("Bitcast", domain="dougong", type=(CANN_CODE | {BF16: 27})[dtype])

    def done(self):
        self.nodes[-1].output[0] = self.port
        case = self.case.with_arrays(**self.arrays)
        return replace(case, nodes=(*case.nodes, *self.nodes))


def ports(case):
    return ("x1", "scale1") if case.op is INPLACE_ADD else (case.op.weight, case.op.scale)


def swapped(case, port, form):
    """Feeds the port through a swap. Its form is D (direct), T (TransposeD) or C (chain), with B
    if a Bitcast follows."""
    array = case.arrays[port]
    axis = 0 if case.op is INPLACE_ADD else 1
    is_per_channel = axis == 1 and port == case.op.scale and array.dtype != E8M0
    if case.op is INPLACE_ADD:  # its source is K first, and the operator sees it M first
        source = array
    else:
        source = array.reshape(len(array), -1, 1) if is_per_channel else array.swapaxes(1, 2)
    if "B" in form:
        other = np.uint8 if array.dtype == np.int8 else f"i{array.itemsize}"
        source = np.ascontiguousarray(source).view(other)
        case = replace(case, bytes=(*case.bytes, f"{port}_source"))

    path = Path(case, port, source)
    if "C" not in form:
        path.swap(axis, "TransposeD" if "T" in form else "Transpose")
    elif len(source) == 1:
        path.chain()
    else:
        path.reshape(*path.shape).swap(1).reshape(*path.shape)
    return (path.bitcast(array.dtype) if "B" in form else path).done()


def build(form_name, sizes, weight_form, scale_form=None):
    case = make_case(form_name, sizes)
    for port, form in zip(ports(case), (weight_form, scale_form), strict=True):
        case = swapped(case, port, form) if form else case
    return case


def pack_pairs(codes):
    codes = np.ascontiguousarray(codes).view(np.uint8)
    return (codes[..., 0::2] | codes[..., 1::2] << 4).view(np.int8)


def with_tail(form_name, sizes, weight_form, scale_form, *, computed=False, packed=True):
    """Pattern 6."""
    case = build(form_name, sizes, None, scale_form)
    source = case.arrays[case.op.weight].swapaxes(1, 2)
    path = Path(case, case.op.weight, pack_pairs(source) if packed else source)
    path.chain() if weight_form == "C" else path.swap(1)
    measured, factors = path.value, (1, 1, 2 if packed else 1)
    if packed:
        path.bitcast(E2M1)
    if not computed:
        return path.reshape(*np.multiply(path.shape, factors).tolist()).done()
    by = path.constant(factors)
    path.nodes.append(helper.make_node("Shape", [measured], ["sizes"]))
    path.nodes.append(helper.make_node("Mul", ["sizes", by], ["target"]))
    return path.add("Reshape", "target").done()


def pass_of(case):
    return next(name for key, name in PASSES.items() if key in case.op.name.lower())


def check_unchanged_by_pass(case, model, feeds, **keywords):
    """Returns the session with only the pass, which must give the plain graph's bits."""
    plain = open_session(model, optimize=False, **keywords).run(None, feeds)
    session = open_session(model, passes=[pass_of(case)], **keywords)
    assert_identical(session.run(None, feeds), plain)
    assert_identical(open_session(model, **keywords).run(None, feeds), plain)
    return session, plain


PATTERNS = [
    ("FR1", build, ("routing-int8", MANY, "D", "C")),
    ("FR1", build, ("routing-int8", ONE, "TB", "C")),
    ("FR1", build, ("routing-hif8", MANY, "DB", "C")),
    ("FR2", build, ("routing-e4m3", ONE, "C", "CB")),
    ("FR2", build, ("routing-int8", ONE, "CB", "C")),
    ("FR3", build, ("routing-mxfp8", MANY, "DB", "T")),
    ("FR3", build, ("routing-mxfp4", MANY, "D", "D")),
    ("FR4", build, ("routing-mxfp8", ONE, "C", "D")),
    ("FR4", build, ("routing-mxfp4", ONE, "D", "C")),
    ("FR5", build, ("routing-mxfp8", MANY, "D", "DB")),
    ("FR5", build, ("routing-mxfp8", ONE, "CB", "CB")),
    ("FR6", with_tail, ("routing-mxfp4", MANY, "D", "D")),
    ("FR6", with_tail, ("routing-mxfp4", ONE, "C", "CB")),
    ("FR6", lambda *a: with_tail(*a, computed=True), ("routing-mxfp4", MANY, "D", "DB")),
    ("SW1", build, ("swiglu-int8", MANY, "D")),
    ("SW1", build, ("swiglu-hif8", MANY, "TB")),
    ("SW2", build, ("swiglu-e4m3", ONE, "C")),
    ("SW2", build, ("swiglu-hif8", ONE, "C")),
    ("SW3", build, ("swiglu-mxfp8", MANY, "DB", "D")),
    ("SW4", build, ("swiglu-mxfp4", ONE, "C", "C")),
    ("SW5", build, ("swiglu-mxfp8", MANY, "D", "DB")),
    ("SW6", with_tail, ("swiglu-mxfp4", MANY, "D", "DB")),
    ("SW6", lambda *a: with_tail(*a, computed=True), ("swiglu-mxfp4", ONE, "C", "D")),
    ("SW6", lambda *a: with_tail(*a, packed=False), ("swiglu-mxfp4", MANY, "D", "D")),
    ("SW6", lambda *a: with_tail(*a, packed=False), ("swiglu-hif8", MANY, "D", None)),
    ("IA1", build, ("add-hif8", MANY, "D")),
    ("IA1", build, ("add-hif8", MANY._replace(k=8), "TB")),  # M equals K
    ("IA2", build, ("add-mxfp8", MANY, "D", "D")),
    ("IA2", build, ("add-mxfp8", MANY, "DB", "DB")),
]


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(("pattern", "builder", "arguments"), PATTERNS)
def test_pattern(pattern, builder, arguments, constant, tmp_path):
    case = builder(*arguments)
    sources = [name for name in case.arrays if name.endswith("_source")]
    model, feeds = case.model(constants=sources if constant else ())
    session, plain = check_unchanged_by_pass(case, model, feeds)
    case.assert_matches(plain)

    assert [(d["pattern"], d["applied"]) for d in decisions(session, pass_of(case))] == [
        (pattern, True)
    ]
    assert len(applied(open_session(model), pass_of(case))) == 1
    left, before = ops_after(session), session.report()["ops_before"]
    assert not {"Transpose", "TransposeD"} & set(left)
    assert left.get("Bitcast") == before.get("Bitcast")
    assert left.get("Reshape", 0) == pattern.endswith("6")

    session.save(tmp_path / "saved.onnx")
    again = dougong.InferenceSession(tmp_path / "saved.onnx")
    assert not decisions(again, pass_of(case))
    assert_identical(again.run(None, feeds), plain)


def notes_of(pass_name, pattern):
    """The last line of each box of the guide's picture, by its side and name."""
    picture = ElementTree.parse(ROOT / f"docs/reference/passes/{pass_name}/{pattern}.svg")
    notes = {}
    for box in picture.findall(".//{*}g[@class='node']"):
        side, lines = box.find("{*}title").text.split("_")[0], box.findall("{*}text")
        if len(lines) > 1:
            notes[side, lines[0].text.strip(" =")] = lines[-1].text
    return notes


@pytest.mark.parametrize("pattern", sorted({row[0] for row in PATTERNS}))
def test_the_picture_has_the_shapes_and_the_flag_of_a_real_graph(pattern, tmp_path):
    _, builder, arguments = next(row for row in PATTERNS if row[0] == pattern)
    case, sizes = builder(*arguments), arguments[1]
    notes = notes_of(pass_of(case), pattern)
    onnx.save(case.model()[0], tmp_path / "model.onnx")
    letters = {"E": len(sizes[0]), "K": sizes.k, "N": sizes.n, "Kb": sizes.k // 64}
    if case.op is INPLACE_ADD:
        letters["K"], letters["M"] = case.arrays["x1_source"].shape
        letters["R"] = len(case.arrays["scale2"])

    for side, flag in [("Before", "-O0"), ("After", f"--passes={pass_of(case)}")]:
        graph = command("explain", tmp_path / "model.onnx", "--graph", flag).stdout
        shapes = dict(re.findall(r"(\w+): \w+(\[.*?\])", graph))
        operands = re.findall(r"\w+", re.search(rf"= {case.op.name}\((.*)", graph)[1])
        for name, port in zip(["w", "scale"], ports(case), strict=True):
            if (side, name) in notes:
                operand = port if port in operands else f"{port}_source"
                assert eval(notes[side, name], letters) == eval(shapes[operand])
                assert eval(notes[side, f"{name}_source"], letters) == eval(
                    shapes[f"{port}_source"]
                )
        assert (side, "w") in notes
        if case.op is not INPLACE_ADD:
            attribute, value = notes[side, "y"].split(" = ")
            assert (f"{attribute} = 1" in graph) == (value == "true") == (side == "After")


def test_a_reshape_with_a_unit_axis_is_a_swap():
    case = make_case("swiglu-int8", MANY._replace(k=1))
    case = Path(case, "weight", case.arrays["weight"].swapaxes(1, 2)).reshape(3, 1, 12).done()
    session, _ = check_unchanged_by_pass(case, *case.model())
    assert ops_after(session) == {case.op.name: 1}


def test_a_transpose_needs_no_sizes():
    case = build("swiglu-int8", MANY, "D")
    session, _ = check_unchanged_by_pass(
        case, *case.model(shapes={"weight_source": ["E", "N", "K"]})
    )
    assert applied(session, pass_of(case))


# ---- Refusals ----


def through(form_name, sizes, port, source_shape, steps):
    """The port's own elements, cut to another shape, go through `steps`."""
    case = make_case(form_name, sizes) if isinstance(form_name, str) else form_name
    return steps(Path(case, port, case.arrays[port].reshape(source_shape))).done()


def flag_already_set():
    case = make_case("swiglu-int8", MANY)
    return (
        Path(case, "weight", case.arrays["weight"])
        .swap(1)
        .done()
        .with_attributes(transpose_weight=1)
    )


def packed_along_n():
    case = build("routing-mxfp4", MANY, None, "D")
    source = pack_pairs(case.arrays["w"]).swapaxes(1, 2)
    return Path(case, "w", source).swap(1).bitcast(E2M1).reshape(3, 128, 12).done()


def tail_that_reshuffles():
    case = build("routing-mxfp4", MANY, None, "D")
    source = pack_pairs(case.arrays["w"].swapaxes(1, 2))
    return Path(case, "w", source).swap(1).bitcast(E2M1).reshape(3, 128, 12).done()


def widening_bitcast():
    case = make_case("swiglu-int8", MANY)
    path = Path(case, "weight", np.ones((3, 12, 128, 2), INT4))
    return path.swap(1).bitcast(np.dtype(np.int8)).done()


def proper_transpose():
    case = make_case("add-hif8", MANY)
    return Path(case, "x1", case.arrays["x1"].T).swap(0).done()


def swap_of_a_swap():
    case = make_case("add-hif8", MANY._replace(k=8))
    return Path(case, "x1", case.arrays["x1"].T).swap(0).swap(0).done()


def chain_before_inplace_add():
    case = make_case("add-hif8", MANY)
    return Path(case, "x1", case.arrays["x1"][None]).reshape(8, 128).swap(0).reshape(128, 8).done()


REFUSALS = {
    "flag": ("flag", flag_already_set),
    "int4": ("types", lambda: build("swiglu-int4", MANY, "D")),
    "lone reshape": (
        "proof",
        lambda: through(
            "swiglu-int8", MANY, "weight", (3, 12, 128), lambda p: p.reshape(3, 128, 12)
        ),
    ),
    "another perm": (
        "proof",
        lambda: through("swiglu-int8", MANY, "weight", (128, 3, 12), lambda p: p.swap(0)),
    ),
    "mixed experts": (
        "proof",
        lambda: through(
            "swiglu-int8",
            MANY,
            "weight",
            (3, 12, 128),
            lambda p: p.reshape(36, 128).swap(0).reshape(3, 128, 12),
        ),
    ),
    "scrambled expert": (
        "proof",
        lambda: through(
            "swiglu-int8",
            ONE,
            "weight",
            (1, 12, 128),
            lambda p: p.reshape(6, 256).swap(0).reshape(1, 128, 12),
        ),
    ),
    "scale from [N, E]": (
        "proof",
        lambda: through(
            build("routing-int8", MANY, "D"),
            MANY,
            "scale",
            (12, 3),
            lambda p: p.reshape(12, 3).swap(0).reshape(3, 12),
        ),
    ),
    "scale from [1, N, E]": (
        "proof",
        lambda: through(
            build("routing-int8", ONE, "D"),
            ONE,
            "scale",
            (1, 1, 12),
            lambda p: p.reshape(1, 12).swap(0).reshape(1, 12, 1),
        ),
    ),
    "widening bitcast": ("bitcast", widening_bitcast),
    "packed along N": ("packed-along-k", packed_along_n),
    "tail": ("tail", tail_that_reshuffles),
    "plain per-channel scale": ("pattern", lambda: build("routing-int8", MANY, "D")),
    "MX weight alone": ("pattern", lambda: build("swiglu-mxfp8", MANY, "D")),
    "MX x1 alone": ("pattern", lambda: build("add-mxfp8", MANY, "D")),
    "MX scale alone": (None, lambda: build("routing-mxfp8", MANY, None, "D")),
    "proper transpose": ("m-first", proper_transpose),
    "swap of a swap": ("evident-order", swap_of_a_swap),
    "chain before InplaceAdd": ("proof", chain_before_inplace_add),
    "x2": (None, lambda: through("add-hif8", MANY, "x2", (12, 8), lambda p: p.swap(0))),
    "x": (None, lambda: through("swiglu-int8", MANY, "x", (128, 8), lambda p: p.swap(0))),
}


def assert_refused(case, model, feeds, guard, **keywords):
    session, _ = check_unchanged_by_pass(case, model, feeds, **keywords)
    assert [d["guard"] for d in decisions(session, pass_of(case))] == ([guard] if guard else [])
    return session


@pytest.mark.parametrize("name", REFUSALS)
def test_refusal(name):
    guard, make = REFUSALS[name]
    case = make()
    session = assert_refused(case, *case.model(), guard)
    assert ops_after(session) == session.report()["ops_before"]


@pytest.mark.parametrize("value", ["w_0", "w", "scale"])
def test_both_swaps_stay_if_one_node_has_another_consumer(value):
    case = build("routing-mxfp8", MANY, "DB", "D")
    model, feeds = case.model()
    model.graph.output.append(helper.make_empty_tensor_value_info(value))
    session = assert_refused(case, model, feeds, "one-consumer")
    assert ops_after(session)["Transpose"] == 2


def test_a_source_may_have_other_consumers():
    case = build("swiglu-int8", MANY, "D")
    model, feeds = case.model()
    model.graph.output.append(helper.make_empty_tensor_value_info("weight_source"))
    assert applied(check_unchanged_by_pass(case, model, feeds)[0], pass_of(case))


def test_an_unknown_rank_or_size_proves_nothing():
    case = build("swiglu-int8", MANY, "D")
    assert_refused(case, *case.model(shapes={"x": None}), "ranks")
    case = build("swiglu-e4m3", ONE, "C")
    assert_refused(case, *case.model(shapes={"weight_source": [1, "N", "K"]}), "proof")


@pytest.mark.parametrize(
    ("make", "arguments", "fuses"),
    [
        (build, ("routing-int8", MANY, "D", "C"), False),
        (build, ("swiglu-int8", MANY, "D"), True),
        (lambda *a: with_tail(*a, computed=True), ("swiglu-mxfp4", MANY, "D", "D"), True),
    ],
)
def test_only_finalize_routing_needs_an_nd_weight(make, arguments, fuses):
    case = make(*arguments)
    name = f"{case.op.weight}_source"
    source = case.arrays[name]
    model, feeds = case.with_arrays(**{name: to_nz(source, 32)}).model()
    mark_nz(next(info for info in model.graph.input if info.name == name), source.shape)

    session, plain = check_unchanged_by_pass(case, model, feeds)
    case.assert_matches(plain)
    assert [d["guard"] for d in decisions(session, pass_of(case))] == [None if fuses else "format"]


@pytest.mark.filterwarnings("ignore::dougong.Warning")
@pytest.mark.parametrize(
    ("arguments", "target", "fuses"),
    [
        (("routing-mxfp8", MANY, "D", "D"), "Ascend950", True),
        (("routing-mxfp8", MANY, "D", "D"), "Ascend350", True),
        (("routing-mxfp8", MANY, "D", "D"), "Ascend960DT", True),
        (("routing-mxfp8", MANY, "D", "D"), "Ascend960PR", False),
        (("routing-int8", MANY, "D", "C"), "Ascend910B", False),
        (("swiglu-int8", MANY, "D"), "Ascend950", True),
        (("swiglu-int8", MANY, "D"), "Ascend350", False),
        (("swiglu-int8", MANY, "D"), "Ascend910_93", False),
        (("add-hif8", MANY, "D"), "Ascend950", True),
        (("add-hif8", MANY, "D"), "Ascend350", False),
    ],
)
def test_platforms(arguments, target, fuses):
    case = build(*arguments)
    session, _ = check_unchanged_by_pass(case, *case.model(), target=target)
    assert [d["guard"] for d in decisions(session, pass_of(case))] == [None if fuses else "target"]
