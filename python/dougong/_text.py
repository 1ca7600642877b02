"""A checkpoint's tokenizer and chat template."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import AddedToken, Tokenizer, normalizers

from . import _gguf_tokenizer
from ._chat_template import ChatTemplate
from ._library import Error, call_for_text, encode_path, lib

Messages = Sequence[Mapping[str, Any]]

# Noncharacters, which Unicode sets aside for a program's own use. Inside a special token's name
# they keep the tokenizer from finding it. Its normaliser runs after that search, and drops them.
_BREAK = "\ufdd0\ufdd1\ufdd2"

# Byte-level BPE writes a printable byte as itself, and numbers the others from 256.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + index): byte for index, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))
}


def _find_special_tokens_in_raw_text(tokenizer: Tokenizer) -> None:
    """One that is marked as normalised would be looked for after the breaks have gone."""
    for token in tokenizer.get_added_tokens_decoder().values():
        if token.special and token.normalized:
            kept = {name: getattr(token, name) for name in ("single_word", "lstrip", "rstrip")}
            tokenizer.add_special_tokens([AddedToken(token.content, normalized=False, **kept)])


class Text:
    def __init__(self, tokenizer: Tokenizer, template: ChatTemplate | None) -> None:
        self.template = template
        self._tokenizer = tokenizer
        self._bytes: dict[int, bytes] = {}
        tokenizer.no_truncation()  # a file keeps these settings from its last use in training
        tokenizer.no_padding()
        own = [tokenizer.normalizer] if tokenizer.normalizer is not None else []
        if not own:
            _find_special_tokens_in_raw_text(tokenizer)
        tokenizer.normalizer = normalizers.Sequence([normalizers.Replace(_BREAK, ""), *own])

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        if not isinstance(text, str):
            raise Error(f"a text must be a string, not {type(text).__name__}")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise Error(f"the text is not valid Unicode, at character {error.start}") from None
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)

    def encode_chat(self, messages: Messages, variables: Mapping[str, Any]) -> list[int]:
        """The template writes any BOS token itself."""
        if not self.template:
            raise Error("the model has no chat template; give it a text to continue")
        if not all(isinstance(one, Mapping) and "role" in one for one in messages):
            raise Error('a chat is a list of messages such as {"role": "user", "content": "Hi"}')
        text = self.template.render(self._as_plain_data(messages), self._as_plain_data(variables))
        return self.encode(text, add_special_tokens=False)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def bytes_of(self, token: int, starts_text: bool) -> bytes:
        """They may be part of a character. SentencePiece drops the space that starts a text."""
        if starts_text:
            return self._find_bytes(token, starts_text)
        if token not in self._bytes:
            self._bytes[token] = self._find_bytes(token, starts_text)
        return self._bytes[token]

    def _find_bytes(self, token: int, starts_text: bool) -> bytes:
        alone = self.decode([token])
        if "\ufffd" in alone:
            name = self._tokenizer.id_to_token(token) or ""
            if re.fullmatch("<0x[0-9A-F]{2}>", name):
                return bytes.fromhex(name[3:5])
            if all(letter in _BYTE_OF for letter in name):
                return bytes(_BYTE_OF[letter] for letter in name)
        return (alone if starts_text else self.decode([token, token])[len(alone) :]).encode()

    @cached_property
    def _special_names(self) -> re.Pattern[str]:
        added = self._tokenizer.get_added_tokens_decoder().values()
        names = [re.escape(token.content) for token in added if token.special]
        return re.compile("|".join(names) or "(?!)")

    def _as_plain_data(self, value: Any) -> Any:
        """A copy in which no text can pass for a special token, and so end its own message."""
        if isinstance(value, str):
            return self._special_names.sub(lambda name: name[0][0] + _BREAK + name[0][1:], value)
        if isinstance(value, Mapping):
            return {key: self._as_plain_data(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._as_plain_data(item) for item in value]
        if value is None or isinstance(value, int | float):
            return value
        raise Error(f"a chat holds texts, numbers, lists and dicts, not {type(value).__name__}")


def load_text(path: Path) -> Text:
    if not tokenizers.__version__.startswith("0."):  # the extra `text` has the same bound
        raise Error(
            f"tokenizers {tokenizers.__version__} is not supported: `pip install 'tokenizers<1'`"
        )
    try:
        tokenizer, source, named = _from_folder(path) if path.is_dir() else _from_gguf(path)
    except KeyError as error:
        raise Error(f"{path}: the tokenizer lacks {error}") from error
    except Exception as error:  # `tokenizers` raises nothing narrower
        raise Error(f"{path}: cannot load the tokenizer: {error}") from error
    return Text(tokenizer, ChatTemplate(source, named) if source else None)


def _from_gguf(path: Path) -> tuple[Tokenizer, str | None, dict[str, str]]:
    metadata = json.loads(call_for_text(lib.dg_gguf_metadata, encode_path(path)))
    tokenizer = _gguf_tokenizer.build_tokenizer(metadata)
    template = metadata.get("tokenizer.chat_template")
    return tokenizer, template, _gguf_tokenizer.named_tokens(metadata)


def _parse(path: Path, parser: Callable[[str], Any]) -> Any:
    try:
        return parser(path.read_text("utf-8-sig"))
    except OSError:
        raise
    except Exception as error:  # no parser's message names the file
        raise Error(f"{path.name}: {error}") from error


def _from_folder(folder: Path) -> tuple[Tokenizer, str | None, dict[str, str]]:
    tokenizer = _parse(folder / "tokenizer.json", Tokenizer.from_str)
    config: dict[str, Any] = {}
    for name in "special_tokens_map.json", "chat_template.json", "tokenizer_config.json":
        if (folder / name).exists():
            settings = _parse(folder / name, json.loads)
            config |= {key: value for key, value in settings.items() if value is not None}

    template = config.get("chat_template")
    if (folder / "chat_template.jinja").exists():
        template = _parse(folder / "chat_template.jinja", str)
    elif isinstance(template, list):
        template = {one["name"]: one["template"] for one in template}.get("default")
    named = {
        key: value["content"] if isinstance(value, dict) else value
        for key, value in config.items()
        if key.endswith("_token") and isinstance(value, str | dict)
    }
    return tokenizer, template, named
