"""Races Dougong against its peers, and prints a table of median times for each suite.

With `breadth` as the first word, times every operator instead; `breadth --help` has its choices.
"""

import argparse
import platform
import re
import sys
from pathlib import Path

from bench import limits, report
from bench.breadth import command as breadth
from bench.engines import versions
from bench.race import DisagreementError, Race, check_agreement, median_milliseconds
from bench.suites import SUITES


def processor() -> str:
    """Arm's kernels give no model name."""
    name = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return name[1] if name else platform.machine()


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
    parser.add_argument("--chart", type=Path, help="draw the models' last races in this SVG file")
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


def run_suite(suite: str, threads: int, arguments: argparse.Namespace) -> report.Results:
    results, remarks = {}, []
    for name, set_up in SUITES[suite].races.items():
        if f"{suite}/{name}" not in arguments.races:
            continue
        print(f"Racing {suite}/{name}", file=sys.stderr)
        race = set_up(threads)
        if isinstance(race, Race):
            check_agreement(race)
            results[name] = median_milliseconds(race, threads, arguments.seconds)
            remarks += [f"{name}: {race.remark}"] if race.remark else []
        elif race:
            results[name] = race
        del race  # its models, before the next ones load
    if results:
        print(f"\n{SUITES[suite].table(results)}", *remarks, sep="\n\n", flush=True)
    return results


def main() -> None:
    if sys.argv[1:2] == ["breadth"]:
        return breadth.main(sys.argv[2:])
    arguments = parse_arguments()
    print(f"{processor()}, with {limits.instruction_set()}")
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
        results = {suite: run_suite(suite, threads, arguments) for suite in suites}
    if arguments.chart:
        title = f"Speed as a share of the machine's limit. Threads: {threads}. Longer is faster."
        arguments.chart.write_text(report.chart(results["models"], title))


if __name__ == "__main__":
    try:
        main()
    except DisagreementError as error:
        sys.exit(str(error))
