"""Real encoders on real sentences, where about two thirds of a batch's rows are padding."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

import dougong
from bench import engines
from bench.race import DOUGONG, Race, Run
from zoo import sentences, workloads
from zoo.architectures import Feeds

Job = tuple[Path, Feeds]

EXACT: dict[str, int] = {}
SKIPPING = {"skip_padding": 1}


def embedding() -> Job:
    return sentences.real_minilm(), sentences.tokenize(sentences.MINILM)


def reranking() -> Job:
    reranker = workloads.REAL_RERANKER
    pairs = [(sentences.QUERY, passage) for passage in sentences.SENTENCES]
    return reranker.cached_export(), sentences.tokenize(str(reranker.pretrained), pairs)


def kept_rows(run: Run, feeds: Feeds) -> Sequence[np.ndarray]:
    return [output * feeds["attention_mask"][..., None].astype(output.dtype) for output in run()]


def against_peers(job: Callable[[], Job], options: dict[str, int], threads: int) -> Race:
    model, feeds = job()
    session = dougong.InferenceSession(model, threads=threads, options=options)
    peers = {
        name: engine(model, feeds, threads)
        for name, engine in engines.ENGINES.items()
        if name != DOUGONG
    }
    return Race(
        {DOUGONG: lambda: session.run(None, feeds), **peers},
        oracles={name: partial(kept_rows, run, feeds) for name, run in peers.items() if options},
        facts={"share of padding": float(1 - feeds["attention_mask"].mean())},
    )


def without_padding(job: Callable[[], Job], options: dict[str, int], threads: int) -> Race:
    """What looking for padding costs where there is none."""
    model, feeds = job()
    feeds["attention_mask"][:] = 1
    looking = dougong.InferenceSession(model, threads=threads, options=options)
    plain = dougong.InferenceSession(model, threads=threads, disable=["unread-rows"])
    return Race(
        {DOUGONG: lambda: looking.run(None, feeds), "All rows": lambda: plain.run(None, feeds)}
    )


RACES = {
    "minilm-skip-padding": partial(against_peers, embedding, SKIPPING),
    "reranker": partial(against_peers, reranking, EXACT),
    "minilm-no-padding": partial(without_padding, embedding, SKIPPING),
    "reranker-no-padding": partial(without_padding, reranking, EXACT),
}
