import numpy as np
import pytest

import dougong
from support import applied, check, open_session, ops_after, parse, randn, refused_by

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
