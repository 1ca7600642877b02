"""Sampling and replies. tests/c/compiler/test_scheduler.c tries the scheduler at random."""

import ctypes
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dougong
from dougong import _library
from dougong._reply import Reply

CHAT = [{"role": "user", "content": "Hello"}]


def greedy_text(lm, oracle, ids, **settings):
    import torch

    made = oracle.generate(torch.tensor([ids]), do_sample=False, **settings)[0, len(ids) :]
    return lm.decode(token for token in made.tolist() if token != 1)


@pytest.mark.parametrize("prompt", ["Once upon a time", CHAT], ids=["text", "chat"])
@pytest.mark.parametrize("penalty", [1.0, 1.5])
def test_greedy_replies_are_those_of_transformers(lm, oracle, prompt, penalty):
    ids = lm.encode(prompt)
    expected = greedy_text(lm, oracle, ids, max_new_tokens=60, repetition_penalty=penalty)
    assert ids.count(0) == 1 and len(expected) > 10
    assert lm.generate(prompt, max_tokens=60, repetition_penalty=penalty) == expected
    assert "".join(lm.stream(prompt, max_tokens=60, repetition_penalty=penalty)) == expected


@pytest.mark.parametrize(
    ("penalty", "temperature", "top_k", "top_p", "min_p"),
    [
        (1.0, 1.0, 0, 1.0, 0.0),
        (1.0, 0.6, 2, 1.0, 0.0),
        (1.0, 3.0, 0, 0.1, 0.0),
        (1.0, 1.0, 0, 1.0, 0.2),
        (1.4, 1.5, 20, 0.7, 0.0),
        (1.4, 2.0, 100, 0.9, 0.15),
    ],
)
def test_the_distribution_is_that_of_transformers(
    lm, transformers, penalty, temperature, top_k, top_p, min_p
):
    import torch

    logits = 2 * np.random.default_rng(0).standard_normal(lm.vocabulary, np.float32)
    history = np.argsort(-logits)[[0, 2, 2, -1]].astype(np.int32)
    rules = [
        transformers.RepetitionPenaltyLogitsProcessor(penalty),
        transformers.TemperatureLogitsWarper(temperature),
        transformers.TopKLogitsWarper(top_k or lm.vocabulary),
        transformers.TopPLogitsWarper(top_p),
        transformers.MinPLogitsWarper(min_p),
    ]
    scores = transformers.LogitsProcessorList(rules)(
        torch.tensor(history[None]).long(), torch.tensor(logits[None])
    )
    expected = 20000 * scores[0].softmax(0).numpy()

    counts, token = np.zeros(lm.vocabulary), ctypes.c_int32()
    arrays = logits.ctypes, history.ctypes, ctypes.c_size_t(len(history)), ctypes.byref(token)
    for seed in range(20000):
        sampling = _library.Sampling(penalty, temperature, top_k, top_p, min_p, seed)
        arguments = lm._model.handle, ctypes.byref(sampling), *arrays
        assert not _library.lib.dg_language_model_sample(*arguments, None)
        counts[token.value] += 1
    assert not counts[expected == 0].any()
    assert np.all(abs(counts - expected) <= 4 * np.sqrt(expected) + 2)


def test_a_seed_gives_one_reply_alone_in_a_list_and_on_threads(lm):
    prompts = ["a" * 700, CHAT, *(f"Prompt {i}" for i in range(40))]
    settings = {"max_tokens": 20, "temperature": 1.0, "seed": 5}
    alone = [lm.generate(prompt, draft=False, **settings) for prompt in prompts]
    assert lm.generate(prompts, **settings) == alone
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda prompt: lm.generate(prompt, **settings), prompts)) == alone
    assert lm.generate(prompts, **{**settings, "seed": 6}) != alone
    assert len(set(lm.generate(["Hi"] * 5, max_tokens=20, top_k=50))) > 1
    assert lm.generate([]) == []


def test_the_defaults_come_from_the_generation_config(lm, folder, tmp_path):
    settings = {"temperature": 1.5, "top_k": 7, "top_p": 0.9, "repetition_penalty": 1.25}
    copy = shutil.copytree(folder, tmp_path / "copy")
    config = {"do_sample": True, "eos_token_id": 1, **settings}
    (copy / "generation_config.json").write_text(json.dumps(config))
    reply = dougong.LanguageModel(copy).generate("Hi", max_tokens=40, seed=1)
    assert reply == lm.generate("Hi", max_tokens=40, seed=1, **settings)
    assert reply != lm.generate("Hi", max_tokens=40, seed=1)


