"""Reads chips.rules: which chips have an API, and the dtypes, ranks and formats of its tensors."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from .expressions import DTYPES
from .text import Line, read_lines

CHIPS = ["310B", "310P", "910", "910B", "910_93", "950"]  # in the order of acl/chips.h
PLAIN_FORMATS = ["ND", "NC", "NCL", "NCHW", "NHWC", "HWCN", "NCDHW", "NDHWC", "DHWCN"]
MOST_RANK = 12


@dataclass
class TensorRule:
    dtypes: dict[str, frozenset[str]]  # for each chip
    ranks: tuple[int, int] = (0, MOST_RANK)
    formats: list[str] | None = field(default_factory=lambda: PLAIN_FORMATS)  # None: any


@dataclass
class Rules:
    sets: dict[str, set[str]] = field(default_factory=lambda: {name: {name} for name in DTYPES})
    blocks: dict[str, list[Line]] = field(default_factory=dict)  # by API
    defaults: list[Line] = field(default_factory=list)

    def chips(self, api: str, keyword: str) -> list[str]:
        """Those after `not`, or after `unknown`."""
        if api not in self.blocks:
            return CHIPS if keyword == "unknown" else []
        lines = [line.text.split() for line in self.blocks[api]]
        return [chip for words in lines if words[0] == keyword for chip in words[1:]]

    def apply(self, line: Line, rule: TensorRule, chips: list[str], words: list[str]) -> None:
        if listed := [self.sets[word] for word in words if word in self.sets]:
            rule.dtypes |= dict.fromkeys(chips, frozenset().union(*listed))
        rule.formats = [word for word in words if word in PLAIN_FORMATS] or rule.formats
        for word in words:
            if word[0] == "-" and word[1:] in self.sets:
                rule.dtypes |= {chip: rule.dtypes[chip] - self.sets[word[1:]] for chip in chips}
            elif ranks := re.fullmatch(r"rank=(\d+)(?:-(\d+))?", word):
                rule.ranks = int(ranks[1]), int(ranks[2] or ranks[1])
            elif word == "any":
                rule.formats = None
            elif word not in self.sets and word not in PLAIN_FORMATS:
                raise line.error(f'"{word}" is no dtype, rank or format')

    def tensor(self, api: str, label: str) -> TensorRule:
        rule = TensorRule(dict.fromkeys(CHIPS, frozenset(DTYPES)))
        known = [chip for chip in CHIPS if chip not in self.chips(api, "unknown")]
        for line in self.blocks.get(api, []) + self.defaults:
            head, colon, words = line.text.partition(":")
            labels, _, chips = head.partition(" on ")
            if colon and {label, "*"} & set(labels.split()):
                self.apply(line, rule, chips.split() or known, words.split())
        return rule

    def labels(self, api: str) -> set[str]:
        heads = [
            line.text.partition(":")[0] for line in self.blocks.get(api, []) if ":" in line.text
        ]
        return {label for head in heads for label in head.partition(" on ")[0].split()} - {"*"}


def read_rules(path: Path) -> Rules:
    rules = Rules()
    for line in read_lines(path):
        first, *rest = line.text.split()
        if first == "set":
            rules.sets[rest[0]] = set(rest[2:])
        elif first == "every":
            rules.defaults = line.block
        else:
            rules.blocks |= dict.fromkeys([first, *rest], line.block)
    return rules
