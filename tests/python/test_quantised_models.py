"""The fixtures as each of ONNX Runtime's quantisers rewrites them, against ONNX Runtime."""

import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import dougong
from bench.workloads import ARCHITECTURE_FIXTURES, FIXTURES
from support import open_onnxruntime
from whole_models import FLOAT32, QUANTIZED, assert_agrees, fixture_path

WORKLOADS = {workload.name: workload for workload in (*FIXTURES, *ARCHITECTURE_FIXTURES)}


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, workload):
        self.batches = iter([workload.example()])

    def get_next(self):
        return next(self.batches, None)


def dynamic(workload, path):
    quantization.quantize_dynamic(fixture_path(workload), path)


def dynamic_per_channel(workload, path):
    quantization.quantize_dynamic(fixture_path(workload), path, per_channel=True)


def qdq(workload, path):
    quantization.quantize_static(
        onnx.load(fixture_path(workload)),
        path,
        Calibration(workload),
        op_types_to_quantize=["MatMul", "Gemm", "Conv"],
    )


def int4(workload, path):
    quantizer = MatMulNBitsQuantizer(onnx.load(fixture_path(workload)), block_size=16)
    quantizer.process()
    onnx.save(quantizer.model.model, path)


# The quantiser, the model, an operator that it must write, and the tolerance.
CASES = [
    (dynamic, "bert-dynamo-sdpa", "MatMulInteger", QUANTIZED),
    (dynamic_per_channel, "bert-torchscript-eager", "MatMulInteger", QUANTIZED),
    (dynamic, "gpt2-torchscript", "MatMulInteger", QUANTIZED),
    (dynamic, "llama-torchscript", "MatMulInteger", QUANTIZED),
    (qdq, "bert-torchscript-eager", "QuantizeLinear", QUANTIZED),
    (qdq, "resnet-torchscript", "QuantizeLinear", QUANTIZED),
    (int4, "llama-dynamo", "MatMulNBits", FLOAT32),  # only the weights are rounded
]


@pytest.mark.parametrize(("quantize", "name", "op", "tolerance"), CASES)
def test_a_quantized_model_agrees(quantize, name, op, tolerance, tmp_path):
    workload, path = WORKLOADS[name], tmp_path / "quantized.onnx"
    quantize(workload, path)
    assert op in {node.op_type for node in onnx.load(path).graph.node}

    oracle = open_onnxruntime(path, exact_int8=op == "MatMulInteger")
    for optimize in (True, False):
        session = dougong.InferenceSession(path, optimize=optimize)
        for shape in [(1, 1), (3, 7), (2, 40)]:
            assert_agrees(session, oracle, workload, workload.feeds(*shape), tolerance)
