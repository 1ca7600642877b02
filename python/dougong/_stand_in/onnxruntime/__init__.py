"""Dougong, under ONNX Runtime's name. `dougong.stand_in()` puts this package on the path."""

import os

from dougong import _path
from dougong._ort.api import *
from dougong._ort.environment import VERSION as __version__

from . import capi as capi

package_name, version, cuda_version = "onnxruntime", __version__, ""

# ONNX Runtime's tools (quantization, transformers...) are Python, so they run on Dougong too.
__path__.append(_path.real_folder() or os.path.join(__path__[0], "_tools"))
