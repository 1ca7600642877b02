"""Folders that ONNX Runtime GenAI's builder makes of tiny models, against GenAI itself."""

import functools
import importlib
import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import dougong
from helpers.checkpoints import decoder_feeds
from helpers.sharded import Mesh
from helpers.support import MAY_SKIP, assert_same

require = pytest.importorskip if MAY_SKIP else importlib.import_module
torch, transformers, genai = map(require, ("torch", "transformers", "onnxruntime_genai"))

VOCABULARY, SWITCH = 120, 32
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
LONG_ROPE = {"type": "longrope", "short_factor": [1.5] * 8, "long_factor": [4.0] * 8}
FAMILIES = {
    "Llama": {},
    "Qwen3": {"head_dim": 32},  # norms between its QKV and its attention
    "Gemma2": {"head_dim": 16, "sliding_window": 8, "attn_logit_softcapping": 1.0},
    "Phi": {"partial_rotary_factor": 0.5, "hidden_size": 128},  # attention beside the MLP
    "Phi3": {"original_max_position_embeddings": SWITCH, "rope_parameters": LONG_ROPE},
    "GptOss": {"head_dim": 16, "sliding_window": 8, **EXPERTS},
    "GraniteMoe": {"attention_multiplier": 0.2, **EXPERTS},
}
TOKENS = np.random.default_rng(0).integers(3, VOCABULARY, 70).tolist()


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    from tokenizers import Tokenizer, models

    import zoo.genai

    @functools.cache
    def folder_of(family, precision="fp32", *options):
        source = tmp_path_factory.mktemp(family)
        torch.manual_seed(0)
        config = getattr(transformers, f"{family}Config")(**SIZES | FAMILIES[family])
        model = transformers.AutoModelForCausalLM.from_config(config)
        for parameter in model.parameters():  # so that no bias is 0, and no gain is 1
            parameter.data += torch.randn_like(parameter) / 10
        model.save_pretrained(source)
        words = Tokenizer(models.WordLevel({str(i): i for i in range(VOCABULARY)}, "0"))
        transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(source)
        zoo.genai.build(source, source / "genai", precision, *options)
        return source / "genai"

    return folder_of


def genai_logits(folder, tokens):
    model = genai.Model(str(folder))
    generator = genai.Generator(model, genai.GeneratorParams(model))
    generator.append_tokens(np.array(tokens))
    return generator.get_output("logits")[0]


def logits_of(folder, tokens, **keywords):
    return dougong.LanguageModel(folder, **keywords).sequence().extend(tokens, logits="all")


def edited(folder, copy, *, graph=lambda _: None, config=lambda _: None):
    shutil.copytree(folder, copy, dirs_exist_ok=True)
    model = onnx.load(copy / "model.onnx", load_external_data=False)
    graph(model.graph)
    onnx.save(model, copy / "model.onnx")
    settings = json.loads((copy / "genai_config.json").read_text())
    config(settings)
    (copy / "genai_config.json").write_text(json.dumps(settings))
    return copy


def nodes_of(graph, op):
    return [node for node in graph.node if node.op_type == op]


@pytest.mark.parametrize("family", FAMILIES)
def test_float32(build, family):
    """In one piece, and in a batch where the pieces differ. Phi-3 changes its angles on the way."""
    folder = build(family)
    long, short = genai_logits(folder, TOKENS), genai_logits(folder, TOKENS[40:49])
    assert_same(logits_of(folder, TOKENS), long, atol=1e-4)

    model = dougong.LanguageModel(folder)
    first, second = model.sequence(), model.sequence()
    step = model.step([(first, TOKENS[:20]), (second, TOKENS[40:48])])
    assert_same(step[1], short[-2], atol=1e-4)
    step = model.step([(second, TOKENS[48:49]), (first, TOKENS[20:-1])])
    assert_same(step, np.stack([short[-1], long[-2]]), atol=1e-4)
    assert_same(first.extend(TOKENS[-1:]), long[-1], atol=1e-4)


@pytest.mark.parametrize("family", ["Gemma2", "GraniteMoe"])
def test_int4_in_float32_arithmetic(build, family):
    folder = build(family, "int4", "int4_accuracy_level=1")
    assert_same(logits_of(folder, TOKENS, cache="float32"), genai_logits(folder, TOKENS), atol=1e-4)


@pytest.mark.parametrize("options", [(), ("use_qdq=true",)])
def test_int4(build, options):
    """GenAI then rounds its activations, and Dougong its cache too."""
    folder = build("Llama", "int4", *options)
    expected = genai_logits(folder, TOKENS)
    assert np.abs(logits_of(folder, TOKENS) - expected).mean() < 0.03 * expected.std()


def test_genai_itself_runs_on_dougong(build, tmp_path):
    script = f"""
import numpy as np, onnxruntime_genai as genai
model = genai.Model({str(build("Llama"))!r})
generator = genai.Generator(model, genai.GeneratorParams(model))
generator.append_tokens(np.array({list(map(int, TOKENS))}))
np.save({str(tmp_path / "logits")!r}, generator.get_output("logits")[0])
assert "libonnxruntime.so.1." not in open("/proc/self/maps").read()
"""
    subprocess.run([sys.executable, "-m", "dougong", "-c", script], check=True)
    assert_same(np.load(tmp_path / "logits.npy"), genai_logits(build("Llama"), TOKENS), atol=1e-4)


