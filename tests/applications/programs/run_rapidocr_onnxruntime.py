import numpy as np
from common import page, report
from rapidocr_onnxruntime import RapidOCR

lines, _ = RapidOCR()(np.array(page()))
boxes, texts, scores = zip(*lines, strict=True)
report(boxes=boxes, texts=texts, scores=scores)
