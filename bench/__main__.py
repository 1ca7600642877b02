"""Races Dougong against its peers, and prints a table of median times for each suite.

With `breadth` as the first word, it times every operator instead. With `page`, it measures and
writes docs/performance.md. Each has its own --help.
"""

import argparse
import sys

from bench import limits, page, report
from bench.breadth import command as breadth
from bench.engines import versions
from bench.race import DisagreementError, hold
from bench.suites import SUITES


def parse_arguments() -> argparse.Namespace:
    """`races` comes back as the full names of the chosen races."""
    names = [f"{suite}/{race}" for suite in SUITES for race in SUITES[suite].races]
    optional = [name for name, suite in SUITES.items() if suite.is_optional]
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog="\n  ".join(["races:", *names]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "races",
        nargs="*",
        help=f"any part of the names to run (default: all but {', '.join(optional)})",
    )
    parser.add_argument(
        "--threads",
        type=int,
        action="append",
        help="for each contestant (default: 1, then 2; only 2 for language models)",
    )
    parser.add_argument("--seconds", type=float, default=10, help="for each race (default: 10)")
    arguments = parser.parse_args()
    if min(arguments.threads or [1]) < 1:
        parser.error("--threads must be at least 1")
    for part in arguments.races:
        if not any(part in name for name in names):
            parser.error(f"no race has '{part}' in its name; --help lists them")
    parts = arguments.races or [f"{suite}/" for suite in SUITES if suite not in optional]
    arguments.races = [name for name in names if any(part in name for part in parts)]
    return arguments


def run_suite(suite: str, threads: int, arguments: argparse.Namespace) -> None:
    results, remarks = {}, []
    for name, set_up in SUITES[suite].races.items():
        if f"{suite}/{name}" not in arguments.races:
            continue
        print(f"Racing {suite}/{name}", file=sys.stderr)
        if outcome := hold(set_up, threads, arguments.seconds):
            results[name] = outcome.figures
            remarks += [f"{name}: {report.facts(outcome.facts)}"] if outcome.facts else []
    if results:
        print(f"\n{SUITES[suite].table(results)}", *remarks, sep="\n\n", flush=True)


def main() -> None:
    if sys.argv[1:2] == ["breadth"]:
        return breadth.main(sys.argv[2:])
    if sys.argv[1:2] == ["page"]:
        return page.main(sys.argv[2:])
    arguments = parse_arguments()
    print(f"{limits.processor()}, with {limits.instruction_set()}")
    print(", ".join(f"{name} {version}" for name, version in versions().items()))
    print("Median milliseconds, unless a table says otherwise.")
    print("The speed-up is the best peer's time over Dougong's.")
    print("The share is the limit over Dougong's time.")
    for threads in arguments.threads or [1, 2]:
        suites = [
            name
            for name, suite in SUITES.items()
            if arguments.threads or threads > 1 or not suite.is_slow
        ]
        if any(race.split("/")[0] in suites for race in arguments.races):
            print(f"\nThreads: {threads}. Peaks: {limits.summary(threads)}.")
        for suite in suites:
            run_suite(suite, threads, arguments)


if __name__ == "__main__":
    try:
        main()
    except DisagreementError as error:
        sys.exit(str(error))
