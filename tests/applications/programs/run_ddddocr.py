import io

from common import page, report
from ddddocr import DdddOcr

file = io.BytesIO()
page(["k7m2x"], (170, 75)).save(file, "png")
texts = [
    DdddOcr(show_ad=False, beta=beta).classification(file.getvalue()) for beta in (False, True)
]
report(texts=texts)
