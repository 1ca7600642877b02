"""Each rule is right: for random shapes and mappings, the sharded result equals the unsharded one.

Extents are small, so that blocks are often uneven and sometimes empty.
"""

import re
import zlib

import numpy as np
import pytest
from onnx import numpy_helper

import dougong
from dougong._library import call_for_text, lib
from helpers.sharded import run_sharded
from helpers.support import TOLERANCES, assert_same, run_dougong
from sharding.sharding_cases import ELEMENTWISE, MAKERS, SHORTHAND, Draw

MESHES = [[2], [3], [4], [2, 2], [2, 3]]
NEVER_CUT = {"ConstantOfShape", "Diag", "Range", "MelWeightMatrix"}
NEVER_CUT |= {"HannWindow", "HammingWindow", "BlackmanWindow"}


def random_mapping(draw, rank, mesh):
    mapping = [-1] * rank
    for mesh_axis in range(len(mesh) if rank else 0):
        mapping[draw.axis(rank)] = mesh_axis
    return mapping


def cuts_the_node(model, mesh, name, mapping, is_output):
    result = dougong.spmd.infer(model.SerializeToString(), mesh, {name: mapping}, is_output)
    return any(mesh_axis >= 0 for axes in result["mappings"].values() for mesh_axis in axes)


def make_constant(model, feeds, name):
    (declared,) = (value for value in model.graph.input if value.name == name)
    model.graph.initializer.append(numpy_helper.from_array(feeds.pop(name), name))
    model.graph.initializer[-1].metadata_props.extend(declared.metadata_props)
    model.graph.input.remove(declared)


def make_symbolic(model, extent):
    for value in model.graph.input:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_value == extent:
                dim.dim_param = "N"


def rounding_of_partial_sums(y):
    """Each is rounded to y's dtype, and may be as large as any element."""
    if y.dtype not in TOLERANCES:
        return 0
    return TOLERANCES[y.dtype] * float(np.abs(y[np.isfinite(y)]).max(initial=0))


def check_one_case(make, draw):
    """Returns whether the rule lets the first annotation cut the node."""
    model, feeds = make(draw)
    expected = run_dougong(model, feeds, threads=1, optimize=False)
    outputs = {value.name: y for value, y in zip(model.graph.output, expected, strict=True)}
    tensors = feeds | outputs
    mesh = draw.one_of(MESHES)
    names = [draw.one_of(list(tensors)) for _ in range(draw.integer(1, 3))]
    mappings = {name: random_mapping(draw, tensors[name].ndim, mesh) for name in names}
    is_cut = cuts_the_node(model, mesh, names[0], mappings[names[0]], names[0] in outputs)

    if len(feeds) > 1 and draw.flag():
        make_constant(model, feeds, draw.one_of(list(feeds)))
    if draw.integer(0, 2) == 0:
        make_symbolic(model, draw.integer(1, 6))
    axes = {f"m{mesh_axis}": size for mesh_axis, size in enumerate(mesh)}
    shard = {
        name: ",".join("-" if mesh_axis < 0 else f"m{mesh_axis}" for mesh_axis in mapping)
        for name, mapping in mappings.items()
    }
    print(f"mesh {axes}, shard {shard}, shapes", {name: x.shape for name, x in tensors.items()})
    actual = run_sharded(model, feeds, axes, shard, optimize=draw.flag())
    for y, wanted in zip(actual, expected, strict=True):
        assert_same(y, wanted, atol=rounding_of_partial_sums(wanted))
    return is_cut


@pytest.mark.filterwarnings("ignore:.*a pass removed the tensor")
@pytest.mark.parametrize(
    ("op", "make"), [*MAKERS.items(), *SHORTHAND.items()], ids=[*MAKERS, *SHORTHAND]
)
def test_the_sharded_result_equals_the_unsharded_one(op, make):
    draw = Draw(zlib.crc32(op.encode()))
    n_cases = 4 if op in ELEMENTWISE else 40 if "Grouped" in op else 12
    were_cut = [check_one_case(make, draw) for _ in range(n_cases)]
    if op in NEVER_CUT:
        assert not any(were_cut)
    else:  # a case that cuts nothing proves nothing
        assert any(were_cut) or any(check_one_case(make, draw) for _ in range(50))


@pytest.fixture(scope="module")
def entries():
    """What `dougong ops NAME` says of each operator."""

    def describe(name):
        return call_for_text(lib.dg_describe_ops, name)

    names = [line.split()[0] for line in describe(None).splitlines()]
    # Names that differ only in case share a page.
    pages = "\n".join(describe(name.encode()) for name in names)
    return re.split(r"^(?=\w+ \(\S+, from opset)", pages, flags=re.M)[1:]


def test_every_operator_has_a_rule_or_says_why_not(entries):
    says_enough = re.compile(r"\nSharding\n  (?!No rule\.)").search
    assert len(entries) > len(MAKERS)
    assert [entry.split()[0] for entry in entries if not says_enough(entry)] == []


def test_every_rule_is_tested(entries):
    has_rule = re.compile(r"\nSharding\n(?!  No rule)").search
    # No file can have a lowered operator. Its rule serves unread-rows, whose tests cover it.
    readable = [entry for entry in entries if not re.match(r"\w+ \(dougong\.cpu,", entry)]
    assert {entry.split()[0] for entry in readable if has_rule(entry)} == set(MAKERS)
