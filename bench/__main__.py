"""Races Dougong against its peers, and prints a table of median times for each suite."""

import argparse
import platform
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from bench.engines import versions
from bench.race import DOUGONG, DisagreementError, check_agreement, median_milliseconds
from bench.suites import SUITES


def processor() -> str:
    """Arm's kernels give no model name."""
    name = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return name[1] if name else platform.machine()


def table(results: Mapping[str, Mapping[str, float]]) -> str:
    """Markdown, with a row per race and a column per contestant."""
    contestants = list(dict.fromkeys(name for times in results.values() for name in times))
    rows = [["Race", *contestants, "Speed-up"]]
    for race, times in results.items():
        best_peer = min(time for name, time in times.items() if name != DOUGONG)
        cells = [f"{times[name]:#.4g}" if name in times else "" for name in contestants]
        rows.append([race, *cells, f"{best_peer / times[DOUGONG]:.2f}x"])

    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    rows.insert(1, ["-" * first, *(":".rjust(width, "-") for width in widths)])
    padded = ([label.ljust(first), *map(str.rjust, cells, widths)] for label, *cells in rows)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)


def parse_arguments() -> argparse.Namespace:
    """`races` comes back as the full names of the chosen races."""
    names = [f"{suite}/{race}" for suite, races in SUITES.items() for race in races]
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog="\n  ".join(["races:", *names]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("races", nargs="*", help="any part of the names to run (default: all)")
    parser.add_argument("--threads", type=int, default=2, help="for each contestant (default: 2)")
    parser.add_argument("--seconds", type=float, default=10, help="for each race (default: 10)")
    arguments = parser.parse_args()
    if arguments.threads < 1:
        parser.error("--threads must be at least 1")
    for part in arguments.races:
        if not any(part in name for name in names):
            parser.error(f"no race has '{part}' in its name; --help lists them")
    parts = arguments.races or SUITES
    arguments.races = [name for name in names if any(part in name for part in parts)]
    return arguments


def main() -> None:
    arguments = parse_arguments()
    print(f"{processor()}; threads: {arguments.threads}")
    print(", ".join(f"{name} {version}" for name, version in versions().items()))
    print("Median milliseconds. The speed-up is the best peer's time over Dougong's.")
    for suite, races in SUITES.items():
        results, remarks = {}, []
        for name, set_up in races.items():
            if f"{suite}/{name}" not in arguments.races:
                continue
            print(f"Racing {suite}/{name}", file=sys.stderr)
            race = set_up(arguments.threads)
            check_agreement(race)
            results[name] = median_milliseconds(race, arguments.seconds)
            if race.remark:
                remarks.append(f"{name}: {race.remark}")
        if results:
            print(f"\n{table(results)}", *remarks, sep="\n\n")


if __name__ == "__main__":
    try:
        main()
    except DisagreementError as error:
        sys.exit(str(error))
