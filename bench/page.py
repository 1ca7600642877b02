"""Measures everything that docs/performance.md shows, and writes that page.

Its words are in bench/page.md.jinja, which asks for each race as it comes to it. It takes about
half an hour, during which nothing else should run.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from bench import limits
from bench.breadth import command as breadth
from bench.cold_start import in_new_process
from bench.engines import versions
from bench.race import DOUGONG, LIMIT, DisagreementError, hold
from bench.suites import SUITES

ROOT = Path(__file__).parents[1]
PAGE, TEMPLATE = ROOT / "docs/performance.md", ROOT / "bench/page.md.jinja"
RECORD = limits.BUILD / "performance.json"
THREADS = 2
BREADTH_SEED = 2027


def measure_race(name: str, seconds: float) -> dict[str, Any]:
    suite, race = name.split("/")
    outcome = hold(SUITES[suite].races[race], THREADS, seconds)
    if not outcome:
        sys.exit(f"{name} cannot run on this machine")
    return asdict(outcome)


def measure_under_avx2(name: str, seconds: float) -> dict[str, Any]:
    """A process loads only one build of llama.cpp."""
    os.environ["DOUGONG_ISA"] = "avx2"
    try:
        return in_new_process(measure_race, name, seconds)
    finally:
        del os.environ["DOUGONG_ISA"]


def measure_operators() -> list[dict[str, Any]]:
    arguments = breadth.parse_arguments([f"--seed={BREADTH_SEED}", f"--threads={THREADS}"])
    results, _, disagreements = breadth.measure_all(breadth.AGAINST_ONNX_RUNTIME, arguments)
    if disagreements:
        raise DisagreementError("\n".join(disagreements))
    return [
        {"name": x.case.name, "family": x.case.family, "size": x.case.size, "ratio": x.ratio}
        for x in results
    ]


def measure_aclnn() -> list[dict[str, Any]]:
    from bench import aclnn  # it loads PyTorch, and the tests' oracles

    found = aclnn.race_all().items()
    return [{"name": name, "ratio": times[1] / times[0]} for name, times in found if times]


def describe_machine() -> dict[str, Any]:
    library = limits.BUILD / "libdougong.stripped"
    subprocess.run(["strip", "-o", library, limits.BUILD / "libdougong.so"], check=True)
    return {
        "processor": limits.processor(),
        "cores": len(os.sched_getaffinity(0)),
        "instructions": limits.instruction_set(),
        "peaks": limits.summary(THREADS),
        "versions": versions(),
        "library_bytes": library.stat().st_size,
    }


class Run:
    """The measurements, each of which is made once and kept in RECORD."""

    def __init__(self, seconds: float, resumes: bool) -> None:
        self._seconds = seconds
        self._record = json.loads(RECORD.read_text()) if resumes else {}
        self.losses: list[str] = []

    def once(self, key: str, measure: Callable[[], object]) -> Any:
        if key not in self._record:
            print(f"Measuring {key}", file=sys.stderr, flush=True)
            self._record[key] = measure()
            RECORD.write_text(json.dumps(self._record, indent=1))
        return self._record[key]

    def race(self, name: str, under_avx2: bool = False) -> Any:
        measure = partial(measure_under_avx2 if under_avx2 else measure_race, name, self._seconds)
        return self.once(f"{name} under AVX2" if under_avx2 else name, measure)

    def speed_up(self, outcome: Any, label: str, peers: Sequence[str] = ()) -> str:
        """Over the best of these peers, or of all. A loss is noted under the label."""
        times = outcome["figures"]
        names = [name for name in peers or times if name in times and name not in (DOUGONG, LIMIT)]
        ratio = round(min(times[name] for name in names) / times[DOUGONG], 2)
        if ratio < 1:
            self.losses.append(label)
        return f"{ratio:.2f}"


def digits(number: float | jinja2.Undefined) -> str:
    """Three significant digits, or a whole number. A contestant that did not run has none."""
    if isinstance(number, jinja2.Undefined):
        return ""
    return f"{number:.0f}" if number >= 100 else f"{number:#.3g}".rstrip(".")


def render(run: Run) -> str:
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    environment.filters |= {"digits": digits, "geometric_mean": statistics.geometric_mean}
    return environment.from_string(TEMPLATE.read_text()).render(
        run=run,
        machine=partial(run.once, "the machine", describe_machine),
        operators=partial(run.once, "every operator", measure_operators),
        aclnn=partial(run.once, "aclnn", partial(in_new_process, measure_aclnn)),
    )


def main(words: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench page", description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="for each race (default: 2)")
    parser.add_argument(
        "--resume", action="store_true", help=f"keep what the last run measured, from {RECORD}"
    )
    arguments = parser.parse_args(words)
    if arguments.resume and not RECORD.exists():
        parser.error(f"there is no run to resume: {RECORD} is missing")
    PAGE.write_text(render(Run(arguments.seconds, arguments.resume)))
