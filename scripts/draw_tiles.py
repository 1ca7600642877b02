"""Prints the picture in docs/ascend/layouts.md. Every place in it comes from Dougong's own offsets.

PYTHONPATH=build/python python scripts/draw_tiles.py > docs/ascend/fractal-nz.svg
"""

import math
from collections.abc import Iterator

from dougong import layout

M, N = 20, 40
LAYOUT = layout.describe((M, N), "float16")
TILE_ROWS, C0 = LAYOUT.storage_shape[-2:]
TILE = TILE_ROWS * C0
STORED = math.prod(LAYOUT.storage_shape)

CELL, GAP = 12, 16  # pixels: an element, and the space between tiles
LEFT, TOP, STRIP_TOP, WIDTH, HEIGHT = 64, 72, 540, 720, 630
STRIP_ROW = 608 / (STORED // C0)  # the width of C0 elements in the strip of storage
COLOURS = ["#8ecae6", "#ffb703", "#90be6d", "#f4978e", "#cdb4db", "#83c5be"]
PADDING, INK = "#ececec", "#222"


def box(x: float, y: float, width: float, height: float, fill: str, stroke: str = "none") -> str:
    place = f'x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}"'
    return f'<rect {place} fill="{fill}" stroke="{stroke}"/>'


def label(x: float, y: float, text: object, anchor: str = "middle", size: int = 13) -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}" font-size="{size}">{text}</text>'


def elements_in_row(offset: int) -> int:
    return sum(LAYOUT.index(offset + i) is not None for i in range(C0))


def tile_in_matrix(start: int) -> Iterator[str]:
    m, n = LAYOUT.index(start)
    x, y = LEFT + n * CELL + n // C0 * GAP, TOP + m * CELL + m // TILE_ROWS * GAP
    width, height = C0 * CELL, TILE_ROWS * CELL

    yield box(x, y, width, height, PADDING)
    for row in range(TILE_ROWS):
        if count := elements_in_row(start + row * C0):
            yield box(x, y + row * CELL, count * CELL, CELL, COLOURS[start // TILE], "white")
    yield box(x, y, width, height, "none", INK)
    yield label(x + width / 2, y + height / 2 + 4, f"tile {start // TILE}", size=22)
    yield label(x + width / 2, y + height / 2 + 26, f"offsets {start} to {start + TILE - 1}")
    if m == 0:
        yield label(x, y - 7, f"n = {n}", "start")
    if n == 0:
        yield label(x - 5, y + 11, f"m = {m}", "end")


def tile_in_storage(start: int) -> Iterator[str]:
    x, width, height = LEFT + start // C0 * STRIP_ROW, TILE_ROWS * STRIP_ROW, 2 * C0

    yield box(x, STRIP_TOP, width, height, PADDING)
    for row in range(TILE_ROWS):
        if count := elements_in_row(start + row * C0):
            colour = COLOURS[start // TILE]
            yield box(x + row * STRIP_ROW, STRIP_TOP, STRIP_ROW, 2 * count, colour, "white")
    yield box(x, STRIP_TOP, width, height, "none", INK)
    yield label(x, STRIP_TOP + height + 16, start)


def picture() -> Iterator[str]:
    size = f'width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}"'
    storage = list(LAYOUT.storage_shape)

    yield f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" fill="{INK}">'
    yield box(0, 0, WIDTH, HEIGHT, "white")
    yield label(LEFT, 30, f"float16[{M}, {N}] in FRACTAL_NZ is stored as {storage}", "start", 17)
    yield label(LEFT, STRIP_TOP - 12, "The storage: tile after tile, each row by row", "start", 15)
    for start in range(0, STORED, TILE):
        yield from tile_in_matrix(start)
        yield from tile_in_storage(start)
    yield box(LEFT, HEIGHT - 26, CELL, CELL, PADDING, INK)
    yield label(LEFT + 20, HEIGHT - 15, f"padding: {LAYOUT.padding} of {STORED} positions", "start")
    yield "</svg>"


if __name__ == "__main__":
    print("\n".join(picture()))
