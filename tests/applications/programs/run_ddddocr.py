import io
from importlib.resources import files

from common import page, report
from ddddocr import DdddOcr

file = io.BytesIO()
page(["k7m2x"], (170, 75)).save(file, "png")
texts = [DdddOcr(show_ad=False, beta=beta).classification(file.getvalue()) for beta in (False, True)]
logo = files("ddddocr").joinpath("logo.png").read_bytes()
report(texts=texts, boxes=DdddOcr(show_ad=False, det=True).detection(logo))
