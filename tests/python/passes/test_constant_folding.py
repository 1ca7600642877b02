import json

import numpy as np
import onnx
import pytest

import dougong
from helpers.support import (
    applied,
    check,
    command,
    open_session,
    ops_after,
    parse,
    randn,
    refused_by,
)

PASS = "constant-folding"


def test_a_chain_folds_in_one_go():
    model = parse(
        """g (float[3,2] x) => (float[3,2] y) {
            t = Transpose(w)  s = Shape(t)  r = Reshape(w, s)
            top, bottom = Split<axis=1, num_outputs=2>(r)
            e = Exp(bottom)  y = Add(x, e)
        }""",
        w=randn(2, 3),
    )
    session = check(model, {"x": randn(3, 2)}, passes=[PASS])
    assert ops_after(session) == {"Add": 1}


@pytest.mark.parametrize(("budget", "refusals"), [(1000, ["budget"]), (40000, [])])
def test_the_budget_limits_growth(budget, refusals):
    model = parse(
        "g (float[100] x) => (float[100,100] y) { big = Expand(w, s) y = Add(x, big) }",
        w=randn(100),
        s=np.array([100, 100]),
    )
    session = check(model, {"x": randn(100)}, passes=[PASS], options={"fold_budget": budget})
    assert refused_by(session, PASS) == refusals


def test_a_default_is_no_constant():
    model = parse("g (float[2] w) => (float[2] y) { y = Neg(w) }", w=randn(2))
    session = check(model, {"w": randn(2, seed=1)})
    assert not applied(session, PASS)
    np.testing.assert_array_equal(session.run(None, {})[0], -randn(2))


def test_a_node_that_fails_is_left_for_the_run_to_report():
    model = parse(
        "g () => (int32[30] y) { y = Div(a, b) }", a=np.ones(30, np.int32), b=np.zeros(30, np.int32)
    )
    session = open_session(model)
    assert refused_by(session, PASS) == ["computes"]
    with pytest.raises(dougong.Error, match=r'node "y" \(Div\)'):
        session.run(None, {})


def test_an_intermediate_lasts_until_its_last_reader_is_folded():
    model = parse(
        """g (float[50] x) => (float[50] y, float[50] c) {
            a = Neg(w)  b = Exp(a)  c = Mul(b, b)  d = Sub(c, a)  e = Add(x, b)  y = Add(e, d)
        }""",
        w=randn(50),
    )
    assert ops_after(check(model, {"x": randn(50)}, passes=[PASS])) == {"Add": 2}


def test_a_chain_does_not_hold_all_of_its_intermediates(tmp_path):
    def peak_mib(length):
        chain = " ".join(f"v{i + 1} = Identity(v{i})" for i in range(length))
        model = parse(f"g () => (float[] v{length}) {{ v0 = Neg(w) {chain} }}", w=randn(1 << 18))
        onnx.save(model, tmp_path / "chain.onnx")
        done = command("bench", tmp_path / "chain.onnx", "--runs", 1, "--json")
        return json.loads(done.stdout)["peak_rss_mib"]

    assert peak_mib(400) < peak_mib(1) + 50
