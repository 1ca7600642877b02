"""Finds a checkpoint on this machine, or downloads it from the Hugging Face hub."""

import ctypes
import json
import os
import re
from pathlib import Path
from typing import Any

from ._library import CError, Error, Status, encode_path, failure, lib
from ._text_extra import needs_text_extra

_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*(?<!\.gguf))(?:/(?P<file>.+\.gguf))?")
_INDEX = "model.safetensors.index.json"
_SMALL_FILES = [
    "chat_template.jinja",
    "chat_template.json",
    "config.json",
    "genai_config.json",
    "generation_config.json",
    _INDEX,
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
]


def locate(source: str | os.PathLike[str]) -> str:
    """A path for the library, which reports one that does not exist."""
    if not isinstance(source, str | os.PathLike):
        raise Error(f"a model must be a path or a name on the hub, not {type(source).__name__}")
    name = isinstance(source, str) and not os.path.lexists(source) and _NAME.fullmatch(source)
    if not name:
        return os.path.expanduser(source)

    with needs_text_extra(f'"{source}" is no file or folder, and to download it'):
        import huggingface_hub
    try:
        if name["file"]:
            return str(_download_gguf(name["repository"], name["file"]))
        return str(_download_folder(name["repository"]))
    except huggingface_hub.errors.GatedRepoError:
        raise Error(f"{source} is gated: accept its terms, and run `hf auth login`") from None
    except Error:
        raise
    except Exception as error:  # its HTTP client's own errors come through too
        reason = " ".join(str(error).split())
        raise Error(
            f'"{source}" is no file or folder, and the hub did not give it: {reason}'
        ) from error


def _download(repository: str, patterns: list[str], **settings: Any) -> Path:
    """It uses its cache alone when the hub cannot be reached."""
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(repository, allow_patterns=patterns, **settings))


def _download_small_files(repository: str) -> Path:
    """Every load asks for these, so they get no progress bar."""
    from huggingface_hub.utils.tqdm import tqdm

    class Hidden(tqdm):
        def __init__(self, *arguments: Any, **settings: Any) -> None:
            super().__init__(*arguments, **{**settings, "disable": True})  # type: ignore[no-untyped-call]

    return _download(repository, _SMALL_FILES, tqdm_class=Hidden)


def _download_gguf(repository: str, file: str) -> Path:
    parts = re.sub(r"-\d{5}(-of-\d{5}\.gguf)$", r"-?????\1", file)
    path = _download(repository, [parts]) / file
    if not path.exists():
        raise Error(f"{repository} has no file {file}")
    return path


def _download_folder(repository: str) -> Path:
    folder = _download_small_files(repository)
    if (folder / "genai_config.json").exists():
        graph = _read(folder / "genai_config.json")["model"]["decoder"]["filename"]
        return _download(repository, [f"{graph}*"], revision=folder.name)  # with its data
    if (folder / _INDEX).exists():
        weights = sorted(set(_read(folder / _INDEX)["weight_map"].values()))
    elif (folder / "config.json").exists():
        weights = ["model.safetensors"]
    else:
        raise Error(f"{repository} has no config.json; name a GGUF file as {repository}/FILE.gguf")
    if all((folder / name).exists() for name in weights):
        return folder
    _check_support(folder)
    return _download(repository, weights, revision=folder.name)


def _check_support(folder: Path) -> None:
    """Before the weights are downloaded: the library reads the config first."""
    session, error = ctypes.c_void_p(), CError()
    if lib.dg_session_open(encode_path(folder), None, session, error) == Status.UNSUPPORTED:
        raise failure(error.status, error.message)
    lib.dg_session_free(session)


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes())
