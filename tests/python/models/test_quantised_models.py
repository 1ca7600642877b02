"""The fixtures as each of ONNX Runtime's quantisers rewrites them, against ONNX Runtime."""

import re

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import dougong
from helpers.support import (
    command,
    fixture_path,
    open_onnxruntime,
    ops_after,
    parse,
    randn,
    refused_by,
)
from helpers.whole_models import FLOAT32, QUANTIZED, Calibration, assert_agrees
from passes.tables.quantised import DYNAMIC, codes
from zoo.workloads import ARCHITECTURE_FIXTURES, FIXTURES

WORKLOADS = {workload.name: workload for workload in (*FIXTURES, *ARCHITECTURE_FIXTURES)}


def dynamic(workload, path):
    quantization.quantize_dynamic(fixture_path(workload.name), path)


def dynamic_per_channel(workload, path):
    quantization.quantize_dynamic(fixture_path(workload.name), path, per_channel=True)


def qdq(workload, path):
    quantization.quantize_static(
        onnx.load(fixture_path(workload.name)),
        path,
        Calibration(workload.example()),
        op_types_to_quantize=["MatMul", "Gemm", "Conv"],
    )


def qoperator(workload, path):
    quantization.quantize_static(
        onnx.load(fixture_path(workload.name)),
        path,
        Calibration(workload.example()),
        quant_format=quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QUInt8,  # with int8, ONNX Runtime's sums may saturate
    )


def int4(workload, path):
    quantizer = MatMulNBitsQuantizer(onnx.load(fixture_path(workload.name)), block_size=16)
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
    (qoperator, "resnet-torchscript", "QLinearAdd", QUANTIZED),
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


@pytest.mark.parametrize(("quantize", "products"), [(dynamic, 8), (qdq, 10), (int4, 8)])
def test_a_quantized_bert_is_fused_and_verified(quantize, products, tmp_path):
    workload, path = WORKLOADS["bert-torchscript-opset14"], tmp_path / "quantized.onnx"
    quantize(workload, path)
    session = dougong.InferenceSession(path)
    left = ops_after(session)
    assert left["Linear"] == products
    assert not {"MatMulInteger", "MatMulNBits", "ReduceMean", "Erf"} & set(left)
    # The sums over the keys, of which there may be any number, stay in float32.
    assert left.get("MatMul", 0) == refused_by(session, "dequantize-late").count("exact-sums")
    assert quantize is qdq or left["FusedAttention"] == 2  # QDQ rounds inside the attention

    np.savez(tmp_path / "feeds.npz", **workload.feeds(3, 40))
    assert "within 0.0001" in command("run", path, "-i", tmp_path / "feeds.npz", "--verify").stdout


def test_verification_survives_flipped_roundings_but_not_a_larger_difference(tmp_path):
    """A float product comes first, whose last bits the tuned kernel changes."""
    body = f"x = MatMul(given, first); {DYNAMIC}".replace(";", "\n")
    weights = {"w": codes(512, 8, dtype=np.int8), "ws": np.float32(1), "wz": np.int8(0)}
    model = parse(f"g (float[1024,64] given) => (y) {{ {body} }}", weights, first=randn(64, 512))
    onnx.save(model, tmp_path / "model.onnx")
    verify = ["run", tmp_path / "model.onnx", "--random", "--verify"]
    assert "relative error 0, within 0.0001" in command(*verify).stdout

    said = command(*verify, "--option", "verify_tolerance=1e-9", status=1).stderr
    assert float(re.search(r"relative error ([^)]+)", said)[1]) > 1e-4
    assert "MatMul's" in said
