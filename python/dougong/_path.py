"""Makes `import onnxruntime` find the package in _stand_in/.

A folder on the path also serves `find_spec` and `importlib.metadata`, and multiprocessing hands it
on to its workers. The metadata is an .egg-info, since wheel builders drop a second .dist-info.
Its name has no version: with one, pip would delete the stand-in to install another release.
"""

import functools
import importlib.util
import os
import sys
import warnings
from importlib.machinery import EXTENSION_SUFFIXES, PathFinder
from types import ModuleType

from ._library import Warning

FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_stand_in")
_PACKAGE = "onnxruntime"
_EXTENSION = "onnxruntime_pybind11_state"

_displaced: dict[str, ModuleType] = {}  # ONNX Runtime's own modules, if they had been imported


def _real_package_in(entry: str) -> str | None:
    spec = PathFinder.find_spec(_PACKAGE, [entry])
    is_real = spec and spec.origin and not spec.origin.startswith(FOLDER + os.sep)
    return os.path.dirname(spec.origin) if spec and spec.origin and is_real else None


def real_folder() -> str | None:
    """That of the installed ONNX Runtime."""
    return next(filter(None, map(_real_package_in, sys.path)), None)


@functools.cache
def real_extension() -> ModuleType | None:
    """Its compiled module, under another name than ours."""
    if imported := _displaced.get(f"{_PACKAGE}.capi.{_EXTENSION}"):
        return imported
    folder = real_folder()
    paths = (f"{folder}/capi/{_EXTENSION}{suffix}" for suffix in EXTENSION_SUFFIXES if folder)
    path = next(filter(os.path.exists, paths), None)
    spec = importlib.util.spec_from_file_location(f"{__name__}.{_EXTENSION}", path)
    if not (path and spec and spec.loader):
        return None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def stand_in() -> None:
    """From here on `import onnxruntime`, and its submodules, give Dougong."""
    others = [entry for entry in sys.path if entry != FOLDER]
    # As late as will do, since scripts take sys.path[0] for their own folder.
    place = next((i for i, entry in enumerate(others) if _real_package_in(entry)), len(others))
    sys.path[:] = [*others[:place], FOLDER, *others[place:]]

    imported = sys.modules.get(_PACKAGE)
    if (getattr(imported, "__file__", None) or "").startswith(FOLDER + os.sep):
        return
    for name in [name for name in sys.modules if name.partition(".")[0] == _PACKAGE]:
        _displaced[name] = sys.modules.pop(name)
    if imported:
        warnings.warn(
            "onnxruntime was imported before stand_in(); the modules that did so keep using it",
            Warning,
            stacklevel=2,
        )