def test_a_head_that_takes_only_the_last_token(build):
    pruned = build("Llama", "fp32", "prune_lm_head=true")
    assert_same(logits_of(pruned, TOKENS), genai_logits(build("Llama"), TOKENS), atol=1e-4)


def rotate_outside_attention(graph):
    """As the builder does for some providers."""
    graph.input.append(helper.make_tensor_value_info("position_ids", 7, ["batch", "sequence"]))
    for node in nodes_of(graph, "GroupQueryAttention"):
        next(a for a in node.attribute if a.name == "do_rotary").i = 0
        for port, heads in enumerate([4, 2]):
            inputs = [node.input[port], "position_ids", *node.input[7:9]]
            node.input[port] = f"{node.name}/rotated{port}"
            rotary = helper.make_node(
                "RotaryEmbedding", inputs, [node.input[port]], domain=node.domain, num_heads=heads
            )
            graph.node.append(rotary)


def test_separate_rotary_nodes(build, tmp_path):
    folder = edited(build("Qwen3"), tmp_path, graph=rotate_outside_attention)
    sequence = dougong.LanguageModel(folder).sequence()
    pieces = [sequence.extend(ids, logits="all") for ids in (TOKENS[:-1], TOKENS[-1:])]
    assert_same(np.concatenate(pieces), genai_logits(build("Qwen3"), TOKENS), atol=1e-4)


def test_settings_come_from_the_config(build, tmp_path):
    greedy = dougong.LanguageModel(build("Llama")).generate("5", max_tokens=6).split()
    stop = int(greedy[3])
    stopping = edited(
        build("Llama"), tmp_path, config=lambda c: c["model"].update(eos_token_id=stop)
    )
    text = dougong.LanguageModel(stopping).generate("5", max_tokens=6)
    assert text.split() == greedy[: greedy.index(str(stop))]

    sampling = edited(build("Llama"), tmp_path, config=lambda c: c["search"].update(do_sample=True))
    assert dougong.LanguageModel(sampling).generate("5", max_tokens=6, seed=0).split() != greedy
    with pytest.raises(dougong.Error, match=r'"context_length" is 256, but a context of 257'):
        dougong.LanguageModel(sampling, context=257)


def replace_sigmoid(op, *inputs, **attributes):
    def edit(graph):
        node = nodes_of(graph, "Sigmoid")[0]
        graph.initializer.append(numpy_helper.from_array(np.array(1), "one"))
        inputs_after = [node.input[0], *inputs]
        node.CopyFrom(helper.make_node(op, inputs_after, node.output, "culprit", **attributes))

    return edit


def read_the_mask(graph):
    graph.node.append(helper.make_node("Cast", ["attention_mask"], ["mask"], "culprit", to=1))
    graph.node.append(helper.make_node("ReduceMax", ["mask"], ["most"]))
    replace_sigmoid("Mul", "most")(graph)


def look_ahead(graph):
    node = nodes_of(graph, "GroupQueryAttention")[1]
    node.name = "culprit"
    node.attribute.append(helper.make_attribute("causal", 0))


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (replace_sigmoid("CumSum", "one"), "may mix the tokens"),
        (replace_sigmoid("Softmax", axis=1), "may mix the tokens"),
        (read_the_mask, 'reads "attention_mask"'),
        (look_ahead, "causal"),
    ],
)
def test_graphs_that_are_refused(build, tmp_path, edit, words):
    with pytest.raises(dougong.Error, match=f'node "culprit".*{words}'):
        dougong.LanguageModel(edited(build("Llama"), tmp_path, graph=edit))


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda model: model["decoder"].update(filename="../model.onnx"), '"filename"'),
        (lambda model: model["decoder"].update(filename="absent.onnx"), "absent.onnx"),
        (lambda model: model["decoder"]["inputs"].update(input_ids="ids"), 'no input "ids"'),
        (lambda model: model.update(vocab_size=100), 'no output "logits" of shape'),
        (lambda model: model.pop("context_length"), '"context_length" is missing'),
    ],
)
def test_configs_that_are_refused(build, tmp_path, edit, words):
    with pytest.raises(dougong.Error, match=words):
        dougong.LanguageModel(edited(build("Llama"), tmp_path, config=lambda c: edit(c["model"])))


@pytest.mark.filterwarnings("ignore:.*a feed-forward pair stays whole")
@pytest.mark.parametrize(("family", "precision"), [("Qwen3", "int4"), ("GptOss", "fp32")])
def test_a_folder_is_cut_by_heads(build, family, precision):
    folder = build(family, precision)
    options = {"cache": "float32"}
    alone = dougong.InferenceSession(folder, options=options)
    (expected,) = alone.run(["logits"], decoder_feeds(alone, TOKENS[:3]))
    with Mesh(folder, {"tp": 4}, options=options) as mesh:
        first = mesh.sessions[0]
        assert first.get_inputs()[-1].shape[1] == 1
        feeds = decoder_feeds(first, TOKENS[:3])
        (logits,), *_ = mesh.on_all(lambda rank: mesh.sessions[rank].run(["logits"], feeds))
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-4)
