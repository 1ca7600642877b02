"""Times every operator in its common forms beside ONNX Runtime, and prints the worst first."""

import argparse
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bench import report
from bench.breadth import timing
from bench.breadth.cases import Case, cases
from bench.breadth.draw import ELEMENTS
from bench.breadth.families import FAMILIES
from bench.engines import ONNX_RUNTIME
from bench.race import DOUGONG, DisagreementError

# On a busy machine a contestant may lack a core for a while. So in a case that misses the bar, both
# get more turns, which are so many times as long.
RETRIES = (2, 4)


@dataclass(frozen=True)
class Contest:
    """A ratio is the peer's time over Dougong's."""

    peer: str
    opener: timing.Opener
    bar: float
    sign: int  # 1 if a higher ratio is better

    def misses(self, ratio: float) -> bool:
        return self.sign * ratio < self.sign * self.bar


AGAINST_ONNX_RUNTIME = Contest(ONNX_RUNTIME, timing.with_onnxruntime, bar=0.9, sign=1)
AGAINST_AVX2 = Contest("Under AVX2", timing.with_avx2, bar=2.2, sign=-1)


@dataclass(frozen=True)
class Result:
    case: Case
    ours: float  # seconds
    theirs: float

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


def parse_arguments(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.breadth", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help=f"operators, or families: {', '.join(FAMILIES)} (default: all)")
    add("--size", choices=ELEMENTS, action="append", help="(default: all)")
    add("--match", default="", help="only cases with this in their name or operands")
    add("--seed", type=int, default=0, help="of the shapes and the data (default: 0)")
    add("--threads", type=int, default=2, help="for each contestant (default: 2)")
    add("--seconds", type=float, default=0.024, help="for each case (default: 0.024)")
    add("--rows", type=int, default=40, help="to print, if fewer miss the bar (default: 40)")
    add("--avx2", action="store_true", help="race Dougong against itself under DOUGONG_ISA=avx2")
    add("--check", action="store_true", help="only check that the results agree")
    arguments = parser.parse_args(words)
    if arguments.threads < 1 or arguments.seconds <= 0 or arguments.seed < 0:
        parser.error("--threads and --seconds must be positive, and --seed not negative")
    arguments.cases = [case for case in cases(arguments.seed) if is_chosen(case, arguments)]
    for name in arguments.names or [None]:
        if not any(name in (None, *names_of(case)) for case in arguments.cases):
            parser.error(f"no case matches '{name or arguments.match}'")
    return arguments


def names_of(case: Case) -> set[str]:
    return {case.family, *(node.name for node in case.nodes)}


def is_chosen(case: Case, arguments: argparse.Namespace) -> bool:
    return (
        case.size in (arguments.size or ELEMENTS)
        and (not arguments.names or not names_of(case).isdisjoint(arguments.names))
        and arguments.match in f"{case.name} {case.operands}"
    )


def measure(case: Case, contest: Contest, arguments: argparse.Namespace) -> Result | None:
    runs = timing.contestants(case, contest.opener, arguments.threads, arguments.seed)
    if arguments.check:
        return None
    best = timing.best_seconds(runs, arguments.seconds)
    for longer in RETRIES:
        if contest.misses(Result(case, *best).ratio):
            best = list(map(min, best, timing.best_seconds(runs, longer * arguments.seconds)))
    return Result(case, *best)


def worst_table(results: list[Result], contest: Contest, least_rows: int) -> str:
    count = max(least_rows, sum(contest.misses(result.ratio) for result in results))
    rows = [["Case", "Size", DOUGONG, contest.peer, "Ratio"]]
    for result in sorted(results, key=lambda result: contest.sign * result.ratio)[:count]:
        case, times = result.case, [f"{1e6 * time:.1f}" for time in (result.ours, result.theirs)]
        rows.append([f"{case.name}, {case.operands}", case.size, *times, f"{result.ratio:.2f}"])
    return report.markdown(rows)


def summary_table(results: list[Result], contest: Contest) -> str:
    def row(name: str, belongs: Callable[[Case], bool]) -> list[str]:
        chosen = [result for result in results if belongs(result.case)]
        sizes = [[x for x in chosen if x.case.size == size] for size in ELEMENTS]
        means = [
            f"{statistics.geometric_mean(x.ratio for x in part):.2f}" if part else ""
            for part in (*sizes, chosen)
        ]
        return [name, str(len(chosen)), str(sum(contest.misses(x.ratio) for x in chosen)), *means]

    missed = f"{'Below' if contest.sign > 0 else 'Above'} {contest.bar}"
    rows = [["Geometric means", "Cases", missed, *ELEMENTS, "All"]]
    for family in dict.fromkeys(result.case.family for result in results):
        rows.append(row(family, lambda case, family=family: case.family == family))
    return report.markdown([*rows, row("All", lambda _: True)])


def measure_all(
    contest: Contest, arguments: argparse.Namespace
) -> tuple[list[Result], dict[str, None], list[str]]:
    """Also gives the cases for which the peer has no kernel, and those that disagree."""
    results: list[Result] = []
    lacking: dict[str, None] = {}
    disagreements = []
    for case in arguments.cases:
        try:
            results += filter(None, [measure(case, contest, arguments)])
        except timing.NoKernelError:
            lacking[f"{case.name} ({case.operands.partition('[')[0]})"] = None
        except DisagreementError as error:
            disagreements.append(f"{case.name}, {case.operands}: {error}")
        except Exception as error:
            raise RuntimeError(f"in {case.name}, {case.operands}") from error
    return results, lacking, disagreements


def main(words: Sequence[str]) -> None:
    arguments = parse_arguments(words)
    contest = AGAINST_AVX2 if arguments.avx2 else AGAINST_ONNX_RUNTIME
    results, lacking, disagreements = measure_all(contest, arguments)
    if results:
        print(
            f"Seed {arguments.seed}, {arguments.threads} threads. Microseconds for a Python call."
        )
        print(f"\n{worst_table(results, contest, arguments.rows)}")
        print(f"\n{summary_table(results, contest)}")
    if lacking:
        print(f"\n{ONNX_RUNTIME} has no kernel for {', '.join(lacking)}.")
    if disagreements:
        sys.exit("\n  ".join(["The results disagree in:", *disagreements]))
