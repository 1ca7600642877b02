"""LanguageModel: from a checkpoint to text."""

from __future__ import annotations

import os
import threading
from collections.abc import Generator, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, overload

from . import _hub, _options, _ranks
from ._library import Error, Finish, lib
from ._reply import Reply, stop_strings
from ._text_extra import needs_text_extra
from ._tokens import Scheduler, Sequence, TokenModel, choose_sampling, token_array

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._text import Messages, Text
    from ._tokens import Logits

    Prompt = str | Messages


class Settings(TypedDict, total=False):
    """The keyword arguments of `generate` and `stream`."""

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    seed: int | None
    stop: str | Iterable[str] | None
    draft: bool
    template_variables: Mapping[str, Any]


_SAMPLING = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")
DEFAULTS: Settings = {"max_tokens": 1024, "draft": True, "template_variables": {}}


class _TextLoader(threading.Thread):
    """Builds the tokenizer while the weights load. A failure matters only once text is used."""

    def __init__(self, path: str) -> None:
        super().__init__(daemon=True)
        self._path = Path(path)
        self._outcome: Text | Exception

    def run(self) -> None:
        try:
            with needs_text_extra("for text,"):
                from ._text import load_text
            self._outcome = load_text(self._path)
        except Exception as error:
            self._outcome = error

    def result(self) -> Text:
        if isinstance(self._outcome, Exception):
            raise self._outcome.with_traceback(None)
        return self._outcome


