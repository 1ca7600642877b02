import json
import sys
from pathlib import Path

from common import SENTENCES, report
from magika import Magika

contents = [
    Path(json.__file__).read_bytes(),
    Path(sys.executable).read_bytes(),
    json.dumps({"sentences": SENTENCES}, indent=2).encode(),
]
results = list(map(Magika().identify_bytes, contents))
report(labels=[one.output.label.value for one in results], scores=[one.score for one in results])
