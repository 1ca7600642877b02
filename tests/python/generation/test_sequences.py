"""A language model on token ids. tests/c/compiler/test_sequences.c tries the pages at random."""

import gc
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dougong
from helpers.support import assert_identical, assert_same, fixture_path


def tokens(count, seed=0):
    return np.random.default_rng(seed).integers(2, 258, count)


def test_a_prompt_of_several_pieces_agrees_with_transformers(lm, oracle):
    import torch

    ids = tokens(1100)
    expected = oracle(torch.tensor(ids)[None]).logits[0].detach().numpy()
    assert_same(lm.sequence().extend(ids, logits="all"), expected, atol=1e-3)
    assert_same(lm.sequence().extend(ids), expected[-1], atol=1e-3)


@pytest.mark.parametrize("cache", ["float32", "float16", "int8"])
def test_logits_have_the_same_bits_however_they_are_batched(folder, cache):
    lm = dougong.LanguageModel(folder, cache=cache)
    texts = [tokens(count, seed=count) for count in (700, 70, 12)]
    alone = [lm.sequence().extend(ids, logits="all") for ids in texts]

    sequences = [lm.sequence() for _ in texts]
    for sizes in [(600, 1, 3), (1, 63, 1), (1, 1, 1), (98, 5, 7)]:
        entries = zip(sequences, texts, sizes, strict=True)
        rows = lm.step([(one, ids[len(one) :][:size]) for one, ids, size in entries])
        assert_identical(rows, [x[len(one) - 1] for x, one in zip(alone, sequences, strict=True)])


def test_a_fork_shares_pages_until_it_writes(lm):
    ids, other = tokens(150), tokens(20, seed=1)
    original = lm.sequence()
    original.extend(ids[:140])
    page_bytes = lm.cache_bytes // 3
    fork = original.fork()
    fork.truncate(100)
    assert lm.cache_bytes == 3 * page_bytes

    rows = [fork.extend(other), original.extend(ids[140:])]
    assert lm.cache_bytes == 4 * page_bytes
    assert fork.tokens == [*ids[:100], *other]
    assert_identical(rows, [lm.sequence().extend(one.tokens) for one in (fork, original)])
    del original, fork
    assert lm.cache_bytes == 0


BAD_CALLS = {
    "token 258, at index 1, is outside the vocabulary of 258": lambda lm, s: s.extend([3, 258]),
    "token -1, at index 0": lambda lm, s: s.extend([-1]),
    "outside the vocabulary": lambda lm, s: s.extend([2**32 + 3]),
    "list of integers": lambda lm, s: s.extend([1.5]),
    "encode": lambda lm, s: s.extend(b"abcd"),
    "no tokens": lambda lm, s: s.extend([]),
    "context is full: it holds 1200": lambda lm, s: s.extend([3] * 1191),
    '"last" or "all"': lambda lm, s: s.extend([3], logits="first"),
    "of 10 tokens to 11": lambda lm, s: s.truncate(11),
    "0 or more": lambda lm, s: s.truncate(-1),
    "entry 1 of the step: .* named twice": lambda lm, s: lm.step([(s, [3]), (s, [4])]),
    "entry 1 of the step: token 999": lambda lm, s: lm.step([(s, [3]), (s.fork(), [999])]),
    "list of pairs": lambda lm, s: lm.step([s]),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_a_bad_call_leaves_the_sequence_as_it_was(lm, message):
    sequence = lm.sequence()
    sequence.extend(tokens(10))
    with pytest.raises(dougong.Error, match=message):
        BAD_CALLS[message](lm, sequence)
    assert_identical([sequence.extend([7])], [lm.sequence().extend([*tokens(10), 7])])


def test_another_models_sequence_is_refused(lm, folder):
    with pytest.raises(dougong.Error, match="another model"):
        lm.step([(dougong.LanguageModel(folder).sequence(), [3])])


def test_an_onnx_graph_is_no_language_model():
    with pytest.raises(dougong.Error, match="is an ONNX graph"):
        dougong.LanguageModel(fixture_path("llama-dynamo"))


def test_the_cache_counts_against_the_memory_limit(folder):
    lm = dougong.LanguageModel(folder, options={"memory_limit": 8 << 20})
    sequences = [lm.sequence() for _ in range(20)]
    with pytest.raises(dougong.Error, match=r"KV cache.*memory_limit"):
        lm.step([(one, tokens(1200)) for one in sequences])
    assert lm.cache_bytes == 0
    assert_identical([sequences[0].extend([3])], [lm.sequence().extend([3])])


def test_an_interrupt_leaves_every_sequence_as_it_was(lm):
    sequences = [lm.sequence() for _ in range(50)]
    entries = [(one, [3] * 1000) for one in sequences]
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        lm.step(entries)
    signal.signal(signal.SIGALRM, previous)
    assert [len(one) for one in sequences] == [0] * 50
    assert lm.cache_bytes == 0


def test_threads_share_a_model(lm):
    def work(seed):
        sequence = lm.sequence()
        for token in tokens(100, seed):
            sequence = sequence.fork()  # and the old one is freed, perhaps in another's turn
            logits = sequence.extend([token])
        return logits

    with ThreadPoolExecutor(4) as threads:
        rows = list(threads.map(work, range(8)))
    assert_identical(rows, [lm.sequence().extend(tokens(100, seed)) for seed in range(8)])
    assert lm.cache_bytes == 0


def test_a_sequence_outlives_its_model(lm, folder):
    sequence = dougong.LanguageModel(folder).sequence()
    gc.collect()
    assert_identical([sequence.extend([3])], [lm.sequence().extend([3])])


def test_tokens_need_no_text_packages_and_text_says_what_it_needs(folder):
    script = f"""
import sys
sys.modules.update(tokenizers=None, jinja2=None, huggingface_hub=None)
import dougong
lm = dougong.LanguageModel({str(folder)!r})
print(lm.sequence().extend([3]).shape)
lm.encode("Hi")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "(258,)\n"
    assert "needs tokenizers" in done.stderr and ".[text]" in done.stderr
