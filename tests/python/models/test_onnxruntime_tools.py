"""The fixtures after each of ONNX Runtime's optimiser levels and quantiser modes, against it."""

import onnx
import onnxruntime
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model

import dougong
from helpers.support import applied, fixture_path, open_onnxruntime
from helpers.whole_models import FLOAT16, FLOAT32, QUANTIZED, Calibration, assert_agrees
from zoo.workloads import ARCHITECTURE_FIXTURES, FIXTURES

WORKLOADS = {workload.name: workload for workload in (*FIXTURES, *ARCHITECTURE_FIXTURES)}


def optimised(path, level, folder):
    """The blocked layout of float convolutions, which suits one processor only, is left out."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(folder / f"{level}.onnx")
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    onnxruntime.InferenceSession(path, options, disabled_optimizers=["NchwcTransformer"])
    return options.optimized_model_filepath


def assert_runs_alike(workload, path, tolerance):
    session = dougong.InferenceSession(path, threads=1)
    oracle = open_onnxruntime(path)
    assert_agrees(session, oracle, workload, workload.example(), tolerance, steps=2)


@pytest.mark.parametrize(
    "level", ["ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_LAYOUT", "ORT_ENABLE_ALL"]
)
@pytest.mark.parametrize("name", WORKLOADS)
def test_an_optimised_model(name, level, tmp_path):
    path = optimised(fixture_path(name), level, tmp_path)
    assert_runs_alike(WORKLOADS[name], path, FLOAT16 if "float16" in name else FLOAT32)


def dynamic(weights, **settings):
    def quantise(model, path, _):
        quantization.quantize_dynamic(model, path, weight_type=weights, **settings)

    return quantise


def static(activations, weights, **settings):
    def quantise(model, path, workload):
        types = {"activation_type": activations, "weight_type": weights}
        quantization.quantize_static(
            model, path, Calibration(workload.example()), **types, **settings
        )

    return quantise


def weight_only(**settings):
    def quantise(model, path, _):
        quantiser = MatMulNBitsQuantizer(model, block_size=16, **settings)
        quantiser.process()
        onnx.save(quantiser.model.model, path)

    return quantise


INT8, UINT8 = QuantType.QInt8, QuantType.QUInt8
# Without VNNI, ONNX Runtime's sums saturate unless int8 weights keep to 7 bits.
NARROW = {"reduce_range": True}
OPERATORS = {"quant_format": QuantFormat.QOperator}
MODES = {
    "dynamic int8": dynamic(INT8, **NARROW),
    "dynamic uint8 per channel": dynamic(UINT8, per_channel=True),
    "QDQ int8": static(INT8, INT8, **NARROW),
    "QDQ uint8 per channel": static(UINT8, INT8, per_channel=True, **NARROW),
    "QDQ int16": static(QuantType.QUInt16, QuantType.QInt16),
    "QDQ int4": static(INT8, QuantType.QInt4, per_channel=True),
    "QDQ contrib": static(UINT8, UINT8, extra_options={"UseQDQContribOps": True}),
    "QOperator uint8": static(UINT8, UINT8, **OPERATORS),
    "QOperator int8 per channel": static(INT8, INT8, per_channel=True, **OPERATORS, **NARROW),
    "weights int4": weight_only(op_types_to_quantize=("MatMul", "Gather")),
    "weights int8": weight_only(bits=8, is_symmetric=True),
    "weights int4 QDQ": weight_only(quant_format=QuantFormat.QDQ),
}
QUANTISED_MODELS = [  # of opsets 14 to 23
    "bert-torchscript-opset14",
    "bert-dynamo-eager",
    "gpt2-torchscript",
    "llama-opset23",
    "mixtral-dynamo-top2",
    "resnet-torchscript",
    "t5-decoder",
    "vit-dynamo",
    "whisper-encoder",
]
BROKEN = {  # by the quantiser
    # It raises the opset without converting the nodes.
    ("bert-torchscript-opset14", "weights int4"),
    ("bert-torchscript-opset14", "weights int4 QDQ"),
    # It takes ONNX's Attention for its own, and then cannot load what it wrote.
    ("llama-opset23", "dynamic int8"),
    ("llama-opset23", "dynamic uint8 per channel"),
    # The mask's range gives the softmax a scale of infinity, so its result is NaN as an integer.
    ("bert-torchscript-opset14", "QOperator int8 per channel"),
}


@pytest.mark.parametrize(
    ("name", "mode"),
    [(name, mode) for name in QUANTISED_MODELS for mode in MODES if (name, mode) not in BROKEN],
)
def test_a_quantised_model_before_and_after_the_optimiser(name, mode, tmp_path):
    workload, path = WORKLOADS[name], tmp_path / "quantised.onnx"
    MODES[mode](onnx.load(fixture_path(name)), path, workload)
    assert_runs_alike(workload, path, FLOAT32 if mode.startswith("weights") else QUANTIZED)
    for level in ("ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL"):
        assert_runs_alike(workload, optimised(path, level, tmp_path), QUANTIZED)


@pytest.mark.parametrize("quant_type", [MatMulBnb4Quantizer.FP4, MatMulBnb4Quantizer.NF4])
@pytest.mark.parametrize("name", ["bert-dynamo-eager", "llama-torchscript"])
def test_a_model_in_the_types_of_bitsandbytes(name, quant_type, tmp_path):
    quantiser = MatMulBnb4Quantizer(onnx.load(fixture_path(name)), quant_type, block_size=16)
    quantiser.process()
    assert "MatMulBnb4" in operators_of(quantiser.model.model)
    onnx.save(quantiser.model.model, tmp_path / "quantised.onnx")
    assert_runs_alike(WORKLOADS[name], tmp_path / "quantised.onnx", FLOAT32)


# ---- onnxruntime.transformers.optimizer ----

FUSED_BERT = "bert-torchscript-eager"  # in the others it does not recognise the attention


def operators_of(model):
    return {node.op_type for node in model.graph.node}


def transformed(name, **settings):
    config, family = WORKLOADS[name].config, WORKLOADS[name].family
    options = FusionOptions(family)
    vars(options).update(settings)
    sizes = config["num_attention_heads"], config["hidden_size"]
    return optimize_model(str(fixture_path(name)), family, *sizes, options, opt_level=0)


@pytest.mark.parametrize("form", ["float32", "float16", "int8", "uint8 per channel"])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (FUSED_BERT, {}),
        (FUSED_BERT, {"attention_mask_format": 0}),  # lengths
        (FUSED_BERT, {"attention_mask_format": 2}),  # the mask itself
        (FUSED_BERT, {"use_multi_head_attention": True, "enable_gelu_approximation": True}),
        *((name, {}) for name in ("bert-dynamo-sdpa", "gpt2-torchscript", "vit-dynamo")),
    ],
)
def test_a_model_from_the_transformers_optimiser(name, settings, form, tmp_path):
    model, path = transformed(name, **settings), tmp_path / "model.onnx"
    if form == "float16":
        model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(str(path))
    if "int8" in form:
        types = {"extra_options": {"DefaultTensorType": onnx.TensorProto.FLOAT}}
        weights = {"weight_type": UINT8, "per_channel": True} if "uint8" in form else NARROW
        quantization.quantize_dynamic(path, path, **weights, **types)
    if name == FUSED_BERT and "use_multi_head_attention" not in settings:
        fused = {"Q" * ("int8" in form) + op for op in ("Attention", "EmbedLayerNormalization")}
        assert fused <= operators_of(onnx.load(path))
    tolerance = {"float32": FLOAT32, "float16": FLOAT16}.get(form, QUANTIZED)
    assert_runs_alike(WORKLOADS[name], path, tolerance)


def test_a_fused_bert_gets_the_fusions_of_its_export():
    fused = dougong.InferenceSession(transformed(FUSED_BERT).model.SerializeToString())
    exported = dougong.InferenceSession(fixture_path(FUSED_BERT))
    for name in ("matmul-merge", "matmul-epilogue", "add-layer-norm"):
        assert len(applied(fused, name)) >= len(applied(exported, name)) > 0, name
