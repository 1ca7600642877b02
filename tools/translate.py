"""Makes the Chinese guides from the generated English ones, a sentence at a time.

chinese.json lists the passes, and has each English sentence with its translation. `{}` in both
stands for a name. So a sentence that changes has no translation, and leaves its old one unused.
"""

import re
from typing import TypedDict

# What starts a line and stays as it is: a heading's marks, or a guard's name.
MARKUP = re.compile(r"#+ |- \*\*.*?\*\*: |")
BETWEEN_SENTENCES = re.compile(r"(?<=\.) |(?<=^Only if:) ")


class Glossary(TypedDict):
    passes: list[str]
    sentences: dict[str, str]


class Translator:
    def __init__(self, sentences: dict[str, str]) -> None:
        self.sentences = sentences
        self.unused = set(sentences)
        self.missing: set[str] = set()

    def sentence(self, text: str) -> str:
        for english, chinese in self.sentences.items():
            if found := re.fullmatch(re.escape(english).replace(r"\{\}", r"([\w-]+)"), text):
                self.unused.discard(english)
                return chinese.format(*found.groups())
        self.missing.add(text)
        return text

    def line(self, text: str) -> str:
        # A heading that names the pass or one of its rules has a capital after its first letter.
        if not text or re.fullmatch(r"<!--.*|#+ \w+[A-Z]\w*", text):
            return text
        rest = MARKUP.sub("", text, count=1)
        sentences = BETWEEN_SENTENCES.split(rest)
        return text.removesuffix(rest) + "".join(map(self.sentence, sentences))

    def page(self, text: str) -> str:
        parts = text.split("```")  # every other one is code
        parts[::2] = ["\n".join(map(self.line, part.split("\n"))) for part in parts[::2]]
        return "```".join(parts)


def add_translations(pages: dict[str, str], glossary: Glossary) -> list[str]:
    """Adds each pass's Chinese page, links the two, and returns what is amiss in the glossary."""
    translator = Translator(glossary["sentences"])
    for name in glossary["passes"]:
        english = pages[f"passes/{name}.md"]
        pages[f"passes/{name}.zh.md"] = f"{translator.page(english)}\n[English]({name}.md)\n"
        pages[f"passes/{name}.md"] = f"{english}\n[中文]({name}.zh.md)\n"
    return [
        *(f"chinese.json lacks: {text}" for text in sorted(translator.missing)),
        *(f"chinese.json has what no guide says: {text}" for text in sorted(translator.unused)),
    ]
