"""Writes model.onnx, which has something for each pass file in this folder."""

from pathlib import Path

import onnx

SOURCE = """
<ir_version: 10, opset_import: ["": 21]>
activations (float[batch, 4] x) => (float[batch, 4] y)
    <float[4] bias = {0.5, -1, 2, 0}, float zero = {0}, float three = {3}, float six = {6}>
{
    biased = Add(x, bias)
    leaky = LeakyRelu<alpha = 0.2>(biased)
    shifted = Add(leaky, three)
    gate = Clip(shifted, zero, six)
    product = Mul(leaky, gate)
    y = Div(product, six)
}
"""

if __name__ == "__main__":
    model = onnx.parser.parse_model(SOURCE)
    for node in model.graph.node:
        node.name = node.output[0]
    onnx.save(model, Path(__file__).with_name("model.onnx"))
