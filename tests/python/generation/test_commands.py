"""`dougong generate`, the C command on checkpoints, and the examples."""

import json
import os
import subprocess
import sys

import pytest

import dougong
from dougong import _generate_command
from helpers.support import BUILD, ROOT, command

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODULE = (sys.executable, "-m", "dougong")


def generate(*words, program=MODULE, stdin="", status=0, **environment):
    done = subprocess.run(
        [*program, "generate", *map(str, words)],
        input=stdin.encode(),
        capture_output=True,
        env=os.environ | environment,
    )
    assert done.returncode == status, done.stderr
    return (done.stderr if status else done.stdout).decode()


def user(text):
    return {"role": "user", "content": text}


def test_a_real_model_answers_from_its_name_and_then_offline():
    words = SMOL, "-p", "What is the capital of France?", "--max-tokens", 20
    answer = generate(*words)
    assert answer == "The capital of France is Paris.\n"
    assert generate(*words, HF_HUB_OFFLINE="1") == answer


def test_the_python_example():
    words = [sys.executable, ROOT / "examples/generate_text.py", "What is the capital of France?"]
    lines = subprocess.check_output(words, text=True).splitlines()
    assert "Paris" in lines[0] and lines[-3].startswith("Once upon a time, ")


def test_drafts_change_no_token_of_a_real_model():
    lm = dougong.LanguageModel(SMOL)
    line = "The brackets carry the weight of the roof down to the columns. "
    settings = {"max_tokens": 40, "temperature": 0.5, "seed": 1}
    reply = lm.generate(line * 3 + "The", **settings)
    assert line in reply
    assert reply == lm.generate(line * 3 + "The", draft=False, **settings)


def test_the_wheels_script_takes_flags_and_stdin(lm, folder):
    program = sys.executable, ROOT / "python/scripts/dougong"
    words = "--raw", "-p", "-", "--max-tokens", 9, "--temperature", 2, "--top-k", 5, "--seed", 3
    expected = lm.generate("Hi\nHo", max_tokens=9, temperature=2, top_k=5, seed=3)
    assert generate(folder, *words, program=program, stdin="\ufeffHi\r\nHo") == expected + "\n"


def test_a_chat_remembers_its_turns(lm, folder):
    chat = [{"role": "system", "content": "Be brief"}, user("Hi")]
    first = lm.generate(chat, max_tokens=9)
    second = lm.generate([*chat, {"role": "assistant", "content": first}, user("Ho")], max_tokens=9)
    printed = generate(folder, "--system", "Be brief", "--max-tokens", 9, stdin="Hi\n\nHo\n")
    assert printed == f"{first}\n{second}\n"


def test_the_warning_of_a_full_context_has_a_line_of_its_own(lm, folder):
    words = *MODULE, "generate", folder, "--raw", "-p", "Once upon a", "--context", "20"
    printed = subprocess.check_output(words, stderr=subprocess.STDOUT).decode()
    warning = "dougong: warning: the reply was cut short: the context of 20 tokens is full"
    assert printed == f"{lm.generate('Once upon a', max_tokens=8)}\n{warning}\n"


def test_a_chat_forgets_gpt_osss_reasoning(lm, monkeypatch):
    reply = "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>Yo"
    chats = []

    def start(prompts, _):
        chats.extend(prompts)
        yield 0, reply, 0

    monkeypatch.setattr(lm, "_start", start)
    conversation = _generate_command._Conversation(lm, _generate_command._parse(["model"]))
    conversation.answer("Hi")
    conversation.answer("Ho")
    assert chats[1] == [user("Hi"), {"role": "assistant", "content": "Yo"}, user("Ho")]


def test_text_imports_neither_numpy_nor_the_hub(folder):
    script = f"""
import sys, dougong
dougong.LanguageModel({str(folder)!r}).generate("Hi", max_tokens=2)
print(sorted({{"numpy", "huggingface_hub", "tokenizers"}} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "['tokenizers']\n"


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["models/mistyped.gguf"], 1, "models/mistyped.gguf"),
        (["models/mistyped"], 1, '"models/mistyped" is no file or folder'),
        (["{}", "-p", "Hi", "--top-p", "2"], 1, "top_p must be from 0 to 1"),
        (["{}", "-p", "Hi", "--context", "4"], 1, "the context is full"),
        (["{}", "--cache", "int3"], 1, "int3"),
        (["{}", "--seed", "x"], 2, "--seed"),
    ],
)
def test_an_error_is_one_line(folder, words, status, message):
    words = [word.format(folder) for word in words]
    (line,) = generate(*words, status=status, HF_HUB_OFFLINE="1").splitlines()
    assert line.startswith("dougong: error: ") and message in line


def test_the_c_command_says_where_generate_is():
    assert "  generate " in command("--help").stdout
    assert "python -m dougong generate" in command("generate", "x", "-p", "Hi", status=1).stderr


def test_bench_reports_tokens_a_second(folder):
    words = "--new-tokens", 3, "--depth", 70, "--sequences", 2
    figures = json.loads(command("bench", folder, "--prompt-tokens", 9, *words, "--json").stdout)
    keys = {"prefill_tokens_per_s", "decode_tokens_per_s", "load_ms", "peak_rss_mib", "runs"}
    assert figures.keys() == keys and min(figures.values()) > 0
    table = command("bench", folder, *words).stdout
    assert "decode" in table and "prefill" not in table
    assert "do not fit" in command("bench", folder, *words, "--context", 72, status=1).stderr
    assert "--new-tokens" in command("bench", folder, status=1).stderr


@pytest.mark.parametrize(
    "words", [(), ("--dim", "tokens=150", "--cache", "float16"), ("--cache", "int8")]
)
def test_random_inputs_suit_a_checkpoint(folder, words):
    assert (
        "logits: float32[1, 258]" in command("run", folder, "--random", "--verify", *words).stdout
    )


def test_a_checkpoint_can_be_explained_and_sharded(folder):
    assert "PagedAttention" in command("explain", folder, "--graph").stdout
    plan = json.loads(command("shard", folder, "--mesh", "tp=2", "--auto", "--json").stdout)
    assert plan["collectives"]


def test_the_c_example(lm, folder):
    words = [BUILD / "examples/generate_tokens", folder, *map(str, lm.encode("Hi"))]
    ids = map(int, subprocess.check_output(words).split())
    assert lm.decode(ids) == lm.generate("Hi", max_tokens=20)
