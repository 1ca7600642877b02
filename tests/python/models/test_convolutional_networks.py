"""Small networks with the layers of real ones, in float32 and quantised, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import dougong
from helpers.support import check, open_onnxruntime, ops_after, parse, randn, run_onnxruntime
from helpers.whole_models import Calibration


def network(inputs, body, constants=None, **shapes):
    weights = {
        name: randn(*shape, seed=seed) / np.prod(shape[1:], dtype=np.float32) ** 0.5
        for seed, (name, shape) in enumerate(shapes.items())
    }
    return parse(f"g ({inputs}) => (float[?,?,?,?] y) {{ {body} }}", weights | (constants or {}))


def test_a_detector_is_channels_last_from_its_stem_to_its_result():
    model = network(
        "float[1,3,H,W] x",
        """a = Conv<pads=[1,1,1,1], strides=[2,2]>(x, stem)  b = HardSwish(a)
        c = Conv<pads=[2,2,2,2], strides=[2,2], group=24>(b, depthwise)
        mean = GlobalAveragePool(c)  e = Conv(mean, excite)  gate = HardSigmoid(e)  d = Mul(c, gate)
        up = Resize(d, "", twice)  both = Concat<axis=1>(up, b)
        f = Conv<pads=[1,1,1,1]>(both, winograd)
        g = ConvTranspose<strides=[2,2], group=2>(f, grouped)
        h = BatchNormalization(g, scale, shift, shift, variance)  i = Relu(h)
        j = ConvTranspose<strides=[2,2]>(i, last)  y = Sigmoid(j)""",
        {"twice": np.float32([1, 1, 2, 2]), "variance": randn(14) ** 2 + 1},
        stem=(24, 3, 3, 3),
        depthwise=(24, 1, 5, 5),
        excite=(24, 24, 1, 1),
        winograd=(20, 48, 3, 3),
        grouped=(20, 7, 2, 2),
        scale=(14,),
        shift=(14,),
        last=(14, 1, 2, 2),
    )
    session = check(model, {"x": randn(1, 3, 44, 76)}, oracle=run_onnxruntime, atol=1e-4)
    assert ops_after(session)["Transpose"] == 1
    assert "BatchNormalization" not in ops_after(session)


@pytest.mark.parametrize("codes", [quantization.QuantType.QInt8, quantization.QuantType.QUInt8])
@pytest.mark.parametrize("form", list(quantization.QuantFormat))
def test_a_quantised_residual_network_stays_in_8_bits(codes, form, tmp_path):
    model = network(
        "float[2,3,21,18] x",
        """a = Conv<pads=[1,1,1,1]>(x, stem, bias)  b = Relu(a)
        c = Conv<pads=[1,1,1,1], strides=[2,2]>(b, down, bias)  d = Relu(c)
        e = Conv(d, pointwise, bias)  f = Add(e, d)  g = Relu(f)
        h = Conv<pads=[1,1,1,1], group=64>(g, depthwise, bias)
        y = Conv<pads=[2,2,2,2], dilations=[2,2], group=2>(h, grouped, bias)""",
        stem=(64, 3, 3, 3),
        down=(64, 64, 3, 3),
        pointwise=(64, 64, 1, 1),
        depthwise=(64, 1, 3, 3),
        grouped=(64, 32, 3, 3),
        bias=(64,),
    )
    feeds, path = {"x": randn(2, 3, 21, 18)}, tmp_path / "quantised.onnx"

    model.ir_version = min(model.ir_version, 10)
    quantization.quantize_static(
        model,
        path,
        Calibration(feeds),
        form,
        per_channel=True,
        activation_type=codes,
        reduce_range=True,
    )
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(path).graph.node}

    session = dougong.InferenceSession(path)
    left = ops_after(session)
    assert left["QuantizedConv"] == (3 if form == quantization.QuantFormat.QDQ else 5)
    assert left["QuantizedAdd"] == 1
    assert left["Transpose"] <= 2

    [actual], [expected] = session.run(None, feeds), open_onnxruntime(path).run(None, feeds)
    steps = np.abs(actual - expected) / (np.ptp(expected) / 255)
    assert steps.max() < 2.5
    assert np.mean(steps > 0.5) < 0.05
