"""Generating under a real mpirun: the commands, and what happens when one rank goes its own way."""

import json
import os
import shutil
import signal
import sys

import numpy as np
import pytest

import dougong
from helpers import rank_jobs
from helpers.mpirun import PROGRAM, hosts_or_skip, launch, mpirun, needs_mpi, on_ranks
from helpers.support import BUILD

pytestmark = needs_mpi

GENERATE = (sys.executable, "-m", "dougong", "generate")
PROMPTS = [letter * 500 for letter in "abcdefghijklmnopqrstuvwxyz"]
LIMIT = "3M"  # for the weights, a run, and the KV cache of some of those


def test_a_chat_reads_and_writes_on_rank_0_alone(folder, lm):
    flags = ["--mesh=tp=2", "--max-tokens=9", "--temperature=0"]
    done = mpirun(2, *GENERATE, folder, *flags, stdin="Hello\nAgain é\n")
    messages, expected = [], ""
    for line in ("Hello", "Again é"):
        messages.append({"role": "user", "content": line})
        reply = lm.generate(messages, max_tokens=9, temperature=0)
        messages.append({"role": "assistant", "content": reply})
        expected += reply + "\n"
    assert (done.stdout, done.stderr) == (expected, "")


def test_a_mesh_among_the_options_prints_once_too(folder, lm):
    flags = ["--option", "mesh=pp=2", "--raw", "-p", "Hello", "--max-tokens=9", "--temperature=0"]
    done = mpirun(2, *GENERATE, folder, *flags)
    assert done.stdout == lm.generate("Hello", max_tokens=9, temperature=0) + "\n"


def test_generate_takes_annotations(folder, lm):
    flags = ["--mesh=tp=2", "--raw", "-p", "Hello", "--max-tokens=9", "--temperature=0"]
    done = mpirun(2, *GENERATE, folder, *flags, "--shard", "tokens=tp")
    assert done.stdout == lm.generate("Hello", max_tokens=9, temperature=0) + "\n"
    done = mpirun(2, *GENERATE, folder, *flags, "--shard", "tokens=xp", status=1)
    assert "'tokens=xp'" in done.stderr
    with pytest.raises(dougong.Error, match="give a mesh too"):
        dougong.LanguageModel(folder, shard={"tokens": "tp"})


def test_wrong_usage_is_reported_once(folder):
    done = mpirun(2, *GENERATE, folder, "--mesh", "tp=2", "--top-q=1", status=2)
    assert done.stderr.count("--top-q") == 1


def test_a_failure_in_python_on_one_rank_is_told_by_rank_0(folder, tmp_path):
    flags = ["--mesh=tp=2", "-p", "Hello"]
    other = [*GENERATE, tmp_path / "absent.gguf", *flags]
    done = mpirun(1, *GENERATE, folder, *flags, ":", "-n", 1, *other, status=1)
    [line] = done.stderr.splitlines()
    assert "rank 1: " in line and "absent.gguf" in line


def test_a_failure_to_sample_in_the_last_stage_is_told_by_rank_0(folder, oracle, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    weights = oracle.state_dict()
    weights["lm_head.weight"] = weights["lm_head.weight"] * float("nan")
    oracle.save_pretrained(tmp_path, state_dict=weights)
    done = mpirun(2, *GENERATE, tmp_path, "--mesh=pp=2", "-p", "Hello", status=1)
    [line] = done.stderr.splitlines()
    assert "rank 1: request 0: " in line


def test_bench_gives_one_set_of_figures(folder):
    flags = ["--mesh=tp=2", "--prompt-tokens=40", "--new-tokens=3", "--json"]
    figures = json.loads(mpirun(2, PROGRAM, "bench", folder, *flags).stdout)
    assert figures["prefill_tokens_per_s"] > 0 and figures["decode_tokens_per_s"] > 0
    # A token of the prompt sends as much as a new one, but for the logits.
    assert 0 < figures["prefill_sent_bytes_per_token"] < figures["decode_sent_bytes_per_token"]


def test_the_c_example(folder, lm):
    sequence, tokens = lm.sequence(), [5]
    for _ in range(20):
        tokens.append(sequence.extend(tokens[-1:]).argmax())
    done = mpirun(2, BUILD / "examples" / "generate_on_mesh", folder, "tp=2", 5)
    assert done.stdout == " ".join(map(str, tokens[1:])) + "\n"


def test_a_programs_exit_handler_runs_before_the_ranks_leave(folder, lm):
    code = f"""import atexit, dougong
atexit.register(lambda: print(model.sequence().extend([5]).argmax()))
model = dougong.LanguageModel({str(folder)!r}, options={{"mesh": "pp=2"}})"""
    done = mpirun(2, sys.executable, "-c", code)
    assert "".join(done.stdout.split()) == 2 * str(lm.sequence().extend([5]).argmax())


# ---- A lost rank ----


def endless(folder):
    """The words of a job that prints the process of rank 1 once it is generating."""
    code = f"from helpers.rank_jobs import *; generate_for_ever({str(folder)!r}, 'tp=2')"
    return sys.executable, "-c", code


def assert_fails_soon(job):
    """Well before mpirun's own time limit."""
    job.communicate(timeout=60)
    assert job.returncode != 0


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=lambda one: one.name)
def test_a_signal_to_one_rank_ends_the_job(folder, number):
    with launch(2, *endless(folder)) as job:
        os.kill(int(job.stdout.readline()), number)
        assert_fails_soon(job)


