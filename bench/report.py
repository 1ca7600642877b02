"""The results of races, as a table and as a chart."""

from collections.abc import Mapping
from xml.sax.saxutils import escape

from bench.language.engines import GENAI, LLAMA_CPP
from bench.race import DOUGONG, LIMIT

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


def markdown(rows: list[list[str]]) -> str:
    """The first row is the header."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    rows.insert(1, ["-" * first, *(":".rjust(width, "-") for width in widths)])
    padded = ([label.ljust(first), *map(str.rjust, cells, widths)] for label, *cells in rows)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)


COLOURS = {DOUGONG: "#b5341f", "ONNX Runtime": "#4c78a8", "OpenVINO": "#9aa5b1"}
LABEL_WIDTH, PLOT_WIDTH, MARGIN = 220, 480, 20
BAR, GAP, HEADER = 9, 10, 70


def rectangle(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def bars(race: str, times: Times, top: int) -> list[str]:
    """A race's bars: each contestant's speed as a share of the limit."""
    shapes = [text(LABEL_WIDTH - GAP, top + 2 * BAR, race, "end")]
    for row, (name, colour) in enumerate(COLOURS.items()):
        width = PLOT_WIDTH * times[LIMIT] / times[name]
        shapes.append(rectangle(LABEL_WIDTH, top + row * BAR, width, BAR - 1, colour))
    return shapes


def chart(results: Results, title: str) -> str:
    """An SVG of the races that have a limit and all of the usual contestants."""
    races = {race: times for race, times in results.items() if {LIMIT, *COLOURS} <= set(times)}
    pitch = len(COLOURS) * BAR + GAP
    width, bottom = LABEL_WIDTH + PLOT_WIDTH + 2 * MARGIN, HEADER + len(races) * pitch
    height = bottom + 2 * MARGIN

    shapes = [rectangle(0, 0, width, height, "white"), text(MARGIN, MARGIN + 4, title)]
    for column, (name, colour) in enumerate(COLOURS.items()):
        x = LABEL_WIDTH + column * PLOT_WIDTH // len(COLOURS)
        shapes += [rectangle(x, 2 * MARGIN, BAR, BAR, colour), text(x + 14, 2 * MARGIN + BAR, name)]
    for percent in range(0, 101, 25):
        x = LABEL_WIDTH + PLOT_WIDTH * percent // 100
        shapes.append(rectangle(x, HEADER - GAP, 1, bottom - HEADER + GAP, "#ddd"))
        shapes.append(text(x, bottom + MARGIN, f"{percent}%", "middle"))
    for row, (race, times) in enumerate(races.items()):
        shapes += bars(race, times, HEADER + row * pitch)

    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="12">'
    )
    return "\n".join([opening, *shapes, "</svg>\n"])
