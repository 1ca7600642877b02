"""Writes the models of this folder's README: python examples/ascend/make_models.py [FOLDER]"""

import sys
from pathlib import Path

import numpy as np
import numpy.typing as npt
import onnx
import onnx.parser
from onnx import numpy_helper

HEADER = '<ir_version: 10, opset_import: ["": 21, "dougong": 1]>'


def pattern(*shape: int) -> npt.NDArray[np.float32]:
    """Weights between -1 and 1 that no version of numpy changes."""
    return ((np.arange(np.prod(shape)) * 7 % 17 - 8) / 8).reshape(shape).astype(np.float32)


MODELS: dict[str, tuple[str, dict[str, npt.NDArray[np.generic]]]] = {
    "grouped_transpose": (
        """experts (int8[8, 64] x, float[8] x_scale, int8[2, 32, 64] stored, float[2, 32] scale)
            => (int8[8, 16] y, float[8] y_scale) {
            [turn] weight = Transpose<perm = [0, 2, 1]>(stored)
            [experts] y, y_scale = dougong.GroupedMatmulSwigluQuantV2<quant_dtype = 2>(
                x, x_scale, group_ends, weight, scale)
        }""",
        {"group_ends": np.array([3, 8], np.int64)},
    ),
    "fractal_nz": (
        """tiles () => (float[2, 2, 16, 4] tiled) {
            [tile] tiled = dougong.TransData<src_format = "ND", dst_format = "FRACTAL_NZ_C0_4">(
                matrix)
        }""",
        {"matrix": np.add.outer(100 * np.arange(1, 21), np.arange(1, 7)).astype(np.float32)},
    ),
    "platform_rules": (
        """diagonal (bfloat16[4] x) => (bfloat16[4, 4] y) {
            [spread] y = dougong.Diag(x)
        }""",
        {},
    ),
    "add_layer_norm": (
        """block (float16[4096, 5120] x, float16[5120] gamma, float16[5120] beta)
            => (float16[4096, 5120] y, float16[4096, 5120] sum) {
            [attention] attended = Tanh(x)
            [embedding] residual = Relu(x)
            [add] sum = Add(attended, residual)
            [norm] y = LayerNormalization(sum, gamma, beta)
        }""",
        {},
    ),
    "feed_forward": (
        """feed_forward (float[8, 16] x) => (float[8, 16] y) {
            [up] wide = MatMul(x, w_up)
            [activate] active = Gelu(wide)
            [down] y = MatMul(active, w_down)
        }""",
        {"w_up": pattern(16, 64), "w_down": pattern(64, 16)},
    ),
}


def main() -> None:
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
    for name, (graph, weights) in MODELS.items():
        model = onnx.parser.parse_model(HEADER + graph)
        model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
        onnx.save(model, folder / f"{name}.onnx")


if __name__ == "__main__":
    main()
