"""The results of races, as tables."""

from collections.abc import Mapping

from bench.language.engines import GENAI, LLAMA_CPP
from bench.race import DOUGONG, LIMIT, Facts

Times = Mapping[str, float]  # median milliseconds, by contestant; and the limit, if there is one
Results = Mapping[str, Times]  # by race


def speed_up(times: Times) -> float:
    return (
        min(time for name, time in times.items() if name not in (DOUGONG, LIMIT)) / times[DOUGONG]
    )


def table(results: Results) -> str:
    """Markdown, with a row per race and a column per contestant."""
    names = dict.fromkeys(name for times in results.values() for name in times)
    columns = sorted(names, key=lambda name: name == LIMIT)
    rows = [["Race", *columns, "Speed-up", *(["Share"] if LIMIT in names else [])]]
    for race, times in results.items():
        cells = [f"{times[name]:#.4g}" if name in times else "" for name in columns]
        cells.append(f"{speed_up(times):.2f}x")
        if LIMIT in names:
            cells.append(f"{times[LIMIT] / times[DOUGONG]:.0%}" if LIMIT in times else "")
        rows.append([race, *cells])
    return markdown(rows)


def rate_table(results: Results) -> str:
    """Tokens a second, from the milliseconds for each."""
    names = [DOUGONG, LLAMA_CPP, GENAI, LIMIT]
    rows = [["Tokens a second", *names, f"Over {LLAMA_CPP}", "Share"]]
    for race, times in results.items():
        rates = [f"{1000 / times[name]:.1f}" if name in times else "" for name in names]
        over, share = (times[name] / times[DOUGONG] for name in (LLAMA_CPP, LIMIT))
        rows.append([race, *rates, f"{over:.2f}x", f"{share:.0%}"])
    return markdown(rows)


def divergence_table(results: Results) -> str:
    rows = [["Mean KL divergence", DOUGONG, LLAMA_CPP, "Ratio"]]
    for race, figures in results.items():
        ours, theirs = figures[DOUGONG], figures[LLAMA_CPP]
        rows.append([race, f"{ours:#.3g}", f"{theirs:#.3g}", f"{ours / theirs:.2f}"])
    return markdown(rows)


def facts(found: Facts) -> str:
    return "; ".join(
        f"{name}: {fact if isinstance(fact, str) else f'{fact:.5g}'}"
        for name, fact in found.items()
    )


def markdown(rows: list[list[str]]) -> str:
    """The first row is the header."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    rows.insert(1, ["-" * first, *(":".rjust(width, "-") for width in widths)])
    padded = ([label.ljust(first), *map(str.rjust, cells, widths)] for label, *cells in rows)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)
