"""The table's files as trees of lines, and what else is a matter of brackets."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path


class TableError(Exception):
    """A mistake in the table."""


@dataclass
class Line:
    where: str
    text: str
    block: list["Line"] = field(default_factory=list)  # the lines indented under it

    def error(self, message: str) -> TableError:
        return TableError(f"{self.where}: {message}: {self.text}")


def depths(text: str) -> Iterator[tuple[int, int]]:
    """Each position outside quotes, with the number of brackets that are open after it."""
    depth = 0
    for match in re.finditer(r'"[^"]*"|.', text):
        depth += (match[0] in "([{") - (match[0] in ")]}")
        yield match.start(), depth


def split(text: str, separator: str) -> list[str]:
    """At the separators that no bracket encloses."""
    cuts = [at for at, depth in depths(text) if depth == 0 and text[at] == separator]
    parts = zip([-1, *cuts], [*cuts, len(text)], strict=True)
    return [text[start + 1 : end].strip() for start, end in parts] if text.strip() else []


def closing(text: str, opening: int) -> int:
    """Where the bracket at `opening` is closed."""
    return opening + next(at for at, depth in depths(text[opening:]) if depth == 0)


def substitute(text: str, names: dict[str, str]) -> str:
    """Replaces whole words, but not the name of an attribute."""
    return re.sub(r"\b[A-Za-z_]\w*\b(?!=[^=])", lambda word: names.get(word[0], word[0]), text)


def logical_lines(path: Path) -> Iterator[tuple[int, Line]]:
    """With their indentation. A line goes on while a bracket is open, or after a backslash."""
    line, indent = None, 0
    for number, raw in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        text = re.sub(r"(^\s*|  )#.*", "", raw).strip()
        if not text:
            continue
        if line:
            line.text = f"{line.text.removesuffix(chr(92)).rstrip()} {text}"
        else:
            line, indent = Line(f"{path}:{number}", text), len(raw) - len(raw.lstrip())
        is_open = not line.text.startswith("about ") and list(depths(line.text))[-1][1] > 0
        if not is_open and not text.endswith("\\"):
            yield indent, line
            line = None
    if line:
        raise line.error("a bracket is never closed")


def read_lines(path: Path) -> list[Line]:
    top = Line(str(path), "")
    parents = [(-1, top)]
    for indent, line in logical_lines(path):
        while parents[-1][0] >= indent:
            parents.pop()
        parents[-1][1].block.append(line)
        parents.append((indent, line))
    return top.block
