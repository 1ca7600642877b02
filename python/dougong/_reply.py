"""Turns a reply's tokens into pieces of text as they come."""

import codecs
from collections.abc import Callable, Iterable

from ._library import Error, Finish


def stop_strings(stop: str | Iterable[str] | None) -> list[str]:
    strings = [] if stop is None else list(stop) if isinstance(stop, list | tuple | set) else [stop]
    if not all(isinstance(one, str) and one for one in strings):
        raise Error(f"stop must be a string that is not empty, or a list of those, not {stop!r}")
    return [str(one) for one in strings]


class Reply:
    """It holds back part of a character, and whatever may be the start of a stop string."""

    def __init__(
        self, bytes_of: Callable[[int, bool], bytes], stops: list[str], starts_text: bool
    ) -> None:
        self.finish = Finish.NOT_YET  # a stop string counts as a stop token
        self._bytes_of = bytes_of
        self._stops = stops
        self._starts_text = starts_text
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""

    def add(self, token: int, finish: int) -> str:
        """Gives the text that has become certain."""
        data = b""
        if finish:
            self.finish = Finish(finish)
        if not finish or finish != Finish.STOP_TOKEN:
            data = self._bytes_of(token, self._starts_text)
            self._starts_text = False
        text = self._decoder.decode(data, bool(finish))
        return self._cut_at_stops(self._held + text) if self._stops else text

    def _cut_at_stops(self, text: str) -> str:
        if found := [at for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.finish = Finish.STOP_TOKEN
            return text[: min(found)]
        if self.finish:
            return text
        starts = (i for i in range(len(text)) for stop in self._stops if stop.startswith(text[i:]))
        certain = next(starts, len(text))
        self._held = text[certain:]
        return text[:certain]
