"""Spells out what `define` has named."""

import re

from .rows import Macro
from .text import Line, TableError, closing, split, substitute


def arguments_of(name: str, macro: Macro, text: str) -> dict[str, str]:
    # A comma between an operator's attributes separates no arguments.
    hidden = re.sub(r"(?<=\w)<\w+=[^>]*>", lambda match: match[0].replace(",", "\0"), text)
    arguments = [argument.replace("\0", ",") for argument in split(hidden, ",")]
    if len(arguments) != len(macro.parameters):
        raise TableError(f"{name} takes {len(macro.parameters)} arguments")
    return dict(zip(macro.parameters, arguments, strict=True))


def last_call(text: str, macros: dict[str, Macro]) -> tuple[str, int, int] | None:
    """The name and the brackets of a macro's call that has no other inside it."""
    for match in reversed(list(re.finditer(r"(?<![\w.])(\w+)\(", text))):
        if match[1] in macros and macros[match[1]].text:
            return match[1], match.end() - 1, closing(text, match.end() - 1)
    return None


def expand(text: str, macros: dict[str, Macro], shared: list[str]) -> str:
    """A formula's call that would be written twice is named, in a statement added to `shared`."""
    while call := last_call(text, macros):
        name, opening, end = call
        macro, is_formula = macros[name], name[0].isupper()
        arguments = arguments_of(name, macro, text[opening + 1 : end])
        for parameter, argument in arguments.items():
            outside_holes = re.sub(r"\{.*?\}", "", macro.text)
            uses = substitute(outside_holes, {parameter: "\0"}).count("\0")
            if not is_formula:
                arguments[parameter] = f"({argument})"
            elif uses > 1 and argument[0].isupper() and argument.endswith(")"):
                arguments[parameter] = f"shared{len(shared)}_"
                shared.append(f"{arguments[parameter]} = {argument}")
        body = substitute(macro.text, arguments)
        text = text[: opening - len(name)] + (body if is_formula else f"({body})") + text[end + 1 :]
    return text


def substitute_lines(lines: list[Line], names: dict[str, str]) -> list[Line]:
    return [
        Line(line.where, substitute(line.text, names), substitute_lines(line.block, names))
        for line in lines
    ]
