"""A language model on token ids: include/dougong/language.h."""

from __future__ import annotations

import array
import ctypes
import itertools
import json
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Literal

from ._library import (
    Description,
    Error,
    Event,
    Extension,
    Handle,
    Language,
    Request,
    Sampling,
    Status,
    call,
    call_for_text,
    encode_path,
    integer,
    lib,
)
from ._native import interruptibly
from ._turns import Turns

if TYPE_CHECKING:
    import numpy as np

    Logits = np.ndarray[Any, np.dtype[np.float32]]


def token_array(ids: Iterable[int], vocabulary: int) -> array.array[int]:
    try:
        if isinstance(ids, str | bytes):
            raise TypeError(f"this is {type(ids).__name__}, and encode() gives a text's ids")
        return array.array("i", iter(ids))
    except TypeError as error:
        raise Error(f"token ids must be a list of integers: {error}") from None
    except OverflowError:
        raise Error(f"a token is far outside the vocabulary of {vocabulary}") from None


class TokenModel:
    """A dg_language_model."""

    def __init__(self, path: str, options: Handle) -> None:
        self.turns = Turns()
        self.handle, pointer = self.turns.handle(lib.dg_language_model_free)

        def open_with(*listener: int) -> None:
            lib.dg_options_set_progress(options, *listener)
            call(lib.dg_language_model_open, encode_path(path), options, pointer)

        interruptibly(open_with)
        self._session = lib.dg_language_model_session(self.handle)
        self.language = Language()
        lib.dg_session_language(self._session, self.language)

    def warnings(self) -> list[str]:
        texts = (lib.dg_session_warning(self._session, index) for index in itertools.count())
        return [text.decode() for text in itertools.takewhile(bool, texts)]

    def report(self) -> Any:
        describe = lib.dg_session_describe
        return json.loads(call_for_text(describe, self._session, Description.REPORT_JSON))

    def new_sequence(self, make: Callable[..., int], origin: Handle) -> Sequence:
        handle, pointer = self.turns.handle(lib.dg_sequence_free)
        self.turns.take(call, make, origin, pointer)
        return Sequence(self, handle)

    def sequence(self) -> Sequence:
        return self.new_sequence(lib.dg_sequence_create, self.handle)

    def step(self, entries: Iterable[tuple[Sequence, Iterable[int]]], wants_all: bool) -> Logits:
        import numpy as np

        vocabulary = self.language.vocabulary
        pairs = [(sequence, token_array(ids, vocabulary)) for sequence, ids in _pairs(entries)]
        extensions = (Extension * len(pairs))()
        for extension, (sequence, ids) in zip(extensions, pairs, strict=True):
            if sequence._model is not self:
                raise Error("the sequence belongs to another model")
            extension.sequence = sequence._handle._as_parameter_
            extension.tokens, extension.n_tokens = ids.buffer_info()
            # Tokens that the library will refuse need no memory for logits.
            extension.n_logits = len(ids) if wants_all and len(ids) <= self.language.context else 1

        logits = np.empty((sum(one.n_logits for one in extensions), vocabulary), np.float32)
        self.turns.take(self._extend, extensions, logits.ctypes.data)
        return logits

    def _extend(self, extensions: ctypes.Array[Extension], logits: int) -> None:
        lengths = [lib.dg_sequence_length(one.sequence) for one in extensions]
        arguments = self.handle, extensions, len(extensions), logits
        try:
            interruptibly(lambda *listener: call(lib.dg_language_model_step, *arguments, *listener))
        except BaseException:  # Ctrl-C may be noticed only after the step has succeeded
            for one, length in zip(extensions, lengths, strict=True):
                call(lib.dg_sequence_truncate, one.sequence, length)
            raise


def _pairs(entries: Iterable[Any]) -> list[tuple[Sequence, Iterable[int]]]:
    pairs = list(entries)
    for pair in pairs:
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and type(pair[0]) is Sequence):
            raise Error("a step takes a list of pairs: [(sequence, ids), ...]")
    return pairs


