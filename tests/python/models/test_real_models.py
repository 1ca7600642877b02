"""Models with their published weights against ONNX Runtime. `make test-models` runs these."""

import numpy as np
import pytest

import dougong
from helpers.support import open_onnxruntime
from helpers.whole_models import FLOAT32, QUANTIZED, assert_agrees, relative_error
from zoo import workloads
from zoo.architectures import PAST, PRESENT

pytestmark = pytest.mark.full_size

TOKENS = 50
TEXT = (
    "Interlocking wooden brackets carry the weight of the roof down to the columns, and they are "
    "held together without glue or nails, so that the old temple can sway in an earthquake and "
    "still stand after a thousand years"
)
# The start of a transcript, in English, without times.
WHISPER_PROMPT = [50258, 50259, 50359, 50363]


def named(workload):
    return workload.name


def check(workload, path, feeds, tolerance=FLOAT32):
    """Returns Dougong's session. pytest's -rP shows the errors."""
    session = dougong.InferenceSession(path)
    oracle = open_onnxruntime(path, exact_int8=bool(workload.quantized_from))
    error = assert_agrees(session, oracle, workload, feeds, tolerance, steps=TOKENS)
    print(f"{path}: relative error {error:.1e}")
    return session


def tokenize(repository, text):
    # Only `make test-models` installs these.
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.no_padding()
    return np.array([tokenizer.encode(text).ids])


def feeds_for(workload, text):
    tokens = tokenize(workload.pretrained, text)
    return {**workload.feeds(*tokens.shape), "input_ids": tokens}


def check_both_halves(halves, source, prompt):
    """Both decoders start from the keys and values of Dougong's encoder, once it has agreed."""
    encoder, decoder = halves
    session = check(encoder, encoder.cached_export(), source)

    feeds = {**decoder.feeds(1, len(prompt)), "input_ids": np.array([prompt])}
    for name, value in zip(encoder.outputs[1:], session.run(None, source)[1:], strict=True):
        feeds[name.replace(PRESENT, PAST)] = value
    if "attention_mask" in source:
        feeds["encoder_attention_mask"] = source["attention_mask"]
    check(decoder, decoder.cached_export(), feeds)


@pytest.mark.parametrize("workload", [workloads.REAL_GPT2, workloads.REAL_SMOLLM2], ids=named)
def test_a_language_model_gives_the_same_tokens(workload):
    check(workload, workload.cached_export(), feeds_for(workload, TEXT))


def test_t5_gives_the_same_translation():
    source = feeds_for(workloads.REAL_T5[0], f"translate English to German: {TEXT}.")
    check_both_halves(workloads.REAL_T5, source, prompt=[0])


def test_whisper_gives_the_same_transcript_of_noise():
    check_both_halves(workloads.REAL_WHISPER, workloads.REAL_WHISPER[0].feeds(1, 0), WHISPER_PROMPT)


@pytest.mark.parametrize("workload", [workloads.REAL_VIT, workloads.REAL_RESNET50], ids=named)
def test_an_image_classifier_agrees(workload):
    check(workload, workload.cached_export(), workload.feeds(2, 0))


def test_a_published_int8_file_agrees():
    from huggingface_hub import hf_hub_download

    repository = "Xenova/all-MiniLM-L6-v2"
    tokens = tokenize(repository, TEXT)
    feeds = {
        "input_ids": tokens,
        "attention_mask": np.ones_like(tokens),
        "token_type_ids": np.zeros_like(tokens),
    }
    path = hf_hub_download(repository, "onnx/model_quantized.onnx")
    check(workloads.MINILM_INT8, path, feeds, QUANTIZED)


def test_int8_on_a_batch_is_as_near_to_onnxruntime_as_that_is_to_itself():
    from huggingface_hub import hf_hub_download

    from examples.embed_sentences import REPOSITORY, SENTENCES, embed, load_tokenizer
    from examples.embed_sentences import tokenize as tokenize_batch

    path = hf_hub_download(REPOSITORY, "onnx/model_quantized.onnx")
    session, plain = dougong.InferenceSession(path), open_onnxruntime(path)
    oracle, paragraph = open_onnxruntime(path, exact_int8=True), " ".join(SENTENCES)
    errors = []
    for batch in (SENTENCES, [paragraph], [*SENTENCES, paragraph], ["", paragraph * 4]):
        feeds = tokenize_batch(load_tokenizer(), batch)
        expected = oracle.run(None, feeds)
        errors.append([relative_error(one.run(None, feeds), expected) for one in (session, plain)])
        cosine = (embed(session, feeds) * embed(oracle, feeds)).sum(axis=1).min()
        print(feeds["input_ids"].shape, "errors {:.1e} {:.1e}".format(*errors[-1]), cosine)
        assert cosine > 0.97
    ours, its_own = np.max(errors, axis=0)
    assert ours <= 2 * max(its_own, QUANTIZED)
