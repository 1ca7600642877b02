"""The folder of models that are made on first use."""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

DEFAULT_FOLDER = Path(__file__).parents[1] / "build" / "models"

Writer = Callable[[Path], object]


def write_whole(path: Path, write: Writer) -> None:
    """`write` makes a file or a folder, which becomes `path` only if it finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        write(draft)
        draft.replace(path)


def cached(name: str, write: Writer) -> Path:
    path = Path(os.environ.get("DOUGONG_MODELS", DEFAULT_FOLDER), name)
    if not path.exists():
        print(f"Making {path}", file=sys.stderr)
        write_whole(path, write)
    return path
