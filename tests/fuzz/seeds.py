"""Writes the fuzzers' first inputs into a folder for each. Usage: seeds.py FOLDER"""

import io
import json
import re
import sys
import warnings
from pathlib import Path

import gguf
import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from ascend.test_transformer_passes import TABLES as CANN_TABLES
from helpers.checkpoints import FAMILIES, micro_model, write_gguf
from helpers.support import ROOT, command, parse, randn
from passes.pass_files import FUNCTION_FILES, SOUND, UNSOUND, one_rule
from passes.test_passes import TABLES
from sharding.sharding_cases import MAKERS, Draw

LARGEST_SEED = 10240


def small_model():
    """A feed-forward block, which has something for the targets' rules and for sharding."""
    return parse(
        """g (float[batch,4,8] x) => (float[batch,4,8] y) {
            up = MatMul(x, w_up)
            active = Relu(up)
            down = MatMul(active, w_down)
            sum = Add(x, down)
            normal = LayerNormalization(sum, gain, bias)
            y = Softmax(normal)
        }""",
        w_up=randn(8, 16),
        w_down=randn(16, 8),
        gain=randn(8),
        bias=randn(8, seed=1),
    )


def with_constant_operands(model, arrays):
    """All inputs but the first go into the file, where mutations reach their axes and sizes."""
    graph = model.graph
    for value, array in list(zip(graph.input, arrays, strict=False))[1:]:
        if isinstance(array, np.ndarray | np.generic):
            graph.initializer.append(numpy_helper.from_array(np.asarray(array), value.name))
            graph.input.remove(value)
    return model


def models(folder):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    for case in cases:
        if "_expanded" not in case.name:
            yield with_constant_operands(case.model, case.data_sets[0][0])
    for table in TABLES.values():
        yield from (case.model() for case in table if case.left is not None)
    for rows in CANN_TABLES.values():
        yield from (row.graph()[0] for row in rows[:3])
    for make in MAKERS.values():
        model, feeds = make(Draw(0))
        yield with_constant_operands(model, [feeds[value.name] for value in model.graph.input])

    sharded = folder / "sharded.onnx"
    command("compile", folder / "model.onnx", "--mesh", "dp=2,tp=2", "--auto", "-o", sharded)
    yield onnx.load(sharded)

    calling = parse("g (float[3] x) => (float[3] y) { y = local.Leak <alpha = 0.5> (x) }")
    function = """<domain: "local", opset_import: ["": 21]>
        Leak <alpha> (a) => (b) { b = LeakyRelu <alpha: float = @alpha> (a) }"""
    calling.functions.append(onnx.parser.parse_function(function))
    yield calling


def arrays():
    for dtype in ("?", "u1", "<i8", ">f2", "<f4", ">c8", "V2"):
        for shape, order, version in [((), "C", 1), ((0, 3), "C", 2), ((2, 3, 2), "F", 3)]:
            file = io.BytesIO()
            np.lib.format.write_array(file, np.zeros(shape, dtype, order), (version, 0))
            yield file.getvalue()


def targets():
    catalogue = json.loads((ROOT / "src/target/targets.json").read_text())
    yield from catalogue["targets"]
    yield {"name": "Common", **catalogue["common"]}
    tests = {
        "dtypes": ["float16"],
        "not_dtypes": ["int4"],
        "dtype_of": "B",
        "formats": ["ND"],
        "min_last_axis_bytes": 64,
    }
    for name, value in tests.items():
        limit = {"when": {"B": {"dtypes": ["float32"]}}, "needs": {"A": {name: value}}}
        row = {"support": "yes", "limits": [{**limit, "warning": True, "note": "why"}]}
        yield {"name": "Board", "base": "Ascend950", "l2_mib": 0.5, "operators": {"MatMul": row}}
    yield {"name": "Board", "architecture": "dav_3510", "rules": {"indice_dtype": True}}
    yield {"Switch": {"GraphFusion": {"ALL": "off", "add-layer-norm": "on"}}}


def pass_files():
    for path in sorted((ROOT / "examples/passes").glob("*.json")):
        yield json.loads(path.read_text())
    for row in [*SOUND.values(), *UNSOUND.values()]:
        yield one_rule(*row[:3])
    yield from FUNCTION_FILES
    for op in sorted(set(re.findall(r"^ *([A-Z]\w+) ", command("ops").stdout, re.MULTILINE))):
        yield one_rule(f"t = {op}(...); y = Identity(t)", "y = t")
    yield one_rule("sum = Add(a, b); y = LayerNormalization(sum, #g, _)", "y = Mul(Add(a, b), g)")
    yield one_rule("y = Relu(MatMul(x, #w))", "y = Max(MatMul(x, w), 0)", stage="lowering")


REQUESTS = [
    "tp=2\nauto",
    "dp=2,tp=4\nauto\nstrict",
    "dp=2,tp=3\nx=dp,-,-\nw_up=-,tp\nw_down=tp,-",
    "a=2,b=2,c=2\nx=a,b,c\nw_*=?,a\ny=c,?,b",
    "tp=8\n[dn]o*=-,tp,?\ngain=tp\nstrict",
]


def gguf_files(folder):
    kind = gguf.GGMLQuantizationType.Q8_0
    down = {"blk.0.ffn_down.weight": (gguf.quantize(randn(4, 32), kind), kind)}
    widened = {f"blk.0.ffn_{role}.weight": randn(32, 4) for role in ("gate", "up")}
    metadata = {"tokenizer.ggml.tokens": ["a", "<|end|>"], "tokenizer.ggml.eos_token_id": 1}
    path = folder / "model.gguf"
    for family in FAMILIES:
        yield write_gguf(micro_model(family), path, metadata=metadata).read_bytes()
    settings, tensors = {"feed_forward_length": 32}, down | widened
    yield write_gguf(micro_model("llama"), path, settings=settings, tensors=tensors).read_bytes()


def model_folders(folder):
    """As fuzz_safetensors.c takes them."""
    saved = folder / "saved"
    fp8 = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [2, 2]}}
    for family in FAMILIES:
        micro_model(family).bfloat16().save_pretrained(saved, save_original_format="qwen" in family)
        config = json.dumps(json.loads((saved / "config.json").read_text()) | fp8).encode()
        index = b'{"weight_map": {"a": "shard"}}'
        yield b"\0".join([config, index, (saved / "model.safetensors").read_bytes()])


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(small_model(), folder / "model.onnx")
    seeds = {
        "onnx": (model.SerializeToString() for model in models(folder)),
        "npy": arrays(),
        "target": [*(json.dumps(target).encode() for target in targets()), b"ALL:off\ngelu:on\n"],
        "passes": (json.dumps(file).encode() for file in pass_files()),
        "sharding": (request.encode() for request in REQUESTS),
        "gguf": gguf_files(folder),
        "safetensors": model_folders(folder),
    }
    for fuzzer, contents in seeds.items():
        (folder / fuzzer).mkdir(exist_ok=True)
        for index, content in enumerate(contents):
            if len(content) <= LARGEST_SEED:
                (folder / fuzzer / f"seed-{index}").write_bytes(content)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