def test_a_rank_that_is_killed_on_another_host_ends_the_job(folder):
    with hosts_or_skip(2) as hosts, launch(2, *endless(folder), hosts=hosts) as job:
        os.kill(int(job.stdout.readline()), signal.SIGKILL)
        assert_fails_soon(job)


def test_a_host_that_goes_silent_ends_the_job(folder, monkeypatch):
    for setting, value in {"time": "1", "intvl": "1", "probes": "2"}.items():
        monkeypatch.setenv(f"OMPI_MCA_oob_tcp_keepalive_{setting}", value)
    with hosts_or_skip(2) as hosts, launch(2, *endless(folder), hosts=hosts) as job:
        assert job.stdout.readline()
        with hosts.unplugged(1):
            job.wait(timeout=60)  # for mpirun alone: the silent host's processes hold its pipes too
        assert_fails_soon(job)


# ---- One model, misused in one way after another ----


@pytest.fixture(scope="module", params=["tp=2", "pp=2"])
def outcomes(request, folder):
    first, second = on_ranks(2, rank_jobs.misuse, folder, request.param, LIMIT, PROMPTS)
    return {name: (first[name], second[name]) for name in first}


def test_without_a_seed_all_ranks_draw_alike(outcomes):
    first, second = outcomes["unseeded_replies"]
    assert first == second and first[0] != first[1]


def test_sampled_and_drafted_replies_are_as_in_one_process(outcomes, lm):
    assert (
        outcomes["sampled_and_drafted_replies"] == (rank_jobs.sampled_and_drafted_replies(lm),) * 2
    )


@pytest.mark.parametrize("outcomes", ["pp=2"], indirect=True)
def test_a_pipelines_last_stage_sends_tokens_and_no_logits(outcomes, lm):
    _, last_stage = outcomes["bytes_of_a_step_of_32"]
    assert 0 < last_stage < 32 * lm.vocabulary  # less than a byte for each logit


def test_other_tokens_are_refused(outcomes):
    for message, length in outcomes["with_other_tokens"]:
        assert "out of step" in message and length == 0


def test_a_bad_argument_on_one_rank_fails_on_all(outcomes):
    for message in outcomes["with_a_bad_token"]:
        assert message.startswith("rank 1: token 1003")


def test_another_temperature_is_named(outcomes):
    for message in outcomes["with_another_temperature"]:
        assert message == "rank 1: temperature differs from rank 0's: 2 here, but 1 there"


def test_a_rank_may_free_a_sequence_when_it_likes(outcomes, lm):
    expected = lm.sequence().extend(rank_jobs.TOKENS[:200])
    for logits, _ in outcomes["with_a_fork_that_one_rank_keeps"]:
        np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-4)


def test_the_model_works_after_all_that(outcomes, lm):
    expected = rank_jobs.logits_of_every_use(lm)
    for logits in outcomes["logits_of_every_use"]:
        np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-4)


def test_one_ranks_memory_limit_holds_for_all(outcomes, lm):
    """A step is refused, and the scheduler makes requests wait."""
    expected = lm.generate(PROMPTS, max_tokens=8)
    for message, cache_bytes, replies in outcomes["when_one_cache_is_small"]:
        assert message.startswith("rank 1: ") and "KV cache" in message
        assert cache_bytes == 0
        assert replies == expected
