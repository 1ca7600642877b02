"""The programs' inputs, and how they hand back what they find."""

import sys
import textwrap

import numpy as np

LINES = ["The quick brown fox", "jumps over the lazy dog", "Invoice 2048, total 317.50"]
SENTENCES = [
    "A bracket set carries the roof's weight down to the column.",
    "The cat sleeps.",
    "Timber joints hold without nails, and sway in an earthquake.",
]


def page(lines=LINES, size=(640, 320)):
    """Black text on white."""
    from PIL import Image, ImageDraw, ImageFont

    image = Image.new("RGB", size, "white")
    for row, line in enumerate(lines):
        place = (20, 15 + 80 * row)
        ImageDraw.Draw(image).text(place, line, "black", ImageFont.load_default(40))
    return image


def document():
    """A title and three paragraphs."""
    from PIL import Image, ImageDraw, ImageFont

    image = Image.new("RGB", (800, 1000), "white")
    draw = ImageDraw.Draw(image)
    draw.text((70, 60), "1. Timber roofs", "black", ImageFont.load_default(30))
    paragraph = textwrap.fill(" ".join(SENTENCES * 5), 80)
    for top in 140, 410, 680:
        draw.text((70, top), paragraph, "black", ImageFont.load_default(18))
    return image


def report(**found):
    runtime = sys.modules["onnxruntime"].InferenceSession.__module__.partition(".")[0]
    np.savez("found.npz", runtime=runtime, **found)
