"""One array as an input and as an output."""

import itertools

import numpy as np
import pytest

import dougong
from helpers.support import assert_identical, open_session, parse, randn

GRAPHS = {
    "in place": "p = Neg(a)  q = Abs(b)",
    "read later": "p = Neg(a)  t = Add(p, a)  q = Mul(t, b)",
    "read later through a view": "v = Flatten(a)  p = Neg(a)  q = MatMul(p, v)",
    "read twice": "p = Add(a, a)  q = Sub(b, p)",
    "not in place": "p = Transpose(a)  q = MatMul(a, b)",
    "given out": "p = Identity(a)  q = Identity(b)",
    "one given out": "p = Identity(a)  q = Neg(a)",
    "one result twice": "p = Add(a, b)  q = Identity(p)",
    "a chain": "t = Relu(a)  p = Softmax(t)  q = MatMul(p, b)",
    "sized by data": "s = Abs(shape)  t = Reshape(a, s)  p = Neg(t)  q = Add(p, b)",
    "sized by data, read later": "s = Abs(shape)  t = Reshape(a, s)  p = Neg(t)  q = Mul(p, a)",
}


def open_graph(name, **keywords):
    inputs = "float[40,40] a, float[40,40] b, int64[2] shape"
    return open_session(parse(f"g ({inputs}) => (p, q) {{ {GRAPHS[name]} }}"), **keywords)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("name", GRAPHS)
def test_any_output_may_have_any_inputs_memory(name, optimize):
    session = open_graph(name, optimize=optimize)
    for b, (p, q) in itertools.product(range(2), itertools.permutations(range(4), 2)):
        arrays = list(randn(4, 40, 40))
        feeds = {"a": arrays[0], "b": arrays[b], "shape": [40, 40]}
        expected = session.run(None, feeds)
        session.run(None, feeds, out={"p": arrays[p], "q": arrays[q]})
        assert_identical([arrays[p], arrays[q]], expected)


def test_a_result_of_another_shape_leaves_the_input_alone():
    a = randn(40, 40)
    feeds = {"a": a, "b": np.zeros((40, 40), np.float32), "shape": [40, 40]}
    text = "g (float[40,40] a, float[40,40] b, int64[2] shape) => (p) "
    session = open_session(parse(text + "{ t = Reshape(a, shape)  p = Neg(t) }"))
    with pytest.raises(dougong.Error, match=r'output "p" is .*\[20, ?80\], but the array'):
        session.run(None, feeds | {"shape": [20, 80]}, out={"p": a})
    assert_identical([a], [randn(40, 40)])
