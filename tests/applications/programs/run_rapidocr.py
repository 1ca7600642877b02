import numpy as np
from common import page, report
from rapidocr import RapidOCR

result = RapidOCR()(np.array(page()))
report(boxes=result.boxes, texts=result.txts, scores=result.scores)