def test_a_chat_keeps_its_cache_and_gets_the_same_replies(lm, folder):
    chat = [{"role": "user", "content": "Hello " * 100}]
    chat += [{"role": "assistant", "content": lm.generate(chat, max_tokens=5)}, *CHAT]
    held = lm.cache_bytes
    pieces = lm.stream(chat, max_tokens=5)
    assert lm.cache_bytes == held > 0
    assert "".join(pieces) == dougong.LanguageModel(folder).generate(chat, max_tokens=5)


def test_an_abandoned_stream_leaves_the_model_usable(lm):
    expected = lm.generate("Hi", max_tokens=30)
    unread, half_read = lm.stream("Hi"), lm.stream("Hi")
    next(half_read)
    assert lm.generate("Hi", max_tokens=30) == expected
    del unread, half_read
    assert lm.generate("Hi", max_tokens=30) == expected


def test_a_stop_string_ends_each_reply_of_a_list(lm):
    whole = lm.generate(["Hi", "Ho"], max_tokens=60)
    stop = whole[0][10:13]
    expected = [text.split(stop)[0] for text in whole]
    assert lm.generate(["Hi", "Ho"], max_tokens=60, stop=stop) == expected


@pytest.mark.parametrize(
    ("tokens", "stops", "pieces"),
    [
        ([b"a\xe6", b"\x96", b"\x97\xe6\x8b", b"\xb1"], [], ["a", "", "斗", "拱"]),
        ([b"a", b"\xe6\x96"], [], ["a", "\ufffd"]),
        ([b"xE", b"N", b"Dy"], ["END"], ["x", "", ""]),
        ([b"xE", b"N", b"ENo", b"E"], ["END"], ["x", "", "ENENo", "E"]),
        ([b"a", b"a", b"a", b"b"], ["aab"], ["", "", "a", ""]),
        ([b"one two"], ["two", " "], ["one"]),
        ([b"x\xe6", b"\x96\x97y"], ["斗"], ["x", ""]),
    ],
)
def test_a_stream_holds_back_part_of_a_character_or_stop_string(tokens, stops, pieces):
    reply = Reply(lambda token, _: tokens[token], stops, starts_text=False)
    finishes = [_library.Finish.NOT_YET] * (len(tokens) - 1) + [_library.Finish.MAX_TOKENS]
    assert [reply.add(token, finish) for token, finish in enumerate(finishes)] == pieces


def test_a_full_context_ends_a_reply_with_a_warning_and_refuses_a_prompt(lm, folder):
    short = dougong.LanguageModel(folder, context=20)
    with pytest.warns(dougong.Warning, match="context of 20 tokens is full"):
        assert short.generate("Once upon a") == lm.generate("Once upon a", max_tokens=8)
    with pytest.raises(dougong.Error, match="prompt 1: the context is full"):
        short.generate(["Hi", "a" * 19])


@pytest.mark.parametrize(
    ("prompt", "settings", "message"),
    [
        ("Hi", {"temperature": -1}, "temperature must be 0 or more"),
        ("Hi", {"temperature": float("nan")}, "temperature must be 0 or more"),
        ("Hi", {"temperature": "hot"}, "temperature must be a number"),
        ("Hi", {"top_k": 0.5}, "top_k must be an integer"),
        ("Hi", {"top_p": 1.5}, "top_p must be from 0 to 1"),
        ("Hi", {"max_tokens": 0}, "max_tokens must be at least 1"),
        ("Hi", {"stop": ""}, "not empty"),
        ("\udc80", {}, "not valid Unicode"),
        (42, {}, "a text or a list of messages"),
        ([{"content": "Hi"}], {}, "a chat is a list of messages"),
        (["Hi", "Ho"], {}, "one text or one chat"),
    ],
)
def test_a_bad_request_is_refused_at_once(lm, prompt, settings, message):
    with pytest.raises(dougong.Error, match=message):
        lm.stream(prompt, **settings)


def test_an_unknown_setting_is_refused_with_the_known_ones(lm):
    with pytest.raises(TypeError, match="'max_new_tokens'; use one of max_tokens, temperature"):
        lm.generate("Hi", max_new_tokens=3)
