"""The trees that the interpreter walks; acl/interpreter/table.h says what each node does."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TypeVar

Item = TypeVar("Item", bound=Hashable)


@dataclass(frozen=True)
class Node:
    code: str
    children: tuple["Node", ...] = ()
    text: str = ""
    number: int | float | str = 0  # a string is C: a constant, or the name of a function


def index_in(pool: dict[Item, int], item: Item) -> int:
    return pool.setdefault(item, len(pool))


class Pools:
    """The arrays of table.c. Whatever is equal is stored once."""

    def __init__(self) -> None:
        self.texts = {"": 0}
        self.reals = {"0": 0}
        self.functions: dict[str, int] = {}
        self.nodes = {"{0}": 0}

    def text(self, text: str) -> int:
        return index_in(self.texts, text)

    def number(self, node: Node) -> int | float | str:
        if node.code == "REAL":
            return index_in(self.reals, repr(node.number).replace("inf", "INFINITY"))
        if node.code == "CALL":
            return index_in(self.functions, f"builtin_{node.number}")
        return node.number

    def siblings(self, nodes: tuple[Node, ...]) -> int:
        """The index of the first."""
        following = 0
        for node in reversed(nodes):
            child = self.siblings(node.children)
            fields = f"{self.text(node.text)}, {self.number(node)}, {child}, {following}"
            following = index_in(self.nodes, f"{{CODE_{node.code}, {fields}}}")
        return following
