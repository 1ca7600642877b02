"""Text needs packages that are optional. They are imported when they are first used."""

from collections.abc import Iterator
from contextlib import contextmanager

from ._library import Error


@contextmanager
def needs_text_extra(purpose: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise Error(
            f"{purpose} Dougong needs {error.name}: install its extra `text`, with "
            "`pip install '.[text]'` in its source folder"
        ) from None
