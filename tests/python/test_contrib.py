"""The fused operators that ONNX Runtime writes into files, against ONNX Runtime."""

import onnx
import pytest

import dougong
from support import (
    assert_same,
    check,
    node_model,
    open_session,
    ops_after,
    parse,
    randn,
    run_dougong,
    run_onnxruntime,
)

X, SKIP = randn(2, 3, 8), randn(2, 3, 8, seed=1)
GAMMA, BETA, BIAS = (randn(8, seed=seed) for seed in range(3))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("SimplifiedLayerNormalization", [X, GAMMA], {"domain": "", "epsilon": 0.1}),
        ("SimplifiedLayerNormalization", [X, randn(3, 8)], {"domain": "", "axis": 1}),
        ("SkipLayerNormalization", [X, SKIP, GAMMA], {}),
        ("SkipLayerNormalization", [X, SKIP[0], GAMMA, BETA, BIAS], {"epsilon": 0.1}),
        ("SkipSimplifiedLayerNormalization", [X, SKIP[:1], GAMMA, BIAS], {"epsilon": 0.1}),
        ("Gelu", [X], {}),
        ("BiasGelu", [X, BIAS], {}),
        ("FastGelu", [X], {}),
        ("FastGelu", [X, BIAS], {}),
        ("QuickGelu", [X], {}),
        ("QuickGelu", [X], {"alpha": 1.0}),
        ("FusedMatMul", [X, SKIP], {"transB": 1, "alpha": 0.5}),
        ("FusedMatMul", [X, SKIP], {"transA": 1}),
        ("FusedMatMul", [GAMMA, randn(8, 2)], {"transA": 1}),
        ("FusedMatMul", [randn(5, 2, 3, 4), randn(2, 3, 4, 6)], {"transBatchA": 1}),
        ("FusedMatMul", [randn(2, 3, 5, 4), randn(6, 2, 3, 4)], {"transB": 1, "transBatchB": 1}),
    ],
)
def test_agrees_with_onnxruntime(op, inputs, attributes):
    model, feeds = node_model(op, inputs, **{"domain": "com.microsoft", **attributes})
    check(model, feeds, oracle=run_onnxruntime)


@pytest.mark.parametrize(
    ("op", "fused"),
    [("SkipLayerNormalization", "AddLayerNorm"), ("SkipSimplifiedLayerNormalization", "AddRms")],
)
def test_skip_norm_gives_its_sum_and_is_one_step(op, fused, tmp_path):
    beta = ", beta" if fused == "AddLayerNorm" else ""
    model = parse(
        f"""g (float[B,S,8] x, float[B,S,8] skip) => (float[B,S,8] y, float[B,S,8] sum) {{
            y, "", "", sum = com.microsoft.{op}(x, skip, gamma{beta})
        }}""",
        gamma=GAMMA,
        beta=BETA,
    )
    feeds = {"x": X, "skip": SKIP}
    session = check(model, feeds, oracle=run_onnxruntime)
    assert [fused in name for name in ops_after(session)] == [True]
    session.save(tmp_path / "saved.onnx")
    assert_same(run_dougong(onnx.load(tmp_path / "saved.onnx"), feeds), session.run(None, feeds))


@pytest.mark.parametrize(
    ("op", "inputs", "outputs", "message"),
    [
        ("SkipSimplifiedLayerNormalization", [X, SKIP, GAMMA], 2, r"output 1 \(mean\) is not supp"),
        ("SkipLayerNormalization", [X[0], SKIP, GAMMA], 1, "skip has shape .* does not broadcast"),
        ("BiasGelu", [X], 1, r"\(BiasGelu\): input 1 \(B\) is missing"),
    ],
)
def test_refusals(op, inputs, outputs, message):
    with pytest.raises(dougong.Error, match=message):
        open_session(node_model(op, inputs, outputs=outputs, domain="com.microsoft")[0])