class Sequence:
    """Some tokens, with their keys and values. `LanguageModel.sequence` makes one.

    A call that fails, or is interrupted, leaves it as it was.
    """

    __module__ = "dougong"

    def __init__(self, model: TokenModel, handle: Handle) -> None:
        self._model = model
        self._handle = handle

    def extend(self, ids: Iterable[int], logits: Literal["last", "all"] = "last") -> Logits:
        """Appends tokens. Gives float32 logits: the last one's, or [len(ids), vocabulary]."""
        if logits not in ("last", "all"):
            raise Error(f'logits must be "last" or "all", not {logits!r}')
        rows = self._model.step([(self, ids)], wants_all=logits == "all")
        return rows if logits == "all" else rows.reshape(-1)

    def truncate(self, length: int) -> None:
        """Keeps the first `length` tokens."""
        if integer(length, ctypes.c_int64, "the length") < 0:
            raise Error(f"the length must be 0 or more, not {length}")
        self._model.turns.take(call, lib.dg_sequence_truncate, self._handle, int(length))

    def fork(self) -> Sequence:
        """A copy, which shares the KV cache's pages until one of the two writes to them."""
        return self._model.new_sequence(lib.dg_sequence_fork, self._handle)

    __copy__ = fork

    @property
    def tokens(self) -> list[int]:
        handle = self._handle
        return self._model.turns.take(
            lambda: list(lib.dg_sequence_tokens(handle)[: lib.dg_sequence_length(handle)])
        )

    def __len__(self) -> int:
        return int(self._model.turns.take(lib.dg_sequence_length, self._handle))


def choose_sampling(defaults: Sampling, seed: int, **given: float | None) -> Sampling:
    """The model's defaults, but for what is given. The library checks the ranges."""
    sampling = Sampling.from_buffer_copy(defaults)
    for name, value in given.items():
        if value is None:
            continue
        try:
            setattr(
                sampling, name, integer(value, ctypes.c_int64, name) if name == "top_k" else value
            )
        except TypeError:
            raise Error(f"{name} must be a number, not {value!r}") from None

    # A filter would do nothing at the temperature of a model that is greedy by default.
    filters = given["top_k"], given["top_p"], given["min_p"]
    if given["temperature"] is None and sampling.temperature == 0 and filters != (None,) * 3:
        sampling.temperature = 1
    sampling.seed = integer(seed, ctypes.c_int64, "seed")
    return sampling


class Scheduler:
    """A dg_scheduler."""

    def __init__(self, model: TokenModel) -> None:
        self._model = model
        self._turns = model.turns
        self._handle, self._pointer = self._turns.handle(lib.dg_scheduler_free)
        self._turns.take(call, lib.dg_scheduler_create, model.handle, self._pointer)

    def add(
        self,
        prompt: Iterable[int],
        sampling: Sampling,
        max_tokens: int | None,
        sequence: Sequence | None = None,
        draft: bool = True,
    ) -> None:
        """Requests are numbered from 0."""
        if max_tokens is not None and integer(max_tokens, ctypes.c_int64, "max_tokens") < 1:
            raise Error(f"max_tokens must be at least 1, or None, not {max_tokens}")
        ids = token_array(prompt, self._model.language.vocabulary)
        continued = None if sequence is None else sequence._handle._as_parameter_
        request = Request(*ids.buffer_info(), max_tokens or 0, sampling, continued, not draft)
        self._turns.take(call, lib.dg_scheduler_add, self._handle, request, None)

    def cancel(self, number: int) -> None:
        self._turns.take(lib.dg_scheduler_cancel, self._handle, number)

    def advance(self) -> list[Event]:
        """Takes a step, or several if they are short: each leaves the processor's caches cold for
        Python, so tokens cost less in groups. The events are valid until the next call."""
        events, count = ctypes.POINTER(Event)(), ctypes.c_size_t()

        def run(*listener: int) -> None:
            try:
                call(lib.dg_scheduler_run, self._handle, 0.02, events, count, *listener)
            except Error as error:
                # The next call meets any other failure again, after these events.
                if not count.value or error.status == Status.STOPPED:
                    raise

        self._turns.take(interruptibly, run)
        return events[: count.value]

    def close(self) -> None:
        self._turns.free(lib.dg_scheduler_free, self._pointer)
