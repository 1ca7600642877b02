import numpy as np
from common import document, report
from rapid_layout import RapidLayout

result = RapidLayout(conf_thresh=0.3)(np.array(document()))
report(boxes=result.boxes, classes=result.class_names, scores=result.scores)
