"""What the ranks do for helpers.mpirun.on_ranks. It imports little, so that they start quickly."""

import ctypes
import os
import pickle
import sys
import warnings
from pathlib import Path

import numpy as np

import dougong
from dougong import _ranks
from dougong._library import lib

TOKENS = np.random.default_rng(1).integers(3, 96, 600).tolist()


def opened(path, mesh=None, **options):
    sharded = {"mesh": mesh} if mesh else {}
    return dougong.LanguageModel(path, threads=1, options={**sharded, **options})


def bytes_sent():
    lib.dg_ranks_bytes_sent.restype = ctypes.c_uint64
    return lib.dg_ranks_bytes_sent(_ranks._joined())


def outcome(function, *arguments, **keywords):
    """Its result, or its failure as text."""
    try:
        return function(*arguments, **keywords)
    except dougong.Error as error:
        return str(error)


# ---- Results ----


def logits_of_every_use(model):
    """A prompt of more than a page, decoding, a fork, and several sequences in a step."""
    first, second = model.sequence(), model.sequence()
    rows = [first.extend(TOKENS[:70], logits="all"), first.extend([5]), first.extend([6])]
    fork = first.fork()
    rows += [model.step([(first, [7]), (second, TOKENS[70:79]), (fork, [8, 9])])]
    rows += [model.step([(fork, [10]), (first, [11]), (second, [12])])]
    return np.vstack(rows)


def sharded_logits(cases):
    """For each (path, mesh, options): the logits or the failure, and the bytes sent."""
    results = []
    for path, mesh, options in cases:
        before = bytes_sent()
        model = outcome(opened, path, mesh, **options)
        logits = model if isinstance(model, str) else outcome(logits_of_every_use, model)
        results.append((logits, bytes_sent() - before))
    return results


def costs_of_a_workload(cases, workload, counter=bytes_sent):
    """For each (path, mesh): the bytes sent a token in prefill and in decoding, and the cache's."""
    costs, length, count = [], workload["prompt_tokens"], workload["sequences"]
    for path, mesh in cases:
        model = opened(path, mesh, context=workload["context"])
        sequences = [model.sequence() for _ in range(count)]
        start = counter()
        for index, sequence in enumerate(sequences):
            sequence.extend(np.roll(TOKENS, index)[:length])
        middle = counter()
        for token in range(10):
            model.step((sequence, [TOKENS[token + 10 * i]]) for i, sequence in enumerate(sequences))
        sent = (middle - start) / length / count, (counter() - middle) / 10 / count
        costs.append((*sent, model.cache_bytes))
    return costs


def session_outputs(cases):
    """For each (path, mesh, feeds)."""
    return [
        dougong.InferenceSession(path, threads=1, options={"mesh": mesh}).run(None, feeds)
        for path, mesh, feeds in cases
    ]


# ---- Ranks that differ ----


def open_differently(cases):
    """A case has the arguments of `opened` for each rank; DOUGONG_ISA may be among the options."""
    results = {}
    for name, case in cases.items():
        path, options = case[dougong.rank()]
        os.environ["DOUGONG_ISA"] = options.pop("DOUGONG_ISA", "")
        threads = options.pop("threads", 1)
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            model = outcome(dougong.LanguageModel, path, threads=threads, options=options)
        logits = model if isinstance(model, str) else logits_of_every_use(model)
        results[name] = logits, [str(warning.message) for warning in warned]
    return results


def unseeded_replies(model):
    return [model.generate("a", temperature=2, top_k=0, max_tokens=30) for _ in range(2)]


def sampled_and_drafted_replies(model):
    sampled = model.generate(list("abcdefgh"), temperature=1, seed=5, max_tokens=12)
    return sampled, model.generate(["abc" * 30, "xy" * 9], temperature=0, max_tokens=40)


def bytes_of_a_step_of_32(model):
    before = bytes_sent()
    model.generate(["a"] * 32, max_tokens=1)
    return bytes_sent() - before


def with_other_tokens(model):
    sequence = model.sequence()
    return outcome(sequence.extend, [3 + dougong.rank()]), len(sequence)


def with_a_bad_token(model):
    return outcome(model.sequence().extend, [3 + 1000 * dougong.rank()])


def with_another_temperature(model):
    return outcome(model.generate, "a", temperature=1 + dougong.rank(), max_tokens=1)


def with_a_fork_that_one_rank_keeps(model):
    """That rank copies the shared page, and the other does not."""
    sequence = model.sequence()
    sequence.extend(TOKENS[:70])
    forks = [sequence.fork() for _ in range(dougong.rank())]
    return sequence.extend(TOKENS[70:200]), len(forks)


def when_one_cache_is_small(path, mesh, limit, prompts):
    model = opened(path, mesh, memory_limit=limit if dougong.rank() == 1 else 0)
    sequences = [model.sequence() for _ in range(100)]
    failure = outcome(model.step, [(sequence, TOKENS) for sequence in sequences])
    return failure, model.cache_bytes, model.generate(prompts, max_tokens=8)


def misuse(path, mesh, limit, prompts):
    """One after another on one model, which must then still work."""
    model = opened(path, mesh)
    jobs = [
        unseeded_replies,
        sampled_and_drafted_replies,
        bytes_of_a_step_of_32,
        with_other_tokens,
        with_a_bad_token,
        with_another_temperature,
        with_a_fork_that_one_rank_keeps,
        logits_of_every_use,
    ]
    results = {job: job(model) for job in jobs}
    results[when_one_cache_is_small] = when_one_cache_is_small(path, mesh, limit, prompts)
    return {job.__name__: result for job, result in results.items()}


def generate_for_ever(path, mesh):
    model = opened(path, mesh)
    model.generate("a", max_tokens=5)
    if dougong.rank() == 1:
        print(os.getpid(), flush=True)
    while True:
        model.generate("a")


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    result = globals()[sys.argv[1]](*pickle.loads((folder / "arguments").read_bytes()))
    (folder / str(dougong.rank())).write_bytes(pickle.dumps(result))
