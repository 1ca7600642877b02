"""The fixtures after each of ONNX Runtime's optimiser levels and quantiser modes, against it."""

import os
from functools import partial

import onnx
import onnxruntime
import pytest
from onnxruntime.quantization import (
    CalibrationDataReader,
    QuantFormat,
    QuantType,
    quantize_dynamic,
    quantize_static,
)
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import dougong
from helpers.support import fixture_path, open_onnxruntime
from helpers.whole_models import FLOAT16, FLOAT32, QUANTIZED, assert_agrees
from zoo.workloads import ARCHITECTURE_FIXTURES, FIXTURES

WORKLOADS = {workload.name: workload for workload in (*FIXTURES, *ARCHITECTURE_FIXTURES)}
