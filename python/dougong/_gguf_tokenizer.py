"""Builds a tokenizer from a GGUF file's metadata.

The file only names its pre-tokenizer. Each row here is what that family's tokenizer.json has.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
)

from ._library import Error

Metadata = Mapping[str, Any]


class _Kind:
    """The entries of tokenizer.ggml.token_type."""

    NORMAL, UNKNOWN, CONTROL, USER_DEFINED = 1, 2, 3, 4


class _Rules(NamedTuple):
    splits: list[str]
    composes: bool = False  # NFC
    prefers_whole_words: bool = False  # to the merges
    adds_bos: bool = False  # unless the file says


_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_DEEPSEEK_V3 = [
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"
    rf"| ?[\p{{P}}\p{{S}}]+[\r\n]*|{_SPACES}",
]


def _words(digits: str) -> list[str]:
    return [rf"{_SUFFIX}|{_LEAD}\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"]


def _cased_words(digits: str, suffix: str = "") -> list[str]:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{suffix}|{_LEAD}{_UPPER}+{_LOWER}*{suffix}"
    return [rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"]


_RULES = {
    name: rules
    for names, rules in {
        "gpt-2": _Rules([_GPT2]),
        "olmo mpt": _Rules([_GPT2], composes=True),
        "smollm starcoder refact": _Rules([r"\p{N}", _GPT2]),
        "llama-bpe llama3 llama-v3": _Rules(
            _words(r"\p{N}{1,3}"), prefers_whole_words=True, adds_bos=True
        ),
        "dbrx smaug-bpe": _Rules(_words(r"\p{N}{1,3}")),
        "qwen2 deepseek-r1-qwen": _Rules(_words(r"\p{N}"), composes=True),
        "tekken": _Rules(_cased_words(r"\p{N}"), prefers_whole_words=True, adds_bos=True),
        "gpt-4o": _Rules(_cased_words(r"\p{N}{1,3}", f"{_SUFFIX}?"), prefers_whole_words=True),
        "deepseek-v3": _Rules(_DEEPSEEK_V3),
    }.items()
    for name in names.split()
}


def build_tokenizer(metadata: Metadata) -> Tokenizer:
    kind = metadata.get("tokenizer.ggml.model", "none")
    if kind not in ("gpt2", "llama"):
        raise Error(f'its tokenizer is "{kind}"; Dougong knows "gpt2" and "llama"')
    tokenizer, adds_bos = (_byte_level if kind == "gpt2" else _sentencepiece)(metadata)
    _add_whole_tokens(tokenizer, metadata)
    if metadata.get("tokenizer.ggml.add_bos_token", adds_bos):
        bos = metadata["tokenizer.ggml.bos_token_id"]
        tokenizer.post_processor = processors.TemplateProcessing(
            single="bos $A", special_tokens=[("bos", bos)]
        )
    return tokenizer


def named_tokens(metadata: Metadata) -> dict[str, str]:
    """What a chat template may refer to."""
    names = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
    ids = {name: metadata.get(f"tokenizer.ggml.{key}_token_id", -1) for name, key in names.items()}
    tokens = metadata["tokenizer.ggml.tokens"]
    return {f"{name}_token": tokens[i] for name, i in ids.items() if 0 <= i < len(tokens)}


def _vocabulary(metadata: Metadata) -> dict[str, int]:
    return {token: index for index, token in enumerate(metadata["tokenizer.ggml.tokens"])}


def _byte_level(metadata: Metadata) -> tuple[Tokenizer, bool]:
    name = metadata.get("tokenizer.ggml.pre", "default")
    # Granite has Refact's vocabulary, and so gets its name, but does not split digits first.
    if name == "refact" and metadata["general.architecture"].startswith("granite"):
        name = "gpt-2"
    if name not in _RULES:
        raise Error(f'its pre-tokenizer is "{name}"; Dougong knows {", ".join(sorted(_RULES))}')
    rules = _RULES[name]

    merges = [tuple(merge.split(" ")) for merge in metadata["tokenizer.ggml.merges"]]
    tokenizer = Tokenizer(
        models.BPE(_vocabulary(metadata), merges, ignore_merges=rules.prefers_whole_words)
    )
    if rules.composes:
        tokenizer.normalizer = normalizers.NFC()
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in rules.splits]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer, rules.adds_bos


def _merges_by_score(metadata: Metadata, vocabulary: dict[str, int]) -> list[tuple[str, str]]:
    """SentencePiece joins the two neighbours that make the token with the best score."""
    tokens, scores = metadata["tokenizer.ggml.tokens"], metadata["tokenizer.ggml.scores"]
    kinds = metadata["tokenizer.ggml.token_type"]
    made = [index for index, kind in enumerate(kinds) if kind == _Kind.NORMAL]
    made.sort(key=scores.__getitem__, reverse=True)
    return [
        (token[:cut], token[cut:])
        for token in map(tokens.__getitem__, made)
        for cut in range(len(token) - 1, 0, -1)
        if token[:cut] in vocabulary and token[cut:] in vocabulary
    ]


def _sentencepiece(metadata: Metadata) -> tuple[Tokenizer, bool]:
    vocabulary = _vocabulary(metadata)
    unknown = named_tokens(metadata).get("unk_token")
    merges = _merges_by_score(metadata, vocabulary)
    tokenizer = Tokenizer(
        models.BPE(vocabulary, merges, unk_token=unknown, fuse_unk=True, byte_fallback=True)
    )
    encoding: list[normalizers.Normalizer] = [normalizers.Replace(" ", "▁")]
    decoding = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    if metadata.get("tokenizer.ggml.add_space_prefix", True):
        encoding.append(normalizers.Prepend("▁"))
        decoding.append(decoders.Strip(" ", left=1))
    tokenizer.normalizer = normalizers.Sequence(encoding)
    tokenizer.decoder = decoders.Sequence(decoding)
    return tokenizer, True


def _add_whole_tokens(tokenizer: Tokenizer, metadata: Metadata) -> None:
    """Those that are looked for in a text before it is split."""
    # Phi-3's markers take the white space after them, which the file does not record.
    family = metadata["general.architecture"], metadata["tokenizer.ggml.model"]
    strips = family == ("phi3", "llama")
    tokens, kinds = metadata["tokenizer.ggml.tokens"], metadata["tokenizer.ggml.token_type"]
    tokenizer.add_tokens(
        [
            AddedToken(
                token,
                special=kind != _Kind.USER_DEFINED,
                normalized=False,
                rstrip=strips and token not in ("<unk>", "<s>", "<|endoftext|>"),
            )
            for token, kind in zip(tokens, kinds, strict=True)
            if kind in (_Kind.UNKNOWN, _Kind.CONTROL, _Kind.USER_DEFINED)
        ]
    )
