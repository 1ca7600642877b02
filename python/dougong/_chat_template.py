"""Renders a model's chat template as transformers does. It is a stranger's code, so it runs in
Jinja's sandbox and sees only plain data."""

import json
import time
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, ext, nodes, parser, sandbox

from ._library import Error


class _GenerationTag(ext.Extension):
    """{% generation %} marks the assistant's part for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: parser.Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


class ChatTemplate:
    def __init__(self, source: str, named_tokens: Mapping[str, str]) -> None:
        self._source = source
        self._named_tokens = named_tokens

    @cached_property
    def _template(self) -> Template:
        environment = sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, ext.loopcontrols]
        )
        environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)  # Jinja's is HTML
        environment.globals.update(raise_exception=_raise_exception, strftime_now=time.strftime)
        return environment.from_string(self._source)

    def render(self, messages: list[Any], variables: Mapping[str, Any]) -> str:
        defaults = {"tools": None, "documents": None, "add_generation_prompt": True}
        try:
            return self._template.render(
                {**self._named_tokens, **defaults, **variables, "messages": messages}
            )
        except Exception as error:
            raise Error(f"the model's chat template failed: {error}") from error
