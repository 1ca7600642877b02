"""SessionOptions.optimized_model_filepath: a file that ONNX Runtime loads too."""

import copy
import warnings
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from .._library import Description, Error, Warning
from .errors import Fail, NotProvided
from .settings import SessionOptions

if TYPE_CHECKING:
    from .._session import InferenceSession, Model

# These give only ONNX's operators. Dougong makes the other rewrites when it loads the file.
_STANDARD_PASSES = (
    "common-subexpressions",
    "constant-folding",
    "conv-constants",
    "dead-code",
    "gelu",
    "inline-branches",
    "layer-norm",
    "shape-arithmetic",
    "simplify",
)
# Otherwise these sessions would warn that they leave out a pass, which the caller's session runs.
_UNQUANTISED = {"quantize": "none"}

Opener = Callable[..., "InferenceSession"]


def save_optimized(open_session: Opener, model: "Model", settings: SessionOptions) -> None:
    path = Path(settings.optimized_model_filepath)
    if path.suffix == ".ort":
        message = f'"{path}" is written as ONNX, which ONNX Runtime does not load under that name'
        warnings.warn(message, Warning, stacklevel=3)
    plain = copy.copy(settings)
    plain.optimized_model_filepath, plain.enable_profiling = "", False
    session = open_session(model, plain, passes=_STANDARD_PASSES, options=_UNQUANTISED)
    if not session._describe(Description.MODEL_JSON)["saves_own_operators"]:
        return session.save(path)
    del session

    # Some of ONNX Runtime's operators, such as MoE, become Dougong's own as they are read.
    try:
        content = Path(model).read_bytes() if isinstance(model, str | PathLike) else bytes(model)
        if settings._overrides_weights() or not _stands_alone(open_session, content):
            raise NotProvided(
                "optimized_model_filepath for this model, whose weights are external,"
            )
        path.write_bytes(content)
    except OSError as error:
        raise Fail(f'cannot copy the model to "{path}": {error.strerror}') from error


def _stands_alone(open_session: Opener, content: bytes) -> bool:
    try:
        open_session(content, optimize=False, options=_UNQUANTISED)
    except Error:
        return False
    return True