class LanguageModel:
    """A language model with its KV cache. Threads may share one; they take turns.

    Args:
        source: A GGUF file, a Hugging Face folder, an ONNX Runtime GenAI folder, or a name on the
            Hugging Face hub: "OWNER/MODEL", or "OWNER/MODEL/FILE.gguf".
        quantize: "int8" or "int4" stores the matmul weights in that many bits.
        cache: "float32", "float16" or "int8". By default 16 bits, unless the checkpoint is float32.
        context: The most tokens in a sequence. By default, the model's own limit.
        threads, target, options: As for InferenceSession. Under mpirun, `{"mesh": "tp=2"}` shards
            the model over the ranks, which must then all make the same calls.
        shard: With a mesh, annotations that come before the automatic cuts: `{"tokens": "ep"}`.

    Attributes:
        vocabulary: The length of a row of logits.
        context: The most tokens in a sequence.
        stop_tokens: Those that end a reply.
    """

    __module__ = "dougong"

    def __init__(
        self,
        source: _options.Path,
        *,
        quantize: str | None = None,
        cache: str | None = None,
        context: int | None = None,
        threads: int | None = None,
        target: _options.Path = "host",
        options: Mapping[str, _options.Path | float] | None = None,
        shard: Mapping[str, str] | None = None,
    ) -> None:
        self._is_on_ranks = "mesh" in (options or {})
        if shard and not self._is_on_ranks:
            raise Error("to shard a tensor, give a mesh too")
        named = {"quantize": quantize, "cache": cache, "context": context}
        given = {key: value for key, value in named.items() if value is not None}
        c_options = _options.make_options(
            target=target,
            threads=threads or 0,
            dims={},
            options={**(options or {}), **given},
            shard=shard,
        )
        path = _hub.locate(source)
        self._text = _TextLoader(path)
        self._text.start()
        try:
            self._model = TokenModel(path, c_options)
        finally:
            self._text.join()
        self._recent: list[Sequence] = []  # the latest conversation, unless it is in use

        language = self._model.language
        self.vocabulary: int = language.vocabulary
        self.context: int = language.context
        self.stop_tokens: list[int] = language.stop_tokens[: language.n_stop_tokens]
        for message in self._model.warnings():
            _ranks.warn(message, is_on_ranks=self._is_on_ranks, stacklevel=2)

    def report(self) -> dict[str, Any]:
        """What each pass did and why, as `dougong explain --json` gives it."""
        return dict(self._model.report())

    @property
    def cache_bytes(self) -> int:
        """What the KV cache holds now."""
        model = self._model
        return int(model.turns.take(lib.dg_language_model_cache_bytes, model.handle))

    def sequence(self) -> Sequence:
        """An empty sequence."""
        return self._model.sequence()

    def step(self, entries: Iterable[tuple[Sequence, Iterable[int]]]) -> Logits:
        """Extends each sequence by its ids, together. Gives each one's last logits, as rows."""
        return self._model.step(entries, wants_all=False)

    def encode(self, text: Prompt) -> list[int]:
        """The tokens that `generate` starts from, for a text or for chat messages."""
        return self._encode(text, {})

    def decode(self, ids: Iterable[int]) -> str:
        tokens = token_array(ids, self.vocabulary).tolist()
        for token in tokens:
            if not 0 <= token < self.vocabulary:
                raise Error(f"token {token} is outside the vocabulary of {self.vocabulary}")
        return self._text.result().decode(tokens)

    @overload
    def generate(self, prompt: Prompt, **settings: Unpack[Settings]) -> str: ...
    @overload
    def generate(
        self, prompt: list[str] | list[Messages] | list[Prompt], **settings: Unpack[Settings]
    ) -> list[str]: ...
    def generate(self, prompt: Any, **settings: Unpack[Settings]) -> str | list[str]:
        """Continues a text, or answers chat messages. A list of those runs together.

        Args:
            max_tokens: 1024 by default. None goes on until the context is full.
            temperature, top_k, top_p, min_p, repetition_penalty: As in transformers. The defaults
                are the model's own. A temperature of 0 takes the likeliest token.
            seed: The same seed gives a prompt the same reply, alone or in a list.
            stop: A string, or several. The reply ends before the first one that appears.
            draft: False switches drafting off. It changes the speed, and no token.
            template_variables: For the chat template, such as `{"enable_thinking": False}`.
        """
        prompts = list(prompt) if _is_list_of_prompts(prompt) else [prompt]
        pieces: list[list[str]] = [[] for _ in prompts]
        for index, piece, _ in self._start(prompts, settings):
            pieces[index].append(piece)
        texts = ["".join(one) for one in pieces]
        return texts if _is_list_of_prompts(prompt) else texts[0]

    def stream(self, prompt: Prompt, **settings: Unpack[Settings]) -> Iterator[str]:
        """As `generate`, for one prompt. Gives the text in pieces of whole characters."""
        if _is_list_of_prompts(prompt):
            raise Error("stream takes one text or one chat; generate takes a list of them")
        return (piece for _, piece, _ in self._start([prompt], settings) if piece)

    def _encode(self, prompt: Prompt, variables: Mapping[str, Any]) -> list[int]:
        text = self._text.result()
        if isinstance(prompt, list | tuple):
            return text.encode_chat(prompt, variables)
        if not isinstance(prompt, str):
            raise Error(f"a prompt is a text or a list of messages, not {type(prompt).__name__}")
        return text.encode(prompt)

    def _fresh_seed(self) -> int:
        drawn = os.urandom(8)
        shared = _ranks.from_first(drawn) if self._is_on_ranks else drawn
        return int.from_bytes(shared, "little", signed=True)

    def _start(
        self, prompts: list[Prompt], given: Settings
    ) -> Generator[tuple[int, str, Finish], None, None]:
        """Checks everything at once. Then gives a prompt's index, a piece, and why it ended."""
        if unknown := given.keys() - Settings.__annotations__.keys():
            known = ", ".join(Settings.__annotations__)
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}; use one of {known}")
        settings: dict[str, Any] = {**DEFAULTS, **given}
        chosen = {name: settings.get(name) for name in _SAMPLING}
        stops = stop_strings(settings.get("stop"))
        encoded = [self._encode(prompt, settings["template_variables"]) for prompt in prompts]

        recent, self._recent = self._recent, []
        sequence = None if len(prompts) != 1 else recent.pop() if recent else self.sequence()
        scheduler = Scheduler(self._model)
        for index, ids in enumerate(encoded):
            seed = self._fresh_seed() if settings.get("seed") is None else settings["seed"]
            sampling = choose_sampling(self._model.language.sampling, seed, **chosen)
            try:
                scheduler.add(ids, sampling, settings["max_tokens"], sequence, settings["draft"])
            except Error as error:
                raise Error(f"prompt {index}: {error}" if len(prompts) > 1 else error) from None

        bytes_of = self._text.result().bytes_of
        replies = [Reply(bytes_of, stops, not isinstance(one, str)) for one in prompts]
        return self._run(scheduler, replies, sequence)

    def _run(
        self, scheduler: Scheduler, replies: list[Reply], sequence: Sequence | None
    ) -> Generator[tuple[int, str, Finish], None, None]:
        n_left = len(replies)
        try:
            while n_left:
                for event in scheduler.advance():
                    reply = replies[event.request]
                    if reply.finish:  # a stop string came earlier in this group of tokens
                        continue
                    yield event.request, reply.add(event.token, event.finish), reply.finish
                    if reply.finish:
                        scheduler.cancel(event.request)
                        n_left -= 1
        finally:
            scheduler.close()
            self._recent = [] if sequence is None else [sequence]
        if any(reply.finish == Finish.CONTEXT for reply in replies):
            message = f"the reply was cut short: the context of {self.context} tokens is full"
            _ranks.warn(message, is_on_ranks=self._is_on_ranks, stacklevel=3)


def _is_list_of_prompts(prompt: object) -> bool:
    return isinstance(prompt, list | tuple) and not any(isinstance(x, Mapping) for x in prompt)
