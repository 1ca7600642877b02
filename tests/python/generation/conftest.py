"""A tiny seeded Llama with a byte-level tokenizer, and the real SmolLM2."""

from importlib.util import find_spec

import pytest
import tokenizers

import dougong
from helpers.support import MAY_SKIP

TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "[{{ message.role }}]{{ message.content }}{{ eos_token }}{% endfor %}[assistant]"
)


def tiny_tokenizer():
    """A token for each byte, so that most characters take several."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: i for i, token in enumerate(["<s>", "</s>", *alphabet])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", 0)]
    )
    return tokenizer


@pytest.fixture(scope="session")
def transformers():
    if MAY_SKIP and not (find_spec("torch") and find_spec("transformers")):
        pytest.skip("torch or transformers is not installed")
    import transformers

    return transformers


@pytest.fixture(scope="session")
def oracle(transformers):
    transformers.set_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=258,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=1200,
        initializer_range=0.2,
        bos_token_id=0,
        eos_token_id=1,
    )
    return transformers.LlamaForCausalLM(config).eval()


@pytest.fixture(scope="session")
def folder(transformers, oracle, tmp_path_factory):
    path = tmp_path_factory.mktemp("tiny")
    oracle.save_pretrained(path)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tiny_tokenizer(), bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    ).save_pretrained(path)
    return path


@pytest.fixture
def lm(folder):
    return dougong.LanguageModel(folder)
