"""For the suites that write their graphs in ONNX's text syntax."""

import numpy as np

HEADER = '<ir_version: 10, opset_import: ["": 21, "dougong": 1, "com.microsoft": 1]>'


def random_floats(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)
