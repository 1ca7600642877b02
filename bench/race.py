"""Checks that contestants agree, then times them against each other."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from bench.limits import PAUSE_SECONDS, Work

DOUGONG, LIMIT, ALONE = "Dougong", "Limit", "One rank"

# A block is short, so that a drift in the machine's speed falls on all contestants alike.
BLOCK_SECONDS = 0.1
MIN_BLOCKS = 3

Run = Callable[[], Sequence[np.ndarray]]
Figures = Mapping[str, float]  # by contestant
Facts = Mapping[str, float | str]


class DisagreementError(Exception):
    """Contestants gave different results, so their times would mean nothing."""


@dataclass(frozen=True)
class Race:
    """One job, and how Dougong and each peer does it."""

    contestants: Mapping[str, Run]  # none if all have their own clocks, and are known to agree
    tolerance: float = 1e-4
    facts: Facts = field(default_factory=dict)  # what it finds beside the times
    # For a contestant in other processes: gives the seconds of a block of runs, as they timed it.
    own_clocks: Mapping[str, Callable[[], list[float]]] = field(default_factory=dict)
    # What Dougong must agree with, if not with the peers as they are timed.
    oracles: Mapping[str, Run] = field(default_factory=dict)
    # For a job that changes from run to run, so that no contestant gets ahead in it.
    runs_per_block: int | None = None
    work: Work | None = None  # from which the limit follows
    tokens: int = 1  # that a run handles; the times are for each


# Gets the number of threads. None skips the race, and figures need no timing.
SetUp = Callable[[int], Race | Figures | None]


@dataclass(frozen=True)
class Outcome:
    figures: Figures  # median milliseconds, unless the race gave figures of its own
    facts: Facts


def check_agreement(race: Race) -> None:
    """Runs each contestant once, so those whose inputs change from run to run stay in step."""
    if not race.contestants:
        return
    ours = race.contestants[DOUGONG]()
    peers = {name: run for name, run in race.contestants.items() if name != DOUGONG}
    for peer, run in (race.oracles or peers).items():
        for actual, expected in zip(ours, run(), strict=True):
            try:
                np.testing.assert_allclose(
                    actual, expected, rtol=0, atol=race.tolerance, equal_nan=False, strict=True
                )
            except AssertionError as error:
                raise DisagreementError(f"{DOUGONG} and {peer} disagree: {error}") from None


def time_block(run: Run, runs: int | None) -> list[float]:
    """The seconds that each of a block of runs took: so many, or as many as fit."""
    time.sleep(PAUSE_SECONDS)
    run()  # wakes the threads and refills the caches
    times: list[float] = []
    end = time.perf_counter() + BLOCK_SECONDS
    while len(times) < runs if runs else time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return times


def median_milliseconds(race: Race, threads: int, seconds: float) -> dict[str, float]:
    """Lets the contestants take turns for about `seconds` in all."""
    clocks: dict[str, Callable[[], list[float]]] = {
        name: partial(time_block, run, race.runs_per_block)
        for name, run in race.contestants.items()
    }
    clocks.update(race.own_clocks)
    if race.work:
        clocks[LIMIT] = race.work.clock(threads)

    times: dict[str, list[float]] = {name: [] for name in clocks}
    end = time.perf_counter() + seconds
    blocks = 0
    while blocks < MIN_BLOCKS or time.perf_counter() < end:
        for name, clock in clocks.items():
            times[name] += clock()
        blocks += 1
    return {
        name: 1000 * statistics.median(samples) / race.tokens for name, samples in times.items()
    }


def hold(set_up: SetUp, threads: int, seconds: float) -> Outcome | None:
    """None if the race cannot be held here, or with so many threads."""
    race = set_up(threads)
    if not isinstance(race, Race):
        return Outcome(race, {}) if race else None
    check_agreement(race)
    return Outcome(median_milliseconds(race, threads, seconds), race.facts)
